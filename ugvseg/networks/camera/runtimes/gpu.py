"""The interface of camera network inference on a GPU. Every call requires the primary CUDA context to be current."""

import importlib
import logging
from types import ModuleType
from typing import Protocol

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.images import InputShape, Shape
from ugvseg.networks.model import Model

logger = logging.getLogger(__name__)


class Binding(Protocol):
    """A network at one input shape. The addresses of its device buffers are constant until the network is closed."""

    input_address: int
    """The address of a contiguous float32 tensor, resized and normalised as on the CPU."""
    input_shape: Shape
    """(batch, 3, height, width)."""
    logits_address: int
    """The address of a contiguous float32 tensor. Each map covers a whole image, with half-pixel centres."""
    logits_shape: Shape
    """(batch, classes, rows, columns)."""
    capturable: bool
    """Whether the inference may be captured in a CUDA graph."""

    def enqueue_inference(self, stream_handle: int) -> None:
        """Enqueue the inference on a stream, without synchronizing or allocating."""


class GpuNetwork(Protocol):
    description: str
    input_shape: InputShape
    """Determines the input height and width for an image and an `image_ratio`."""

    def prepare_binding(self, batch_size: int, height: int, width: int) -> Binding:
        """Build or load the binding for this shape and warm it up. A repeated call returns the same binding."""

    def close(self) -> None:
        """Free every binding, once its enqueued work has completed."""


def import_tensorrt() -> ModuleType:
    try:
        return importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise UgvsegError(
            f"TensorRT cannot be imported ({error}; a Jetson's venv needs --system-site-packages)"
        ) from error


def open_gpu_network(model: Model) -> GpuNetwork:
    """Open the network with TensorRT if it is installed, and otherwise with torch in FP16."""
    try:
        trt = import_tensorrt()
    except UgvsegError as error:
        tensorrt_error = str(error)
    else:
        from ugvseg.networks.camera.runtimes.tensorrt_network import TensorRtNetwork

        return TensorRtNetwork(model, trt)
    try:
        import torch
    except ImportError as error:
        raise UgvsegError(f"{tensorrt_error}, nor can torch; install either to run the network on a GPU") from error
    if not torch.cuda.is_available():
        raise UgvsegError(
            f"{tensorrt_error} and torch {torch.__version__} detects no GPU; install TensorRT or a CUDA build of torch"
        )
    from ugvseg.networks.camera.runtimes.torch_network import TorchNetwork

    logger.info("%s, so torch runs the network", tensorrt_error)
    return TorchNetwork(model)
