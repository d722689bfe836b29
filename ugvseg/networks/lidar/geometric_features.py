"""The features of one pyramid level: each voxel's neighbourhood shape, adjacent columns and connected component.

Apart from quantization, they are invariant to rotation about the vertical axis. Eigenvalues are approximated by
ratios of the covariance's invariants, and the normal by its adjugate; both are smooth and need no iteration.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.networks.lidar.pyramid import (
    MOMENT_COUNT,
    SUM_B,
    SUM_BB,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_XZ,
    SUM_Y,
    SUM_YY,
    SUM_YZ,
    SUM_Z,
    SUM_ZZ,
    WEIGHT,
    Floats,
    Indices,
    VoxelLevel,
)
from ugvseg.simd import count_bits

SHAPE_FEATURE_COUNT = 13
(
    # The first five are stored as fourth roots.
    LARGEST_EIGENVALUE,
    MIDDLE_EIGENVALUE,
    SMALLEST_EIGENVALUE,
    Z_VARIANCE,
    NORMAL_TILT,
    BRIGHTNESS_MEAN,
    BRIGHTNESS_STD,
    NEIGHBOUR_COUNT,
    GROUND_COLUMN_COUNT,
    NON_GROUND_COLUMN_COUNT,
    CLEARANCE,
    OCCUPIED_SLICE_COUNT,
    FINE_VOXEL_DENSITY,
) = range(SHAPE_FEATURE_COUNT)

# A local frame is the reference for finer voxels' relative positions: the neighbourhood's mean, the range of z in the
# 3x3 adjacent columns, and the outer product of the normal.
LOCAL_FRAME_SIZE = 11
MEAN_X, MEAN_Y, MEAN_Z, MIN_Z, MAX_Z = range(5)
NORMAL_XX, NORMAL_YY, NORMAL_ZZ, NORMAL_XY, NORMAL_XZ, NORMAL_YZ = range(5, LOCAL_FRAME_SIZE)

COMPONENT_FEATURE_COUNT = 5
COMPONENT_LENGTH, COMPONENT_WIDTH, COMPONENT_SIZE, COMPONENT_MIN_Z, COMPONENT_MAX_Z = range(COMPONENT_FEATURE_COUNT)

NOISE_STD_M = 0.005
"""Its square is added to each variance, so that no covariance is singular."""
MAX_CLEARANCE_M = 4.0


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def compute_neighbourhood_features(
    level: VoxelLevel, voxel_size_m: float, find_components: bool
) -> tuple[Floats, Floats, Indices]:
    """Return the shape features and local frame of each voxel's 3x3x3 neighbourhood, and its component's root.

    Ground voxels are adjacent only to ground voxels. A root is the component's lowest voxel index; for the ground, or
    without `find_components`, it is the voxel itself.
    """
    grid = level.grid
    slice_masks = level.slice_masks
    offsets = level.column_offsets
    moments = level.moments
    shapes = np.empty((len(moments), SHAPE_FEATURE_COUNT), np.float32)
    local_frames = np.empty((len(moments), LOCAL_FRAME_SIZE), np.float32)
    parents = np.arange(len(moments)).astype(np.int32)
    z_m = moments[:, SUM_Z] / moments[:, WEIGHT]
    adjacent_masks = np.empty(9, np.int64)
    adjacent_offsets = np.empty(9, np.int64)
    sums = np.empty(MOMENT_COUNT)
    for column in range(len(slice_masks)):
        remaining_slices = slice_masks[column]
        adjacent_count = ground_count = non_ground_count = occupied_slices = 0
        min_z, max_z = 1e9, -1e9
        for x in range(level.column_xy[column, 0] - 1, level.column_xy[column, 0] + 2):
            for y in range(level.column_xy[column, 1] - 1, level.column_xy[column, 1] + 2):
                adjacent = grid[x, y]
                if adjacent >= 0:
                    slice_mask = slice_masks[adjacent]
                    adjacent_masks[adjacent_count] = slice_mask
                    adjacent_offsets[adjacent_count] = offsets[adjacent]
                    adjacent_count += 1
                    occupied_slices |= slice_mask
                    ground_count += slice_mask & 1
                    non_ground_count += slice_mask > 1
                    min_z = min(min_z, z_m[offsets[adjacent]])
                    max_z = max(max_z, z_m[offsets[adjacent + 1] - 1])
        non_ground_slices = occupied_slices >> 1
        empty_slice_count = count_bits((non_ground_slices & -non_ground_slices) - 1)
        clearance_m = min(empty_slice_count * voxel_size_m, MAX_CLEARANCE_M)

        for voxel in range(offsets[column], offsets[column + 1]):
            slice_bit = remaining_slices & -remaining_slices
            remaining_slices ^= slice_bit
            is_ground = slice_bit == 1
            neighbour_slices = 1 if is_ground else (slice_bit * 0b111 >> 1) & ~1
            lower_slices = (neighbour_slices & -neighbour_slices) - 1
            is_connectable = find_components and not is_ground
            neighbour_count = 0
            root = voxel
            for k in range(MOMENT_COUNT):
                sums[k] = 0
            for n in range(adjacent_count):
                start = adjacent_offsets[n] + count_bits(adjacent_masks[n] & lower_slices)
                for neighbour in range(start, start + count_bits(adjacent_masks[n] & neighbour_slices)):
                    neighbour_count += 1
                    for k in range(MOMENT_COUNT):
                        sums[k] += moments[np.uint64(neighbour), k]
                    if is_connectable and neighbour < voxel and parents[neighbour] != root:
                        neighbour_root = _find_root(parents, neighbour)
                        parents[max(root, neighbour_root)] = min(root, neighbour_root)
                        root = min(root, neighbour_root)
            _write_covariance_features(sums, shapes, local_frames, voxel)
            shapes[voxel, NEIGHBOUR_COUNT] = neighbour_count
            shapes[voxel, GROUND_COLUMN_COUNT] = ground_count
            shapes[voxel, NON_GROUND_COLUMN_COUNT] = non_ground_count
            shapes[voxel, CLEARANCE] = clearance_m
            shapes[voxel, OCCUPIED_SLICE_COUNT] = count_bits(occupied_slices)
            shapes[voxel, FINE_VOXEL_DENSITY] = math.sqrt(sums[WEIGHT] / neighbour_count)
            local_frames[voxel, MIN_Z] = min_z
            local_frames[voxel, MAX_Z] = max_z
    # A parent's index is never above its child's, so one ascending pass replaces each parent with the root.
    for voxel in range(len(parents)):
        parents[voxel] = parents[parents[voxel]]
    return shapes, local_frames, parents


@njit(cache=True, nogil=True)
def _find_root(parents: Indices, voxel: int) -> int:
    """Union-find with path halving."""
    while parents[voxel] != voxel:
        parents[voxel] = parents[parents[voxel]]
        voxel = parents[voxel]
    return voxel


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _write_covariance_features(sums: NDArray[np.float64], shapes: Floats, local_frames: Floats, voxel: int) -> None:
    scale = 1 / sums[WEIGHT]
    x, y, z = sums[SUM_X] * scale, sums[SUM_Y] * scale, sums[SUM_Z] * scale
    brightness = sums[SUM_B] * scale
    xx = sums[SUM_XX] * scale - x * x + NOISE_STD_M**2
    yy = sums[SUM_YY] * scale - y * y + NOISE_STD_M**2
    zz = sums[SUM_ZZ] * scale - z * z + NOISE_STD_M**2
    xy = sums[SUM_XY] * scale - x * y
    xz = sums[SUM_XZ] * scale - x * z
    yz = sums[SUM_YZ] * scale - y * z
    adjugate_xx = yy * zz - yz * yz
    adjugate_yy = xx * zz - xz * xz
    adjugate_zz = xx * yy - xy * xy
    adjugate_xy = xz * yz - zz * xy
    adjugate_xz = xy * yz - yy * xz
    adjugate_yz = xy * xz - xx * yz
    trace = xx + yy + zz
    adjugate_trace = adjugate_xx + adjugate_yy + adjugate_zz
    adjugate_scale = 1 / adjugate_trace
    middle_eigenvalue = adjugate_trace / trace
    determinant = xx * adjugate_xx + xy * adjugate_xy + xz * adjugate_xz
    shapes[voxel, LARGEST_EIGENVALUE] = trace
    shapes[voxel, MIDDLE_EIGENVALUE] = middle_eigenvalue
    shapes[voxel, SMALLEST_EIGENVALUE] = determinant * adjugate_scale
    shapes[voxel, Z_VARIANCE] = zz
    shapes[voxel, NORMAL_TILT] = (adjugate_xx + adjugate_yy) * adjugate_scale
    for k in range(NORMAL_TILT + 1):
        shapes[voxel, k] = math.sqrt(math.sqrt(abs(shapes[voxel, k])))
    brightness_std = math.sqrt(abs(sums[SUM_BB] * scale - brightness * brightness))
    shapes[voxel, BRIGHTNESS_MEAN] = brightness
    shapes[voxel, BRIGHTNESS_STD] = brightness_std
    local_frames[voxel, MEAN_X], local_frames[voxel, MEAN_Y], local_frames[voxel, MEAN_Z] = x, y, z
    for k, term in enumerate((adjugate_xx, adjugate_yy, adjugate_zz, adjugate_xy, adjugate_xz, adjugate_yz)):
        local_frames[voxel, NORMAL_XX + k] = term * adjugate_scale


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def compute_component_features(moments: NDArray[np.float64], roots: Indices) -> Floats:
    """Return each connected component's features in its root's row. The other rows are uninitialized.

    Length, width and size are the fourth roots of the horizontal covariance's eigenvalues and of the total weight.
    """
    sums = np.zeros((len(roots), SUM_XY + 1))
    features = np.empty((len(roots), COMPONENT_FEATURE_COUNT), np.float32)
    for voxel, root in enumerate(roots):
        z = moments[voxel, SUM_Z] / moments[voxel, WEIGHT]
        if root == voxel:
            features[root, COMPONENT_MIN_Z] = features[root, COMPONENT_MAX_Z] = z
        for k in range(SUM_XY + 1):
            sums[root, k] += moments[voxel, k]
        features[root, COMPONENT_MIN_Z] = min(features[root, COMPONENT_MIN_Z], z)
        features[root, COMPONENT_MAX_Z] = max(features[root, COMPONENT_MAX_Z], z)
    for voxel, root in enumerate(roots):
        if root == voxel:
            weight = sums[root, WEIGHT]
            x, y = sums[root, SUM_X] / weight, sums[root, SUM_Y] / weight
            xx = sums[root, SUM_XX] / weight - x * x
            yy = sums[root, SUM_YY] / weight - y * y
            xy = sums[root, SUM_XY] / weight - x * y
            half_eigengap = math.sqrt((xx - yy) * (xx - yy) / 4 + xy * xy)
            for k, value in enumerate(((xx + yy) / 2 + half_eigengap, (xx + yy) / 2 - half_eigengap, weight)):
                features[root, k] = math.sqrt(math.sqrt(min(abs(value), 9.0 if k < COMPONENT_SIZE else 1000.0)))
    return features
