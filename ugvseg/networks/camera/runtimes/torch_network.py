"""ICNet inference with torch in FP16, for a GPU without TensorRT."""

import itertools

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ugvseg.errors import UgvsegError
from ugvseg.networks.camera.export import load_icnet
from ugvseg.networks.camera.images import InputShape, Shape
from ugvseg.networks.model import Model


class Fp16Runner:
    """Runs a network in FP16, with float32 input and output buffers at fixed addresses."""

    def __init__(self, network: nn.Module, shape: Shape) -> None:
        self._network = network
        self.input_buffer = torch.zeros(shape, device=next(network.parameters()).device)
        self.logits_buffer = self._compute_logits().float().contiguous()

    def run_inference(self) -> None:
        self.logits_buffer.copy_(self._compute_logits())

    def _compute_logits(self) -> torch.Tensor:
        images = self.input_buffer.to(torch.half, memory_format=torch.channels_last)
        logits: torch.Tensor = self._network(images).logits
        return logits


class TorchBinding:
    """Replays a CUDA graph that torch captured, which avoids about 100 launches from Python and all allocations."""

    capturable = False

    def __init__(self, network: nn.Module, shape: Shape) -> None:
        self._runner = Fp16Runner(network, shape)
        self.input_address = self._runner.input_buffer.data_ptr()
        self.input_shape = shape
        self.logits_address = self._runner.logits_buffer.data_ptr()
        self.logits_shape = tuple(self._runner.logits_buffer.shape)
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._runner.run_inference()  # cuDNN initializes on its first use of a stream, which must not be captured.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._runner.run_inference()
        self.enqueue_inference(stream.cuda_stream)
        torch.cuda.synchronize()

    def enqueue_inference(self, stream_handle: int) -> None:
        try:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream_handle)):  # type: ignore[no-untyped-call]
                self._graph.replay()
        except RuntimeError as error:
            raise UgvsegError(f"torch could not enqueue the inference: {error}") from error


class TorchNetwork:
    """A `GpuNetwork` for the models that `ugvseg model train` writes."""

    def __init__(self, model: Model) -> None:
        try:
            self._network = load_fp16_icnet(model).cuda()
        except UgvsegError as error:
            raise UgvsegError(f"{error}; any other network needs TensorRT to run on a GPU") from error
        except RuntimeError as error:
            raise UgvsegError(f"torch cannot use the GPU: {error}") from error
        self._bindings: dict[Shape, TorchBinding] = {}
        self.input_shape = InputShape(None, None, None, model.card.size_multiple)
        self.description = f"torch {torch.__version__}, fp16, {torch.cuda.get_device_name()}"

    def prepare_binding(self, batch_size: int, height: int, width: int) -> TorchBinding:
        shape = (batch_size, 3, height, width)
        if shape not in self._bindings:
            try:
                self._bindings[shape] = TorchBinding(self._network, shape)
            except RuntimeError as error:
                raise UgvsegError(
                    f"torch cannot run the network on {batch_size} images of {width}x{height}: {error}"
                ) from error
        return self._bindings[shape]

    def close(self) -> None:
        self._bindings.clear()
        torch.cuda.empty_cache()


def load_fp16_icnet(model: Model) -> nn.Module:
    """Load the model's ICNet in FP16. Batch normalisation is folded first, since its variances exceed FP16's range."""
    network = load_icnet(model)
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    network.to(torch.half, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.requires_grad_(False)
