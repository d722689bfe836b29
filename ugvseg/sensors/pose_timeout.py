"""The rule that selects the poses of a scan, shared by logs and live topics.

A scan waits until every dynamic transform that it needs has a sample at or after the time at which it is needed, for
at most `transform_timeout_ms` after the arrival of the scan's last message. The transforms are then frozen, and
extrapolated where necessary. The result depends only on the arrival times, not on when the scan is released.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ugvseg.sensors.config import SensorConfig
from ugvseg.sensors.transforms import MAX_EXTRAPOLATION_NS, LinkStatus, TransformBuffer


@dataclass(frozen=True)
class PoseRequest:
    """The times at which a scan needs poses."""

    lidar_frame: str
    scan_stamp_ns: int
    sweep_end_ns: int
    image_stamps_ns: Mapping[str, int]
    """By optical frame."""
    deadline_ns: int
    """On the clock of the arrival times."""


class PoseTimeout:
    """Decides whether a scan must wait for more poses."""

    def __init__(self, config: SensorConfig, transforms: TransformBuffer) -> None:
        self.timeout_ns = round(config.transform_timeout_ms * 1e6)
        self._config = config
        self._transforms = transforms
        self._timed_out_links: set[LinkStatus] = set()
        """A link's status changes with each sample, so a link matches this set only until it publishes again."""

    def should_wait(self, request: PoseRequest, now_ns: int) -> bool:
        pending_links = set(self._find_pending_links(request)) - self._timed_out_links
        if pending_links and now_ns >= request.deadline_ns:
            children = {link.child for link in pending_links}
            other_links = {link for link in self._timed_out_links if link.child not in children}
            self._timed_out_links = other_links | pending_links
            return False
        return bool(pending_links)

    def _find_pending_links(self, request: PoseRequest) -> Iterator[LinkStatus]:
        for target_frame, required_ns in self._list_lookups(request):
            for link in self._transforms.get_dynamic_links(target_frame, request.lidar_frame):
                # Do not wait for a low-rate link, such as a SLAM correction, whose next sample is due after the
                # timeout, or for a link so far behind that even then it could not be extrapolated to `required_ns`.
                next_sample_offset_ns = link.latest_stamp_ns + link.period_ns - required_ns
                is_due = -MAX_EXTRAPOLATION_NS - self.timeout_ns <= next_sample_offset_ns <= self.timeout_ns
                if link.latest_stamp_ns < required_ns and is_due:
                    yield link

    def _list_lookups(self, request: PoseRequest) -> list[tuple[str, int]]:
        """The target frame and the latest stamp of each lookup that `FrameDecoder` makes."""
        base_frame, map_frame = resolve_reference_frames(self._config, self._transforms, request.lidar_frame)
        motion_end_ns = max([request.sweep_end_ns, *request.image_stamps_ns.values()])
        lookups = [
            (self._transforms.find_odometry_frame(request.lidar_frame), motion_end_ns),
            (base_frame, request.scan_stamp_ns),
            (map_frame, request.scan_stamp_ns),
            *request.image_stamps_ns.items(),
        ]
        return [(frame, stamp_ns) for frame, stamp_ns in lookups if frame]


def resolve_reference_frames(
    config: SensorConfig, transforms: TransformBuffer, lidar_frame: str
) -> tuple[str | None, str | None]:
    """The base frame and the map frame: as configured, or else as detected from the TF tree."""
    base_frame = config.base_frame or transforms.find_base_frame(lidar_frame)
    find_fixed_frame = transforms.find_odometry_frame if config.smooth_poses else transforms.find_map_frame
    return base_frame, config.map_frame or find_fixed_frame(lidar_frame)
