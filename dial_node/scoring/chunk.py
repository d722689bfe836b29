"""The unit of scoring work, locally and on a cluster: a chunk of consecutive scans of one log, and its scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dial_node.project.schemas import ScanTable
from dial_node.scoring.pooling import VoxelTable
from ugvseg import __version__
from ugvseg.logs import LogOptions
from ugvseg.networks.model import Model


@dataclass(frozen=True)
class ScoringJob:
    """A log, and everything that is needed to score it in this process or on a cluster worker."""

    log_path: Path
    log_options: LogOptions
    scan_count: int
    samples_directory: Path | None
    model_directory: Path | None
    """None is the starter model, unless there is a `samples_directory`."""
    model_fingerprint: str | None
    pass_count: int | None
    """The number of dropout passes. None selects predictive entropy instead of mutual information."""
    image_ratio: float
    voxel_m: float
    input_files_digest: str
    """Changes when one of the log's files, or a pose, mask or sample file, changes."""
    package_version: str = __version__


@dataclass(frozen=True)
class Chunk:
    """The scans of a job's log from index `start` up to, but excluding, `stop`."""

    job: ScoringJob
    start: int
    stop: int

    @property
    def scan_count(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class ChunkScores:
    voxels: VoxelTable
    scans: ScanTable


def get_combined_fingerprint(model: Model) -> str:
    """Return a fingerprint that changes with either the camera network or the LiDAR network."""
    return f"{model.fingerprint}+{model.lidar.fingerprint}" if model.lidar else model.fingerprint


def get_scan_positions(scans: ScanTable) -> NDArray[np.float64]:
    """Return the (N, 3) LiDAR positions in the map frame; NaN for a scan without a pose."""
    return np.asarray(scans["map_from_lidar"][:, :3, 3])
