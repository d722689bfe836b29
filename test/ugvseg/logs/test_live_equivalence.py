"""A log and the live node must build the same frames from the same messages in the same arrival order."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.sensors import (
    MS,
    OPTICAL_FROM_BODY,
    POINTS,
    create_camera_info,
    create_camera_tf,
    create_cloud,
    create_image,
    create_odometry,
    create_pose,
    create_tf_message,
    serialize_entries,
    to_stamp_ns,
)

from ugvseg.logs import LogOptions, open_log, write_messages
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.config import CameraConfig, SensorConfig

WORLD_POINTS = np.column_stack([3 * POINTS, np.ones(len(POINTS))])
POINT_TIMES_MS = np.linspace(0, 100, len(POINTS))
SCAN_STAMPS_MS = range(0, 1000, 100)
IMAGE_OFFSET_MS = 40


def compute_poses(times_ms):
    """odom_from_lidar of a robot that drives at 1 m/s and pitches by ±3° at 2 Hz."""
    times_s = np.atleast_1d(times_ms) / 1000
    poses = np.tile(np.eye(4), (len(times_s), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("y", 3 * np.sin(4 * np.pi * times_s)[:, None], degrees=True).as_matrix()
    poses[:, 0, 3] = times_s
    return poses


def observe_points(times_ms):
    return (np.linalg.inv(compute_poses(times_ms)) @ WORLD_POINTS[..., None])[:, :3, 0]


def create_entries(odometry_delay_ms=30, odometry_period_ms=20, cloud_delay_ms=102, image_delay_ms=5, topic="/tf"):
    """(topic, arrival time, message) in arrival order. Each delay is relative to the message's header stamp."""
    entries = [
        ("/tf_static", to_stamp_ns(-600), create_camera_tf()),
        ("/front/camera_info", to_stamp_ns(-600), create_camera_info(0)),
    ]
    for stamp_ms in range(-493, 1500, odometry_period_ms):
        stamp_ns = to_stamp_ns(stamp_ms)
        (matrix,) = compute_poses(stamp_ms)
        message = (
            create_tf_message(stamp_ns, "odom", "lidar", matrix)
            if topic == "/tf"
            else create_odometry(stamp_ns, matrix)
        )
        entries.append((topic, to_stamp_ns(stamp_ms + odometry_delay_ms), message))
    for stamp_ms in SCAN_STAMPS_MS:
        message = create_cloud(
            to_stamp_ns(stamp_ms), observe_points(stamp_ms + POINT_TIMES_MS), time=POINT_TIMES_MS / 1000
        )
        entries.append(("/points", to_stamp_ns(stamp_ms + cloud_delay_ms), message))
    for stamp_ms in range(IMAGE_OFFSET_MS - 300, 1500, 100):
        entries.append(("/front/image", to_stamp_ns(stamp_ms + image_delay_ms), create_image(to_stamp_ns(stamp_ms))))
    return sorted(entries, key=lambda entry: entry[1])


def assemble_live(entries, **config):
    """Poll as the node does, after each message and at each deadline. Returns the frames and each scan's wait in ms."""
    assembler = FrameAssembler(SensorConfig((CameraConfig("front"),), smooth_poses=True, **config))
    frames = []
    waits_ms = []

    def poll_assembler(now_ns):
        for scan in assembler.pop_ready_scans(now_ns):
            frames.append(assembler.decode_frame(scan).frame)
            waits_ms.append((now_ns - scan.cloud.received_ns) / MS)

    for topic, arrival_ns, message in entries:
        while assembler.deadline_ns is not None and assembler.deadline_ns <= arrival_ns:
            poll_assembler(assembler.deadline_ns)
        match message.__msgtype__:
            case ros.CLOUD:
                assembler.add_cloud(message, arrival_ns)
            case ros.IMAGE:
                assembler.add_image("front", message, arrival_ns)
            case ros.CAMERA_INFO:
                assembler.add_camera_info("front", message)
            case ros.ODOMETRY:
                assembler.add_odometry(message)
            case ros.TF:
                assembler.add_transforms(message, static=topic == "/tf_static")
        poll_assembler(arrival_ns)
    return frames, waits_ms


def assemble_from_log(entries, directory, **options):
    write_messages(directory / "log.mcap", serialize_entries(entries))
    with open_log(directory / "log.mcap", LogOptions(**options)) as log:
        return list(log.frames())


def compute_errors_m(frames):
    """The distance of each deskewed point from its true position."""
    expected = [observe_points(stamp_ms) for stamp_ms in SCAN_STAMPS_MS]
    return np.linalg.norm(np.subtract([frame.scan.xyz for frame in frames], expected), axis=2)


def assert_frames_equal(frames, expected_frames):
    assert len(frames) == len(SCAN_STAMPS_MS)
    for frame, expected in zip(frames, expected_frames, strict=True):
        np.testing.assert_array_equal(frame.scan.xyz, expected.scan.xyz)
        np.testing.assert_array_equal(frame.map_from_lidar, expected.map_from_lidar)
        assert frame.scan.up == expected.scan.up
        for view, expected_view in zip(frame.views, expected.views, strict=True):
            assert view.stamp_ns == expected_view.stamp_ns
            np.testing.assert_array_equal(view.camera_from_lidar, expected_view.camera_from_lidar)


@pytest.mark.parametrize("topic", ["/tf", "/odom"])
def test_odometry_30_ms_late_is_interpolated_both_live_and_from_a_log(tmp_path, topic):
    entries = create_entries(topic=topic)
    frames, waits_ms = assemble_live(entries)
    assert_frames_equal(assemble_from_log(entries, tmp_path), frames)
    assert compute_errors_m(frames).max() < 0.025
    assert waits_ms == [35] * len(frames)
    lidar_motion = np.linalg.inv(compute_poses(IMAGE_OFFSET_MS)[0]) @ compute_poses(0)[0]
    np.testing.assert_allclose(frames[0].views[0].camera_from_lidar, OPTICAL_FROM_BODY @ lidar_motion, atol=5e-4)


@pytest.mark.parametrize(
    ("timing", "timeout_ms"),
    [
        ({}, 0),
        ({"odometry_delay_ms": 90}, 50),
        ({"odometry_delay_ms": 90, "image_delay_ms": 95}, 50),
        ({"odometry_period_ms": 190}, 50),
    ],
    ids=["no timeout", "late odometry", "late odometry and image", "low-rate odometry"],
)
def test_a_log_extrapolates_the_same_poses_as_the_node(tmp_path, timing, timeout_ms):
    entries = create_entries(**timing)
    frames, _ = assemble_live(entries, transform_timeout_ms=timeout_ms)
    assert_frames_equal(assemble_from_log(entries, tmp_path, transform_timeout_ms=timeout_ms), frames)
    assert compute_errors_m(frames).max() > 0.08


def test_the_timeout_bounds_the_wait_and_may_exceed_max_wait_ms():
    entries = create_entries(odometry_delay_ms=250)
    assert assemble_live(entries)[1] == [50] * len(SCAN_STAMPS_MS)
    assert assemble_live(entries, transform_timeout_ms=300)[1] == [255] * len(SCAN_STAMPS_MS)


@pytest.mark.parametrize(
    ("last_pose_ms", "expected_waits_ms"),
    [(-1000, [0] * 10), (250, [35, 35, 50, *[0] * 7])],
    ids=["absent", "stopped"],
)
def test_at_most_one_scan_waits_for_odometry_that_does_not_arrive(last_pose_ms, expected_waits_ms):
    entries = [entry for entry in create_entries() if entry[0] != "/tf" or entry[1] < to_stamp_ns(last_pose_ms)]
    assert assemble_live(entries)[1] == expected_waits_ms


def test_no_scan_waits_for_odometry_on_another_clock():
    entries = [
        (
            topic,
            arrival_ns,
            create_tf_message(arrival_ns - 10_000 * MS, "odom", "lidar", create_pose()) if topic == "/tf" else message,
        )
        for topic, arrival_ns, message in create_entries()
    ]
    assert not any(assemble_live(entries)[1])


@pytest.mark.parametrize(("period_ms", "map_frame"), [(20, None), (2000, "map")], ids=["unused", "low rate"])
def test_no_scan_waits_for_a_map_correction_that_is_unused_or_not_due(period_ms, map_frame):
    corrections = [
        ("/tf", to_stamp_ns(stamp_ms + 150), create_tf_message(to_stamp_ns(stamp_ms), "map", "odom", create_pose()))
        for stamp_ms in range(-2300, 1500, period_ms)
    ]
    entries = sorted(create_entries(odometry_delay_ms=-20) + corrections, key=lambda entry: entry[1])
    assert not any(assemble_live(entries, map_frame=map_frame)[1])


def test_a_log_that_records_scans_at_the_start_of_their_sweep_is_still_interpolated(tmp_path):
    entries = create_entries(odometry_delay_ms=0, cloud_delay_ms=0, image_delay_ms=0)
    assert compute_errors_m(assemble_from_log(entries, tmp_path)).max() < 0.025


def test_a_scan_recorded_before_the_first_pose_still_has_one(tmp_path):
    entries = [entry for entry in create_entries() if entry[0] != "/tf" or entry[1] > to_stamp_ns(110)]
    assert assemble_from_log(entries, tmp_path)[0].map_from_lidar is not None


def test_base_frame_sets_the_up_direction_both_live_and_from_a_log(tmp_path):
    entries = [
        ("/tf_static", to_stamp_ns(-600), create_tf_message(0, "lidar", "chassis", create_pose(roll=np.pi))),
        *create_entries(),
    ]
    frames = assemble_from_log(entries, tmp_path, base_frame="/chassis")
    assert_frames_equal(frames, assemble_live(entries, base_frame="chassis")[0])
    assert frames[0].scan.up == pytest.approx((0, 0, -1))


@pytest.mark.parametrize("level", [0, 255], ids=["black", "saturated"])
def test_an_unusable_image_is_dropped_both_live_and_from_a_log(tmp_path, caplog, level):
    entries = create_entries()
    for index, (topic, arrival_ns, message) in enumerate(entries):
        if topic == "/front/image" and arrival_ns < to_stamp_ns(500):
            entries[index] = (topic, arrival_ns, replace(message, data=np.full_like(message.data, level)))
    frames = assemble_from_log(entries, tmp_path)
    assert_frames_equal(frames, assemble_live(entries)[0])
    assert [len(frame.views) for frame in frames] == [0] * 5 + [1] * 5
    assert caplog.text.count("front: the image is too dark or too bright") == 1
