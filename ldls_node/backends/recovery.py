"""Device selection, and recovery from GPU faults."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ldls_node.backends.cpu.backend import CpuBackend
from ldls_node.backends.cuda import device as cuda_device
from ldls_node.backends.cuda.backend import CudaBackend
from ldls_node.backends.cuda.device import GpuError, NoGpuError
from ldls_node.backends.cuda.kernel_validation import validate_kernels
from ldls_node.backends.protocol import Backend
from ldls_node.constants import Constants
from ugvseg.errors import UgvsegError
from ugvseg.networks.cache import load_or_compute
from ugvseg.networks.camera.runtimes import gpu as gpu_networks
from ugvseg.networks.model import Model
from ugvseg.threads import ThreadPool

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_FAULTS = 3
"""After this many failed frames, the device `auto` falls back to the CPU."""
NVIDIA_DRIVER_PATH = Path("/dev/nvidiactl")


class BackendSupervisor:
    """Owns the backend. A GPU fault fails one frame and closes the backend, and the next frame opens a new one."""

    def __init__(self, device: str, model: Model, constants: Constants, thread_pool: ThreadPool) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise UgvsegError(f"device must be auto, cpu or cuda, not {device!r}")
        self._requested_device = device
        self._model = model
        self._constants = constants
        self._thread_pool = thread_pool
        self._consecutive_fault_count = 0
        self.fault_count = 0
        """The number of backends that a fault has closed."""
        self._backend: Backend | None = self._open_first_backend()
        self.device = self._backend.device
        self.description = self._backend.description

    @contextmanager
    def use_backend(self) -> Iterator[Backend]:
        if self._backend is None:
            self._backend = self._reopen_backend()
            self.device = self._backend.device
            self.description = self._backend.description
        try:
            yield self._backend
        except GpuError as error:
            self.fault_count += 1
            self._consecutive_fault_count += 1
            # Local variables in the traceback would keep device memory allocated beyond the life of its context.
            for exception in filter(None, (error, error.__cause__)):
                traceback.clear_frames(exception.__traceback__)
            self.close()
            raise

    def record_success(self) -> None:
        self._consecutive_fault_count = 0

    def close(self) -> None:
        backend = self._backend
        self._backend = None
        if backend:
            backend.close()

    def _open_first_backend(self) -> Backend:
        if self._requested_device == "cpu":
            return self._open_cpu_backend()
        try:
            backend = open_cuda_backend(self._model, self._constants, self._thread_pool)
        except UgvsegError as error:
            if self._requested_device == "cuda":
                raise UgvsegError(f"cannot use the device cuda: {error}") from error
            has_no_gpu = isinstance(error, NoGpuError) and not NVIDIA_DRIVER_PATH.exists()
            logger.log(logging.DEBUG if has_no_gpu else logging.WARNING, "using the CPU, not a GPU: %s", error)
            return self._open_cpu_backend()
        logger.info("using %s", backend.description)
        return backend

    def _reopen_backend(self) -> Backend:
        if self._requested_device == "cpu":
            return self._open_cpu_backend()
        may_use_cpu = self._requested_device == "auto"
        problem = f"{self._consecutive_fault_count} consecutive frames failed"
        if self._consecutive_fault_count < MAX_CONSECUTIVE_FAULTS or not may_use_cpu:
            try:
                return open_cuda_backend(self._model, self._constants, self._thread_pool)
            except UgvsegError as error:
                problem = str(error)
        if not may_use_cpu:
            # CUDA does not guarantee that a process can recover from a kernel fault.
            raise UgvsegError(f"CUDA reinitialization failed: {problem}; restart, or set the device to auto or cpu")
        logger.warning("using the CPU until a restart, because CUDA reinitialization failed: %s", problem)
        return self._open_cpu_backend()

    def _open_cpu_backend(self) -> CpuBackend:
        return CpuBackend(self._model, self._constants, self._thread_pool)


def open_cuda_backend(model: Model, constants: Constants, thread_pool: ThreadPool) -> CudaBackend:
    """The kernels are validated once for each combination of kernel build, GPU and driver."""
    with ExitStack() as cleanup_on_error:
        device = cuda_device.open_device()
        cleanup_on_error.callback(device.close)
        backend = CudaBackend(device, gpu_networks.open_gpu_network, model, constants, thread_pool)
        cleanup_on_error.callback(backend.close)
        cache_key = ("kernel validation", device.identity, device.build_digest)
        load_or_compute(cache_key, lambda: str(validate_kernels(model)).encode())
        cleanup_on_error.pop_all()
    return backend
