"""Writes ROS 2 bags. It never overwrites, and a bag appears at its path only when it is complete."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Final

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from ugvseg.errors import UgvsegError
from ugvseg.files import create_atomically
from ugvseg.frame import Frame
from ugvseg.logs.encoding import build_header, build_names_message, encode_frames, get_names_topic
from ugvseg.sensors import messages as ros
from ugvseg.sensors.clouds import build_labelled_cloud
from ugvseg.sensors.messages import Message, RosMessage

LABELLED_TOPIC = "/ldls_node/points"
METADATA_VERSION: Final = 8
"""The last version that serializes QoS in Humble's format. Later releases read it too."""
_UNSET_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST,
    100,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _UNSET_DURATION,
    _UNSET_DURATION,
    QosLiveliness.AUTOMATIC,
    _UNSET_DURATION,
    False,
)


class BagWriter:
    """A ROS 2 bag directory of MCAP or SQLite, or a single file if `path` ends in .mcap or .db3."""

    def __init__(self, path: Path, *, sqlite: bool = False, latched: Collection[str] = ()) -> None:
        if path.suffix == ".bag" or (sqlite and path.suffix == ".mcap"):
            raise UgvsegError(
                f"{path} has a suffix that does not match the output format; use a directory, a .mcap or a .db3"
            )
        self.path = path
        self._latched_topics = latched
        self._plugin = StoragePlugin.SQLITE3 if sqlite or path.suffix == ".db3" else StoragePlugin.MCAP
        self._connections: dict[tuple[str, str], Connection] = {}
        self._stack = ExitStack()

    def __enter__(self) -> "BagWriter":
        self._writer = self._stack.enter_context(self._open_writer())
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.__exit__(error_type, error, traceback)

    def add_message(self, message: Message) -> None:
        if not 0 <= message.stamp_ns < 1 << 63:
            raise UgvsegError(
                f"a message on {message.topic} has the time {message.stamp_ns} ns, which a bag cannot store"
            )
        key = (message.topic, message.type)
        if key not in self._connections:
            is_latched = message.topic in self._latched_topics or message.topic.endswith(("/tf_static", "_names"))
            self._connections[key] = self._writer.add_connection(
                *key, typestore=ros.load_typestore(), offered_qos_profiles=[_LATCHED_QOS] if is_latched else []
            )
        self._writer.write(self._connections[key], message.stamp_ns, message.data)

    @contextmanager
    def _open_writer(self) -> Iterator[Writer]:
        is_single_file = self.path.suffix in (".mcap", ".db3")
        with create_atomically(self.path) as temporary_path:
            directory = temporary_path.with_name("bag") if is_single_file else temporary_path
            try:
                with Writer(directory, version=METADATA_VERSION, storage_plugin=self._plugin) as writer:
                    yield writer
            except sqlite3.OperationalError as error:  # For example, the disk is full.
                raise UgvsegError(f"cannot write {self.path}: {error}") from error
            if is_single_file:
                (directory / f"bag{self.path.suffix}").rename(temporary_path)


class LabelledBag(BagWriter):
    """The clouds that `ldls_node` would publish, and the names of their labels."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        """`names` is indexed by label."""
        super().__init__(path)
        self._ids_by_name = {name: (label,) for label, name in enumerate(names)}

    def __enter__(self) -> "LabelledBag":
        super().__enter__()
        return self

    def write_cloud(
        self,
        cloud: RosMessage,
        labels: NDArray[np.uint32],
        confidence: NDArray[np.float32],
        source: NDArray[np.uint8] | None = None,
    ) -> None:
        stamp_ns = ros.get_stamp_ns(cloud)
        output = build_labelled_cloud(cloud, labels, confidence, source)
        if not self._connections:
            label_names_topic = get_names_topic(LABELLED_TOPIC, "label")
            self.add_message(build_names_message(label_names_topic, max(stamp_ns, 0), self._ids_by_name))
        values = vars(output) | {
            "fields": [ros.build_message("sensor_msgs/msg/PointField", *field) for field in output.fields],
            "data": np.frombuffer(output.data, np.uint8),
        }
        message = ros.build_message(ros.CLOUD, header=build_header(stamp_ns, cloud.header.frame_id), **values)
        self.add_message(ros.serialize_message(LABELLED_TOPIC, max(stamp_ns, 0), message))


def write_messages(
    path: Path, messages: Iterable[Message], *, sqlite: bool = False, latched: Collection[str] = ()
) -> Counter[str]:
    """Write a ROS 2 bag of messages of standard types, and count them by topic."""
    counts: Counter[str] = Counter()
    with BagWriter(path, sqlite=sqlite, latched=latched) as bag:
        for message in messages:
            bag.add_message(message)
            counts[message.topic] += 1
    return counts


def write_bag(path: Path, frames: Iterable[Frame], *, sqlite: bool = False) -> None:
    """Write frames as a ROS 2 bag of clouds, images, CameraInfo and TF, with any ground truth."""
    write_messages(path, encode_frames(frames), sqlite=sqlite)
