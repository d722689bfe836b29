"""The only module that imports onnxruntime. It disables telemetry and logging, and configures the thread pool."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ugvseg.errors import UgvsegError

# onnxruntime reads this on import. `disable_telemetry_events` runs too late to prevent the uploader and the device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # For a program that imported onnxruntime before this module.

ONNXRUNTIME_VERSION: str = onnxruntime.__version__
MAX_THREAD_COUNT = 8
"""The low-resolution layers have too few pixels to occupy more threads."""
PIXEL_INPUT_NAME = "ugvseg/rgb"
"""The uint8 NHWC input of a graph that has been rewritten for the CPU."""
_FATAL_LOG_LEVEL = 4
Session = Any


def get_thread_count() -> int:
    return min(MAX_THREAD_COUNT, len(os.sched_getaffinity(0)))


def open_session(graph: bytes, *, simulate_int8: bool = False) -> Session:
    """Open a CPU session whose threads respect the process's affinity and sleep when idle.

    With `simulate_int8`, Q/DQ nodes are evaluated in float instead of being fused into the CPU's integer kernels.
    """
    options = _create_session_options()
    # By default, onnxruntime ignores the affinity and pins one thread to each core of the machine.
    options.intra_op_num_threads = get_thread_count()
    # Spinning between layers measured no faster on an idle machine, and much slower on a loaded one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A memory pattern is computed for each new input shape, which slows the first two runs at that shape.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_quant_qdq", str(int(simulate_int8)))
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def simplify_graph(graph: bytes) -> bytes:
    """Fold constants and batch normalisation with onnxruntime's optimizer. The result has standard operators only."""
    with tempfile.TemporaryDirectory() as directory:
        options = _create_session_options()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{directory}/graph.onnx"
        onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return Path(options.optimized_model_filepath).read_bytes()


@contextmanager
def wrap_errors(message_prefix: str) -> Iterator[None]:
    """Re-raise errors as `UgvsegError`. Those of onnx and onnxruntime have no common base class except Exception."""
    try:
        yield
    except Exception as error:
        detail = " ".join(str(error).split())
        raise UgvsegError(f"{message_prefix}: {detail:.400}") from error


def _create_session_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_LEVEL  # Errors are also raised as exceptions.
    return options
