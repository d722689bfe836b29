"""Parses and builds real engines with TensorRT-RTX, which does both without a GPU."""

import numpy as np
import pytest
from support.models import IMAGES, RandomGraph, add_int8_calibration, build_conv_graph, build_mixed_operator_graph

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph
from ugvseg.networks.camera.rewriting.gpu_graph import build_gpu_graph, find_weighted_layers
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.camera.runtimes.engines import EngineCheck, build_engine, generate_noise_image
from ugvseg.networks.model import load_model


@pytest.fixture(scope="module")
def trt():
    return pytest.importorskip("tensorrt_rtx_bindings", reason="TensorRT-RTX's wheels are for x86-64 only")


def test_the_starter_builds_in_int8_mixed_precision_and_fp16(trt):
    model = load_model()
    proto = build_float_graph(model)
    mixed_calibration = model.calibration.model_copy(update={"float_layers": tuple(find_weighted_layers(proto)[::2])})
    int8_bytes, mixed_bytes, fp16_bytes = (
        len(build_engine(trt, build_gpu_graph(proto, calibration), (1, 3, 384, 1248)))
        for calibration in (model.calibration, mixed_calibration, None)
    )
    assert 5e6 < int8_bytes < min(mixed_bytes, fp16_bytes)


def test_the_starter_builds_at_the_smallest_size(trt):
    model = load_model()
    assert build_engine(trt, build_gpu_graph(build_float_graph(model), model.calibration), (1, 3, 32, 32))


@pytest.mark.parametrize("build_graph", [build_mixed_operator_graph, lambda: build_conv_graph(np.float16)])
def test_other_architectures_build(trt, tmp_path, build_graph):
    model = add_int8_calibration(build_graph().save_model(tmp_path))
    assert build_engine(trt, build_gpu_graph(build_float_graph(model), model.calibration), (2, 3, *IMAGES[0].shape[:2]))


def test_an_unsupported_operator_is_reported(trt, tmp_path):
    graph = RandomGraph()
    graph.add_node("Mul", graph.add_conv("image", 3, 4), graph.add_node("ReduceMax", graph.add_node("Det", "image")))
    with pytest.raises(UgvsegError, match="cannot parse the network"):
        build_engine(trt, build_float_graph(graph.save_model(tmp_path)), (1, 3, 32, 32))


@pytest.mark.parametrize("size", [(32, 96), (192, 608)])
def test_validation_accepts_quantization_error_and_rejects_faults(size):
    images = [generate_noise_image(*size, seed=0)]
    (reference,) = CpuNetwork(load_model(), "float").compute_logits(images, 1)
    (quantized,) = CpuNetwork(load_model(), "int8").compute_logits(images, 1)
    assert EngineCheck.from_logits("int8", quantized, reference).passed
    for faulty in (quantized * np.nan, quantized * 0, np.roll(quantized, 1, -1), quantized[::-1, ::-1]):
        assert not EngineCheck.from_logits("int8", faulty, reference).passed
