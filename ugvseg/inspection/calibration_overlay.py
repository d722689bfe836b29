"""An image that makes errors in the camera calibration visible."""

import cv2
import numpy as np

from ugvseg.frame import Frame, View
from ugvseg.inspection.visualization import draw_overlay
from ugvseg.sensors.images import Rgb

MIN_RANGE_M = 2.0
MAX_RANGE_M = 60.0
MIN_WIDTH_PX = 640
MAX_WIDTH_PX = 1600
CAPTION_HEIGHT_PX = 28
BODY_MASK_TINT = np.array((100, 0, 100), np.uint8)


def draw_calibration_overlay(frame: Frame) -> Rgb | None:
    """Draw the scan, coloured by range, on each image. Range discontinuities must coincide with image edges."""
    if not frame.views:
        return None
    with np.errstate(all="ignore"):
        range_m = np.linalg.norm(frame.scan.xyz, axis=1)
        proximity = 1 - np.log(range_m / MIN_RANGE_M) / np.log(MAX_RANGE_M / MIN_RANGE_M)
    colour_map = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 3)[:, ::-1]
    colour_indices = (20 + 225 * np.nan_to_num(proximity).clip(0, 1)).astype(int)
    colours = colour_map[colour_indices].astype(np.uint8)
    max_image_width = max(view.camera.width for view in frame.views)
    width = min(MAX_WIDTH_PX, max(MIN_WIDTH_PX, max_image_width))
    panels = []
    for view in frame.views:
        overlay = draw_overlay(view, frame.scan.xyz, colours)
        panels.append(_draw_panel(overlay, view, width))
    return np.vstack(panels)


def _draw_panel(rgb: Rgb, view: View, width: int) -> Rgb:
    """Tint the body mask, scale the image to `width`, and add a caption above it."""
    if view.body_mask is not None:
        rgb[view.body_mask] = rgb[view.body_mask] // 2 + BODY_MASK_TINT
    caption = np.zeros((CAPTION_HEIGHT_PX, width, 3), np.uint8)
    text = f"{view.name[:30]}: red is near, blue far. Colours must change at object boundaries."
    cv2.putText(caption, text, (8, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
    scaled_height = round(len(rgb) * width / rgb.shape[1])
    height = min(max(1, scaled_height), 2 * width)
    resized_rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
    return np.vstack([caption, resized_rgb]).astype(np.uint8)
