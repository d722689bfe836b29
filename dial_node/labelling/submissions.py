"""Identifying and validating a submission: the directory or zip file that a labeller returns."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np

from dial_node.labelling import point_labeler
from dial_node.labelling.point_labeler import CLASSES_FILE, LABELS_DIRECTORY, ClassEntry
from dial_node.project.annotation_records import INITIAL_IMPORT_NUMBER, MOVING_OFFSET, ImportRecord, Labels, ScanFile
from dial_node.project.annotation_store import MANIFEST_FILE, Export, resolve_submission_path
from dial_node.project.archives import ZIP_ERRORS, open_zip_writer, parse_json
from dial_node.project.class_store import is_unlabelled
from dial_node.project.schemas import ManifestHeaderV1
from ugvseg.classes import UNLABELLED, ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.files import expand_user_path, validate_record

SubmissionPath = Path | zipfile.Path
MAX_TEXT_BYTES = 4 << 20
MAX_SEARCH_DEPTH = 2
BYTES_PER_LABEL = 4
_INVALID_LABEL = 0xFFFF


class Submission:
    """The returned directory of one disc. Any label file may be absent, and so may labels.xml."""

    def __init__(self, directory: SubmissionPath, export: Export, *, is_local: bool = False) -> None:
        self.directory = directory
        self.export = export
        self.is_local = is_local
        """Whether `directory` is the disc's directory in the project's `export/`, and not a copy of it."""

    @cached_property
    def base_import_number(self) -> int:
        """The import whose labels the directory was written with."""
        header = _read_manifest_header(self.directory)
        if header is None:
            return INITIAL_IMPORT_NUMBER
        if header.id != self.export.manifest.id:  # Another export's initial labels would be imported as corrections.
            raise UgvsegError(f"{self.directory} contains another export's {MANIFEST_FILE} ({header.name}); remove it")
        return header.from_import if self.export.has_import(header.from_import) else INITIAL_IMPORT_NUMBER

    @property
    def candidate_ancestors(self) -> list[ImportRecord]:
        """The imports whose submissions may be earlier states of this one.

        For a local submission, that is the latest local import if there is one.
        """
        later_imports = [record for record in self.export.imports if record.number > self.base_import_number]
        local_imports = [record for record in later_imports if record.is_local]
        return local_imports[-1:] if self.is_local and local_imports else later_imports

    @cached_property
    def is_modified(self) -> bool:
        """Whether any label differs from the labels that the directory was written with."""
        with self.export.open_label_reader(self.base_import_number) as read_base_labels:
            are_unchanged = (np.array_equal(self.read_labels(file), read_base_labels(file.stem)) for file in self.files)
            return not all(are_unchanged)

    @cached_property
    def finished_marker(self) -> str | None:
        """The name of the file with which the labeller marked the disc as finished, if there is one."""
        names = (child.name for child in self.directory.iterdir())
        return next((name for name in names if name.lower() in ("finished", "finished.txt")), None)

    @cached_property
    def files(self) -> list[ScanFile]:
        """The manifest's files for which the submission has labels."""
        labels_directory = self.directory / LABELS_DIRECTORY
        if not labels_directory.exists():
            raise UgvsegError(f"{self.directory} has no {LABELS_DIRECTORY}/ directory")
        names = (child.name for child in labels_directory.iterdir())
        actual_names = {name for name in names if name.endswith(".label") and not name.startswith(".")}
        expected_files = {f"{file.stem}.label": file for file in self.export.manifest.files}
        if unexpected_names := actual_names - expected_files.keys():
            path = labels_directory / min(unexpected_names)
            raise UgvsegError(f"{path} matches no scan of {self.export.name}; remove it")
        return [file for name, file in expected_files.items() if name in actual_names]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, content in self._read_contents():
            digest.update(name.encode())
            digest.update(content)
        return digest.hexdigest()

    @cached_property
    def classes(self) -> ClassTable:
        """The export's classes with unchanged labels, followed by the classes that labels.xml adds."""
        export_classes = self.export.classes
        added_classes = {
            entry.name.casefold(): SemanticClass(name=entry.name, colour=entry.color)
            for entry in self._class_entries
            if not is_unlabelled(entry.name) and not export_classes.get_label(entry.name)
        }
        return validate_record(ClassTable, [*export_classes, *added_classes.values()], self.directory / CLASSES_FILE)

    def read_labels(self, file: ScanFile) -> Labels:
        """Return labels of `classes`, plus `MOVING_OFFSET` for points that are marked as moving."""
        class_ids = np.frombuffer(self._read_label_bytes(file), "<u2")[::2]  # The odd elements are instance ids.
        labels = self._labels_by_class_id.take(class_ids)
        if labels.max() == _INVALID_LABEL:
            unknown_ids = ", ".join(map(str, np.unique(class_ids[labels == _INVALID_LABEL])[:8]))
            raise UgvsegError(
                f"{self._get_label_path(file)} has the ids {unknown_ids}, which {CLASSES_FILE} does not list; "
                f"copy the {CLASSES_FILE} that the labeller used into the directory"
            )
        return labels

    def write_zip(self, path: Path) -> None:
        """Write a zip file that is itself a valid submission."""
        manifest = self.export.manifest
        header = ManifestHeaderV1(id=manifest.id, name=manifest.name, from_import=self.base_import_number)
        with open_zip_writer(path) as archive:
            archive.writestr(MANIFEST_FILE, header.model_dump_json())
            archive.writestr(f"{LABELS_DIRECTORY}/", b"")
            for name, content in self._read_contents():
                archive.writestr(name, content)

    def _read_contents(self) -> Iterator[tuple[str, bytes]]:
        if self._classes_xml is not None:
            yield CLASSES_FILE, self._classes_xml
        if self.finished_marker:
            yield self.finished_marker, b""
        for file in self.files:
            yield f"{LABELS_DIRECTORY}/{file.stem}.label", self._read_label_bytes(file)

    def _get_label_path(self, file: ScanFile) -> SubmissionPath:
        return self.directory / LABELS_DIRECTORY / f"{file.stem}.label"

    def _read_label_bytes(self, file: ScanFile) -> bytes:
        path = self._get_label_path(file)
        content = _read_bytes(path, BYTES_PER_LABEL * point_labeler.MAX_POINTS)
        expected_size = BYTES_PER_LABEL * file.point_count
        if len(content) != expected_size:
            raise UgvsegError(
                f"{path} has {len(content):,} bytes, but its {file.point_count:,} points need {expected_size:,}; "
                "if it is truncated, save or copy it again, or remove it to import the other files"
            )
        return content

    @cached_property
    def _classes_xml(self) -> bytes | None:
        path = self.directory / CLASSES_FILE
        return _read_bytes(path, MAX_TEXT_BYTES) if path.exists() else None

    @cached_property
    def _class_entries(self) -> list[ClassEntry]:
        """The entries of labels.xml, except that of id 0."""
        if self._classes_xml is None:
            return []
        entries = point_labeler.parse_classes(self._classes_xml, self.directory / CLASSES_FILE)
        return [entry for entry in entries if entry.id != UNLABELLED]

    @cached_property
    def _labels_by_class_id(self) -> Labels:
        """Exported ids cannot be reassigned: the model's labels for a renamed id would be imported as corrections."""
        table = np.full(point_labeler.MAX_CLASS_ID + 1, _INVALID_LABEL, np.uint16)
        table[UNLABELLED] = UNLABELLED
        for label, semantic_class in enumerate(self.export.manifest.classes, 1):
            if semantic_class.has_points:
                table[label] = label
                table[label + MOVING_OFFSET] = label + MOVING_OFFSET
        for entry in self._class_entries:
            static_label = self.classes.get_label(entry.name)
            for class_id, label in ((entry.id, static_label), (entry.moving, static_label + MOVING_OFFSET)):
                if class_id is None:
                    continue
                if table[class_id] not in (_INVALID_LABEL, label):
                    raise UgvsegError(
                        f"{self.directory / CLASSES_FILE} assigns {entry.name!r} the id {class_id}, which is used by "
                        f"{self.classes.names[table[class_id] % MOVING_OFFSET]!r}; a new class needs unused ids"
                    )
                table[class_id] = label
        return table


def open_local_submission(export: Export) -> Submission:
    return Submission(export.directory, export, is_local=True)


def find_submissions(source: str | Path, exports: Sequence[Export], stack: ExitStack) -> list[Submission]:
    """`source` is a disc's name, or a directory or zip file with one or more discs. `stack` closes the zip file."""
    path = expand_user_path(source)
    if not path.exists():
        return [_find_submission_by_name(str(source), exports)]
    directories = [_open_search_root(path, stack)]
    for _ in range(MAX_SEARCH_DEPTH + 1):
        submissions = []
        for directory in directories:
            if (directory / LABELS_DIRECTORY).exists():
                export = _identify_export(directory, exports)
                submissions.append(Submission(directory, export, is_local=export.directory.resolve() == directory))
        if submissions:
            return submissions
        children = (child for directory in directories for child in directory.iterdir() if child.is_dir())
        directories = sorted((child for child in children if not child.name.startswith((".", "__MACOSX"))), key=str)
    raise UgvsegError(f"{source} contains no exported disc: it has no {LABELS_DIRECTORY}/ directory")


def open_zip(path: Path, stack: ExitStack) -> zipfile.Path:
    try:
        return zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
    except ZIP_ERRORS as error:
        raise UgvsegError(f"{path} is not a zip file, or is truncated; extract it and specify the directory") from error


def _find_submission_by_name(name: str, exports: Sequence[Export]) -> Submission:
    normalized_name = name.strip().lower()
    export = next((export for export in exports if export.name == normalized_name), None)
    if export is None:
        valid_names = ", ".join(export.name for export in exports)
        raise UgvsegError(f"{name} is not a directory, a zip file or an exported disc ({valid_names:.200})")
    if not export.directory.is_dir():
        raise UgvsegError(f"{export.directory} does not exist; specify the returned directory or zip file")
    return open_local_submission(export)


def _open_search_root(path: Path, stack: ExitStack) -> SubmissionPath:
    path = resolve_submission_path(path.resolve())
    if path.is_file():
        return open_zip(path, stack)
    return path.parent if path.name == LABELS_DIRECTORY else path


def _read_manifest_header(directory: SubmissionPath) -> ManifestHeaderV1 | None:
    path = directory / MANIFEST_FILE
    if not path.exists():
        return None
    return parse_json(ManifestHeaderV1, _read_bytes(path, MAX_TEXT_BYTES), path)


def _identify_export(directory: SubmissionPath, exports: Sequence[Export]) -> Export:
    """Match by the manifest's id, or by the directory's name if there is no manifest."""
    if header := _read_manifest_header(directory):
        for export in exports:
            if export.manifest.id == header.id:
                return export
        raise UgvsegError(f"{directory} is the disc {header.name} of another project; specify that one with --project")
    name = directory.name or Path(str(directory)).stem  # The root of a zip file may have an empty name.
    for export in exports:
        if export.name == name:
            return export
    raise UgvsegError(
        f"{directory} has no {MANIFEST_FILE} and is not named after a disc; copy the disc's {MANIFEST_FILE} into it"
    )


def _read_bytes(path: SubmissionPath, max_size: int) -> bytes:
    try:
        with path.open("rb") as file:
            content: bytes = file.read(max_size + 1)
    except (*ZIP_ERRORS, OSError, RuntimeError) as error:
        raise UgvsegError(f"cannot read {path}: {error}") from error
    if len(content) > max_size:
        raise UgvsegError(f"{path} exceeds the limit of {max_size:,} bytes; check that it is the correct file")
    return content
