"""The measurements on a GPU. Each runs in a separate process, as `measurements.py NAME`, and prints its results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpu_checks.runner import format_check_result
from gpu_checks.steps import SEQUENCES
from ldls_node.backends.cuda import device as cuda_device
from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.constants import PUBLISHED
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import StageTimes
from ldls_node.selftest import MIN_NETWORK_AGREEMENT, measure_median_times
from ldls_node.settings import MAX_SETTINGS
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan
from ugvseg.logs import open_log
from ugvseg.networks.model import Model, load_model

REPEAT_COUNT = 10
MIN_SPEED_UP = 20.0
MAX_HOPPER_MS = 2.0
MAX_NODE_MS = 3.0
MAX_GROWTH = 2.0
"""The limit on the time per point at the largest point count, relative to its minimum over all counts."""
MAX_MIOU_GAP = 1.0
MIN_SURROUND_AGREEMENT = 0.95
SCAN_PERIOD_MS = 100
REPLAY_FRAME_COUNT = 60
REPLAY_TARGET_MS = 30
MIN_ON_TIME_FRACTION = 0.95
POINT_COUNTS = (2000, 20_000, 65_000, 260_000)

CheckResults = Iterator[tuple[str, bool]]


def read_frames(*logs: str) -> list[Frame]:
    frames: list[Frame] = []
    for name in logs:
        with open_log(Path(os.environ["UGVSEG_DATA"]) / name) as log:
            frames += log.frames()
    return frames


def resample_frame(frame: Frame, in_view: np.ndarray, count: int) -> dict[str, Frame]:
    """Frames with `count` points sampled from those in view, by distribution: with 2 cm of noise, or duplicated."""
    rng = np.random.default_rng(0)
    xyz = frame.scan.xyz[in_view]
    clouds = {
        "distinct": rng.choice(xyz, count) + rng.normal(0, 0.02, (count, 3)),
        "each 100 times": np.repeat(rng.choice(xyz, count // 100, replace=False), 100, axis=0),
        "3 distinct positions": rng.choice(rng.choice(xyz, 3), count),
    }
    return {
        distribution: replace(frame, scan=Scan(np.float32(rng.permutation(cloud))))
        for distribution, cloud in clouds.items()
    }


def measure_median_ms(process: Callable[[Frame], object], frames: list[Frame], repeat_count: int) -> float:
    durations_s = []
    for frame in frames * (repeat_count + 1):
        start_s = time.perf_counter()
        process(frame)
        durations_s.append(time.perf_counter() - start_s)
    return 1000 * float(np.median(durations_s[len(frames) :]))


def format_stages(stages: StageTimes) -> str:
    return ", ".join(f"{name} {ms:.2f}" for name, ms in asdict(stages).items())


def label_and_find_obstacles(segmenter: Segmenter, frame: Frame) -> np.ndarray:
    """The complete per-frame workload of the node."""
    return segmenter.process_frame(frame, FrameSettings(surround=segmenter.surround)).raise_on_error().obstacles


def compile_cpu_kernels(model: Model, frames: list[Frame]) -> CheckResults:
    """Fill Numba's cache, so that compilation does not count towards a later step's timeout."""
    with Segmenter(model, "cpu", surround=True) as segmenter:
        for frame in frames:
            label_and_find_obstacles(segmenter, frame)
        segmenter.look_up_labels(frames[0])
    yield from ()


def check_device(model: Model, frames: list[Frame]) -> CheckResults:
    with Segmenter(model, "cuda") as segmenter:
        labels = segmenter.segment(frames[0]).labels
        yield f"{segmenter.description} labels a frame", bool(labels.any())


def compare_with_libraries(
    model: Model, frames: list[Frame], torch_device: str = "cuda", repeat_count: int = REPEAT_COUNT
) -> CheckResults:
    from support.torch_baselines import create_baselines

    with Segmenter(model, "cuda") as segmenter, Segmenter(model, "cuda", PUBLISHED) as published:
        frame_ms = measure_median_ms(segmenter.segment, frames, repeat_count)
        stages = measure_median_times(segmenter, frames, MAX_SETTINGS, repeat_count)
        print(f"{segmenter.description}: {frame_ms:.2f} ms; {format_stages(stages)}")
        published_labels = published.segment(frames[0]).labels
        speed_ups = []
        for name, baseline in create_baselines(model, torch_device).items():
            baseline_ms = measure_median_ms(baseline, frames, repeat_count)
            speed_ups.append(baseline_ms / frame_ms)
            is_equal = baseline(frames[0]) == published_labels
            agreement = np.mean(is_equal[published_labels != 0])
            print(f"{name}: {baseline_ms:.1f} ms, {speed_ups[-1]:.1f}x ugvseg's time; {agreement:.1%} equal labels")
    print(f"the fastest torch-only baseline takes {min(speed_ups[1:]):.1f}x ugvseg's time")
    description = f"at least {MIN_SPEED_UP:g}x the speed of the conventional baseline in view: {speed_ups[0]:.1f}x"
    yield description, speed_ups[0] >= MIN_SPEED_UP
    with closing(cuda_device.open_device()) as device:
        if device.architecture == "sm_90":
            yield f"at most {MAX_HOPPER_MS:g} ms in view: {frame_ms:.2f} ms", frame_ms <= MAX_HOPPER_MS


def measure_scaling(
    model: Model, frames: list[Frame], point_counts: tuple[int, ...] = POINT_COUNTS, repeat_count: int = REPEAT_COUNT
) -> CheckResults:
    point_times_us: dict[str, list[float]] = {}
    with Segmenter(model, "cuda") as segmenter:
        in_view = segmenter.look_up_labels(frames[0]).labels != 0
        for point_count in point_counts:
            for distribution, frame in resample_frame(frames[0], in_view, point_count).items():
                frame_ms = measure_median_ms(segmenter.segment, [frame], repeat_count)
                point_times_us.setdefault(distribution, []).append(1000 * frame_ms / point_count)
                print(f"{point_count:7,} points, {distribution}: {frame_ms:.2f} ms")
    is_linear = all(times_us[-1] <= MAX_GROWTH * min(times_us) for times_us in point_times_us.values())
    yield f"time grows at most linearly up to {point_counts[-1]:,} points", is_linear


def compare_accuracy(model: Model, frames: list[Frame]) -> CheckResults:
    miou = {}
    for device in ("cuda", "cpu"):
        with Segmenter(model, device) as segmenter:
            result = evaluate_frames(frames, segmenter.segment, model.classes)
            lookup = evaluate_frames(frames, segmenter.look_up_labels, model.classes)
        calibration_error = result.expected_calibration_error
        print(f"{device}: mIoU {result.miou:.2f}, ECE {calibration_error:.3f}; lookup {lookup.miou:.2f}")
        miou[device] = result.miou
    description = f"mIoU at most {MAX_MIOU_GAP:g} below the CPU's: {miou['cuda']:.1f} against {miou['cpu']:.1f}"
    yield description, miou["cuda"] >= miou["cpu"] - MAX_MIOU_GAP


def measure_surround(model: Model, frames: list[Frame], repeat_count: int = REPEAT_COUNT) -> CheckResults:
    with Segmenter(model, "cuda", surround=True) as cuda, Segmenter(model, "cpu", surround=True) as cpu:
        label_matches = [cuda.segment(frame).labels == cpu.segment(frame).labels for frame in frames]
        agreement = np.mean([matches.mean() for matches in label_matches])
        stages = measure_median_times(cuda, frames, MAX_SETTINGS, repeat_count)
        frame_ms = measure_median_ms(partial(label_and_find_obstacles, cuda), frames, repeat_count)
    print(f"surround: {stages.total_ms:.2f} ms; {format_stages(stages)}")
    yield f"surround labels agree with the CPU's: {agreement:.1%}", agreement >= MIN_SURROUND_AGREEMENT
    yield f"surround labels and obstacles sustain 10 Hz: {frame_ms:.1f} ms", frame_ms < SCAN_PERIOD_MS


def measure_node(model: Model, frames: list[Frame]) -> CheckResults:
    from node_latency import measure_added_latency

    added_ms = measure_added_latency(frames, "cuda")
    yield f"the node adds at most {MAX_NODE_MS:g} ms: {added_ms:.2f} ms", added_ms <= MAX_NODE_MS


def check_replay(model: Model, frames: list[Frame], device: str = "cuda", gpu_load: str = "0,1,0") -> CheckResults:
    """Run both nodes while another process starts and stops using the GPU."""
    command = [sys.executable, "-m", "ugvseg_cli", "replay", str(Path(os.environ["UGVSEG_DATA"], SEQUENCES[-1]))]
    command += [f"--device={device}", f"--gpu-load={gpu_load}", f"--target-latency-ms={REPLAY_TARGET_MS}"]
    command += [f"--frames={REPLAY_FRAME_COUNT}", "--json"]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    result = json.loads(process.stdout)
    latencies_ms = np.array([frame["latency_ms"] for frame in result["frames"]])
    print("latencies in ms:", latencies_ms.round(1))
    on_time_count = np.count_nonzero(latencies_ms <= REPLAY_TARGET_MS)
    description = f"{on_time_count} of {REPLAY_FRAME_COUNT} frames within {REPLAY_TARGET_MS} ms under a GPU load"
    yield description, on_time_count >= MIN_ON_TIME_FRACTION * REPLAY_FRAME_COUNT


def check_fault_recovery(model: Model, frames: list[Frame]) -> CheckResults:
    """Make a kernel of this process read through a null pointer."""
    with Segmenter(model, "auto") as segmenter:
        expected = segmenter.segment(frames[0]).labels
        segmenter._supervisor._backend._workspace.memory.scores = 0
        try:
            segmenter.segment(frames[0])
        except cuda_device.GpuError as error:
            print(error)
        else:
            yield "an illegal address fails its frame", False
        actual = segmenter.segment(frames[0]).labels
        agreement = np.mean((actual == expected)[expected != 0])
        description = f"after an illegal address the next frame runs on {segmenter.device}: {agreement:.1%} equal"
        yield description, agreement >= MIN_NETWORK_AGREEMENT


MEASUREMENTS: dict[str, Callable[[Model, list[Frame]], CheckResults]] = {
    "numba": compile_cpu_kernels,
    "device": check_device,
    "frame": compare_with_libraries,
    "scaling": measure_scaling,
    "surround": measure_surround,
    "node": measure_node,
    "replay": check_replay,
    "fault": check_fault_recovery,
    "accuracy": compare_accuracy,
}


def print_check_results(check_results: CheckResults) -> int:
    """Return the exit status."""
    exit_status = 0
    for description, passed in check_results:
        print(format_check_result(description, passed))
        exit_status |= not passed
    return exit_status


if __name__ == "__main__":
    try:
        run_measurement = MEASUREMENTS[sys.argv[1]]
        check_results = run_measurement(load_model(), read_frames(*SEQUENCES))
        sys.exit(print_check_results(check_results))
    except UgvsegError as error:
        sys.exit(str(error))
