"""Building the k-d tree that `neighbours` searches."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg import simd

LEAF_SIZE = 32
"""This also bounds k, because at most LEAF_SIZE of any set of identical points are candidate neighbours."""
MAX_DEPTH = 1024
"""Repeated bisection of a float32 box along three axes cannot exceed this depth."""
MIN_EXTENT_M = 1e-12
"""Closer points count as identical. Their squared distances could underflow and all tie, which takes cubic time."""
FIRST_POINT, POINT_COUNT, FIRST_CHILD, PARENT = range(4)

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]


class KdTree(NamedTuple):
    rows: Indices
    """(n,), the input rows in leaf order, in which neighbours are close in memory."""
    coordinates: Floats
    """(3, n + LEAF_SIZE), their x, y and z."""
    nodes: Indices
    """(nodes, 4): FIRST_POINT, POINT_COUNT, FIRST_CHILD and PARENT. Siblings are adjacent; a leaf has FIRST_CHILD 0."""
    boxes: Floats
    """(nodes, 8): the minimum corner and the negated maximum corner, in four lanes each."""
    leaves: Indices


@njit(cache=True, nogil=True, error_model="numpy")
def build_tree(points: Floats, rows: Indices) -> KdTree:
    """Recursively bisect the bounding box of `points[rows, :3]` along its longest side.

    A point is one four-lane vector, with its row in the last lane. Partitioning copies between two buffers without a
    branch, because the side of each point is unpredictable.
    """
    n = len(rows)
    buffers = np.empty((2, n + 1, 4), np.float32)
    for i in range(n):
        row = rows[i]
        buffers[0, i, 0], buffers[0, i, 1], buffers[0, i, 2] = points[row, 0], points[row, 1], points[row, 2]
        buffers[0, i, 3] = row
    ordered_rows = np.empty(n, np.int32)
    coordinates = np.zeros((3, n + LEAF_SIZE), np.float32)
    leaves = np.empty(n + 1, np.int32)
    nodes = np.empty((2 * n + 1, 4), np.int32)
    boxes = np.empty((2 * n + 1, 8), np.float32)
    stack = np.zeros(MAX_DEPTH, np.int64)  # Each entry is 2 * node + the index of the buffer that holds its points.
    stack_size = min(n, 1)
    _set_node(nodes, 0, 0, n, 0)
    node_count = 1
    leaf_count = 0
    while stack_size:
        stack_size -= 1
        node = stack[stack_size] >> 1
        buffer = stack[stack_size] & 1
        first_point = nodes[node, FIRST_POINT]
        point_count = nodes[node, POINT_COUNT]
        source_offset = 4 * (buffer * (n + 1) + first_point)
        target_offset = 4 * ((1 - buffer) * (n + 1) + first_point)

        min_corner = max_corner = simd.load(buffers, source_offset, 4)
        for i in range(point_count):
            point = simd.load(buffers, source_offset + 4 * i, 4)
            min_corner = simd.minimum(min_corner, point)
            max_corner = simd.maximum(max_corner, point)
        simd.store(boxes, 8 * node, min_corner)
        simd.store(boxes, 8 * node + 4, 0 - max_corner)
        boxes[node, 3] = boxes[node, 7] = 0
        split_axis = 0
        for axis in (1, 2):
            if boxes[node, axis] + boxes[node, axis + 4] < boxes[node, split_axis] + boxes[node, split_axis + 4]:
                split_axis = axis
        axis_minimum = boxes[node, split_axis]
        axis_maximum = -boxes[node, split_axis + 4]

        if point_count <= LEAF_SIZE or axis_maximum - axis_minimum < MIN_EXTENT_M:
            for i in range(first_point, first_point + point_count):
                coordinates[0, i] = buffers[buffer, i, 0]
                coordinates[1, i] = buffers[buffer, i, 1]
                coordinates[2, i] = buffers[buffer, i, 2]
                ordered_rows[i] = buffers[buffer, i, 3]
            leaves[leaf_count] = node
            leaf_count += 1
            continue

        midpoint = (np.float64(axis_minimum) + np.float64(axis_maximum)) / 2
        left_count = 0
        for i in range(point_count):
            point = simd.load(buffers, source_offset + 4 * i, 4)
            simd.store(buffers, target_offset + 4 * left_count, point)
            simd.store(buffers, target_offset + 4 * (point_count - 1 - i + left_count), point)
            left_count += buffers[buffer, first_point + i, split_axis] < midpoint
        nodes[node, FIRST_CHILD] = node_count
        _set_node(nodes, node_count, first_point, left_count, node)
        _set_node(nodes, node_count + 1, first_point + left_count, point_count - left_count, node)
        for child in range(2):
            stack[stack_size + 1 - child] = 2 * (node_count + child) + 1 - buffer
        stack_size += 2
        node_count += 2
    return KdTree(ordered_rows, coordinates, nodes[:node_count], boxes[:node_count], leaves[:leaf_count])


@njit(cache=True, nogil=True, inline="always")
def _set_node(nodes: Indices, node: int, first_point: int, point_count: int, parent: int) -> None:
    """Columns are assigned separately, because a row assignment takes Numba seconds to compile."""
    nodes[node, FIRST_POINT] = first_point
    nodes[node, POINT_COUNT] = point_count
    nodes[node, FIRST_CHILD] = 0
    nodes[node, PARENT] = parent
