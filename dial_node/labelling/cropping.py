"""Selecting the scans and the points that are exported for a disc."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dial_node.labelling import point_labeler
from dial_node.project.records import Disc
from dial_node.project.schemas import ScanReferences
from ugvseg.frame import Frame
from ugvseg.geometry.projection import is_return
from ugvseg.sensors.geometry import Matrix

KEYFRAME_ROTATION_DEG = 20
"""A rotation also selects a scan, because it changes the coverage of a LiDAR with a limited field of view."""


def compute_disc_from_lidar(map_from_lidar: Matrix | None, disc: Disc) -> Matrix:
    """The disc frame is the map frame translated to the disc's centre, so float32 suffices even for a UTM map."""
    disc_from_lidar = np.array(map_from_lidar, np.float64)
    disc_from_lidar[:3, 3] -= disc.centre
    return disc_from_lidar


def compute_disc_mask(frame: Frame, disc: Disc) -> NDArray[np.bool_]:
    """Return a mask of the valid returns inside the disc."""
    radius_m = math.inf if disc.shape == "scan" else disc.radius_m
    disc_from_lidar = compute_disc_from_lidar(frame.map_from_lidar, disc)
    return _compute_mask(frame.scan.xyz, disc_from_lidar, radius_m, disc.shape == "square")


def split_point_mask(mask: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    """Partition `mask` into masks of at most `MAX_POINTS` points. They are interleaved, so each spans the scene."""
    part_count = math.ceil(np.count_nonzero(mask) / point_labeler.MAX_POINTS)
    if part_count == 1:
        return [mask]
    part_indices = np.cumsum(mask) % part_count
    return [mask & (part_indices == part_index) for part_index in range(part_count)]


def select_keyframes(references: ScanReferences, disc: Disc, spacing_m: float) -> NDArray[np.intp]:
    """Return the indices of the scans to export: those with a new pose, subsampled to fit in `MAX_SCANS` files."""
    # Select both ends of each contiguous range of scans, so that every omitted scan is between two exported scans.
    is_boundary = (references["log"][1:] != references["log"][:-1]) | (np.diff(references["scan"]) > 1)
    is_centre = (references["log"] == disc.log_id) & (references["scan"] == disc.scan_index)
    is_selected = np.r_[True, is_boundary] | np.r_[is_boundary, True] | is_centre

    poses = references["map_from_lidar"]
    previous_pose = poses[0]
    for index, pose in enumerate(poses):
        if is_selected[index] or _is_new_pose(pose, previous_pose, spacing_m):
            is_selected[index] = True
            previous_pose = pose

    indices = np.flatnonzero(is_selected)
    files_per_scan = max(math.ceil(references["points"].max() / point_labeler.MAX_POINTS), 1)
    max_scan_count = max(point_labeler.MAX_SCANS // files_per_scan, 3)
    if len(indices) <= max_scan_count:
        return indices
    positions = np.linspace(0, len(indices) - 1, max_scan_count - 1)
    subsample = positions.round().astype(np.intp)
    return np.union1d(indices[subsample], np.flatnonzero(is_centre))


def _is_new_pose(pose: Matrix, previous_pose: Matrix, spacing_m: float) -> bool:
    has_moved = math.dist(pose[:3, 3], previous_pose[:3, 3]) >= spacing_m
    rotation_cosine = (np.vdot(pose[:3, :3], previous_pose[:3, :3]) - 1) / 2
    min_cosine = math.cos(math.radians(KEYFRAME_ROTATION_DEG))
    has_rotated = bool(rotation_cosine < min_cosine)
    return has_moved or has_rotated


@njit(cache=True)
def _compute_mask(xyz: NDArray[np.float32], pose: Matrix, radius_m: float, is_square: bool) -> NDArray[np.bool_]:
    mask = np.empty(len(xyz), np.bool_)
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        disc_x = pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3]
        disc_y = pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3]
        squared_distance = max(disc_x * disc_x, disc_y * disc_y) if is_square else disc_x * disc_x + disc_y * disc_y
        mask[i] = is_return(x, y, z) and squared_distance <= radius_m * radius_m
    return mask
