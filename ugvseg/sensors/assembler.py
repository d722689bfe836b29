"""Assembles frames from messages. Logs and the live node both use it.

    assembler.add_cloud(message, received_ns)      # or another add_... method; runs only the stream's decoder
    for scan in assembler.pop_ready_scans(now_ns): # after each add_... call, and at assembler.deadline_ns
        frame = assembler.decode_frame(scan).frame # on any thread, and only for the scans that are not dropped

`received_ns` and `now_ns` must come from the same monotonic clock. Only frame decoding is thread-safe: call all
other methods from one thread, or under a lock.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ugvseg.errors import UgvsegError
from ugvseg.sensors.codecs.clouds import CLOUD_DECODERS
from ugvseg.sensors.codecs.images import IMAGE_DECODERS, DecodedImage
from ugvseg.sensors.codecs.stream import InputStream
from ugvseg.sensors.config import SensorConfig
from ugvseg.sensors.decoding import DecodedFrame, FrameDecoder, ImageMatch, SynchronizedScan
from ugvseg.sensors.messages import RosMessage, get_stamp_ns, normalize_frame_id
from ugvseg.sensors.motion import MAX_SWEEP_S, estimate_sweep_end_ns
from ugvseg.sensors.pose_timeout import PoseRequest, PoseTimeout
from ugvseg.sensors.synchronization import CameraQueue, ImageSearch, ReceivedImage, ReceivedMessage
from ugvseg.sensors.transforms import TIME_JUMP_NS, TransformBuffer, TransformSample, parse_odometry, parse_tf_message

MAX_PENDING_SCANS = 32


@dataclass
class _PendingScan:
    index: int
    cloud: ReceivedMessage
    searches: dict[str, ImageSearch]
    """By camera name."""
    sweep_end_ns: int
    frozen_transforms: TransformBuffer | None = None
    """None while the scan waits for poses."""
    pose_deadline_ns: int | None = None
    """None unless the scan has had to wait for poses."""
    poses_received_ns: int = 0

    @property
    def lidar_frame(self) -> str:
        return normalize_frame_id(self.cloud.message.header.frame_id)


class FrameAssembler:
    """Matches each scan with each camera's nearest image. Every scan is released, in order, even with missing inputs.

    A scan is ready once no nearer image can arrive and `PoseTimeout` has ended the wait for its poses.
    """

    def __init__(self, config: SensorConfig, *, is_log: bool = False) -> None:
        """For a log, latency is irrelevant, so each scan waits all of `max_wait_ms` for a nearer image."""
        self.config = config
        self.time_jump_count = 0
        """The number of backward jumps in the scans' stamps, such as when a bag loops."""
        self.skip_overdue_cameras = False
        """Do not wait for a camera whose `overdue_ns` has passed. Set it if scans can be labelled without images."""
        self._is_log = is_log
        self._max_gap_ns = round(config.max_gap_ms * 1e6)
        self._max_wait_ns = round(config.max_wait_ms * 1e6)
        self._frame_decoder = FrameDecoder(config)
        self._cloud_stream = InputStream(CLOUD_DECODERS)
        self._image_streams = {camera.name: InputStream(IMAGE_DECODERS) for camera in config.cameras}
        self._camera_queues = {camera.name: CameraQueue(camera) for camera in config.cameras}
        self._transforms = TransformBuffer()
        self._pose_timeout = PoseTimeout(config, self._transforms)
        self._pending_scans: deque[_PendingScan] = deque()
        self._released_scans: list[SynchronizedScan] = []
        self._calibration_timeouts: set[str] = set()
        """The cameras whose CameraInfo or transform has timed out once. No later scan waits for those."""
        self._images_overdue_ns: int | None = None
        self._scan_count = 0
        self._last_scan_ns: int | None = None

    def add_cloud(self, message: RosMessage, received_ns: int) -> None:
        """Add a message of `CLOUD_TYPES`. The stream's decoder may raise `UgvsegError`."""
        for cloud in self._cloud_stream.decode_message(message):
            self._enqueue_scan(ReceivedMessage(cloud, get_stamp_ns(cloud), received_ns))

    def add_image(self, camera: str, message: RosMessage, received_ns: int) -> None:
        """Add a message of `IMAGE_TYPES`. The stream's decoder may raise `UgvsegError`."""
        for image in self._image_streams[camera].decode_message(message):
            self._enqueue_image(camera, image, received_ns)

    def add_camera_info(self, camera: str, message: RosMessage) -> None:
        self._camera_queues[camera].add_camera_info(message)

    def add_transforms(self, message: RosMessage, *, static: bool) -> None:
        """Add a TFMessage. An invalid transform raises `UgvsegError`, after the valid ones have been stored."""
        self._add_samples(parse_tf_message(message), static=static, odometry=False)

    def add_odometry(self, message: RosMessage) -> None:
        """Add an Odometry, for a robot that publishes no poses on TF. An invalid pose raises `UgvsegError`."""
        self._add_samples([parse_odometry(message)], static=False, odometry=True)

    @property
    def deadline_ns(self) -> int | None:
        """The time of the next timeout; None if no scan is pending."""
        if not self._pending_scans:
            return None
        deadlines_ns = [
            scan.pose_deadline_ns
            for scan in self._pending_scans
            if scan.frozen_transforms is None and scan.pose_deadline_ns is not None
        ]
        oldest = self._pending_scans[0]
        is_waiting_for_poses = oldest.frozen_transforms is None and oldest.pose_deadline_ns is not None
        if not is_waiting_for_poses:
            deadlines_ns.append(oldest.cloud.received_ns + self._max_wait_ns)
            if self._images_overdue_ns:
                deadlines_ns.append(self._images_overdue_ns)
        return min(deadlines_ns)

    def pop_ready_scans(self, now_ns: int) -> list[SynchronizedScan]:
        """Remove and return the scans whose inputs have arrived or timed out, oldest first."""
        for scan in self._pending_scans:
            if scan.frozen_transforms is None:
                self._update_pose_wait(scan, now_ns)
        while self._pending_scans and self._finish_waiting(self._pending_scans[0], now_ns):
            self._release_oldest_scan()
        released_scans = self._released_scans
        self._released_scans = []
        return released_scans

    def pop_all_scans(self) -> list[SynchronizedScan]:
        """Remove and return all scans, at the end of a log."""
        self._release_all_scans()
        return self.pop_ready_scans(0)

    def decode_frame(self, scan: SynchronizedScan) -> DecodedFrame:
        """Decode a scan and its images. A malformed cloud raises `UgvsegError`; other errors become `problems`."""
        return self._frame_decoder.decode_frame(scan)

    def _enqueue_scan(self, cloud: ReceivedMessage) -> None:
        if self._last_scan_ns is not None and cloud.stamp_ns < self._last_scan_ns:
            self._handle_time_jump(self._last_scan_ns, cloud.stamp_ns)
        if cloud.stamp_ns == self._last_scan_ns:  # With constant stamps, only the arrival time shows an image's age.
            for queue in self._camera_queues.values():
                queue.discard_received_before(cloud.received_ns - self._max_gap_ns)
        searches = {name: queue.start_search(cloud) for name, queue in self._camera_queues.items()}
        sweep_end_ns = estimate_sweep_end_ns(cloud.message) if self.config.deskew else cloud.stamp_ns
        self._pending_scans.append(_PendingScan(self._scan_count, cloud, searches, sweep_end_ns))
        self._scan_count += 1
        self._last_scan_ns = cloud.stamp_ns

    def _enqueue_image(self, camera: str, decoded: DecodedImage, received_ns: int) -> None:
        queue = self._camera_queues[camera]
        image = queue.add_image(decoded, received_ns, self._last_scan_ns)
        if self._last_scan_ns is None or self._last_scan_ns - image.stamp_ns < self._max_gap_ns + self._max_wait_ns:
            queue.is_stalled = False
        for scan in self._pending_scans:
            scan.searches[camera].add_candidate(image)
            if self._get_usable_image(scan.searches[camera]) is image:  # The scan now needs poses at its stamp too.
                scan.frozen_transforms = None
                scan.pose_deadline_ns = None

    def _add_samples(self, samples: Sequence[TransformSample], *, static: bool, odometry: bool) -> None:
        last_error = None
        for sample in samples:
            if not static and self._transforms.is_time_jump(sample, odometry=odometry):
                self._release_all_scans()
            try:
                self._transforms.add_sample(sample, static=static, odometry=odometry)
            except UgvsegError as error:
                last_error = error
        if last_error:
            raise last_error

    def _handle_time_jump(self, old_stamp_ns: int, new_stamp_ns: int) -> None:
        """Other topics may have jumped first, so only data stamped nearer to `old_stamp_ns` is discarded."""
        self._release_all_scans()
        self.time_jump_count += 1
        midpoint_ns = (old_stamp_ns + new_stamp_ns) // 2
        self._transforms.discard_newer_than(max(midpoint_ns, new_stamp_ns + TIME_JUMP_NS))
        for queue in self._camera_queues.values():
            queue.clear_if_newer_than(midpoint_ns)
            queue.is_stalled = False

    def _update_pose_wait(self, scan: _PendingScan, now_ns: int) -> None:
        request = self._create_pose_request(scan)
        if self._pose_timeout.should_wait(request, now_ns):
            scan.pose_deadline_ns = request.deadline_ns
            return
        if scan.pose_deadline_ns is not None and now_ns < scan.pose_deadline_ns:
            scan.poses_received_ns = now_ns
        scan.frozen_transforms = self._transforms.create_snapshot()

    def _create_pose_request(self, scan: _PendingScan) -> PoseRequest:
        cloud = scan.cloud
        start_ns = cloud.received_ns
        # Converted logs often record a scan at its header stamp, before its last point was measured.
        if self._is_log and 0 < scan.sweep_end_ns - start_ns <= MAX_SWEEP_S * 1e9:
            start_ns = scan.sweep_end_ns
        image_stamps_ns = {}
        for camera in scan.searches:
            match = self._create_image_match(scan, camera)
            if match.image and match.is_usable:
                image_stamps_ns[match.optical_frame] = match.image.stamp_ns
                start_ns = max(start_ns, match.image.received_ns)
        timeout_ns = self._pose_timeout.timeout_ns
        deadline_ns = min(start_ns + timeout_ns, cloud.received_ns + max(self._max_wait_ns, timeout_ns))
        return PoseRequest(scan.lidar_frame, cloud.stamp_ns, scan.sweep_end_ns, image_stamps_ns, deadline_ns)

    def _finish_waiting(self, scan: _PendingScan, now_ns: int) -> bool:
        """Return whether `scan` can be released. If it can, mark the cameras that have timed out."""
        is_queue_full = len(self._pending_scans) > MAX_PENDING_SCANS
        if scan.frozen_transforms is None and not is_queue_full:
            return False
        has_timed_out = is_queue_full or now_ns - scan.cloud.received_ns >= self._max_wait_ns
        if self._is_log and not has_timed_out:
            return False
        awaited_queues = self._find_awaited_queues(scan, now_ns)
        overdue_times_ns = [queue.overdue_ns for queue in awaited_queues] if self.skip_overdue_cameras else []
        self._images_overdue_ns = max(overdue_times_ns, default=None)
        uncalibrated_cameras = {name for name in self._camera_queues if self._should_wait_for_calibration(scan, name)}
        if (awaited_queues or uncalibrated_cameras) and not has_timed_out:
            return False
        for queue in awaited_queues:
            queue.is_stalled = True
        self._calibration_timeouts |= uncalibrated_cameras
        return True

    def _find_awaited_queues(self, scan: _PendingScan, now_ns: int) -> list[CameraQueue]:
        queues = [
            queue
            for name, queue in self._camera_queues.items()
            if not queue.is_stalled and queue.can_improve_match(scan.searches[name], self._max_gap_ns)
        ]
        return [queue for queue in queues if now_ns < queue.overdue_ns] if self.skip_overdue_cameras else queues

    def _should_wait_for_calibration(self, scan: _PendingScan, camera: str) -> bool:
        """CameraInfo and static transforms often arrive just after the first image."""
        image = scan.searches[camera].nearest
        if image is None or camera in self._calibration_timeouts:
            return False
        queue = self._camera_queues[camera]
        info = queue.find_camera_info(image)
        return info is None or not self._transforms.is_connected(queue.get_optical_frame(image, info), scan.lidar_frame)

    def _get_usable_image(self, search: ImageSearch) -> ReceivedImage | None:
        image = search.nearest
        return image if image and abs(image.stamp_ns - search.scan.stamp_ns) < self._max_gap_ns else None

    def _create_image_match(self, scan: _PendingScan, camera: str) -> ImageMatch:
        queue = self._camera_queues[camera]
        image = self._get_usable_image(scan.searches[camera])
        if image is None:
            return ImageMatch(queue.config, scan.searches[camera].concurrent)
        info = queue.find_camera_info(image)
        optical_frame = queue.get_optical_frame(image, info)
        return ImageMatch(queue.config, image, is_usable=True, info=info, optical_frame=optical_frame)

    def _release_oldest_scan(self) -> None:
        scan = self._pending_scans.popleft()
        matches = tuple(self._create_image_match(scan, camera) for camera in scan.searches)
        transforms = scan.frozen_transforms or TransformBuffer()
        transforms.complete_from(self._transforms)
        self._released_scans.append(
            SynchronizedScan(
                scan.index, (scan.cloud,), matches, transforms, self.time_jump_count, scan.poses_received_ns
            )
        )

    def _release_all_scans(self) -> None:
        while self._pending_scans:
            self._release_oldest_scan()
