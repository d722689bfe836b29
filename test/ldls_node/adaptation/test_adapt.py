import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.models import build_conv_graph
from support.released import run_json_command
from support.reports import find_external_links

from ugvseg.classes import ClassTable, SemanticClass
from ugvseg.errors import UgvsegError
from ugvseg.logs import open_log, write_kitti
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.model import load_model
from ugvseg.progress import ignore_progress
from ugvseg.sim import Drive
from ugvseg.training.network_transfer import copy_lidar

pytest.importorskip("torch")

import torch

from ldls_node.adaptation import camera
from ldls_node.adaptation.adapt import adapt_model
from ldls_node.adaptation.agreement import compare_networks
from ldls_node.adaptation.lidar import fine_tune_lidar
from ldls_node.adaptation.site_frames import select_site_frames
from ldls_node.adaptation.teacher_labels import LabelledFrame, label_frames, merge_probabilities
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.lidar.network import load_lidar_network, save_lidar_network
from ugvseg.training.new_classes import find_suppressed_rows, suppress_new_classes
from ugvseg.training.recipe import SourceSpec
from ugvseg.training.samples import Sample, Source

STARTER = load_model()
DRIVE = Drive(2, beams=32, columns=512, width=128, height=64, speed_m_s=100)


class MockTeacher:
    """Labels the upper half of every image `fence`, and the lower half `terrain`."""

    classes = ClassTable(STARTER.classes.root[::-1])
    fingerprint = "mock"
    licence = "The teacher's terms."

    def predict_coarse_probabilities(self, rgb, focal_length_px):
        row_labels = np.repeat([self.classes.get_label("fence"), self.classes.get_label("terrain")], 8)
        return np.eye(len(self.classes), dtype=np.float32)[np.tile(row_labels[:, None] - 1, 32)]


def save_random_model(directory, classes=STARTER.classes):
    """Write a model with a camera network that is not an ICNet."""
    graph = build_conv_graph()
    graph.add_conv(graph.nodes[-1].output[0], 4, len(classes), kernel_size=1)
    return graph.save_model(directory, classes=classes)


@pytest.fixture(autouse=True)
def _reduce_training_cost(monkeypatch):
    monkeypatch.setattr(camera, "BATCH_SIZE", 1)
    monkeypatch.setattr(camera, "SIMULATED_SOURCE", SourceSpec(simulated=1, weight=1e-9))
    monkeypatch.setattr("ugvseg.training.fit.CHECKPOINT_STEPS", 4)
    monkeypatch.setattr("ugvseg.training.loss.FREQUENCY_CROP_COUNT", 2)
    monkeypatch.setattr("ugvseg.training.batches.CROP_HEIGHT", 64)
    monkeypatch.setattr("ugvseg.training.batches.CROP_WIDTH", 128)
    monkeypatch.setattr("ugvseg.training.experience_replay.FINE_TUNING_SCHEDULE", (30, 1e-2))
    monkeypatch.setattr("ugvseg.training.experience_replay.INVERSION_STEPS", 1)
    monkeypatch.setattr("ugvseg.networks.teacher.teacher.load_teacher", lambda *paths: pytest.fail("unexpected load"))


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "log"
    write_kitti(path, DRIVE.frames())
    return path


@pytest.fixture
def run_adapt(monkeypatch):
    def run_command(*arguments):
        monkeypatch.setattr("ugvseg.networks.teacher.teacher.load_teacher", lambda *paths: MockTeacher())
        return run_json_command("model", "adapt", *arguments)

    return run_command


def assert_rejected(message, *arguments):
    """The teacher must not be loaded, since that may download it."""
    with pytest.raises(UgvsegError, match=message):
        run_json_command("model", "adapt", *arguments)


def interrupt_training(items, description):
    for index, item in enumerate(items):
        if description == "Training ICNet" and index == 5:
            raise KeyboardInterrupt
        yield item


def test_interrupted_run_resumes_and_both_networks_learn_from_the_teacher(log_path, tmp_path, run_adapt, monkeypatch):
    output_directory = tmp_path / "site"
    with open_log(log_path) as log:
        site = select_site_frames([log], STARTER.card, 48)
    with pytest.raises(KeyboardInterrupt):
        adapt_model(site, STARTER, MockTeacher(), output_directory, 7, interrupt_training)
    assert [path.name for path in output_directory.iterdir()] == [".adaptation"]

    completed_steps = []
    fit_icnet = camera.fit_icnet

    def record_steps(*arguments):
        for step, loss in fit_icnet(*arguments):
            completed_steps.append(step)
            yield step, loss

    monkeypatch.setattr(camera, "fit_icnet", record_steps)
    output = run_adapt(log_path, "--out", output_directory, "--steps", 7)
    assert completed_steps == [5, 6, 7]
    assert (output["training_frames"], output["held_out_frames"]) == (1, 1)
    for network in ("camera", "lidar"):
        assert output[network]["adapted"]
        assert output[network]["teacher_agreement_after"]["miou"] > output[network]["teacher_agreement_before"]["miou"]

    model = load_model(output_directory)
    assert not (output_directory / ".adaptation").exists()
    assert CpuNetwork(model).precision == "int8"
    assert model.card.focal_length_px == STARTER.card.focal_length_px
    assert "model-labelled" in model.card.provenance
    assert model.card.licence.endswith(MockTeacher.licence)
    assert model.lidar.onnx_bytes != STARTER.lidar.onnx_bytes
    assert torch.equal(load_icnet(model).reduce[1].running_mean, load_icnet(STARTER).reduce[1].running_mean)
    html = (output_directory / "report.html").read_text()
    for text in ("not accuracy", "Held-out frame 000001", "camera: before", "camera: after"):
        assert text in html
    assert not find_external_links(html)
    assert_rejected("already contains a model", log_path, "--out", output_directory)


def test_other_camera_network_is_copied_and_a_single_frame_is_not_called_held_out(tmp_path, run_adapt):
    model = save_random_model(tmp_path / "model")
    write_kitti(tmp_path / "log", [DRIVE.frame(0)])
    (tmp_path / "log" / "labels" / "000000.label").write_text("Reading this file would raise.")
    arguments = tmp_path / "log", "--model", model.directory, "--out", tmp_path / "out"
    assert_rejected("has no network to adapt", *arguments)

    copy_lidar(STARTER, model.directory)
    output = run_adapt(*arguments)
    assert "only an ICNet" in output["camera"]["unchanged_reason"]
    assert output["lidar"]["adapted"]
    assert output["held_out_frames"] == 0
    assert load_model(tmp_path / "out").fingerprint == model.fingerprint
    html = (tmp_path / "out" / "report.html").read_text()
    assert "No frame could be held out" in html
    assert "Held-out frame 0" not in html


def test_invalid_inputs_are_rejected_before_the_teacher_is_loaded(log_path, tmp_path, monkeypatch):
    output_option = "--out", tmp_path / "out"
    assert_rejected("--camera none", log_path, *output_option, "--camera", "none")
    assert_rejected("reads no labels", log_path, *output_option, "--truth-field", "label")
    assert_rejected("already exists", log_path, "--out", log_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_rejected("sees no GPU", log_path, *output_option, "--device", "cuda")

    frame = DRIVE.frame(0)
    write_kitti(tmp_path / "dark", [replace(frame, views=(replace(frame.views[0], rgb=frame.views[0].rgb // 50),))])
    assert_rejected("none of the sampled scans has a usable camera image", tmp_path / "dark", *output_option)
    shutil.rmtree(tmp_path / "dark" / "image_2")
    assert_rejected("has no camera", tmp_path / "dark", *output_option)

    model = build_conv_graph().save_model(tmp_path / "model")
    monkeypatch.setattr("ldls_node.adaptation.adapt.is_icnet", lambda model: True)
    assert_rejected("fewer than 2 of the model's classes", log_path, *output_option, "--model", model.directory)
    monkeypatch.setattr("ugvseg_cli.train.find_spec", lambda name: None)
    assert_rejected("needs torch", log_path, *output_option)
    assert not (tmp_path / "out").exists()


def test_classes_that_only_one_network_has_retain_the_models_probabilities():
    channels = np.array([1, -1, 0])  # The model has road, mud and grass; the teacher has grass, road and trail.
    model_probabilities = np.array([[[0.8, 0.0, 0.2], [0.1, 0.9, 0.0], [0.6, 0.1, 0.3]]], np.float32)
    teacher_probabilities = np.array([[[1, 0, 0], [1, 0, 0], [0, 0, 1]]], np.float32)
    merged = merge_probabilities(teacher_probabilities, model_probabilities, channels)
    np.testing.assert_allclose(merged, [[[0, 0, 1], [0, 0.9, 0.1], [0.6, 0.1, 0.3]]], atol=1e-6)


def test_teachers_labels_are_diffused_to_the_points_in_view_and_a_worse_network_is_rejected(tmp_path):
    frame = DRIVE.frame(0)
    (labelled,) = label_frames([frame], MockTeacher(), STARTER)
    x, y, z = frame.scan.xyz.T
    is_in_view = (x > 5) & (abs(y) < 0.8 * x)
    assert not labelled.labels[x < 0].any()
    assert np.mean(labelled.labels[is_in_view & (z < -1.5)] == STARTER.classes.get_label("terrain")) > 0.95
    assert np.mean(labelled.labels[is_in_view & (z > 1)] == STARTER.classes.get_label("fence")) > 0.95

    random_model = save_random_model(tmp_path)
    true_labels = STARTER.classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name) * (labelled.labels > 0)
    outcome = compare_networks(STARTER, random_model, [replace(labelled, labels=true_labels)], lidar_only=False)
    assert outcome.unchanged_reason == "fine-tuning lowered its agreement"


def test_robots_body_retains_the_models_probabilities():
    frame = DRIVE.frame(0)
    body_mask = np.zeros((64, 128), np.bool_)
    body_mask[48:] = True
    frame = replace(frame, views=(replace(frame.views[0], body_mask=body_mask),))
    (labelled,) = label_frames([frame], MockTeacher(), STARTER)
    terrain_probability = labelled.probabilities[0][..., STARTER.classes.get_label("terrain") - 1]
    np.testing.assert_allclose(terrain_probability[8:12], 1, atol=1e-5)
    assert terrain_probability[12:].mean() < 0.9


def test_lidar_network_learns_a_new_drivable_class_but_not_a_flat_hazard_and_retains_people(tmp_path):
    lane = SemanticClass(name="lane", colour=(0, 0, 0), drivable=True)
    mud = SemanticClass(name="mud", colour=(0, 0, 0), ground=True)
    classes = ClassTable((*STARTER.classes, lane, mud))
    save_random_model(tmp_path, classes)
    initial_network = load_lidar_network(STARTER, classes)
    suppress_new_classes(initial_network.classifier, STARTER.classes, classes)
    save_lidar_network(initial_network, classes, tmp_path)

    frame = DRIVE.frame(0)
    true_labels = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
    renamed_ids = {**frame.truth.ids_by_name, "road": (), "sidewalk": (), "person": (), "cyclist": ()}
    renamed_ids |= {"lane": frame.truth.ids_by_name["road"], "mud": frame.truth.ids_by_name["sidewalk"]}
    labels = classes.map_ids_to_labels(frame.truth.ids, renamed_ids)
    model = load_model(tmp_path)
    assert fine_tune_lidar(model, [LabelledFrame(frame, (), labels, labels < 0)], ignore_progress) is None
    network = fine_tune_lidar(model, [LabelledFrame(frame, (), labels, labels > 0)], ignore_progress)

    suppressed_names = [classes.names[row + 1] for row in find_suppressed_rows(network.classifier)]
    assert "mud" in suppressed_names
    assert "lane" not in suppressed_names
    voxels = describe_scan(frame.scan, (0, 0, 1))

    def predict_labels(lidar_network, true_class):
        indices = voxels.voxel_indices[true_labels == classes.get_label(true_class)]
        return lidar_network(torch.from_numpy(voxels.descriptors[indices])).argmax(1).numpy() + 1

    assert np.mean(predict_labels(network, "road") == classes.get_label("lane")) > 0.5
    initial_recall, recall = (
        np.mean(predict_labels(item, "person") == classes.get_label("person")) for item in (initial_network, network)
    )
    assert recall > 0.8 * initial_recall > 0


def test_people_are_pasted_even_if_the_site_has_some_and_other_objects_only_if_rare():
    classes = STARTER.classes
    ids = np.repeat([classes.get_label(name) for name in ("person", "vehicle", "pole")], 32).astype(np.uint8)
    sample = Sample(np.zeros((32, 96, 3), np.uint8), np.tile(ids, (32, 1)))
    source = Source([lambda: sample], np.eye(256, len(classes), -1, np.bool_), weight=1, scale=1)
    is_rare = np.isin(classes.names[1:], ["road", "vehicle", "cyclist"])
    paster = camera.build_replay_paster(source, is_rare, classes)
    probabilities = {classes.names[bank.class_index + 1]: bank.probability for bank in paster.banks}
    assert probabilities == {"vehicle": camera.PASTE_PROBABILITY, "person": camera.PERSON_PASTE_PROBABILITY}
