"""Pose files: KITTI's (a row-major 3x4 for each scan) and TUM's (seconds, x y z, qx qy qz qw)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.logs.text import read_table
from ugvseg.sensors.geometry import Matrix, from_quaternion, interpolate_pose, is_rigid, to_homogeneous, to_quaternion

MAX_INTERVAL_NS = 2_000_000_000
"""Linear interpolation across a longer gap in a trajectory is not reliable."""
STAMP_TOLERANCE_NS = 5_000_000
"""The tolerance for stamps that were printed with few digits."""


@dataclass(frozen=True)
class Poses:
    """A trajectory."""

    path: Path
    map_from_lidar: Matrix
    """(N, 4, 4), exactly as in the file."""
    stamps_ns: NDArray[np.int64] | None
    """(N,), increasing. None for a KITTI file."""

    def __len__(self) -> int:
        return len(self.map_from_lidar)

    def get_pose(self, index: int, stamp_ns: int) -> Matrix | None:
        """A scan's pose: by its stamp when the file has stamps, else by its index. None if it has no pose."""
        if self.stamps_ns is None:
            return self.map_from_lidar[index] if index < len(self) else None
        after = int(np.searchsorted(self.stamps_ns, stamp_ns))
        before = max(after - 1, 0)
        after = min(after, len(self) - 1)
        interval_ns = int(self.stamps_ns[after] - self.stamps_ns[before])
        if not 0 < interval_ns <= MAX_INTERVAL_NS:
            nearby_rows = [
                row for row in (before, after) if abs(int(self.stamps_ns[row]) - stamp_ns) <= STAMP_TOLERANCE_NS
            ]
            return self.map_from_lidar[nearby_rows[0]] if nearby_rows else None
        fraction = (stamp_ns - int(self.stamps_ns[before])) / interval_ns
        start, end = ([*matrix[:3, 3], *to_quaternion(matrix)] for matrix in self.map_from_lidar[[before, after]])
        pose = interpolate_pose(start, end, fraction)
        return from_quaternion(pose[:3], pose[3:])


def read_poses(path: Path) -> Poses:
    """Read a KITTI or TUM pose file, distinguished by the number of columns."""
    table = read_table(path, (12, 16, 8))
    stamps_ns = None
    if table.shape[1] == 8:
        if np.abs(table[:, 0]).max() > 9e9:
            raise UgvsegError(f"{path}: stamps must be in seconds, found {np.abs(table[:, 0]).max():g}")
        table = table[np.argsort(table[:, 0], kind="stable")]
        stamps_ns = np.rint(table[:, 0] * 1e9).astype(np.int64)
        with np.errstate(all="ignore"):
            matrices = from_quaternion(table[:, 1:4], table[:, 4:])
        is_valid = is_rigid(matrices) & (np.abs(np.linalg.norm(table[:, 4:], axis=1) - 1) < 0.02)
    else:
        matrices = to_homogeneous(table[:, :12].reshape(-1, 3, 4))
        is_valid = is_rigid(matrices)
    if not is_valid.all():
        raise UgvsegError(
            f"{path}: pose {np.argmin(is_valid) + 1} is not a rotation and a translation; a line is either a "
            "row-major 3x4 (KITTI) or 'seconds x y z qx qy qz qw' (TUM)"
        )
    return Poses(path, matrices, stamps_ns)
