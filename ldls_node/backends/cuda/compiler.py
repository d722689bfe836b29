"""Compiling the kernels with NVRTC, which needs no GPU and no host compiler.

NVRTC is called through ctypes. cuda-bindings binds to the newest NVRTC that is installed and offers no way to choose
another, yet a CUDA 12 driver cannot load the output of NVRTC 13, which PyPI's torch installs.
"""

import ctypes
import logging
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from ugvseg.errors import UgvsegError
from ugvseg.networks.cache import load_or_compute

logger = logging.getLogger(__name__)

OPTIONS = ("--std=c++17", "--fmad=false", "--generate-line-info")


class Nvrtc:
    """One NVRTC library, by path or by soname."""

    def __init__(self, library_name: str) -> None:
        # RTLD_DEEPBIND keeps its internal calls from resolving to another version that is already loaded.
        self._library = ctypes.CDLL(library_name, os.RTLD_DEEPBIND)
        self._library.nvrtcGetErrorString.restype = c_char_p
        major, minor = c_int(), c_int()
        self._call_function("nvrtcVersion", byref(major), byref(minor))
        self.version = major.value, minor.value

    def compile_cubin(self, source: str, architecture: str) -> bytes:
        """Machine code for one GPU architecture, such as `sm_87`."""
        logger.info(
            "compiling the CUDA kernels for %s with NVRTC %d.%d; the result is cached", architecture, *self.version
        )
        options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
        program = c_void_p()
        self._call_function("nvrtcCreateProgram", byref(program), source.encode(), b"kernels.cu", 0, None, None)
        try:
            if self._library.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options)):
                log = self._read_output("nvrtcGetProgramLog", program).rstrip(b"\0").decode(errors="replace")
                raise UgvsegError(f"NVRTC cannot compile the kernels for {architecture}: {' '.join(log.split()):.600}")
            return self._read_output("nvrtcGetCUBIN", program)
        finally:
            self._call_function("nvrtcDestroyProgram", byref(program))

    def _read_output(self, function_name: str, program: c_void_p) -> bytes:
        size = c_size_t()
        self._call_function(f"{function_name}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call_function(function_name, program, buffer)
        return buffer.raw

    def _call_function(self, function_name: str, *arguments: object) -> None:
        if status := self._library[function_name](*arguments):
            raise UgvsegError(f"{function_name} failed: {self._library.nvrtcGetErrorString(status).decode()}")


def load_nvrtc(driver_major: int) -> Nvrtc:
    """The default NVRTC, or that of the driver's CUDA toolkit if the default's major version is above the driver's."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        nvrtc = Nvrtc(str(load_nvidia_dynamic_lib("nvrtc").abs_path))
        if nvrtc.version[0] > driver_major:
            nvrtc = Nvrtc(f"libnvrtc.so.{driver_major}")
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise UgvsegError(
            f"no NVRTC for a CUDA {driver_major} driver can be loaded ({reason:.200}); "
            f"install the `cuda` extra and the CUDA {driver_major} toolkit"
        ) from error
    return nvrtc


def build_cubin(source: str, architecture: str, driver_major: int) -> bytes:
    """Machine code that a driver of CUDA `driver_major` can load, from the cache if possible."""
    nvrtc = load_nvrtc(driver_major)
    key = "kernels", source, architecture, OPTIONS, nvrtc.version
    return load_or_compute(key, lambda: nvrtc.compile_cubin(source, architecture))
