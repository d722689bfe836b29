r"""A GPU emulator on the host: the parts of PyCUDA and cuda-bindings that the real `Device` calls.

The kernels are the real source, compiled by g++. As on a GPU, operations are deferred until the host synchronizes,
only events order different streams, new memory is not zeroed, and a capture forbids allocation and synchronization.
It does not model speed or NVIDIA's driver.

To run the kernels under AddressSanitizer and UBSan:

    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
        pytest -s test/ldls_node/backends/cuda/test_kernels.py test/ldls_node/backends/cuda/test_backend.py
"""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
import time
from collections import deque, namedtuple
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ldls_node.backends.cuda.device import Device, list_kernel_names
from ugvseg.files import get_cache_directory

SOURCE_DIRECTORY = Path(__file__).parent
SANITIZER_FLAGS = (
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
)
TRAFFIC_COUNTING_FLAGS = ("-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0")
DEFAULT_FLAGS = SANITIZER_FLAGS if "libasan" in os.environ.get("LD_PRELOAD", "") else ()
Result = IntEnum("Result", {"CUDA_SUCCESS": 0, "CUDA_ERROR_ILLEGAL_ADDRESS": 700})
LaunchRecord = namedtuple("LaunchRecord", "kernel bytes_read bytes_written warp_operations")
"""Bytes are counted only with TRAFFIC_COUNTING_FLAGS."""
StreamPosition = namedtuple("StreamPosition", "stream operation_count")


class DriverError(Exception):
    pass


def build_library(source, flags=()):
    """Compile the kernels to a shared library, unless it is cached, and return its path."""
    exports = "".join(f"EXPORT_KERNEL({name})\n" for name in list_kernel_names(source))
    program = f'#include "shim.h"\n{source}\n{exports}'
    key = repr((program, flags, [(SOURCE_DIRECTORY / name).read_text() for name in ("shim.h", "threads.cpp")]))
    library_path = get_cache_directory() / f"host-kernels-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    if library_path.exists():
        return library_path
    compiler = ["g++", "-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-fcf-protection=none"]
    compiler += ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", f"-I{SOURCE_DIRECTORY}"]
    compiler += ["-mfma"] if platform.machine() == "x86_64" else []
    scheduler_flags = ["-DCOUNT_TRAFFIC"] if flags == TRAFFIC_COUNTING_FLAGS else []
    linker_flags = flags if flags == SANITIZER_FLAGS else ()
    with tempfile.TemporaryDirectory(dir=library_path.parent) as build_directory:
        Path(build_directory, "kernels.cpp").write_text(program)
        for arguments in (
            [*flags, "-c", "kernels.cpp"],
            [*scheduler_flags, "-c", str(SOURCE_DIRECTORY / "threads.cpp")],
            [*linker_flags, "-shared", "kernels.o", "threads.o", "-o", "kernels.so"],
        ):
            subprocess.run(compiler + arguments, cwd=build_directory, check=True)
        Path(build_directory, "kernels.so").replace(library_path)
    return library_path


def view_memory(address, shape, dtype=np.float32):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class Allocation:
    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)  # NaN as a float, and -1 as an integer.

    def __int__(self):
        return self.bytes.ctypes.data


class Stream:
    def __init__(self, gpu):
        self.gpu = gpu
        self.queue = deque()
        self.captured_operations = None
        self.enqueued_count = 0
        self.completed_count = 0
        self.handle = len(gpu.streams) + 1
        gpu.streams[self.handle] = self

    @property
    def is_capturing(self):
        return self.captured_operations is not None

    def add_operation(self, operation, dependency=None):
        """`dependency` is a `StreamPosition` that must be reached before `operation` runs."""
        self.gpu.check_context()
        if self.is_capturing:
            assert dependency is None
            self.captured_operations.append(operation)
            return
        self.queue.append((operation, dependency))
        self.enqueued_count += 1

    def run_until(self, operation_count):
        while self.completed_count < operation_count:
            operation, dependency = self.queue.popleft()
            if dependency:
                dependency.stream.run_until(dependency.operation_count)
            self.completed_count += 1
            operation()

    def wait_for_event(self, event):
        self.add_operation(lambda: None, event.position)

    def synchronize(self):
        self.gpu.wait_for_position(StreamPosition(self, self.enqueued_count))


class Event:
    def __init__(self, gpu, has_timing):
        self.gpu = gpu
        self.has_timing = has_timing
        self.position = None
        self.completion_time_s = None

    def record(self, stream):
        assert not stream.is_capturing
        self.completion_time_s = None
        stream.add_operation(lambda: setattr(self, "completion_time_s", time.perf_counter()))
        self.position = StreamPosition(stream, stream.enqueued_count)

    def synchronize(self):
        self.gpu.wait_for_position(self.position)

    def time_since(self, start):
        assert self.has_timing
        assert start.has_timing
        return 1000 * (self.completion_time_s - start.completion_time_s)


class Kernel:
    def __init__(self, gpu, library, name):
        self.gpu = gpu
        self.library = library
        self.name = name
        self.entry_point = getattr(library, f"launch_{name}")
        self.entry_point.restype = ctypes.c_char_p
        library.pop_warp_operation_count.restype = ctypes.c_size_t

    def prepare(self, formats):
        self.formats = formats
        return self

    def prepared_async_call(self, grid, block, stream, arguments):
        assert self.formats == [f"{len(arguments)}s"]
        stream.add_operation(lambda: self.run_grid(arguments, grid[0], block[0]))

    def run_grid(self, arguments, block_count, thread_count):
        gpu = self.gpu
        if self.name == gpu.skipped_kernel:
            return
        if self.name == gpu.faulty_kernel:
            gpu.has_sticky_error = True
            gpu.check_context()
        seed = gpu.shuffle_seed + len(gpu.launches) if gpu.shuffle_seed else 0
        error = self.entry_point(arguments, ctypes.c_size_t(len(arguments)), block_count, thread_count, seed)
        assert not error, f"{self.name}: {error}"
        byte_counts = (ctypes.c_size_t * 2)()
        if gpu.compiler_flags == TRAFFIC_COUNTING_FLAGS:
            self.library.pop_traffic_counts(byte_counts)
        gpu.launches.append(LaunchRecord(self.name, *byte_counts, self.library.pop_warp_operation_count()))


class HostGpu:
    """Emulates `pycuda.driver` with its device and context, and `cuda.bindings.driver`.

    A non-zero `shuffle_seed` randomises the thread order, and makes a synchronization run all streams, last first.
    """

    Error = DriverError
    event_flags = SimpleNamespace(BLOCKING_SYNC=1, DISABLE_TIMING=2)
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=1)
    integrated = 1

    def __init__(self, multiprocessor_count=1, shuffle_seed=0, compiler_flags=DEFAULT_FLAGS):
        self.multiprocessor_count = multiprocessor_count
        self.shuffle_seed = shuffle_seed
        self.compiler_flags = compiler_flags
        self.streams = {}
        self.context_stack_depth = 0
        self.context_reference_count = 0
        self.launches = []
        self.copies = []
        self.allocation_count = 0
        self.capture_count = 0
        self.graph_launch_count = 0
        self.graph_count = 0
        self.faulty_kernel = None
        self.skipped_kernel = None
        self.has_sticky_error = False
        """Cleared when the last reference to the context is released, unless `is_error_permanent`."""
        self.is_error_permanent = False
        self.Device = lambda index: self
        self.Stream = lambda flags: Stream(self)
        self.Event = lambda flags=0: Event(self, not flags & self.event_flags.DISABLE_TIMING)

    def open_device(self):
        return Device(self, self, lambda source, *_: bytes(build_library(source, self.compiler_flags)))

    def check_context(self, is_blocking_call=False):
        assert self.context_stack_depth, "no context is current"
        if is_blocking_call:
            assert not any(stream.is_capturing for stream in self.streams.values())
        if self.has_sticky_error:
            for stream in self.streams.values():
                stream.queue.clear()
                stream.completed_count = stream.enqueued_count
            raise DriverError("an illegal memory access was encountered")

    def wait_for_position(self, position):
        self.check_context(is_blocking_call=True)
        if self.shuffle_seed:
            for stream in reversed(self.streams.values()):
                stream.run_until(stream.enqueued_count)
        position.stream.run_until(position.operation_count)

    def init(self):
        pass

    def name(self):
        return "host emulator"

    def compute_capability(self):
        return 8, 7

    def get_driver_version(self):
        return 12060

    def retain_primary_context(self):
        self.context_reference_count += 1
        return self

    def push(self):
        self.context_stack_depth += 1

    def pop(self):
        self.context_stack_depth -= 1

    def detach(self):
        self.context_reference_count -= 1
        self.context_stack_depth += 1  # PyCUDA leaves the context pushed.
        self.has_sticky_error &= self.is_error_permanent or self.context_reference_count > 0

    def module_from_buffer(self, path):
        self.check_context(is_blocking_call=True)
        library = ctypes.CDLL(path.decode())
        return SimpleNamespace(get_function=lambda name: Kernel(self, library, name))

    def mem_alloc(self, size):
        self.check_context(is_blocking_call=True)
        assert size > 0
        self.allocation_count += 1
        return Allocation(size)

    def pagelocked_empty(self, size, dtype):
        return self.mem_alloc(size).bytes.view(dtype)

    def memcpy_htod(self, address, array):
        self.check_context(is_blocking_call=True)
        view_memory(address, array.shape, array.dtype)[:] = array

    def memcpy_dtoh(self, array, address):
        self.check_context(is_blocking_call=True)
        array[:] = view_memory(address, array.shape, array.dtype)

    def memcpy_htod_async(self, address, array, stream):
        self.copies.append(("upload", array.nbytes))
        stream.add_operation(lambda: self.memcpy_htod(address, array))

    def memcpy_dtoh_async(self, array, address, stream):
        self.copies.append(("download", array.nbytes))
        stream.add_operation(lambda: self.memcpy_dtoh(array, address))

    def cuCtxPopCurrent(self):  # noqa: N802
        self.pop()
        return Result.CUDA_SUCCESS, self

    def cuStreamBeginCapture(self, handle, mode):  # noqa: N802
        self.streams[handle].captured_operations = []
        return (Result.CUDA_SUCCESS,)

    def cuStreamEndCapture(self, handle):  # noqa: N802
        graph = self.streams[handle].captured_operations
        self.streams[handle].captured_operations = None
        self.capture_count += 1
        return Result.CUDA_SUCCESS, graph

    def cuGraphInstantiate(self, graph, flags):  # noqa: N802
        self.graph_count += 1
        return Result.CUDA_SUCCESS, list(graph)

    def cuGraphLaunch(self, graph, handle):  # noqa: N802
        if self.has_sticky_error:
            return (Result.CUDA_ERROR_ILLEGAL_ADDRESS,)
        assert graph, "an empty or destroyed graph"
        self.graph_launch_count += 1
        for operation in graph:
            self.streams[handle].add_operation(operation)
        return (Result.CUDA_SUCCESS,)

    def cuGraphDestroy(self, graph):  # noqa: N802
        graph.clear()

    def cuGraphExecDestroy(self, graph):  # noqa: N802
        self.graph_count -= 1
        graph.clear()
