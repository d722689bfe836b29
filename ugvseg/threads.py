"""Running kernels on all cores.

Kernels release the GIL. Threads take jobs from a common queue and sleep when it is empty, which costs little when
other processes use the cores too. OpenMP's barriers would busy-wait.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

CHUNKS_PER_THREAD = 3
T = TypeVar("T")
U = TypeVar("U")


class ThreadPool:
    def __init__(self, thread_count: int | None = None) -> None:
        self.thread_count = thread_count or len(os.sched_getaffinity(0))
        self._executor = ThreadPoolExecutor(self.thread_count, "ugvseg")

    def run_jobs(self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Run the jobs on the pool and the calling thread, and return their results in order.

        If a job raises, no further job starts, and the exception propagates once the running jobs have finished.
        """
        numbered_jobs = list(enumerate(jobs))
        pending_jobs = iter(numbered_jobs)
        results: dict[int, T] = {}

        def run_pending_jobs() -> None:
            try:
                for job_index, job in pending_jobs:
                    results[job_index] = job()
            except BaseException:
                list(pending_jobs)  # Discard the jobs that have not started.
                raise

        worker_count = min(self.thread_count, len(numbered_jobs)) - 1
        futures = [self._executor.submit(run_pending_jobs) for _ in range(worker_count)]
        try:
            run_pending_jobs()
        finally:
            started_futures = [future for future in futures if not future.cancel()]
            wait(started_futures)
        for future in started_futures:
            future.result()
        return [results[job_index] for job_index in range(len(numbered_jobs))]

    def run_pair(self, first_job: Callable[[], T], second_job: Callable[[], U]) -> tuple[T, U]:
        results: list[Any] = self.run_jobs([first_job, second_job])
        return results[0], results[1]

    def run_chunked(self, kernel: Callable[..., object], item_count: int, min_chunk_size: int, *args: object) -> None:
        """Call `kernel(start, stop, *args)` on consecutive chunks that cover `range(item_count)`."""
        chunk_count = max(1, min(CHUNKS_PER_THREAD * self.thread_count, item_count // min_chunk_size))
        bounds = [item_count * i // chunk_count for i in range(chunk_count + 1)]
        self.run_jobs(partial(kernel, bounds[i], bounds[i + 1], *args) for i in range(chunk_count))

    def close(self) -> None:
        self._executor.shutdown()


SINGLE_THREAD = ThreadPool(1)
"""Runs every job in the calling thread."""
