"""The real dial_node, in a subprocess."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.discs import write_corridor_log
from support.ros import open_probe_node, qos

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import Marker, MarkerArray

from dial_node.project.directory import read_project
from ugvseg.ros.diagnostics import get_status_values

DEFAULT_FILE_ARGUMENTS = ["--params-file", str(Path(__file__).parents[2] / "config" / "dial.yaml")]


def create_log_and_parameters(directory, origin=(0, 0)):
    log = write_corridor_log(directory / "log", origin=origin)
    return {"logs": [log], "project": directory / "project", "discs": 2, "radius_m": 6, "samples": "{log}.samples"}


@pytest.mark.parametrize(("origin", "expected_frame_id"), [((0, 0), "map"), ((456_000, 5_430_000), "map_dial")])
def test_late_joining_subscribers_receive_the_discs_and_the_uncertainty(tmp_path, origin, expected_frame_id):
    parameters = create_log_and_parameters(tmp_path, origin)
    remappings = {"/diagnostics": "diagnostics"}
    with (
        open_probe_node() as robot,
        robot.start_node("dial_node.node", parameters, remappings, ros_args=DEFAULT_FILE_ARGUMENTS) as node,
    ):
        diagnostics = robot.collect_messages(DiagnosticArray, "diagnostics")
        final_status = diagnostics.wait_for_message(lambda array: array.status[0].message == "Done").status[0]
        markers = robot.collect_messages(MarkerArray, "dial_node/discs", qos.LATCHED).wait_for_message().markers
        cloud = robot.collect_messages(PointCloud2, "dial_node/uncertainty", qos.LATCHED).wait_for_message()
        assert node.stop_process() == 0
        assert "Traceback" not in node.output
    assert float(get_status_values(final_status)["value"]) == read_project(tmp_path / "project").rounds[0].value
    outlines = [marker for marker in markers if marker.ns == "new" and marker.type == Marker.LINE_STRIP]
    assert [(outline.pose.position.x, outline.points[0].x) for outline in outlines] == [(30, 6), (70, 6)]
    assert {message.header.frame_id for message in (cloud, *markers)} == {expected_frame_id}
    points = np.frombuffer(cloud.data, np.float32).reshape(cloud.width, 4)
    assert points[points[:, 3] > 0.4, :3].mean(axis=0) == pytest.approx((30, 0, 0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "expected_message"), [({"radius": 9}, "radius_m"), ({"logs": ["nonexistent"]}, "nonexistent")]
)
def test_an_invalid_parameter_exits_with_the_cause(tmp_path, overrides, expected_message):
    with (
        open_probe_node() as robot,
        robot.start_node("dial_node.node", create_log_and_parameters(tmp_path) | overrides) as node,
    ):
        assert node.process.wait(120) == 1
        assert expected_message in node.output
        assert "Traceback" not in node.output
    assert not (tmp_path / "project").exists()


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs a full ROS 2 with this package built in it")
def test_the_launch_file_proposes_a_round(tmp_path):
    log = write_corridor_log(tmp_path / "log")
    (tmp_path / "user.yaml").write_text("/**:\n  ros__parameters:\n    radius_m: 6\n    samples: '{log}.samples'\n")
    command = ["ros2", "launch", "ugvseg", "dial.launch.py", f"logs:={log}", "project:=labelling", "discs:=2"]
    with open_probe_node() as robot, subprocess.Popen([*command, "params_file:=user.yaml"], cwd=tmp_path) as launch:
        try:
            report_path = tmp_path / "labelling" / "map.html"
            robot.wait_until(lambda: report_path.exists() or launch.poll() is not None)
        finally:
            launch.send_signal(signal.SIGINT)
    assert [disc.centre[0] for disc in read_project(tmp_path / "labelling").discs] == [30, 70]
