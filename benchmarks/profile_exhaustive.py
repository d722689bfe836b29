"""Compares a profiled curve with an exhaustive search of 4,200 settings (the published grid's size) on 20 KITTI frames.

Usage: profile_exhaustive.py [CURVE.yaml]. Without a file, it profiles first. After an interruption, it resumes.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from profile_curve import LOG_PATH, run_profile_command

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MIN_SETTINGS, Settings
from scheduler_node.curve import Curve, read_curve
from scheduler_node.hardware import detect_hardware
from scheduler_node.pareto_front import compute_best_accuracy, find_pareto_front
from scheduler_node.profiling.checkpoint import Checkpoint
from scheduler_node.profiling.evaluator import Evaluator
from scheduler_node.profiling.latency_model import get_graph_settings, split_latency_ms
from scheduler_node.profiling.profile import get_checkpoint_conditions, get_checkpoint_directory
from scheduler_node.profiling.search_space import build_grid
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model

AXES = (
    (0.08, 0.25, 0.4, 0.5, 0.7, 0.85, 1.0),
    (0.2, 0.36, 0.52, 0.68, 0.84, 1.0),
    (1, 7, 12, 18, 24),
    (1, 3, 6, 8),
    (10, 32, 55, 78, 100),
)


def measure_latencies_ms(evaluator: Evaluator, candidates: list[Settings], run_count: int) -> np.ndarray:
    """Time each image size and each graph once, and sum the two terms for every candidate on either curve."""
    images = [replace(MIN_SETTINGS, image_ratio=settings.image_ratio) for settings in candidates]
    timed_settings = list(dict.fromkeys([*images, *map(get_graph_settings, candidates)]))
    times_ms = evaluator.measure_times_ms(timed_settings, run_count, f"{run_count} runs")
    base_ms, graph_ms = split_latency_ms(timed_settings, times_ms)
    return np.array([base_ms[settings.image_ratio] + graph_ms[get_graph_settings(settings)] for settings in candidates])


def compare_curves(evaluator: Evaluator, profiled: list[Settings], exhaustive: list[Settings]) -> None:
    """Both curves are timed again, to remove the selection bias of the measurements that chose their points."""
    latencies_ms = measure_latencies_ms(evaluator, profiled + exhaustive, 20)
    profiled_ms, exhaustive_ms = np.split(latencies_ms, [len(profiled)])
    profiled_accuracy = evaluator.measure_accuracy(profiled, "profiled")
    exhaustive_accuracy = evaluator.measure_accuracy(exhaustive, "exhaustive")
    limits_ms = np.linspace(latencies_ms.min(), latencies_ms.max(), 100_000)
    best_accuracy = compute_best_accuracy(limits_ms, exhaustive_ms, exhaustive_accuracy)

    def compute_gap(latency_factor: float) -> np.ndarray:
        return best_accuracy - compute_best_accuracy(latency_factor * limits_ms, profiled_ms, profiled_accuracy)

    gap = compute_gap(1)
    print(f"the exhaustive curve has {len(exhaustive)} points, and the profiled curve {len(profiled)}")
    print(f"exhaustive minus profiled accuracy, over 100,000 latency limits: mean {gap.mean():+.2f}")
    print(f"  with negative gaps set to 0: mean {gap.clip(0).mean():.2f}")
    print(f"  over 0.5 at {np.mean(gap > 0.5):.1%} of the limits")
    print(f"  maximum {gap.max():.2f}, at {limits_ms[gap.argmax()]:.1f} ms")
    print(f"  maximum with 1% and 2% more latency: {compute_gap(1.01).max():.2f} and {compute_gap(1.02).max():.2f}")


def main(curve: Curve) -> None:
    grid = list(dict.fromkeys(build_grid(AXES)))
    with open_log(LOG_PATH) as log, Segmenter(load_model()) as segmenter:
        frames = list(log.frames())
        conditions = get_checkpoint_conditions(segmenter, detect_hardware(), frames) | {"benchmark": "exhaustive"}
        checkpoint = Checkpoint(get_checkpoint_directory(), conditions)
        evaluator = Evaluator(segmenter, frames, checkpoint)
        grid_latencies_ms = measure_latencies_ms(evaluator, grid, 3)
        front = find_pareto_front(grid_latencies_ms, evaluator.measure_accuracy(grid, "grid"))
        compare_curves(evaluator, [point.settings for point in curve.points], [grid[index] for index in front])
        checkpoint.delete_files()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        if sys.argv[1:]:
            main(read_curve(Path(sys.argv[1])))
        else:
            main(run_profile_command(Path(directory) / "curve.yaml"))
