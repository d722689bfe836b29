"""The split into A and B, the graph's edge weights, and the conversion of diffused scores to labels.

A surfel is 8 floats, half a cache line: x, y, z, the ground probability, the normal's x, y and z, and padding.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.backends.cpu.diffusion import LANES
from ldls_node.backends.cpu.kd_tree import LEAF_SIZE
from ldls_node.backends.cpu.unary_scores import find_maximum_lane
from ldls_node.constants import MAX_EXPONENT
from ugvseg import simd

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
NORMAL_SQUARINGS = 5
"""The number of matrix squarings in the power iteration that finds a normal."""


class EdgeConstants(NamedTuple):
    """The fields of `Constants` with these names, in a type that Numba accepts."""

    sigma_m: float
    ground_edge: float
    plane_edge: float
    inflow_growth: float


@njit(cache=True, nogil=True)
def select_subset_a(scan_indices: Indices, lidar_ratio: float, seed: int) -> NDArray[np.bool_]:
    """The random split. It hashes each scan index, so it is identical on every device and in every run."""
    is_in_a = np.empty(len(scan_indices), np.bool_)
    for i in range(len(scan_indices)):
        bits = (scan_indices[i] + (seed + 1) * 0x3C6EF372) & 0xFFFFFFFF
        for _ in range(2):
            bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        is_in_a[i] = (bits ^ (bits >> 16)) < lidar_ratio * 2.0**32
    return is_in_a


@njit(cache=True, nogil=True, error_model="numpy")
def create_surfels(xyz: Floats, ground_probability: Floats, rows: Indices) -> Floats:
    """The surfels of `rows`, with zero normals."""
    surfels = np.zeros((len(rows), 8), np.float32)
    for i, row in enumerate(rows):
        surfels[i, 0], surfels[i, 1], surfels[i, 2] = xyz[row, 0], xyz[row, 1], xyz[row, 2]
        surfels[i, 3] = ground_probability[row]
    return surfels


@njit(cache=True, nogil=True, error_model="numpy")
def fit_normals(start: int, stop: int, surfels: Floats, neighbours: Indices, edge_count: int) -> None:
    """Set each normal to the neighbours' direction of least variance.

    That is the dominant eigenvector of the adjugate of their covariance. `xx` to `yz` are the entries of a symmetric
    3x3 matrix: first the covariance, then its adjugate, then the adjugate's powers.
    """
    moments = np.empty((4, 4), np.float32)
    for i in range(start, stop):
        position = simd.load(surfels, 8 * i, 4)
        offset_sum = x_moments = y_moments = z_moments = simd.splat(0, 4)
        for j in neighbours[i, 1:edge_count]:
            offset = simd.load(surfels, 8 * j, 4) - position
            neighbour = surfels[np.uint32(j)]
            offset_sum = offset_sum + offset
            x_moments = x_moments + offset * (neighbour[0] - surfels[i, 0])
            y_moments = y_moments + offset * (neighbour[1] - surfels[i, 1])
            z_moments = z_moments + offset * (neighbour[2] - surfels[i, 2])
        simd.store(moments, 0, x_moments)
        simd.store(moments, 4, y_moments)
        simd.store(moments, 8, z_moments)
        simd.store(moments, 12, offset_sum)

        sum_x, sum_y, sum_z = np.float64(moments[3, 0]), np.float64(moments[3, 1]), np.float64(moments[3, 2])
        xx = moments[0, 0] - sum_x * sum_x / edge_count
        yy = moments[1, 1] - sum_y * sum_y / edge_count
        zz = moments[2, 2] - sum_z * sum_z / edge_count
        xy = moments[0, 1] - sum_x * sum_y / edge_count
        xz = moments[0, 2] - sum_x * sum_z / edge_count
        yz = moments[1, 2] - sum_y * sum_z / edge_count
        # Collinear or coincident points have no normal. Regularizing x and y more than z makes it vertical.
        epsilon = 1e-4 * (xx + yy + zz) + 1e-12
        xx, yy, zz = xx + 2 * epsilon, yy + 3 * epsilon, zz + epsilon

        diagonal = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        xy, xz, yz = xz * yz - zz * xy, xy * yz - yy * xz, xy * xz - xx * yz
        xx, yy, zz = diagonal
        scale = 1 / (xx + yy + zz)
        xx, yy, zz = xx * scale, yy * scale, zz * scale
        xy, xz, yz = xy * scale, xz * scale, yz * scale
        for _ in range(NORMAL_SQUARINGS):
            diagonal = xx * xx + xy * xy + xz * xz, xy * xy + yy * yy + yz * yz, xz * xz + yz * yz + zz * zz
            xy, xz, yz = xy * (xx + yy) + xz * yz, xz * (xx + zz) + xy * yz, yz * (yy + zz) + xy * xz
            xx, yy, zz = diagonal

        if xx >= yy and xx >= zz:
            x, y, z = xx, xy, xz
        elif yy >= zz:
            x, y, z = xy, yy, yz
        else:
            x, y, z = xz, yz, zz
        scale = 1 / math.sqrt(x * x + y * y + z * z)
        surfels[i, 4], surfels[i, 5], surfels[i, 6] = x * scale, y * scale, z * scale


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True, inline="always")
def _compute_edge_weights(
    surfel: Floats, surfels: Floats, neighbours: Indices, constants: EdgeConstants, weights: Floats
) -> np.float32:
    """Write the weights of the edges from `neighbours` to `surfel`, and return their sum.

    `weights` must have LEAF_SIZE elements, because whole vectors are written.
    """
    ground_edge = np.float32(constants.ground_edge)
    plane_edge = np.float32(constants.plane_edge)
    x, y, z = surfel[0], surfel[1], surfel[2]
    ground_probability = surfel[3]
    inverse_variance = np.float32(1 / (constants.sigma_m * constants.sigma_m))
    for edge in range(len(neighbours)):
        j = np.uint32(neighbours[edge])
        dx, dy, dz = surfels[j, 0] - x, surfels[j, 1] - y, surfels[j, 2] - z
        ground_difference = surfels[j, 3] - ground_probability
        plane_distance_m = dx * surfels[j, 4] + dy * surfels[j, 5] + dz * surfels[j, 6]
        cost = (dx * dx + dy * dy + dz * dz) * inverse_variance + ground_edge * ground_difference * ground_difference
        weights[edge] = cost + plane_edge * abs(plane_distance_m)
    for lane in range(0, len(neighbours), LANES):
        simd.store(weights, lane, simd.exp(0 - simd.minimum(simd.load(weights, lane, LANES), MAX_EXPONENT)))
    weight_sum = np.float32(0)
    for edge in range(len(neighbours)):
        weight_sum += weights[edge]
    return weight_sum


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def build_edges(
    start: int,
    stop: int,
    surfels: Floats,
    rows: Indices,
    neighbours: Indices,
    constants: EdgeConstants,
    unary_scores: Floats,
    unary_sums: Floats,
    weights: Floats,
    sources: Floats,
) -> None:
    """Write W to `weights`, and S to `sources` in the scores' layout. Each point's weights are normalized to sum to 1.

    The unary weight grows with the sum of a point's edge weights. An isolated label therefore follows its neighbours,
    while a few adjacent points with the same label retain it.
    """
    edge_count = weights.shape[1]
    raw_weights = np.zeros(LEAF_SIZE, np.float32)
    for i in range(start, stop):
        weight_sum = _compute_edge_weights(surfels[i], surfels, neighbours[i, 1:edge_count], constants, raw_weights)
        unary_gain = np.float32(1 + constants.inflow_growth * weight_sum)
        scale = np.float32(1) / (np.float32(1) + weight_sum + unary_gain * unary_sums[rows[i]])
        weights[i, 0] = scale
        for edge in range(edge_count - 1):
            weights[i, edge + 1] = scale * raw_weights[edge]
        for group in range(len(sources)):
            group_scores = simd.load(unary_scores, unary_scores.shape[1] * rows[i] + LANES * group, LANES)
            simd.store(sources, LANES * (group * len(weights) + i), scale * unary_gain * group_scores)


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def diffuse_to_subset_b(
    start: int,
    stop: int,
    surfels_b: Floats,
    rows: Indices,
    neighbours: Indices,
    edge_count: int,
    constants: EdgeConstants,
    surfels_a: Floats,
    scores_a: Floats,
    unary_scores: Floats,
    scores_b: Floats,
) -> None:
    """One diffusion step for each point of B.

    It includes the point's own unary scores, so that a thin object with no point in A retains its label.
    """
    raw_weights = np.zeros(LEAF_SIZE, np.float32)
    for i in range(start, stop):
        unary_gain = np.float32(1)
        if edge_count:
            point_neighbours = neighbours[i, :edge_count]
            weight_sum = _compute_edge_weights(surfels_b[i], surfels_a, point_neighbours, constants, raw_weights)
            unary_gain += constants.inflow_growth * weight_sum
        for group in range(len(scores_a)):
            total = unary_gain * simd.load(unary_scores, unary_scores.shape[1] * rows[i] + LANES * group, LANES)
            for edge in range(edge_count):
                neighbour_offset = LANES * (group * len(surfels_a) + neighbours[i, edge])
                total = total + raw_weights[edge] * simd.load(scores_a, neighbour_offset, LANES)
            simd.store(scores_b, LANES * (group * len(rows) + i), total)


@njit(cache=True, nogil=True, error_model="numpy")
def read_labels(
    start: int,
    stop: int,
    scores: Floats,
    scan_indices: Indices,
    gain: float,
    bias: float,
    labels: NDArray[np.uint32],
    confidence: Floats,
) -> None:
    """Write each point's argmax class to `labels`, and its calibrated fraction of the scores to `confidence`."""
    group_count, point_count, _ = scores.shape
    point_scores = np.empty(group_count * LANES, np.float32)
    for i in range(start, stop):
        lane_maxima = lane_sums = simd.splat(0, LANES)
        for group in range(group_count):
            group_scores = simd.maximum(simd.load(scores, LANES * (group * point_count + i), LANES), 0)
            simd.store(point_scores, LANES * group, group_scores)
            lane_maxima = simd.maximum(lane_maxima, group_scores)
            lane_sums = lane_sums + group_scores
        max_score = simd.reduce_max(lane_maxima)
        odds_against = max(simd.reduce_sum(lane_sums) / max_score - np.float32(1), np.float32(1e-6))
        labels[scan_indices[i]] = find_maximum_lane(point_scores, max_score) + 1
        confidence[scan_indices[i]] = 1 / (1 + math.exp(np.float32(gain) * math.log(odds_against) - np.float32(bias)))
