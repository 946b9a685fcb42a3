"""A Dask cluster that cannot finish a job says so, and never waits for ever."""

import os
import platform

import pytest

from worstgroup.core.errors import InputError
from worstgroup.core.executors import executor_for, in_order, this_machine

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")


@pytest.fixture
def client():
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def run(client, function, items):
    with executor_for(client) as pool:
        return list(in_order(pool, function, items))


def test_a_cluster_with_no_workers_is_given_up(client, monkeypatch):
    monkeypatch.setattr("worstgroup.core.executors._NO_WORKERS_SECONDS", 0.1)
    with pytest.raises(InputError, match=f"no workers.*dask worker {client.scheduler.address}"):
        run(client, abs, [1, 2])


def test_a_late_worker_is_waited_for_and_its_faults_are_told_apart(client):
    client.cluster.scale(1)
    (name,) = run(client, lambda _: this_machine(), [0])
    assert name == f"worker {min(client.nthreads())} on {platform.node()}"
    assert this_machine() == f"machine {platform.node()}"
    with pytest.raises(ZeroDivisionError):
        run(client, lambda number: 1 / number, [0])
    with pytest.raises(InputError, match=r"could not finish.*died.*logs"):
        run(client, os._exit, [1])
