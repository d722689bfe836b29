"""Selects the settings for the next frame from the timings of recent frames.

It moves to a faster point immediately, and to a slower point in limited steps.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from ldls_node.settings import Settings, get_scheduled_values
from ldls_node.timing import FrameTiming
from scheduler_node.control.deadline_penalty import DeadlinePenalty, compute_miss_probability, compute_utility
from scheduler_node.control.objective import Objective, compute_task_accuracies, select_allowed_points
from scheduler_node.control.slowdown import SlowdownEstimator
from scheduler_node.curve import Curve, Point, select_curve, sum_stage_times_ms
from scheduler_node.pareto_front import FloatArray
from ugvseg.errors import UgvsegError

MAX_HYSTERESIS = 0.05
"""The gain in net utility that a switch requires, so that noise does not cause oscillation."""
HYSTERESIS_PER_PENALTY = 10
"""The hysteresis is at most this multiple of the expected penalty, so it tends to 0 when a miss is improbable."""
MIN_FRAMES_BEFORE_STEP_UP = 2
MAX_STEP_UP_RATIO = 1.5
"""Limits the growth in latency of one step, because the slowdown estimate is valid only near the observed points."""
TRIAL_FRAMES = 3
"""A miss within this many frames of a step up starts a back-off."""
INITIAL_BACKOFF_FRAMES = 15
BACKOFF_GROWTH = 4
MAX_BACKOFF_FRAMES = 4000
MAX_UTILIZATION = 0.9
"""A fraction of the scan period. Above it, scans queue and are dropped, whatever the latency target."""
ARRIVAL_WINDOW = 24
ARRIVAL_SPAN = 4
MISS_WINDOW = 20
UNATTAINABLE_MISS_COUNT = 3
UNATTAINABLE_MISS_PROBABILITY = 0.02
"""The target is unattainable if `MISS_WINDOW` has that many misses and every point exceeds this probability."""
NOMINAL_OVERHEAD_MS = 1.0
"""The expected time of one extra stage: decoding, publishing, and every stage that the curve did not measure."""
MIN_STAGE_MS = 0.01


@dataclass(frozen=True)
class Prediction:
    """The controller's estimates for the current point."""

    latency_ms: float
    miss_probability: float
    is_attainable: bool
    """False if even the fastest allowed point often misses the target, or takes longer than the scan period."""
    slowdown_by_stage: dict[str, float]
    deviation_by_stage: dict[str, float]
    overhead_ms: float


@dataclass(frozen=True)
class _Backoff:
    """After a step up misses the target, predictions for that point and all slower points are temporarily inflated.

    Either a load began at that moment, or the curve underestimates the point. The duration is initially short, for
    the first case, and grows with each repeated miss, for the second. Points with the same `image_ratio` have most
    of their time in common, and therefore most of their error, so a miss at any of them counts as a repeat.
    """

    image_ratio: float
    min_latency_ms: float
    latency_factor: float
    duration_frames: int
    end_frame: int


class Controller:
    """Selects the point with the greatest utility minus its expected deadline penalty."""

    # `_activate_curve` sets these, and replaces them whenever `surround` changes.
    curve: Curve
    _points: list[Point]
    _slowdown: SlowdownEstimator

    def __init__(self, curves: Sequence[Curve], objective: Objective) -> None:
        """`curves` has one curve for each value of `surround`, or one curve for both."""
        self._curves = curves
        self.objective = objective
        self.surround = curves[0].surround
        self._frame_count = 0
        self._activate_curve()

    @property
    def point(self) -> Point:
        return self._points[self._point_index]

    @property
    def settings(self) -> Settings:
        return self.point.settings

    def validate_objective(self, objective: Objective) -> None:
        """Raise unless `objective` is valid for every curve, because `surround` may change at any frame."""
        for curve in self._curves:
            select_allowed_points(curve, objective)

    def set_objective(self, objective: Objective) -> None:
        """Apply `objective` immediately. If it is invalid, raise and retain the previous one."""
        self.validate_objective(objective)
        points = select_allowed_points(self.curve, objective)
        # There are no measurements before the first frame, so start at the fastest point.
        current_latency_ms = self.point.latency_ms if self._points else 0.0
        if self.objective.pin and objective.pin != self.objective.pin:
            # Pinned settings are not on the curve, so their slowdowns do not apply to other points.
            self.reset_history()
        if objective.target_latency_ms != self.objective.target_latency_ms:
            self._penalty = DeadlinePenalty()
        self.objective = objective
        self._points = points
        self._allowed_points_by_settings = {point.settings: point for point in points}
        self._curve_times_ms = np.array([self._get_curve_times_ms(point) for point in points])
        self._curve_latencies_ms = np.array([point.latency_ms for point in points])
        self._task_accuracies = compute_task_accuracies(self.curve, objective, points)
        nearest_index = int(np.searchsorted(self._curve_latencies_ms, current_latency_ms, side="right")) - 1
        self._set_point(max(0, nearest_index))
        if self._slowdown.has_frames:
            self._select_point(backlog_ms=0.0)

    def reset_history(self) -> None:
        """Clear the history, as after a backward time jump. The machine is unchanged, so retain the current point."""
        self._slowdown.clear_history()
        self._penalty = DeadlinePenalty()
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=ARRIVAL_WINDOW)
        self._scan_period_ms = math.inf
        self._misses: deque[bool] = deque(maxlen=MISS_WINDOW)
        self._backoff: _Backoff | None = None
        self._step_up_prediction_ms: float | None = None
        self.prediction: Prediction | None = None

    def observe_frame(self, timing: FrameTiming, now_ms: float) -> Settings:
        """Add a frame that ended at `now_ms`, on a monotonic clock, and return the settings for the next frame.

        A frame is attributed to the settings that it ran with, which lag the selection when frames queue.
        """
        _validate_timing(timing)
        node_has_restarted = bool(self._arrivals) and timing.dropped < self._arrivals[-1][1]
        if node_has_restarted:
            self.reset_history()  # It may now run on another device.
        if timing.surround != self.surround:
            self.surround = timing.surround
            self._activate_curve()
        self._update_scan_period(now_ms - timing.latency_ms, timing.dropped)
        frame_settings = Settings().replace_values(get_scheduled_values(timing.settings))
        frame_point = self._find_point(frame_settings)
        if frame_point is None or timing.points_in_view == 0:
            return self.settings
        processing_ms = timing.latency_ms - timing.queue_ms
        self._slowdown.add_frame(self._get_curve_times_ms(frame_point), self._get_observed_times_ms(timing))
        self._frame_count += 1
        self._record_deadline(frame_point, timing.latency_ms)
        if frame_settings == self.settings:
            self._frames_at_point += 1
            self._update_backoff(processing_ms)
        self._select_point(backlog_ms=max(0.0, timing.latency_ms - self._scan_period_ms))
        return self.settings

    def _activate_curve(self) -> None:
        """Switch to the curve for `self.surround`, discarding the estimates, which do not transfer between modes."""
        self.curve = select_curve(self.surround, self._curves)
        self._curve_points_by_settings = {point.settings: point for point in self.curve.all_points}
        self._has_stage_fractions = all(point.stage_fractions for point in self.curve.all_points)
        self._points = []
        curve_times_ms = np.stack([self._get_curve_times_ms(point) for point in self.curve.all_points])
        self._slowdown = SlowdownEstimator(curve_times_ms.min(axis=0))
        self.reset_history()
        self.set_objective(self.objective)

    def _find_point(self, settings: Settings) -> Point | None:
        """A pinned point may have the settings of another curve point. Predictions use the former, so prefer it."""
        return self._allowed_points_by_settings.get(settings) or self._curve_points_by_settings.get(settings)

    def _record_deadline(self, frame_point: Point, latency_ms: float) -> None:
        is_late = latency_ms > self.objective.target_latency_ms
        # Consecutive deadline misses at the fastest point do not increase the penalty.
        is_overloaded = frame_point is self._points[0] and bool(self._misses) and self._misses[-1]
        self._penalty.add_frame(is_late and not is_overloaded)
        self._misses.append(is_late)

    def _select_point(self, backlog_ms: float) -> None:
        current_index = self._point_index
        forecast = self._slowdown.predict_latency(self._curve_times_ms, after_miss=self._misses[-1])
        latency_ms = forecast.latency_ms
        inflated_forecast = replace(forecast, latency_ms=self._get_backoff_factors() * latency_ms + backlog_ms)
        miss_probability = compute_miss_probability(inflated_forecast, self.objective.target_latency_ms)

        is_feasible = (miss_probability < 0.5) & (latency_ms <= MAX_UTILIZATION * self._scan_period_ms)
        is_reachable = latency_ms <= MAX_STEP_UP_RATIO * latency_ms[current_index]
        is_reachable[: current_index + 2] = True
        is_reachable[current_index + 1 :] &= self._frames_at_point >= MIN_FRAMES_BEFORE_STEP_UP

        expected_penalty = self._penalty.value * miss_probability
        utility = compute_utility(latency_ms, self._task_accuracies)
        net_utility = np.where(is_feasible & is_reachable, utility - expected_penalty, -np.inf)
        has_candidate = np.isfinite(net_utility).any()
        best_index = int(net_utility.argmax() if has_candidate else latency_ms.argmin())
        larger_penalty = max(expected_penalty[best_index], expected_penalty[current_index])
        hysteresis = min(MAX_HYSTERESIS, HYSTERESIS_PER_PENALTY * larger_penalty)
        if best_index != current_index and net_utility[best_index] >= net_utility[current_index] + hysteresis:
            self._set_point(best_index)
            if best_index > current_index:
                self._step_up_prediction_ms = float(latency_ms[best_index])
        self._update_prediction(latency_ms, miss_probability)

    def _set_point(self, index: int) -> None:
        self._point_index = index
        self._frames_at_point = 0
        self._step_up_prediction_ms = None

    def _update_prediction(self, latency_ms: FloatArray, miss_probability: FloatArray) -> None:
        stages = self.curve.stages if self._has_stage_fractions else ("all",)
        means, deviations = self._slowdown.compute_ratio_statistics()
        is_fast_enough = bool(latency_ms.min() <= min(self.objective.target_latency_ms, self._scan_period_ms))
        misses_often = sum(self._misses) >= UNATTAINABLE_MISS_COUNT
        has_reliable_point = bool(miss_probability.min() <= UNATTAINABLE_MISS_PROBABILITY)
        self.prediction = Prediction(
            latency_ms=float(latency_ms[self._point_index]),
            miss_probability=float(miss_probability[self._point_index]),
            is_attainable=is_fast_enough and (has_reliable_point or not misses_often),
            slowdown_by_stage=dict(zip(stages, means[:-1].tolist(), strict=True)),
            deviation_by_stage=dict(zip(stages, deviations[:-1].tolist(), strict=True)),
            overhead_ms=float(means[-1]) * NOMINAL_OVERHEAD_MS,
        )

    def _get_backoff_factors(self) -> FloatArray:
        factors = np.ones(len(self._points))
        if self._backoff and self._frame_count < self._backoff.end_frame:
            factors[self._curve_latencies_ms >= self._backoff.min_latency_ms] = self._backoff.latency_factor
        return factors

    def _update_backoff(self, processing_ms: float) -> None:
        if self._step_up_prediction_ms is None or self._frames_at_point > TRIAL_FRAMES:
            return
        if processing_ms > self.objective.target_latency_ms:
            self._start_backoff(latency_factor=processing_ms / self._step_up_prediction_ms)
            return
        is_trial_complete = self._frames_at_point == TRIAL_FRAMES
        if is_trial_complete and self._backoff and self.point.latency_ms >= self._backoff.min_latency_ms:
            self._backoff = None

    def _start_backoff(self, latency_factor: float) -> None:
        image_ratio = self.settings.image_ratio
        min_latency_ms = self.point.latency_ms
        duration_frames = INITIAL_BACKOFF_FRAMES
        if self._backoff and self._backoff.image_ratio == image_ratio:
            min_latency_ms = min(min_latency_ms, self._backoff.min_latency_ms)
            duration_frames = min(BACKOFF_GROWTH * self._backoff.duration_frames, MAX_BACKOFF_FRAMES)
        end_frame = self._frame_count + duration_frames
        self._backoff = _Backoff(image_ratio, min_latency_ms, latency_factor, duration_frames, end_frame)

    def _update_scan_period(self, arrival_ms: float, dropped_count: int) -> None:
        """Dropped scans are included. Averaging over `ARRIVAL_SPAN` smooths bursts, and the median rejects pauses."""
        self._arrivals.append((arrival_ms, dropped_count))
        if len(self._arrivals) <= ARRIVAL_SPAN:
            return
        arrivals = np.array(self._arrivals)
        elapsed_ms, dropped_counts = (arrivals[ARRIVAL_SPAN:] - arrivals[:-ARRIVAL_SPAN]).T
        self._scan_period_ms = max(float(np.median(elapsed_ms / (ARRIVAL_SPAN + dropped_counts))), MIN_STAGE_MS)

    def _get_curve_times_ms(self, point: Point) -> FloatArray:
        """Return a column for each of the curve's stages (or one for all of them), then one for the overhead."""
        if self._has_stage_fractions:
            times_by_stage_ms = point.compute_stage_times_ms()
            times_ms = [times_by_stage_ms[stage] for stage in self.curve.stages]
        else:
            times_ms = [point.latency_ms]
        return np.append(np.maximum(times_ms, MIN_STAGE_MS), NOMINAL_OVERHEAD_MS)

    def _get_observed_times_ms(self, timing: FrameTiming) -> FloatArray:
        """Return the frame's times in the columns of `_get_curve_times_ms`."""
        if self._has_stage_fractions:
            times_ms = [sum_stage_times_ms(timing.stages, [stage]) for stage in self.curve.stages]
        else:
            times_ms = [sum_stage_times_ms(timing.stages, self.curve.stages)]
        overhead_ms = timing.latency_ms - timing.queue_ms - sum(times_ms)
        return np.asarray(np.maximum([*times_ms, overhead_ms], MIN_STAGE_MS))


def _validate_timing(timing: FrameTiming) -> None:
    times_ms = (*astuple(timing.stages), timing.latency_ms, timing.queue_ms)
    if not all(0 <= time_ms < 1e9 for time_ms in times_ms):
        raise UgvsegError(f"a frame's times must be finite and not negative, but it reports {timing}")
