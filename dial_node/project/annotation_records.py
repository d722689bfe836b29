"""The run-time description of an exported disc and of its imports."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from dial_node.project.records import Disc, LogRecord
from ugvseg.classes import ClassTable

LABEL_COUNT = 256
"""The number of distinct labels. A packed label is `label + LABEL_COUNT * review_state`."""
MOVING_OFFSET = 256
"""Added to a label where the labeller marked the object as moving."""
INITIAL_IMPORT_NUMBER = 0
"""As an import number, refers to the model's labels with which a disc was first exported."""

Labels = NDArray[np.uint16]


class ReviewState(IntEnum):
    """What the labeller did with a point's label. Where discs overlap, the highest value takes precedence.

    The values are stored in packed labels and must not change.
    """

    NONE = 0
    UNTOUCHED = 1
    CONFIRMED = 2
    CHANGED = 3


def compute_review_states(
    initial_labels: NDArray[np.integer], merged_labels: Labels, *, finished: bool
) -> NDArray[np.uint8]:
    """An unchanged label is CONFIRMED only if the labeller has marked the disc as finished."""
    unchanged_state = ReviewState.CONFIRMED if finished else ReviewState.UNTOUCHED
    return np.where(merged_labels != initial_labels, np.uint8(ReviewState.CHANGED), np.uint8(unchanged_state))


def pack_labels(labels: Labels, review_states: NDArray[np.uint8]) -> Labels:
    """Combine each label and its review state into one value. `MOVING_OFFSET` is discarded."""
    return np.asarray(labels % MOVING_OFFSET + review_states * np.uint16(LABEL_COUNT))


def index_by_class_name(counts_by_label: NDArray[np.int64], classes: ClassTable) -> dict[str, int]:
    """Return the non-zero counts."""
    return {name: count for name, count in zip(classes.names, counts_by_label.tolist(), strict=False) if count}


@dataclass(frozen=True)
class ScanFile:
    """One file in `velodyne/`. A scan with too many points for point_labeler is split over several files."""

    stem: str
    log_id: str
    scan_index: int
    scan_name: str
    point_count: int


@dataclass(frozen=True)
class Manifest:
    """Maps each exported point to its log, scan and index. Self-contained, so labels stay usable without the round."""

    id: str
    """Random, because a round that is deleted and proposed again reuses its disc names."""
    name: str
    """The export directory's name. It is the disc's name, unless an export of a deleted round already uses that."""
    created: datetime
    disc: Disc
    """Its centre is the origin of `poses.txt`."""
    logs: tuple[LogRecord, ...]
    model_fingerprint: str
    classes: ClassTable
    resolved_class_count: int
    """The number of leading classes whose `ground` flag is known. For the others, the labels determine it."""
    files: tuple[ScanFile, ...]
    base_import_number: int = INITIAL_IMPORT_NUMBER
    """The import whose labels the export directory was written with."""

    @property
    def point_count(self) -> int:
        return sum(file.point_count for file in self.files)

    def group_files_by_scan(self) -> dict[tuple[str, int], list[ScanFile]]:
        """The keys are (log id, scan index)."""
        groups = groupby(self.files, lambda file: (file.log_id, file.scan_index))
        return {scan: list(files) for scan, files in groups}


@dataclass(frozen=True)
class LabelCounts:
    """The number of exported points in each review state, by class name."""

    changed: dict[str, int]
    """Erased labels are counted under `unlabelled`."""
    confirmed: dict[str, int]
    untouched: dict[str, int]

    @property
    def reviewed_class_names(self) -> set[str]:
        """The names with at least one changed or confirmed point."""
        return {*self.changed, *self.confirmed}


@dataclass(frozen=True)
class ImportRecord:
    """One import of a disc."""

    number: int
    created: datetime
    source: str
    is_local: bool
    """Whether the source was the disc's directory in the project's `export/`."""
    digest: str
    finished: bool
    has_finished_marker: bool
    """Whether the source had a FINISHED file. After `--unfinished`, the same file does not finish the disc again."""
    missing_stems: tuple[str, ...]
    """The label files that no submission has contained. `finished` does not apply to them."""
    classes: ClassTable
    """The manifest's classes, followed by those that imports have added."""
    label_counts: LabelCounts


@dataclass(frozen=True)
class PropagationSummary:
    """The result of propagating an import's labels to all scans that cover its disc."""

    scan_count: int
    """The number of scans with at least one changed or confirmed label."""
    point_counts: dict[str, int]
    """By class name, the number of changed or confirmed labels in the scans that were not exported."""
    ground_votes: dict[str, int]
    """For each class with an unknown `ground` flag, its points on the ground minus its points above the ground."""
