"""Subscriptions to serialized messages, including one that adapts its type and QoS to the topic's publishers."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from rclpy._rclpy_pybind11 import RCLError
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from sensor_msgs.msg import CameraInfo
from tf2_msgs.msg import TFMessage

from ugvseg.errors import UgvsegError
from ugvseg.ros import qos
from ugvseg.ros.status import InputState


def get_type_name(message_type: type) -> str:
    """Return the ROS name of a message class, such as `sensor_msgs/msg/Image`."""
    package_name = message_type.__module__.partition(".")[0]
    return f"{package_name}/msg/{message_type.__name__}"


def import_message_types(type_names: Iterable[str]) -> list[type]:
    """Return the message class of each ROS type name, omitting those whose package is not installed."""
    message_types = []
    for type_name in type_names:
        package_name, _, class_name = type_name.split("/")
        with suppress(ModuleNotFoundError):
            message_types.append(getattr(import_module(f"{package_name}.msg"), class_name))
    return message_types


def resolve_topic(node: Node, topic: str) -> str:
    """Return the topic's fully qualified name, after remapping."""
    try:
        return str(node.resolve_topic_name(topic))
    except (RCLError, ValueError) as error:
        raise UgvsegError(f"{topic!r} is not a topic name: use letters, digits, _ and /") from error


def create_raw_subscription(
    node: Node,
    message_type: type,
    topic: str,
    callback: Callable[[bytes], None],
    profile: QoSProfile,
    on_message_lost: Callable[[Any], None] | None = None,
) -> Subscription:
    """Subscribe to CDR bytes, without rclpy's default event handlers, which slow down every executor iteration."""
    events = SubscriptionEventCallbacks(message_lost=on_message_lost, use_default_callbacks=False)
    try:
        return node.create_subscription(message_type, topic, callback, profile, event_callbacks=events, raw=True)
    except RCLError as error:
        raise UgvsegError(
            f"cannot subscribe to {resolve_topic(node, topic)} as {get_type_name(message_type)}; "
            f"do two inputs name the same topic? ({error})"
        ) from error


@dataclass(frozen=True)
class _SubscriptionConfig:
    topic: str
    message_type: type
    profile: QoSProfile


class AdaptiveSubscription:
    """Calls `callback(type_name, cdr_bytes)`. Call `match_publishers` periodically to adapt to the publishers.

    A reliable subscriber is incompatible with a best-effort driver, and a best-effort subscriber loses large messages
    that a reliable driver would retransmit. With `reliability` "auto", the subscription is therefore best-effort
    unless every publisher is reliable.
    Messages are not deserialized here: that is faster, and a malformed message cannot raise inside the executor.
    `fallback_topic` is used while it has a publisher and `topic` has none.
    """

    def __init__(
        self,
        node: Node,
        message_types: Sequence[type],
        topic: str,
        callback: Callable[[str, bytes], None],
        reliability: str = "auto",
        fallback_topic: str | None = None,
    ) -> None:
        self._node = node
        self._callback = callback
        self._reliability = reliability
        self._message_types = {get_type_name(message_type): message_type for message_type in message_types}
        self.topic = resolve_topic(node, topic)
        self._resolved_topics = {name: resolve_topic(node, name) for name in (topic, fallback_topic or topic)}
        self._publishers: list[Any] = []
        self._received_count = 0
        self._lost_count = 0
        self._last_received_s = time.monotonic()
        self._previous_subscription: Subscription | None = None
        self._previous_messages: deque[bytes] = deque(maxlen=qos.SENSOR.depth)
        """Delivered by the previous subscription since it was replaced. The new one may deliver them again."""
        self._config = self._select_config(message_types[0])
        self._subscription = self._create_subscription()

    def match_publishers(self) -> None:
        """Subscribe again if the publishers now require another topic, type or QoS profile."""
        config = self._select_config(self._config.message_type)
        if config == self._config:
            return
        self._destroy_previous_subscription()
        # The previous subscription remains until the new one delivers a message, so that no message is lost.
        self._previous_subscription = self._subscription
        if config.message_type is not self._config.message_type:
            self._destroy_previous_subscription()
        self._config = config
        self._subscription = self._create_subscription()

    def get_state(self) -> InputState:
        incompatibilities = filter(None, map(self._describe_incompatibility, self._publishers))
        # One CameraInfo is sufficient, so that topic never times out after its first message.
        has_camera_info = self._config.message_type is CameraInfo and self._received_count > 0
        return InputState(
            topic=self._resolved_topics[self._config.topic],
            publisher_count=len(self._publishers),
            received_count=self._received_count,
            lost_count=self._lost_count,
            idle_s=0 if has_camera_info else time.monotonic() - self._last_received_s,
            incompatibility=next(incompatibilities, ""),
        )

    def close(self) -> None:
        self._destroy_previous_subscription()
        self._node.destroy_subscription(self._subscription)

    def _select_config(self, preferred_type: type) -> _SubscriptionConfig:
        topic, self._publishers = self._find_publishers()
        supported_publishers = [info for info in self._publishers if info.topic_type in self._message_types]
        published_types = [self._message_types[info.topic_type] for info in supported_publishers]
        message_type = preferred_type
        if published_types and preferred_type not in published_types:
            message_type = published_types[0]
        offered_profiles = [info.qos_profile for info in supported_publishers]
        return _SubscriptionConfig(topic, message_type, self._select_profile(message_type, offered_profiles))

    def _find_publishers(self) -> tuple[str, list[Any]]:
        """Return the first topic that has publishers, with their endpoint information, or else the primary topic."""
        for topic, resolved_topic in self._resolved_topics.items():
            publishers = self._node.get_publishers_info_by_topic(resolved_topic)
            if publishers:
                return topic, publishers
        return next(iter(self._resolved_topics)), []

    def _select_profile(self, message_type: type, offered_profiles: Sequence[QoSProfile]) -> QoSProfile:
        all_reliable = {profile.reliability for profile in offered_profiles} == {ReliabilityPolicy.RELIABLE}
        all_latched = {profile.durability for profile in offered_profiles} == {DurabilityPolicy.TRANSIENT_LOCAL}
        use_reliable = all_reliable if self._reliability == "auto" else self._reliability == "reliable"
        use_latched = all_reliable and all_latched
        if not use_reliable:
            return qos.ANY_TF if message_type is TFMessage else qos.SENSOR
        if message_type is TFMessage:
            return qos.STATIC_TF if use_latched else qos.REPORT
        # Some drivers publish CameraInfo only once.
        return qos.LATCHED if use_latched and message_type is CameraInfo else qos.RESULT

    def _create_subscription(self) -> Subscription:
        config = self._config
        on_message = partial(self._on_message, config)
        on_message_lost = None if config.message_type is CameraInfo else self._on_message_lost
        return create_raw_subscription(
            self._node, config.message_type, config.topic, on_message, config.profile, on_message_lost
        )

    def _on_message(self, config: _SubscriptionConfig, data: bytes) -> None:
        if config is not self._config:
            self._previous_messages.append(data)
        else:
            self._destroy_previous_subscription()
            if data in self._previous_messages:
                self._previous_messages.remove(data)
                return
            self._previous_messages.clear()
        self._received_count += 1
        self._last_received_s = time.monotonic()
        self._callback(get_type_name(config.message_type), data)

    def _on_message_lost(self, event: Any) -> None:
        self._lost_count += event.total_count_change

    def _destroy_previous_subscription(self) -> None:
        if self._previous_subscription is not None:
            self._node.destroy_subscription(self._previous_subscription)
            self._previous_subscription = None

    def _describe_incompatibility(self, publisher: Any) -> str:
        if publisher.topic_type not in self._message_types:
            return f"{publisher.node_name} publishes {publisher.topic_type}, not {' or '.join(self._message_types)}"
        reason = qos.describe_incompatibility(publisher.qos_profile, self._config.profile)
        if reason:
            return f"QoS mismatch with {publisher.node_name} ({reason}); set this input's reliability to auto"
        return ""
