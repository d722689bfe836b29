"""Compares the real node, in a subprocess, with the library in this process."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from itertools import count

import numpy as np
import pytest
from support.drivers import PERIOD_NS, REMAPPINGS, read_cloud_field, start_ldls_harness
from support.models import build_conv_graph
from support.ros import open_probe_node, qos

# isort: split
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import String

from ldls_node.pipeline import Segmenter
from ldls_node.result import Source
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS
from ugvseg.frame import Scan
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.logs import open_log
from ugvseg.networks.model import load_model
from ugvseg.ros.diagnostics import get_status_values
from ugvseg.sensors import messages as ros
from ugvseg.sim import Drive

SENSOR_SIZES = {"beams": 16, "columns": 256, "width": 160, "height": 64}


@pytest.fixture(scope="module")
def robot():
    with open_probe_node() as robot:
        yield robot


@pytest.fixture(scope="module")
def segmenter():
    with Segmenter(load_model(), "cpu") as segmenter:
        yield segmenter


@pytest.fixture(scope="module")
def frame():
    return Drive(1, **SENSOR_SIZES).frame(0)


@pytest.fixture(scope="module")
def expected_labels(segmenter, frame):
    labels = segmenter.segment(frame, MAX_SETTINGS).labels
    assert labels.any()
    return labels


def mutate_messages(type_name, mutate):
    """Return a transform for `publish_frame` that applies `mutate` to each deserialized message of `type_name`."""

    def transform_message(message):
        if message.type != type_name:
            return message
        deserialized = ros.deserialize_message(message.data, type_name)
        mutate(deserialized)
        return ros.serialize_message(message.topic, message.stamp_ns, deserialized)

    return transform_message


def omit_topics(*topics):
    return lambda message: None if message.topic in topics else message


def darken_images(frame):
    dark_views = tuple(replace(view, rgb=view.rgb // 32) for view in frame.views)
    return replace(frame, views=dark_views)


@pytest.fixture(scope="class")
def class_harness(robot, frame):
    with start_ldls_harness(robot) as harness:
        harness.wait_until_ready(frame)
        yield harness
        assert harness.node.stop_process() == 0
        assert "Traceback" not in harness.node.output


class TestWithDefaults:
    """These tests use one node process, which must return the expected labels after each test."""

    @pytest.fixture
    def harness(self, class_harness, frame, expected_labels):
        class_harness.diagnostics.pop_messages()
        yield class_harness
        class_harness.request_labels(frame)  # After a camera timeout, one scan may be processed without its image.
        np.testing.assert_array_equal(class_harness.request_labels(frame), expected_labels)

    def test_output_is_the_input_with_labels(self, harness, frame, segmenter):
        cloud, timing = harness.request_result(frame)
        expected = segmenter.segment(frame, MAX_SETTINGS)
        assert cloud.header.frame_id == frame.scan.frame_id
        assert [field.name for field in cloud.fields] == ["x", "y", "z", "intensity", "truth", "label", "confidence"]
        np.testing.assert_array_equal(read_cloud_field(cloud, "y"), frame.scan.xyz[:, 1])
        np.testing.assert_allclose(read_cloud_field(cloud, "confidence"), expected.confidence, atol=1e-4)
        assert timing.settings == MAX_SETTINGS
        assert timing.points_in_view == np.count_nonzero(expected.labels)
        assert 0 < timing.stages.total_ms < timing.latency_ms - timing.queue_ms

    def test_settings_change_atomically(self, harness, robot, frame, segmenter):
        rejection = robot.set_remote_parameters("ldls_node", image_ratio=0.5, num_knn=25)
        assert not rejection.successful
        assert "num_knn" in rejection.reason
        assert "24" in rejection.reason
        _, timing = harness.request_result(frame)
        assert timing.settings == MAX_SETTINGS

        assert robot.set_remote_parameters("ldls_node", **asdict(MIN_SETTINGS)).successful
        np.testing.assert_array_equal(harness.request_labels(frame), segmenter.segment(frame, MIN_SETTINGS).labels)
        assert robot.set_remote_parameters("ldls_node", **asdict(MAX_SETTINGS) | {"image_ratio": 1}).successful

    @pytest.mark.parametrize("name", ["model", "inflow_classes", "camera.body_mask"])
    def test_file_parameters_are_read_only(self, harness, robot, name):
        assert "read-only" in robot.set_remote_parameters("ldls_node", **{name: "other_path"}).reason

    def test_every_output_has_the_scan_stamp(self, harness, robot, frame, expected_labels):
        types_by_topic = dict.fromkeys(["obstacles", "coloured", "semantic/points"], PointCloud2)
        types_by_topic |= dict.fromkeys(["overlay", "semantic/mask", "semantic/confidence"], Image)
        queues = {
            topic: robot.collect_messages(message_type, f"ldls_node/{topic}")
            for topic, message_type in types_by_topic.items()
        }

        def has_all_outputs():
            has_labels = harness.request_labels(frame).any()
            return has_labels and all(queue.message_count for queue in queues.values())

        robot.wait_until(has_all_outputs)
        stamp_ns = harness.publish_frame(frame)
        outputs = {
            topic: queue.wait_for_message(lambda message: ros.get_stamp_ns(message) == stamp_ns)
            for topic, queue in queues.items()
        }
        labelled_count = np.count_nonzero(expected_labels)
        assert list(outputs["semantic/mask"].data) == list(expected_labels[expected_labels > 0])
        assert outputs["semantic/points"].width == outputs["semantic/confidence"].width == labelled_count
        assert 0 < outputs["obstacles"].width < outputs["coloured"].width == len(expected_labels)
        assert (outputs["overlay"].width, outputs["overlay"].height) == (SENSOR_SIZES["width"], SENSOR_SIZES["height"])
        for queue in queues.values():
            robot.destroy_subscription(queue.subscription)

    def test_late_joining_subscribers_receive_the_class_names(self, harness, robot, segmenter):
        names = json.loads(robot.collect_messages(String, "ldls_node/classes", qos.LATCHED).wait_for_message().data)
        assert names == {str(label): name for label, name in enumerate(segmenter.classes.names)}
        label_info_type = pytest.importorskip("vision_msgs.msg").LabelInfo
        label_infos = robot.collect_messages(label_info_type, "ldls_node/semantic/label_info", qos.LATCHED)
        class_map = label_infos.wait_for_message().class_map
        assert {str(entry.class_id): entry.class_name for entry in class_map} == {
            label: name for label, name in names.items() if name not in ("unlabelled", "sky")
        }

    def test_sensor_msgs_py_reads_the_cloud(self, harness, frame, expected_labels):
        reader = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="sensor_msgs_py needs a full ROS 2")
        harness.points.pop_messages()
        harness.publish_frame(frame)
        points = reader.read_points(deserialize_message(harness.points.wait_for_message(), PointCloud2))
        np.testing.assert_array_equal(points["label"], expected_labels)
        np.testing.assert_array_equal(points["x"], frame.scan.xyz[:, 0])

    def test_diagnostics_have_the_documented_values(self, harness, robot, frame, expected_labels):
        status = harness.wait_for_status(
            lambda status: status.message == "running" and "share_in_view" in get_status_values(status),
            lambda: harness.request_labels(frame),
        )
        values = get_status_values(status)
        expected_fraction = int(np.count_nonzero(expected_labels)) / len(expected_labels)
        assert float(values["share_in_view"]) == round(expected_fraction, 3)
        assert float(values[f"{robot.get_namespace()}/points rate_hz"]) > 0
        assert float(values["stamp_gap_ms"]) == 0
        assert {"dropped", "device", "latency_p95_ms", "target_latency_ms"} <= set(values)

    def test_a_truncated_cloud_is_reported(self, harness, frame):
        def truncate_cloud(message):
            return replace(message, data=message.data[:40]) if message.type == ros.CLOUD else message

        harness.publish_frame(frame, truncate_cloud)
        assert harness.wait_for_status("is malformed").level == DiagnosticStatus.ERROR

    def test_an_oversized_cloud_is_reported(self, harness, frame):
        corrupt_width = mutate_messages(ros.CLOUD, lambda cloud: setattr(cloud, "width", 2**31))
        harness.publish_frame(frame, corrupt_width)
        harness.wait_for_status("the limits are")

    def test_a_malformed_image_is_reported(self, harness, frame):
        corrupt_step = mutate_messages(ros.IMAGE, lambda image: setattr(image, "step", 7))
        assert not harness.request_labels(frame, corrupt_step).any()
        harness.wait_for_status("step")

    def test_an_empty_scan_has_an_empty_result(self, harness, frame):
        empty_frame = replace(frame, scan=Scan(np.zeros((0, 3), np.float32)), truth=None)
        assert len(harness.request_labels(empty_frame)) == 0
        harness.wait_for_status("no points")

    def test_scans_are_published_unlabelled_without_the_camera(self, harness, frame):
        omit_camera = omit_topics("/camera/image", "/camera/camera_info")
        assert not harness.request_labels(frame, omit_camera).any()
        harness.wait_for_status("no image on", lambda: harness.request_labels(frame, omit_camera))

    def test_a_dark_image_labels_nothing(self, harness, frame):
        assert not harness.request_labels(darken_images(frame)).any()
        harness.wait_for_status("too dark")

    def test_surround_can_be_toggled_and_needs_no_camera(self, harness, robot, frame):
        def request_sources(frame, transform=lambda message: message):
            cloud, timing = harness.request_result(frame, transform)
            assert timing.surround
            np.testing.assert_array_equal(read_cloud_field(cloud, "label") != 0, compute_return_mask(frame.scan.xyz))
            return set(read_cloud_field(cloud, "source").tolist()) - {Source.NONE}

        assert not robot.set_remote_parameters("ldls_node", surround="yes").successful
        assert not robot.set_remote_parameters("ldls_node", surround=True, num_knn=0).successful
        _, timing = harness.request_result(frame)
        assert not timing.surround

        assert robot.set_remote_parameters("ldls_node", surround=True).successful
        robot.wait_until(lambda: request_sources(frame) >= {Source.CAMERA, Source.LIDAR}, "labels from both networks")
        assert Source.MEMORY in request_sources(frame, omit_topics("/camera/image"))
        assert Source.CAMERA not in request_sources(darken_images(frame))
        harness.wait_for_status("LiDAR alone")

        assert robot.set_remote_parameters("ldls_node", surround=False).successful
        cloud, _ = harness.request_result(frame)
        assert "source" not in [field.name for field in cloud.fields]

    def test_a_missing_transform_is_reported_by_frame_id(self, harness, frame):
        disconnect_lidar = mutate_messages(ros.CLOUD, lambda cloud: setattr(cloud.header, "frame_id", "unknown_lidar"))
        assert not harness.request_labels(frame, disconnect_lidar).any()
        harness.wait_for_status("unknown_lidar")

    def test_labels_continue_without_odometry(self, harness, frame, expected_labels):
        def assert_labels_without_odometry():
            np.testing.assert_array_equal(harness.request_labels(frame, omit_topics("/tf")), expected_labels)

        assert harness.wait_for_status("map", assert_labels_without_odometry).level != DiagnosticStatus.OK

    def test_labels_continue_when_a_bag_loops(self, harness, frame, expected_labels):
        harness.stamps_ns = count(10**9, PERIOD_NS)
        np.testing.assert_array_equal(harness.request_labels(frame), expected_labels)
        harness.wait_for_status("time jumped back")

    def test_reports_the_scheduler_target_and_then_its_timeout(self, harness, robot):
        scheduler_status = DiagnosticStatus(
            name=f"{robot.get_namespace()}/scheduler_node", values=[KeyValue(key="target_latency_ms", value="40.0")]
        )
        publisher = robot.advertise_topic(DiagnosticArray, "diagnostics")
        harness.wait_for_status(
            lambda status: get_status_values(status)["target_latency_ms"] == "40.0",
            lambda: publisher.publish(DiagnosticArray(status=[scheduler_status])),
        )
        harness.wait_for_status("no status from the scheduler")


def test_kitti_labels_equal_those_of_the_segment_command(robot, data, tmp_path):
    command = [sys.executable, "-m", "ugvseg_cli", "segment", data / "kitti_raw", "--device", "cpu"]
    subprocess.run([*command, "--out", tmp_path / "out"], check=True)
    label_paths = sorted((tmp_path / "out" / "labels").iterdir())
    command_labels = [np.fromfile(path, np.uint32) for path in label_paths]
    node_labels = []
    with open_log(data / "kitti_raw") as log, start_ldls_harness(robot) as harness:
        harness.wait_until_ready(next(log.frames()))
        for message in log.read_messages():
            harness.drivers.publish_messages([message])
            if message.type == ros.CLOUD:
                cloud, _ = harness.wait_for_result(message.stamp_ns)
                node_labels.append(read_cloud_field(cloud, "label"))
    assert len(node_labels) == 20
    for actual, expected in zip(node_labels, command_labels, strict=True):
        assert expected.any()
        np.testing.assert_array_equal(actual, expected)


def test_one_of_two_best_effort_cameras_stops(robot, segmenter):
    frame = Drive(1, cameras=2, **SENSOR_SIZES).frame(0)
    two_camera_labels = segmenter.segment(frame, MAX_SETTINGS).labels
    one_camera_labels = segmenter.segment(replace(frame, views=frame.views[:1]), MAX_SETTINGS).labels
    assert np.count_nonzero(one_camera_labels) < np.count_nonzero(two_camera_labels)
    qos_override = f"qos_overrides.{robot.get_namespace()}/ldls_node/obstacles.publisher.reliability"
    with start_ldls_harness(
        robot, {"cameras": ["camera", "camera1"], qos_override: "best_effort"}, qos.SENSOR
    ) as harness:
        harness.wait_until_ready(frame)
        robot.wait_until(lambda: np.array_equal(harness.request_labels(frame), two_camera_labels), "both cameras")
        np.testing.assert_array_equal(harness.request_labels(frame, omit_topics("/camera1/image")), one_camera_labels)
        harness.wait_for_status("camera1: ")

        robot.collect_messages(PointCloud2, "ldls_node/obstacles", qos.RESULT)
        harness.wait_for_status("QoS mismatch: probe receives nothing")


def test_surround_without_cameras_labels_the_scan_and_reports_no_fault(robot, frame):
    frame = replace(frame, views=())
    with (
        start_ldls_harness(robot, {"surround": True, "cameras": ""}) as harness,
        Segmenter(load_model(), "cpu", surround=True) as surround_segmenter,
    ):
        harness.wait_until_ready(frame)
        running_status = harness.wait_for_status("running", lambda: harness.request_labels(frame))
        values = get_status_values(running_status)
        assert values["pose_frame"] == "map"
        assert values["share_in_view"] == "0.0"

        harness.stamps_ns = count(10**9, PERIOD_NS)  # The time jump clears the node's label cache.
        np.testing.assert_array_equal(harness.request_labels(frame), surround_segmenter.segment(frame).labels)


def test_surround_is_rejected_for_a_model_without_a_lidar_network(robot, tmp_path):
    build_conv_graph().save_model(tmp_path / "model")
    with start_ldls_harness(robot, {"model": tmp_path / "model"}) as harness:
        rejection = robot.set_remote_parameters("ldls_node", surround=True, num_knn=3)
        assert "has no LiDAR network" in rejection.reason
        assert [robot.get_remote_parameter("ldls_node", name) for name in ("surround", "num_knn")] == [False, 24]
        assert harness.node.is_running


def test_a_managed_node_diffuses_external_labels(robot, segmenter, frame):
    frame = replace(frame, views=(), inflow=frame.truth, truth=None)
    parameters = {"autostart": False, "cameras": "", "inflow_field": "label", "inflow_classes": "semantickitti"}

    def request_transition(transition_id):
        request = ChangeState.Request(transition=Transition(id=transition_id))
        is_successful = robot.call_service(ChangeState, "ldls_node/change_state", request).success
        return is_successful, robot.call_service(GetState, "ldls_node/get_state").current_state.label

    with start_ldls_harness(robot, parameters | {"num_kn": 3}) as harness:
        harness.wait_for_status("not configured")
        assert "did you mean 'num_knn'" in harness.node.output
        for _ in range(2):
            assert request_transition(Transition.TRANSITION_CONFIGURE) == (True, "inactive")
            assert request_transition(Transition.TRANSITION_CONFIGURE) == (False, "inactive")
            assert request_transition(Transition.TRANSITION_ACTIVATE) == (True, "active")
            harness.wait_until_ready(frame)
            np.testing.assert_array_equal(harness.request_labels(frame), segmenter.segment(frame, MAX_SETTINGS).labels)
            assert request_transition(Transition.TRANSITION_DEACTIVATE) == (True, "inactive")
            robot.wait_until(lambda: not harness.drivers.publishers["/points"].get_subscription_count())
            assert request_transition(Transition.TRANSITION_CLEANUP) == (True, "unconfigured")


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"model": "/nonexistent"}, "/nonexistent is not a model"),
        ({"odometry": "wheel odometry"}, "'wheel odometry' is not a topic name"),
        ({"num_knn": -1}, "num_knn"),
        ({"odometry": "points"}, "do two inputs name the same topic?"),
    ],
)
def test_a_failed_start_exits_with_the_cause_and_no_traceback(robot, parameters, expected_message):
    with robot.start_node("ldls_node.node", parameters | {"device": "cpu"}, REMAPPINGS) as node:
        assert node.process.wait(120) == 1
        assert expected_message in node.output
        assert "Traceback" not in node.output
