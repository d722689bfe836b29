"""The sensor subscriptions, and the synchronization of their messages in the executor's thread."""

import time
from collections.abc import Callable
from functools import partial

from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, CompressedImage
from tf2_msgs.msg import TFMessage

from ldls_node.parameters import CAMERA_GROUP, SENSOR_GROUP, get_sibling_info_topic
from ldls_node.streaming.health import format_error
from ugvseg.ros import qos
from ugvseg.ros.parameters import declare_read_only_group
from ugvseg.ros.status import ERROR, InputState
from ugvseg.ros.subscription import AdaptiveSubscription, create_raw_subscription, import_message_types, resolve_topic
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.config import CameraConfig
from ugvseg.sensors.decoding import DecodedFrame, SynchronizedScan
from ugvseg.sensors.messages import CLOUD_TYPES, IMAGE_TYPES, TF, RosMessage, deserialize_message

PUBLISHER_MATCHING_PERIOD_S = 0.25

MessageHandler = Callable[[RosMessage, int], None]
"""Takes a message and its time of receipt, from `time.monotonic_ns`."""


class SensorInputs:
    """Declares the sensor parameters and, while subscribed, calls `on_scan` in the executor's thread for each scan.

    `on_scan` receives undecoded messages, so a dropped scan costs no decoding. `on_fault` takes a source, a level and
    a message. `should_skip_overdue_cameras` sets the corresponding option of `FrameAssembler` before each poll.
    """

    def __init__(
        self,
        node: Node,
        on_scan: Callable[[SynchronizedScan], None],
        on_fault: Callable[[str, int, str], None],
        should_skip_overdue_cameras: Callable[[], bool] = lambda: False,
    ) -> None:
        self._node = node
        self._on_scan = on_scan
        self._on_fault = on_fault
        self._should_skip_overdue_cameras = should_skip_overdue_cameras
        self._sensor_parameters = declare_read_only_group(node, SENSOR_GROUP)
        self._camera_parameters = {
            name: declare_read_only_group(node, CAMERA_GROUP.substitute_name(name))
            for name in set(self._sensor_parameters.cameras)
        }
        camera_configs = {name: self._build_camera_config(name) for name in self._camera_parameters}
        self.assembler = FrameAssembler(self._sensor_parameters.build_config(camera_configs))
        self._sensor_subscriptions: list[AdaptiveSubscription] = []
        self._tf_subscriptions: list[AdaptiveSubscription] = []
        self._static_tf_subscriptions: list[Subscription] = []
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # Simulated time may be paused.
        self._deadline_timer = node.create_timer(1.0, self._poll_assembler, clock=steady_clock)
        self._deadline_timer.cancel()
        node.create_timer(PUBLISHER_MATCHING_PERIOD_S, self._match_publishers, clock=steady_clock)

    def subscribe_all(self) -> None:
        """Subscribe with a new assembler. If a subscription fails, destroy the others and raise."""
        self.assembler = FrameAssembler(self.assembler.config)
        try:
            scan_reliability = self._sensor_parameters.points_reliability
            cloud_types = import_message_types(CLOUD_TYPES)
            self._subscribe_to_sensor(cloud_types, "points", self.assembler.add_cloud, scan_reliability)
            for camera in self.assembler.config.cameras:
                self._subscribe_to_camera(camera)
            if self._sensor_parameters.odometry:
                add_odometry = _ignore_receipt_time(self.assembler.add_odometry)
                self._subscribe_to_sensor([Odometry], self._sensor_parameters.odometry, add_odometry, "auto")
            self._subscribe_to_transforms()
        except BaseException:
            self.unsubscribe_all()
            raise

    def unsubscribe_all(self) -> None:
        self._deadline_timer.cancel()
        for adaptive_subscription in self._sensor_subscriptions + self._tf_subscriptions:
            adaptive_subscription.close()
        for subscription in self._static_tf_subscriptions:
            self._node.destroy_subscription(subscription)
        self._sensor_subscriptions.clear()
        self._tf_subscriptions.clear()
        self._static_tf_subscriptions.clear()

    def get_states(self) -> list[InputState]:
        """Return the state of each sensor subscription, with the scan's first. The list is empty if unsubscribed."""
        return [subscription.get_state() for subscription in self._sensor_subscriptions]

    def decode_scan(self, synchronized_scan: SynchronizedScan) -> DecodedFrame:
        """Decode the messages that `on_scan` received. Any thread may call this."""
        return self.assembler.decode_frame(synchronized_scan)

    def _build_camera_config(self, camera_name: str) -> CameraConfig:
        parameters = self._camera_parameters[camera_name]
        image_topic = resolve_topic(self._node, parameters.get_image_topic(camera_name))
        unresolved_info_topic = parameters.get_info_topic(camera_name)
        info_topic = resolve_topic(self._node, unresolved_info_topic)
        is_info_remapped = info_topic != self._node.resolve_topic_name(unresolved_info_topic, only_expand=True)
        # A parameter or a remapping takes precedence. Otherwise use the remapped image's namespace.
        if not parameters.camera_info and not is_info_remapped:
            info_topic = get_sibling_info_topic(image_topic)
        return parameters.build_config(camera_name, image_topic, info_topic)

    def _subscribe_to_camera(self, camera: CameraConfig) -> None:
        parameters = self._camera_parameters[camera.name]
        image_types = import_message_types(IMAGE_TYPES)
        if camera.image_topic.endswith("/compressed"):
            image_types.insert(0, CompressedImage)  # The first type is used until a publisher is discovered.
        add_image = partial(self.assembler.add_image, camera.name)
        self._subscribe_to_sensor(image_types, camera.image_topic, add_image, parameters.reliability)
        self._subscribe_to_sensor(
            [CameraInfo],
            str(camera.info_topic),
            _ignore_receipt_time(partial(self.assembler.add_camera_info, camera.name)),
            parameters.reliability,
            fallback_topic=parameters.get_info_topic(camera.name),
        )

    def _subscribe_to_sensor(
        self,
        message_types: list[type],
        topic: str,
        handler: MessageHandler,
        reliability: str,
        fallback_topic: str | None = None,
    ) -> None:
        callback = partial(self._on_message, resolve_topic(self._node, topic), handler)
        subscription = AdaptiveSubscription(self._node, message_types, topic, callback, reliability, fallback_topic)
        self._sensor_subscriptions.append(subscription)

    def _subscribe_to_transforms(self) -> None:
        add_dynamic = _ignore_receipt_time(partial(self.assembler.add_transforms, static=False))
        on_dynamic = partial(self._on_message, "/tf", add_dynamic)
        self._tf_subscriptions.append(AdaptiveSubscription(self._node, [TFMessage], "/tf", on_dynamic))

        add_static = _ignore_receipt_time(partial(self.assembler.add_transforms, static=True))
        on_static = partial(self._on_message, "/tf_static", add_static, TF)
        # No single profile receives both a latched publisher's history and a volatile publisher's messages.
        # Adding a static transform twice has no effect.
        for profile in (qos.STATIC_TF, qos.ANY_TF):
            subscription = create_raw_subscription(self._node, TFMessage, "/tf_static", on_static, profile)
            self._static_tf_subscriptions.append(subscription)

    def _on_message(self, topic: str, handler: MessageHandler, type_name: str, data: bytes) -> None:
        received_ns = time.monotonic_ns()
        try:
            handler(deserialize_message(data, type_name), received_ns)
        except Exception as error:  # An exception in a callback would terminate the node.
            self._on_fault(topic, ERROR, f"{topic}: {format_error(error)}")
        self._poll_assembler()

    def _poll_assembler(self) -> None:
        """Pass on the scans that are ready, and schedule the next poll for the assembler's deadline."""
        now_ns = time.monotonic_ns()
        self.assembler.skip_overdue_cameras = self._should_skip_overdue_cameras()
        ready_scans = self.assembler.pop_ready_scans(now_ns)
        deadline_ns = self.assembler.deadline_ns
        if deadline_ns is None:
            self._deadline_timer.cancel()
        else:
            self._deadline_timer.timer_period_ns = max(deadline_ns - now_ns, 1)
            self._deadline_timer.reset()
        for synchronized_scan in ready_scans:
            self._on_scan(synchronized_scan)

    def _match_publishers(self) -> None:
        for subscription in self._sensor_subscriptions + self._tf_subscriptions:
            subscription.match_publishers()


def _ignore_receipt_time(add_message: Callable[[RosMessage], None]) -> MessageHandler:
    return lambda message, _received_ns: add_message(message)
