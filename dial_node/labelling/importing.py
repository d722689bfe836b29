"""Importing submissions. Every import is stored, and its changes are merged into those of the earlier imports."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from dial_node.labelling.label_propagation import propagate_labels
from dial_node.labelling.merging import merge_submission
from dial_node.labelling.submissions import Submission, find_submissions, open_local_submission, open_zip
from dial_node.project.annotation_records import ImportRecord
from dial_node.project.annotation_store import Export, get_export_root, lock_annotations, read_exports
from dial_node.project.directory import Project
from ugvseg.errors import UgvsegError
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportResult:
    """The result for one submission."""

    export: Export
    source: str
    record: ImportRecord | None = None
    """None if the submission had no new content, or was rejected."""
    error: str | None = None


def import_labels(
    project_directory: Path,
    sources: Sequence[str | Path] = (),
    *,
    finished: bool | None = None,
    replace: bool = False,
    progress: Progress = ignore_progress,
) -> list[ImportResult]:
    """Import `sources`, by default every directory in export/. An invalid submission does not block the others.

    `finished` overrides the FINISHED files and the state of earlier imports. With `replace`, a submission is merged
    into the initial labels instead of the latest import.
    """
    if replace and not sources:
        raise UgvsegError("--replace supersedes earlier imports, so specify the disc or directory that replaces them")
    with lock_annotations(project_directory) as project, ExitStack() as stack:
        results = []
        for submission in _collect_submissions(project, sources, stack):
            export = submission.export.reload_imports()  # The preceding submission may have added an import.
            source = str(submission.directory)
            try:
                current_submission = Submission(submission.directory, export, is_local=submission.is_local)
                record = _import_submission(current_submission, finished, replace, progress)
                results.append(ImportResult(export.reload_imports(), source, record))
            except UgvsegError as error:
                results.append(ImportResult(export, source, error=str(error)))
        # Propagation is the slowest step and needs the logs, so it runs after all submissions are stored.
        _propagate_latest_imports(project, progress)
        return results


def _collect_submissions(project: Project, sources: Sequence[str | Path], stack: ExitStack) -> list[Submission]:
    exports = read_exports(project)
    if not exports:
        raise UgvsegError(f"no disc of {project.directory} has been exported; run `ugvseg dial export` first")
    if sources:
        return [submission for source in sources for submission in find_submissions(source, exports, stack)]
    submissions = [open_local_submission(export) for export in exports if export.directory.is_dir()]
    if not submissions:
        logger.warning("%s contains no disc; specify the returned directories or zip files", get_export_root(project))
    return submissions


def _import_submission(
    submission: Submission, finished: bool | None, replace: bool, progress: Progress
) -> ImportRecord | None:
    """Store the submission if it changes the disc's labels or its finished state."""
    latest = submission.export.latest_import
    is_new = submission.digest not in [record.digest for record in submission.candidate_ancestors]
    if finished is None:
        finished = _infer_finished(submission, is_new, replace)
    has_new_labels = is_new and submission.is_modified
    changes_state = latest is not None and (replace or finished != latest.finished)
    if has_new_labels or changes_state:
        return _store_submission(submission, None if replace else latest, finished, progress)
    if finished and latest is None:
        logger.warning("%s is not marked as finished, because none of its labels was changed", submission.export.name)
    return None


def _infer_finished(submission: Submission, is_new: bool, replace: bool) -> bool:
    latest = submission.export.latest_import
    has_marker = submission.finished_marker is not None
    if replace:
        return has_marker
    if latest is None:
        return has_marker and is_new
    has_new_marker = has_marker and is_new and not latest.has_finished_marker
    return latest.finished or has_new_marker


def _store_submission(
    submission: Submission, parent: ImportRecord | None, finished: bool, progress: Progress
) -> ImportRecord:
    export = submission.export
    source = str(submission.directory).encode(errors="replace").decode()  # A path need not be valid UTF-8.
    with export.stage_import() as staged, ExitStack() as stack:
        submission.write_zip(staged.submission_path)
        # Read only the copy from here on, because the labeller may be writing to the original.
        snapshot = Submission(open_zip(staged.submission_path, stack), export, is_local=submission.is_local)
        all_stems = {file.stem for file in export.manifest.files}
        submitted_stems = {file.stem for file in snapshot.files} if snapshot.is_modified else set()
        missing_stems = set(parent.missing_stems if parent else all_stems) - submitted_stems
        finished_stems = all_stems - missing_stems if finished else set()
        record = ImportRecord(
            number=staged.number,
            created=datetime.now(timezone.utc).replace(microsecond=0),
            source=source,
            is_local=snapshot.is_local,
            digest=snapshot.digest,
            finished=finished,
            has_finished_marker=snapshot.finished_marker is not None,
            missing_stems=tuple(sorted(missing_stems)),
            classes=snapshot.classes,
            label_counts=merge_submission(snapshot, source, parent, finished_stems, staged, progress),
        )
        staged.write_record(record)
    return record


def _propagate_latest_imports(project: Project, progress: Progress) -> None:
    for export in read_exports(project):
        try:
            if export.latest_import:
                propagate_labels(project, export, export.latest_import, progress)
        except UgvsegError as error:
            logger.warning("The labels of %s are saved, but not yet propagated: %s", export.name, error)
