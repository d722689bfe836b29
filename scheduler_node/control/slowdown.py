"""Estimates each stage's current slowdown relative to the curve, and the error of predictions made from it.

Arrays of times are in milliseconds, with one column for each stage. A frame's residual is its observed time minus its
typical time at the current slowdown.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from scheduler_node.control.fixed_cost_estimator import FixedCostEstimator, FrameSample
from scheduler_node.pareto_front import FloatArray

LONG_WINDOW = 13
SHORT_WINDOW = 3
CHANGE_POINT_THRESHOLD = 2.25
"""In mean errors. If the two windows' medians differ by more, the load has changed, and older frames are discarded."""
ERROR_WEIGHT_AFTER_INCREASE = 0.7
ERROR_WEIGHT_AFTER_DECREASE = 0.2
"""The errors at a change point are mostly the step itself, so they are scaled down. The weight is higher after an
increase, because a new load adds variance that has not been observed yet."""
RESIDUAL_PERSISTENCE = 0.2
RESIDUAL_PERSISTENCE_AFTER_MISS = 0.7
"""A slow frame may be the start of a load, so this fraction of its residual is predicted for the next frame."""
ERROR_WINDOW = 30
ERROR_DECAY = 0.9
INITIAL_LOG_ERROR = 0.1
CURVE_LOG_ERROR = 0.013
"""Added to the observed error, for the curve's own error between adjacent points."""


@dataclass(frozen=True)
class Forecast:
    """Each array has one element for each point."""

    latency_ms: FloatArray
    log_error: FloatArray
    """The mean absolute error of the forecast's logarithm."""


class SlowdownEstimator:
    def __init__(self, min_times_ms: FloatArray) -> None:
        """`min_times_ms` is each stage's minimum time on the curve."""
        self._fixed_cost = FixedCostEstimator(min_times_ms)
        self._slowdown = np.ones_like(min_times_ms)
        self._frames: deque[FrameSample] = deque(maxlen=LONG_WINDOW)
        self._errors: deque[tuple[FloatArray, FloatArray]] = deque(maxlen=ERROR_WINDOW)
        """For each frame: the curve's times, and each stage's prediction error as a fraction of the predicted total."""

    @property
    def has_frames(self) -> bool:
        return bool(self._frames)

    def add_frame(self, curve_ms: FloatArray, observed_ms: FloatArray) -> None:
        frame = FrameSample(curve_ms, observed_ms)
        if self._frames:
            predicted_ms = self._predict_times_ms(curve_ms[None], RESIDUAL_PERSISTENCE)[0]
            self._errors.append((curve_ms, (observed_ms - predicted_ms) / predicted_ms.sum()))
            is_step_up = curve_ms.sum() > self._frames[-1].curve_ms.sum()
            if is_step_up:
                self._fixed_cost.add_step(self._frames[-1], frame)
        self._frames.append(frame)
        self._slowdown = self._compute_median_slowdown(LONG_WINDOW)
        self._detect_change_point(curve_ms)

    def clear_history(self) -> None:
        """Discard the frames. The fixed costs are a property of the machine, and are retained."""
        self._frames.clear()
        self._errors.clear()

    def compute_ratio_statistics(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation of each stage's recent time divided by the curve's."""
        ratios = np.array([frame.observed_ms / frame.curve_ms for frame in self._frames])
        return ratios.mean(axis=0), ratios.std(axis=0)

    def predict_latency(self, curve_ms: FloatArray, after_miss: bool) -> Forecast:
        """`curve_ms` has one row for each point."""
        persistence = RESIDUAL_PERSISTENCE_AFTER_MISS if after_miss else RESIDUAL_PERSISTENCE
        predicted_stage_ms = self._predict_times_ms(curve_ms, persistence)
        return Forecast(predicted_stage_ms.sum(axis=1), self._estimate_log_error(curve_ms))

    def _detect_change_point(self, curve_ms: FloatArray) -> None:
        recent_slowdown = self._compute_median_slowdown(SHORT_WINDOW)
        stage_weights = self._compute_typical_ms(curve_ms)
        log_change = np.log(np.average(recent_slowdown / self._slowdown, weights=stage_weights))
        if abs(log_change) <= CHANGE_POINT_THRESHOLD * self._estimate_log_error(curve_ms[None])[0]:
            return
        self._slowdown = recent_slowdown
        self._frames = deque(list(self._frames)[-SHORT_WINDOW:], LONG_WINDOW)
        for _, relative_errors in list(self._errors)[-SHORT_WINDOW:]:
            relative_errors *= ERROR_WEIGHT_AFTER_INCREASE if log_change > 0 else ERROR_WEIGHT_AFTER_DECREASE

    def _compute_median_slowdown(self, frame_count: int) -> FloatArray:
        curve_ms, observed_ms = np.array(self._frames)[-frame_count:].swapaxes(0, 1)
        return np.asarray(np.median(observed_ms / (curve_ms + self._fixed_cost.offset_ms), axis=0))

    def _compute_typical_ms(self, curve_ms: FloatArray) -> FloatArray:
        return np.asarray((curve_ms + self._fixed_cost.offset_ms) * self._slowdown)

    def _predict_times_ms(self, curve_ms: FloatArray, persistence: float) -> FloatArray:
        last_frame = self._frames[-1]
        residual_ms = last_frame.observed_ms - self._compute_typical_ms(last_frame.curve_ms)
        scaled_residual_ms = residual_ms * self._compute_residual_scale(last_frame.curve_ms, curve_ms)
        return np.asarray(self._compute_typical_ms(curve_ms) + persistence * scaled_residual_ms)

    def _estimate_log_error(self, curve_ms: FloatArray) -> FloatArray:
        """Scale the recent errors to each row of `curve_ms`. Whole frames preserve the correlation between stages."""
        log_errors = np.full((1, len(curve_ms)), INITIAL_LOG_ERROR)
        if self._errors:
            past_curve_ms, relative_errors = np.array(self._errors).swapaxes(0, 1)
            errors_ms = relative_errors * self._compute_typical_ms(past_curve_ms).sum(axis=1, keepdims=True)
            scales = self._compute_residual_scale(past_curve_ms[:, None], curve_ms)
            scaled_errors_ms = np.einsum("fs,fps->fp", errors_ms, scales)  # Frames, points and stages.
            # Clipping limits the influence of one stall to that of a frame that took twice its typical time.
            error_factors = np.clip(1 + scaled_errors_ms / self._compute_typical_ms(curve_ms).sum(axis=1), 0.5, 2)
            log_errors = np.vstack([log_errors, np.abs(np.log(error_factors))])
        weights = ERROR_DECAY ** np.arange(len(log_errors))[::-1]
        return np.asarray(CURVE_LOG_ERROR + np.average(log_errors, axis=0, weights=weights))

    def _compute_residual_scale(self, source_ms: FloatArray, destination_ms: FloatArray) -> FloatArray:
        """A residual shrinks linearly with the work, as under a constant load, but grows with its square root, as
        random delays do: a delay of 4 ms in a stage of 0.2 ms does not imply a slowdown of 20."""
        offset_ms = self._fixed_cost.offset_ms
        work_ratio = (destination_ms + offset_ms) / (source_ms + offset_ms)
        return np.asarray(np.minimum(work_ratio, np.sqrt(work_ratio)))
