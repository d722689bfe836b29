"""The commands `convert` and `check`."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ugvseg.errors import UgvsegError
from ugvseg.log_options import LogOptions
from ugvseg_cli.console import print_json, print_table, stderr_console, stdout_console, track_progress
from ugvseg_cli.options import JsonOption, LogArgument, add_log_options

if TYPE_CHECKING:
    from ugvseg.inspection.input_diagnostics import Diagnosis

app = typer.Typer()

LEVEL_STYLES = {"ok": "green", "warning": "yellow", "error": "red"}


@app.command("convert")
def run_convert(
    log_path: LogArgument,
    bag_path: Annotated[Path, typer.Argument(metavar="BAG", help="A new directory, or a .mcap or .db3 file.")],
    sqlite: Annotated[bool, typer.Option("--sqlite", help="Use SQLite, which Humble plays without a plugin.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a log as a ROS 2 bag of clouds, images, CameraInfo, TF and odometry. Also repairs a truncated bag.

    Example: ugvseg convert 2011_09_26_drive_0009_sync drive_bag
    """
    from ldls_node.batch.conversion import convert_log
    from ugvseg.logs import open_log

    with open_log(log_path) as log:
        result = convert_log(
            log, bag_path, sqlite, lambda messages, total: track_progress(messages, "Converting", total)
        )
    if as_json:
        print_json({"bag": str(bag_path), "messages": result.message_counts, "left_out": result.skipped_topics})
        return
    counts = ", ".join(f"{count:,} on {topic}" for topic, count in result.message_counts.items())
    stdout_console.print(f"Wrote {bag_path}: {counts}")
    if result.skipped_topics:
        stderr_console.print(f"Skipped the topics that are not sensor inputs: {', '.join(result.skipped_topics)}")


@app.command("check")
@add_log_options
def run_check(
    log_path: Annotated[Path | None, typer.Argument(metavar="LOG", help="Omit it to check the live robot.")] = None,
    overlay_path: Annotated[
        Path | None,
        typer.Option(
            "--overlay", metavar="FILE", help="A new file for the overlay. Default: check.png, then check-2.png."
        ),
    ] = None,
    duration_s: Annotated[
        float, typer.Option("--seconds", min=1, max=60, help="How long to record the live topics.")
    ] = 4.0,
    as_json: JsonOption = False,
    *,
    options: LogOptions,
) -> None:
    """Diagnose the inputs of a log or of the live robot, and save a projection overlay. Exits with 1 on an error.

    Example: ugvseg check my_bag --camera /front/image_raw,offset_ms=-30
    """
    from ugvseg.files import require_unused_path
    from ugvseg.inspection.input_diagnostics import diagnose_log
    from ugvseg.inspection.visualization import write_image
    from ugvseg.logs import open_log

    if overlay_path:
        require_unused_path(overlay_path)
    if log_path:
        with open_log(log_path, options) as log:
            diagnosis = diagnose_log(log)
    else:
        diagnosis = _diagnose_live_robot(duration_s, options)
    if diagnosis.overlay is None:
        overlay_path = None
    else:
        overlay_path = overlay_path or _find_unused_overlay_path()
        write_image(overlay_path, diagnosis.overlay)
    if as_json:
        print_json(_serialize_diagnosis(diagnosis, overlay_path))
    else:
        _print_diagnosis(diagnosis, overlay_path)
    raise typer.Exit(0 if diagnosis.ok else 1)


def _diagnose_live_robot(duration_s: float, options: LogOptions) -> "Diagnosis":
    try:
        from ldls_node.batch.live_capture import diagnose_live_topics
    except ImportError as error:
        raise UgvsegError(
            f"checking the live robot needs ROS 2 ({error}); source its setup.bash, or specify a log"
        ) from error
    stderr_console.print(f"Recording the live topics for {duration_s:g} s...")
    return diagnose_live_topics(duration_s, options)


def _find_unused_overlay_path() -> Path:
    numbered_paths = (Path(f"check-{number}.png") for number in itertools.count(2))
    candidates = itertools.chain([Path("check.png")], numbered_paths)
    return next(path for path in candidates if not path.exists())


def _serialize_diagnosis(diagnosis: "Diagnosis", overlay_path: Path | None) -> dict[str, object]:
    """The JSON keys are a released interface, so they are not derived from field names."""
    return {
        "ok": diagnosis.ok,
        "topics": [
            {"name": topic.name, "type": topic.type, "count": topic.count, "rate_hz": topic.rate_hz, "qos": topic.qos}
            for topic in diagnosis.topics
        ],
        "cameras": [
            {"name": camera.name, "stamp_gap_ms": camera.stamp_gap_ms, "share_in_view": camera.fraction_in_view}
            for camera in diagnosis.cameras
        ],
        "findings": [
            {"level": diagnostic.level, "subject": diagnostic.subject, "text": diagnostic.text}
            for diagnostic in diagnosis.diagnostics
        ],
        "overlay": str(overlay_path) if overlay_path else None,
    }


def _print_diagnosis(diagnosis: "Diagnosis", overlay_path: Path | None) -> None:
    rows = []
    for topic in diagnosis.topics:
        rate = f"{topic.rate_hz:.1f}" if topic.rate_hz else "-"
        rows.append((topic.name, topic.type.rpartition("/")[2], topic.qos, f"{topic.count:,}", rate))
    if rows:
        print_table(("Topic", "Type", "QoS", "Messages", "Hz"), rows, left_aligned_columns=3)
        stdout_console.print()
    for level, style in LEVEL_STYLES.items():
        for diagnostic in diagnosis.diagnostics:
            if diagnostic.level == level:
                stdout_console.print(f"{level:9}", style=style, end="")
                stdout_console.print(f"{diagnostic.subject}: {diagnostic.text}")
    if overlay_path:
        stdout_console.print(f"\nInspect {overlay_path}: the colours must change at object boundaries.")
