"""The timeouts and the table of the GPU checks."""

import os
import sys
import time

import psutil
import pytest
from gpu_checks import measurements, offline, steps
from gpu_checks.runner import Runner, Step, format_check_result, report_results

LONG_TIMEOUT_S = 60


def create_step(name, script, timeout_s=LONG_TIMEOUT_S, required=False):
    return Step(name, ["bash", "-c", script], timeout_s, required)


def run_groups(directory, *groups, deadline_s=float("inf")):
    return Runner(directory, directory, os.environ, deadline_s).run_groups(groups)


def get_statuses(results):
    return [result.status for result in results]


def test_a_timeout_kills_the_step_with_its_children_and_later_steps_run(tmp_path):
    blocked = create_step("blocked", "sleep 600 & echo $!; wait", timeout_s=1)
    results = run_groups(tmp_path, [blocked, create_step("concurrent", "true")], [create_step("later", "true")])
    assert get_statuses(results) == ["TIMEOUT", "pass", "pass"]
    children = [process for process in psutil.process_iter() if process.pid == int(results[0].output)]
    _, running_processes = psutil.wait_procs(children, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in running_processes)


def test_the_steps_of_a_group_run_concurrently(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    results = run_groups(tmp_path, [create_step("reader", "cat pipe"), create_step("writer", "echo hello >pipe")])
    assert results[0].output == "hello\n"


def test_no_step_runs_past_the_deadline(tmp_path):
    groups = [create_step("blocked", "sleep 600")], [create_step("later", "true")]
    assert get_statuses(run_groups(tmp_path, *groups, deadline_s=time.monotonic() + 1)) == ["TIMEOUT", "NOT RUN"]


def test_only_a_required_step_stops_the_later_ones(tmp_path):
    groups = (
        [create_step("optional", "false")],
        [create_step("required", "false", required=True)],
        [create_step("last", "true")],
    )
    results = run_groups(tmp_path, *groups)
    assert get_statuses(results) == ["FAIL", "FAIL", "NOT RUN"]
    assert report_results(results[2:], tmp_path) == 1


def test_the_report_has_each_check_result_and_the_cause_of_each_crash(tmp_path, capsys):
    passing = create_step("passing", f"echo detail; echo '{format_check_result('under 2 ms: 1.5 ms', True)}'")
    results = run_groups(tmp_path, [passing, Step("missing", ["no-such-program"], LONG_TIMEOUT_S)])
    assert report_results(results[:1], tmp_path) == 0
    capsys.readouterr()
    assert report_results(results, tmp_path) == 1
    details, table = capsys.readouterr().out.split("result ")
    assert "no-such-program" in details
    assert "pass: under 2 ms: 1.5 ms\nFAIL     missing" in table
    assert "detail" not in table
    assert "== passing\ndetail" in (tmp_path / "report.txt").read_text()


@pytest.mark.parametrize(("has_gpu", "expected_status"), [(True, "pass"), (False, "FAIL")])
def test_the_training_step_fails_if_torch_detects_no_gpu(tmp_path, has_gpu, expected_status):
    # The step's working directory is first on the module path, so these mocks replace the installed packages.
    (tmp_path / "torch.py").write_text(f"__version__ = '2.0'\nclass cuda:\n    is_available = lambda: {has_gpu}")
    (tmp_path / "pytest.py").write_text("print('the tests ran')")
    (step,) = [step for group in steps.list_check_groups(sys.executable) for step in group if step.name == "training"]
    (result,) = run_groups(tmp_path, [step])
    assert result.status == expected_status
    assert result.output == ("the tests ran\n" if has_gpu else "torch 2.0 detects no GPU\n")


def test_every_measurement_is_a_step_and_a_selection_keeps_the_required_steps(tmp_path):
    groups = offline.list_setup_groups("python", tmp_path) + steps.list_check_groups("python")
    assert set(measurements.MEASUREMENTS) <= {step.name for group in groups for step in group}
    selected = steps.select_steps(steps.list_check_groups("python"), ["memcheck"])
    assert [[step.name for step in group] for group in selected] == [["device"], ["memcheck"]]
