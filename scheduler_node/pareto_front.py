"""The Pareto front of latency and accuracy, over candidates that are passed as two parallel arrays."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]


def find_pareto_front(latency_ms: ArrayLike, accuracy: ArrayLike) -> NDArray[np.intp]:
    """Return the indices, fastest first, of the candidates that are the most accurate within some latency limit.

    The paper evaluates 100,000 limits. A running maximum gives the result for every limit in one pass.
    """
    accuracy = np.asarray(accuracy, float)
    order = np.lexsort((-accuracy, np.asarray(latency_ms)))
    running_maximum = np.maximum.accumulate(accuracy[order])
    return order[np.diff(running_maximum, prepend=-np.inf) > 0]


def compute_best_accuracy(limits_ms: FloatArray, latency_ms: FloatArray, accuracy: FloatArray) -> FloatArray:
    """Return the best accuracy within each limit. A limit below every latency gets the fastest candidate's accuracy."""
    front = find_pareto_front(latency_ms, accuracy)
    front_indices = np.searchsorted(latency_ms[front], limits_ms, side="right") - 1
    return accuracy[front][np.maximum(front_indices, 0)]


def prune_pareto_front(latency_ms: FloatArray, accuracy: FloatArray, max_count: int) -> list[int]:
    """Return at most `max_count` indices of the front, and always its two ends.

    Each step removes the point whose removal causes the smallest worst-case loss of accuracy.
    """
    front = find_pareto_front(latency_ms, accuracy)
    front_accuracy = accuracy[front]
    remaining = np.arange(len(front))
    while len(remaining) > max(max_count, 2):
        # After a removal, the previous remaining point covers every limit up to the next remaining point.
        loss = front_accuracy[remaining[2:] - 1] - front_accuracy[remaining[:-2]]
        remaining = np.delete(remaining, 1 + loss.argmin())
    return [int(index) for index in front[remaining]]
