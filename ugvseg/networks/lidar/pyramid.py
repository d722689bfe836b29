"""A scan as a pyramid of sparse voxel grids. The voxel size doubles at each level.

Voxels are grouped in columns and sliced by height above the ground; slice 0 contains only the ground. A column is a
bit mask of its occupied slices, and its voxels are contiguous in memory. Finding a neighbour therefore takes one
lookup in a dense grid of columns and one population count, without hashing.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.simd import count_bits

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
VOXEL_SIZE_M = 0.25
MAX_GROUND_HEIGHT_M = 0.1
"""Points up to this height above the ground are in slice 0."""
GRID_SIZE = 1024
"""The number of columns per side at the finest level. The sensor is at the centre."""
MAX_COORDINATE_M = 120.0
"""The limit on levelled |x| and |y|. The coarsest grid keeps an empty border, so neighbours need no bounds check."""
MAX_SLICE = 60
MOMENT_COUNT = 12
# The columns of `VoxelLevel.moments`: a weight, and weighted sums of coordinates, brightness (B) and their products.
WEIGHT, SUM_X, SUM_Y, SUM_Z, SUM_XX, SUM_YY, SUM_ZZ, SUM_XY, SUM_XZ, SUM_YZ, SUM_B, SUM_BB = range(MOMENT_COUNT)


class VoxelLevel(NamedTuple):
    grid: Indices
    """(grid size, grid size): a column index, or -1."""
    column_xy: Indices
    """(columns, 2): each column's indices in `grid`."""
    slice_masks: NDArray[np.int64]
    """(columns,): a bit for each occupied slice."""
    column_offsets: Indices
    """(columns + 1,): the index of each column's lowest voxel."""
    voxel_indices: Indices
    """The voxel of each point, or of each voxel of the next finer level; -1 for none."""
    moments: NDArray[np.float64]
    """(voxels, MOMENT_COUNT)."""


@njit(cache=True, nogil=True)
def _allocate_level(coordinates: Indices, grid_size: int) -> VoxelLevel:
    """Create voxels with zero moments for `coordinates`, rows of (x, y, slice). Rows with x = -1 are skipped."""
    grid = np.full((grid_size, grid_size), -1, np.int32)
    indices = np.full(len(coordinates), -1, np.int32)
    column_xy = np.empty((len(coordinates), 2), np.int32)
    slice_masks = np.empty(len(coordinates), np.int64)
    column_count = 0
    for i in range(len(coordinates)):
        x, y = coordinates[i, 0], coordinates[i, 1]
        if x >= 0:
            if grid[x, y] < 0:
                grid[x, y] = column_count
                column_xy[column_count, 0], column_xy[column_count, 1] = x, y
                slice_masks[column_count] = 0
                column_count += 1
            indices[i] = grid[x, y]
            slice_masks[indices[i]] |= 1 << coordinates[i, 2]
    column_offsets = np.zeros(column_count + 1, np.int32)
    for column in range(column_count):
        column_offsets[column + 1] = column_offsets[column] + count_bits(slice_masks[column])
    # Convert `indices` in place from column indices to voxel indices.
    for i in range(len(coordinates)):
        if indices[i] >= 0:
            lower_slices = slice_masks[indices[i]] & ((1 << coordinates[i, 2]) - 1)
            indices[i] = column_offsets[indices[i]] + count_bits(lower_slices)
    moments = np.zeros((column_offsets[-1], MOMENT_COUNT))
    return VoxelLevel(grid, column_xy[:column_count], slice_masks[:column_count], column_offsets, indices, moments)


@njit(cache=True, nogil=True, error_model="numpy")
def build_finest_level(level_xyz: Floats, height_m: Floats, brightness: Floats) -> tuple[VoxelLevel, Indices]:
    """Pool the points whose `height_m` is not NaN. Return the level and the index of each voxel's lowest point.

    Each voxel's moments are normalized to weight 1, so that the descriptors do not depend on the point density.
    """
    coordinates = np.empty((len(level_xyz), 3), np.int32)
    for i in range(len(level_xyz)):
        x, y = level_xyz[i, 0], level_xyz[i, 1]
        coordinates[i, 0] = -1
        if height_m[i] >= 0 and abs(x) < MAX_COORDINATE_M and abs(y) < MAX_COORDINATE_M:
            coordinates[i, 0] = int(x / VOXEL_SIZE_M + GRID_SIZE // 2)
            coordinates[i, 1] = int(y / VOXEL_SIZE_M + GRID_SIZE // 2)
            coordinates[i, 2] = min(math.ceil((height_m[i] - MAX_GROUND_HEIGHT_M) / VOXEL_SIZE_M), MAX_SLICE)
    level = _allocate_level(coordinates, GRID_SIZE)
    moments = level.moments
    lowest_points = np.empty(len(moments), np.int32)
    for i, voxel in enumerate(level.voxel_indices):
        if voxel >= 0:
            x, y, z = np.float64(level_xyz[i, 0]), np.float64(level_xyz[i, 1]), np.float64(level_xyz[i, 2])
            if moments[voxel, WEIGHT] == 0 or z < level_xyz[lowest_points[voxel], 2]:
                lowest_points[voxel] = i
            b = np.float64(brightness[i])
            for k, term in enumerate((1.0, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z, b, b * b)):
                moments[voxel, k] += term
    for voxel in range(len(moments)):
        scale = 1 / moments[voxel, WEIGHT]
        for k in range(MOMENT_COUNT):
            moments[voxel, k] *= scale
    return level, lowest_points


@njit(cache=True, nogil=True)
def build_coarser_level(finer_level: VoxelLevel) -> VoxelLevel:
    """Merge 2x2x2 voxels. Slices 2n - 1 and 2n become slice n, so the ground remains separate."""
    coordinates = np.empty((len(finer_level.moments), 3), np.int32)
    for column, remaining_slices in enumerate(finer_level.slice_masks):
        for voxel in range(finer_level.column_offsets[column], finer_level.column_offsets[column + 1]):
            slice_index = count_bits((remaining_slices & -remaining_slices) - 1)
            coordinates[voxel, 0] = finer_level.column_xy[column, 0] >> 1
            coordinates[voxel, 1] = finer_level.column_xy[column, 1] >> 1
            coordinates[voxel, 2] = (slice_index + 1) >> 1
            remaining_slices &= remaining_slices - 1
    level = _allocate_level(coordinates, len(finer_level.grid) // 2)
    for voxel, parent in enumerate(level.voxel_indices):
        for k in range(MOMENT_COUNT):
            level.moments[parent, k] += finer_level.moments[voxel, k]
    return level
