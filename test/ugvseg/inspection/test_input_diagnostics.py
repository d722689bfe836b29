from dataclasses import replace

import numpy as np
import pytest
from support.bags import write_mcap
from support.sensors import (
    OPTICAL_FROM_BODY,
    POINTS,
    create_cloud,
    create_drive_entries,
    create_image,
    create_pose,
    create_tf_message,
    exclude_topics,
    serialize_entries,
    to_stamp_ns,
)

from ugvseg.inspection.input_diagnostics import diagnose_log, diagnose_messages
from ugvseg.logs import LogOptions, open_log

VALID_ENTRIES = create_drive_entries(40)
DISTANT_CAMERA_POSE = create_pose(x=1e3) @ OPTICAL_FROM_BODY.T
"""The camera is 1 km ahead of the LiDAR, so every point is behind it."""


@pytest.fixture
def create_log(tmp_path):
    def write_and_open(entries):
        write_mcap(tmp_path / "run.mcap", serialize_entries(entries))
        return open_log(tmp_path / "run.mcap")

    return write_and_open


def replace_messages(replaced_topic, create_message):
    return [
        (topic, stamp_ns, create_message(stamp_ns) if topic == replaced_topic else message)
        for topic, stamp_ns, message in VALID_ENTRIES
    ]


def list_problems(diagnosis):
    return [f"{entry.level} {entry.subject}: {entry.text}" for entry in diagnosis.diagnostics if entry.level != "ok"]


def test_valid_inputs_are_measured_and_have_no_problems(create_log):
    diagnosis = diagnose_log(create_log(VALID_ENTRIES))
    assert (diagnosis.ok, list_problems(diagnosis)) == (True, [])
    expected_rates_hz = {topic: None if topic == "/tf_static" else 10 for topic, _, _ in VALID_ENTRIES}
    assert {topic.name: topic.rate_hz for topic in diagnosis.topics} == expected_rates_hz
    (camera,) = diagnosis.cameras
    assert camera.stamp_gap_ms == 10
    assert camera.fraction_in_view == np.mean(np.abs(POINTS[:, 1]) < 0.8 * POINTS[:, 0])
    assert any("TF chain: lidar - front_optical" in diagnostic.text for diagnostic in diagnosis.diagnostics)
    # The caption and the image are grey, so only the projected points have colour.
    assert np.ptp(diagnosis.overlay, axis=2).max() > 100


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (exclude_topics(VALID_ENTRIES, "/points"), "error lidar: there is no point cloud"),
        (exclude_topics(VALID_ENTRIES, "/front/camera_info"), "error camera: there is no calibration"),
        (exclude_topics(VALID_ENTRIES, "/tf_static"), "error front: no transform links"),
        (exclude_topics(VALID_ENTRIES, "/tf"), "warning motion: no odometry"),
        (
            replace_messages("/tf_static", lambda _: create_tf_message(0, "lidar", "front_optical", create_pose())),
            "is a body frame",
        ),
        (
            replace_messages(
                "/tf_static", lambda _: create_tf_message(0, "lidar", "front_optical", DISTANT_CAMERA_POSE)
            ),
            " 0.0% of",
        ),
        (replace_messages("/front/image", lambda ns: create_image(ns - 10**11)), "error front: images are stamped"),
        (
            replace_messages("/front/image", lambda ns: create_image(ns - 5 * 10**8)),
            "set the time offset to about 500 ms",
        ),
        (
            replace_messages("/points", lambda ns: create_cloud(ns, t=np.zeros(200))),
            "warning motion: the cloud's field 't' is 0",
        ),
        (
            replace_messages("/points", lambda ns: replace(create_cloud(ns), point_step=99)),
            "error lidar: the cloud has 2,400 bytes",
        ),
        ([*VALID_ENTRIES, ("/rear/image", to_stamp_ns(0), create_image())], "warning camera: not using /rear/image"),
        (
            [entry for entry in VALID_ENTRIES if entry[:2] != ("/points", to_stamp_ns(2000))],
            "scans are missing in 1 of",
        ),
    ],
)
def test_fault_is_reported_exactly_once(create_log, entries, expected):
    (problem,) = list_problems(diagnose_log(create_log(entries)))
    assert expected in problem


def test_black_image_is_an_error_but_its_calibration_is_still_checked(create_log):
    def create_black_image(stamp_ns):
        message = create_image(stamp_ns)
        return replace(message, data=np.zeros_like(message.data))

    diagnosis = diagnose_log(create_log(replace_messages("/front/image", create_black_image)))
    (problem,) = list_problems(diagnosis)
    assert problem.startswith("error front: ")
    assert [camera.name for camera in diagnosis.cameras] == ["front"]
    assert diagnosis.overlay is not None


@pytest.mark.parametrize("phase", [0, 1, 2])
def test_slow_camera_is_a_warning_at_any_phase(create_log, phase):
    entries = [
        (topic, stamp_ns, message)
        for topic, stamp_ns, message in VALID_ENTRIES
        if topic != "/front/image" or (stamp_ns - to_stamp_ns(0)) // 10**8 % 3 == phase
    ]
    (problem,) = list_problems(diagnose_log(create_log(entries)))
    assert problem.startswith("warning front: in ")
    assert "the camera is slow" in problem


def test_camera_whose_fault_differs_between_scans_is_an_error(create_log):
    entries = [
        (topic, stamp_ns, replace(message, encoding="nv12") if topic == "/front/image" else message)
        for topic, stamp_ns, message in create_drive_entries(10)
        if topic != "/front/image" or stamp_ns < to_stamp_ns(400)
    ]
    diagnosis = diagnose_log(
        create_log(
            [*entries, ("/tf", to_stamp_ns(2000), create_tf_message(to_stamp_ns(2000), "odom", "lidar", create_pose()))]
        )
    )
    assert (diagnosis.ok, len(list_problems(diagnosis))) == (False, 2)


def test_subscriber_with_incompatible_qos_is_named(create_log):
    topics = [
        replace(topic, best_effort=True, mismatched_subscribers=("planner",)) if topic.name == "/points" else topic
        for topic in create_log(VALID_ENTRIES).topics
    ]
    (problem,) = list_problems(diagnose_messages(topics, serialize_entries(VALID_ENTRIES), LogOptions()))
    assert "error /points: the QoS of planner" in problem
