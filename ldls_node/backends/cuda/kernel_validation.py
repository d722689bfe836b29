"""Validation of the kernels on the actual GPU before their first use: a small frame must give the CPU's results."""

import math
from collections.abc import Sequence
from contextlib import closing
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cpu.backend import CpuBackend
from ldls_node.backends.cuda import device as cuda_device
from ldls_node.backends.cuda.backend import CudaBackend
from ldls_node.backends.cuda.device import GpuError
from ldls_node.backends.protocol import Backend, LabelsAndConfidence
from ldls_node.constants import DEFAULT
from ldls_node.settings import MAX_SETTINGS
from ldls_node.step_sizes import compute_step_sizes
from ldls_node.unary_scores import ScoreTable
from ugvseg.camera import Camera
from ugvseg.frame import Frame, Scan, View
from ugvseg.geometry.cones import MAX_SLOPE
from ugvseg.networks.camera.images import InputShape, normalise_images, resize_image
from ugvseg.networks.model import Model
from ugvseg.threads import SINGLE_THREAD

MIN_AGREEMENT = 0.995
"""The fraction of points whose label, confidence and height must match. Rounding changes only a few near ties."""
CONFIDENCE_TOLERANCE = 0.02
HEIGHT_TOLERANCE_M = 1e-3
MAX_GREY_LEVEL_ERROR = 2.5
INPUT_SIZE = (32, 64)
IMAGE_RATIO = 0.5
LIDAR_RATIO = 0.7


class _ConstantNetwork:
    """A `GpuNetwork` that returns constant logits, so that no engine has to be built."""

    description = "constant logits"
    input_shape = InputShape(None, *INPUT_SIZE, 1)

    def __init__(self, driver: ModuleType, logits: NDArray[np.float32]) -> None:
        self._driver = driver
        planes = np.ascontiguousarray(logits.transpose(2, 0, 1)[None])
        self._allocations = driver.mem_alloc(4 * 3 * math.prod(INPUT_SIZE)), driver.mem_alloc(planes.nbytes)
        self._binding = _ConstantBinding(int(self._allocations[0]), int(self._allocations[1]), planes.shape)
        driver.memcpy_htod(self._binding.logits_address, planes)
        # An upload from pageable memory may return before it completes, whereas a download waits for it.
        driver.memcpy_dtoh(planes, self._binding.logits_address)

    def prepare_binding(self, batch_size: int, height: int, width: int) -> "_ConstantBinding":
        return self._binding

    def download_input(self) -> NDArray[np.float32]:
        pixels = np.empty(self._binding.input_shape, np.float32)
        self._driver.memcpy_dtoh(pixels, self._binding.input_address)
        return pixels

    def close(self) -> None:
        del self._allocations


class _ConstantBinding:
    capturable = False

    def __init__(self, input_address: int, logits_address: int, logits_shape: tuple[int, ...]) -> None:
        self.input_address = input_address
        self.logits_address = logits_address
        self.logits_shape = logits_shape
        self.input_shape: tuple[int, ...] = (1, 3, *INPUT_SIZE)

    def enqueue_inference(self, stream_handle: int) -> None:
        """The logits are already in device memory."""


class _ConstantLogitsBackend(CpuBackend):
    def __init__(self, model: Model, logits: NDArray[np.float32]) -> None:
        super().__init__(model, DEFAULT, SINGLE_THREAD)
        self._logits = [logits]

    def segment_images(self, image_ratio: float, focal_scales: Sequence[float]) -> None:
        """The logits are constant."""


def validate_kernels(model: Model) -> float:
    """Return the fraction of points on which the GPU agrees with the CPU. Raises `GpuError` below MIN_AGREEMENT."""
    rng = np.random.default_rng(0)
    frame = _create_test_frame(rng)
    logits = rng.normal(0, 3, (8, 16, len(model.classes))).astype(np.float32)
    scores = rng.dirichlet(np.full(len(model.classes), 0.2), 50).astype(np.float32)
    scores[:, [not entry.has_points for entry in model.classes]] = 0
    table = ScoreTable(rng.integers(-50, 50, len(frame.scan.xyz), np.int32).clip(-1), scores)
    with closing(cuda_device.open_device()) as device:
        with device.activate_context():
            network = _ConstantNetwork(device.driver, logits)
        with closing(CudaBackend(device, lambda _: network, model, DEFAULT, SINGLE_THREAD)) as cuda:
            height_m, (labels, confidence) = _run_stages(cuda, frame, table)
            with device.activate_context():
                input_error = network.download_input() - normalise_images(
                    [resize_image(frame.views[0].rgb, INPUT_SIZE)], model.card
                )
    cpu = _ConstantLogitsBackend(model, logits)
    expected_height_m, (expected_labels, expected_confidence) = _run_stages(cpu, frame, table)
    is_equal = labels == expected_labels
    is_equal &= np.abs(confidence - expected_confidence) < CONFIDENCE_TOLERANCE
    is_equal &= np.isclose(height_m, expected_height_m, atol=HEIGHT_TOLERANCE_M, equal_nan=True)
    is_labelled = (labels != 0) | (expected_labels != 0)
    agreement = float(is_equal[is_labelled].mean())
    grey_level_error = np.abs(input_error).max() * 255 * min(model.card.std)
    if not grey_level_error < MAX_GREY_LEVEL_ERROR:
        raise GpuError(
            f"on {device.name} the resized test image differs from the CPU's by {grey_level_error:.1f} grey levels, "
            f"and the limit is {MAX_GREY_LEVEL_ERROR}"
        )
    if agreement < MIN_AGREEMENT:
        raise GpuError(
            f"on {device.name} the kernels agree with the CPU on {agreement:.1%} of a test frame, "
            f"and the minimum is {MIN_AGREEMENT:.1%}"
        )
    return agreement


def _run_stages(backend: Backend, frame: Frame, table: ScoreTable) -> tuple[NDArray[np.float32], LabelsAndConfidence]:
    """The obstacle heights and the labels."""
    backend.load_frame(frame, obstacle_slope=2 * MAX_SLOPE)
    backend.segment_images(IMAGE_RATIO, focal_scales=[1.0])
    geometry = backend.compute_geometry(with_voxels=False)
    backend.select_points([table])
    backend.find_neighbours(LIDAR_RATIO, MAX_SETTINGS.num_knn, MAX_SETTINGS.num_knn_post)
    backend.compute_unary_scores()
    backend.build_graph(MAX_SETTINGS.num_knn)
    backend.diffuse_labels(compute_step_sizes(MAX_SETTINGS.max_iterations, MAX_SETTINGS.num_knn, DEFAULT))
    return geometry.ground.obstacle_height_m, backend.read_labels(MAX_SETTINGS.num_knn_post)


def _create_test_frame(rng: np.random.Generator) -> Frame:
    """Sloping ground, a wall behind it and a bush in front, partly out of view, with 40 invalid points."""
    ground = rng.uniform((1, -4, -1.01), (8, 4, -1), (1800, 3))
    ground[:, 2] += 0.05 * ground[:, 0]
    wall = rng.uniform((8, -4, -0.6), (8.02, 4, 2), (800, 3))
    bush = rng.normal((4, 1, 0), 0.3, (400, 3))
    xyz = rng.permutation(np.concatenate([ground, wall, bush, np.zeros((20, 3)), np.full((20, 3), np.nan)]))
    camera = Camera(160, 96, 100, 100, 79.5, 47.5, (-0.1, 0.01))
    camera_from_lidar = np.array([[0, -1, 0, 0], [0, 0, -1, 0.1], [1, 0, 0, 0], [0, 0, 0, 1]], np.float64)
    rgb = rng.integers(0, 256, (camera.height, camera.width, 3), np.uint8)
    return Frame(Scan(xyz.astype(np.float32)), (View(rgb, camera, camera_from_lidar),))
