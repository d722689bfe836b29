import json
import shutil
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.labeller import label_disc, read_class_ids, read_exported_scans, set_labels
from support.labelling_scene import add_round, generate_scene_frames, write_scene_log

from dial_node.labelling import log_resolver, point_labeler
from dial_node.labelling.classes import add_classes, build_class_table
from dial_node.labelling.exporting import export_discs
from dial_node.labelling.importing import import_labels
from dial_node.labelling.log_resolver import relocate_logs
from dial_node.project.directory import lock_project, read_project
from ldls_node.pipeline import Segmenter
from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log, write_bag, write_kitti
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

UTM_ORIGIN = (456_000, 5_430_000, 300)


def read_displayed_points(export_directory):
    """Yield each file's points in the tile at the origin, computed in float32 as point_labeler's reader does."""
    settings_lines = (export_directory / "settings.cfg").read_text().splitlines()
    settings = dict(line.split(": ") for line in settings_lines)
    assert settings["add car points"] == "true"
    calibration_text = (export_directory / "calib.txt").read_text()
    assert calibration_text.strip() == "Tr: 1 0 0 0 0 1 0 0 0 0 1 0"
    pose_lines = (export_directory / "poses.txt").read_text().splitlines()
    poses = np.array([line.split(" ") for line in pose_lines], np.float32)
    scan_paths = sorted((export_directory / "velodyne").iterdir())
    assert len(scan_paths) == len(poses) < int(settings["max scans"])
    for path, pose in zip(scan_paths, poses.reshape(-1, 3, 4), strict=True):
        points = np.fromfile(path, np.float32).reshape(-1, 4)
        assert 0 < len(points) == (export_directory / "labels" / f"{path.stem}.label").stat().st_size / 4
        assert 0 <= points[:, 3].min() <= points[:, 3].max() <= 1
        disc_xyz = points[:, :3] @ pose[:, :3].T + pose[:, 3]
        range_m = np.linalg.norm(points[:, :3], axis=1)
        is_in_range = (range_m >= float(settings["min range"])) & (range_m <= float(settings["max range"]))
        is_in_tile = (abs(disc_xyz[:, :2]) < float(settings["tile size"]) / 2).all(axis=1)
        yield disc_xyz[is_in_range & is_in_tile]


def read_scan_indices(export_directory):
    return [file["scan"] for file in json.loads((export_directory / "manifest.json").read_text())["files"]]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.usefixtures("stub_segmenters")
@pytest.mark.parametrize(("shape", "write_log"), [("disc", write_bag), ("square", write_kitti), ("scan", write_kitti)])
def test_point_labeler_displays_exactly_the_points_in_the_disc_with_utm_poses(tmp_path, shape, write_log):
    log_path = write_scene_log(tmp_path / "log", write_log, origin=UTM_ORIGIN)
    [export] = export_discs(add_round(tmp_path / "project", [log_path], shape=shape))
    assert read_scan_indices(export.directory) == ([3] if shape == "scan" else [0, 1, 2, 3, 9, 10, 11])
    exported_scans = read_exported_scans(export.directory)
    for displayed_xyz, (_, frame, indices) in zip(read_displayed_points(export.directory), exported_scans, strict=True):
        pose = frame.map_from_lidar
        disc_xyz = frame.scan.xyz @ pose[:3, :3].T + pose[:3, 3] - UTM_ORIGIN - (3, 0, 1.5)
        distance_m = {"disc": np.hypot(*disc_xyz.T[:2]), "square": abs(disc_xyz[:, :2]).max(axis=1), "scan": 0}[shape]
        assert indices.tolist() == np.flatnonzero((distance_m <= 4) & (frame.truth.ids > 0)).tolist()
        # Storing the UTM position in float32 would give errors of up to 0.25 m.
        assert displayed_xyz == pytest.approx(disc_xyz[indices], abs=1e-4)


def test_initial_labels_are_surround_labels_and_the_images_form_one_mosaic(tmp_path):
    write_bag(tmp_path / "log", Drive(3, beams=16, columns=128, width=64, height=32, cameras=2).frames())
    [export] = export_discs(
        add_round(tmp_path / "project", [tmp_path / "log"], 0, shape="scan", cameras=None), device="cpu"
    )
    with open_log(tmp_path / "log") as log, Segmenter(load_model(), "cpu", surround=True) as segmenter:
        expected_names = np.array(segmenter.classes.names)[segmenter.segment(next(log.frames())).labels]
    class_ids = read_class_ids(export.directory)
    actual_ids = np.fromfile(export.directory / "labels" / "000000.label", "<u4")
    assert actual_ids.tolist() == [class_ids[name] for name in expected_names]
    assert "sky" not in class_ids
    assert cv2.imread(str(export.directory / "image_2" / "000000.jpg")).shape == (32, 128, 3)


def test_scans_are_split_and_subsampled_to_the_limits_of_point_labeler(project_directory, monkeypatch):
    monkeypatch.setattr(point_labeler, "MAX_POINTS", 100)
    monkeypatch.setattr(point_labeler, "MAX_SCANS", 25)
    [export] = export_discs(project_directory, spacing_m=0)
    scan_indices = set(read_scan_indices(export.directory))
    assert {0, 3, 11} <= scan_indices
    assert len(scan_indices) <= 5
    centre_parts = [indices for _, frame, indices in read_exported_scans(export.directory) if frame.name == "000003"]
    assert [len(indices) <= 100 for indices in centre_parts] == [True, True]
    assert len(np.union1d(*centre_parts)) == sum(map(len, centre_parts)) > 100


@pytest.mark.usefixtures("stub_segmenters")
def test_rotation_without_translation_selects_a_keyframe(tmp_path):
    frames = list(generate_scene_frames([0] * 6))
    rotated_pose = frames[0].map_from_lidar @ [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    write_kitti(tmp_path / "log", frames[:2] + [replace(frame, map_from_lidar=rotated_pose) for frame in frames[2:]])
    [export] = export_discs(add_round(tmp_path / "project", [tmp_path / "log"], 0))
    assert read_scan_indices(export.directory) == [0, 2, 5]


def test_log_added_to_the_map_by_a_later_round_is_exported(project_directory, tmp_path):
    other_log = write_scene_log(tmp_path / "other", write_bag, x_positions=(2, 4), start_time_s=9)
    add_round(project_directory, [other_log], scan_index=1)
    first, second = export_discs(project_directory)
    assert len({file.log_id for file in first.manifest.files}) == len(second.manifest.logs) == 2
    assert len(list(read_displayed_points(first.directory))) == 9


def test_repeated_export_does_not_modify_the_directory(project_directory, export_directory):
    label_disc(export_directory, fraction=0.5)
    expected_files = read_files(export_directory)
    export_discs(project_directory, spacing_m=2)
    export_discs(project_directory, ["R1D1"])
    assert read_files(export_directory) == expected_files


def test_missing_directory_is_restored_with_imported_labels_only_if_named(project_directory, export_directory):
    label_disc(export_directory, fraction=0.5)
    import_labels(project_directory)
    original_files = read_files(export_directory)
    shutil.rmtree(export_directory)
    assert not export_discs(project_directory)[0].directory.exists()
    export_discs(project_directory, ["r1d1"])
    restored_files = read_files(export_directory)
    assert restored_files.keys() == original_files.keys()
    assert [path.name for path in original_files if restored_files[path] != original_files[path]] == ["manifest.json"]
    assert import_labels(project_directory)[0].record is None


def test_export_name_of_a_deleted_round_is_not_reused(project_directory, export_directory, tmp_path):
    label_disc(export_directory)
    expected_files = read_files(export_directory)
    shutil.rmtree(project_directory / "rounds" / "001")
    add_round(project_directory, [tmp_path / "log"], scan_index=10)
    assert [export.name for export in export_discs(project_directory)] == ["r1d1-2"]
    assert read_files(export_directory) == expected_files
    assert [result.record is not None for result in import_labels(project_directory)] == [True, False]


def test_moved_logs_are_resolved(project_directory, tmp_path):
    (tmp_path / "moved").mkdir()
    project_directory = project_directory.rename(tmp_path / "moved" / "project")
    log_path = (tmp_path / "log").rename(tmp_path / "moved" / "log")
    shutil.rmtree(export_discs(project_directory)[0].directory)
    log_path = log_path.rename(tmp_path / "renamed_log")
    with pytest.raises(UgvsegError, match=r"no longer exists.*--log"):
        export_discs(project_directory, ["r1d1"])
    with pytest.raises(UgvsegError, match="is not a log of"):
        relocate_logs(project_directory, [write_scene_log(tmp_path / "unrelated", start_time_s=7)])
    relocate_logs(project_directory, [log_path])
    assert export_discs(project_directory, ["r1d1"])[0].directory.exists()


def test_modified_log_is_rejected_without_partial_output(project_directory, tmp_path):
    for path in (tmp_path / "log").glob("*/000009.*"):
        bytes_per_point = 16 if path.suffix == ".bin" else 4
        path.write_bytes(path.read_bytes()[: 100 * bytes_per_point])
    with pytest.raises(UgvsegError, match="wrong points"):
        export_discs(project_directory)
    assert not list(project_directory.glob("export/*"))


def test_failed_export_releases_the_segmenter_the_log_and_the_lock(project_directory, stub_segmenters, monkeypatch):
    open_logs = []

    @contextmanager
    def open_tracked_log(path, options):
        open_logs.append(path)
        try:
            with open_log(path, options) as log:
                yield log
        finally:
            open_logs.remove(path)

    def raise_disk_full(*_):
        assert open_logs
        raise OSError("No space left on device")

    monkeypatch.setattr(log_resolver, "open_log", open_tracked_log)
    monkeypatch.setattr(point_labeler.DirectoryWriter, "write_scan", raise_disk_full)
    # The traceback in `error_info` references the generators, so garbage collection cannot close the log.
    with pytest.raises(OSError, match="No space") as error_info:
        export_discs(project_directory)
    assert error_info.tb is not None
    assert not open_logs
    assert [segmenter.is_closed for segmenter in stub_segmenters] == [True]
    assert not list(project_directory.glob("export/*"))
    with lock_project(project_directory):
        pass


def test_custom_classes_are_added_to_existing_exports_and_preserve_comments(project_directory, export_directory):
    classes_path = project_directory / "classes.yaml"
    classes_path.write_bytes(b"\xef\xbb\xbfclasses:\r\n- name: Mud  # after rain\r\n  colour: [1, 2, 3]\r\n")
    add_classes(project_directory, ["trail, #d2b48c, drivable", "mud,ground", "<b> & co"])
    assert "# after rain" in classes_path.read_text()
    classes = {
        entry.name.casefold(): entry for entry in build_class_table(read_project(project_directory), load_model())
    }
    mud = classes["mud"]
    trail = classes["trail"]
    assert (mud.colour, mud.drivable, mud.ground) == ((1, 2, 3), False, True)
    assert (trail.colour, trail.drivable) == ((210, 180, 140), True)
    export_discs(project_directory)
    class_ids = read_class_ids(export_directory)
    assert {"mud", "trail", "<b> & co"} <= class_ids.keys()
    set_labels(export_directory, slice(None), class_ids["mud"])
    assert list(import_labels(project_directory)[0].record.label_counts.changed) == ["mud"]


def test_ground_flag_overrides_drivable(project_directory):
    (project_directory / "classes.yaml").write_text("classes:\n# - {name: sand}\n")
    add_classes(project_directory, ["mud,drivable"])
    add_classes(project_directory, ["mud,ground", "terrain,ground"])
    classes = build_class_table(read_project(project_directory), load_model())
    labels = [classes.get_label("mud"), classes.get_label("terrain")]
    assert classes.drivable[labels].tolist() == [False, False]
    assert classes.on_ground[labels].tolist() == [True, True]


@pytest.mark.parametrize("definition", ["", "unlabeled", "mud,drivabel", "mud,1,2,3", "a\x1bb"])
def test_invalid_class_definition_is_rejected(project_directory, definition):
    with pytest.raises(UgvsegError, match=r"NAME\[,COLOUR\]"):
        add_classes(project_directory, [definition])
    assert not (project_directory / "classes.yaml").exists()
