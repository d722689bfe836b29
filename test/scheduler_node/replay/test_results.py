from ldls_node.result import StageTimes
from ldls_node.settings import MAX_SETTINGS, MIN_SETTINGS
from ldls_node.timing import FrameTiming
from scheduler_node.replay.load import LoadLevel
from scheduler_node.replay.results import ReplayedFrame, ReplayRun


def test_run_statistics_match_known_values():
    latencies_ms = [10, 10, 60, None, 10, 55, 10, 10, 10, 10, 10, 10]
    frame_settings = [MAX_SETTINGS] * 4 + [MIN_SETTINGS] * 8
    levels = [LoadLevel()] * 2 + [LoadLevel(cpu=1)] * 8 + [LoadLevel()] * 2
    frames = [
        ReplayedFrame(0, level, FrameTiming(settings, StageTimes(), latency_ms, 0, 0, 1, 0) if latency_ms else None)
        for latency_ms, settings, level in zip(latencies_ms, frame_settings, levels, strict=True)
    ]
    result = ReplayRun("scheduler", 50, frames, 80.0, "miou").to_json()
    assert result["late"] == 2
    assert result["dropped"] == 1
    assert result["switches"] == 1
    assert result["recovery_frames"] == [4, 0]
    assert result["latency_ms"]["p50"] == 10
    assert len(result["frames"]) == 11
