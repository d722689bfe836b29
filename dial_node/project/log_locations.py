"""The current paths of a project's logs. `logs.yaml` (`LogLocationsV1`) records the paths that `--log` specified."""

import os
from collections.abc import Mapping
from pathlib import Path

from dial_node.project.directory import Project
from dial_node.project.records import LogRecord
from dial_node.project.schemas import LogLocationsV1
from ugvseg.files import read_yaml, write_yaml

_LOCATIONS_FILE = "logs.yaml"


def find_log_path(project: Project, record: LogRecord) -> Path | None:
    """Return the first candidate path that exists, or None.

    The candidates are the path in `logs.yaml`, the paths that the rounds recorded, latest first, and the same paths
    relative to the project directory, for a log that was moved together with the project.
    """
    recorded_paths = []
    relative_paths = []
    for round_ in reversed(project.rounds):
        for log in round_.logs:
            if log.id == record.id:
                recorded_paths.append(log.path)
                relative_paths.append(project.directory.resolve() / os.path.relpath(log.path, round_.request.project))
    for path in (_read_log_locations(project).get(record.id), *recorded_paths, record.path, *relative_paths):
        if path and path.exists():
            return path.resolve()
    return None


def update_log_locations(project: Project, paths_by_log_id: Mapping[str, Path]) -> None:
    """The caller must hold the lock."""
    paths = {**_read_log_locations(project), **paths_by_log_id}
    write_yaml(LogLocationsV1(paths=paths), project.directory / _LOCATIONS_FILE)


def _read_log_locations(project: Project) -> dict[str, Path]:
    path = project.directory / _LOCATIONS_FILE
    return read_yaml(LogLocationsV1, path).paths if path.exists() else {}
