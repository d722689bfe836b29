"""The commands `segment`, `evaluate` and `bench`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ldls_node.constants import DEFAULT, PUBLISHED
from ldls_node.settings import Settings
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
    SetOption,
    SurroundOption,
    add_log_options,
    add_option_group,
    parse_assignments,
)

if TYPE_CHECKING:
    from ldls_node.batch.evaluation import Evaluation, SurroundEvaluation
    from ldls_node.batch.label_files import LabelCounts
    from ldls_node.batch.latency import Latency, Percentiles
    from ldls_node.batch.method import LabellingMethod
    from ldls_node.pipeline import Segmenter

app = typer.Typer()

SOURCE_NAMES = {1: "camera", 2: "LiDAR network", 3: "label cache", 4: "--label-field"}
SOURCE_JSON_KEYS = {1: "camera", 2: "lidar", 3: "memory", 4: "given"}
"""By `Source` value. JSON keys are a released interface, so they are not derived from Python names."""


def _build_method(
    surround: SurroundOption = False,
    lookup: Annotated[bool, typer.Option("--lookup", help="Use pixel lookup instead of diffusion.")] = False,
    published: Annotated[bool, typer.Option("--published", help="Diffuse with the published constants.")] = False,
    set_arguments: SetOption = None,
    model: ModelOption = None,
    device: DeviceOption = Device.auto,
) -> "LabellingMethod":
    if lookup and surround:
        raise UgvsegError("--lookup reads only the cameras' pixels, so it excludes --surround; omit one of them")
    changes = parse_assignments(set_arguments)
    constants = PUBLISHED if published else DEFAULT
    setting_names = [setting.name for setting in Settings.describe_fields()]
    constant_names = [constant.name for constant in constants.describe_fields()]
    unknown_names = sorted(changes.keys() - {*setting_names, *constant_names})
    if unknown_names:
        raise UgvsegError(
            f"there is no setting {unknown_names[0]!r}; choose from {', '.join(setting_names)}, "
            f"or the constants {', '.join(constant_names)}"
        )
    settings = Settings().replace_values({name: value for name, value in changes.items() if name in setting_names})
    constants = constants.replace_values({name: value for name, value in changes.items() if name in constant_names})

    from ldls_node.batch.method import LabellingMethod

    return LabellingMethod(settings, constants, lookup, surround, model, device.value)


_add_method_options = add_option_group("method", _build_method)


@contextmanager
def _open_segmenter(method: "LabellingMethod") -> Iterator["Segmenter"]:
    with method.create_segmenter() as segmenter:
        stderr_console.print(f"Device: {segmenter.description}")
        yield segmenter


def _serialize_method(method: "LabellingMethod", segmenter: "Segmenter") -> dict[str, object]:
    return {"device": segmenter.device, "settings": asdict(method.settings), "surround": method.surround}


@app.command("segment")
@add_log_options
@_add_method_options
def run_segment(
    log_path: LogArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory for labels/ and classes.json.")
    ],
    write_bag: Annotated[bool, typer.Option("--bag", help="Also write the labelled clouds to DIR/bag.")] = False,
    as_json: JsonOption = False,
    *,
    method: "LabellingMethod",
    options: LogOptions,
) -> None:
    """Label every scan of a log, with one uint32 per point in input order.

    With --surround, DIR/sources has one byte per point: 0 unlabelled, 1 camera, 2 LiDAR network, 3 label cache,
    4 --label-field.

    Example: ugvseg segment my_bag --out labelled --surround --set image_ratio=0.5
    """
    from ldls_node.batch.label_files import write_labels

    with method.open_log(log_path, options) as log, _open_segmenter(method) as segmenter:
        label_frame = partial(method.label_frame, segmenter)
        progress = partial(track_progress, total=len(log))
        counts = write_labels(log, label_frame, segmenter.classes, output_directory, write_bag, progress)
        method_summary = _serialize_method(method, segmenter)
    if as_json:
        print_json({"out": str(output_directory)} | _serialize_counts(counts, method.surround) | method_summary)
    else:
        _print_counts(counts, output_directory)
    if not counts.labelled_count and not method.surround:
        stderr_console.print(
            "No point was in a camera's view. Run `ugvseg check` to find the cause; --surround needs no camera."
        )


def _serialize_counts(counts: "LabelCounts", surround: bool) -> dict[str, object]:
    return {
        "frames": counts.frame_count,
        "points": counts.point_count,
        "labelled": counts.labelled_count,
        "sources": {key: counts.source_counts[source] for source, key in SOURCE_JSON_KEYS.items()} if surround else {},
    }


def _print_counts(counts: "LabelCounts", output_directory: Path) -> None:
    stdout_console.print(
        f"Wrote {counts.frame_count:,} frames to {output_directory}; "
        f"{counts.labelled_count:,} of {counts.point_count:,} points have a label."
    )
    percentages = [
        f"{name} {counts.source_counts[source] / counts.labelled_count:.1%}"
        for source, name in SOURCE_NAMES.items()
        if counts.source_counts[source]
    ]
    if percentages:
        stdout_console.print(f"By source: {', '.join(percentages)}")


@app.command("evaluate")
@add_log_options
@_add_method_options
def run_evaluate(
    log_paths: LogsArgument, as_json: JsonOption = False, *, method: "LabellingMethod", options: LogOptions
) -> None:
    """Compute IoU per class and mIoU against the logs' ground truth, in view and, with --surround, outside it.

    Example: ugvseg evaluate sequences/05 sequences/07 --surround
    """
    from ldls_node.batch.evaluation import chain_logs, evaluate_frames

    with ExitStack() as stack:
        logs = [stack.enter_context(method.open_log(path, options)) for path in log_paths]
        segmenter = stack.enter_context(_open_segmenter(method))
        frames = track_progress(chain_logs(logs, segmenter.forget), "Evaluating", sum(map(len, logs)))
        result = evaluate_frames(frames, partial(method.label_frame, segmenter), segmenter.classes)
        method_summary = _serialize_method(method, segmenter)
    if as_json:
        print_json(_serialize_evaluation(result) | method_summary)
    else:
        _print_evaluation(result)


def _serialize_evaluation(result: "Evaluation") -> dict[str, object]:
    outside = None
    if result.outside:
        outside = {
            "labelled_percent": result.outside.labelled_percent,
            "miou": result.outside.miou,
            "iou": result.outside.iou,
            "small_class_iou": result.outside.small_class_iou,
            "class_points": result.outside.class_points,
            "absent_class_predictions": result.outside.absent_class_predictions,
            "solid_as_drivable_percent": result.outside.solid_as_drivable_percent,
            "expected_calibration_error": result.outside.expected_calibration_error,
        }
    return {
        "miou": result.miou,
        "iou": result.iou,
        "small_class_iou": result.small_class_iou,
        "class_points": result.class_points,
        "absent_class_predictions": result.absent_class_predictions,
        "expected_calibration_error": result.expected_calibration_error,
        "frames": result.frames,
        "outside": outside,
    }


def _print_evaluation(result: "Evaluation") -> None:
    outside = result.outside
    regions: dict[str, Evaluation | SurroundEvaluation] = {}
    # Without a camera, the primary metrics are those of the points outside the view.
    if not outside or (outside.iou, outside.class_points) != (result.iou, result.class_points):
        regions["in view"] = result
    if outside:
        regions["outside"] = outside
    _print_class_table(regions)
    for region, metrics in regions.items():
        stdout_console.print(
            f"mIoU {metrics.miou:.1f} {region}, over {len(metrics.iou)} classes and {result.frames:,} frames; "
            f"expected calibration error {metrics.expected_calibration_error:.3f}"
        )
        if metrics.absent_class_predictions:
            counts = ", ".join(f"{name} {count:,}" for name, count in metrics.absent_class_predictions.items())
            stdout_console.print(
                f"Points {region} with a class that the ground truth lacks, scored as misses: {counts}"
            )
    if outside:
        stdout_console.print(f"Outside the view, {outside.labelled_percent:.1f}% of the points have a label.")
        if outside.solid_as_drivable_percent is not None:
            stdout_console.print(
                f"On average, {outside.solid_as_drivable_percent:.1f}% of a solid class's points outside the view "
                "have a drivable label."
            )


def _print_class_table(regions: "dict[str, Evaluation | SurroundEvaluation]") -> None:
    from ldls_node.batch.evaluation import SMALL_CLASS_NOTE, format_class_iou

    header = ["class"]
    for region in regions:
        header += [f"points {region}", f"IoU {region}"]
    rows = []
    for name in next(iter(regions.values())).class_points:
        if any(metrics.class_points[name] for metrics in regions.values()):
            row = [name]
            for metrics in regions.values():
                row += [f"{metrics.class_points[name]:,}", format_class_iou(metrics, name)]
            rows.append(row)
    print_table(header, rows, left_aligned_columns=1)
    if any(metrics.small_class_iou for metrics in regions.values()):
        stdout_console.print(SMALL_CLASS_NOTE)


@app.command("bench")
@add_log_options
@_add_method_options
def run_bench(
    log_path: LogArgument,
    frame_count: Annotated[
        int, typer.Option("--frames", min=1, help="The number of frames to time, cycling through the log's first 20.")
    ] = 60,
    as_json: JsonOption = False,
    *,
    method: "LabellingMethod",
    options: LogOptions,
) -> None:
    """Time whole frames and their stages, from arrays in memory to labels and obstacles in memory.

    Example: ugvseg bench my_bag --set num_knn=10 --json
    """
    from ldls_node.batch.latency import measure_latency, preload_frames

    with method.open_log(log_path, options) as log:
        frames = preload_frames(log, frame_count)
    with _open_segmenter(method) as segmenter:
        latency = measure_latency(frames, partial(method.time_frame, segmenter), frame_count, track_progress)
        method_summary = _serialize_method(method, segmenter)
    if as_json:
        print_json(_serialize_latency(latency) | method_summary)
        return
    stages = [(name, times) for name, times in latency.stages_ms.items() if method.surround or name != "surround"]
    rows = [(name, f"{times.p50:.2f}", f"{times.p95:.2f}") for name, times in (*stages, ("frame", latency.latency_ms))]
    print_table(("ms", "p50", "p95"), rows, left_aligned_columns=1)


def _serialize_latency(latency: "Latency") -> dict[str, object]:
    def serialize_percentiles(times: "Percentiles") -> dict[str, float]:
        return {"p50": times.p50, "p95": times.p95}

    return {
        "frames": latency.frames,
        "latency_ms": serialize_percentiles(latency.latency_ms),
        "stages_ms": {stage: serialize_percentiles(times) for stage, times in latency.stages_ms.items()},
    }
