"""Processes that load the CPU or the GPU. Run as a module, this file is one such process.

Each reads commands from standard input: 1 for busy, 0 for idle. It exits at end of file, so it ends with its parent.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ugvseg.errors import UgvsegError

MAX_PROCESSES = 64
GPU_BUFFER_BYTES = 64 << 20
BUSY_COMMAND = b"1"
IDLE_COMMAND = b"0"


@dataclass(frozen=True, order=True)
class LoadLevel:
    """The numbers of busy load processes."""

    cpu: int = 0
    gpu: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.cpu <= MAX_PROCESSES and 0 <= self.gpu <= MAX_PROCESSES):
            raise UgvsegError(f"a load is from 0 to {MAX_PROCESSES} processes, not {self.cpu} CPU and {self.gpu} GPU")


def build_load_schedule(cpu_counts: Sequence[int], gpu_counts: Sequence[int], frame_count: int) -> list[LoadLevel]:
    """Return a level for each frame. The entries of each list apply in order, to equal numbers of frames."""

    def get_count(counts: Sequence[int], frame_index: int) -> int:
        return counts[frame_index * len(counts) // frame_count] if counts else 0

    return [LoadLevel(get_count(cpu_counts, index), get_count(gpu_counts, index)) for index in range(frame_count)]


class LoadGenerator:
    """Switches running load processes between busy and idle."""

    def __init__(
        self, cpu_processes: Sequence["subprocess.Popen[bytes]"], gpu_processes: Sequence["subprocess.Popen[bytes]"]
    ) -> None:
        self._cpu_processes = cpu_processes
        self._gpu_processes = gpu_processes
        self._level = LoadLevel()

    def set_level(self, level: LoadLevel) -> None:
        if level != self._level:
            _send_commands(self._cpu_processes, level.cpu)
            _send_commands(self._gpu_processes, level.gpu)
            self._level = level


@contextmanager
def start_load_generator(levels: Sequence[LoadLevel]) -> Iterator[LoadGenerator]:
    """Start enough idle processes for every level in advance, so that a load step has no start-up delay."""
    cpu_count = max(level.cpu for level in levels)
    gpu_count = max(level.gpu for level in levels)
    with ExitStack() as stack:
        cpu_processes = [stack.enter_context(_start_process("cpu")) for _ in range(cpu_count)]
        gpu_processes = [stack.enter_context(_start_process("gpu")) for _ in range(gpu_count)]
        for process in cpu_processes + gpu_processes:
            reply = process.stdout.readline() if process.stdout else b""
            if reply != b"ready\n":
                raise UgvsegError(f"cannot start the load: {reply.decode(errors='replace').strip()}")
        yield LoadGenerator(cpu_processes, gpu_processes)


@contextmanager
def _start_process(device: str) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", __name__, device]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()  # After a KeyboardInterrupt, Popen.__exit__ waits only briefly.


def _send_commands(processes: Sequence["subprocess.Popen[bytes]"], busy_count: int) -> None:
    for index, process in enumerate(processes):
        try:
            if process.stdin:
                process.stdin.write(BUSY_COMMAND if index < busy_count else IDLE_COMMAND)
        except BrokenPipeError as error:
            raise UgvsegError(f"load process {process.pid} exited during the replay; run the replay again") from error


def _run_cpu_workload() -> None:
    sum(range(50_000))


def _create_gpu_workload() -> Callable[[], None]:
    """Fill and copy buffers: memory bandwidth is a Jetson's bottleneck, and these operations need no compiler."""
    import pycuda.autoprimaryctx  # noqa: F401
    from pycuda import driver

    source = driver.mem_alloc(GPU_BUFFER_BYTES)
    destination = driver.mem_alloc(GPU_BUFFER_BYTES)

    def run_workload() -> None:
        driver.memset_d32(source, 1, GPU_BUFFER_BYTES // 4)
        driver.memcpy_dtod(destination, source, GPU_BUFFER_BYTES)
        driver.Context.synchronize()

    return run_workload


def _has_pending_input() -> bool:
    readable, _, _ = select.select([0], [], [], 0)
    return bool(readable)


def main(device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    try:
        run_workload = _create_gpu_workload() if device == "gpu" else _run_cpu_workload
    except Exception as error:  # PyCUDA may be missing, or raise one of its own exception types.
        print(f"a GPU load needs PyCUDA and a GPU ({error})")
        return
    print("ready", flush=True)
    while command := os.read(0, 1):
        while command == BUSY_COMMAND and not _has_pending_input():
            run_workload()


if __name__ == "__main__":
    main(sys.argv[1])
