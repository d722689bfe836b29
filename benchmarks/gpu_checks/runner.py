"""Running commands under timeouts, and summarising their results in one table."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

POLL_INTERVAL_S = 0.05
LOG_TAIL_LINE_COUNT = 8
MAX_LINE_LENGTH = 200
PASS = "pass"
FAIL = "FAIL"
TIMEOUT = "TIMEOUT"
NOT_RUN = "NOT RUN"
CHECK_RESULT_PATTERN = re.compile(rf"^check: ({PASS}|{FAIL}) (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    timeout_s: float
    required: bool = False
    """Whether later groups of steps depend on this one."""


@dataclass(frozen=True)
class StepResult:
    step: Step
    status: str
    duration_s: float = 0.0
    output: str = ""


def format_check_result(description: str, passed: bool) -> str:
    """The line that a step prints to add a row to the table."""
    return f"check: {PASS if passed else FAIL} {description}"


@dataclass(frozen=True)
class Runner:
    working_directory: Path
    log_directory: Path
    environment: Mapping[str, str]
    deadline_s: float = float("inf")
    """On the clock of `time.monotonic`. No step runs past it."""

    def run_groups(self, groups: Sequence[Sequence[Step]]) -> list[StepResult]:
        """Run the groups in order, and the steps of one group concurrently."""
        self.log_directory.mkdir(parents=True, exist_ok=True)
        results: list[StepResult] = []
        for group in groups:
            is_blocked = any(result.step.required and result.status != PASS for result in results)
            if is_blocked or time.monotonic() >= self.deadline_s:
                results += [StepResult(step, NOT_RUN) for step in group]
            else:
                print("Running", ", ".join(step.name for step in group), flush=True)
                results += self._run_group(group)
        return results

    def _run_group(self, group: Sequence[Step]) -> list[StepResult]:
        start_s = time.monotonic()
        results: dict[str, StepResult] = {}
        with ExitStack() as cleanup:
            processes = [self._start_process(step, cleanup) for step in group]
            while len(results) < len(group):
                time.sleep(POLL_INTERVAL_S)
                for step, process in zip(group, processes, strict=True):
                    has_timed_out = time.monotonic() >= min(start_s + step.timeout_s, self.deadline_s)
                    is_running = process.poll() is None and not has_timed_out
                    if step.name in results or is_running:
                        continue
                    status = {None: TIMEOUT, 0: PASS}.get(process.returncode, FAIL)
                    _kill_process_group(process)
                    output = self._get_log_path(step).read_text(errors="replace")
                    results[step.name] = StepResult(step, status, time.monotonic() - start_s, output)
        return [results[step.name] for step in group]

    def _start_process(self, step: Step, cleanup: ExitStack) -> "subprocess.Popen[bytes]":
        with self._get_log_path(step).open("wb") as log:
            # Through `env`, a missing program is an exit status and a line in the log, like any other failure.
            process = subprocess.Popen(
                ["env", *step.command],
                cwd=self.working_directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        cleanup.callback(_kill_process_group, process)
        return process

    def _get_log_path(self, step: Step) -> Path:
        return self.log_directory / f"{step.name}.log"


def _kill_process_group(process: "subprocess.Popen[bytes]") -> None:
    """Does not wait, since a process that is blocked in the GPU driver may never exit."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def format_report(results: Sequence[StepResult]) -> str:
    """The last lines of each step that failed without printing a failed check result, followed by the table."""
    details = []
    table = [f"{'result':8} {'step':12} {'s':>4}"]
    for result in results:
        check_results = CHECK_RESULT_PATTERN.findall(result.output)
        table.append(f"{result.status:8} {result.step.name:12} {result.duration_s:4.0f}")
        table += [f"{'':8} {status}: {description}" for status, description in check_results]
        is_explained = result.status == FAIL and any(status == FAIL for status, _ in check_results)
        if result.status in (FAIL, TIMEOUT) and not is_explained:
            tail = result.output.splitlines()[-LOG_TAIL_LINE_COUNT:]
            details += ["", f"The end of {result.step.name}.log:", *(f"  {line[:MAX_LINE_LENGTH]}" for line in tail)]
    return "\n".join([*details, "", *table])


def report_results(results: Sequence[StepResult], log_directory: Path) -> int:
    """Print the report, write it and every step's output to `report.txt`, and return the exit status."""
    report = format_report(results)
    outputs = [f"\n== {result.step.name}\n{result.output}" for result in results]
    (log_directory / "report.txt").write_text("\n".join([report, *outputs]))
    print(report)
    print(f"\nThe full output is in {log_directory / 'report.txt'}")
    return int(any(result.status != PASS for result in results))
