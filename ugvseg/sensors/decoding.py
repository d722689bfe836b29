"""Converts a synchronized scan to a frame. This is all the work that is too slow for a subscriber callback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame, PointClasses, Scan, View
from ugvseg.geometry.projection import project_to_image
from ugvseg.sensors.camera_calibration import decode_camera_info
from ugvseg.sensors.clouds import Cloud, decode_classes, decode_cloud
from ugvseg.sensors.config import CameraConfig, LabelField, SensorConfig
from ugvseg.sensors.geometry import Matrix, invert_transform, to_homogeneous
from ugvseg.sensors.images import UNUSABLE_IMAGE_TEXT, BodyMask, drop_unusable_views
from ugvseg.sensors.messages import RosMessage
from ugvseg.sensors.motion import compute_lidar_motion, decode_point_times, deskew_scan
from ugvseg.sensors.pose_timeout import resolve_reference_frames
from ugvseg.sensors.synchronization import ReceivedImage, ReceivedMessage
from ugvseg.sensors.transforms import TransformBuffer

logger = logging.getLogger(__name__)
CAMERA_TIMEOUT_NS = 1_000_000_000
MAX_ARRIVAL_LAG_MS = 250.0
"""If an image and a scan with equal stamps arrive further apart than this, their clocks may differ."""
OPTICAL_FROM_BODY = to_homogeneous([[0, -1, 0], [0, 0, -1], [1, 0, 0]])


class Fault(str, Enum):
    """The category of a `Problem`."""

    NO_IMAGE = "no_image"
    STAMP_GAP = "stamp_gap"
    IMAGE = "image"
    DARK = "dark"
    CALIBRATION = "calibration"
    TRANSFORM = "transform"
    LABEL_FIELD = "label_field"
    POSE = "pose"
    """Odometry or a fixed frame is missing or stale. Points are still labelled."""


@dataclass(frozen=True)
class Problem:
    """Why a frame is incomplete. `fault` and `camera` identify it across frames, while the values in `text` vary."""

    fault: Fault
    camera: str | None
    text: str

    def __str__(self) -> str:
        return f"{self.camera}: {self.text}" if self.camera else self.text


@dataclass(frozen=True)
class ImageMatch:
    """The result of synchronizing one camera with a scan."""

    camera: CameraConfig
    image: ReceivedImage | None
    """The nearest image if `is_usable`; otherwise the image that arrived with the scan, for diagnostics."""
    is_usable: bool = False
    info: RosMessage | None = None
    optical_frame: str = ""


@dataclass(frozen=True)
class SynchronizedScan:
    """A scan with all the inputs that decoding needs. Later messages do not change it."""

    index: int
    clouds: tuple[ReceivedMessage, ...]
    """One per LiDAR. The first defines the frame's stamp and coordinate frame."""
    image_matches: tuple[ImageMatch, ...]
    transforms: TransformBuffer
    time_jump_count: int
    """The number of backward time jumps before this scan."""
    poses_received_ns: int = 0
    """The arrival time of the poses that the scan waited for; 0 if it did not wait, or timed out."""

    @property
    def cloud(self) -> ReceivedMessage:
        """The first LiDAR's cloud, to which the images are matched."""
        return self.clouds[0]

    @property
    def received_ns(self) -> int:
        """The arrival time of the last input."""
        images = [match.image for match in self.image_matches if match.image and match.is_usable]
        return max(self.poses_received_ns, *(message.received_ns for message in (*self.clouds, *images)))

    @property
    def gaps_ms(self) -> dict[str, float]:
        """Image stamp minus scan stamp, for each camera that has published an image."""
        return {
            match.camera.name: (match.image.stamp_ns - self.cloud.stamp_ns) / 1e6
            for match in self.image_matches
            if match.image
        }


@dataclass(frozen=True)
class DecodedFrame:
    """A frame, with its source messages and the diagnostics of its decoding."""

    frame: Frame
    clouds: tuple[RosMessage, ...]
    """The PointCloud2 of each of `frame.get_scan_segments()`."""
    problems: tuple[Problem, ...]
    base_from_lidar: Matrix | None
    map_frame: str | None
    unusable_views: tuple[View, ...] = ()
    """The black or saturated views that were removed from `frame`. Their calibration can still be inspected."""

    @property
    def cloud(self) -> RosMessage:
        """The first LiDAR's PointCloud2."""
        return self.clouds[0]


class _ProblemList(list[Problem]):
    @contextmanager
    def record_errors(self, fault: Fault) -> Iterator[None]:
        """Convert an error in the block to a problem, unless one with the same `fault` and no camera exists."""
        try:
            yield
        except UgvsegError as error:
            if not any(problem.fault is fault and problem.camera is None for problem in self):
                self.append(Problem(fault, None, str(error)))


class FrameDecoder:
    """Decodes synchronized scans. It is thread-safe."""

    def __init__(self, config: SensorConfig) -> None:
        self._config = config
        self._body_masks = {camera.name: BodyMask(camera.body_mask) for camera in config.cameras if camera.body_mask}
        self._has_logged_deskew_warning = False

    def decode_frame(self, inputs: SynchronizedScan) -> DecodedFrame:
        (received_cloud,) = inputs.clouds  # The assembler has one cloud stream. `merge_scans` can combine several.
        cloud = received_cloud.message
        transforms = inputs.transforms
        problems = _ProblemList()

        scan = decode_cloud(cloud)
        base_frame, map_frame = resolve_reference_frames(self._config, transforms, scan.frame_id)
        base_from_lidar = _look_up_pose(transforms, base_frame, scan, problems)
        map_from_lidar = _look_up_pose(transforms, map_frame, scan, problems)
        if base_from_lidar is not None:
            scan = replace(scan, up=tuple(base_from_lidar[2, :3].tolist()))
        if self._config.deskew:
            with problems.record_errors(Fault.POSE):
                self._deskew_scan(scan, cloud, transforms)
        external_labels = _decode_label_field(cloud, self._config.external_labels, problems)
        truth = _decode_label_field(cloud, self._config.truth, problems)
        views = tuple(self._decode_views(inputs, scan, problems))

        frame = drop_unusable_views(Frame(scan, views, f"{inputs.index:06d}", map_from_lidar, truth, external_labels))
        usable_names = {view.name for view in frame.views}
        unusable_views = tuple(view for view in views if view.name not in usable_names)
        problems.extend(Problem(Fault.DARK, view.name, UNUSABLE_IMAGE_TEXT) for view in unusable_views)
        return DecodedFrame(frame, (cloud,), tuple(problems), base_from_lidar, map_frame, unusable_views)

    def _deskew_scan(self, scan: Scan, cloud: RosMessage, transforms: TransformBuffer) -> None:
        fixed_frame = transforms.find_odometry_frame(scan.frame_id)
        if not fixed_frame:
            return
        try:
            times = decode_point_times(Cloud(cloud), scan)
        except UgvsegError as error:
            if not self._has_logged_deskew_warning:
                self._has_logged_deskew_warning = True
                logger.warning("scans are not deskewed: %s", error)
            return
        if times:
            deskew_scan(transforms, fixed_frame, scan, times)

    def _decode_views(self, inputs: SynchronizedScan, scan: Scan, problems: _ProblemList) -> Iterator[View]:
        for match in inputs.image_matches:
            if match.image and match.is_usable:
                result = self._decode_view(match, match.image, scan, inputs.transforms)
            else:
                result = _diagnose_missing_image(match, inputs.cloud, self._config.max_gap_ms)
            if isinstance(result, Problem):
                problems.append(result)
            else:
                yield _compensate_motion(result, scan, inputs.transforms, problems)

    def _decode_view(
        self, match: ImageMatch, image: ReceivedImage, scan: Scan, transforms: TransformBuffer
    ) -> View | Problem:
        name = match.camera.name
        if match.info is None:
            return Problem(
                Fault.CALIBRATION, name, "images arrive but CameraInfo does not; check its topic and its QoS"
            )
        if scan.frame_id and not match.optical_frame:
            text = "neither the images nor CameraInfo have a frame_id; set the camera's frame"
            return Problem(Fault.TRANSFORM, name, text)
        try:
            fault = Fault.TRANSFORM
            optical_from_lidar = transforms.look_up_transform(match.optical_frame, scan.frame_id, image.stamp_ns)
            fault = Fault.IMAGE
            rgb = image.decoded.convert_to_rgb()
            fault = Fault.CALIBRATION
            height, width, _ = rgb.shape
            is_rectified = match.camera.is_rectified
            camera, image_from_optical = decode_camera_info(match.info, width, height, rectified=is_rectified)
            body_mask = self._body_masks[name].resize_mask(width, height) if name in self._body_masks else None
            view = View(rgb, camera, image_from_optical @ optical_from_lidar, image.stamp_ns, name, body_mask)
            fault = Fault.TRANSFORM
            _reject_body_frame(view, scan, match, transforms)
        except UgvsegError as error:
            return Problem(fault, name, str(error))
        return view


def _look_up_pose(
    transforms: TransformBuffer, target_frame: str | None, scan: Scan, problems: _ProblemList
) -> Matrix | None:
    if target_frame:
        with problems.record_errors(Fault.POSE):
            return transforms.look_up_transform(target_frame, scan.frame_id, scan.stamp_ns)
    return None


def _decode_label_field(cloud: RosMessage, field: LabelField | None, problems: _ProblemList) -> PointClasses | None:
    if field:
        with problems.record_errors(Fault.LABEL_FIELD):
            return decode_classes(cloud, field)
    return None


def _compensate_motion(view: View, scan: Scan, transforms: TransformBuffer, problems: _ProblemList) -> View:
    """Include the robot's motion between the scan's stamp and the image's in `camera_from_lidar`."""
    if view.stamp_ns == scan.stamp_ns:
        return view
    if fixed_frame := transforms.find_odometry_frame(scan.frame_id):
        with problems.record_errors(Fault.POSE):
            motion = compute_lidar_motion(transforms, fixed_frame, scan, np.array([view.stamp_ns]))[0]
            return replace(view, camera_from_lidar=view.camera_from_lidar @ invert_transform(motion))
    return view


def _diagnose_missing_image(match: ImageMatch, cloud: ReceivedMessage, max_gap_ms: float) -> Problem:
    camera = match.camera
    image = match.image
    if image is None:
        return Problem(Fault.NO_IMAGE, camera.name, f"no image has arrived on {camera.image_topic}")
    image_age_ns = cloud.received_ns - image.received_ns
    if image_age_ns > CAMERA_TIMEOUT_NS:
        return Problem(Fault.NO_IMAGE, camera.name, f"no image on {camera.image_topic} for {image_age_ns / 1e9:.1f} s")
    gap_ms = (image.stamp_ns - cloud.stamp_ns) / 1e6
    lag_ms = (image.received_ns - cloud.received_ns) / 1e6 - gap_ms
    has_zero_stamp = 0 in (image.decoded.stamp_ns, cloud.stamp_ns)
    if has_zero_stamp and abs(gap_ms) > 1000:
        sensor = "camera" if cloud.stamp_ns else "LiDAR"
        suggestion = f"the {sensor} driver publishes zero stamps; configure it to stamp its messages"
    elif abs(lag_ms) <= MAX_ARRIVAL_LAG_MS:
        suggestion = "the camera is slow or drops images; if this persists, increase its rate or max_gap_ms"
    else:
        suggestion = (
            "if this persists and is not transport latency, synchronize the clocks or set the "
            f"camera's time offset to about {camera.time_offset_ms + lag_ms:.0f} ms"
        )
    direction = "after" if gap_ms > 0 else "before"
    text = (
        f"images are stamped {abs(gap_ms):,.0f} ms {direction} the scans (max_gap_ms is {max_gap_ms:g}); {suggestion}"
    )
    return Problem(Fault.STAMP_GAP, camera.name, text)


def _reject_body_frame(view: View, scan: Scan, match: ImageMatch, transforms: TransformBuffer) -> None:
    """A body frame has z up and an optical frame has z forward, so with a body frame the optical axis points up."""
    up = np.array(scan.up or (0, 0, 1))
    points_up = view.camera_from_lidar[2, :3] @ up >= 0.5
    if match.camera.optical_frame or not points_up:
        return
    odd_step_size = len(scan.xyz) // 2000 | 1
    sample = np.ascontiguousarray(scan.xyz[::odd_step_size])
    rotated_view = replace(view, camera_from_lidar=OPTICAL_FROM_BODY @ view.camera_from_lidar)
    if len(project_to_image(sample, rotated_view).index) > 2 * len(project_to_image(sample, view).index):
        optical_frames = [child for child in transforms.list_children(match.optical_frame) if "optical" in child]
        default_suggestion = "a child frame rotated by roll -90 and yaw -90 degrees"
        suggestion = repr(optical_frames[0]) if optical_frames else default_suggestion
        raise UgvsegError(
            f"the frame {match.optical_frame!r} has z up, so it is a body frame and not an optical one; "
            f"set the camera's frame to {suggestion}"
        )
