"""Merges the scans of several LiDARs into one frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ugvseg.frame import Frame, Scan, ScanSegment
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.sensors.geometry import Matrix, invert_transform


def merge_scans(scans: Sequence[Scan], common_from_lidars: Sequence[Matrix]) -> Frame:
    """Concatenate `scans`, in order, in the coordinate frame of the first.

    `common_from_lidars` has one (4, 4) transform per scan, at that scan's stamp, into any common coordinate frame.
    Point `i` of scan `k` becomes row `frame.get_scan_segments()[k].start + i`. The stamp, `frame_id` and `up` are the
    first scan's. The result has intensities only if every scan has them.
    """
    if not scans or len(scans) != len(common_from_lidars):
        raise ValueError(f"expected one transform per scan, got {len(common_from_lidars)} for {len(scans)} scans")
    first = scans[0]
    if len(scans) == 1:
        return Frame(first)
    first_from_common = invert_transform(common_from_lidars[0])
    point_arrays = [first.xyz]
    segments = [ScanSegment(0, len(first.xyz), (0.0, 0.0, 0.0), first.stamp_ns, first.frame_id)]
    for scan, common_from_lidar in zip(scans[1:], common_from_lidars[1:], strict=True):
        first_from_lidar = first_from_common @ common_from_lidar
        point_arrays.append(_transform_returns(scan.xyz, first_from_lidar))
        start = segments[-1].stop
        x, y, z = first_from_lidar[:3, 3].tolist()
        segments.append(ScanSegment(start, start + len(scan.xyz), (x, y, z), scan.stamp_ns, scan.frame_id))
    intensities = [scan.intensity for scan in scans if scan.intensity is not None]
    intensity = np.concatenate(intensities) if len(intensities) == len(scans) else None
    merged_xyz = np.concatenate(point_arrays)
    return Frame(replace(first, xyz=merged_xyz, intensity=intensity, segments=tuple(segments)))


def _transform_returns(xyz: NDArray[np.float32], transform: Matrix) -> NDArray[np.float32]:
    """No-returns are copied unchanged: a transformed (0, 0, 0) would be a return at the LiDAR's origin."""
    is_return = compute_return_mask(xyz)
    transformed = xyz.copy()
    transformed[is_return] = xyz[is_return] @ transform[:3, :3].T + transform[:3, 3]
    return transformed
