"""Reads the file paths, stamps, camera calibration and poses of KITTI's two directory layouts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.errors import UgvsegError
from ugvseg.logs.poses import read_poses
from ugvseg.logs.text import parse_numbers, read_lines, read_table
from ugvseg.sensors.geometry import Matrix, is_rigid, orthonormalize_transform, to_homogeneous

Row = TypeVar("Row")
EARTH_RADIUS_M = 6_378_137.0
SCAN_PERIOD_NS = 100_000_000
MAX_STAMP_S = 2**31 - 1
OXTS_COLUMN_COUNT = 30


@dataclass(frozen=True)
class CameraCalibration:
    """The calibration of the left colour camera's rectified images."""

    camera_matrix: Matrix
    camera_from_lidar: Matrix

    @classmethod
    def from_projection(cls, projection: Matrix, reference_from_lidar: Matrix) -> "CameraCalibration":
        """Move the stereo baseline from the 3x4 `projection` into the transform."""
        camera_matrix = projection[:, :3]
        has_nonpositive_diagonal = camera_matrix.diagonal().min() <= 0
        is_upper_triangular = not np.tril(camera_matrix, -1).any()
        if has_nonpositive_diagonal or not is_upper_triangular:
            raise UgvsegError(f"the colour camera's projection matrix is not calibrated: {projection.tolist()}")
        camera_from_reference = to_homogeneous(np.linalg.solve(camera_matrix, projection))
        camera_from_lidar = orthonormalize_transform(camera_from_reference @ reference_from_lidar)
        return cls(camera_matrix / camera_matrix[2, 2], camera_from_lidar)


@dataclass(frozen=True)
class Layout:
    """The contents of one directory. The camera calibration and the poses are read on demand."""

    scan_paths: Sequence[Path]
    image_directory: Path
    stamps_ns: Sequence[int]
    read_calibration: Callable[[], CameraCalibration]
    get_pose: Callable[[int], Matrix | None] | None
    """Takes an index into `scan_paths`."""


class _CalibrationFile:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UgvsegError(f"the calibration is missing: there is no {path}")
        self._path = path
        entries = (line.partition(":") for _, line in read_lines(path))
        self._values = {key.strip(): value for key, _, value in entries}

    def parse_matrix(self, key: str, column_count: int) -> Matrix:
        if key not in self._values:
            keys = ", ".join(self._values)[:200] or "nothing"
            raise UgvsegError(f"{self._path} has no line '{key}:'; found {keys}")
        return parse_numbers(self._values[key], (3 * column_count,), f"{self._path}, {key}").reshape(3, column_count)

    def parse_transform(self, *blocks: tuple[str, int]) -> Matrix:
        """Concatenate the matrices of `blocks`, each a key and a column count, horizontally."""
        block_matrices = [self.parse_matrix(*block) for block in blocks]
        matrix = to_homogeneous(np.hstack(block_matrices))
        if not is_rigid(matrix):
            raise UgvsegError(f"{self._path}: {blocks[0][0]} is not a rotation: {matrix[:3, :3].tolist()}")
        return matrix


def read_odometry_layout(directory: Path) -> Layout:
    """Read a sequence of KITTI odometry or SemanticKITTI."""
    scan_paths = _list_scans(directory / "velodyne")
    image_directory = directory / "image_2"
    stamps_ns = [number * SCAN_PERIOD_NS for number in _parse_scan_numbers(scan_paths)]
    times_path = directory / "times.txt"
    if times_path.exists():
        times_s = read_table(times_path, (1,))[:, 0].tolist()
        stamps_ns = _parse_stamps(scan_paths, times_s, times_path, lambda time_s: round(time_s * 1e9))

    def read_calibration() -> CameraCalibration:
        file = _CalibrationFile(directory / "calib.txt")
        return CameraCalibration.from_projection(file.parse_matrix("P2", 4), file.parse_transform(("Tr", 4)))

    absolute_directory = directory.resolve()
    dataset_poses_path = absolute_directory.parent.parent / "poses" / f"{absolute_directory.name}.txt"
    poses_path = next(filter(Path.is_file, (directory / "poses.txt", dataset_poses_path)), None)
    if poses_path is None:
        return Layout(scan_paths, image_directory, stamps_ns, read_calibration, None)
    # The file has the camera's poses, in which y is down. Relative to the first scan's LiDAR frame, z is up.
    camera_from_lidar = _CalibrationFile(directory / "calib.txt").parse_transform(("Tr", 4))
    lidar_poses = np.linalg.inv(camera_from_lidar) @ read_poses(poses_path).map_from_lidar @ camera_from_lidar
    poses = select_scan_rows(scan_paths, list(lidar_poses), poses_path)
    return Layout(
        scan_paths, image_directory, stamps_ns, read_calibration, lambda index: orthonormalize_transform(poses[index])
    )


def read_raw_layout(directory: Path) -> Layout:
    """Read a synced and rectified drive of KITTI raw. Its calibration files are in it, or in its parent directory."""
    scan_paths = _list_scans(directory / "velodyne_points" / "data")
    image_directory = directory / "image_02" / "data"
    stamps_ns = [number * SCAN_PERIOD_NS for number in _parse_scan_numbers(scan_paths)]
    times_path = directory / "velodyne_points" / "timestamps.txt"
    if times_path.exists():
        stamps_ns = _parse_stamps(scan_paths, [line for _, line in read_lines(times_path)], times_path, _parse_date_ns)
    calibration_directory = directory if (directory / "calib_cam_to_cam.txt").exists() else directory.resolve().parent

    def read_calibration() -> CameraCalibration:
        camera_file = _CalibrationFile(calibration_directory / "calib_cam_to_cam.txt")
        lidar_file = _CalibrationFile(calibration_directory / "calib_velo_to_cam.txt")
        reference_from_lidar = lidar_file.parse_transform(("R", 3), ("T", 1))
        projection = camera_file.parse_matrix("P_rect_02", 4)
        rectified_from_reference = camera_file.parse_transform(("R_rect_00", 3))
        return CameraCalibration.from_projection(projection, rectified_from_reference @ reference_from_lidar)

    oxts_directory = directory / "oxts" / "data"
    first_fix_path = min(oxts_directory.glob("[0-9]*.txt"), default=None)
    imu_path = calibration_directory / "calib_imu_to_velo.txt"
    if first_fix_path is None or not imu_path.exists():
        return Layout(scan_paths, image_directory, stamps_ns, read_calibration, None)
    origin = read_table(first_fix_path, (OXTS_COLUMN_COUNT,))[0]
    imu_from_lidar = np.linalg.inv(_CalibrationFile(imu_path).parse_transform(("R", 3), ("T", 1)))

    def read_pose(index: int) -> Matrix | None:
        path = oxts_directory / f"{scan_paths[index].stem}.txt"
        if not path.exists():
            return None
        map_from_imu = _compute_map_from_imu(read_table(path, (OXTS_COLUMN_COUNT,))[0], origin)
        return orthonormalize_transform(map_from_imu @ imu_from_lidar)

    return Layout(scan_paths, image_directory, stamps_ns, read_calibration, read_pose)


def select_scan_rows(scan_paths: Sequence[Path], rows: Sequence[Row], path: Path) -> list[Row]:
    """Each scan's row of the file at `path`, which has one row per scan number, or else one per existing scan."""
    numbers = _parse_scan_numbers(scan_paths)
    if max(numbers) < len(rows):
        return [rows[number] for number in numbers]
    if len(rows) == len(scan_paths):
        return list(rows)
    raise UgvsegError(
        f"{path} has {len(rows):,} lines, too few for {len(scan_paths):,} scans up to {scan_paths[-1].name}"
    )


def _list_scans(directory: Path) -> list[Path]:
    scan_paths = sorted(directory.glob("[!.]*.bin"), key=lambda path: (len(path.name), path.name))
    if not scan_paths:
        raise UgvsegError(f"{directory} contains no .bin scans; for KITTI raw, use the synced and rectified drives")
    return scan_paths


def _parse_scan_numbers(scan_paths: Sequence[Path]) -> Sequence[int]:
    are_numbered = all(path.stem.isdecimal() and int(path.stem) < 10**9 for path in scan_paths)
    return [int(path.stem) for path in scan_paths] if are_numbered else range(len(scan_paths))


def _parse_stamps(
    scan_paths: Sequence[Path], rows: Sequence[Row], path: Path, to_stamp_ns: Callable[[Row], int]
) -> list[int]:
    try:
        stamps_ns = [to_stamp_ns(row) for row in select_scan_rows(scan_paths, rows, path)]
    except ValueError as error:
        raise UgvsegError(f"{path}: expected lines like '2011-09-26 13:08:24.957314930'; {error}") from error
    if not 0 <= min(stamps_ns) <= max(stamps_ns) < MAX_STAMP_S * 10**9:
        raise UgvsegError(f"{path}: times must be seconds from 0 to {MAX_STAMP_S}, the range of a ROS stamp")
    return stamps_ns


def _parse_date_ns(text: str) -> int:
    date_text, _, fraction = text.partition(".")
    seconds = datetime.strptime(date_text, "%Y-%m-%d %H:%M:%S").replace(tzinfo=timezone.utc).timestamp()
    return int(seconds) * 10**9 + int(fraction.ljust(9, "0")[:9])


def _compute_map_from_imu(fix: NDArray[np.float64], origin: NDArray[np.float64]) -> Matrix:
    """The pose east, north and up of the GNSS fix `origin`, in a Mercator projection with unit scale at `origin`."""
    latitudes = np.radians([fix[0], origin[0]])
    scale_m = EARTH_RADIUS_M * np.cos(latitudes[1])
    northing_m, origin_northing_m = scale_m * np.arcsinh(np.tan(latitudes))
    rotation_vectors = [angle * axis for angle, axis in zip(fix[3:6], np.eye(3), strict=True)]
    roll, pitch, yaw = (cv2.Rodrigues(vector)[0] for vector in rotation_vectors)
    position = (scale_m * np.radians(fix[1] - origin[1]), northing_m - origin_northing_m, fix[2] - origin[2])
    return to_homogeneous(np.column_stack([yaw @ pitch @ roll, position]))
