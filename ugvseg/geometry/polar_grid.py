"""A polar grid centred on one LiDAR. The cells of a sector, by increasing ring, are a profile of the ground."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

SECTOR_COUNT = 360
RING_COUNT = 800
RING_WIDTH_M = 0.1


@njit(cache=True, nogil=True, error_model="numpy")
def find_polar_cells(level_xyz: NDArray[np.float32], origin_m: NDArray[np.float32], cells: NDArray[np.int32]) -> None:
    """Write `sector * RING_COUNT + ring` of each point to `cells`, or -1 for a point that is NaN."""
    for i in range(len(level_xyz)):
        x = level_xyz[i, 0] - origin_m[0]
        y = level_xyz[i, 1] - origin_m[1]
        if math.isnan(x):
            cells[i] = -1
            continue
        # The pseudo-angle increases with the azimuth from 0 to 4, and costs a tenth of atan2.
        pseudo_sine = y / max(abs(x) + abs(y), np.float32(1e-6))
        pseudo_angle = 1 + pseudo_sine if x >= 0 else 3 - pseudo_sine
        sector = int(pseudo_angle * (SECTOR_COUNT / 4)) % SECTOR_COUNT
        ring = min(int(math.sqrt(x * x + y * y) / RING_WIDTH_M), RING_COUNT - 1)
        cells[i] = sector * RING_COUNT + ring


@njit(cache=True, nogil=True)
def compute_minimum_z(level_xyz: NDArray[np.float32], cells: NDArray[np.int32]) -> NDArray[np.float32]:
    """The minimum z of each cell, (SECTOR_COUNT, RING_COUNT). It is infinite in an empty cell."""
    minimum_z = np.full(SECTOR_COUNT * RING_COUNT, np.inf, np.float32)
    for i in range(len(level_xyz)):
        if cells[i] >= 0:
            minimum_z[cells[i]] = min(level_xyz[i, 2], minimum_z[cells[i]])
    return minimum_z.reshape(SECTOR_COUNT, RING_COUNT)
