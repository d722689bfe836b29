"""MCAP, with the ROS 2 or the ROS 1 profile. A record is an opcode, a 64-bit length and a body."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader

from ugvseg.logs.storage.blocks import (
    PARSE_ERRORS,
    TARGET_BLOCK_BYTES,
    Block,
    Channel,
    FileIndex,
    MessageRecord,
    decompress_bytes,
    read_range,
)

MAGIC = b"\x89MCAP0\r\n"
RECORD_PREFIX = struct.Struct("<BQ")
"""The opcode and the length of the body."""
MESSAGE_HEADER = struct.Struct("<H4xQ8x")
"""The channel id and the log time."""
CHUNK_HEADER = struct.Struct("<16xQII")
"""The uncompressed size, the CRC and the length of the compression method's name."""
FOOTER_BYTES = 29 + len(MAGIC)
MESSAGE_INDEX_HEADER_BYTES = 15
MESSAGE_INDEX_ENTRY_BYTES = 16
UNKNOWN_SCHEMA = records.Schema(id=0, data=b"", encoding="", name="unknown")


class _ChannelTable:
    """Collects schema and channel records, which can be in any section of the file."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self._schemas: dict[int, records.Schema] = {}

    def add_record(self, record: records.McapRecord) -> None:
        if isinstance(record, records.Schema):
            self._schemas[record.id] = record
        elif isinstance(record, records.Channel):
            schema = self._schemas[record.schema_id] if record.schema_id else UNKNOWN_SCHEMA
            self.channels[record.id] = _convert_channel(record, schema)


def _convert_channel(record: records.Channel, schema: records.Schema) -> Channel:
    if record.message_encoding != "ros1":
        return Channel.from_ros2(record.topic, schema.name, record.metadata.get("offered_qos_profiles", ""))
    definition = schema.data.decode(errors="replace")
    return Channel.from_ros1(record.topic, schema.name, definition, latched=record.metadata.get("latching") == "1")


def index_mcap_file(path: Path) -> FileIndex:
    """List the file's blocks from its summary, or by scanning the file if the summary is missing or inconsistent."""
    file_size = path.stat().st_size
    footer = read_range(path, max(0, file_size - FOOTER_BYTES), FOOTER_BYTES)
    has_footer = len(footer) == FOOTER_BYTES and footer.endswith(MAGIC)
    if has_footer:
        summary_start = records.Footer.read(_open_stream(footer[RECORD_PREFIX.size :])).summary_start
        if 0 < summary_start < file_size:
            with suppress(*PARSE_ERRORS):
                return _read_summary(path, read_range(path, summary_start, file_size))
    index = _scan_file(path, file_size)
    index.is_truncated |= not has_footer
    return index


def _read_summary(path: Path, summary: bytes) -> FileIndex:
    table = _ChannelTable()
    blocks = []
    expected_count = None
    for record in StreamReader(io.BytesIO(summary), skip_magic=True, emit_chunks=True).records:
        table.add_record(record)
        if isinstance(record, records.Statistics):
            expected_count = record.message_count
        elif isinstance(record, records.ChunkIndex):
            start = record.chunk_start_offset
            read_records = partial(_read_block, path, start, record.chunk_length)
            counts = _count_chunk_messages(record)
            blocks.append(Block(record.message_start_time, record.message_end_time, start, counts, read_records))
    channel_counts = [item for block in blocks for item in block.message_counts.items()]
    are_counts_valid = all(channel_id in table.channels and count >= 0 for channel_id, count in channel_counts)
    if not are_counts_valid or sum(count for _, count in channel_counts) != expected_count:
        raise ValueError("the summary's chunk indices do not match its message count")
    return FileIndex(table.channels, blocks)


def _count_chunk_messages(chunk: records.ChunkIndex) -> dict[int, int]:
    """Count by channel id. A message index has a fixed size per message, so its offsets determine the counts."""
    end = chunk.chunk_start_offset + chunk.chunk_length + chunk.message_index_length
    counts = {}
    for channel_id, start in sorted(chunk.message_index_offsets.items(), key=lambda item: -item[1]):
        counts[channel_id] = (end - start - MESSAGE_INDEX_HEADER_BYTES) // MESSAGE_INDEX_ENTRY_BYTES
        end = start
    return counts


def _scan_file(path: Path, file_size: int) -> FileIndex:
    table = _ChannelTable()
    index = FileIndex(table.channels)
    for start, end in _find_block_ranges(path, file_size, index):
        read_records = partial(_read_block, path, start, end - start)
        try:
            messages = read_records(table)
        except PARSE_ERRORS:
            index.unreadable_block_count += 1
            continue
        if messages:
            index.blocks.append(Block.from_records(messages, read_records))
    return index


def _find_block_ranges(path: Path, file_size: int, index: FileIndex) -> Iterator[tuple[int, int]]:
    """Yield the byte range of each chunk and of the unchunked records between chunks. Mark `index` if truncated."""
    start = position = len(MAGIC)
    with path.open("rb") as file:
        while position + RECORD_PREFIX.size <= file_size:
            file.seek(position)
            opcode, length = RECORD_PREFIX.unpack(file.read(RECORD_PREFIX.size))
            if opcode in (0, Opcode.FOOTER):  # After a crash, unwritten parts of the file can read as zeros.
                break
            if opcode == Opcode.CHUNK:
                yield start, position
                start = position
            position = min(position + RECORD_PREFIX.size + length, file_size)
            if opcode == Opcode.CHUNK or position - start > TARGET_BLOCK_BYTES:
                yield start, position
                start = position
    index.is_truncated = position + FOOTER_BYTES != file_size
    yield start, position


def _read_block(path: Path, start: int, length: int, table: _ChannelTable | None = None) -> list[MessageRecord]:
    data = memoryview(read_range(path, start, length))
    if len(data) and data[0] == Opcode.CHUNK:
        data = _decompress_chunk(data[RECORD_PREFIX.size :])
    messages = []
    for opcode, body in _split_records(data):
        if opcode == Opcode.MESSAGE:
            channel_id, stamp_ns = MESSAGE_HEADER.unpack_from(body)
            messages.append(MessageRecord(stamp_ns, start, channel_id, body[MESSAGE_HEADER.size :]))
        elif table and opcode == Opcode.SCHEMA:
            table.add_record(records.Schema.read(_open_stream(body)))
        elif table and opcode == Opcode.CHANNEL:
            table.add_record(records.Channel.read(_open_stream(body)))
    return messages


def _decompress_chunk(body: memoryview) -> memoryview:
    """A truncated chunk yields its remaining data, whose size and CRC cannot be checked."""
    expected_size, expected_crc, name_length = CHUNK_HEADER.unpack_from(body)
    name_end = CHUNK_HEADER.size + name_length
    method = str(body[CHUNK_HEADER.size : name_end], "utf-8")
    (compressed_size,) = struct.unpack_from("<Q", body, name_end)
    compressed = body[name_end + 8 :][:compressed_size]
    data = memoryview(decompress_bytes(method, compressed, expected_size))
    if len(compressed) == compressed_size:
        is_crc_valid = not expected_crc or zlib.crc32(data) == expected_crc
        if len(data) != expected_size or not is_crc_valid:
            raise ValueError("a chunk fails its checksum")
    return data


def _split_records(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the opcode and body of each record, up to the first incomplete or zero-filled one."""
    position = 0
    while position + RECORD_PREFIX.size <= len(data):
        opcode, length = RECORD_PREFIX.unpack_from(data, position)
        position += RECORD_PREFIX.size + length
        if not opcode or position > len(data):
            return
        yield opcode, data[position - length : position]


def _open_stream(body: bytes | memoryview) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(body))
