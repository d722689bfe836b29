"""The score cache, `scores/LOG_ID/DIGEST/START.npz`. It is derived data: deleting it only costs scoring time."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from dial_node.project.archives import ZIP_ERRORS
from dial_node.project.directory import Project
from ugvseg.files import write_atomically


class ScoreCacheEntry:
    """The scores of one log, in one file per chunk. `source_digest` identifies the inputs that determine them."""

    def __init__(self, project: Project, log_id: str, source_digest: str) -> None:
        self._directory = project.directory / "scores" / log_id / source_digest

    def get_chunk_path(self, start: int) -> Path:
        """`start` is the index of the chunk's first scan."""
        return self._directory / f"{start:08d}.npz"

    def read_chunk(self, start: int) -> dict[str, NDArray[Any]] | None:
        """Return the chunk's arrays by name, or None if its file is missing or corrupt."""
        try:
            with self.get_chunk_path(start).open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
                return dict(arrays)
        except (*ZIP_ERRORS, OSError, ValueError):
            return None

    def write_chunk(self, start: int, arrays: Mapping[str, Any]) -> None:
        with write_atomically(self.get_chunk_path(start)) as temporary_path:
            np.savez(temporary_path, **arrays)

    def remove_stale_entries(self) -> None:
        """Remove the same log's scores for every other digest."""
        for directory in list(self._directory.parent.glob("*")):
            if directory != self._directory:
                shutil.rmtree(directory, ignore_errors=True)
