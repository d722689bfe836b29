"""The controller on simulated load traces."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support.curves import compute_cpu_times, compute_gpu_times, compute_surround_times, create_curve
from support.released import RELEASE_DIRECTORY

from ldls_node.settings import Settings
from ldls_node.timing import FrameTiming
from scheduler_node.control import status
from scheduler_node.control.controller import Controller
from scheduler_node.control.objective import Objective
from scheduler_node.control.simulation import Load, simulate_frames
from scheduler_node.curve import read_curve
from scheduler_node.fingerprints import RecordedFingerprints
from ugvseg.errors import UgvsegError

TRUE_CURVE = create_curve()
SURROUND_CURVE = create_curve(compute_surround_times)
TARGET_MS = 0.8 * TRUE_CURVE.points[-1].latency_ms
OVERHEAD_MS = 2
IDLE = Load()
BUSY = Load(2.0, 0.12)
LOAD_STEPS = ([IDLE] * 100 + [BUSY] * 100) * 3
CURVES = {
    "exact": TRUE_CURVE,
    "3x too slow": create_curve(scale=3),
    "3x too fast": create_curve(scale=1 / 3),
    "from a GPU": create_curve(compute_gpu_times),
    "without stages": replace(TRUE_CURVE, points=[replace(point, stage_fractions={}) for point in TRUE_CURVE.points]),
}


def run_simulation(loads, curve=TRUE_CURVE, target_ms=TARGET_MS, true_curve=TRUE_CURVE, **options):
    return simulate_frames(Controller([curve], Objective(target_ms, min_accuracy=0)), loads, true_curve, **options)


def get_latencies_ms(frames):
    """A dropped frame has an infinite latency."""
    return np.array([frame.latency_ms or np.inf for frame in frames])


def find_warnings(controller):
    return status.find_warnings(controller, RecordedFingerprints())


def compute_oracle_accuracy(load):
    """Return the accuracy of the best point that meets the target for 98% of frames under `load`."""
    factors = np.random.default_rng(0).lognormal(0, load.log_deviation, (2000, len(TRUE_CURVE.stages))) * load.slowdown
    return max(
        point.accuracy
        for point in TRUE_CURVE.points
        if np.percentile(factors @ list(point.compute_stage_times_ms().values()), 98) + OVERHEAD_MS <= TARGET_MS
    )


def create_timing(settings, network_slowdown=1.0, **changes):
    stages = compute_cpu_times(settings)
    stages = replace(stages, network_ms=network_slowdown * stages.network_ms)
    return replace(FrameTiming(settings, stages, stages.total_ms + OVERHEAD_MS, 0.0, 0.0, 1000, 0), **changes)


def create_converged_controller(objective=None):
    controller = Controller([TRUE_CURVE], objective or Objective(TARGET_MS))
    for index in range(-60, 0):
        controller.observe_frame(create_timing(controller.settings), 100.0 * index)
    return controller


def slow_down_points(curve, slow_points, factor):
    points = [
        replace(point, latency_ms=factor * point.latency_ms) if point in slow_points else point
        for point in curve.points
    ]
    return replace(curve, points=points)


@pytest.mark.parametrize("name", CURVES)
def test_load_steps_cause_a_bounded_miss_rate_and_accuracy_loss(name):
    frames = run_simulation(LOAD_STEPS, CURVES[name])
    latency_ms = get_latencies_ms(frames)
    assert (latency_ms > TARGET_MS).mean() <= 0.02
    assert np.median(latency_ms[20:30]) >= 0.55 * TARGET_MS
    phases_ms = latency_ms.reshape(6, 100)
    assert np.median(phases_ms, axis=1).min() >= 0.55 * TARGET_MS
    assert phases_ms[1:, 3:8].max() <= TARGET_MS
    oracle_accuracy = {load: compute_oracle_accuracy(load) for load in (IDLE, BUSY)}
    assert np.mean([oracle_accuracy[frame.load] - frame.point.accuracy for frame in frames[20:]]) <= 2


@pytest.mark.parametrize("name", ["3x too slow", "3x too fast"])
def test_scaling_the_curve_does_not_change_the_selected_points(name):
    expected_frames = run_simulation(LOAD_STEPS[50:250])
    frames = run_simulation(LOAD_STEPS[50:250], CURVES[name])
    assert [frame.point for frame in frames] == [frame.point for frame in expected_frames]


def test_miss_rate_converges_under_frequent_random_stalls():
    stalls = np.random.default_rng(3).random(1000) < 0.04
    frames = run_simulation([Load(1.4 if is_stall else 1.0) for is_stall in stalls])
    assert (get_latencies_ms(frames[400:]) > TARGET_MS).mean() <= 0.02  # A constant penalty gives 0.037.


def test_accuracy_recovers_after_an_overload():
    frames = run_simulation([IDLE] * 40 + [Load(20.0)] * 40 + [IDLE] * 80)
    assert frames[-1].point.accuracy >= frames[39].point.accuracy - 2


def test_long_target_selects_the_last_point_of_a_flat_curve():
    points = [replace(point, accuracy=min(point.accuracy, 90 + point.accuracy / 1e3)) for point in TRUE_CURVE.points]
    frames = run_simulation([IDLE] * 60, replace(TRUE_CURVE, points=points), target_ms=95)
    assert frames[-1].point == TRUE_CURVE.points[-1]


@pytest.mark.parametrize(
    "curves", [[TRUE_CURVE, SURROUND_CURVE], [TRUE_CURVE], [SURROUND_CURVE]], ids=["both", "camera", "surround"]
)
def test_switching_surround_selects_its_curve_or_warns(curves):
    controller = Controller(curves, Objective(80.0))
    for true_curve in TRUE_CURVE, SURROUND_CURVE, TRUE_CURVE:
        latency_ms = get_latencies_ms(simulate_frames(controller, [IDLE] * 70, true_curve))
        assert latency_ms[5:].max() <= 80  # The first surround frame is unpredictable, and delays the next frames.
        assert np.median(latency_ms[20:]) >= 0.55 * 80
        has_matching_curve = true_curve in curves
        assert (controller.curve == true_curve) == has_matching_curve
        assert bool(find_warnings(controller)) != has_matching_curve


def test_objective_must_be_valid_for_the_inactive_curve_too():
    inaccurate_curve = replace(SURROUND_CURVE, points=SURROUND_CURVE.points[:3])
    with pytest.raises(UgvsegError, match="best accuracy is"):
        Controller([TRUE_CURVE, inaccurate_curve], Objective(min_accuracy=90))


def test_constant_load_causes_no_miss_and_few_switches():
    frames = run_simulation([IDLE] * 300)
    assert get_latencies_ms(frames).max() <= TARGET_MS
    switch_count = sum(before.point != after.point for before, after in pairwise(frames[30:]))
    assert switch_count <= 2  # Without hysteresis there are 14.


def test_higher_variance_increases_the_margin():
    low_variance_ms = get_latencies_ms(run_simulation([Load(1.0, 0.02)] * 200))
    high_variance_ms = get_latencies_ms(run_simulation([Load(1.0, 0.25)] * 200))
    assert np.median(high_variance_ms) < 0.85 * np.median(low_variance_ms)


def test_accuracy_recovers_after_one_stall():
    frames = run_simulation([IDLE] * 100 + [Load(6.0)] + [IDLE] * 30)
    assert frames[125].point.accuracy >= frames[99].point.accuracy - 2


def test_slowdown_of_one_stage_is_attributed_to_that_stage():
    controller = Controller([TRUE_CURVE], Objective(TARGET_MS))
    simulate_frames(controller, [Load((3, 1, 1, 1, 1, 1))] * 60)
    assert list(controller.prediction.slowdown_by_stage.values()) == pytest.approx([3, 1, 1, 1, 1, 1], rel=0.05)
    assert controller.prediction.overhead_ms == pytest.approx(OVERHEAD_MS)


def test_prediction_includes_overhead():
    assert get_latencies_ms(run_simulation([IDLE] * 100, overhead_ms=25)).max() <= TARGET_MS


@pytest.mark.parametrize("name", ["exact", "without stages"])
def test_stage_that_the_curve_did_not_measure_counts_as_overhead(name):
    """Before `terrain_ms` existed, its time was in the latency but in no stage. The selected points must not change."""
    expected_frames = run_simulation([Load(1.0, 0)] * 30 + [Load(2.0, 0)] * 30, CURVES[name], overhead_ms=10)
    controller = Controller([CURVES[name]], Objective(TARGET_MS, min_accuracy=0))
    loads = [Load(1.0, 0)] * 30 + [Load((2, 2, 2, 2, 2, 2, 1), 0)] * 30
    frames = simulate_frames(controller, loads, create_curve(terrain_ms=8.0), overhead_ms=2)
    assert [frame.point.settings for frame in frames] == [frame.point.settings for frame in expected_frames]
    assert status.get_status_values(controller)["overhead_ms"] == 10
    assert "slowdown_terrain" not in status.get_status_values(controller)


@pytest.mark.parametrize("profiled_terrain_ms", [0.0, 8.0])
def test_target_is_met_while_the_terrain_stage_starts_and_stops(profiled_terrain_ms):
    without_terrain = Load((1, 1, 1, 1, 1, 1, 0))
    loads = ([without_terrain] * 50 + [IDLE] * 50) * 2
    frames = run_simulation(
        loads, create_curve(terrain_ms=profiled_terrain_ms), true_curve=create_curve(terrain_ms=8.0)
    )
    for phase_ms in get_latencies_ms(frames).reshape(4, 50):
        assert phase_ms[2:].max() <= TARGET_MS
        assert np.median(phase_ms) >= 0.8 * TARGET_MS


def test_target_longer_than_the_scan_period_drops_no_scans():
    latency_ms = get_latencies_ms(run_simulation([IDLE] * 200, target_ms=1000, period_ms=40))
    assert np.isfinite(latency_ms[20:]).all()
    assert 25 < np.median(latency_ms) < 40


def test_underestimated_points_are_retried_with_exponential_backoff():
    converged_index = TRUE_CURVE.points.index(run_simulation([IDLE] * 100)[-1].point)
    true_curve = slow_down_points(TRUE_CURVE, TRUE_CURVE.points[converged_index - 3 :], 1.6)
    is_late = get_latencies_ms(run_simulation([IDLE] * 600, true_curve=true_curve)) > TARGET_MS
    assert is_late[:300].any()
    assert is_late[300:].sum() <= 3  # A back-off of constant duration gives 12.


def test_backoff_applies_to_all_points_of_an_underestimated_image_size():
    curve = read_curve(RELEASE_DIRECTORY / "starter_curve.yaml")
    full_size_points = [point for point in curve.points if point.settings.image_ratio == 1]
    target_ms = 1.3 * full_size_points[0].latency_ms
    frames = run_simulation([Load(1.0, 0.05)] * 600, curve, target_ms, slow_down_points(curve, full_size_points, 1.6))
    assert 1 <= (get_latencies_ms(frames) > target_ms).sum() <= 6


def test_unattainable_target_selects_the_fastest_allowed_point():
    controller = create_converged_controller(Objective(3.0, min_accuracy=70))
    assert controller.point == next(point for point in TRUE_CURVE.points if point.accuracy >= 70)
    assert not controller.prediction.is_attainable


def test_target_is_unattainable_while_the_fastest_allowed_point_often_misses():
    fastest_point = next(point for point in TRUE_CURVE.points if point.accuracy >= 70)
    controller = Controller([TRUE_CURVE], Objective(1.03 * fastest_point.latency_ms + OVERHEAD_MS, min_accuracy=70))
    for index, slowdown in enumerate([1, 1, 1, 2] * 10 + [1] * 20):
        controller.observe_frame(create_timing(controller.settings, slowdown), 100.0 * index)
        if index == 39:
            assert "cannot be met" in find_warnings(controller)[0]
    assert controller.prediction.is_attainable


def test_lower_target_applies_before_the_next_frame():
    controller = create_converged_controller()
    controller.set_objective(Objective(25.0))
    assert 17 < controller.point.latency_ms + OVERHEAD_MS <= 25


def test_target_is_met_when_pinned_settings_equal_those_of_another_point():
    max_graph_settings = {"lidar_ratio": 1, "num_knn": 24, "num_knn_post": 8, "max_iterations": 100}
    controller = create_converged_controller()
    controller.set_objective(Objective(TARGET_MS, pin=max_graph_settings))
    frames = simulate_frames(controller, [IDLE] * 100)
    assert get_latencies_ms(frames[5:]).max() <= TARGET_MS
    assert status.get_status_values(controller)["accuracy"] == frames[-1].point.accuracy


def test_rejected_objective_changes_nothing():
    inaccurate_curve = replace(SURROUND_CURVE, points=SURROUND_CURVE.points[:5])
    objective = Objective(TARGET_MS)
    controller = Controller([TRUE_CURVE, inaccurate_curve], objective)
    simulate_frames(controller, [IDLE] * 20)
    settings = controller.settings
    with pytest.raises(UgvsegError, match="best accuracy is"):
        controller.set_objective(Objective(5.0, min_accuracy=99))
    assert controller.settings == settings
    assert controller.objective == objective


def test_unlabelled_frames_and_unknown_settings_are_ignored():
    controller = create_converged_controller()
    settings = controller.settings
    assert controller.observe_frame(create_timing(settings, 10, points_in_view=0), 0) == settings
    assert controller.observe_frame(create_timing(Settings(0.33, 0.77, 5, 5, 55), 10), 100) == settings
    assert controller.observe_frame(create_timing(settings, 10), 400) != settings


def test_reset_clears_the_slowdown_and_retains_the_point():
    controller = create_converged_controller()
    for index in range(2):
        controller.observe_frame(create_timing(controller.settings, 2), 100.0 * index)
    point_under_load = controller.point
    controller.reset_history()
    assert controller.point == point_under_load
    for index in range(5):
        controller.observe_frame(create_timing(controller.settings), 100.0 * index)
    assert controller.prediction.slowdown_by_stage["network"] == pytest.approx(1)
    assert controller.point.latency_ms > 1.3 * point_under_load.latency_ms


@pytest.mark.parametrize("latency_ms", [float("nan"), float("inf"), -1.0])
def test_invalid_times_are_rejected(latency_ms):
    controller = create_converged_controller()
    with pytest.raises(UgvsegError, match="finite"):
        controller.observe_frame(create_timing(controller.settings, latency_ms=latency_ms), 0)


def test_random_loads_reach_but_never_violate_min_accuracy():
    rng = np.random.default_rng(1)
    loads = []
    for _ in range(30):
        for _ in range(rng.integers(1, 20)):
            stage_slowdowns = tuple(rng.lognormal(0, 1.5, 6))
            loads.append(Load(stage_slowdowns, 0.5))
    frames = simulate_frames(Controller([TRUE_CURVE], Objective(TARGET_MS, min_accuracy=60)), loads)
    expected_accuracy = min(point.accuracy for point in TRUE_CURVE.points if point.accuracy >= 60)
    assert min(frame.point.accuracy for frame in frames[1:]) == expected_accuracy
