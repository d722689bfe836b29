"""The frames of a replay, and their summary statistics."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np

from ldls_node.timing import FrameTiming
from scheduler_node.curve import AccuracyMeasure
from scheduler_node.replay.load import LoadLevel

RECOVERY_WINDOW = 5
"""Recovery from a load step ends at the first of this many consecutive frames within the target."""
PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class ReplayedFrame:
    scan_index: int
    """The index in the log."""
    load: LoadLevel
    timing: FrameTiming | None
    """None if the scan was dropped."""

    def misses_target(self, target_ms: float) -> bool:
        return self.timing is None or self.timing.latency_ms > target_ms


@dataclass(frozen=True)
class ReplayRun:
    """One pass over the log under the planned load."""

    name: str
    target_ms: float
    frames: Sequence[ReplayedFrame]
    accuracy: float | None
    """Over the labelled frames, including late ones. None if no frame was labelled."""
    accuracy_measure: AccuracyMeasure

    @property
    def timings(self) -> list[FrameTiming]:
        return [frame.timing for frame in self.frames if frame.timing]

    @property
    def dropped_count(self) -> int:
        return len(self.frames) - len(self.timings)

    @property
    def late_count(self) -> int:
        return sum(timing.latency_ms > self.target_ms for timing in self.timings)

    @property
    def unlabelled_count(self) -> int:
        """Frames that were published without an image. They skip most of the work, which biases the latency low."""
        return sum(timing.points_in_view == 0 for timing in self.timings)

    @property
    def switch_count(self) -> int:
        return sum(before.settings != after.settings for before, after in pairwise(self.timings))

    @property
    def latency_percentiles_ms(self) -> dict[str, float]:
        """Empty if every scan was dropped."""
        latencies_ms = [timing.latency_ms for timing in self.timings]
        if not latencies_ms:
            return {}
        return {f"p{percentile}": float(np.percentile(latencies_ms, percentile)) for percentile in PERCENTILES}

    @property
    def recovery_frames(self) -> list[int]:
        """For each load step, the number of frames until the target is met again."""
        misses = [frame.misses_target(self.target_ms) for frame in self.frames]
        frame_counts = []
        for step_index, (before, after) in enumerate(pairwise(self.frames), start=1):
            if before.load != after.load:
                index = step_index
                while any(misses[index : index + RECOVERY_WINDOW]):
                    index += 1
                frame_counts.append(index - step_index)
        return frame_counts

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "target_latency_ms": self.target_ms,
            "latency_ms": self.latency_percentiles_ms,
            "late": self.late_count,
            "dropped": self.dropped_count,
            "unlabelled": self.unlabelled_count,
            "switches": self.switch_count,
            "recovery_frames": self.recovery_frames,
            "accuracy": self.accuracy,
            "accuracy_measure": self.accuracy_measure,
            "frames": [
                {
                    "index": index,
                    "latency_ms": frame.timing.latency_ms,
                    "settings": asdict(frame.timing.settings),
                    "load": {"cpu": frame.load.cpu, "gpu": frame.load.gpu},
                }
                for index, frame in enumerate(self.frames)
                if frame.timing
            ],
        }


def build_summary_table(runs: Sequence[ReplayRun]) -> tuple[list[str], list[list[str]]]:
    """Return the header, and a row for each run."""
    header = ["run", "p50 ms", "p95 ms", "p99 ms", "late", "dropped", "switches", "recovery", "accuracy"]
    return header, [_format_summary_row(run) for run in runs]


def _format_summary_row(run: ReplayRun) -> list[str]:
    latencies = [f"{latency_ms:.1f}" for latency_ms in run.latency_percentiles_ms.values()]
    if not latencies:
        latencies = ["-"] * len(PERCENTILES)
    counts = (run.late_count, run.dropped_count, run.switch_count, max(run.recovery_frames, default="-"))
    accuracy = "-" if run.accuracy is None else f"{run.accuracy:.1f}"
    return [run.name, *latencies, *map(str, counts), accuracy]
