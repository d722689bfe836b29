"""Timing the stages of a frame with CUDA events, which never block the host."""

import time
from collections import defaultdict

from ldls_node.backends.cuda.device import Device, Stream
from ldls_node.result import StageTimes

MAX_EVENT_COUNT = 12
"""Enough for one frame. A sweep records more stages, and is not timed."""


class StreamClock:
    """Measures each stage as the time between two events on the point stream, host work in between included.

    The camera network runs on another stream, so its stage is the time for which the point stream waits for it.
    """

    def __init__(self, device: Device, stream: Stream) -> None:
        self._device = device
        self._stream = stream
        self._events = [device.create_event() for _ in range(MAX_EVENT_COUNT)]
        self.start_frame()

    def start_frame(self) -> None:
        self._start_s = self._previous_s = time.perf_counter()
        self._event_stages: list[str] = []
        self._host_ms: defaultdict[str, float] = defaultdict(float)
        self._is_stream_finished = False

    def record_stage(self, stage: str) -> None:
        """The first stage, which ends at the upload, and the stages after the download are timed on the host."""
        if self._is_stream_finished or not self._event_stages:
            now_s = time.perf_counter()
            self._host_ms[stage] += 1000 * (now_s - self._previous_s)
            self._previous_s = now_s
        if not self._is_stream_finished and len(self._event_stages) < MAX_EVENT_COUNT:
            with self._device.activate_context():
                self._events[len(self._event_stages)].record(self._stream)
            self._event_stages.append(stage)

    def record_download(self) -> None:
        """The labels are on the host. The time so far that no stage accounts for is `label_ms`."""
        self._previous_s = time.perf_counter()
        self._is_stream_finished = True

    def get_times(self) -> StageTimes:
        elapsed_ms = self._host_ms.copy()
        with self._device.activate_context():
            for stage, start, stop in zip(self._event_stages[1:], self._events, self._events[1:], strict=False):
                elapsed_ms[stage] += stop.time_since(start)
        elapsed_ms["label_ms"] += max(0.0, 1000 * (self._previous_s - self._start_s) - sum(elapsed_ms.values()))
        return StageTimes(**elapsed_ms)
