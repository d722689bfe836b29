"""The accuracy of settings on frames: against ground truth, or else against the labels at the maximum settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, Settings
from scheduler_node.curve import AccuracyMeasure
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.frame import Frame
from ugvseg.metrics import compute_class_iou, compute_confusion_matrix, compute_mean_iou

MIN_CLASS_POINTS = 100
"""A class with fewer points gets no IoU. This is below the limit for mIoU, because tasks often name small classes."""


@dataclass(frozen=True)
class Score:
    accuracy: float
    iou_by_class: dict[str, float]

    @classmethod
    def from_confusion_matrix(cls, matrix: NDArray[np.int64], classes: ClassTable) -> "Score":
        accuracy = compute_mean_iou(matrix, classes)
        if np.isnan(accuracy):  # No class has enough points: the LiDAR is sparse, or there are very few frames.
            accuracy = compute_mean_iou(matrix, classes, min_points=1)
        return cls(accuracy, compute_class_iou(matrix, classes, MIN_CLASS_POINTS))


def compute_reference_labels(segmenter: Segmenter, frame: Frame, measure: AccuracyMeasure) -> NDArray[np.uint32]:
    """Return the expected labels of the points that get a label: those in view or, with surround, every return."""
    segmenter.forget()
    labels = segmenter.segment(frame, MAX_SETTINGS).labels
    is_labelled = labels != UNLABELLED
    if measure == "miou" and frame.truth:
        return segmenter.classes.map_ids_to_labels(frame.truth.ids[is_labelled], frame.truth.ids_by_name)
    return np.asarray(labels[is_labelled])


def explain_missing_labels(segmenter: Segmenter) -> str:
    cause = "the scans have no returns" if segmenter.surround else "none is in a camera's view (--surround needs none)"
    return f"{cause}, and `ugvseg check LOG` shows why"


def compute_confusion_matrices(
    segmenter: Segmenter, frame: Frame, reference_labels: NDArray[np.uint32], candidates: Sequence[Settings]
) -> NDArray[np.int64]:
    """Return a confusion matrix for each candidate, from one sweep that reuses their common stages.

    The surround label cache is cleared first. It would contain the reference labels, which inflates every score.
    """
    segmenter.forget()
    matrices = {
        settings: compute_confusion_matrix(reference_labels, labels, segmenter.classes)
        for settings, labels in segmenter.sweep_settings(frame, candidates)
    }
    return np.array([matrices[settings] for settings in candidates])
