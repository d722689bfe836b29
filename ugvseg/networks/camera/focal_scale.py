"""The scale that brings a camera's image to the focal length at which the network was trained."""

import math
from collections.abc import Sequence

from ugvseg.camera import Camera
from ugvseg.frame import View
from ugvseg.networks.card import Card

STEPS_PER_OCTAVE = 4
"""Scales are powers of 2^(1/4), so that similar cameras share input sizes. The rounding error is at most 9%."""
HYSTERESIS_FRACTION = 0.05
"""The relative change in a camera's focal length up to which `FocalScaleTracker` keeps the camera's scale."""


def compute_focal_scale(camera: Camera, card: Card) -> float:
    """Return the factor that multiplies `image_ratio` for `camera`. It is 1 for a card without `focal_length_px`.

    It never exceeds 1, because upscaling costs time and adds no detail.
    """
    if card.focal_length_px is None:
        return 1.0
    step_count = round(STEPS_PER_OCTAVE * math.log2(_get_focal_length_px(camera) / card.focal_length_px))
    return math.pow(2, -max(0, step_count) / STEPS_PER_OCTAVE)


def compute_focal_scales(views: Sequence[View], card: Card) -> list[float]:
    return [compute_focal_scale(view.camera, card) for view in views]


def compute_scaled_size(camera: Camera, card: Card) -> tuple[int, int]:
    """Return the (width, height) to which `image_ratio` applies."""
    focal_scale = compute_focal_scale(camera, card)
    return round(focal_scale * camera.width), round(focal_scale * camera.height)


class FocalScaleTracker:
    """Adds hysteresis, so that a CameraInfo that varies around a rounding threshold gives one set of input sizes."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._reference_cameras: dict[tuple[str, int, int], Camera] = {}

    def update_scales(self, views: Sequence[View]) -> list[float]:
        """Return each view's focal scale."""
        return [compute_focal_scale(self._update_reference_camera(view), self._card) for view in views]

    def _update_reference_camera(self, view: View) -> Camera:
        key = view.name, view.camera.width, view.camera.height
        reference_camera = self._reference_cameras.setdefault(key, view.camera)
        relative_change = _get_focal_length_px(view.camera) / _get_focal_length_px(reference_camera) - 1
        if abs(relative_change) > HYSTERESIS_FRACTION:
            self._reference_cameras[key] = view.camera
        return self._reference_cameras[key]


def _get_focal_length_px(camera: Camera) -> float:
    """Return the pixels per radian at the principal point, along the axis with the lower resolution.

    That is `fx` or `fy` for a pinhole and for a fisheye alike, whatever the field of view.
    """
    return min(camera.fx, camera.fy)
