import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.bags import write_mcap, write_ros1
from support.sensors import (
    POINTS,
    create_cloud,
    create_drive_entries,
    create_image,
    create_odometry,
    create_pose,
    exclude_topics,
    get_image_ids,
    serialize_entries,
    to_stamp_ns,
)

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan, View
from ugvseg.geometry.projection import project_to_image
from ugvseg.logs import LabelledBag, LogOptions, open_log, write_bag, write_messages
from ugvseg.logs.encoding import build_camera_info, build_header, build_tf_message
from ugvseg.sensors import messages as ros
from ugvseg.sensors.clouds import Cloud
from ugvseg.sensors.config import CameraConfig

HEADER_WITHOUT_FRAME = build_header(to_stamp_ns(0), "")


@pytest.fixture
def open_bag(tmp_path):
    def write_and_open(entries, **options):
        write_mcap(tmp_path / "run.mcap", serialize_entries(entries))
        return open_log(tmp_path / "run.mcap", LogOptions(**options))

    return write_and_open


def list_image_ids(frames):
    return [get_image_ids(frame) for frame in frames]


def map_messages(entries, target_topic, transform_message):
    """`transform_message` takes the recording time and the message of each entry on `target_topic`."""
    return [
        (topic, stamp_ns, transform_message(stamp_ns, message) if topic == target_topic else message)
        for topic, stamp_ns, message in entries
    ]


def override_fields(entries, topic, **overrides):
    return map_messages(entries, topic, lambda _, message: replace(message, **overrides))


def offset_image_clock(entries):
    return map_messages(entries, "/front/image", lambda stamp_ns, _: create_image(stamp_ns + 10**10))


def filter_images(entries, predicate):
    return [entry for entry in entries if entry[0] != "/front/image" or predicate(entry[1])]


def rename_topics(entries, old, new):
    return [(topic.replace(old, new), stamp_ns, message) for topic, stamp_ns, message in entries]


def duplicate_topic(entries, source_topic, new_topic):
    return entries + [(new_topic, stamp_ns, message) for topic, stamp_ns, message in entries if topic == source_topic]


def test_topics_cameras_and_poses_are_detected(open_bag):
    log = open_bag(create_drive_entries(4, ("front", "rear")))
    frames = list(log.frames())
    assert (len(log), log.map_frame, [view.name for view in frames[0].views]) == (4, "odom", ["front", "rear"])
    assert list_image_ids(frames) == [[0, 0], [1, 1], [2, 2], [3, 3]]
    assert [(frame.name, frame.map_from_lidar[0, 3]) for frame in frames[2:]] == [("000002", 0.2), ("000003", 0.3)]


def test_only_the_requested_scans_are_returned_across_short_and_long_gaps(open_bag):
    log = open_bag(create_drive_entries(200))
    indices = [1, 2, 30, 180, 199]
    frames = list(log.read_frames_at(indices))
    assert [int(frame.name) for frame in frames] == indices
    assert list_image_ids(frames) == [[index] for index in indices]
    assert [frame.map_from_lidar[0, 3] for frame in frames] == pytest.approx([index / 10 for index in indices])
    assert list(log.read_frames_at([])) == []


def test_a_late_range_equals_a_full_read_and_parses_only_its_preroll(open_bag, monkeypatch):
    entries = create_drive_entries(250)
    first_info = next(entry for entry in entries if entry[0] == "/front/camera_info")
    log = open_bag([first_info, *exclude_topics(entries, "/front/camera_info")])
    expected = list(log.frames())[240:243]
    parsed_types = []
    original_deserialize = ros.deserialize_message

    def record_type(data, type_name):
        parsed_types.append(type_name)
        return original_deserialize(data, type_name)

    monkeypatch.setattr(ros, ros.deserialize_message.__name__, record_type)
    frames = list(log.frames(240, 243))
    assert [frame.name for frame in frames] == ["000240", "000241", "000242"]
    assert list_image_ids(frames) == list_image_ids(expected) == [[240], [241], [242]]
    np.testing.assert_array_equal(frames[0].views[0].camera_from_lidar, expected[0].views[0].camera_from_lidar)
    assert parsed_types.count(ros.CLOUD) < 110
    assert len(list(log.frames(249, 999))) == 1
    assert list(log.frames(250)) == list(log.frames(5, 2)) == []


@pytest.mark.parametrize("split", [0, 2])
def test_static_transforms_in_any_split_file_apply_to_the_whole_log(tmp_path, split):
    static_entry, *entries = create_drive_entries(150)
    parts = [entries[200 * index : 200 * index + 200] for index in range(3)]
    parts[split].insert(0, ("/tf_static", parts[split][0][1], static_entry[2]))
    for number, part in enumerate(parts):
        write_mcap(tmp_path / f"run_{number}.mcap", serialize_entries(part))
    log = open_log(tmp_path)
    assert list_image_ids([*log.frames(0, 1), *log.frames(149)]) == [[0], [149]]


@pytest.mark.parametrize(
    ("entries", "text"),
    [
        (
            exclude_topics(create_drive_entries(), "/points"),
            r"no point cloud \(PointCloud2\); found /front/camera_info",
        ),
        (
            exclude_topics(create_drive_entries(), "/front/image"),
            r"no camera \(Image or CompressedImage\); found .*/points",
        ),
        (
            exclude_topics(create_drive_entries(), "/front/camera_info"),
            r"no calibration \(CameraInfo\) for /front/image; found",
        ),
        (
            exclude_topics(create_drive_entries(), "/tf_static"),
            "no transform links 'lidar' to 'front_optical'; TF has odom > lidar",
        ),
        (
            override_fields(create_drive_entries(), "/front/camera_info", k=np.zeros(9)),
            "front: CameraInfo is not calibrated",
        ),
        (
            override_fields(
                override_fields(create_drive_entries(), "/front/image", header=HEADER_WITHOUT_FRAME),
                "/front/camera_info",
                header=HEADER_WITHOUT_FRAME,
            ),
            "front: neither the images nor CameraInfo have a frame_id",
        ),
        (override_fields(create_drive_entries(), "/front/image", encoding="nv12"), "'nv12' is not supported"),
        (override_fields(create_drive_entries(), "/points", fields=[]), "/points: the cloud has no field 'x'"),
        (
            duplicate_topic(create_drive_entries(), "/points", "/rear/points"),
            "2 choices of point cloud: /points, /rear/points; .* --points",
        ),
        (
            duplicate_topic(create_drive_entries(), "/front/image", "/front/image_rect"),
            "2 choices of camera: .* --camera",
        ),
    ],
)
def test_a_missing_or_ambiguous_input_gives_a_one_line_error_that_lists_the_alternatives(open_bag, entries, text):
    with pytest.raises(UgvsegError, match=text) as error:
        open_bag(entries).frames()
    error_text = str(error.value)
    assert error_text.count("run.mcap") == 1
    assert len(error_text.splitlines()) == 1


def test_depth_topics_and_compressed_duplicates_are_ignored_and_options_resolve_ambiguity(open_bag):
    entries = duplicate_topic(
        duplicate_topic(create_drive_entries(), "/front/image", "/front/image/compressed"),
        "/front/image",
        "/front/depth",
    )
    assert [camera.image_topic for camera in open_bag(entries).sensor_topics.cameras] == ["/front/image"]
    entries = duplicate_topic(
        duplicate_topic(create_drive_entries(1), "/points", "/top"), "/front/image", "/front/image_rect"
    )
    log = open_bag(entries, points_topic="top", cameras=(CameraConfig("", "front/image_rect"),))
    assert (list_image_ids(log.frames()), log.sensor_topics.cameras[0].is_rectified) == ([[0]], True)


def test_a_stopped_camera_or_a_clock_offset_leaves_scans_without_views_and_is_logged_once(open_bag, caplog):
    entries = filter_images(create_drive_entries(6), lambda stamp_ns: stamp_ns < to_stamp_ns(200))
    assert list_image_ids(open_bag(entries).frames()) == [[0], [1], [1], [], [], []]
    assert caplog.text.count("first at scan 3: front") == 1
    offset_entries = offset_image_clock(create_drive_entries(3))
    assert list_image_ids(open_bag(offset_entries).frames()) == [[], [], []]
    assert "images are stamped 10,010 ms after the scans" in caplog.text


def test_a_low_rate_camera_is_not_reported_as_a_clock_offset_and_scans_without_it_are_counted(open_bag, caplog):
    image_stamps_ns = (to_stamp_ns(10), to_stamp_ns(510))
    entries = filter_images(create_drive_entries(10), lambda stamp_ns: stamp_ns in image_stamps_ns)
    image_ids_by_frame = list_image_ids(open_bag(entries).frames())
    assert sum(map(len, image_ids_by_frame)) == 4
    assert "the camera is slow" in caplog.text
    assert "time offset" not in caplog.text
    assert "front has no usable image in 6 of 10 scans" in caplog.text


def test_the_suggested_time_offset_is_correct_for_a_camera_that_starts_late(open_bag, caplog):
    entries = filter_images(create_drive_entries(10), lambda stamp_ns: stamp_ns > to_stamp_ns(700))
    list(open_bag(offset_image_clock(entries)).frames())
    assert "time offset to about -10000 ms" in caplog.text


def test_the_colour_stream_of_a_depth_camera_is_a_camera(open_bag):
    entries = rename_topics(create_drive_entries(1), "/front", "/depth_camera/rgb")
    entries_with_depth = duplicate_topic(entries, "/depth_camera/rgb/image", "/depth_camera/depth/image")
    assert list_image_ids(open_bag(entries_with_depth).frames()) == [[0]]


def test_a_skipped_camera_and_an_inferred_camera_info_topic_are_logged(open_bag, caplog):
    entries = rename_topics(create_drive_entries(1, ("front", "rear")), "/rear/camera_info", "/calibration")
    assert list_image_ids(open_bag(entries).frames()) == [[0]]
    assert "not using /rear/image" in caplog.text
    entries_without_front = exclude_topics(entries, "/front/image", "/front/camera_info")
    assert list_image_ids(open_bag(entries_without_front).frames()) == [[0]]
    assert "using /calibration, the only CameraInfo, for the calibration of /rear/image" in caplog.text


def test_the_dated_files_of_a_split_ros1_bag_are_one_log_but_two_recordings_are_not(tmp_path):
    messages = serialize_entries(create_drive_entries(4))
    write_ros1(tmp_path / "run_2024-05-01-10-00-00_0.bag", messages[:9])
    write_ros1(tmp_path / "run_2024-05-01-10-00-30_1.bag", messages[9:])
    assert list_image_ids(open_log(tmp_path).frames()) == [[0], [1], [2], [3]]
    write_ros1(tmp_path / "run_2024-05-02-09-00-00_0.bag", messages)
    with pytest.raises(UgvsegError, match="contains several bags"):
        open_log(tmp_path)


def test_a_recording_of_a_looping_bag(open_bag):
    second_loop = [(topic, stamp_ns + 3 * 10**9, message) for topic, stamp_ns, message in create_drive_entries(30)]
    frames = list(open_bag(create_drive_entries(30) + second_loop).frames())
    assert list_image_ids(frames) == [[scan] for scan in range(30)] * 2
    assert [frame.map_from_lidar[0, 3] for frame in frames] == pytest.approx([scan / 10 for scan in range(30)] * 2)


def test_a_malformed_scan_is_empty_and_the_others_retain_their_indices(tmp_path, caplog):
    entries = map_messages(
        create_drive_entries(4),
        "/points",
        lambda stamp_ns, message: replace(message, width=999) if stamp_ns == to_stamp_ns(100) else message,
    )
    messages = [
        replace(message, data=message.data[:30])
        if (message.topic, message.stamp_ns) == ("/points", to_stamp_ns(200))
        else message
        for message in serialize_entries(entries)
    ]
    write_messages(tmp_path / "bag", messages)
    assert [len(frame.scan.xyz) for frame in open_log(tmp_path / "bag").frames()] == [200, 0, 0, 200]
    assert "does not fit 999x1" in caplog.text
    assert "is malformed" in caplog.text


@pytest.mark.parametrize("write_file", [write_mcap, partial(write_mcap, enable_crcs=False), write_ros1])
def test_a_corrupt_region_of_a_bag_is_reported_and_later_scans_retain_their_indices(tmp_path, write_file):
    path = tmp_path / "run.bag"
    write_file(path, serialize_entries(create_drive_entries(40)))
    data = bytearray(path.read_bytes())
    start = data.index(POINTS.tobytes(), len(data) // 2)
    data[start - 300 : start + 2700] = bytes(3000)
    path.write_bytes(data)
    log = open_log(path)
    frames = list(log.frames())
    intact_frames = [frame for frame in frames if len(frame.scan.xyz)]
    assert 35 < len(intact_frames) < len(frames) == len(log) == 40
    assert [frame.scan.stamp_ns for frame in intact_frames] == [
        to_stamp_ns(100 * int(frame.name)) for frame in intact_frames
    ]
    assert "damaged and skipped" in log.corruption_warnings[0]


def test_poses_from_odometry_a_file_or_a_named_frame(open_bag, tmp_path):
    entries = exclude_topics(create_drive_entries(3), "/tf")
    assert open_bag(entries).map_frame is None
    log = open_bag(
        entries
        + [
            ("/odom", to_stamp_ns(time_ms), create_odometry(to_stamp_ns(time_ms), create_pose(y=time_ms)))
            for time_ms in (-50, 250)
        ],
        transform_timeout_ms=300,
    )
    assert [frame.map_from_lidar[1, 3] for frame in log.frames()] == pytest.approx([0, 100, 200])
    file = tmp_path / "poses.txt"
    file.write_text("".join(f"1 0 0 {x} 0 1 0 0 0 0 1 0\n" for x in (7, 8, 9)))
    assert [frame.map_from_lidar[0, 3] for frame in open_bag(entries, poses=file).frames(1)] == [8, 9]
    with pytest.raises(UgvsegError, match=r"has 3 poses, but .* has 5 scans"):
        open_bag(create_drive_entries(), poses=file).frames()
    with pytest.raises(UgvsegError, match="no transform links 'lidar' to 'world'"):
        open_bag(create_drive_entries(), map_frame="world").frames()
    with pytest.raises(UgvsegError, match="no transform links 'lidar' to 'chassis'"):
        open_bag(create_drive_entries(), base_frame="chassis").frames()


def test_surround_needs_no_camera_and_uses_odometry_poses(open_bag):
    map_corrections = [
        ("/tf", to_stamp_ns(time_ms), build_tf_message(to_stamp_ns(time_ms), [("map", "odom", create_pose(y=7))]))
        for time_ms in range(-100, 400, 100)
    ]
    assert [frame.map_from_lidar[1, 3] for frame in open_bag(create_drive_entries(3) + map_corrections).frames()] == [
        7,
        7,
        7,
    ]
    entries_without_images = exclude_topics(create_drive_entries(3), "/front/image")
    frames = open_bag(entries_without_images + map_corrections, surround=True).frames()
    assert [(frame.views, frame.map_from_lidar[1, 3]) for frame in frames] == [((), 0)] * 3


def test_surround_ignores_images_without_a_calibration(open_bag, caplog):
    entries_without_info = exclude_topics(create_drive_entries(2), "/front/camera_info")
    frames = open_bag(entries_without_info, surround=True).frames()
    assert [frame.views for frame in frames] == [(), ()]
    assert "not using /front/image" in caplog.text


def test_a_label_field_is_read_only_on_request_and_needs_class_names_but_no_camera(open_bag, tmp_path):
    entries = [("/points", to_stamp_ns(0), create_cloud(label=np.full(200, 3, "u1")))]
    frame = next(open_bag(entries, cameras=()).frames())
    assert frame.inflow is frame.truth is None
    with pytest.raises(UgvsegError, match="set --label-names"):
        open_bag(entries, label_field="label").frames()
    names = tmp_path / "names.yaml"
    names.write_text("3: road\n4: road\n")
    external_labels = next(open_bag(entries, label_field="label", label_names=names).frames()).inflow
    assert (external_labels.ids.tolist(), external_labels.ids_by_name) == ([3] * 200, {"road": (3, 4)})


def test_labelled_clouds_preserve_the_input_fields_and_can_be_read_as_external_labels(open_bag, tmp_path):
    ring = np.arange(200, dtype="u2")
    labels = np.arange(200, dtype="u4") % 2
    with LabelledBag(tmp_path / "out", ("unlabelled", "road")) as writer:
        for _, message in open_bag(
            [("/points", to_stamp_ns(0), create_cloud(ring=ring))], cameras=()
        ).read_frames_and_clouds():
            writer.write_cloud(message, labels, np.ones(200, "f4"))
    ((frame, message),) = open_log(tmp_path / "out", LogOptions(label_field="label")).read_frames_and_clouds()
    np.testing.assert_array_equal(Cloud(message).get_column("ring")[0], ring)
    np.testing.assert_array_equal(frame.inflow.ids, labels)
    assert (frame.inflow.ids_by_name["road"], frame.truth, frame.scan.stamp_ns) == ((1,), None, to_stamp_ns(0))


@pytest.mark.parametrize("sqlite", [False, True])
def test_rosbags_reads_a_written_bag_and_its_static_transforms_are_latched(tmp_path, sqlite):
    write_messages(tmp_path / "bag", serialize_entries(create_drive_entries()), sqlite=sqlite)
    with AnyReader([tmp_path / "bag"]) as reader:
        messages = [reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages()]
        assert len(messages) == len(create_drive_entries())
    assert [topic.name for topic in open_log(tmp_path / "bag").topics if topic.latched] == ["/tf_static"]


def test_a_failed_write_leaves_no_files_and_an_existing_bag_is_not_overwritten(tmp_path):
    def generate_interrupted_frames():
        yield Frame(Scan(POINTS))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_bag(tmp_path / "bag", generate_interrupted_frames())
    assert not list(tmp_path.iterdir())
    write_bag(tmp_path / "bag", [Frame(Scan(POINTS))])
    with pytest.raises(UgvsegError, match="already exists"):
        write_bag(tmp_path / "bag", [])


def test_a_real_organized_cloud_with_zeros_for_no_returns(data):
    log = open_log(data / "bags" / "ouster_ros1_profile.mcap", LogOptions(cameras=()))
    (frame, message), _ = log.read_frames_and_clouds()
    range_m = Cloud(message).get_column("range").ravel() / 1000
    np.testing.assert_allclose(np.linalg.norm(frame.scan.xyz, axis=1), range_m, atol=0.05)
    assert (message.width, message.height, (range_m == 0).mean() > 0.5) == (2048, 64, True)


def test_the_six_cameras_of_a_nuscenes_sweep(data, open_bag):
    directory = data / "nuscenes"
    calibration = json.loads((directory / "calibration.json").read_text())
    xyz = np.fromfile(directory / "LIDAR_TOP.bin", np.float32).reshape(-1, 5)[:, :3].copy()
    scan_ns = round(calibration["lidar_stamp"] * 1e9)
    entries = [("/LIDAR_TOP", scan_ns, create_cloud(scan_ns, xyz))]
    expected = {}
    for name, camera in calibration["cameras"].items():
        camera_matrix = np.array(camera["K"])
        transform = np.array(camera["camera_from_lidar"])
        stamp_ns = round(camera["stamp"] * 1e9)
        intrinsics = Camera(
            1600, 900, camera_matrix[0, 0], camera_matrix[1, 1], camera_matrix[0, 2], camera_matrix[1, 2]
        )
        jpeg = np.fromfile(directory / f"{name}.jpg", np.uint8)
        entries += [
            (
                "/tf_static",
                stamp_ns,
                build_tf_message(stamp_ns, [("lidar", f"{name}_optical", np.linalg.inv(transform))]),
            ),
            (
                f"/{name}/camera_info",
                stamp_ns,
                build_camera_info(View(None, intrinsics, transform, name=name), stamp_ns),
            ),
            (
                f"/{name}/image_rect/compressed",
                stamp_ns,
                ros.build_message(ros.COMPRESSED_IMAGE, build_header(stamp_ns, ""), "jpeg", jpeg),
            ),
        ]
        pixels = (xyz @ transform[:3, :3].T + transform[:3, 3]) @ camera_matrix.T
        expected[name] = pixels[:, :2] / pixels[:, 2:]
    (frame,) = open_bag(entries).frames()
    view_counts = np.zeros(len(xyz), int)
    assert {view.name for view in frame.views} == expected.keys()
    for view in frame.views:
        projection = project_to_image(frame.scan.xyz, view)
        np.testing.assert_allclose(projection.uv, expected[view.name][projection.index], atol=0.02)
        view_counts[projection.index] += 1
    azimuths = np.degrees(np.arctan2(xyz[view_counts > 0, 1], xyz[view_counts > 0, 0]))
    assert np.histogram(azimuths, 36, (-180, 180))[0].min() > 100
    assert (view_counts == 2).sum() > 1000
