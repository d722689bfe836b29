"""Runs the controller against a simulated machine, in simulated time, without ROS or a neural network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ldls_node.result import StageTimes
from ldls_node.timing import FrameTiming
from scheduler_node.control.controller import Controller
from scheduler_node.control.objective import Objective
from scheduler_node.curve import Curve, Point, read_curve


@dataclass(frozen=True)
class Load:
    """The effect of other processes on one frame."""

    slowdown: float | tuple[float, ...] = 1.0
    """One factor for all stages, or one for each of the true curve's `stages`."""
    log_deviation: float = 0.03
    """The standard deviation of the logarithm of each stage's time."""


@dataclass(frozen=True)
class SimulatedFrame:
    point: Point
    load: Load
    latency_ms: float | None
    """None if the scan was dropped."""


def simulate_frames(
    controller: Controller,
    loads: Sequence[Load],
    true_curve: Curve | None = None,
    period_ms: float = 100.0,
    overhead_ms: float = 2.0,
    seed: int = 0,
) -> list[SimulatedFrame]:
    """Send one scan for each of `loads` to a node with the times of `true_curve`, by default the controller's curve.

    As in `ldls_node`, the queue holds one scan, and new settings apply only to frames that start afterwards.
    """
    true_curve = true_curve or controller.curve
    points_by_settings = {point.settings: point for point in true_curve.all_points}
    rng = np.random.default_rng(seed)
    frames: list[SimulatedFrame] = []
    busy_until_ms = -1.0
    dropped_count = 0
    previous_settings = next_settings = controller.settings
    for index, load in enumerate(loads):
        arrival_ms = index * period_ms
        queue_ms = max(0.0, busy_until_ms - arrival_ms)
        settings = previous_settings if queue_ms else next_settings
        point = points_by_settings[settings]
        if queue_ms >= period_ms:
            dropped_count += 1
            frames.append(SimulatedFrame(point, load, None))
            continue
        stage_times = _sample_stage_times(point, true_curve.stages, load, rng)
        latency_ms = queue_ms + stage_times.total_ms + overhead_ms
        busy_until_ms = arrival_ms + latency_ms
        timing = FrameTiming(
            settings,
            stage_times,
            latency_ms=latency_ms,
            queue_ms=queue_ms,
            age_ms=latency_ms,
            points_in_view=1,
            dropped=dropped_count,
            surround=true_curve.surround,
        )
        previous_settings = next_settings
        next_settings = controller.observe_frame(timing, busy_until_ms)
        frames.append(SimulatedFrame(point, load, latency_ms))
    return frames


def simulate_load_step() -> tuple[float, list[SimulatedFrame]]:
    """Return the target, and 300 frames on the default curve, of which the middle 100 have a slowdown of 2."""
    curve = read_curve()
    max_latency_ms = max(point.latency_ms for point in curve.points)
    target_ms = float(round(0.8 * max_latency_ms))
    loads = [Load()] * 100 + [Load(2.0, 0.12)] * 100 + [Load()] * 100
    return target_ms, simulate_frames(Controller([curve], Objective(target_ms)), loads)


def _sample_stage_times(point: Point, stages: Sequence[str], load: Load, rng: np.random.Generator) -> StageTimes:
    """A point without `stage_fractions` divides its latency equally among `stages`."""
    fractions = np.array([point.stage_fractions.get(stage, 1.0) for stage in stages])
    noise = rng.lognormal(0, load.log_deviation, len(stages))
    times_ms = point.latency_ms * fractions / fractions.sum() * np.asarray(load.slowdown) * noise
    return StageTimes(**{f"{stage}_ms": float(time_ms) for stage, time_ms in zip(stages, times_ms, strict=True)})
