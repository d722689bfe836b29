"""Photometric augmentation: other cameras and other lighting."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

MONOCHROME_PROBABILITY = 0.03
SHADOW_PROBABILITY = 0.3
FILTER_PROBABILITY = 0.4


def augment_appearance(rgb: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float32]:
    """Return a random variant of `rgb`, with values from 0 to 255."""
    if rng.random() < FILTER_PROBABILITY:
        rgb = _vary_sharpness(rgb, rng)
    result = _jitter_colour(rgb, rng)
    if rng.random() < SHADOW_PROBABILITY:
        result = _cast_shadows(result, rng)
    return result


def generate_smooth_noise(
    grid_shape: tuple[int, int], size: tuple[int, int], rng: np.random.Generator
) -> NDArray[np.float32]:
    """Interpolate standard normal values on a (rows, columns) grid to `size`, which is (width, height)."""
    grid = rng.standard_normal(grid_shape, np.float32)
    return np.asarray(cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC), np.float32)


def _vary_sharpness(rgb: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Blur or sharpen. Each data set has one camera, whose sharpness would otherwise predict its classes."""
    amount = rng.uniform(-0.8, 1.5)
    return np.asarray(cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (5, 5), 1.0), -amount, 0), np.uint8)


def _jitter_colour(rgb: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float32]:
    """Vary gamma, saturation, exposure and white balance."""
    gamma_table = (255 * np.linspace(0, 1, 256) ** math.exp(rng.normal(0, 0.25))).astype(np.float32)
    saturation = 0.0 if rng.random() < MONOCHROME_PROBABILITY else math.exp(rng.normal(0.05, 0.25))
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gains = np.exp(rng.normal(0.03, 0.2) + rng.normal(0, 0.04, (3, 1)))
    return np.asarray(cv2.transform(cv2.LUT(rgb, gamma_table), gains * mixing), np.float32).clip(0, 255)


def _cast_shadows(rgb: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Add bluish shadows of any size. With few scenes, shade would otherwise predict a class."""
    size = rgb.shape[1], rgb.shape[0]
    coarse = generate_smooth_noise(tuple(rng.integers(2, 6, 2)), size, rng)
    fine = generate_smooth_noise(tuple(rng.integers(8, 40, 2)), size, rng)
    shadow = np.clip((coarse + rng.uniform(0, 0.6) * fine + rng.normal(0, 0.5)) * rng.uniform(2, 15), 0, 1)
    transmission = math.exp(rng.uniform(-1.4, -0.3)) * (1 + rng.uniform(0, 0.25) * np.array([-1, 0, 1]))
    gains = np.dstack([1 - shadow * (1 - channel) for channel in transmission.tolist()])
    return np.asarray(np.rint(rgb * gains), np.float32)
