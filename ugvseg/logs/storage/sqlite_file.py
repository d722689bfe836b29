"""rosbag2's SQLite files: a table of topics and a table of messages."""

import sqlite3
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ugvseg.logs.storage.blocks import TARGET_BLOCK_BYTES, Block, Channel, FileIndex, MessageRecord, read_range

MAGIC = b"SQLite format 3\0"
MAX_BLOCK_ROWS = 1024
MAX_SKIPPED_ROWS = 1 << 24
MAX_ROW_ID = 1 << 62
ALL_ROWS_QUERY = "SELECT id, topic_id, timestamp, length(data) FROM messages ORDER BY id"
NEXT_ROW_QUERY = "SELECT id, topic_id, timestamp, length(data), data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
"""Selecting `data` makes SQLite read the row's overflow pages, and so detect corruption in them."""


class _Row(NamedTuple):
    id: int
    channel_id: int
    stamp_ns: int
    data_bytes: int


def index_sqlite_file(path: Path) -> FileIndex:
    """List the file's messages as blocks of one topic each. Unless the file is corrupt, no message data is read."""
    page_bytes, page_count = _read_page_layout(path)
    file_size = path.stat().st_size
    index = FileIndex(is_truncated=file_size < page_count * page_bytes and not _has_write_ahead_log(path))
    # SQLite pads an incomplete last page with zeros, which cannot be distinguished from the last messages' data.
    unreliable_bytes = 2 * page_bytes if file_size % page_bytes else 0
    with _open_database(path) as database:
        for topic in database.execute("SELECT * FROM topics"):
            columns = {name: str(value) for name, value in dict(topic).items()}
            qos = columns.get("offered_qos_profiles", "")
            index.channels[topic["id"]] = Channel.from_ros2(columns["name"], columns["type"], qos)
        rows = _drop_trailing_rows(_read_rows(database, index), unreliable_bytes)
        index.blocks = [_create_block(path, group) for group in _group_rows(rows)]
    return index


def _read_page_layout(path: Path) -> tuple[int, int]:
    """Return the page size and the page count from the database header, where a size of 1 encodes 65,536."""
    header = read_range(path, 0, 32)
    page_bytes = int.from_bytes(header[16:18], "big")
    page_count = int.from_bytes(header[28:32], "big")
    return 65_536 if page_bytes <= 1 else page_bytes, page_count


def _read_rows(database: sqlite3.Connection, index: FileIndex) -> Iterator[_Row]:
    """Yield every readable row: with one query up to the first error, which marks `index`, and then individually."""
    last_id = 0
    if not index.is_truncated:
        try:
            for row in map(_validate_row, database.execute(ALL_ROWS_QUERY)):
                last_id = row.id
                yield row
            return
        except sqlite3.DatabaseError:
            index.is_truncated = True
    yield from _recover_rows(database, last_id)


def _recover_rows(database: sqlite3.Connection, last_id: int) -> Iterator[_Row]:
    """Query the rows after `last_id` one at a time. The number of skipped ids grows geometrically on each error."""
    skip_count = 0
    while skip_count < MAX_SKIPPED_ROWS and last_id < MAX_ROW_ID:
        try:
            columns = database.execute(NEXT_ROW_QUERY, (last_id + skip_count,)).fetchone()
            if columns is None:
                return
            row = _validate_row(columns)
            if row.id <= last_id + skip_count:
                raise sqlite3.DatabaseError("rows are out of order")
        except sqlite3.DatabaseError:
            skip_count += 1 + skip_count // 8
            continue
        last_id = row.id
        skip_count = 0
        yield row


def _validate_row(columns: sqlite3.Row) -> _Row:
    if not all(isinstance(value, int) for value in columns[:4]):
        raise sqlite3.DatabaseError("a row is damaged")
    return _Row(*columns[:4])


def _drop_trailing_rows(rows: Iterable[_Row], trailing_bytes: int) -> Iterator[_Row]:
    """Omit the rows that overlap the last `trailing_bytes` of message data."""
    pending: deque[_Row] = deque()
    pending_bytes = 0
    for row in rows:
        pending.append(row)
        pending_bytes += row.data_bytes
        while pending and pending_bytes - pending[0].data_bytes >= trailing_bytes:
            pending_bytes -= pending[0].data_bytes
            yield pending.popleft()


def _group_rows(rows: Iterable[_Row]) -> Iterator[list[_Row]]:
    """Group rows by channel. A group ends at MAX_BLOCK_ROWS or TARGET_BLOCK_BYTES."""
    groups: dict[int, list[_Row]] = defaultdict(list)
    group_bytes: dict[int, int] = defaultdict(int)
    for row in rows:
        groups[row.channel_id].append(row)
        group_bytes[row.channel_id] += row.data_bytes
        if len(groups[row.channel_id]) >= MAX_BLOCK_ROWS or group_bytes[row.channel_id] >= TARGET_BLOCK_BYTES:
            yield groups.pop(row.channel_id)
            del group_bytes[row.channel_id]
    yield from groups.values()


def _create_block(path: Path, rows: Sequence[_Row]) -> Block:
    channel_id = rows[0].channel_id
    row_ids = array("q", (row.id for row in rows))
    stamps_ns = array("q", (row.stamp_ns for row in rows))
    read_records = partial(_read_block, path, channel_id, row_ids, stamps_ns)
    return Block(min(stamps_ns), max(stamps_ns), row_ids[0], {channel_id: len(rows)}, read_records)


def _read_block(path: Path, channel_id: int, row_ids: Sequence[int], stamps_ns: Sequence[int]) -> list[MessageRecord]:
    records = []
    with _open_database(path) as database:
        for row_id, stamp_ns in zip(row_ids, stamps_ns, strict=True):
            columns = database.execute("SELECT data FROM messages WHERE id = ?", (row_id,)).fetchone()
            if columns is None or not isinstance(columns[0], bytes):
                raise ValueError("a row is damaged")
            records.append(MessageRecord(stamp_ns, row_id, channel_id, columns[0]))
    return records


def _has_write_ahead_log(path: Path) -> bool:
    log_path = path.with_name(path.name + "-wal")
    return log_path.exists() and log_path.stat().st_size > 0


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open read-only. After a crash the newest messages may be in the write-ahead log, which `immutable` ignores."""
    mode = "mode=ro" if _has_write_ahead_log(path) else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA writable_schema = ON")  # Accepts a file that is shorter than its header declares.
            if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchone():
                raise ValueError("it defines views, which bags never do and whose queries may not terminate")
            yield database
    except (sqlite3.Error, MemoryError) as error:
        raise ValueError(str(error)) from error
