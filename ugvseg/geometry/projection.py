"""Projecting points into an image, and estimating their occlusion with a depth buffer."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ugvseg.camera import Camera
from ugvseg.frame import View

MAX_RANGE_M = 10_000.0
"""This exceeds every LiDAR's range, so larger coordinates are corrupt."""
DEPTH_CELL_RAD = 0.011
"""A depth buffer cell must span the gaps between a LiDAR's points, and the blur of a network's class boundaries."""
EMPTY_MASK = np.zeros((0, 0), np.bool_)


@dataclass(frozen=True)
class Projection:
    """The points of a scan that project inside one image, in scan order."""

    index: NDArray[np.int32]
    """(M,), their indices in the scan."""
    uv: NDArray[np.float32]
    """(M, 2), column and row. They always round to a pixel of the image."""
    range_m: NDArray[np.float32]
    """(M,), from the camera."""


def pack_projection_parameters(view: View) -> NDArray[np.float64]:
    """The parameters of a projection kernel.

    In order: the 3x4 transform, fx, fy, cx, cy, width, height, the cosine of `max_angle_rad`, the fisheye flag, and 8
    distortion coefficients.
    """
    camera = view.camera
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    distortion_parameters = math.cos(camera.max_angle_rad), camera.fisheye, *camera.coefficients
    return np.concatenate([view.camera_from_lidar[:3].ravel(), intrinsics, distortion_parameters], dtype=np.float64)


def project_to_image(xyz: NDArray[np.float32], view: View) -> Projection:
    """Project the returns that are in the camera's field of view and outside its `body_mask`."""
    body_mask = EMPTY_MASK if view.body_mask is None else view.body_mask
    return Projection(*_project_points(xyz, pack_projection_parameters(view), body_mask))


def compute_depth_ratio(projection: Projection, view: View) -> NDArray[np.float32]:
    """The minimum range near each point's pixel, divided by its own range. It is close to 1 if it is not occluded."""
    camera = view.camera
    return _compare_with_depth_buffer(
        projection.uv, projection.range_m, camera.width, camera.height, compute_depth_cell_px(camera)
    )


def compute_depth_cell_px(camera: Camera) -> float:
    """The side length of a depth buffer cell."""
    return max(2.0, DEPTH_CELL_RAD * camera.fx)


@njit(cache=True, nogil=True, inline="always")
def is_return(x: float, y: float, z: float) -> bool:
    """False for NaN, infinity and the (0, 0, 0) that many drivers write for no return."""
    return 0 < abs(x) + abs(y) + abs(z) < MAX_RANGE_M


@njit(cache=True, nogil=True)
def compute_return_mask(xyz: NDArray[np.float32]) -> NDArray[np.bool_]:
    return np.array([is_return(xyz[i, 0], xyz[i, 1], xyz[i, 2]) for i in range(len(xyz))])


@njit(cache=True, nogil=True, error_model="numpy")
def _project_points(
    xyz: NDArray[np.float32], parameters: NDArray[np.float64], body_mask: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.float32]]:
    r00, r01, r02, tx, r10, r11, r12, ty, r20, r21, r22, tz = parameters[:12]
    fx, fy, cx, cy, width, height, min_cosine, is_fisheye = parameters[12:20]
    k1, k2, k3, k4, k5, k6, k7, k8 = parameters[20:28]
    scan_indices = np.empty(len(xyz), np.int32)
    uv = np.empty((len(xyz), 2), np.float32)
    range_m = np.empty(len(xyz), np.float32)
    point_count = 0
    for i in range(len(xyz)):
        lidar_x, lidar_y, lidar_z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        z = r20 * lidar_x + r21 * lidar_y + r22 * lidar_z + tz
        is_behind_camera = z <= 0 and min_cosine > 0
        if is_behind_camera or not is_return(lidar_x, lidar_y, lidar_z):
            continue
        x = r00 * lidar_x + r01 * lidar_y + r02 * lidar_z + tx
        y = r10 * lidar_x + r11 * lidar_y + r12 * lidar_z + ty
        distance_m = math.sqrt(x * x + y * y + z * z)
        if not z > min_cosine * distance_m:
            continue

        if is_fisheye:
            axis_distance_m = max(math.sqrt(x * x + y * y), 1e-12)
            theta = math.atan2(axis_distance_m, z)
            theta2 = theta * theta
            scale = theta * (1 + theta2 * (k1 + theta2 * (k2 + theta2 * (k3 + theta2 * k4)))) / axis_distance_m
            distorted_x = x * scale
            distorted_y = y * scale
        else:
            x, y = x / z, y / z
            r2 = x * x + y * y
            scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k5))) / (1 + r2 * (k6 + r2 * (k7 + r2 * k8)))
            distorted_x = x * scale + 2 * k3 * x * y + k4 * (r2 + 2 * x * x)
            distorted_y = y * scale + k3 * (r2 + 2 * y * y) + 2 * k4 * x * y
        u = np.float32(fx * distorted_x + cx)
        v = np.float32(fy * distorted_y + cy)

        if not (-0.5 < u < width - 0.501 and -0.5 < v < height - 0.501):
            continue
        if body_mask.size and body_mask[int(v + 0.5), int(u + 0.5)]:
            continue
        scan_indices[point_count] = i
        uv[point_count, 0], uv[point_count, 1] = u, v
        range_m[point_count] = distance_m
        point_count += 1
    return scan_indices[:point_count], uv[:point_count], range_m[:point_count]


@njit(cache=True, nogil=True, error_model="numpy")
def _compare_with_depth_buffer(
    uv: NDArray[np.float32], range_m: NDArray[np.float32], width: int, height: int, cell_px: float
) -> NDArray[np.float32]:
    """Each point is compared with its own cell and the two horizontally adjacent ones, so the columns are padded."""
    depth_m = np.full((int(height / cell_px) + 1, int(width / cell_px) + 3), np.inf, np.float32)
    for i in range(len(uv)):
        row = int((uv[i, 1] + 0.5) / cell_px)
        column = int((uv[i, 0] + 0.5) / cell_px) + 1
        depth_m[row, column] = min(depth_m[row, column], range_m[i])
    ratio = np.empty(len(uv), np.float32)
    for i in range(len(uv)):
        row = int((uv[i, 1] + 0.5) / cell_px)
        column = int((uv[i, 0] + 0.5) / cell_px) + 1
        ratio[i] = min(depth_m[row, column - 1], depth_m[row, column], depth_m[row, column + 1]) / range_m[i]
    return ratio
