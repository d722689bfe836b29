"""The imported labels together with their scans, which are the training data of a retraining."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dial_node.labelling.label_propagation import propagate_labels
from dial_node.labelling.log_resolver import open_frames
from dial_node.project.annotation_archives import PropagationReader
from dial_node.project.annotation_records import LABEL_COUNT, ImportRecord, ReviewState
from dial_node.project.annotation_store import Export, read_exports
from dial_node.project.archives import write_json
from dial_node.project.directory import Project
from dial_node.project.records import LogRecord
from dial_node.project.schemas import ScanReferences
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.files import create_atomically
from ugvseg.frame import Frame
from ugvseg.logs.kitti import NAMES_FILE
from ugvseg.progress import Progress, ignore_progress
from ugvseg.sensors.label_names import NamesById


@dataclass(frozen=True)
class LabelledDisc:
    """A disc whose latest import has at least one changed or confirmed label."""

    export: Export
    latest_import: ImportRecord


@dataclass(frozen=True)
class LabelledScan:
    """A whole scan with its images, pose and labels. Each array has one element per point."""

    frame: Frame
    reviewed_labels: NDArray[np.uint32]
    """The labels that a labeller changed or confirmed, and 0 elsewhere."""
    untouched_labels: NDArray[np.uint32]
    """The model's unchanged labels in unfinished discs, and 0 elsewhere. They are not ground truth."""
    disc_indices: NDArray[np.int32]
    """The index in `read_labelled_discs` of the disc that provided the point's label, or -1."""
    log_id: str
    scan_index: int


@dataclass(frozen=True)
class _DiscLabels:
    index: int
    reader: PropagationReader
    label_mapping: NDArray[np.uint32]
    """Maps the labels of the disc's class table to those of the requested table."""


def read_labelled_discs(project: Project) -> list[LabelledDisc]:
    """Return the discs in order of export, including those that were withdrawn or whose round was deleted."""
    return [
        LabelledDisc(export, export.latest_import)
        for export in read_exports(project)
        if export.latest_import and export.latest_import.label_counts.reviewed_class_names - {"unlabelled"}
    ]


def read_labelled_scans(
    project: Project,
    classes: ClassTable,
    *,
    stride: int = 1,
    max_scans_per_disc: int | None = None,
    cameras: bool = True,
) -> Generator[LabelledScan, None, None]:
    """Yield each scan with a changed or confirmed label once, in log order. Classes are matched by name.

    `max_scans_per_disc` samples in proportion to the label counts, because distant scans have few points in a disc.
    """
    discs = read_labelled_discs(project)
    if not discs:
        return
    with ExitStack() as stack:
        discs_by_scan: dict[tuple[str, int], list[_DiscLabels]] = defaultdict(list)
        samples = []
        for index, disc in enumerate(discs):
            propagate_labels(project, disc.export, disc.latest_import)
            reader = stack.enter_context(disc.export.open_propagation_reader(disc.latest_import.number))
            label_mapping = np.array([classes.get_label(name) for name in disc.latest_import.classes.names], np.uint32)
            references = reader.read_scan_references()
            for scan in references[["log", "scan"]].tolist():
                discs_by_scan[scan].append(_DiscLabels(index, reader, label_mapping))
            samples.append(_sample_scans(references, reader.read_reviewed_counts(), stride, max_scans_per_disc))

        # `np.unique` selects the first occurrence, so the reversal selects the pose from the latest export.
        references = np.concatenate(samples[::-1])
        _, unique_indices = np.unique(references[["log", "scan"]], return_index=True)
        references = references[unique_indices]
        logs = _collect_logs(project, discs).values()
        frames = stack.enter_context(open_frames(project, logs, references, cameras=cameras))
        for reference, frame in zip(references, frames, strict=True):
            yield _combine_discs(frame, reference, discs_by_scan[str(reference["log"]), int(reference["scan"])])


def write_label_files(
    project: Project, classes: ClassTable, output_directory: Path, progress: Progress = ignore_progress
) -> int:
    """Write the reviewed labels of whole scans as LOG/labels/FRAME.label. Return the number of files."""
    logs = _collect_logs(project, read_labelled_discs(project))
    file_count = 0
    with (
        create_atomically(output_directory) as staged_directory,
        closing(read_labelled_scans(project, classes, cameras=False)) as scans,
    ):
        names_by_label = dict(enumerate(classes.names))
        write_json(NamesById(names_by_label), staged_directory / NAMES_FILE)
        for scan in progress(scans, "Writing labels"):
            labels_directory = staged_directory / f"{logs[scan.log_id].path.stem}-{scan.log_id[:6]}" / "labels"
            labels_directory.mkdir(parents=True, exist_ok=True)
            scan.reviewed_labels.astype("<u4").tofile(labels_directory / f"{scan.frame.name}.label")
            file_count += 1
    return file_count


def _combine_discs(frame: Frame, reference: np.void, discs: Sequence[_DiscLabels]) -> LabelledScan:
    """Each point takes its label from the disc with the highest review state, and from the latest disc in a tie."""
    point_count = len(frame.scan.xyz)
    labels = np.zeros(point_count, np.uint32)
    review_states = np.zeros(point_count, np.uint16)
    disc_indices = np.full(point_count, -1, np.int32)
    for disc in discs:
        disc_states, disc_labels = np.divmod(disc.reader.read_packed_labels(reference), LABEL_COUNT)
        has_precedence = disc_states >= np.maximum(review_states, ReviewState.UNTOUCHED.value)
        is_labelled_or_erased = (disc_labels != UNLABELLED) | (disc_states == ReviewState.CHANGED)
        indices = np.flatnonzero(has_precedence & is_labelled_or_erased)
        labels[indices] = disc.label_mapping[disc_labels[indices]]
        review_states[indices] = disc_states[indices]
        disc_indices[indices] = disc.index
    disc_indices[labels == UNLABELLED] = -1
    is_reviewed = review_states >= ReviewState.CONFIRMED
    return LabelledScan(
        frame, labels * is_reviewed, labels * ~is_reviewed, disc_indices, str(reference["log"]), int(reference["scan"])
    )


def _collect_logs(project: Project, discs: Sequence[LabelledDisc]) -> dict[str, LogRecord]:
    """Return the logs by id. An exported log has the options with which it was exported."""
    return project.logs | {log.id: log for disc in discs for log in disc.export.manifest.logs}


def _sample_scans(
    references: ScanReferences, reviewed_counts: NDArray[np.int64], stride: int, max_count: int | None
) -> ScanReferences:
    has_labels = reviewed_counts > 0
    references = references[has_labels][::stride]
    if max_count is None or len(references) <= max_count:
        return references
    cumulative_counts = np.cumsum(reviewed_counts[has_labels][::stride])
    quantiles = (np.arange(max_count) + 0.5) / max_count * cumulative_counts[-1]
    return references.take(np.unique(np.searchsorted(cumulative_counts, quantiles)))
