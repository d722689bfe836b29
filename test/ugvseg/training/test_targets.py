"""Crops, pasting, the loss and the schedule, against known answers."""

import math

import numpy as np
import pytest

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.training.batches import sample_crops, sample_thumbnails
from ugvseg.training.crops import Window, compute_soft_targets, extract_crop, subsample_mask
from ugvseg.training.pasting import build_paster
from ugvseg.training.samples import Sample, Source
from ugvseg.training.sources import compute_sample_probabilities

pytest.importorskip("torch")

import torch

from ugvseg.training.fit import Schedule
from ugvseg.training.loss import compute_cross_entropy

CLASSES = ClassTable(
    (
        SemanticClass(name="trail", colour=(0, 0, 0), drivable=True),
        SemanticClass(name="wall", colour=(0, 0, 0)),
        SemanticClass(name="person", colour=(0, 0, 0)),
        SemanticClass(name="water", colour=(0, 0, 0), ground=True),
    )
)
TRAIL, WALL, PERSON, WATER = range(4)
COLOURS = np.uint8([[0, 0, 0], [0, 90, 0], [0, 0, 90], [200, 0, 0], [0, 200, 200]])
WHOLE_IMAGE = Window(np.array([[1 / 256, 0, 0], [0, 1 / 128, 0]]), (256, 128))


def create_sample(*, with_instances=False):
    """A wall above a trail, 256x128."""
    ids = np.repeat(np.uint8([WALL + 1, TRAIL + 1]), 64)[:, None].repeat(256, 1)
    if with_instances:
        ids[20:100, 30:60] = PERSON + 1
        ids[80:120, 100:200] = WATER + 1
    return Sample(COLOURS[ids], ids)


def create_source(sample, **options):
    return Source([lambda: sample], np.eye(256, 4, -1, np.bool_), 1.0, 1.0, **options)


@pytest.mark.parametrize(
    ("allowed", "teacher_weight", "expected"),
    [
        ([0, 0, 0], 0.5, [0.6, 0.3, 0.1]),
        ([0, 1, 1], 0.0, [0, 0.75, 0.25]),
        ([0, 0, 1], 0.0, [0, 0, 1]),
        ([0, 0, 1], 0.5, [0.3, 0.15, 0.55]),
    ],
    ids=["unlabelled", "ambiguous", "labelled", "labelled and mixed"],
)
def test_soft_targets_condition_the_teacher_on_the_label(allowed, teacher_weight, expected):
    targets = compute_soft_targets(np.array(allowed, bool), np.float32([0.6, 0.3, 0.1]), teacher_weight)
    assert targets == pytest.approx(expected)


@pytest.mark.parametrize("sample_batch", [sample_crops, sample_thumbnails])
def test_teacher_grid_stays_aligned_with_the_mask(sample_batch):
    sample = create_sample(with_instances=True)
    grid = np.eye(4, dtype=np.float32)[sample.ids[1::2, 1::2] - 1]
    source = create_source(Sample(sample.rgb, sample.ids, None, grid), teacher_weight=1.0, has_dense_masks=False)
    batch = sample_batch([source], 3, np.random.default_rng(0))
    assert np.mean(batch.soft_targets.argmax(3) == batch.allowed.argmax(3)) > 0.99


def test_identity_window_reproduces_the_sample():
    sample = create_sample(with_instances=True)
    crop = extract_crop(create_source(sample), sample, WHOLE_IMAGE)
    np.testing.assert_array_equal(crop.rgb, sample.rgb)
    np.testing.assert_array_equal(crop.allowed.argmax(2) + 1, subsample_mask(sample.ids))
    assert not crop.soft_targets.any()


@pytest.mark.parametrize(("focal_length_px", "expected_scale"), [(1440, 0.5), (360, 1.2), (None, 1.0)])
def test_samples_are_scaled_to_the_target_focal_length(focal_length_px, expected_scale):
    sample = Sample(np.zeros((1, 1, 3), np.uint8), np.zeros((1, 1), np.uint8), focal_length_px)
    assert create_source(sample, target_focal_length_px=720).get_scale(sample) == expected_scale


@pytest.mark.parametrize(("name", "class_index"), [("person", PERSON), ("water", WATER)])
def test_pasted_labels_match_the_pasted_pixels(name, class_index):
    paster = build_paster([create_source(create_sample(with_instances=True))], CLASSES, {name: 1.0})
    sample = create_sample()
    crop = extract_crop(create_source(sample), sample, WHOLE_IMAGE)
    paster.augment_crop(crop, sample, WHOLE_IMAGE, np.random.default_rng(0))
    is_pasted = subsample_mask(crop.rgb)[..., COLOURS[class_index + 1].argmax()] > 120
    assert is_pasted.sum() > 20
    assert np.mean(is_pasted == crop.allowed[..., class_index]) > 0.99


def test_puddles_cover_only_the_ground():
    sample = create_sample()
    paster = build_paster([], CLASSES, {}, puddle_probability=1.0)
    for seed in range(5):
        crop = extract_crop(create_source(sample), sample, WHOLE_IMAGE)
        paster.augment_crop(crop, sample, WHOLE_IMAGE, np.random.default_rng(seed))
        assert crop.allowed[16:, :, WATER].any()
        assert crop.allowed[:16, :, WALL].all()
        np.testing.assert_array_equal(crop.rgb[:60], sample.rgb[:60])


@pytest.mark.parametrize(("name", "message"), [("dog", "not one of the classes"), ("person", "no mask has a region")])
def test_class_that_cannot_be_pasted_is_rejected(name, message):
    with pytest.raises(UgvsegError, match=message):
        build_paster([create_source(create_sample())], CLASSES, {name: 0.5})


def test_image_with_a_rare_id_is_drawn_more_often():
    id_presence = np.array([[True, True]] + 7 * [[True, False]])
    assert compute_sample_probabilities(id_presence) == pytest.approx(np.array([2] + 7 * [1]) / 9)


@pytest.mark.parametrize(
    ("allowed", "soft_target", "expected_target"),
    [
        ([0, 1, 1], [0, 0, 0], [0, 0.6, 0.4]),
        ([0, 1, 0], [0.2, 0.8, 0], [0.2, 0.8, 0]),
        ([0, 0, 0], [0, 0, 0], [0.5, 0.3, 0.2]),
    ],
    ids=["allowed set", "soft target", "ignored"],
)
def test_loss_gradient_is_the_prediction_minus_the_target(allowed, soft_target, expected_target):
    probabilities = torch.tensor([0.5, 0.3, 0.2])
    logits = probabilities.log().requires_grad_()
    inputs = (logits, torch.tensor(allowed).bool(), torch.tensor(soft_target).float())
    compute_cross_entropy(*(tensor.view(1, 3, 1, 1) for tensor in inputs), torch.ones(3)).backward()
    torch.testing.assert_close(logits.grad, probabilities - torch.tensor(expected_target))


def test_learning_rate_warms_up_then_stays_constant_then_decays():
    schedule = Schedule(1000, learning_rate=1.0, plateau_fraction=0.6)
    rates = [schedule.compute_learning_rate(step) for step in (29, 100, 600, 700, 800)]
    assert rates == pytest.approx([0.5, 1, 1, (1 + math.sqrt(0.5)) / 2, 0.5])
