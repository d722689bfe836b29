"""Augmented batches that cover the whole range of `image_ratio`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.training.crops import MASK_STRIDE, Crop, extract_crop, sample_window
from ugvseg.training.pasting import Paster
from ugvseg.training.photometric import augment_appearance
from ugvseg.training.samples import Source, read_random_samples, sample_balanced_pixel

CROP_HEIGHT = 224
CROP_WIDTH = 416
CROP_RATIO_RANGE = (0.45, 1.25)
THUMBNAIL_RATIO_RANGE = (0.08, 0.4)
NOMINAL_IMAGE_SIZE = (1200, 400)
"""The width and height in pixels of a thumbnail at ratio 1."""
MOSAIC_PROBABILITY = 0.25
SMALL_OBJECT_FRACTION = 0.03
"""An id that covers less of its image than this may be copied into the next crop."""
SMALL_OBJECT_PROBABILITY = 0.5


@dataclass(frozen=True)
class Batch:
    rgb: NDArray[np.float32]
    """(N, H, W, 3), from 0 to 255."""
    allowed: NDArray[np.bool_]
    """(N, H / MASK_STRIDE, W / MASK_STRIDE, classes)."""
    soft_targets: NDArray[np.float32]
    """Shaped like `allowed`. A distribution that replaces `allowed`, or zeros where there is no teacher."""


@dataclass(frozen=True)
class _Cutout:
    rgb: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    allowed: NDArray[np.bool_]


def sample_crops(
    sources: Sequence[Source], count: int, rng: np.random.Generator, paster: Paster | None = None
) -> Batch:
    """Draw crops at large ratios, each near a class drawn uniformly from its image, so that rare classes occur.

    To limit overfitting to a few scenes, a small object of one crop is often copied into the next, and some crops
    take their left part from the previous one.
    """
    crops: list[Crop] = []
    cutout = None
    for source, sample in read_random_samples(sources, count, rng):
        coarse_ids = sample.ids[::2, ::2]
        row, column = sample_balanced_pixel(coarse_ids, source.allowed, rng)
        scale = source.get_scale(sample) * rng.triangular(CROP_RATIO_RANGE[0], 1.0, CROP_RATIO_RANGE[1])
        window = sample_window(sample, scale, 2.0 * np.array([column, row]), (CROP_WIDTH, CROP_HEIGHT), rng)
        crop = extract_crop(source, sample, window)

        previous_cutout, cutout = cutout, None
        centre_id = coarse_ids[row, column]
        if _is_small_object(source, coarse_ids, centre_id) and rng.random() < SMALL_OBJECT_PROBABILITY:
            mask = window.warp_image(sample.ids, cv2.INTER_NEAREST) == centre_id
            cutout = _Cutout(crop.rgb.copy(), mask, source.allowed[centre_id])
        if paster:
            paster.augment_crop(crop, sample, window, rng)
        if crops and rng.random() < MOSAIC_PROBABILITY:
            _copy_left_columns(crops[-1], crop, int(rng.integers(CROP_WIDTH // MASK_STRIDE // 2)))
        if previous_cutout:
            _paste_cutout(previous_cutout, crop)
        crops.append(crop)
    return _stack_crops(crops, rng)


def sample_thumbnails(sources: Sequence[Source], count: int, rng: np.random.Generator) -> Batch:
    """Draw whole images at one small ratio, at which most of the network's receptive field is padding."""
    ratio = math.exp(rng.uniform(*np.log(THUMBNAIL_RATIO_RANGE)))
    width, height = (32 * max(1, round(ratio * side / 32)) for side in NOMINAL_IMAGE_SIZE)
    crops = []
    for source, sample in read_random_samples(sources, count, rng):
        centre_xy = np.array(sample.ids.shape[::-1]) / 2
        window = sample_window(sample, source.get_scale(sample) * ratio, centre_xy, (width, height), rng)
        crops.append(extract_crop(source, sample, window))
    return _stack_crops(crops, rng)


def _is_small_object(source: Source, ids: NDArray[np.uint8], class_id: int) -> bool:
    is_unambiguous = source.allowed[class_id].sum() == 1
    return bool(source.has_dense_masks and is_unambiguous and np.mean(ids == class_id) < SMALL_OBJECT_FRACTION)


def _copy_left_columns(origin: Crop, destination: Crop, column_count: int) -> None:
    """`column_count` is at the targets' resolution."""
    destination.rgb[:, : column_count * MASK_STRIDE] = origin.rgb[:, : column_count * MASK_STRIDE]
    destination.allowed[:, :column_count] = origin.allowed[:, :column_count]
    destination.soft_targets[:, :column_count] = origin.soft_targets[:, :column_count]


def _paste_cutout(cutout: _Cutout, crop: Crop) -> None:
    alpha = cv2.blur(cutout.mask.astype(np.float32), (2, 2))
    crop.rgb[:] = cv2.blendLinear(cutout.rgb, crop.rgb, alpha, 1 - alpha)
    crop.set_targets(cutout.mask, cutout.allowed)


def _stack_crops(crops: Sequence[Crop], rng: np.random.Generator) -> Batch:
    return Batch(
        rgb=np.stack([augment_appearance(crop.rgb, rng) for crop in crops]),
        allowed=np.stack([crop.allowed for crop in crops]),
        soft_targets=np.stack([crop.soft_targets for crop in crops]),
    )
