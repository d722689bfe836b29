import os
import subprocess
import sys


def test_sigkill_at_any_write_loses_no_labels_and_leaves_the_project_usable(tmp_path):
    """This runs in a subprocess, because forking the multithreaded test runner is unsafe."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "support.crash_injection", tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=600)
    assert result.returncode == 0, result.stderr
    export_run_count, import_run_count = map(int, result.stdout.split())
    assert export_run_count > 10
    assert import_run_count > 10
