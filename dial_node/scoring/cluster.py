"""Scores chunks on a Dask cluster. Workers read the logs and the model at the client's paths, and write nothing."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from dial_node.scoring.chunk import Chunk, ChunkScores
from dial_node.scoring.scorer import ChunkScorer
from ugvseg.errors import UgvsegError

logger = logging.getLogger(__name__)
CONNECT_TIMEOUT_S = 10
POLL_PERIOD_S = 1
MAX_TASKS_PER_THREAD = 3
"""Enough queued tasks that no worker is idle, and few enough that results do not accumulate in worker memory."""


class _ScorerPool:
    """The scorers of a worker process. Tasks reuse them, so that a log and its networks are opened once per thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_scorers: list[ChunkScorer] = []
        self._generation = 0

    def score_chunk(self, chunk: Chunk) -> ChunkScores:
        with self._lock:
            scorer = self._idle_scorers.pop() if self._idle_scorers else ChunkScorer()
            generation = self._generation
        scores = scorer.score_chunk(chunk)  # If this raises, the scorer has closed itself.
        with self._lock:
            if generation == self._generation:
                self._idle_scorers.append(scorer)
            else:
                scorer.close()
        return scores

    def close(self) -> None:
        """Close the idle scorers now, and each busy one when its task ends. Later tasks create new scorers."""
        with self._lock:
            self._generation += 1
            while self._idle_scorers:
                self._idle_scorers.pop().close()


_worker_scorers = _ScorerPool()


def score_on_cluster(
    address: str, chunks: Sequence[Chunk], on_poll: Callable[[], None]
) -> Generator[tuple[Chunk, ChunkScores], None, None]:
    """Yield each chunk with its scores, in completion order. Dask reschedules the tasks of a worker that dies.

    Closing the generator cancels the remaining tasks and disconnects.
    """
    dask = _import_dask()
    try:
        client = dask.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UgvsegError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
    pending = deque(chunks)
    running: dict[Any, Chunk] = {}
    had_workers = True
    with client, client.as_current():
        try:
            while pending or running:
                thread_count = sum(client.nthreads().values())
                if had_workers and not thread_count:
                    logger.warning("the cluster at %s has no workers; waiting for one", address)
                had_workers = thread_count > 0
                while pending and len(running) < MAX_TASKS_PER_THREAD * max(thread_count, 1):
                    chunk = pending.popleft()
                    running[client.submit(_score_on_worker, chunk, pure=False)] = chunk
                with suppress(dask.TimeoutError):
                    dask.wait(list(running), timeout=POLL_PERIOD_S, return_when="FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    yield running.pop(future), future.result()
                on_poll()
        except (dask.KilledWorker, dask.CancelledError, OSError, ImportError) as error:
            raise UgvsegError(
                f"the cluster at {address} failed: {error}. Completed chunks are cached, so run this again to resume"
            ) from error
        finally:
            if client.status == "running":
                _release_workers(client, list(running))


def _import_dask() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise UgvsegError("a cluster needs Dask: in the checkout, run pip install '.[cluster]'") from error
    return distributed


def _release_workers(client: Any, futures: list[Any]) -> None:
    """Cancel the unfinished tasks, and close the logs and networks on the workers, which outlive the client."""
    try:
        client.cancel(futures)
        client.run(_close_worker_scorers, on_error="ignore")
    except Exception as error:  # The scores are already stored, and an earlier exception must not be masked.
        logger.warning("cannot close the logs on the cluster's workers: %s", error)


def _score_on_worker(chunk: Chunk) -> ChunkScores:
    return _worker_scorers.score_chunk(chunk)


def _close_worker_scorers() -> None:
    _worker_scorers.close()
