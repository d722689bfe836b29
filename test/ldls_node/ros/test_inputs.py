"""Drivers with unconventional topics or QoS."""

from dataclasses import replace

import pytest
from support.drivers import MESSAGE_TYPES, REMAPPINGS, replace_stamp
from support.ros import open_probe_node, qos, rclpy

from ldls_node.ros.inputs import SensorInputs
from ugvseg.logs.encoding import encode_frames
from ugvseg.ros.run import spin_in_background
from ugvseg.sim import Drive


@pytest.mark.parametrize(
    ("conventional_topic", "actual_topic", "profile"),
    [
        ("/tf_static", "tf_static", qos.RESULT),
        ("/tf_static", "tf", qos.SENSOR),
        ("/camera/camera_info", "camera_info", qos.RESULT),
    ],
    ids=["volatile static transforms", "best-effort transforms", "CameraInfo outside the image's namespace"],
)
def test_the_camera_is_used(conventional_topic, actual_topic, profile):
    frame = replace(Drive(1, beams=4, columns=32, width=32, height=16).frame(0), map_from_lidar=None)
    messages = [message for message in encode_frames([replace_stamp(frame, 10**9)]) if message.type in MESSAGE_TYPES]
    endpoints = {message.topic: (message.topic[1:], qos.LATCHED) for message in messages}
    endpoints[conventional_topic] = (actual_topic, profile)
    remap_arguments = [token for name, target in REMAPPINGS.items() for token in ("-r", f"{name}:={target}")]
    scans = []
    with open_probe_node() as robot:
        node = rclpy.create_node("reader", namespace=robot.get_namespace(), cli_args=["--ros-args", *remap_arguments])
        inputs = SensorInputs(node, scans.append, print)
        inputs.subscribe_all()
        publishers = {
            message.topic: robot.advertise_topic(MESSAGE_TYPES[message.type], *endpoints[message.topic], wait=False)
            for message in messages
        }

        def publish_and_get_views():
            for message in messages:
                publishers[message.topic].publish(message.data)
            return scans and inputs.decode_scan(scans[-1]).frame.views

        with spin_in_background(node):
            assert len(robot.wait_until(publish_and_get_views, "a view")) == 1
