"""Measure ldls_node on KITTI: its overhead per frame, its latency with surround at 10 Hz, and its start-up time."""

import os
import time
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import numpy as np
from support.drivers import (
    PERIOD_NS,
    REMAPPINGS,
    LdlsHarness,
    SensorDrivers,
    read_cloud_field,
    replace_stamp,
    start_ldls_harness,
)
from support.ros import open_probe_node

# isort: split
from sensor_msgs.msg import PointCloud2

from ldls_node.pipeline import Segmenter
from ldls_node.settings import MAX_SETTINGS, Settings
from ugvseg.frame import Frame
from ugvseg.logs import open_log
from ugvseg.logs.encoding import encode_frames
from ugvseg.networks.model import load_model
from ugvseg.sensors.messages import CLOUD, deserialize_message

REPEAT_COUNT = 3
PAUSE_S = 0.03
SURROUND_SETTINGS = Settings(image_ratio=0.5, lidar_ratio=0.2, num_knn=8, num_knn_post=2, max_iterations=20)


def measure_added_latency(frames: list[Frame], device: str = "auto") -> float:
    """Return the median time in ms for decoding, synchronization, queueing and publishing, at the maximum settings."""
    parameters = {"device": device, "cameras": [frames[0].views[0].name]}
    with Segmenter(load_model(), device) as segmenter:
        segmenter.warm_up(frames[0])
        with open_probe_node() as robot, start_ldls_harness(robot, parameters) as harness:
            harness.wait_until_ready(frames[0])
            rows = [measure_frame(harness, segmenter, frame) for frame in frames * REPEAT_COUNT]
        print(f"{segmenter.description}; {len(rows)} frames of {len(frames[0].scan.xyz):,} points; p50 and p95 in ms")
    for name in rows[0]:
        p50_ms, p95_ms = np.percentile([row[name] for row in rows], [50, 95])
        print(f"{name:20} {p50_ms:7.2f} {p95_ms:7.2f}")
    return float(np.median([row["node overhead"] for row in rows]))


def measure_frame(harness: LdlsHarness, segmenter: Segmenter, frame: Frame) -> dict[str, float]:
    """Process one frame in the node and in this process, and return the times in ms by name."""
    stamp_ns = next(harness.stamps_ns)
    *other_messages, cloud = encode_frames([replace_stamp(frame, stamp_ns)])
    harness.drivers.publish_messages(other_messages)
    time.sleep(PAUSE_S)
    publish_time_s = time.perf_counter()
    harness.drivers.publish_messages([cloud])
    harness.points.wait_for_message()
    round_trip_ms = 1000 * (time.perf_counter() - publish_time_s)
    timing = harness.wait_for_timing(stamp_ns)
    time.sleep(PAUSE_S)
    start_s = time.perf_counter()
    segmenter.segment(frame, MAX_SETTINGS)
    return {
        "pipeline only": 1000 * (time.perf_counter() - start_s),
        "node latency": timing.latency_ms,
        "node overhead": timing.latency_ms - timing.stages.total_ms,
        "  of which queueing": timing.queue_ms,
        "DDS, both directions": round_trip_ms - timing.latency_ms,
    }


def measure_at_10_hz(
    harness: LdlsHarness, frames: list[Frame], name: str, camera_stop_index: int | None = None
) -> None:
    """Play the frames forwards and then backwards, so that the label cache has no pose discontinuity."""
    sequence = [*frames, *frames[-2:0:-1]]
    if camera_stop_index is not None:
        sequence[camera_stop_index:] = [replace(frame, views=()) for frame in sequence[camera_stop_index:]]
    # Serialize in advance, so that this process does not compete with the node for CPU time.
    stamped_frames = [replace_stamp(frame, next(harness.stamps_ns)) for frame in sequence]
    batches = [list(encode_frames([frame])) for frame in stamped_frames]
    harness.timings.pop_messages()
    start_s = time.perf_counter()
    for index, batch in enumerate(batches):
        publish_time_s = start_s + index * PERIOD_NS / 1e9
        time.sleep(max(0, publish_time_s - time.perf_counter()))
        harness.drivers.publish_messages(batch)
        harness.points.pop_messages()
    time.sleep(0.5)
    latencies_ms = [harness.wait_for_timing().latency_ms for _ in range(harness.timings.message_count)]
    p50_ms, p95_ms, max_ms = np.percentile(latencies_ms, [50, 95, 100])
    print(
        f"{name:44} {len(latencies_ms):3} of {len(sequence)} "
        f"{p50_ms:7.1f} {p95_ms:7.1f} {max_ms:7.1f} {latencies_ms[0]:7.1f}"
    )


def measure_surround(frames: list[Frame]) -> None:
    print(f"\n{'surround at 10 Hz; latency in ms':44} {'results':>9} {'p50':>7} {'p95':>7} {'max':>7} {'first':>7}")
    with (
        open_probe_node() as robot,
        start_ldls_harness(robot, {"device": "auto", "cameras": [frames[0].views[0].name]}) as harness,
    ):
        harness.wait_until_ready(frames[0])
        robot.set_remote_parameters("ldls_node", surround=True, **asdict(SURROUND_SETTINGS))
        measure_at_10_hz(harness, frames, "immediately after enabling it")
        measure_at_10_hz(harness, frames, "the camera stops at the midpoint", len(frames))
        robot.collect_messages(PointCloud2, "ldls_node/obstacles", raw=True)
        measure_at_10_hz(harness, frames, "with ~/obstacles subscribed")
    print(f"at {SURROUND_SETTINGS}")


def measure_warm_start(frame: Frame) -> None:
    """Measure from the process's start to the first labels, with the drivers already publishing at 10 Hz."""
    parameters = {"device": "auto", "cameras": [frame.views[0].name]}
    with open_probe_node() as robot:
        drivers = SensorDrivers(robot)
        drivers.advertise_topics(encode_frames([frame]), wait=False)
        clouds = robot.collect_messages(PointCloud2, "ldls_node/points", wait=False, raw=True)
        time.sleep(4)  # On a robot, the drivers' initial discovery announcements end before the node starts.
        start_s = time.perf_counter()
        with robot.start_node("ldls_node", parameters, REMAPPINGS):
            for stamp_ns in count(10**12, PERIOD_NS):
                drivers.publish_messages(encode_frames([replace_stamp(frame, stamp_ns)]))
                time.sleep(PERIOD_NS / 1e9)
                received_clouds = (deserialize_message(data, CLOUD) for data in clouds.pop_messages())
                if any(read_cloud_field(cloud, "label").any() for cloud in received_clouds):
                    break
                robot.wait_until(lambda: time.perf_counter() < start_s + 60, "the first labels", timeout_s=0)
            print(f"\nfirst labels {time.perf_counter() - start_s:.1f} s after a warm start")


def main() -> None:
    with open_log(Path(os.environ["UGVSEG_DATA"]) / "kitti_raw") as log:
        frames = list(log.frames())
    measure_added_latency(frames)
    measure_surround(frames)
    measure_warm_start(frames[0])


if __name__ == "__main__":
    main()
