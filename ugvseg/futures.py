"""Waiting for a future in the main thread while remaining responsive to signals."""

from concurrent.futures import Future, wait

POLL_INTERVAL_S = 0.25


def wait_interruptibly(future: "Future[None]") -> None:
    # Linux may deliver a signal to any thread, and Python runs its handler only when the main thread next resumes.
    while not wait([future], POLL_INTERVAL_S).done:
        pass
