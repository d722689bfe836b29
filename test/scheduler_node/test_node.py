"""The real scheduler_node, controlling a fake ldls_node that has real parameters and reports simulated timings."""

import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from support.ros import open_probe_node  # First, because it skips this file if ROS is not installed.

# isort: split
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from support.curves import compute_cpu_times, create_curve

from ldls_node.parameters import DYNAMIC_GROUP
from ldls_node.settings import MAX_SETTINGS
from ldls_node.timing import FrameTiming
from scheduler_node.curve import write_curve
from ugvseg.ros import qos
from ugvseg.ros.diagnostics import get_status_values
from ugvseg.ros.parameters import DynamicParameterStore
from ugvseg.ros.run import spin_in_background

CURVE = create_curve()
CONFIG_PATH = Path(__file__).parents[2] / "config/scheduler.yaml"
STAMPS_S = count(1000)


class FakeLdlsNode(Node):
    def __init__(self, robot):
        super().__init__("front_ldls", namespace=robot.get_namespace())
        self._robot = robot
        self.received_settings = []
        self._dynamic_parameters = DynamicParameterStore(
            self, DYNAMIC_GROUP, on_change=lambda values: self.received_settings.append(values.settings)
        )
        self.timing_publisher = self.create_publisher(DiagnosticArray, "~/timing", qos.REPORT)

    @property
    def settings(self):
        return self._dynamic_parameters.values.settings

    def publish_timing(self, network_slowdown=1.0, stamp_s=None):
        """Report one frame, and return the latency in ms of its settings without the slowdown."""
        settings = self.settings
        nominal_times = compute_cpu_times(settings)
        times = replace(nominal_times, network_ms=network_slowdown * nominal_times.network_ms)
        timing = FrameTiming(settings, times, times.total_ms + 1, 0.0, 0.0, 1000, 0)
        values = [KeyValue(key=key, value=value) for key, value in timing.to_values().items()]
        message = DiagnosticArray(status=[DiagnosticStatus(values=values)])
        message.header.stamp.sec = next(STAMPS_S) if stamp_s is None else stamp_s
        self.timing_publisher.publish(message)
        time.sleep(0.08)
        return nominal_times.total_ms

    def run_until(self, latency_predicate):
        self._robot.wait_until(lambda: latency_predicate(self.publish_timing()), "the expected latency", timeout_s=60)


@contextmanager
def run_fake_ldls_node(robot):
    node = FakeLdlsNode(robot)
    with spin_in_background(node):
        robot.wait_until(node.timing_publisher.get_subscription_count, "the scheduler's subscription")
        yield node


@pytest.fixture(scope="module")
def robot():
    with open_probe_node() as robot:
        yield robot


@pytest.fixture(scope="module")
def scheduler(robot, tmp_path_factory):
    curve_path = tmp_path_factory.mktemp("curve") / "curve.yaml"
    write_curve(CURVE, curve_path)
    parameters = {"curve": str(curve_path), "ldls_node": "front_ldls", "target_latency_ms": 50}
    remappings = {"/diagnostics": "diagnostics"}
    ros_args = ["--params-file", str(CONFIG_PATH)]
    with robot.start_node("scheduler_node.node", parameters, remappings, ros_args=ros_args) as node_process:
        yield node_process
        assert node_process.stop_process() == 0
        assert "Traceback" not in node_process.output


@pytest.fixture
def wait_for_status(robot, scheduler):
    """Reset the scheduler's parameters, and yield a function that returns its next status to satisfy a predicate."""
    result = robot.set_remote_parameters("scheduler_node", target_latency_ms=50, task="", pin="", min_accuracy=-1)
    assert result.successful
    messages = robot.collect_messages(DiagnosticArray, "diagnostics")

    def wait_for_matching_status(predicate):
        matching_array = messages.wait_for_message(lambda array: predicate(array.status[0]), timeout_s=60)
        return matching_array.status[0]

    yield wait_for_matching_status
    robot.destroy_subscription(messages.subscription)


def test_a_late_or_restarted_node_receives_settings_before_its_first_frame(robot, wait_for_status):
    assert "other hardware" in wait_for_status(lambda status: "waiting for front_ldls" in status.message).message
    for _ in range(2):
        with run_fake_ldls_node(robot) as node:
            robot.wait_until(lambda: node.received_settings, "settings")
            node.run_until(lambda latency_ms: 38 < latency_ms < 50)
        # A partially applied request would not be a point of the curve.
        assert set(node.received_settings) <= {point.settings for point in CURVE.points} - {MAX_SETTINGS}


def test_settings_follow_the_target_the_task_and_the_pin(robot, wait_for_status):
    with run_fake_ldls_node(robot) as node:
        node.run_until(lambda latency_ms: 38 < latency_ms < 50)
        assert robot.set_remote_parameters("scheduler_node", task="drive_fast").successful
        node.run_until(lambda latency_ms: 25 < latency_ms < 35)
        assert robot.get_remote_parameter("scheduler_node", "target_latency_ms") == 35
        assert robot.set_remote_parameters("scheduler_node", target_latency_ms=22).successful
        node.run_until(lambda latency_ms: 16 < latency_ms < 22)
        assert robot.set_remote_parameters("scheduler_node", pin="num_knn=7").successful
        robot.wait_until(lambda: node.settings.num_knn == 7, "the pinned setting")


def test_a_time_jump_resets_the_slowdown_estimate(robot, wait_for_status):
    with run_fake_ldls_node(robot) as node:
        for _ in range(12):
            node.publish_timing(network_slowdown=2.0)
        # This also discards the earlier statuses, whose slowdown is 1.
        wait_for_status(lambda status: float(get_status_values(status).get("slowdown_network", 1)) > 1.5)
        node.publish_timing(stamp_s=1)
        recovered_status = wait_for_status(lambda status: get_status_values(status)["slowdown_network"] == "1.0")
        values = get_status_values(recovered_status)
        assert values["slowdown_search"] == "1.0"
        assert values["spread_network"] == "0.0"


def test_an_unreachable_target_selects_the_accuracy_floor_and_warns(robot, wait_for_status):
    assert robot.set_remote_parameters("scheduler_node", target_latency_ms=2.0, min_accuracy=70).successful
    with run_fake_ldls_node(robot) as node:
        floor_point = next(point for point in CURVE.points if point.accuracy >= 70)
        node.run_until(lambda latency_ms: latency_ms == floor_point.latency_ms)
        status = wait_for_status(lambda status: node.publish_timing() and "cannot be met" in status.message)
        assert status.level == DiagnosticStatus.WARN


def test_a_malformed_timing_is_reported_and_control_continues(robot, wait_for_status):
    with run_fake_ldls_node(robot) as node:
        node.timing_publisher.publish(DiagnosticArray())
        assert "not a frame timing" in wait_for_status(lambda status: status.level == DiagnosticStatus.ERROR).message
        node.run_until(lambda latency_ms: 38 < latency_ms < 50)


@pytest.mark.parametrize(
    ("changes", "expected_reason"),
    [
        ({"curve": "other.yaml"}, "read-only"),
        ({"task": "fly"}, "no task 'fly'"),
        ({"target_latency_ms": -1}, "0.1"),
        ({"target_latency_ms": "soon"}, "valid number"),
        ({"pin": "num_knn=99"}, "from 1 to 24"),
    ],
)
def test_an_invalid_change_is_rejected_with_the_reason(robot, scheduler, changes, expected_reason):
    result = robot.set_remote_parameters("scheduler_node", **changes)
    assert not result.successful
    assert expected_reason in result.reason


def test_an_invalid_curve_exits_with_the_cause(robot, tmp_path):
    curve_path = tmp_path / "curve.yaml"
    curve_path.write_text("points: [{latency_ms: 5}]")
    with robot.start_node("scheduler_node.node", {"curve": str(curve_path)}, {"__node": "other"}) as node_process:
        assert node_process.process.wait(120) == 1
        assert "points.0.accuracy: Field required" in node_process.output
        assert "Traceback" not in node_process.output
