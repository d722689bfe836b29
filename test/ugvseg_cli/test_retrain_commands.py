"""End-to-end tests of the labelling loop through the commands. The simulator's ground truth replaces the labeller."""

import dataclasses
import json

import numpy as np
import pytest
from support.labeller import label_disc
from support.models import build_conv_graph
from support.released import assert_released_keys
from typer.testing import CliRunner

from ugvseg.errors import UgvsegError
from ugvseg.frame import PointClasses
from ugvseg.logs import write_bag
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg_cli.dial import app

pytest.importorskip("torch")

from dial_node.retraining import camera, dataset
from ugvseg.training import experience_replay
from ugvseg.training.recipe import SourceSpec

RADIUS_M = 20
IDS_BY_NAME = {name.replace("sidewalk", "footpath"): ids for name, ids in Drive.ids_by_name.items()}
"""The points that the starter labels as sidewalk belong to the custom class `footpath`."""


@pytest.fixture(autouse=True)
def _reduce_training_size(monkeypatch):
    monkeypatch.setattr("dial_node.propose.write_round_report", lambda path, *_: path.write_text("map"))
    monkeypatch.setattr("ugvseg.training.batches.CROP_HEIGHT", 64)
    monkeypatch.setattr("ugvseg.training.batches.CROP_WIDTH", 128)
    monkeypatch.setattr("ugvseg.training.fit.CHECKPOINT_STEPS", 10)
    monkeypatch.setattr(camera, "CALIBRATION_IMAGE_COUNT", 1)
    monkeypatch.setattr(camera, "SIMULATED_SOURCE", SourceSpec(simulated=1, weight=0.05))
    monkeypatch.setattr(dataset, "TRAINING_SCAN_COUNT", 8)
    monkeypatch.setattr(dataset, "EVALUATION_SCAN_COUNT", 8)
    monkeypatch.setattr(dataset, "UNLABELLED_SCAN_COUNT", 3)
    monkeypatch.setattr(experience_replay, "FINE_TUNING_SCHEDULE", (200, 3e-3))
    monkeypatch.setattr(experience_replay, "INITIAL_TRAINING_SCHEDULE", (200, 5e-3))


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "drive"
    frames = Drive(24, beams=32, columns=512, width=320, height=128, speed_m_s=40).frames()
    write_bag(path, (dataclasses.replace(frame, truth=PointClasses(frame.truth.ids, IDS_BY_NAME)) for frame in frames))
    return path


@pytest.fixture
def project_directory(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def run_dial(project_directory):
    def run_command(*arguments, as_json=True):
        command = [*arguments, "--project", project_directory]
        if as_json:
            command.append("--json")
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if as_json else result.stdout

    return run_command


def label_first_round(run_dial, log_path, *propose_options):
    """Propose, export, label and import one disc. Return the JSON output of `propose`."""
    proposal = run_dial("propose", log_path, "--discs", 1, "--radius", RADIUS_M, *propose_options)
    [disc] = run_dial("export", "--class", "footpath,brown,drivable")["discs"]
    label_disc(disc["folder"], finished=True)
    with pytest.raises(UgvsegError, match="no labels yet"):
        run_dial("retrain")
    run_dial("import")
    return proposal


def test_retraining_resumes_and_promotes_a_model_that_the_next_round_uses(
    project_directory, run_dial, log_path, monkeypatch, caplog
):
    def raise_memory_error(*_):
        raise MemoryError

    models_directory = project_directory / "models"
    first_round = label_first_round(run_dial, log_path)
    with monkeypatch.context() as patch:
        patch.setattr(camera, "save_model", raise_memory_error)
        with pytest.raises(MemoryError):
            run_dial("retrain", "--steps", 40)
    assert not (models_directory / "current").exists()
    assert [path.name for path in models_directory.glob(".training-*/*")] == ["checkpoint.safetensors"]

    with caplog.at_level("INFO"):
        result = run_dial("retrain", "--steps", 40)
    assert "Resuming" in caplog.text
    assert_released_keys("dial retrain", result)
    assert (result["number"], result["new_classes"], result["discs"]) == (1, ["footpath"], ["r1d1"])
    for network in ("camera", "lidar"):
        assert result[network]["promoted"], result
        assert result[network]["before"]["footpath"] == 0
        assert result[network]["after"]["footpath"] > 40
    assert load_model(models_directory / "current").classes.names == (*load_model().classes.names, "footpath")
    assert sorted(path.name for path in models_directory.iterdir()) == ["000", "001", "current", "holdout"]

    second_round = run_dial("propose", log_path, "--discs", 1, "--radius", RADIUS_M)
    assert second_round["model_fingerprint"].startswith(load_model(models_directory / "001").fingerprint)
    centre_offset = np.subtract(first_round["discs"][0]["centre"], second_round["discs"][0]["centre"])
    assert np.linalg.norm(centre_offset) > 1.5 * RADIUS_M
    assert "Model 1" in run_dial("status", as_json=False)

    assert run_dial("rollback")["number"] == 0
    assert load_model(models_directory / "current").fingerprint == load_model().fingerprint


def test_without_cameras_only_the_lidar_network_is_trained_and_a_worse_candidate_is_rejected(
    project_directory, run_dial, log_path, monkeypatch
):
    label_first_round(run_dial, log_path, "--camera", "none")
    training_xy = []

    def record_training_points(frame, labels, *arguments):
        training_xy.append(frame.scan.xyz[labels > 0] @ frame.map_from_lidar[:2, :3].T + frame.map_from_lidar[:2, 3])
        return experience_replay.sample_labelled_examples(frame, labels, *arguments)

    monkeypatch.setattr("dial_node.retraining.lidar.sample_labelled_examples", record_training_points)
    result = run_dial("retrain")
    tiles = np.floor(np.concatenate(training_xy) / (RADIUS_M / 4))
    assert set((tiles @ (1, 2) % 5).tolist()) == {1, 2, 3, 4}, "tiles with x + 2y = 0 (mod 5) must be held out"
    assert "in a camera's view" in result["camera"]["objection"]
    assert (result["number"], result["lidar"]["promoted"], result["taught_by_camera"]) == (1, True, False)

    monkeypatch.setattr(experience_replay, "FINE_TUNING_SCHEDULE", (5, 1.0))  # Training diverges at this learning rate.
    assert "The model remains" in run_dial("retrain", as_json=False)
    assert (project_directory / "models" / "current").resolve().name == "001"


def test_third_party_camera_network_is_retained_and_a_lidar_network_is_added(
    tmp_path, project_directory, run_dial, log_path
):
    base_model = build_conv_graph().save_model(tmp_path / "base_model")
    label_first_round(run_dial, log_path, "--model", tmp_path / "base_model", "--entropy")
    result = run_dial("retrain")
    assert "only an ICNet" in result["camera"]["objection"]
    assert result["lidar"]["after"]["footpath"] > 40
    lidar_card = load_model(project_directory / "models" / "current").lidar.card
    assert lidar_card.classes == (*base_model.classes.names[1:], "footpath")
