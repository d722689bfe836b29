"""A curve point's utility, and the penalty for missing the latency target. Both are in units of log latency."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from scheduler_node.control.slowdown import Forecast
from scheduler_node.pareto_front import FloatArray

DEGREES_OF_FREEDOM = 4
"""Degrees of freedom of the Student's t distribution that models the heavy tail of frame times."""
TARGET_MISS_RATE = 0.011
BASE_PENALTY = 6.0
PENALTY_GROWTH = 1.65
"""The penalty is multiplied by this factor for each miss in excess of `TARGET_MISS_RATE`."""
MIN_EXCESS_MISSES = -1.5
MAX_EXCESS_MISSES = 9.0
"""Anti-windup limits, so that neither a long idle period nor a long overload has a lasting effect."""
LATENCY_WEIGHT = 0.2
"""Weight of log latency in the utility. It favours slower points where the curve's accuracies are nearly equal."""


class DeadlinePenalty:
    """Increases with each miss and decays with each frame.

    The miss rate therefore converges to `TARGET_MISS_RATE` for any noise distribution.
    """

    def __init__(self) -> None:
        self._excess_misses = 0.0

    def add_frame(self, is_late: bool) -> None:
        excess_misses = self._excess_misses + is_late - TARGET_MISS_RATE
        self._excess_misses = min(max(excess_misses, MIN_EXCESS_MISSES), MAX_EXCESS_MISSES)

    @property
    def value(self) -> float:
        return BASE_PENALTY * math.pow(PENALTY_GROWTH, self._excess_misses)


def compute_miss_probability(forecast: Forecast, target_ms: float) -> FloatArray:
    t_statistic = np.log(forecast.latency_ms / target_ms) / forecast.log_error
    return np.asarray(stdtr(DEGREES_OF_FREEDOM, t_statistic))


def compute_utility(latency_ms: FloatArray, accuracies: Sequence[float]) -> FloatArray:
    """`accuracies` must increase.

    They are scaled to the range of log latency, so that the penalty is independent of `accuracy_measure`.
    """
    log_latency = np.log(latency_ms / latency_ms.min())
    scaled_accuracy = np.interp(accuracies, (accuracies[0], accuracies[-1]), (0, log_latency.max()))
    # Sorting makes the utility increase with accuracy even where a more accurate point has a lower latency.
    sorted_log_latency = np.sort(log_latency)
    return np.asarray(LATENCY_WEIGHT * sorted_log_latency + (1 - LATENCY_WEIGHT) * scaled_accuracy)
