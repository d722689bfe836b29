"""Starting, spinning and stopping a node."""

import gc
import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import rclpy
from rclpy._rclpy_pybind11 import RCLError, RCLInvalidROSArgsError, UnknownROSArgsError
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import get_rmw_implementation_identifier

from ugvseg.errors import UgvsegError
from ugvseg.futures import wait_interruptibly
from ugvseg.ros.dds import configure_fast_dds, detect_fast_dds
from ugvseg.ros.entry import STOP_SIGNALS
from ugvseg.ros.parameter_files import describe_ignored_files

LOGGER_NAMES = ("ugvseg", "ldls_node", "scheduler_node", "dial_node")
PARAMETER_FILE_HINT = (
    ". A parameter file needs the key `/**:`, in it the key `ros__parameters:`, and in that at least one "
    "`name: value`. Indent with spaces, and use no empty values or YAML aliases"
)
SHUTDOWN_TIMEOUT_S = 8
"""From a stop signal until SIGALRM terminates the process. `ros2 launch` would send SIGKILL after 10 s."""


@contextmanager
def open_ros_session(args: Sequence[str] = ()) -> Iterator[None]:
    """Initialize rclpy for large messages, and shut it down on exit.

    rclpy installs no signal handlers, so its context stays valid while the node cleans up after a signal.
    """
    get_rmw_implementation_identifier()  # Loads the RMW library, for detect_fast_dds.
    with configure_fast_dds(detect_fast_dds()):
        try:
            rclpy.init(args=list(args), signal_handler_options=SignalHandlerOptions.NO)
        except (RCLError, RCLInvalidROSArgsError, UnknownROSArgsError) as error:
            raise UgvsegError(f"ROS cannot start: {_format_rcl_error(error)}") from error
        try:
            yield
        finally:
            rclpy.try_shutdown()


def _format_rcl_error(error: Exception) -> str:
    """Return the error on one line, without rcl's source locations."""
    message = re.sub(r", at \S+:\d+", "", " ".join(str(error).split()))
    return message + PARAMETER_FILE_HINT if "params file" in message else message


@contextmanager
def destroy_on_error(node: Node) -> Iterator[None]:
    """Destroy the node if the block raises. A constructor needs this, since its caller never receives the node."""
    try:
        yield
    except BaseException:
        node.destroy_node()
        raise


@contextmanager
def spin_in_background(node: Node) -> Iterator["Future[None]"]:
    """Run the node's callbacks in one background thread, and destroy the node on exit.

    The future completes before the exit only if a callback raises. That exception is re-raised on exit.
    """
    stop_event = threading.Event()
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)

    def spin_until_stopped() -> None:
        while not stop_event.is_set():
            executor.spin_once()

    try:
        with ThreadPoolExecutor(1, "callbacks") as thread_pool:
            spin_future = thread_pool.submit(spin_until_stopped)
            try:
                yield spin_future
            finally:
                executor.create_task(stop_event.set)
        spin_future.result()
    finally:
        node.destroy_node()
        executor.shutdown()


def run_node(name: str, create_node: Callable[[], Node]) -> int:
    """Run a node until it stops, and return the exit status: 0 after SIGINT or SIGTERM, 1 after a `UgvsegError`.

    A node stops its own threads in `destroy_node`, during which it can still publish.
    """
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, _handle_stop_signal)
    log_handler = _RosLogHandler(name)
    for logger_name in LOGGER_NAMES:
        logging.getLogger(logger_name).addHandler(log_handler)
        logging.getLogger(logger_name).setLevel(logging.INFO)
    try:
        with suppress(KeyboardInterrupt), open_ros_session(sys.argv):
            node = create_node()
            with destroy_on_error(node):
                gc.freeze()  # Otherwise a full collection traverses every loaded object, and delays a frame.
                log_handler.ros_logger = node.get_logger()
                for message in describe_ignored_files(sys.argv, node.get_fully_qualified_name()):
                    log_handler.ros_logger.warning(message)
            with spin_in_background(node) as spin_future:
                wait_interruptibly(spin_future)
    except UgvsegError as error:
        get_logger(name).fatal(str(error))
        return 1
    return 0


def _handle_stop_signal(*_: object) -> None:
    # Under `ros2 launch`, one Ctrl-C delivers SIGINT twice: from the terminal and from launch.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    # KeyboardInterrupt may not stop the node: a callback may be blocked in an engine build, and Python discards an
    # exception that is raised inside a finalizer.
    signal.alarm(SHUTDOWN_TIMEOUT_S)
    raise KeyboardInterrupt


class _RosLogHandler(logging.Handler):
    """Forwards the records of Python's `logging` to a ROS logger."""

    def __init__(self, logger_name: str) -> None:
        super().__init__()
        self.ros_logger = get_logger(logger_name)

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity per call site, so each severity has its own call.
        if record.levelno >= logging.ERROR:
            self.ros_logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self.ros_logger.warning(self.format(record))
        else:
            self.ros_logger.info(self.format(record))
