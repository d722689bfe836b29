"""The interface of all log formats."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from ugvseg.frame import Frame
from ugvseg.log_options import LogOptions
from ugvseg.logs.discovery import SensorTopics
from ugvseg.sensors.messages import Message, RosMessage, Topic

logger = logging.getLogger(__name__)
Input = TypeVar("Input")
Output = TypeVar("Output")
LogType = TypeVar("LogType", bound="Log")
PREFETCH_COUNT = 2


class Log(ABC):
    """A recorded drive. Its data is streamed from disk, and may be read any number of times."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        self.path = path
        self.options = options
        self.corruption_warnings: list[str] = []
        """Descriptions of truncated or unreadable data. Each has also been logged."""
        self._warning_keys: set[str] = set()

    @abstractmethod
    def __len__(self) -> int:
        """The number of scans."""

    @property
    @abstractmethod
    def map_frame(self) -> str | None:
        """The target frame of `Frame.map_from_lidar`; None without poses. Each log may have a different origin."""

    @property
    @abstractmethod
    def topics(self) -> tuple[Topic, ...]:
        """The topics of the log's messages."""

    @property
    @abstractmethod
    def sensor_topics(self) -> SensorTopics:
        """The topics from which frames are assembled."""

    @abstractmethod
    def read_messages(self) -> Iterator[Message]:
        """All data in the log as ROS 2 messages, in time order."""

    def read_excerpt(self, scan_count: int) -> Iterator[Message]:
        """Messages from a representative interval of the log, sufficient for at least `scan_count` frames."""
        return self.read_messages()

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """The frames of the scans `start:stop`. Black and saturated images are excluded, as in the node."""
        return self.read_frames_at(range(len(self))[start:stop])

    @abstractmethod
    def read_frames_at(self, indices: Sequence[int]) -> Iterator[Frame]:
        """The frames of the scans at `indices`, which must be increasing. Other scans are not decoded."""

    @abstractmethod
    def read_frames_and_clouds(self) -> Iterator[tuple[Frame, RosMessage]]:
        """Every frame, with its source PointCloud2."""

    def close(self) -> None:  # noqa: B027
        """Remove any temporary files."""

    def __enter__(self: LogType) -> LogType:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _warn_once(self, key: str, text: str) -> None:
        if key not in self._warning_keys:
            self._warning_keys.add(key)
            logger.warning("%s: %s", self.path, text)


def sample_frames(logs: Sequence[Log], count: int) -> Iterator[Frame]:
    """Up to `count` frames, evenly spaced over the scans of all `logs`."""
    offsets = np.cumsum([0, *map(len, logs)])
    scan_count = offsets[-1]
    positions = np.linspace(0, scan_count - 1, min(count, scan_count))
    indices = np.unique(positions.round().astype(int))
    for log, offset in zip(logs, offsets, strict=False):
        log_indices = [int(index) for index in indices - offset if 0 <= index < len(log)]
        yield from log.read_frames_at(log_indices)


def map_with_prefetch(decode: Callable[[Input], Output], items: Iterable[Input]) -> Iterator[Output]:
    """Like `map`, but `PREFETCH_COUNT` items ahead on a thread pool. Decoders release the GIL, so the work overlaps."""
    futures: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(PREFETCH_COUNT, "ugvseg-log") as pool:
        for item in items:
            futures.append(pool.submit(decode, item))
            if len(futures) > PREFETCH_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
