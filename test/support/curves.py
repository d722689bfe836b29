"""Synthetic stage times, and their curves, for the scheduler's tests."""

from dataclasses import asdict

import numpy as np

from ldls_node.result import StageTimes
from ldls_node.settings import Settings
from scheduler_node.curve import Curve, Point
from scheduler_node.curve_schema import VERSION_1_STAGES
from ugvseg.networks.camera.sizes import IMAGE_RATIOS

GRAPH_SETTINGS = [(0.2, 4, 1, 10), (0.5, 8, 3, 20), (0.8, 16, 4, 45), (1.0, 24, 8, 100)]


def compute_cpu_times(settings):
    edges_per_point = settings.lidar_ratio * settings.num_knn
    return StageTimes(
        network_ms=0.5 + 45 * settings.image_ratio**2,
        prepare_ms=1.5,
        search_ms=0.3 + 0.3 * edges_per_point,
        diffuse_ms=0.1 + 0.004 * edges_per_point * settings.max_iterations,
        label_ms=0.3 + 0.2 * (1 - settings.lidar_ratio) * settings.num_knn_post,
    )


def compute_gpu_times(settings):
    """Mostly fixed costs, so that the curve is much flatter than the CPU's."""
    times_ms = asdict(compute_cpu_times(settings))
    return StageTimes(**{name: 0.6 + 0.03 * time_ms for name, time_ms in times_ms.items() if time_ms})


def compute_surround_times(settings):
    """Six times as many points, plus the LiDAR network."""
    times_ms = asdict(compute_cpu_times(settings))
    scaled_times_ms = {name: 6 * time_ms for name, time_ms in times_ms.items()}
    return StageTimes(**scaled_times_ms | {"network_ms": times_ms["network_ms"], "surround_ms": 20.0})


def create_curve(compute_times=compute_cpu_times, scale=1.0, terrain_ms=0.0):
    """Return 40 points, whose accuracy increases from about 30 to 100 with their CPU time.

    The curve has the stages of a version 1 file, and also `terrain` if `terrain_ms` is not 0.
    """
    points = []
    max_cpu_ms = compute_cpu_times(Settings()).total_ms
    for settings in (Settings(ratio, *graph) for ratio in IMAGE_RATIOS for graph in GRAPH_SETTINGS):
        times = compute_times(settings)
        times_ms = {stage: float(getattr(times, f"{stage}_ms")) for stage in VERSION_1_STAGES}
        if terrain_ms:
            times_ms["terrain"] = terrain_ms
        points.append(
            Point(
                latency_ms=scale * sum(times_ms.values()),
                accuracy=float(100 + 22 * np.log(compute_cpu_times(settings).total_ms / max_cpu_ms)),
                settings=settings,
                stage_fractions=times_ms,
            )
        )
    points.sort(key=lambda point: point.latency_ms)
    return Curve(points=tuple(points), stages=tuple(times_ms), surround=compute_times is compute_surround_times)
