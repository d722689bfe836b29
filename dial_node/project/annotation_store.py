"""Exported discs and their imports. Directories are append-only, and each is published by one rename.

export/r1d1/                      the labeller's working directory, with manifest.json and manifest.npz
returned/r1d1/manifest.json       the project's copy, `ManifestV1`
returned/r1d1/manifest.npz
returned/r1d1/001/import.json     `ImportV1`
returned/r1d1/001/returned.zip    the labeller's files, byte for byte
returned/r1d1/001/merged.npz      the exported points' labels after this and all earlier imports
returned/r1d1/001/spread.npz      derived: the labels propagated to whole scans
"""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from dial_node.project.annotation_archives import (
    ManifestArrayReader,
    ManifestArrayWriter,
    PropagationReader,
    PropagationWriter,
)
from dial_node.project.annotation_records import INITIAL_IMPORT_NUMBER, ImportRecord, Manifest, PropagationSummary
from dial_node.project.archives import (
    ArrayReader,
    ArrayWriter,
    open_array_reader,
    open_array_writer,
    read_json,
    write_json,
)
from dial_node.project.directory import (
    EXPORT_DIRECTORY,
    IMPORT_DIRECTORY,
    Project,
    get_numbered_directory,
    list_numbered_directories,
    lock_project,
)
from dial_node.project.records import Disc
from dial_node.project.schemas import ImportV1, ManifestV1
from dial_node.project.serialization import (
    decode_import_record,
    decode_manifest,
    encode_import_record,
    encode_manifest,
)
from ugvseg.classes import ClassTable
from ugvseg.files import create_atomically, write_atomically

MANIFEST_FILE = "manifest.json"
_MANIFEST_ARRAYS_FILE = "manifest.npz"
_IMPORT_FILE = "import.json"
_SUBMISSION_FILE = "returned.zip"
_MERGED_LABELS_FILE = "merged.npz"
_PROPAGATED_LABELS_FILE = "spread.npz"


@dataclass(frozen=True)
class StagedExport:
    """An export directory that is not published yet."""

    directory: Path
    arrays: ManifestArrayWriter

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(encode_manifest(manifest), self.directory / MANIFEST_FILE)


@dataclass(frozen=True)
class StagedImport:
    """An import directory that is not published yet."""

    number: int
    _directory: Path

    @property
    def submission_path(self) -> Path:
        return self._directory / _SUBMISSION_FILE

    def open_label_writer(self) -> AbstractContextManager[ArrayWriter]:
        """The writer takes a file stem and that file's merged labels."""
        return open_array_writer(self._directory / _MERGED_LABELS_FILE)

    def write_record(self, record: ImportRecord) -> None:
        write_json(encode_import_record(record), self._directory / _IMPORT_FILE)


@dataclass(frozen=True)
class Export:
    """An exported disc and its imports."""

    project_directory: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def directory(self) -> Path:
        """The labeller's working directory. It does not exist if the user has moved it."""
        return self.project_directory / EXPORT_DIRECTORY / self.name

    @cached_property
    def imports(self) -> list[ImportRecord]:
        """Oldest first, as of the first access. `reload_imports` returns a current snapshot."""
        records = []
        for number, directory in list_numbered_directories(self._record_directory):
            record = decode_import_record(read_json(ImportV1, directory / _IMPORT_FILE))
            records.append(replace(record, number=number))
        return records

    @property
    def latest_import(self) -> ImportRecord | None:
        return self.imports[-1] if self.imports else None

    @property
    def latest_import_number(self) -> int:
        return self.imports[-1].number if self.imports else INITIAL_IMPORT_NUMBER

    @property
    def classes(self) -> ClassTable:
        """The manifest's classes, followed by those that imports have added."""
        return (self.latest_import or self.manifest).classes

    @property
    def state(self) -> str:
        if not self.latest_import:
            return "exported"
        return "finished" if self.latest_import.finished else "in progress"

    def reload_imports(self) -> "Export":
        return Export(self.project_directory, self.manifest)

    def matches_disc(self, disc: Disc) -> bool:
        """Whether this is an export of `disc`. The centre is not compared, because later rounds may update poses."""
        return _get_disc_identity(disc) == _get_disc_identity(self.manifest.disc)

    def get_import_directory(self, import_number: int) -> Path:
        return get_numbered_directory(self._record_directory, import_number)

    def has_import(self, import_number: int) -> bool:
        return self.get_import_directory(import_number).is_dir()

    def get_submission_path(self, import_number: int) -> Path:
        return self.get_import_directory(import_number) / _SUBMISSION_FILE

    @contextmanager
    def open_manifest_arrays(self) -> Iterator[ManifestArrayReader]:
        with open_array_reader(self._record_directory / _MANIFEST_ARRAYS_FILE) as read_array:
            yield ManifestArrayReader(read_array)

    @contextmanager
    def open_label_reader(self, import_number: int) -> Iterator[ArrayReader]:
        """The reader takes a file stem and returns that file's merged labels after the specified import."""
        if import_number == INITIAL_IMPORT_NUMBER:
            with self.open_manifest_arrays() as arrays:
                yield arrays.read_initial_labels
        else:
            with open_array_reader(self.get_import_directory(import_number) / _MERGED_LABELS_FILE) as read_labels:
                yield read_labels

    def has_propagated_labels(self, import_number: int) -> bool:
        return self._get_propagated_labels_path(import_number).exists()

    @contextmanager
    def open_propagation_reader(self, import_number: int) -> Iterator[PropagationReader]:
        with open_array_reader(self._get_propagated_labels_path(import_number)) as read_array:
            yield PropagationReader(read_array)

    @contextmanager
    def open_propagation_writer(self, import_number: int) -> Iterator[PropagationWriter]:
        """The file is derived data and is replaced atomically, so this needs no lock."""
        with open_array_writer(self._get_propagated_labels_path(import_number)) as write_array:
            yield PropagationWriter(write_array)

    def read_propagation_summary(self) -> PropagationSummary | None:
        """Return None if there is no import, or if the latest import's labels have not been propagated."""
        if not self.latest_import or not self.has_propagated_labels(self.latest_import.number):
            return None
        with self.open_propagation_reader(self.latest_import.number) as reader:
            return reader.read_summary(self.latest_import.classes)

    @contextmanager
    def stage_import(self) -> Iterator[StagedImport]:
        """Publish the next import if the block succeeds. The caller must hold the lock."""
        number = self.latest_import_number + 1
        with create_atomically(self.get_import_directory(number)) as directory:
            yield StagedImport(number, directory)

    @contextmanager
    def stage_restored_directory(self) -> Iterator[Path]:
        """Yield a path for the latest import's labels, and publish it as `directory`. The caller must hold the lock."""
        with create_atomically(self.directory) as directory:
            yield directory
            _copy_file(self._record_directory / _MANIFEST_ARRAYS_FILE, directory)
            manifest = replace(self.manifest, base_import_number=self.latest_import_number)
            write_json(encode_manifest(manifest), directory / MANIFEST_FILE)

    @property
    def _record_directory(self) -> Path:
        return self.project_directory / IMPORT_DIRECTORY / self.name

    def _get_propagated_labels_path(self, import_number: int) -> Path:
        return self.get_import_directory(import_number) / _PROPAGATED_LABELS_FILE


@contextmanager
def lock_annotations(directory: Path) -> Iterator[Project]:
    """Lock an existing project, and register each export whose writer was killed directly after publishing it."""
    with lock_project(directory) as project:
        for manifest_path in sorted(get_export_root(project).glob(f"[!.]*/{MANIFEST_FILE}")):
            name = manifest_path.parent.name
            is_registered = (directory / IMPORT_DIRECTORY / name).exists()
            if not is_registered and _read_manifest(manifest_path).name == name:
                _register_export(project, name)
        yield project


def get_export_root(project: Project) -> Path:
    return project.directory / EXPORT_DIRECTORY


def read_export(project: Project, name: str) -> Export:
    manifest = _read_manifest(project.directory / IMPORT_DIRECTORY / name / MANIFEST_FILE)
    return Export(project.directory, replace(manifest, name=name))


def read_exports(project: Project) -> list[Export]:
    """Return all exports, oldest first, including those of withdrawn discs and deleted rounds."""
    manifest_paths = project.directory.glob(f"{IMPORT_DIRECTORY}/[!.]*/{MANIFEST_FILE}")
    exports = (read_export(project, path.parent.name) for path in manifest_paths)
    return sorted(exports, key=lambda export: (export.manifest.created, export.name))


def find_unused_export_name(project: Project, disc_name: str) -> str:
    """Append a suffix if necessary: a deleted round may have had a different disc with the same name."""
    candidates = chain([disc_name], (f"{disc_name}-{number}" for number in count(2)))
    parents = (get_export_root(project), project.directory / IMPORT_DIRECTORY)

    def is_unused(name: str) -> bool:
        return not any((parent / name).exists() for parent in parents)

    return next(filter(is_unused, candidates))


@contextmanager
def stage_export(project: Project, name: str) -> Iterator[StagedExport]:
    """Publish and register a new export if the block succeeds. The caller must hold the lock."""
    with (
        create_atomically(get_export_root(project) / name) as directory,
        open_array_writer(directory / _MANIFEST_ARRAYS_FILE) as write_array,
    ):
        yield StagedExport(directory, ManifestArrayWriter(write_array))
    _register_export(project, name)


def resolve_submission_path(path: Path) -> Path:
    """Return the stored submission if `path` is an import directory, and otherwise `path`."""
    return path / _SUBMISSION_FILE if (path / _SUBMISSION_FILE).is_file() else path


def _register_export(project: Project, name: str) -> None:
    """Copy the manifest into the project, so that the labeller's directory can be moved or deleted."""
    with create_atomically(project.directory / IMPORT_DIRECTORY / name) as record_directory:
        for file_name in (_MANIFEST_ARRAYS_FILE, MANIFEST_FILE):
            _copy_file(get_export_root(project) / name / file_name, record_directory)


def _read_manifest(path: Path) -> Manifest:
    return decode_manifest(read_json(ManifestV1, path))


def _copy_file(path: Path, output_directory: Path) -> None:
    with write_atomically(output_directory / path.name) as temporary_path:
        shutil.copyfile(path, temporary_path)


def _get_disc_identity(disc: Disc) -> tuple[object, ...]:
    return disc.name, disc.log_id, disc.scan_index, disc.shape, disc.radius_m
