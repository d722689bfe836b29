"""Runs real nodes in tests. Importing this module skips the test file if ROS is not installed.

with probe() as robot, robot.start_node("ldls_node.node", {"num_knn": 4}) as node:
    timings = robot.collect_messages(DiagnosticArray, "ldls_node/timing")
    robot.advertise_topic(PointCloud2, "points").publish(cloud)
    timings.wait_for_message()
"""

import os
import queue
import threading
import time
import uuid
from contextlib import contextmanager

import pytest

rclpy = pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rcl_interfaces.srv import GetParameters, SetParametersAtomically  # noqa: E402
from rclpy.node import Node  # noqa: E402
from rclpy.parameter import Parameter, parameter_value_to_python  # noqa: E402

from ugvseg.ros import qos  # noqa: E402
from ugvseg.ros.process import NodeProcess  # noqa: E402
from ugvseg.ros.run import open_ros_session, spin_in_background  # noqa: E402

TIMEOUT_S = 240
"""Long enough for a first run, which compiles kernels. Only a failing test reaches it."""

# Use only the loopback interface, and a domain that no robot on this machine is likely to use.
os.environ["ROS_DOMAIN_ID"] = str(60 + os.getpid() % 40)
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
else:
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"


class MessageQueue:
    """Subscribes to one topic, and queues its messages in order of receipt."""

    def __init__(self, robot, message_type, topic, profile, raw):
        self._robot = robot
        self._messages = queue.SimpleQueue()
        self.subscription = robot.create_subscription(message_type, topic, self._messages.put, profile, raw=raw)

    @property
    def message_count(self):
        return self._messages.qsize()

    def wait_for_message(self, predicate=lambda _: True, timeout_s=TIMEOUT_S):
        """Return the next message that satisfies `predicate`, and discard those before it."""

        def pop_match():
            while True:
                try:
                    message = self._messages.get(timeout=0.05)
                except queue.Empty:
                    return None
                if predicate(message):
                    return [message]  # A list is true even if the message is not.

        return self._robot.wait_until(pop_match, f"a message on {self.subscription.topic_name}", timeout_s)[0]

    def pop_messages(self):
        """Remove and return all queued messages."""
        return [self._messages.get() for _ in range(self.message_count)]


class ProbeNode(Node):
    """The test's node. It has a unique namespace, in which it starts other nodes, so use relative topic names."""

    def __init__(self):
        super().__init__("probe", namespace=f"/test_{uuid.uuid4().hex[:8]}")
        self._node_processes = []
        self._clients_by_service = {}

    def start_node(self, module, parameters=None, remappings=None, **options):
        """Run a node in a subprocess. Use the result as a context manager."""
        node_process = NodeProcess(module, parameters, {"__ns": self.get_namespace(), **(remappings or {})}, **options)
        self._node_processes.append(node_process)
        return node_process

    def wait_until(self, condition, description="the condition", timeout_s=TIMEOUT_S):
        """Return the first true result of `condition`. If a started node exits with an error, fail immediately."""
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            open_nodes = [node for node in self._node_processes if not node.is_closed]
            has_failed_node = any((node.process.poll() or 0) > 0 for node in open_nodes)
            if has_failed_node or time.monotonic() > deadline_s:
                cause = "a node failed" if has_failed_node else "timeout"
                pytest.fail(
                    f"{cause} while waiting for {description}\n" + "\n".join(node.output for node in open_nodes)
                )
            time.sleep(0.01)
        return result

    def collect_messages(self, message_type, topic, profile=qos.REPORT, *, wait=True, raw=False):
        """Subscribe and, if `wait` is true, wait until the topic has a publisher."""
        messages = MessageQueue(self, message_type, topic, profile, raw)
        if wait:
            self.wait_until(lambda: self.count_publishers(messages.subscription.topic_name), f"a publisher of {topic}")
        return messages

    def advertise_topic(self, message_type, topic, profile=qos.RESULT, *, wait=True):
        """Create a publisher and, if `wait` is true, wait until it has a subscriber."""
        publisher = self.create_publisher(message_type, topic, profile)
        if wait:
            self.wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
        return publisher

    def call_service(self, service_type, service, request=None):
        if service not in self._clients_by_service:
            self._clients_by_service[service] = self.create_client(service_type, service)
        client = self._clients_by_service[service]
        self.wait_until(client.service_is_ready, f"the service {service}")
        response_event = threading.Event()
        future = client.call_async(request or service_type.Request())
        future.add_done_callback(lambda _: response_event.set())
        self.wait_until(lambda: response_event.wait(0.05) or future.done(), f"a response from {service}")
        return future.result()

    def set_remote_parameters(self, node_name, **values):
        """Set another node's parameters atomically. The result has `successful` and `reason`."""
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        request = SetParametersAtomically.Request(parameters=parameters)
        return self.call_service(SetParametersAtomically, f"{node_name}/set_parameters_atomically", request).result

    def get_remote_parameter(self, node_name, name):
        response = self.call_service(GetParameters, f"{node_name}/get_parameters", GetParameters.Request(names=[name]))
        return parameter_value_to_python(response.values[0])


@contextmanager
def open_probe_node():
    """Yield a spinning `ProbeNode` in a new ROS session."""
    with open_ros_session():
        robot = ProbeNode()
        with spin_in_background(robot):
            yield robot
