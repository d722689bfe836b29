"""Packing a frame and its score tables for upload, and unpacking the geometry that is downloaded."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ldls_node.backends.cuda import layout
from ldls_node.backends.cuda.layout import Capacity
from ldls_node.unary_scores import ScoreTable
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.geometry.ground import Ground, find_up_direction
from ugvseg.geometry.levelling import LevelledScan, LevelledSegment, compute_level_from_lidar, level_segments
from ugvseg.geometry.projection import compute_depth_cell_px, pack_projection_parameters

Bytes = NDArray[np.uint8]
MAX_POINTS = 1 << 22
"""A 32-bit edge then still has 10 bits for its weight."""
ALIGNMENT = 16


class PackedBuffer:
    """Headers followed by aligned arrays. Nothing is copied until `copy_to`."""

    def __init__(self, header_size: int) -> None:
        self.size = header_size
        self._arrays: list[tuple[int, Bytes]] = []

    def add_array(self, array: NDArray[Any], dtype: type[np.generic], shape: tuple[int, ...], name: str) -> int:
        """Return the array's offset."""
        if array.shape != shape:  # The kernels would read out of bounds.
            raise UgvsegError(f"{name} has the shape {array.shape}, where {shape} was expected")
        offset = layout.ceil_divide(self.size, ALIGNMENT) * ALIGNMENT
        content = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
        self._arrays.append((offset, content))
        self.size = offset + content.size
        return offset

    def set_headers(self, headers: Sequence[ctypes.Structure]) -> None:
        self._arrays.append((0, np.frombuffer(b"".join(map(bytes, headers)), np.uint8)))

    def copy_to(self, destination: Bytes) -> Bytes:
        """Return the part of `destination` that was used."""
        for offset, content in self._arrays:
            destination[offset : offset + content.size] = content
        return destination[: self.size]


@dataclass(frozen=True)
class PackedFrame:
    frame: Frame
    buffer: PackedBuffer
    required_capacity: Capacity
    level_from_lidar: NDArray[np.float32]
    segments: tuple[LevelledSegment, ...]


def pack_frame(frame: Frame, obstacle_slope: float, serial: int) -> PackedFrame:
    point_count = len(frame.scan.xyz)
    if point_count > MAX_POINTS:
        raise UgvsegError(f"a scan has {point_count:,} points and the GPU's limit is {MAX_POINTS:,}; use --device cpu")
    level_from_lidar = compute_level_from_lidar(find_up_direction(frame))
    segments = level_segments(frame.get_scan_segments(), level_from_lidar)
    segment_headers = [layout.Segment(segment.rows.stop, tuple(segment.origin_m.tolist())) for segment in segments]
    view_headers_size = len(frame.views) * ctypes.sizeof(layout.View)
    segment_headers_size = len(segments) * ctypes.sizeof(layout.Segment)
    buffer = PackedBuffer(ctypes.sizeof(layout.Header) + view_headers_size + segment_headers_size)
    xyz_offset = buffer.add_array(frame.scan.xyz, np.float32, (point_count, 3), "the scan")
    view_headers, depth_cell_count = _pack_views(frame, buffer)
    counts = point_count, len(frame.views), len(segments), depth_cell_count
    header = layout.Header(xyz_offset, serial, *counts, obstacle_slope, tuple(level_from_lidar.ravel().tolist()))
    buffer.set_headers([header, *view_headers, *segment_headers])
    capacity = Capacity(point_count, len(frame.views), len(segments), buffer.size, depth_cell_count)
    return PackedFrame(frame, buffer, capacity, level_from_lidar, segments)


def _pack_views(frame: Frame, buffer: PackedBuffer) -> tuple[list[ctypes.Structure], int]:
    """Add the images to `buffer`. Return their headers and the total size of their depth buffers, in cells."""
    headers = []
    depth_offset = 0
    for view in frame.views:
        height = view.camera.height
        width = view.camera.width
        rgb_offset = buffer.add_array(view.rgb, np.uint8, (height, width, 3), f"the image of {view.name}")
        mask_offset = 0
        if view.body_mask is not None:
            mask_offset = buffer.add_array(view.body_mask, np.bool_, (height, width), f"the body mask of {view.name}")
        cell_px = compute_depth_cell_px(view.camera)
        # One extra row and column, because the kernel's division may round up.
        row_count = int(height / cell_px) + 2
        column_count = int(width / cell_px) + 4
        lens = pack_projection_parameters(view).tolist()
        headers.append(layout.View(*lens, cell_px, depth_offset, column_count, rgb_offset, mask_offset))
        depth_offset += row_count * column_count
    return headers, depth_offset


def pack_score_tables(tables: Sequence[ScoreTable], point_count: int, class_count: int) -> PackedBuffer:
    buffer = PackedBuffer(len(tables) * ctypes.sizeof(layout.Table))
    headers = []
    for table in tables:
        table.check_shape(point_count, class_count)
        point_rows_offset = buffer.add_array(table.point_rows, np.int32, (point_count,), "point_rows")
        scores_offset = buffer.add_array(table.scores, np.float32, table.scores.shape, "scores")
        headers.append(layout.Table(point_rows_offset, scores_offset))
    buffer.set_headers(headers)
    return buffer


def unpack_geometry(download: Bytes, packed: PackedFrame) -> tuple[Ground, NDArray[np.float32]]:
    """The ground and the camera weights, copied out of the page-locked buffer that the next frame overwrites."""
    arrays = {}
    offset = ctypes.sizeof(layout.Status)
    for name, dtype in layout.GEOMETRY_ARRAYS.items():
        arrays[name] = np.frombuffer(download, dtype, len(packed.frame.scan.xyz), offset).copy()
        offset += arrays[name].nbytes
    levelled = LevelledScan(
        packed.level_from_lidar, packed.segments, arrays["level_xyz"], arrays["polar_cells"], arrays["is_reflection"]
    )
    return Ground(levelled, arrays["height_m"], arrays["obstacle_height_m"], arrays["support"]), arrays["camera_weight"]
