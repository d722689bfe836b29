"""The ROS adapter of a replay: starts both nodes in isolation, publishes the log and collects their timings."""

import os
import queue
import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.logging import LoggingSeverity, set_logger_level
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2

from ldls_node.settings import MIN_SETTINGS, Settings
from ldls_node.timing import FrameTiming
from scheduler_node.curve import format_settings
from scheduler_node.replay.load import LoadGenerator, LoadLevel
from scheduler_node.replay.recording import Recording, read_header_stamp_ns
from scheduler_node.replay.results import ReplayedFrame
from ugvseg.errors import UgvsegError
from ugvseg.ros import dds, qos
from ugvseg.ros.diagnostics import get_status_values
from ugvseg.ros.process import NodeProcess
from ugvseg.ros.run import open_ros_session, spin_in_background
from ugvseg.sensors.messages import get_stamp_ns

START_TIMEOUT_S = 600
"""A first run compiles kernels or builds TensorRT engines."""
LAST_FRAME_TIMEOUT_S = 5
PIN_DELAY_S = 0.01
"""The time allowed for scheduler_node to forward pinned settings to ldls_node."""
POLL_INTERVAL_S = 0.005
OUTPUT_TAIL_LENGTH = 2000
REMOTE_DISCOVERY_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI")


class _PublishedScan(NamedTuple):
    scan_index: int
    stamp_ns: int
    load: LoadLevel


class Player(Node):  # type: ignore[misc]
    """`topic_names` maps each of the recording's topics to the name under which it is published."""

    def __init__(self, recording: Recording, topic_names: Mapping[str, str], load_generator: LoadGenerator) -> None:
        # A missing package raises here, before there is a node to destroy.
        message_classes = {topic: _import_message_class(name) for topic, name in recording.types_by_topic.items()}
        super().__init__("player", namespace=f"/ugvseg_replay_{uuid.uuid4().hex[:8]}")
        self.node_processes: dict[str, NodeProcess] = {}
        self._recording = recording
        self._load_generator = load_generator
        self._publishers_by_topic = {}
        transform_profiles = {"tf_static": qos.STATIC_TF, "tf": qos.REPORT}
        for topic, message_class in message_classes.items():
            profile = transform_profiles.get(topic_names[topic], qos.RESULT)
            self._publishers_by_topic[topic] = self.create_publisher(message_class, topic_names[topic], profile)
        self._timings: queue.SimpleQueue[tuple[int, FrameTiming]] = queue.SimpleQueue()
        self.create_subscription(DiagnosticArray, "ldls_node/timing", self._on_timing, qos.REPORT)
        # ldls_node builds the labelled cloud only if it has a subscriber, and its latency must include that work.
        self.create_subscription(PointCloud2, "ldls_node/points", lambda _: None, qos.RESULT, raw=True)
        self._scheduler_client = self.create_client(SetParametersAtomically, "scheduler_node/set_parameters_atomically")

    def warm_up(self) -> None:
        """Publish scans until one is labelled with settings that scheduler_node forwarded."""
        publishers = self._publishers_by_topic.values()
        self._wait_until(self._scheduler_client.service_is_ready, "scheduler_node to start")

        def has_subscribers() -> bool:
            return all(publisher.get_subscription_count() for publisher in publishers)

        self._wait_until(has_subscribers, "ldls_node to start")
        self._pin_settings(MIN_SETTINGS)
        scans = self._publish_scans()

        def publish_and_check_scan() -> bool:
            next(scans)
            timings = self._drain_timings().values()
            return any(timing.points_in_view and timing.settings == MIN_SETTINGS for timing in timings)

        self._wait_until(publish_and_check_scan, "a labelled frame")

    def play_pass(
        self, levels: Iterable[LoadLevel], settings_by_level: Mapping[LoadLevel, Settings] | None = None
    ) -> list[ReplayedFrame]:
        """Publish one scan for each of `levels`. Without `settings_by_level`, the scheduler selects the settings."""
        published: list[_PublishedScan] = []
        timings_by_stamp: dict[int, FrameTiming] = {}
        scans = self._publish_scans()
        self._pin_settings(None)
        for level in levels:
            scan_index, scan_stamp_ns = next(scans)
            timings_by_stamp |= self._drain_timings()
            self._load_generator.set_level(level)
            is_new_level = not published or level != published[-1].load
            if settings_by_level and is_new_level:
                self._pin_settings(settings_by_level[level])
            published.append(_PublishedScan(scan_index, scan_stamp_ns, level))
        next(scans)  # Publishes the last scan and the images that follow it.
        deadline_s = time.monotonic() + LAST_FRAME_TIMEOUT_S

        def poll_last_timing() -> bool:
            timings_by_stamp.update(self._drain_timings())
            return published[-1].stamp_ns in timings_by_stamp or time.monotonic() > deadline_s

        self._wait_until(poll_last_timing, "the last frame")
        self._load_generator.set_level(LoadLevel())
        return [ReplayedFrame(scan.scan_index, scan.load, timings_by_stamp.get(scan.stamp_ns)) for scan in published]

    def _publish_scans(self) -> Iterator[tuple[int, int]]:
        """Publish the recording in real time, yielding each scan's index and stamp just before it is published."""
        start_s = time.monotonic()
        for message in self._recording.iterate_messages():
            time.sleep(max(0.0, start_s + message.publish_time_s - time.monotonic()))
            if message.scan_index is not None:
                self._check_nodes()
                yield message.scan_index, read_header_stamp_ns(message.data)
            self._publishers_by_topic[message.topic].publish(message.data)

    def _pin_settings(self, settings: Settings | None) -> None:
        pin = Parameter("pin", value=format_settings(settings) if settings else "")
        future = self._scheduler_client.call_async(SetParametersAtomically.Request(parameters=[pin.to_parameter_msg()]))
        self._wait_until(future.done, "scheduler_node to respond")
        time.sleep(PIN_DELAY_S)

    def _on_timing(self, message: DiagnosticArray) -> None:
        frame_timing = FrameTiming.from_values(get_status_values(message.status[0]))
        self._timings.put((get_stamp_ns(message), frame_timing))

    def _drain_timings(self) -> dict[int, FrameTiming]:
        """Return the timings received since the last call, by scan stamp."""
        return dict(self._timings.get() for _ in range(self._timings.qsize()))

    def _wait_until(self, condition: Callable[[], object], description: str) -> None:
        deadline_s = time.monotonic() + START_TIMEOUT_S
        while not condition():
            self._check_nodes()
            if time.monotonic() > deadline_s:
                output = self.node_processes["ldls_node"].output[-OUTPUT_TAIL_LENGTH:]
                raise UgvsegError(
                    f"timed out after {START_TIMEOUT_S} s waiting for {description}; ldls_node's output:\n{output}"
                )
            time.sleep(POLL_INTERVAL_S)

    def _check_nodes(self) -> None:
        for name, process in self.node_processes.items():
            if not process.is_running:
                raise UgvsegError(f"{name} exited; its output:\n{process.output[-OUTPUT_TAIL_LENGTH:]}")


@contextmanager
def start_player(
    recording: Recording,
    topic_names: Mapping[str, str],
    load_generator: LoadGenerator,
    parameters_by_node: Mapping[str, Mapping[str, object]],
) -> Iterator[Player]:
    """Start a player and the nodes of `parameters_by_node`, and warm them up."""
    with ExitStack() as stack:
        stack.enter_context(_isolate_ros_environment())
        set_logger_level("rcl", LoggingSeverity.ERROR)  # Jazzy supports ROS_LOCALHOST_ONLY, with a deprecation warning.
        stack.enter_context(open_ros_session())
        player = Player(recording, topic_names, load_generator)
        stack.enter_context(spin_in_background(player))
        remap = {"__ns": player.get_namespace(), "/tf": "tf", "/tf_static": "tf_static", "/diagnostics": "diagnostics"}
        for name, parameters in parameters_by_node.items():
            player.node_processes[name] = stack.enter_context(NodeProcess(f"{name}.node", parameters, remap))
        player.warm_up()
        yield player


@contextmanager
def _isolate_ros_environment() -> Iterator[None]:
    """Restrict ROS to loopback, in another domain. If that domain is in use, the namespace separates the topics."""
    original_environment = dict(os.environ)
    original_domain = original_environment.get("ROS_DOMAIN_ID")
    domains = [domain for domain in map(str, range(60, 100)) if domain != original_domain]
    try:
        for name in REMOTE_DISCOVERY_VARIABLES + dds.CONFIGURATION_VARIABLES:
            os.environ.pop(name, None)
        # A DDS profile in the working directory can list remote peers.
        os.environ[dds.SKIP_DEFAULT_FILE_VARIABLE] = "1"
        os.environ["ROS_DOMAIN_ID"] = random.choice(domains)
        # Humble reads only the first of these variables, and Kilted only the second.
        os.environ.update(ROS_LOCALHOST_ONLY="1", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
        yield
    finally:
        os.environ.clear()
        os.environ.update(original_environment)


def _import_message_class(type_name: str) -> type:
    package, _, name = type_name.split("/")
    try:
        message_class: type = getattr(import_module(f"{package}.msg"), name)
    except ImportError as error:
        raise UgvsegError(f"replaying this log needs the ROS package {package}, which is not installed") from error
    return message_class
