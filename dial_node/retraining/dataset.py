"""A project's scans as a retraining dataset: training scans, held-out evaluation, and unlabelled scans."""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dial_node.labelling.annotations import read_labelled_scans
from dial_node.labelling.log_resolver import open_frames
from dial_node.labelling.scan_references import read_scan_references
from dial_node.project.directory import Project
from dial_node.retraining.holdout import Holdout, PointSplit
from ldls_node.pipeline import Segmenter
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame
from ugvseg.geometry.ground import find_up_direction
from ugvseg.metrics import compute_class_iou, compute_confusion_matrix
from ugvseg.networks.model import Model
from ugvseg.progress import Progress

# Totals over all discs. Consecutive scans are highly correlated, so more would cost time and add little information.
TRAINING_SCAN_COUNT = 60
EVALUATION_SCAN_COUNT = 40
UNLABELLED_SCAN_COUNT = 48
MIN_SCANS_PER_DISC = 4

Labels = NDArray[np.uint32]


@dataclass(frozen=True)
class RetrainingDataset:
    """Every iteration reads the logs again, so memory use is independent of the number of scans."""

    project: Project
    classes: ClassTable
    disc_count: int
    holdout: Holdout
    progress: Progress

    @property
    def max_training_scan_count(self) -> int:
        return max(TRAINING_SCAN_COUNT, self.disc_count * MIN_SCANS_PER_DISC)

    def read_training_scans(self) -> Generator[tuple[Frame, Labels], None, None]:
        """Yield frames with their imported labels, which are 0 in and near held-out tiles.

        Untouched labels of unfinished discs are included: training on corrections alone degrades correct predictions.
        """
        with closing(self._read_split_scans(TRAINING_SCAN_COUNT, "Reading the labels")) as scans:
            for frame, labels, split in scans:
                yield frame, labels * split.training_mask

    def read_unlabelled_scans(self) -> Generator[tuple[Frame, NDArray[np.bool_]], None, None]:
        """Yield evenly spaced frames from all logs, each with the mask of the points that training may use."""
        total_scan_count = sum(log.scan_count for log in self.project.logs.values())
        for log in self.project.logs.values():
            sample_count = math.ceil(UNLABELLED_SCAN_COUNT * log.scan_count / total_scan_count)
            sampled_indices = np.linspace(0, log.scan_count - 1, sample_count).round().astype(int)
            references = read_scan_references(self.project, log.id, set(sampled_indices.tolist()))
            references = references[np.isfinite(references["map_from_lidar"]).all(axis=(1, 2))]
            with open_frames(self.project, [log], references, cameras=True) as frames:
                scan_indices = self.progress(references["scan"].tolist(), f"Reading {log.path.name}")
                for scan_index, frame in zip(scan_indices, frames, strict=True):
                    yield frame, self.holdout.split_scan(log.id, scan_index, frame).training_mask

    def evaluate_camera(self, model: Model) -> dict[str, float]:
        """Return the IoU by class on the held-out points in a camera's view, as `segment` labels them."""
        return self._evaluate_model(model, lidar_only=False)

    def evaluate_lidar(self, model: Model) -> dict[str, float]:
        """Return the IoU by class on all held-out points, for `segment --surround` without images or label cache."""
        return self._evaluate_model(model, lidar_only=True)

    def _evaluate_model(self, model: Model, lidar_only: bool) -> dict[str, float]:
        label_count = len(self.classes) + 1
        confusion_matrix = np.zeros((label_count, label_count), np.int64)
        with (
            Segmenter(model, "cpu", surround=lidar_only and bool(model.lidar)) as segmenter,
            closing(self._read_split_scans(EVALUATION_SCAN_COUNT, "Evaluating on held-out tiles")) as scans,
        ):
            for frame, labels, split in scans:
                # Untouched labels count as ground truth, which favours the exporting model, usually the current one.
                truth = labels * split.held_out_mask
                if not truth.any():
                    continue
                segmenter.forget()
                predictions = segmenter.segment(Frame(frame.scan, () if lidar_only else frame.views)).labels
                if not lidar_only:
                    truth = truth * (predictions > 0)
                confusion_matrix += compute_confusion_matrix(truth, predictions, self.classes)
        return compute_class_iou(confusion_matrix, self.classes)

    def _read_split_scans(
        self, scan_count: int, description: str
    ) -> Generator[tuple[Frame, Labels, PointSplit], None, None]:
        """Yield about `scan_count` frames, each with its reviewed and untouched labels and its split."""
        max_scans_per_disc = max(MIN_SCANS_PER_DISC, scan_count // self.disc_count)
        with closing(read_labelled_scans(self.project, self.classes, max_scans_per_disc=max_scans_per_disc)) as scans:
            for scan in self.progress(scans, description):
                # The up direction of a tilted LiDAR is derived from the views, which LiDAR-only evaluation removes.
                up = tuple(find_up_direction(scan.frame).tolist())
                frame = replace(scan.frame, scan=replace(scan.frame.scan, up=up))
                split = self.holdout.split_scan(scan.log_id, scan.scan_index, scan.frame)
                yield frame, scan.reviewed_labels + scan.untouched_labels, split
