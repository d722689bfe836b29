import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.sensors import (
    CAMERA,
    MS,
    OPTICAL_FROM_BODY,
    POINTS,
    START_NS,
    create_camera_info,
    create_camera_tf,
    create_cloud,
    create_image,
    create_odometry,
    create_pose,
    create_tf_message,
    get_image_ids,
    to_stamp_ns,
)

from ugvseg.errors import UgvsegError
from ugvseg.geometry.projection import project_to_image
from ugvseg.sensors import kernels
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.clouds import build_labelled_cloud
from ugvseg.sensors.config import CameraConfig, LabelField, SensorConfig
from ugvseg.sensors.decoding import Fault
from ugvseg.sensors.motion import estimate_sweep_end_ns

FRONT = CameraConfig("front")


class Harness:
    """Calls an assembler as the node does. A message arrives at its stamp, unless `arrival_ms` is set.

    The methods that poll the assembler return the frames that it released.
    """

    def __init__(self, *cameras, is_calibrated=True, **config):
        self.assembler = FrameAssembler(SensorConfig(cameras, **config))
        if is_calibrated:
            for camera in cameras:
                self.assembler.add_transforms(create_camera_tf(camera.name), static=True)
                self.assembler.add_camera_info(camera.name, create_camera_info(0, camera.name))

    def poll_at(self, now_ms):
        return [self.assembler.decode_frame(scan) for scan in self.assembler.pop_ready_scans(round(now_ms * MS))]

    def send_scan(self, stamp_ms, arrival_ms=None, **columns):
        arrival_ms = arrival_ms or stamp_ms
        self.assembler.add_cloud(create_cloud(to_stamp_ns(stamp_ms), **columns), round(arrival_ms * MS))
        return self.poll_at(arrival_ms)

    def send_image(self, stamp_ms, arrival_ms=None, name="front", **overrides):
        arrival_ms = arrival_ms or stamp_ms
        image_message = create_image(to_stamp_ns(stamp_ms), name=name)
        self.assembler.add_image(name, replace(image_message, **overrides), round(arrival_ms * MS))
        return self.poll_at(arrival_ms)

    def send_image_and_scan(self, stamp_ms, **columns):
        return self.send_image(stamp_ms) + self.send_scan(stamp_ms, **columns)

    def add_poses(self, get_pose, stamps_ms=range(-200, 201, 10)):
        for stamp_ms in stamps_ms:
            self.assembler.add_transforms(
                create_tf_message(to_stamp_ns(stamp_ms), "odom", "lidar", get_pose(stamp_ms)), static=False
            )


def get_image_stamps_ms(results):
    return [[(view.stamp_ns - START_NS) / MS for view in result.frame.views] for result in results]


def get_faults(result):
    return [(problem.fault, problem.camera) for problem in result.problems]


def compute_moving_pose(time_ms):
    return create_pose(x=time_ms / 100, yaw=time_ms / 1000)


def test_a_scan_does_not_wait_if_no_nearer_image_can_arrive():
    harness = Harness(FRONT)
    harness.send_image(0)
    harness.send_image(100)
    assert get_image_stamps_ms(harness.send_scan(140)) == [[100]]


def test_a_scan_waits_for_a_nearer_image_and_reports_the_last_arrival():
    harness = Harness(FRONT)
    harness.send_image(0)
    harness.send_image(100)
    assert harness.send_scan(170) == []
    assert harness.assembler.deadline_ns == 370 * MS
    harness.assembler.add_image("front", create_image(to_stamp_ns(200)), 230 * MS)
    (scan,) = harness.assembler.pop_ready_scans(230 * MS)
    assert scan.received_ns == 230 * MS
    assert scan.gaps_ms == {"front": 30}
    assert harness.assembler.deadline_ns is None


@pytest.mark.parametrize(("pose_stamps_ms", "now_ms", "expected_ms"), [([10], 30, 30), ([], 50, 0)])
def test_an_awaited_pose_counts_as_the_last_arrival_but_a_timeout_does_not(pose_stamps_ms, now_ms, expected_ms):
    harness = Harness()
    harness.add_poses(compute_moving_pose, [-30, -10])
    assert harness.send_scan(0) == []
    assert harness.assembler.deadline_ns == 50 * MS
    harness.add_poses(compute_moving_pose, pose_stamps_ms)
    (scan,) = harness.assembler.pop_ready_scans(now_ms * MS)
    assert scan.received_ns == expected_ms * MS


@pytest.mark.parametrize("timeout_ms", [-1, 1001, float("nan")])
def test_transform_timeout_ms_is_bounded(timeout_ms):
    with pytest.raises(UgvsegError, match="transform_timeout_ms must be from 0 to 1000"):
        SensorConfig(transform_timeout_ms=timeout_ms)


def test_the_sweep_end_of_an_organized_cloud_is_estimated_from_its_returns():
    times_ns = np.tile(np.roll(np.linspace(0, 100 * MS, 1024), 300), 64).astype("u4")
    xyz = np.ones((len(times_ns), 3))
    xyz[::3] = 0
    times_ns[::3] = 2**32 - 1
    message = replace(create_cloud(xyz=xyz, t=times_ns), height=64, width=1024)
    assert to_stamp_ns(98) < estimate_sweep_end_ns(message) <= to_stamp_ns(100)


@pytest.mark.parametrize("seed", range(20))
def test_the_nearest_image_is_matched_at_any_rates_and_delays(seed):
    rng = np.random.default_rng(seed)
    harness = Harness(FRONT)
    image_stamps_ms = np.arange(-500 + rng.integers(50), 2500, rng.choice([17, 33, 66, 100]))
    scan_stamps_ms = np.arange(0.25, 2000, rng.choice([50, 100]))
    image_delay_ms, scan_delay_ms = rng.uniform(1, 120, 2)
    events = [(stamp_ms + image_delay_ms, harness.send_image, stamp_ms) for stamp_ms in image_stamps_ms.tolist()]
    events += [(stamp_ms + scan_delay_ms, harness.send_scan, stamp_ms) for stamp_ms in scan_stamps_ms]
    results = []
    for arrival_ms, send_message, stamp_ms in sorted(events, key=lambda event: event[0]):
        results += send_message(stamp_ms, arrival_ms)
    expected = [[image_stamps_ms[np.abs(image_stamps_ms - stamp_ms).argmin()]] for stamp_ms in scan_stamps_ms]
    assert get_image_stamps_ms(results) == expected


def test_only_the_matched_image_is_converted():
    harness = Harness(FRONT)
    harness.send_image(0, encoding="invalid")
    harness.send_image(30)
    harness.send_image(60, encoding="invalid")
    assert get_faults(*harness.send_scan(31)) == []
    assert get_faults(*harness.send_scan(59)) == [(Fault.IMAGE, "front")]


def test_a_stopped_camera_delays_one_scan_and_does_not_affect_the_other_camera():
    harness = Harness(FRONT, CameraConfig("rear"))
    harness.send_image(0, name="rear")
    assert get_image_stamps_ms(harness.send_image_and_scan(0)) == [[0, 0]]
    assert harness.send_image_and_scan(150) + harness.poll_at(349) == []
    assert get_image_stamps_ms(harness.poll_at(350)) == [[150]]
    (result,) = harness.send_image_and_scan(2000)
    assert [str(problem) for problem in result.problems] == ["rear: no image on image for 2.0 s"]
    harness.send_image(2100, name="rear")
    assert get_image_stamps_ms(harness.send_image_and_scan(2100)) == [[2100, 2100]]


def test_skipping_overdue_cameras_waits_for_a_delayed_camera_but_not_for_an_absent_or_overdue_one():
    harness = Harness(FRONT)
    harness.assembler.skip_overdue_cameras = True
    assert get_image_stamps_ms(harness.send_scan(500)) == [[]]
    harness.send_image(800, 870)
    harness.send_image(900, 970)
    assert harness.send_scan(1000) == []
    assert get_image_stamps_ms(harness.send_image(1000, 1070)) == [[1000]]
    assert harness.send_scan(1100) == []
    assert harness.assembler.deadline_ns == 1220 * MS
    assert harness.send_scan(1200) + harness.poll_at(1219) == []
    assert get_image_stamps_ms(harness.poll_at(1220)) == [[], []]
    assert get_image_stamps_ms(harness.send_scan(1300)) == [[]]


@pytest.mark.parametrize(("smooth_poses", "expected_x_m"), [(False, 51), (True, 1)])
def test_smooth_poses_exclude_the_map_correction(smooth_poses, expected_x_m):
    harness = Harness(smooth_poses=smooth_poses)
    harness.add_poses(lambda _: create_pose(x=1))
    harness.assembler.add_transforms(create_tf_message(to_stamp_ns(0), "map", "odom", create_pose(x=50)), static=False)
    assert harness.send_scan(0)[0].frame.map_from_lidar[0, 3] == pytest.approx(expected_x_m)


@pytest.mark.parametrize(("offset_ms", "text"), [(-7000, "7,000 ms before"), (7000, "7,000 ms after")])
def test_a_clock_offset_is_measured_and_time_offset_ms_corrects_it(offset_ms, text):
    harness = Harness(FRONT)
    results = []
    for time_ms in range(100, 1100, 100):
        results += harness.send_image(time_ms + offset_ms, time_ms) + harness.send_scan(time_ms)
    assert get_image_stamps_ms(results) == [[]] * 10
    assert text in results[-1].problems[0].text
    assert f"time offset to about {-offset_ms} ms" in results[-1].problems[0].text
    corrected = Harness(replace(FRONT, time_offset_ms=-offset_ms))
    assert get_image_stamps_ms(corrected.send_image(100 + offset_ms, 100) + corrected.send_scan(100)) == [[100]]


def test_zero_stamps_are_reported_and_are_matched_by_arrival_time_if_all_are_zero():
    harness = Harness(FRONT)
    for arrival_ns in (1, 2):
        harness.assembler.add_image("front", create_image(0, image_id=arrival_ns), arrival_ns)
    harness.assembler.add_cloud(create_cloud(0), 3)
    assert get_image_ids(harness.poll_at(1)[0].frame) == [2]
    (result,) = harness.send_scan(1) + harness.poll_at(300)
    assert "the camera driver publishes zero stamps" in result.problems[0].text


def test_the_last_image_of_a_stopped_camera_expires_even_if_all_stamps_are_zero():
    harness = Harness(FRONT)
    harness.assembler.add_image("front", create_image(0), 0)
    view_counts = []
    for arrival_ms in (10, 50, 500, 900):
        harness.assembler.add_cloud(create_cloud(0), arrival_ms * MS)
        view_counts += [len(result.frame.views) for result in harness.poll_at(arrival_ms + 300)]
    assert view_counts == [1, 1, 0, 0]


def test_a_late_calibration_delays_one_scan_is_reported_and_applies_once_it_arrives():
    harness = Harness(FRONT, is_calibrated=False)
    assert harness.send_image_and_scan(0) == []
    assert get_faults(*harness.poll_at(200)) == [(Fault.CALIBRATION, "front")]
    harness.assembler.add_camera_info("front", create_camera_info(to_stamp_ns(300), k=np.zeros(9)))
    assert "no transform links 'lidar' to 'front_optical'" in harness.send_image_and_scan(300)[0].problems[0].text
    harness.assembler.add_transforms(create_camera_tf(), static=True)
    assert "not calibrated" in harness.send_image_and_scan(400)[0].problems[0].text
    for stamp_ms, fx in ((500, 20.0), (600, 30.0)):
        harness.assembler.add_camera_info(
            "front", create_camera_info(to_stamp_ns(stamp_ms), camera=replace(CAMERA, fx=fx))
        )
    assert [harness.send_image_and_scan(stamp_ms)[0].frame.views[0].camera.fx for stamp_ms in (500, 600)] == [20, 30]


def test_the_first_scan_is_released_as_soon_as_its_calibration_arrives():
    harness = Harness(FRONT, is_calibrated=False)
    harness.send_image_and_scan(0)
    harness.assembler.add_camera_info("front", create_camera_info())
    assert harness.poll_at(5) == []
    harness.assembler.add_transforms(create_camera_tf(), static=True)
    assert get_image_stamps_ms(harness.poll_at(6)) == [[0]]


def test_a_body_frame_used_as_the_optical_frame_is_reported_and_can_be_overridden():
    def assemble_frame(camera):
        harness = Harness(camera)
        harness.assembler.add_transforms(create_tf_message(0, "lidar", "camera_link", create_pose()), static=True)
        harness.assembler.add_transforms(
            create_tf_message(0, "camera_link", "front_optical", OPTICAL_FROM_BODY.T), static=True
        )
        camera_info = create_camera_info()
        camera_info.header.frame_id = "camera_link"
        harness.assembler.add_camera_info("front", camera_info)
        return harness.send_image_and_scan(0)[0]

    result = assemble_frame(FRONT)
    assert result.frame.views == ()
    assert "body frame and not an optical one; set the camera's frame to 'front_optical'" in str(result.problems[0])
    assert get_faults(assemble_frame(replace(FRONT, optical_frame="front_optical"))) == []


def test_a_depth_cloud_in_the_optical_frame_is_not_reported_as_a_body_frame():
    harness = Harness(FRONT)
    harness.assembler.add_transforms(create_tf_message(0, "lidar", "front_optical", create_pose()), static=True)
    assert get_faults(*harness.send_image_and_scan(0, xyz=POINTS + np.array([0, 0, 15]))) == []


def test_a_black_image_is_reported_and_its_view_remains_available_for_inspection():
    harness = Harness(FRONT)
    harness.send_image(0, data=np.zeros_like(create_image().data))
    (result,) = harness.send_scan(0)
    assert result.frame.views == ()
    assert get_faults(result) == [(Fault.DARK, "front")]
    assert [view.camera for view in result.unusable_views] == [CAMERA]


@pytest.mark.parametrize("is_cloud_first", [False, True])
def test_a_backward_time_jump_discards_the_old_images_and_poses(is_cloud_first):
    harness = Harness(FRONT)
    harness.add_poses(lambda _: create_pose(x=9), range(0, 4001, 100))
    harness.send_image(3900)
    harness.send_image_and_scan(4000)
    results = harness.send_scan(0, 4100) if is_cloud_first else []
    harness.add_poses(lambda _: create_pose(x=1), [0])
    results += harness.send_image(0, 4101)
    if not is_cloud_first:
        results += harness.send_scan(0, 4102)
    assert get_image_stamps_ms(results) == [[0]]
    assert results[0].frame.map_from_lidar[0, 3] == 1
    assert harness.assembler.time_jump_count == 1


def test_motion_between_scan_and_image_is_compensated():
    harness = Harness(FRONT)
    harness.add_poses(compute_moving_pose)
    (result,) = harness.send_image(40) + harness.send_scan(0, 50)
    expected = OPTICAL_FROM_BODY @ np.linalg.inv(compute_moving_pose(40)) @ compute_moving_pose(0)
    np.testing.assert_allclose(result.frame.views[0].camera_from_lidar, expected, atol=1e-9)


def test_stale_odometry_is_reported_and_the_view_is_still_used():
    harness = Harness(FRONT)
    harness.add_poses(compute_moving_pose)
    (result,) = harness.send_image(3040) + harness.send_scan(3000, 3050)
    assert get_faults(result) == [(Fault.POSE, None)]
    assert result.frame.map_from_lidar is None
    np.testing.assert_allclose(result.frame.views[0].camera_from_lidar, OPTICAL_FROM_BODY, atol=1e-12)


@pytest.mark.parametrize(
    ("field_name", "start_ms", "encode_times"),
    [
        ("t", 0, lambda times_ms: (times_ms * 1e6).astype("u4")),
        ("time", -100, lambda times_ms: (times_ms / 1e3).astype("f4")),
        ("time", -50, lambda times_ms: times_ms.astype("f4")),
        ("offset_time", 0, lambda times_ms: (times_ms * 1e3).astype("i4")),
        ("timestamp", -100, lambda times_ms: START_NS / 1e9 + times_ms / 1e3),
        ("timestamp", 0, lambda times_ms: START_NS + times_ms * 1e6),
        ("timestamp", 0, lambda times_ms: 1234.5 + times_ms / 1e3),
    ],
    ids=["Ouster", "Velodyne", "ms", "us", "absolute s", "Livox", "another clock"],
)
@pytest.mark.parametrize("pose_source", ["tf", "odometry"])
def test_a_scan_is_deskewed_with_point_times_in_any_unit_and_epoch(field_name, start_ms, encode_times, pose_source):
    harness = Harness()
    if pose_source == "tf":
        harness.add_poses(compute_moving_pose)
    else:
        for stamp_ms in range(-200, 201, 10):
            harness.assembler.add_odometry(create_odometry(to_stamp_ns(stamp_ms), compute_moving_pose(stamp_ms)))
    times_ms = start_ms + np.linspace(0, 100, len(POINTS))
    lidar_from_odom = np.linalg.inv([compute_moving_pose(time_ms) for time_ms in times_ms])
    skewed = (lidar_from_odom @ np.insert(POINTS, 3, 1, axis=1)[..., None])[:, :3, 0]
    times = encode_times(times_ms)
    expected = POINTS.copy()
    no_return_index = 7
    skewed[no_return_index] = expected[no_return_index] = times[no_return_index] = 0
    assert np.abs(skewed - expected).max() > 0.5
    (result,) = harness.send_scan(0, xyz=skewed, **{field_name: times})
    np.testing.assert_allclose(result.frame.scan.xyz, expected, atol=1e-3)


@pytest.mark.parametrize("times", [np.zeros(200), np.linspace(0, 1, 200)])
def test_implausible_point_times_are_ignored_and_logged_once(times, caplog):
    harness = Harness()
    harness.add_poses(compute_moving_pose)
    for stamp_ms in (0, 100):
        np.testing.assert_array_equal(harness.send_scan(stamp_ms, time=times)[0].frame.scan.xyz, POINTS)
    assert caplog.text.count("not deskewed: the cloud's field 'time'") == 1


def test_the_up_direction_of_an_inverted_lidar_is_derived_from_tf():
    harness = Harness()
    assert harness.send_scan(0)[0].frame.scan.up is None
    harness.assembler.add_transforms(
        create_tf_message(0, "base_link", "lidar", create_pose(z=1, roll=np.pi)), static=True
    )
    (result,) = harness.send_scan(100)
    assert result.frame.scan.up == pytest.approx((0, 0, -1))
    assert result.base_from_lidar[2, 3] == pytest.approx(1)


def test_a_body_mask_excludes_points(tmp_path):
    mask_row = np.repeat(np.uint8([255, 0]), 16)
    cv2.imwrite(str(tmp_path / "mask.png"), np.tile(mask_row, (24, 1)))
    harness = Harness(replace(FRONT, body_mask=tmp_path / "mask.png"))
    frame = harness.send_image_and_scan(0, xyz=[[5, 1, 0], [5, -1, 0]])[0].frame
    assert project_to_image(frame.scan.xyz, frame.views[0]).index.tolist() == [1]


@pytest.mark.parametrize("cameras", [(), (FRONT,)])
def test_a_label_field_supplies_external_labels_with_or_without_a_camera(cameras):
    harness = Harness()
    harness.assembler = FrameAssembler(SensorConfig(cameras, LabelField("class_id", {"road": [7]})))
    ids = np.arange(200, dtype="u2")
    if cameras:
        harness.assembler.add_transforms(create_camera_tf(), static=True)
        harness.assembler.add_camera_info("front", create_camera_info())
        harness.send_image(0)
    frame = harness.send_scan(0, class_id=ids)[0].frame
    assert frame.inflow.ids.tolist() == ids.tolist()
    assert frame.truth is None
    assert len(frame.views) == len(cameras)
    assert "no field 'class_id'; found x, y, z" in str(harness.send_scan(0)[0].problems[0])


def test_the_ground_truth_cannot_be_used_as_external_labels():
    with pytest.raises(UgvsegError, match="contains the ground truth"):
        SensorConfig((), LabelField("truth", {}))


@pytest.mark.parametrize("stopped_sensor", ["lidar", "camera"])
def test_memory_is_bounded_when_a_sensor_stops(stopped_sensor):
    harness = Harness(FRONT)
    send_message = harness.send_image if stopped_sensor == "lidar" else harness.send_scan
    allocated_bytes = []
    tracemalloc.start()
    for stamp_ms in range(100, 40_001, 100):
        harness.add_poses(compute_moving_pose, [stamp_ms])
        send_message(stamp_ms)
        if stamp_ms % 20_000 == 0:
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # The smallest leak, that of the 200 poses, would be about 60 kB.
    assert allocated_bytes[1] - allocated_bytes[0] < 30_000


def test_rclpy_messages_give_the_same_frame():
    serialization = pytest.importorskip("rclpy.serialization", reason="ROS 2 is not installed")
    from sensor_msgs import msg

    def to_rclpy(message):
        message_type = getattr(msg, type(message).__name__.rpartition("__")[2])
        return serialization.deserialize_message(ros.serialize_message("", 0, message).data, message_type)

    camera = replace(CAMERA, distortion=(-0.1,))
    harness = Harness(FRONT)
    harness.assembler.add_camera_info("front", to_rclpy(create_camera_info(camera=camera)))
    harness.assembler.add_image("front", to_rclpy(create_image(image_id=9)), 0)
    harness.assembler.add_cloud(to_rclpy(create_cloud()), 0)
    frame = harness.poll_at(0)[0].frame
    np.testing.assert_array_equal(frame.scan.xyz, POINTS)
    assert frame.views[0].camera == camera
    assert get_image_ids(frame) == [9]


def test_no_scan_compiles_a_kernel_after_the_warm_up():
    kernels.compile_kernels()
    harness = Harness()
    harness.add_poses(compute_moving_pose)
    for columns in ({"intensity": np.ones(200, "f4")}, {"time": np.linspace(0, 0.1, 200)}):
        build_labelled_cloud(harness.send_scan(0, **columns)[0].cloud, np.ones(200, "u4"), np.ones(200, "f4"))
    for kernel in (kernels.gather_floats, kernels.find_time_range, kernels.transform_points):
        assert len(kernel.signatures) == 1
    for kernel in (kernels.append_to_four_words, kernels.append_words):
        assert len(kernel.signatures) == 2  # With and without the `source` field.
