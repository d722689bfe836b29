import subprocess
import sys
import time

import pytest
from support.ros import open_probe_node, qos

# isort: split
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ugvseg.errors import UgvsegError
from ugvseg.ros.subscription import AdaptiveSubscription, import_message_types, resolve_topic
from ugvseg.sensors.messages import deserialize_message

LASER_SCRIPT = """
import sys, rclpy
from sensor_msgs.msg import LaserScan
rclpy.init()
node = rclpy.create_node("laser")
node.create_publisher(LaserScan, sys.argv[1], 1)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def robot():
    with open_probe_node() as robot:
        yield robot


def create_subscription(robot, message_types, topic, reliability="auto"):
    """Return an adaptive subscription, and the list to which it appends its messages."""
    messages = []

    def store_message(type_name, data):
        messages.append(deserialize_message(data, type_name))

    subscription = AdaptiveSubscription(robot, message_types, topic, store_message, reliability)
    robot.create_timer(0.02, subscription.match_publishers)
    return subscription, messages


def list_requested_reliabilities(robot, subscription):
    return [info.qos_profile.reliability for info in robot.get_subscriptions_info_by_topic(subscription.topic)]


def test_becomes_reliable_without_losing_or_duplicating_a_message(robot):
    subscription, images = create_subscription(robot, [Image], "reliable")
    publisher = robot.advertise_topic(Image, "reliable")
    for width in range(40):
        publisher.publish(Image(width=width))
        robot.wait_until(lambda: len(images) > width)  # noqa: B023
    time.sleep(0.1)
    assert [image.width for image in images] == list(range(40))
    assert list_requested_reliabilities(robot, subscription) == [qos.RESULT.reliability]


def test_becomes_best_effort_when_the_driver_restarts_as_best_effort(robot):
    publisher = robot.advertise_topic(Image, "restarted", wait=False)
    subscription, images = create_subscription(robot, [Image], "restarted")
    assert list_requested_reliabilities(robot, subscription) == [qos.RESULT.reliability]
    robot.destroy_publisher(publisher)
    robot.advertise_topic(Image, "restarted", qos.SENSOR).publish(Image(width=5))
    assert robot.wait_until(lambda: images)[0].width == 5


def test_receives_a_camera_info_that_was_published_once(robot):
    subscription, camera_infos = create_subscription(robot, [CameraInfo], "latched")
    robot.advertise_topic(CameraInfo, "latched", qos.LATCHED, wait=False).publish(CameraInfo(width=9))
    assert robot.wait_until(lambda: camera_infos)[0].width == 9
    assert subscription.get_state().idle_s == 0


def test_selects_the_published_message_type(robot):
    publisher = robot.advertise_topic(CompressedImage, "jpeg", wait=False)
    _, images = create_subscription(robot, [Image, CompressedImage], "jpeg")
    robot.wait_until(publisher.get_subscription_count)
    publisher.publish(CompressedImage(format="jpeg"))
    assert robot.wait_until(lambda: images)[0].format == "jpeg"


def test_reports_a_qos_mismatch_when_configured_as_reliable(robot):
    subscription, _ = create_subscription(robot, [Image], "forced", "reliable")
    robot.advertise_topic(Image, "forced", qos.SENSOR, wait=False)
    assert "QoS mismatch with probe" in robot.wait_until(lambda: subscription.get_state().incompatibility)


def test_reports_a_publisher_of_another_type(robot):
    subscription, _ = create_subscription(robot, [Image], "laser")
    with subprocess.Popen([sys.executable, "-c", LASER_SCRIPT, subscription.topic], stdin=subprocess.PIPE):
        incompatibility = robot.wait_until(lambda: subscription.get_state().incompatibility)
    assert "LaserScan, not sensor_msgs/msg/Image" in incompatibility


def test_a_message_type_whose_package_is_missing_is_omitted():
    assert import_message_types(["missing_msgs/msg/Packet", "sensor_msgs/msg/Image"]) == [Image]


def test_an_invalid_topic_name_is_rejected(robot):
    with pytest.raises(UgvsegError, match="'front camera' is not a topic name"):
        resolve_topic(robot, "front camera")
