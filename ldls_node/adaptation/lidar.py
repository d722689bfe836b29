"""Fine-tuning the LiDAR network on the teacher's diffused labels, without forgetting what the cameras did not see.

The labels cover only the cameras' view. The training set therefore also has voxels outside it with the initial
network's labels, and replays every rare class. The result is interpolated with the initial weights.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ldls_node.adaptation.interpolation import interpolate_weights
from ldls_node.adaptation.teacher_labels import LabelledFrame
from ugvseg.classes import UNLABELLED, ClassTable
from ugvseg.networks.lidar.network import LidarNet, load_lidar_network
from ugvseg.networks.model import Model
from ugvseg.progress import Progress
from ugvseg.training.experience_replay import (
    MIN_CLASS_EXAMPLE_COUNT,
    build_replay_set,
    sample_labelled_examples,
    sample_replay_candidates,
    train_lidar_with_replay,
)
from ugvseg.training.lidar import Examples
from ugvseg.training.new_classes import SUPPRESSION_MARGIN, copy_classifier_row, find_suppressed_rows

SELF_DISTILLATION_RATIO = 0.25
"""The number of examples with the initial network's labels, per example with the teacher's."""
RARE_CLASS_FRACTION = 0.01
"""A class with a smaller fraction of the teacher's examples is replayed."""
INTERPOLATION_WEIGHT = 0.4
"""The share of the fine-tuned weights in the result."""
DRIVABLE_LOGIT_OFFSET = -1.0
"""Training erodes the initial network's bias against drivable classes, so more solid points would be drivable."""


def fine_tune_lidar(model: Model, frames: Sequence[LabelledFrame], progress: Progress) -> LidarNet | None:
    """Return None if fewer than two classes have MIN_CLASS_EXAMPLE_COUNT examples."""
    classes = model.classes
    initial_network = load_lidar_network(model, classes)
    suppressed_rows = find_suppressed_rows(initial_network.classifier)
    teacher_set, candidates = _sample_voxels(frames, progress)
    teacher_set = _drop_unlearnable_classes(teacher_set, suppressed_rows, classes)
    class_counts = np.bincount(teacher_set.labels, minlength=len(classes) + 1)[1:]
    if np.count_nonzero(class_counts >= MIN_CLASS_EXAMPLE_COUNT) < 2:
        return None

    self_labelled_count = round(SELF_DISTILLATION_RATIO * len(teacher_set))
    self_labelled_set = _sample_self_labelled_voxels(initial_network, candidates, self_labelled_count)
    training_set = Examples.from_parts([teacher_set, self_labelled_set])
    is_rare = class_counts < RARE_CLASS_FRACTION * len(teacher_set)
    is_rare[suppressed_rows] = False
    rare_rows = [row for row, entry in enumerate(classes) if entry.has_points and is_rare[row]]
    replay_set = build_replay_set(initial_network, rare_rows, training_set, candidates, classes)
    training_set = Examples.from_parts([training_set, replay_set])
    network = train_lidar_with_replay(model, classes, training_set, candidates, progress)

    # The margin of a suppressed class is not a learnt weight, so it is removed before and restored after.
    for row in suppressed_rows:
        initial_network.classifier.state_dict()["bias"][row] += SUPPRESSION_MARGIN
    interpolate_weights(network, initial_network, INTERPOLATION_WEIGHT)
    network.classifier.state_dict()["bias"][torch.from_numpy(classes.drivable[1:])] += DRIVABLE_LOGIT_OFFSET
    for row in suppressed_rows:
        if not class_counts[row]:
            copy_classifier_row(network.classifier, row, int(class_counts.argmax()), SUPPRESSION_MARGIN)
    return network


def _sample_voxels(frames: Sequence[LabelledFrame], progress: Progress) -> tuple[Examples, list[Examples]]:
    """Return the voxels with a reliable label, and each scan's voxels without one."""
    rng = np.random.default_rng(0)
    scan_examples = []
    candidates = []
    for labelled in progress(frames, "Sampling voxels"):
        labels = labelled.reliable_labels
        if labels.any():
            scan_examples.append(sample_labelled_examples(labelled.frame, labels, rng, len(frames)))
            candidates.append(sample_replay_candidates(labelled.frame, labels == UNLABELLED, rng, len(frames)))
    return Examples.from_parts(scan_examples), candidates


def _drop_unlearnable_classes(examples: Examples, suppressed_rows: Sequence[int], classes: ClassTable) -> Examples:
    """A suppressed class is learnt only if it has enough examples, and is not a flat hazard.

    A flat hazard such as water has the geometry of drivable ground, so the LiDAR network would predict it falsely.
    """
    is_scarce = np.bincount(examples.labels, minlength=len(classes) + 1) < MIN_CLASS_EXAMPLE_COUNT
    is_suppressed = np.isin(np.arange(len(classes) + 1) - 1, suppressed_rows)
    is_retained = ~(is_suppressed & (is_scarce | classes.flat_hazards))[examples.labels]
    return Examples(examples.descriptors[is_retained], examples.labels[is_retained])


@torch.no_grad()
def _sample_self_labelled_voxels(network: LidarNet, candidates: Sequence[Examples], count: int) -> Examples:
    """Each label is sampled from the network's softmax, which in expectation distils its probabilities."""
    descriptors = Examples.from_parts(candidates).descriptors
    rng = np.random.default_rng(0)
    descriptors = descriptors[rng.permutation(len(descriptors))[:count]]
    logits = network(torch.from_numpy(descriptors)).numpy()
    sampled_rows = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return Examples(descriptors, (sampled_rows + 1).astype(np.uint8))
