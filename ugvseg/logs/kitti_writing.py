"""Writes a SemanticKITTI sequence. It never overwrites, and the directory appears only when it is complete."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.logs.encoding import build_camera_matrix
from ugvseg.logs.kitti import NAMES_FILE
from ugvseg.sensors.geometry import Matrix
from ugvseg.sensors.label_names import SEMANTIC_KITTI, NamesById

logger = logging.getLogger(__name__)


def write_kitti(path: Path, frames: Iterable[Frame]) -> None:
    """Write frames as a SemanticKITTI sequence, numbered from 0. Only the first camera is written, undistorted."""
    poses: list[Matrix] = []
    time_lines = []
    first_view = None
    with create_atomically(path) as directory:
        (directory / "velodyne").mkdir(parents=True)
        for index, frame in enumerate(frames):
            stem = f"{index:06d}"
            _write_scan(directory, stem, frame.scan)
            for view in frame.views:
                first_view = first_view or view
                if view.name == first_view.name:
                    _write_image(directory, stem, view)
            if frame.truth:
                _write_labels(directory, stem, frame.truth)
            if frame.map_from_lidar is not None:
                poses.append(frame.map_from_lidar)
            seconds, nanoseconds = divmod(frame.scan.stamp_ns, 10**9)
            time_lines.append(f"{seconds}.{nanoseconds:09d}\n")
        (directory / "times.txt").write_text("".join(time_lines))
        camera_from_lidar = first_view.camera_from_lidar if first_view else np.eye(4)
        _write_calibration(directory, first_view, camera_from_lidar)
        missing_pose_count = len(time_lines) - len(poses)
        if poses and missing_pose_count:
            logger.warning("%s: poses.txt is not written, because %d scans have no pose", path, missing_pose_count)
        elif poses:
            _write_poses(directory, poses, camera_from_lidar)


def _write_scan(directory: Path, stem: str, scan: Scan) -> None:
    intensity = np.zeros(len(scan.xyz)) if scan.intensity is None else scan.intensity
    np.column_stack([scan.xyz, intensity]).astype("<f4").tofile(directory / "velodyne" / f"{stem}.bin")


def _write_image(directory: Path, stem: str, view: View) -> None:
    (directory / "image_2").mkdir(exist_ok=True)
    _, png = cv2.imencode(".png", _undistort_image(view)[..., ::-1])
    png.tofile(directory / "image_2" / f"{stem}.png")


def _write_labels(directory: Path, stem: str, truth: PointClasses) -> None:
    if truth.ids.max(initial=0) > 0xFFFF:
        raise UgvsegError(f"SemanticKITTI stores class ids up to 65,535, but scan {stem} has {truth.ids.max():,}")
    (directory / "labels").mkdir(exist_ok=True)
    truth.ids.astype("<u4").tofile(directory / "labels" / f"{stem}.label")
    if truth.ids_by_name != SEMANTIC_KITTI and not (directory / NAMES_FILE).exists():
        (directory / NAMES_FILE).write_text(json.dumps(NamesById.from_ids_by_name(truth.ids_by_name).root, indent=1))


def _write_calibration(directory: Path, view: View | None, camera_from_lidar: Matrix) -> None:
    lines = []
    if view:
        projection = build_camera_matrix(view.camera) @ np.eye(3, 4)
        lines = [f"P{index}: {_format_matrix(projection)}" for index in range(4)]
    lines.append(f"Tr: {_format_matrix(camera_from_lidar)}")
    (directory / "calib.txt").write_text("".join(lines))


def _write_poses(directory: Path, lidar_poses: Sequence[Matrix], camera_from_lidar: Matrix) -> None:
    """KITTI stores the poses of the camera."""
    lidar_from_camera = np.linalg.inv(camera_from_lidar)
    lines = [_format_matrix(camera_from_lidar @ pose @ lidar_from_camera) for pose in lidar_poses]
    (directory / "poses.txt").write_text("".join(lines))


def _undistort_image(view: View) -> NDArray[np.uint8]:
    camera_matrix = build_camera_matrix(view.camera)
    coefficients = np.array(view.camera.coefficients)
    if view.camera.fisheye:
        rgb = cv2.fisheye.undistortImage(view.rgb, camera_matrix, coefficients[:4], Knew=camera_matrix)
        return np.asarray(rgb, np.uint8)
    if coefficients.any():
        return np.asarray(cv2.undistort(view.rgb, camera_matrix, coefficients), np.uint8)
    return view.rgb


def _format_matrix(matrix: Matrix) -> str:
    return " ".join(map(repr, matrix[:3].ravel().tolist())) + "\n"
