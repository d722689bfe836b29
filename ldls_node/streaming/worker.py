"""The thread that owns the segmenter. It processes the newest scan, and continues after any error."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

import numpy as np

from ldls_node.pipeline import FrameSettings, Segmenter
from ldls_node.streaming.frame_diagnostics import report_frame
from ldls_node.streaming.health import HealthMonitor, format_error
from ldls_node.streaming.outputs import FrameOutputs, MessageSink
from ldls_node.streaming.warmup import warm_up_messages
from ldls_node.timing import FrameTiming
from ugvseg.frame import Frame
from ugvseg.futures import wait_interruptibly
from ugvseg.ros.status import ERROR, WARN
from ugvseg.sensors.decoding import DecodedFrame, SynchronizedScan

logger = logging.getLogger(__name__)

HANG_TIMEOUT_S = 5.0
SLOW_WARMUP_S = 1.0
STOP_TIMEOUT_S = 3.0


class Worker:
    """The constructor returns when the segmenter is ready, or raises the error that prevented that."""

    def __init__(
        self,
        create_segmenter: Callable[[], Segmenter],
        decode_scan: Callable[[SynchronizedScan], DecodedFrame],
        get_frame_settings: Callable[[], FrameSettings],
        sink: MessageSink,
        health: HealthMonitor,
    ) -> None:
        self.dropped_count = 0
        """The number of queued scans that a newer one replaced."""
        self.warmup_skipped_count = 0
        """The same during a warm-up, which does not indicate overload."""
        self._decode_scan = decode_scan
        self._get_frame_settings = get_frame_settings
        self._sink = sink
        self._health = health
        self._state_changed = threading.Condition()
        self._queued_scan: SynchronizedScan | None = None
        self._busy_since_ns: int | None = None
        self._is_warming_up = False
        self._is_stopping = False
        self._warmup_end_ns = 0
        self._restart_count = 0
        self._pose_frame: str | None = None
        startup: Future[None] = Future()
        self._thread = threading.Thread(target=self._run_thread, args=(create_segmenter, startup), daemon=True)
        self._thread.start()
        wait_interruptibly(startup)
        if startup.exception():
            self._thread.join(STOP_TIMEOUT_S)
        startup.result()

    @property
    def description(self) -> str:
        return self._segmenter.description

    def submit_scan(self, scan: SynchronizedScan) -> bool:
        """Queue the scan, replacing any older one. Return whether the worker is idle."""
        with self._state_changed:
            if self._queued_scan is not None and self._is_warming_up:
                self.warmup_skipped_count += 1
            elif self._queued_scan is not None:
                self.dropped_count += 1
            self._queued_scan = scan
            self._state_changed.notify_all()
            return self._busy_since_ns is None

    def discard_queued_scan(self) -> None:
        """Discard the queued scan, and wait for the current one to finish."""
        with self._state_changed:
            self._queued_scan = None
            self._state_changed.wait_for(lambda: self._busy_since_ns is None, STOP_TIMEOUT_S)

    def check_progress(self) -> None:
        """Report a long warm-up or a hang. Another thread calls this, because a blocked worker cannot."""
        busy_since_ns = self._busy_since_ns
        busy_s = (time.monotonic_ns() - busy_since_ns) / 1e9 if busy_since_ns else 0
        if self._is_warming_up and busy_s > SLOW_WARMUP_S:
            self._health.report_fault("busy", WARN, f"warming up, {busy_s:.0f} s so far; no results yet")
        elif busy_s > HANG_TIMEOUT_S:
            self._health.report_fault(
                "busy", ERROR, f"one frame has taken {busy_s:.0f} s so far; the device may have hung"
            )

    def close(self) -> None:
        with self._state_changed:
            self._is_stopping = True
            self._state_changed.notify_all()
        self._thread.join(STOP_TIMEOUT_S)

    def _run_thread(self, create_segmenter: Callable[[], Segmenter], startup: "Future[None]") -> None:
        with ExitStack() as resources:
            try:
                self._segmenter = resources.enter_context(create_segmenter())
                self._segmenter.compile_kernels()
                warm_up_messages(self._segmenter)
            except Exception as error:
                startup.set_exception(error)
                return
            self._outputs = FrameOutputs(self._segmenter, self._sink)
            startup.set_result(None)
            while scan := self._wait_for_scan():
                try:
                    self._process_scan(scan)
                except Exception as error:
                    self._health.report_fault("scan", ERROR, f"a scan got no result: {format_error(error)}")

    def _wait_for_scan(self) -> SynchronizedScan | None:
        with self._state_changed:
            self._busy_since_ns = None
            self._state_changed.notify_all()
            self._state_changed.wait_for(lambda: self._queued_scan or self._is_stopping)
            scan = self._queued_scan
            self._queued_scan = None
            self._busy_since_ns = time.monotonic_ns()
            return None if self._is_stopping else scan

    def _process_scan(self, scan: SynchronizedScan) -> None:
        start_ns = time.monotonic_ns()
        decoded = self._decode_scan(scan)
        frame = decoded.frame
        has_warmed_up = self._segmenter.needs_warmup(frame) and self._warm_up(frame)
        if has_warmed_up and self._queued_scan:
            self.warmup_skipped_count += 1
            return
        self._handle_discontinuity(scan.time_jump_count, decoded.map_frame)
        frame_settings = self._outputs.skip_unsubscribed_stages(self._get_frame_settings())
        result = self._segmenter.process_frame(frame, frame_settings)
        if result.error:
            self._health.report_fault("device", ERROR, f"a scan was published unlabelled: {format_error(result.error)}")
        self._outputs.publish_results(decoded, result)

        received_ns = max(scan.received_ns, self._warmup_end_ns)
        timing = FrameTiming(
            frame_settings.settings,
            result.times,
            latency_ms=(time.monotonic_ns() - received_ns) / 1e6,
            queue_ms=max(0, start_ns - received_ns) / 1e6,
            age_ms=(self._sink.get_time_ns() - frame.scan.stamp_ns) / 1e6,
            points_in_view=int(np.count_nonzero(result.segmentation.labels)),
            dropped=self.dropped_count,
            surround=frame_settings.surround,
        )
        report_frame(self._health, scan, decoded, result.segmentation, timing)
        self._outputs.publish_timing(decoded, timing)
        self._outputs.publish_visualizations(decoded, result.segmentation)

    def _warm_up(self, frame: Frame) -> bool:
        """Return whether it succeeded. Only a successful warm-up is excluded from the latency."""
        self._is_warming_up = True
        start_ns = time.monotonic_ns()
        try:
            self._segmenter.warm_up(frame)
        except Exception as error:
            self._health.report_fault("warm-up", ERROR, f"the warm-up failed: {format_error(error)}")
            return False
        finally:
            self._busy_since_ns = time.monotonic_ns()
            self._is_warming_up = False
        self._warmup_end_ns = time.monotonic_ns()
        cameras = ", ".join(f"{view.name} ({view.camera.width}x{view.camera.height})" for view in frame.views)
        logger.info("warmed up for %s in %.1f s", cameras or "the LiDAR", (self._warmup_end_ns - start_ns) / 1e9)
        return True

    def _handle_discontinuity(self, restart_count: int, pose_frame: str | None) -> None:
        """The label cache is valid only while time is monotonic and poses are in one fixed frame."""
        has_restarted = restart_count > self._restart_count
        if has_restarted:
            message = "time jumped back, as when a bag loops; transforms and queues were cleared"
            self._health.report_fault("restart", WARN, message)
        if restart_count != self._restart_count or pose_frame != self._pose_frame:
            self._segmenter.forget()
        self._restart_count = restart_count
        self._pose_frame = pose_frame
