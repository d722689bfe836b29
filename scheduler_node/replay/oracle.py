"""A baseline that receives the load schedule: for each load level, the best point within the allowed miss rate."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ldls_node.settings import Settings
from ldls_node.timing import FrameTiming
from scheduler_node.curve import STAGES, Point, sum_stage_times_ms
from scheduler_node.replay.load import LoadLevel
from scheduler_node.replay.results import ReplayedFrame

MAX_MISS_RATE = 0.02
MAX_PASSES = 4

PlayPass = Callable[[Mapping[LoadLevel, Settings]], list[ReplayedFrame]]
"""Plays the log once, with fixed settings for each load level."""


def play_oracle(
    play_pass: PlayPass, previous_frames: Sequence[ReplayedFrame], points: Sequence[Point], target_ms: float
) -> list[ReplayedFrame]:
    """Select a point for each level from `previous_frames`, and play. `points` increase in latency and accuracy.

    A pass that exceeds `MAX_MISS_RATE` is repeated, with faster points for the levels that exceeded it.
    """
    point_indices = select_offline_optimum(previous_frames, points, target_ms)
    for _ in range(MAX_PASSES):
        frames = play_pass({level: points[index].settings for level, index in point_indices.items()})
        if _meets_target(frames, target_ms):
            break
        revised_indices = select_offline_optimum(frames, points, target_ms)
        faster_indices = {
            level: min(index - 1, revised_indices[level])
            for level, index in point_indices.items()
            if index > 0 and not _meets_target([frame for frame in frames if frame.load == level], target_ms)
        }
        if not faster_indices:
            break
        point_indices |= faster_indices
    return frames


def select_offline_optimum(
    frames: Sequence[ReplayedFrame], points: Sequence[Point], target_ms: float
) -> dict[LoadLevel, int]:
    """For each level, return the index of the last point at which its frames would have met `target_ms`, or 0."""
    point_indices = {}
    for level in dict.fromkeys(frame.load for frame in frames):
        timings = [frame.timing for frame in frames if frame.load == level and frame.timing]
        point_indices[level] = _select_point(timings, points, target_ms)
    return point_indices


def _select_point(timings: Sequence[FrameTiming], points: Sequence[Point], target_ms: float) -> int:
    """Scale each frame's latency to every point.

    A frame's typical time is proportional to the work. Its delay beyond that grows only with the square root.
    Otherwise one stall in a fast frame would exclude every slower point, and lower the baseline's accuracy.
    """
    index_by_settings = {point.settings: index for index, point in enumerate(points)}
    timings = [timing for timing in timings if timing.points_in_view and timing.settings in index_by_settings]
    if not timings:
        return 0
    stages, curve_ms = _get_comparable_times_ms(timings, points)
    # Frames are rows and points are columns.
    observed_ms = np.array([[sum_stage_times_ms(timing.stages, stages)] for timing in timings])
    overhead_ms = np.array([[timing.latency_ms] for timing in timings]) - observed_ms
    expected_ms = np.array([[curve_ms[index_by_settings[timing.settings]]] for timing in timings])
    slowdown = np.median(observed_ms / expected_ms)
    work_ratio = np.array(curve_ms) / expected_ms
    delay_ms = (observed_ms - slowdown * expected_ms) * np.minimum(work_ratio, np.sqrt(work_ratio))
    is_late = slowdown * np.array(curve_ms) + delay_ms + overhead_ms > target_ms
    is_feasible = is_late.mean(axis=0) <= MAX_MISS_RATE
    return int(np.flatnonzero(is_feasible).max(initial=0))


def _get_comparable_times_ms(timings: Sequence[FrameTiming], points: Sequence[Point]) -> tuple[list[str], list[float]]:
    """Return the stages that both the frames and the curve include, and each point's time in those stages.

    They differ if the curve predates a stage, or if the node skipped one whose output had no subscriber.
    """
    stages = []
    for name in STAGES:
        was_executed = any(sum_stage_times_ms(timing.stages, [name]) for timing in timings)
        is_on_curve = all(point.stage_fractions.get(name) for point in points)
        if was_executed and is_on_curve:
            stages.append(name)
    if not stages:
        return list(STAGES), [point.latency_ms for point in points]
    stage_times_ms = [point.compute_stage_times_ms() for point in points]
    return stages, [sum(times_ms[name] for name in stages) for times_ms in stage_times_ms]


def _meets_target(frames: Sequence[ReplayedFrame], target_ms: float) -> bool:
    late_count = sum(frame.misses_target(target_ms) for frame in frames)
    return late_count <= MAX_MISS_RATE * len(frames)
