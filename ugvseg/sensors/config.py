"""The sensor configuration, for both logs and live topics. `ugvseg --help` imports it, so it must not import NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ugvseg.errors import UgvsegError

TRUTH_FIELD = "truth"
"""The field in which `convert` stores ground truth. It is not `label`, so it cannot be mistaken for a prediction."""
MAX_GAP_MS = 100.0
TRANSFORM_TIMEOUT_MS = 50.0
"""Covers odometry that is published at 50 Hz or more and arrives 30 ms late. It is half a 10 Hz LiDAR's period."""
MAX_TRANSFORM_TIMEOUT_MS = 1_000.0


@dataclass(frozen=True)
class CameraConfig:
    """The topics and corrections of one camera."""

    name: str
    image_topic: str = "image"
    info_topic: str | None = None
    """For logs. None selects the `camera_info` in the image topic's namespace."""
    time_offset_ms: float = 0.0
    """Added to the image stamps to convert them to the LiDAR's clock."""
    body_mask: Path | None = None
    """An image that is white where the robot's body is in view, and black elsewhere."""
    rectified: bool | None = None
    """None applies the ROS convention that the name of a rectified topic contains `rect`."""
    optical_frame: str | None = None
    """Overrides the `frame_id` of the messages."""

    def __post_init__(self) -> None:
        if not abs(self.time_offset_ms) < 1e13:
            raise UgvsegError(f"camera {self.name}: the time offset must be finite, not {self.time_offset_ms} ms")

    @property
    def is_rectified(self) -> bool:
        if self.rectified is not None:
            return self.rectified
        words = self.image_topic.replace("/", "_").split("_")
        return "rect" in words or "rectified" in words


@dataclass(frozen=True)
class LabelField:
    """A cloud field that contains a class id for each point."""

    name: str
    ids_by_name: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class SensorConfig:
    """The parameters of `FrameAssembler`."""

    cameras: tuple[CameraConfig, ...] = ()
    external_labels: LabelField | None = None
    """The field with external labels."""
    truth: LabelField | None = None
    max_gap_ms: float = MAX_GAP_MS
    """An image is used only if its stamp differs from the scan's by less than this."""
    max_wait_ms: float = 200.0
    """The maximum wait for a scan's images, CameraInfo and static transforms, from the arrival of its cloud."""
    deskew: bool = True
    map_frame: str | None = None
    """The target frame of `Frame.map_from_lidar`. None selects `map`, or else the root of the LiDAR's TF tree."""
    smooth_poses: bool = False
    """Changes that default to `odom`, which drifts but is continuous, for registering consecutive scans."""
    base_frame: str | None = None
    """The robot's TF frame, whose z axis is up. None selects `base_footprint` or `base_link`."""
    transform_timeout_ms: float = TRANSFORM_TIMEOUT_MS
    """The maximum wait for the poses that cover a scan, from the arrival of its cloud or last image. The total wait
    of a scan is at most the larger of this and `max_wait_ms`."""

    def __post_init__(self) -> None:
        names = [camera.name for camera in self.cameras]
        if len(set(names)) < len(names):
            raise UgvsegError(f"camera names must be unique, but they are {', '.join(names)}")
        if not (0 < self.max_gap_ms < 1e9 and 0 <= self.max_wait_ms < 1e9):
            raise UgvsegError(f"max_gap_ms ({self.max_gap_ms}) and max_wait_ms ({self.max_wait_ms}) must be positive")
        if not 0 <= self.transform_timeout_ms <= MAX_TRANSFORM_TIMEOUT_MS:
            raise UgvsegError(
                f"transform_timeout_ms must be from 0 to {MAX_TRANSFORM_TIMEOUT_MS:g}, not {self.transform_timeout_ms}"
            )
        truth_fields = (TRUTH_FIELD, self.truth.name) if self.truth else (TRUTH_FIELD,)
        if self.external_labels and self.external_labels.name in truth_fields:
            raise UgvsegError(
                f"the field {self.external_labels.name!r} contains the ground truth, so it cannot be diffused"
            )
