"""The search on analytic latency and accuracy functions, whose true curve is known."""

from dataclasses import astuple
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from support.curves import compute_cpu_times

from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, SCHEDULED_SETTING_NAMES, Settings
from scheduler_node.pareto_front import compute_best_accuracy
from scheduler_node.profiling.latency_model import LatencyModel, compute_pooled_medians_ms, split_latency_ms
from scheduler_node.profiling.scoring import Score
from scheduler_node.profiling.search import find_curve
from scheduler_node.profiling.search_space import (
    COARSE_AXES,
    FINE_AXES,
    build_grid,
    build_grid_coordinates,
    build_settings,
)


def compute_true_accuracy(settings):
    image_loss = 70 * (1 - settings.image_ratio) ** 2
    subsampling_loss = (1 - settings.lidar_ratio) * (3 + 5 / settings.num_knn_post)
    neighbour_loss = 12 * (1 / settings.num_knn - 1 / 24)
    iteration_loss = 60 * (1 / settings.max_iterations - 1 / 100)
    return 100 - image_loss - subsampling_loss - neighbour_loss - iteration_loss


def compute_person_iou(settings):
    """Depends only on `image_ratio`, so its Pareto front differs from that of the overall accuracy."""
    return 100 * settings.image_ratio


def repeat_stage_times_ms(candidates, run_count):
    """Return the true stage times, with shape (candidates, runs, stages)."""
    rows = [astuple(compute_cpu_times(settings)) for settings in candidates]
    return np.array([[row] * run_count for row in rows])


def prepend_totals(stage_times_ms):
    return np.concatenate([stage_times_ms.sum(axis=2, keepdims=True), stage_times_ms], axis=2)


class AnalyticEvaluator:
    accuracy_measure = "agreement"
    frames = range(20)
    has_images = True

    def __init__(self):
        self.scores = {}
        self.run_counts = {}
        self._rng = np.random.default_rng(0)

    def measure_accuracy(self, candidates, _description):
        for settings in candidates:
            self.scores[settings] = Score(compute_true_accuracy(settings), {"person": compute_person_iou(settings)})
        return np.array([self.scores[settings].accuracy for settings in candidates])

    def record_decision(self, _key, decision):
        return decision

    def measure_times_ms(self, candidates, run_count, _description):
        self.run_counts.update(dict.fromkeys(candidates, run_count))
        stage_times_ms = repeat_stage_times_ms(candidates, run_count)
        return prepend_totals(stage_times_ms * self._rng.lognormal(0, 0.03, stage_times_ms.shape))


@pytest.fixture(scope="module")
def evaluator():
    return AnalyticEvaluator()


@pytest.fixture(scope="module")
def result(evaluator):
    return find_curve(evaluator, budget_s=300)


@cache
def evaluate_fine_grid():
    """Return the true latency and accuracy of all 75,000 grid points. `Settings` and `total_ms` would be too slow."""
    latency_ms = []
    accuracy = []
    for row in build_grid_coordinates(FINE_AXES):
        values = dict(zip(SCHEDULED_SETTING_NAMES, row, strict=True))
        settings = SimpleNamespace(**values)
        stage_times_ms = vars(compute_cpu_times(settings))
        latency_ms.append(sum(stage_times_ms.values()))
        accuracy.append(compute_true_accuracy(settings))
    return np.array(latency_ms), np.array(accuracy)


def compute_accuracy_gap(points):
    """Return the true front's accuracy minus that of `points` at 1,000 limits, using the true latencies for both."""
    grid_latency_ms, grid_accuracy = evaluate_fine_grid()
    limits_ms = np.linspace(grid_latency_ms.min(), grid_latency_ms.max(), 1000)
    latency_ms = np.array([compute_cpu_times(point.settings).total_ms for point in points])
    accuracy = np.array([point.accuracy for point in points])
    best_accuracy = compute_best_accuracy(limits_ms, grid_latency_ms, grid_accuracy)
    return best_accuracy - compute_best_accuracy(limits_ms, latency_ms, accuracy)


def create_times_with_stalls(candidates):
    """Return five runs of each candidate, one of which has a stall of 200 ms in every stage."""
    stage_times_ms = repeat_stage_times_ms(candidates, 5)
    stalled_runs = np.random.default_rng(0).integers(5, size=len(candidates))
    stage_times_ms[np.arange(len(candidates)), stalled_runs] += 200
    return prepend_totals(stage_times_ms)


def test_curve_accuracy_is_within_0_5_of_an_exhaustive_search(evaluator, result):
    accuracy_gap = compute_accuracy_gap(result.points)
    assert accuracy_gap.mean() <= 0.2
    assert np.percentile(accuracy_gap, 90) <= 0.5
    assert len(evaluator.scores) < 2000


def test_zero_budget_gives_a_less_accurate_curve(result):
    unrefined_result = find_curve(AnalyticEvaluator(), budget_s=0)
    assert len(unrefined_result.points) >= 8
    assert compute_accuracy_gap(unrefined_result.points).mean() > compute_accuracy_gap(result.points).mean()


def test_curve_increases_to_the_maximum_settings_through_measured_points(evaluator, result):
    points = result.points
    assert points[0].latency_ms <= 1.05 * compute_cpu_times(MIN_SETTINGS).total_ms
    assert points[-1].settings == MAX_SETTINGS
    assert (np.diff([(point.latency_ms, point.accuracy) for point in points], axis=0) >= 0).all()
    for point in points + result.class_points:
        assert evaluator.run_counts[point.settings] == 20
        assert point.latency_ms == pytest.approx(compute_cpu_times(point.settings).total_ms, rel=0.04)


def test_class_points_exceed_the_curve_in_their_class(result):
    assert result.class_points
    for class_point in result.class_points:
        faster_points = [point for point in result.points if point.latency_ms <= class_point.latency_ms]
        best_iou = max((compute_person_iou(point.settings) for point in faster_points), default=0)
        assert compute_person_iou(class_point.settings) > best_iou


def test_latency_model_ignores_stalls_and_is_exact_between_grid_points():
    grid = build_grid(COARSE_AXES)
    model = LatencyModel(COARSE_AXES, *split_latency_ms(grid, create_times_with_stalls(grid)))
    coordinates = build_grid_coordinates(FINE_AXES)[::197]
    expected_ms = [compute_cpu_times(build_settings(row)).total_ms for row in coordinates]
    assert model.predict_ms(coordinates) == pytest.approx(expected_ms)


def test_transient_slowdowns_do_not_reorder_graphs():
    candidates = [Settings(1, 0.2, num_knn, 1, 10) for num_knn in range(1, 9)]
    slowdowns = np.random.default_rng(0).uniform(1, 1.5, (8, 1, 1))
    times_ms = create_times_with_stalls(candidates) * slowdowns
    assert (np.diff(compute_pooled_medians_ms(candidates, times_ms)) > 0).all()
