"""Training images with their labels, grouped into weighted sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

DEFAULT_FOCAL_LENGTH_PX = 720.0
"""KITTI's. It is assumed for an image of unknown focal length, after its source's `scale` is applied."""
MAX_UPSCALE = 1.2
"""Limits the enlargement of a short lens's image. Inference does not enlarge it, and blur would become a feature."""


@dataclass(frozen=True)
class Sample:
    rgb: NDArray[np.uint8]
    ids: NDArray[np.uint8]
    """(H, W), in the source's own ids."""
    focal_length_px: float | None = None
    teacher_probabilities: NDArray[np.float32] | None = None
    """(rows, columns, classes), on a grid of any size that covers the whole image."""


@dataclass(frozen=True)
class Source:
    """Samples whose ids have the same meaning."""

    samples: Sequence[Callable[[], Sample]]
    allowed: NDArray[np.bool_]
    """(256, classes): the classes that each id may denote. An id with none is unlabelled; with several, ambiguous."""
    weight: float
    scale: float
    """The resize factor that gives objects the size in pixels that they have in the robot's camera."""
    has_dense_masks: bool = True
    """False if the masks are projected points, which give no object outlines."""
    target_focal_length_px: float | None = None
    """If set, a sample with a focal length is scaled to this one, instead of by `scale`."""
    teacher_weight: float = 0.0
    """The share of the teacher's unconstrained probabilities in the target of a labelled pixel."""
    sample_probabilities: NDArray[np.float64] | None = None
    """The probability of drawing each sample. If None, they are equal."""

    def get_scale(self, sample: Sample) -> float:
        if self.target_focal_length_px is None or sample.focal_length_px is None:
            return self.scale
        return min(self.target_focal_length_px / sample.focal_length_px, MAX_UPSCALE)

    def get_focal_length_px(self, sample: Sample) -> float:
        return sample.focal_length_px or (self.target_focal_length_px or DEFAULT_FOCAL_LENGTH_PX) / self.scale


def sample_indices(sources: Sequence[Source], count: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Return `count` random (source index, sample index) pairs, by the sources' weights."""
    weights = np.array([source.weight for source in sources])
    source_indices = rng.choice(len(sources), count, p=weights / weights.sum()).tolist()
    return [
        (index, int(rng.choice(len(sources[index].samples), p=sources[index].sample_probabilities)))
        for index in source_indices
    ]


def read_random_samples(sources: Sequence[Source], count: int, rng: np.random.Generator) -> list[tuple[Source, Sample]]:
    return [
        (sources[source_index], sources[source_index].samples[sample_index]())
        for source_index, sample_index in sample_indices(sources, count, rng)
    ]


def read_int8_calibration_images(
    sources: Sequence[Source], count: int, rng: np.random.Generator
) -> list[NDArray[np.uint8]]:
    """Return random whole images, reduced to the focal length at which the network receives them."""
    images = []
    for source, sample in read_random_samples(sources, count, rng):
        scale = min(1.0, source.get_scale(sample))
        size = [max(1, round(scale * side)) for side in sample.ids.shape[::-1]]
        images.append(np.asarray(cv2.resize(sample.rgb, size, interpolation=cv2.INTER_AREA), np.uint8))
    return images


def sample_balanced_pixel(
    ids: NDArray[np.uint8], allowed: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[int, int]:
    """Return the (row, column) of a random pixel. Every labelled id in `ids` is equally likely, whatever its area."""
    present_ids = np.flatnonzero(np.bincount(ids.ravel(), minlength=len(allowed)) * allowed.any(1))
    candidates = np.flatnonzero(ids == rng.choice(present_ids)) if len(present_ids) else ids.size
    return divmod(int(rng.choice(candidates)), len(ids[0]))
