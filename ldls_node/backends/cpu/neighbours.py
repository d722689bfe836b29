"""Exact nearest-neighbour search. The k-d tree is traversed once per leaf of queries, not once per query."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.backends.cpu.kd_tree import FIRST_CHILD, FIRST_POINT, LEAF_SIZE, MAX_DEPTH, PARENT, POINT_COUNT, KdTree
from ugvseg import simd
from ugvseg.threads import ThreadPool

SENTINEL = np.float32(1e18)
"""Larger than any coordinate or squared distance in a scan. Its square is still finite."""
MIN_CHUNK_LEAVES = 60

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]


def find_nearest_neighbours(tree: KdTree, queries: KdTree, k: int, thread_pool: ThreadPool) -> Indices:
    """The `k` nearest points of each query, nearest first. Points and queries are indexed in their tree's leaf order.

    If `queries` is `tree`, each point is its own first neighbour. The result has at most as many columns as `tree`
    has points.
    """
    neighbours = np.empty((len(queries.rows), min(k, len(tree.rows))), np.int32)
    if neighbours.size:
        arguments = tree, queries, queries is tree, neighbours
        thread_pool.run_chunked(_search_leaves, len(queries.leaves), MIN_CHUNK_LEAVES, *arguments)
    return neighbours


@njit(cache=True, nogil=True, error_model="numpy")
def _search_leaves(
    start: int, stop: int, tree: KdTree, queries: KdTree, is_self_query: bool, neighbours: Indices
) -> None:
    """Estimate a radius, copy the leaves within it into flat x, y and z arrays, and compute 16 distances at a time.

    Each query then adjusts a distance threshold until k to 2k + 8 candidates are within it, and ranks only those. A
    bad estimate costs only time: if a fully searched radius contains k points, it contains the k nearest.

    All distances, radii and thresholds are squared.
    """
    k = neighbours.shape[1]
    capacity = len(tree.rows) + 128
    candidate_xyz = np.empty((3, capacity), np.float32)
    candidate_indices = np.empty(capacity, np.int32)
    distances = np.empty(capacity, np.float32)
    bitmasks = np.empty(capacity // 64, np.int64)
    match_distances = np.empty(capacity, np.float32)
    match_indices = np.empty(capacity, np.int32)
    ranks = np.empty(capacity, np.float32)
    stack = np.empty(MAX_DEPTH, np.int32)
    match_order = np.empty(2 * LEAF_SIZE + 1, np.int32)
    previous_kth_distance = np.float32(0.01)
    max_kth_distance = np.float32(0.01)
    for leaf in queries.leaves[start:stop]:
        parent = queries.nodes[leaf, PARENT]
        parent_extent = simd.load(queries.boxes, 8 * parent, 4) + simd.load(queries.boxes, 8 * parent + 4, 4)
        parent_diagonal = simd.reduce_sum(parent_extent * parent_extent)
        radius = np.float32(max(min(1.5 * max_kth_distance, parent_diagonal), 1e-30))
        candidate_count = _gather_candidates(tree, queries.boxes, leaf, radius, stack, candidate_xyz, candidate_indices)
        max_kth_distance = np.float32(0)
        first_query = queries.nodes[leaf, FIRST_POINT]
        for query in range(first_query, first_query + queries.nodes[leaf, POINT_COUNT]):
            x, y, z = queries.coordinates[0, query], queries.coordinates[1, query], queries.coordinates[2, query]
            threshold = min(np.float32(1.35) * previous_kth_distance, radius)
            lower_bound = np.float32(0)
            upper_bound = SENTINEL
            attempt_count = 0
            are_distances_stale = True
            while True:
                match_count = 0
                for word in range(candidate_count // 64):
                    bits = 0
                    for vector in range(4):
                        offset = 64 * word + 16 * vector
                        if are_distances_stale:
                            dx = simd.load(candidate_xyz, offset, 16) - x
                            dy = simd.load(candidate_xyz, capacity + offset, 16) - y
                            dz = simd.load(candidate_xyz, 2 * capacity + offset, 16) - z
                            simd.store(distances, offset, dx * dx + dy * dy + dz * dz)
                        bits |= simd.mask_less_equal(simd.load(distances, offset, 16), threshold) << (16 * vector)
                    bitmasks[word] = bits
                    match_count += simd.count_bits(bits)
                are_distances_stale = False
                attempt_count += 1
                if match_count >= k and (match_count <= 2 * k + 8 or attempt_count > 60 or threshold == 0):
                    break

                if match_count < k and threshold >= radius:
                    radius = np.float32(max(2.5 * radius, 1e-6 if attempt_count > 8 else 0))
                    candidate_count = _gather_candidates(
                        tree, queries.boxes, leaf, radius, stack, candidate_xyz, candidate_indices
                    )
                    are_distances_stale = True
                    attempt_count = min(attempt_count, 9)
                if match_count < k:
                    lower_bound = threshold
                else:
                    upper_bound = threshold
                # On a surface, `match_count` is proportional to the squared distance.
                threshold = min(np.float32(max(threshold, 1e-30) * (1.3 * k + 1) / (match_count + 0.5)), radius)
                if attempt_count > 40:
                    threshold = min(upper_bound, radius)
                elif not lower_bound < threshold < upper_bound:
                    threshold = min(np.float32(0.5) * (lower_bound + min(upper_bound, radius * 2)), radius)

            match_count = 0
            for word in range(candidate_count // 64):
                bits = bitmasks[word]
                while bits:
                    candidate = np.uint64(64 * word + simd.count_trailing_zeros(bits))
                    distance = distances[candidate]
                    match_indices[np.uint64(match_count)] = candidate_indices[candidate]
                    match_distances[np.uint64(match_count)] = distance
                    match_count += 1
                    bits &= bits - 1
            _argsort_smallest(match_distances, match_count, k, ranks, match_order)
            previous_kth_distance = match_distances[match_order[k - 1]]
            max_kth_distance = max(max_kth_distance, previous_kth_distance)
            for rank in range(k):
                neighbours[query, rank] = match_indices[np.uint32(match_order[rank])]

            is_duplicate_first = is_self_query and neighbours[query, 0] != query
            if is_duplicate_first:
                shifted_index = np.int32(query)
                for rank in range(k):
                    neighbours[query, rank], shifted_index = shifted_index, neighbours[query, rank]
                    if shifted_index == query:
                        break


@njit(cache=True, nogil=True, inline="always")
def _gather_candidates(
    tree: KdTree,
    query_boxes: Floats,
    leaf: int,
    squared_radius: np.float32,
    stack: Indices,
    xyz: Floats,
    indices: Indices,
) -> int:
    """Copy the points of every leaf within the radius of `query_boxes[leaf]` to `xyz` and `indices`, in leaf order.

    Return their count, padded to a multiple of 64 with SENTINEL coordinates.
    """
    min_corner = simd.load(query_boxes, 8 * leaf, 4)
    negated_max_corner = simd.load(query_boxes, 8 * leaf + 4, 4)
    nodes = tree.nodes
    boxes = tree.boxes
    coordinates = tree.coordinates
    capacity = xyz.shape[1]
    stack[0] = 0
    stack_size = 1
    point_count = 0
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        gap_above = simd.load(boxes, 8 * node, 4) + negated_max_corner
        gap_below = simd.load(boxes, 8 * node + 4, 4) + min_corner
        gap = simd.maximum(simd.maximum(gap_above, gap_below), 0)
        if simd.reduce_sum(gap * gap) > squared_radius * 1.00001:
            continue
        first_point = nodes[node, FIRST_POINT]
        first_child = nodes[node, FIRST_CHILD]
        if first_child:
            stack[stack_size] = first_child + 1
            stack[stack_size + 1] = first_child
            stack_size += 2
            continue
        for axis in range(3):
            leaf_coordinates = simd.load(coordinates, axis * coordinates.shape[1] + first_point, LEAF_SIZE)
            simd.store(xyz, axis * capacity + point_count, leaf_coordinates)
        for i in range(LEAF_SIZE):
            indices[np.uint64(point_count + i)] = first_point + i
        point_count += min(nodes[node, POINT_COUNT], LEAF_SIZE)
    for axis in range(3):
        simd.store(xyz, axis * capacity + point_count, simd.splat(SENTINEL, 64))
    return (point_count + 63) // 64 * 64


@njit(cache=True, nogil=True, inline="always")
def _argsort_smallest(values: Floats, value_count: int, k: int, ranks: Floats, order: Indices) -> None:
    """Write the indices of the `k` smallest values to `order`, as a stable ascending sort would.

    A value's rank is the number of smaller values. That is more arithmetic than a sort, but vectorized and branchless.
    """
    for offset in range(0, value_count, 16):
        block = simd.load(values, offset, 16)
        smaller_counts = simd.splat(0, 16)
        for i in range(value_count):
            smaller_counts = smaller_counts + simd.indicate_less(values[np.uint64(i)], block)
        simd.store(ranks, offset, smaller_counts)
    order[:k] = -1
    for i in range(value_count):
        order[k] = -1
        rank = np.uint64(min(int(ranks[np.uint64(i)]), k))
        while order[rank] >= 0:
            rank += np.uint64(1)
        order[rank] = i
