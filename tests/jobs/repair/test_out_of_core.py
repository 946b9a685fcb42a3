"""Stores that are sampled, streamed and spread over workers give the in-memory result."""

import os
import signal
import socket
import tracemalloc
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from synthetic import spurious

import worstgroup as wg
from worstgroup.core import executors
from worstgroup.core.correction import Head
from worstgroup.inputs.stores.store import write_store
from worstgroup.methods import MARLA
from worstgroup.methods import contract as base
from worstgroup.methods.auto import method as auto
from worstgroup.methods.marla import method as marla
from worstgroup.models import base as base_model

PROBLEM = spurious(9000)


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(base, "_SAMPLE_CELLS", 0)
    monkeypatch.setattr(base, "_FEWEST_SAMPLED", 1000)
    monkeypatch.setattr(base_model, "_BLOCK_CELLS", 12 * 700)


def stored(problem, folder, dtype=np.float64):
    rows = pl.DataFrame({"label": problem.labels, "split": problem.split})
    write_store(
        folder, np.array_split(problem.features.astype(dtype), 4), rows, Head(*problem.head)
    )
    return wg.open_store(folder)


def repair(store, method="marla", **options):
    labels, split = store.rows["label"], store.rows["split"]
    return wg.repair(store.features, labels, head=store.head, split=split, method=method, **options)


def assert_agree(first, second):
    assert first.correction.weight.any()
    np.testing.assert_allclose(first.correction.weight, second.correction.weight, atol=1e-5)
    assert first.after.accuracy == second.after.accuracy


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"class_balanced": True, "intercept": True}, {"refit": True}]
)
def test_the_streamed_fit_is_the_exact_fit_on_all_rows(monkeypatch, request, n_classes, options):
    problem = spurious(9000, n_classes)
    monkeypatch.setattr(marla, "PENALTIES", np.array([0.01]))
    method = MARLA(gamma=3, rank=2, **options)
    whole = problem.repair(method=method)
    request.getfixturevalue("small_memory")
    streamed = problem.repair(method=method)
    assert any("sample" in note for note in streamed.notes)
    np.testing.assert_array_equal(streamed.rows["fitting"], whole.rows["fitting"])
    np.testing.assert_allclose(streamed.correction.weight, whole.correction.weight, atol=0.02)
    np.testing.assert_allclose(streamed.correction.bias, whole.correction.bias, atol=0.02)


@pytest.mark.parametrize("method", ["marla", "auto"])
def test_shards_agree_with_memory(small_memory, tmp_path, method):
    in_memory = PROBLEM.repair(method=method, audit_attributes=None)
    assert_agree(repair(stored(PROBLEM, tmp_path / "store"), method), in_memory)


def test_a_sample_keeps_the_few_rows_that_have_attributes(small_memory):
    place = np.where(np.arange(9000) < 90, PROBLEM.place, np.nan)
    result = PROBLEM.repair(method="ssa", attributes={"place": place})
    assert result.spread_attributes["place"]["labelled"].sum() == 60


def test_auto_uses_the_attributes_when_small_groups_swell_its_sample(monkeypatch):
    monkeypatch.setattr(auto, "TUNING", replace(auto.TUNING, most_cells=600))
    place = np.where(np.arange(9000) < 90, PROBLEM.place, np.nan)
    result = PROBLEM.repair(method="auto", attributes={"place": place})
    assert len(result.rows["selection"]) > 300
    assert result.selection.rule == "worst imputed group"


def test_attributes_that_shaped_the_sample_count_as_seen(small_memory):
    options = {"method": "jtt", "selection": "worst-class"}
    seen = PROBLEM.repair(attributes={"place": PROBLEM.place}, **options).seen
    assert seen["fitting"].attributes == seen["selection"].attributes == ("place",)
    seen = PROBLEM.repair(**options).seen
    assert seen["fitting"].attributes == seen["selection"].attributes == ()


def test_memory_stays_below_one_copy_of_the_store(small_memory, monkeypatch, tmp_path):
    monkeypatch.setattr(base_model, "_BLOCK_CELLS", 1 << 17)
    store = stored(spurious(90_000, width=200), tmp_path / "store", np.float16)
    repair(stored(PROBLEM, tmp_path / "imports"))
    tracemalloc.start()
    try:
        repair(store).predict(store.features)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 90_000 * 200 * 2


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_dask_agrees_by_client_and_by_address(small_memory, tmp_path, client):
    store = stored(PROBLEM, tmp_path / "store")
    local = repair(store)
    assert_agree(repair(store, executor=client), local)
    remote = local.predict_proba(store.features, executor=client.scheduler.address)
    np.testing.assert_allclose(remote, local.predict_proba(store.features))


def test_a_shard_lost_after_opening_is_named_by_the_worker(small_memory, tmp_path, client):
    store = stored(PROBLEM, tmp_path / "store")
    (tmp_path / "store" / "features-00002.npy").unlink()
    with pytest.raises(wg.InputError, match=r"features-00002\.npy"):
        repair(store, executor=client)


def test_dask_agrees_when_a_worker_is_killed_midway(small_memory, tmp_path, client):
    victim, remote = min(client.run(os.getpid).values()), client.get_executor(pure=False)

    class Killing(Executor):
        submitted = 0

        def submit(self, *task):
            self.submitted += 1
            if self.submitted == 18:
                os.kill(victim, signal.SIGKILL)
            return remote.submit(*task)

    store, killing = stored(PROBLEM, tmp_path / "store"), Killing()
    assert_agree(repair(store, executor=killing), repair(store))
    assert killing.submitted > 18


def test_an_unreachable_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(wg.InputError, match=address):
            PROBLEM.repair(executor=address)
