"""Aggregates faults, input statistics and frame timings into the node's status on `/diagnostics`."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ldls_node.timing import FrameTiming
from ugvseg.errors import UgvsegError
from ugvseg.ros.status import ERROR, OK, WARN, InputState, Status

logger = logging.getLogger(__name__)

WINDOW_S = 3.0
"""The window of rates and latencies, the lifetime of a fault, and the timeout of the inputs and the scheduler."""
LOG_THROTTLE_S = 30.0
MAX_DROPPED_FRACTION = 0.1
MAX_MESSAGE_LENGTH = 600


def format_error(error: Exception) -> str:
    """Format an error for a status message. An unexpected error includes its type."""
    return str(error) if isinstance(error, UgvsegError) else repr(error)


@dataclass(frozen=True)
class _Fault:
    time_s: float
    level: int
    message: str


@dataclass(frozen=True)
class _FrameRecord:
    time_s: float
    timing: FrameTiming
    values: Mapping[str, object]


@dataclass(frozen=True)
class _CounterSnapshot:
    time_s: float
    dropped_count: int
    inputs: Sequence[InputState]


class HealthMonitor:
    """Collects faults and frames from any thread. Logs each source's faults at most once per `LOG_THROTTLE_S`."""

    def __init__(self, message_loss_hint: str = "", get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._message_loss_hint = message_loss_hint
        self._get_time_s = get_time_s
        self._lock = threading.RLock()
        self._faults_by_source: dict[str, _Fault] = {}
        self._log_times_s: dict[str, float] = {}
        self._frames: deque[_FrameRecord] = deque(maxlen=1000)
        self._snapshots: deque[_CounterSnapshot] = deque()
        self._scheduler_target_ms: str | None = None
        self._scheduler_time_s = 0.0

    def report_fault(self, source: str, level: int, message: str) -> None:
        """Include `message` in the status for `WINDOW_S`, replacing any earlier fault of the same `source`."""
        now_s = self._get_time_s()
        message = " ".join(message.split())[:MAX_MESSAGE_LENGTH]
        with self._lock:
            self._faults_by_source[source] = _Fault(now_s, level, message)
            if now_s - self._log_times_s.get(source, -LOG_THROTTLE_S) >= LOG_THROTTLE_S:
                self._log_times_s[source] = now_s
                logger.log(logging.ERROR if level == ERROR else logging.WARNING, "%s", message)

    def record_frame(self, timing: FrameTiming, **values: object) -> None:
        """The status includes the `values` of the latest frame unchanged."""
        with self._lock:
            self._frames.append(_FrameRecord(self._get_time_s(), timing, values))

    def reset_input_counts(self) -> None:
        """Call this after subscribing again, since the counts of a new subscription start at zero."""
        with self._lock:
            self._snapshots.clear()

    def record_scheduler_target(self, target_latency_ms: str) -> None:
        with self._lock:
            self._scheduler_target_ms = target_latency_ms
            self._scheduler_time_s = self._get_time_s()

    def compute_status(self, inputs: Sequence[InputState], dropped_count: int) -> Status:
        """Compute the status; call this about once a second. The first of `inputs` is the scan topic."""
        window_end = _CounterSnapshot(self._get_time_s(), dropped_count, inputs)
        now_s = window_end.time_s
        with self._lock:
            self._snapshots.append(window_end)
            while len(self._snapshots) > 2 and now_s - self._snapshots[1].time_s >= WINDOW_S:
                self._snapshots.popleft()
            window_start = self._snapshots[0]
            values = self._evaluate_inputs(window_start, window_end)
            values |= self._evaluate_frames(window_start, window_end)
            values |= self._evaluate_scheduler(now_s)
            active_faults = [fault for fault in self._faults_by_source.values() if now_s - fault.time_s < WINDOW_S]
        if not active_faults:
            return Status(OK, "running", values)
        active_faults.sort(key=lambda fault: fault.level, reverse=True)
        return Status(active_faults[0].level, "; ".join(fault.message for fault in active_faults), values)

    # Each _evaluate method records the faults that it detects, and returns its diagnostic values.

    def _evaluate_inputs(self, start: _CounterSnapshot, end: _CounterSnapshot) -> dict[str, object]:
        values: dict[str, object] = {}
        for index, (start_state, state) in enumerate(zip(start.inputs, end.inputs, strict=True)):
            topic = state.topic
            values[f"{topic} rate_hz"] = _compute_rate_hz(state.received_count - start_state.received_count, start, end)
            values[f"{topic} lost"] = state.lost_count
            self._check_connection(state, ERROR if index == 0 else WARN)
            lost_count = state.lost_count - start_state.lost_count
            if lost_count:
                message = f"{lost_count} messages on {topic} were lost in transport: {self._message_loss_hint}"
                self.report_fault(f"{topic} lost", WARN, message)
        return values

    def _check_connection(self, state: InputState, level: int) -> None:
        topic = state.topic
        has_timed_out = state.idle_s > WINDOW_S
        if state.incompatibility:
            self.report_fault(f"{topic} incompatible", level, f"{topic}: {state.incompatibility}")
        elif has_timed_out and not state.publisher_count:
            self.report_fault(
                f"{topic} unpublished", level, f"{topic} has no publisher; `ugvseg check` lists the topics"
            )
        elif has_timed_out:
            self.report_fault(f"{topic} timeout", level, f"no message received on {topic} for {state.idle_s:.0f} s")

    def _evaluate_frames(self, start: _CounterSnapshot, end: _CounterSnapshot) -> dict[str, object]:
        frames = [frame for frame in self._frames if frame.time_s > start.time_s]
        dropped_count = end.dropped_count - start.dropped_count
        scan_count = dropped_count + len(frames)
        if dropped_count > MAX_DROPPED_FRACTION * scan_count:
            message = f"dropped {dropped_count} of {scan_count} scans; lower target_latency_ms, or the settings"
            self.report_fault("dropped", WARN, message)
        values: dict[str, object] = {
            "result_rate_hz": _compute_rate_hz(len(frames), start, end),
            "dropped": end.dropped_count,
        }
        if frames:
            p50_ms, p95_ms = np.percentile([frame.timing.latency_ms for frame in frames], [50, 95]).round(1)
            values |= {"latency_p50_ms": p50_ms, "latency_p95_ms": p95_ms, "age_ms": round(frames[-1].timing.age_ms)}
            values |= frames[-1].values
        return values

    def _evaluate_scheduler(self, now_s: float) -> dict[str, object]:
        if self._scheduler_target_ms is None:
            return {"target_latency_ms": "none"}
        idle_s = now_s - self._scheduler_time_s
        if idle_s > WINDOW_S:
            message = f"no status from the scheduler for {idle_s:.0f} s; its last settings remain in effect"
            self.report_fault("scheduler", WARN, message)
        return {"target_latency_ms": self._scheduler_target_ms}


def _compute_rate_hz(count: int, start: _CounterSnapshot, end: _CounterSnapshot) -> float:
    return round(count / max(end.time_s - start.time_s, 1e-3), 1)
