import subprocess
import sys
from collections import Counter

from support.ros import rclpy  # noqa: F401

# isort: split
from ldls_node.ros.topic_capture import capture_topics

ROBOT_SCRIPT = """
import time, rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, PointCloud2
from tf2_msgs.msg import TFMessage
from ldls_node.ros.publishers import Publishers
from ugvseg.ros import qos
rclpy.init()
node = rclpy.create_node("mapper")
Publishers(node)
node.create_publisher(TFMessage, "/robot/tf_static", qos.LATCHED).publish(TFMessage())
node.create_subscription(PointCloud2, "/robot/points", lambda _: None, 5)
node.create_subscription(Image, "/robot/unpublished", lambda _: None, 5)
scan_publisher = node.create_publisher(PointCloud2, "/robot/points", qos_profile_sensor_data)
print(flush=True)
while True:
    scan_publisher.publish(PointCloud2())
    time.sleep(0.02)
"""


def test_captures_the_sensor_topics_and_finds_incompatible_subscribers():
    with subprocess.Popen([sys.executable, "-c", ROBOT_SCRIPT], stdout=subprocess.PIPE) as robot:
        try:
            robot.stdout.readline()
            capture = capture_topics(1.0)
        finally:
            robot.terminate()
    scan_topic, static_tf_topic = capture.topics
    assert scan_topic.name == "/robot/points"
    assert scan_topic.best_effort_publisher_count == 1
    assert scan_topic.mismatched_subscribers == ("mapper",)
    assert static_tf_topic.latched
    message_counts = Counter(message.topic for message in capture.messages)
    assert message_counts["/robot/tf_static"] == 1
    assert message_counts["/robot/points"] > 1
