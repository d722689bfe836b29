"""Access to the GPU: PyCUDA on the primary context, which TensorRT and torch also use, and cuda-bindings for graphs."""

import ctypes
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, Protocol

from ldls_node.backends.cuda.compiler import build_cubin
from ldls_node.backends.cuda.layout import BLOCK_SIZE, ceil_divide
from ugvseg.errors import UgvsegError

CU_STREAM_NON_BLOCKING = 1
"""Other libraries' work on the default stream neither waits for such a stream nor invalidates a capture on it."""
BLOCKS_PER_MULTIPROCESSOR = 12
"""Twice the number of resident blocks on an Orin. Grid-stride loops process any further items."""
MAX_GRAPH_COUNT = 128


class GpuError(UgvsegError):
    """The GPU failed, so all device state is invalid. The input is not the cause."""


class NoGpuError(GpuError):
    """The NVIDIA driver or the Python packages for it are not installed."""


class Stream(Protocol):
    """The used subset of `pycuda.driver.Stream`."""

    handle: int

    def wait_for_event(self, event: "Event") -> None: ...
    def synchronize(self) -> None: ...


class Event(Protocol):
    """The used subset of `pycuda.driver.Event`."""

    def record(self, stream: Stream) -> object: ...
    def synchronize(self) -> object: ...
    def time_since(self, start: "Event") -> float: ...


class Kernel(Protocol):
    """A `pycuda.driver.Function`."""

    def prepare(self, argument_formats: list[str]) -> "Kernel": ...

    def prepared_async_call(
        self, grid: tuple[int, int], block: tuple[int, int, int], stream: Stream, arguments: bytes
    ) -> None: ...


class Device:
    """The first visible GPU. `driver` and `bindings` are the modules `pycuda.driver` and `cuda.bindings.driver`.

    Every method but `close` requires the context to be current.
    """

    def __init__(
        self, driver: ModuleType, bindings: ModuleType, build_code: Callable[[str, str, int], bytes] = build_cubin
    ) -> None:
        self.driver = driver
        self.bindings = bindings
        self._build_code = build_code
        try:
            driver.init()
            gpu = driver.Device(0)
            self.name: str = gpu.name()
            self.architecture = "sm_{}{}".format(*gpu.compute_capability())
            self.is_integrated = bool(gpu.integrated)
            self._multiprocessor_count = int(gpu.multiprocessor_count)
            self.identity = self.name, self.architecture, self._multiprocessor_count, driver.get_driver_version()
            self._context = gpu.retain_primary_context()
        except driver.Error as error:
            raise GpuError(f"no GPU can be used ({error})") from error
        self._kernels: dict[str, Kernel] = {}
        self.build_digest = ""
        """The SHA-256 of the loaded machine code."""

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        """Make the context current temporarily: PyCUDA aborts the process if a thread exits with a current context."""
        try:
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()
        except self.driver.Error as error:
            raise GpuError(f"the GPU failed: {error}") from error

    def load_kernels(self, source: str) -> None:
        """Load every kernel eagerly, so that none is loaded during a graph capture."""
        driver_major = self.driver.get_driver_version() // 1000
        code = self._build_code(source, self.architecture, driver_major)
        self._module = self.driver.module_from_buffer(code)
        self.build_digest = hashlib.sha256(code).hexdigest()
        self._kernels = {name: self._module.get_function(name) for name in list_kernel_names(source)}

    def create_stream(self) -> Stream:
        stream: Stream = self.driver.Stream(CU_STREAM_NON_BLOCKING)
        return stream

    def create_event(self, flags: int = 0) -> Event:
        event: Event = self.driver.Event(flags)
        return event

    def launch_kernel(self, stream: Stream, kernel: str, max_thread_count: int, *structs: ctypes.Structure) -> None:
        """`max_thread_count` is rounded up to whole blocks."""
        arguments = b"".join(map(bytes, structs))
        max_block_count = BLOCKS_PER_MULTIPROCESSOR * self._multiprocessor_count
        block_count = min(ceil_divide(max_thread_count, BLOCK_SIZE), max_block_count)
        function = self._kernels[kernel].prepare([f"{len(arguments)}s"])
        function.prepared_async_call((block_count, 1), (BLOCK_SIZE, 1, 1), stream, arguments)

    def close(self) -> None:
        """Release the context. If no other library retains it, that destroys it and clears any sticky error."""
        self._kernels = {}
        self._module = None
        context = self._context
        self._context = None
        if context:
            with suppress(self.driver.Error, RuntimeError):
                context.detach()
                self.bindings.cuCtxPopCurrent()  # PyCUDA pushes a primary context to release it, and never pops it.


class GraphCache:
    """CUDA graphs by key. Each is a sequence of launches that is captured once and then enqueued by one call."""

    def __init__(self, device: Device) -> None:
        self._bindings = device.bindings
        self._graphs: dict[Hashable, object] = {}

    def capture_graph(self, stream: Stream, key: Hashable, enqueue: Callable[[], None]) -> None:
        """Does nothing if `key` is cached, so `enqueue` must make the same launches on `stream` for the same `key`."""
        if key not in self._graphs:
            if len(self._graphs) >= MAX_GRAPH_COUNT:
                self.destroy_graphs()
            self._graphs[key] = self._instantiate_graph(stream, enqueue)

    def launch_graph(self, stream: Stream, key: Hashable, enqueue: Callable[[], None]) -> None:
        self.capture_graph(stream, key, enqueue)
        _unwrap_result(self._bindings.cuGraphLaunch(self._graphs[key], stream.handle))

    def destroy_graphs(self) -> None:
        """The driver frees a running graph only after it has completed."""
        while self._graphs:
            _, graph = self._graphs.popitem()
            self._bindings.cuGraphExecDestroy(graph)

    def _instantiate_graph(self, stream: Stream, enqueue: Callable[[], None]) -> object:
        mode = self._bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _unwrap_result(self._bindings.cuStreamBeginCapture(stream.handle, mode))
        try:
            enqueue()
        finally:
            capture_result = self._bindings.cuStreamEndCapture(stream.handle)
        graph = _unwrap_result(capture_result)
        try:
            return _unwrap_result(self._bindings.cuGraphInstantiate(graph, 0))
        finally:
            self._bindings.cuGraphDestroy(graph)


def open_device() -> Device:
    try:
        from cuda.bindings import driver as bindings
        from pycuda import driver
    except ImportError as error:
        raise NoGpuError(f"{error}; a GPU needs NVIDIA's driver and the `cuda` extra") from error
    return Device(driver, bindings)


def list_kernel_names(source: str) -> list[str]:
    return re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)


def _unwrap_result(result: tuple[Any, ...]) -> object:
    """A function of cuda-bindings returns a status, followed by its output if it has one."""
    status = result[0]
    if status:
        raise GpuError(f"the GPU failed: {status.name}")
    return result[-1]
