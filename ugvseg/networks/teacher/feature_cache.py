"""A size-limited cache of the teacher's features on disk, with least-recently-used eviction."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ugvseg.errors import UgvsegError
from ugvseg.files import write_atomically

logger = logging.getLogger(__name__)

MAX_CACHE_BYTES = 3 << 30
"""Enough for the starter's training images. One KITTI image takes 1.8 MB."""


class FeatureCache:
    """Several processes may share `directory`. A corrupt entry is recomputed."""

    def __init__(self, directory: Path, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._is_writable = True

    def get_or_compute(self, key: str, compute: Callable[[], NDArray[np.float16]]) -> NDArray[np.float16]:
        path = self._directory / f"{key}.safetensors"
        try:
            features = load_file(path)["features"]
        except (OSError, SafetensorError, KeyError):
            features = compute()
            self._store_entry(path, features)
        with suppress(OSError):
            os.utime(path)
        return features

    def _store_entry(self, path: Path, features: NDArray[np.float16]) -> None:
        if not self._is_writable:
            return
        try:
            with write_atomically(path) as temporary_path:
                save_file({"features": features}, temporary_path)
            self._evict_entries()
        except (OSError, SafetensorError, UgvsegError) as error:
            self._is_writable = False
            logger.warning("cannot cache the teacher's features (%s); set XDG_CACHE_HOME to a writable path", error)

    def _evict_entries(self) -> None:
        entries = []
        for path in self._directory.glob("[!.]*.safetensors"):
            with suppress(FileNotFoundError):  # Another process evicted it.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total_bytes = 0
        for _, size, path in sorted(entries, reverse=True):
            total_bytes += size
            if total_bytes > self._max_bytes:
                path.unlink(missing_ok=True)
