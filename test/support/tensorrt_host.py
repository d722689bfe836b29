"""Mocks of TensorRT and PyCUDA: device memory is a NumPy array, and an engine runs its ONNX graph on the CPU.

They test the caching, validation and buffer handling of `TensorRtNetwork`, not the behaviour of TensorRT.
"""

import copy
import ctypes
import importlib
import json
import sys
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import numpy as np

from ugvseg.networks.sessions import open_session

NETWORK_MODULE = "ugvseg.networks.camera.runtimes.tensorrt_network"


def view_floats(address, shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


class MockAllocation:
    def __init__(self, byte_count):
        self._array = np.zeros(byte_count, np.uint8)

    def __int__(self):
        return self._array.ctypes.data


class MockEngine:
    """Both an engine and an execution context. Its plan is a line of JSON followed by an ONNX model."""

    def __init__(self, plan):
        header_json, _, graph = plan.partition(b"\n")
        header = json.loads(header_json)
        self._is_faulty = header["is_faulty"]
        self._session = open_session(graph, simulate_int8=True)
        self._input_name = self._session.get_inputs()[0].name
        self._output_name = self._session.get_outputs()[0].name
        batch = np.zeros(header["input_shape"], np.float32)
        self._shapes = {self._input_name: batch.shape, self._output_name: self._compute_logits(batch).shape}
        self._addresses = {}

    def create_execution_context(self):
        context = copy.copy(self)
        context._addresses = {}
        return context

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream_handle):
        logits = self._compute_logits(self._view_tensor(self._input_name))
        self._view_tensor(self._output_name)[:] = -logits if self._is_faulty else logits
        return True

    def _view_tensor(self, name):
        return view_floats(self._addresses[name], self._shapes[name])

    def _compute_logits(self, batch):
        return self._session.run(None, {self._input_name: batch})[0]


@dataclass
class MockGpu:
    """The state of the mocks, which a test can inspect and modify."""

    trt: ModuleType
    name: str = "Orin"
    builds: list = field(default_factory=list)
    """The (precision, input shape) of each engine built so far."""
    faulty_precisions: tuple = ()
    """Engines of these precisions output negated logits."""
    pending_deserialization_failures: int = 0

    def build_engine(self, trt, proto, input_shape):
        precision = "int8" if any(node.op_type == "QuantizeLinear" for node in proto.graph.node) else "fp16"
        self.builds.append((precision, input_shape))
        header = {"is_faulty": precision in self.faulty_precisions, "input_shape": input_shape}
        return json.dumps(header).encode() + b"\n" + proto.SerializeToString()

    def deserialize_engine(self, plan):
        if self.pending_deserialization_failures:
            self.pending_deserialization_failures -= 1
            return None
        return MockEngine(plan)


def install_gpu_mocks(monkeypatch):
    """Replace the modules tensorrt, pycuda and cuda.bindings for the duration of a test."""
    trt = ModuleType("tensorrt")
    gpu = MockGpu(trt)
    trt.__version__ = "10.3.0"
    trt.Logger = Mock()
    trt.Runtime = lambda logger: SimpleNamespace(deserialize_cuda_engine=gpu.deserialize_engine)

    device = SimpleNamespace(name=lambda: gpu.name, compute_capability=lambda: (8, 7), multiprocessor_count=8)
    driver = Mock(Error=OSError, mem_alloc=MockAllocation, Context=SimpleNamespace(get_device=lambda: device))
    driver.Device.return_value = Mock(compute_capability=device.compute_capability, multiprocessor_count=8)
    driver.memcpy_htod = lambda address, array: np.copyto(view_floats(address, array.shape), array)
    driver.memcpy_dtoh = lambda array, address: np.copyto(array, view_floats(address, array.shape))
    cuda = Mock(cuMemcpyDtoDAsync=_copy_memory, CUresult=SimpleNamespace(CUDA_SUCCESS=0))

    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=driver))
    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(driver=cuda))
    # Register the entry with monkeypatch, so that the module imported with these mocks is removed on teardown.
    monkeypatch.setitem(sys.modules, NETWORK_MODULE, None)
    del sys.modules[NETWORK_MODULE]
    importlib.import_module(NETWORK_MODULE).build_engine = gpu.build_engine
    return gpu


def _copy_memory(target_address, source_address, byte_count, stream_handle):
    ctypes.memmove(target_address, source_address, byte_count)
    return (0,)
