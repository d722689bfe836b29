"""The accuracy of a model's camera network on the CPU's INT8 path: streets, off-road pixels, a puddle and people.

Usage: UGVSEG_DATA=DIR python benchmarks/starter_model.py [MODEL_DIRECTORY] [--teacher]
"""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from support import datasets

from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.pipeline import Segmenter
from ugvseg.camera import Camera
from ugvseg.classes import ClassTable
from ugvseg.frame import Frame, Scan, View
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model
from ugvseg.sensors.images import read_image

if TYPE_CHECKING:
    from ugvseg.networks.teacher.teacher import Teacher

DATA_DIRECTORY = Path(os.environ["UGVSEG_DATA"])
YCOR_IDS = {"trail": (1, 3), "terrain": (2,), "vegetation": (6, 7)}
YCOR_FOCAL_LENGTH_PX = 380.0
YCOR_PIXEL_STRIDE = 4
RELLIS_PUDDLE_ID = 31
FIRST_KITTI_OBJECT_FRAME = "000035"
PERSON_TYPES = ("Pedestrian", "Person_sitting", "Cyclist")
MIN_BOX_POINTS = 20
BOX_MARGIN_M = 0.15
"""A point within this distance of a box counts as correct for the precision, because the boxes are tight."""
GROUND_CLEARANCE_M = 0.1
"""Points lower than this in a box are ground, and do not count for the recall."""


class TeacherLookup:
    """Stands in for a `Segmenter`, with the teacher's label at each point's pixel and no diffusion."""

    def __init__(self, teacher: "Teacher") -> None:
        self.teacher = teacher

    def look_up_labels(self, frame: Frame) -> SimpleNamespace:
        (view,) = frame.views
        projection = project_to_image(frame.scan.xyz, view)
        probabilities = self.teacher.predict_probabilities(view.rgb, view.camera.fx)
        columns, rows = np.rint(projection.uv).astype(int).T
        scores = probabilities[rows, columns] * [entry.has_points for entry in self.teacher.classes]
        labels, confidence = np.zeros(len(frame.scan.xyz), np.uint32), np.zeros(len(frame.scan.xyz), np.float32)
        labels[projection.index] = scores.argmax(1) + 1
        confidence[projection.index] = scores.max(1) / scores.sum(1)
        return SimpleNamespace(labels=labels, confidence=confidence, source=None)

    segment = look_up_labels


Labeller = Segmenter | TeacherLookup


def format_by_class(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in values.items())


def format_label_percentages(labels: np.ndarray, classes: ClassTable) -> str:
    percentages = 100 * np.bincount(labels, minlength=len(classes) + 1) / max(1, len(labels))
    return format_by_class(
        {classes.names[label]: percentages[label] for label in np.argsort(-percentages) if percentages[label] >= 1}
    )


def report_streets(segmenter: Labeller, classes: ClassTable) -> None:
    frames = []
    for sequence in ("05", "07"):
        with open_log(DATA_DIRECTORY / "semantickitti/sequences" / sequence) as log:
            frames += log.frames()
    result = evaluate_frames(frames, segmenter.segment, classes)
    lookup_miou = evaluate_frames(frames, segmenter.look_up_labels, classes).miou
    print(f"SemanticKITTI 05 and 07 in view: mIoU {result.miou:.1f}, {result.miou - lookup_miou:+.1f} over lookup")
    print(f"  {format_by_class(result.iou)}")
    print(f"  expected calibration error {result.expected_calibration_error:.3f}")


def create_pixel_frame(rgb: np.ndarray, focal_length_px: float) -> Frame:
    """Return a frame with one point per sampled pixel, in row-major order, so that lookup gives the pixels' labels."""
    height, width = rgb.shape[:2]
    camera = Camera(width, height, focal_length_px, focal_length_px, width / 2, height / 2)
    rows, columns = np.mgrid[1:height:YCOR_PIXEL_STRIDE, 1:width:YCOR_PIXEL_STRIDE].reshape(2, -1)
    rays = np.column_stack([columns - camera.cx, rows - camera.cy, np.full(len(rows), focal_length_px)])
    return Frame(Scan((10 * rays / focal_length_px).astype(np.float32)), (View(rgb, camera, np.eye(4)),))


def report_off_road(segmenter: Labeller, classes: ClassTable) -> None:
    true_labels, predicted_labels = [], []
    for path in sorted((DATA_DIRECTORY / "ycor/val/images").glob("*.jpg")):
        ids = np.asarray(Image.open(DATA_DIRECTORY / "ycor/val/masks" / f"{path.stem}.png"))
        ids = ids[1::YCOR_PIXEL_STRIDE, 1::YCOR_PIXEL_STRIDE].ravel()
        labels = segmenter.look_up_labels(create_pixel_frame(read_image(path), YCOR_FOCAL_LENGTH_PX)).labels
        is_scored = np.isin(ids, np.concatenate(list(YCOR_IDS.values())))
        true_labels.append(ids[is_scored])
        predicted_labels.append(labels[is_scored])
    ids, labels = np.concatenate(true_labels), np.concatenate(predicted_labels)
    iou = {}
    for name, class_ids in YCOR_IDS.items():
        is_true = np.isin(ids, class_ids)
        is_predicted = labels == (classes.get_label(name) or classes.get_label("road"))  # For a model without `trail`.
        iou[name] = 100 * np.sum(is_true & is_predicted) / np.sum(is_true | is_predicted)
    print(f"YCOR val, pixels of these classes: mIoU {np.mean(list(iou.values())):.1f}")
    print(f"  {format_by_class(iou)}")
    print(f"  {100 * np.mean(labels == (classes.get_label('water') or -1)):.2f}% labelled water, all falsely")


def report_puddle(segmenter: Labeller, classes: ClassTable) -> None:
    frame = datasets.load_rellis_frame(DATA_DIRECTORY)
    labels = segmenter.segment(frame).labels
    is_in_view = labels != 0
    is_puddle = frame.truth.ids == RELLIS_PUDDLE_ID
    is_water = is_in_view & (labels == classes.get_label("water"))
    point_count = np.sum(is_puddle & is_in_view)
    print(f"RELLIS-3D puddle: {100 * np.sum(is_water & is_puddle) / point_count:.1f}% of {point_count} points water")
    print(f"  its points: {format_label_percentages(labels[is_puddle & is_in_view], classes)}")
    print(f"  {np.sum(is_water & ~is_puddle)} of {np.sum(is_in_view & ~is_puddle)} other points labelled water")


def read_kitti_object(stem: str) -> tuple[Frame, np.ndarray, list[list[str]]]:
    """Return the frame, its points in the rectified camera frame, and the fields of each line of its label file."""
    directory = DATA_DIRECTORY / "kitti_object"
    lines = (directory / "calib" / f"{stem}.txt").read_text().strip().splitlines()
    matrices = {line.split(":")[0]: np.array(line.split()[1:], float).reshape(3, -1) for line in lines}
    rectified_from_lidar = np.vstack([matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], [0, 0, 0, 1]])
    intrinsics = matrices["P2"][:, :3]
    camera_from_lidar = rectified_from_lidar.copy()
    camera_from_lidar[:3, 3] += np.linalg.solve(intrinsics, matrices["P2"][:, 3])
    rgb = read_image(directory / "image_2" / f"{stem}.jpg")
    camera = Camera(rgb.shape[1], rgb.shape[0], *np.diag(intrinsics)[:2], *intrinsics[:2, 2])
    xyz = np.fromfile(directory / "velodyne" / f"{stem}.bin", np.float32).reshape(-1, 4)[:, :3].copy()
    objects = [line.split() for line in (directory / "label_2" / f"{stem}.txt").read_text().splitlines()]
    rectified_xyz = xyz @ rectified_from_lidar[:3, :3].T + rectified_from_lidar[:3, 3]
    return Frame(Scan(xyz), (View(rgb, camera, camera_from_lidar),)), rectified_xyz, objects


def find_box_points(rectified_xyz: np.ndarray, fields: list[str], margin_m: float, min_height_m: float) -> np.ndarray:
    height, width, length, x, y, z, yaw = map(float, fields[8:15])
    offset = rectified_xyz - (x, y, z)
    along = offset[:, 0] * np.cos(yaw) - offset[:, 2] * np.sin(yaw)
    across = offset[:, 0] * np.sin(yaw) + offset[:, 2] * np.cos(yaw)
    is_in_footprint = (np.abs(along) < length / 2 + margin_m) & (np.abs(across) < width / 2 + margin_m)
    return is_in_footprint & (-offset[:, 1] > min_height_m) & (-offset[:, 1] < height + margin_m)


def report_people(segmenter: Labeller, classes: ClassTable) -> None:
    """A box is found if most of its points are labelled person or cyclist."""
    found_by_type = {name: [] for name in PERSON_TYPES}
    person_labels = [classes.get_label("person"), classes.get_label("cyclist")]
    correct_counts, predicted_counts = np.zeros((2, len(person_labels)), int)
    for path in sorted((DATA_DIRECTORY / "kitti_object/label_2").glob("*.txt")):
        if path.stem < FIRST_KITTI_OBJECT_FRAME:
            continue
        frame, rectified_xyz, objects = read_kitti_object(path.stem)
        labels = segmenter.segment(frame).labels
        is_predicted = np.isin(labels, person_labels)
        is_near_box = np.zeros(len(labels), bool)
        for fields in (fields for fields in objects if fields[0] in PERSON_TYPES):
            is_near_box |= find_box_points(rectified_xyz, fields, BOX_MARGIN_M, 0.0)
            is_in_box = find_box_points(rectified_xyz, fields, 0.0, GROUND_CLEARANCE_M) & (labels != 0)
            if is_in_box.sum() >= MIN_BOX_POINTS:
                found_by_type[fields[0]].append(is_predicted[is_in_box].mean() > 0.5)
        correct_counts += np.sum(labels[is_near_box, None] == person_labels, axis=0)
        predicted_counts += np.sum(labels[:, None] == person_labels, axis=0)
    found = np.concatenate(list(found_by_type.values()))
    print(f"KITTI object from {FIRST_KITTI_OBJECT_FRAME}: {100 * found.mean():.1f}% of {len(found)} boxed people found")
    print("  " + ", ".join(f"{name} {sum(hits)} of {len(hits)}" for name, hits in found_by_type.items() if hits))
    precision = 100 * correct_counts.sum() / max(1, predicted_counts.sum())
    print(f"  {precision:.1f}% of the {predicted_counts.sum()} points labelled person or cyclist are in such a box")
    for label, correct_count, predicted_count in zip(person_labels, correct_counts, predicted_counts, strict=True):
        print(f"  {classes.names[label]}: {correct_count} of {predicted_count}")
    print("  Parked bicycles are in the class cyclist, but KITTI gives them no box, so they count as errors.")


def report_accuracy(segmenter: Labeller, classes: ClassTable) -> None:
    for report in (report_streets, report_off_road, report_puddle, report_people):
        report(segmenter, classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default, the starter")
    parser.add_argument("--teacher", action="store_true", help="score the teacher instead, by pixel lookup in float")
    arguments = parser.parse_args()
    print("These scenes were never trained on, but they were used to choose the starter's recipe and weights.")
    if arguments.teacher:
        from ugvseg.networks.teacher.teacher import load_teacher  # It needs torch.

        teacher = load_teacher()
        report_accuracy(TeacherLookup(teacher), teacher.classes)
        return
    model = load_model(arguments.model)
    with Segmenter(model, "cpu") as segmenter:
        print(f"{model.card.name}, {segmenter.description}")
        report_accuracy(segmenter, model.classes)


if __name__ == "__main__":
    main()
