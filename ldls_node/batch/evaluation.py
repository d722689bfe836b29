"""Accuracy and confidence calibration against a log's ground truth."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ldls_node.result import Segmentation, Source
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.projection import compute_return_mask, project_to_image
from ugvseg.logs import Log
from ugvseg.metrics import MIN_CLASS_POINTS, compute_class_iou, compute_confusion_matrix, compute_mean_iou

CONFIDENCE_BIN_COUNT = 15
SMALL_CLASS_NOTE = f"An IoU in parentheses is of a class with under {MIN_CLASS_POINTS} points, and is not in the mean."


@dataclass(frozen=True)
class SurroundEvaluation:
    """Metrics over the valid points outside every camera's view. An unlabelled point counts as a false negative."""

    labelled_percent: float
    miou: float
    iou: dict[str, float]
    small_class_iou: dict[str, float]
    class_points: dict[str, int]
    absent_class_predictions: dict[str, int]
    solid_as_drivable_percent: float | None
    """The percentage of a solid class's points that have a drivable label, averaged over the solid classes in `iou`."""
    expected_calibration_error: float


@dataclass(frozen=True)
class Evaluation:
    """Metrics over the points in view, or over all valid points if none is in view. IoU is in per cent."""

    miou: float
    iou: dict[str, float]
    """For the classes with at least MIN_CLASS_POINTS points."""
    small_class_iou: dict[str, float]
    """For the classes with fewer points, but at least one. These are not in `miou`."""
    class_points: dict[str, int]
    absent_class_predictions: dict[str, int]
    """For each predicted class with no ground-truth point, its number of points. Each is a miss of its true class."""
    expected_calibration_error: float
    frames: int
    outside: SurroundEvaluation | None = None


class _MetricAccumulator:
    def __init__(self, classes: ClassTable) -> None:
        self.classes = classes
        self.confusion_matrix = np.zeros((len(classes) + 1, len(classes) + 1), np.int64)
        self._overconfidence_by_bin = np.zeros(CONFIDENCE_BIN_COUNT)

    def add_points(self, truth: NDArray[np.uint32], result: Segmentation, mask: NDArray[np.bool_]) -> None:
        self.confusion_matrix += compute_confusion_matrix(truth[mask], result.labels[mask], self.classes)
        has_truth = mask & (truth != UNLABELLED)
        confidence = result.confidence[has_truth]
        is_correct = (result.labels == truth)[has_truth]
        bins = np.minimum(confidence * CONFIDENCE_BIN_COUNT, CONFIDENCE_BIN_COUNT - 1).astype(int)
        self._overconfidence_by_bin += np.bincount(bins, confidence - is_correct, CONFIDENCE_BIN_COUNT)

    def count_class_points(self) -> dict[str, int]:
        return dict(zip(self.classes.names[1:], self.confusion_matrix[1:].sum(1).tolist(), strict=True))

    def compute_small_class_iou(self) -> dict[str, float]:
        class_points = self.count_class_points()
        iou_by_class = compute_class_iou(self.confusion_matrix, self.classes, min_points=1)
        return {name: iou for name, iou in iou_by_class.items() if class_points[name] < MIN_CLASS_POINTS}

    def count_absent_class_predictions(self) -> dict[str, int]:
        class_points = self.count_class_points()
        predicted_counts = zip(self.classes.names[1:], self.confusion_matrix[1:, 1:].sum(0).tolist(), strict=True)
        return {name: count for name, count in predicted_counts if count and not class_points[name]}

    @property
    def expected_calibration_error(self) -> float:
        return float(np.abs(self._overconfidence_by_bin).sum() / self.confusion_matrix[1:].sum())


def format_class_iou(metrics: Evaluation | SurroundEvaluation, name: str) -> str:
    """Return a table cell: the IoU, in parentheses if it is not in the mean, or a dash if the class has no points."""
    if name in metrics.iou:
        return f"{metrics.iou[name]:.1f}"
    if name in metrics.small_class_iou:
        return f"({metrics.small_class_iou[name]:.1f})"
    return "-"


def chain_logs(logs: Iterable[Log], clear_label_cache: Callable[[], None]) -> Iterator[Frame]:
    """Yield the frames of all logs. The label cache is cleared before each log, because their poses are unrelated."""
    for log in logs:
        clear_label_cache()
        yield from log.frames()


def evaluate_frames(
    frames: Iterable[Frame], label_frame: Callable[[Frame], Segmentation], classes: ClassTable
) -> Evaluation:
    """Evaluate `label_frame` on the frames that have ground truth, with one confusion matrix for all of them."""
    inside = _MetricAccumulator(classes)
    outside = _MetricAccumulator(classes)
    frame_count = 0
    for frame in frames:
        if frame.truth is None:
            continue
        result = label_frame(frame)
        truth = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
        is_in_view = _find_points_in_view(frame, result)
        inside.add_points(truth, result, is_in_view)
        if result.source is not None:
            outside.add_points(truth, result, compute_return_mask(frame.scan.xyz) & ~is_in_view)
        frame_count += 1
    if not frame_count:
        raise UgvsegError("no scan has ground truth: a sequence needs a `labels` directory, and a bag --truth-field")
    primary = inside if inside.confusion_matrix.any() else outside
    matrix = primary.confusion_matrix
    iou = compute_class_iou(matrix, classes)
    if not iou:
        raise UgvsegError(
            f"no class has {MIN_CLASS_POINTS} labelled points in view ({matrix[1:].sum()} in total); check the camera "
            f"calibration, and that the ground truth uses the model's class names: {', '.join(classes.names[1:])}"
        )
    return Evaluation(
        miou=compute_mean_iou(matrix, classes),
        iou=iou,
        small_class_iou=primary.compute_small_class_iou(),
        class_points=primary.count_class_points(),
        absent_class_predictions=primary.count_absent_class_predictions(),
        expected_calibration_error=primary.expected_calibration_error,
        frames=frame_count,
        outside=_evaluate_surround(outside),
    )


def _find_points_in_view(frame: Frame, result: Segmentation) -> NDArray[np.bool_]:
    """Points with an external label count as in view. Without surround, exactly the points in view have a label."""
    if result.source is None:
        return np.asarray(result.labels != UNLABELLED)
    is_in_view = np.asarray(result.source == Source.EXTERNAL)
    for view in frame.views:
        is_in_view[project_to_image(frame.scan.xyz, view).index] = True
    return is_in_view


def _evaluate_surround(accumulator: _MetricAccumulator) -> SurroundEvaluation | None:
    matrix = accumulator.confusion_matrix
    classes = accumulator.classes
    iou = compute_class_iou(matrix, classes)
    if not iou:
        return None
    solid_rows = matrix[[label for label in map(classes.get_label, iou) if not classes.on_ground[label]]]
    drivable_fractions = solid_rows[:, classes.drivable].sum(1) / solid_rows.sum(1)
    return SurroundEvaluation(
        labelled_percent=float(100 * matrix[:, 1:].sum() / matrix.sum()),
        miou=compute_mean_iou(matrix, classes),
        iou=iou,
        small_class_iou=accumulator.compute_small_class_iou(),
        class_points=accumulator.count_class_points(),
        absent_class_predictions=accumulator.count_absent_class_predictions(),
        solid_as_drivable_percent=float(100 * drivable_fractions.mean()) if len(solid_rows) else None,
        expected_calibration_error=accumulator.expected_calibration_error,
    )
