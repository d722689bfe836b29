"""Tests with a real Dask scheduler and worker processes, on the loopback interface."""

import os
import signal
import socket
import time
from concurrent.futures import CancelledError
from contextlib import nullcontext

import numpy as np
import pytest
from support.discs import track_open_logs, write_corridor_log

from dial_node.propose import propose_round
from dial_node.request import Request
from dial_node.scoring import cluster as cluster_module
from dial_node.scoring import score_cache
from ugvseg.errors import UgvsegError
from ugvseg.logs import write_bag
from ugvseg.sim import Drive

distributed = pytest.importorskip("distributed", reason="Dask is not installed")


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    monkeypatch.setattr(score_cache, "SCANS_PER_CHUNK", 3)
    write_bag(tmp_path / "log", Drive(48, beams=8, columns=128, width=96, height=64).frames())
    return tmp_path / "log"


def start_cluster(directory, **options):
    return distributed.LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        local_directory=directory,
        **options,
    )


def test_a_cluster_matches_the_local_result_after_a_worker_is_killed(tmp_path, log_path):
    request_fields = {"logs": [log_path], "discs": 2, "radius_m": 10, "pool": "sum"}
    expected = propose_round(Request(project=tmp_path / "local", **request_fields))
    killed_pids = []
    with start_cluster(tmp_path, n_workers=2) as cluster:
        nannies = list(cluster.workers.values())

        def kill_one_busy_worker(progress):
            is_scoring = progress.stage == "Scoring" and 0 < progress.completed_count < progress.total_count
            for nanny in nannies:
                if is_scoring and not killed_pids and cluster.scheduler.workers[nanny.worker_address].processing:
                    killed_pids.append(nanny.pid)
                    os.kill(nanny.pid, signal.SIGKILL)

        request = Request(project=tmp_path / "cluster", cluster=cluster.scheduler_address, **request_fields)
        actual = propose_round(request, on_progress=kill_one_busy_worker)
    assert killed_pids
    assert (actual.round.discs, actual.round.bound) == (expected.round.discs, expected.round.bound)
    assert np.array_equal(actual.maps[0].columns.information, expected.maps[0].columns.information)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_run_disconnects_and_closes_the_workers_logs(tmp_path, monkeypatch, is_cancelled):
    """The worker runs in this process, so that its logs can be observed."""
    monkeypatch.setattr(score_cache, "SCANS_PER_CHUNK", 3)
    open_logs = track_open_logs(monkeypatch)
    log_path = write_corridor_log(tmp_path / "log", scan_count=24)

    def cancel_scoring(progress):
        if is_cancelled and progress.completed_count:
            assert open_logs
            raise CancelledError

    with start_cluster(tmp_path, n_workers=1, processes=False, protocol="tcp://") as cluster:
        request_fields = {"discs": 1, "samples": "{log}.samples", "cluster": cluster.scheduler_address}
        request = Request(logs=log_path, project=tmp_path / "project", **request_fields)
        # `error_info` retains the traceback, as dial_node does, so garbage collection cannot do the cleanup.
        with pytest.raises(CancelledError) if is_cancelled else nullcontext() as error_info:  # noqa: F841
            propose_round(request, on_progress=cancel_scoring)
        deadline = time.monotonic() + 10
        while open_logs or set(cluster.scheduler.clients) != {"fire-and-forget"}:
            assert time.monotonic() < deadline, (open_logs, cluster.scheduler.clients)
            time.sleep(0.01)


def test_a_connection_error_names_the_address(tmp_path, log_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(UgvsegError, match=f"cannot connect to a Dask scheduler at {address}"):
            propose_round(Request(logs=[log_path], project=tmp_path / "project", discs=1, cluster=address))
