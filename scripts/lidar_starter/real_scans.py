"""Readers of the real training scans. No validation scan is read here."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lidar_starter.labels import CLASSES, SUBCLASS_IDS, LabelledScan, get_label, map_ids_to_labels, match_labels
from ugvseg.camera import Camera
from ugvseg.frame import View
from ugvseg.geometry.ground import compute_height_above_ground
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.logs import open_log
from ugvseg.logs.kitti_layouts import CameraCalibration
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.sensors.geometry import to_homogeneous
from ugvseg.sensors.images import read_image
from ugvseg.sensors.label_names import SEMANTIC_KITTI
from ugvseg.training.sources import MIN_UNOCCLUDED_DEPTH_RATIO

SEMANTIC_KITTI_SEQUENCES = ("00", "01", "02", "03", "04", "09")
SEMANTIC_KITTI_IDS = {**SEMANTIC_KITTI, **SUBCLASS_IDS, "any ground": (49,), "structure": (52,)}
NUSCENES_IDS = {
    "road": (0,),
    "roadside": (1,),
    "man-made": (2,),
    "barrier": (3,),
    "greenery": (4,),
    "person": (5,),
    "cyclist": (6,),
    "vehicle": (7, 8, 9),
}
NUSCENES_EGO_RADIUS_M = 2.5
"""Nearer returns are from the recording car."""
FIRST_KITTI_OBJECT_VALIDATION_FRAME = 35
KITTI_RAW_STRIDE = 6
BOX_CLASSES = {
    "Pedestrian": "person",
    "Person_sitting": "person",
    "Cyclist": "cyclist",
    "Car": "vehicle",
    "Van": "vehicle",
    "Truck": "vehicle",
}
BOX_MARGIN_M = 0.08
MIN_TEACHER_PROBABILITY = 0.7
MAX_GROUND_LABEL_HEIGHT_M = 0.15
MIN_SOLID_LABEL_HEIGHT_M = 0.1


def read_semantic_kitti(data_directory: Path) -> Iterator[LabelledScan]:
    for sequence in SEMANTIC_KITTI_SEQUENCES:
        yield from _read_labelled_scans(data_directory / "semantickitti/sequences" / sequence, SEMANTIC_KITTI_IDS)


def read_nuscenes(data_directory: Path) -> Iterator[LabelledScan]:
    """Convert the sweeps to KITTI's conventions: x is forward, and intensity is at most 1."""
    for scan in _read_labelled_scans(data_directory / "nuscenes_lidarseg", NUSCENES_IDS):
        x, y, z = scan.xyz.T
        converted = LabelledScan(np.column_stack([y, -x, z]), scan.intensity / 255, scan.labels)
        yield converted.select_points(np.hypot(x, y) > NUSCENES_EGO_RADIUS_M)


def read_kitti_raw(data_directory: Path, teacher: Teacher) -> Iterator[LabelledScan]:
    with open_log(next(data_directory.glob("kitti_raw/*/*_sync"))) as log:
        for frame in log.read_frames_at(range(0, len(log), KITTI_RAW_STRIDE)):
            labels = _compute_teacher_labels(frame.scan.xyz, frame.views[0], teacher)
            yield LabelledScan(frame.scan.xyz, frame.scan.intensity, labels)


def read_kitti_object(data_directory: Path, teacher: Teacher) -> Iterator[LabelledScan]:
    """The boxes label people, cyclists and vehicles, and the teacher labels the other classes."""
    directory = data_directory / "kitti_object"
    for scan_path in sorted(directory.glob("velodyne/*.bin")):
        stem = scan_path.stem
        if int(stem) >= FIRST_KITTI_OBJECT_VALIDATION_FRAME:
            continue
        xyz, intensity = _read_points(scan_path)
        projection, rectified_from_lidar = _read_object_calibration(directory / f"calib/{stem}.txt")
        calibration = CameraCalibration.from_projection(projection, rectified_from_lidar)
        (fx, _, cx), (_, fy, cy), _ = calibration.camera_matrix.tolist()
        rgb = read_image(directory / f"image_2/{stem}.jpg")
        view = View(rgb, Camera(rgb.shape[1], rgb.shape[0], fx, fy, cx, cy), calibration.camera_from_lidar)

        labels = _compute_teacher_labels(xyz, view, teacher)
        labels[match_labels(labels, list(BOX_CLASSES.values()))] = 0
        rectified_xyz = xyz @ rectified_from_lidar[:3, :3].T + rectified_from_lidar[:3, 3]
        box_labels = _compute_box_labels(rectified_xyz, directory / f"label_2/{stem}.txt")
        yield LabelledScan(xyz, intensity, np.where(box_labels > 0, box_labels, labels))


def _read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    points = np.fromfile(path, np.float32).reshape(-1, 4)
    return points[:, :3].copy(), points[:, 3].copy()


def _read_labelled_scans(directory: Path, ids_by_name: dict) -> Iterator[LabelledScan]:
    scan_paths = sorted(directory.glob("velodyne/*.bin"))
    if not scan_paths:
        raise SystemExit(f"{directory} contains no velodyne/*.bin; check UGVSEG_DATA")
    for path in scan_paths:
        ids = np.fromfile(directory / f"labels/{path.stem}.label", np.uint32) & 0xFFFF
        yield LabelledScan(*_read_points(path), map_ids_to_labels(ids, ids_by_name))


def _read_object_calibration(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the colour camera's projection matrix and `rectified_from_lidar`."""
    entries = (line.split(":") for line in path.read_text().splitlines() if line)
    matrices = {key: np.array(values.split(), float).reshape(3, -1) for key, values in entries}
    return matrices["P2"], to_homogeneous(matrices["R0_rect"] @ matrices["Tr_velo_to_cam"])


def _compute_box_labels(rectified_xyz: np.ndarray, label_path: Path) -> np.ndarray:
    """A box's position is the centre of its bottom face, and y is down. Its lowest BOX_MARGIN_M may be ground."""
    labels = np.zeros(len(rectified_xyz), np.uint8)
    for kind, *values in map(str.split, label_path.read_text().splitlines()):
        if kind not in BOX_CLASSES:
            continue
        height_m, width_m, length_m, *position_m, yaw_rad = map(float, values[7:14])
        x, y, z = (rectified_xyz - position_m).T
        is_within_length = np.abs(np.cos(yaw_rad) * x - np.sin(yaw_rad) * z) < length_m / 2 + BOX_MARGIN_M
        is_within_width = np.abs(np.sin(yaw_rad) * x + np.cos(yaw_rad) * z) < width_m / 2 + BOX_MARGIN_M
        is_within_height = (-y > BOX_MARGIN_M) & (-y < height_m + BOX_MARGIN_M)
        labels[is_within_length & is_within_width & is_within_height] = get_label(BOX_CLASSES[kind])
    return labels


def _compute_teacher_labels(xyz: np.ndarray, view: View, teacher: Teacher) -> np.ndarray:
    """Return the teacher's confident labels of the unoccluded points, where they agree with the point's height."""
    projection = project_to_image(xyz, view)
    columns, rows = np.rint(projection.uv).astype(int).T
    probabilities = teacher.predict_probabilities(view.rgb, view.camera.fx)[rows, columns]
    is_confident = probabilities.max(axis=1) > MIN_TEACHER_PROBABILITY
    is_unoccluded = compute_depth_ratio(projection, view) > MIN_UNOCCLUDED_DEPTH_RATIO
    labels_by_channel = np.array([get_label(entry.name) * entry.has_points for entry in teacher.classes])
    labels = np.zeros(len(xyz), np.uint8)
    labels[projection.index] = labels_by_channel[probabilities.argmax(axis=1)] * (is_confident & is_unoccluded)

    height_m = compute_height_above_ground(xyz)
    is_ground = CLASSES.on_ground[labels]
    labels *= np.where(is_ground, height_m < MAX_GROUND_LABEL_HEIGHT_M, height_m > MIN_SOLID_LABEL_HEIGHT_M)
    labels[match_labels(labels, ("trail", "water"))] = get_label("any ground")
    return labels
