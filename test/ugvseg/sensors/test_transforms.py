import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.sensors import create_odometry, create_pose, create_tf_message, to_stamp_ns

from ugvseg.errors import UgvsegError
from ugvseg.sensors.geometry import from_quaternion, to_quaternion
from ugvseg.sensors.transforms import TransformBuffer, TransformSample, parse_odometry, parse_tf_message


def create_buffer(static=(), dynamic=()):
    transforms = TransformBuffer()
    for link in static:
        transforms.add_sample(*parse_tf_message(create_tf_message(0, *link)), static=True)
    for time_ms, *link in dynamic:
        link_message = create_tf_message(to_stamp_ns(time_ms), *link)
        transforms.add_sample(*parse_tf_message(link_message))
    return transforms


def test_quaternions_agree_with_scipy():
    rotations = Rotation.concatenate([Rotation.random(50, 0), Rotation.from_rotvec(np.pi * np.eye(3))])
    matrices = from_quaternion(0, rotations.as_quat())
    np.testing.assert_allclose(matrices[:, :3, :3], rotations.as_matrix(), atol=1e-14)
    quaternions = [to_quaternion(matrix) for matrix in matrices]
    np.testing.assert_allclose(from_quaternion(0, quaternions), matrices, atol=1e-14)


def test_a_lookup_traverses_the_common_ancestor():
    base_from_mast = create_pose(1, 2, 3, 0.3)
    mast_from_camera = create_pose(0, 1, 0, roll=1)
    base_from_lidar = create_pose(-1, 0, 2, 2)
    tree = create_buffer(
        [
            ("/base_link", "mast", base_from_mast),
            ("mast", "camera", mast_from_camera),
            ("base_link", "/lidar", base_from_lidar),
        ]
    )
    np.testing.assert_allclose(
        tree.look_up_transform("camera", "lidar", 0),
        np.linalg.inv(base_from_mast @ mast_from_camera) @ base_from_lidar,
        atol=1e-12,
    )
    assert tree.find_chain("lidar", "camera") == ["lidar", "base_link", "mast", "camera"]


@pytest.mark.parametrize("time_ms", [-50, 0, 30, 100, 200])
def test_poses_are_interpolated_and_extrapolated_with_millimetre_precision_at_utm_coordinates(time_ms):
    def compute_true_pose(time_ms):
        return create_pose(500_000.123 + time_ms / 100, 5_400_000.456, yaw=np.pi - 0.02 + time_ms / 2000)

    tree = create_buffer(
        dynamic=[(100, "utm", "lidar", compute_true_pose(100)), (0, "utm", "lidar", compute_true_pose(0))]
    )
    np.testing.assert_allclose(
        tree.look_up_transform("utm", "lidar", to_stamp_ns(time_ms)), compute_true_pose(time_ms), atol=1e-4, rtol=0
    )


def test_a_stale_transform_is_an_error_but_a_low_rate_one_remains_valid():
    tree = create_buffer(dynamic=[(time_ms, "odom", "lidar", create_pose()) for time_ms in range(0, 101, 20)])
    with pytest.raises(UgvsegError, match=r"from lidar to odom is 0\.90 s older"):
        tree.look_up_transform("odom", "lidar", to_stamp_ns(1000))
    low_rate_tree = create_buffer(dynamic=[(time_ms, "map", "odom", create_pose(x=1)) for time_ms in (0, 1000)])
    assert low_rate_tree.look_up_transform("map", "odom", to_stamp_ns(2500))[0, 3] == 1


def test_the_error_for_a_missing_link_lists_the_existing_links():
    with pytest.raises(UgvsegError, match="no transform links 'lidar' to 'camera'; TF has base_link > lidar"):
        create_buffer([("base_link", "lidar", create_pose())]).look_up_transform("camera", "lidar", 0)


def test_a_cycle_in_the_tree_does_not_cause_an_infinite_loop():
    assert create_buffer([("a", "b", create_pose()), ("b", "a", create_pose())]).find_path_to_root("a") == ["a", "b"]


def test_fixed_frames_are_ancestors_of_the_base_frame_and_exclude_a_pan_joint():
    pan_joint = (0, "r1/base_link", "lidar", create_pose())
    assert create_buffer(dynamic=[pan_joint]).find_map_frame("lidar") is None
    tree = create_buffer(
        [("earth", "map", create_pose())],
        [pan_joint, (0, "r1/odom", "r1/base_link", create_pose()), (0, "map", "r1/odom", create_pose())],
    )
    assert tree.find_base_frame("lidar") == "r1/base_link"
    assert tree.find_odometry_frame("lidar") == "r1/odom"
    assert tree.find_map_frame("lidar") == "map"


def test_odometry_connects_a_child_frame_that_has_a_tf_parent():
    tree = create_buffer([("base_footprint", "base_link", create_pose(z=1)), ("base_link", "lidar", create_pose(z=2))])
    odometry_message = create_odometry(to_stamp_ns(0), create_pose(x=5), "base_link")
    tree.add_sample(parse_odometry(odometry_message), odometry=True)
    map_from_lidar = tree.look_up_transform(tree.find_map_frame("lidar"), "lidar", to_stamp_ns(0))
    np.testing.assert_allclose(map_from_lidar, create_pose(x=5, z=2))


def test_a_snapshot_does_not_change():
    tree = create_buffer(dynamic=[(0, "odom", "lidar", create_pose(x=1))])
    snapshot = tree.create_snapshot()
    tf_message = create_tf_message(to_stamp_ns(0), "odom", "lidar", create_pose(x=2))
    tree.add_sample(*parse_tf_message(tf_message))
    assert (
        snapshot.look_up_transform("odom", "lidar", to_stamp_ns(0))[0, 3],
        tree.look_up_transform("odom", "lidar", to_stamp_ns(0))[0, 3],
    ) == (1, 2)


@pytest.mark.parametrize("values", [(0,) * 7, (np.nan, 0, 0, 0, 0, 0, 1)])
def test_an_invalid_transform_is_rejected(values):
    with pytest.raises(UgvsegError, match="from 'lidar' to 'odom' is invalid"):
        TransformBuffer().add_sample(TransformSample("odom", "lidar", 0, values))
