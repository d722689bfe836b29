"""The search for the curve.

1. Score `COARSE_AXES`, and time each of its graphs and image sizes.
2. Interpolate both to `FINE_AXES`, and predict the Pareto front.
3. For up to `ROUND_COUNT` rounds, measure settings on and adjacent to that front, which corrects the interpolation.
4. Time the final candidates together as whole frames. Only these measurements form the curve.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ldls_node.settings import MAX_SETTINGS, Settings
from scheduler_node.curve import STAGES, Point
from scheduler_node.pareto_front import FloatArray, compute_best_accuracy, find_pareto_front, prune_pareto_front
from scheduler_node.profiling.evaluator import Evaluator
from scheduler_node.profiling.interpolation import GridInterpolator
from scheduler_node.profiling.latency_model import (
    LatencyModel,
    compute_pooled_medians_ms,
    get_graph_settings,
    split_latency_ms,
)
from scheduler_node.profiling.search_space import (
    COARSE_AXES,
    FINE_AXES,
    build_grid,
    build_grid_coordinates,
    build_settings,
    find_adjacent_settings,
    get_coordinates,
    get_grid_shape,
)

ROUND_COUNT = 5
FRONT_CANDIDATES_PER_ROUND = 120
ADJACENT_CANDIDATES_PER_ROUND = 120
TIMED_GRAPHS_PER_ROUND = 40
PRUNING_MARGIN = 4.0
"""Settings predicted to be this many accuracy points below the front are scored only if adjacent to better ones."""
LATENCY_DISCOUNT = 0.99
"""Multiplies predicted latencies. Where the curve is steep, a small latency error would exclude optimal settings."""
ROUND_RUN_COUNT = 5
FINAL_RUN_COUNT = 20
MIN_FINAL_CANDIDATES = 32
MAX_FINAL_CANDIDATES = 150
FINAL_PASS_BUDGET_FRACTION = 0.38
SEARCH_BUDGET_FRACTION = 0.87
"""Includes the final pass. The remainder is for loading, for the report, and for a machine that slows down."""
MAX_CLASS_CANDIDATES = 12
MIN_CLASS_GAIN = 2.0
"""A smaller gain in one class's IoU is probably noise."""


@dataclass(frozen=True)
class PredictionCheck:
    """A prediction and the subsequent measurement."""

    round_number: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class SearchResult:
    points: list[Point]
    class_points: list[Point]
    grid_accuracy: FloatArray
    grid_latency_ms: FloatArray
    """Both grids have the shape of `COARSE_AXES`."""
    accuracy_checks: list[PredictionCheck]
    latency_checks: list[PredictionCheck]
    scored_count: int


class _ScoredCandidates(NamedTuple):
    """The settings scored so far, with their predicted latency and measured accuracy."""

    settings: list[Settings]
    latency_ms: FloatArray
    accuracy: FloatArray


def find_curve(evaluator: Evaluator, budget_s: float) -> SearchResult:
    """Refinement stops before it would exceed `budget_s`. The grid and the final pass always run."""
    deadline_s = time.monotonic() + SEARCH_BUDGET_FRACTION * budget_s
    search = _Search(evaluator, FINAL_PASS_BUDGET_FRACTION * budget_s)
    round_duration_s = 0.0
    for round_number in range(1, ROUND_COUNT + 1):
        start_s = time.monotonic()
        fits_budget = start_s + round_duration_s + search.estimate_final_pass_s() < deadline_s
        if not evaluator.record_decision({"step": "refine", "round": round_number, "budget_s": budget_s}, fits_budget):
            break
        search.score_near_front(round_number)
        search.time_new_graphs(round_number)
        round_duration_s = time.monotonic() - start_s
    return search.run_final_pass()


class _Search:
    def __init__(self, evaluator: Evaluator, final_pass_budget_s: float) -> None:
        self._evaluator = evaluator
        self._final_pass_budget_s = final_pass_budget_s
        self._final_run_count = max(FINAL_RUN_COUNT, len(evaluator.frames))
        self._accuracy_checks: list[PredictionCheck] = []
        self._latency_checks: list[PredictionCheck] = []
        self._grid = self._normalize_image_ratio(build_grid(COARSE_AXES))
        self._fastest_settings = self._grid[0]
        self._accuracy_model = self._score_grid()
        self._latency_model = self._time_grid()

    def score_near_front(self, round_number: int) -> None:
        """Score the predicted front, and the adjacent settings with the largest predicted gain over the scored one."""
        coordinates = self._candidate_coordinates
        front_indices = prune_pareto_front(
            self._latency_model.predict_ms(coordinates), self._predict_accuracy(coordinates), FRONT_CANDIDATES_PER_ROUND
        )
        front = [build_settings(coordinates[index]) for index in front_indices]
        candidates = [settings for settings in front if settings not in self._evaluator.scores]
        candidates += self._select_adjacent_candidates(front)
        if not candidates:
            return
        predicted = self._predict_accuracy(get_coordinates(candidates))
        observed = self._evaluator.measure_accuracy(candidates, f"Round {round_number}: scoring")
        self._accuracy_checks += _build_checks(round_number, predicted, observed)

    def time_new_graphs(self, round_number: int) -> None:
        """Time the graphs on the scored front that have no measurement yet."""
        graphs = dict.fromkeys(map(get_graph_settings, self._get_scored_front(MAX_FINAL_CANDIDATES)))
        untimed_graphs = [settings for settings in graphs if settings not in self._latency_model.graph_times_ms]
        candidates = untimed_graphs[:TIMED_GRAPHS_PER_ROUND]
        if candidates:
            times_ms = self._time_candidates(candidates, ROUND_RUN_COUNT, round_number, f"Round {round_number}: timing")
            self._latency_model.add_measurements(candidates, times_ms)

    def estimate_final_pass_s(self) -> float:
        return self._estimate_timing_s(self._select_final_candidates())

    def run_final_pass(self) -> SearchResult:
        """Time the final candidates together, and build the curve from those measurements only."""
        candidates = self._select_final_candidates()
        candidates += self._select_class_candidates(candidates)
        times_ms = self._time_candidates(candidates, self._final_run_count, ROUND_COUNT + 1, "Timing the curve")
        medians_ms = compute_pooled_medians_ms(candidates, times_ms).tolist()
        measured_points = list(map(self._build_point, candidates, medians_ms, times_ms))
        points = _select_front(measured_points, [point.accuracy for point in measured_points])
        if self._evaluator.accuracy_measure == "agreement":
            # The reference is always the last point, even if other settings gave the same labels or measured slower.
            reference = measured_points[candidates.index(MAX_SETTINGS)]
            points = [*(point for point in points if point.latency_ms < reference.latency_ms), reference]
        class_optimal_settings = {
            point.settings
            for name in measured_points[0].class_accuracy
            for point in _select_front(measured_points, [point.class_accuracy[name] for point in measured_points])
        }
        class_optimal_points = [point for point in measured_points if point.settings in class_optimal_settings]
        return SearchResult(
            points=points,
            class_points=[point for point in class_optimal_points if point not in points],
            grid_accuracy=self._accuracy_model.grid_values,
            grid_latency_ms=self._predict_latency_ms(self._grid).reshape(get_grid_shape(COARSE_AXES)),
            accuracy_checks=self._accuracy_checks,
            latency_checks=self._latency_checks,
            scored_count=len(self._evaluator.scores),
        )

    def _score_grid(self) -> GridInterpolator:
        # A sweep reproduces the reference labels exactly only if it has no other settings.
        self._evaluator.measure_accuracy([MAX_SETTINGS], "Scoring the maximum settings")
        accuracy = self._evaluator.measure_accuracy(self._grid, "Scoring the grid").reshape(get_grid_shape(COARSE_AXES))
        # The scale is logarithmic, because each doubling of a setting adds about the same accuracy.
        return GridInterpolator(COARSE_AXES, accuracy, transform=np.log, smoothing=0.0)

    def _time_grid(self) -> LatencyModel:
        image_ratios = dict.fromkeys(settings.image_ratio for settings in self._grid)
        images = [replace(self._fastest_settings, image_ratio=ratio) for ratio in image_ratios]
        graphs = list(dict.fromkeys(map(get_graph_settings, self._grid)))
        # An error in one image size's time would remove all its settings from the curve, so these get more runs.
        image_times_ms = self._evaluator.measure_times_ms(images, FINAL_RUN_COUNT, "Timing the image sizes")
        graph_times_ms = self._evaluator.measure_times_ms(graphs, ROUND_RUN_COUNT, "Timing the graphs")
        base_ms, _ = split_latency_ms(images, image_times_ms)
        _, graph_ms = split_latency_ms(graphs, graph_times_ms)
        return LatencyModel(COARSE_AXES, base_ms, graph_ms)

    @cached_property
    def _candidate_coordinates(self) -> FloatArray:
        """The nodes of `FINE_AXES` that are predicted to be within `PRUNING_MARGIN` of the front."""
        axes = FINE_AXES if self._evaluator.has_images else [[MAX_SETTINGS.image_ratio], *FINE_AXES[1:]]
        coordinates = build_grid_coordinates(axes)
        latency_ms = self._latency_model.predict_ms(coordinates)
        accuracy = self._predict_accuracy(coordinates)
        accuracy_gap = compute_best_accuracy(latency_ms, latency_ms, accuracy) - accuracy
        return np.asarray(coordinates[accuracy_gap < PRUNING_MARGIN])

    def _normalize_image_ratio(self, candidates: Iterable[Settings]) -> list[Settings]:
        """Without a camera, all values of `image_ratio` are equivalent."""
        if self._evaluator.has_images:
            return list(candidates)
        return [replace(settings, image_ratio=MAX_SETTINGS.image_ratio) for settings in candidates]

    def _predict_accuracy(self, coordinates: FloatArray) -> FloatArray:
        scored = self._get_scored_candidates()
        return self._accuracy_model.predict_values(coordinates, get_coordinates(scored.settings), scored.accuracy)

    def _predict_latency_ms(self, candidates: Sequence[Settings]) -> FloatArray:
        return self._latency_model.predict_ms(get_coordinates(candidates))

    def _get_scored_candidates(self) -> _ScoredCandidates:
        candidates = list(self._evaluator.scores)
        accuracy = np.array([score.accuracy for score in self._evaluator.scores.values()])
        return _ScoredCandidates(candidates, self._predict_latency_ms(candidates), accuracy)

    def _get_scored_front(self, max_count: int) -> list[Settings]:
        scored = self._get_scored_candidates()
        return [scored.settings[index] for index in prune_pareto_front(scored.latency_ms, scored.accuracy, max_count)]

    def _select_adjacent_candidates(self, front: Sequence[Settings]) -> list[Settings]:
        adjacent_settings = self._normalize_image_ratio(
            adjacent for settings in front for adjacent in find_adjacent_settings(settings)
        )
        excluded_settings = {*self._evaluator.scores, *front}
        candidates = [settings for settings in dict.fromkeys(adjacent_settings) if settings not in excluded_settings]
        if not candidates:
            return []
        scored = self._get_scored_candidates()
        limits_ms = LATENCY_DISCOUNT * self._predict_latency_ms(candidates)
        front_accuracy = compute_best_accuracy(limits_ms, scored.latency_ms, scored.accuracy)
        order = np.argsort(front_accuracy - self._predict_accuracy(get_coordinates(candidates)), kind="stable")
        return [candidates[index] for index in order[:ADJACENT_CANDIDATES_PER_ROUND]]

    def _select_final_candidates(self) -> list[Settings]:
        """Return as much of the scored front as can be timed within the final pass's budget."""
        front = self._get_scored_front(MAX_FINAL_CANDIDATES)
        count_within_budget = int(len(front) * self._final_pass_budget_s / self._estimate_timing_s(front))
        max_count = min(max(MIN_FINAL_CANDIDATES, count_within_budget), len(front))
        return list(dict.fromkeys([self._fastest_settings, *self._get_scored_front(max_count), MAX_SETTINGS]))

    def _estimate_timing_s(self, candidates: Sequence[Settings]) -> float:
        return float(self._predict_latency_ms(candidates).sum()) * self._final_run_count / 1e3

    def _select_class_candidates(self, final_candidates: list[Settings]) -> list[Settings]:
        """Greedily select the settings that add the most area under any one class's latency-IoU curve."""
        scored = self._get_scored_candidates()
        latency_ms = scored.latency_ms
        iou_rows = [list(score.iou_by_class.values()) for score in self._evaluator.scores.values()]
        iou = np.array(iou_rows).T
        if len(iou) == 0:
            return []
        limits_ms = np.linspace(latency_ms.min(), latency_ms.max(), 200)
        is_within_limit = latency_ms[:, None] <= limits_ms
        selected = [scored.settings.index(settings) for settings in final_candidates]
        for _ in range(MAX_CLASS_CANDIDATES):
            best_iou = np.array([compute_best_accuracy(limits_ms, latency_ms[selected], row[selected]) for row in iou])
            gain = iou[:, :, None] - best_iou[:, None]  # Shape (classes, candidates, limits).
            added_area = (gain * (gain >= MIN_CLASS_GAIN) * is_within_limit).sum(axis=2).max(axis=0)
            if not added_area.any():
                break
            selected.append(int(added_area.argmax()))
        return [scored.settings[index] for index in selected[len(final_candidates) :]]

    def _time_candidates(
        self, candidates: list[Settings], run_count: int, round_number: int, description: str
    ) -> FloatArray:
        predicted_ms = self._predict_latency_ms(candidates)
        times_ms = self._evaluator.measure_times_ms(candidates, run_count, description)
        self._latency_checks += _build_checks(round_number, predicted_ms, np.median(times_ms[:, :, 0], axis=1))
        return times_ms

    def _build_point(self, settings: Settings, median_ms: float, times_ms: FloatArray) -> Point:
        score = self._evaluator.scores[settings]
        stage_times_ms = np.median(times_ms[:, 1:], axis=0)
        stage_fractions = (stage_times_ms / stage_times_ms.sum()).round(4).tolist()
        return Point(
            latency_ms=round(median_ms, 3),
            latency_p95_ms=round(max(median_ms, float(np.percentile(times_ms[:, 0], 95))), 3),
            accuracy=round(score.accuracy, 2),
            settings=settings,
            stage_fractions=dict(zip(STAGES, stage_fractions, strict=True)),
            class_accuracy={name: round(iou, 1) for name, iou in score.iou_by_class.items()},
        )


def _build_checks(round_number: int, predicted: FloatArray, observed: FloatArray) -> list[PredictionCheck]:
    value_pairs = zip(predicted.tolist(), observed.tolist(), strict=True)
    return [PredictionCheck(round_number, *pair) for pair in value_pairs]


def _select_front(points: list[Point], accuracies: list[float]) -> list[Point]:
    return [points[index] for index in find_pareto_front([point.latency_ms for point in points], accuracies)]
