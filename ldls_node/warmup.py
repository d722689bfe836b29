"""The frames that a `Segmenter` warms up with, and the record of when it needs to."""

from dataclasses import replace

import numpy as np

from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS
from ugvseg.camera import Camera
from ugvseg.frame import Frame, Scan, View
from ugvseg.networks.camera.focal_scale import FocalScaleTracker
from ugvseg.networks.camera.sizes import IMAGE_RATIOS
from ugvseg.sensors.decoding import OPTICAL_FROM_BODY

WARMUP_SETTINGS = (*(replace(MIN_SETTINGS, image_ratio=ratio) for ratio in reversed(IMAGE_RATIOS)), MAX_SETTINGS)
"""Every network input size, largest first so that buffers are allocated once, and then the largest graph."""
FIRST_RETRY_FRAME_COUNT = 100
"""A failed warm-up is retried after this many frames. The count doubles with each consecutive failure."""
SCAN_PERIOD_NS = 100_000_000

CameraKey = tuple[str, int, int, float]
"""A view's name, width, height and focal scale."""


class WarmupTracker:
    """Which cameras the current backend is warm for. `fault_count` is the `BackendSupervisor`'s."""

    def __init__(self, focal_scales: FocalScaleTracker) -> None:
        self._focal_scales = focal_scales
        self._warm_cameras: set[CameraKey] = set()
        self._warm_fault_count = 0
        self._failure_count = 0
        self._frames_until_retry = 0

    def needs_warmup(self, frame: Frame, fault_count: int) -> bool:
        if self._frames_until_retry:
            return False
        has_restarted = fault_count != self._warm_fault_count
        return has_restarted or not self._list_cameras(frame) <= self._warm_cameras

    def record_success(self, frame: Frame, fault_count: int) -> None:
        if fault_count != self._warm_fault_count:
            self._warm_cameras.clear()
        self._warm_cameras |= self._list_cameras(frame)
        self._warm_fault_count = fault_count
        self._failure_count = 0

    def record_failure(self) -> None:
        self._frames_until_retry = FIRST_RETRY_FRAME_COUNT * 2**self._failure_count
        self._failure_count += 1

    def record_frame(self) -> None:
        self._frames_until_retry = max(0, self._frames_until_retry - 1)

    def _list_cameras(self, frame: Frame) -> set[CameraKey]:
        focal_scales = self._focal_scales.update_scales(frame.views)
        return {
            (view.name, view.camera.width, view.camera.height, focal_scale)
            for view, focal_scale in zip(frame.views, focal_scales, strict=True)
        }


def create_synthetic_frames(with_camera: bool) -> list[Frame]:
    """Two consecutive frames of a ground patch. The label cache is first read on the second."""
    xyz = np.random.default_rng(0).uniform((2, -3, -1.1), (8, 3, -1), (500, 3)).astype(np.float32)
    view = View(np.full((64, 64, 3), 128, np.uint8), Camera(64, 64, 32, 32, 32, 32), OPTICAL_FROM_BODY)
    scan = Scan(xyz, intensity=np.ones(len(xyz), np.float32))
    frame = Frame(scan, (view,) if with_camera else (), map_from_lidar=np.eye(4))
    return [frame, replace(frame, scan=replace(scan, stamp_ns=SCAN_PERIOD_NS))]
