"""Measures the time and memory of `ugvseg dial propose` on simulated drives of 200 and 2,000 scans, with start-up.

Pass a new directory as the argument to retain the logs and the maps.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ugvseg.logs import write_bag
from ugvseg.sim import Drive


def measure_propose(title: str, log_path: Path, project: Path, *options: str) -> None:
    command = [sys.executable, "-m", "ugvseg_cli", "dial", "propose", log_path, "--project", project, "--json"]
    start_s = time.perf_counter()
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        result = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    print(
        f"{title}: {time.perf_counter() - start_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 1e6:.2f} GB, gap {result['gap']:.3%}",
        flush=True,
    )


def main(output_directory: Path) -> None:
    for scan_count in (200, 2000):
        log_path = output_directory / f"drive{scan_count}"
        project = output_directory / f"project{scan_count}"
        drive = Drive(scan_count, beams=16, columns=512, width=320, height=128)
        write_bag(log_path, drive.frames())
        measure_propose(f"{scan_count:,} scans", log_path, project, "--discs", str(scan_count // 500 + 1))
    second_round_options = ("--discs", "4", "--pool", "min", "--veto", "900,0,30")
    measure_propose("a second round, from cached scores", log_path, project, *second_round_options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary_directory))
