"""A robot with a spinning LiDAR and evenly spaced cameras, driving along the simulated street."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.sim.raycast import Appearance, cast_rays
from ugvseg.sim.solids import IDS_BY_NAME, KERB_HEIGHT_M
from ugvseg.sim.street import LANE_OFFSET_M, Street

RATE_HZ = 10
FIRST_STAMP_NS = 1_700_000_000 * 10**9
LIDAR_RANGE_M = 80.0
LIDAR_ELEVATION_DEG = (8.0, -22.0)
CAMERA_OFFSET_M = (0.25, 0.0, -0.12)
"""The forward camera's position in the LiDAR's frame. It causes parallax and occlusion, as on a real robot."""
MIN_MOUNT_HEIGHT_M = 2 * KERB_HEIGHT_M - CAMERA_OFFSET_M[2]


class Drive:
    """Frames at 10 Hz, each rendered on demand as a function of the seed and the robot's position.

    `speed_m_s` is the velocity along the map's x axis, which is the street's mean direction, and `slope` is the rise
    per metre of x. The scene is static. Each camera's horizontal field of view is 90 degrees.
    `beam_elevations_deg` replaces the `beams` evenly spaced elevations.
    """

    ids_by_name: Mapping[str, Sequence[int]] = IDS_BY_NAME
    """The ids in the ground truth and the masks: SemanticKITTI's, and one for the sky."""

    def __init__(
        self,
        frames: int,
        seed: int = 0,
        *,
        beams: int = 32,
        columns: int = 1024,
        beam_elevations_deg: Sequence[float] | None = None,
        width: int = 640,
        height: int = 256,
        cameras: int = 1,
        mount_height_m: float = 1.7,
        slope: float = 0.0,
        speed_m_s: float = 10.0,
        start_m: float = 0.0,
    ) -> None:
        if min(frames, seed, cameras) < 0:
            raise UgvsegError(f"frames, seed and cameras must be at least 0, not {frames}, {seed} and {cameras}")
        if beam_elevations_deg is not None:
            beams = len(beam_elevations_deg)
        if min(beams, columns) < 1:
            raise UgvsegError(f"beams and columns must be at least 1, not {beams} and {columns}")
        if not mount_height_m >= MIN_MOUNT_HEIGHT_M:
            raise UgvsegError(f"mount_height_m must be at least {MIN_MOUNT_HEIGHT_M:g}, not {mount_height_m:g}")
        self._frame_count = frames
        self._street = Street(seed)
        self._mount_height_m = mount_height_m
        self._slope = slope
        self._speed_m_s = speed_m_s
        self._start_m = start_m
        if beam_elevations_deg is None:
            beam_elevations_deg = np.linspace(*LIDAR_ELEVATION_DEG, beams).tolist()
        self._beam_directions = _compute_beam_directions(beam_elevations_deg, columns)
        self._camera = Camera(width, height, width / 2, width / 2, (width - 1) / 2, (height - 1) / 2)
        self._lidar_from_cameras = [_compute_lidar_from_camera(math.tau * index / cameras) for index in range(cameras)]

    def __len__(self) -> int:
        return self._frame_count

    def frames(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    def frame(self, index: int) -> Frame:
        """Render one scan with its ground truth, images and pose."""
        x_m = self._compute_x_m(index)
        stamp_ns = FIRST_STAMP_NS + index * 10**9 // RATE_HZ
        rng = np.random.default_rng([self._street.seed, 2, round(x_m * 1000) % 2**63])

        range_m, ids, rgb = self._cast_sensor_rays(index, np.eye(4), self._beam_directions)
        noise_std_m = 0.012 + 0.006 * self._street.compute_noise(9, x_m, 200)
        range_m += rng.normal(0, noise_std_m, len(range_m))
        is_return = range_m < LIDAR_RANGE_M
        xyz = (self._beam_directions[is_return] * range_m[is_return, None]).astype(np.float32)
        scan = Scan(xyz, stamp_ns, intensity=rgb[is_return, 1].clip(0, 1))
        ground_truth = PointClasses(ids[is_return].astype(np.uint32), self.ids_by_name)

        views = []
        for camera_index, lidar_from_camera in enumerate(self._lidar_from_cameras):
            image = self._render_image(index, lidar_from_camera, rng)
            camera_from_lidar = np.asarray(np.linalg.inv(lidar_from_camera))
            views.append(View(image, self._camera, camera_from_lidar, stamp_ns, f"camera{camera_index or ''}"))
        return Frame(scan, tuple(views), f"{index:06d}", self.compute_pose(index), ground_truth)

    def render_mask(self, index: int, camera: int = 0) -> NDArray[np.uint8]:
        """Return the ground truth id of each pixel, (height, width)."""
        directions = _compute_pixel_directions(self._camera)
        _, ids, _ = self._cast_sensor_rays(index, self._lidar_from_cameras[camera], directions)
        return ids.reshape(self._camera.height, self._camera.width)

    def compute_pose(self, index: int) -> NDArray[np.float64]:
        """Return `map_from_lidar` without rendering the frame."""
        x_m = self._compute_x_m(index)
        x, y = self._street.compute_position_m(x_m, -LANE_OFFSET_M)
        heading_rad = self._street.compute_heading_rad(x_m)
        x_axis = np.array([math.cos(heading_rad), math.sin(heading_rad), self._slope * math.cos(heading_rad)])
        x_axis = x_axis / np.linalg.norm(x_axis)
        z_axis = np.array([-self._slope, 0, 1])
        z_axis = z_axis / np.linalg.norm(z_axis)
        translation = (x, y, self._slope * x) + self._mount_height_m * z_axis
        map_from_lidar = np.eye(4)
        map_from_lidar[:3] = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis, translation])
        return map_from_lidar

    def _compute_x_m(self, index: int) -> float:
        if not 0 <= index < len(self):
            raise IndexError(f"frame index {index} is out of range for a drive of {len(self)} frames")
        return self._start_m + self._speed_m_s * index / RATE_HZ

    def _cast_sensor_rays(
        self, index: int, lidar_from_sensor: NDArray[np.float64], directions: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.uint8], NDArray[np.float32]]:
        # The slope is a shear of the level scene, so objects stay vertical. Its inverse preserves the rays' ranges.
        level_from_map = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-self._slope, 0, 1, 0]])
        level_from_sensor = level_from_map @ self.compute_pose(index) @ lidar_from_sensor
        rays = cv2.transform(directions[None], level_from_sensor[:, :3])[0]
        x_m = self._compute_x_m(index)
        cross_sections = self._street.compute_cross_sections(x_m)
        solids = self._street.generate_solids(x_m)
        return cast_rays(level_from_sensor[:, 3], rays, cross_sections, solids, _compute_appearance(self._street, x_m))

    def _render_image(
        self, index: int, lidar_from_camera: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.uint8]:
        _, _, rgb = self._cast_sensor_rays(index, lidar_from_camera, _compute_pixel_directions(self._camera))
        image = cv2.GaussianBlur(rgb.reshape(self._camera.height, self._camera.width, 3), (3, 3), 0.55)
        x_m = self._compute_x_m(index)
        exposure = float(self._street.compute_noise(10, x_m, 150))
        white_balance = float(self._street.compute_noise(11, x_m, 150))
        channel_gains = np.diag([1 + 0.05 * white_balance, 1, 1 - 0.06 * white_balance]) * (250 + 30 * exposure)
        image = cv2.transform(image, channel_gains)
        noise = 6 * rng.random(image.shape, np.float32) - 3
        return np.asarray((image + noise).clip(0, 255), np.uint8)


def _compute_appearance(street: Street, x_m: float) -> Appearance:
    def compute_variation(channel: int) -> float:
        return float(street.compute_noise(channel, x_m, 300))

    sun_azimuth_rad = math.pi * compute_variation(12)
    sun_elevation_rad = 0.85 + 0.25 * compute_variation(13)
    cloudiness = compute_variation(14)
    road_grey = 0.36 + 0.1 * compute_variation(15)
    sidewalk_grey = 0.56 + 0.08 * compute_variation(16)
    sidewalk_tint = 0.06 * compute_variation(17)
    terrain_tint = compute_variation(18)
    return Appearance(
        sun_direction=(
            math.cos(sun_azimuth_rad) * math.cos(sun_elevation_rad),
            math.sin(sun_azimuth_rad) * math.cos(sun_elevation_rad),
            math.sin(sun_elevation_rad),
        ),
        sun_intensity=0.5 - 0.3 * cloudiness,
        cloud_cover=0.52 + 0.3 * cloudiness,
        road_colour=(road_grey, road_grey, road_grey * 1.04),
        sidewalk_colour=(
            sidewalk_grey * (1.05 + sidewalk_tint),
            sidewalk_grey * 0.98,
            sidewalk_grey * (0.92 - sidewalk_tint),
        ),
        terrain_colour=(0.35 + 0.09 * terrain_tint, 0.48, 0.19 + 0.04 * terrain_tint),
    )


def _compute_beam_directions(elevations_deg: Sequence[float], column_count: int) -> NDArray[np.float64]:
    """Return unit vectors in ring-major order."""
    elevation, azimuth = np.meshgrid(
        np.radians(elevations_deg),
        (np.arange(column_count) + 0.5) * math.tau / column_count,
        indexing="ij",
    )
    horizontal = np.cos(elevation)
    return np.stack([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], -1).reshape(-1, 3)


@lru_cache(maxsize=4)
def _compute_pixel_directions(camera: Camera) -> NDArray[np.float64]:
    """Return unit vectors in the optical frame, in row-major order."""
    row, column = np.indices((camera.height, camera.width)).reshape(2, -1)
    rays = np.column_stack([(column - camera.cx) / camera.fx, (row - camera.cy) / camera.fy, np.ones(len(row))])
    return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))


def _compute_lidar_from_camera(yaw_rad: float) -> NDArray[np.float64]:
    lidar_from_forward_camera = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    lidar_from_forward_camera[:3, 3] = CAMERA_OFFSET_M
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    yaw_rotation = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    return np.asarray(yaw_rotation @ lidar_from_forward_camera)
