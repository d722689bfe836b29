"""Measures whether motion compensation improves the alignment of KITTI raw scans and images. Needs UGVSEG_DATA.

The score is the image's horizontal contrast at range discontinuities, divided by its mean at all points in view.
"""

import os
from pathlib import Path

import cv2
import numpy as np

from ugvseg.frame import Frame
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import open_log

IMAGE_DELAY_S = 0.0106
"""From this drive's timestamps.txt."""


def compute_alignment_score(frame: Frame, velocity: np.ndarray, sweep_s: float, delay_s: float) -> float:
    xyz = frame.scan.xyz
    view = frame.views[0]
    # The scanner rotates clockwise, and faces forward at the scan's stamp.
    time_offsets_s = -np.arctan2(xyz[:, 1], xyz[:, 0]) / (2 * np.pi) * sweep_s - delay_s
    compensated_xyz = xyz + time_offsets_s[:, None] * (xyz @ velocity[:3, :3].T + velocity[:3, 3])
    projection = project_to_image(compensated_xyz.astype(np.float32), view)
    range_m = np.linalg.norm(xyz, axis=1)
    adjacent_range_m = np.maximum(np.roll(range_m, 1), np.roll(range_m, -1))
    is_edge = (adjacent_range_m - range_m > 1)[projection.index]
    grey = cv2.GaussianBlur(view.rgb.mean(axis=2), (0, 0), 1)
    columns, rows = projection.uv.round().astype(int).T
    contrast = np.abs(cv2.Sobel(grey, -1, 1, 0))[rows, columns]
    return float(contrast[is_edge].mean() / contrast.mean())


def main() -> None:
    log = open_log(Path(os.environ["UGVSEG_DATA"]) / "kitti_raw")
    frames = list(log.frames())
    scores: dict[str, list[float]] = {}
    for before, frame, after in zip(frames, frames[1:], frames[2:], strict=False):
        interval_s = (after.scan.stamp_ns - before.scan.stamp_ns) / 1e9
        velocity = np.linalg.inv(frame.map_from_lidar) @ (after.map_from_lidar - before.map_from_lidar) / interval_s
        cases = {
            "uncompensated": (0, 0),
            "compensated to image stamp": (0, IMAGE_DELAY_S),
            "deskewed": (interval_s / 2, 0),
            "both": (interval_s / 2, IMAGE_DELAY_S),
        }
        for name, case in cases.items():
            scores.setdefault(name, []).append(compute_alignment_score(frame, velocity, *case))
    for name, values in scores.items():
        improved_count = int(np.greater(values, scores["uncompensated"]).sum())
        print(f"{name:28} {np.mean(values):.3f}, better than uncompensated in {improved_count} of {len(values)} frames")


if __name__ == "__main__":
    main()
