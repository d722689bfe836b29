"""The stored formats of a model and a recipe, and the stability of their fingerprints."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import ugvseg
from ugvseg.errors import UgvsegError
from ugvseg.networks.card import read_card, write_card
from ugvseg.networks.lidar_card import read_lidar_card, write_lidar_card
from ugvseg.networks.model import load_model, read_int8_calibration, write_int8_calibration
from ugvseg.training.recipe import read_recipe

# No optional key has its default, so a conversion that omits one changes the result.
FILES = {
    "site.onnx": "weights",
    "lidar.onnx": "lidar weights",
    "card.yaml": """
        version: 1
        name: forêt
        classes:
        - {name: trail, colour: [1, 2, 3], drivable: true, has_points: true}
        - {name: mud, colour: [4, 5, 6], drivable: false, has_points: true, ground: true}
        - {name: sky, colour: [7, 8, 9], drivable: false, has_points: false}
        provenance: Site "A"
        licence: MIT
        network: site.onnx
        input: pixels
        channel_order: bgr
        mean: [0, 0.5, 1.0e-7]
        std: [1, 2, 3]
        size_multiple: 16
        output: scores
        output_kind: probabilities
        dropout: {rate: 0.25, features: f, weight: w, bias: b}
    """,
    "calibration.yaml": """
        version: 1
        network_sha256: 9a129038d9a00aed0cf6a7ea059ca50a813449061ab87848cf1a13eafdf33b2c
        float_layers: [second]
        ranges: {second: [-1.0e-7, 6], first: [0, 1.5]}
    """,
    "lidar.yaml": "{version: 1, classes: [trail, mud, sky], dropout: 0.3, provenance: Site B, licence: CC0}",
    "recipe.yaml": "{version: 1, classes: [{name: trail, colour: [1, 2, 3]}], sources: [{logs: [drive], weight: 2}]}",
}
# Computed for FILES by the last release that hashed a dump of the run-time classes.
CAMERA_FINGERPRINT = "615efdbdc3bf79de"
UNCALIBRATED_FINGERPRINT = "bf783f9e8523b979"
CALIBRATION_FINGERPRINT = "ccc712c7ac402eeb"
LIDAR_FINGERPRINT = "647a825348563f6c"


@pytest.fixture
def directory(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_text(content, "utf-8")
    return tmp_path


def test_fingerprints_equal_the_released_values(directory):
    model = load_model(directory)
    assert model.fingerprint == CAMERA_FINGERPRINT
    assert model.calibration_fingerprint == CALIBRATION_FINGERPRINT
    assert model.lidar.fingerprint == LIDAR_FINGERPRINT

    uncalibrated = replace(model, calibration=None)
    assert uncalibrated.fingerprint == UNCALIBRATED_FINGERPRINT
    assert uncalibrated.calibration_fingerprint is None


def test_an_optional_field_on_every_class_changes_no_fingerprint(directory):
    """Adds the field to the source of each run-time class and schema, in a copy of the package."""
    package = directory / "modified" / "ugvseg"
    shutil.copytree(Path(ugvseg.__file__).parent, package, ignore=shutil.ignore_patterns("starter", "__pycache__"))
    for path in package.rglob("*.py"):
        source = path.read_text("utf-8")
        path.write_text(re.sub(r"(?m)^class \w+\(Record\):\n", r"\g<0>    added_field: int = 7\n", source), "utf-8")
    script = """if True:
        from pathlib import Path
        from ugvseg.networks.model import load_model
        from ugvseg.training.recipe import read_recipe

        directory = Path.cwd().parent
        model = load_model(directory)
        recipe = read_recipe(directory / "recipe.yaml")
        records = model.card, model.card.dropout, *model.classes, model.calibration, model.lidar.card, *recipe.sources
        assert all(record.added_field == 7 for record in records)
        print(model.fingerprint, model.calibration_fingerprint, model.lidar.fingerprint, recipe.fingerprint)
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=package.parent, text=True)
    recipe_fingerprint = read_recipe(directory / "recipe.yaml").fingerprint
    assert output.split() == [CAMERA_FINGERPRINT, CALIBRATION_FINGERPRINT, LIDAR_FINGERPRINT, recipe_fingerprint]


@pytest.mark.parametrize(
    ("name", "read_file", "write_file"),
    [
        ("card.yaml", read_card, write_card),
        ("calibration.yaml", read_int8_calibration, write_int8_calibration),
        ("lidar.yaml", read_lidar_card, write_lidar_card),
    ],
)
def test_a_round_trip_preserves_every_key(directory, name, read_file, write_file):
    write_file(read_file(directory / name), directory / "copy.yaml")
    yaml = YAML(typ="safe")
    assert yaml.load(directory / "copy.yaml") == yaml.load(FILES[name])


@pytest.mark.parametrize(
    ("name", "read_file"),
    [
        ("card.yaml", read_card),
        ("calibration.yaml", read_int8_calibration),
        ("lidar.yaml", read_lidar_card),
        ("recipe.yaml", read_recipe),
    ],
)
def test_a_newer_version_is_reported_instead_of_its_unknown_keys(tmp_path, name, read_file):
    (tmp_path / name).write_text("{version: 9, new_key: 1}")
    with pytest.raises(UgvsegError, match=rf"{name}: the file has format version 9, .* version \d; upgrade ugvseg$"):
        read_file(tmp_path / name)


def test_an_invalid_class_table_is_reported_with_its_file_and_key(directory):
    (directory / "card.yaml").write_text(FILES["card.yaml"].replace("mud", "Trail"), "utf-8")
    with pytest.raises(UgvsegError, match=r"card\.yaml: classes: class names must be unique .*: trail$"):
        load_model(directory)


def test_the_recipe_fingerprint_depends_on_classes_and_sources(directory):
    path = directory / "recipe.yaml"
    fingerprints = {read_recipe(path).fingerprint}
    for old, new in [("trail", "road"), ("drive", "other_drive"), ("weight: 2", "weight: 3"), ("weight", "scale")]:
        path.write_text(FILES["recipe.yaml"].replace(old, new))
        fingerprints.add(read_recipe(path).fingerprint)
    assert len(fingerprints) == 5
