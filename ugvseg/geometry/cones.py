"""The ground model's kernels, which assume neither a sensor height nor a flat ground.

Ground with a bounded slope lies below a cone of that slope whose apex is any nearby point. A point's height is its
distance above the lowest such cone, so ground within the slope limit has height 0 however it undulates. Only the
lowest point of each grid cell is an apex. Two slopes are evaluated in one pass, which computes each distance once.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]

MAX_SLOPE = 0.22
"""The slope limit for labelling. LiDAR networks are trained with it, so it does not depend on the robot."""
CELL_SIZE_M = 0.5
CONE_RADIUS_CELLS = 5
"""Limiting a cone's radius bounds the error on ground that exceeds the slope limit."""
GRID_SIZE = 512
"""Cells per side. Indices wrap, which does not change the result, because cones use true distances."""
PIT_DEPTH_M = 0.4
"""A cell this far below all adjacent cells is an outlier, and is not an apex."""
NO_CELL = 0
"""The index of a sentinel cell whose point is infinitely high, so that its cone is never the lowest."""


class OccupiedCells(NamedTuple):
    """The occupied cells of the grid, numbered from 1."""

    grid: Indices
    """(GRID_SIZE * GRID_SIZE,): the number of the cell at each grid position, or NO_CELL."""
    grid_positions: Indices
    lowest_xyz: Floats
    point_cells: Indices
    """The number of each point's cell, or NO_CELL for a no-return or a reflection."""


def compute_heights(
    level_xyz: Floats, is_reflection: Mask, point_indices: Indices, obstacle_slope: float
) -> tuple[Floats, Floats, Indices]:
    """The heights at MAX_SLOPE and at `obstacle_slope`, and the support, of the points at `point_indices`."""
    slope = np.float32(obstacle_slope)
    cells = _bin_points(level_xyz, is_reflection)
    is_pit = _remove_pits(cells)
    apexes, support = _find_apexes(cells, point_indices, slope)
    return _evaluate_cones(level_xyz, point_indices, cells, is_pit, apexes, support, slope)


@njit(cache=True, nogil=True, inline="always")
def _offset_position(position: int, row_offset: int, column_offset: int) -> int:
    return (position + GRID_SIZE * row_offset + column_offset) & (GRID_SIZE * GRID_SIZE - 1)


@njit(cache=True, nogil=True, inline="always")
def _compute_distance(lowest_xyz: Floats, apex: int, x: float, y: float) -> np.float32:
    dx = x - lowest_xyz[apex, 0]
    dy = y - lowest_xyz[apex, 1]
    return np.float32(np.sqrt(dx * dx + dy * dy))


@njit(cache=True, nogil=True, inline="always")
def _compute_cone_z(lowest_xyz: Floats, apex: int, x: float, y: float, slope: np.float32) -> np.float32:
    return np.float32(lowest_xyz[apex, 2] + slope * _compute_distance(lowest_xyz, apex, x, y))


@njit(cache=True, nogil=True, error_model="numpy")
def _bin_points(level_xyz: Floats, is_reflection: Mask) -> OccupiedCells:
    point_count = len(level_xyz)
    grid = np.zeros(GRID_SIZE * GRID_SIZE, np.int32)
    grid_positions = np.empty(point_count + 1, np.int32)
    lowest_xyz = np.empty((point_count + 1, 3), np.float32)
    lowest_xyz[NO_CELL, 0], lowest_xyz[NO_CELL, 1], lowest_xyz[NO_CELL, 2] = 0, 0, np.inf
    point_cells = np.zeros(point_count, np.int32)
    cell_count = 1
    for i in range(point_count):
        x, y, z = level_xyz[i, 0], level_xyz[i, 1], level_xyz[i, 2]
        if math.isnan(x) or is_reflection[i]:
            continue
        position = _offset_position(0, math.floor(x / CELL_SIZE_M), math.floor(y / CELL_SIZE_M))
        if grid[position] == NO_CELL:
            grid[position] = cell_count
            grid_positions[cell_count] = position
            lowest_xyz[cell_count, 2] = np.inf
            cell_count += 1
        cell = grid[position]
        point_cells[i] = cell
        if z < lowest_xyz[cell, 2]:
            lowest_xyz[cell, 0], lowest_xyz[cell, 1], lowest_xyz[cell, 2] = x, y, z
    return OccupiedCells(grid, grid_positions[:cell_count], lowest_xyz[:cell_count], point_cells)


@njit(cache=True, nogil=True, error_model="numpy")
def _remove_pits(cells: OccupiedCells) -> Mask:
    """Remove from `cells.grid` each cell that is PIT_DEPTH_M below all of at least 3 adjacent cells."""
    grid, grid_positions, lowest_xyz, _ = cells
    is_pit = np.zeros(len(lowest_xyz), np.bool_)
    for cell in range(1, len(lowest_xyz)):
        adjacent_count = -1  # The loop also visits the cell itself.
        higher_count = 0
        rim_z = lowest_xyz[cell, 2] + np.float32(PIT_DEPTH_M)
        for row_offset in range(-1, 2):
            for column_offset in range(-1, 2):
                other = grid[_offset_position(grid_positions[cell], row_offset, column_offset)]
                adjacent_count += other != NO_CELL
                higher_count += (other != NO_CELL) & (lowest_xyz[other, 2] > rim_z)
        is_pit[cell] = adjacent_count >= 3 and higher_count == adjacent_count
    for cell in range(1, len(lowest_xyz)):
        if is_pit[cell]:
            grid[grid_positions[cell]] = NO_CELL
    return is_pit


@njit(cache=True, nogil=True, error_model="numpy")
def _find_apexes(cells: OccupiedCells, point_indices: Indices, obstacle_slope: np.float32) -> tuple[Indices, Indices]:
    """For each cell that contains a requested point: the other cell with the lowest cone per slope, and the support."""
    grid, grid_positions, lowest_xyz, point_cells = cells
    is_requested = np.zeros(len(lowest_xyz), np.bool_)
    for i in point_indices:
        is_requested[point_cells[i]] = True
    apexes = np.zeros((len(lowest_xyz), 2), np.int32)
    support = np.zeros(len(lowest_xyz), np.int32)
    neighbours = np.empty((2 * CONE_RADIUS_CELLS + 1) ** 2 + 1, np.uint32)
    for cell in range(1, len(lowest_xyz)):
        if not is_requested[cell]:
            continue
        position = grid_positions[cell]
        neighbour_count = 0
        for row_offset in range(-CONE_RADIUS_CELLS, CONE_RADIUS_CELLS + 1):
            for column_offset in range(-CONE_RADIUS_CELLS, CONE_RADIUS_CELLS + 1):
                # This compaction has no branch, because the occupancy of a cell is unpredictable.
                other = grid[_offset_position(position, row_offset, column_offset)]
                neighbours[np.uint64(neighbour_count)] = other
                neighbour_count += (other != NO_CELL) & (other != cell)
        x, y, z = lowest_xyz[cell, 0], lowest_xyz[cell, 1], lowest_xyz[cell, 2]
        label_z = obstacle_z = np.float32(np.inf)
        label_apex = obstacle_apex = np.uint32(NO_CELL)
        level_count = 0
        for n in range(neighbour_count):
            apex = neighbours[n]
            apex_z = lowest_xyz[apex, 2]
            distance = _compute_distance(lowest_xyz, apex, x, y)
            cone_z = apex_z + np.float32(MAX_SLOPE) * distance
            level_count += abs(z - apex_z) <= cone_z - apex_z
            label_apex = apex if cone_z < label_z else label_apex
            label_z = min(cone_z, label_z)
            cone_z = apex_z + obstacle_slope * distance
            obstacle_apex = apex if cone_z < obstacle_z else obstacle_apex
            obstacle_z = min(cone_z, obstacle_z)
        apexes[cell, 0] = label_apex
        apexes[cell, 1] = obstacle_apex
        support[cell] = level_count
    return apexes, support


@njit(cache=True, nogil=True, error_model="numpy")
def _evaluate_cones(
    level_xyz: Floats,
    point_indices: Indices,
    cells: OccupiedCells,
    is_pit: Mask,
    apexes: Indices,
    cell_support: Indices,
    obstacle_slope: np.float32,
) -> tuple[Floats, Floats, Indices]:
    _, _, lowest_xyz, point_cells = cells
    label_slope = np.float32(MAX_SLOPE)
    height_m = np.empty(len(point_indices), np.float32)
    obstacle_height_m = np.empty(len(point_indices), np.float32)
    support = np.empty(len(point_indices), np.int32)
    for row, i in enumerate(point_indices):
        x, y, z = level_xyz[i, 0], level_xyz[i, 1], level_xyz[i, 2]
        cell = point_cells[i]
        support[row] = cell_support[cell]
        if cell == NO_CELL:
            height_m[row] = np.nan if math.isnan(z) else 0
            obstacle_height_m[row] = np.nan
            continue
        own_apex = NO_CELL if is_pit[cell] else cell
        own_apex_z = lowest_xyz[own_apex, 2]
        own_distance = _compute_distance(lowest_xyz, own_apex, x, y)
        label_z = _compute_cone_z(lowest_xyz, apexes[cell, 0], x, y, label_slope)
        obstacle_z = _compute_cone_z(lowest_xyz, apexes[cell, 1], x, y, obstacle_slope)
        height_m[row] = z - min(z, own_apex_z + label_slope * own_distance, label_z)
        obstacle_height_m[row] = z - min(z, own_apex_z + obstacle_slope * own_distance, obstacle_z)
    return height_m, obstacle_height_m, support
