"""One frame of sensor data. Logs and live topics produce the same types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ugvseg.camera import Camera


@dataclass(frozen=True)
class ScanSegment:
    """The rows `start:stop` of `Scan.xyz`, which one LiDAR measured."""

    start: int
    stop: int
    origin_m: tuple[float, float, float]
    """The position of that LiDAR in the coordinate frame of `Scan.xyz`."""
    stamp_ns: int
    frame_id: str
    """The TF frame of that LiDAR."""


@dataclass(frozen=True)
class Scan:
    """The points of one LiDAR message in message order, or of several messages concatenated by `merge_scans`."""

    xyz: NDArray[np.float32]
    """(N, 3), contiguous, metres in the LiDAR's frame. Rows that are not finite, or all zero, are no-returns."""
    stamp_ns: int = 0
    frame_id: str = "lidar"
    intensity: NDArray[np.float32] | None = None
    """(N,), in the sensor's unit."""
    up: tuple[float, float, float] | None = None
    """The robot's unit up vector in the LiDAR's frame, if TF has a transform to its base frame."""
    segments: tuple[ScanSegment, ...] = ()
    """Set by `merge_scans`. Read it through `Frame.get_scan_segments`, which also handles a single scan."""


@dataclass(frozen=True)
class View:
    """One camera's image of a scan."""

    rgb: NDArray[np.uint8]
    """(camera.height, camera.width, 3), contiguous."""
    camera: Camera
    camera_from_lidar: NDArray[np.float64]
    """(4, 4), from the scan's points to the optical frame (z forward, y down) at the image's stamp."""
    stamp_ns: int = 0
    name: str = "camera"
    body_mask: NDArray[np.bool_] | None = None
    """(camera.height, camera.width), true where the robot's body is in view."""


@dataclass(frozen=True)
class PointClasses:
    """A class id for each point, in an external numbering. A model's `ClassTable` converts them to its labels."""

    ids: NDArray[np.uint32]
    ids_by_name: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Frame:
    """A scan and the images nearest to it in time. With no views and no `inflow`, no point gets a label."""

    scan: Scan
    views: tuple[View, ...] = ()
    name: str = ""
    """The scan's file stem, or a six-digit index."""
    map_from_lidar: NDArray[np.float64] | None = None
    """(4, 4), into a fixed frame whose z axis is up."""
    truth: PointClasses | None = None
    inflow: PointClasses | None = None
    """External labels, which are diffused with or without those of the cameras."""

    def get_scan_segments(self) -> tuple[ScanSegment, ...]:
        """One segment per LiDAR, in order. Together they cover every row of `scan.xyz`.

        If `dataclasses.replace` changed the point count of a merged scan, its row ranges are invalid, and the
        result is one segment at the first LiDAR's origin.
        """
        scan = self.scan
        point_count = len(scan.xyz)
        if scan.segments and scan.segments[-1].stop == point_count:
            return scan.segments
        return (ScanSegment(0, point_count, (0.0, 0.0, 0.0), scan.stamp_ns, scan.frame_id),)
