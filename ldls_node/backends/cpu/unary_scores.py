"""Each point's unary scores: the camera network's logits at its pixels, the score tables, and the priors.

A point's scores are a row of whole vectors. `lane_bias` is 0 for a class that a point can have. For the other classes
and the padding it is a large negative number, so that they are never the maximum.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.backends.cpu.diffusion import LANES
from ldls_node.constants import MIN_SCORE
from ugvseg import simd

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]


@njit(cache=True, nogil=True, error_model="numpy")
def add_pixel_scores(
    start: int,
    stop: int,
    logits: Floats,
    logits_shape: tuple[int, int, int],
    image_size: tuple[int, int],
    uv: Floats,
    rows: Indices,
    weights: Floats,
    window_radius: int,
    temperature: float,
    lane_bias: Floats,
    unary_scores: Floats,
) -> None:
    """Add `weights` times each window pixel's softmax, or its argmax at `temperature` 0, to `unary_scores[rows]`.

    `logits` is the flattened map of `logits_shape`, followed by LANES elements of padding. It is interpolated
    bilinearly at these pixels only, which is much cheaper than upsampling it to `image_size`.
    """
    map_height, map_width, class_count = logits_shape
    height, width = image_size
    lane_count = len(lane_bias)
    scale_y = np.float32(map_height / height)
    scale_x = np.float32(map_width / width)
    inverse_temperature = np.float32(1 / temperature)
    half = np.float32(0.5)
    pixel_scores = np.empty(lane_count, np.float32)
    for i in range(start, stop):
        row = int(uv[i, 1] + half)
        column = int(uv[i, 0] + half)
        output_offset = lane_count * rows[i]
        for v in range(max(0, row - window_radius), min(height, row + window_radius + 1)):
            y = min(max((np.float32(v) + half) * scale_y - half, np.float32(0)), np.float32(map_height - 1))
            y_fraction = y - np.float32(int(y))
            y_stride = class_count * map_width * (int(y) < map_height - 1)
            for u in range(max(0, column - window_radius), min(width, column + window_radius + 1)):
                x = min(max((np.float32(u) + half) * scale_x - half, np.float32(0)), np.float32(map_width - 1))
                x_fraction = x - np.float32(int(x))
                x_stride = class_count * (int(x) < map_width - 1)
                corner = class_count * (int(y) * map_width + int(x))

                lane_maxima = simd.splat(-np.inf, LANES)
                for lane in range(0, lane_count, LANES):
                    top = simd.load(logits, corner + lane, LANES)
                    bottom = simd.load(logits, corner + y_stride + lane, LANES)
                    top = top + x_fraction * (simd.load(logits, corner + x_stride + lane, LANES) - top)
                    bottom_right = simd.load(logits, corner + y_stride + x_stride + lane, LANES)
                    bottom = bottom + x_fraction * (bottom_right - bottom)
                    pixel_logits = top + y_fraction * (bottom - top) + simd.load(lane_bias, lane, LANES)
                    simd.store(pixel_scores, lane, pixel_logits)
                    lane_maxima = simd.maximum(lane_maxima, pixel_logits)
                max_logit = simd.reduce_max(lane_maxima)
                if temperature == 0:
                    unary_scores[rows[i], find_maximum_lane(pixel_scores, max_logit)] += weights[i]
                    continue

                lane_sums = simd.splat(0, LANES)
                for lane in range(0, lane_count, LANES):
                    exponents = (simd.load(pixel_scores, lane, LANES) - max_logit) * inverse_temperature
                    odds = simd.exp(simd.maximum(exponents, -40))
                    simd.store(pixel_scores, lane, odds)
                    lane_sums = lane_sums + odds
                scale = weights[i] / simd.reduce_sum(lane_sums)
                for lane in range(0, lane_count, LANES):
                    total = simd.load(unary_scores, output_offset + lane, LANES)
                    total = total + scale * simd.load(pixel_scores, lane, LANES)
                    simd.store(unary_scores, output_offset + lane, total)


@njit(cache=True, nogil=True)
def add_table_scores(
    start: int,
    stop: int,
    scan_indices: Indices,
    point_rows: Indices,
    table_scores: Floats,
    weight: float,
    unary_scores: Floats,
) -> None:
    """Add `weight` times each point's row of a `ScoreTable`. `table_scores` is padded to whole vectors."""
    lane_count = unary_scores.shape[1]
    for i in range(start, stop):
        table_row = point_rows[scan_indices[i]]
        if table_row >= 0:
            for lane in range(0, lane_count, LANES):
                offset = lane_count * i + lane
                weighted_scores = np.float32(weight) * simd.load(table_scores, lane_count * table_row + lane, LANES)
                simd.store(unary_scores, offset, simd.load(unary_scores, offset, LANES) + weighted_scores)


@njit(cache=True, nogil=True, error_model="numpy")
def read_observations(unary_scores: Floats, min_weight: float) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The `labels` and `percent` of `Observations`."""
    lane_count = unary_scores.shape[1]
    labels = np.zeros(len(unary_scores), np.uint8)
    percent = np.zeros(len(unary_scores), np.uint8)
    for i in range(len(unary_scores)):
        lane_maxima = lane_sums = simd.splat(0, LANES)
        for lane in range(0, lane_count, LANES):
            scores = simd.load(unary_scores, lane_count * i + lane, LANES)
            lane_maxima = simd.maximum(lane_maxima, scores)
            lane_sums = lane_sums + scores
        weight = simd.reduce_sum(lane_sums)
        if weight > 0:
            max_score = simd.reduce_max(lane_maxima)
            labels[i] = find_maximum_lane(unary_scores[i], max_score) + 1
            percent[i] = int(100 * (max_score / weight)) if weight >= min_weight else 0
    return labels, percent


@njit(cache=True, nogil=True)
def find_maximum_lane(scores: Floats, maximum: float) -> int:
    """The index of the first element of `scores` that equals `maximum`."""
    for lane in range(0, len(scores), LANES):
        bits = simd.mask_less_equal(maximum, simd.load(scores, lane, LANES))
        if bits:
            return int(lane + simd.count_trailing_zeros(bits))
    return 0


@njit(cache=True, nogil=True, error_model="numpy")
def apply_priors(
    unary_scores: Floats,
    ground_probability: Floats,
    is_ground_lane: Floats,
    ground_prior: float,
    balance: float,
    frequency_offset: float,
) -> Floats:
    """Apply the class balancing and the ground prior in place. Each row's sum is preserved, and returned."""
    lane_count = unary_scores.shape[1]
    class_totals = np.zeros(lane_count)
    for i in range(len(unary_scores)):
        for lane in range(lane_count):
            class_totals[lane] += unary_scores[i, lane]
    class_weights = ((class_totals / class_totals.sum() + frequency_offset) ** -balance).astype(np.float32)

    row_sums = np.empty(len(unary_scores), np.float32)
    for i in range(len(unary_scores)):
        ground_odds = math.exp(np.float32(ground_prior * (2 * ground_probability[i] - 1)))
        original_sums = weighted_sums = simd.splat(0, LANES)
        for lane in range(0, lane_count, LANES):
            scores = simd.load(unary_scores, lane_count * i + lane, LANES)
            is_ground = simd.load(is_ground_lane, lane, LANES)
            balanced_scores = scores * simd.load(class_weights, lane, LANES)
            weighted_scores = balanced_scores * (ground_odds * is_ground + (1 - is_ground))
            simd.store(unary_scores, lane_count * i + lane, weighted_scores)
            original_sums = original_sums + scores
            weighted_sums = weighted_sums + weighted_scores
        row_sums[i] = simd.reduce_sum(original_sums)
        scale = row_sums[i] / simd.reduce_sum(weighted_sums)
        for lane in range(0, lane_count, LANES):
            offset = lane_count * i + lane
            simd.store(unary_scores, offset, scale * simd.load(unary_scores, offset, LANES) + MIN_SCORE)
    return row_sums
