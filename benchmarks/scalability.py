"""Time and peak memory of every command, the Python API and each node, start-up included, on simulated logs.

The base log is 20 scans of KITTI, of 120,000 points and half a megapixel. `long` has ten times as many scans, and
`dense` ten times the points and pixels in each. Run `make demo` first, or the first cases also compile kernels.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

DRIVES = {
    "small": {"frames": 5, "seed": 41, "beams": 16, "columns": 900, "width": 424, "height": 240, "speed_m_s": 30},
    "long": {"frames": 200, "seed": 42, "beams": 40, "columns": 1200, "width": 720, "height": 300, "speed_m_s": 15},
    "dense": {"frames": 2, "seed": 43, "beams": 256, "columns": 5000, "width": 3840, "height": 1216, "speed_m_s": 30},
}
FIRST_LABELS_SCRIPT = """
import sys
from ldls_node.pipeline import Segmenter
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model
with open_log(sys.argv[1]) as log, Segmenter(load_model()) as segmenter:
    assert segmenter.segment(next(log.frames())).labels.any()
"""


@dataclass(frozen=True)
class ResourceUsage:
    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:7.2f} {self.cpu_s:6.1f} {self.peak_mb:6.0f}"


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[Path], ResourceUsage]
    """Takes a directory that contains `log`, and the results of earlier cases."""
    logs: tuple[str, ...] = tuple(DRIVES)


def run_python(directory: Path, *arguments: str, **environment: str) -> ResourceUsage:
    start_s = time.perf_counter()
    command = [sys.executable, *arguments]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, env=os.environ | environment, text=True, **streams) as process:
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command, stderr=stderr)
    return ResourceUsage(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def measure_command(line: str) -> Callable[[Path], ResourceUsage]:
    return lambda directory: run_python(directory, "-m", "ugvseg_cli", *line.split())


def measure_first_labels(directory: Path, **environment: str) -> ResourceUsage:
    return run_python(directory, "-c", FIRST_LABELS_SCRIPT, "log", **environment)


def measure_cold_start(directory: Path) -> ResourceUsage:
    return measure_first_labels(directory, NUMBA_CACHE_DIR=f"{directory}/kernels", XDG_CACHE_HOME=f"{directory}/cache")


def measure_import(directory: Path) -> ResourceUsage:
    """Import the disc after setting a tenth of each scan's labels to one class."""
    for path in directory.glob("project/export/r1d1/labels/*.label"):
        labels = path.read_bytes()
        edited_labels = labels[-4:] * (len(labels) // 40)
        path.write_bytes(edited_labels + labels[len(edited_labels) :])
    return measure_command("dial import r1d1 --finished --project project")(directory)


def read_resource_usage(process: subprocess.Popen, start_s: float) -> ResourceUsage:
    status_text = Path(f"/proc/{process.pid}/status").read_text()
    peak_kb = status_text.partition("VmHWM:")[2].split()[0]
    elapsed_s = time.perf_counter() - start_s
    cpu_times = psutil.Process(process.pid).cpu_times()
    return ResourceUsage(elapsed_s, cpu_times.user + cpu_times.system, int(peak_kb) / 1000)


def measure_ldls_node(directory: Path) -> ResourceUsage:
    """Until its first labelled cloud, with scans published at 10 Hz."""
    from support.drivers import read_cloud_field, start_ldls_harness
    from support.ros import open_probe_node

    from ugvseg.logs import open_log
    from ugvseg.sensors import messages as ros

    def has_labelled_cloud() -> bool:
        harness.publish_frame(frame)
        time.sleep(0.1)
        clouds = (ros.deserialize_message(data, ros.CLOUD) for data in harness.points.pop_messages())
        return any(read_cloud_field(cloud, "label").any() for cloud in clouds)

    with open_log(directory / "log") as log:
        frame = next(log.frames())
    with open_probe_node() as robot:
        start_s = time.perf_counter()
        with start_ldls_harness(robot) as harness:
            robot.wait_until(has_labelled_cloud, "labels")
            return read_resource_usage(harness.node.process, start_s)


def measure_node(name: str, parameters: Callable[[Path], dict], message: str = "") -> Callable[[Path], ResourceUsage]:
    """Until its first status, or the first with `message`."""

    def measure_startup(directory: Path) -> ResourceUsage:
        from support.ros import open_probe_node  # isort: skip
        from diagnostic_msgs.msg import DiagnosticArray

        with open_probe_node() as robot:
            start_s = time.perf_counter()
            with robot.start_node(f"{name}.node", parameters(directory), {"/diagnostics": "diagnostics"}) as node:
                diagnostic_arrays = robot.collect_messages(DiagnosticArray, "diagnostics")
                diagnostic_arrays.wait_for_message(lambda array: message in array.status[0].message)
                return read_resource_usage(node.process, start_s)

    return measure_startup


def get_dial_parameters(directory: Path) -> dict:
    return {"logs": [directory / "log"], "project": directory / "node_project", "discs": 1, "radius_m": 15}


SMALL = ("small",)
SIZES = ("small", "dense")
LENGTHS = ("small", "long")
CASES = [
    Case("--help", measure_command("--help"), SMALL),
    Case("API, first labels", measure_first_labels),
    Case("the same, cold", measure_cold_start, SMALL),
    Case("check", measure_command("check log")),
    Case("convert", measure_command("convert log copy.db3")),
    Case("segment", measure_command("segment log --out labels")),
    Case("segment --surround", measure_command("segment log --out labels --surround")),
    Case("evaluate", measure_command("evaluate log"), SIZES),
    Case("bench", measure_command("bench log --frames 2"), SIZES),
    Case("profile", measure_command("profile log --out curve.yaml --frames 1 --minutes 0"), SMALL),
    Case("replay", measure_command("replay log --target-latency-ms 60 --frames 10"), SMALL),
    Case("model export", measure_command("model export log --out exported --images 4"), LENGTHS),
    Case("model train", measure_command("model train log --out trained --steps 1"), SMALL),
    Case("model train-lidar", measure_command("model train-lidar log --out lidar --scans 5"), SMALL),
    Case("dial select", measure_command("dial select problem.npz --discs 4 --radius 15")),
    Case("dial propose", measure_command("dial propose log --project project --discs 1 --radius 15")),
    Case("dial export", measure_command("dial export --project project")),
    Case("dial import", measure_import),
    Case("dial status", measure_command("dial status --project project")),
    Case("dial retrain", measure_command("dial retrain --project project --steps 1"), SMALL),
    Case("ldls_node", measure_ldls_node, SIZES),
    Case("scheduler_node", measure_node("scheduler_node", lambda _: {}), SMALL),
    Case("dial_node", measure_node("dial_node", get_dial_parameters, "Done"), SIZES),
]


def write_inputs(directory: Path) -> None:
    """A bag, and for `dial select` its trajectory in a random field."""
    import numpy as np

    from ugvseg.logs import write_bag
    from ugvseg.sim import Drive

    drive = Drive(**DRIVES[directory.name])
    write_bag(directory / "log", drive.frames())
    centres = np.array([drive.compute_pose(index)[:2, 3] for index in range(len(drive))])
    cell_size_m = 0.3 if directory.name == "dense" else 1.0
    min_xy = centres.min(0) - 30
    max_xy = centres.max(0) + 30
    axes = [np.arange(min_xy[axis], max_xy[axis], cell_size_m) for axis in range(2)]
    cells = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    information = np.random.default_rng(0).exponential(size=len(cells))
    np.savez(directory / "problem.npz", cells=cells, information=information, centres=centres)


def main(arguments: argparse.Namespace, root: Path) -> None:
    # A child starts with its parent's peak memory, so nothing large is imported here before the nodes are measured.
    with multiprocessing.get_context("spawn").Pool(len(DRIVES)) as pool:
        pool.map(write_inputs, [root / name for name in DRIVES])
    print(f"{'':20}" + "".join(f"{name:>23}" for name in DRIVES))
    print(f"{'':20}" + f"  {'s':>7} {'CPU s':>6} {'MB':>6}" * len(DRIVES), flush=True)
    failed = False
    selected_cases = (case for case in CASES if case.name.startswith(arguments.prefix))
    for case in selected_cases:
        print(f"{case.name:20}", end="", flush=True)
        try:
            for log in DRIVES:
                is_selected = arguments.all or log in case.logs
                usage = case.measure(root / log) if is_selected else ""
                print(f"{usage!s:>23}", end="")
            print(flush=True)
        except subprocess.CalledProcessError as error:
            failed = True
            print(f"  failed: {error.stderr}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", default="", help="run only the cases with this prefix, such as dial")
    parser.add_argument("--all", action="store_true", help="run the slow cases on the large logs too")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
