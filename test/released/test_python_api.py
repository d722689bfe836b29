"""The Python interface that release 0ed8356 documents."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from support.released import RELEASE_DIRECTORY

from ldls_node.pipeline import Segmenter
from ldls_node.settings import Settings
from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.logs import open_log, write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

MODEL_DIRECTORY = RELEASE_DIRECTORY / "model"
MIN_AGREEMENT = 0.99
"""The fraction of labelled points that must match the release. INT8 rounding depends on the processor."""
FRAME_NAMES = ["000000", "000001", "000002", "000003"]

CAMERA_FIELDS = {
    "width": 96,
    "height": 64,
    "fx": 48.0,
    "fy": 49.0,
    "cx": 47.5,
    "cy": 31.5,
    "distortion": (0.1, 0.01),
    "fisheye": True,
}
SCAN_FIELDS = {
    "xyz": np.ones((2, 3), np.float32),
    "stamp_ns": 5,
    "frame_id": "velodyne",
    "intensity": np.ones(2, np.float32),
    "up": (0.0, 0.0, 1.0),
}
VIEW_FIELDS = {
    "rgb": np.ones((64, 96, 3), np.uint8),
    "camera": Camera(**CAMERA_FIELDS),
    "camera_from_lidar": np.eye(4),
    "stamp_ns": 6,
    "name": "front",
    "body_mask": np.zeros((64, 96), bool),
}
POINT_CLASSES_FIELDS = {"ids": np.array([40, 44], np.uint32), "ids_by_name": {"road": [40, 44]}}
FRAME_FIELDS = {
    "scan": Scan(**SCAN_FIELDS),
    "views": (View(**VIEW_FIELDS),),
    "name": "000007",
    "map_from_lidar": np.eye(4),
    "truth": PointClasses(**POINT_CLASSES_FIELDS),
    "inflow": PointClasses(**POINT_CLASSES_FIELDS),
}
SETTINGS_FIELDS = {"image_ratio": 0.5, "lidar_ratio": 0.4, "num_knn": 6, "num_knn_post": 3, "max_iterations": 20}
DATACLASS_CASES = [
    # The class, a value for each field in the released order, and the released defaults.
    (Camera, CAMERA_FIELDS, {"distortion": (), "fisheye": False}),
    (Scan, SCAN_FIELDS, {"stamp_ns": 0, "frame_id": "lidar", "intensity": None, "up": None}),
    (View, VIEW_FIELDS, {"stamp_ns": 0, "name": "camera", "body_mask": None}),
    (PointClasses, POINT_CLASSES_FIELDS, {}),
    (Frame, FRAME_FIELDS, {"views": (), "name": "", "map_from_lidar": None, "truth": None, "inflow": None}),
    (Settings, SETTINGS_FIELDS, dict(zip(SETTINGS_FIELDS, (1.0, 1.0, 24, 8, 100), strict=True))),
]


@pytest.fixture(scope="module")
def frames():
    with open_log(RELEASE_DIRECTORY / "log") as log:
        return list(log.frames())


@pytest.fixture
def segmenter():
    with Segmenter(load_model(MODEL_DIRECTORY), device="cpu") as segmenter:
        yield segmenter


def assert_fields_equal(instance, expected_fields):
    for name, expected in expected_fields.items():
        actual = getattr(instance, name)
        assert actual is expected or np.array_equal(actual, expected), name


@pytest.mark.parametrize(
    ("dataclass", "fields", "defaults"), DATACLASS_CASES, ids=[case[0].__name__ for case in DATACLASS_CASES]
)
def test_dataclass_accepts_released_fields_by_keyword_and_position(dataclass, fields, defaults):
    assert_fields_equal(dataclass(**fields), fields)
    assert_fields_equal(dataclass(*fields.values()), fields)
    required_fields = {name: value for name, value in fields.items() if name not in defaults}
    assert_fields_equal(dataclass(**required_fields), defaults)
    assert_fields_equal(dataclasses.replace(dataclass(**required_fields), **fields), fields)


def test_documented_segmentation_example_runs(monkeypatch):
    monkeypatch.chdir(RELEASE_DIRECTORY)
    frame_names = []
    with open_log("log") as log, Segmenter(load_model(), device="auto") as segmenter:
        for frame in log.frames():
            result = segmenter.segment(frame, Settings(image_ratio=0.5))
            frame_names.append(frame.name)
            assert result.labels.shape == result.confidence.shape == (len(frame.scan.xyz),)
            assert (result.labels.dtype, result.confidence.dtype) == (np.uint32, np.float32)
            assert result.labels.any()
            assert result.times.total_ms > 0
            assert result.source is None
    assert frame_names == FRAME_NAMES


def test_documented_simulation_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drive = Drive(2, seed=7, beams=8, mount_height_m=0.8, slope=0.1, columns=64, width=96, height=64)
    write_kitti(Path("hill"), drive.frames())
    with open_log("hill") as log:
        for written, loaded in zip(drive.frames(), log.frames(), strict=True):
            np.testing.assert_array_equal(loaded.scan.xyz, written.scan.xyz)
            np.testing.assert_array_equal(loaded.views[0].rgb, written.views[0].rgb)
            np.testing.assert_array_equal(loaded.truth.ids, written.truth.ids)


@pytest.mark.parametrize("mode", ["camera", "surround"])
def test_labels_match_the_release(frames, mode):
    model = load_model(MODEL_DIRECTORY)
    with Segmenter(model, device="cpu", surround=mode == "surround") as segmenter:
        results = [segmenter.segment(frame, Settings()) for frame in frames]
    labels = np.concatenate([result.labels for result in results])
    confidence = np.concatenate([result.confidence for result in results])
    with np.load(RELEASE_DIRECTORY / "expected_labels.npz") as expected:
        expected_labels = expected[f"tiny_{mode}_labels"]
        expected_confidence = expected[f"tiny_{mode}_confidence_percent"] / 100
        is_labelled = (labels > 0) | (expected_labels > 0)
        assert np.mean((labels == expected_labels)[is_labelled]) >= MIN_AGREEMENT
        if mode == "surround":
            source = np.concatenate([result.source for result in results])
            assert np.mean(source == expected["tiny_surround_source"]) >= MIN_AGREEMENT
            is_labelled &= source != 2  # The confidence of the LiDAR network's labels has been recalibrated.
        assert np.mean(np.abs(confidence - expected_confidence)[is_labelled]) < 0.01


def test_starter_model_keeps_the_released_labels():
    released_names = "unlabelled road sidewalk terrain vegetation building fence pole sign vehicle person cyclist sky"
    assert " ".join(load_model().classes.names[:13]) == released_names


def test_forget_clears_the_surround_memory(frames):
    with Segmenter(load_model(MODEL_DIRECTORY), device="cpu", surround=True) as segmenter:
        without_memory = segmenter.segment(frames[1])
        segmenter.forget()
        segmenter.segment(frames[0])
        with_memory = segmenter.segment(frames[1])
        segmenter.forget()
        segmenter.segment(frames[0])
        segmenter.forget()
        after_forget = segmenter.segment(frames[1])
    assert not np.array_equal(with_memory.source, without_memory.source)
    np.testing.assert_array_equal(after_forget.source, without_memory.source)
    np.testing.assert_array_equal(after_forget.labels, without_memory.labels)


def test_frame_built_from_arrays_gets_the_same_labels(frames, segmenter):
    [view] = frames[0].views
    camera = Camera(96, 64, view.camera.fx, view.camera.fy, view.camera.cx, view.camera.cy)
    frame = Frame(Scan(frames[0].scan.xyz), (View(view.rgb, camera, view.camera_from_lidar),))
    np.testing.assert_array_equal(segmenter.segment(frame).labels, segmenter.segment(frames[0]).labels)


def test_replaced_scan_is_the_one_that_is_segmented(frames, segmenter):
    scan = Scan(frames[0].scan.xyz[::2].copy())
    frame = dataclasses.replace(frames[0], scan=scan)
    assert frame.scan is scan
    assert len(segmenter.segment(frame).labels) == len(scan.xyz)


def test_inflow_labels_a_frame_without_views(frames, segmenter):
    scan = frames[0].scan
    inflow = PointClasses(np.full(len(scan.xyz), 50, np.uint32), {"building": [50]})
    assert set(segmenter.segment(Frame(scan, inflow=inflow)).labels) == {3}


def test_invalid_input_raises_ugvseg_error(tmp_path):
    with pytest.raises(UgvsegError):
        open_log(tmp_path / "missing")
    with pytest.raises(UgvsegError):
        load_model(tmp_path)
    with pytest.raises(UgvsegError):
        Settings(image_ratio=2)
    with pytest.raises(UgvsegError):
        Camera(**CAMERA_FIELDS | {"fx": 0.0})
