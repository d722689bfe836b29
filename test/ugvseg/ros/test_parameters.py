"""Parameter groups declared on a real node."""

import queue
import threading

import pytest
from support.ros import TIMEOUT_S, rclpy

# isort: split
from rclpy.parameter import Parameter

from ldls_node.parameters import CAMERA_GROUP, DYNAMIC_GROUP, OBSTACLE_GROUP, SENSOR_GROUP, DynamicParameters
from ldls_node.ros.inputs import SensorInputs
from ldls_node.settings import Settings
from ugvseg.errors import UgvsegError
from ugvseg.ros.parameter_files import describe_ignored_files
from ugvseg.ros.parameters import DynamicParameterStore, declare_read_only_group, describe_unknown_overrides
from ugvseg.ros.run import open_ros_session, spin_in_background

FRONT_CAMERA_GROUP = CAMERA_GROUP.substitute_name("front")


@pytest.fixture(scope="module")
def session():
    with open_ros_session():
        yield


@pytest.fixture
def create_node(session):
    """A factory of nodes, which takes ROS arguments such as "-p num_knn:=4"."""
    nodes = []

    def create_with_arguments(*arguments):
        tokens = [token for argument in arguments for token in argument.split(" ", 1)]
        nodes.append(rclpy.create_node("under_test", cli_args=["--ros-args", *tokens]))
        return nodes[-1]

    yield create_with_arguments
    for node in nodes:
        node.destroy_node()


def set_atomically(node, **values):
    return node.set_parameters_atomically([Parameter(name, value=value) for name, value in values.items()])


def test_integers_and_floats_are_converted_to_the_declared_type(create_node):
    node = create_node("-p lidar_ratio:=1", "-p num_knn:=4.0", "-p front.time_offset_ms:=20")
    DynamicParameterStore(node, DYNAMIC_GROUP)
    declare_read_only_group(node, FRONT_CAMERA_GROUP)
    values = [node.get_parameter(name).value for name in ("lidar_ratio", "num_knn", "front.time_offset_ms")]
    assert repr(values) == "[1.0, 4, 20.0]"


def test_descriptors_give_the_range_and_mutability(create_node):
    node = create_node()
    DynamicParameterStore(node, DYNAMIC_GROUP)
    declare_read_only_group(node, SENSOR_GROUP)
    (knn_range,) = node.describe_parameter("num_knn").integer_range
    (ratio_range,) = node.describe_parameter("image_ratio").floating_point_range
    assert (knn_range.from_value, knn_range.to_value) == (1, 24)
    assert (ratio_range.from_value, ratio_range.to_value) == (0.08, 1.0)
    assert node.describe_parameter("points_reliability").additional_constraints == "auto, reliable, best_effort"
    assert [node.describe_parameter(name).read_only for name in ("surround", "deskew")] == [False, True]


def test_a_request_is_applied_in_one_step(create_node):
    node = create_node()
    applied_values = []
    store = DynamicParameterStore(node, DYNAMIC_GROUP, on_change=applied_values.append)
    assert set_atomically(node, num_knn=3, surround=True).successful
    assert applied_values == [store.values] == [DynamicParameters(settings=Settings(num_knn=3), surround=True)]


@pytest.mark.parametrize("value", [0, 25, 2.5, float("nan"), True, "many", [1], None])
def test_an_invalid_value_rejects_the_whole_request_with_the_range(create_node, value):
    node = create_node()
    store = DynamicParameterStore(node, DYNAMIC_GROUP, on_change=pytest.fail)
    result = set_atomically(node, image_ratio=0.5, surround=True, num_knn=value)
    assert not result.successful
    assert "24" in result.reason
    assert store.values == DynamicParameters()
    assert node.get_parameter("image_ratio").value == 1.0


def test_a_read_only_parameter_or_a_validator_rejects_the_whole_request(create_node):
    def reject_surround(values):
        if values.surround:
            raise UgvsegError("no LiDAR network")

    node = create_node()
    store = DynamicParameterStore(node, DYNAMIC_GROUP, validate_change=reject_surround, on_change=pytest.fail)
    declare_read_only_group(node, SENSOR_GROUP)
    assert set_atomically(node, num_knn=3, surround=True).reason == "no LiDAR network"
    assert "read-only" in set_atomically(node, num_knn=3, deskew=False).reason
    assert store.values == DynamicParameters()


def test_a_derived_value_is_written_back_to_the_node(session):
    def derive_post_count(_, changes):
        return {"num_knn_post": changes["num_knn"], **changes} if "num_knn" in changes else changes

    node = rclpy.create_node("under_test", cli_args=["--ros-args", "-p", "num_knn:=2"])
    change_count = threading.Semaphore(0)
    DynamicParameterStore(
        node, DYNAMIC_GROUP, derive_changes=derive_post_count, on_change=lambda _: change_count.release()
    )
    assert node.get_parameter("num_knn_post").value == 2
    with spin_in_background(node):
        node.executor.create_task(lambda: set_atomically(node, num_knn=5))
        for _ in ("request", "write-back"):
            assert change_count.acquire(timeout=TIMEOUT_S)
        stored_values = queue.SimpleQueue()
        node.executor.create_task(lambda: stored_values.put(node.get_parameter("num_knn_post").value))
        assert stored_values.get(timeout=TIMEOUT_S) == 5


def test_invalid_startup_values_are_reported_by_name(create_node):
    with pytest.raises(UgvsegError, match=r"num_knn must be .* from 1 to 24, not 99"):
        DynamicParameterStore(create_node("-p num_knn:=99"), DYNAMIC_GROUP)
    with pytest.raises(UgvsegError, match=r"surround: .*boolean"):
        DynamicParameterStore(create_node("-p surround:=1"), DYNAMIC_GROUP)
    with pytest.raises(UgvsegError, match=r"front\.\*: reliability: .*'invalid'"):
        declare_read_only_group(create_node("-p front.reliability:=invalid"), FRONT_CAMERA_GROUP)


@pytest.mark.parametrize(("text", "expected"), [("[]", ()), ("road", ("road",)), ("[road, path]", ("road", "path"))])
def test_drivable_classes_accept_a_list_or_a_string(create_node, text, expected):
    node = create_node(f"-p drivable_classes:={text}")
    assert declare_read_only_group(node, OBSTACLE_GROUP).drivable_classes == expected


def test_a_misspelt_parameter_is_reported(create_node):
    node = create_node("-p max_gap:=3")
    declare_read_only_group(node, SENSOR_GROUP)
    assert describe_unknown_overrides(node) == ["there is no parameter 'max_gap'; did you mean 'max_gap_ms'?"]


@pytest.mark.parametrize(
    ("arguments", "expected_topics"),
    [
        ((), [("/image", "/camera_info")]),
        (("-r image:=/zed/image_rect",), [("/zed/image_rect", "/zed/camera_info")]),
        (("-r image:=/zed/image/compressed",), [("/zed/image/compressed", "/zed/camera_info")]),
        (("-r image:=/zed/image", "-r camera_info:=/lens"), [("/zed/image", "/lens")]),
        (("-p cameras:=a,b", "-p b.image:=/z/raw"), [("/a/image", "/a/camera_info"), ("/z/raw", "/z/camera_info")]),
        (("-p cameras:=[a]", "-p a.camera_info:=lens", "-r __ns:=/bot"), [("/bot/a/image", "/bot/lens")]),
        (("-p cameras:=''",), []),
        (("-p cameras:=[]",), []),
    ],
)
def test_camera_topics_follow_parameters_and_remappings(create_node, arguments, expected_topics):
    cameras = SensorInputs(create_node(*arguments), print, print).assembler.config.cameras
    assert [(camera.image_topic, camera.info_topic) for camera in cameras] == expected_topics


def test_transform_timeout_reaches_the_assembler(create_node):
    inputs = SensorInputs(create_node("-p transform_timeout_ms:=7"), print, print)
    assert inputs.assembler.config.transform_timeout_ms == 7


@pytest.mark.parametrize(
    "section",
    ["/**", "under_test", "/bot/under_test", "bot:\n under_test", "/*/under_test", "/**/under_test", "/*", "other"],
)
def test_a_file_is_reported_as_ignored_exactly_when_ros_ignores_it(session, tmp_path, section):
    path = tmp_path / "parameters.yaml"
    path.write_bytes(f"\ufeff{section}:\r\n  ros__parameters:\r\n    num_knn: 5\r\n".encode())
    arguments = ["--ros-args", "--params-file", str(path)]
    node = rclpy.create_node("under_test", namespace="/bot", cli_args=arguments)
    is_applied = DynamicParameterStore(node, DYNAMIC_GROUP).values.settings.num_knn == 5
    assert len(describe_ignored_files(arguments, node.get_fully_qualified_name())) == (0 if is_applied else 1)
    node.destroy_node()
