"""Accuracy metrics: the confusion matrix, and the IoU computed from it."""

import numpy as np
from numpy.typing import NDArray

from ugvseg.classes import ClassTable

MIN_CLASS_POINTS = 500


def compute_confusion_matrix(
    truth: NDArray[np.integer], labels: NDArray[np.integer], classes: ClassTable
) -> NDArray[np.int64]:
    """Count points by [true label, predicted label]. Sum the matrices of several frames before computing the IoU."""
    size = len(classes) + 1
    return np.bincount(truth.astype(np.int64) * size + labels, minlength=size * size).reshape(size, size)


def compute_class_iou(
    confusion_matrix: NDArray[np.int64], classes: ClassTable, min_points: int = MIN_CLASS_POINTS
) -> dict[str, float]:
    """Return the IoU, in per cent, of each class with at least `min_points` ground-truth points.

    Points whose true label is 0 are ignored.
    """
    annotated_rows = confusion_matrix[1:]
    intersections = annotated_rows.diagonal(1)
    truth_counts = annotated_rows.sum(1)
    predicted_counts = annotated_rows.sum(0)[1:]
    unions = truth_counts + predicted_counts - intersections
    return {
        name: float(100 * intersections[index] / unions[index])
        for index, name in enumerate(classes.names[1:])
        if truth_counts[index] >= max(1, min_points)
    }


def compute_mean_iou(
    confusion_matrix: NDArray[np.int64], classes: ClassTable, min_points: int = MIN_CLASS_POINTS
) -> float:
    """Return the mean IoU of the classes with at least `min_points` ground-truth points, or NaN if there is none."""
    iou = compute_class_iou(confusion_matrix, classes, min_points)
    return sum(iou.values()) / len(iou) if iou else float("nan")
