import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.released import run_json_command

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.logs import write_kitti
from ugvseg.sim import Drive, solids
from ugvseg.training.class_mapping import map_classes

IDS_BY_NAME = {
    "grass": [solids.TERRAIN],
    "paved": [solids.ROAD, solids.MARKING, solids.SIDEWALK],
    "vegetation": [solids.FOLIAGE, solids.TRUNK],
    "obstacle": [solids.BUILDING, solids.FENCE, solids.POLE, solids.SIGN, solids.CAR, solids.TRUCK, solids.PERSON],
}


def create_classes(ground=(), solid=()):
    return ClassTable(
        tuple(SemanticClass(name=name, colour=(0, 0, 0), drivable=name in ground) for name in (*ground, *solid))
    )


def map_class_names(classes, overlap):
    source_classes = create_classes(["road"], ["vegetation", "building", "person"])
    target_rows = map_classes(source_classes, range(4), classes, np.array(overlap, float))
    return target_rows and [classes.names[row + 1] for row in target_rows.values()]


def test_solid_class_never_maps_to_ground_and_an_unseen_class_follows_similar_classes():
    classes = create_classes(["grass", "dirt"], ["vegetation", "obstacle"])
    overlap = [[1, 5, 9, 0], [0, 0, 500, 900], [9, 0, 1, 2], [0, 0, 0, 0]]
    assert map_class_names(classes, overlap) == ["dirt", "vegetation", "obstacle", "obstacle"]


def test_ground_maps_to_a_new_class_if_no_class_is_marked_as_ground():
    classes = create_classes(solid=["vegetation", "mud"])
    assert map_class_names(classes, [[9, 1], [9, 0], [0, 0], [0, 0]]) == ["mud", *3 * ["vegetation"]]


@pytest.mark.parametrize("classes", [create_classes(["road", "mud"]), create_classes(solid=["vegetation", "person"])])
def test_classes_without_ground_or_without_solids_have_no_mapping(classes):
    assert map_class_names(classes, np.ones((4, 2))) is None


def write_recipe(directory, drive):
    for name, image in (("images", drive.frame(0).views[0].rgb), ("masks", drive.render_mask(0))):
        (directory / name).mkdir()
        Image.fromarray(image).save(directory / name / "0.png")
    classes = [{"name": name, "colour": [0, 0, 0], "drivable": name in ("grass", "paved")} for name in IDS_BY_NAME]
    source = {"images": ["images"], "masks": ["masks"], "ids": IDS_BY_NAME}
    (directory / "recipe.yaml").write_text(json.dumps({"classes": classes, "sources": [source]}))
    return directory / "recipe.yaml"


def test_surround_labels_the_users_classes_after_train_and_after_train_lidar(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("ugvseg.training.batches.CROP_HEIGHT", 64)
    monkeypatch.setattr("ugvseg.training.batches.CROP_WIDTH", 128)
    monkeypatch.setattr("ugvseg.training.train.INT8_CALIBRATION_IMAGE_COUNT", 0)
    monkeypatch.setattr("ugvseg.training.class_mapping.OVERLAP_IMAGE_COUNT", 1)
    monkeypatch.setattr("ugvseg.training.experience_replay.FINE_TUNING_SCHEDULE", (150, 3e-3))
    monkeypatch.setattr("ugvseg.training.class_merging.SCAN_COUNT", 2)
    drive = Drive(2, 3, columns=512, speed_m_s=300)
    frames = [replace(frame, truth=replace(frame.truth, ids_by_name=IDS_BY_NAME)) for frame in drive.frames()]
    write_kitti(tmp_path / "training", frames[:1])
    write_kitti(tmp_path / "test", frames[1:])
    is_behind_camera = frames[1].scan.xyz[:, 0] < -1

    def compute_min_recall(model_directory):
        output_directory = model_directory.with_suffix(".labels")
        arguments = "--model", model_directory, "--out", output_directory, "--set", "image_ratio=0.2"
        run_json_command("segment", tmp_path / "test", "--surround", *arguments)
        labels = np.fromfile(output_directory / "labels/000000.label", np.uint32)
        recalls = [
            np.mean(labels[is_behind_camera & np.isin(frames[1].truth.ids, ids)] == label)
            for label, ids in enumerate(IDS_BY_NAME.values(), 1)
        ]
        return min(recalls)

    recipe_path = write_recipe(tmp_path, drive)
    run_json_command("model", "train", recipe_path, "--out", tmp_path / "camera", "--steps", 1, "--batch-size", 2)
    assert compute_min_recall(tmp_path / "camera") > 0.3
    arguments = "--model", tmp_path / "camera", "--out", tmp_path / "lidar"
    run_json_command("model", "train-lidar", tmp_path / "training", *arguments)
    assert compute_min_recall(tmp_path / "lidar") > 0.5
