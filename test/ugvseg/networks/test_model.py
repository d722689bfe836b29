import shutil

import numpy as np
import pytest
from support.models import CLASSES, IMAGES, add_int8_calibration, build_conv_graph

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import STARTER_DIRECTORY, load_model, write_int8_calibration


def test_the_starter_is_under_25_mb_and_has_a_calibration_and_a_licence():
    model = load_model()
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) < 25e6
    assert model.calibration.ranges
    assert model.card.licence


def test_the_dropout_head_maps_features_to_logits():
    model = load_model()
    network = CpuNetwork(model, "float")
    head = model.read_dropout_head()
    (features,) = network.compute_features(IMAGES[:1], 1)
    (logits,) = network.compute_logits(IMAGES[:1], 1)
    np.testing.assert_allclose(features @ head.weight.T + head.bias, logits, atol=1e-4)


def test_a_model_without_dropout_has_no_head_and_no_features(tmp_path):
    model = build_conv_graph().save_model(tmp_path)
    assert model.read_dropout_head() is None
    with pytest.raises(UgvsegError, match="defines no `dropout`"):
        CpuNetwork(model).compute_features(IMAGES, 1)


@pytest.mark.parametrize(
    ("weight_name", "message"),
    [("missing", "'missing' is not in the graph"), ("constant0", r"'constant0' has the shape \(16, 3, 3, 3\)")],
)
def test_an_invalid_classifier_tensor_is_reported(tmp_path, weight_name, message):
    with pytest.raises(UgvsegError, match=message):
        build_conv_graph().save_model(tmp_path, dropout={"rate": 0.1, "weight": weight_name}).read_dropout_head()


def test_the_fingerprint_depends_on_the_content_but_not_the_path(tmp_path):
    model = build_conv_graph().save_model(tmp_path / "original", external=True)
    copy_directory = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    assert load_model(copy_directory).fingerprint == model.fingerprint

    weights_path = copy_directory / "network.onnx.data"
    weights_path.write_bytes(weights_path.read_bytes()[::-1])
    variants = [
        model,
        load_model(copy_directory),
        add_int8_calibration(model),
        add_int8_calibration(model, IMAGES[:1]),
        build_conv_graph().save_model(tmp_path / "other_card", external=True, mean=(0, 0, 0)),
    ]
    assert len({variant.fingerprint for variant in variants}) == len(variants)


def test_a_calibration_for_different_weights_is_rejected(tmp_path):
    write_int8_calibration(
        add_int8_calibration(build_conv_graph().save_model(tmp_path)).calibration, tmp_path / "calibration.yaml"
    )
    with pytest.raises(UgvsegError, match=r"`network_sha256` .* does not match the weights"):
        build_conv_graph(np.float16).save_model(tmp_path)


def test_a_missing_card_or_network_is_reported(tmp_path):
    with pytest.raises(UgvsegError, match="is not a model"):
        load_model(tmp_path)
    build_conv_graph().save_model(tmp_path).network_path.rename(tmp_path / "custom.onnx")
    with pytest.raises(UgvsegError, match=r"present: custom\.onnx"):
        load_model(tmp_path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_an_invalid_onnx_file_is_reported_with_its_path(tmp_path, content):
    build_conv_graph().save_model(tmp_path).network_path.write_bytes(content)
    with pytest.raises(UgvsegError, match=r"network\.onnx"):
        CpuNetwork(load_model(tmp_path))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"input": "x"}, "`input` is 'x', but the graph has 'image'"),
        ({"output": "y"}, "`output` is 'y', but the graph has 'Conv4'"),
        ({"classes": CLASSES[:3]}, "lists 3 classes, but the network outputs 4 channels"),
        ({"shape": (1, 64, 96, 3)}, r"not float \(1, 64, 96, 3\)"),
    ],
)
def test_a_mismatch_between_card_and_graph_is_reported(tmp_path, overrides, message):
    with pytest.raises(UgvsegError, match=message):
        CpuNetwork(build_conv_graph().save_model(tmp_path, **overrides)).compute_logits(IMAGES, 1)


def test_a_missing_external_weights_file_is_reported(tmp_path):
    build_conv_graph().save_model(tmp_path, external=True)
    (tmp_path / "network.onnx.data").unlink()
    with pytest.raises(UgvsegError, match=r"stores weights in 'network\.onnx\.data'"):
        CpuNetwork(load_model(tmp_path))


def test_weights_replaced_after_loading_are_not_cached_under_the_old_fingerprint(tmp_path):
    stale_model = build_conv_graph().save_model(tmp_path)
    build_conv_graph(np.float16).save_model(tmp_path)
    with pytest.raises(UgvsegError, match="has changed since"):
        CpuNetwork(stale_model)
