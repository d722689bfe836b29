"""Reflections and the ground model in NumPy and SciPy: the oracle for both devices."""

import numpy as np
from scipy.spatial import cKDTree

from ugvseg.geometry.cones import CELL_SIZE_M, CONE_RADIUS_CELLS, MAX_SLOPE, PIT_DEPTH_M
from ugvseg.geometry.polar_grid import RING_COUNT, RING_WIDTH_M, SECTOR_COUNT
from ugvseg.geometry.reflections import MEDIAN_CELL_COUNT, NEAR_WINDOW_COUNT, REFLECTION_DEPTH_M


def estimate_ground(level_xyz, slope=MAX_SLOPE):
    """The height and the support of each return of one LiDAR at the origin. Both are 0 for a reflection."""
    is_direct = ~find_reflections(level_xyz)
    height_m = np.zeros(len(level_xyz), np.float32)
    support = np.zeros(len(level_xyz))
    height_m[is_direct], support[is_direct] = compute_cone_heights(level_xyz[is_direct], slope)
    return height_m, support


def find_reflections(level_xyz):
    x, y, z = level_xyz.T
    pseudo_sine = (y / np.maximum(abs(x) + abs(y), np.float32(1e-6))).astype(float)
    pseudo_angle = np.where(x >= 0, 1 + pseudo_sine, 3 - pseudo_sine)
    sectors = (pseudo_angle * (SECTOR_COUNT / 4)).astype(int) % SECTOR_COUNT
    radii_m = np.sqrt(x * x + y * y).astype(float)
    rings = np.minimum(radii_m / RING_WIDTH_M, RING_COUNT - 1).astype(int)
    minimum_z = np.full((SECTOR_COUNT, RING_COUNT), np.inf)
    np.minimum.at(minimum_z, (sectors, rings), z)
    threshold_z = np.full_like(minimum_z, -np.inf)
    for sector, sector_z in enumerate(minimum_z):
        occupied_rings = np.flatnonzero(np.isfinite(sector_z))
        profile_z = sector_z[occupied_rings]
        descent_m = profile_z[: -MEDIAN_CELL_COUNT - 1] - profile_z[MEDIAN_CELL_COUNT:-1]
        for k in MEDIAN_CELL_COUNT + np.flatnonzero(descent_m >= REFLECTION_DEPTH_M):
            threshold_z[sector, occupied_rings[k]] = compute_reflection_threshold(occupied_rings, profile_z, k)
    return z < threshold_z[sectors, rings]


def compute_reflection_threshold(rings, profile_z, k):
    def find_median_index(start):
        window = profile_z[start : start + MEDIAN_CELL_COUNT]
        return start + np.argsort(window, kind="stable")[len(window) // 2]

    near_starts = k - MEDIAN_CELL_COUNT * np.arange(1, NEAR_WINDOW_COUNT + 1)
    near_indices = [find_median_index(start) for start in near_starts if start >= 0]
    nearest = near_indices[0]
    if profile_z[nearest] >= 0 or rings[nearest] == 0:
        return -np.inf
    ray_z = profile_z[nearest] * (rings[k] + 1) / rings[nearest]
    ground_z = profile_z[[*near_indices, find_median_index(k + 1)]].min()
    return min(ground_z - REFLECTION_DEPTH_M, ray_z)


def compute_cone_heights(level_xyz, slope):
    cells, point_cells = np.unique(np.floor(level_xyz[:, :2] / CELL_SIZE_M) @ (1, 1j), return_inverse=True)
    cell_count = len(cells)
    order = np.lexsort((level_xyz[:, 2], point_cells))
    lowest_xyz = level_xyz[order[np.searchsorted(point_cells[order], np.arange(cell_count))]]
    tree = cKDTree(np.c_[cells.real, cells.imag])

    def find_cell_pairs(radius_cells):
        pairs = tree.query_pairs(radius_cells, p=np.inf, output_type="ndarray")
        return np.r_[pairs, pairs[:, ::-1]].T

    def compute_cone_z(apex, point):
        return apex[:, 2] + slope * np.linalg.norm(point[:, :2] - apex[:, :2], axis=1)

    i, j = find_cell_pairs(1)
    adjacent_count = np.bincount(i, minlength=cell_count)
    higher_count = np.bincount(i, lowest_xyz[j, 2] > lowest_xyz[i, 2] + PIT_DEPTH_M, cell_count)
    is_pit = (adjacent_count >= 3) & (higher_count == adjacent_count)

    i, j = find_cell_pairs(CONE_RADIUS_CELLS)
    i, j = i[~is_pit[j]], j[~is_pit[j]]
    cone_z = compute_cone_z(lowest_xyz[j], lowest_xyz[i])
    is_level = np.abs(lowest_xyz[i, 2] - lowest_xyz[j, 2]) <= cone_z - lowest_xyz[j, 2]
    descending = np.argsort(-cone_z)
    apexes = np.tile(np.float32([0, 0, np.inf]), (cell_count, 1))
    apexes[i[descending]] = lowest_xyz[j[descending]]

    own_cone_z = np.where(is_pit[point_cells], np.inf, compute_cone_z(lowest_xyz[point_cells], level_xyz))
    ground_z = np.minimum(own_cone_z, compute_cone_z(apexes[point_cells], level_xyz))
    return np.maximum(level_xyz[:, 2] - ground_z, 0), np.bincount(i, is_level, cell_count)[point_cells]
