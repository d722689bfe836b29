"""Conversion between Python values and diagnostic messages."""

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ugvseg.ros import qos
from ugvseg.ros.status import Status


def get_status_values(status: DiagnosticStatus) -> dict[str, str]:
    return {pair.key: pair.value for pair in status.values}


class DiagnosticsPublisher:
    """Publishes a node's status on `/diagnostics`, under the node's fully qualified name."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos.REPORT)

    def publish_status(self, status: Status, hardware_id: str = "none") -> None:
        status_message = DiagnosticStatus(
            level=bytes([status.level]),
            name=self._node.get_fully_qualified_name(),
            message=status.message,
            hardware_id=hardware_id,
            values=[KeyValue(key=key, value=str(value)) for key, value in status.values.items()],
        )
        array = DiagnosticArray(status=[status_message])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)
