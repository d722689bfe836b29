"""The device and page-locked memory that frames need."""

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cuda import layout
from ldls_node.backends.cuda.device import Device, GraphCache
from ldls_node.backends.cuda.layout import Capacity
from ldls_node.constants import Constants
from ugvseg.classes import ClassTable

GROWTH_FACTOR = 1.5
MIN_CAPACITY = Capacity(
    point_count=2 * layout.SORT_TILE_SIZE, view_count=8, segment_count=1, upload_bytes=1 << 16, depth_cell_count=1 << 12
)


class Workspace:
    """Device arrays, page-locked host buffers, and the CUDA graphs that contain their addresses."""

    def __init__(self, device: Device, capacity: Capacity, classes: ClassTable, constants: Constants) -> None:
        self._driver = device.driver
        self.capacity = capacity
        self.graphs = GraphCache(device)
        buffers = layout.list_buffers(capacity, sum(entry.has_points for entry in classes))
        self._allocations = [self._driver.mem_alloc(size) for _, size in buffers.values()]
        constant_values = (getattr(constants, name) for name in layout.CONSTANT_NAMES)
        self.memory = layout.Memory(*map(int, self._allocations), capacity.point_count, *constant_values)
        self.host_upload = self._allocate_host_buffer(capacity.upload_bytes)
        self.host_download = self._allocate_host_buffer(layout.compute_download_size(capacity.point_count))
        self.host_geometry = self._allocate_host_buffer(layout.compute_geometry_size(capacity.point_count))
        # Two row indices and one row of scores per point, so that enabling surround needs no allocation.
        self._allocate_tables(4 * capacity.point_count * (2 + len(classes)))
        self.uploaded_parameters = b""

    def reserve_tables(self, size: int) -> None:
        """The tables' address is in the `Parameters` and in no graph, so they can grow in the middle of a frame."""
        if size > len(self.host_tables):
            self._allocate_tables(int(GROWTH_FACTOR * size))

    def _allocate_tables(self, size: int) -> None:
        self.device_tables = self._driver.mem_alloc(size)
        self.host_tables = self._allocate_host_buffer(size)

    def _allocate_host_buffer(self, size: int) -> NDArray[np.uint8]:
        buffer: NDArray[np.uint8] = self._driver.pagelocked_empty(size, np.uint8)
        return buffer


def grow_capacity(required: Capacity, current: Capacity = MIN_CAPACITY) -> Capacity:
    """`current` if it suffices. Otherwise every dimension gets GROWTH_FACTOR of headroom, so that growth is rare."""
    size_pairs = list(zip(vars(required).values(), vars(current).values(), strict=True))
    if all(required_size <= current_size for required_size, current_size in size_pairs):
        return current
    return Capacity(*(max(current_size, int(GROWTH_FACTOR * size)) for size, current_size in size_pairs))
