"""File formats that only the project writes: JSON records, and NumPy archives that are accessed one array at a time."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from pydantic import BaseModel

from ugvseg.errors import UgvsegError
from ugvseg.files import validate_record, write_atomically

ArrayReader = Callable[[str], NDArray[Any]]
"""Returns the array with the specified name."""
ArrayWriter = Callable[[str, NDArray[Any]], None]
"""Appends an array under the specified name."""
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)
SchemaT = TypeVar("SchemaT", bound=BaseModel)


def parse_json(schema: type[SchemaT], content: bytes, source: object) -> SchemaT:
    """Manifests are JSON because they list hundreds of files, and parsing that as YAML takes about 1 s."""
    try:
        return validate_record(schema, json.loads(content), source)
    except (ValueError, RecursionError) as error:
        raise _create_corruption_error(source, error) from error


def read_json(schema: type[SchemaT], path: Path) -> SchemaT:
    return parse_json(schema, path.read_bytes(), path)


def write_json(record: BaseModel, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(record.model_dump_json(indent=1), "utf-8")


def write_array(array: NDArray[Any], path: Path) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, array, allow_pickle=False)


@contextmanager
def open_zip_writer(path: Path) -> Iterator[zipfile.ZipFile]:
    """Labels have long runs of equal values, so compression level 1 is nearly as compact as level 9."""
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        yield archive


@contextmanager
def open_array_writer(path: Path) -> Iterator[ArrayWriter]:
    """Write an `.npz` file incrementally. `np.savez` needs all arrays in memory at once."""
    with open_zip_writer(path) as archive:

        def append_array(name: str, array: NDArray[Any]) -> None:
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, array, allow_pickle=False)

        yield append_array


@contextmanager
def open_array_reader(path: Path) -> Iterator[ArrayReader]:
    with path.open("rb") as file:
        with _report_corruption(path):
            arrays = NpzFile(file, allow_pickle=False)

        def read_array(name: str) -> NDArray[Any]:
            with _report_corruption(path):
                return np.asarray(arrays[name])

        yield read_array


@contextmanager
def _report_corruption(path: Path) -> Iterator[None]:
    try:
        yield
    except (*ZIP_ERRORS, ValueError, KeyError) as error:
        raise _create_corruption_error(path, error) from error


def _create_corruption_error(source: object, cause: Exception) -> UgvsegError:
    return UgvsegError(f"{source} is corrupt ({cause}); restore it from a backup")
