"""A simulated labeller. It uses only the documented files: the manifest, labels.xml and the label files."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ugvseg.logs import LogOptions, open_log


def read_class_ids(export_directory):
    """Return the ids in labels.xml, by class name."""
    elements = ElementTree.parse(Path(export_directory) / "labels.xml").iter("label")
    return {element.findtext("name"): int(element.findtext("id")) for element in elements}


def read_exported_scans(export_directory):
    """For each exported file, yield its stem, its frame from the log, and the indices of its points in that frame."""
    manifest = json.loads((Path(export_directory) / "manifest.json").read_text())
    with np.load(Path(export_directory) / "manifest.npz") as arrays:
        for record in manifest["logs"]:
            files = [file for file in manifest["files"] if file["log"] == record["id"]]
            if not files:
                continue
            options = LogOptions(cameras=(), truth_field=record["options"].get("truth_field"))
            start = files[0]["scan"]
            with open_log(record["path"], options) as log:
                for scan_index, frame in enumerate(log.frames(start, files[-1]["scan"] + 1), start):
                    for stem in (file["stem"] for file in files if file["scan"] == scan_index):
                        yield stem, frame, np.flatnonzero(arrays[f"kept/{stem}"])


def label_disc(export_directory, fraction=1.0, finished=False):
    """Write the log's ground truth to all scans, in a circular sector that covers `fraction` of the disc.

    Points whose class is not in labels.xml become unlabelled.
    """
    export_directory = Path(export_directory)
    class_ids = read_class_ids(export_directory)
    poses = np.loadtxt(export_directory / "poses.txt", ndmin=2).reshape(-1, 3, 4)
    for stem, frame, indices in read_exported_scans(export_directory):
        path = export_directory / "labels" / f"{stem}.label"
        labels = np.zeros(len(indices), "<u4")
        for name, truth_ids in frame.truth.ids_by_name.items():
            labels[np.isin(frame.truth.ids[indices], truth_ids)] = class_ids.get(name, 0)
        if fraction < 1:
            pose = poses[int(stem)]
            x, y = (frame.scan.xyz[indices] @ pose[:2, :3].T + pose[:2, 3]).T
            is_in_sector = np.arctan2(y, x) % (2 * np.pi) < fraction * 2 * np.pi
            labels = np.where(is_in_sector, labels, np.fromfile(path, "<u4"))
        labels.tofile(path)
    if finished:
        (export_directory / "FINISHED").touch()


def set_labels(export_directory, indices, class_id, stem="000000"):
    """Assign `class_id` to the points at `indices` in one label file."""
    path = export_directory / "labels" / f"{stem}.label"
    labels = np.fromfile(path, "<u4")
    labels[indices] = class_id
    labels.tofile(path)
