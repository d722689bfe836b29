"""Simulated sensor drivers, and a test harness that connects them to a real `ldls_node`."""

import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from support.ros import qos  # isort: skip  # First, because it skips the test file if ROS is not installed.

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from tf2_msgs.msg import TFMessage

from ldls_node.timing import FrameTiming
from ugvseg.logs.encoding import encode_frames
from ugvseg.ros.diagnostics import get_status_values
from ugvseg.ros.subscription import get_type_name
from ugvseg.sensors import messages as ros
from ugvseg.sensors.clouds import Cloud

MESSAGE_TYPES = {
    get_type_name(message_type): message_type
    for message_type in (PointCloud2, Image, CompressedImage, CameraInfo, TFMessage)
}
REMAPPINGS = {"/tf": "tf", "/tf_static": "tf_static", "/diagnostics": "diagnostics", "image": "camera/image"}
PERIOD_NS = 100_000_000


def replace_stamp(frame, stamp_ns):
    return replace(frame, scan=replace(frame.scan, stamp_ns=stamp_ns))


def read_cloud_field(cloud, field_name):
    return Cloud(cloud).get_column(field_name).ravel()


class SensorDrivers:
    """Publishes serialized messages in the probe's namespace."""

    def __init__(self, robot, sensor_profile=qos.RESULT):
        self._robot = robot
        self._sensor_profile = sensor_profile
        self.publishers = {}

    def advertise_topics(self, messages, *, wait=True):
        for message in messages:
            if message.topic not in self.publishers:
                profile = {"/tf_static": qos.LATCHED, "/tf": qos.REPORT}.get(message.topic, self._sensor_profile)
                self.publishers[message.topic] = self._robot.advertise_topic(
                    MESSAGE_TYPES[message.type], message.topic.lstrip("/"), profile, wait=wait
                )

    def publish_messages(self, messages):
        messages = [message for message in messages if message.type in MESSAGE_TYPES]
        self.advertise_topics(messages)
        for message in messages:
            self.publishers[message.topic].publish(message.data)


class LdlsHarness:
    """Publishes the inputs of a running `ldls_node`, and collects its outputs."""

    def __init__(self, robot, node, sensor_profile, diagnostics_topic="diagnostics"):
        self.robot = robot
        self.node = node
        self.drivers = SensorDrivers(robot, sensor_profile)
        self.points = robot.collect_messages(PointCloud2, "ldls_node/points", raw=True)
        self.timings = robot.collect_messages(DiagnosticArray, "ldls_node/timing", raw=True)
        self.diagnostics = robot.collect_messages(DiagnosticArray, diagnostics_topic)
        self.stamps_ns = count(1000 * 10**9, PERIOD_NS)

    def publish_frame(self, frame, transform=lambda message: message):
        """Publish a frame with the next stamp, and return the stamp. `transform` returns None to omit a message."""
        stamp_ns = next(self.stamps_ns)
        messages = encode_frames([replace_stamp(frame, stamp_ns)])
        self.drivers.publish_messages(filter(None, map(transform, messages)))
        return stamp_ns

    def wait_for_result(self, stamp_ns):
        """Return the labelled cloud and the timing of one scan."""
        return _wait_for_stamp(self.points, ros.CLOUD, stamp_ns), self.wait_for_timing(stamp_ns)

    def wait_for_timing(self, stamp_ns=None):
        array = _wait_for_stamp(self.timings, "diagnostic_msgs/msg/DiagnosticArray", stamp_ns)
        return FrameTiming.from_values(get_status_values(array.status[0]))

    def request_result(self, frame, transform=lambda message: message):
        """Publish a frame, and return its labelled cloud and its timing."""
        return self.wait_for_result(self.publish_frame(frame, transform))

    def request_labels(self, frame, transform=lambda message: message):
        cloud, _ = self.request_result(frame, transform)
        return read_cloud_field(cloud, "label")

    def wait_until_ready(self, frame):
        """Repeat a frame until discovery is complete, and the node has warmed up and matched the publishers' QoS."""

        def has_result():
            self.publish_frame(frame)
            time.sleep(0.1)
            return self.points.message_count and self.timings.message_count

        for messages in (self.points, self.timings, self.diagnostics):
            messages.pop_messages()
        self.robot.wait_until(has_result, "a result")
        self.robot.wait_until(lambda: self.request_labels(frame).any(), "labels")
        self.wait_for_status(
            lambda status: "share_in_view" in get_status_values(status), lambda: self.request_labels(frame)
        )

    def wait_for_status(self, expected, on_poll=lambda: None):
        """Return the node's next status that matches `expected`: a predicate, or a substring of the message."""
        predicate = expected if callable(expected) else lambda status: expected in status.message

        def find_status():
            on_poll()
            statuses = (status for array in self.diagnostics.pop_messages() for status in array.status)
            node_statuses = (status for status in statuses if status.name.endswith("/ldls_node"))
            return next(filter(predicate, node_statuses), None)

        return self.robot.wait_until(find_status, f"the status {expected}")


def _wait_for_stamp(messages, type_name, stamp_ns):
    """Return the next message with `stamp_ns`, or with any stamp if that is None."""

    def has_requested_stamp(candidate_data):
        message = ros.deserialize_message(candidate_data, type_name)
        return stamp_ns in (None, ros.get_stamp_ns(message))

    data = messages.wait_for_message(has_requested_stamp)
    return ros.deserialize_message(data, type_name)


@contextmanager
def start_ldls_harness(robot, parameters=None, sensor_profile=qos.RESULT, **options):
    """Start `ldls_node`, on the CPU by default, and yield its harness."""
    with robot.start_node("ldls_node.node", {"device": "cpu"} | (parameters or {}), REMAPPINGS, **options) as node:
        yield LdlsHarness(robot, node, sensor_profile)
