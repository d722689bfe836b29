"""The pipeline's stages on a GPU. `ldls_node.backends.protocol` specifies them.

A stage only enqueues a CUDA graph, and its result stays in the workspace. The host waits only for downloads. The
camera network has its own stream, which joins the point stream at the unary scores:

    points:  upload -> projection, ground, sort -> split, tree, neighbours -+-> unary scores -> diffusion -> download
    images:         +-> resize, normalise -> network -----------------------+

Labelling takes one upload and one download, from page-locked memory; the geometry and the score tables add one each.
Counts and settings are in device memory, so a new scan or new settings need no graph capture and no allocation. Only
the first use of an image size or camera count does, and a frame that exceeds the workspace's capacity.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cpu.hazards import Hazards, Observations, find_hazards
from ldls_node.backends.cuda import layout
from ldls_node.backends.cuda.clock import StreamClock
from ldls_node.backends.cuda.device import Device, GpuError, GraphCache, Stream
from ldls_node.backends.cuda.layout import Step
from ldls_node.backends.cuda.transfers import PackedFrame, pack_frame, pack_score_tables, unpack_geometry
from ldls_node.backends.cuda.workspace import MIN_CAPACITY, Workspace, grow_capacity
from ldls_node.backends.protocol import FrameGeometry, LabelsAndConfidence
from ldls_node.constants import Constants
from ldls_node.unary_scores import ScoreTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.cones import GRID_SIZE
from ugvseg.geometry.polar_grid import RING_COUNT, SECTOR_COUNT
from ugvseg.networks.camera.images import compute_supersampling_factor
from ugvseg.networks.camera.runtimes.gpu import Binding, GpuNetwork
from ugvseg.networks.lidar.descriptors import describe_voxels
from ugvseg.networks.model import Model
from ugvseg.threads import ThreadPool


class Launch(NamedTuple):
    kernel: str
    max_thread_count: int
    argument: ctypes.Structure | None = None
    """The kernel's parameter after `Memory`."""


class CudaBackend:
    """Owns the device and the camera network. After a `GpuError` it can only be closed."""

    device = "cuda"
    _packed_frame: PackedFrame
    _hazards: Hazards | None
    """None until the first download after `compute_unary_scores`."""

    def __init__(
        self,
        device: Device,
        open_network: Callable[[Model], GpuNetwork],
        model: Model,
        constants: Constants,
        thread_pool: ThreadPool,
    ) -> None:
        self._device = device
        self._model = model
        self._constants = constants
        self._pool = thread_pool
        self._parameters = layout.Parameters()
        self._serial = 0
        self._network_graphs = GraphCache(device)
        with device.activate_context():
            # This comes first, because it fails immediately after a sticky error.
            device.load_kernels(layout.build_kernel_source(model.card))
            self._network = open_network(model)
            self._point_stream = device.create_stream()
            self._image_stream = device.create_stream()
            flags = device.driver.event_flags
            self._images_writable = device.create_event(flags.DISABLE_TIMING)
            self._logits_ready = device.create_event(flags.DISABLE_TIMING)
            # Busy-waiting has less latency, but a Jetson has long frames and few cores.
            wait_flags = flags.BLOCKING_SYNC if device.is_integrated else 0
            self._download_finished = device.create_event(flags.DISABLE_TIMING | wait_flags)
            self.clock = StreamClock(device, self._point_stream)
            self._workspace = Workspace(device, MIN_CAPACITY, model.classes, constants)
        self.description = f"cuda (PyCUDA; {self._network.description})"

    def load_frame(self, frame: Frame, obstacle_slope: float) -> None:
        self.clock.start_frame()
        self._serial = self._serial % 2**30 + 1
        self._packed_frame = pack_frame(frame, obstacle_slope, self._serial)
        with self._time_stage("prepare_ms"):
            self._synchronize_streams()  # An abandoned frame may still be reading the buffers.
            self._reserve_capacity(self._packed_frame.required_capacity)
            upload = self._packed_frame.buffer.copy_to(self._workspace.host_upload)
            self.clock.record_stage("prepare_ms")
            self._device.driver.memcpy_htod_async(self._workspace.memory.upload, upload, self._point_stream)
            self._images_writable.record(self._point_stream)
            self._run_graph(
                "load_frame",
                Launch("clear_frame", self._workspace.capacity.depth_cell_count),
                Launch("project_points", self._max_points),
                Launch("clear_ground", GRID_SIZE**2),
                Launch("level_points", self._max_points),
                Launch("find_reflection_thresholds", SECTOR_COUNT * RING_COUNT),
                Launch("find_lowest_points", self._max_points),
                Launch("find_pits", self._max_points),
                Launch("find_apexes", self._max_points),
            )

    def segment_images(self, image_ratio: float, focal_scales: Sequence[float]) -> None:
        images = [view.rgb for view in self._packed_frame.frame.views]
        indices_by_size = self._network.input_shape.group_by_input_size(images, image_ratio, focal_scales)
        with self._device.activate_context():
            self._image_stream.wait_for_event(self._images_writable)
            for size, view_indices in indices_by_size.items():
                image_sizes = [(images[i].shape[0], images[i].shape[1]) for i in view_indices]
                supersampling_factors = [compute_supersampling_factor(image_size, size) for image_size in image_sizes]
                try:
                    binding = self._network.prepare_binding(len(view_indices), *size)
                    self._run_network(binding, view_indices, supersampling_factors)
                except UgvsegError as error:
                    raise GpuError(str(error)) from error
            self._logits_ready.record(self._image_stream)

    def compute_geometry(self, with_voxels: bool) -> FrameGeometry:
        scan = self._packed_frame.frame.scan
        download = self._workspace.host_geometry[: layout.compute_geometry_size(len(scan.xyz))]
        with self._device.activate_context():
            self._download_buffer("export_geometry", self._workspace.memory.geometry, download)
        ground, camera_weight = unpack_geometry(download, self._packed_frame)
        voxels = describe_voxels(scan, ground, self._pool) if with_voxels else None
        return FrameGeometry(ground, camera_weight, voxels)

    def select_points(self, score_tables: Sequence[ScoreTable]) -> None:
        with self._time_stage("prepare_ms"):
            self._upload_score_tables(score_tables)
            merges: list[Launch] = []
            run_length = layout.SORT_TILE_SIZE
            while run_length < self._max_points:
                merges.append(Launch("merge_runs", self._max_points, Step(len(merges), run_length)))
                run_length *= layout.MERGE_WAYS
            self._run_graph(
                "select_points",
                Launch("select_points", self._max_points),
                Launch("sort_tiles", self._max_points),
                *merges,
                Launch("gather_sorted_points", self._max_points),
            )

    def find_neighbours(self, lidar_ratio: float, num_knn: int, num_knn_post: int) -> None:
        with self._time_stage("search_ms"):
            self._update_parameters(
                split_threshold=math.ceil(lidar_ratio * 2**32), search_knn=num_knn, search_knn_post=num_knn_post
            )
            self._run_graph(
                "find_neighbours",
                Launch("count_subset_a", self._max_points),
                Launch("split_points", self._max_points),
                *(Launch("compute_boxes", self._max_points, Step(level)) for level in range(1, layout.TREE_DEPTH + 1)),
                Launch("find_neighbours", layout.WARP_SIZE * self._max_points),
            )

    def compute_unary_scores(self) -> None:
        self._hazards = None
        with self._time_stage("prepare_ms"), self._use_logits():
            self._run_graph(
                "compute_unary_scores",
                Launch("clear_class_totals", 1),
                Launch("gather_unary_scores", self._max_points),
                Launch("apply_priors", self._max_points),
            )

    def build_graph(self, num_knn: int) -> None:
        with self._time_stage("search_ms"):
            self._update_parameters(num_knn=num_knn)
            self._run_graph(
                "build_graph", Launch("fit_normals", self._max_points), Launch("build_edges", self._max_points)
            )

    def diffuse_labels(self, step_sizes: NDArray[np.float32], completed_count: int = 0) -> None:
        with self._time_stage("diffuse_ms"):
            self._update_parameters(
                pass_count=len(step_sizes), completed_count=completed_count, step_sizes=tuple(step_sizes.tolist())
            )
            # There is one graph per power of two of passes. All are captured now, so that no later count has to be.
            for bit in reversed(range(len(self._parameters.step_sizes).bit_length())):
                pass_count = 1 << bit
                enqueue = partial(self._enqueue_diffusion, pass_count)
                self._workspace.graphs.capture_graph(self._point_stream, pass_count, enqueue)
                if (len(step_sizes) - completed_count) & pass_count:
                    self._workspace.graphs.launch_graph(self._point_stream, pass_count, enqueue)

    def read_labels(self, num_knn_post: int) -> LabelsAndConfidence:
        with self._device.activate_context():
            self._update_parameters(num_knn_post=num_knn_post)
            labels, confidence = self._download_labels("read_labels")
            if self._hazards is None:
                self._hazards = self._find_hazards()
            self._hazards.restore_labels(labels, confidence, self._model.classes.on_ground)
            self.clock.record_download()
        return labels, confidence

    def look_up_labels(self) -> LabelsAndConfidence:
        with self._device.activate_context(), self._use_logits():
            labels, confidence = self._download_labels("look_up_labels")
            self.clock.record_download()
        return labels, confidence

    def close(self) -> None:
        """This also works after a fault, when every call to the driver may fail."""
        if not hasattr(self, "_network"):
            return
        with suppress(GpuError), self._device.activate_context():
            self._synchronize_streams()
        with suppress(RuntimeError, UgvsegError), self._device.activate_context():
            self._network_graphs.destroy_graphs()
            if hasattr(self, "_workspace"):
                self._workspace.graphs.destroy_graphs()
            self._network.close()
        device = self._device
        vars(self).clear()  # PyCUDA frees unreferenced objects, which it can do only while their context exists.
        device.close()

    @property
    def _max_points(self) -> int:
        return self._workspace.capacity.point_count

    @contextmanager
    def _time_stage(self, stage: str) -> Iterator[None]:
        with self._device.activate_context():
            yield
            self.clock.record_stage(stage)

    @contextmanager
    def _use_logits(self) -> Iterator[None]:
        self._point_stream.wait_for_event(self._logits_ready)
        self.clock.record_stage("network_ms")
        yield
        self._images_writable.record(self._point_stream)

    def _synchronize_streams(self) -> None:
        self._point_stream.synchronize()
        self._image_stream.synchronize()

    def _reserve_capacity(self, required_capacity: layout.Capacity) -> None:
        capacity = grow_capacity(required_capacity, self._workspace.capacity)
        if capacity != self._workspace.capacity:
            self._workspace.graphs.destroy_graphs()
            del self._workspace  # Free the old memory before allocating the new.
            self._workspace = Workspace(self._device, capacity, self._model.classes, self._constants)

    def _upload_score_tables(self, score_tables: Sequence[ScoreTable]) -> None:
        workspace = self._workspace
        score_tables = sorted(score_tables, key=lambda table: not table.is_observation)
        if score_tables:
            buffer = pack_score_tables(score_tables, len(self._packed_frame.frame.scan.xyz), len(self._model.classes))
            workspace.reserve_tables(buffer.size)
            upload = buffer.copy_to(workspace.host_tables)
            self._device.driver.memcpy_htod_async(int(workspace.device_tables), upload, self._point_stream)
        self._update_parameters(
            table_count=len(score_tables),
            observation_table_count=sum(table.is_observation for table in score_tables),
            tables_address=int(workspace.device_tables),
        )

    def _update_parameters(self, **values: object) -> None:
        for name, value in values.items():
            setattr(self._parameters, name, value)
        if bytes(self._parameters) != self._workspace.uploaded_parameters:
            self._launch_kernels(self._point_stream, [Launch("store_parameters", 1, self._parameters)])
            self._workspace.uploaded_parameters = bytes(self._parameters)

    def _launch_kernels(self, stream: Stream, launches: Sequence[Launch]) -> None:
        for kernel, max_thread_count, argument in launches:
            arguments = () if argument is None else (argument,)
            self._device.launch_kernel(stream, kernel, max_thread_count, self._workspace.memory, *arguments)

    def _run_graph(self, key: str, *launches: Launch) -> None:
        enqueue = partial(self._launch_kernels, self._point_stream, launches)
        self._workspace.graphs.launch_graph(self._point_stream, key, enqueue)

    def _enqueue_diffusion(self, pass_count: int) -> None:
        thread_count = self._max_points * layout.ceil_divide(len(self._model.classes), 4)
        launches = [Launch("diffuse_scores", thread_count, Step(i, pass_count)) for i in range(pass_count)]
        self._launch_kernels(self._point_stream, launches)

    def _run_network(self, binding: Binding, view_indices: Sequence[int], supersampling_factors: Sequence[int]) -> None:
        _, _, height, width = binding.input_shape
        _, channel_count, row_count, column_count = binding.logits_shape
        self._model.check_channels(channel_count)
        launches = []
        for batch_index, (view_index, factor) in enumerate(zip(view_indices, supersampling_factors, strict=True)):
            input_address = binding.input_address + 4 * batch_index * 3 * height * width
            logits_address = binding.logits_address + 4 * batch_index * channel_count * row_count * column_count
            sizes = height, width, row_count, column_count
            argument = layout.ImageBinding(input_address, logits_address, view_index, factor, *sizes)
            launches.append(Launch("prepare_image", height * width, argument))
        key = binding.input_shape, *view_indices, *supersampling_factors
        enqueue_resize = partial(self._launch_kernels, self._image_stream, launches)
        self._workspace.graphs.launch_graph(self._image_stream, key, enqueue_resize)
        enqueue = partial(binding.enqueue_inference, self._image_stream.handle)
        if binding.capturable:
            self._network_graphs.launch_graph(self._image_stream, binding.input_shape, enqueue)
        else:
            enqueue()

    def _download_buffer(self, kernel: str, address: int, destination: NDArray[np.uint8]) -> None:
        """Run the kernel that fills the buffer at `address`, which starts with a `Status`, and wait for the copy."""
        self._launch_kernels(self._point_stream, [Launch(kernel, self._max_points)])
        self._device.driver.memcpy_dtoh_async(destination, address, self._point_stream)
        self._download_finished.record(self._point_stream)
        self._download_finished.synchronize()
        status = layout.Status.from_buffer_copy(destination)
        if status.serial != self._serial:
            raise GpuError(f"the GPU failed: it did not finish the kernel {kernel} for this frame")
        if status.has_non_finite_logits:
            raise GpuError(f"{self._model.network_path} returned scores that are not finite on the GPU")

    def _download_labels(self, kernel: str) -> LabelsAndConfidence:
        point_count = len(self._packed_frame.frame.scan.xyz)
        download = self._workspace.host_download[: layout.compute_download_size(point_count)]
        self._download_buffer(kernel, self._workspace.memory.download, download)
        arrays = download[ctypes.sizeof(layout.Status) :]
        confidence = arrays[: 4 * point_count].view(np.float32).copy()
        labels = arrays[4 * point_count : 5 * point_count].astype(np.uint32)
        return labels, confidence

    def _find_hazards(self) -> Hazards:
        """Read the observations, which are the last three arrays of the labels' download."""
        xyz = np.ascontiguousarray(self._packed_frame.frame.scan.xyz, np.float32)
        stop = layout.compute_download_size(len(xyz))
        labels, percent, is_on_ground = self._workspace.host_download[stop - 3 * len(xyz) : stop].reshape(3, len(xyz))
        observations = Observations(labels, percent, is_on_ground.view(np.bool_))
        return find_hazards(xyz, observations, self._model.classes, self._constants.hazard_points)
