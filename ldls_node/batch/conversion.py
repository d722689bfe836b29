"""Converting a log to a ROS 2 bag."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ugvseg.errors import UgvsegError
from ugvseg.logs import Log, Message, write_messages
from ugvseg.sensors.messages import KNOWN_TYPES


@dataclass(frozen=True)
class Conversion:
    message_counts: dict[str, int]
    """The number of messages written, by topic."""
    skipped_topics: list[str]
    """The topics whose type is not a sensor input."""


def convert_log(
    log: Log, bag_path: Path, sqlite: bool, track_progress: Callable[[Iterable[Message], int], Iterable[Message]]
) -> Conversion:
    """Write the log's sensor messages to a new bag. `track_progress` wraps the messages, and receives their count."""
    topics = [topic for topic in log.topics if topic.count]
    sensor_topics = [topic for topic in topics if topic.type in KNOWN_TYPES]
    skipped_topics = [topic.name for topic in topics if topic.type not in KNOWN_TYPES]
    if not sensor_topics:
        contents = ", ".join(skipped_topics[:10]) or "no messages"
        raise UgvsegError(f"{log.path} has no sensor messages; it contains {contents}")
    latched_topics = {topic.name for topic in sensor_topics if topic.latched}
    messages = (message for message in log.read_messages() if message.type in KNOWN_TYPES)
    tracked_messages = track_progress(messages, sum(topic.count for topic in sensor_topics))
    return Conversion(write_messages(bag_path, tracked_messages, sqlite=sqlite, latched=latched_topics), skipped_topics)
