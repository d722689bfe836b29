"""Files that release 0ed8356 wrote are read completely, and reading does not modify them."""

import json
import logging
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML
from support.released import RELEASE_DIRECTORY, read_expected_json, run_json_command

from scheduler_node.curve import encode_curve, read_curve
from ugvseg.training.recipe import load_recipe

EXPECTED_VALUES = read_expected_json("expected_values.json")


def load_curve_values(path):
    """The loaded curve, under the keys of its file. Update this function when the internal loader changes."""
    return to_jsonable_python(encode_curve(read_curve(path)))


def load_recipe_values(path):
    """The loaded recipe, under the keys of its file. Update this function when the internal loader changes."""
    return to_jsonable_python(load_recipe([path]))


def read_yaml_values(path):
    return YAML(typ="safe").load(Path(path))


def assert_contains(actual, expected, path=""):
    """Assert that `actual` equals `expected`, except that its mappings may have additional keys."""
    if isinstance(expected, dict) and expected:
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def read_all_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@contextmanager
def assert_files_unchanged(directory):
    """Assert that the block modifies and deletes no file under `directory`. It may add files."""
    before = read_all_files(directory)
    yield
    after = read_all_files(directory)
    assert [path for path, content in before.items() if after.get(path) != content] == []


def assert_imported_labels(output_directory, expected_name):
    paths = sorted(Path(output_directory).glob("*/labels/*.label"))
    labels = np.concatenate([np.fromfile(path, "<u4") for path in paths])
    with np.load(RELEASE_DIRECTORY / "expected_labels.npz") as expected:
        np.testing.assert_array_equal(labels, expected[expected_name])


def test_curve_loads_with_every_stored_value(release_copy):
    with assert_files_unchanged(release_copy):
        curve = load_curve_values(release_copy / "curve.yaml")
    expected = read_yaml_values("curve.yaml")
    del expected["version"]
    assert_contains(curve, expected)
    assert (curve["points"][0]["latency_ms"], curve["points"][0]["accuracy"]) == (0.761, 85.57)


def test_recipe_loads_with_every_stored_value(release_copy):
    with assert_files_unchanged(release_copy):
        recipe = load_recipe_values(release_copy / "recipe.yaml")
    expected = read_yaml_values("recipe.yaml")
    del expected["version"]
    for source in expected["sources"]:
        for key in ("images", "masks", "logs"):
            source[key] = [str(release_copy / path) for path in source[key]]
    assert_contains(recipe, expected)


@pytest.mark.parametrize("model_directory", ["model", "project/models/current"])
def test_model_export_preserves_cards_calibration_and_networks(release_copy, model_directory):
    with assert_files_unchanged(release_copy):
        run_json_command("model", "export", "--model", model_directory, "--out", "exported")
    for name in ("card.yaml", "calibration.yaml", "lidar.yaml"):
        assert_contains(read_yaml_values(f"exported/{name}"), read_yaml_values(f"{model_directory}/{name}"), name)
    for name in ("network.onnx", "lidar.onnx"):
        assert Path("exported", name).read_bytes() == Path(model_directory, name).read_bytes()


def test_project_status_reports_every_stored_value(release_copy):
    with assert_files_unchanged(release_copy):
        status = run_json_command("dial", "status", "--project", "project")
    assert_contains(status, EXPECTED_VALUES["status"])


def test_next_round_keeps_the_fingerprint_and_log_id_and_reads_released_scores(release_copy, caplog):
    [released_round] = EXPECTED_VALUES["status"]["rounds"]
    arguments = ["dial", "propose", "log", "--model", "model", "--discs", 1, "--radius", 8, "--voxel-m", 4]
    [score_path] = Path("project/scores").rglob("*.npz")
    released_scores = score_path.read_bytes()

    with assert_files_unchanged("project/rounds"), assert_files_unchanged("project/returned"):
        second_round = run_json_command(*arguments, "--project", "project")
    assert second_round["number"] == 2
    assert second_round["model_fingerprint"] == EXPECTED_VALUES["fingerprints"]["tiny"]
    for key in ("id", "recording", "map"):
        assert second_round["logs"][0][key] == released_round["logs"][0][key]

    # The cache key includes the log's path and modification times, so the released file is stored under today's key.
    [score_path] = Path("project/scores").rglob("*.npz")
    score_path.write_bytes(released_scores)
    for name in ("rounds", "export", "returned"):
        shutil.rmtree(Path("project", name))
    with assert_files_unchanged("project/scores"), caplog.at_level(logging.INFO):
        repeated_round = run_json_command(*arguments, "--project", "project")
    assert "4 of 4 scans" in caplog.text
    assert repeated_round["value"] == pytest.approx(released_round["value"])
    assert repeated_round["discs"][0]["scan"] == released_round["discs"][0]["scan"]


@pytest.mark.parametrize("delete_derived_file", [False, True])
def test_stored_import_yields_the_released_labels(release_copy, delete_derived_file):
    if delete_derived_file:
        Path("project/returned/r1d1/001/spread.npz").unlink()
    with assert_files_unchanged(release_copy):
        output = run_json_command("dial", "import", "--project", "project", "--out", "labels")
    assert_contains(output["imports"], [{"disc": "r1d1", "saved": False, "problem": None}])
    assert_imported_labels("labels", "first_import_labels")


def test_returned_disc_imports_with_the_released_labels(release_copy):
    with assert_files_unchanged("returned"), assert_files_unchanged("project/export"):
        output = run_json_command("dial", "import", "returned/r1d1", "--project", "project", "--out", "labels")
    assert_contains(output["imports"], [{"disc": "r1d1", "saved": True, "problem": None}])
    assert_contains(output["discs"], [EXPECTED_VALUES["second_import"]])
    assert_imported_labels("labels", "second_import_labels")


def test_export_leaves_an_exported_disc_unchanged(release_copy):
    with assert_files_unchanged(release_copy):
        output = run_json_command("dial", "export", "--project", "project", "--device", "cpu")
    assert_contains(output["discs"], EXPECTED_VALUES["status"]["discs"])


def test_deleted_disc_is_exported_again_with_the_same_points(release_copy):
    released_disc = Path("project/export/r1d1").rename("released_disc")
    run_json_command("dial", "export", "r1d1", "--project", "project", "--device", "cpu")
    new_disc = Path("project/export/r1d1")
    assert read_all_files(new_disc / "velodyne") == read_all_files(released_disc / "velodyne")
    np.testing.assert_allclose(np.loadtxt(new_disc / "poses.txt"), np.loadtxt(released_disc / "poses.txt"), atol=1e-6)
    new_manifest, released_manifest = (
        json.loads((disc / "manifest.json").read_text()) for disc in (new_disc, released_disc)
    )
    assert_contains(new_manifest, released_manifest | {"from_import": 1})


def test_rollback_selects_the_stored_parent_model(release_copy):
    with assert_files_unchanged("project/models/000"), assert_files_unchanged("project/models/001"):
        assert run_json_command("dial", "rollback", "--project", "project")["number"] == 0
    assert Path("project/models/current").resolve().name == "000"
