"""The values of a diagnostic status, without ROS types. This module does not import rclpy."""

from dataclasses import dataclass, field

# The levels of diagnostic_msgs/DiagnosticStatus.
OK = 0
WARN = 1
ERROR = 2


@dataclass(frozen=True)
class Status:
    """A node's entry on `/diagnostics`."""

    level: int
    message: str
    values: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class InputState:
    """The statistics of one subscription since its creation."""

    topic: str
    publisher_count: int
    received_count: int
    lost_count: int
    """Messages that were published but lost in transport."""
    idle_s: float
    """The time since the last message."""
    incompatibility: str = ""
    """Why a publisher's type or QoS does not match the subscription; empty if all match."""
