"""The teacher's labels for a frame: probabilities over the model's classes, diffused from the images to the scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.special import softmax

from ldls_node.adaptation.site_frames import remove_views
from ldls_node.backends.cpu.visibility import compute_visibility
from ldls_node.constants import DEFAULT
from ldls_node.pipeline import Segmenter
from ldls_node.unary_scores import ScoreTable
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, View
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import Model
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.sources import MIN_UNOCCLUDED_DEPTH_RATIO

MIN_COMMON_CLASS_COUNT = 2
MIN_CONFIDENCE = 0.7

Probabilities = NDArray[np.float32]
"""(rows, columns, classes), on a grid that covers the whole image."""


@dataclass(frozen=True)
class LabelledFrame:
    frame: Frame
    probabilities: Sequence[Probabilities]
    """One map per view."""
    labels: NDArray[np.uint32]
    """(N,), 0 for a point that is out of view."""
    is_reliable: NDArray[np.bool_]
    """(N,), true for a confident label at a point that is unoccluded in an image."""

    @property
    def reliable_labels(self) -> NDArray[np.uint32]:
        return self.labels * self.is_reliable


def match_classes(classes: ClassTable, teacher_classes: ClassTable) -> NDArray[np.intp]:
    """Return the teacher's channel for each of `classes`, matched by name, or -1 for a class that it lacks."""
    channels = np.array([teacher_classes.get_label(entry.name) - 1 for entry in classes])
    if np.count_nonzero(channels >= 0) < MIN_COMMON_CLASS_COUNT:
        raise UgvsegError(
            f"fewer than {MIN_COMMON_CLASS_COUNT} of the model's classes ({', '.join(classes.names[1:])}) have the "
            f"name of one of the teacher's ({', '.join(teacher_classes.names[1:])}); rename them in the model's card, "
            "or train a head for them with `ugvseg model train-teacher` and pass it as --teacher-head"
        )
    return channels


def merge_probabilities(
    teacher_probabilities: Probabilities, model_probabilities: Probabilities, channels: NDArray[np.intp]
) -> Probabilities:
    """Return the teacher's distribution over the model's classes. `channels` comes from `match_classes`.

    A class that the teacher lacks retains the model's probability. The teacher's probability for a class that the
    model lacks is distributed as the model predicts.
    """
    is_common = channels >= 0
    model_common = model_probabilities[..., is_common]
    teacher_common = teacher_probabilities[..., channels[is_common]]
    unmatched_probability = (1 - teacher_common.sum(-1, keepdims=True)).clip(0)
    merged = model_probabilities.copy()
    merged[..., is_common] = model_common.sum(-1, keepdims=True) * teacher_common + unmatched_probability * model_common
    return merged


def label_frames(
    frames: Sequence[Frame], teacher: Teacher, model: Model, progress: Progress = ignore_progress
) -> list[LabelledFrame]:
    """The images of `frames` must be at the focal length of the model's card."""
    channels = match_classes(model.classes, teacher.classes)
    network = CpuNetwork(model)
    labelled_frames = []
    with Segmenter(model, "cpu") as segmenter:
        for frame in progress(frames, "Labelling with the teacher"):
            probabilities = [_predict_probabilities(view, teacher, network, channels) for view in frame.views]
            score_table = _build_score_table(frame, probabilities, model.classes)
            result = segmenter.segment(remove_views(frame), score_tables=[score_table])
            is_reliable = _find_unoccluded_points(frame) & (result.confidence >= MIN_CONFIDENCE)
            labelled_frames.append(LabelledFrame(frame, probabilities, result.labels, is_reliable))
    return labelled_frames


def _predict_probabilities(
    view: View, teacher: Teacher, network: CpuNetwork, channels: NDArray[np.intp]
) -> Probabilities:
    """Average the teacher's predictions for the image and its mirror image. The robot's body retains the model's."""
    direct = teacher.predict_coarse_probabilities(view.rgb, view.camera.fx)
    mirrored = teacher.predict_coarse_probabilities(np.ascontiguousarray(view.rgb[:, ::-1]), view.camera.fx)
    teacher_probabilities = (direct + mirrored[:, ::-1]) / 2
    grid_size = direct.shape[1], direct.shape[0]
    (logits,) = network.compute_logits([view.rgb], 1.0)
    model_probabilities = softmax(cv2.resize(logits, grid_size), axis=-1)
    merged = merge_probabilities(teacher_probabilities, model_probabilities, channels)
    if view.body_mask is not None:
        is_body = cv2.resize(view.body_mask.astype(np.float32), grid_size, interpolation=cv2.INTER_AREA) > 0.5
        merged[is_body] = model_probabilities[is_body]
    return merged


def _build_score_table(frame: Frame, probabilities: Sequence[Probabilities], classes: ClassTable) -> ScoreTable:
    """Weight each view's probabilities by the points' visibility, as the pipeline weights the camera network's."""
    scores = np.zeros((len(frame.scan.xyz), len(classes)), np.float32)
    has_points = np.array([entry.has_points for entry in classes])
    for view, grid in zip(frame.views, probabilities, strict=True):
        camera = compute_visibility(frame.scan.xyz, view, DEFAULT.occlusion)
        coordinates = (camera.uv[:, ::-1] + 0.5) * np.divide(grid.shape[:2], camera.image_size) - 0.5
        planes = np.moveaxis(grid, 2, 0)
        point_scores = np.stack([map_coordinates(plane, coordinates.T, order=1, mode="nearest") for plane in planes], 1)
        point_scores = has_points * point_scores.clip(np.finfo(np.float32).eps)
        scores[camera.scan_indices] += camera.visibility[:, None] * point_scores / point_scores.sum(1, keepdims=True)
    is_in_view = scores.any(axis=1)
    point_rows = np.where(is_in_view, np.cumsum(is_in_view) - 1, -1)
    return ScoreTable(point_rows.astype(np.int32), scores[is_in_view])


def _find_unoccluded_points(frame: Frame) -> NDArray[np.bool_]:
    is_unoccluded = np.zeros(len(frame.scan.xyz), np.bool_)
    for view in frame.views:
        projection = project_to_image(frame.scan.xyz, view)
        is_unoccluded[projection.index[compute_depth_ratio(projection, view) > MIN_UNOCCLUDED_DEPTH_RATIO]] = True
    return is_unoccluded
