"""Geometric augmentation: random crops of a sample, with their training targets."""

from dataclasses import dataclass
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.training.samples import Sample, Source

MASK_STRIDE = 4
"""Targets are stored for every MASK_STRIDE-th row and column of a crop."""
ANTIALIAS_SCALE = 0.4
"""Below this scale the image is first reduced by area averaging, as it is for inference."""
MIN_TEACHER_PROBABILITY = 1e-4
"""Keeps a labelled pixel's target defined when the teacher contradicts the label."""

ScalarT = TypeVar("ScalarT", bound=np.generic)


@dataclass(frozen=True)
class Crop:
    """Augmentations modify the arrays in place."""

    rgb: NDArray[np.uint8]
    """(H, W, 3)."""
    allowed: NDArray[np.bool_]
    """(H / MASK_STRIDE, W / MASK_STRIDE, classes): the classes that each pixel's label permits."""
    soft_targets: NDArray[np.float32]
    """Shaped like `allowed`. A distribution that replaces `allowed`, or zeros where there is no teacher."""

    def set_targets(self, mask: NDArray[np.bool_], allowed: NDArray[np.bool_]) -> None:
        """Label the pixels of the (H, W) `mask` with the (classes,) set `allowed`."""
        self.allowed[subsample_mask(mask)] = allowed
        self.soft_targets[subsample_mask(mask)] = 0

    def find_pixels(self, class_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the mask, at the targets' resolution, of the pixels whose class is within `class_mask`."""
        is_labelled_inside = self.allowed.any(2) & ~self.allowed[..., ~class_mask].any(2)
        return np.asarray(is_labelled_inside | (self.soft_targets[..., class_mask].sum(2) > 0.8))


@dataclass(frozen=True)
class Window:
    """The part of a sample that a crop shows."""

    image_from_crop: NDArray[np.float64]
    """(2, 3), affine, from the crop's pixel corners to fractions of the image's width and height."""
    size: tuple[int, int]
    """The crop's (width, height)."""

    def warp_image(self, image: NDArray[ScalarT], interpolation: int, stride: int = 1) -> NDArray[ScalarT]:
        """Resample an array of any resolution that covers the whole image, at 1 / `stride` of the crop's."""
        matrix = self.image_from_crop * np.array(image.shape[1::-1])[:, None]
        linear = stride * matrix[:, :2]
        matrix = np.c_[linear, matrix[:, 2] + linear.sum(1) / 2 - 0.5]  # OpenCV's coordinates are pixel centres.
        size = self.size[0] // stride, self.size[1] // stride
        flags = interpolation | cv2.WARP_INVERSE_MAP
        array: NDArray[Any] = image
        return np.asarray(cv2.warpAffine(array, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT), image.dtype)


def subsample_mask(mask: NDArray[ScalarT]) -> NDArray[ScalarT]:
    return mask[MASK_STRIDE // 2 :: MASK_STRIDE, MASK_STRIDE // 2 :: MASK_STRIDE]


def sample_window(
    sample: Sample, scale: float, centre_xy: NDArray[np.float64], size: tuple[int, int], rng: np.random.Generator
) -> Window:
    """Return a window near `centre_xy`, with a random aspect ratio, rotation and mirroring."""
    image_size, crop_size = np.array(sample.ids.shape[::-1]), np.array(size)
    scales = scale * np.array([rng.uniform(0.85, 1.18), 1.0])
    half_extent = np.minimum(crop_size / scales, image_size) / 2
    centre_xy = np.clip(centre_xy + rng.uniform(-0.8, 0.8, 2) * half_extent, half_extent, image_size - half_extent)
    angle = rng.normal(0, 0.03)
    linear = np.array([[1, -angle], [angle, 1]]) * [rng.choice([-1, 1]), 1] / scales[:, None]
    return Window(np.c_[linear, centre_xy - linear @ crop_size / 2] / image_size[:, None], size)


def extract_crop(source: Source, sample: Sample, window: Window) -> Crop:
    rgb = sample.rgb
    scale = 1 / (window.image_from_crop[1, 1] * rgb.shape[0])
    if scale < ANTIALIAS_SCALE:
        size = [max(1, round(1.5 * scale * side)) for side in rgb.shape[1::-1]]
        rgb = np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8)
    allowed = source.allowed[window.warp_image(sample.ids, cv2.INTER_NEAREST, MASK_STRIDE)]
    soft_targets = np.zeros(allowed.shape, np.float32)
    if sample.teacher_probabilities is not None:
        probabilities = window.warp_image(sample.teacher_probabilities, cv2.INTER_LINEAR, MASK_STRIDE).reshape(
            allowed.shape
        )
        soft_targets = compute_soft_targets(allowed, probabilities, source.teacher_weight)
    return Crop(window.warp_image(rgb, cv2.INTER_LINEAR), allowed, soft_targets)


def compute_soft_targets(
    allowed: NDArray[np.bool_], probabilities: NDArray[np.float32], teacher_weight: float
) -> NDArray[np.float32]:
    """Combine labels and the teacher's probabilities, both (..., classes).

    The teacher's probabilities are conditioned on the label, which resolves an ambiguous one and leaves an unlabelled
    pixel to the teacher. The unconditioned probabilities are then mixed in with `teacher_weight`.
    """
    is_possible = allowed | ~allowed.any(-1, keepdims=True)
    posterior = np.maximum(probabilities, MIN_TEACHER_PROBABILITY) * is_possible
    posterior /= posterior.sum(-1, keepdims=True)
    return np.asarray((1 - teacher_weight) * posterior + teacher_weight * probabilities, np.float32)
