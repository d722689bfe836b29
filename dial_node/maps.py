"""A map as input to selection and drawing: its logs' scans, its columns, and its earlier discs and vetoes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dial_node.project.directory import Project
from dial_node.project.records import Disc, ScanRange, Veto
from dial_node.project.schemas import ScanTable
from dial_node.scoring.chunk import get_scan_positions
from dial_node.scoring.pooling import Columns
from ugvseg.sensors.geometry import Matrix


@dataclass(frozen=True)
class Map:
    """The logs that have a common origin."""

    name: str
    frame: str
    scans: Mapping[str, ScanTable]
    """Keyed by log id."""
    columns: Columns
    earlier_discs: Sequence[Disc]
    """The discs of earlier rounds that have not been withdrawn."""
    vetoes: Sequence[Veto]


def find_scans_in_range(
    scans_by_log: Mapping[str, ScanTable], centre: Sequence[float], radius_m: float, shape: str
) -> tuple[ScanRange, ...]:
    """Return the runs of scans whose maximum range is at least their distance to the disc."""
    runs = []
    for log_id, scans in scans_by_log.items():
        distances_m = _compute_distances_m(get_scan_positions(scans)[:, :2] - centre[:2], radius_m, shape)
        is_in_range = distances_m <= scans["reach_m"]
        run_bounds = np.flatnonzero(np.diff(is_in_range, prepend=False, append=False)).reshape(-1, 2)
        runs += [ScanRange(log_id=log_id, start=start, stop=stop) for start, stop in run_bounds.tolist()]
    return tuple(runs)


def find_vetoed_centres(centres: NDArray[np.float64], veto: Veto, radius_m: float, shape: str) -> NDArray[np.bool_]:
    """Return whether the disc at each of `centres` would intersect the vetoed region."""
    return _compute_distances_m(centres[:, :2] - veto.centre, radius_m, shape) <= veto.radius_m


def transform_discs_and_vetoes(
    project: Project, scans_by_log: Mapping[str, ScanTable]
) -> tuple[list[Disc], list[Veto]]:
    """Return the project's discs and vetoes, with their centres transformed to the latest poses.

    A log's latest poses are those in `scans_by_log`, or else those of the last round that read it.
    """
    active_names = {disc.name for disc in project.discs}
    discs = []
    vetoes = []

    @lru_cache(1)
    def read_old_and_new_poses(round_number: int, *log_ids: str) -> tuple[Matrix, Matrix]:
        snapshot = project.get_snapshot_after(round_number)
        old_scans = [snapshot.read_scan_table(log_id) for log_id in log_ids]
        new_scans = [
            scans_by_log[log_id] if log_id in scans_by_log else project.read_scan_table(log_id) for log_id in log_ids
        ]
        return np.concatenate(old_scans)["map_from_lidar"], np.concatenate(new_scans)["map_from_lidar"]

    for past_round in project.rounds:
        active_discs = [disc for disc in past_round.discs if disc.name in active_names]
        # Sorted by log, so that consecutive discs reuse the cached poses.
        for disc in sorted(active_discs, key=lambda disc: disc.log_id):
            old_poses, new_poses = read_old_and_new_poses(past_round.number, disc.log_id)
            centre = _transform_centre(disc.centre[:2], old_poses, new_poses) or disc.centre
            discs.append(disc.model_copy(update={"centre": centre}))
        for veto in past_round.vetoes:
            logs = project.get_snapshot_after(past_round.number).logs
            map_log_ids = [log.id for log in logs.values() if log.map == logs[veto.log_id].map]
            old_poses, new_poses = read_old_and_new_poses(past_round.number, *map_log_ids)
            veto_centre = _transform_centre(veto.centre, old_poses, new_poses) or veto.centre
            vetoes.append(veto.model_copy(update={"centre": veto_centre[:2]}))
    return discs, vetoes


def _compute_distances_m(offsets: NDArray[np.float64], radius_m: float, shape: str) -> NDArray[np.float64]:
    """Return the distance to a disc or square from each (x, y) offset from its centre; 0 inside."""
    if shape == "square":
        return np.asarray(np.hypot(*np.maximum(abs(offsets) - radius_m, 0).T))
    return np.asarray(np.maximum(np.hypot(*offsets.T) - radius_m, 0))


def _transform_centre(xy: Sequence[float], old_poses: Matrix, new_poses: Matrix) -> tuple[float, ...] | None:
    """Move `xy` rigidly with the nearest scan that has both poses. Return None if there is none or it has not moved."""
    offsets = np.column_stack([xy - old_poses[:, :2, 3], np.zeros(len(old_poses))])
    lacks_pose = np.isnan(old_poses + new_poses)[:, 0, 3]
    distances_m = np.where(lacks_pose, np.inf, np.hypot(*offsets.T[:2]))
    nearest = np.argmin(distances_m)
    old_pose = old_poses[nearest]
    new_pose = new_poses[nearest]
    if lacks_pose[nearest] or np.array_equal(old_pose, new_pose):
        return None
    return tuple((new_pose[:3, 3] + new_pose[:3, :3] @ old_pose[:3, :3].T @ offsets[nearest]).tolist())
