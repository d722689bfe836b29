"""Times `ugvseg profile` on KITTI frames, without and with surround, and checks that its latencies are reproducible.

`--update-bundled` also replaces the two default curves. `--keep DIRECTORY` retains the full curves and their reports.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import Settings
from scheduler_node.curve import DEFAULT_CURVE, DEFAULT_SURROUND_CURVE, Curve, format_settings, read_curve, write_curve
from scheduler_node.pareto_front import prune_pareto_front
from ugvseg.frame import Frame
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model

LOG_PATH = Path(os.environ["UGVSEG_DATA"]) / "kitti_raw"
DEFAULT_CURVE_POINTS = 40
DEFAULT_CURVE_CLASS_POINTS = 6
"""Small latency differences do not transfer to other machines, and the scheduler parses both files at every start."""
SCAN_PERIOD_MS = 100


def run_profile_command(curve_path: Path, *options: str) -> Curve:
    start_s = time.perf_counter()
    command = [sys.executable, "-m", "ugvseg_cli", "profile", LOG_PATH, "--out", curve_path, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"{' '.join(['profile', *options])}: {time.perf_counter() - start_s:.0f} s")
    return read_curve(curve_path)


def prune_curve(curve: Curve) -> Curve:
    latency_ms, accuracy = np.array([(point.latency_ms, point.accuracy) for point in curve.points]).T
    pruned_indices = prune_pareto_front(latency_ms, accuracy, DEFAULT_CURVE_POINTS)
    indices = dict.fromkeys([*pruned_indices, len(curve.points) - 1])
    class_step = len(curve.class_points) // DEFAULT_CURVE_CLASS_POINTS + 1
    points = tuple(curve.points[index] for index in indices)
    return replace(curve, points=points, class_points=curve.class_points[::class_step])


def print_summary(curve: Curve) -> None:
    points = curve.points
    real_time_points = [point for point in points if point.latency_p95_ms <= SCAN_PERIOD_MS]
    print(f"  {len(points)} points. The fastest, the most accurate with a p95 within 100 ms, and the slowest:")
    for point in points[0], *real_time_points[-1:], points[-1]:
        print(
            f"    {point.latency_ms:.1f} ms (p95 {point.latency_p95_ms:.1f}), "
            f"agreement {point.accuracy:.1f}: {format_settings(point.settings)}"
        )


def measure_median_ms(segmenter: Segmenter, frames: list[Frame], settings: Settings) -> float:
    frame_settings = FrameSettings(settings, surround=segmenter.surround)
    times_ms = []
    for frame in frames:
        start_s = time.perf_counter()
        segmenter.process_frame(frame, frame_settings).raise_on_error()
        times_ms.append(1e3 * (time.perf_counter() - start_s))
    return float(np.median(times_ms))


def check_reproducibility(curve: Curve) -> None:
    """Unlike the profile, this runs each point on the whole log consecutively, and pools no measurements."""
    with open_log(LOG_PATH) as log, Segmenter(load_model(), surround=curve.surround) as segmenter:
        frames = list(log.frames())
        segmenter.warm_up(frames[0])
        errors = [point.latency_ms / measure_median_ms(segmenter, frames, point.settings) - 1 for point in curve.points]
    absolute_errors = np.abs(errors)
    print(
        f"  measured again: bias {np.mean(errors):+.1%}, median error {np.median(absolute_errors):.1%}, "
        f"maximum {absolute_errors.max():.1%}; {(absolute_errors <= 0.1).sum()} of {len(errors)} within 10%"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-bundled", action="store_true")
    parser.add_argument("--minutes", default="5", help="the time budget of each profile")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        for default_path, options in {DEFAULT_CURVE: [], DEFAULT_SURROUND_CURVE: ["--surround"]}.items():
            curve_path = output_directory / default_path.name.removeprefix("default_")
            curve = run_profile_command(curve_path, "--minutes", arguments.minutes, *options)
            print_summary(curve)
            check_reproducibility(curve)
            if arguments.update_bundled:
                write_curve(prune_curve(curve), default_path)


if __name__ == "__main__":
    main()
