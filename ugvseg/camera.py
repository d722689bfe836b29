"""The camera model: intrinsics and lens distortion."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ugvseg.errors import UgvsegError


@dataclass(frozen=True)
class Camera:
    """The intrinsics of the received image. Pixel centres have integer coordinates, as in OpenCV."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """k1, k2, p1, p2, k3, k4, k5, k6, or k1 to k4 of a fisheye. Omitted coefficients are zero."""
    fisheye: bool = False
    """ROS's `equidistant` model."""

    def __post_init__(self) -> None:
        values = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        has_positive_sizes = min(self.width, self.height, self.fx, self.fy) > 0
        has_bounded_values = all(abs(value) < 1e9 for value in values)
        if not (has_positive_sizes and has_bounded_values):
            raise UgvsegError(f"the camera is not calibrated: its size and focal lengths must be positive in {self}")
        if len(self.distortion) > (4 if self.fisheye else 8):
            raise UgvsegError(f"{len(self.distortion)} distortion coefficients are too many for this lens model")

    @property
    def coefficients(self) -> tuple[float, ...]:
        """`distortion`, padded with zeros to eight values."""
        return (*self.distortion, *[0.0] * 8)[:8]

    @property
    def max_angle_rad(self) -> float:
        """The off-axis angle up to which the model is monotonic. Beyond it, points falsely map into the image."""
        return _compute_monotonic_limit_rad(self.coefficients, self.fisheye)


@lru_cache(maxsize=64)
def _compute_monotonic_limit_rad(k: tuple[float, ...], fisheye: bool) -> float:
    """`k` is `Camera.coefficients`."""
    evaluate_polynomial = np.polynomial.polynomial.polyval
    angles = np.linspace(0, math.radians(135 if fisheye else 89), 8192)
    if fisheye:
        distorted_radii = angles * evaluate_polynomial(angles**2, (1, *k[:4]))
    else:
        radii = np.tan(angles)
        with np.errstate(all="ignore"):
            numerator = evaluate_polynomial(radii**2, (1, k[0], k[1], k[4]))
            denominator = evaluate_polynomial(radii**2, (1, *k[5:]))
            distorted_radii = radii * numerator / denominator
    is_increasing = np.append(distorted_radii[1:] > distorted_radii[:-1], False)
    return float(angles[np.argmin(is_increasing)])
