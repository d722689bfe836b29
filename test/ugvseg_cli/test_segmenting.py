import json
import os
import re
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from ldls_node.batch.label_files import write_labels
from ldls_node.pipeline import Segmenter
from ldls_node.settings import Settings
from ugvseg.errors import UgvsegError
from ugvseg.frame import PointClasses
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.logs import LogOptions, open_log, write_bag, write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sensors.clouds import Cloud
from ugvseg.sim import Drive
from ugvseg_cli.main import app

NOT_REPLACED = "will not be replaced"


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu", "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("drive") / "log"
    write_kitti(path, Drive(2, 1).frames())
    return path


def test_segment_writes_the_pipelines_labels_as_files_and_as_a_bag(log_path, tmp_path):
    report = run_command("segment", log_path, "--out", tmp_path, "--bag", "--set", "num_knn=5")
    model = load_model()
    expected_classes = {str(label): name for label, name in enumerate(model.classes.names)}
    assert json.loads((tmp_path / "classes.json").read_text()) == expected_classes
    bag_frames = open_log(tmp_path / "bag", LogOptions(cameras=(), truth_field="label")).frames()
    all_labels = []
    for frame, bag_frame in zip(open_log(log_path).frames(), bag_frames, strict=True):
        expected = Segmenter(model, "cpu").segment(frame, Settings(num_knn=5)).labels
        np.testing.assert_array_equal(np.fromfile(tmp_path / "labels" / f"{frame.name}.label", "<u4"), expected)
        np.testing.assert_array_equal(bag_frame.truth.ids, expected)
        all_labels.extend(expected)
    assert (report["frames"], report["points"], report["labelled"]) == (
        2,
        len(all_labels),
        np.count_nonzero(all_labels),
    )


def test_segment_replaces_only_its_own_unmodified_files(log_path, tmp_path):
    truth = (log_path / "labels/000000.label").read_bytes()
    with pytest.raises(UgvsegError, match=NOT_REPLACED):
        run_command("segment", log_path, "--out", log_path)
    assert (log_path / "labels/000000.label").read_bytes() == truth

    first_report = run_command("segment", log_path, "--out", tmp_path)
    assert run_command("segment", log_path, "--out", tmp_path, "--lookup") == first_report
    edited_path = tmp_path / "labels/000001.label"
    edited_path.write_bytes(b"user data")
    os.utime(edited_path, (edited_path.stat().st_atime, edited_path.stat().st_mtime + 1))
    with pytest.raises(UgvsegError, match=NOT_REPLACED):
        run_command("segment", log_path, "--out", tmp_path)
    assert edited_path.read_bytes() == b"user data"


def test_segment_preserves_an_older_file_of_the_same_name_and_size(log_path, tmp_path):
    run_command("segment", log_path, "--out", tmp_path)
    user_file = tmp_path / "labels/000001.label"
    user_file.write_bytes(bytes(user_file.stat().st_size))
    os.utime(user_file, (1e9, 1e9))
    with pytest.raises(UgvsegError, match=rf"000001\.label .* {NOT_REPLACED}"):
        run_command("segment", log_path, "--out", tmp_path)
    assert not any(user_file.read_bytes())


def test_segment_preserves_a_file_modified_during_the_run_and_removes_its_temporary_files(log_path, tmp_path):
    run_command("segment", log_path, "--out", tmp_path)
    segmenter = Segmenter(load_model(), "cpu")
    user_file = tmp_path / "labels/000001.label"

    def modify_file_and_label(frame):
        user_file.write_bytes(b"user data")
        return segmenter.look_up_labels(frame)

    with pytest.raises(UgvsegError, match=NOT_REPLACED):
        write_labels(open_log(log_path), modify_file_and_label, segmenter.classes, tmp_path)
    assert user_file.read_bytes() == b"user data"
    assert {path.name for path in tmp_path.iterdir()} == {".segmented", "classes.json", "labels"}


def test_segment_rejects_a_file_as_its_output_directory(log_path):
    with pytest.raises(UgvsegError, match="is not a directory"):
        run_command("segment", log_path, "--out", log_path / "calib.txt")


def test_evaluate_prints_a_small_class_with_its_iou_and_point_count(log_path):
    report = run_command("evaluate", log_path, "--surround")
    output = CliRunner().invoke(app, ["evaluate", str(log_path), "--surround", "--device", "cpu"]).stdout
    for metrics in (report, report["outside"]):
        small_classes = {name for name, count in metrics["class_points"].items() if 0 < count < 500}
        assert metrics["small_class_iou"].keys() == small_classes
        assert not small_classes & metrics["iou"].keys()
        for name, iou in metrics["small_class_iou"].items():
            assert re.search(rf"{name}\W.*\b{metrics['class_points'][name]}\W+\({iou:.1f}\)", output)
    assert report["small_class_iou"]


def test_evaluate_scores_a_bag_like_its_sequence_and_the_models_own_labels_as_perfect(log_path, tmp_path):
    write_bag(tmp_path / "bag", open_log(log_path).frames())
    assert run_command("evaluate", tmp_path / "bag") == run_command("evaluate", log_path)
    segmenter = Segmenter(load_model(), "cpu")
    ids_by_name = {name: (label,) for label, name in enumerate(segmenter.classes.names) if label}
    predicted_frames = (
        replace(frame, truth=PointClasses(segmenter.segment(frame).labels, ids_by_name))
        for frame in open_log(log_path).frames()
    )
    write_bag(tmp_path / "predicted", predicted_frames)
    assert run_command("evaluate", tmp_path / "predicted")["miou"] == 100
    assert run_command("evaluate", tmp_path / "predicted", "--lookup")["miou"] < 100


def test_bench_reports_percentiles_by_stage(log_path):
    result = run_command("bench", log_path, "--frames", 3, "--set", "image_ratio=0.25", "--set", "sigma_m=0.5")
    assert result["frames"] == 3
    assert result["settings"]["image_ratio"] == 0.25
    assert 0 < result["stages_ms"]["network"]["p50"] < result["latency_ms"]["p50"] <= result["latency_ms"]["p95"]


def test_bench_includes_the_terrain_stage_in_the_frames_latency(log_path):
    result = run_command("bench", log_path, "--frames", 1, "--set", "image_ratio=0.25")
    stages_ms = {name: times["p50"] for name, times in result["stages_ms"].items()}
    assert stages_ms["terrain"] > 0.01
    # Each figure is rounded to 0.001 ms.
    assert result["latency_ms"]["p50"] == pytest.approx(sum(stages_ms.values()), abs=0.005)


@pytest.mark.parametrize(
    ("assignment", "message"), [("num_knn", "NAME=VALUE"), ("knn=3", "num_knn.*sigma_m"), ("num_knn=99", "1 to 24")]
)
def test_invalid_setting_is_rejected(log_path, assignment, message):
    with pytest.raises(UgvsegError, match=message):
        run_command("bench", log_path, "--set", assignment)


@pytest.mark.parametrize("write_log", [write_bag, write_kitti])
def test_surround_labels_a_log_without_a_camera_and_writes_each_points_source(write_log, tmp_path):
    log_path = tmp_path / "log"
    output_directory = tmp_path / "output"
    write_log(log_path, (replace(frame, views=()) for frame in Drive(2, beams=16, columns=400).frames()))
    with pytest.raises(UgvsegError, match="--surround, or --camera none"):
        run_command("segment", log_path, "--out", output_directory)
    report = run_command("segment", log_path, "--out", output_directory, "--surround", "--bag")
    source_counts = np.zeros(5, int)
    for frame, cloud in open_log(output_directory / "bag", LogOptions(cameras=())).read_frames_and_clouds():
        source = np.fromfile(output_directory / "sources" / f"{frame.name}.source", np.uint8)
        np.testing.assert_array_equal(Cloud(cloud).get_column("source").ravel(), source)
        np.testing.assert_array_equal(source != 0, compute_return_mask(frame.scan.xyz))
        source_counts += np.bincount(source, minlength=5)
    assert report["sources"] == {"camera": 0, "lidar": source_counts[2], "memory": source_counts[3], "given": 0}
    assert report["labelled"] == source_counts[1:].sum() > 0
    assert run_command("evaluate", log_path, "--surround")["outside"]["labelled_percent"] == 100
    assert run_command("bench", log_path, "--surround", "--frames", 2)["stages_ms"]["surround"]["p50"] > 0


def test_stale_source_files_are_deleted_but_user_files_are_preserved(log_path, tmp_path):
    fast_settings = "--set", "lidar_ratio=0.2", "--set", "max_iterations=10"
    assert run_command("segment", log_path, "--out", tmp_path, "--surround", *fast_settings)["sources"]["camera"]
    run_command("segment", log_path, "--out", tmp_path, "--lookup")
    assert not (tmp_path / "sources").exists()
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources/notes.txt").write_text("user data")
    with pytest.raises(UgvsegError, match=NOT_REPLACED):
        run_command("segment", log_path, "--out", tmp_path, "--surround")
    assert (tmp_path / "sources/notes.txt").read_text() == "user data"


def test_lookup_and_surround_are_mutually_exclusive(log_path):
    with pytest.raises(UgvsegError, match="omit one of them"):
        run_command("bench", log_path, "--surround", "--lookup")
