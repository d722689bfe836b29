"""The HTML report of a replay."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from scheduler_node.curve import MEASURE_NAMES, SETTING_NAMES
from scheduler_node.hardware import detect_hardware
from scheduler_node.plots import plot_timeline
from scheduler_node.replay.results import RECOVERY_WINDOW, ReplayRun, build_summary_table
from ugvseg.inspection.report import Block, Plot, Section, Table, write_report


def write_replay_report(path: Path, log_path: Path, runs: Sequence[ReplayRun]) -> None:
    scheduler_run = runs[0]
    summary: list[Block] = [
        f"{len(scheduler_run.frames)} frames of {log_path}, with a target of {scheduler_run.target_ms:g} ms, "
        f"on {detect_hardware()}.",
        Table(*build_summary_table(runs)),
        f"Accuracy is {MEASURE_NAMES[scheduler_run.accuracy_measure]}, over the labelled frames. Recovery is the "
        f"largest number of frames between a load step and {RECOVERY_WINDOW} consecutive frames within the target.",
    ]
    sections = []
    for run in runs:
        plot = Plot(_plot_run(run), "Latency, load and settings by frame.")
        sections.append(Section(run.name, [plot]))
    write_report(path, "Replay", [Section("Summary", summary), *sections])


def _plot_run(run: ReplayRun) -> Figure:
    timings = [frame.timing for frame in run.frames]
    loads = {"CPU load": [frame.load.cpu for frame in run.frames], "GPU load": [frame.load.gpu for frame in run.frames]}
    load_panels = {name: counts for name, counts in loads.items() if any(counts)}
    setting_panels = {
        name: [getattr(timing.settings, name) if timing else None for timing in timings] for name in SETTING_NAMES
    }
    latencies_ms = [timing.latency_ms if timing else None for timing in timings]
    return plot_timeline(run.target_ms, latencies_ms, load_panels | setting_panels)
