"""Retraining the LiDAR network. One candidate uses only the imported labels; a second also distils the camera's."""

from contextlib import closing
from pathlib import Path

import numpy as np

from dial_node.project.model_records import NetworkEvaluation
from dial_node.retraining.dataset import UNLABELLED_SCAN_COUNT, RetrainingDataset
from dial_node.retraining.promotion import compute_mious, extend_provenance, is_promoted
from ldls_node.adaptation.distillation import compute_pseudo_labels
from ldls_node.pipeline import Segmenter
from ugvseg.networks.lidar.network import save_lidar_network
from ugvseg.networks.lidar_card import LIDAR_CARD_FILE, LIDAR_NETWORK_FILE
from ugvseg.networks.model import Model, load_model
from ugvseg.training.experience_replay import (
    sample_labelled_examples,
    sample_replay_candidates,
    train_lidar_with_replay,
)
from ugvseg.training.lidar import Examples, sample_examples
from ugvseg.training.new_classes import write_lidar_with_classes

MAX_DISTILLED_RATIO = 0.5
"""The maximum number of examples with the camera network's labels, per example with an imported label."""


def retrain_lidar(
    base_model: Model, dataset: RetrainingDataset, model_directory: Path
) -> tuple[NetworkEvaluation, bool]:
    """Write the best LiDAR network to `model_directory`, whose camera network is the teacher.

    Return the best candidate's evaluation, and whether that candidate used distillation.
    """
    rng = np.random.default_rng(0)
    classes = dataset.classes
    with closing(dataset.read_training_scans()) as scans:
        labelled_examples = Examples.from_parts(
            [sample_labelled_examples(frame, labels, rng, dataset.max_training_scan_count) for frame, labels in scans]
        )
    current_iou = dataset.evaluate_lidar(base_model) if len(labelled_examples) else {}
    if not current_iou:
        write_lidar_with_classes(base_model, classes, model_directory)
        return NetworkEvaluation(skip_reason="too few points are labelled in the training or held-out tiles"), False

    max_distilled_count = int(MAX_DISTILLED_RATIO * len(labelled_examples))
    distilled_examples, replay_examples = _sample_logs(load_model(model_directory), dataset, max_distilled_count, rng)
    training_sets = [labelled_examples]
    if len(distilled_examples):
        training_sets.append(Examples.from_parts([labelled_examples, distilled_examples]))
    base_card = base_model.lidar.card if base_model.lidar else base_model.card
    provenance = extend_provenance(base_card.provenance)

    networks = []
    evaluations = []
    for training_set in training_sets:
        networks.append(train_lidar_with_replay(base_model, classes, training_set, replay_examples, dataset.progress))
        save_lidar_network(networks[-1], classes, model_directory, provenance, base_card.licence)
        evaluations.append(NetworkEvaluation(current_iou, dataset.evaluate_lidar(load_model(model_directory))))

    best_index = max(range(len(evaluations)), key=lambda index: _compute_rank(evaluations[index]))
    if is_promoted(evaluations[best_index]):
        save_lidar_network(networks[best_index], classes, model_directory, provenance, base_card.licence)
    else:
        for file_name in (LIDAR_CARD_FILE, LIDAR_NETWORK_FILE):
            (model_directory / file_name).unlink()
        write_lidar_with_classes(base_model, classes, model_directory)
    return evaluations[best_index], best_index > 0


def _compute_rank(evaluation: NetworkEvaluation) -> tuple[bool, float]:
    _, candidate_miou = compute_mious(evaluation)
    return is_promoted(evaluation), candidate_miou


def _sample_logs(
    teacher_model: Model, dataset: RetrainingDataset, max_distilled_count: int, rng: np.random.Generator
) -> tuple[Examples, list[Examples]]:
    """Return up to about `max_distilled_count` examples with the teacher's labels, and unlabelled ones for replay."""
    distilled_examples = []
    replay_examples = []
    count_per_scan = 1 + max_distilled_count // UNLABELLED_SCAN_COUNT
    with Segmenter(teacher_model, "cpu") as teacher, closing(dataset.read_unlabelled_scans()) as scans:
        for frame, training_mask in scans:
            replay_examples.append(sample_replay_candidates(frame, training_mask, rng, UNLABELLED_SCAN_COUNT))
            labels = compute_pseudo_labels(teacher, frame) * training_mask
            if labels.any():
                distilled_examples.append(sample_examples(frame, labels, rng, count_per_scan))
    return Examples.from_parts(distilled_examples), replay_examples
