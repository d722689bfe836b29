"""All the files of a bag as one stream of ROS 2 messages."""

import heapq
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ugvseg.errors import UgvsegError
from ugvseg.logs.storage.blocks import PARSE_ERRORS, Block, Channel, MessageRecord, decompress_bytes
from ugvseg.logs.storage.files import ZSTD_MAGIC, decompress_file, index_file, is_compressed, list_storage_files
from ugvseg.sensors.messages import KNOWN_TYPES, Message, Topic, load_typestore

logger = logging.getLogger(__name__)
MAX_LOST_MESSAGES = 10_000
"""The most placeholders that one block can produce. A larger difference means that its count is corrupt."""
MAX_CORRUPTION_WARNINGS = 20
HEADER_TYPES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration", "std_msgs/msg/Header")

_SortKey = tuple[int, ...]
_MessageHeap = list[tuple[_SortKey, Channel, MessageRecord]]


@dataclass(frozen=True)
class FileBlock:
    """A block, with the index and the channels of its file."""

    block: Block
    file_index: int
    channels: Mapping[int, Channel]

    @property
    def sort_key(self) -> _SortKey:
        return self.block.start_ns, self.file_index, self.block.position

    def count_messages(self, topics: Collection[str]) -> int:
        """Return the number of the block's messages on `topics`."""
        return sum(
            message_count
            for channel_id, message_count in self.block.message_counts.items()
            if channel_id in self.channels and self.channels[channel_id].topic in topics
        )


class Bag:
    """A bag's topics and messages. Corrupt data is skipped, logged and described in `corruption_warnings`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.corruption_warnings: list[str] = []
        self.file_blocks: list[FileBlock] = []
        self._temporary_directory: TemporaryDirectory[str] | None = None
        try:
            channels = self._index_files()
        except BaseException:
            self.close()
            raise
        self.file_blocks.sort(key=lambda file_block: file_block.sort_key)
        self.topics = self._summarize_topics(channels)

    def read_messages(
        self,
        topics: Collection[str] | None = None,
        file_blocks: Sequence[FileBlock] | None = None,
        placeholder_topic: str | None = None,
    ) -> Iterator[Message]:
        """Yield the messages of `topics` in `file_blocks`, by default all, in time order.

        Only blocks that overlap in time are in memory together. On the topic `numbered`, an unreadable message is
        replaced by a placeholder with empty data, so that the later messages keep their indices.
        """
        if topics is None:
            topics = {topic.name for topic in self.topics}
        if file_blocks is None:
            file_blocks = self.file_blocks
        heap: _MessageHeap = []
        for block_index, file_block in enumerate(file_blocks):
            if not file_block.count_messages(topics):
                continue
            yield from self._pop_messages(heap, file_block.sort_key, placeholder_topic)
            for record_index, record in enumerate(self._read_block(file_block, placeholder_topic)):
                channel = file_block.channels.get(record.channel_id)
                if channel and channel.topic in topics:
                    sort_key = record.stamp_ns, file_block.file_index, record.position, block_index, record_index
                    heapq.heappush(heap, (sort_key, channel, record))
        yield from self._pop_messages(heap, None, placeholder_topic)

    def close(self) -> None:
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def _index_files(self) -> list[Channel]:
        """Collect the blocks of all files, and return their channels. At least one file must be readable."""
        channels: list[Channel] = []
        warnings: list[str] = []
        errors = []
        paths = list_storage_files(self.path, warnings)
        for file_index, path in enumerate(paths):
            readable_path = self._decompress_file(path) if is_compressed(path) else path
            try:
                index = index_file(readable_path)
            except UgvsegError as error:
                errors.append(str(error))
                continue
            channels += index.channels.values()
            self.file_blocks += [FileBlock(block, file_index, index.channels) for block in index.blocks]
            if index.is_truncated:
                count = sum(sum(block.message_counts.values()) for block in index.blocks)
                warnings.append(f"{path.name} is truncated or damaged; using its {count:,} readable messages")
            elif index.unreadable_block_count:
                warnings.append(f"{path.name} has {index.unreadable_block_count:,} damaged chunks, which are skipped")
        if len(errors) == len(paths):
            raise UgvsegError(f"{self.path}: {errors[0]}")
        for text in warnings + errors:
            self._report_damage(text)
        return channels

    def _decompress_file(self, path: Path) -> Path:
        if self._temporary_directory is None:
            self._temporary_directory = TemporaryDirectory(prefix="ugvseg-")
        output_path = Path(self._temporary_directory.name, path.name.removesuffix(".zstd"))
        decompress_file(path, output_path)
        return output_path

    def _read_block(self, file_block: FileBlock, placeholder_topic: str | None) -> list[MessageRecord]:
        """Many writers store no checksum, so the records are also compared with the counts in the index."""
        block = file_block.block
        try:
            records = list(block.read_records())
            reason = "a block has fewer messages than its index lists"
        except PARSE_ERRORS as error:
            records = []
            reason = str(error)
        lost_counts = Counter(block.message_counts) - Counter(record.channel_id for record in records)
        for channel_id, lost_count in lost_counts.items():
            self._report_damage(f"some messages are damaged and skipped: {reason}")
            channel = file_block.channels.get(channel_id)
            if channel and channel.topic == placeholder_topic and lost_count <= MAX_LOST_MESSAGES:
                placeholder = MessageRecord(max(block.start_ns, block.end_ns), block.position, channel_id, b"")
                records += [placeholder] * lost_count
        return records

    def _pop_messages(
        self, heap: _MessageHeap, stop_key: _SortKey | None, placeholder_topic: str | None
    ) -> Iterator[Message]:
        """Yield the heap's messages that sort before `stop_key`, or all if that is None."""
        while heap and (stop_key is None or heap[0][0] < stop_key):
            _, channel, record = heapq.heappop(heap)
            try:
                data = _convert_to_cdr(record.data, channel)
            except Exception:  # The converters are generated from the bag's definitions, and can raise any exception.
                self._report_damage(f"some messages of {channel.topic} are not a valid {channel.type}, and are skipped")
                if channel.topic != placeholder_topic:
                    continue
                data = b""
            yield Message(channel.topic, channel.type, record.stamp_ns, data)

    def _summarize_topics(self, channels: Sequence[Channel]) -> tuple[Topic, ...]:
        counts: Counter[tuple[str, str]] = Counter()
        for file_block in self.file_blocks:
            for channel_id, count in file_block.block.message_counts.items():
                if channel := file_block.channels.get(channel_id):
                    counts[channel.topic, channel.type] += count
        best_effort_topics = {channel.topic for channel in channels if channel.best_effort}
        latched_topics = {channel.topic for channel in channels if channel.latched}
        return tuple(
            Topic(name, type_name, counts[name, type_name], name in best_effort_topics, name in latched_topics)
            for name, type_name in sorted({(channel.topic, channel.type) for channel in channels})
        )

    def _report_damage(self, text: str) -> None:
        if text not in self.corruption_warnings and len(self.corruption_warnings) < MAX_CORRUPTION_WARNINGS:
            self.corruption_warnings.append(text)
            logger.warning("%s: %s", self.path, text)


def _convert_to_cdr(data: bytes | memoryview, channel: Channel) -> bytes:
    """Undo rosbag2's per-message compression, and convert from ROS 1's serialization."""
    if data[: len(ZSTD_MAGIC)] == ZSTD_MAGIC:
        data = decompress_bytes("zstd", data)
    if channel.ros1_definition is not None:
        data = _get_ros1_typestore(channel.type, channel.ros1_definition).ros1_to_cdr(data, channel.type)
    return bytes(data)


@lru_cache(maxsize=256)
def _get_ros1_typestore(type_name: str, definition: str) -> Typestore:
    """Return a typestore that converts `type_name`. It uses ROS 2's header type, so the conversion drops `seq`."""
    if type_name in KNOWN_TYPES:
        return load_typestore()
    header_definitions = {name: load_typestore().fielddefs[name] for name in HEADER_TYPES}
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(definition, type_name) | header_definitions)
    return store
