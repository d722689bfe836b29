"""Estimates the offset that adapts a curve's stage times to this machine, independently of any slowdown.

A stage's time is a fixed cost plus a cost per unit of work, and their ratio depends on the machine: a GPU's curve is
much flatter than a CPU's. Adding one offset to all the times of a stage converts one ratio to the other.
Arrays of times are in milliseconds, with one column for each stage.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from scheduler_node.pareto_front import FloatArray

STEP_WINDOW = 40
FIXED_COST_FACTORS = 2.0 ** np.arange(-5, 7.1, 0.25)
"""The candidate ratios of this machine's fixed cost to the curve's."""
REGULARIZATION_WEIGHT = 0.15
"""The weight of |log factor| against the errors in log time. It prevents fitting noise."""


class FrameSample(NamedTuple):
    """One frame's stage times, as the curve gives them and as measured."""

    curve_ms: FloatArray
    observed_ms: FloatArray


class FixedCostEstimator:
    """Uses the frames immediately before and after each step up, which nearly always run under the same load."""

    def __init__(self, min_times_ms: FloatArray) -> None:
        """`min_times_ms` is each stage's minimum time on the curve, which is taken as the curve's fixed cost."""
        self._candidate_offsets_ms = np.outer(FIXED_COST_FACTORS - 1, min_times_ms)
        self._errors: deque[FloatArray] = deque(maxlen=STEP_WINDOW)
        self.offset_ms: FloatArray = np.zeros_like(min_times_ms)

    def add_step(self, before: FrameSample, after: FrameSample) -> None:
        """The loss is the absolute error, which is robust to a step that coincides with a change of load."""
        offsets_ms = self._candidate_offsets_ms
        predicted_ratios = (after.curve_ms + offsets_ms) / (before.curve_ms + offsets_ms)
        self._errors.append(np.abs(np.log(predicted_ratios * before.observed_ms / after.observed_ms)))
        loss = np.sum(self._errors, axis=0) + REGULARIZATION_WEIGHT * np.abs(np.log(FIXED_COST_FACTORS))[:, None]
        self.offset_ms = np.take_along_axis(offsets_ms, loss.argmin(axis=0)[None], axis=0)[0]
