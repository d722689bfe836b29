"""Replays 600 frames to the real nodes, while a CPU load process starts or stops every 100 frames. Requires ROS 2.

The target is 80% of the latency at the maximum settings. The scheduler runs with the unmodified curve, which is also
compared with the replayed oracle, then with its latencies multiplied and divided by 3, then with surround at 10 Hz.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from scheduler_node.control.objective import Objective, select_allowed_points
from scheduler_node.curve import DEFAULT_CURVE, Curve, read_curve, write_curve
from scheduler_node.replay.load import build_load_schedule
from scheduler_node.replay.oracle import select_offline_optimum
from scheduler_node.replay.replay import ReplayPlan, run_replay
from scheduler_node.replay.results import ReplayRun
from ugvseg.logs import LogOptions, open_log

LOG_PATH = Path(os.environ["UGVSEG_DATA"]) / "kitti_raw"
LATENCY_FACTORS = {"unscaled": 1, "slow": 3, "fast": 1 / 3}
SETTLING_FRAMES = 20
SURROUND_TARGET_MS = 100.0


def print_run(name: str, run: ReplayRun) -> None:
    median_ms = run.latency_percentiles_ms["p50"]
    print(f"{name}: {run.late_count} late and {run.dropped_count} dropped of {len(run.frames)}")
    print(f"  {run.switch_count} switches; frames to recover {run.recovery_frames}; agreement {run.accuracy:.1f}")
    print(f"  median {median_ms:.1f} ms, {median_ms / run.target_ms:.0%} of the target")


def print_offline_optimum(run: ReplayRun, curve: Curve) -> None:
    """Compare with the best point for each load at which 98% of this run's frames would have met the target."""
    points = select_allowed_points(curve, Objective(run.target_ms))
    optimal_indices = select_offline_optimum(run.frames, points, run.target_ms)
    accuracy_by_settings = {point.settings: point.accuracy for point in points}
    frames = [frame for frame in run.frames[SETTLING_FRAMES:] if frame.timing]
    scheduler_accuracy = np.mean([accuracy_by_settings[frame.timing.settings] for frame in frames])
    optimal_accuracy = np.mean([points[optimal_indices[frame.load]].accuracy for frame in frames])
    print(f"  accuracy on the curve {scheduler_accuracy:.1f}; offline optimum {optimal_accuracy:.1f}", flush=True)


def replay_load_steps(curve: Curve, latency_factor: float, include_oracle: bool) -> None:
    points = tuple(replace(point, latency_ms=latency_factor * point.latency_ms) for point in curve.points)
    objective = Objective(round(0.8 * curve.points[-1].latency_ms, 1))
    levels = build_load_schedule([0, 1] * 3, [], 600)
    with open_log(LOG_PATH) as log, tempfile.TemporaryDirectory() as directory:
        curve_path = Path(directory) / "curve.yaml"
        write_curve(replace(curve, points=points), curve_path)
        plan = ReplayPlan(objective, levels, curve_path, include_oracle=include_oracle)
        scheduler_run, *oracle_runs = run_replay(log, plan)
    print_run(f"latencies x {latency_factor:.2g}, target {objective.target_latency_ms} ms", scheduler_run)
    print_offline_optimum(scheduler_run, curve)
    for run in oracle_runs:
        print_run("replayed oracle", run)


def replay_with_surround() -> None:
    with open_log(LOG_PATH, LogOptions(surround=True)) as log:
        idle_schedule = build_load_schedule([], [], 200)
        (run,) = run_replay(log, ReplayPlan(Objective(SURROUND_TARGET_MS), idle_schedule))
    print_run(f"surround, no load, target {SURROUND_TARGET_MS:g} ms", run)


def main() -> None:
    cases = [*LATENCY_FACTORS, "oracle", "surround"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curve", type=Path, default=DEFAULT_CURVE)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases, help="oracle requires unscaled")
    arguments = parser.parse_args()
    for name, latency_factor in LATENCY_FACTORS.items():
        if name in arguments.only:
            include_oracle = name == "unscaled" and "oracle" in arguments.only
            replay_load_steps(read_curve(arguments.curve), latency_factor, include_oracle)
    if "surround" in arguments.only:
        replay_with_surround()


if __name__ == "__main__":
    main()
