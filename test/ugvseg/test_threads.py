import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from ugvseg.threads import ThreadPool


def test_chunks_cover_every_item_once():
    counts = np.zeros(1001, int)

    def increment_counts(start, stop, amount):
        counts[start:stop] += amount

    with closing(ThreadPool(3)) as pool:
        pool.run_chunked(increment_counts, len(counts), 10, 2)
    assert set(counts) == {2}


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_an_error_propagates_after_running_jobs_finish_and_starts_no_more(fails_in_caller):
    barrier = threading.Barrier(2, timeout=60)
    events = []

    def run_job():
        barrier.wait()
        if (threading.current_thread() is threading.main_thread()) == fails_in_caller:
            raise ValueError("injected")
        threading.Event().wait(0.2)
        events.append("finished")

    with closing(ThreadPool(2)) as pool:
        with pytest.raises(ValueError, match="injected"):
            pool.run_jobs([run_job, run_job, partial(events.append, "started after the error")])
        assert events == ["finished"]
