"""Steps and drops, which the smooth ground model does not detect. Points are in the level frame."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.geometry.polar_grid import RING_COUNT, RING_WIDTH_M, SECTOR_COUNT, compute_minimum_z

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

MAX_RANGE_M = 16.0
"""Beyond this range, scan lines are too far apart to distinguish a step from a slope."""
CELL_SIZE_M = 0.15
WINDOW_RADIUS_CELLS = 4
MIN_BASELINE_M = 0.5
"""The minimum distance over which a slope is measured."""


@njit(cache=True, nogil=True)
def compute_step_heights(xyz: Floats, is_solid: Mask, is_queried: Mask, min_step_m: float, max_slope: float) -> Floats:
    """Each queried point's height above nearby solid points from which the slope to it exceeds `max_slope`.

    Heights up to `min_step_m` are returned as 0. A grid holds each cell's lowest point. Most points are level with the
    minimum of their window, which is computed once per cell, and are skipped. The result is the second largest rise,
    so that one outlier below the ground creates no step.
    """
    grid_size = int(2 * MAX_RANGE_M / CELL_SIZE_M) + 2 * WINDOW_RADIUS_CELLS + 1
    cells = np.full(len(xyz), -1, np.int32)
    minimum_z = np.full(grid_size * grid_size, np.inf, np.float32)
    lowest_points = np.zeros(grid_size * grid_size, np.int32)
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        if is_solid[i] and max(abs(x), abs(y)) < MAX_RANGE_M:
            row = int((x + MAX_RANGE_M) / CELL_SIZE_M) + WINDOW_RADIUS_CELLS
            column = int((y + MAX_RANGE_M) / CELL_SIZE_M) + WINDOW_RADIUS_CELLS
            cells[i] = row * grid_size + column
            if z < minimum_z[cells[i]]:
                minimum_z[cells[i]] = z
                lowest_points[cells[i]] = i

    axis_offsets = np.arange(-WINDOW_RADIUS_CELLS, WINDOW_RADIUS_CELLS + 1)
    window_offsets = (axis_offsets.reshape(-1, 1) * grid_size + axis_offsets).ravel()
    window_minimum_z = np.full(grid_size * grid_size, np.inf, np.float32)
    for cell in np.flatnonzero(minimum_z < np.inf):
        for offset in window_offsets:
            window_minimum_z[cell] = min(window_minimum_z[cell], minimum_z[cell + offset])

    step_m = np.zeros(len(xyz), np.float32)
    for i in range(len(xyz)):
        if cells[i] < 0 or not is_queried[i] or xyz[i, 2] - window_minimum_z[cells[i]] <= min_step_m:
            continue
        largest_rise_m = second_rise_m = 0.0
        for offset in window_offsets:
            rise_m = xyz[i, 2] - minimum_z[cells[i] + offset]
            if rise_m > max(second_rise_m, min_step_m):
                j = lowest_points[cells[i] + offset]
                squared_distance = (xyz[i, 0] - xyz[j, 0]) ** 2 + (xyz[i, 1] - xyz[j, 1]) ** 2
                if rise_m**2 > max_slope**2 * squared_distance:
                    second_rise_m = min(largest_rise_m, rise_m)
                    largest_rise_m = max(largest_rise_m, rise_m)
        step_m[i] = second_rise_m
    return step_m


@njit(cache=True, nogil=True)
def find_drop_edges(xyz: Floats, polar_cells: NDArray[np.int32], min_depth_m: float) -> Mask:
    """The last points of one LiDAR's scan before the ground drops by more than `min_depth_m`.

    A LiDAR has no return from the near wall of a ditch, only a lower next return. An adjacent sector must agree.
    """
    minimum_z = compute_minimum_z(xyz, polar_cells)
    is_edge_cell = np.zeros((SECTOR_COUNT, RING_COUNT), np.bool_)
    for sector in range(SECTOR_COUNT):
        rings = np.flatnonzero(minimum_z[sector] < np.inf)
        range_m = rings.astype(np.float64) * RING_WIDTH_M
        profile_z = minimum_z[sector][rings]
        for k in range(len(rings) - 1):
            is_edge_cell[sector, rings[k]] = range_m[k] < MAX_RANGE_M and _is_drop(range_m, profile_z, k, min_depth_m)

    is_edge = np.zeros(len(xyz), np.bool_)
    for i in range(len(xyz)):
        sector, ring = divmod(polar_cells[i], RING_COUNT)
        if polar_cells[i] >= 0 and is_edge_cell[sector, ring]:
            ring_tolerance = 5 + ring // 8
            next_sector = (sector + 1) % SECTOR_COUNT
            for other_ring in range(max(0, ring - ring_tolerance), ring + ring_tolerance + 1):
                is_edge[i] |= is_edge_cell[sector - 1, other_ring] or is_edge_cell[next_sector, other_ring]
    return is_edge


@njit(cache=True, nogil=True)
def _is_drop(range_m: NDArray[np.float64], profile_z: Floats, k: int, min_depth_m: float) -> bool:
    """Whether neither the preceding nor the following slope explains the descent from cell `k` to the next."""
    gap_m = range_m[k + 1] - range_m[k]
    descent_m = profile_z[k] - profile_z[k + 1]
    if descent_m <= min_depth_m:
        return False
    before = k
    while before >= 0 and range_m[k] - range_m[before] <= MIN_BASELINE_M:
        before -= 1
    preceding_slope = (profile_z[before] - profile_z[k]) / (range_m[k] - range_m[before]) if before >= 0 else 0.0
    if descent_m - max(0.0, preceding_slope) * gap_m <= min_depth_m:
        return False
    after = k + 1
    while after < len(range_m) and range_m[after] - range_m[k + 1] < MIN_BASELINE_M:
        after += 1
    if after == len(range_m):
        return True
    following_slope = (profile_z[k + 1] - profile_z[after]) / (range_m[after] - range_m[k + 1])
    return bool(descent_m - max(0.0, following_slope) * gap_m > min_depth_m)
