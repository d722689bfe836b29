"""Reopening a project's logs, and reading the frames that a `ScanReferences` table identifies."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path

from dial_node.labelling.scan_references import read_scan_references
from dial_node.project.annotation_store import lock_annotations, read_exports
from dial_node.project.directory import Project
from dial_node.project.log_locations import find_log_path, update_log_locations
from dial_node.project.records import LogRecord
from dial_node.project.schemas import ScanReferences
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.logs import open_log

_RELOCATION_HINT = "pass the log's current path as `--log PATH` to `ugvseg dial export` or `import`"


def relocate_logs(project_directory: Path, paths: Sequence[Path]) -> None:
    """Identify which of the project's logs is at each path, and record the new locations."""
    with lock_annotations(project_directory) as project:
        probes = _collect_probes(project)
        paths_by_log_id = {}
        for path in (path.resolve() for path in paths):
            open_log(path).close()  # Report an unreadable log with its own error.
            matches = [record for record, references in probes if _matches_log(path, record, references)]
            if not matches:
                raise UgvsegError(f"{path} is not a log of {project_directory}; `ugvseg dial propose` adds new logs")
            # Prefer a log that is missing from its recorded path, and then one with the same file name.
            best_match = min(matches, key=lambda record: (record.path.exists(), record.path.name != path.name))
            paths_by_log_id[best_match.id] = path
        update_log_locations(project, paths_by_log_id)


def open_frames(
    project: Project, logs: Iterable[LogRecord], references: ScanReferences, *, cameras: bool
) -> AbstractContextManager[Iterator[Frame]]:
    """Iterate over the frame of each reference. The open log is closed when the block exits.

    Each frame is checked against its reference and has the reference's pose, so that it matches the exported points.
    If `logs` has several records with one id, the last is used.
    """
    return closing(_read_frames(project, logs, references, cameras))


def _read_frames(
    project: Project, logs: Iterable[LogRecord], references: ScanReferences, cameras: bool
) -> Generator[Frame, None, None]:
    records_by_id = {log.id: log for log in logs}
    for log_id in dict.fromkeys(references["log"].tolist()):
        record = records_by_id[log_id]
        path = find_log_path(project, record)
        if path is None:
            raise UgvsegError(f"the log {record.path} no longer exists; {_RELOCATION_HINT}")
        yield from _read_log_frames(path, record, references[references["log"] == log_id], cameras)


def _read_log_frames(path: Path, record: LogRecord, references: ScanReferences, cameras: bool) -> Iterator[Frame]:
    options = record.options if cameras else replace(record.options, cameras=())
    if options.poses:  # The references contain the poses, so the pose file need not exist any more.
        options = replace(options, poses=None, map_frame=None)
    with open_log(path, options) as log:
        scan_indices = references["scan"].tolist()
        has_expected_length = len(log) == record.scan_count
        frames = log.read_frames_at(scan_indices) if has_expected_length else iter(())
        for reference in references:
            frame = next(frames, None)
            if not frame or (frame.scan.stamp_ns, len(frame.scan.xyz)) != (reference["stamp_ns"], reference["points"]):
                raise UgvsegError(
                    f"{path} has changed since its disc was proposed, so labels would be assigned to the "
                    f"wrong points; {_RELOCATION_HINT}"
                )
            yield replace(frame, map_from_lidar=reference["map_from_lidar"].copy())


def _collect_probes(project: Project) -> list[tuple[LogRecord, ScanReferences]]:
    """Return each log of the project, with one or two scans by which to identify it."""
    probes = {}
    for export in read_exports(project):  # A log whose round was deleted is recorded only in manifests.
        with export.open_manifest_arrays() as arrays:
            references = arrays.read_scan_references()
        for log in export.manifest.logs:
            probes[log.id] = (log, references[references["log"] == log.id][:1])
    for log in project.logs.values():
        probes[log.id] = (log, read_scan_references(project, log.id, {0, log.scan_count - 1}))
    return list(probes.values())


def _matches_log(path: Path, record: LogRecord, references: ScanReferences) -> bool:
    try:
        return bool(list(_read_log_frames(path, record, references, cameras=False)))
    except UgvsegError:  # `path` may be a different log of the project.
        return False
