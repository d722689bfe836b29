"""Three-way merge of a submission into the labels of earlier imports. Unchanged labels never revert earlier changes."""

import logging
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dial_node.labelling.submissions import Submission, open_zip
from dial_node.project.annotation_records import (
    INITIAL_IMPORT_NUMBER,
    LABEL_COUNT,
    ImportRecord,
    LabelCounts,
    ReviewState,
    ScanFile,
    compute_review_states,
    index_by_class_name,
    pack_labels,
)
from dial_node.project.annotation_store import Export, StagedImport
from ugvseg.progress import Progress

logger = logging.getLogger(__name__)
MAX_REVERTED_FRACTION = 0.1
"""The fraction of an earlier submission's changes that a continuation of it may revert."""
LabelReader = Callable[[ScanFile], NDArray[Any]]


def merge_submission(
    submission: Submission,
    source: str,
    parent: ImportRecord | None,
    finished_stems: Collection[str],
    staged: StagedImport,
    progress: Progress,
) -> LabelCounts:
    """Apply the submission's changes to the labels of `parent`, or to the initial labels, and write the result.

    `source` is the submission's original path. Unchanged labels in the files of `finished_stems` count as confirmed.
    """
    export = submission.export
    submitted_files = set(submission.files)
    packed_counts = np.zeros(len(ReviewState) * LABEL_COUNT, np.int64)
    revised_count = 0
    with ExitStack() as stack, staged.open_label_writer() as write_labels:
        read_initial_labels = _open_merged_labels(export, INITIAL_IMPORT_NUMBER, stack)
        read_parent_labels = _open_merged_labels(export, parent.number, stack) if parent else read_initial_labels
        read_base_labels = _find_merge_base(submission, source, stack) if parent else read_initial_labels
        for file in progress(export.manifest.files, f"Importing {export.name}"):
            initial_labels = read_initial_labels(file)
            parent_labels = read_parent_labels(file).astype(np.uint16)
            merged_labels = parent_labels
            if file in submitted_files:
                labels = submission.read_labels(file)
                merged_labels = np.where(labels != read_base_labels(file), labels, parent_labels)
            write_labels(file.stem, merged_labels)
            revised_count += int(np.count_nonzero((parent_labels != initial_labels) & (merged_labels != parent_labels)))
            review_states = compute_review_states(initial_labels, merged_labels, finished=file.stem in finished_stems)
            packed_counts += np.bincount(pack_labels(merged_labels, review_states), minlength=len(packed_counts))
    if revised_count and parent:
        logger.info(
            "%s: %s labels of earlier imports were revised; the previous labels remain in %s",
            export.name,
            f"{revised_count:,}",
            export.get_import_directory(parent.number),
        )
    counts_by_state = packed_counts.reshape(len(ReviewState), LABEL_COUNT)
    return LabelCounts(
        changed=index_by_class_name(counts_by_state[ReviewState.CHANGED], submission.classes),
        confirmed=index_by_class_name(counts_by_state[ReviewState.CONFIRMED], submission.classes),
        untouched=index_by_class_name(counts_by_state[ReviewState.UNTOUCHED], submission.classes),
    )


def _find_merge_base(submission: Submission, source: str, stack: ExitStack) -> LabelReader:
    """Return the labels that the labeller started from, so that restoring an initial label counts as a change."""
    read_exported_labels = _open_merged_labels(submission.export, submission.base_import_number, stack)
    ancestors = submission.candidate_ancestors
    if not submission.is_modified or not ancestors:
        return read_exported_labels
    ancestor_readers = [
        _open_submitted_labels(submission.export, record, read_exported_labels, stack) for record in ancestors
    ]
    if submission.is_local and ancestors[-1].is_local:
        return ancestor_readers[-1]

    nearest_index = _find_nearest_labels(submission, [read_exported_labels, *ancestor_readers])
    if nearest_index == 0:
        return read_exported_labels
    ancestor = ancestors[nearest_index - 1]
    read_ancestor_labels = ancestor_readers[nearest_index - 1]
    if ancestor.source == source or _is_continuation(submission, read_exported_labels, read_ancestor_labels):
        return read_ancestor_labels
    logger.warning(
        "%s lacks some changes of import %d, so it is treated as an older or independent copy and they are retained. "
        "If they were reverted intentionally, import it again with --replace, which supersedes all other imports",
        source,
        ancestor.number,
    )

    def read_labels_without_reversions(file: ScanFile) -> NDArray[Any]:
        exported_labels = read_exported_labels(file)
        return np.where(submission.read_labels(file) == exported_labels, exported_labels, read_ancestor_labels(file))

    return read_labels_without_reversions


def _find_nearest_labels(submission: Submission, candidates: list[LabelReader]) -> int:
    """Return the index of the candidate with the smallest Hamming distance to the submission's labels."""
    distances = np.zeros(len(candidates))
    for file in submission.files:
        labels = submission.read_labels(file)
        distances += [np.count_nonzero(labels != read_candidate(file)) for read_candidate in candidates]
    return int(distances.argmin())


def _is_continuation(
    submission: Submission, read_exported_labels: LabelReader, read_ancestor_labels: LabelReader
) -> bool:
    """A continuation reverts at most `MAX_REVERTED_FRACTION` of the ancestor's changes, and no more than it adds."""
    ancestor_change_count = 0
    added_count = 0
    reverted_count = 0
    for file in submission.files:
        exported_labels = read_exported_labels(file)
        ancestor_labels = read_ancestor_labels(file)
        labels = submission.read_labels(file)
        differs_from_ancestor = labels != ancestor_labels
        ancestor_change_count += int(np.count_nonzero(ancestor_labels != exported_labels))
        added_count += int(np.count_nonzero(differs_from_ancestor & (labels != exported_labels)))
        reverted_count += int(np.count_nonzero(differs_from_ancestor & (labels == exported_labels)))
    return reverted_count <= min(added_count, MAX_REVERTED_FRACTION * ancestor_change_count)


def _open_merged_labels(export: Export, import_number: int, stack: ExitStack) -> LabelReader:
    read_labels = stack.enter_context(export.open_label_reader(import_number))
    return lambda file: read_labels(file.stem)


def _open_submitted_labels(
    export: Export, record: ImportRecord, read_default_labels: LabelReader, stack: ExitStack
) -> LabelReader:
    """Read an import's stored submission, with `read_default_labels` for the files that it lacked."""
    submission = Submission(open_zip(export.get_submission_path(record.number), stack), export)
    submitted_files = set(submission.files)
    return lambda file: submission.read_labels(file) if file in submitted_files else read_default_labels(file)
