"""Converts a CameraInfo to the intrinsics of the received image, after any binning, cropping or resizing."""

import numpy as np

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.sensors.geometry import Matrix, is_rigid, to_homogeneous
from ugvseg.sensors.messages import RosMessage

DISTORTION_MODELS = ("plumb_bob", "rational_polynomial", "equidistant")
MAX_COEFFICIENT_COUNT = 14
"""OpenCV's maximum. `Camera` rejects a non-zero coefficient after the eighth."""


def decode_camera_info(info: RosMessage, width: int, height: int, *, rectified: bool) -> tuple[Camera, Matrix]:
    """The intrinsics of a `width` x `height` image, and the transform from TF's optical frame to the image's frame.

    A raw image uses K and D, and the transform is the identity. A rectified image uses R and P.
    """
    matrix = np.asarray(info.p).reshape(3, 4) if rectified else np.asarray(info.k).reshape(3, 3)
    (fx, _, cx), (_, fy, cy), _ = matrix[:, :3].tolist()
    if not (np.abs(matrix) < 1e9).all() or min(fx, fy) < 1e-3:
        name = "P" if rectified else "K"
        raise UgvsegError(f"CameraInfo is not calibrated: {name} is {matrix.ravel().tolist()}; calibrate the camera")
    image_from_optical = _decode_rectification(info, matrix) if rectified else np.eye(4)
    distortion = () if rectified else _decode_distortion(info)
    left, top, scale_x, scale_y = _compute_crop_and_scale(info, width, height)
    # Pixel centres have integer coordinates, so the fixed point of the scaling is the image's corner, at -0.5.
    cx = (cx - left) * scale_x + (scale_x - 1) / 2
    cy = (cy - top) * scale_y + (scale_y - 1) / 2
    is_fisheye = not rectified and info.distortion_model == "equidistant"
    return Camera(width, height, fx * scale_x, fy * scale_y, cx, cy, distortion, is_fisheye), image_from_optical


def _decode_rectification(info: RosMessage, projection: Matrix) -> Matrix:
    # Monocular drivers often leave R zero.
    has_rotation = np.any(info.r)
    image_from_optical = to_homogeneous(np.reshape(info.r, (3, 3))) if has_rotation else np.eye(4)
    if not is_rigid(image_from_optical):
        raise UgvsegError(f"CameraInfo's R is not a rotation: {np.asarray(info.r).tolist()}")
    (fx, _, cx, tx), (_, fy, cy, ty), (_, _, _, tz) = projection.tolist()
    image_from_optical[:3, 3] = (tx - cx * tz) / fx, (ty - cy * tz) / fy, tz
    return image_from_optical


def _decode_distortion(info: RosMessage) -> tuple[float, ...]:
    coefficients = np.asarray(info.d)[:MAX_COEFFICIENT_COUNT].tolist()
    while coefficients and not coefficients[-1]:
        coefficients.pop()
    if info.distortion_model not in DISTORTION_MODELS and (coefficients or info.distortion_model):
        raise UgvsegError(
            f"the distortion model {info.distortion_model[:40]!r} is not supported; use a rectified image, or "
            f"calibrate as {', '.join(DISTORTION_MODELS)}"
        )
    return tuple(coefficients)


def _compute_crop_and_scale(info: RosMessage, width: int, height: int) -> tuple[int, int, float, float]:
    """The image's left and top offsets on the calibrated sensor, and its scale in x and y."""
    if (info.width, info.height) in ((width, height), (0, 0)):
        return 0, 0, 1, 1  # The driver has already applied any binning and ROI to the calibration.
    roi = info.roi
    roi_width = roi.width or info.width
    roi_height = roi.height or info.height
    binning_x = max(info.binning_x, 1)
    binning_y = max(info.binning_y, 1)
    binned_width = roi_width // binning_x
    binned_height = roi_height // binning_y
    if (binned_width, binned_height) == (width, height):
        return roi.x_offset, roi.y_offset, 1 / binning_x, 1 / binning_y
    if not roi_height or abs(roi_width * binning_y * height / (roi_height * binning_x * width) - 1) > 0.02:
        raise UgvsegError(
            f"the image is {width}x{height}, but CameraInfo describes {binned_width}x{binned_height}, "
            "a different aspect ratio; calibrate in this mode, or set CameraInfo's roi"
        )
    return roi.x_offset, roi.y_offset, width / roi_width, height / roi_height
