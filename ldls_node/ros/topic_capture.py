"""Captures a few seconds of the live sensor topics, for `ugvseg check`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from ugvseg.ros import qos
from ugvseg.ros.run import destroy_on_error, open_ros_session, spin_in_background
from ugvseg.ros.subscription import AdaptiveSubscription, get_type_name, import_message_types
from ugvseg.sensors.messages import CAMERA_INFO, CLOUD_TYPES, IMAGE_TYPES, ODOMETRY, TF, Message

SENSOR_MESSAGE_TYPES = {
    get_type_name(message_type): message_type
    for message_type in import_message_types((*CLOUD_TYPES, *IMAGE_TYPES, CAMERA_INFO, TF, ODOMETRY))
}
MIN_DISCOVERY_S = 4.0
"""A Fast DDS participant sends a discovery announcement every 3 s."""
MAX_DISCOVERY_S = 10.0
"""Discovery continues after `MIN_DISCOVERY_S` only until there is a cloud topic."""
MAX_CAPTURE_BYTES = 1 << 30


@dataclass(frozen=True)
class LiveTopic:
    name: str
    type: str
    best_effort_publisher_count: int
    mismatched_subscribers: tuple[str, ...]
    """The nodes whose QoS is incompatible with one of the publishers."""
    latched: bool = False
    lost_count: int = 0
    """The number of messages that were published but lost in transport."""


@dataclass(frozen=True)
class TopicCapture:
    topics: tuple[LiveTopic, ...]
    messages: list[Message]
    """In order of receipt, stamped with this machine's clock."""


def capture_topics(duration_s: float, ros_args: Sequence[str] = ()) -> TopicCapture:
    """Capture every sensor topic except the outputs of `ldls_node`, for `duration_s` or `MAX_CAPTURE_BYTES`."""
    messages: list[Message] = []
    captured_bytes = 0

    def store_message(topic: str, type_name: str, data: bytes) -> None:
        nonlocal captured_bytes
        captured_bytes += len(data)
        messages.append(Message(topic, type_name, time.time_ns(), data))

    with open_ros_session(ros_args):
        node = rclpy.create_node("ugvseg_check", start_parameter_services=False, enable_rosout=False)
        with destroy_on_error(node):
            type_names = _discover_sensor_topics(node)
            subscriptions = {
                topic: AdaptiveSubscription(node, [SENSOR_MESSAGE_TYPES[name]], topic, partial(store_message, topic))
                for topic, name in type_names.items()
            }
        with spin_in_background(node):
            deadline_s = time.monotonic() + duration_s
            while time.monotonic() < deadline_s and captured_bytes < MAX_CAPTURE_BYTES:
                time.sleep(0.05)
            topics = tuple(
                _describe_topic(node, topic, type_name, subscriptions[topic].get_state().lost_count)
                for topic, type_name in type_names.items()
            )
    return TopicCapture(topics, messages)


def _discover_sensor_topics(node: Node) -> dict[str, str]:
    deadline_s = time.monotonic() + MAX_DISCOVERY_S
    time.sleep(MIN_DISCOVERY_S)
    while True:
        type_names = _list_sensor_topics(node)
        has_cloud_topic = any(type_name in CLOUD_TYPES for type_name in type_names.values())
        if has_cloud_topic or time.monotonic() >= deadline_s:
            return type_names
        time.sleep(0.5)


def _list_sensor_topics(node: Node) -> dict[str, str]:
    """Return the type name of each published sensor topic, by topic."""
    topics = {topic for topic, _ in node.get_topic_names_and_types()}
    # An ldls_node is recognized by two of its topics. Subscribing to its outputs would make it compute all of them.
    mask_prefixes = [topic.removesuffix("semantic/mask") for topic in topics if topic.endswith("/semantic/mask")]
    ldls_prefixes = tuple(prefix for prefix in mask_prefixes if f"{prefix}timing" in topics)
    return {
        topic: publisher.topic_type
        for topic in sorted(topics)
        for publisher in node.get_publishers_info_by_topic(topic)
        if publisher.topic_type in SENSOR_MESSAGE_TYPES and not topic.startswith(ldls_prefixes)
    }


def _describe_topic(node: Node, topic: str, type_name: str, lost_count: int) -> LiveTopic:
    profiles = [publisher.qos_profile for publisher in node.get_publishers_info_by_topic(topic)]
    best_effort_count = sum(profile.reliability != ReliabilityPolicy.RELIABLE for profile in profiles)
    incompatible_subscribers = tuple(qos.find_incompatible_subscribers(node, topic))
    is_latched = {profile.durability for profile in profiles} == {DurabilityPolicy.TRANSIENT_LOCAL}
    return LiveTopic(topic, type_name, best_effort_count, incompatible_subscribers, is_latched, lost_count)
