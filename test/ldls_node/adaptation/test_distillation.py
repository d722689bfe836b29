from dataclasses import replace

import numpy as np
import pytest
from support.released import assert_released_keys, run_json_command

from ldls_node.pipeline import Segmenter
from ugvseg.errors import UgvsegError
from ugvseg.geometry.projection import compute_depth_ratio, project_to_image
from ugvseg.logs import write_kitti
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg.training.network_transfer import copy_camera

pytest.importorskip("torch")

from ldls_node.adaptation.distillation import compute_pseudo_labels

DRIVE_OPTIONS = {"beams": 16, "columns": 512, "speed_m_s": 200}


@pytest.fixture(autouse=True)
def _reduce_step_counts(monkeypatch):
    monkeypatch.setattr("ugvseg.training.experience_replay.INITIAL_TRAINING_SCHEDULE", (200, 5e-3))
    monkeypatch.setattr("ugvseg.training.experience_replay.FINE_TUNING_SCHEDULE", (300, 3e-3))


def get_true_labels(frame):
    return load_model().classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)


def predict_labels(model, frame):
    voxels = describe_scan(frame.scan, (0, 0, 1))
    return LidarRuntime(model).compute_logits(voxels.descriptors).argmax(1)[voxels.voxel_indices] + 1


def compute_recall(model, frames, class_name):
    label = model.classes.get_label(class_name)
    predictions = [predict_labels(model, frame)[get_true_labels(frame) == label] for frame in frames]
    return np.mean(np.concatenate(predictions) == label)


def compute_precision(labels, frame):
    return np.mean((labels == get_true_labels(frame))[labels > 0])


def run_train_lidar(tmp_path, frames, *arguments):
    write_kitti(tmp_path / "log", frames)
    output = run_json_command("model", "train-lidar", tmp_path / "log", "--out", tmp_path / "out", *arguments)
    assert_released_keys("model train-lidar", output)
    return output, load_model(tmp_path / "out")


def test_pseudo_labels_exclude_occluded_points_low_confidence_and_dark_images():
    frame = Drive(1, **DRIVE_OPTIONS).frame(0)
    (view,) = frame.views
    dark_frame = replace(frame, views=(replace(view, rgb=view.rgb // 100),))
    with Segmenter(load_model(), "cpu") as teacher:
        pseudo_labels = compute_pseudo_labels(teacher, frame)
        unfiltered = teacher.segment(frame)
        assert not compute_pseudo_labels(teacher, dark_frame).any()

    projection = project_to_image(frame.scan.xyz, view)
    occluded_indices = projection.index[compute_depth_ratio(projection, view) < 0.7]
    assert len(occluded_indices) > 0
    assert not pseudo_labels[occluded_indices].any()
    assert not pseudo_labels[unfiltered.confidence < 0.8].any()
    assert np.count_nonzero(pseudo_labels) > 0.4 * len(projection.index)
    assert compute_precision(pseudo_labels, frame) > compute_precision(unfiltered.labels, frame)


def test_unlabelled_log_trains_a_new_lidar_network(tmp_path):
    copy_camera(load_model(), tmp_path / "camera")
    frames = (replace(frame, truth=None) for frame in Drive(6, **DRIVE_OPTIONS).frames())
    output, model = run_train_lidar(tmp_path, frames, "--model", tmp_path / "camera")
    assert output["true_scans"] == 0
    assert output["camera_scans"] == 6
    assert model.fingerprint == load_model().fingerprint

    test_frame = Drive(1, 5, cameras=0, **DRIVE_OPTIONS).frame(0)
    is_correct = predict_labels(model, test_frame) == get_true_labels(test_frame)
    is_behind_camera = test_frame.scan.xyz[:, 0] < 0
    assert is_correct[is_behind_camera].mean() > 0.6


def test_replay_preserves_a_class_that_the_labels_lack(tmp_path):
    def remove_vehicle_labels(frame):
        ids = frame.truth.ids * ~np.isin(frame.truth.ids, Drive.ids_by_name["vehicle"])
        return replace(frame, truth=replace(frame.truth, ids=ids))

    frames = map(remove_vehicle_labels, Drive(4, cameras=0, **DRIVE_OPTIONS).frames())
    output, model = run_train_lidar(tmp_path, frames, "--camera", "none")
    assert output["true_scans"] == 4
    assert output["examples"]["vehicle"] == 0

    test_frames = list(Drive(4, 5, cameras=0, **DRIVE_OPTIONS).frames())
    initial_recall = compute_recall(load_model(), test_frames, "vehicle")
    assert initial_recall > 0.3
    assert compute_recall(model, test_frames, "vehicle") > 0.7 * initial_recall


def test_camera_labels_the_classes_that_the_ground_truth_does_not_name(tmp_path, monkeypatch):
    monkeypatch.setattr("ugvseg.training.experience_replay.FINE_TUNING_SCHEDULE", (1, 3e-3))
    frame = Drive(1, **DRIVE_OPTIONS).frame(0)
    ids_by_name = {"vegetation": Drive.ids_by_name["vegetation"], "asphalt": Drive.ids_by_name["road"]}
    output, _ = run_train_lidar(tmp_path, [replace(frame, truth=replace(frame.truth, ids_by_name=ids_by_name))])
    assert output["true_scans"] == 1
    assert output["examples"]["road"] > 100


def test_log_without_labels_or_camera_is_rejected(tmp_path):
    frames = (replace(frame, truth=None) for frame in Drive(1, **DRIVE_OPTIONS).frames())
    with pytest.raises(UgvsegError, match="fewer than two classes"):
        run_train_lidar(tmp_path, frames, "--camera", "none")
    assert not (tmp_path / "out").exists()
