"""Measures `ugvseg dial select`, with start-up, on KITTI's real trajectories and a synthetic information field.

Pass any of `03`, `all` and `variants` to run only those parts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from support.discs import build_dense_coverage, generate_information_field, solve_reference_milp

RADIUS_M = 50
Problem = dict[str, np.ndarray]
"""The arrays of the command's .npz file."""


def generate_problem(name_pattern: str, cell_m: float, seed: int = 0) -> Problem:
    """Combine the trajectories whose names match the glob `name_pattern`, offset by 5 km from one another."""
    trajectory_directory = Path(os.environ["UGVSEG_DATA"]) / "kitti_trajectories"
    paths = sorted(trajectory_directory.glob(f"{name_pattern}.txt"))
    trajectories = [np.loadtxt(path)[:, [3, 11]] + (5000 * index, 0) for index, path in enumerate(paths)]
    rng = np.random.default_rng(seed)
    fields = [generate_information_field(trajectory, cell_m, RADIUS_M, rng) for trajectory in trajectories]
    cells, information = zip(*fields, strict=True)
    return {
        "cells": np.concatenate(cells),
        "information": np.concatenate(information),
        "centres": np.concatenate(trajectories),
    }


def measure_select(
    title: str, problem: Problem, disc_count: int, radius_m: float = RADIUS_M, *options: str
) -> tuple[float, float]:
    """Run the command and print its measurements. Return its objective value and its duration in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        problem_path = Path(directory, "problem.npz")
        np.savez(problem_path, **problem)
        command = [sys.executable, "-m", "ugvseg_cli", "dial", "select", problem_path, "--json"]
        command += ["--discs", str(disc_count), "--radius", str(radius_m), *options]
        start_s = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            result = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        duration_s = time.perf_counter() - start_s
    print(
        f"{title}: {len(problem['centres']):,} centres, {len(problem['cells']):,} cells, {disc_count} discs: "
        f"value {result['value']:.3f}, gap {result['gap']:.4%}, {duration_s:.2f} s, {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )
    return result["value"], duration_s


def compare_with_reference_milp() -> None:
    problem = generate_problem("03", 2)
    value, duration_s = measure_select("trajectory 03, 2 m", problem, 4)
    z = build_dense_coverage(problem["cells"], problem["centres"], RADIUS_M)
    start_s = time.perf_counter()
    reference_value = solve_reference_milp(z, problem["information"], 4, gap=0.001)
    reference_s = time.perf_counter() - start_s
    print(
        f"reference MILP: {reference_s:.1f} s, {reference_s / duration_s:.0f}x as long; "
        f"`dial select` reaches {value / reference_value:.4%} of its value"
    )


def measure_all_trajectories() -> None:
    measure_select("all trajectories, 1 m", generate_problem("*", 1), 95)


def measure_variants() -> None:
    problem = generate_problem("*", 2, seed=1)
    rng = np.random.default_rng(0)
    utm_offset = np.array([456_000, 5_430_000])
    shuffled = {"cells": problem["cells"] + utm_offset, "centres": rng.permutation(problem["centres"]) + utm_offset}
    measure_select("shuffled, in UTM", problem | shuffled, 95)
    measure_select("uniform information", problem | {"information": np.ones(len(problem["cells"]))}, 95)
    measure_select("overlapping discs", problem, 250)
    measure_select("radius 15 m", problem, 400, 15)
    measure_select("squares", problem, 95, RADIUS_M, "--shape", "square")
    cells = np.argwhere(np.ones((150, 150))) * 2.0
    area_problem = {"cells": cells, "information": np.ones(len(cells)), "centres": rng.uniform(0, 300, (1200, 2))}
    measure_select("uniform information and random centres, for 10 s", area_problem, 30, 30, "--time-limit-s", "10")


if __name__ == "__main__":
    benchmarks = {"03": compare_with_reference_milp, "all": measure_all_trajectories, "variants": measure_variants}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
