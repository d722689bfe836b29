"""Stores each completed measurement of a profile on disk, so that an interrupted run can resume.

A run is a directory and a measurement is a .npy file. Each is named by the fingerprint of a mapping of named JSON
values, so a class that is renamed or gains a field changes no name.
"""

import logging
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_node.curve import STAGES
from ugvseg.files import write_atomically
from ugvseg.fingerprints import compute_fingerprint

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Increment this when the layout of an array changes. Checkpoints of other versions are then ignored."""


class Checkpoint:
    """The search is a deterministic function of its measurements, so stored ones reproduce its state quickly."""

    def __init__(self, parent_directory: Path, conditions: Mapping[str, object]) -> None:
        """`conditions` names every input of the measurements. Different `conditions` select another directory."""
        # Timing arrays have one column for each stage, and their totals cover only those stages.
        layout = {"format_version": FORMAT_VERSION, "stages": STAGES}
        self._directory = parent_directory / compute_fingerprint(layout, conditions)
        completed_count = len(list(self._directory.glob("*.npy")))
        if completed_count:
            logger.info("Resuming an interrupted profile: %d steps are complete", completed_count)

    def load_or_compute(self, key: Mapping[str, object], compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        path = self._directory / f"{compute_fingerprint(key)}.npy"
        with suppress(OSError, ValueError, EOFError):  # A missing or corrupt file is computed again.
            return np.asarray(np.load(path, allow_pickle=False))
        result = compute()
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, result)
        return result

    def delete_files(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
