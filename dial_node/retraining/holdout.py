"""The spatial split into training and held-out points.

The map is divided into square tiles, and tile (x, y) is held out if x + 2y is a multiple of 5, so that every disc and
every straight road contains held-out tiles. The split depends only on position, so overlapping discs and scans agree.
A log's poses are stored when it is first used, so that later pose updates cannot move training points into held-out
tiles.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dial_node.options import DEFAULT_RADIUS_M
from dial_node.project.directory import Project
from dial_node.project.model_store import read_holdout_poses, write_holdout_poses
from ugvseg.frame import Frame
from ugvseg.sensors.geometry import Matrix

TILES_PER_RADIUS = 4
MARGIN_TILES = 0.1
"""Points within this distance of a held-out tile are also excluded from training."""


@dataclass(frozen=True)
class PointSplit:
    """Two disjoint masks over a scan's points."""

    held_out_mask: NDArray[np.bool_]
    training_mask: NDArray[np.bool_]


@dataclass(frozen=True)
class Holdout:
    tiles_from_lidar: Mapping[str, Matrix]
    """By log id, the (scans, 4, 4) transforms to tile coordinates."""

    def split_scan(self, log_id: str, scan_index: int, frame: Frame) -> PointSplit:
        if log_id in self.tiles_from_lidar:
            pose = self.tiles_from_lidar[log_id][scan_index]
        else:  # The log's round was deleted, but its labels remain.
            pose = _compute_tiles_from_map(DEFAULT_RADIUS_M) @ np.asarray(frame.map_from_lidar)
        with np.errstate(all="ignore"):
            return split_points(frame.scan.xyz @ pose[:2, :3].T + pose[:2, 3])


def split_points(xy: NDArray[np.float64]) -> PointSplit:
    """`xy` is in tile coordinates. A non-finite point is in neither mask."""
    is_valid = np.isfinite(xy).all(axis=1) & (abs(xy) < 1e15).all(axis=1)
    x, y = np.where(is_valid, xy.T, 0)

    def is_held_out(offset_x: float, offset_y: float) -> NDArray[np.bool_]:
        return np.asarray((np.floor(x + offset_x) + 2 * np.floor(y + offset_y)).astype(np.int64) % 5 == 0)

    offsets = (-MARGIN_TILES, MARGIN_TILES)
    is_within_margin = np.any([is_held_out(offset_x, offset_y) for offset_x in offsets for offset_y in offsets], axis=0)
    return PointSplit(is_held_out(0, 0) & is_valid, ~is_within_margin & is_valid)


def update_holdout(project: Project) -> Holdout:
    """Read the stored poses, and store those of new logs. The caller must hold the project's lock."""
    stored_poses = read_holdout_poses(project)
    logs = project.logs.values()
    for log in logs:
        if log.id in stored_poses:
            continue
        poses = project.read_scan_table(log.id)["map_from_lidar"]
        anchor_ids = [other.id for other in logs if other.map == log.map and other.id in stored_poses]
        if anchor_ids:
            map_from_anchors = np.concatenate(
                [project.read_scan_table(log_id)["map_from_lidar"] for log_id in anchor_ids]
            )
            tiles_from_anchors = np.concatenate([stored_poses[log_id] for log_id in anchor_ids])
            stored_poses[log.id] = _align_to_anchors(poses, map_from_anchors, tiles_from_anchors)
        else:
            stored_poses[log.id] = _compute_tiles_from_map(project.rounds[0].request.radius_m) @ poses
        write_holdout_poses(project, log.id, stored_poses[log.id])
    return Holdout(stored_poses)


def _compute_tiles_from_map(radius_m: float) -> Matrix:
    tiles_per_m = TILES_PER_RADIUS / min(radius_m, DEFAULT_RADIUS_M)
    return np.diag([tiles_per_m, tiles_per_m, tiles_per_m, 1])


def _align_to_anchors(poses: Matrix, map_from_anchors: Matrix, tiles_from_anchors: Matrix) -> Matrix:
    """Transform each pose from the current map frame to tile coordinates, through the nearest scan already stored."""
    valid_indices = np.flatnonzero(np.isfinite(map_from_anchors + tiles_from_anchors).all(axis=(1, 2)))
    if not len(valid_indices):
        return _compute_tiles_from_map(DEFAULT_RADIUS_M) @ poses
    _, neighbours = KDTree(map_from_anchors[valid_indices, :2, 3]).query(np.nan_to_num(poses[:, :2, 3]))
    nearest = valid_indices[neighbours]
    return np.asarray(tiles_from_anchors[nearest] @ np.linalg.inv(map_from_anchors[nearest]) @ poses)
