"""Image files, body masks, and the rejection of black or saturated images."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.ground import find_up_direction
from ugvseg.sensors.codecs.images import decompress_image

Rgb = NDArray[np.uint8]
MAX_FILE_BYTES = 512 << 20
BLACK_LEVEL = 24
SATURATION_LEVEL = 250
MIN_EXPOSED_FRACTION = 0.05
"""The fraction of a usable image that lies between the two levels. A lamp or a text overlay covers less than this."""
UNUSABLE_IMAGE_TEXT = "the image is too dark or too bright to use"


def read_image(path: Path) -> Rgb:
    """Read a PNG or JPEG file as RGB."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UgvsegError(f"the file is larger than {MAX_FILE_BYTES >> 20} MB")
        return decompress_image(np.fromfile(path, np.uint8))
    except (OSError, UgvsegError) as error:
        raise UgvsegError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


class BodyMask:
    """A mask file that is white where the robot's body is in view. Its resolution may differ from the images'."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._original_mask = read_image(path).max(axis=2) > 127
        self._cached_mask = self._original_mask
        if self._original_mask.all() or not self._original_mask.any():
            raise UgvsegError(f"the body mask {path} is uniform; the robot must be white and the background black")

    def resize_mask(self, width: int, height: int) -> NDArray[np.bool_]:
        """(height, width), true on the robot."""
        mask: NDArray[np.bool_] = self._cached_mask
        if mask.shape == (height, width):
            return mask
        mask_height, mask_width = self._original_mask.shape
        if abs(mask_width * height / (mask_height * width) - 1) > 0.03:
            raise UgvsegError(
                f"the body mask {self._path} is {mask_width}x{mask_height}, but the image is {width}x{height}"
            )
        scaled = cv2.resize(self._original_mask.astype(np.uint8) * 255, (width, height), interpolation=cv2.INTER_AREA)
        mask = scaled > 0
        self._cached_mask = mask
        return mask


def is_black_or_saturated(rgb: Rgb) -> bool:
    """A network still assigns a class to every pixel of such an image, and those classes are wrong."""
    height, width, _ = rgb.shape
    sample = rgb[:: max(height // 32, 1), :: max(width // 32, 1)]
    is_exposed = (sample.max(axis=2) > BLACK_LEVEL) & (sample.min(axis=2) < SATURATION_LEVEL)
    return bool(is_exposed.mean() < MIN_EXPOSED_FRACTION)


def drop_unusable_views(frame: Frame) -> Frame:
    """Remove the black and saturated views. Their orientation still gives the up direction, which `scan.up` retains."""
    views = tuple(view for view in frame.views if not is_black_or_saturated(view.rgb))
    if len(views) == len(frame.views):
        return frame
    up_direction = find_up_direction(frame)
    scan = replace(frame.scan, up=tuple(up_direction.tolist()))
    return replace(frame, scan=scan, views=views)
