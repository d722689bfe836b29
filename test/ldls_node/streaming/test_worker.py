"""The worker with a real segmenter, into which the tests inject faults and delays."""

import queue
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.result import Segmentation, Source, StageTimes
from ldls_node.settings import MIN_SETTINGS
from ldls_node.streaming import outputs, worker
from ldls_node.streaming.health import HealthMonitor
from ldls_node.timing import FrameTiming
from ugvseg.errors import UgvsegError
from ugvseg.geometry.projection import compute_return_mask
from ugvseg.logs.encoding import encode_frames
from ugvseg.networks.model import load_model
from ugvseg.ros.status import ERROR, InputState
from ugvseg.sensors import messages as ros
from ugvseg.sensors.assembler import FrameAssembler
from ugvseg.sensors.clouds import Cloud
from ugvseg.sensors.config import CameraConfig, SensorConfig
from ugvseg.sim import Drive

TIMEOUT_S = 120


class InstrumentedSegmenter(Segmenter):
    """Calls `frame_hook` during each frame, and `warmup_hook` before each warm-up."""

    frame_hook = warmup_hook = staticmethod(lambda: None)
    is_warming_up = False

    def _read_labels(self, *arguments):
        if not self.is_warming_up:
            self.frame_hook()
        return super()._read_labels(*arguments)

    def warm_up(self, frame):
        self.warmup_hook()
        self.is_warming_up = True
        super().warm_up(frame)
        self.is_warming_up = False


class BlockingHook:
    """Sets `entered`, and then blocks the calling thread until `released` is set."""

    def __init__(self):
        self.entered = threading.Event()
        self.released = threading.Event()

    def __call__(self):
        self.entered.set()
        assert self.released.wait(TIMEOUT_S)


class WorkerHarness:
    """A worker, and the message sink that it publishes to."""

    def __init__(self):
        self.frame = Drive(1, beams=16, columns=256, width=160, height=64).frame(0)
        self.queues = {topic: queue.SimpleQueue() for topic in (outputs.POINTS, outputs.TIMING, outputs.OBSTACLES)}
        self.health = HealthMonitor()
        self.assembler = FrameAssembler(SensorConfig((CameraConfig("camera"),)))
        self.surround = False
        self.worker = worker.Worker(
            self.create_segmenter,
            self.assembler.decode_frame,
            lambda: FrameSettings(MIN_SETTINGS, self.surround),
            self,
            self.health,
        )

    def create_segmenter(self):
        self.segmenter = InstrumentedSegmenter(load_model(), "cpu")
        return self.segmenter

    def has_subscribers(self, topic):
        return topic in self.queues

    def publish_message(self, topic, message):
        self.queues[topic].put(message)

    def get_time_ns(self):
        return 0

    def submit_scan(self, stamp_s):
        frame = replace(self.frame, scan=replace(self.frame.scan, stamp_ns=stamp_s * 10**9))
        for serialized in encode_frames([frame]):
            message = ros.deserialize_message(serialized.data, serialized.type)
            if serialized.type == ros.TF:
                self.assembler.add_transforms(message, static=serialized.topic == "/tf_static")
            elif serialized.type == ros.CAMERA_INFO:
                self.assembler.add_camera_info("camera", message)
            elif serialized.type == ros.IMAGE:
                self.assembler.add_image("camera", message, time.monotonic_ns())
            elif serialized.type == ros.CLOUD:
                self.assembler.add_cloud(message, time.monotonic_ns())
        self.worker.submit_scan(*self.assembler.pop_all_scans())

    def receive_cloud(self, topic=outputs.POINTS):
        return ros.deserialize_message(self.queues[topic].get(timeout=TIMEOUT_S), ros.CLOUD)

    def receive_stamp_s(self):
        return self.receive_cloud().header.stamp.sec

    def receive_labels(self, topic=outputs.POINTS):
        return Cloud(self.receive_cloud(topic)).get_column("label").ravel()

    def receive_timing(self):
        serialized = self.queues[outputs.TIMING].get(timeout=TIMEOUT_S)
        array = ros.deserialize_message(serialized, "diagnostic_msgs/msg/DiagnosticArray")
        return FrameTiming.from_values({pair.key: pair.value for pair in array.status[0].values})

    def get_status(self):
        self.worker.check_progress()
        return self.health.compute_status([InputState("/points", 1, 0, 0, 0)], 0)


@pytest.fixture
def harness():
    harness = WorkerHarness()
    yield harness
    harness.worker.close()


def test_newest_scan_is_processed_and_older_ones_are_counted_as_dropped(harness):
    harness.submit_scan(0)
    harness.receive_cloud()
    harness.receive_timing()
    harness.segmenter.frame_hook = hook = BlockingHook()
    harness.submit_scan(1)
    assert hook.entered.wait(TIMEOUT_S)
    for stamp_s in (2, 3, 4):
        harness.submit_scan(stamp_s)
    time.sleep(0.05)
    hook.released.set()
    assert [harness.receive_stamp_s(), harness.receive_stamp_s()] == [1, 4]
    harness.receive_timing()
    timing = harness.receive_timing()
    assert timing.dropped == 2
    assert 50 < timing.queue_ms < timing.latency_ms


def test_warmup_runs_once_and_is_excluded_from_latency_and_drops(harness):
    harness.segmenter.warmup_hook = hook = BlockingHook()
    harness.submit_scan(1)
    assert hook.entered.wait(TIMEOUT_S)
    harness.submit_scan(2)
    harness.submit_scan(3)
    time.sleep(0.2)
    released_s = time.monotonic()
    hook.released.set()
    timing = harness.receive_timing()
    assert timing.latency_ms < 1000 * (time.monotonic() - released_s)
    assert harness.receive_stamp_s() == 3
    assert timing.dropped == 0
    assert harness.worker.warmup_skipped_count == 2
    hook.entered.clear()
    harness.submit_scan(4)
    assert harness.receive_stamp_s() == 4
    assert not hook.entered.is_set()


def test_failed_warmup_counts_as_latency_and_is_not_repeated_on_the_next_frame(harness, monkeypatch):
    attempts = []

    def fail_slowly(*arguments):
        attempts.append(arguments)
        time.sleep(0.3)
        raise UgvsegError("no usable engine")

    monkeypatch.setattr("ldls_node.pipeline.sweep_settings", fail_slowly)
    harness.submit_scan(1)
    assert harness.receive_timing().latency_ms >= 300
    harness.submit_scan(2)
    assert harness.receive_timing().points_in_view > 0
    assert len(attempts) == 1
    assert "no usable engine" in harness.get_status().message


def test_failed_startup_closes_the_segmenter(monkeypatch):
    closed_segmenters = []

    def fail_to_compile(segmenter):
        raise UgvsegError("injected")

    monkeypatch.setattr(InstrumentedSegmenter, "compile_kernels", fail_to_compile)
    monkeypatch.setattr(InstrumentedSegmenter, "close", lambda segmenter: closed_segmenters.append(segmenter))
    with pytest.raises(UgvsegError, match="injected"):
        WorkerHarness()
    assert len(closed_segmenters) == 1


@pytest.mark.parametrize("error", [UgvsegError("the GPU failed"), RuntimeError("the GPU failed")])
def test_device_fault_is_reported_publishes_no_stale_labels_and_is_recovered(harness, error):
    def raise_once():
        del harness.segmenter.frame_hook
        raise error

    harness.submit_scan(1)
    expected_labels = harness.receive_labels()
    harness.receive_cloud(outputs.OBSTACLES)
    assert expected_labels.any()

    harness.segmenter.frame_hook = raise_once
    harness.submit_scan(2)
    cloud = harness.receive_cloud()
    assert cloud.header.stamp.sec == 2
    published_labels = Cloud(cloud).get_column("label").ravel()
    np.testing.assert_array_equal(published_labels, np.zeros_like(expected_labels))
    assert len(harness.receive_labels(outputs.OBSTACLES)) > 0, "obstacles from geometry must still be published"
    assert harness.get_status().level == ERROR
    assert "the GPU failed" in harness.get_status().message

    harness.submit_scan(3)
    np.testing.assert_array_equal(harness.receive_labels(), expected_labels)


def test_hung_device_is_reported(harness, monkeypatch):
    harness.submit_scan(0)
    harness.receive_cloud()
    monkeypatch.setattr(worker, "HANG_TIMEOUT_S", 0.0)
    harness.segmenter.frame_hook = hook = BlockingHook()
    harness.submit_scan(1)
    assert hook.entered.wait(TIMEOUT_S)
    assert "may have hung" in harness.get_status().message
    hook.released.set()


def test_obstacles_are_published_when_the_lidar_network_labels_every_point_road(harness):
    xyz = harness.frame.scan.xyz
    road_labels = np.where(compute_return_mask(xyz), harness.segmenter.classes.get_label("road"), 0).astype(np.uint32)
    source = np.where(road_labels, Source.LIDAR, 0).astype(np.uint8)
    for topic in (outputs.MASK_POINTS, outputs.MASK, outputs.CONFIDENCE):
        harness.queues[topic] = queue.SimpleQueue()
    harness.surround = True

    def count_obstacle_and_mask_points(stamp_s, labels):
        segmentation = Segmentation(labels, np.ones(len(xyz), np.float32), StageTimes(), source)
        harness.segmenter._read_labels = lambda *_: segmentation
        harness.submit_scan(stamp_s)
        return [len(harness.receive_labels(topic)) for topic in (outputs.OBSTACLES, outputs.MASK_POINTS)]

    geometric_count, _ = count_obstacle_and_mask_points(0, np.zeros_like(road_labels))
    assert geometric_count > 0
    obstacle_count, mask_count = count_obstacle_and_mask_points(1, road_labels)
    assert obstacle_count == geometric_count
    assert mask_count == np.count_nonzero(road_labels) - geometric_count
