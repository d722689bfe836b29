"""Reads and validates the solver's input from a user's .npz file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dial_node.options import Shape
from dial_node.selection.coverage_matrix import CoverageMatrix, Float64Array, build_coverage_matrix, find_covered_cells
from ugvseg.errors import UgvsegError

MAX_UNCOMPRESSED_BYTES = 2 << 30
MAX_COORDINATE_M = 1e9
MAX_INFORMATION = 1e100
REQUIRED_ARRAYS = ("cells", "information", "centres")


def read_coverage_matrix(path: Path, radius_m: float, shape: Shape) -> CoverageMatrix:
    """Read `cells`, `information` and `centres`. Cells in the discs at the optional `earlier` get zero information."""
    if not 0 < radius_m < MAX_COORDINATE_M:
        raise UgvsegError(f"the radius must be a positive number of metres, not {radius_m:g}")
    arrays = _read_arrays(path)
    for name in REQUIRED_ARRAYS:
        if name not in arrays:
            raise UgvsegError(f"{path} has no array `{name}`; it contains {', '.join(arrays) or 'no arrays'}")
    cells = _parse_coordinates(path, "cells", arrays)
    centres = _parse_coordinates(path, "centres", arrays)
    information = _parse_information(path, arrays, len(cells))
    if not len(centres):
        raise UgvsegError(f"{path}: `centres` is empty; expected at least one candidate centre")
    if "earlier" in arrays:
        earlier_centres = _parse_coordinates(path, "earlier", arrays)
        information[find_covered_cells(cells, earlier_centres, radius_m, shape)] = 0
    return build_coverage_matrix(cells, information, centres, radius_m, shape)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            uncompressed_bytes = sum(entry.file_size for entry in archive.infolist())
        if uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
            raise UgvsegError(f"{path} expands to more than {MAX_UNCOMPRESSED_BYTES >> 30} GB; use larger cells")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UgvsegError(f"cannot read {path} as numeric arrays from numpy.savez: {error}") from error


def _parse_floats(path: Path, name: str, arrays: Mapping[str, np.ndarray]) -> Float64Array:
    if arrays[name].dtype.kind not in "biuf":
        raise UgvsegError(f"{path}: `{name}` must contain real numbers, not {arrays[name].dtype}")
    return arrays[name].astype(np.float64)


def _parse_information(path: Path, arrays: Mapping[str, np.ndarray], cell_count: int) -> Float64Array:
    information = _parse_floats(path, "information", arrays)
    if information.shape != (cell_count,):
        raise UgvsegError(
            f"{path}: `information` has shape {information.shape}; expected one value for each of {cell_count:,} cells"
        )
    is_valid = (information >= 0) & (information < MAX_INFORMATION)
    if not is_valid.all():
        index = np.argmin(is_valid)
        raise UgvsegError(
            f"{path}: `information` must be finite and non-negative, but at index {index} it is {information[index]:g}"
        )
    return information


def _parse_coordinates(path: Path, name: str, arrays: Mapping[str, np.ndarray]) -> Float64Array:
    coordinates = _parse_floats(path, name, arrays)
    if not coordinates.size:
        return np.zeros((0, 2))
    if coordinates.ndim != 2 or coordinates.shape[1] != 2:
        raise UgvsegError(f"{path}: `{name}` has shape {coordinates.shape}; expected (N, 2), with columns x and y")
    is_valid = (abs(coordinates) < MAX_COORDINATE_M).all(axis=1)
    if not is_valid.all():
        row = np.argmin(is_valid)
        raise UgvsegError(
            f"{path}: row {row} of `{name}` is {coordinates[row]}; "
            f"expected coordinates in metres, with magnitudes below {MAX_COORDINATE_M:g}"
        )
    return coordinates
