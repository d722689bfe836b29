"""ROS 1 bags, version 2.0. A record is a header of name=value fields and a body, each preceded by its 32-bit length."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32

from ugvseg.logs.storage.blocks import (
    MAX_BLOCK_BYTES,
    PARSE_ERRORS,
    Block,
    Channel,
    FileIndex,
    MessageRecord,
    decompress_bytes,
    read_range,
)

MAGIC = b"#ROSBAG V2.0\n"
MAX_HEADER_BYTES = 65_536


def index_ros1_file(path: Path) -> FileIndex:
    """List the file's chunks from its index section, or by scanning the file if that is missing or incomplete."""
    with suppress(*PARSE_ERRORS):
        return _read_index_section(path)
    return _scan_file(path)


def _read_index_section(path: Path) -> FileIndex:
    bag_header, _, _ = _read_header(path, len(MAGIC))
    index_position = bag_header.get_uint64("index_pos")
    if not index_position:
        raise ValueError("the bag was never closed")
    index = FileIndex()
    for header, body in _split_records(read_range(path, index_position, path.stat().st_size)):
        record_type = header.get_uint8("op")
        if record_type == RecordType.CONNECTION:
            index.channels[header.get_uint32("conn")] = _parse_connection(header, body)
        elif record_type == RecordType.CHUNK_INFO:
            position = header.get_uint64("chunk_pos")
            time_range_ns = header.get_time("start_time"), header.get_time("end_time")
            counts = dict(struct.iter_unpack("<II", body))
            index.blocks.append(Block(*time_range_ns, position, counts, partial(_read_chunk, path, position)))
    expected_counts = bag_header.get_uint32("chunk_count"), bag_header.get_uint32("conn_count")
    if (len(index.blocks), len(index.channels)) != expected_counts:
        raise ValueError("the index section is incomplete")
    return index


def _scan_file(path: Path) -> FileIndex:
    index = FileIndex(is_truncated=True)
    for position in _find_chunk_positions(path):
        read_records = partial(_read_chunk, path, position)
        try:
            messages = read_records(index.channels)
        except PARSE_ERRORS:
            index.unreadable_block_count += 1
            continue
        if messages:
            index.blocks.append(Block.from_records(messages, read_records))
    return index


def _find_chunk_positions(path: Path) -> Iterator[int]:
    """Follow the record lengths up to the first unreadable header, which includes the end of the file."""
    position = len(MAGIC)
    with suppress(*PARSE_ERRORS):
        while True:
            header, body_position, body_length = _read_header(path, position)
            if header.get_uint8("op") == RecordType.CHUNK:
                yield position
            position = body_position + body_length


def _read_header(path: Path, position: int) -> tuple[Header, int, int]:
    """Return a record's header, and the position and length of its body."""
    stream = io.BytesIO(read_range(path, position, MAX_HEADER_BYTES))
    header = Header.read(stream)
    body_length = read_uint32(stream)
    body_position = position + stream.tell()
    # The recorder writes a chunk's lengths only when it closes the chunk.
    if header.get_uint8("op") == RecordType.CHUNK and not body_length:
        body_length = path.stat().st_size - body_position
    return header, body_position, body_length


def _read_chunk(path: Path, position: int, channels: dict[int, Channel] | None = None) -> list[MessageRecord]:
    """Return the chunk's messages, and add its connections to `channels`."""
    chunk_header, body_position, body_length = _read_header(path, position)
    compressed = read_range(path, body_position, body_length)
    max_bytes = chunk_header.get_uint32("size") or MAX_BLOCK_BYTES
    data = decompress_bytes(chunk_header.get_string("compression"), compressed, max_bytes)
    messages = []
    for header, body in _split_records(data):
        record_type = header.get_uint8("op")
        if record_type == RecordType.MSGDATA:
            messages.append(MessageRecord(header.get_time("time"), position, header.get_uint32("conn"), body))
        elif record_type == RecordType.CONNECTION and channels is not None:
            channels[header.get_uint32("conn")] = _parse_connection(header, body)
    return messages


def _parse_connection(header: Header, body: memoryview) -> Channel:
    """The body of a connection record has the format of a header, without the length prefix."""
    fields = Header.read(io.BytesIO(struct.pack("<I", len(body)) + body))
    definition = fields.get("message_definition", b"").decode(errors="replace")
    latched = fields.get("latching") == b"1"
    return Channel.from_ros1(header.get_string("topic"), fields.get_string("type"), definition, latched=latched)


def _split_records(data: bytes) -> Iterator[tuple[Header, memoryview]]:
    """Yield the header and body of each record, up to the first incomplete, malformed or zero-filled one."""
    stream = io.BytesIO(data)
    with suppress(ReaderError):
        while header := Header.read(stream):
            length = read_uint32(stream)
            end = stream.seek(length, io.SEEK_CUR)
            if end > len(data):
                return
            yield header, memoryview(data)[end - length : end]
