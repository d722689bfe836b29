"""The settings that the search considers, and the coarse grid that it measures first."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ldls_node.settings import MAX_SETTINGS, SCHEDULED_SETTING_NAMES, Settings
from scheduler_node.pareto_front import FloatArray
from ugvseg.networks.camera.sizes import IMAGE_RATIOS

Axes = Sequence[Sequence[float]]
"""The values of each of `SCHEDULED_SETTING_NAMES`, in increasing order."""

FINE_AXES: Axes = (
    IMAGE_RATIOS,
    tuple(step / 20 for step in range(4, 21)),
    (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24),
    (1, 2, 3, 4, 6, 8),
    (10, 15, 20, 30, 45, 70, 100),
)
COARSE_AXES: Axes = (IMAGE_RATIOS, (0.2, 0.5, 1.0), (1, 6, 24), (1, 3, 8), (10, 30, 100))
"""Includes every `image_ratio`, because a network's accuracy is too irregular in it to interpolate."""


def build_settings(coordinates: Iterable[float]) -> Settings:
    """Return the canonical settings with these values of `SCHEDULED_SETTING_NAMES`."""
    values_by_name = dict(zip(SCHEDULED_SETTING_NAMES, coordinates, strict=True))
    settings = MAX_SETTINGS.replace_values(values_by_name)
    return _canonicalize_settings(settings)


def get_coordinates(candidates: Iterable[Settings]) -> FloatArray:
    """Return shape (candidates, axes)."""
    rows = [[getattr(settings, name) for name in SCHEDULED_SETTING_NAMES] for settings in candidates]
    return np.array(rows, float)


def build_grid(axes: Axes) -> list[Settings]:
    """Return the settings in the C order of `get_grid_shape(axes)`. Equivalent settings are repeated."""
    return [build_settings(coordinates) for coordinates in product(*axes)]


def build_grid_coordinates(axes: Axes) -> FloatArray:
    """Return the coordinates of the distinct settings of `build_grid`. This is much faster for a fine grid."""
    coordinates = np.array(list(product(*axes)), float)
    lidar_ratio = coordinates[:, SCHEDULED_SETTING_NAMES.index("lidar_ratio")]
    num_knn_post = coordinates[:, SCHEDULED_SETTING_NAMES.index("num_knn_post")]
    return np.asarray(coordinates[(lidar_ratio < 1) | (num_knn_post == MAX_SETTINGS.num_knn_post)])


def get_grid_shape(axes: Axes) -> tuple[int, ...]:
    return tuple(len(axis) for axis in axes)


def find_adjacent_settings(settings: Settings) -> list[Settings]:
    """Return the settings that differ by one step along one of `FINE_AXES`."""
    adjacent_settings = []
    for name, axis in zip(SCHEDULED_SETTING_NAMES, FINE_AXES, strict=True):
        index = axis.index(getattr(settings, name))
        for adjacent_index in (index - 1, index + 1):
            if 0 <= adjacent_index < len(axis):
                adjacent_settings.append(_canonicalize_settings(settings.replace_values({name: axis[adjacent_index]})))
    return adjacent_settings


def _canonicalize_settings(settings: Settings) -> Settings:
    """At a `lidar_ratio` of 1 every point is in the graph, so all values of `num_knn_post` are equivalent."""
    return replace(settings, num_knn_post=MAX_SETTINGS.num_knn_post) if settings.lidar_ratio == 1 else settings
