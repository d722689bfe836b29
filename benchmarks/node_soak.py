"""Measure the node's memory over 10,000 small simulated frames, with every output subscribed and random settings."""

from pathlib import Path

import numpy as np
from support.drivers import start_ldls_harness
from support.ros import open_probe_node, qos

from ldls_node.ros.publishers import RESULT_TYPES_BY_TOPIC
from ldls_node.settings import Settings
from ugvseg.sim import Drive

FRAME_COUNT = 10_000
REPORT_INTERVAL_FRAMES = 1000
SETTINGS_INTERVAL_FRAMES = 5


def read_resident_mb(pid: int) -> float:
    """Exclude shared memory, whose fixed-size segments become resident gradually and would resemble a leak."""
    status_lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    anonymous_line = next(line for line in status_lines if line.startswith("RssAnon"))
    return int(anonymous_line.split()[1]) / 1024


def sample_settings(rng: np.random.Generator) -> dict[str, float]:
    values = {}
    for definition in Settings.describe_fields():
        value = float(rng.uniform(definition.low, definition.high))
        values[definition.name] = int(value) if definition.is_integer else value
    return values


def main() -> None:
    frames = list(Drive(20, beams=16, columns=256, width=160, height=64).frames())
    rng = np.random.default_rng(0)
    with open_probe_node() as robot, start_ldls_harness(robot, {"device": "auto"}) as harness:
        for private_topic, message_type in RESULT_TYPES_BY_TOPIC.items():
            topic = private_topic.replace("~", "ldls_node")
            robot.create_subscription(message_type, topic, lambda _: None, qos.SENSOR, raw=True)
        harness.wait_until_ready(frames[0])
        for index in range(1, FRAME_COUNT + 1):
            if index % SETTINGS_INTERVAL_FRAMES == 0:
                assert robot.set_remote_parameters("ldls_node", **sample_settings(rng)).successful
            assert harness.request_labels(frames[index % len(frames)]).any()
            if index % REPORT_INTERVAL_FRAMES == 0:
                print(f"{index:6,} frames {read_resident_mb(harness.node.process.pid):7.1f} MB", flush=True)


if __name__ == "__main__":
    main()
