"""Recipes of version 2: the teacher, its head, and weight averaging."""

import copy
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.released import run_json_command

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.networks.model import load_model
from ugvseg.training.recipe import read_recipe
from ugvseg.training.sources import open_source

pytest.importorskip("torch")

import torch
from support import tiny_teacher

from ugvseg.networks.camera.icnet import ICNet
from ugvseg.networks.teacher.head import load_head
from ugvseg.networks.teacher.teacher import Teacher
from ugvseg.training.fit import Schedule, fit_icnet
from ugvseg.training.recipe import load_recipe
from ugvseg.training.teacher_labels import add_teacher_labels
from ugvseg.training.train import _create_card

STARTER_RECIPE_PATH = Path(__file__).parents[3] / "config/starter_recipe.yaml"
CLASSES = ClassTable(tuple(SemanticClass(name=name, colour=(0, 0, 0)) for name in ("mud", "vegetation")))
IDS = np.uint8([[1, 2]]).repeat(84, 0).repeat(56, 1)
IMAGE = np.uint8([[0, 0, 0], [110, 70, 30], [30, 150, 40]])[IDS]
LABELLED = {"images": ["images"], "masks": ["masks"]}
UNLABELLED = {"images": ["images"], "unlabelled": True, "teacher": {}}


@pytest.fixture
def write_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr("ugvseg.training.batches.CROP_HEIGHT", 32)
    monkeypatch.setattr("ugvseg.training.batches.CROP_WIDTH", 64)
    monkeypatch.setattr("ugvseg.training.batches.NOMINAL_IMAGE_SIZE", (64, 32))
    monkeypatch.setattr("ugvseg.training.loss.FREQUENCY_CROP_COUNT", 4)
    monkeypatch.setattr("ugvseg.training.fit.BATCH_NORM_BATCH_COUNT", 1)
    monkeypatch.setattr("ugvseg.training.train.INT8_CALIBRATION_IMAGE_COUNT", 0)
    for name, pixels in (("images", IMAGE), ("masks", IDS)):
        (tmp_path / name).mkdir()
        for stem in ("a1", "a2", "b1"):
            Image.fromarray(pixels).save(tmp_path / name / f"{stem}.png")

    def write(source, **keys):
        recipe = {"classes": CLASSES.model_dump(mode="json"), "sources": [source], **keys}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return tmp_path / "recipe.yaml"

    return write


def open_only_source(recipe_path):
    return open_source(read_recipe(recipe_path).sources[0], CLASSES, recipe_path.parent / "scratch")


def test_include_and_exclude_select_images(write_recipe):
    assert len(open_only_source(write_recipe(LABELLED | {"include": ["a*"], "exclude": ["?2"]})).samples) == 1
    with pytest.raises(UgvsegError, match=r"select none of the 3 images.*'a1'"):
        open_only_source(write_recipe(LABELLED | {"include": ["a1.png"]}))


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ({"images": ["images"]}, {}, "same number of directories"),
        ({"images": ["images"], "unlabelled": True}, {}, "needs `teacher"),
        (UNLABELLED | LABELLED, {}, "cannot have `masks`"),
        (LABELLED | {"scale": 2, "focal_length_px": 500}, {}, "not both"),
        ({"simulated": 1, "exclude": ["a"]}, {}, "apply only to `images`"),
        (LABELLED | {"teacher": {}}, {"version": 1}, "sources.0.teacher: Extra inputs"),
        (LABELLED, {"version": 3}, "supports up to version 2"),
        (LABELLED, {"training": {"backbone": "resnet50"}}, "timm/resnet18.a1_in1k"),
    ],
)
def test_invalid_recipe_is_rejected(write_recipe, source, keys, message):
    with pytest.raises(UgvsegError, match=message):
        read_recipe(write_recipe(source, **keys))


def test_teacher_channels_are_matched_by_name(write_recipe, tmp_path):
    source = open_only_source(write_recipe(UNLABELLED))
    teacher = tiny_teacher.create_teacher(ClassTable(CLASSES.root[::-1]), tmp_path / "cache", "mud")
    sample = add_teacher_labels(source, teacher, CLASSES, tmp_path / "scratch").samples[0]()
    assert sample.teacher_probabilities.mean((0, 1)) == pytest.approx([1, 0], abs=1e-3)
    assert not sample.ids.any()
    with pytest.raises(UgvsegError, match=r"classes \(vegetation, mud\) differ from the model's \(mud\)"):
        add_teacher_labels(source, teacher, ClassTable(CLASSES.root[:1]), tmp_path / "scratch")


def test_trained_head_labels_the_image_and_is_used_for_training(write_recipe, tmp_path, monkeypatch):
    encoder = tiny_teacher.create_encoder(tmp_path / "cache")
    for module in ("encoder", "teacher"):
        monkeypatch.setattr(f"ugvseg.networks.teacher.{module}.load_encoder", lambda _: encoder)
    monkeypatch.setattr("ugvseg.training.teacher_head.BATCH_SIZE", 2)
    head_path = tmp_path / "head.safetensors"
    recipe_path = write_recipe(LABELLED | {"teacher": {}})
    run_json_command("model", "train-teacher", recipe_path, "--out", head_path, "--steps", 30)
    probabilities = Teacher(encoder, load_head(head_path)).predict_probabilities(IMAGE, 720)
    assert np.mean(probabilities.argmax(2) + 1 == IDS) > 0.97

    recipe_path = write_recipe(UNLABELLED, focal_length_px=600, training={"steps": 2, "batch_size": 2})
    output = run_json_command("model", "train", recipe_path, "--out", tmp_path / "out", "--teacher-head", head_path)
    assert output["steps"] == 2
    card = load_model(tmp_path / "out").card
    assert (card.classes, card.focal_length_px) == (CLASSES, 600)


def test_final_weights_are_the_mean_of_the_last_steps_even_after_resuming(write_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("ugvseg.training.fit.CHECKPOINT_STEPS", 3)
    sources = [open_only_source(write_recipe(LABELLED))]
    schedule = Schedule(4, 2, averaging_fraction=0.75)
    network = ICNet(len(CLASSES))
    resumed_network = copy.deepcopy(network)
    biases = []
    for steps_network, step_count in ((network, 3), (resumed_network, None)):
        training = fit_icnet(steps_network, sources, schedule, tmp_path / "checkpoint.safetensors")
        biases += [steps_network.classifier.bias.detach().clone() for _ in itertools.islice(training, step_count)]
    assert len(biases) == 4
    torch.testing.assert_close(resumed_network.classifier.bias.detach(), torch.stack(biases[1:]).mean(0))


def test_starter_recipe_matches_the_shipped_head_and_omits_the_validation_data():
    recipe = read_recipe(STARTER_RECIPE_PATH)
    assert recipe.classes == load_head().classes
    paths = [path for source in recipe.sources for path in (*source.images, *source.logs)]
    assert not {"05", "07", "test", "rellis3d", "pandaset_001"} & {part for path in paths for part in path.parts[-3:]}
    assert [path.parent.name for path in paths if "ycor" in path.parts] == ["train"]


@pytest.mark.parametrize(("source_fields", "expected_px"), [({}, None), ({"focal_length_px": 900}, 720)])
def test_focal_length_is_inherited_only_if_the_images_have_one(write_recipe, tmp_path, source_fields, expected_px):
    recipe_path = write_recipe(LABELLED | source_fields, training={"steps": 1, "batch_size": 2})
    card = _create_card(load_recipe([recipe_path]), load_model(), tmp_path / "out")
    assert card.focal_length_px == expected_px
