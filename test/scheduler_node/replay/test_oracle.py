from dataclasses import astuple, replace

import numpy as np
import pytest
from support.curves import compute_cpu_times, create_curve

from ldls_node.result import StageTimes
from ldls_node.settings import MAX_SETTINGS
from ldls_node.timing import FrameTiming
from scheduler_node.replay.load import LoadLevel, build_load_schedule
from scheduler_node.replay.oracle import play_oracle, select_offline_optimum
from scheduler_node.replay.results import ReplayedFrame

POINTS = create_curve().points
LEVELS = build_load_schedule([0, 1], [], 200)
TARGET_MS = 50


def create_frame(level, settings, stage_times):
    return ReplayedFrame(0, level, FrameTiming(settings, stage_times, stage_times.total_ms, 0, 0, 1, 0))


def simulate_pass(settings_by_level, busy_slowdown):
    """Under load, one frame in ten has `busy_slowdown`. All other frames have the curve's times."""
    frames = []
    for index, level in enumerate(LEVELS):
        settings = settings_by_level[level]
        slowdown = busy_slowdown if level.cpu and index % 10 == 0 else 1
        stage_times_ms = np.multiply(astuple(compute_cpu_times(settings)), slowdown)
        frames.append(create_frame(level, settings, StageTimes(*stage_times_ms)))
    return frames


@pytest.mark.parametrize("later_slowdown", [2, 3])
def test_oracle_selects_the_best_point_within_the_target_even_if_the_slowdown_changes(later_slowdown):
    previous_frames = simulate_pass(dict.fromkeys(LEVELS, MAX_SETTINGS), busy_slowdown=2)
    frames = play_oracle(lambda settings: simulate_pass(settings, later_slowdown), previous_frames, POINTS, TARGET_MS)
    for frame, slowdown in (frames[0], 1), (frames[-1], later_slowdown):
        feasible_points = [point for point in POINTS if slowdown * point.latency_ms <= TARGET_MS]
        assert frame.timing.settings == feasible_points[-1].settings


@pytest.mark.parametrize(("profiled_terrain_ms", "reported_terrain_ms"), [(0, 10), (10, 0)])
def test_oracle_compares_only_stages_common_to_the_curve_and_the_frames(profiled_terrain_ms, reported_terrain_ms):
    settings = POINTS[0].settings
    frames = [create_frame(LoadLevel(), settings, replace(compute_cpu_times(settings), terrain_ms=reported_terrain_ms))]
    points = create_curve(terrain_ms=profiled_terrain_ms).points
    expected_index = sum(point.latency_ms + reported_terrain_ms <= TARGET_MS for point in POINTS) - 1
    assert select_offline_optimum(frames, points, TARGET_MS) == {LoadLevel(): expected_index}
