"""The `Log` implementation for KITTI directories.

It applies no motion compensation. The LiDAR triggers the cameras when it faces forward, so the points in view and the
image are simultaneous, and the odometry sequences are already deskewed. In the log's messages, an image therefore has
its scan's stamp and a cloud has no point times, so that the node applies no compensation either.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ugvseg.camera import Camera
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.log_options import LogOptions
from ugvseg.logs.discovery import NO_CAMERA_SUGGESTION, SensorTopics, find_cameras, has_camera
from ugvseg.logs.encoding import MAP_FRAME, POINTS_TOPIC, build_cloud_message, encode_frames, list_topics
from ugvseg.logs.kitti_layouts import CameraCalibration, Layout, select_scan_rows
from ugvseg.logs.log import Log, map_with_prefetch
from ugvseg.logs.poses import read_poses
from ugvseg.sensors.clouds import MAX_POINT_COUNT
from ugvseg.sensors.images import UNUSABLE_IMAGE_TEXT, BodyMask, drop_unusable_views, read_image
from ugvseg.sensors.label_names import SEMANTIC_KITTI, IdsByName, read_label_names
from ugvseg.sensors.messages import Message, RosMessage, Topic

NAMES_FILE = "classes.json"
"""In the sequence directory, if the class ids are not SemanticKITTI's."""
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")


class KittiLog(Log):
    """A raw drive or an odometry sequence, with random access to its frames."""

    def __init__(self, path: Path, options: LogOptions, layout: Layout) -> None:
        super().__init__(path, options)
        cameras = options.cameras or ()
        has_camera_overrides = any(camera.time_offset_ms or camera.optical_frame for camera in cameras)
        has_bag_options = options.label_field or options.truth_field or options.odometry_topic or options.base_frame
        if len(cameras) > 1 or has_camera_overrides or has_bag_options:
            raise UgvsegError(
                f"{path} is a KITTI directory: it has one synchronized camera, and no fields, topics or TF"
            )
        self._layout = layout
        self._get_pose = layout.get_pose
        if options.poses:
            poses = read_poses(options.poses)
            if poses.stamps_ns is None:
                self._get_pose = select_scan_rows(layout.scan_paths, list(poses.map_from_lidar), poses.path).__getitem__
            else:
                self._get_pose = lambda index: poses.get_pose(index, layout.stamps_ns[index])
        mask_path = cameras[0].body_mask if cameras else None
        self._body_mask = BodyMask(mask_path) if mask_path else None

    def __len__(self) -> int:
        return len(self._layout.scan_paths)

    @property
    def map_frame(self) -> str | None:
        return MAP_FRAME if self._get_pose else None

    @cached_property
    def topics(self) -> tuple[Topic, ...]:
        image_indices = [index for index in range(len(self)) if self._find_image_path(index)]
        sample = self._read_frame(image_indices[0] if image_indices else 0)
        return list_topics(sample, len(self), len(image_indices))

    @property
    def sensor_topics(self) -> SensorTopics:
        cameras = find_cameras(self.topics, self.options.cameras) if has_camera(self.topics) else ()
        return SensorTopics(POINTS_TOPIC, cameras)

    def read_messages(self) -> Iterator[Message]:
        prefetched_frames = map_with_prefetch(self._read_frame, range(len(self)))
        return encode_frames(prefetched_frames)

    def read_frames_at(self, indices: Sequence[int]) -> Iterator[Frame]:
        requires_camera = self.options.cameras != () and not self.options.surround
        image_paths = map(self._find_image_path, range(len(self)))
        if requires_camera and not any(image_paths):
            raise UgvsegError(
                f"{self.path} has no camera: found {len(self):,} scans, but no PNG or JPEG of the same name in "
                f"{self._layout.image_directory}; {NO_CAMERA_SUGGESTION}"
            )
        return map_with_prefetch(self._read_usable_frame, indices)

    def read_frames_and_clouds(self) -> Iterator[tuple[Frame, RosMessage]]:
        return ((frame, build_cloud_message(frame)) for frame in self.frames())

    def _read_frame(self, index: int) -> Frame:
        path = self._layout.scan_paths[index]
        points = _read_words(path, 4, "float32 x, y, z and remission").view(np.float32)
        xyz = np.empty((len(points), 3), np.float32)
        for axis in range(3):  # Four times as fast as copying rows of three.
            xyz[:, axis] = points[:, axis]
        pose = self._get_pose(index) if self._get_pose else None
        scan = Scan(xyz, self._layout.stamps_ns[index], intensity=points[:, 3].copy())
        views = self._read_views(index)
        ground_truth = self._read_truth(path.stem, len(xyz))
        return Frame(scan, views, path.stem, pose, ground_truth)

    def _read_usable_frame(self, index: int) -> Frame:
        """Drop an unusable image, as `FrameDecoder` does. The log's messages retain it, so `convert` loses nothing."""
        recorded_frame = self._read_frame(index)
        frame = drop_unusable_views(recorded_frame)
        if len(frame.views) < len(recorded_frame.views):
            self._warn_once("unusable image", f"first at scan {frame.name}: {UNUSABLE_IMAGE_TEXT}")
        return frame

    def _find_image_path(self, index: int) -> Path | None:
        if self.options.cameras == ():
            return None
        stem = self._layout.scan_paths[index].stem
        paths = (self._layout.image_directory / f"{stem}{suffix}" for suffix in IMAGE_SUFFIXES)
        return next(filter(Path.is_file, paths), None)

    def _read_views(self, index: int) -> tuple[View, ...]:
        path = self._find_image_path(index)
        if path is None:
            if self.options.cameras != () and self._layout.image_directory.is_dir():
                stem = self._layout.scan_paths[index].stem
                self._warn_once("missing image", f"scan {stem} has no image; further occurrences are not logged")
            return ()
        rgb = read_image(path)
        (fx, _, cx), (_, fy, cy), _ = self._calibration.camera_matrix.tolist()
        camera = Camera(rgb.shape[1], rgb.shape[0], fx, fy, cx, cy)
        mask = self._body_mask.resize_mask(camera.width, camera.height) if self._body_mask else None
        return (View(rgb, camera, self._calibration.camera_from_lidar, self._layout.stamps_ns[index], body_mask=mask),)

    def _read_truth(self, stem: str, point_count: int) -> PointClasses | None:
        path = self.path / "labels" / f"{stem}.label"
        if not (self.options.read_truth and path.exists()):
            return None
        words = _read_words(path, 1, "one uint32 label")[:, 0]
        if len(words) != point_count:
            raise UgvsegError(f"{path} has {len(words):,} labels, but its scan has {point_count:,} points")
        return PointClasses(words & np.uint32(0xFFFF), self._ids_by_name)  # The high 16 bits are the instance id.

    @cached_property
    def _calibration(self) -> CameraCalibration:
        return self._layout.read_calibration()

    @cached_property
    def _ids_by_name(self) -> IdsByName:
        path = self.options.label_names or self.path / NAMES_FILE
        return read_label_names(path) if self.options.label_names or path.exists() else SEMANTIC_KITTI


def _read_words(path: Path, words_per_point: int, layout_description: str) -> NDArray[np.uint32]:
    size_bytes = path.stat().st_size
    point_bytes = 4 * words_per_point
    if size_bytes % point_bytes or size_bytes > MAX_POINT_COUNT * point_bytes:
        raise UgvsegError(
            f"{path} has {size_bytes:,} bytes, which is not {layout_description} for each of up to "
            f"{MAX_POINT_COUNT:,} points"
        )
    return np.fromfile(path, np.uint32).reshape(-1, words_per_point)
