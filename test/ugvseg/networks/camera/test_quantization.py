import numpy as np
import onnx
import pytest
from support.models import (
    IMAGES,
    add_int8_calibration,
    build_conv_graph,
    build_int8_sensitive_graph,
    build_mixed_operator_graph,
    compute_relative_error,
)

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.images import normalise_images
from ugvseg.networks.camera.quantization import export_model, quantize_model
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph
from ugvseg.networks.camera.rewriting.gpu_graph import build_gpu_graph
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.model import load_model
from ugvseg.networks.onnx_files import get_initializers
from ugvseg.networks.sessions import open_session


def test_only_the_sensitive_layer_is_excluded_from_int8(tmp_path):
    model = build_int8_sensitive_graph().save_model(tmp_path / "source")
    assert quantize_model(model, IMAGES, budget_percent=100).label_changes.max_percent > 10
    result = quantize_model(model, IMAGES, budget_percent=4)
    assert result.calibration.float_layers == ("sensitive",)
    assert result.label_changes.max_percent <= 4

    export_model(model, result.calibration, tmp_path / "exported")
    float_labels = np.argmax(CpuNetwork(model).compute_logits(IMAGES, 1), -1)
    quantized_labels = np.argmax(CpuNetwork(load_model(tmp_path / "exported")).compute_logits(IMAGES, 1), -1)
    assert 0 < np.mean(float_labels != quantized_labels) < 0.04


def test_a_smaller_budget_excludes_more_layers_from_int8(tmp_path):
    model = build_mixed_operator_graph().save_model(tmp_path)
    large_budget = quantize_model(model, IMAGES, budget_percent=20)
    small_budget = quantize_model(model, IMAGES, budget_percent=0.3)
    assert not large_budget.calibration.float_layers
    assert small_budget.calibration.float_layers
    assert small_budget.label_changes.max_percent <= 0.3 < large_budget.label_changes.max_percent


@pytest.mark.parametrize(("is_int8", "tolerance"), [(True, 0.045), (False, 0.005)])
def test_the_tensorrt_graph_is_valid_and_symmetric_and_matches_float(tmp_path, is_int8, tolerance):
    model = add_int8_calibration(build_mixed_operator_graph().save_model(tmp_path))
    proto = build_gpu_graph(build_float_graph(model), model.calibration if is_int8 else None)
    onnx.checker.check_model(proto, full_check=True)
    initializers = get_initializers(proto.graph)
    producers = {node.output[0]: node for node in proto.graph.node}
    weighted_nodes = [node for node in proto.graph.node if node.op_type in ("Conv", "ConvTranspose", "MatMul")]
    for node in weighted_nodes:
        if not is_int8:
            assert initializers[node.input[1]].dtype == np.float16
            continue
        for producer in map(producers.get, node.input[:2]):
            assert producer.op_type == "DequantizeLinear"
            zero_points = initializers[producer.input[2]]
            assert not zero_points.any()
    session = open_session(proto.SerializeToString(), simulate_int8=True)
    logits = session.run(None, {"image": normalise_images(IMAGES, model.card)})[0].transpose(0, 2, 3, 1)
    assert compute_relative_error(logits, CpuNetwork(model, "float").compute_logits(IMAGES, 1)) < tolerance


def test_export_does_not_modify_a_non_empty_directory(tmp_path):
    model = add_int8_calibration(build_conv_graph().save_model(tmp_path))
    with pytest.raises(UgvsegError, match="already exists"):
        export_model(model, model.calibration, tmp_path)
    assert not (tmp_path / "calibration.yaml").exists()


def test_export_copies_the_lidar_network(tmp_path):
    starter = load_model()
    export_model(starter, starter.calibration, tmp_path / "copy")
    assert load_model(tmp_path / "copy").require_lidar().fingerprint == starter.require_lidar().fingerprint
