"""Fine-tuning of the LiDAR network, with experience replay against catastrophic forgetting.

Without replay, a few hundred steps erase a class that the new labels lack. The initial network therefore supplies
examples of such a class: voxels of the user's logs that it confidently assigns to the class, and voxels synthesized
by model inversion, since the logs may contain none.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ugvseg.classes import ClassTable
from ugvseg.frame import Frame
from ugvseg.networks.lidar.network import LidarNet, load_lidar_network
from ugvseg.networks.model import Model
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.fit import run_steps
from ugvseg.training.lidar import Examples, fit_lidar, sample_examples
from ugvseg.training.new_classes import (
    SUPPRESSION_MARGIN,
    copy_classifier_row,
    find_suppressed_rows,
    suppress_new_classes,
)

MAX_EXAMPLE_COUNT = 300_000
"""The limit over all scans, separately for labelled and unlabelled examples. It bounds the memory use."""
MIN_CLASS_EXAMPLE_COUNT = 100
"""A class with fewer labelled examples is replayed."""
REPLAY_FRACTION = 0.01
"""The pseudo-labelled examples of each replayed class, per labelled example. An equal number is synthesized."""
MAX_TOTAL_REPLAY_FRACTION = 0.2
"""The limit on the sum of REPLAY_FRACTION over the replayed classes."""
MIN_PSEUDO_LABEL_PROBABILITY = 0.7
INVERSION_STEPS = 25
INVERSION_LEARNING_RATE = 0.05
INVERSION_L2_WEIGHT = 0.1
FINE_TUNING_SCHEDULE = (800, 1.5e-3)
"""The step count and the learning rate for an existing network."""
INITIAL_TRAINING_SCHEDULE = (3000, 3e-3)
"""The step count and the learning rate for a randomly initialized network."""


def sample_labelled_examples(
    frame: Frame, labels: NDArray[np.integer], rng: np.random.Generator, scan_count: int
) -> Examples:
    """Sample up to MAX_EXAMPLE_COUNT / `scan_count` examples from the scan. One third of them are augmented."""
    max_augmented_count = max(1, MAX_EXAMPLE_COUNT // scan_count // 3)
    original = sample_examples(frame, labels, rng, 2 * max_augmented_count)
    augmented = sample_examples(frame, labels, rng, max_augmented_count, augment=True)
    return Examples.from_parts([original, augmented])


def sample_replay_candidates(
    frame: Frame, point_mask: NDArray[np.bool_], rng: np.random.Generator, scan_count: int
) -> Examples:
    """Sample up to MAX_EXAMPLE_COUNT / `scan_count` voxels that have a point in `point_mask`, as replay candidates."""
    return sample_examples(frame, point_mask.view(np.uint8), rng, max(1, MAX_EXAMPLE_COUNT // scan_count))


def train_lidar_with_replay(
    model: Model,
    classes: ClassTable,
    training_set: Examples,
    replay_candidates: Sequence[Examples],
    progress: Progress = ignore_progress,
) -> LidarNet:
    """Train the model's LiDAR network, or a new one if it has none. The labels of `replay_candidates` are ignored."""
    class_counts = np.bincount(training_set.labels, minlength=len(classes) + 1)[1:]
    if model.lidar:
        steps, learning_rate = FINE_TUNING_SCHEDULE
        network = load_lidar_network(model, classes)
        suppress_new_classes(network.classifier, model.classes, classes)
        untrained_rows = find_suppressed_rows(network.classifier)
        replay_rows = [
            row
            for row, entry in enumerate(classes)
            if entry.has_points and class_counts[row] < MIN_CLASS_EXAMPLE_COUNT and row not in untrained_rows
        ]
        replay_set = build_replay_set(network, replay_rows, training_set, replay_candidates, classes)
        training_set = Examples.from_parts([training_set, replay_set])
        for row in untrained_rows:
            network.classifier.state_dict()["bias"][row] += SUPPRESSION_MARGIN
    else:
        steps, learning_rate = INITIAL_TRAINING_SCHEDULE
        torch.manual_seed(0)
        network = LidarNet(len(classes))
        untrained_rows = list(range(len(classes)))
    run_steps(fit_lidar(network, training_set, steps, learning_rate), steps, "Training the LiDAR network", progress)
    for row in untrained_rows:
        if not class_counts[row]:
            copy_classifier_row(network.classifier, row, int(class_counts.argmax()), SUPPRESSION_MARGIN)
    return network


def build_replay_set(
    network: LidarNet,
    rows: Sequence[int],
    training_set: Examples,
    candidates: Sequence[Examples],
    classes: ClassTable,
) -> Examples:
    """Return pseudo-labelled and synthesized examples for the classifier rows `rows`."""
    if not rows:
        return Examples.from_parts([])
    rng = np.random.default_rng(0)
    class_fraction = min(REPLAY_FRACTION, MAX_TOTAL_REPLAY_FRACTION / len(rows))
    count_per_class = max(1, round(class_fraction * len(training_set)))

    target_labels = np.repeat(np.array(rows, np.uint8) + 1, count_per_class)
    non_ground_indices = np.flatnonzero(~classes.on_ground[training_set.labels])
    population = non_ground_indices if len(non_ground_indices) else np.arange(len(training_set))
    initial_descriptors = training_set.descriptors[rng.choice(population, len(target_labels))]

    pseudo_labelled = Examples.from_parts(
        [_assign_pseudo_labels(network, part.descriptors, rows) for part in candidates]
    )
    class_samples = []
    for label in np.unique(pseudo_labelled.labels):
        indices = rng.choice(np.flatnonzero(pseudo_labelled.labels == label), count_per_class)
        class_samples.append(Examples(pseudo_labelled.descriptors[indices], pseudo_labelled.labels[indices]))
    return Examples.from_parts([*class_samples, _synthesize_examples(network, initial_descriptors, target_labels)])


def _assign_pseudo_labels(network: LidarNet, descriptors: NDArray[np.float32], rows: Sequence[int]) -> Examples:
    """Return the voxels that `network` confidently assigns to one of `rows`."""
    with torch.no_grad():
        maxima = network(torch.from_numpy(descriptors)).softmax(1).max(1)
    predicted_rows = maxima.indices.numpy()
    is_selected = (maxima.values.numpy() > MIN_PSEUDO_LABEL_PROBABILITY) & np.isin(predicted_rows, rows)
    return Examples(descriptors[is_selected], (predicted_rows[is_selected] + 1).astype(np.uint8))


def _synthesize_examples(
    network: LidarNet, initial_descriptors: NDArray[np.float32], target_labels: NDArray[np.uint8]
) -> Examples:
    """Model inversion: find a small perturbation of each descriptor for which `network` predicts the target label."""
    descriptors = torch.from_numpy(initial_descriptors)
    target_rows = torch.from_numpy(target_labels).long() - 1
    perturbation = torch.zeros_like(descriptors, requires_grad=True)
    optimizer = torch.optim.Adam([perturbation], INVERSION_LEARNING_RATE)
    for _ in range(INVERSION_STEPS):
        optimizer.zero_grad()
        logits = network(descriptors + perturbation / network.scale)
        cross_entropy = functional.cross_entropy(logits, target_rows, reduction="sum")
        loss = cross_entropy + INVERSION_L2_WEIGHT * perturbation.square().sum()
        loss.backward(inputs=[perturbation])  # type: ignore[no-untyped-call]
        optimizer.step()
    return Examples((descriptors + perturbation / network.scale).detach().numpy(), target_labels)
