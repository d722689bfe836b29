"""Distillation from the camera network to the LiDAR network, which can therefore be trained on unlabelled logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldls_node.pipeline import Segmenter
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically, require_unused_path
from ugvseg.frame import Frame
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.logs.log import Log, sample_frames
from ugvseg.networks.lidar.network import save_lidar_network
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import Model
from ugvseg.progress import Progress, ignore_progress
from ugvseg.sensors.images import drop_unusable_views
from ugvseg.training.experience_replay import (
    MIN_CLASS_EXAMPLE_COUNT,
    sample_labelled_examples,
    sample_replay_candidates,
    train_lidar_with_replay,
)
from ugvseg.training.lidar import Examples
from ugvseg.training.network_transfer import copy_camera
from ugvseg.training.sources import MIN_UNOCCLUDED_DEPTH_RATIO

MIN_CONFIDENCE = 0.8


@dataclass(frozen=True)
class TrainingSummary:
    """The size of a LiDAR network's training set."""

    ground_truth_scan_count: int
    pseudo_labelled_scan_count: int
    example_counts: dict[str, int]
    """The number of voxels, by class name."""


def find_unoccluded_points(frame: Frame) -> NDArray[np.bool_]:
    """Return the mask of the points that are in view, and not occluded, in at least one of the frame's images."""
    is_unoccluded = np.zeros(len(frame.scan.xyz), np.bool_)
    for view in frame.views:
        projection = project_to_image(frame.scan.xyz, view)
        is_unoccluded[projection.index[compute_depth_ratio(projection, view) > MIN_UNOCCLUDED_DEPTH_RATIO]] = True
    return is_unoccluded


def compute_pseudo_labels(teacher: Segmenter, frame: Frame) -> NDArray[np.uint32]:
    """Return the teacher's labels with at least MIN_CONFIDENCE at points unoccluded in a usable image; 0 elsewhere."""
    frame = drop_unusable_views(Frame(frame.scan, frame.views))
    result = teacher.segment(frame)
    is_confident = result.confidence >= MIN_CONFIDENCE
    return result.labels * (find_unoccluded_points(frame) & is_confident)


def train_lidar(
    logs: Sequence[Log], model: Model, output_directory: Path, max_scan_count: int, progress: Progress = ignore_progress
) -> TrainingSummary:
    """Write `model` with a LiDAR network trained on up to `max_scan_count` scans, sampled evenly from `logs`."""
    require_unused_path(output_directory)
    classes = model.classes
    is_unlearnable = _find_suppressed_flat_hazards(model)
    rng = np.random.default_rng(0)
    scan_count = min(max_scan_count, sum(map(len, logs)))
    scan_examples = []
    replay_candidates = []
    ground_truth_scan_count = 0
    with Segmenter(model, "cpu") as teacher:
        frames = sample_frames(logs, scan_count)
        for _, frame in zip(progress(range(scan_count), "Labelling scans"), frames, strict=False):
            labels = _get_ground_truth(frame, classes)
            if labels.any():
                ground_truth_scan_count += 1
                labels = _complete_ground_truth(labels, teacher, frame)
            else:
                labels = compute_pseudo_labels(teacher, frame)
                labels[is_unlearnable[labels]] = UNLABELLED
            if labels.any():
                scan_examples.append(sample_labelled_examples(frame, labels, rng, scan_count))
                replay_candidates.append(sample_replay_candidates(frame, labels == 0, rng, scan_count))

    training_set = Examples.from_parts(scan_examples)
    label_counts = np.bincount(training_set.labels, minlength=len(classes) + 1)
    if np.count_nonzero(label_counts >= MIN_CLASS_EXAMPLE_COUNT) < 2:
        raise UgvsegError(
            f"{', '.join(str(log.path) for log in logs)}: fewer than two classes have {MIN_CLASS_EXAMPLE_COUNT} "
            "examples with ground truth or a confident camera label; run `ugvseg check` to verify that the points "
            "are in a camera's view"
        )
    network = train_lidar_with_replay(model, classes, training_set, replay_candidates, progress)

    base_card = model.lidar.card if model.lidar else model.card
    provenance = (
        f"Trained on {len(scan_examples)} scans of its user's logs, from the model {model.card.name}. "
        f"{base_card.provenance}"
    )
    with create_atomically(output_directory) as temporary_directory:
        copy_camera(model, temporary_directory)
        save_lidar_network(network, classes, temporary_directory, provenance.strip(), base_card.licence)
    example_counts = {
        entry.name: int(label_counts[label]) for label, entry in enumerate(classes, 1) if entry.has_points
    }
    return TrainingSummary(ground_truth_scan_count, len(scan_examples) - ground_truth_scan_count, example_counts)


def _find_suppressed_flat_hazards(model: Model) -> NDArray[np.bool_]:
    """By label. A class such as water has the geometry of drivable ground, so camera labels must not activate it."""
    is_suppressed = np.zeros(len(model.classes) + 1, np.bool_)
    if model.lidar:
        is_suppressed[1:] = LidarRuntime(model).is_suppressed
    return np.asarray(is_suppressed & model.classes.flat_hazards)


def _complete_ground_truth(labels: NDArray[np.uint32], teacher: Segmenter, frame: Frame) -> NDArray[np.uint32]:
    """Add pseudo-labels of the classes that the ground truth does not name, at the points that have no label.

    Otherwise a log with other class names would train the network on only the few names that match.
    """
    assert frame.truth is not None
    classes = teacher.classes
    is_unnamed = np.array([False, *(entry.has_points for entry in classes)])
    is_unnamed[[classes.get_label(name) for name in frame.truth.ids_by_name]] = False
    if not (is_unnamed.any() and frame.views):
        return labels
    pseudo_labels = compute_pseudo_labels(teacher, frame)
    return np.where((labels == UNLABELLED) & is_unnamed[pseudo_labels], pseudo_labels, labels)


def _get_ground_truth(frame: Frame, classes: ClassTable) -> NDArray[np.uint32]:
    if frame.truth is None:
        return np.zeros(len(frame.scan.xyz), np.uint32)
    return classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
