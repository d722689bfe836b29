"""Training the teacher's head on the cached features of a recipe's labelled images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.networks.teacher.encoder import Encoder
from ugvseg.networks.teacher.head import TeacherHead
from ugvseg.progress import Progress, ignore_progress
from ugvseg.training.recipe import Recipe, SourceSpec
from ugvseg.training.samples import Source, sample_balanced_pixel, sample_indices
from ugvseg.training.sources import open_source

BATCH_SIZE = 16
CROP_PATCHES = 11
"""The side of a crop of the feature grid."""
CELLS_PER_PATCH = 4
"""The resolution of the targets along each axis."""
LEARNING_RATE = 2e-3
WARM_UP_STEPS = 50
WEIGHT_DECAY = 0.1


@dataclass(frozen=True)
class _EncodedSample:
    features: NDArray[np.float16]
    """(rows, columns, features), memory-mapped."""
    ids: NDArray[np.uint8]
    """(rows * CELLS_PER_PATCH, columns * CELLS_PER_PATCH)."""


def train_head(
    recipe: Recipe,
    classes: ClassTable,
    encoder: Encoder,
    steps: int,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> TeacherHead:
    """Train on the recipe's sources that have both labels and a `teacher` entry."""
    specs = [spec for spec in recipe.sources if spec.teacher and not spec.unlabelled]
    if not specs:
        raise UgvsegError("no labelled source has a `teacher` entry; add `teacher: {}` to those for the head")
    torch.manual_seed(seed)
    head = TeacherHead(encoder.feature_count, classes, recipe.provenance or "", recipe.licence or "")
    with TemporaryDirectory(prefix="ugvseg-teacher-") as scratch_directory:
        directories = [Path(scratch_directory, str(index)) for index in range(len(specs))]
        sources, encoded_sources = [], []
        for spec, directory in zip(specs, directories, strict=True):
            sources.append(open_source(spec, classes, directory, recipe.focal_length_px))
            encoded_sources.append(_encode_source(sources[-1], spec, encoder, directory, progress))
        _fit_head(head.to(encoder.device), sources, encoded_sources, steps, np.random.default_rng(seed), progress)
    return head.eval()


def _encode_source(
    source: Source, spec: SourceSpec, encoder: Encoder, directory: Path, progress: Progress
) -> list[Path]:
    """Write each sample's features and resized ids under `directory`, and return the paths of the features."""
    image_ratio = spec.teacher.image_ratio if spec.teacher else 1.0
    directory.mkdir(exist_ok=True)
    paths = []
    for index, read_sample in enumerate(progress(source.samples, "Extracting features")):
        sample = read_sample()
        features = encoder.extract_features(sample.rgb, source.get_focal_length_px(sample), image_ratio)
        size = CELLS_PER_PATCH * features.shape[1], CELLS_PER_PATCH * features.shape[0]
        paths.append(directory / f"{index}.npy")
        np.save(paths[-1], features)
        np.save(paths[-1].with_suffix(".ids.npy"), cv2.resize(sample.ids, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return paths


def _fit_head(
    head: TeacherHead,
    sources: Sequence[Source],
    paths_by_source: Sequence[Sequence[Path]],
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> None:
    device = head.classifier.weight.device
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    for step in progress(range(steps), "Training the teacher's head"):
        warm_up = min(1, (step + 1) / WARM_UP_STEPS)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        features, allowed = _sample_batch(sources, paths_by_source, rng)
        loss = _compute_loss(head(features.to(device)), allowed.to(device))
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()


def _sample_batch(
    sources: Sequence[Source], paths_by_source: Sequence[Sequence[Path]], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the features and the allowed classes of BATCH_SIZE crops, both in NCHW order."""
    crops = []
    for source_index, sample_index in sample_indices(sources, BATCH_SIZE, rng):
        path = paths_by_source[source_index][sample_index]
        sample = _EncodedSample(np.load(path, mmap_mode="r"), np.load(path.with_suffix(".ids.npy")))
        crops.append(_sample_crop(sample, sources[source_index].allowed, rng))
    features, allowed = (torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2) for arrays in zip(*crops, strict=True))
    return features.float(), allowed.float()


def _sample_crop(
    sample: _EncodedSample, allowed_by_id: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
    """Crop near a class-balanced pixel. A grid smaller than CROP_PATCHES is padded with unlabelled cells."""
    centre = np.array(sample_balanced_pixel(sample.ids, allowed_by_id, rng)) // CELLS_PER_PATCH
    max_start = np.maximum(np.array(sample.features.shape[:2]) - CROP_PATCHES, 0)
    top, left = np.clip(centre - rng.integers(CROP_PATCHES, size=2), 0, max_start)
    side = CELLS_PER_PATCH * CROP_PATCHES
    features = sample.features[top:, left:][:CROP_PATCHES, :CROP_PATCHES]
    allowed = allowed_by_id[sample.ids[CELLS_PER_PATCH * top :, CELLS_PER_PATCH * left :][:side, :side]]
    return (
        np.pad(features, [(0, CROP_PATCHES - features.shape[0]), (0, CROP_PATCHES - features.shape[1]), (0, 0)]),
        np.pad(allowed, [(0, side - allowed.shape[0]), (0, side - allowed.shape[1]), (0, 0)]),
    )


def _compute_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """The mean negative log-likelihood of each labelled cell's set of allowed classes."""
    logits = functional.interpolate(logits.contiguous(), size=allowed.shape[2:], mode="bilinear")
    likelihood = (logits.softmax(1) * allowed).sum(1)
    is_labelled = allowed.amax(1)
    return -(is_labelled * (likelihood + 1e-8).log()).sum() / is_labelled.sum().clamp(min=1)
