"""Recording the live sensor topics for a few seconds, and diagnosing the recording like a log. Requires ROS 2."""

from collections import Counter

from ldls_node.ros.topic_capture import capture_topics
from ugvseg.inspection.input_diagnostics import Diagnosis, diagnose_messages
from ugvseg.log_options import LogOptions
from ugvseg.ros.dds import MESSAGE_LOSS_HINT
from ugvseg.sensors.messages import Topic


def diagnose_live_topics(duration_s: float, options: LogOptions) -> Diagnosis:
    capture = capture_topics(duration_s)
    counts = Counter(message.topic for message in capture.messages)
    topics = [
        Topic(
            name=topic.name,
            type=topic.type,
            count=counts[topic.name],
            best_effort=topic.best_effort_publisher_count > 0,
            latched=topic.latched,
            mismatched_subscribers=topic.mismatched_subscribers,
        )
        for topic in capture.topics
    ]
    diagnosis = diagnose_messages(topics, capture.messages, options)
    if not topics:
        text = "no sensor topic has a publisher; check that the drivers are running with this ROS_DOMAIN_ID"
        diagnosis.add_diagnostic("error", "graph", text)
    for topic in capture.topics:
        if topic.lost_count:
            text = f"{topic.lost_count} messages were lost in transport; {MESSAGE_LOSS_HINT}"
            diagnosis.add_diagnostic("warning", topic.name, text)
    return diagnosis
