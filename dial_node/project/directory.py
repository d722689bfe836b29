"""Opening and locking a project, and its rounds. Rounds are append-only, and each is published by one rename.

project.yaml                  `ProjectMarkerV1`
.lock                         held with flock by the only writer
rounds/001/round.yaml         `RoundV1`
rounds/001/scans/LOG_ID.npy   `SCAN_TABLE_DTYPE`
rounds/001/map.html
map.html                      a copy of the latest round's map
"""

import fcntl
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dial_node.project.archives import write_array
from dial_node.project.records import Disc, LogRecord, Round, Veto
from dial_node.project.schemas import SCAN_TABLE_DTYPE, ProjectMarkerV1, RoundV1, ScanTable
from dial_node.project.serialization import decode_round, encode_round
from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically, read_yaml, write_atomically, write_yaml

EXPORT_DIRECTORY = "export"
IMPORT_DIRECTORY = "returned"
_ROUNDS_DIRECTORY = "rounds"
_MARKER_FILE = "project.yaml"
_LOCK_FILE = ".lock"
_ROUND_FILE = "round.yaml"
_MAP_FILE = "map.html"


@dataclass(frozen=True)
class Project:
    """A snapshot of a project's rounds."""

    directory: Path
    rounds: tuple[Round, ...]

    @property
    def map_path(self) -> Path:
        return self.directory / _MAP_FILE

    @property
    def next_round_number(self) -> int:
        return self.rounds[-1].number + 1 if self.rounds else 1

    @property
    def logs(self) -> dict[str, LogRecord]:
        """The latest record of each log, by log id."""
        return {log.id: log for round_ in self.rounds for log in round_.logs}

    @property
    def vetoes(self) -> list[Veto]:
        return [veto for round_ in self.rounds for veto in round_.vetoes]

    @property
    def discs(self) -> list[Disc]:
        """The discs of all rounds, except those that a veto has withdrawn."""
        withdrawn_names = {veto.withdrawn_disc_name for veto in self.vetoes}
        return [disc for round_ in self.rounds for disc in round_.discs if disc.name not in withdrawn_names]

    def get_round_map_path(self, round_number: int) -> Path:
        return self._get_round_directory(round_number) / _MAP_FILE

    def get_snapshot_after(self, round_number: int) -> "Project":
        """Return the snapshot directly after the specified round."""
        return Project(self.directory, tuple(round_ for round_ in self.rounds if round_.number <= round_number))

    def read_scan_table(self, log_id: str) -> ScanTable:
        """Read a log's scan table, with the poses of the latest round that includes the log."""
        round_numbers = [round_.number for round_ in self.rounds for log in round_.logs if log.id == log_id]
        round_number = max(round_numbers)
        path = _get_scan_table_path(self._get_round_directory(round_number), log_id)
        try:
            return np.asarray(np.load(path, allow_pickle=False), SCAN_TABLE_DTYPE)
        except (OSError, EOFError, ValueError) as error:
            raise UgvsegError(f"cannot read the scan table {path}: {error}; restore it from a backup") from error

    def add_round(
        self, new_round: Round, scan_tables: Mapping[str, ScanTable], write_map: Callable[[Path], None]
    ) -> "Project":
        """Store a round atomically, and return the new snapshot. The caller must hold the lock."""
        with create_atomically(self._get_round_directory(new_round.number)) as round_directory:
            for log_id, scan_table in scan_tables.items():
                write_array(scan_table, _get_scan_table_path(round_directory, log_id))
            write_yaml(encode_round(new_round), round_directory / _ROUND_FILE)
            # A round that exceeds the size limit of `read_yaml` would make the whole project unreadable.
            read_yaml(RoundV1, round_directory / _ROUND_FILE)
            write_map(round_directory / _MAP_FILE)
        with write_atomically(self.map_path) as temporary_path:
            shutil.copyfile(self.get_round_map_path(new_round.number), temporary_path)
        return Project(self.directory, (*self.rounds, new_round))

    def _get_round_directory(self, round_number: int) -> Path:
        return get_numbered_directory(self.directory / _ROUNDS_DIRECTORY, round_number)


def is_project(directory: Path) -> bool:
    return (directory / _MARKER_FILE).is_file()


def read_project(directory: Path) -> Project:
    _require_project(directory)
    read_yaml(ProjectMarkerV1, directory / _MARKER_FILE)
    rounds: list[Round] = []
    for number, round_directory in list_numbered_directories(directory / _ROUNDS_DIRECTORY):
        rounds.append(decode_round(read_yaml(RoundV1, round_directory / _ROUND_FILE)))
        if rounds[-1].number != number:
            raise UgvsegError(f"{round_directory} contains round {rounds[-1].number}; restore the directory's name")
        _check_log_references(rounds, round_directory / _ROUND_FILE)
    return Project(directory, tuple(rounds))


@contextmanager
def lock_project(directory: Path, *, create: bool = False) -> Iterator[Project]:
    """Open a project as its only writer. With `create`, initialize one if `directory` is empty or does not exist.

    The lock is an flock, which the kernel releases if the process is killed.
    """
    if create and not is_project(directory):
        _create_empty_directory(directory)
    else:
        _require_project(directory)
    with (directory / _LOCK_FILE).open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UgvsegError(f"another process is writing to the project {directory}; wait until it exits") from error
        if not is_project(directory):
            write_yaml(ProjectMarkerV1(format="ugvseg-dial", version=1), directory / _MARKER_FILE)
        project = read_project(directory)
        _remove_partial_directories(directory)
        yield project


def get_numbered_directory(parent: Path, number: int) -> Path:
    return parent / f"{number:03d}"


def list_numbered_directories(parent: Path) -> list[tuple[int, Path]]:
    """Return (number, path) in ascending order. `parent` need not exist."""
    return sorted((int(path.name), path) for path in parent.glob("*") if path.name.isdecimal())


def _get_scan_table_path(round_directory: Path, log_id: str) -> Path:
    return round_directory / "scans" / f"{log_id}.npy"


def _require_project(directory: Path) -> None:
    if not is_project(directory):
        raise UgvsegError(f"{directory} is not a project: it has no {_MARKER_FILE}. `ugvseg dial propose` creates one")


def _create_empty_directory(directory: Path) -> None:
    if directory.is_file() or any(directory.glob("[!.]*")):
        raise UgvsegError(f"{directory} is neither a project nor an empty directory; specify a new directory")
    directory.mkdir(parents=True, exist_ok=True)


def _check_log_references(rounds: Sequence[Round], path: Path) -> None:
    """Check the last of `rounds`, which was read from `path`."""
    recorded_ids = {log.id for round_ in rounds for log in round_.logs}
    referenced_ids = {veto.log_id for veto in rounds[-1].vetoes} | {disc.log_id for disc in rounds[-1].discs}
    if unknown_ids := referenced_ids - recorded_ids:
        raise UgvsegError(f"{path} refers to the log {min(unknown_ids)}, which is not in this or any earlier round")


def _remove_partial_directories(directory: Path) -> None:
    """Remove the unpublished directories of a writer that was killed."""
    for parent in (_ROUNDS_DIRECTORY, EXPORT_DIRECTORY, IMPORT_DIRECTORY, f"{IMPORT_DIRECTORY}/*"):
        for partial_directory in list(directory.glob(f"{parent}/.partial*")):
            shutil.rmtree(partial_directory, ignore_errors=True)
