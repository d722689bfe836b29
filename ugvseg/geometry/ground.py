"""The one ground model, which the diffusion, the LiDAR network and the obstacle detector all read.

It covers the whole scan and excludes reflections. On SemanticKITTI 05 and 07, including them lowers the IoU of vehicles
by 4.8, and raises the fraction of the road that is marked as an obstacle from 0.1% to 0.2%.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ugvseg.frame import Frame
from ugvseg.geometry.cones import MAX_SLOPE, compute_heights
from ugvseg.geometry.levelling import LevelledScan, level_scan

Floats = NDArray[np.float32]
MIN_UPRIGHT_COSINE = 0.3
"""Below this cosine between the cameras' up direction and the LiDAR's z axis, the LiDAR is not upright."""


@dataclass(frozen=True)
class Ground:
    """Each point's position relative to the ground."""

    levelled: LevelledScan
    height_m: Floats
    """(N,), at least 0, above ground no steeper than MAX_SLOPE. It is NaN for no-returns and 0 for reflections."""
    obstacle_height_m: Floats
    """(N,), the same for the robot's own slope limit. It is NaN for no-returns and reflections."""
    support: NDArray[np.int32]
    """(N,), the number of nearby cells that are level with the point's cell.

    The lowest part of any object has height 0 if no ground is visible beside it. Only a wide level area is ground.
    """


def estimate_ground(levelled: LevelledScan, obstacle_slope: float = MAX_SLOPE) -> Ground:
    point_indices = np.arange(len(levelled.xyz), dtype=np.int32)
    return Ground(levelled, *compute_heights(levelled.xyz, levelled.is_reflection, point_indices, obstacle_slope))


def level_frame(frame: Frame) -> LevelledScan:
    return level_scan(frame.scan.xyz, find_up_direction(frame), frame.get_scan_segments())


def find_up_direction(frame: Frame) -> NDArray[np.float64]:
    """The up vector in the LiDAR's frame: from TF, else from the cameras if the LiDAR is not upright, else +z."""
    if frame.scan.up is not None:
        return np.array(frame.scan.up)
    camera_up = -sum((view.camera_from_lidar[1, :3] for view in frame.views), np.zeros(3))
    if camera_up[2] < MIN_UPRIGHT_COSINE * np.linalg.norm(camera_up):
        return np.asarray(camera_up / np.linalg.norm(camera_up))
    return np.array([0.0, 0.0, 1.0])


def compute_height_above_ground(xyz: Floats, up: ArrayLike = (0, 0, 1)) -> Floats:
    """`Ground.height_m` of a single LiDAR's scan."""
    return estimate_ground(level_scan(xyz, up)).height_m
