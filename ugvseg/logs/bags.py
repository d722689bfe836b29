"""The `Log` implementation for ROS 2 and ROS 1 bags."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.log_options import LogOptions
from ugvseg.logs.discovery import SensorTopics, find_points_topic, list_camera_warnings
from ugvseg.logs.encoding import MAP_FRAME
from ugvseg.logs.log import Log, map_with_prefetch
from ugvseg.logs.playback import Playback, build_empty_cloud, find_sensors
from ugvseg.logs.poses import Poses, read_poses
from ugvseg.logs.storage.bag import Bag, FileBlock
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.decoding import DecodedFrame, Fault, Problem, SynchronizedScan
from ugvseg.sensors.messages import CAMERA_INFO, KNOWN_TYPES, STRING, Message, RosMessage, Topic, normalize_frame_id

logger = logging.getLogger(__name__)
PREROLL_NS = 8_000_000_000
"""Reading from this long before a scan leaves every buffer in the same state as reading from the start."""
PREROLL_SCAN_COUNT = 80
"""`PREROLL_NS` at 10 Hz."""
VALIDATION_SCAN_COUNT = 50
CONFIGURATION_FAULTS = (Fault.IMAGE, Fault.CALIBRATION, Fault.TRANSFORM, Fault.LABEL_FIELD)


class BagLog(Log):
    """A ROS 2 or ROS 1 bag. Topics are selected lazily, so the messages of a bag without sensors can still be read."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        super().__init__(path, options)
        self._bag: Bag = Bag(path)
        self.corruption_warnings = self._bag.corruption_warnings

    def __len__(self) -> int:
        return sum(topic.count for topic in self.topics if topic.name == self._points_topic)

    @property
    def topics(self) -> tuple[Topic, ...]:
        return self._bag.topics

    @cached_property
    def sensor_topics(self) -> SensorTopics:
        with self._prefix_errors():
            return find_sensors(self.topics, self.options)

    @cached_property
    def map_frame(self) -> str | None:
        if self.options.poses or self.options.map_frame:
            return self.options.map_frame or MAP_FRAME
        with self._prefix_errors():
            playback = Playback(
                self.topics, SensorTopics(self._points_topic, ()), self.options, self._bag.read_messages
            )
        if not playback.motion_topics:
            return None
        map_frame = None
        for start in (0, len(self) // 2):  # `map` may appear only after the robot has localized.
            _, scans = self._synchronize_range(playback, start, start + 1)
            for scan in scans:
                transforms = scan.transforms
                find_fixed_frame = (
                    transforms.find_odometry_frame if self.options.surround else transforms.find_map_frame
                )
                map_frame = find_fixed_frame(normalize_frame_id(scan.cloud.message.header.frame_id)) or map_frame
        return map_frame

    def read_messages(self) -> Iterator[Message]:
        return self._bag.read_messages()

    def read_excerpt(self, scan_count: int) -> Iterator[Message]:
        """Yield the messages that may be published only once, then those from the middle, where all drivers run."""
        static_topics = {topic.name for topic in self.topics if topic.is_static_tf}
        yield from self._bag.read_messages(static_topics)
        for topic in self.topics:
            has_class_names = topic.type == STRING and topic.name.endswith("_names")
            if topic.type == CAMERA_INFO or has_class_names:
                yield from islice(self._bag.read_messages({topic.name}), 1)
        start_ns = 0
        with suppress(UgvsegError):
            if len(self) > scan_count + 1:
                start_ns = self._find_block_start_ns((len(self) - scan_count) // 2)
        sensor_topics = {topic.name for topic in self.topics if topic.type in KNOWN_TYPES} - static_topics
        parts = [part for part in self._bag.file_blocks if part.block.end_ns >= start_ns]
        yield from (
            message for message in self._bag.read_messages(sensor_topics, parts) if message.stamp_ns >= start_ns
        )

    def read_frames_at(self, indices: Sequence[int]) -> Iterator[Frame]:
        return (frame for frame, _ in self._finalize_frames(self._decode_scans(self._playback, indices), self._poses))

    def read_frames_and_clouds(self) -> Iterator[tuple[Frame, RosMessage]]:
        decoded_scans = self._decode_scans(self._playback, range(len(self)))
        return self._finalize_frames(decoded_scans, self._poses)

    def close(self) -> None:
        self._bag.close()

    @cached_property
    def _points_topic(self) -> str:
        with self._prefix_errors():
            return find_points_topic(self.topics, self.options.points_topic)

    @cached_property
    def _poses(self) -> Poses | None:
        poses = read_poses(self.options.poses) if self.options.poses else None
        if poses and poses.stamps_ns is None and len(poses) != len(self):
            raise UgvsegError(f"{poses.path} has {len(poses):,} poses, but {self.path} has {len(self):,} scans")
        return poses

    @cached_property
    def _playback(self) -> Playback:
        sensors = self.sensor_topics
        # All poses must be in one frame, even if `map` is published only intermittently.
        options = replace(self.options, map_frame=None if self._poses else self.map_frame)
        with self._prefix_errors():
            playback = Playback(self.topics, sensors, options, self._bag.read_messages)
            self._validate_first_scans(playback)
        if len(sensors.cameras) > 1 and self.options.cameras is None:
            image_topics = ", ".join(camera.image_topic for camera in sensors.cameras)
            logger.info("%s: using the cameras %s", self.path, image_topics)
        for warning in list_camera_warnings(self.topics, self.options.cameras, sensors.cameras):
            self._warn_once(warning, warning)
        return playback

    def _validate_first_scans(self, playback: Playback) -> None:
        """Raise, before any segmentation, if a sensor is misconfigured in all of the first scans.

        A sensor's key is the camera's name, or None for the LiDAR.
        """
        assembler, scans = self._synchronize_range(playback, 0, VALIDATION_SCAN_COUNT)
        errors: dict[str | None, str] = {}
        valid_sensors: set[str | None] = set()
        for scan in scans:
            try:
                decoded = assembler.decode_frame(scan)
            except UgvsegError as error:
                errors[None] = f"{playback.points}: {error}"
                continue
            scan_errors = self._find_configuration_errors(decoded)
            errors |= scan_errors
            camera_names = [view.name for view in decoded.frame.views + decoded.unusable_views]
            valid_sensors |= {None, *camera_names} - scan_errors.keys()
            if len(valid_sensors) > len(playback.config.cameras):
                return
        for sensor, text in errors.items():
            if sensor not in valid_sensors:
                raise UgvsegError(text)

    def _find_configuration_errors(self, decoded: DecodedFrame) -> dict[str | None, str]:
        errors = {problem.camera: str(problem) for problem in decoded.problems if problem.fault in CONFIGURATION_FAULTS}
        is_map_missing = self.options.map_frame and not self._poses and decoded.frame.map_from_lidar is None
        is_base_missing = self.options.base_frame and decoded.base_from_lidar is None
        if is_map_missing or is_base_missing:
            errors[None] = next(problem.text for problem in decoded.problems if problem.fault is Fault.POSE)
        return errors

    def _find_block_start_ns(self, scan_index: int) -> int:
        """The start of the block that contains a scan, which is a lower bound on the scan's recording time."""
        scan_count = 0
        for part in self._bag.file_blocks:
            scan_count += part.count_messages({self._points_topic})
            if scan_index < scan_count:
                return part.block.start_ns
        return 0

    def _synchronize_range(
        self, playback: Playback, start: int, stop: int
    ) -> tuple[FrameAssembler, Iterator[SynchronizedScan]]:
        """Synchronize the scans `start:stop`. The scans in blocks before the preroll are counted but not read."""
        preroll_start_ns = self._find_block_start_ns(start) - PREROLL_NS
        parts, skipped_scan_count = self._select_parts(playback, preroll_start_ns)
        assembler = FrameAssembler(playback.config, is_log=True)
        messages = self._bag.read_messages(playback.topics, parts, placeholder_topic=playback.points)
        scans = playback.synchronize_scans(
            assembler, messages, lambda topic, text: self._warn_once(topic, f"{topic}: {text}")
        )
        requested_scans = islice(scans, start - skipped_scan_count, stop - skipped_scan_count)
        return assembler, (replace(scan, index=scan.index + skipped_scan_count) for scan in requested_scans)

    def _select_parts(self, playback: Playback, start_ns: int) -> tuple[list[FileBlock], int]:
        """The parts to read, and the number of scans in the others.

        Of the parts that end before `start_ns`, only the last with a message of each latched topic is read.
        """
        parts: list[FileBlock] = self._bag.file_blocks
        early_indices = [
            index for index, part in enumerate(parts) if max(part.block.start_ns, part.block.end_ns) < start_ns
        ]
        latched_indices = {
            next((index for index in reversed(early_indices) if parts[index].count_messages({topic})), None)
            for topic in playback.latched_topics
        }
        skipped_indices = set(early_indices) - latched_indices
        skipped_scan_count = sum(parts[index].count_messages({playback.points}) for index in skipped_indices)
        return [part for index, part in enumerate(parts) if index not in skipped_indices], skipped_scan_count

    def _decode_scans(self, playback: Playback, indices: Sequence[int]) -> Iterator[DecodedFrame]:
        """The scans in a short gap between `indices` are read but not decoded, which is cheaper than a new preroll."""
        if not len(indices):
            return
        split_indices = np.flatnonzero(np.diff(indices) > PREROLL_SCAN_COUNT) + 1
        for chunk in np.split(np.asarray(indices), split_indices):
            chunk_indices = set(chunk.tolist())
            assembler, scans = self._synchronize_range(playback, min(chunk_indices), max(chunk_indices) + 1)
            requested_scans = (scan for scan in scans if scan.index in chunk_indices)
            yield from map_with_prefetch(partial(self._decode_scan, assembler), requested_scans)

    def _decode_scan(self, assembler: FrameAssembler, scan: SynchronizedScan) -> DecodedFrame:
        try:
            return assembler.decode_frame(scan)
        except UgvsegError as error:
            self._warn_once("cloud", f"scan {scan.index}: {error}; such scans are read as empty")
            message = build_empty_cloud(scan.cloud.stamp_ns, scan.cloud.message.header.frame_id)
            empty_scan = SynchronizedScan(
                scan.index, (replace(scan.cloud, message=message),), (), scan.transforms, scan.time_jump_count
            )
            return assembler.decode_frame(empty_scan)

    def _finalize_frames(
        self, decoded_frames: Iterator[DecodedFrame], poses: Poses | None
    ) -> Iterator[tuple[Frame, RosMessage]]:
        """Apply the pose file, and log the first occurrence of each problem."""
        scan_count = 0
        view_counts = Counter[str]()
        for decoded in decoded_frames:
            frame = decoded.frame
            problems = list(decoded.problems)
            scan_count += 1
            view_counts.update(view.name for view in frame.views)
            if poses:
                frame = replace(frame, map_from_lidar=poses.get_pose(int(frame.name), frame.scan.stamp_ns))
                if frame.map_from_lidar is None:
                    text = f"{poses.path} has no pose at {frame.scan.stamp_ns / 1e9} s"
                    problems.append(Problem(Fault.POSE, None, text))
            if len(frame.scan.xyz):
                for problem in problems:
                    self._warn_once(f"{problem.fault}{problem.camera}", f"first at scan {int(frame.name)}: {problem}")
            yield frame, decoded.cloud
        if scan_count == len(self):
            self._report_missing_views(view_counts)

    def _report_missing_views(self, view_counts: Counter[str]) -> None:
        for camera in self.sensor_topics.cameras:
            if missing_count := len(self) - view_counts[camera.name]:
                text = f"{camera.name} has no usable image in {missing_count:,} of {len(self):,} scans"
                self._warn_once(f"missing {camera.name}", text)

    @contextmanager
    def _prefix_errors(self) -> Iterator[None]:
        try:
            yield
        except UgvsegError as error:
            raise UgvsegError(f"{self.path}: {error}") from error
