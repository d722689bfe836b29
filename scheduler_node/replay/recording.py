"""A log that is serialized in advance, so that playing it in a loop adds almost no load to the machine under test."""

import struct
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import BinaryIO

from ugvseg.errors import UgvsegError
from ugvseg.sensors.messages import (
    CAMERA_INFO,
    TF,
    Message,
    Topic,
    deserialize_message,
    get_stamp_ns,
    serialize_message,
)

SINGLE_SCAN_PERIOD_NS = 100_000_000
STAMP_START = 4
STAMP_STOP = 12
"""A header's stamp occupies these bytes of a serialized message, after the CDR encapsulation header."""


@dataclass(frozen=True)
class ScheduledMessage:
    publish_time_s: float
    """Relative to the start of playback."""
    topic: str
    data: bytes
    scan_index: int | None
    """The index in the log if the message is a scan, otherwise None."""


@dataclass(frozen=True)
class _SpoolEntry:
    topic: str
    type_name: str
    recorded_ns: int
    offset: int
    size: int


class Recording:
    """Stores serialized messages in `spool_file`, because decoding the log during playback would add a load.

    Stamps keep increasing from one loop to the next. Otherwise the nodes would clear their history at each loop.
    """

    def __init__(
        self,
        messages: Iterable[Message],
        points_topic: str,
        topics: Collection[str],
        max_scans: int,
        spool_file: BinaryIO,
    ) -> None:
        self._spool_file = spool_file
        self._points_topic = points_topic
        self._loop_indices = count()
        entries: list[_SpoolEntry] = []
        scan_recorded_ns: list[int] = []
        scan_stamps_ns: list[int] = []
        for message in messages:
            if message.topic == points_topic:
                if len(scan_stamps_ns) == max_scans:
                    break
                scan_recorded_ns.append(message.stamp_ns)
                scan_stamps_ns.append(read_header_stamp_ns(message.data))
            if message.topic in topics:
                offset = spool_file.tell()
                spool_file.write(message.data)
                entries.append(_SpoolEntry(message.topic, message.type, message.stamp_ns, offset, len(message.data)))
        if not scan_stamps_ns:
            raise UgvsegError(f"the log has no scans on {points_topic}")
        if any(later <= earlier for earlier, later in pairwise(scan_stamps_ns)):
            raise UgvsegError(f"the stamps on {points_topic} do not increase, so results cannot be matched to scans")
        self._start_ns = scan_recorded_ns[0]
        self._loop_duration_ns = _compute_loop_duration_ns(scan_recorded_ns)
        self._stamp_increment_ns = _compute_loop_duration_ns(scan_stamps_ns)
        # Loops must not overlap, or the stamps would decrease at their boundary.
        margin_ns = self._loop_duration_ns // len(scan_stamps_ns) // 2
        first_ns = scan_recorded_ns[0] - margin_ns
        last_ns = scan_recorded_ns[-1] + margin_ns
        self._entries = [entry for entry in entries if first_ns <= entry.recorded_ns <= last_ns or _is_static(entry)]
        self.types_by_topic = {entry.topic: entry.type_name for entry in self._entries}

    def iterate_messages(self) -> Iterator[ScheduledMessage]:
        """Loop indefinitely from the first scan. Stamps also keep increasing from one call to the next."""
        for completed_loops, loop_index in enumerate(self._loop_indices):
            scan_indices = count()
            for entry in self._entries:
                # A static message recorded long before the first scan or after the last one adds no delay.
                time_in_loop_ns = min(max(entry.recorded_ns - self._start_ns, 0), self._loop_duration_ns)
                publish_time_ns = completed_loops * self._loop_duration_ns + time_in_loop_ns
                self._spool_file.seek(entry.offset)
                data = self._spool_file.read(entry.size)
                data = _shift_stamps(data, entry.type_name, loop_index * self._stamp_increment_ns)
                scan_index = next(scan_indices) if entry.topic == self._points_topic else None
                yield ScheduledMessage(publish_time_ns / 1e9, entry.topic, data, scan_index)


def read_header_stamp_ns(data: bytes) -> int:
    """`data` is a serialized message whose first field is a header."""
    if len(data) < STAMP_STOP:
        raise UgvsegError(f"a message of {len(data)} bytes is too short to have a header; the log may be corrupt")
    seconds, nanoseconds = struct.unpack_from(_get_stamp_format(data), data, STAMP_START)
    return int(seconds * 10**9 + nanoseconds)


def _is_static(entry: _SpoolEntry) -> bool:
    """A static message may have been published only once, at any time."""
    return entry.type_name == CAMERA_INFO or Topic(entry.topic, entry.type_name).is_static_tf


def _get_stamp_format(data: bytes) -> str:
    is_little_endian = data[1] & 1
    return "<iI" if is_little_endian else ">iI"


def _compute_loop_duration_ns(scan_times_ns: list[int]) -> int:
    interval_count = len(scan_times_ns) - 1
    if interval_count == 0:
        return SINGLE_SCAN_PERIOD_NS
    return (scan_times_ns[-1] - scan_times_ns[0]) * len(scan_times_ns) // interval_count


def _shift_stamps(data: bytes, type_name: str, offset_ns: int) -> bytes:
    if type_name != TF:
        seconds, nanoseconds = divmod(read_header_stamp_ns(data) + offset_ns, 10**9)
        stamp = struct.pack(_get_stamp_format(data), seconds, nanoseconds)
        return b"".join((data[:STAMP_START], stamp, memoryview(data)[STAMP_STOP:]))
    message = deserialize_message(data, TF)
    for transform in message.transforms:
        transform.header.stamp.sec, transform.header.stamp.nanosec = divmod(get_stamp_ns(transform) + offset_ns, 10**9)
    return serialize_message("", 0, message).data
