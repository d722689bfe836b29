"""Preprocessing: from a camera image to a network input."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.frame import View
from ugvseg.networks.camera.focal_scale import compute_focal_scale
from ugvseg.networks.camera.sizes import compute_input_size
from ugvseg.networks.card import Card

Shape = tuple[int, ...]


@dataclass(frozen=True)
class InputShape:
    """The constraints on a graph's input shape. None denotes a dynamic dimension."""

    batch_size: int | None
    height: int | None
    width: int | None
    size_multiple: int

    def get_input_size(self, height: int, width: int, image_ratio: float, focal_scale: float = 1.0) -> tuple[int, int]:
        """Return the (height, width) of the network input for an image of `height` and `width`."""
        dynamic_height, dynamic_width = compute_input_size(height, width, image_ratio, self.size_multiple, focal_scale)
        return self.height or dynamic_height, self.width or dynamic_width

    def group_by_input_size(
        self, images: Sequence[NDArray[np.uint8]], image_ratio: float, focal_scales: Sequence[float] | None
    ) -> dict[tuple[int, int], list[int]]:
        """Group the indices of `images` by network input size. Each group can run as one batch.

        `focal_scales` has each image's `compute_focal_scale`, or is None if the images are at the card's focal length.
        """
        indices_by_size: dict[tuple[int, int], list[int]] = {}
        for index, image in enumerate(images):
            focal_scale = 1.0 if focal_scales is None else focal_scales[index]
            size = self.get_input_size(image.shape[0], image.shape[1], image_ratio, focal_scale)
            indices_by_size.setdefault(size, []).append(index)
        return indices_by_size


def compute_supersampling_factor(source_size: tuple[int, int], target_size: tuple[int, int]) -> int:
    """Return the supersampling factor per axis.

    It is the smallest power of two that spaces the bilinear samples at most two pixels apart, so that every source
    pixel contributes.
    """
    sample_count = 1
    while any(source > 2 * sample_count * target for source, target in zip(source_size, target_size, strict=True)):
        sample_count *= 2
    return sample_count


def resize_image(
    image: NDArray[np.uint8], size: tuple[int, int], out: NDArray[np.uint8] | None = None
) -> NDArray[np.uint8]:
    """Resize to `size`, which is (height, width). Each pixel is the mean of a uniform grid of bilinear samples.

    For a source of H x W, a target of h x w and the supersampling factor k, target pixel (y, x) averages the samples at
    row (k y + i + 0.5) H / (k h) - 0.5 and column (k x + j + 0.5) W / (k w) - 0.5, for i and j in 0 to k - 1, clamped
    to the image. The result is rounded to 8 bits after each halving. The CUDA kernel implements the same formula.
    """
    height, width = size
    if compute_supersampling_factor((image.shape[0], image.shape[1]), size) > 1:
        # The remaining step is then an exact halving, for which bilinear sampling equals a 2x2 mean.
        image = resize_image(image, (2 * height, 2 * width))
    return np.asarray(cv2.resize(image, (width, height), out, interpolation=cv2.INTER_LINEAR))


def resize_to_focal_length(view: View, card: Card) -> NDArray[np.uint8]:
    """Return the view's image at the card's focal length, for functions that take images without their cameras."""
    focal_scale = compute_focal_scale(view.camera, card)
    if focal_scale == 1:
        return view.rgb
    size = compute_input_size(view.camera.height, view.camera.width, 1.0, card.size_multiple, focal_scale)
    return resize_image(view.rgb, size)


def normalise_images(images: Sequence[NDArray[np.uint8]], card: Card) -> NDArray[np.float32]:
    """Convert RGB images of equal size to the float NCHW input that `card` specifies."""
    planes = np.stack(images).transpose(0, 3, 1, 2)
    if card.channel_order == "bgr":
        planes = planes[:, ::-1]
    batch = np.ascontiguousarray(planes, np.float32)
    batch -= 255 * np.array(card.mean, np.float32)[:, None, None]
    batch /= 255 * np.array(card.std, np.float32)[:, None, None]
    return batch
