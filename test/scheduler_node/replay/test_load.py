import subprocess
import sys
import time

import psutil
import pytest

from scheduler_node.replay.load import LoadLevel, build_load_schedule, start_load_generator
from ugvseg.errors import UgvsegError

PARENT_SCRIPT = """
from scheduler_node.replay.load import LoadLevel, start_load_generator

with start_load_generator([LoadLevel(cpu=1)]) as generator:
    generator.set_level(LoadLevel(cpu=1))
    print(flush=True)
    input()
"""


def wait_for_status(process, expected_status):
    """A process that no longer exists is treated as a zombie."""
    deadline_s = time.monotonic() + 60
    while True:
        try:
            status = process.status()
        except psutil.NoSuchProcess:
            status = psutil.STATUS_ZOMBIE
        if status == expected_status:
            return
        assert time.monotonic() < deadline_s, f"the status is {status}, expected {expected_status}"
        time.sleep(0.02)


def test_cpu_and_gpu_loads_have_independent_steps():
    levels = build_load_schedule([0, 1, 0], [0, 2], 6)
    assert [(level.cpu, level.gpu) for level in levels] == [(0, 0), (0, 0), (1, 0), (1, 2), (0, 2), (0, 2)]


def test_load_process_follows_the_level():
    previous_children = set(psutil.Process().children())
    with start_load_generator([LoadLevel(cpu=1)]) as generator:
        (child,) = set(psutil.Process().children()) - previous_children
        wait_for_status(child, psutil.STATUS_SLEEPING)
        generator.set_level(LoadLevel(cpu=1))
        wait_for_status(child, psutil.STATUS_RUNNING)
        generator.set_level(LoadLevel())
        wait_for_status(child, psutil.STATUS_SLEEPING)
    assert not child.is_running()


def test_load_process_that_has_exited_is_reported():
    previous_children = set(psutil.Process().children())
    with start_load_generator([LoadLevel(cpu=1)]) as generator:
        (child,) = set(psutil.Process().children()) - previous_children
        child.kill()
        wait_for_status(child, psutil.STATUS_ZOMBIE)
        with pytest.raises(UgvsegError, match=f"load process {child.pid} exited"):
            generator.set_level(LoadLevel(cpu=1))


def test_load_processes_are_stopped_if_a_later_one_cannot_start(monkeypatch):
    processes = []
    start_process = subprocess.Popen

    def start_only_one_process(*args, **kwargs):
        if processes:
            raise BlockingIOError
        processes.append(start_process(*args, **kwargs))
        return processes[0]

    monkeypatch.setattr(subprocess, "Popen", start_only_one_process)
    with pytest.raises(BlockingIOError), start_load_generator([LoadLevel(cpu=2)]):
        pass
    assert processes[0].returncode is not None


def test_busy_load_process_exits_when_its_parent_is_killed():
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    wait_for_status(child, psutil.STATUS_ZOMBIE)
