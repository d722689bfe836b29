"""The QoS profiles of all three nodes, and compatibility checks."""

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSCompatibility, QoSProfile, ReliabilityPolicy, qos_check_compatible

SENSOR = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Compatible with every publisher, but lost fragments are not retransmitted."""
RESULT = QoSProfile(depth=5)
"""Reliable, which is compatible with both reliable and best-effort subscribers."""
REPORT = QoSProfile(depth=100)
"""For small messages that must not be dropped: timings, diagnostics and transforms."""
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""Delivers the last message to late-joining subscribers."""
STATIC_TF = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""Queues one latched message from each of up to 100 publishers."""
ANY_TF = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Compatible with every transform publisher, but receives no message published before the subscription."""


def describe_incompatibility(offered: QoSProfile, requested: QoSProfile) -> str:
    """Return why a publisher's and a subscriber's profiles are incompatible, or an empty string if they are not."""
    compatibility, reason = qos_check_compatible(offered, requested)
    if compatibility != QoSCompatibility.ERROR:
        return ""
    return str(reason).replace("ERROR: ", "").strip("; ")


def find_incompatible_subscribers(node: Node, topic: str) -> dict[str, str]:
    """Return the reason, by node name, for each subscriber whose QoS is incompatible with a publisher of `topic`."""
    reasons = {}
    for subscriber in node.get_subscriptions_info_by_topic(topic):
        for publisher in node.get_publishers_info_by_topic(topic):
            reason = describe_incompatibility(publisher.qos_profile, subscriber.qos_profile)
            if reason:
                reasons[subscriber.node_name] = reason
    return reasons
