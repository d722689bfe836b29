"""Building `ScanReferences` tables, which identify scans together with their stamps, point counts and poses."""

from collections.abc import Iterable

import numpy as np

from dial_node.maps import find_scans_in_range
from dial_node.project.directory import Project
from dial_node.project.records import Disc, ScanRange
from dial_node.project.schemas import SCAN_REFERENCE_DTYPE, ScanReferences


def read_scan_references(project: Project, log_id: str, scan_indices: Iterable[int]) -> ScanReferences:
    """The poses are those of the latest round that includes the log."""
    indices = np.array(sorted(scan_indices), np.int64)
    scan_table = project.read_scan_table(log_id)[indices]
    references = np.zeros(len(indices), SCAN_REFERENCE_DTYPE)
    references["log"] = log_id
    references["scan"] = indices
    for field in ("stamp_ns", "points", "map_from_lidar"):
        references[field] = scan_table[field]
    return references


def read_range_references(project: Project, scan_ranges: Iterable[ScanRange]) -> ScanReferences:
    tables = (read_scan_references(project, scans.log_id, range(scans.start, scans.stop)) for scans in scan_ranges)
    return np.concatenate([np.zeros(0, SCAN_REFERENCE_DTYPE), *tables])


def find_covering_ranges(project: Project, disc: Disc) -> tuple[ScanRange, ...]:
    """Return the scans that reach the disc, from all logs that are currently in its map."""
    if disc.shape == "scan":
        return disc.scan_ranges
    logs = project.logs
    scan_tables = {log.id: project.read_scan_table(log.id) for log in logs.values() if log.map == logs[disc.log_id].map}
    return find_scans_in_range(scan_tables, disc.centre, disc.radius_m, disc.shape)


def find_added_scans(project: Project, disc: Disc, manifest_references: ScanReferences) -> ScanReferences:
    """Return the scans that reach an exported disc from logs that were added to its map after the export.

    Their poses are transformed into the map frame of `manifest_references`, since later rounds may have changed it.
    """
    is_centre = (manifest_references["log"] == disc.log_id) & (manifest_references["scan"] == disc.scan_index)
    if disc.log_id not in project.logs or not is_centre.any():
        return manifest_references[:0]
    exported_pose = manifest_references[is_centre]["map_from_lidar"][0]
    current_pose = project.read_scan_table(disc.log_id)["map_from_lidar"][disc.scan_index]
    scan_ranges = find_covering_ranges(project, disc.model_copy(update={"centre": tuple(current_pose[:3, 3])}))
    added_ranges = [scans for scans in scan_ranges if scans.log_id not in manifest_references["log"]]
    references = read_range_references(project, added_ranges)
    if len(references) and not np.array_equal(exported_pose, current_pose):
        references["map_from_lidar"] = exported_pose @ np.linalg.inv(current_pose) @ references["map_from_lidar"]
    return references
