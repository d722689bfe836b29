"""Labelling one frame under many settings, running each stage once for all the settings that it is common to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

import numpy as np

from ldls_node.backends.protocol import Backend, LabelsAndConfidence
from ldls_node.constants import Constants
from ldls_node.settings import Settings
from ldls_node.step_sizes import compute_step_sizes

T = TypeVar("T")
_get_stage_order = attrgetter("image_ratio", "lidar_ratio", "num_knn", "max_iterations", "num_knn_post")


def sweep_settings(
    backend: Backend, grid: Iterable[Settings], constants: Constants, focal_scales: Sequence[float]
) -> Iterator[tuple[Settings, LabelsAndConfidence]]:
    """`backend` must have selected the frame's points."""
    for image_ratio, image_group in _group_by(sorted(set(grid), key=_get_stage_order), lambda s: s.image_ratio):
        backend.segment_images(image_ratio, focal_scales)
        backend.compute_unary_scores()
        for lidar_ratio, split_group in _group_by(image_group, lambda s: s.lidar_ratio):
            max_num_knn = max(settings.num_knn for settings in split_group)
            max_num_knn_post = max(settings.num_knn_post for settings in split_group)
            backend.find_neighbours(lidar_ratio, max_num_knn, max_num_knn_post)
            for num_knn, graph_group in _group_by(split_group, lambda s: s.num_knn):
                backend.build_graph(num_knn)
                yield from _sweep_iterations(backend, graph_group, num_knn, constants)


def _sweep_iterations(
    backend: Backend, graph_group: Iterable[Settings], num_knn: int, constants: Constants
) -> Iterator[tuple[Settings, LabelsAndConfidence]]:
    """One diffusion serves every `max_iterations`, so its step sizes, and a few labels in 10,000, differ."""
    step_sizes = np.empty(0, np.float32)
    completed_iterations = 0
    for max_iterations, group in _group_by(graph_group, lambda s: s.max_iterations):
        completed_count = len(step_sizes)
        step_sizes = np.append(step_sizes, compute_step_sizes(max_iterations, num_knn, constants, completed_iterations))
        backend.diffuse_labels(step_sizes, completed_count)
        completed_iterations = max_iterations
        for settings in group:
            yield settings, backend.read_labels(settings.num_knn_post)


def _group_by(grid: Iterable[Settings], key: Callable[[Settings], T]) -> Iterator[tuple[T, list[Settings]]]:
    return ((value, list(group)) for value, group in groupby(grid, key))
