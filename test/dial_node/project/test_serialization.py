import re
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from support.released import RELEASE_DIRECTORY

from dial_node.project import schemas, serialization
from dial_node.project.annotation_store import read_exports
from dial_node.project.archives import read_json, write_json
from dial_node.project.class_store import read_custom_classes
from dial_node.project.directory import read_project
from dial_node.project.log_locations import find_log_path
from dial_node.project.model_store import read_model_history
from ugvseg.errors import UgvsegError
from ugvseg.files import read_yaml, write_yaml
from ugvseg.logs import LogOptions
from ugvseg.sensors.config import MAX_TRANSFORM_TIMEOUT_MS, CameraConfig

RELEASED_PROJECT = RELEASE_DIRECTORY / "project"


@pytest.mark.parametrize(
    ("file_name", "schema", "record_name"),
    [
        ("rounds/001/round.yaml", schemas.RoundV1, "round"),
        ("returned/r1d1/manifest.json", schemas.ManifestV1, "manifest"),
        ("returned/r1d1/001/import.json", schemas.ImportV1, "import_record"),
        ("models/000/version.yaml", schemas.ModelV1, "model_record"),
        ("models/001/version.yaml", schemas.ModelV1, "model_record"),
    ],
)
def test_released_file_is_identical_after_decoding_and_encoding(tmp_path, file_name, schema, record_name):
    path = RELEASED_PROJECT / file_name
    read_file, write_file = (read_json, write_json) if path.suffix == ".json" else (read_yaml, write_yaml)
    record = getattr(serialization, f"decode_{record_name}")(read_file(schema, path))
    write_file(getattr(serialization, f"encode_{record_name}")(record), tmp_path / path.name)
    assert (tmp_path / path.name).read_text() == path.read_text()


def test_released_log_is_read_with_the_maximum_transform_timeout():
    [log] = read_project(RELEASED_PROJECT).logs.values()
    assert log.options == LogOptions(transform_timeout_ms=MAX_TRANSFORM_TIMEOUT_MS)


def test_every_log_option_is_stored(tmp_path):
    camera = CameraConfig("front", "/image_raw", "/info", 12.5, Path("/mask.png"), True, "optical")
    options = LogOptions(
        points_topic="/points",
        cameras=(camera,),
        odometry_topic="/odometry",
        map_frame="world",
        poses=Path("/poses.txt"),
        label_field="label",
        truth_field="truth",
        label_names=Path("/names.json"),
        max_gap_ms=30,
        deskew=False,
        surround=True,
        base_frame="chassis",
        transform_timeout_ms=75,
    )
    for value in (options, camera):
        default_names = [field.name for field in fields(value) if getattr(value, field.name) == field.default]
        unstored_names = set(default_names) - {"read_truth"}  # Only `model adapt` sets it.
        assert not unstored_names, "add each new option to schemas.py, to serialization.py and to this test"
    [released_round] = read_project(RELEASED_PROJECT).rounds
    log = released_round.logs[0].model_copy(update={"options": options})
    expected_round = released_round.model_copy(update={"logs": (log,)})
    write_yaml(serialization.encode_round(expected_round), tmp_path / "round.yaml")
    assert serialization.decode_round(read_yaml(schemas.RoundV1, tmp_path / "round.yaml")) == expected_round


def read_all_records(directory):
    project = read_project(directory)
    assert read_exports(project)[0].imports
    read_model_history(project)
    read_custom_classes(project)
    find_log_path(project, project.rounds[0].logs[0])


@pytest.mark.parametrize(
    "file_name",
    [
        "project.yaml",
        "logs.yaml",
        "classes.yaml",
        "rounds/001/round.yaml",
        "returned/r1d1/manifest.json",
        "returned/r1d1/001/import.json",
        "models/001/version.yaml",
    ],
)
def test_newer_file_is_reported_for_its_version_and_not_its_keys(tmp_path, file_name):
    directory = shutil.copytree(RELEASED_PROJECT, tmp_path / "project", symlinks=True)
    (directory / file_name).write_text('{"version": 2, "new_key": 1}')
    with pytest.raises(UgvsegError, match=f"{re.escape(file_name)}: .*format version 2.*upgrade ugvseg$"):
        read_all_records(directory)
