"""Building a TensorRT engine and validating its output. This module makes no CUDA calls of its own."""

import copy
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from ugvseg.errors import UgvsegError
from ugvseg.files import Record

WORKSPACE_BYTES = 1 << 30
"""TensorRT's default is all GPU memory, which on a Jetson is also the system memory."""
MAX_HIGH_MARGIN_CHANGED_PERCENT = 10.0
MAX_REPORTED_PARSER_ERRORS = 3

EnginePrecision = Literal["int8", "fp16"]


class EngineCheck(Record):
    """The comparison of an engine's labels with the float model's, made when the engine was built."""

    precision: EnginePrecision
    changed_percent: float
    high_margin_changed_percent: float
    """Among the cells whose margin between the top two float logits is at least the median.

    Rounding changes only labels with a small margin, whereas a fault also changes these.
    """

    @classmethod
    def from_logits(
        cls, precision: EnginePrecision, logits: NDArray[np.float32], reference_logits: NDArray[np.float32]
    ) -> "EngineCheck":
        """Compare logits whose last axis is the class."""
        is_changed = (logits.argmax(-1) != reference_logits.argmax(-1)) | ~np.isfinite(logits).all(-1)
        top_two = np.sort(reference_logits)[..., -2:]
        margins = top_two[..., -1] - top_two[..., 0]
        has_high_margin = margins >= np.median(margins)
        return cls(
            precision=precision,
            changed_percent=100 * is_changed.mean(),
            high_margin_changed_percent=100 * is_changed[has_high_margin].mean(),
        )

    @property
    def passed(self) -> bool:
        return self.high_margin_changed_percent <= MAX_HIGH_MARGIN_CHANGED_PERCENT


@functools.cache
def get_tensorrt_logger(trt: ModuleType) -> Any:
    """Return the process's only logger. TensorRT retains the first one that it receives, so it must never be freed."""
    return trt.Logger(trt.Logger.ERROR)


def create_tensorrt_object(trt: ModuleType, constructor: Callable[[Any], Any]) -> Any:
    """Call `constructor`, which is `trt.Builder` or `trt.Runtime`."""
    try:
        return constructor(get_tensorrt_logger(trt))
    except TypeError as error:  # The bindings raise TypeError if CUDA initialization fails.
        raise UgvsegError(
            f"TensorRT {trt.__version__} cannot initialize on this GPU; "
            "see its log above, and check that it was built for the installed CUDA version"
        ) from error


def build_engine(trt: ModuleType, gpu_proto: ModelProto, input_shape: tuple[int, ...]) -> bytes:
    """Build a serialized engine for one input shape. `trt` is TensorRT 8.6, 10, 11 or TensorRT-RTX."""
    proto = copy.copy(gpu_proto)
    for dimension, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
        dimension.dim_value = size
    builder = create_tensorrt_object(trt, trt.Builder)
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    if hasattr(trt.BuilderFlag, "FP16"):
        # Before TensorRT 11, each precision in the graph must also be enabled by a builder flag.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        config.set_flag(trt.BuilderFlag.FP16)
        if any(node.op_type == "DequantizeLinear" for node in proto.graph.node):
            config.set_flag(trt.BuilderFlag.INT8)
    else:
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_tensorrt_logger(trt))
    if not parser.parse(proto.SerializeToString()):
        error_count = min(MAX_REPORTED_PARSER_ERRORS, parser.num_errors)
        errors = "; ".join(parser.get_error(index).desc() for index in range(error_count))
        raise UgvsegError(f"TensorRT {trt.__version__} cannot parse the network: {' '.join(errors.split())}")
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UgvsegError(f"TensorRT {trt.__version__} failed to build an engine for {input_shape}; see its log above")
    return bytes(plan)


def generate_noise_image(height: int, width: int, seed: int) -> NDArray[np.uint8]:
    """Generate multi-octave colour noise, for validating an engine when no camera image is available."""
    rng = np.random.default_rng(seed)
    image = np.zeros((height, width, 3))
    for octave, grid_size in enumerate((3, 9, 27, 81)):
        brightness = rng.normal(0, 40, (grid_size, grid_size, 1))
        colour = rng.normal(0, 15, (grid_size, grid_size, 3))
        image += 0.7**octave * cv2.resize(brightness + colour, (width, height))
    return np.asarray(np.clip(115 + image, 0, 255), np.uint8)
