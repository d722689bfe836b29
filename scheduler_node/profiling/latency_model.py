"""Models a frame's latency as a graph time, which depends on four settings, plus a base time, by `image_ratio`.

Adjacent points of the curve differ by about 0.1 ms in graph time, while the noise of the base time is about 1 ms. So
candidates that have a term in common pool their measurements of it. `times_ms` is from `Evaluator.measure_times_ms`.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ldls_node.settings import MIN_SETTINGS, Settings
from scheduler_node.curve import STAGES
from scheduler_node.pareto_front import FloatArray
from scheduler_node.profiling.interpolation import GridInterpolator
from scheduler_node.profiling.search_space import Axes, build_grid, get_coordinates, get_grid_shape

Key = TypeVar("Key", bound=Hashable)

_GRAPH_COLUMNS = [1 + STAGES.index(stage) for stage in ("search", "diffuse", "label")]


class LatencyModel:
    def __init__(self, axes: Axes, base_times_ms: dict[float, float], graph_times_ms: dict[Settings, float]) -> None:
        """The times are from `split_latency_ms`, and must cover each `image_ratio` and each graph of `axes`."""
        self._base_times_ms = base_times_ms
        self.graph_times_ms = graph_times_ms
        graph_axes = axes[1:]
        graph_grid = build_grid([[MIN_SETTINGS.image_ratio], *graph_axes])
        flat_times_ms = [graph_times_ms[settings] for settings in graph_grid]
        grid_ms = np.array(flat_times_ms).reshape(get_grid_shape(graph_axes))
        # The work is a product of the settings, so it is linear in each of them.
        self._interpolator = GridInterpolator(graph_axes, grid_ms, transform=np.asarray, smoothing=0.5)

    def add_measurements(self, candidates: Sequence[Settings], times_ms: FloatArray) -> None:
        _, graph_times_ms = split_latency_ms(candidates, times_ms)
        self.graph_times_ms |= graph_times_ms

    def predict_ms(self, coordinates: FloatArray) -> FloatArray:
        """Measured graphs are smoothed too, because selecting on a few runs would favour those with negative noise."""
        sample_coordinates = get_coordinates(self.graph_times_ms)[:, 1:]
        sample_ms = np.array(list(self.graph_times_ms.values()))
        graph_ms = self._interpolator.predict_values(coordinates[:, 1:], sample_coordinates, sample_ms)
        image_ratios, base_ms = np.array(sorted(self._base_times_ms.items())).T
        return np.asarray(np.interp(coordinates[:, 0], image_ratios, base_ms) + graph_ms)


def get_graph_settings(settings: Settings) -> Settings:
    """Return the fastest settings that build the same graph."""
    return replace(settings, image_ratio=MIN_SETTINGS.image_ratio)


def compute_pooled_medians_ms(candidates: Sequence[Settings], times_ms: FloatArray) -> FloatArray:
    base_ms, graph_ms = split_latency_ms(candidates, times_ms)
    return np.array([base_ms[settings.image_ratio] + graph_ms[get_graph_settings(settings)] for settings in candidates])


def split_latency_ms(
    candidates: Sequence[Settings], times_ms: FloatArray
) -> tuple[dict[float, float], dict[Settings, float]]:
    """Return the median base time by `image_ratio`, and the median graph time by `get_graph_settings`."""
    graph_ms = times_ms[:, :, _GRAPH_COLUMNS].sum(axis=2)
    base_ms = times_ms[:, :, 0] - graph_ms
    image_ratios = [settings.image_ratio for settings in candidates]
    median_base_ms = _compute_group_medians(image_ratios, base_ms)
    # A transient slowdown also affects the base time of the same frame, so it can be divided out of the graph time.
    slowdown = base_ms / np.array([[median_base_ms[ratio]] for ratio in image_ratios])
    return median_base_ms, _compute_group_medians(list(map(get_graph_settings, candidates)), graph_ms / slowdown)


def _compute_group_medians(keys: Sequence[Key], rows: FloatArray) -> dict[Key, float]:
    rows_by_key = defaultdict(list)
    for key, row in zip(keys, rows, strict=True):
        rows_by_key[key].append(row)
    return {key: float(np.median(group)) for key, group in rows_by_key.items()}
