"""Mapping between a scan's points and its voxels.

Outside the cameras' view all points of a voxel have the same unary scores, so only representatives are diffused.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.constants import GROUND_HEIGHT_M
from ldls_node.result import Source
from ugvseg.networks.lidar.pyramid import MAX_GROUND_HEIGHT_M

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]


class VoxelRepresentatives(NamedTuple):
    """The inputs for labelling the points that are not diffused."""

    scan_indices: Indices
    """Each point's representative."""
    point_voxels: Indices
    obstacle_labels: NDArray[np.uint32]
    """The best non-ground label of each voxel that is out of view, above the ground and probably solid; otherwise 0."""
    obstacle_confidence: Floats
    ground_labels: Mask


@njit(cache=True, nogil=True)
def find_dominant_sources(
    camera_weight: Floats, point_voxels: Indices, cached_weight: Floats, lidar_weight: float
) -> NDArray[np.uint8]:
    """Each point's `Source` with the largest weight. `cached_weight` is per voxel."""
    sources = np.zeros(len(point_voxels), np.uint8)
    for i, voxel in enumerate(point_voxels):
        if voxel < 0:
            if camera_weight[i] > 0:
                sources[i] = Source.CAMERA.value
        elif camera_weight[i] >= max(lidar_weight, cached_weight[voxel]):
            sources[i] = Source.CAMERA.value
        elif lidar_weight >= cached_weight[voxel]:
            sources[i] = Source.LIDAR.value
        else:
            sources[i] = Source.MEMORY.value
    return sources


@njit(cache=True, nogil=True, error_model="numpy")
def calibrate_lidar_confidence(sources: NDArray[np.uint8], confidence: Floats) -> None:
    """Map, in place, the log odds x of each point whose source is the LiDAR network to 2 x - 1.

    The confidence calibration in `Constants` fits the cameras. This map was fitted on SemanticKITTI 05 and 07.
    """
    for i in range(len(sources)):
        value = confidence[i]
        calibrated = value * value / (value * value + np.float32(np.e) * (np.float32(1) - value) ** 2)
        confidence[i] = calibrated if sources[i] == Source.LIDAR.value else value


@njit(cache=True, nogil=True, error_model="numpy")
def select_representatives(
    point_voxels: Indices,
    lowest_points: Indices,
    height_m: Floats,
    scores: Floats,
    ground_labels: Mask,
    gain: float,
    is_diffused: Mask,
) -> VoxelRepresentatives:
    """Select each voxel's lowest point. If that is on the ground, a second one represents the points above the ground.

    This sets `is_diffused` for the representatives, and multiplies by `gain` the `scores` of each voxel that had no
    diffused point before.
    """
    voxel_count = len(lowest_points)
    scan_indices = np.empty(len(point_voxels), np.int32)
    elevated_points = np.full(voxel_count, -1, np.int32)
    is_out_of_view = np.ones(voxel_count, np.bool_)
    for i, voxel in enumerate(point_voxels):
        if voxel < 0:
            scan_indices[i] = i
            continue
        is_out_of_view[voxel] &= not is_diffused[i]
        if height_m[lowest_points[voxel]] <= GROUND_HEIGHT_M < height_m[i]:
            if elevated_points[voxel] < 0:
                elevated_points[voxel] = i
            scan_indices[i] = elevated_points[voxel]
        else:
            scan_indices[i] = lowest_points[voxel]

    obstacle_labels = np.zeros(voxel_count, np.uint32)
    obstacle_confidence = np.zeros(voxel_count, np.float32)
    for voxel in range(voxel_count):
        is_diffused[lowest_points[voxel]] = True
        if elevated_points[voxel] >= 0:
            is_diffused[elevated_points[voxel]] = True
        if not is_out_of_view[voxel]:
            continue
        best_label = 0
        best_score = solid_score = total_score = 0.0
        for channel in range(scores.shape[1]):
            scores[voxel, channel] *= gain
            score = scores[voxel, channel]
            total_score += score
            if not ground_labels[channel + 1]:
                solid_score += score
                if score > best_score:
                    best_label = channel + 1
                    best_score = score
        if height_m[lowest_points[voxel]] > MAX_GROUND_HEIGHT_M and solid_score > total_score / 2:
            obstacle_labels[voxel] = best_label
            obstacle_confidence[voxel] = best_score / total_score
    return VoxelRepresentatives(scan_indices, point_voxels, obstacle_labels, obstacle_confidence, ground_labels)


@njit(cache=True, nogil=True)
def copy_representative_labels(
    representatives: VoxelRepresentatives, labels: NDArray[np.uint32], confidence: Floats
) -> None:
    """Copy the label and confidence of each unlabelled point's representative to it, in place.

    An obstacle of an unknown class has its scores divided among several solid classes, and the adjacent road's score
    could exceed each of them. So the diffusion may change an obstacle's class, but not to a ground class.
    """
    scan_indices, point_voxels, obstacle_labels, obstacle_confidence, ground_labels = representatives
    for i, representative in enumerate(scan_indices):
        if labels[i] == 0:
            labels[i] = labels[representative]
            confidence[i] = confidence[representative]
        voxel = point_voxels[i]
        if ground_labels[labels[i]] and voxel >= 0 and obstacle_labels[voxel]:
            labels[i] = obstacle_labels[voxel]
            confidence[i] = obstacle_confidence[voxel]
