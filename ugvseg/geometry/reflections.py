"""Detection of multipath returns, which a puddle or the side of a car makes appear below the ground.

Such a return is lower than the ground on both sides of it in its sector, like the bottom of a ditch. Unlike the
bottom of a ditch, its ray passes below the nearer ground.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.geometry.polar_grid import RING_COUNT, SECTOR_COUNT, compute_minimum_z

REFLECTION_DEPTH_M = 0.2
"""The minimum depth of a reflection below the ground on both sides."""
MEDIAN_CELL_COUNT = 5
"""The ground level is the median of this many occupied cells, so that other reflections do not affect it."""
NEAR_WINDOW_COUNT = 3
"""The number of such windows on the near side. With one, the road visible below a car counts as a reflection."""


@njit(cache=True, nogil=True)
def find_reflections(
    level_xyz: NDArray[np.float32], cells: NDArray[np.int32], origin_z_m: float, is_reflection: NDArray[np.bool_]
) -> None:
    """Write to `is_reflection`, for the points of one LiDAR at height `origin_z_m` and their polar `cells`."""
    minimum_z = compute_minimum_z(level_xyz, cells)
    threshold_z = np.full(SECTOR_COUNT * RING_COUNT, -np.inf, np.float32)
    for sector in range(SECTOR_COUNT):
        rings = np.flatnonzero(minimum_z[sector] < np.inf)
        profile_z = minimum_z[sector][rings]
        for k in range(MEDIAN_CELL_COUNT, len(rings) - 1):
            if profile_z[k] <= profile_z[k - MEDIAN_CELL_COUNT] - REFLECTION_DEPTH_M:
                threshold_z[sector * RING_COUNT + rings[k]] = _compute_threshold_z(rings, profile_z, k, origin_z_m)
    for i in range(len(level_xyz)):
        is_reflection[i] = cells[i] >= 0 and level_xyz[i, 2] < threshold_z[cells[i]]


@njit(cache=True, nogil=True)
def _compute_threshold_z(rings: NDArray[np.intp], profile_z: NDArray[np.float32], k: int, origin_z_m: float) -> float:
    """The z below which a return in occupied cell `k` of a sector is a reflection."""
    near_index = _find_median_index(profile_z, k - MEDIAN_CELL_COUNT, k)
    if profile_z[near_index] >= origin_z_m or rings[near_index] == 0:
        return -np.inf
    ray_z = origin_z_m + (profile_z[near_index] - origin_z_m) * (rings[k] + 1) / rings[near_index]
    far_index = _find_median_index(profile_z, k + 1, min(k + 1 + MEDIAN_CELL_COUNT, len(profile_z)))
    ground_z = min(profile_z[near_index], profile_z[far_index])
    for window in range(1, min(NEAR_WINDOW_COUNT, k // MEDIAN_CELL_COUNT)):
        stop = k - window * MEDIAN_CELL_COUNT
        ground_z = min(ground_z, profile_z[_find_median_index(profile_z, stop - MEDIAN_CELL_COUNT, stop)])
    return float(min(ground_z - REFLECTION_DEPTH_M, ray_z))


@njit(cache=True, nogil=True)
def _find_median_index(values: NDArray[np.float32], start: int, stop: int) -> int:
    """The index of the median of `values[start:stop]`. Numba takes seconds to compile its own sort."""
    for i in range(start, stop):
        rank = 0
        for j in range(start, stop):
            rank += values[j] < values[i] or (values[j] == values[i] and j < i)
        if rank == (stop - start) // 2:
            break
    return i
