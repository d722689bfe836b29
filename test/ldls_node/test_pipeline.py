import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import reference_diffusion, scenes

from ldls_node.batch.evaluation import evaluate_frames
from ldls_node.constants import DEFAULT, PUBLISHED
from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS, Settings
from ldls_node.unary_scores import ScoreTable
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, Scan
from ugvseg.logs import open_log
from ugvseg.networks.camera.focal_scale import compute_focal_scales
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model
from ugvseg.sim import Drive

SETTINGS_SAMPLES = [
    MAX_SETTINGS,
    MIN_SETTINGS,
    Settings(0.5, 0.6, 10, 4, 55),
    Settings(0.25, 0.2, 24, 8, 100),
    Settings(0.7, 0.9, 8, 1, 100),
    Settings(1.0, 0.4, 3, 2, 33),
]
MIN_LABEL_AGREEMENT = 0.999
MAX_MEAN_CONFIDENCE_ERROR = {DEFAULT: 1e-4, PUBLISHED: 8e-4}
"""The step sizes cause up to 2e-5 and 4e-4. A `num_knn` that is wrong by 1 causes at least 9e-4 and 4e-3."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scenes.create_colour_model(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="module")
def segmenter(model):
    with Segmenter(model, "cpu") as segmenter:
        yield segmenter


def get_class_colour(model, class_name):
    return model.classes.colours[model.classes.get_label(class_name)]


def assert_matches_reference(model, frame, settings, constants):
    focal_scales = compute_focal_scales(frame.views, model.card)
    logits = CpuNetwork(model).compute_logits([view.rgb for view in frame.views], settings.image_ratio, focal_scales)
    expected_labels, expected_confidence = reference_diffusion.segment_frame(
        frame, logits, model.classes, settings, constants
    )
    with Segmenter(model, "cpu", constants) as segmenter:
        result = segmenter.segment(frame, settings)
    is_labelled = expected_labels != 0
    np.testing.assert_array_equal(result.labels != 0, is_labelled)
    assert np.mean((result.labels == expected_labels)[is_labelled]) >= MIN_LABEL_AGREEMENT
    assert np.abs(result.confidence - expected_confidence)[is_labelled].mean() < MAX_MEAN_CONFIDENCE_ERROR[constants]


@pytest.mark.parametrize("settings", SETTINGS_SAMPLES)
@pytest.mark.parametrize("constants", [PUBLISHED, DEFAULT], ids=["published", "default"])
def test_matches_the_reference_on_a_simulated_street(model, settings, constants):
    assert_matches_reference(
        model, scenes.create_street_frame(model.classes, 1, cameras=5, slope=0.05), settings, constants
    )


@pytest.mark.parametrize("settings", SETTINGS_SAMPLES)
def test_matches_the_reference_on_kitti(data, settings):
    with open_log(data / "semantickitti/sequences/07") as log:
        assert_matches_reference(load_model(), next(log.frames()), settings, PUBLISHED)


@pytest.mark.parametrize("class_count", [2, 8, 9, 40])
def test_matches_the_reference_for_any_class_count(tmp_path, class_count):
    rng = np.random.default_rng(class_count)
    entries = [
        {"name": f"c{i}", "colour": rng.integers(256, size=3).tolist(), "drivable": i == 0} for i in range(class_count)
    ]
    model = scenes.create_colour_model(tmp_path, ClassTable.model_validate(entries))
    assert_matches_reference(model, Drive(1, 2).frame(0), Settings(0.5, 0.7, 12, 4, 20), DEFAULT)


def test_sweep_matches_segment_at_each_setting(model, segmenter):
    frame = scenes.create_street_frame(model.classes, 2, noise=60)
    grid = [Settings(*values) for values in itertools.product((0.25, 1), (0.3, 1), (2, 24), (1, 8), (10, 32, 100))]
    labels_by_settings = dict(segmenter.sweep_settings(frame, grid))
    for settings in grid:
        labels = segmenter.segment(frame, settings).labels
        # The sweep continues from fewer iterations, so its step sizes differ after the first 10.
        min_agreement = 1 if settings.max_iterations == 10 else MIN_LABEL_AGREEMENT
        assert np.mean(labels_by_settings[settings] == labels[labels != 0]) >= min_agreement


@pytest.mark.parametrize("settings", [MAX_SETTINGS, MIN_SETTINGS])
def test_only_returns_in_view_are_labelled(model, segmenter, settings):
    xyz = [[5, 0, 0], [0, 0, 0], [np.nan, 0, 0], [np.inf, 0, 0], [-5, 0, 0], [1, 9, 0], [1e30, 0, 0], [5, 0, 0]]
    person = model.classes.get_label("person")
    frame = scenes.create_uniform_image_frame(xyz, get_class_colour(model, "person"))
    for result in (segmenter.segment(frame, settings), segmenter.look_up_labels(frame, settings)):
        assert result.labels.tolist() == [person, 0, 0, 0, 0, 0, 0, person]
        assert ((result.confidence > 0) == (result.labels > 0)).all()
        assert result.confidence.max() <= 1


@pytest.mark.parametrize("point_count", [0, 3])
def test_frame_with_no_point_in_view_is_unlabelled(segmenter, point_count):
    xyz = np.ones((point_count, 3), np.float32)
    for frame in (Frame(Scan(xyz)), scenes.create_uniform_image_frame(-xyz, 0)):
        for result in (segmenter.segment(frame), segmenter.look_up_labels(frame)):
            assert result.labels.tolist() == result.confidence.tolist() == [0] * point_count


def test_requesting_obstacles_does_not_change_the_labels(model, segmenter):
    frame = scenes.create_street_frame(model.classes, 2, noise=60)
    frame = replace(frame, scan=Scan(scenes.add_reflections(frame.scan.xyz)))
    result = segmenter.process_frame(frame, FrameSettings()).raise_on_error()
    labels_only = segmenter.segment(frame)
    np.testing.assert_array_equal(result.segmentation.labels, labels_only.labels)
    np.testing.assert_array_equal(result.segmentation.confidence, labels_only.confidence)
    true_labels = model.classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
    assert result.obstacles[true_labels == model.classes.get_label("vehicle")].mean() > 0.97
    assert result.obstacles[true_labels == model.classes.get_label("road")].mean() < 0.002
    assert result.times.terrain_ms > 0
    assert labels_only.times.terrain_ms == 0


def test_new_source_of_unary_scores_labels_its_points(model, segmenter, monkeypatch):
    pole = model.classes.get_label("pole")

    def score_high_points(frame, classes):
        point_rows = np.where(frame.scan.xyz[:, 2] > 1, 0, -1)
        scores = np.zeros((2, len(classes)), np.float64, order="F")
        scores[0, [pole - 1, classes.get_label("sky") - 1]] = 0.4, 0.6
        return ScoreTable(point_rows, scores)

    monkeypatch.setattr("ldls_node.unary_scores.HOST_SOURCES", (score_high_points,))
    frame = Frame(Scan(np.float32([[5, 0, 2], [5, 0, 0]])))
    assert segmenter.segment(frame).labels.tolist() == segmenter.look_up_labels(frame).labels.tolist() == [pole, 0]


def test_no_point_is_labelled_sky(model, segmenter):
    frame = scenes.create_uniform_image_frame(
        scenes.sample_road_points(np.random.default_rng(0)), get_class_colour(model, "sky")
    )
    for result in (segmenter.segment(frame), segmenter.look_up_labels(frame)):
        assert result.labels.min() > 0
        assert model.classes.get_label("sky") not in result.labels


def test_points_in_the_body_mask_are_unlabelled(model, segmenter):
    frame = scenes.create_uniform_image_frame([[5, 2, 0], [5, -2, 0]], get_class_colour(model, "pole"))
    is_left_half = np.broadcast_to(np.arange(320) < 160, (160, 320)).copy()
    masked_frame = replace(frame, views=(replace(frame.views[0], body_mask=is_left_half),))
    assert segmenter.segment(masked_frame).labels.tolist() == [0, model.classes.get_label("pole")]


@pytest.mark.parametrize("slope", [0, 0.15])
@pytest.mark.parametrize("settings", [MAX_SETTINGS, Settings(1, 0.5, 10, 4, 30), Settings(1, 0.2, 5, 4, 10)])
def test_label_noise_is_removed_and_thin_objects_are_preserved(model, segmenter, settings, slope):
    rng = np.random.default_rng(0)
    road = scenes.sample_road_points(rng, slope)
    pole = [[6, 1, slope * 6 - 1 + z] for z in (0.4, 0.7, 1.0, 1.3, 1.6)]
    lying_person = [[10, y, slope * 10 - 1 + 0.25] for y in (-1.2, -1.1, -1.0, -0.9, -0.8)]
    true_labels = np.repeat([model.classes.get_label(name) for name in ("road", "pole", "person")], [len(road), 5, 5])
    noisy_labels = true_labels.copy()
    noisy_labels[rng.choice(len(road), 40, replace=False)] = model.classes.get_label("vehicle")
    frame = scenes.create_labelled_frame(np.r_[road, pole, lying_person], noisy_labels, model.classes)
    labels = segmenter.segment(frame, settings).labels
    np.testing.assert_array_equal(labels, true_labels)


def test_low_objects_between_scan_lines_are_preserved(model, segmenter):
    elevation, azimuth = np.radians(np.mgrid[-24:-1.2:56j, -30:30:0.18]).reshape(2, -1)
    range_m = 1.7 / np.tan(-elevation)
    road = np.c_[range_m * np.cos(azimuth), range_m * np.sin(azimuth), np.full(len(range_m), -1.7)]
    road += np.random.default_rng(0).normal(0, 0.005, road.shape)
    objects = [[x, (-1) ** x * 0.3 * x + y / 10, -1.4] for x in range(6, 40, 3) for y in range(5)]
    true_labels = np.repeat(
        [model.classes.get_label("road"), model.classes.get_label("person")], [len(road), len(objects)]
    )
    labels = segmenter.segment(scenes.create_labelled_frame(np.r_[road, objects], true_labels, model.classes)).labels
    np.testing.assert_array_equal(labels[len(road) :], true_labels[len(road) :])


def test_external_labels_with_no_class_of_the_model_are_rejected(model, segmenter):
    frame = scenes.create_labelled_frame([[5, 0, 0]], [1], model.classes)
    with pytest.raises(UgvsegError, match="is a class of the model"):
        segmenter.segment(replace(frame, inflow=replace(frame.inflow, ids_by_name={"tarmac": [1]})))


@pytest.mark.parametrize("drive_options", [{}, {"slope": 0.15, "mount_height_m": 0.6}, {"beams": 16, "columns": 2048}])
def test_diffusion_is_more_accurate_than_lookup_on_simulated_drives(drive_options):
    frames = list(Drive(8, 5, speed_m_s=150, **drive_options).frames())
    with Segmenter(load_model(), "cpu") as segmenter:
        diffusion = evaluate_frames(frames, segmenter.segment, segmenter.classes)
        lookup = evaluate_frames(frames, segmenter.look_up_labels, segmenter.classes)
    assert diffusion.miou > lookup.miou + 1.5


def test_accuracy_on_the_validation_sequences(data):
    frames = [frame for name in ("05", "07") for frame in open_log(data / "semantickitti/sequences" / name).frames()]
    model = load_model()
    with Segmenter(model, "cpu") as int8_segmenter:
        diffusion = evaluate_frames(frames, int8_segmenter.segment, model.classes)
        lookup = evaluate_frames(frames, int8_segmenter.look_up_labels, model.classes)
    with Segmenter(replace(model, calibration=None), "cpu") as float_segmenter:
        float_diffusion = evaluate_frames(frames, float_segmenter.segment, model.classes)
    assert diffusion.miou >= max(59, lookup.miou + 6, float_diffusion.miou - 1)
    assert diffusion.expected_calibration_error <= 0.05
    for name in ("person", "cyclist", "pole"):
        assert diffusion.iou[name] >= lookup.iou[name]
