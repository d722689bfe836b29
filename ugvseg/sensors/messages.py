"""ROS 2 message types and their CDR serialization, without importing ROS."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from ugvseg.errors import UgvsegError

CLOUD = "sensor_msgs/msg/PointCloud2"
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF = "tf2_msgs/msg/TFMessage"
ODOMETRY = "nav_msgs/msg/Odometry"
STRING = "std_msgs/msg/String"
CLOUD_TYPES = (CLOUD,)
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
"""With `CLOUD_TYPES`, the types that `ugvseg.sensors.codecs` decodes."""
KNOWN_TYPES = (*CLOUD_TYPES, *IMAGE_TYPES, CAMERA_INFO, TF, ODOMETRY, STRING)

RosMessage = Any
"""A message object of rclpy or of rosbags. They have the same attributes and no common base class."""


@dataclass(frozen=True)
class Message:
    """One serialized message."""

    topic: str
    type: str
    """Such as `sensor_msgs/msg/Image`."""
    stamp_ns: int
    """The recording or arrival time, which may differ from the stamp in its header."""
    data: bytes
    """CDR, which an rclpy publisher accepts directly."""


@dataclass(frozen=True)
class Topic:
    """A topic of a log or of the live graph."""

    name: str
    type: str
    count: int = 0
    best_effort: bool = False
    """Whether any of its publishers has best-effort reliability."""
    latched: bool = False
    """Whether its publishers are transient-local."""
    mismatched_subscribers: tuple[str, ...] = ()
    """For a live topic, the nodes whose QoS is incompatible with a publisher's."""

    @property
    def is_static_tf(self) -> bool:
        return self.type == TF and self.name.endswith("tf_static")


@cache
def load_typestore() -> Typestore:
    """The messages used here have the same layout in every ROS 2 release."""
    return get_typestore(Stores.ROS2_HUMBLE)


def build_message(type_name: str, /, *values: object, **named_values: object) -> RosMessage:
    """Construct a message object of rosbags."""
    message_class: Any = load_typestore().types[type_name]
    return message_class(*values, **named_values)


def serialize_message(topic: str, stamp_ns: int, message: RosMessage) -> Message:
    """Serialize a message object of rosbags."""
    type_name = message.__msgtype__
    cdr_data = load_typestore().serialize_cdr(message, type_name)
    return Message(topic, type_name, stamp_ns, bytes(cdr_data))


def deserialize_message(data: bytes, type_name: str) -> RosMessage:
    """Parse CDR bytes. Arrays are views of `data`, so the time does not depend on their size."""
    try:
        return load_typestore().deserialize_cdr(memoryview(data), type_name)
    except Exception as error:  # The generated parsers raise arbitrary exception types for an invalid length.
        raise UgvsegError(f"a {type_name} message of {len(data):,} bytes is malformed: {error}") from error


def get_stamp_ns(message: RosMessage) -> int:
    """The stamp in a message's header."""
    return int(message.header.stamp.sec) * 1_000_000_000 + int(message.header.stamp.nanosec)


def normalize_frame_id(frame_id: str) -> str:
    """Strip the optional leading slash of ROS 1, which does not distinguish frames."""
    return frame_id.lstrip("/")
