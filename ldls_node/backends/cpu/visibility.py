"""Which points each camera observes, and the selection of the points to diffuse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.constants import GROUND_HEIGHT_M, GROUND_HEIGHT_SCALE_M, GROUND_SUPPORT, MAX_EXPONENT, MIN_VISIBILITY
from ldls_node.unary_scores import ScoreTable
from ugvseg.frame import View
from ugvseg.geometry.projection import compute_depth_ratio, is_return, project_to_image

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]


@dataclass(frozen=True)
class CameraVisibility:
    """The points inside one image."""

    scan_indices: Indices
    uv: Floats
    visibility: Floats
    """From 1 for an unoccluded point down to MIN_VISIBILITY."""
    image_size: tuple[int, int]


@dataclass(frozen=True)
class SelectedPoints:
    """The returns that have unary scores, in scan order. A point's position in these arrays is its row."""

    scan_indices: Indices
    xyz: Floats
    rows_by_scan_index: Indices
    """Undefined for the points that are not selected."""


def compute_visibility(xyz: Floats, view: View, occlusion: float) -> CameraVisibility:
    projection = project_to_image(xyz, view)
    visibility = np.maximum(compute_depth_ratio(projection, view) ** occlusion, MIN_VISIBILITY)
    return CameraVisibility(projection.index, projection.uv, visibility, view.rgb.shape[:2])


def sum_visibility(cameras: Sequence[CameraVisibility], point_count: int) -> Floats:
    camera_weight = np.zeros(point_count, np.float32)
    for camera in cameras:
        camera_weight[camera.scan_indices] += camera.visibility
    return camera_weight


def select_scored_points(
    xyz: Floats, cameras: Sequence[CameraVisibility], score_tables: Sequence[ScoreTable]
) -> SelectedPoints:
    has_scores = np.zeros(len(xyz), np.bool_)
    for camera in cameras:
        has_scores[camera.scan_indices] = True
    for table in score_tables:
        has_scores |= table.point_rows >= 0
    return SelectedPoints(*_compact_points(xyz, has_scores))


def compute_ground_probability(height_m: Floats, support: Indices) -> Floats:
    """From 1 on the ground to 0 above it. A low point with little support gets 0.5, which has no effect."""
    min_support, full_support = GROUND_SUPPORT
    certainty = ((support.astype(np.float32) - min_support) / (full_support - min_support)).clip(0, 1)
    odds_against = np.exp(np.minimum((height_m - GROUND_HEIGHT_M) / GROUND_HEIGHT_SCALE_M, MAX_EXPONENT))
    return np.asarray((0.5 + 0.5 * certainty) / (1 + odds_against), np.float32)


@njit(cache=True, nogil=True)
def _compact_points(scan_xyz: Floats, has_scores: NDArray[np.bool_]) -> tuple[Indices, Floats, Indices]:
    scan_indices = np.empty(len(scan_xyz), np.int32)
    xyz = np.empty_like(scan_xyz)
    rows_by_scan_index = np.empty(len(scan_xyz), np.int32)
    row_count = 0
    for i in range(len(scan_xyz)):
        x, y, z = scan_xyz[i, 0], scan_xyz[i, 1], scan_xyz[i, 2]
        if has_scores[i] and is_return(x, y, z):
            xyz[row_count, 0], xyz[row_count, 1], xyz[row_count, 2] = x, y, z
            scan_indices[row_count] = i
            rows_by_scan_index[i] = row_count
            row_count += 1
    return scan_indices[:row_count], xyz[:row_count], rows_by_scan_index
