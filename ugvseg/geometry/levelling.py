"""A scan rotated so that z is up, with its polar cells and reflections: the input of the ground model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from ugvseg.frame import ScanSegment
from ugvseg.geometry.polar_grid import find_polar_cells
from ugvseg.geometry.projection import is_return
from ugvseg.geometry.reflections import find_reflections

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class LevelledSegment:
    """The points of one LiDAR, and its position in the level frame."""

    rows: slice
    origin_m: Floats


@dataclass(frozen=True)
class LevelledScan:
    level_from_lidar: Floats
    """(3, 3)."""
    segments: tuple[LevelledSegment, ...]
    xyz: Floats
    """(N, 3), in the level frame. No-returns are NaN."""
    polar_cells: NDArray[np.int32]
    """(N,), in the polar grid of the point's own LiDAR. No-returns are -1."""
    is_reflection: NDArray[np.bool_]


def compute_level_from_lidar(up: ArrayLike) -> Floats:
    """A (3, 3) rotation into a frame whose z axis is `up`."""
    x, y, z = np.asarray(up, np.float64) / np.linalg.norm(up)
    forward = np.array([z, 0, -x]) if abs(y) < 0.9 else np.array([y, -x, 0])
    a, b, c = forward / np.linalg.norm(forward)
    return np.array([[a, b, c], [y * c - z * b, z * a - x * c, x * b - y * a], [x, y, z]], np.float32)


def level_segments(segments: Sequence[ScanSegment], level_from_lidar: Floats) -> tuple[LevelledSegment, ...]:
    return tuple(
        LevelledSegment(slice(segment.start, segment.stop), level_from_lidar @ np.array(segment.origin_m, np.float32))
        for segment in segments
    )


def level_scan(xyz: Floats, up: ArrayLike, segments: Sequence[ScanSegment] = ()) -> LevelledScan:
    """With no `segments`, all points come from one LiDAR at the origin."""
    level_from_lidar = compute_level_from_lidar(up)
    level_xyz = _rotate_returns(np.ascontiguousarray(xyz, np.float32), level_from_lidar)
    single_segment = LevelledSegment(slice(0, len(xyz)), np.zeros(3, np.float32))
    levelled_segments = level_segments(segments, level_from_lidar) or (single_segment,)
    polar_cells = np.empty(len(xyz), np.int32)
    is_reflection = np.empty(len(xyz), np.bool_)
    for segment in levelled_segments:
        rows = segment.rows
        find_polar_cells(level_xyz[rows], segment.origin_m, polar_cells[rows])
        find_reflections(level_xyz[rows], polar_cells[rows], float(segment.origin_m[2]), is_reflection[rows])
    return LevelledScan(level_from_lidar, levelled_segments, level_xyz, polar_cells, is_reflection)


@njit(cache=True, nogil=True)
def _rotate_returns(xyz: Floats, rotation: Floats) -> Floats:
    """`xyz @ rotation.T`, with NaN for no-returns. BLAS's threads would busy-wait on cores that later stages need."""
    rotated = np.empty_like(xyz)
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        if not is_return(x, y, z):
            x = np.float32(np.nan)
        for axis in range(3):
            rotated[i, axis] = rotation[axis, 0] * x + rotation[axis, 1] * y + rotation[axis, 2] * z
    return rotated
