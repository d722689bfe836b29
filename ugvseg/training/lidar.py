"""Training of the LiDAR network on the descriptors of labelled voxels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan
from ugvseg.geometry.ground import find_up_direction
from ugvseg.geometry.levelling import compute_level_from_lidar
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.networks.lidar.descriptors import DESCRIPTOR_SIZE, describe_scan
from ugvseg.networks.lidar.network import LidarNet

BATCH_SIZE = 512
WARM_UP_STEPS = 20
WEIGHT_DECAY = 0.05
MIN_SET_PROBABILITY = 1e-12
BEAM_DROPOUT_PROBABILITY = 0.5
FIELD_OF_VIEW_CROP_PROBABILITY = 0.25
INTENSITY_DROPOUT_PROBABILITY = 0.2


@dataclass(frozen=True)
class Examples:
    descriptors: NDArray[np.float32]
    labels: NDArray[np.uint8]
    """1-based: the classifier row plus 1."""

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def from_parts(parts: Sequence["Examples"]) -> "Examples":
        return Examples(
            np.concatenate([np.empty((0, DESCRIPTOR_SIZE), np.float32), *(part.descriptors for part in parts)]),
            np.concatenate([np.empty(0, np.uint8), *(part.labels for part in parts)]),
        )


def sample_examples(
    frame: Frame, labels: NDArray[np.integer], rng: np.random.Generator, max_count: int, augment: bool = False
) -> Examples:
    """Sample up to `max_count` voxels of the scan, each with the label of a random point in it. Label 0 is ignored.

    Rare classes and voxels with many points are oversampled. `augment` applies `augment_scan` first.
    """
    scan = frame.scan
    up_vector = find_up_direction(frame)
    if augment:
        scan, retained_indices = augment_scan(scan, up_vector, rng)
        labels = labels[retained_indices]
        up_vector = np.array([0.0, 0.0, 1.0])
    voxels = describe_scan(scan, up_vector)
    point_indices = rng.permutation(np.flatnonzero((labels > 0) & (voxels.voxel_indices >= 0)))
    voxel_labels = np.zeros(len(voxels.centres), np.uint8)
    voxel_labels[voxels.voxel_indices[point_indices]] = labels[point_indices]
    voxel_indices = np.flatnonzero(voxel_labels)
    if len(voxel_indices) > max_count:
        point_counts = np.bincount(voxels.voxel_indices[point_indices])[voxel_indices]
        class_counts = np.bincount(voxel_labels)[voxel_labels[voxel_indices]]
        # Selecting the smallest exponential keys is weighted sampling without replacement.
        sampling_keys = rng.exponential(size=len(voxel_indices)) / np.sqrt(point_counts / class_counts)
        voxel_indices = voxel_indices[np.argpartition(sampling_keys, max_count)[:max_count]]
    return Examples(voxels.descriptors[voxel_indices], voxel_labels[voxel_indices])


def augment_scan(
    scan: Scan,
    up_vector: NDArray[np.float64],
    rng: np.random.Generator,
    beam_dropout_probability: float = BEAM_DROPOUT_PROBABILITY,
) -> tuple[Scan, NDArray[np.intp]]:
    """Simulate another sensor by randomizing the beams, field of view, noise, orientation, scale and intensities.

    Return the levelled result, and the indices of its points in `scan`.
    """
    indices = np.flatnonzero(compute_return_mask(scan.xyz))
    xyz = scan.xyz[indices] @ compute_level_from_lidar(up_vector).T
    range_m = np.linalg.norm(xyz, axis=1)
    if rng.random() < beam_dropout_probability:
        spacing_deg = rng.uniform(0.6, 2.6)
        elevation_deg = np.degrees(np.arcsin((xyz[:, 2] / range_m).clip(-1, 1))) + rng.uniform(0, spacing_deg)
        is_on_beam = elevation_deg % spacing_deg < 0.45
        is_retained = is_on_beam & (rng.random(len(xyz)) < rng.uniform(0.4, 1.3))
        indices, xyz, range_m = (values[is_retained] for values in (indices, xyz, range_m))
    if rng.random() < FIELD_OF_VIEW_CROP_PROBABILITY:
        is_retained = xyz[:, 2] < range_m * rng.uniform(0, 0.1)
        indices, xyz, range_m = (values[is_retained] for values in (indices, xyz, range_m))

    noise_std_m = rng.uniform(0, 0.015)
    xyz *= 1 + rng.normal(0, noise_std_m, (len(xyz), 1)) / range_m[:, None].clip(1)
    tilt_rotation = compute_level_from_lidar((*rng.normal(0, 0.01, 2), 1))
    yaw_rad = rng.uniform(0, math.tau)
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    yaw_rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    scale_xyz = rng.uniform(0.9, 1.1, 3)
    xyz = (xyz @ (tilt_rotation @ yaw_rotation * scale_xyz).T).astype(np.float32)

    if scan.intensity is None or rng.random() < INTENSITY_DROPOUT_PROBABILITY:
        return Scan(xyz), indices
    intensity = np.abs(scan.intensity[indices]) ** rng.uniform(0.4, 1.5) * range_m ** rng.normal(0, 0.2)
    return Scan(xyz, intensity=intensity.astype(np.float32)), indices


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels - 1)


def compute_set_loss(logits: Tensor, labels: Tensor, allowed_classes: Tensor, label_weights: Tensor) -> Tensor:
    """The weighted mean of the negative log probability of each label's set of classes.

    `allowed_classes` is (labels, classes), with 1 for each class that a label may denote, and otherwise 0.
    """
    set_probabilities = (logits.softmax(1) * allowed_classes[labels]).sum(1)
    return -(label_weights[labels] * (set_probabilities + MIN_SET_PROBABILITY).log()).mean()


def fit_lidar(
    network: LidarNet,
    training_set: Examples,
    steps: int,
    learning_rate: float = 3e-3,
    seed: int = 0,
    compute_loss: Callable[[Tensor, Tensor], Tensor] = compute_cross_entropy,
    optimizer: torch.optim.Optimizer | None = None,
    batch_size: int = BATCH_SIZE,
) -> Iterator[tuple[int, float]]:
    """Train `network` in place, yielding (completed steps, loss). `compute_loss` takes the logits and the labels."""
    if not len(training_set):
        raise UgvsegError("the LiDAR network's training set contains no labelled points")
    descriptors = torch.from_numpy(training_set.descriptors)
    labels = torch.from_numpy(training_set.labels).long()
    torch.manual_seed(seed)
    has_input_normalization = network.scale.any()
    if not has_input_normalization:
        std, mean = torch.std_mean(descriptors[torch.randint(len(training_set), (50_000,))], dim=0)
        network.mean.copy_(mean)
        network.scale.copy_(1 / std.clamp(min=0.02))
    optimizer = optimizer or torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    network.train()
    for step in range(steps):
        warm_up_factor = min(1, (step + 1) / WARM_UP_STEPS)
        cosine_decay = (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.param_groups[0]["lr"] = learning_rate * warm_up_factor * cosine_decay
        network.zero_grad()
        batch_indices = torch.randint(len(training_set), (batch_size,))
        loss = compute_loss(network(descriptors.index_select(0, batch_indices)), labels[batch_indices])
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        yield step + 1, loss.item()
    network.eval()
