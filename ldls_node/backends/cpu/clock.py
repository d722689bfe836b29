"""Timing the stages of a frame on the host."""

import time
from collections import defaultdict

from ldls_node.result import StageTimes


class HostClock:
    def __init__(self) -> None:
        self._previous_s = time.perf_counter()
        self._elapsed_ms: defaultdict[str, float] = defaultdict(float)

    def record_stage(self, stage: str) -> None:
        now_s = time.perf_counter()
        self._elapsed_ms[stage] += 1000 * (now_s - self._previous_s)
        self._previous_s = now_s

    def get_times(self) -> StageTimes:
        return StageTimes(**self._elapsed_ms)
