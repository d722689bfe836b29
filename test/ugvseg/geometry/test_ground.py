from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import reference_ground, scenes

from ugvseg.frame import Scan
from ugvseg.geometry.ground import compute_height_above_ground, estimate_ground, find_up_direction, level_frame
from ugvseg.geometry.levelling import level_scan
from ugvseg.sensors.merging import merge_scans
from ugvseg.sim import Drive


def compute_heights_m(xyz, up=(0, 0, 1)):
    return compute_height_above_ground(np.ascontiguousarray(xyz, np.float32), up)


@pytest.mark.parametrize("slope", [-0.2, 0, 0.2])
@pytest.mark.parametrize("mount_height_m", [0.3, 2.5])
def test_road_has_zero_height_and_a_point_above_it_does_not(slope, mount_height_m):
    road = scenes.sample_road_points(np.random.default_rng(0), slope, mount_height_m)
    height_m = compute_heights_m(np.r_[road, [[7, 0, 7 * slope - mount_height_m + 0.6]]])
    assert height_m[:-1].max() < 0.04
    assert height_m[-1] == pytest.approx(0.55, abs=0.1)


def test_reflection_below_the_road_does_not_increase_heights():
    road_xyz = scenes.sample_road_points(np.random.default_rng(0))
    xyz_with_outlier = np.r_[road_xyz, [[7, 0, -3]]]
    assert compute_heights_m(xyz_with_outlier).max() < 0.04


def test_tilted_lidar_gives_the_same_heights():
    xyz = np.r_[scenes.sample_road_points(np.random.default_rng(0)), [[7, 0, 0]]]
    tilt = Rotation.from_euler("xy", [170, 35], degrees=True)
    tilted_heights_m = compute_heights_m(tilt.apply(xyz), tilt.apply([0, 0, 1]))
    np.testing.assert_allclose(tilted_heights_m, compute_heights_m(xyz), atol=0.1)


def test_no_returns_have_no_height():
    assert np.isnan(compute_heights_m([[0, 0, 0], [np.nan, 1, 1], [np.inf, 0, 0], [1e30, 0, 0]])).all()


@pytest.mark.parametrize("obstacle_slope", [0.1, 1.0])
def test_ground_equals_the_reference(obstacle_slope):
    xyz = scenes.add_reflections(Drive(1, 3, cameras=0, slope=0.1).frame(0).scan.xyz)
    ground = estimate_ground(level_scan(xyz, (0, 0, 1)), obstacle_slope)
    is_reflection = reference_ground.find_reflections(xyz)
    expected_height_m, expected_support = reference_ground.estimate_ground(xyz)
    expected_obstacle_height_m, _ = reference_ground.estimate_ground(xyz, obstacle_slope)
    assert is_reflection.sum() > 20
    np.testing.assert_array_equal(ground.levelled.is_reflection, is_reflection)
    np.testing.assert_array_equal(np.isnan(ground.obstacle_height_m), is_reflection)
    assert np.mean(np.abs(ground.height_m - expected_height_m) < 1e-4) > 0.999
    assert np.mean(np.abs(ground.obstacle_height_m - expected_obstacle_height_m)[~is_reflection] < 1e-4) > 0.999
    assert np.mean(ground.support == expected_support) > 0.999


def test_road_that_is_visible_below_a_car_is_not_a_reflection():
    range_m = np.arange(2.05, 8, 0.1)
    is_car = ((range_m > 5) & (range_m < 5.5)) | ((range_m > 5.6) & (range_m < 6.1))
    xyz = np.c_[range_m, 0 * range_m, np.where(is_car, -1.2, -1.7)]
    assert not level_scan(xyz, (0, 0, 1)).is_reflection.any()
    xyz[np.argmin(abs(range_m - 5.55)), 2] = -2.2
    assert level_scan(xyz, (0, 0, 1)).is_reflection.sum() == 1


def test_reflections_are_detected_along_the_rays_of_their_own_lidar():
    xyz = scenes.add_reflections(Drive(1, 3, cameras=0).frame(0).scan.xyz)
    first_from_second = np.eye(4)
    first_from_second[:3, 3] = (-4, 2, 1)
    merged = merge_scans([Scan(xyz[:10]), Scan(xyz)], [np.eye(4), first_from_second])
    expected = level_scan(xyz, (0, 0, 1)).is_reflection
    assert expected.sum() > 20
    assert np.count_nonzero(level_frame(merged).is_reflection[10:] != expected) <= 1


def test_up_direction_of_an_inverted_lidar_is_derived_from_the_camera():
    frame = scenes.create_uniform_image_frame([[5, 0, 0]], 0)
    inverted_view = replace(frame.views[0], camera_from_lidar=scenes.CAMERA_FROM_LIDAR @ np.diag([1, -1, -1, 1]))
    assert find_up_direction(frame).tolist() == [0, 0, 1]
    assert find_up_direction(replace(frame, views=(inverted_view,))).tolist() == [0, 0, -1]
