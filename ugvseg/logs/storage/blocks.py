"""The format-independent model of a storage file: blocks of messages that can be read independently."""

import bz2
import re
import struct
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import lz4.frame
from mcap.exceptions import McapError
from rosbags.rosbag1 import ReaderError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_BLOCK_BYTES = 1 << 30
TARGET_BLOCK_BYTES = 4 << 20
"""The block size for files that are not divided into chunks."""
MAX_LZ4_RATIO = 255

PARSE_ERRORS = (
    ValueError,
    LookupError,
    EOFError,
    OSError,
    RuntimeError,
    OverflowError,
    struct.error,
    zstd.ZstdError,
    McapError,
    ReaderError,
)
"""The exceptions that parsing and decompression raise on corrupt data."""

Buffer = TypeVar("Buffer", bound=bytes | memoryview)


@dataclass(frozen=True)
class Channel:
    """One topic within one file."""

    topic: str
    type: str
    best_effort: bool = False
    latched: bool = False
    ros1_definition: str | None = None
    """Set if the messages use ROS 1's serialization."""

    @classmethod
    def from_ros2(cls, topic: str, type_name: str, qos: str) -> "Channel":
        """`qos` is YAML. Its policies are numbers in some ROS 2 releases and names in others."""
        best_effort = re.search(r"reliability: (2|best_effort)\b", qos)
        latched = re.search(r"durability: (1|transient_local)\b", qos)
        return cls("/" + topic.lstrip("/"), type_name, bool(best_effort), bool(latched))

    @classmethod
    def from_ros1(cls, topic: str, type_name: str, definition: str, *, latched: bool) -> "Channel":
        package, _, name = type_name.replace("tf/tfMessage", "tf2_msgs/TFMessage").rpartition("/")
        return cls("/" + topic.lstrip("/"), f"{package.removesuffix('/msg')}/msg/{name}", False, latched, definition)


class MessageRecord(NamedTuple):
    """One message as it is stored."""

    stamp_ns: int
    position: int
    """The file offset of its block, or its SQLite row id. It orders messages with equal stamps."""
    channel_id: int
    data: bytes | memoryview


@dataclass(frozen=True)
class Block:
    """Messages that are read together."""

    start_ns: int
    end_ns: int
    position: int
    message_counts: Mapping[int, int]
    """By channel id."""
    read_records: Callable[[], Sequence[MessageRecord]]

    @classmethod
    def from_records(
        cls, records: Sequence[MessageRecord], read_records: Callable[[], Sequence[MessageRecord]]
    ) -> "Block":
        """Summarize `records` without holding a reference to their data."""
        stamps_ns = [record.stamp_ns for record in records]
        message_counts = Counter(record.channel_id for record in records)
        return cls(min(stamps_ns), max(stamps_ns), records[0].position, message_counts, read_records)


@dataclass
class FileIndex:
    """The channels and blocks of one file."""

    channels: dict[int, Channel] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    is_truncated: bool = False
    """Also true if the recorder never closed the file."""
    unreadable_block_count: int = 0


def read_range(path: Path, start: int, length: int) -> bytes:
    """Read up to `length` bytes. The file's size limits the allocation, because `length` may be corrupt."""
    length = max(0, min(length, path.stat().st_size - start))
    if length > MAX_BLOCK_BYTES:
        raise ValueError(f"a record has {length:,} bytes, but the limit is {MAX_BLOCK_BYTES:,}")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def decompress_bytes(method: str, data: Buffer, max_bytes: int = MAX_BLOCK_BYTES) -> Buffer | bytes:
    """Decompress at most `max_bytes`. Truncated input returns the part that can be decoded."""
    max_bytes = min(max_bytes, MAX_BLOCK_BYTES)
    if method in ("", "none"):
        return data
    if method == "lz4":
        max_bytes = min(max_bytes, MAX_LZ4_RATIO * len(data))  # The decompressor allocates max_bytes in advance.
        return bytes(lz4.frame.LZ4FrameDecompressor().decompress(bytes(data), max_bytes))
    if method == "zstd":
        return zstd.ZstdDecompressor().decompress(data, max_bytes)
    if method == "bz2":
        return bz2.BZ2Decompressor().decompress(data, max_bytes)
    raise ValueError(f"unknown compression {method[:20]!r}")
