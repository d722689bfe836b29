"""Scenes are height fields, scanned by ray marching, so that they have realistic occlusions."""

import math
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ldls_node.result import Segmentation, Source, StageTimes
from ldls_node.terrain.obstacles import ObstacleRules, find_obstacles
from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.frame import Scan
from ugvseg.geometry.ground import estimate_ground, level_frame
from ugvseg.geometry.levelling import level_scan
from ugvseg.sensors.merging import merge_scans

CLASSES = ClassTable(
    (SemanticClass(name="road", colour=(0, 0, 0), drivable=True), SemanticClass(name="person", colour=(0, 0, 0)))
)
UNLABELLED, ROAD, PERSON = range(3)
MOUNT_HEIGHT_M = 1.0
UP = np.array([0.0, 0, 1])


def compute_box_heights(x, y, centre, size, height_m):
    return height_m * ((abs(x - centre[0]) < size[0] / 2) & (abs(y - centre[1]) < size[1] / 2))


SCENES = {
    "flat": lambda x, y: 0 * x,
    "kerb ahead": lambda x, y: 0.15 * (x > 3),
    "kerb beside": lambda x, y: 0.15 * (y > 2),
    "kerb down": lambda x, y: -0.15 * (x > 3),
    "uphill": lambda x, y: math.tan(math.radians(10)) * np.maximum(x - 3, 0),
    "downhill": lambda x, y: -math.tan(math.radians(6)) * np.maximum(x - 3, 0),
    "side slope": lambda x, y: math.tan(math.radians(8)) * y,
    "bank": lambda x, y: np.clip(math.tan(math.radians(35)) * (x - 3), 0, 1.5),
    "ditch": lambda x, y: -0.6 * ((x > 3) & (x < 4.2)),
    "cliff": lambda x, y: -2.0 * (x > 3),
    "person": lambda x, y: compute_box_heights(x, y, (5, 0), (0.4, 1.7), 0.22),
    "low box": lambda x, y: compute_box_heights(x, y, (3, 0), (0.4, 0.6), 0.1),
}


@cache
def scan_scene(scene):
    """The front half of a 32-beam scan with 1 cm of noise. The origin is on the ground below the LiDAR."""
    angle_grid_deg = np.meshgrid(np.linspace(0, 30, 32), np.arange(-90, 90, 0.4))
    depression, azimuth = np.radians(angle_grid_deg).reshape(2, -1)
    rays = np.c_[np.cos(depression) * np.cos(azimuth), np.cos(depression) * np.sin(azimuth), -np.sin(depression)]

    def is_below_surface(range_m):
        x, y, z = rays.T * range_m
        return z + MOUNT_HEIGHT_M < SCENES[scene](x, y)

    hit_range_m = np.full(len(rays), np.nan)
    for range_m in np.arange(30, 1, -0.1):
        hit_range_m[is_below_surface(range_m)] = range_m
    for step_m in 0.05 / 2 ** np.arange(5):
        hit_range_m = np.where(is_below_surface(hit_range_m - step_m), hit_range_m - step_m, hit_range_m)
    noise_m = np.random.default_rng(0).normal(0, 0.01, len(rays))
    xyz = rays * (hit_range_m + noise_m)[:, None]
    return xyz[np.isfinite(hit_range_m)] + (0, 0, MOUNT_HEIGHT_M)


def find_marked_points(points, label=UNLABELLED, confidence=1.0, lidar_from_level=None, rules=None, source=None):
    """The subset of `points` that is marked as obstacles."""
    lidar_from_level = np.eye(3) if lidar_from_level is None else lidar_from_level
    rules = rules or ObstacleRules()
    labels = np.broadcast_to(label, len(points)).astype(np.uint32)
    sources = None if source is None else np.full(len(points), source, np.uint8)
    segmentation = Segmentation(labels, np.where(labels, confidence, 0).astype(np.float32), StageTimes(), sources)
    with np.errstate(invalid="ignore"):
        xyz = ((points - (0, 0, MOUNT_HEIGHT_M)) @ lidar_from_level.T).astype(np.float32)
    ground = estimate_ground(level_scan(xyz, lidar_from_level @ UP), rules.max_slope)
    return points[find_obstacles(ground, segmentation, CLASSES.drivable, rules)]


def compute_max_gap_m(positions_m, start_m, stop_m):
    """The largest interval between `start_m` and `stop_m` that contains none of `positions_m`."""
    inner_positions_m = positions_m[(positions_m > start_m) & (positions_m < stop_m)]
    return np.diff(np.sort([start_m, *inner_positions_m, stop_m])).max()


@pytest.mark.parametrize("scene", ["flat", "uphill", "downhill", "side slope"])
def test_open_ground_is_not_marked_without_labels(scene):
    assert not (np.hypot(*find_marked_points(scan_scene(scene))[:, :2].T) < 15).any()


@pytest.mark.parametrize("label", [UNLABELLED, ROAD])
@pytest.mark.parametrize("scene", ["kerb ahead", "kerb down", "bank", "ditch", "cliff"])
def test_barrier_is_marked_without_gaps_even_when_labelled_road(scene, label):
    x, y, _ = find_marked_points(scan_scene(scene), label).T
    assert compute_max_gap_m(y[abs(x - 3.1) < 0.5], -2, 2) < 0.4
    assert not ((x < 2.3) & (abs(y) < 3)).any()


@pytest.mark.parametrize("scene", ["ditch", "cliff"])
def test_drop_is_marked_on_its_near_side(scene):
    x, y, z = find_marked_points(scan_scene(scene), ROAD).T
    assert compute_max_gap_m(y[(x <= 3.02) & (z > -0.05)], -2, 2) < 0.4


@pytest.mark.parametrize("source", [Source.LIDAR, Source.MEMORY])
def test_only_camera_or_external_labels_clear_a_point(source):
    points = scan_scene("low box")
    assert len(find_marked_points(points, ROAD, source=source)) == len(find_marked_points(points)) > 0
    for clearing_source in (Source.CAMERA, Source.EXTERNAL):
        assert len(find_marked_points(points, ROAD, source=clearing_source)) == 0


def test_drop_is_detected_along_the_rays_of_a_second_lidar():
    """The second LiDAR is 8 m ahead of the first and faces it, so the cliff descends towards the first."""
    first_from_second = np.diag([-1.0, -1, 1, 1])
    first_from_second[0, 3] = 8
    cliff = Scan((scan_scene("cliff") - (0, 0, MOUNT_HEIGHT_M)).astype(np.float32))
    frame = merge_scans([Scan(np.zeros((1, 3), np.float32)), cliff], [np.eye(4), first_from_second])
    point_count = len(frame.scan.xyz)
    unlabelled = Segmentation(np.zeros(point_count, np.uint32), np.zeros(point_count, np.float32), StageTimes())
    rules = ObstacleRules()
    ground = estimate_ground(level_frame(frame), rules.max_slope)
    x, y, z = frame.scan.xyz[find_obstacles(ground, unlabelled, CLASSES.drivable, rules)].T
    assert compute_max_gap_m(y[(abs(x - 5.2) < 0.25) & (z > -MOUNT_HEIGHT_M - 0.05)], -2, 2) < 0.4


def test_bank_below_max_slope_deg_is_not_marked():
    assert len(find_marked_points(scan_scene("bank"), rules=ObstacleRules(max_slope_deg=45))) == 0


def test_ditch_edge_is_not_classified_as_overhead():
    x, y, z = find_marked_points(scan_scene("ditch"), ROAD, rules=ObstacleRules(robot_height_m=0.13)).T
    assert compute_max_gap_m(y[(x <= 3.02) & (z > -0.05)], -2, 2) < 0.4


def test_kerb_beside_the_road_is_marked_without_gaps_and_the_road_is_not():
    x, y, _ = find_marked_points(scan_scene("kerb beside"), ROAD).T
    assert compute_max_gap_m(x[abs(y - 2.1) < 0.3], 0, 4) < 0.5
    assert not ((y < 1.9) & (x < 8)).any()


@pytest.mark.parametrize("label", [UNLABELLED, ROAD])
def test_lying_person_is_marked_even_when_labelled_road(label):
    x, y, _ = find_marked_points(scan_scene("person"), label).T
    assert compute_max_gap_m(y, -0.85, 0.85) < 0.1
    assert (abs(x - 5) < 0.3).all()


@pytest.mark.parametrize("angles_deg", [(180, 0, 0), (0, 25, 0), (0, 90, 40)])
def test_lying_person_is_marked_at_any_lidar_orientation(angles_deg):
    lidar_from_level = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    x, y, _ = find_marked_points(scan_scene("person"), lidar_from_level=lidar_from_level).T
    assert compute_max_gap_m(y, -0.85, 0.85) < 0.1
    assert (abs(x - 5) < 0.3).all()


def test_only_a_confident_drivable_label_clears_a_low_obstacle():
    points = scan_scene("low box")
    assert len(find_marked_points(points)) > 10
    assert len(find_marked_points(points, ROAD, confidence=0.7)) == len(find_marked_points(points))
    assert len(find_marked_points(points, ROAD, confidence=0.9)) == 0
    assert len(find_marked_points(points, ROAD, rules=ObstacleRules(max_step_height_m=0.05))) > 10


def test_non_drivable_label_marks_flat_points():
    flat = scan_scene("flat")
    is_person = compute_box_heights(flat[:, 0], flat[:, 1], (4, 0), (1, 1), True)
    np.testing.assert_array_equal(find_marked_points(flat, np.where(is_person, PERSON, ROAD)), flat[is_person])


def test_barrier_arm_is_marked_only_below_robot_height_m():
    arm = np.linspace((5, -1, 1.2), (5, 1, 1.2), 50)
    points = np.vstack([scan_scene("flat"), arm, arm + np.array([0, 0, 2])])
    np.testing.assert_array_equal(find_marked_points(points), arm)


def test_canopy_is_not_marked_when_no_ground_is_visible_below_it():
    flat = scan_scene("flat")
    leaves = np.random.default_rng(0).uniform((0, -1, 3), (2, 1, 4), (500, 3))
    arm = np.linspace((1, -1, 1.6), (1, 1, 1.6), 50)
    far_ground = flat[np.hypot(*flat[:, :2].T) > 7]
    assert len(find_marked_points(np.vstack([far_ground, leaves]))) == 0
    np.testing.assert_array_equal(find_marked_points(np.vstack([far_ground, arm])), arm)


def test_no_returns_and_an_outlier_below_the_ground_are_not_marked():
    no_returns = [(0, 0, MOUNT_HEIGHT_M), (np.nan, 0, 0), (np.inf, 1, 1), (1e30, 0, 0)]
    scan_xyz = np.vstack([scan_scene("flat"), no_returns, (4, 0, -0.7)])
    assert len(find_marked_points(scan_xyz)) == 0
    assert len(find_marked_points(np.array(no_returns), PERSON)) == 0
    assert len(find_marked_points(np.zeros((0, 3)))) == 0


def test_road_next_to_reflections_is_not_marked():
    points = scan_scene("flat").copy()
    is_in_puddle = compute_box_heights(points[:, 0], points[:, 1], (3, 0), (0.2, 0.6), True)
    points[is_in_puddle] = (points[is_in_puddle] - (0, 0, MOUNT_HEIGHT_M)) * 1.6 + (0, 0, MOUNT_HEIGHT_M)
    assert is_in_puddle.sum() > 10
    assert len(find_marked_points(points)) == 0


def test_drivable_classes_override_the_model_card():
    assert ObstacleRules(drivable_classes=("person",)).get_drivable_labels(CLASSES).tolist() == [False, False, True]
    with pytest.raises(UgvsegError, match="no 'grass', only road, person"):
        ObstacleRules(drivable_classes=("grass",)).get_drivable_labels(CLASSES)
