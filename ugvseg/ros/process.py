"""A node in a subprocess, for replays, tests and benchmarks."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

STOP_TIMEOUT_S = 15
PARENT_DEATH_SIGNAL_PREFIX = ("setpriv", "--pdeathsig", "TERM")
"""A command with this prefix receives SIGTERM when the thread that started it exits, even through SIGKILL."""


class NodeProcess:
    """Runs `python -m MODULE` with ROS parameters and remappings until the `with` block ends."""

    def __init__(
        self,
        module: str,
        parameters: Mapping[str, object] | None = None,
        remappings: Mapping[str, str] | None = None,
        ros_args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        command = [*PARENT_DEATH_SIGNAL_PREFIX, sys.executable, "-m", module, "--ros-args", *ros_args]
        for name, value in (parameters or {}).items():
            command += ["-p", f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}"]
        for name, target in (remappings or {}).items():
            command += ["-r", f"{name}:={target}"]
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="ugvseg-")
        self._output_path = Path(self._temporary_directory.name) / "output"
        with self._output_path.open("wb") as output_file:
            self.process = subprocess.Popen(command, stdout=output_file, stderr=subprocess.STDOUT, env=env)

    @property
    def output(self) -> str:
        """The standard output and standard error so far."""
        return self._output_path.read_text(errors="replace")

    @property
    def is_closed(self) -> bool:
        return not self._output_path.exists()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop_process(self) -> int:
        """Send SIGINT, then SIGKILL after `STOP_TIMEOUT_S`, and return the exit status."""
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_process()
        self._temporary_directory.cleanup()
