"""Stopping a node whose threads are blocked."""

import signal
import subprocess
import sys

from support.ros import TIMEOUT_S

SCRIPT_TEMPLATE = """
import os, signal, threading, time
from ldls_node.streaming.worker import Worker
from ugvseg.ros import run

def block_after_sigint():
    time.sleep(0.5)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    threading.Event().wait()

def start_blocked_worker():
    Worker(block_after_sigint, None, None, None, None)

def ignore_sigterm():
    run.SHUTDOWN_TIMEOUT_S = 1
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        threading.Event().wait()

os._exit(run.run_node("under_test", {factory_name}))
"""


def run_node_script(factory_name):
    """Run the script with its function `factory_name` as the node factory, and return the exit status."""
    script = SCRIPT_TEMPLATE.format(factory_name=factory_name)
    return subprocess.run([sys.executable, "-c", script], timeout=TIMEOUT_S).returncode


def test_sigint_delivered_to_the_worker_thread_ends_a_blocked_start():
    assert run_node_script("start_blocked_worker") == 0


def test_a_node_that_ignores_the_stop_signal_is_terminated():
    assert run_node_script("ignore_sigterm") == -signal.SIGALRM


def test_sigint_during_the_imports_exits_without_output(tmp_path):
    (tmp_path / "slow.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\nraise SystemExit(3)")
    script = (
        f"import sys; sys.path.append({str(tmp_path)!r}); from ugvseg.ros.entry import run_module; run_module('slow')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=TIMEOUT_S)
    assert (result.returncode, result.stderr) == (0, b"")
