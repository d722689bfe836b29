"""The diffusion step, `Y <- W Y + S`.

Scores have the layout (groups, points, LANES), so one group of a point's classes fills one aligned vector and an edge
costs one multiply-add. Classes are independent, so each thread runs all steps of one group with no synchronization.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg import simd

LANES = 8
CACHE_LINE_BYTES = 64

Floats = NDArray[np.float32]


def allocate_scores(group_count: int, point_count: int) -> Floats:
    """Zeros that are aligned to a cache line, so that no vector spans two lines."""
    item_size = np.dtype(np.float32).itemsize
    size = group_count * point_count * LANES
    buffer = np.zeros(size + CACHE_LINE_BYTES // item_size, np.float32)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // item_size
    return buffer[offset : offset + size].reshape(group_count, point_count, LANES)


@njit(cache=True, nogil=True)
def run_diffusion(
    neighbours: NDArray[np.int32], weights: Floats, sources: Floats, scores: Floats, scratch: Floats, step_sizes: Floats
) -> None:
    """Update one group's `scores` in place. Row i of `weights` applies to the first entries of `neighbours[i]`."""
    input_scores = scores
    output_scores = scratch
    for step_size in step_sizes:
        _run_step(neighbours, weights, sources, input_scores, output_scores, step_size)
        input_scores, output_scores = output_scores, input_scores
    if len(step_sizes) % 2:
        for offset in range(0, scores.size, LANES):  # A slice assignment would take Numba seconds to compile.
            simd.store(scores, offset, simd.load(scratch, offset, LANES))


@njit(cache=True, nogil=True)
def _run_step(
    neighbours: NDArray[np.int32], weights: Floats, sources: Floats, scores: Floats, result: Floats, step_size: float
) -> None:
    """Two accumulators halve the chain of dependent additions. Unsigned indices skip Numba's negative-index check."""
    edge_count = weights.shape[1]
    for i in range(len(weights)):
        index = neighbours[i]
        weight = weights[i]
        own_scores = simd.load(scores, LANES * i, LANES)
        sum_a = simd.load(sources, LANES * i, LANES)
        sum_b = weight[0] * own_scores
        edge = np.uint64(1)
        for _ in range((edge_count - 1) // 4):
            sum_a = sum_a + weight[edge] * simd.load(scores, LANES * index[edge], LANES)
            sum_b = sum_b + weight[edge + np.uint64(1)] * simd.load(scores, LANES * index[edge + np.uint64(1)], LANES)
            sum_a = sum_a + weight[edge + np.uint64(2)] * simd.load(scores, LANES * index[edge + np.uint64(2)], LANES)
            sum_b = sum_b + weight[edge + np.uint64(3)] * simd.load(scores, LANES * index[edge + np.uint64(3)], LANES)
            edge += np.uint64(4)
        for tail_edge in range(edge, np.uint64(edge_count)):
            sum_a = sum_a + weight[tail_edge] * simd.load(scores, LANES * index[tail_edge], LANES)
        simd.store(result, LANES * i, step_size * (sum_a + sum_b) + (np.float32(1) - step_size) * own_scores)
