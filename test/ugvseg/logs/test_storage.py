import shutil
import sqlite3
import struct
import tempfile
import tracemalloc
from contextlib import closing

import pytest
from mcap.writer import CompressionType
from support.bags import CHUNK_BYTES, WRITERS, write_mcap, write_ros1
from support.sensors import create_drive_entries, serialize_entries

from ugvseg.errors import UgvsegError
from ugvseg.logs import Message, open_log, write_messages
from ugvseg.logs.storage.blocks import zstd

MESSAGES = serialize_entries(create_drive_entries(20))


def read_bag(path):
    """Return the bag's messages and its corruption warnings."""
    with open_log(path) as log:
        messages = list(log.read_messages())
        assert sum(topic.count for topic in log.topics) == len(messages)
        return messages, " ".join(log.corruption_warnings)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_round_trips(tmp_path, name):
    WRITERS[name](tmp_path / name, MESSAGES)
    assert read_bag(tmp_path / name) == (MESSAGES, "")


@pytest.mark.parametrize("fraction", [0.5, 0.81, 0.999])
@pytest.mark.parametrize("name", WRITERS)
def test_truncated_bag_yields_its_readable_messages_with_a_warning(tmp_path, caplog, name, fraction):
    path = tmp_path / name
    WRITERS[name](path, MESSAGES)
    truncated = path.read_bytes()[: int(path.stat().st_size * fraction)]
    path.write_bytes(truncated)
    messages, _ = read_bag(path)
    assert messages == MESSAGES[: len(messages)]
    # The file header and the last compressed chunk, up to 13% of these small files, contain no readable message.
    assert len(messages) > (fraction - 0.14) * len(MESSAGES)
    assert f"is truncated or damaged; using its {len(messages)} readable messages" in caplog.text
    assert path.read_bytes() == truncated


@pytest.mark.parametrize("name", ["unindexed.mcap", "uncompressed.bag"])
def test_complete_messages_of_a_truncated_chunk_are_recovered(tmp_path, name):
    messages = [Message("/text", "std_msgs/msg/String", 1, b"\0\1\0\0\6\0\0\0text%d\0" % index) for index in range(5)]
    path = tmp_path / name
    WRITERS[name](path, messages)
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"text3") + 2])
    assert read_bag(path)[0] == messages[:3]


@pytest.mark.parametrize("name", ["zstd.mcap", "lz4.bag"])
def test_zero_filled_tail_is_reported_as_truncation(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, MESSAGES)
    data = path.read_bytes()[:20_000]
    path.write_bytes(data)
    expected_messages, _ = read_bag(path)
    path.write_bytes(data + bytes(100_000))
    messages, warning_text = read_bag(path)
    assert len(expected_messages) >= 15
    assert messages[: len(expected_messages)] == expected_messages
    assert "is truncated" in warning_text


def test_unclosed_last_chunk_of_a_ros1_bag_is_read(tmp_path):
    path = tmp_path / "run.bag.active"
    write_ros1(path, MESSAGES)
    data = bytearray(path.read_bytes())
    index_offset = data.index(b"index_pos=") + len(b"index_pos=")
    size_offset = data.rindex(b"size=") + len(b"size=")
    chunk_end = size_offset + 8 + struct.unpack_from("<I", data, size_offset)[0]
    data[index_offset : index_offset + 8] = bytes(8)
    data[size_offset : size_offset + 8] = bytes(8)
    path.write_bytes(data[:chunk_end])
    assert read_bag(path)[0] == MESSAGES


def test_messages_in_the_sqlite_write_ahead_log_are_read(tmp_path):
    path = tmp_path / "live.db3"
    write_messages(path, MESSAGES[:-1])
    last_message = MESSAGES[-1]
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        query = "INSERT INTO messages (topic_id, timestamp, data) SELECT id, ?, ? FROM topics WHERE name = ?"
        database.execute(query, (last_message.stamp_ns, last_message.data, last_message.topic))
        database.commit()
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", tmp_path / f"crashed.db3{suffix}")
    assert read_bag(tmp_path / "crashed.db3")[0] == MESSAGES


def test_splits_without_metadata_are_read_in_order_despite_an_empty_last_file(tmp_path):
    for split in range(11):
        write_mcap(tmp_path / f"run_{split}.mcap", MESSAGES[8 * split : 8 * split + 8])
    (tmp_path / "run_11.mcap").touch()
    messages, warning_text = read_bag(tmp_path)
    assert messages == MESSAGES
    assert "metadata.yaml is missing" in warning_text
    assert "run_11.mcap is not an MCAP, SQLite or ROS 1 bag: it is empty" in warning_text


def test_unrelated_bags_in_one_directory_are_not_merged(tmp_path):
    for name in ("monday.mcap", "tuesday.mcap"):
        write_mcap(tmp_path / name, MESSAGES)
    with pytest.raises(UgvsegError, match="contains several bags; specify one"):
        open_log(tmp_path)


def test_messages_stored_out_of_order_are_yielded_in_time_order(tmp_path):
    write_mcap(tmp_path / "run.mcap", MESSAGES[::-1])
    messages, _ = read_bag(tmp_path / "run.mcap")
    assert [message.stamp_ns for message in messages] == [message.stamp_ns for message in MESSAGES]


def test_only_the_chunk_with_a_wrong_checksum_is_skipped(tmp_path, caplog):
    path = tmp_path / "run.mcap"
    write_mcap(path, MESSAGES)
    corrupt_message = MESSAGES[40]
    data = bytearray(path.read_bytes())
    data[data.index(corrupt_message.data) + 100] ^= 1
    path.write_bytes(data)
    messages = set(open_log(path).read_messages())
    lost_messages = set(MESSAGES) - messages
    assert messages < set(MESSAGES)
    assert corrupt_message in lost_messages
    assert sum(len(message.data) for message in lost_messages) < 2 * CHUNK_BYTES
    assert "fails its checksum" in caplog.text


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_chunk_is_not_decompressed_beyond_its_declared_size(tmp_path, compression):
    path = tmp_path / "run.mcap"
    write_mcap(path, [Message("/large", "a/msg/Large", 1, bytes(20_000_000))], compression)
    data = bytearray(path.read_bytes())
    method_offset = data.index(compression.name.lower().encode())
    struct.pack_into("<Q", data, method_offset - 16, 1000)  # The CRC and the name's length follow the size.
    path.write_bytes(data)
    log = open_log(path)
    tracemalloc.start()
    try:
        assert list(log.read_messages()) == []
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2_000_000


def test_failed_open_removes_the_decompressed_files(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "run.mcap.zstd").write_bytes(zstd.compress(bytes(100)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr("ugvseg.logs.storage.files.MAX_COMPRESSION_RATIO", -(1 << 26))
    # The traceback references the bag, so garbage collection cannot have removed the directory.
    with pytest.raises(UgvsegError, match="decompresses to more than") as error:
        open_log(tmp_path / "run.mcap.zstd")
    assert error.tb is not None
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [
        ("file_zstd", 693),
        ("ouster_ros1_profile.mcap", 273),
        ("qos_mismatch_mcap", 20),
        ("qos_mismatch_sqlite", 20),
        ("service_events_mcap", 10),
        ("split_mcap", 6074),
        ("spot_compressed.bag", 4),
        ("tf_lz4.bag", 8647),
    ],
)
def test_real_bags_open_with_all_their_messages(data, name, expected_count):
    messages, warning_text = read_bag(data / "bags" / name)
    assert (len(messages), warning_text) == (expected_count, "")
