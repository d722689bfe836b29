import dataclasses
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from support import scenes
from support.released import assert_released_keys, run_json_command

from ugvseg.errors import UgvsegError
from ugvseg.logs import write_kitti
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive
from ugvseg.training.recipe import load_recipe
from ugvseg.training.sources import open_source, project_labels

pytest.importorskip("torch")

from ugvseg.training.fit import Schedule
from ugvseg.training.train import compute_run_fingerprint, train_model


@pytest.fixture
def data_directory(tmp_path):
    """One image: its left half is brown with id 1, and its right half green with id 2. The mask is a palette PNG."""
    ids = np.repeat([[1, 2]], 96, axis=0).repeat(64, axis=1).astype(np.uint8)
    colours = np.uint8([[0, 0, 0], [110, 70, 30], [30, 150, 40]])
    mask = Image.fromarray(ids).convert("P")
    mask.putpalette([0, 0, 0, 200, 0, 0, 0, 0, 200])
    for name, image in (("images", Image.fromarray(colours[ids])), ("masks", mask)):
        (tmp_path / name).mkdir()
        image.save(tmp_path / name / "a.png")
    return tmp_path


@pytest.fixture
def _small_crops(monkeypatch):
    monkeypatch.setattr("ugvseg.training.batches.CROP_HEIGHT", 64)
    monkeypatch.setattr("ugvseg.training.batches.CROP_WIDTH", 128)


def open_first_source(data_path, tmp_path):
    return open_source(load_recipe([data_path]).sources[0], load_model().classes, tmp_path / "scratch")


@pytest.mark.usefixtures("_small_crops")
def test_interrupted_run_resumes_exactly_and_learns_a_new_class(data_directory, monkeypatch):
    monkeypatch.setattr("ugvseg.training.fit.CHECKPOINT_STEPS", 4)
    monkeypatch.setattr("ugvseg.training.train.INT8_CALIBRATION_IMAGE_COUNT", 0)
    classes = [{"name": "mud", "colour": [90, 60, 20]}, {"name": "vegetation", "colour": [0, 200, 0]}]
    recipe_path = data_directory / "recipe.yaml"
    recipe_path.write_text(json.dumps({"classes": classes, "sources": [{"images": ["images"], "masks": ["masks"]}]}))
    arguments = load_recipe([recipe_path]), load_model(), Schedule(48, 4, 1e-2), data_directory / "out"

    interrupted_losses = dict(itertools.islice(train_model(*arguments), 7))
    resumed_losses = dict(train_model(*arguments))
    assert min(resumed_losses) == 5
    for step in (5, 6, 7):
        assert resumed_losses[step] == pytest.approx(interrupted_losses[step], rel=1e-4)

    model = load_model(data_directory / "out")
    image = np.asarray(Image.open(data_directory / "images/a.png"))
    predicted_rows = CpuNetwork(model).compute_logits([image], 1.0)[0].argmax(2)
    assert np.mean(predicted_rows[:, :6] == 0) > 0.8
    assert np.mean(predicted_rows[:, -6:] == 1) > 0.8
    assert model.lidar.card.classes == ("mud", "vegetation")
    assert model.card.licence == load_model().card.licence
    with pytest.raises(UgvsegError, match="already contains a model"):
        next(train_model(*arguments))


def test_run_fingerprint_covers_exactly_the_inputs_that_affect_the_weights(data_directory):
    recipe = load_recipe([data_directory])
    model = load_model()
    schedule = Schedule(10)
    original = compute_run_fingerprint(recipe, model, schedule)
    assert compute_run_fingerprint(recipe.model_copy(update={"name": "renamed"}), model, schedule) == original
    assert compute_run_fingerprint(load_recipe([data_directory, data_directory]), model, schedule) != original
    assert compute_run_fingerprint(recipe, data_directory / "resnet18.safetensors", schedule) != original
    for name, value in dataclasses.asdict(schedule).items():
        changed_schedule = dataclasses.replace(schedule, **{name: value + 1})
        assert compute_run_fingerprint(recipe, model, changed_schedule) != original, name


def test_projected_labels_match_the_ground_truth_mask(tmp_path):
    drive = Drive(1, 4)
    write_kitti(tmp_path / "log", drive.frames())
    actual = open_first_source(tmp_path / "log", tmp_path).samples[0]().ids
    expected = load_model().classes.map_ids_to_labels(drive.render_mask(0), drive.ids_by_name)
    assert np.count_nonzero(actual) > 5000
    assert np.mean((actual == expected)[actual > 0]) > 0.98


def test_occluded_point_is_not_projected():
    frame = scenes.create_uniform_image_frame([[5, 0, 0], [20, 0.1, 0]], 0)
    assert np.unique(project_labels(frame.scan.xyz, np.array([1, 2]), frame.views[0])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "no mask"),
        (np.zeros((96, 128, 3), np.uint8), "one id from 0 to 255 for each pixel"),
        (np.zeros((9, 12), np.uint8), r"has shape \(9, 12\)"),
        (np.full((96, 128), 26, np.uint8), "contains id 26"),
        (np.zeros((96, 128), np.uint8), "no pixel has a class"),
    ],
)
def test_invalid_mask_is_rejected_with_the_cause(data_directory, mask, message):
    mask_path = data_directory / "masks/a.png"
    mask_path.unlink()
    if mask is not None:
        Image.fromarray(mask).save(mask_path)
    with pytest.raises(UgvsegError, match=message):
        open_first_source(data_directory, data_directory)


@pytest.mark.parametrize(
    "corrupt_png",
    [lambda png: b"", lambda png: png[:-40], lambda png: png[:11] + b"\5" + png[12:]],
    ids=["empty", "truncated", "invalid header"],
)
def test_corrupt_mask_is_rejected_with_its_path(data_directory, corrupt_png):
    mask_path = data_directory / "masks/a.png"
    mask_path.write_bytes(corrupt_png(mask_path.read_bytes()))
    with pytest.raises(UgvsegError, match=r"cannot read the mask .*a\.png"):
        open_first_source(data_directory, data_directory)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{images: images, masks: [masks]}", r"images: Input should be a list, [^;]*$"),
        ("{images: [~no-such-user/images], masks: [masks]}", "no directory .*~no-such-user"),
    ],
)
def test_invalid_recipe_is_rejected_with_the_cause(data_directory, source, message):
    recipe_path = data_directory / "recipe.yaml"
    recipe_path.write_text(f"sources: [{source}]")
    with pytest.raises(UgvsegError, match=message):
        open_first_source(recipe_path, data_directory)


@pytest.mark.parametrize(("name", "message"), [("out", "is not a directory"), ("out/network.onnx", "already contains")])
def test_existing_output_file_is_rejected_before_training(data_directory, name, message):
    existing_path = data_directory / name
    existing_path.parent.mkdir(exist_ok=True)
    existing_path.write_text("user data")
    with pytest.raises(UgvsegError, match=message):
        next(train_model(load_recipe([data_directory]), load_model(), Schedule(2, 1), data_directory / "out"))


@pytest.mark.usefixtures("_small_crops")
def test_command_completes_a_run_interrupted_during_int8_calibration(data_directory, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("ugvseg.training.train.INT8_CALIBRATION_IMAGE_COUNT", 1)
    output_directory = data_directory / "out"
    with monkeypatch.context() as patch:
        patch.setattr("ugvseg.networks.camera.export.calibrate_int8", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            list(train_model(load_recipe([data_directory]), load_model(), Schedule(1, 2, 5e-4), output_directory))

    monkeypatch.setattr("ugvseg.training.fit.compute_loss", lambda *_: pytest.fail("a completed step was repeated"))
    output = run_json_command(
        "model", "train", data_directory, "--out", output_directory, "--steps=1", "--batch-size=2"
    )
    assert_released_keys("model train", output)
    assert load_model(output_directory).calibration
