"""The steps of `ugvseg demo`: simulate a drive, run each component on it, and write one report."""

import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ldls_node.batch.comparison import Comparison, compare_methods
from ldls_node.pipeline import Segmenter
from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically, create_directory
from ugvseg.inspection.report import write_report
from ugvseg.logs import open_log, write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg_cli.console import stderr_console, track_progress
from ugvseg_cli.demo import sections

DRIVE = Drive(frames=80, seed=0, beams=48, speed_m_s=25)
SIMULATION_NOTICE = (
    "This data is simulated: a ray-cast street, similar to part of the starter model's training data. "
    "It shows how ugvseg works, not how accurate it is on real sensors."
)
MARKER_FILE_NAME = "SIMULATED.txt"
"""Identifies a drive that the demo wrote."""


@dataclass(frozen=True)
class DemoResult:
    report_path: Path
    device_description: str
    comparison: Comparison
    suggested_commands: list[str]


def run_demo(output_directory: Path, device: str) -> DemoResult:
    """Write the drive and the report. The drive of an earlier run is reused, and its report is replaced."""
    report_path = output_directory / "report.html"
    log_path = output_directory / "drive"
    has_output = report_path.exists() or log_path.exists()
    if has_output and not (log_path / MARKER_FILE_NAME).exists():
        raise UgvsegError(
            f"{output_directory} has a drive or a report.html that the demo did not write; choose another --out"
        )
    create_directory(output_directory)
    with Segmenter(load_model(), device) as segmenter:
        if not log_path.exists():
            _write_drive(log_path)
        with open_log(log_path) as log:
            comparison = compare_methods(segmenter, log, partial(track_progress, total=len(log)))
        device_description = segmenter.description
    stderr_console.print("Running the scheduler, and selecting discs to label")
    commands = _suggest_commands(output_directory)
    report_sections = [
        sections.create_labels_section(comparison),
        sections.create_surround_section(comparison),
        sections.create_accuracy_section(comparison),
        sections.create_latency_section(comparison, device_description),
        sections.create_scheduler_section(),
        sections.create_dial_section(log_path),
        sections.create_commands_section(commands),
    ]
    write_report(report_path, "ugvseg demo", report_sections, notice=SIMULATION_NOTICE)
    return DemoResult(report_path, device_description, comparison, commands)


def _write_drive(log_path: Path) -> None:
    with create_atomically(log_path) as temporary_path:
        simulated_frames = track_progress(DRIVE.frames(), "Simulating the drive", len(DRIVE))
        write_kitti(temporary_path, simulated_frames)
        (temporary_path / MARKER_FILE_NAME).write_text(f"{SIMULATION_NOTICE}\n")


def _suggest_commands(output_directory: Path) -> list[str]:
    log, labels, curve, project = (
        shlex.quote(str(output_directory / name)) for name in ("drive", "labels", "curve.yaml", "dial")
    )
    return [
        f"ugvseg segment {log} --out {labels} --surround",
        f"ugvseg evaluate {log} --set image_ratio=0.5",
        f"ugvseg profile {log} --out {curve}",
        f"ugvseg dial propose {log} --project {project} --discs 2 --radius 20",
    ]
