"""Restoring the small hazards on flat ground that the priors and the diffusion relabel as drivable.

No geometry separates such a hazard from the road, so the graph treats it as label noise. But noise is scattered, while
a hazard's points are adjacent. Adjacency is computed among all observed points, so it is independent of the settings.
Both backends run this on the host, and a frame without candidates costs one pass over its points.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ldls_node.backends.cpu.kd_tree import build_tree
from ldls_node.backends.cpu.neighbours import find_nearest_neighbours
from ugvseg.classes import ClassTable
from ugvseg.threads import SINGLE_THREAD

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]

MIN_FLAT_CLASS_PERCENT = 50
"""The minimum probability of a hazard whose class is `ground`, or has most of its points of the frame on the ground."""
MIN_SOLID_CLASS_PERCENT = 90
"""The same for any other class. On the ground, its label is usually a segmentation error at an object's boundary."""
ADJACENT_COUNT = 4
"""A point is adjacent to this many nearest points. With more, scattered label noise would form clusters."""
MAX_ADJACENT_DISTANCE_M = 1.0
GRID_SIZE = 128
"""The cells per side of a periodic grid of MAX_ADJACENT_DISTANCE_M. An index collision costs only time."""


class Observations(NamedTuple):
    """Each point's top class from the cameras and the external labels, before the priors."""

    labels: Bytes
    """0 for a point with no observation."""
    percent: Bytes
    """The label's probability, or 0 if the point's weight is below MIN_OBSERVATION_WEIGHT."""
    is_on_ground: Mask


class Hazards(NamedTuple):
    indices: Indices
    labels: Bytes
    confidence: Floats

    def restore_labels(self, labels: NDArray[np.uint32], confidence: Floats, ground_labels: Mask) -> None:
        """Restore, in place, each point that has the label of another ground class, drivable or not."""
        diffused_labels = labels[self.indices]
        is_erased = ground_labels[diffused_labels] & (diffused_labels != self.labels)
        erased_indices = self.indices[is_erased]
        labels[erased_indices] = self.labels[is_erased]
        confidence[erased_indices] = self.confidence[is_erased]


def find_hazards(xyz: Floats, observations: Observations, classes: ClassTable, min_cluster_size: int) -> Hazards:
    """Find the clusters of adjacent points with the same confident, non-drivable label. Size 0 finds none."""
    indices = np.empty(0, np.int32)
    if min_cluster_size:
        indices = _select_candidates(*observations, classes.drivable, classes.on_ground, min_cluster_size)
    if len(indices):
        candidate_tree = build_tree(xyz, indices)
        nearby_tree = build_tree(xyz, _select_nearby_points(xyz, observations.labels, indices))
        neighbours = find_nearest_neighbours(nearby_tree, candidate_tree, ADJACENT_COUNT + 1, SINGLE_THREAD)
        indices = candidate_tree.rows
        cluster_sizes = _compute_cluster_sizes(xyz, observations.labels, indices, nearby_tree.rows.take(neighbours))
        indices = indices[cluster_sizes >= min_cluster_size]
    return Hazards(
        indices, observations.labels[indices], np.divide(observations.percent[indices], 100, dtype=np.float32)
    )


def compile_hazard_kernels(classes: ClassTable) -> None:
    """Run the kernels that only a frame with candidates needs."""
    hazard_label = int(np.argmin(classes.drivable[1:])) + 1
    observations = Observations(np.full(1, hazard_label, np.uint8), np.full(1, 100, np.uint8), np.ones(1, np.bool_))
    find_hazards(np.ones((1, 3), np.float32), observations, classes, min_cluster_size=1)


@njit(cache=True, nogil=True)
def _select_candidates(
    labels: Bytes, percent: Bytes, is_on_ground: Mask, drivable_labels: Mask, ground_labels: Mask, min_cluster_size: int
) -> Indices:
    """Return the points with a confident, non-drivable label, or none if they are too few for a cluster."""
    indices = np.empty(len(labels), np.int32)
    ground_majorities = np.zeros(len(ground_labels), np.int32)
    confident_count = 0
    for i in range(len(labels)):
        if percent[i] >= MIN_FLAT_CLASS_PERCENT and not drivable_labels[labels[i]]:
            ground_majorities[labels[i]] += 1 if is_on_ground[i] else -1
            indices[confident_count] = i
            confident_count += 1

    candidate_count = 0
    for position in range(confident_count):
        i = indices[position]
        is_flat_class = ground_labels[labels[i]] or ground_majorities[labels[i]] >= 0
        if is_flat_class or (is_on_ground[i] and percent[i] >= MIN_SOLID_CLASS_PERCENT):
            indices[candidate_count] = i
            candidate_count += 1
    return indices[: candidate_count if candidate_count >= min_cluster_size else 0]


@njit(cache=True, nogil=True, inline="always")
def _compute_cell(coordinate_m: float, offset: int) -> int:
    return (int(np.floor(coordinate_m / MAX_ADJACENT_DISTANCE_M)) + offset) & (GRID_SIZE - 1)


@njit(cache=True, nogil=True)
def _select_nearby_points(xyz: Floats, labels: Bytes, candidates: Indices) -> Indices:
    """Return a superset of the observed points within MAX_ADJACENT_DISTANCE_M of a candidate."""
    is_nearby_cell = np.zeros((GRID_SIZE, GRID_SIZE), np.bool_)
    for i in candidates:
        for x_offset in range(-1, 2):
            for y_offset in range(-1, 2):
                is_nearby_cell[_compute_cell(xyz[i, 0], x_offset), _compute_cell(xyz[i, 1], y_offset)] = True
    indices = np.empty(len(labels), np.int32)
    nearby_count = 0
    for i in range(len(labels)):
        if labels[i] and is_nearby_cell[_compute_cell(xyz[i, 0], 0), _compute_cell(xyz[i, 1], 0)]:
            indices[nearby_count] = i
            nearby_count += 1
    return indices[:nearby_count]


@njit(cache=True, nogil=True, inline="always")
def _find_root(parents: Indices, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@njit(cache=True, nogil=True)
def _compute_cluster_sizes(xyz: Floats, labels: Bytes, candidates: Indices, neighbours: Indices) -> Indices:
    """Return the size of each candidate's connected component, by union-find. Other points have the parent -1."""
    parents = np.full(len(labels), -1, np.int32)
    for i in candidates:
        parents[i] = i
    for position, i in enumerate(candidates):
        for j in neighbours[position]:
            dx, dy, dz = xyz[j, 0] - xyz[i, 0], xyz[j, 1] - xyz[i, 1], xyz[j, 2] - xyz[i, 2]
            is_adjacent = dx * dx + dy * dy + dz * dz <= MAX_ADJACENT_DISTANCE_M**2
            if is_adjacent and parents[j] >= 0 and labels[j] == labels[i]:
                parents[_find_root(parents, j)] = _find_root(parents, i)

    sizes_by_root = np.zeros(len(labels), np.int32)
    for i in candidates:
        sizes_by_root[_find_root(parents, i)] += 1
    cluster_sizes = np.empty(len(candidates), np.int32)
    for position, i in enumerate(candidates):
        cluster_sizes[position] = sizes_by_root[_find_root(parents, i)]
    return cluster_sizes
