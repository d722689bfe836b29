import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.sensors import POINTS, create_pose, create_view, to_stamp_ns

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import LogOptions, open_log, write_bag, write_kitti, write_messages
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.config import CameraConfig, SensorConfig

TRUTH = PointClasses(np.arange(200, dtype=np.uint32) % 3, {"road": (1,), "Büsche": (2,)})
FRAMES = [
    Frame(
        Scan(POINTS + index, index * 10**8, intensity=POINTS[:, 0].copy()),
        (create_view(index, "camera"),),
        map_from_lidar=create_pose(500_000.001 + index, 5_400_000.002, 3, yaw=index),
        truth=TRUTH,
    )
    for index in range(4)
]


@pytest.fixture
def sequence(tmp_path):
    write_kitti(tmp_path / "sequences" / "00", FRAMES)
    return tmp_path / "sequences" / "00"


def assert_frames_equal(frames, expected_frames, *, compare_truth=True):
    for frame, expected in zip(frames, expected_frames, strict=True):
        np.testing.assert_array_equal(frame.scan.xyz, expected.scan.xyz)
        np.testing.assert_array_equal(frame.scan.intensity, expected.scan.intensity)
        np.testing.assert_allclose(frame.map_from_lidar, expected.map_from_lidar, atol=1e-8, rtol=0)
        assert (frame.scan.stamp_ns, frame.scan.up) == (expected.scan.stamp_ns, expected.scan.up)
        assert frame.inflow is None
        for view, expected_view in zip(frame.views, expected.views, strict=True):
            assert (view.camera, view.name) == (expected_view.camera, expected_view.name)
            np.testing.assert_array_equal(view.rgb, expected_view.rgb)
            np.testing.assert_array_equal(
                project_to_image(frame.scan.xyz, view).uv, project_to_image(frame.scan.xyz, expected_view).uv
            )
        if compare_truth and expected.truth:
            np.testing.assert_array_equal(frame.truth.ids, expected.truth.ids)
            assert frame.truth.ids_by_name == expected.truth.ids_by_name


def test_frames_round_trip_through_a_sequence_and_a_bag_with_ground_truth_and_utm_poses(sequence, tmp_path):
    assert_frames_equal(open_log(sequence).frames(), FRAMES)
    write_bag(tmp_path / "bag", FRAMES)
    assert_frames_equal(open_log(tmp_path / "bag").frames(), FRAMES)
    with pytest.raises(UgvsegError, match="contains the ground truth"):
        open_log(tmp_path / "bag", LogOptions(label_field="truth")).frames()


def test_ground_truth_and_external_labels_are_stored_separately(tmp_path):
    write_bag(tmp_path / "bag", [replace(FRAMES[0], inflow=PointClasses(TRUTH.ids + 5, {"road": (6,)}))])
    (frame,) = open_log(tmp_path / "bag", LogOptions(label_field="label")).frames()
    assert (frame.truth.ids.max(), frame.inflow.ids.max(), frame.inflow.ids_by_name) == (2, 7, {"road": (6,)})


def test_scan_stems_index_poses_and_times(sequence):
    for stem in ("000000", "000002"):
        (sequence / "velodyne" / f"{stem}.bin").unlink()
    assert_frames_equal(open_log(sequence).frames(), FRAMES[1::2])
    assert [frame.name for frame in open_log(sequence.parent.parent).frames(1, 9)] == ["000003"]


def test_labels_poses_times_and_single_images_may_be_absent(sequence, caplog):
    shutil.rmtree(sequence / "labels")
    for name in ("poses.txt", "times.txt", "image_2/000001.png"):
        (sequence / name).unlink()
    log = open_log(sequence)
    frame = list(log.frames())[1]
    assert (log.map_frame, frame.truth, frame.map_from_lidar, frame.views) == (None, None, None, ())
    assert frame.scan.stamp_ns == 10**8
    assert "scan 000001 has no image" in caplog.text


def test_a_black_image_is_dropped_from_its_frame_but_is_still_converted(sequence, tmp_path, caplog):
    cv2.imwrite(str(sequence / "image_2" / "000000.png"), np.zeros((24, 32, 3), np.uint8))
    log = open_log(sequence)
    assert [len(frame.views) for frame in log.frames()] == [0, 1, 1, 1]
    assert "first at scan 000000: the image is too dark" in caplog.text
    assert "/camera/image" in {topic.name for topic in log.topics}
    assert write_messages(tmp_path / "bag", log.read_messages())["/camera/image"] == 4
    assert_frames_equal(open_log(tmp_path / "bag").frames(), log.frames())


def test_a_sequence_without_images_requires_no_camera_or_surround(sequence):
    shutil.rmtree(sequence / "image_2")
    with pytest.raises(UgvsegError, match="has no camera: found 4 scans"):
        open_log(sequence).frames()
    for options in (LogOptions(cameras=()), LogOptions(surround=True)):
        log = open_log(sequence, options)
        assert len(list(log.frames())) == 4


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("calib.txt", b"P2: 1 0 0 0 0 1 0 0 0 0 1 0", "has no line 'Tr:'; found P2"),
        ("times.txt", b"0\n0.1\n", "has 2 lines, too few for 4 scans"),
        ("velodyne/000000.bin", bytes(20), "20 bytes, which is not float32 x, y, z and remission"),
        ("labels/000000.label", bytes(8), "2 labels, but its scan has 200 points"),
        ("image_2/000000.png", b"", "neither JPEG nor PNG"),
    ],
)
def test_an_invalid_file_is_reported(sequence, name, content, text):
    (sequence / name).write_bytes(content)
    with pytest.raises(UgvsegError, match=f"{name}.*{text}"):
        list(open_log(sequence).frames())


@pytest.mark.parametrize("fisheye", [False, True])
def test_write_kitti_undistorts_the_images(tmp_path, fisheye):
    xyz = np.array([[5, 2.5, 1.5]], np.float32)
    distorted_view = create_view(
        camera=replace(create_view().camera, width=320, height=240, fx=200, fy=200, cx=160, cy=120)
    )
    distorted_view = replace(distorted_view, camera=replace(distorted_view.camera, distortion=(-0.2,), fisheye=fisheye))
    cv2.circle(
        distorted_view.rgb,
        project_to_image(xyz, distorted_view).uv[0].round().astype(int).tolist(),
        2,
        (255, 255, 255),
        -1,
    )
    write_kitti(tmp_path / "00", [Frame(Scan(xyz, to_stamp_ns(0)), (distorted_view,))])
    (undistorted_view,) = next(open_log(tmp_path / "00").frames()).views
    assert undistorted_view.rgb[60, 60, 0] > 200
    np.testing.assert_allclose(project_to_image(xyz, undistorted_view).uv, [[60, 60]], atol=1e-3)


@pytest.mark.parametrize("name", ["kitti_raw", "semantickitti/sequences/05"])
def test_a_real_directory_its_bag_and_its_live_messages_give_the_same_frames(data, tmp_path, name):
    log = open_log(data / name)
    expected = list(log.frames())
    write_messages(tmp_path / "bag", log.read_messages())
    assert_frames_equal(open_log(tmp_path / "bag").frames(), expected)
    assembler = FrameAssembler(SensorConfig((CameraConfig("camera"),)))
    live_frames = []
    for message in open_log(tmp_path / "bag").read_messages():
        parsed = ros.deserialize_message(message.data, message.type)
        if message.type == ros.TF:
            assembler.add_transforms(parsed, static=message.topic == "/tf_static")
        elif message.type == ros.CAMERA_INFO:
            assembler.add_camera_info("camera", parsed)
        elif message.type == ros.IMAGE:
            assembler.add_image("camera", parsed, 0)
        elif message.type == ros.CLOUD:
            assembler.add_cloud(parsed, 0)
        live_frames += [assembler.decode_frame(scan).frame for scan in assembler.pop_ready_scans(0)]
    assert_frames_equal(live_frames, expected, compare_truth=False)
    shutil.rmtree(tmp_path / "bag")


def test_semantickitti_projects_by_p2_times_tr(data):
    directory = data / "semantickitti" / "sequences" / "07"
    calibration_lines = (directory / "calib.txt").read_text().splitlines()
    rows = {line[:2]: np.array(line[3:].split(), float).reshape(3, 4) for line in calibration_lines}
    frame = next(open_log(directory).frames())
    projection = project_to_image(frame.scan.xyz, frame.views[0])
    pixels = (
        np.insert(frame.scan.xyz[projection.index], 3, 1, axis=1)
        @ (rows["P2"] @ np.vstack([rows["Tr"], np.eye(4)[3]])).T
    )
    np.testing.assert_allclose(projection.uv, pixels[:, :2] / pixels[:, 2:], atol=1e-3)


@pytest.mark.parametrize("name", ["kitti_raw", "semantickitti/sequences/05"])
def test_real_poses_have_z_up_and_register_the_scans(data, name):
    from scipy.spatial import KDTree

    first, *_, last = open_log(data / name, LogOptions(cameras=())).frames(0, 10)
    first_points, last_points = (
        frame.scan.xyz[frame.scan.xyz[:, 2] > -1] @ frame.map_from_lidar[:3, :3].T + frame.map_from_lidar[:3, 3]
        for frame in (first, last)
    )
    assert np.linalg.norm((last.map_from_lidar - first.map_from_lidar)[:2, 3]) > 4
    assert last.map_from_lidar[2, 2] > 0.99
    # The median is at least 0.11 m with a 10% error in the distance driven, and 0.26 m with no motion at all.
    assert np.median(KDTree(first_points).query(last_points[::50])[0]) < 0.1
