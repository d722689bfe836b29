"""The CPU's network with the `GpuNetwork` interface, to test the kernels in isolation on the host or on a GPU."""

import math
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from support.cuda_host.driver import HostGpu

from ldls_node.backends.cuda.backend import CudaBackend
from ldls_node.constants import DEFAULT
from ldls_node.pipeline import Segmenter
from ugvseg.networks.camera.focal_scale import compute_focal_scales
from ugvseg.networks.camera.runtimes.cpu import CpuNetwork
from ugvseg.threads import SINGLE_THREAD


class HostBinding:
    """Converts the input tensor back to `images`, and runs onnxruntime on them."""

    def __init__(self, driver, network, batch_size, height, width):
        self.driver = driver
        self.network = network
        self.capturable = isinstance(driver, HostGpu)
        (logits,) = network.compute_logits([np.zeros((height, width, 3), np.uint8)], 1.0)
        logits_height, logits_width, class_count = logits.shape
        self.input_shape = batch_size, 3, height, width
        self.logits_shape = batch_size, class_count, logits_height, logits_width
        self.allocations = [driver.mem_alloc(4 * math.prod(shape)) for shape in (self.input_shape, self.logits_shape)]
        self.input_address, self.logits_address = map(int, self.allocations)

    def enqueue_inference(self, stream_handle):
        if self.capturable:
            self.driver.streams[stream_handle].add_operation(self.run_inference)
        else:
            self.driver.Context.synchronize()
            self.run_inference()
            self.driver.Context.synchronize()

    def run_inference(self):
        card = self.network.model.card
        planes = np.empty(self.input_shape, np.float32)
        self.driver.memcpy_dtoh(planes, self.input_address)
        pixels = np.rint(255 * (planes.transpose(0, 2, 3, 1) * card.std + card.mean)).astype(np.uint8)
        self.images = np.ascontiguousarray(pixels[..., :: 1 if card.channel_order == "rgb" else -1])
        self.logit_maps = self.network.compute_logits(list(self.images), 1.0)
        self.driver.memcpy_htod(self.logits_address, np.ascontiguousarray(np.transpose(self.logit_maps, (0, 3, 1, 2))))


class HostNetwork:
    description = "onnxruntime on the host"

    def __init__(self, driver, model):
        self.driver = driver
        self.network = CpuNetwork(model)
        self.bindings = {}
        self.input_shape = self.network.input_shape

    def prepare_binding(self, *shape):
        if shape not in self.bindings:
            self.bindings[shape] = HostBinding(self.driver, self.network, *shape)
        return self.bindings[shape]

    def get_last_images(self, frame, image_ratio):
        """The network's input for each view of `frame`, which must be the latest frame."""
        return [binding.images[index] for binding, index in self._locate_views(frame, image_ratio)]

    def get_last_logits(self, frame, image_ratio):
        """The network's output for each view of `frame`, which must be the latest frame."""
        return [binding.logit_maps[index] for binding, index in self._locate_views(frame, image_ratio)]

    def _locate_views(self, frame, image_ratio):
        """Each view's binding and its index in that binding's batch."""
        locations = [None] * len(frame.views)
        images = [view.rgb for view in frame.views]
        focal_scales = compute_focal_scales(frame.views, self.network.model.card)
        for size, view_indices in self.input_shape.group_by_input_size(images, image_ratio, focal_scales).items():
            for batch_index, view_index in enumerate(view_indices):
                locations[view_index] = self.bindings[(len(view_indices), *size)], batch_index
        return locations

    def close(self):
        self.bindings.clear()


@contextmanager
def install_host_gpu(gpu):
    """Make the devices `auto` and `cuda` open `gpu`, a `HostGpu`."""
    with (
        patch("ldls_node.backends.cuda.device.open_device", gpu.open_device),
        patch("ugvseg.networks.camera.runtimes.gpu.open_gpu_network", lambda model: HostNetwork(gpu, model)),
    ):
        yield gpu


def create_segmenter(device, model, constants=DEFAULT):
    """A segmenter that skips kernel validation. Tests can inspect its `backend` and its `network`, a `HostNetwork`."""
    network = HostNetwork(device.driver, model)
    backend = CudaBackend(device, lambda _: network, model, constants, SINGLE_THREAD)
    with patch("ldls_node.backends.recovery.open_cuda_backend", return_value=backend):
        segmenter = Segmenter(model, "cuda", constants)
    segmenter.network = network
    segmenter.backend = backend
    return segmenter
