"""Runtime selection, and the caching, validation and buffers of `TensorRtNetwork`, on a mocked GPU."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
from support.models import IMAGES, add_int8_calibration, build_conv_graph, compute_relative_error
from support.tensorrt_host import install_gpu_mocks, view_floats

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.images import normalise_images
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.camera.runtimes.gpu import open_gpu_network
from ugvseg.networks.model import load_model


@pytest.fixture
def mock_gpu(monkeypatch):
    return install_gpu_mocks(monkeypatch)


@pytest.fixture
def model(tmp_path):
    return add_int8_calibration(build_conv_graph().save_model(tmp_path / "model"))


@pytest.mark.parametrize("graph_batch_size", ["dynamic", 1, 2, 4])
def test_logits_are_written_to_the_logits_address(mock_gpu, tmp_path, graph_batch_size):
    model = add_int8_calibration(
        build_conv_graph().save_model(tmp_path / "model", shape=(graph_batch_size, 3, "h", "w"))
    )
    network = open_gpu_network(model)
    binding = network.prepare_binding(3, 64, 96)
    assert network.prepare_binding(3, 64, 96) is binding
    view_floats(binding.input_address, binding.input_shape)[:] = normalise_images(IMAGES[:3], model.card)
    binding.enqueue_inference(0)
    logits = view_floats(binding.logits_address, binding.logits_shape).transpose(0, 2, 3, 1)
    assert compute_relative_error(logits, CpuNetwork(model, "float").compute_logits(IMAGES[:3], 1)) < 0.03


def test_an_engine_is_rebuilt_only_if_stale_or_corrupt(mock_gpu, model, cache_directory):
    def count_builds(model=model, width=32):
        mock_gpu.builds.clear()
        open_gpu_network(model).prepare_binding(1, 32, width)
        return len(mock_gpu.builds)

    assert count_builds() == 1
    assert count_builds() == 0
    assert count_builds(width=64) == 1
    assert count_builds(model=add_int8_calibration(model, IMAGES[:1])) == 1
    mock_gpu.name = "Thor"
    assert count_builds() == 1
    mock_gpu.trt.__version__ = "11.0.0"
    assert count_builds() == 1
    mock_gpu.pending_deserialization_failures = 1
    assert count_builds() == 1
    for path in cache_directory.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert count_builds() == 1
    assert count_builds() == 0


def test_a_frame_with_a_missing_camera_needs_no_new_engine(mock_gpu, model):
    network = open_gpu_network(model)
    batch = normalise_images(IMAGES[:3], model.card)
    expected = network.prepare_binding(3, 64, 96).run_synchronously(batch)
    for camera_count in (2, 1):
        logits = network.prepare_binding(camera_count, 64, 96).run_synchronously(batch[:camera_count])
        np.testing.assert_array_equal(logits, expected[:camera_count])
    assert mock_gpu.builds == [("int8", (1, 3, 64, 96))]


def test_a_faulty_int8_engine_falls_back_to_a_cached_fp16_engine(mock_gpu, model, caplog):
    mock_gpu.faulty_precisions = ("int8",)
    for _ in range(2):
        network = open_gpu_network(model)
        network.prepare_binding(1, 64, 96)
        assert network.checks[64, 96].precision == "fp16"
    assert [precision for precision, _ in mock_gpu.builds] == ["int8", "fp16"]
    assert "differ from the float model's" in caplog.text


def test_a_faulty_engine_is_neither_used_nor_cached(mock_gpu, model):
    mock_gpu.faulty_precisions = ("int8", "fp16")
    with pytest.raises(UgvsegError, match="no usable engine"):
        open_gpu_network(model).prepare_binding(1, 64, 96)
    mock_gpu.faulty_precisions = ()
    network = open_gpu_network(model)
    network.prepare_binding(1, 64, 96)
    assert network.checks[64, 96].precision == "int8"


def test_a_tensorrt_initialization_failure_is_reported(mock_gpu, model):
    mock_gpu.trt.Runtime = Mock(side_effect=TypeError("pybind11::init(): factory function returned nullptr"))
    with pytest.raises(UgvsegError, match="cannot initialize on this GPU"):
        open_gpu_network(model)


def test_a_cuda_error_in_torch_is_reported(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.Module, "cuda", Mock(side_effect=RuntimeError("CUDA error: out of memory")))
    with pytest.raises(UgvsegError, match="torch cannot use the GPU: CUDA error"):
        open_gpu_network(load_model())


def test_the_error_names_both_runtimes_if_neither_is_installed(monkeypatch, model):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UgvsegError, match=r"TensorRT cannot be imported.*nor can torch"):
        open_gpu_network(model)
