"""Measures the time of decoding, synchronization and log reading. Needs UGVSEG_DATA."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from ugvseg.logs import LogOptions, open_log, write_messages
from ugvseg.logs.encoding import build_camera_info, build_cloud_message, build_image_message, build_tf_message
from ugvseg.logs.log import Log
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.clouds import build_labelled_cloud, decode_cloud
from ugvseg.sensors.config import CameraConfig, SensorConfig

DATA_DIRECTORY = Path(os.environ["UGVSEG_DATA"])


def measure_time(name: str, function: Callable[[], object], repeat_count: int = 200, item_count: int = 1) -> None:
    times_ms = []
    for _ in range(repeat_count + 1):
        start_s = time.perf_counter()
        function()
        times_ms.append((time.perf_counter() - start_s) * 1e3 / item_count)
    print(f"{name:64} {median(times_ms[1:]):6.2f} ms")


def benchmark_cloud(name: str, cloud: ros.RosMessage) -> None:
    count = cloud.width * cloud.height
    labels = np.ones(count, np.uint32)
    confidence = np.ones(count, np.float32)
    name = f"{name}, {count:,} points of {cloud.point_step} bytes"
    measure_time(f"{name}: decode", lambda: decode_cloud(cloud))
    measure_time(f"{name}: labelled cloud", lambda: build_labelled_cloud(cloud, labels, confidence))


def benchmark_assembler(name: str, cloud: ros.RosMessage, image_delay_ns: int) -> None:
    """With a KITTI image and odometry at 100 Hz."""
    log = open_log(DATA_DIRECTORY / "kitti_raw")
    view = next(log.frames()).views[0]
    stamp_ns = ros.get_stamp_ns(cloud)
    assembler = FrameAssembler(SensorConfig((CameraConfig("camera"),)))
    lidar_frame = cloud.header.frame_id
    static_links = [
        ("base_link", lidar_frame, np.eye(4)),
        (lidar_frame, "camera_optical", np.linalg.inv(view.camera_from_lidar)),
    ]
    assembler.add_transforms(build_tf_message(0, static_links), static=True)
    for step in range(-480, 20):
        pose = np.eye(4) + np.eye(4, k=3) * step / 10
        assembler.add_transforms(build_tf_message(stamp_ns + step * 10**7, [("odom", "base_link", pose)]), static=False)
    assembler.add_camera_info("camera", build_camera_info(view, 0))
    image = build_image_message(view, stamp_ns + image_delay_ns)

    def synchronize_scan() -> list:
        assembler.add_image("camera", image, 0)
        assembler.add_cloud(cloud, 0)
        return assembler.pop_ready_scans(0)

    (scan,) = synchronize_scan()
    assert not assembler.decode_frame(scan).problems
    measure_time(f"{name}: synchronization", synchronize_scan)
    measure_time(f"{name}: whole frame", lambda: assembler.decode_frame(scan))


def benchmark_reading(name: str, log: Log) -> None:
    def count_frames() -> int:
        return sum(1 for _ in log.frames())

    measure_time(f"Reading a frame of {name}", count_frames, 5, len(log))


def main() -> None:
    kitti = open_log(DATA_DIRECTORY / "kitti_raw")
    velodyne = build_cloud_message(next(kitti.frames()))
    ouster_log = open_log(DATA_DIRECTORY / "bags/ouster_ros1_profile.mcap", LogOptions(cameras=()))
    _, ouster = next(ouster_log.read_frames_and_clouds())
    benchmark_cloud("KITTI", velodyne)
    benchmark_cloud("Ouster", ouster)
    unaligned_data = (DATA_DIRECTORY / "bags/cloud_step26.cdr").read_bytes()
    benchmark_cloud("Unaligned", ros.deserialize_message(unaligned_data, ros.CLOUD))
    benchmark_assembler("KITTI", velodyne, 0)
    benchmark_assembler("Ouster, deskewed and motion-compensated", ouster, 20_000_000)
    benchmark_reading("a KITTI directory", kitti)
    with TemporaryDirectory() as directory:
        for name in ("bag.mcap", "bag.db3"):
            write_messages(Path(directory) / name, kitti.read_messages())
            with open_log(Path(directory) / name) as bag:
                benchmark_reading(name, bag)


if __name__ == "__main__":
    main()
