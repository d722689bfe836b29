import json
import subprocess
import sys
import threading

import pytest
from support.bags import write_ros1
from support.sensors import create_drive_entries, exclude_topics, serialize_entries
from typer.testing import CliRunner

from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log
from ugvseg_cli.logs import app


def run_command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ros1(tmp_path / "old.bag", serialize_entries(create_drive_entries(12, ("front", "rear"))))
    return tmp_path


@pytest.mark.parametrize("arguments", [["new"], ["new", "--sqlite"], ["new.mcap"], ["new.db3"]])
def test_convert_preserves_every_sensor_message(arguments):
    result = run_command("convert", "old.bag", *arguments, "--json")
    assert json.loads(result.stdout)["messages"]["/points"] == 12
    converted_messages = list(open_log(arguments[0]).read_messages())
    original_messages = list(open_log("old.bag").read_messages())
    assert converted_messages == original_messages


def test_check_applies_camera_options_and_never_overwrites_an_image(working_directory):
    (working_directory / "check.png").write_text("user data")
    result = run_command("check", "old.bag", "--json", "--camera", "rear/image, offset_ms=-10, rectified=true")
    report = json.loads(result.stdout)
    assert [(camera["name"], camera["stamp_gap_ms"]) for camera in report["cameras"]] == [("rear", 0)]
    assert (result.exit_code, report["overlay"]) == (0, "check-2.png")
    assert (working_directory / "check.png").read_text() == "user data"
    assert (working_directory / "check-2.png").read_bytes().startswith(b"\x89PNG")


def test_check_exits_with_1_on_an_error_and_replaces_escape_sequences(working_directory):
    entries = [
        (topic.replace("/tf", "/\x1b[2J[red]"), *other_fields)
        for topic, *other_fields in exclude_topics(create_drive_entries(), "/tf_static")
    ]
    write_ros1(working_directory / "invalid.bag", serialize_entries(entries))
    result = run_command("check", "invalid.bag")
    assert result.exit_code == 1
    assert "error    front: no transform" in result.stdout
    assert "/?[2J[red]" in result.stdout


def test_invalid_camera_option_is_rejected():
    with pytest.raises(UgvsegError, match="--camera takes a topic and any of"):
        run_command("check", "old.bag", "--camera", "/a,offset=3")


def test_check_records_a_live_robot():
    from support.ros import open_probe_node

    tf2 = pytest.importorskip("tf2_msgs.msg", reason="tf2_msgs is not installed")
    from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
    from sensor_msgs.msg import CameraInfo, Image, PointCloud2

    message_types = {"/points": PointCloud2, "/front/image": Image, "/front/camera_info": CameraInfo}
    static_transform, *messages = serialize_entries(exclude_topics(create_drive_entries(1), "/tf"))
    with open_probe_node() as robot:
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        robot.create_publisher(tf2.TFMessage, "tf_static", latched).publish(static_transform.data)
        publishers = {
            topic: robot.create_publisher(message_type, topic[1:], qos_profile_sensor_data)
            for topic, message_type in message_types.items()
        }
        robot.create_subscription(PointCloud2, "points", lambda _: None, 10)  # Reliable, and so incompatible.
        stop_event = threading.Event()

        def publish_messages():
            while not stop_event.wait(0.1):
                for message in messages:
                    publishers[message.topic].publish(message.data)

        thread = threading.Thread(target=publish_messages)
        thread.start()
        try:
            command = [sys.executable, "-m", "ugvseg_cli", "check", "--json", "--seconds", "2"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
        finally:
            stop_event.set()
            thread.join()
    report = json.loads(result.stdout)
    assert [camera["stamp_gap_ms"] for camera in report["cameras"]] == [10], (report["findings"], result.stderr)
    (error,) = [diagnostic["text"] for diagnostic in report["findings"] if diagnostic["level"] == "error"]
    assert "the QoS of probe does not match" in error
