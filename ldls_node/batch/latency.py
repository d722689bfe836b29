"""Measuring the latency of frames and of their stages."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from ldls_node.result import StageTimes
from ugvseg.errors import UgvsegError
from ugvseg.frame import Frame
from ugvseg.logs import Log
from ugvseg.progress import Progress, ignore_progress

MAX_PRELOADED_FRAMES = 20
WARM_UP_FRAME_COUNT = 2
"""The second frame is the first that reads the surround label cache."""


@dataclass(frozen=True)
class Percentiles:
    p50: float
    p95: float

    @classmethod
    def from_samples(cls, times_ms: Sequence[float]) -> "Percentiles":
        return cls(*np.percentile(times_ms, (50, 95)).round(3).tolist())


@dataclass(frozen=True)
class Latency:
    """The time from input arrays in host memory to results in host memory."""

    frames: int
    latency_ms: Percentiles
    stages_ms: dict[str, Percentiles]
    """By the name of the `StageTimes` field, without `_ms`."""

    @classmethod
    def from_stage_times(cls, frame_times: Sequence[StageTimes]) -> "Latency":
        rows = [asdict(times) for times in frame_times]
        stages_ms = {
            name.removesuffix("_ms"): Percentiles.from_samples([row[name] for row in rows]) for name in rows[0]
        }
        return cls(len(frame_times), Percentiles.from_samples([times.total_ms for times in frame_times]), stages_ms)


def preload_frames(log: Log, frame_count: int) -> list[Frame]:
    """Decode up to MAX_PRELOADED_FRAMES of the log's first frames, so that decoding does not affect the timing."""
    frames = list(log.frames(0, min(frame_count, MAX_PRELOADED_FRAMES)))
    if not frames:
        raise UgvsegError(f"{log.path} has no scans to time")
    return frames


def measure_latency(
    frames: Sequence[Frame],
    time_frame: Callable[[Frame], StageTimes],
    frame_count: int,
    progress: Progress = ignore_progress,
) -> Latency:
    """Warm up, and then time `frame_count` frames, cycling through `frames`."""
    for frame in frames[:WARM_UP_FRAME_COUNT]:
        time_frame(frame)
    return Latency.from_stage_times(
        [time_frame(frames[index % len(frames)]) for index in progress(range(frame_count), "Timing")]
    )
