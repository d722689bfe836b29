"""Inference with TensorRT: one cached, validated engine per image size, and one execution context per input shape.

An engine has batch size 1 unless the graph fixes another, so a frame with a missing camera never triggers a build.
The API calls were checked against the names and signatures in the Python bindings of TensorRT 8.6.1, 10.3 and 11.4.
"""

import functools
import logging
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycuda import driver

from ugvseg.errors import UgvsegError
from ugvseg.frame import View
from ugvseg.networks.cache import load_or_compute
from ugvseg.networks.camera.focal_scale import compute_focal_scales
from ugvseg.networks.camera.images import Shape, normalise_images, resize_image
from ugvseg.networks.camera.rewriting.float_graph import build_float_graph, get_input_shape
from ugvseg.networks.camera.rewriting.gpu_graph import build_gpu_graph
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.networks.camera.runtimes.engines import (
    EngineCheck,
    EnginePrecision,
    build_engine,
    create_tensorrt_object,
    generate_noise_image,
)
from ugvseg.networks.camera.sizes import IMAGE_RATIOS
from ugvseg.networks.model import Model

logger = logging.getLogger(__name__)

MIN_TENSORRT_VERSION = (8, 6)
FLOAT32_BYTES = 4

Size = tuple[int, int]
"""(height, width)."""
Images = Sequence[NDArray[np.uint8]]


class EngineDeserializationError(UgvsegError):
    """TensorRT rejected a serialized engine."""


class EngineBinding:
    """An execution context and its buffers. A batch larger than the engine's is processed in several runs."""

    capturable = True

    def __init__(self, engine: Any, input_name: str, logits_name: str, batch_size: int) -> None:
        self._engine = engine  # The engine must outlive its context.
        self._context = engine.create_execution_context()
        if self._context is None:
            raise UgvsegError("TensorRT cannot create an execution context; check the free GPU memory")
        self._engine_batch_size, *image_shape = tuple(self._context.get_tensor_shape(input_name))
        _, *logit_map_shape = tuple(self._context.get_tensor_shape(logits_name))
        self._batch_size = batch_size
        self.input_shape: Shape = (batch_size, *image_shape)
        self.logits_shape: Shape = (batch_size, *logit_map_shape)
        self._image_bytes = FLOAT32_BYTES * math.prod(image_shape)
        self._logit_map_bytes = FLOAT32_BYTES * math.prod(logit_map_shape)

        self._allocations: list[Any] = []
        self._engine_input_address, self._engine_logits_address = self._allocate_buffers(self._engine_batch_size)
        if batch_size == self._engine_batch_size:
            self.input_address = self._engine_input_address
            self.logits_address = self._engine_logits_address
        else:
            self.input_address, self.logits_address = self._allocate_buffers(batch_size)
        self._bind_tensor(input_name, self._engine_input_address)
        self._bind_tensor(logits_name, self._engine_logits_address)
        driver.memset_d8(self._engine_input_address, 0, self._engine_batch_size * self._image_bytes)

    def enqueue_inference(self, stream_handle: int) -> None:
        if self._batch_size == self._engine_batch_size:
            self._execute_engine(stream_handle)
            return
        # The images are copied because TensorRT requires 256-byte alignment, which offsets within a batch may lack.
        for start in range(0, self._batch_size, self._engine_batch_size):
            image_count = min(self._engine_batch_size, self._batch_size - start)
            input_address = self.input_address + start * self._image_bytes
            logits_address = self.logits_address + start * self._logit_map_bytes
            _copy_on_device(self._engine_input_address, input_address, image_count * self._image_bytes, stream_handle)
            self._execute_engine(stream_handle)
            _copy_on_device(
                logits_address, self._engine_logits_address, image_count * self._logit_map_bytes, stream_handle
            )

    def run_synchronously(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        """Run the inference with input and output in host memory, for validation and warm-up."""
        logits = np.empty(self.logits_shape, np.float32)
        stream = driver.Stream()
        driver.memcpy_htod(self.input_address, batch)
        self.enqueue_inference(stream.handle)
        stream.synchronize()
        driver.memcpy_dtoh(logits, self.logits_address)
        return logits

    def close(self) -> None:
        self._context = None
        self._engine = None
        self._allocations.clear()

    def _allocate_buffers(self, batch_size: int) -> tuple[int, int]:
        """Return the addresses of a new input buffer and a new logits buffer."""
        input_buffer = driver.mem_alloc(batch_size * self._image_bytes)
        logits_buffer = driver.mem_alloc(batch_size * self._logit_map_bytes)
        self._allocations += [input_buffer, logits_buffer]
        return int(input_buffer), int(logits_buffer)

    def _bind_tensor(self, name: str, address: int) -> None:
        if not self._context.set_tensor_address(name, address):
            raise UgvsegError(f"TensorRT rejected the buffer for {name!r}; see its log above")

    def _execute_engine(self, stream_handle: int) -> None:
        if not self._context.execute_async_v3(stream_handle):
            raise UgvsegError("TensorRT could not enqueue the inference; see its log above")


class TensorRtNetwork:
    """A `GpuNetwork`. A model without an INT8 calibration runs in FP16."""

    def __init__(self, model: Model, trt: ModuleType) -> None:
        if tuple(map(int, trt.__version__.split(".")[:2])) < MIN_TENSORRT_VERSION:
            raise UgvsegError(f"TensorRT {trt.__version__} is too old; install 8.6 or later (JetPack 6)")
        device = driver.Context.get_device()
        self._model = model
        self._trt = trt
        self._float_proto = build_float_graph(model)
        self._precisions: tuple[EnginePrecision, ...] = ("int8", "fp16") if model.calibration else ("fp16",)
        self._preferred_precision = self._precisions[0]
        gpu_identity = (device.name(), device.compute_capability(), device.multiprocessor_count)
        self._cache_key = (model.fingerprint, trt.__version__, gpu_identity, self._preferred_precision)
        self._runtime = create_tensorrt_object(trt, trt.Runtime)
        self._bindings: dict[Shape, EngineBinding] = {}
        self._engines: dict[Size, Any] = {}
        self.checks: dict[Size, EngineCheck] = {}
        self.input_shape = get_input_shape(self._float_proto, model.card)
        self.description = f"TensorRT {trt.__version__}, {self._preferred_precision}, {device.name()}"

    def prepare_binding(
        self, batch_size: int, height: int, width: int, validation_images: Images = ()
    ) -> EngineBinding:
        """A newly built engine is validated on `validation_images`, or on a noise image if there are none."""
        size = (height, width)
        if size not in self._engines:
            try:
                self._load_engine(size, validation_images, rebuild=False)
            except EngineDeserializationError:
                logger.warning("rebuilding the cached engine for %dx%d, which TensorRT rejects", width, height)
                self._load_engine(size, validation_images, rebuild=True)
        binding_key = (batch_size, height, width)
        if binding_key not in self._bindings:
            binding = self._create_binding(self._engines[size], batch_size)
            # The first run is slow, and cannot be captured in a CUDA graph.
            binding.run_synchronously(np.zeros(binding.input_shape, np.float32))
            self._bindings[binding_key] = binding
        return self._bindings[binding_key]

    def list_input_sizes(self, views: Sequence[View]) -> list[Size]:
        """Return the input sizes of `views` over all values of `image_ratio`."""
        images = [view.rgb for view in views]
        focal_scales = compute_focal_scales(views, self._model.card)
        groups = (self.input_shape.group_by_input_size(images, ratio, focal_scales) for ratio in IMAGE_RATIOS)
        return sorted({size for indices_by_size in groups for size in indices_by_size})

    def close(self) -> None:
        for binding in self._bindings.values():
            binding.close()
        self._bindings.clear()
        self._engines.clear()

    def _create_binding(self, engine: Any, batch_size: int) -> EngineBinding:
        return EngineBinding(engine, self._model.card.input, self._float_proto.graph.output[0].name, batch_size)

    def _load_engine(self, size: Size, validation_images: Images, rebuild: bool) -> None:
        height, width = size
        shape = (self.input_shape.batch_size or 1, 3, height, width)
        key = (*self._cache_key, shape)
        entry = load_or_compute(key, lambda: self._build_cache_entry(shape, validation_images), refresh=rebuild)
        check_json, _, plan = entry.partition(b"\n")
        self._engines[size] = self._deserialize_engine(plan)
        self.checks[size] = EngineCheck.model_validate_json(check_json)
        if self.checks[size].precision != self._preferred_precision:
            logger.warning("the engine for %dx%d is in FP16, since INT8 failed when it was built", width, height)

    def _deserialize_engine(self, plan: bytes) -> Any:
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EngineDeserializationError("TensorRT cannot load the engine; see its log above")
        return engine

    def _build_cache_entry(self, shape: Shape, validation_images: Images) -> bytes:
        """Return a line of JSON with the `EngineCheck`, followed by the first engine that passes validation."""
        _, _, height, width = shape
        logger.info("building a TensorRT engine for %dx%d; this may take minutes, once", width, height)
        validation_images = validation_images or [generate_noise_image(height, width, seed=0)]
        images = [resize_image(image, (height, width)) for image in validation_images]
        batch = normalise_images(images, self._model.card)
        reference_logits = np.stack(self._reference_network.compute_logits(images, 1.0))
        failures = []
        for precision in self._precisions:
            proto = build_gpu_graph(self._float_proto, self._model.calibration if precision == "int8" else None)
            try:
                plan = build_engine(self._trt, proto, shape)
                logits = self._create_binding(self._deserialize_engine(plan), len(images)).run_synchronously(batch)
            except UgvsegError as error:
                reason = str(error)
            else:
                check = EngineCheck.from_logits(precision, logits.transpose(0, 2, 3, 1), reference_logits)
                if check.passed:
                    return check.model_dump_json().encode() + b"\n" + plan
                reason = f"{check.changed_percent:.0f}% of its labels differ from the float model's"
            logger.warning("rejected the engine in %s: %s", precision, reason)
            failures.append(f"{precision}: {reason}")
        raise UgvsegError(f"no usable engine for {width}x{height} ({'; '.join(failures)}); use --device cpu")

    @functools.cached_property
    def _reference_network(self) -> CpuNetwork:
        return CpuNetwork(self._model, "float")


def _copy_on_device(target_address: int, source_address: int, byte_count: int, stream_handle: int) -> None:
    from cuda.bindings import driver as cuda  # PyCUDA's copy functions accept only its own stream objects.

    (status,) = cuda.cuMemcpyDtoDAsync(target_address, source_address, byte_count, stream_handle)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise UgvsegError(f"a device-to-device copy of {byte_count} bytes failed: {status.name}")
