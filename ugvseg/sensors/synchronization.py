"""Finds each scan's nearest image by stamp, and predicts whether a nearer one can still arrive."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from ugvseg.sensors.codecs.images import DecodedImage
from ugvseg.sensors.config import CameraConfig
from ugvseg.sensors.messages import RosMessage, get_stamp_ns, normalize_frame_id

HISTORY_NS = 2_000_000_000
MAX_QUEUE_LENGTH = 128
MAX_QUEUE_BYTES = 256 << 20
OVERDUE_INTERVAL_FACTOR = 1.5
"""An image is overdue after this multiple of the camera's longest recent arrival interval."""


@dataclass(frozen=True)
class ReceivedMessage:
    """A message with its arrival time."""

    message: RosMessage
    stamp_ns: int
    """On the LiDAR's clock."""
    received_ns: int


@dataclass(frozen=True)
class ReceivedImage(ReceivedMessage):
    """An output of a camera's stream decoder."""

    decoded: DecodedImage


@dataclass
class ImageSearch:
    """The state of the search for one camera's nearest image to a pending scan."""

    scan: ReceivedMessage
    nearest: ReceivedImage | None = None
    concurrent: ReceivedImage | None = None
    """The image that arrived just before the scan, or else just after. Its stamp gives the offset of the clocks."""

    def add_candidate(self, image: ReceivedImage) -> None:
        self.concurrent = self.concurrent or image
        if self.nearest is None or self._compute_distance(image) < self._compute_distance(self.nearest):
            self.nearest = image

    def _compute_distance(self, image: ReceivedImage) -> tuple[int, int]:
        # The arrival time breaks ties, so that matching works even if all stamps are zero.
        return abs(image.stamp_ns - self.scan.stamp_ns), abs(image.received_ns - self.scan.received_ns)


class CameraQueue:
    """One camera's recent images and CameraInfo messages."""

    def __init__(self, config: CameraConfig) -> None:
        self.config = config
        self.is_stalled = False
        """Set when a scan times out on this camera. No scan waits for it again until a recent image arrives."""
        self._images: deque[ReceivedImage] = deque()
        self._camera_infos: deque[RosMessage] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._periods_ns: deque[int] = deque(maxlen=8)
        self._arrival_times_ns: deque[int] = deque(maxlen=9)
        self._size_bytes = 0

    @property
    def overdue_ns(self) -> int:
        """The time at which the next image is overdue; 0 until two images have arrived."""
        intervals_ns = [later - earlier for earlier, later in pairwise(self._arrival_times_ns)]
        return self._arrival_times_ns[-1] + round(OVERDUE_INTERVAL_FACTOR * max(intervals_ns)) if intervals_ns else 0

    def add_image(self, decoded: DecodedImage, received_ns: int, last_scan_ns: int | None) -> ReceivedImage:
        corrected_stamp_ns = decoded.stamp_ns + round(self.config.time_offset_ms * 1e6)
        image = ReceivedImage(decoded.message, corrected_stamp_ns, received_ns, decoded)
        self.clear_if_newer_than(image.stamp_ns)
        if self._images and image.stamp_ns > self._images[-1].stamp_ns:
            self._periods_ns.append(image.stamp_ns - self._images[-1].stamp_ns)
        self._images.append(image)
        self._arrival_times_ns.append(received_ns)
        self._size_bytes += decoded.size_bytes
        while len(self._images) > 1 and self._should_evict_oldest(received_ns, last_scan_ns):
            self._evict_oldest()
        return image

    def add_camera_info(self, message: RosMessage) -> None:
        self._camera_infos.append(message)

    def clear_if_newer_than(self, limit_ns: int) -> None:
        """Handle a backward time jump: discard all images if the latest is stamped after `limit_ns`."""
        if self._images and self._images[-1].stamp_ns > limit_ns:
            self._images.clear()
            self._size_bytes = 0

    def discard_received_before(self, limit_ns: int) -> None:
        while self._images and self._images[0].received_ns < limit_ns:
            self._evict_oldest()

    def start_search(self, scan: ReceivedMessage) -> ImageSearch:
        search = ImageSearch(scan, concurrent=self._images[-1] if self._images else None)
        for image in self._images:
            search.add_candidate(image)
        return search

    def can_improve_match(self, search: ImageSearch, max_gap_ns: int) -> bool:
        """Whether a future image could be nearer to the scan than `search.nearest`, and within `max_gap_ns`."""
        if search.nearest is None or not self._images:
            return True
        scan_stamp_ns = search.scan.stamp_ns
        next_stamp_ns = self._images[-1].stamp_ns + min(self._periods_ns, default=0)
        return next_stamp_ns - scan_stamp_ns < min(abs(search.nearest.stamp_ns - scan_stamp_ns), max_gap_ns)

    def find_camera_info(self, image: ReceivedImage) -> RosMessage | None:
        """The latest CameraInfo, excluding those of later images, stamped up to `HISTORY_NS` after `image`."""
        for info in reversed(self._camera_infos):
            if not 0 < get_stamp_ns(info) - image.decoded.stamp_ns <= HISTORY_NS:
                return info
        return self._camera_infos[0] if self._camera_infos else None

    def get_optical_frame(self, image: ReceivedImage, info: RosMessage | None) -> str:
        info_frame_id = info.header.frame_id if info else ""
        return normalize_frame_id(self.config.optical_frame or info_frame_id or image.decoded.frame_id)

    def _should_evict_oldest(self, now_ns: int, last_scan_ns: int | None) -> bool:
        is_full = len(self._images) > MAX_QUEUE_LENGTH or self._size_bytes > MAX_QUEUE_BYTES
        is_expired = self._images[0].received_ns < now_ns - HISTORY_NS
        is_superseded = last_scan_ns is not None and self._images[1].stamp_ns <= last_scan_ns
        return is_full or is_expired or is_superseded

    def _evict_oldest(self) -> None:
        self._size_bytes -= self._images.popleft().decoded.size_bytes
