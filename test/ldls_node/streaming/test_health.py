import pytest

from ldls_node.result import StageTimes
from ldls_node.settings import MAX_SETTINGS
from ldls_node.streaming.health import HealthMonitor
from ldls_node.timing import FrameTiming
from ugvseg.ros.status import ERROR, OK, WARN, InputState


class HealthHarness:
    """Drives the status computation with a simulated clock."""

    def __init__(self):
        self._now_s = 100.0
        self._received_count = 0
        self._dropped_count = 0
        self.health = HealthMonitor("increase the buffer", lambda: self._now_s)
        self.simulate_second(result_count=0)

    def simulate_second(self, result_count=10, dropped_count=0, publisher_count=1, lost_count=0, idle_s=0.0):
        """Advance the clock by 1 s, record frames with latencies of 0, 1, 2... ms, and return the status."""
        self._now_s += 1
        self._dropped_count += dropped_count
        self._received_count += result_count + dropped_count
        for latency_ms in range(result_count):
            timing = FrameTiming(MAX_SETTINGS, StageTimes(), latency_ms, 0, 50, 25, 0)
            self.health.record_frame(timing, share_in_view=0.25)
        input_state = InputState("/points", publisher_count, self._received_count, lost_count, idle_s)
        return self.health.compute_status([input_state], self._dropped_count)

    def simulate_seconds(self, second_count):
        """Simulate several seconds without faults, and return the last status."""
        return [self.simulate_second() for _ in range(second_count)][-1]


@pytest.fixture
def harness():
    return HealthHarness()


def test_a_node_without_faults_reports_its_statistics(harness):
    status = harness.simulate_seconds(10)
    assert (status.level, status.message) == (OK, "running")
    assert status.values["/points rate_hz"] == status.values["result_rate_hz"] == 10
    assert (status.values["latency_p50_ms"], status.values["latency_p95_ms"]) == (4.5, 9)
    assert status.values["share_in_view"] == 0.25


def test_faults_are_sorted_by_severity_and_expire_after_3_s(harness):
    harness.health.report_fault("first", WARN, "a warning")
    harness.health.report_fault("second", ERROR, "an error")
    status = harness.simulate_seconds(2)
    assert (status.level, status.message) == (ERROR, "an error; a warning")
    assert harness.simulate_second().level == OK


def test_a_persistent_fault_is_logged_every_30_s(harness, caplog):
    for elapsed_s in range(50):
        harness.health.report_fault("camera", WARN, f"no image for {elapsed_s} s")
        harness.simulate_second()
    assert caplog.messages == ["no image for 0 s", "no image for 30 s"]


@pytest.mark.parametrize(
    ("conditions", "expected_level", "expected_message"),
    [
        ({"result_count": 8, "dropped_count": 2}, WARN, "dropped 2 of 10 scans"),
        ({"result_count": 9, "dropped_count": 1}, OK, "running"),
        ({"lost_count": 2}, WARN, "2 messages on /points were lost in transport: increase the buffer"),
        ({"result_count": 0, "publisher_count": 0, "idle_s": 4}, ERROR, "/points has no publisher"),
        ({"result_count": 0, "idle_s": 4}, ERROR, "no message received on /points for 4 s"),
        ({"result_count": 0, "idle_s": 3}, OK, "running"),
    ],
)
def test_input_faults_are_reported_beyond_their_thresholds(harness, conditions, expected_level, expected_message):
    status = harness.simulate_second(**conditions)
    assert status.level == expected_level
    assert expected_message in status.message


def test_the_scheduler_times_out_only_after_its_first_status(harness):
    assert harness.simulate_seconds(5).level == OK
    harness.health.record_scheduler_target("40.0")
    status = harness.simulate_seconds(3)
    assert (status.level, status.values["target_latency_ms"]) == (OK, "40.0")
    assert "no status from the scheduler for 4 s" in harness.simulate_second().message
