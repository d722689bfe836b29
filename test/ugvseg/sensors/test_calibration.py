"""Compares the projection through a decoded CameraInfo with that of OpenCV."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.sensors import OPTICAL_FROM_BODY, create_camera_info, create_pose

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import View
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import open_log
from ugvseg.sensors import messages as ros
from ugvseg.sensors.camera_calibration import decode_camera_info

CAMERA = Camera(1280, 960, 600.0, 610.0, 630.0, 470.0)
CAMERA_MATRIX = create_camera_info(camera=CAMERA).k.reshape(3, 3)
POINTS_IN_FRONT = np.random.default_rng(0).uniform((-4, -3, 4), (4, 3, 20), (2000, 3)).astype(np.float32)
ZERO_VECTOR = np.zeros(3)


def project_points(xyz, message, size=(1280, 960), *, rectified=False, optical_from_lidar=None):
    camera, transform = decode_camera_info(message, *size, rectified=rectified)
    if optical_from_lidar is not None:
        transform = transform @ optical_from_lidar
    return project_to_image(xyz, View(None, camera, transform))


def create_roi(x, y, width, height):
    return ros.build_message("sensor_msgs/msg/RegionOfInterest", x, y, height, width, False)


@pytest.mark.parametrize(
    ("model", "d"),
    [
        ("plumb_bob", [-0.28, 0.09, 0.002, -0.001, -0.01]),
        ("rational_polynomial", [0.6, -0.1, 0.002, -0.001, 0.01, 0.9, 0.05, 0.02]),
        ("rational_polynomial", [0.6, -0.1, 0, 0, 0.01, 0.9, *[0] * 8]),
        ("equidistant", [-0.03, 0.02, -0.01, 0.002]),
        ("equidistant", [0, 0, 0, 0]),
        ("", []),
    ],
)
def test_a_raw_image_projects_as_in_opencv(model, d):
    d = np.array(d, float)
    project_with_opencv = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    object_points = POINTS_IN_FRONT.astype(float)[:, None]
    opencv_distortion = d if len(d) else None
    image_points, _ = project_with_opencv(object_points, ZERO_VECTOR, ZERO_VECTOR, CAMERA_MATRIX, opencv_distortion)
    expected = image_points.reshape(-1, 2)
    result = project_points(
        POINTS_IN_FRONT, create_camera_info(camera=CAMERA, distortion_model=model, d=d, p=np.zeros(12))
    )
    assert result.index.tolist() == np.flatnonzero(((expected > -0.5) & (expected < (1279.5, 959.5))).all(1)).tolist()
    np.testing.assert_allclose(result.uv, expected[result.index], atol=1e-3)


def test_a_rectified_image_uses_r_and_p_as_in_opencv():
    d = np.array([-0.2, 0.05, 0, 0, 0])
    rotation = cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0]
    translation = np.array([[-0.3], [0.01], [0.0]])
    r, _, _, p, *_ = cv2.stereoRectify(CAMERA_MATRIX, d, CAMERA_MATRIX, d, (1280, 960), rotation, translation)
    result = project_points(
        POINTS_IN_FRONT, create_camera_info(camera=CAMERA, d=d, r=r.ravel(), p=p.ravel()), rectified=True
    )
    expected = cv2.projectPoints(
        POINTS_IN_FRONT.astype(float), cv2.Rodrigues(r)[0], np.linalg.solve(p[:, :3], p[:, 3]), p[:, :3], None
    )
    assert len(result.index) > 1900
    np.testing.assert_allclose(result.uv, expected[0].reshape(-1, 2)[result.index], atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "size", "crop_offset", "scale"),
    [
        ({"binning_x": 2, "binning_y": 2}, (640, 480), (0, 0), 0.5),
        ({"roi": create_roi(100, 60, 800, 600)}, (800, 600), (100, 60), 1),
        ({"roi": create_roi(100, 60, 800, 600), "binning_x": 4, "binning_y": 4}, (200, 150), (100, 60), 0.25),
        ({}, (320, 240), (0, 0), 0.25),
        ({"roi": create_roi(100, 60, 1280, 960), "binning_x": 2, "binning_y": 2}, (1280, 960), (0, 0), 1),
    ],
    ids=["binning", "roi", "both", "resized", "applied by the driver"],
)
@pytest.mark.parametrize("rectified", [False, True])
def test_binning_roi_and_resizing_apply_once(overrides, size, crop_offset, scale, rectified):
    full_resolution_uv = POINTS_IN_FRONT[:, :2] / POINTS_IN_FRONT[:, 2:] * (CAMERA.fx, CAMERA.fy) + (
        CAMERA.cx,
        CAMERA.cy,
    )
    result = project_points(POINTS_IN_FRONT, create_camera_info(camera=CAMERA, **overrides), size, rectified=rectified)
    assert len(result.index) > 1000
    np.testing.assert_allclose(
        result.uv + 0.5, (full_resolution_uv[result.index] - crop_offset + 0.5) * scale, atol=1e-3
    )


@pytest.mark.parametrize("yaw", [0, np.pi / 2, np.pi])
def test_front_side_and_rear_cameras_project_only_points_in_front_of_them(yaw):
    forward = np.array([np.cos(yaw), np.sin(yaw), 0], np.float32)
    optical_from_lidar = OPTICAL_FROM_BODY @ create_pose(yaw=-yaw)
    xyz = np.outer([-5, 5], forward).astype("f4")
    result = project_points(xyz, create_camera_info(camera=CAMERA), optical_from_lidar=optical_from_lidar)
    assert result.index.tolist() == [1]


def test_barrel_distortion_does_not_map_far_off_axis_points_into_the_image():
    d = np.array([-0.3, 0, 0, 0, 0])
    xyz = np.array([[0.3, 0, 1], [1.7, 0, 1]], np.float32)
    opencv_uv = cv2.projectPoints(xyz.astype(float), ZERO_VECTOR, ZERO_VECTOR, CAMERA_MATRIX, d)[0].reshape(-1, 2)
    assert 0 < opencv_uv[1, 0] < 1280
    assert project_points(xyz, create_camera_info(camera=CAMERA, d=d)).index.tolist() == [0]


def test_a_fisheye_projects_beyond_ninety_degrees():
    fisheye_camera = replace(CAMERA, fx=300.0, fy=300.0, fisheye=True)
    angle = np.radians(100)
    off_axis_xyz = np.array([[np.sin(angle), 0, np.cos(angle)]], np.float32)
    result = project_points(off_axis_xyz, create_camera_info(camera=fisheye_camera))
    np.testing.assert_allclose(result.uv, [[630 + 300 * angle, 470]], atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"k": np.zeros(9)}, "not calibrated: K is"),
        ({"distortion_model": "double_sphere"}, "'double_sphere' is not supported"),
        ({"height": 720}, "the image is 1280x960, but CameraInfo describes 1280x720"),
        ({"d": np.array([np.nan])}, "not calibrated"),
    ],
)
def test_an_invalid_calibration_is_reported(overrides, text):
    with pytest.raises(UgvsegError, match=text):
        decode_camera_info(create_camera_info(camera=CAMERA, **overrides), 1280, 960, rectified=False)


def test_points_behind_a_kitti_camera_are_not_projected(data):
    frame = next(open_log(data / "kitti_raw").frames())
    index = project_to_image(frame.scan.xyz, frame.views[0]).index
    assert 15_000 < len(index) < 25_000
    assert frame.scan.xyz[index, 0].min() > 0
