"""Regenerate the published figures: run every benchmark in this directory, or those named, and save their output.

Run it on an idle machine, with UGVSEG_DATA set. It exits with 1 if a benchmark fails, as `gpu` does without a GPU.
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from scheduler_node.hardware import detect_hardware

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARK_DIRECTORY.parent
BENCHMARKS = {path.stem: path for path in sorted(BENCHMARK_DIRECTORY.glob("*.py")) if path.name != Path(__file__).name}


def run_benchmark(script: Path, output: Path, heading: str) -> bool:
    """Some benchmarks publish ROS 2 messages, so all run in a loopback-only network namespace."""
    command = [ROOT / "scripts" / "isolated.sh", sys.executable, "-u", script]
    start_s = time.monotonic()
    with (
        output.open("w", buffering=1) as output_file,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
    ):
        output_file.write(f"# {heading}\n")
        for line in process.stdout:
            print(line, end="", flush=True)
            output_file.write(line)
        output_file.write(f"# exit status {process.wait()}, after {time.monotonic() - start_s:.0f} s\n")
    return process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--out", type=Path, default=BENCHMARK_DIRECTORY / "results" / f"{datetime.now():%Y-%m-%d-%H%M%S}"
    )
    arguments = parser.parse_args()
    names = [Path(name).stem for name in arguments.names] or list(BENCHMARKS)
    unknown_names = [name for name in names if name not in BENCHMARKS]
    if unknown_names:
        parser.error(f"there is no benchmark {unknown_names[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if not Path(os.environ.get("UGVSEG_DATA", ""), "kitti_raw").is_dir():
        parser.error("set UGVSEG_DATA to the directory of real data, which docs/measurements.md describes")
    os.environ["UGVSEG_DATA"] = str(Path(os.environ.get("UGVSEG_DATA", "")).resolve())
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True).stdout
    heading = f"{commit.strip() or 'no commit'}; Python {sys.version.split()[0]}; {detect_hardware()}"
    arguments.out.mkdir(parents=True, exist_ok=True)
    failed_names = []
    for number, name in enumerate(names, start=1):
        print(f"\n== {name} ({number} of {len(names)})", flush=True)
        if not run_benchmark(BENCHMARKS[name], arguments.out / f"{name}.txt", heading):
            failed_names.append(name)
    print(f"\nThe output is in {arguments.out}")
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
