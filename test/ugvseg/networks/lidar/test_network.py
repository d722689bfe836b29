import shutil

import numpy as np
import pytest

from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.networks.lidar.descriptors import describe_scan
from ugvseg.networks.lidar.runtime import LidarRuntime
from ugvseg.networks.model import STARTER_DIRECTORY, load_model
from ugvseg.sim import Drive

torch = pytest.importorskip("torch")
from ugvseg.networks.lidar.network import LidarNet, load_lidar_network, save_lidar_network  # noqa: E402
from ugvseg.training.lidar import Examples, fit_lidar, sample_examples  # noqa: E402

UP_VECTOR = (0, 0, 1)


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")


@pytest.fixture(scope="module")
def descriptors():
    return describe_scan(Drive(1, 1, cameras=0).frame(0).scan, UP_VECTOR).descriptors


def test_the_runtime_and_its_dropout_head_match_torch(descriptors):
    model = load_model()
    runtime = LidarRuntime(model)
    expected = load_lidar_network(model, model.classes)(torch.from_numpy(descriptors)).detach()
    np.testing.assert_allclose(runtime.compute_logits(descriptors), expected, atol=1e-3)
    head_logits = runtime.compute_features(descriptors) @ runtime.head.weight.T + runtime.head.bias
    np.testing.assert_allclose(head_logits, expected, atol=1e-3)
    assert sum(path.stat().st_size for path in model.lidar.files) < 5e6


def test_class_weights_are_matched_by_name(descriptors):
    model = load_model()
    batch = torch.from_numpy(descriptors)
    new_classes = ClassTable.model_validate([{"name": name, "colour": (0, 0, 0)} for name in ("mud", "Pole", "road")])
    old_logits = load_lidar_network(model, model.classes)(batch)
    new_logits = load_lidar_network(model, new_classes)(batch)
    old_columns = [model.classes.get_label(name) - 1 for name in ("pole", "road")]
    torch.testing.assert_close(new_logits[:, 1:], old_logits[:, old_columns])


def test_a_new_network_trained_on_partial_labels_generalises_to_another_frame(model_directory):
    classes = load_model().classes
    rng = np.random.default_rng(0)
    *training_frames, test_frame = Drive(7, 2, cameras=0, speed_m_s=300).frames()
    example_sets = []
    for frame in training_frames:
        labels = classes.map_ids_to_labels(frame.truth.ids, frame.truth.ids_by_name)
        front_labels = np.where(frame.scan.xyz[:, 0] > 0, labels, 0)
        example_sets += [sample_examples(frame, front_labels, rng, 1500, augment) for augment in (False, True)]
    assert max(map(len, example_sets)) == 1500
    torch.manual_seed(0)
    network = LidarNet(len(classes))
    list(fit_lidar(network, Examples.from_parts(example_sets), 300))
    save_lidar_network(network, classes, model_directory)

    voxels = describe_scan(test_frame.scan, UP_VECTOR)
    predicted = (
        LidarRuntime(load_model(model_directory)).compute_logits(voxels.descriptors).argmax(1)[voxels.voxel_indices] + 1
    )
    expected = classes.map_ids_to_labels(test_frame.truth.ids, test_frame.truth.ids_by_name)
    assert np.mean(predicted == expected) > 0.8


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        ("lidar.yaml", lambda content: content.replace(b"road", b"trail"), "make the lists equal"),
        ("lidar.yaml", lambda content: content.replace(b"version: 1", b"version: 2"), "format version 2"),
        ("lidar.onnx", lambda content: content[:1000], "cannot load .*lidar.onnx"),
    ],
)
def test_an_invalid_file_is_reported(model_directory, file_name, corrupt, message):
    path = model_directory / file_name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UgvsegError, match=message):
        LidarRuntime(load_model(model_directory))


def test_the_error_for_a_missing_lidar_network_names_the_training_command(model_directory):
    (model_directory / "lidar.yaml").unlink()
    assert load_model(model_directory).fingerprint == load_model().fingerprint
    with pytest.raises(UgvsegError, match="train-lidar"):
        LidarRuntime(load_model(model_directory))
