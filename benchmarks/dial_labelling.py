"""Time and peak memory of `ugvseg dial export` and `import` for one disc, including process start-up, on simulated
drives of 100 and 1,000 scans. Also the coverage and accuracy of the labels propagated to the omitted scans.

Pass a new directory as the argument to retain the logs and the projects.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.labeller import label_disc
from support.labelling_scene import add_round

from dial_node.labelling.annotations import read_labelled_discs, read_labelled_scans
from dial_node.labelling.cropping import compute_disc_mask
from dial_node.project.directory import read_project
from ugvseg.logs import write_bag
from ugvseg.sim import Drive

DRIVE_LENGTH_M = 100
RADIUS_M = 50


def measure_command(title: str, project_directory: Path, *arguments: str) -> dict:
    """Run `ugvseg dial ARGUMENTS`, print its resource usage, and return the JSON of its first disc."""
    command = [sys.executable, "-m", "ugvseg_cli", "dial", *arguments, "--project", project_directory, "--json"]
    start_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        result = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    print(
        f"  {title}: {time.perf_counter() - start_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )
    return result["discs"][0]


def measure_size_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*")) / 1e6


def evaluate_propagation(project_directory: Path) -> None:
    project = read_project(project_directory)
    [disc] = read_labelled_discs(project)
    classes = disc.latest_import.classes
    manifest = disc.export.manifest
    exported_indices = {file.scan_index for file in manifest.files}
    point_count = 0
    labelled_count = 0
    correct_count = 0
    for scan in read_labelled_scans(project, classes, stride=3, cameras=False):
        if scan.scan_index in exported_indices:
            continue
        truth = classes.map_ids_to_labels(scan.frame.truth.ids, scan.frame.truth.ids_by_name)
        is_labelled = scan.reviewed_labels > 0
        point_count += compute_disc_mask(scan.frame, manifest.disc).sum()
        labelled_count += is_labelled.sum()
        correct_count += (scan.reviewed_labels == truth)[is_labelled].sum()
    if labelled_count:
        print(
            f"  omitted scans: {labelled_count / point_count:.1%} of their points labelled, "
            f"{correct_count / labelled_count:.2%} of those correct"
        )


def main(directory: Path) -> None:
    for scan_count in (100, 1000):
        log_path = directory / f"drive{scan_count}"
        project_directory = directory / f"project{scan_count}"
        print(f"{scan_count:,} scans over {DRIVE_LENGTH_M} m", flush=True)
        drive = Drive(scan_count, width=320, height=128, speed_m_s=10 * DRIVE_LENGTH_M / scan_count)
        write_bag(log_path, drive.frames())
        add_round(project_directory, [log_path], scan_count // 2, RADIUS_M, cameras=None)
        disc = measure_command("export", project_directory, "export")
        label_disc(disc["folder"])
        measure_command("import", project_directory, "import", "--finished")
        measure_command("import without changes", project_directory, "import")
        measure_command("status", project_directory, "status")
        print(
            f"  {disc['scans']} scans exported, {disc['points']:,} points; "
            f"{measure_size_mb(project_directory / 'export'):.0f} MB exported, "
            f"{measure_size_mb(project_directory / 'returned'):.1f} MB stored"
        )
        evaluate_propagation(project_directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary_directory))
