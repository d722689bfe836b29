"""The publishers of `ldls_node`."""

import copy
import json
import logging

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import String

from ldls_node.streaming import outputs
from ugvseg.classes import ClassTable
from ugvseg.errors import UgvsegError
from ugvseg.ros import qos

try:
    from vision_msgs.msg import LabelInfo, VisionClass
except ImportError:
    LabelInfo = None

logger = logging.getLogger(__name__)

CLASSES_TOPIC = "~/classes"
LABEL_INFO_TOPIC = "~/semantic/label_info"
RESULT_TYPES_BY_TOPIC = {
    **dict.fromkeys((outputs.POINTS, outputs.OBSTACLES, outputs.COLOURED, outputs.MASK_POINTS), PointCloud2),
    **dict.fromkeys((outputs.OVERLAY, outputs.MASK, outputs.CONFIDENCE), Image),
}


class Publishers:
    """Implements the worker's `MessageSink` protocol with ROS publishers."""

    def __init__(self, node: Node) -> None:
        self._node = node
        overriding_options = QoSOverridingOptions.with_default_policies()
        self._publishers_by_topic = {
            topic: self._create_publisher(message_type, topic, qos.RESULT, overriding_options)
            for topic, message_type in RESULT_TYPES_BY_TOPIC.items()
        }
        self._publishers_by_topic[outputs.TIMING] = self._create_publisher(DiagnosticArray, outputs.TIMING, qos.REPORT)
        self._classes_publisher = self._create_publisher(String, CLASSES_TOPIC, qos.LATCHED)
        self._label_info_publisher = None
        if LabelInfo is not None:
            self._label_info_publisher = self._create_publisher(LabelInfo, LABEL_INFO_TOPIC, qos.LATCHED)

    def has_subscribers(self, topic: str) -> bool:
        return bool(self._publishers_by_topic[topic].get_subscription_count())

    def publish_message(self, topic: str, message: bytes) -> None:
        self._publishers_by_topic[topic].publish(message)

    def get_time_ns(self) -> int:
        return int(self._node.get_clock().now().nanoseconds)

    def publish_classes(self, classes: ClassTable) -> None:
        """Publish the class name of each label on the latched topics."""
        names_by_label = dict(enumerate(classes.names))
        self._classes_publisher.publish(String(data=json.dumps(names_by_label)))
        if self._label_info_publisher is None:
            logger.warning("vision_msgs is not installed, so semantic_segmentation_layer will receive no LabelInfo")
            return
        # That layer logs an error for each class without a configured cost, so omit classes that no point can have.
        class_map = [
            VisionClass(class_id=label, class_name=semantic_class.name)
            for label, semantic_class in enumerate(classes, start=1)
            if semantic_class.has_points
        ]
        self._label_info_publisher.publish(LabelInfo(class_map=class_map))

    def describe_incompatible_subscribers(self) -> list[str]:
        """Return a message for each subscriber whose QoS is incompatible with one of the per-frame topics."""
        return [
            f"QoS mismatch: {node_name} receives nothing on {publisher.topic_name}: {incompatibility}"
            for publisher in self._publishers_by_topic.values()
            for node_name, incompatibility in qos.find_incompatible_subscribers(
                self._node, publisher.topic_name
            ).items()
        ]

    def _create_publisher(
        self,
        message_type: type,
        topic: str,
        profile: QoSProfile,
        overriding_options: QoSOverridingOptions | None = None,
    ) -> Publisher:
        # Each of rclpy's default event handlers slows down every executor iteration.
        events = PublisherEventCallbacks(use_default_callbacks=False)
        try:
            return self._node.create_publisher(
                message_type,
                topic,
                copy.copy(profile),
                event_callbacks=events,
                qos_overriding_options=overriding_options,
            )
        except RuntimeError as error:
            raise UgvsegError(f"cannot publish {topic}: {error}") from error
