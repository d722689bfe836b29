"""Drawing coloured points on a camera image or in a top view. `colours` is (N, 3), the RGB value of each point."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.files import write_atomically
from ugvseg.frame import View
from ugvseg.geometry.projection import project_to_image

BACKGROUND_COLOUR = (18, 20, 24)
RING_COLOUR = (44, 48, 56)
ROBOT_COLOUR = (120, 126, 136)
RING_SPACING_M = 10
IMAGE_BRIGHTNESS = 0.7
"""The image is dimmed to increase the contrast of the points."""


def draw_overlay(view: View, xyz: NDArray[np.float32], colours: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Draw the points in view on a copy of the image. Nearer points occlude farther ones."""
    projection = project_to_image(xyz, view)
    rgb = (view.rgb * IMAGE_BRIGHTNESS).astype(np.uint8)
    point_size_px = max(2, round(view.camera.width / 500))
    _draw_points(rgb, projection.uv, colours[projection.index], -projection.range_m, point_size_px)
    return rgb


def draw_top_view(
    xyz: NDArray[np.float32], colours: NDArray[np.uint8], range_m: float = 40.0, size_px: int = 640
) -> NDArray[np.uint8]:
    """Draw the scan from above, with x up, y to the left and a ring every 10 m. Higher points occlude lower ones."""
    rgb = np.full((size_px, size_px, 3), BACKGROUND_COLOUR, np.uint8)
    centre_px = size_px // 2
    px_per_m = size_px / (2 * range_m)
    for radius_m in range(RING_SPACING_M, int(range_m) + 1, RING_SPACING_M):
        cv2.circle(rgb, (centre_px, centre_px), round(radius_m * px_per_m), RING_COLOUR, 1, cv2.LINE_AA)
    is_visible = (np.abs(xyz) < range_m).all(1) & xyz.any(1)
    _draw_points(rgb, centre_px - xyz[is_visible, 1::-1] * px_per_m, colours[is_visible], xyz[is_visible, 2], 2)
    cv2.drawMarker(rgb, (centre_px, centre_px), ROBOT_COLOUR, cv2.MARKER_TRIANGLE_UP, 10)
    return rgb


def write_image(path: Path, rgb: NDArray[np.uint8]) -> None:
    """Write an image atomically. The suffix of `path` selects the format."""
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise UgvsegError(f"cannot write an image to {path}: use the extension .png or .jpg")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


def _draw_points(
    rgb: NDArray[np.uint8],
    uv: NDArray[np.floating],
    colours: NDArray[np.uint8],
    z_order: NDArray[np.floating],
    point_size_px: int,
) -> None:
    """Where points overlap, the one with the highest `z_order` is visible."""
    order = np.argsort(z_order)
    columns, rows = np.rint(uv[order]).astype(int).T
    pixels = rows.clip(0, rgb.shape[0] - 1), columns.clip(0, rgb.shape[1] - 1)
    # Each pixel stores the 1-based index in `order` of its top point. Dilation takes the maximum, so it enlarges the
    # points and preserves their order.
    z_buffer = np.zeros(rgb.shape[:2])
    np.maximum.at(z_buffer, pixels, np.arange(len(order)) + 1.0)
    dilated = cv2.dilate(z_buffer, np.ones((point_size_px, point_size_px), np.uint8)).astype(int)
    is_covered = dilated > 0
    rgb[is_covered] = colours[order[dilated[is_covered] - 1]]
