"""Writers for every storage format. They use mcap's and rosbags' writers, which are independent of ugvseg's reader."""

from functools import partial

from mcap.writer import CompressionType, IndexType
from mcap.writer import Writer as McapWriter
from rosbags.rosbag1 import Writer as Ros1Writer

from ugvseg.logs import write_messages
from ugvseg.logs.storage.blocks import zstd
from ugvseg.sensors.messages import load_typestore

CHUNK_BYTES = 8_000


def write_mcap(path, messages, compression=CompressionType.NONE, *, ros1=False, compress_messages=False, **options):
    with path.open("wb") as file:
        writer = McapWriter(file, CHUNK_BYTES, compression, **options)
        writer.start("ros1" if ros1 else "ros2")
        channel_ids = {}
        for message in messages:
            if message.topic not in channel_ids:
                type_name = message.type.replace("/msg", "") if ros1 else message.type
                schema_id = writer.register_schema(type_name, "ros1msg" if ros1 else "ros2msg", b"")
                channel_ids[message.topic] = writer.register_channel(
                    message.topic, "ros1" if ros1 else "cdr", schema_id
                )
            data = bytes(load_typestore().cdr_to_ros1(message.data, message.type)) if ros1 else message.data
            if compress_messages:
                data = zstd.compress(data)
            writer.add_message(channel_ids[message.topic], message.stamp_ns, data, message.stamp_ns)
        writer.finish()


def write_ros1(path, messages, compression=None):
    writer = Ros1Writer(path)
    writer.chunk_threshold = CHUNK_BYTES
    if compression:
        writer.set_compression(compression)
    connections = {}
    with writer:
        for message in messages:
            if message.topic not in connections:
                connections[message.topic] = writer.add_connection(
                    message.topic, message.type, msgdef="bool unused", md5sum="0" * 32
                )
            data = load_typestore().cdr_to_ros1(message.data, message.type)
            writer.write(connections[message.topic], message.stamp_ns, data)


def write_compressed_file(path, messages):
    """Write an MCAP file as a sequence of zstd frames, so that a truncated copy is still partly readable."""
    write_mcap(path, messages)
    data = path.read_bytes()
    frames = (zstd.compress(data[start : start + CHUNK_BYTES]) for start in range(0, len(data), CHUNK_BYTES))
    path.write_bytes(b"".join(frames))


WRITERS = {
    "own.mcap": write_messages,
    "own.db3": write_messages,
    "zstd.mcap": partial(write_mcap, compression=CompressionType.ZSTD),
    "lz4.mcap": partial(write_mcap, compression=CompressionType.LZ4),
    "unchunked.mcap": partial(write_mcap, use_chunking=False),
    "unindexed.mcap": partial(write_mcap, index_types=IndexType.NONE),
    "compressed_messages.mcap": partial(write_mcap, compress_messages=True),
    "ros1_profile.mcap": partial(write_mcap, ros1=True),
    "compressed_file.mcap.zstd": write_compressed_file,
    "uncompressed.bag": write_ros1,
    "lz4.bag": partial(write_ros1, compression=Ros1Writer.CompressionFormat.LZ4),
    "bz2.bag": partial(write_ros1, compression=Ros1Writer.CompressionFormat.BZ2),
}
"""By file name. The `own` files use ugvseg's writer."""
