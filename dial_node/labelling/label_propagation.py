"""Propagating the exported points' labels to every scan that covers a disc, including the scans not exported."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from dial_node.labelling.cropping import compute_disc_from_lidar, compute_disc_mask
from dial_node.labelling.log_resolver import open_frames
from dial_node.labelling.scan_references import find_added_scans
from dial_node.labelling.voxels import ADDED_LOG_SCAN_INDEX, LabelledVoxels
from dial_node.project.annotation_archives import ManifestArrayReader, PropagationWriter
from dial_node.project.annotation_records import (
    LABEL_COUNT,
    MOVING_OFFSET,
    ImportRecord,
    Labels,
    ReviewState,
    ScanFile,
    compute_review_states,
    pack_labels,
)
from dial_node.project.annotation_store import Export
from dial_node.project.archives import ArrayReader
from dial_node.project.directory import Project
from dial_node.project.schemas import ScanReferences
from ugvseg.frame import Frame
from ugvseg.geometry.ground import compute_height_above_ground, find_up_direction
from ugvseg.progress import Progress, ignore_progress

MAX_GROUND_HEIGHT_M = 0.15


def propagate_labels(
    project: Project, export: Export, record: ImportRecord, progress: Progress = ignore_progress
) -> None:
    """Write the import's propagated labels, unless they already exist for the scans that now cover the disc."""
    with export.open_manifest_arrays() as arrays:
        manifest_references = arrays.read_scan_references()
    added_references = find_added_scans(project, export.manifest.disc, manifest_references)
    references = np.concatenate([manifest_references, added_references])
    if _is_up_to_date(export, record, references):
        return
    with export.open_propagation_writer(record.number) as writer:
        propagation = _Propagation(project, export, record, references, writer, progress)
        ground_votes = propagation.write_exported_scans()
        propagated_counts = propagation.write_omitted_scans(ground_votes, first_added_index=len(manifest_references))
        writer.write_summary(references, propagation.reviewed_counts, propagated_counts, ground_votes)


def _is_up_to_date(export: Export, record: ImportRecord, references: ScanReferences) -> bool:
    if not export.has_propagated_labels(record.number):
        return False
    with export.open_propagation_reader(record.number) as reader:
        return np.array_equal(reader.read_scan_references(), references)


class _Propagation:
    """Two passes: the exported scans fill a voxel map, and the omitted scans query it."""

    def __init__(
        self,
        project: Project,
        export: Export,
        record: ImportRecord,
        references: ScanReferences,
        writer: PropagationWriter,
        progress: Progress,
    ) -> None:
        self._project = project
        self._export = export
        self._record = record
        self._references = references
        self._writer = writer
        self._progress = progress
        self._voxels = LabelledVoxels()
        files_by_scan = export.manifest.group_files_by_scan()
        scans = references[["log", "scan"]].tolist()
        self._files_by_index = {index: files_by_scan[scan] for index, scan in enumerate(scans) if scan in files_by_scan}
        self._omitted_indices = [index for index in range(len(scans)) if index not in self._files_by_index]
        self.reviewed_counts = np.zeros(len(references), np.int64)
        """For each reference, the number of changed or confirmed labels."""

    def write_exported_scans(self) -> NDArray[np.int64]:
        """Return the ground votes by label."""
        manifest = self._export.manifest
        indices = list(self._files_by_index)
        ground_votes = np.zeros(LABEL_COUNT, np.int64)
        with (
            self._export.open_manifest_arrays() as arrays,
            self._export.open_label_reader(self._record.number) as read_labels,
            self._open_frames(indices) as frames,
        ):
            for index, frame in zip(self._progress(indices, f"Voxelizing {manifest.name}"), frames, strict=True):
                files = self._files_by_index[index]
                labels, review_states = _scatter_labels(files, len(frame.scan.xyz), self._record, arrays, read_labels)
                label_counts = self._write_scan(index, pack_labels(labels, review_states))
                if label_counts[manifest.resolved_class_count + 1 :].any():
                    ground_votes += _count_ground_votes(frame, labels % MOVING_OFFSET, manifest.resolved_class_count)
                # The initial labels of a scan with no reviewed point must not conflict with other scans' corrections.
                if self._omitted_indices and (review_states >= ReviewState.CONFIRMED).any():
                    pose = compute_disc_from_lidar(frame.map_from_lidar, manifest.disc)
                    self._voxels.insert_scan(frame.scan.xyz, pose, index, labels, review_states)
        return ground_votes

    def write_omitted_scans(self, ground_votes: NDArray[np.int64], first_added_index: int) -> NDArray[np.int64]:
        """Return the number of changed or confirmed labels, by label.

        The references from `first_added_index` on belong to logs that were added to the map after the export.
        """
        disc = self._export.manifest.disc
        is_ground = self._record.classes.on_ground
        is_ground[ground_votes[: len(is_ground)] > 0] = True
        label_counts = np.zeros(LABEL_COUNT, np.int64)
        with self._open_frames(self._omitted_indices) as frames:
            indices = self._progress(self._omitted_indices, f"Propagating {self._export.name}")
            for index, frame in zip(indices, frames, strict=True):
                is_added = index >= first_added_index
                packed_labels = self._voxels.query_labels(
                    frame.scan.xyz,
                    compute_disc_mask(frame, disc),
                    compute_disc_from_lidar(frame.map_from_lidar, disc),
                    ADDED_LOG_SCAN_INDEX if is_added else index,
                    is_ground,
                )
                if is_added:
                    # Demote CHANGED to CONFIRMED, so that a later disc in which this log is reviewed takes precedence.
                    packed_labels[packed_labels >= ReviewState.CHANGED * LABEL_COUNT] -= LABEL_COUNT
                label_counts += self._write_scan(index, packed_labels)
        return label_counts

    def _open_frames(self, indices: Sequence[int]) -> AbstractContextManager[Iterator[Frame]]:
        logs = (*self._project.logs.values(), *self._export.manifest.logs)
        return open_frames(self._project, logs, self._references[list(indices)], cameras=False)

    def _write_scan(self, index: int, packed_labels: Labels) -> NDArray[np.int64]:
        """Return the number of changed or confirmed labels, by label."""
        reviewed_labels = packed_labels[packed_labels >= ReviewState.CONFIRMED * LABEL_COUNT] % LABEL_COUNT
        label_counts = np.bincount(reviewed_labels, minlength=LABEL_COUNT)
        self.reviewed_counts[index] = label_counts[1:].sum()
        self._writer.write_packed_labels(self._references[index], packed_labels)
        return label_counts


def _scatter_labels(
    files: list[ScanFile], point_count: int, record: ImportRecord, arrays: ManifestArrayReader, read_labels: ArrayReader
) -> tuple[Labels, NDArray[np.uint8]]:
    """Return an exported scan's labels and review states, indexed by the points of the whole scan."""
    labels = np.zeros(point_count, np.uint16)
    review_states = np.zeros(point_count, np.uint8)
    for file in files:
        point_mask = arrays.read_point_mask(file.stem)
        initial_labels = arrays.read_initial_labels(file.stem)
        merged_labels = read_labels(file.stem)
        finished = record.finished and file.stem not in record.missing_stems
        labels[point_mask] = merged_labels
        review_states[point_mask] = compute_review_states(initial_labels, merged_labels, finished=finished)
    return labels, review_states


def _count_ground_votes(frame: Frame, labels: Labels, resolved_class_count: int) -> NDArray[np.int64]:
    """For each unresolved label, count its points on the ground minus its points above the ground."""
    indices = np.flatnonzero(labels > resolved_class_count)
    is_on_ground = compute_height_above_ground(frame.scan.xyz, find_up_direction(frame))[indices] < MAX_GROUND_HEIGHT_M
    return np.bincount(labels[indices], np.where(is_on_ground, 1, -1), LABEL_COUNT).astype(np.int64)
