"""`ugvseg profile` and `ugvseg replay`."""

import signal
from dataclasses import astuple, replace
from pathlib import Path
from typing import Annotated

import typer

from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli.console import print_json, print_table, stderr_console, stdout_console, track_progress
from ugvseg_cli.options import (
    Device,
    DeviceOption,
    JsonOption,
    LogArgument,
    LogsArgument,
    ModelOption,
    SurroundOption,
    add_log_options,
)

app = typer.Typer()

OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]
DEFAULT_FRAME_COUNT = 20
DEFAULT_SURROUND_FRAME_COUNT = 6
"""With surround, a frame has several times as many points to score."""
MAX_TABLE_ROWS = 12
_LOAD_STEPS_HELP = "one count for each equal interval of the frames, such as 0,1,0"


@app.command("profile")
@add_log_options
def profile_logs(
    logs: LogsArgument,
    curve_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The curve, as YAML. The report is written next to it.")
    ],
    surround: SurroundOption = False,
    frame_count: Annotated[
        int | None,
        typer.Option(
            "--frames",
            min=1,
            max=500,
            show_default=f"{DEFAULT_FRAME_COUNT}; surround {DEFAULT_SURROUND_FRAME_COUNT}",
            help="The number of frames, evenly spaced over the logs.",
        ),
    ] = None,
    minutes: Annotated[float, typer.Option(min=0, help="The time budget. Refinement stops before exceeding it.")] = 5.0,
    overwrite: OverwriteOption = False,
    model: ModelOption = None,
    device: DeviceOption = Device.auto,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Measure this machine's latency-accuracy curve, for scheduler_node.

    Keep the machine otherwise idle. After an interruption, the same command resumes.

    Example: ugvseg profile drive.mcap --out curve.yaml
    """
    from ldls_node.pipeline import Segmenter
    from scheduler_node.curve import MEASURE_NAMES, SETTING_NAMES, encode_curve
    from scheduler_node.profiling.profile import get_report_path, run_profile, sample_profile_frames
    from ugvseg.networks.model import load_model

    report_path = get_report_path(curve_path.absolute())
    _prepare_output_paths([curve_path, report_path], overwrite)
    default_frame_count = DEFAULT_SURROUND_FRAME_COUNT if surround else DEFAULT_FRAME_COUNT
    frames = sample_profile_frames(logs, replace(options, surround=surround), frame_count or default_frame_count)
    with Segmenter(load_model(model), device.value, surround=surround) as segmenter:
        stderr_console.print(f"Profiling {len(frames)} frames on {segmenter.description}")
        curve = run_profile(segmenter, frames, curve_path, 60 * minutes, track_progress)
    if as_json:
        print_json(encode_curve(curve).model_dump(mode="json", exclude_none=True))
        return
    step = len(curve.points) // MAX_TABLE_ROWS + 1
    rows = [
        [f"{point.latency_ms:.1f}", f"{point.accuracy:.1f}", *astuple(point.settings)]
        for point in (*curve.points[:-1:step], curve.points[-1])
    ]
    print_table(["p50 ms", "accuracy", *SETTING_NAMES], rows)
    stdout_console.print(f"Accuracy is {MEASURE_NAMES[curve.accuracy_measure]}.")
    stdout_console.print(f"Wrote all {len(curve.points)} points to {curve_path}, and a report to {report_path}")


@app.command("replay")
@add_log_options
def replay_log(
    log: LogArgument,
    target_latency_ms: Annotated[float, typer.Option(metavar="MS", help="The scheduler's latency target.")],
    curve: Annotated[Path | None, typer.Option(metavar="FILE", help="A curve to use instead of the default.")] = None,
    surround: SurroundOption = False,
    frame_count: Annotated[
        int, typer.Option("--frames", min=1, max=1_000_000, help="The number of scans to play. The log loops.")
    ] = 600,
    cpu_load: Annotated[str, typer.Option(metavar="N,N...", help=f"CPU load processes: {_LOAD_STEPS_HELP}.")] = "0",
    gpu_load: Annotated[str, typer.Option(metavar="N,N...", help=f"GPU load processes: {_LOAD_STEPS_HELP}.")] = "0",
    fixed: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SETTINGS", help="Compare with fixed settings: heaviest, lightest or NAME=VALUE,...; repeatable."
        ),
    ] = None,
    oracle: Annotated[
        bool, typer.Option("--oracle", help="Compare with an oracle that receives the load schedule in advance.")
    ] = False,
    min_accuracy: Annotated[float | None, typer.Option(help="The minimum accuracy, instead of the default.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write timelines to this file.")] = None,
    overwrite: OverwriteOption = False,
    model: ModelOption = None,
    device: DeviceOption = Device.auto,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Play a log in real time to ldls_node and scheduler_node, and report how often the latency target was met.

    Requires ROS 2. Its traffic is restricted to this machine, and isolated from any running robot.

    Example: ugvseg replay drive.mcap --curve curve.yaml --target-latency-ms 50 --cpu-load 0,1,0 --report replay.html
    """
    from scheduler_node.control.objective import Objective
    from scheduler_node.replay.load import build_load_schedule
    from scheduler_node.replay.replay import ReplayPlan, run_replay
    from scheduler_node.replay.results import build_summary_table
    from ugvseg.logs import open_log

    _prepare_output_paths([report] if report else [], overwrite)
    cpu_counts = _parse_process_counts("--cpu-load", cpu_load)
    gpu_counts = _parse_process_counts("--gpu-load", gpu_load)
    plan = ReplayPlan(
        objective=Objective(target_latency_ms, min_accuracy=min_accuracy),
        levels=build_load_schedule(cpu_counts, gpu_counts, frame_count),
        curve_path=curve,
        model_directory=model,
        device=device.value,
        fixed_settings={text: _parse_fixed_settings(text) for text in fixed or ()},
        include_oracle=oracle,
    )
    signal.signal(signal.SIGHUP, signal.default_int_handler)  # Raise KeyboardInterrupt, which stops the nodes.
    with open_log(log, replace(options, surround=surround)) as reader:
        runs = run_replay(reader, plan, track_progress)
    scheduler_run, *baseline_runs = runs
    if as_json:
        comparison_results = [run.to_json() for run in baseline_runs]
        print_json(scheduler_run.to_json() | {"comparisons": comparison_results})
    else:
        print_table(*build_summary_table(runs))
    if scheduler_run.unlabelled_count:
        stderr_console.print(
            f"{scheduler_run.unlabelled_count} scans had no image and were published unlabelled, "
            "which lowers the reported latencies"
        )
    if report:
        from scheduler_node.replay.report import write_replay_report

        write_replay_report(report, log, runs)
        stderr_console.print(f"Wrote the timelines to {report}")


def _prepare_output_paths(paths: list[Path], overwrite: bool) -> None:
    """Create the parent directories, and raise before minutes of work if a path is unwritable or already exists."""
    from ugvseg.files import create_directory

    for path in paths:
        if path.is_dir():
            raise UgvsegError(f"{path} is a directory; specify a file name")
        if path.exists() and not overwrite:
            raise UgvsegError(f"{path} exists; choose another name, or add --overwrite")
        create_directory(path.parent)


def _parse_process_counts(option: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError as error:
        raise UgvsegError(f"{option} takes numbers of processes, such as 0,1,0, not {text!r}") from error


def _parse_fixed_settings(text: str) -> Settings:
    from scheduler_node.control.objective import parse_pin

    presets = {"heaviest": MAX_SETTINGS, "lightest": MIN_SETTINGS}
    return presets.get(text) or MAX_SETTINGS.replace_values(parse_pin(text))
