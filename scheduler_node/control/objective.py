"""The scheduler's objective and constraints, and the points of a curve that satisfy them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ldls_node.settings import Settings
from scheduler_node.curve import AccuracyMeasure, Curve, Point
from scheduler_node.pareto_front import find_pareto_front
from ugvseg.errors import UgvsegError

MIN_TARGET_MS = 0.1
MAX_TARGET_MS = 60_000.0
DEFAULT_TARGET_MS = 80.0
"""Less than the period of a 10 Hz LiDAR."""
DEFAULT_MIN_ACCURACY_FRACTIONS: dict[AccuracyMeasure, float] = {"miou": 0.7, "agreement": 0.35}
"""Fractions of the curve's best accuracy. Agreement decreases much faster than mIoU against ground truth."""
DEFAULT_MIN_IMAGE_SIDE_PX = 80
"""For the shorter side of the scaled image. In simple scenes, agreement remains high on much smaller images."""
TIE_BREAK_WEIGHT = 1e-6
"""The weight of overall accuracy in a task. Small classes have an IoU of 0 at many points, which would all tie."""


@dataclass(frozen=True)
class Objective:
    target_latency_ms: float = DEFAULT_TARGET_MS
    classes: tuple[str, ...] = ()
    """The classes whose accuracy is maximized. Empty means all classes."""
    min_accuracy: float | None = None
    """In the unit of the curve's `accuracy`. None selects the default minimum accuracy and image size."""
    pin: Mapping[str, float] = field(default_factory=dict)
    """Settings with a fixed value. They take precedence over `target_latency_ms` and `min_accuracy`."""

    def __post_init__(self) -> None:
        if not MIN_TARGET_MS <= self.target_latency_ms <= MAX_TARGET_MS:
            raise UgvsegError(
                f"target_latency_ms must be from {MIN_TARGET_MS:g} to {MAX_TARGET_MS:g}, not {self.target_latency_ms:g}"
            )
        if self.min_accuracy is not None and not 0 <= self.min_accuracy <= 100:
            raise UgvsegError(f"min_accuracy must be from 0 to 100, not {self.min_accuracy:g}")


def parse_pin(text: str) -> dict[str, float]:
    """Parse `NAME=VALUE` pairs separated by spaces or commas."""
    pairs = re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()
    for pair in pairs:
        if "=" not in pair:
            raise UgvsegError(f"settings are NAME=VALUE pairs, such as 'image_ratio=0.5 num_knn=10', not {pair!r}")
    raw_values = dict(pair.split("=", 1) for pair in pairs)
    settings = Settings().replace_values(raw_values)
    return {name: getattr(settings, name) for name in raw_values}


def select_allowed_points(curve: Curve, objective: Objective) -> list[Point]:
    """Return the points that `objective` allows, in increasing order of both latency and task accuracy."""
    points = list(curve.all_points if _get_measured_classes(curve, objective.classes) else curve.points)
    accurate_settings = {point.settings for point in _filter_by_min_accuracy(curve, points, objective.min_accuracy)}
    if "image_ratio" in objective.pin:
        points = _filter_by_nearest_image_ratio(points, objective.pin["image_ratio"])
    accurate_points = [point for point in points if point.settings in accurate_settings]
    points = accurate_points or [max(points, key=lambda point: point.accuracy)]
    latencies_ms = [point.latency_ms for point in points]
    front = find_pareto_front(latencies_ms, compute_task_accuracies(curve, objective, points))
    # Where the pin makes several points' settings equal, the fastest point is inserted last and replaces the others.
    points_by_settings = {points[index].settings.replace_values(objective.pin): points[index] for index in front[::-1]}
    pinned_points = [replace(point, settings=settings) for settings, point in points_by_settings.items()]
    return sorted(pinned_points, key=lambda point: point.latency_ms)


def compute_task_accuracies(curve: Curve, objective: Objective, points: Sequence[Point]) -> list[float]:
    """Return each point's mean IoU over `objective.classes`, or its overall accuracy if none of them was measured."""
    classes = _get_measured_classes(curve, objective.classes)
    if not classes:
        return [point.accuracy for point in points]
    return [
        fmean(point.class_accuracy[name] for name in classes) + TIE_BREAK_WEIGHT * point.accuracy for point in points
    ]


def find_unmeasured_classes(curve: Curve, classes: tuple[str, ...]) -> list[str]:
    """Return those of `classes` that have no accuracy on the curve, because the profiled frames lacked them."""
    unmeasured_names = {name for point in curve.all_points for name in classes if name not in point.class_accuracy}
    return [name for name in classes if name in unmeasured_names]


def _filter_by_nearest_image_ratio(points: list[Point], image_ratio: float) -> list[Point]:
    """The points nearest to `image_ratio` have the closest network time, and the best graph settings for it."""
    ratios = [point.settings.image_ratio for point in points]
    nearest_ratio = min(ratios, key=lambda ratio: abs(ratio - image_ratio))
    return [point for point in points if point.settings.image_ratio == nearest_ratio]


def _filter_by_min_accuracy(curve: Curve, points: list[Point], min_accuracy: float | None) -> list[Point]:
    best_accuracy = max(point.accuracy for point in points)
    if min_accuracy is None:
        min_accuracy = DEFAULT_MIN_ACCURACY_FRACTIONS[curve.accuracy_measure] * best_accuracy
        if curve.input_sizes and curve.input_sizes.image_sizes:
            side_px = min(min(size) for size in curve.input_sizes.image_sizes)
            points = [point for point in points if point.settings.image_ratio * side_px >= DEFAULT_MIN_IMAGE_SIDE_PX]
    elif min_accuracy > best_accuracy:
        raise UgvsegError(
            f"min_accuracy is {min_accuracy:g}, but the curve's best accuracy is {best_accuracy:g}; lower min_accuracy"
        )
    return [point for point in points if point.accuracy >= min_accuracy]


def _get_measured_classes(curve: Curve, classes: tuple[str, ...]) -> list[str]:
    for name in classes:
        if curve.model and name not in curve.model.classes:
            raise UgvsegError(f"the curve's model has no class {name!r}; it has {', '.join(curve.model.classes)}")
    unmeasured_classes = find_unmeasured_classes(curve, classes)
    return [name for name in classes if name not in unmeasured_classes]
