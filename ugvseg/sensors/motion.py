"""Compensates for the robot's motion during a scan, and between the scan and an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.frame import Scan
from ugvseg.sensors import kernels
from ugvseg.sensors.clouds import Cloud
from ugvseg.sensors.geometry import Matrix, invert_transform
from ugvseg.sensors.messages import RosMessage, get_stamp_ns
from ugvseg.sensors.transforms import Stamps, TransformBuffer

TIME_FIELDS = ("t", "time", "timestamp", "offset_time", "time_stamp", "timestamps", "time_offset", "stamps")
TIME_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
MIN_SWEEP_S = 0.004
MAX_SWEEP_S = 0.5
"""Less than 1,000 times `MIN_SWEEP_S`, so at most one of `TIME_UNITS_S` gives a duration between the two."""
KNOT_COUNT = 11
_SAMPLE_FRACTIONS = np.append(np.arange(255) * (5**0.5 - 1) / 2 % 1, 1)
"""Multiples of the golden ratio. Unlike a fixed step size, they cannot alias with the width of an organized cloud."""


@dataclass(frozen=True)
class PointTimes:
    """The measurement time of each point of a scan."""

    field: str
    values: NDArray[np.float64]
    """(N,), in the field's unit and epoch."""
    min_value: float
    max_value: float
    start_s: float
    """The time of the first point, relative to the scan's stamp."""
    sweep_s: float


def decode_point_times(cloud: Cloud, scan: Scan) -> PointTimes | None:
    """Infer the unit and epoch of the cloud's time field. Returns None without one, and raises if it is implausible."""
    field_name = cloud.find_field(TIME_FIELDS)
    if field_name is None:
        return None
    with np.errstate(all="ignore"):
        values = cloud.get_column(field_name).astype(np.float64).ravel()
    return _interpret_times(field_name, values, scan)


def estimate_sweep_end_ns(message: RosMessage) -> int:
    """The time of a cloud's last point. It reads only a sample of the points, so a subscriber callback can call it.

    The result is never before the cloud's stamp, which is also the result for a cloud without valid point times.
    """
    scan_stamp_ns = get_stamp_ns(message)
    try:
        times = _sample_point_times(Cloud(message), scan_stamp_ns)
    except UgvsegError:  # `FrameDecoder` reports it.
        return scan_stamp_ns
    if times is None:
        return scan_stamp_ns
    return scan_stamp_ns + max(0, round((times.start_s + times.sweep_s) * 1e9))


def compute_lidar_motion(transforms: TransformBuffer, fixed_frame: str, scan: Scan, stamps_ns: Stamps) -> Matrix:
    """The transforms from the LiDAR's frame at each of `stamps_ns` to its frame at the scan's stamp."""
    poses = transforms.look_up_transforms(fixed_frame, scan.frame_id, np.append(stamps_ns, scan.stamp_ns))
    return invert_transform(poses[-1]) @ poses[:-1]


def deskew_scan(transforms: TransformBuffer, fixed_frame: str, scan: Scan, times: PointTimes) -> None:
    """Transform each point, in place, into the LiDAR's frame at the scan's stamp."""
    offsets_ns = np.rint((times.start_s + np.linspace(0, times.sweep_s, KNOT_COUNT)) * 1e9).astype(np.int64)
    motion = compute_lidar_motion(transforms, fixed_frame, scan, scan.stamp_ns + offsets_ns)
    poses = motion[:, :3].reshape(KNOT_COUNT, 12).astype(np.float32)
    kernels.transform_points(scan.xyz, times.values, times.min_value, times.max_value, poses)


def _sample_point_times(cloud: Cloud, scan_stamp_ns: int) -> PointTimes | None:
    field_name = cloud.find_field(TIME_FIELDS)
    if field_name is None or not cloud.size:
        return None
    indices = np.divmod(np.rint(_SAMPLE_FRACTIONS * (cloud.size - 1)).astype(np.intp), cloud.width)
    with np.errstate(all="ignore"):
        xyz_columns = [cloud.get_column(axis)[indices] for axis in "xyz"]
        xyz = np.column_stack(xyz_columns).astype(np.float32)
        values = cloud.get_column(field_name)[indices].astype(np.float64)
    return _interpret_times(field_name, values, Scan(xyz, scan_stamp_ns))


def _interpret_times(field_name: str, values: NDArray[np.float64], scan: Scan) -> PointTimes | None:
    min_value, max_value = kernels.find_time_range(scan.xyz, values)
    if min_value > max_value:  # The scan has no returns.
        return None
    value_range = max_value - min_value
    unit_s = next((unit for unit in TIME_UNITS_S if MIN_SWEEP_S <= value_range * unit <= MAX_SWEEP_S), None)
    if unit_s is None:
        actual = f"ranges from {min_value!r} to {max_value!r}" if value_range else f"is {min_value:g} for every point"
        raise UgvsegError(f"the cloud's field {field_name!r} {actual}, which is not one sweep in s, ms, us or ns")
    # Times are relative to the stamp, or absolute on its clock. On any other clock, the sweep starts at the stamp.
    candidate_starts_s = (min_value * unit_s, min_value * unit_s - scan.stamp_ns / 1e9)
    start_s = next((start for start in candidate_starts_s if abs(start) <= MAX_SWEEP_S), 0.0)
    return PointTimes(field_name, values, min_value, max_value, start_s, value_range * unit_s)
