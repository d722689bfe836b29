"""The launch files, run by the real `ros2` command."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support.drivers import LdlsHarness
from support.ros import open_probe_node, qos

from ugvseg.ros.diagnostics import get_status_values
from ugvseg.sim import Drive

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs a full ROS 2 with this package built in it")


@contextmanager
def run_launch_file(output_path, *arguments):
    """On exit, send SIGINT to the whole process group, as a terminal does for Ctrl-C."""
    with output_path.open("w") as output_file:
        launch = subprocess.Popen(
            ["ros2", "launch", "ugvseg", *arguments], stdout=output_file, stderr=output_file, start_new_session=True
        )
    try:
        yield
    finally:
        os.killpg(launch.pid, signal.SIGINT)
        launch.wait(30)


def wait_for_target(harness, target_latency_ms):
    def has_target(status):
        reported_target = get_status_values(status)["target_latency_ms"]
        return reported_target != "none" and float(reported_target) == target_latency_ms

    harness.wait_for_status(has_target)


def test_ros2_param_set_changes_the_target_and_sigint_exits_cleanly(tmp_path):
    frame = Drive(1, beams=16, columns=256, width=160, height=64).frame(0)
    output_path = tmp_path / "output"
    (tmp_path / "ldls.yaml").write_text("/**:\n  ros__parameters:\n    device: cuda\n    use_sim_time: true\n")
    (tmp_path / "scheduler.yaml").write_text("/**:\n  ros__parameters:\n    min_accuracy: 0.0\n")
    with open_probe_node() as robot:
        namespace = robot.get_namespace()
        arguments = [
            f"namespace:={namespace}",
            "image:=camera/image",
            "tf:=tf",
            "target_latency_ms:=5000",
            "device:=cpu",
        ]
        arguments += [f"scheduler_params_file:={tmp_path / 'scheduler.yaml'}", f"params_file:={tmp_path / 'ldls.yaml'}"]
        with run_launch_file(output_path, "robot.launch.py", *arguments):
            harness = LdlsHarness(robot, None, qos.RESULT, diagnostics_topic="/diagnostics")
            harness.wait_until_ready(frame)
            assert robot.get_remote_parameter("ldls_node", "device") == "cpu"
            assert robot.get_remote_parameter("ldls_node", "use_sim_time") is True
            assert robot.get_remote_parameter("scheduler_node", "min_accuracy") == 0
            wait_for_target(harness, 5000)
            _, high_target_timing = harness.request_result(frame)

            command = ["ros2", "param", "set", "--no-daemon", "--spin-time", "3", f"{namespace}/scheduler_node"]
            result = subprocess.run([*command, "target_latency_ms", "1"], capture_output=True, text=True, check=True)
            assert "successful" in result.stdout
            wait_for_target(harness, 1)
            _, low_target_timing = harness.request_result(frame)
            assert low_target_timing.settings.image_ratio < high_target_timing.settings.image_ratio
    assert output_path.read_text().count("process has finished cleanly") == 2
    assert "Traceback" not in output_path.read_text()


@pytest.mark.parametrize(
    ("launch_name", "argument"), [("robot", "params_file"), ("robot", "scheduler_params_file"), ("bag", "bag")]
)
def test_a_missing_file_is_reported_by_argument(launch_name, argument):
    command = ["ros2", "launch", "ugvseg", f"{launch_name}.launch.py", f"{argument}:=nonexistent"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode
    assert f"{argument}: there is no" in result.stdout + result.stderr
