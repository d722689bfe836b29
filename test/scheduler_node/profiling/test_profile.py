"""Profiles of the real pipeline, on a very small simulated drive."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.reports import find_external_links

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS
from scheduler_node.curve import STAGES, read_curve
from scheduler_node.fingerprints import RecordedFingerprints
from scheduler_node.hardware import Hardware
from scheduler_node.profiling import checkpoint, report, search
from scheduler_node.profiling.checkpoint import Checkpoint
from scheduler_node.profiling.profile import get_checkpoint_conditions, run_profile, sample_profile_frames
from ugvseg.errors import UgvsegError
from ugvseg.logs import LogOptions, write_kitti
from ugvseg.metrics import compute_confusion_matrix, compute_mean_iou
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive


@pytest.fixture(scope="module")
def segmenter():
    with Segmenter(load_model(), "cpu") as segmenter:
        yield segmenter


@pytest.fixture(scope="module")
def frames():
    return list(Drive(3, beams=16, columns=256, width=160, height=96).frames())


@pytest.fixture(autouse=True)
def small_search(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "FINAL_RUN_COUNT", 3)
    for module in search, report:
        monkeypatch.setattr(module, "COARSE_AXES", ((0.08, 0.5, 1.0), (0.2, 1.0), (1, 24), (1, 8), (10, 100)))
    monkeypatch.setattr("scheduler_node.profiling.profile.get_checkpoint_directory", lambda: tmp_path / "cache")


def test_points_have_the_miou_and_the_stages_of_whole_frames(segmenter, frames, tmp_path):
    curve = run_profile(segmenter, frames, tmp_path / "curve.yaml", budget_s=0)
    assert read_curve(tmp_path / "curve.yaml") == curve
    assert curve.accuracy_measure == "miou"
    assert curve.input_sizes.image_sizes == ((160, 96),)
    model = segmenter.model
    assert curve.model.fingerprints == RecordedFingerprints(
        model.fingerprint, None, model.calibration_fingerprint, segmenter.fingerprints.constants
    )
    classes = segmenter.classes
    for point in curve.points:
        assert point.stage_fractions["terrain"] > 0
        matrix = 0
        for frame in frames:
            labels = segmenter.segment(frame, point.settings).labels
            truth = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
            matrix += compute_confusion_matrix(truth[labels != 0], labels[labels != 0], classes)
        # A sweep reuses one diffusion for every max_iterations, which changes a few labels.
        assert point.accuracy == pytest.approx(compute_mean_iou(matrix, classes), abs=0.2)
    html = (tmp_path / "curve.html").read_text()
    assert html.count("data:image/png") == 4
    assert find_external_links(html) == []


def test_interrupted_profile_resumes_from_its_checkpoint(segmenter, frames, tmp_path, monkeypatch):
    unlabelled_frames = [replace(frame, truth=None) for frame in frames]
    original_sweep = segmenter.sweep_settings
    frame_names = []

    def interrupt_third_sweep(frame, candidates):
        frame_names.append(frame.name)
        if len(frame_names) == 3:
            raise KeyboardInterrupt
        return original_sweep(frame, candidates)

    monkeypatch.setattr(segmenter, "sweep_settings", interrupt_third_sweep)
    with pytest.raises(KeyboardInterrupt):
        run_profile(segmenter, unlabelled_frames, tmp_path / "curve.yaml", budget_s=0)
    assert not (tmp_path / "curve.yaml").exists()
    curve = run_profile(segmenter, unlabelled_frames, tmp_path / "curve.yaml", budget_s=0)
    assert frame_names == [frames[index].name for index in (0, 1, 2, 2, 0, 1, 2)]
    assert curve.accuracy_measure == "agreement"
    assert curve.points[-1].settings == MAX_SETTINGS
    assert curve.points[-1].accuracy == 100
    assert not list((tmp_path / "cache").rglob("*.npy"))


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("component", ["model", "lidar", "calibration", "constants"])
def test_checkpoint_depends_on_each_component_that_runs(segmenter, frames, component, surround):
    def get_conditions(fingerprints):
        stub = SimpleNamespace(fingerprints=fingerprints, surround=surround, description="cpu")
        return get_checkpoint_conditions(stub, Hardware("Orin", 12, "unknown"), frames)

    changed_fingerprints = replace(segmenter.fingerprints, **{component: "other"})
    is_invalidated = get_conditions(changed_fingerprints) != get_conditions(segmenter.fingerprints)
    assert is_invalidated == (surround or component != "lidar")


def test_checkpoint_is_ignored_after_a_stage_is_added(tmp_path, monkeypatch):
    def load_or_store(value):
        return Checkpoint(tmp_path, {"model": "a"}).load_or_compute({"step": "time"}, lambda: np.array(value))

    assert load_or_store(1) == 1
    assert load_or_store(2) == 1
    monkeypatch.setattr(checkpoint, "STAGES", (*STAGES, "example"))
    assert load_or_store(3) == 3


def test_frames_without_images_are_rejected(segmenter, frames, tmp_path):
    with pytest.raises(UgvsegError, match="camera's view"):
        run_profile(segmenter, [replace(frames[0], views=())], tmp_path / "curve.yaml", budget_s=0)


def test_surround_profile_scores_every_return_without_a_camera(frames, tmp_path):
    lidar_only_frames = [replace(frame, views=()) for frame in frames]
    model = load_model()
    with Segmenter(model, "cpu", surround=True) as segmenter:
        curve = run_profile(segmenter, lidar_only_frames, tmp_path / "curve.yaml", budget_s=0)
    assert curve.surround
    assert curve.model.fingerprints.lidar == model.lidar.fingerprint
    return_counts = [np.isfinite(frame.scan.xyz[:, 0]).sum() for frame in frames]
    assert curve.input_sizes.points_in_view == np.median(return_counts)
    assert {point.settings.image_ratio for point in curve.points} == {1}
    assert all(point.stage_fractions["surround"] > 0 for point in curve.points)


def test_frames_are_sampled_from_all_logs(frames, tmp_path):
    write_kitti(tmp_path / "a", frames)
    write_kitti(tmp_path / "b", frames[:2])
    sample = sample_profile_frames([tmp_path / "a", tmp_path / "b"], LogOptions(), 3)
    assert [frame.name for frame in sample] == ["000000", "000002", "000001"]
