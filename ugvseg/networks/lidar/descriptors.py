"""The LiDAR network's input: a descriptor of 97 features for each 0.25 m voxel of a scan.

A descriptor has 11 features of the voxel itself, then for each of 4 pyramid levels 13 of its neighbourhood's shape
and 6 of its position in that neighbourhood. The 2 finest levels add 5 of its connected component.

Features are in metres or voxel counts, and intensity is relative to the ground's. None is a count of points or beams,
or the mount height, so one network serves any LiDAR. Trained networks depend on every feature: a change here requires
a new `version` in `lidar.yaml`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from ugvseg.frame import Frame, Scan
from ugvseg.geometry.ground import Ground, estimate_ground
from ugvseg.geometry.levelling import level_scan
from ugvseg.networks.lidar.geometric_features import (
    COMPONENT_FEATURE_COUNT,
    COMPONENT_MIN_Z,
    MAX_Z,
    MEAN_X,
    MEAN_Y,
    MEAN_Z,
    MIN_Z,
    NORMAL_XX,
    NORMAL_XY,
    NORMAL_XZ,
    NORMAL_YY,
    NORMAL_YZ,
    NORMAL_ZZ,
    SHAPE_FEATURE_COUNT,
    Z_VARIANCE,
    compute_component_features,
    compute_neighbourhood_features,
)
from ugvseg.networks.lidar.pyramid import (
    MAX_GROUND_HEIGHT_M,
    SUM_B,
    SUM_BB,
    SUM_X,
    SUM_Y,
    SUM_Z,
    SUM_ZZ,
    VOXEL_SIZE_M,
    Floats,
    Indices,
    VoxelLevel,
    build_coarser_level,
    build_finest_level,
)
from ugvseg.threads import SINGLE_THREAD, ThreadPool

LEVEL_COUNT = 4
COMPONENT_LEVEL_COUNT = 2
VOXEL_FEATURE_COUNT = 11
POSITION_FEATURE_COUNT = 6
LEVEL_FEATURE_COUNT = SHAPE_FEATURE_COUNT + POSITION_FEATURE_COUNT
DESCRIPTOR_SIZE = (
    VOXEL_FEATURE_COUNT + LEVEL_COUNT * LEVEL_FEATURE_COUNT + COMPONENT_LEVEL_COUNT * COMPONENT_FEATURE_COUNT
)

# The first columns of a descriptor. Two features of `_compute_headroom` follow them.
HEIGHT, GROUND_SUPPORT, IS_GROUND, ROUGHNESS, VOXEL_BRIGHTNESS_MEAN, VOXEL_BRIGHTNESS_STD = range(6)
PATH_MAX_ROUGHNESS, PATH_TOTAL_ROUGHNESS, PATH_OBSTACLE_COUNT = range(6, 9)

# The polar grid in which the path features accumulate, from the sensor to each voxel.
SECTOR_COUNT = 180
RING_COUNT = 120
RING_WIDTH_M = 0.5

BLOCK_ROW_COUNT = 128


@dataclass(frozen=True)
class Voxels:
    voxel_indices: Indices
    """The voxel index of each point; -1 for invalid returns and for points outside the grid."""
    descriptors: Floats
    """(voxels, `DESCRIPTOR_SIZE`)."""
    centres: Floats
    """(voxels, 3): the mean of each voxel's points, in the LiDAR's frame."""
    lowest_point_indices: Indices
    """The index of each voxel's lowest point."""
    is_open_ground: NDArray[np.bool_]
    """True for a ground voxel whose column has no voxel in the next 7 slices (1.75 m)."""


class LevelFeatures(NamedTuple):
    """The features of one pyramid level, with a row for each of its voxels."""

    ancestor_indices: Indices
    """For each voxel of the finest level, the voxel of this level that contains it."""
    shapes: Floats
    local_frames: Floats
    component_roots: Indices
    components: Floats


def describe_scan(scan: Scan, up_vector: ArrayLike) -> Voxels:
    """Estimate the ground and compute the descriptors. For training and scoring, which have no backend."""
    segments = Frame(scan).get_scan_segments()
    return describe_voxels(scan, estimate_ground(level_scan(scan.xyz, up_vector, segments)))


def describe_voxels(scan: Scan, ground: Ground, thread_pool: ThreadPool = SINGLE_THREAD) -> Voxels:
    height_m = ground.height_m
    finest_level, lowest_points = build_finest_level(ground.levelled.xyz, height_m, _compute_brightness(scan, height_m))
    levels = [finest_level]
    while len(levels) < LEVEL_COUNT:
        levels.append(build_coarser_level(levels[-1]))
    centres = finest_level.moments[:, SUM_X : SUM_Z + 1].astype(np.float32)

    is_ground, is_open_ground = np.zeros((2, len(centres)), np.bool_)
    bottom_voxels = finest_level.column_offsets[:-1]
    is_ground[bottom_voxels] = finest_level.slice_masks & 1
    is_open_ground[bottom_voxels] = finest_level.slice_masks & 0xFF == 1

    jobs = (partial(_compute_level_features, levels[: index + 1]) for index in range(LEVEL_COUNT))
    level_features = tuple(thread_pool.run_jobs(jobs))
    features = _compute_voxel_features(finest_level, height_m, ground.support, is_ground, level_features[0].shapes)
    features[:, -2:] = _compute_headroom(centres, level_features[1])
    descriptors = np.empty((len(centres), DESCRIPTOR_SIZE), np.float32)
    thread_pool.run_chunked(_write_descriptors, len(centres), 2000, centres, features, level_features, descriptors)
    lidar_centres = centres @ ground.levelled.level_from_lidar
    return Voxels(finest_level.voxel_indices, descriptors, lidar_centres, lowest_points, is_open_ground)


def _compute_brightness(scan: Scan, height_m: Floats) -> Floats:
    """Map intensity to [0, 1], with the ground's median at 0.5 for any scale and offset. All 0 without intensity."""
    if scan.intensity is not None:
        sample = scan.intensity[::16].astype(np.float32)
        sample_height_m = height_m[::16]
        is_valid = (sample_height_m >= 0) & (np.abs(sample) < 1e30)
        min_intensity = sample[is_valid].min(initial=1e30)
        ground_sample = sample[is_valid & (sample_height_m < MAX_GROUND_HEIGHT_M) & (sample > min_intensity)]
        if len(ground_sample):
            clamped = np.fmin(np.fmax(scan.intensity, min_intensity, dtype=np.float32), np.float32(1e30))
            excess = clamped - min_intensity
            ground_excess = np.median(ground_sample) - min_intensity
            return np.asarray(excess / (excess + ground_excess), np.float32)
    return np.zeros(len(height_m), np.float32)


def _compute_headroom(centres: Floats, level: LevelFeatures) -> Floats:
    """Return the vertical distances to the highest beam from each voxel and from the top of its adjacent columns.

    Without them, a nearby building that the vertical field of view truncates is indistinguishable from a fence.
    """
    distance_m = np.hypot(centres[:, 0], centres[:, 1]).clip(1)
    gradients = centres[:, 2] / distance_m
    max_gradient = np.quantile(gradients, 0.995) if len(centres) else 0
    beam_z_m = distance_m * max_gradient
    reference_z_m = centres[:, 2], level.local_frames[:, MAX_Z].take(level.ancestor_indices)
    return np.asarray(np.sqrt((beam_z_m - reference_z_m).clip(0, 4)).T)


def _compute_level_features(levels: Sequence[VoxelLevel]) -> LevelFeatures:
    """Return the features of the last of `levels`, which start with the finest."""
    ancestor_indices = np.arange(len(levels[0].moments), dtype=np.int32)
    for level in levels[1:]:
        ancestor_indices = level.voxel_indices.take(ancestor_indices)
    has_components = len(levels) <= COMPONENT_LEVEL_COUNT
    voxel_size_m = VOXEL_SIZE_M * 2 ** (len(levels) - 1)
    shapes, local_frames, roots = compute_neighbourhood_features(levels[-1], voxel_size_m, has_components)
    components = compute_component_features(levels[-1].moments, roots if has_components else roots[:0])
    return LevelFeatures(ancestor_indices, shapes, local_frames, roots, components)


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _write_descriptors(
    start: int,
    stop: int,
    centres: Floats,
    voxel_features: Floats,
    levels: tuple[LevelFeatures, ...],
    descriptors: Floats,
) -> None:
    """Fill BLOCK_ROW_COUNT rows at a time, so that they stay in the CPU cache and are written to memory once."""
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        block_stop = min(block_start + BLOCK_ROW_COUNT, stop)
        for i in range(block_start, block_stop):
            for k in range(VOXEL_FEATURE_COUNT):
                descriptors[i, k] = voxel_features[i, k]
        first_column = VOXEL_FEATURE_COUNT
        for level_index, level in enumerate(levels):
            has_components = level_index < COMPONENT_LEVEL_COUNT
            _write_level_columns(block_start, block_stop, centres, level, has_components, descriptors, first_column)
            first_column += LEVEL_FEATURE_COUNT + COMPONENT_FEATURE_COUNT * has_components


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _write_level_columns(
    start: int,
    stop: int,
    centres: Floats,
    level: LevelFeatures,
    has_components: bool,
    descriptors: Floats,
    first_column: int,
) -> None:
    """Write one level's shape, position and component features. Unsigned indices omit Numba's wraparound check."""
    shapes = level.shapes
    frames = level.local_frames
    max_value = np.float32(8)
    shape_column = np.uint64(first_column)
    position_column = shape_column + np.uint64(SHAPE_FEATURE_COUNT)
    for i in range(np.uint64(start), np.uint64(stop)):
        ancestor = np.uint64(level.ancestor_indices[i])
        x, y, z = centres[i, 0], centres[i, 1], centres[i, 2]
        for k in range(SHAPE_FEATURE_COUNT):
            descriptors[i, shape_column + np.uint64(k)] = shapes[ancestor, k]
        dx, dy, dz = x - frames[ancestor, MEAN_X], y - frames[ancestor, MEAN_Y], z - frames[ancestor, MEAN_Z]
        # The vertical component of the displacement from the neighbourhood's plane.
        plane_dz = (
            frames[ancestor, NORMAL_XZ] * dx + frames[ancestor, NORMAL_YZ] * dy + frames[ancestor, NORMAL_ZZ] * dz
        )
        # The squared cosine between the normal and the horizontal direction to the sensor.
        incidence = (
            frames[ancestor, NORMAL_XX] * x * x
            + frames[ancestor, NORMAL_YY] * y * y
            + frames[ancestor, NORMAL_XY] * (x + x) * y
        ) / (x * x + y * y + np.float32(1e-3))
        descriptors[i, position_column] = dz
        descriptors[i, position_column + np.uint64(1)] = plane_dz / (abs(plane_dz) + np.float32(0.05))
        radicands = (dx * dx + dy * dy, z - frames[ancestor, MIN_Z], frames[ancestor, MAX_Z] - z, incidence)
        for k, radicand in enumerate(radicands):
            descriptors[i, position_column + np.uint64(2 + k)] = math.sqrt(min(abs(radicand), max_value))
        if has_components:
            root = np.uint64(level.component_roots[ancestor])
            for k in range(COMPONENT_FEATURE_COUNT):
                value = level.components[root, k]
                feature = value if k < COMPONENT_MIN_Z else math.sqrt(min(abs(z - value), max_value))
                descriptors[i, position_column + np.uint64(POSITION_FEATURE_COUNT + k)] = feature


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_voxel_features(
    level: VoxelLevel, height_m: Floats, ground_support: Indices, is_ground: NDArray[np.bool_], shapes: Floats
) -> Floats:
    """Each voxel's height, roughness and brightness, and the roughness and obstacles between it and the sensor.

    The last two columns are uninitialized.
    """
    moments = level.moments
    features = np.empty((len(moments), VOXEL_FEATURE_COUNT), np.float32)
    for i, voxel in enumerate(level.voxel_indices):
        if voxel >= 0:
            features[voxel, HEIGHT] = height_m[i]
            features[voxel, GROUND_SUPPORT] = ground_support[i]

    cell_indices = np.empty(len(moments), np.int32)
    # The columns are the maximum roughness, the total roughness and the obstacle count.
    paths = np.zeros((SECTOR_COUNT * RING_COUNT + 1, 3), np.float32)
    for voxel in range(len(moments)):
        x, y = moments[voxel, SUM_X], moments[voxel, SUM_Y]
        voxel_height_m = features[voxel, HEIGHT]
        z_variance = moments[voxel, SUM_ZZ] - moments[voxel, SUM_Z] ** 2
        brightness_variance = moments[voxel, SUM_BB] - moments[voxel, SUM_B] ** 2
        features[voxel, HEIGHT] = math.sqrt(min(voxel_height_m, 8))
        features[voxel, GROUND_SUPPORT] = math.sqrt(features[voxel, GROUND_SUPPORT])
        features[voxel, IS_GROUND] = is_ground[voxel]
        features[voxel, ROUGHNESS] = math.sqrt(math.sqrt(abs(z_variance)))
        features[voxel, VOXEL_BRIGHTNESS_MEAN] = moments[voxel, SUM_B]
        features[voxel, VOXEL_BRIGHTNESS_STD] = math.sqrt(abs(brightness_variance))
        # In [0, 1] and monotonic in the azimuth, and much faster than atan2.
        pseudo_angle = 0.5 + math.copysign(0.25 - 0.25 * x / (abs(x) + abs(y) + 1e-9), y)
        ring = min(int(math.sqrt(x * x + y * y) / RING_WIDTH_M), RING_COUNT - 2)
        cell_indices[voxel] = int(pseudo_angle * SECTOR_COUNT) % SECTOR_COUNT * RING_COUNT + ring
        next_cell = cell_indices[voxel] + 1
        if is_ground[voxel]:
            paths[next_cell, 0] = max(paths[next_cell, 0], shapes[voxel, Z_VARIANCE])
        elif voxel_height_m < 1 and ring * RING_WIDTH_M >= 3:
            paths[next_cell, 2] = 1

    for cell in range(SECTOR_COUNT * RING_COUNT):
        if cell % RING_COUNT:
            paths[cell, 1] = paths[cell - 1, 1] + max(0, paths[cell, 0] - 0.14)
            paths[cell, 2] = paths[cell - 1, 2] + paths[cell, 2]
            paths[cell, 0] = max(paths[cell, 0], paths[cell - 1, 0])
    for voxel in range(len(moments)):
        cell = cell_indices[voxel]
        features[voxel, PATH_MAX_ROUGHNESS] = paths[cell, 0]
        features[voxel, PATH_TOTAL_ROUGHNESS] = math.sqrt(paths[cell, 1])
        features[voxel, PATH_OBSTACLE_COUNT] = math.sqrt(paths[cell, 2])
    return features
