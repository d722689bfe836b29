"""From a camera image to cached DINOv2 features."""

import hashlib
import math
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from ugvseg.errors import UgvsegError
from ugvseg.files import get_cache_directory
from ugvseg.networks.card import IMAGENET_MEAN, IMAGENET_STD
from ugvseg.networks.pretrained import DINOV2_SMALL, fetch_weights
from ugvseg.networks.teacher.feature_cache import FeatureCache
from ugvseg.networks.teacher.transformer import PATCH_SIZE, VisionTransformer

FOCAL_LENGTH_PX = 500.0
"""An image with a longer focal length is scaled down to this. A patch then spans 1.6 degrees."""
MAX_PATCH_COUNT = 2400
"""Limits the cost of attention, which is quadratic, for a large image with a short focal length."""
MIN_PATCH_COUNT = 500
"""A long lens is not scaled below this, because a few patches are cheap and give coarse edges."""
FEATURE_VERSION = 1
"""Increment this whenever a code change alters the features of an input image."""


def compute_input_size(height: int, width: int, focal_length_px: float, image_ratio: float = 1.0) -> tuple[int, int]:
    """Return the (height, width) of the encoder's input, in multiples of PATCH_SIZE."""
    if not (math.isfinite(focal_length_px) and focal_length_px > 0):
        raise UgvsegError(f"focal_length_px must be positive and finite, not {focal_length_px}")
    patch_count = height * width / PATCH_SIZE**2
    scale = max(FOCAL_LENGTH_PX / focal_length_px, math.sqrt(MIN_PATCH_COUNT / patch_count))
    scale = image_ratio * min(scale, math.sqrt(MAX_PATCH_COUNT / patch_count), 1.0)
    row_count, column_count = (max(1, round(scale * side / PATCH_SIZE)) for side in (height, width))
    return PATCH_SIZE * row_count, PATCH_SIZE * column_count


class Encoder:
    """`weights_id` identifies the transformer's weights in the keys of `cache`."""

    def __init__(
        self, transformer: VisionTransformer, weights_id: str, cache: FeatureCache, device: str = "cpu"
    ) -> None:
        self.weights_id = weights_id
        self.feature_count = transformer.feature_count
        self.device = device
        self._transformer = transformer
        self._cache = cache

    def extract_features(
        self, rgb: NDArray[np.uint8], focal_length_px: float, image_ratio: float = 1.0
    ) -> NDArray[np.float16]:
        """Return (rows, columns, feature_count), on a grid that covers the whole (H, W, 3) image."""
        if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
            raise UgvsegError(f"the teacher expects a uint8 image of shape (H, W, 3), not {rgb.dtype} {rgb.shape}")
        height, width = compute_input_size(rgb.shape[0], rgb.shape[1], focal_length_px, image_ratio)
        digest = hashlib.sha256(f"{FEATURE_VERSION} {self.weights_id} {rgb.shape} {height} {width}".encode())
        digest.update(rgb.tobytes())
        return self._cache.get_or_compute(digest.hexdigest()[:32], lambda: self._run_transformer(rgb, height, width))

    def _run_transformer(self, rgb: NDArray[np.uint8], height: int, width: int) -> NDArray[np.float16]:
        resized = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
        normalised = (resized / np.float32(255) - np.array(IMAGENET_MEAN, np.float32)) / np.array(
            IMAGENET_STD, np.float32
        )
        image = torch.from_numpy(normalised).to(self.device).permute(2, 0, 1)
        return self._transformer.extract_features(image).half().cpu().numpy()


def load_encoder(weights_path: Path | None = None) -> Encoder:
    """Load facebook/dinov2-small from `weights_path`, or else from Hugging Face. Uses a GPU if torch sees one."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    transformer = VisionTransformer(load_file(fetch_weights(DINOV2_SMALL, weights_path), device))
    return Encoder(transformer, DINOV2_SMALL.sha256, FeatureCache(get_cache_directory() / "teacher"), device)
