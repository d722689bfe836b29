"""`ugvseg replay` end to end, with both real nodes."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import cv2
import numpy as np
import psutil
import pytest
from support.released import assert_released_keys

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from scheduler_node.control.objective import Objective
from scheduler_node.curve import Curve, Point, ProfiledModel, write_curve
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.replay.load import LoadLevel
from scheduler_node.replay.replay import ReplayPlan, run_replay
from ugvseg.logs import LogOptions, open_log, write_bag, write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sensors.config import CameraConfig
from ugvseg.sim import Drive

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

REPLAY_COMMAND = [sys.executable, "-m", "ugvseg_cli", "replay", "--target-latency-ms", "5000"]


def create_frames(count):
    return list(Drive(count, beams=16, columns=256, width=160, height=96).frames())


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def parse_json_output(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """The curve matches the starter model, except for its LiDAR network, which only `--surround` runs."""
    directory = tmp_path_factory.mktemp("replay")
    write_bag(directory / "drive", create_frames(3))
    points = (
        Point(latency_ms=1, accuracy=70, settings=MIN_SETTINGS),
        Point(latency_ms=3, accuracy=100, settings=MAX_SETTINGS),
    )
    model = ProfiledModel("starter", RecordedFingerprints(load_model().fingerprint, lidar="other"), classes=())
    write_curve(Curve(points=points, model=model), directory / "curve.yaml")
    return [*REPLAY_COMMAND, directory / "drive", "--curve", directory / "curve.yaml", "--cpu-load", "0,1"]


def test_every_scan_is_reported_for_the_scheduler_and_the_baseline(command, tmp_path):
    options = ["--frames", "16", "--fixed", "num_knn=3", "--json", "--report", tmp_path / "replay.html"]
    process = run_command(*command, *options)
    result = parse_json_output(process)
    assert_released_keys("replay", result)
    assert "profiled with" not in process.stderr
    (fixed_result,) = result["comparisons"]
    for run in result, fixed_result:
        assert len(run["frames"]) + run["dropped"] == 16
        assert all(frame["load"]["cpu"] == frame["index"] // 8 for frame in run["frames"])
        assert run["accuracy_measure"] == "miou"
        assert run["unlabelled"] == 0
    assert Settings(**result["frames"][0]["settings"]) == MIN_SETTINGS
    assert MAX_SETTINGS in [Settings(**frame["settings"]) for frame in result["frames"]]
    assert Settings(**fixed_result["frames"][-1]["settings"]) == Settings(num_knn=3)
    assert (tmp_path / "replay.html").read_text().count("data:image/png") == 2


def test_late_camera_is_rejected_only_if_no_replayed_scan_has_an_image(tmp_path):
    frames = create_frames(23)
    write_bag(tmp_path / "late", [replace(frame, views=()) for frame in frames[:21]] + frames[21:])
    command = [*REPLAY_COMMAND, tmp_path / "late", "--max-gap-ms", "10", "--json"]
    assert "no point of the first 5 scans" in run_command(*command, "--frames", "5").stderr
    result = parse_json_output(run_command(*command, "--frames", "23"))
    assert len(result["frames"]) + result["dropped"] == 23
    assert result["unlabelled"] > 0


def test_surround_needs_no_camera_and_warns_of_each_mismatch_with_the_curve(command):
    process = run_command(*command, "--frames", "8", "--surround", "--camera", "none", "--json")
    result = parse_json_output(process)
    assert "profile --surround" in process.stderr
    assert "profiled with another LiDAR network, so" in process.stderr
    assert len(result["frames"]) + result["dropped"] == 8
    assert result["unlabelled"] == 0
    assert result["accuracy"] > 0


def test_body_mask_of_a_kitti_directory_is_passed_to_the_node(tmp_path):
    write_kitti(tmp_path / "drive", create_frames(3))
    mask = np.zeros((96, 160), np.uint8)
    mask[:, :80] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    options = LogOptions(cameras=(CameraConfig("", "", body_mask=tmp_path / "mask.png"),))
    with open_log(tmp_path / "drive", options) as log, Segmenter(load_model()) as segmenter:
        (run,) = run_replay(log, ReplayPlan(Objective(5000), [LoadLevel()] * 3))
        expected_counts = [np.count_nonzero(segmenter.segment(frame).labels) for frame in log.frames()]
    assert run.timings
    for frame in run.frames:
        if frame.timing:
            assert frame.timing.points_in_view == pytest.approx(expected_counts[frame.scan_index], rel=0.02)


def test_unwritable_report_path_is_rejected_before_the_replay(command, tmp_path):
    (tmp_path / "file").touch()
    process = run_command(*command, "--frames", "1", "--report", tmp_path / "file/replay.html")
    assert process.returncode == 1
    assert process.stdout == ""
    assert "is not a directory" in process.stderr


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_nodes_are_isolated_from_the_robot_and_exit_with_the_command(command, stop_signal):
    robot_environment = os.environ | {
        "ROS_DOMAIN_ID": "7",
        "ROS_STATIC_PEERS": "127.0.0.1",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
    }
    arguments = [*command, "--frames", "100000"]
    with psutil.Popen(arguments, env=robot_environment, stderr=subprocess.PIPE, text=True) as process:
        while len(process.children()) < 3:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        children = process.children()
        time.sleep(0.5)
        node_environment = max(children, key=psutil.Process.create_time).environ()
        process.send_signal(stop_signal)
        _, stderr = process.communicate(timeout=120)
    assert "Traceback" not in stderr
    assert node_environment["ROS_DOMAIN_ID"] != "7"
    assert node_environment["ROS_LOCALHOST_ONLY"] == "1"
    assert node_environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert node_environment["SKIP_DEFAULT_XML_FILE"] == "1"
    assert "ROS_STATIC_PEERS" not in node_environment
    _, remaining_children = psutil.wait_procs(children, timeout=30)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in remaining_children)
