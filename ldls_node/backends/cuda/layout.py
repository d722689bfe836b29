"""The constants and structs that the host and the kernels have in common. The C declarations are generated here."""

import ctypes
from collections.abc import Mapping
from ctypes import c_float, c_int32, c_uint32, c_uint64
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from ldls_node import constants
from ldls_node.backends.cpu import graph
from ldls_node.constants import Constants
from ldls_node.settings import MAX_SETTINGS
from ugvseg.geometry import cones, polar_grid, reflections
from ugvseg.geometry.projection import MAX_RANGE_M
from ugvseg.networks.card import Card

SOURCE_NAMES = ("common.cuh", "ground.cu", "visibility.cu", "sort.cu", "search.cu", "unary_scores.cu", "diffusion.cu")
WARP_SIZE = 32
BLOCK_SIZE = 256
SORT_TILE_SIZE = 1024
"""The number of entries that one block sorts."""
MERGE_WAYS = 4
"""The number of sorted runs that one pass merges."""
TREE_DEPTH = 3
"""The search tree's levels of boxes. One warp loads the whole top level for up to a million points."""


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


MAX_NEIGHBOURS = 4 * ceil_divide(max(MAX_SETTINGS.num_knn, MAX_SETTINGS.num_knn_post), 4)


def _define_struct(name: str, *field_groups: tuple[Any, str]) -> Any:
    """Each group is a ctypes type and the space-separated names of the fields of that type."""
    members = [(member, member_type) for member_type, names in field_groups for member in names.split()]
    return type(name, (ctypes.Structure,), {"_fields_": members})


Header = _define_struct(
    "Header",
    (c_uint64, "xyz_offset"),
    (c_int32, "serial point_count view_count segment_count depth_cell_count"),
    (c_float, "obstacle_slope"),
    (c_float * 9, "level_from_lidar"),
)
"""The start of the upload."""
View = _define_struct(
    "View",
    (c_float, "r00 r01 r02 tx r10 r11 r12 ty r20 r21 r22 tz fx fy cx cy width height min_cosine is_fisheye"),
    (c_float, "k1 k2 k3 k4 k5 k6 k7 k8 cell_px"),
    (c_int32, "depth_offset depth_column_count"),
    (c_uint64, "rgb_offset mask_offset"),
)
"""One camera, starting with its lens parameters in the CPU kernel's order. `mask_offset` is 0 for no mask."""
Segment = _define_struct("Segment", (c_int32, "stop"), (c_float * 3, "origin_m"))
"""One LiDAR: the end of its points in the scan, and its position in the level frame."""
Table = _define_struct("Table", (c_uint64, "point_rows_offset scores_offset"))
"""The buffer of score tables starts with one of these per table, with the observations first."""
ImageBinding = _define_struct(
    "ImageBinding",
    (c_uint64, "input_address logits_address"),
    (c_int32, "view_index supersampling_factor input_height input_width logits_height logits_width"),
)
"""One view's slices of the network's input and output tensors."""
Parameters = _define_struct(
    "Parameters",
    (c_uint64, "split_threshold tables_address"),
    (c_int32, "table_count observation_table_count"),
    (c_int32, "search_knn search_knn_post num_knn num_knn_post pass_count completed_count"),
    (c_float * MAX_SETTINGS.max_iterations, "step_sizes"),
)
"""A point whose hash is below `split_threshold` is in A. `completed_count` of the diffusion passes have already run."""
Counts = _define_struct("Counts", (c_int32, "selected_count a_count"), (c_uint32, "extent_bits"))
Status = _define_struct("Status", (c_int32, "serial has_non_finite_logits"))
"""The start of a download. `serial` is copied from the upload, so that the host can reject a stale result."""
Step = _define_struct("Step", (c_int32, "index size"))
"""Distinguishes consecutive launches of one kernel."""
SortEntry = _define_struct("SortEntry", (c_uint64, "key"), (c_int32, "index padding"))


@dataclass(frozen=True)
class Capacity:
    """The maximum sizes of a frame."""

    point_count: int = 0
    view_count: int = 0
    segment_count: int = 0
    upload_bytes: int = 0
    depth_cell_count: int = 0


def list_buffers(capacity: Capacity, class_count: int) -> Mapping[str, tuple[str, int]]:
    """The C element type and the size in bytes of each device array. The kernel that writes it documents its layout."""
    point_count = capacity.point_count
    score_bytes = 16 * ceil_divide(class_count, 4) * point_count
    polar_cell_count = capacity.segment_count * polar_grid.SECTOR_COUNT * polar_grid.RING_COUNT
    box_count = sum(ceil_divide(point_count, WARP_SIZE**level) for level in range(1, TREE_DEPTH + 1))
    return {
        "upload": ("const unsigned char", capacity.upload_bytes),
        "download": ("unsigned char", compute_download_size(point_count)),
        "geometry": ("unsigned char", compute_geometry_size(point_count)),
        "parameters": ("Parameters", ctypes.sizeof(Parameters)),
        "counts": ("Counts", ctypes.sizeof(Counts)),
        "image_bindings": ("ImageBinding", capacity.view_count * ctypes.sizeof(ImageBinding)),
        "depth_buffers": ("unsigned", 4 * capacity.depth_cell_count),
        "lowest_points": ("unsigned long long", 8 * cones.GRID_SIZE**2),
        "polar_minimum_z": ("unsigned", 4 * polar_cell_count),
        "polar_threshold_z": ("float", 4 * polar_cell_count),
        "class_totals": ("unsigned long long", 8 * class_count),
        # By scan index.
        "level_points": ("float4", 16 * point_count),
        "is_pit": ("unsigned char", point_count),
        "is_in_view": ("unsigned char", point_count),
        "polar_cells": ("int", 4 * point_count),
        "label_apex": ("int", 4 * point_count),
        "obstacle_apex": ("int", 4 * point_count),
        "support": ("int", 4 * point_count),
        # By row.
        "sort_entries": ("SortEntry", 2 * point_count * ctypes.sizeof(SortEntry)),
        "index_by_row": ("int", 4 * point_count),
        "sorted_points": ("float4", 16 * point_count),
        "unary_scores": ("float4", score_bytes),
        "unary_weights": ("float", 4 * point_count),
        "tile_counts": ("int", 4 * ceil_divide(point_count, BLOCK_SIZE)),
        # By position.
        "split_points": ("float4", 16 * point_count),
        "row_by_position": ("int", 4 * point_count),
        "boxes": ("float4", 32 * box_count),
        "neighbours": ("int", 4 * MAX_NEIGHBOURS * point_count),
        "normals": ("float4", 16 * point_count),
        "edges": ("uint4", 4 * MAX_NEIGHBOURS * point_count),
        "edge_scales": ("float2", 8 * point_count),
        "source_terms": ("float4", score_bytes),
        "scores": ("float4", 2 * score_bytes),
    }


def compute_download_size(point_count: int) -> int:
    return ctypes.sizeof(Status) + 8 * point_count


GEOMETRY_ARRAYS: dict[str, np.dtype[Any]] = {
    "level_xyz": np.dtype((np.float32, 3)),
    "height_m": np.dtype(np.float32),
    "obstacle_height_m": np.dtype(np.float32),
    "camera_weight": np.dtype(np.float32),
    "support": np.dtype(np.int32),
    "polar_cells": np.dtype(np.int32),
    "is_reflection": np.dtype(np.bool_),
}
"""The element type of each per-point array that the kernel `export_geometry` writes, in memory order."""


def compute_geometry_size(point_count: int) -> int:
    return ctypes.sizeof(Status) + point_count * sum(dtype.itemsize for dtype in GEOMETRY_ARRAYS.values())


CONSTANT_NAMES = (*(entry.name for entry in fields(Constants)), "window_weight")
_ELEMENT_TYPES = {name: element_type for name, (element_type, _) in list_buffers(Capacity(), 0).items()}
Memory = _define_struct(
    "Memory",
    (c_uint64, " ".join(_ELEMENT_TYPES)),
    (c_int32, "capacity"),
    *((c_int32 if isinstance(getattr(constants.DEFAULT, name), int) else c_float, name) for name in CONSTANT_NAMES),
)
"""Every kernel's first argument: the arrays, their capacity in points, and the run's `Constants`."""

_STRUCTS = Header, View, Segment, Table, ImageBinding, Parameters, Counts, Status, Step, SortEntry, Memory
_C_TYPES = {c_float: "float", c_int32: "int", c_uint32: "unsigned", c_uint64: "unsigned long long"}


def build_kernel_source(card: Card) -> str:
    """All the kernels as one program, for a model's classes and normalisation."""
    modules = cones, polar_grid, reflections
    scalars = {name: value for module in modules for name, value in vars(module).items() if name.isupper()}
    channels = [channel for channel, entry in enumerate(card.classes) if entry.has_points]
    scalars |= {
        "GROUND_HEIGHT_M": constants.GROUND_HEIGHT_M,
        "GROUND_HEIGHT_SCALE_M": constants.GROUND_HEIGHT_SCALE_M,
        "MIN_VISIBILITY": constants.MIN_VISIBILITY,
        "MIN_OBSERVATION_WEIGHT": constants.MIN_OBSERVATION_WEIGHT,
        "MIN_ON_GROUND_PROBABILITY": constants.MIN_ON_GROUND_PROBABILITY,
        "CLASS_FREQUENCY_OFFSET": constants.CLASS_FREQUENCY_OFFSET,
        "MIN_SCORE": constants.MIN_SCORE,
        "MAX_EXPONENT": constants.MAX_EXPONENT,
        "MAX_RANGE_M": MAX_RANGE_M,
        "NORMAL_SQUARINGS": graph.NORMAL_SQUARINGS,
        "WARP_SIZE": WARP_SIZE,
        "BLOCK_SIZE": BLOCK_SIZE,
        "SORT_TILE_SIZE": SORT_TILE_SIZE,
        "MERGE_WAYS": MERGE_WAYS,
        "TREE_DEPTH": TREE_DEPTH,
        "MAX_NEIGHBOURS": MAX_NEIGHBOURS,
        "CLASS_COUNT": len(channels),
        "CHANNEL_COUNT": len(card.classes),
        "IS_BGR": int(card.channel_order == "bgr"),
    }
    arrays: dict[str, list[float]] = {
        "int CHANNEL_BY_CLASS": [*channels],
        "int IS_GROUND_CLASS": [int(card.classes.on_ground[channel + 1]) for channel in channels],
        "float GROUND_SUPPORT": [*constants.GROUND_SUPPORT],
        "float PIXEL_MEAN": [255.0 * mean for mean in card.mean],
        "float PIXEL_STD": [255.0 * std for std in card.std],
    }
    lines = [
        f"constexpr {type(value).__name__} {name} = {_format_literal(value)};"
        for name, value in scalars.items()
        if isinstance(value, int | float)
    ]
    for declarator, values in arrays.items():
        lines.append(f"__device__ const {declarator}[] = {{{', '.join(map(_format_literal, values))}}};")
    lines += map(_format_declaration, _STRUCTS)
    kernel_directory = Path(__file__).with_name("kernels")
    lines += (f'#line 1 "{name}"\n{(kernel_directory / name).read_text()}' for name in SOURCE_NAMES)
    return "\n".join(lines)


def _format_literal(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value!r}f"


def _format_declaration(struct: Any) -> str:
    members = []
    for name, member_type in struct._fields_:
        if struct is Memory and name in _ELEMENT_TYPES:
            members.append(f"{_ELEMENT_TYPES[name]}* {name};")
        elif issubclass(member_type, ctypes.Array):
            members.append(f"{_C_TYPES[member_type._type_]} {name}[{member_type._length_}];")
        else:
            members.append(f"{_C_TYPES[member_type]} {name};")
    name = struct.__name__
    alignment = "alignas(16) " if struct is SortEntry else ""  # One instruction then loads an entry.
    size_assertion = f'static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "{name}");'
    return f"struct {alignment}{name} {{ {' '.join(members)} }};\n{size_assertion}"
