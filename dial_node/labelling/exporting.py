"""Exporting discs as point_labeler directories. Each is published atomically, and existing labels are never changed."""

import logging
import math
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from dial_node.labelling import DEFAULT_SPACING_M, point_labeler
from dial_node.labelling.classes import build_class_table, count_resolved_classes
from dial_node.labelling.cropping import compute_disc_from_lidar, compute_disc_mask, select_keyframes, split_point_mask
from dial_node.labelling.log_resolver import open_frames
from dial_node.labelling.scan_references import find_covering_ranges, read_range_references
from dial_node.maps import transform_discs_and_vetoes
from dial_node.project.annotation_records import Manifest, ScanFile
from dial_node.project.annotation_store import (
    Export,
    StagedExport,
    find_unused_export_name,
    lock_annotations,
    read_export,
    read_exports,
    stage_export,
)
from dial_node.project.directory import Project
from dial_node.project.model_store import load_current_model
from dial_node.project.records import Disc
from dial_node.project.schemas import ScanReferences
from dial_node.scoring.chunk import get_combined_fingerprint
from ldls_node.pipeline import Segmenter
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import Model
from ugvseg.progress import Progress, ignore_progress

logger = logging.getLogger(__name__)


def export_discs(
    project_directory: Path,
    names: Sequence[str] = (),
    *,
    model: Model | None = None,
    device: str = "auto",
    spacing_m: float = DEFAULT_SPACING_M,
    images: bool = True,
    progress: Progress = ignore_progress,
) -> list[Export]:
    """Export the named discs, by default all that are not withdrawn. A named disc's missing directory is restored."""
    if not 0 <= spacing_m < math.inf:
        raise UgvsegError(f"the spacing must be finite and at least 0 m, got {spacing_m}")
    with lock_annotations(project_directory) as project, ExitStack() as stack:
        model = model or load_current_model(project)
        exporter = _Exporter(project, build_class_table(project, model), spacing_m, images, progress)
        segmenter = None
        exports = []
        for target in _resolve_targets(project, names):
            if isinstance(target, Disc):
                if segmenter is None:  # Opening a segmenter is slow, and existing exports do not need one.
                    segmenter = stack.enter_context(Segmenter(model, device, surround=model.lidar is not None))
                exports.append(exporter.export_disc(target, segmenter))
                continue
            if names and not target.directory.exists():
                exporter.restore_directory(target)
            exporter.update_classes(target)
            exports.append(target)
        return exports


def _resolve_targets(project: Project, names: Sequence[str]) -> list[Disc | Export]:
    """Return each requested disc's export, or the disc at its current position if it has not been exported."""
    exports = read_exports(project)
    current_discs, _ = transform_discs_and_vetoes(project, {})
    current_discs_by_name = {disc.name: disc for disc in current_discs}
    active_targets = {
        disc.name: next((export for export in exports if export.matches_disc(disc)), current_discs_by_name[disc.name])
        for disc in project.discs
    }
    all_targets = {export.name: export for export in exports} | active_targets
    if not all_targets:
        raise UgvsegError(f"{project.directory} has no discs yet; run `ugvseg dial propose` first")
    normalized_names = [name.strip().lower() for name in names]
    requested_names = normalized_names or list(active_targets)
    for name in requested_names:
        if name not in all_targets:
            raise UgvsegError(f"{project.directory} has no disc {name!r}; its discs are {', '.join(all_targets):.200}")
    # A disc's name and the name of its export may refer to the same target.
    return list({all_targets[name].name: all_targets[name] for name in requested_names}.values())


@dataclass(frozen=True)
class _Exporter:
    project: Project
    classes: ClassTable
    spacing_m: float
    images: bool
    progress: Progress

    def export_disc(self, disc: Disc, segmenter: Segmenter) -> Export:
        name = find_unused_export_name(self.project, disc.name)
        # Later rounds may have added logs to the disc's map, or updated their poses.
        disc = disc.model_copy(update={"scan_ranges": find_covering_ranges(self.project, disc)})
        references = read_range_references(self.project, disc.scan_ranges)
        if not len(references) or np.isnan(references["map_from_lidar"]).any():
            raise UgvsegError(f"the scans of {disc.name} no longer have poses; withdraw it with `propose --veto`")
        keyframes = references[select_keyframes(references, disc, self.spacing_m)]
        with stage_export(self.project, name) as staged:
            files = self._write_scans(staged, name, disc, keyframes, segmenter)
            staged.arrays.write_scan_references(references)
            manifest = Manifest(
                id=uuid.uuid4().hex,
                name=name,
                created=datetime.now(timezone.utc),
                disc=disc,
                logs=tuple(self.project.logs[log_id] for log_id in dict.fromkeys(references["log"].tolist())),
                model_fingerprint=get_combined_fingerprint(segmenter.model),
                classes=self.classes,
                resolved_class_count=count_resolved_classes(self.project, segmenter.model),
                files=tuple(files),
            )
            staged.write_manifest(manifest)
        return read_export(self.project, name)

    def restore_directory(self, export: Export) -> None:
        """Write the same points as the original export, with the labels of the latest import."""
        manifest = export.manifest
        files_by_scan = manifest.group_files_by_scan()
        with export.open_manifest_arrays() as arrays:
            references = arrays.read_scan_references()
            keyframes = references[[scan in files_by_scan for scan in references[["log", "scan"]].tolist()]]
            with (
                export.open_label_reader(export.latest_import_number) as read_labels,
                open_frames(self.project, manifest.logs, keyframes, cameras=self.images) as frames,
                export.stage_restored_directory() as directory,
            ):
                writer = point_labeler.DirectoryWriter(directory, images=self.images)
                file_groups = self.progress(files_by_scan.values(), f"Exporting {export.name}")
                for files, frame in zip(file_groups, frames, strict=True):
                    pose = compute_disc_from_lidar(frame.map_from_lidar, manifest.disc)
                    for file in files:
                        writer.write_scan(frame, pose, arrays.read_point_mask(file.stem), read_labels(file.stem))
                writer.write_metadata(export.classes, manifest.disc.radius_m)

    def update_classes(self, export: Export) -> None:
        try:
            point_labeler.append_missing_classes(export.directory, self.classes)
        except UgvsegError as error:
            logger.warning("%s; the file was not updated", error)

    def _write_scans(
        self, staged: StagedExport, name: str, disc: Disc, keyframes: ScanReferences, segmenter: Segmenter
    ) -> list[ScanFile]:
        """Write the keyframes' points inside the disc, with the segmenter's labels as the initial labels."""
        writer = point_labeler.DirectoryWriter(staged.directory, images=self.images)
        files: list[ScanFile] = []
        with open_frames(self.project, self.project.logs.values(), keyframes, cameras=True) as frames:
            for reference, frame in zip(self.progress(keyframes, f"Exporting {name}"), frames, strict=True):
                log_id = str(reference["log"])
                if not files or log_id != files[-1].log_id:
                    segmenter.forget()
                disc_mask = compute_disc_mask(frame, disc)
                if not disc_mask.any():
                    continue
                labels = segmenter.segment(frame).labels.astype(np.uint8)
                pose = compute_disc_from_lidar(frame.map_from_lidar, disc)
                for point_mask in split_point_mask(disc_mask):
                    initial_labels = labels[point_mask]
                    stem = writer.write_scan(frame, pose, point_mask, initial_labels)
                    staged.arrays.write_scan_file(stem, point_mask, initial_labels)
                    files.append(ScanFile(stem, log_id, int(reference["scan"]), frame.name, len(initial_labels)))
        if not files:
            raise UgvsegError(f"{name} contains no points; reduce --spacing, or withdraw it with `propose --veto`")
        writer.write_metadata(self.classes, disc.radius_m)
        return files
