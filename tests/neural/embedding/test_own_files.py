"""embed, train and export replace only what they wrote, and say which file they cannot write."""

import signal
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tiny_networks as tiny
from planted import QUICK, planted_table
from safetensors.numpy import save_file
from tiny_networks import TEXTS
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.inputs.stores.store import write_store

pytest.importorskip("accelerate")

ROWS = pl.DataFrame({"text": TEXTS, "y": [0, 1] * 40})
TABLE = planted_table()[::10]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.save_text_model(tiny.text_model(), tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def result(bert, tmp_path_factory):
    store = wg.embed(bert, ROWS, tmp_path_factory.mktemp("store"), text="text")
    return wg.repair(store.features, ROWS["y"], head=store.head, method="threshold")


def contents(path):
    return {file: file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file()}


@contextmanager
def refused(path, message="overwrite=True"):
    before = contents(path)
    with pytest.raises(wg.InputError, match=message):
        yield
    assert contents(path) == before


def fit(out, **options):
    return wg.train("mlp", TABLE, out=out, **QUICK | {"epochs": 1} | options)


def relabel(store):
    ROWS.with_columns(site=1).write_parquet(store / "rows.parquet")


def swap_features(store):
    features = np.load(store / "features.npy")
    features[-1] += 1
    np.save(store / "features.npy", features)


def swap_head(store):
    save_file({"weight": np.ones((2, 8), np.float32)}, store / "head.safetensors")


@pytest.mark.parametrize("work", [relabel, swap_features, swap_head])
def test_a_store_that_someone_worked_on_is_kept(work, bert, tmp_path):
    wg.embed(bert, ROWS[:10], store := tmp_path / "store", text="text")
    with refused(store):
        wg.embed(bert, ROWS, store, text="text")
    wg.embed(bert, ROWS, store, text="text", overwrite=True)
    assert len(wg.embed(bert, ROWS, store, text="text").rows) == 80
    work(store)
    with refused(store):
        wg.embed(bert, ROWS, store, text="text")
    assert wg.embed(bert, ROWS, store, text="text", overwrite=True).rows.equals(ROWS)


def test_a_hand_made_store_is_refused_before_the_work(bert, tmp_path):
    (store := tmp_path / "store").mkdir()
    np.save(store / "features.npy", np.ones((80, 8)))
    ROWS.write_parquet(store / "rows.parquet")
    with refused(tmp_path):
        wg.embed(bert, ROWS, store, text="text")
    (store / "notes.txt").write_text("mine")
    ROWS.write_parquet(table := tmp_path / "t.parquet")
    words = list(map(str, ["embed", bert, table, "--text", "text", "--out", store]))
    assert [CliRunner().invoke(app, words + more).exit_code for more in ([], ["--overwrite"])] == [
        2,
        0,
    ]
    assert (store / "notes.txt").read_text() == "mine"


def test_a_store_gives_way_only_to_the_same_job_and_says_so_before_the_work(bert, tmp_path):
    wg.embed(bert, ROWS, store := tmp_path / "store", text="text")
    wg.embed(bert, ROWS, store, text="text", batch_size=3)
    for other in ({"max_length": 5}, {"head": False}):
        with refused(store):
            wg.embed(bert, ROWS, store, text="text", progress=pytest.fail, **other)
    with refused(bert, "holds the input"):
        wg.embed(bert, ROWS, bert, text="text", overwrite=True)


def test_a_finished_model_gives_way_only_to_its_own_run(tmp_path):
    fit(out := tmp_path / "model")
    fit(out)
    with refused(tmp_path, "finished model whose run differs in method"):
        fit(out, method="group-dro")
    assert fit(out, method="group-dro", overwrite=True).plan["method"] == "group-dro"
    (out / "model.safetensors").write_bytes(b"trained further")
    with refused(tmp_path):
        fit(out, method="group-dro")


def test_only_checkpoints_are_removed(tmp_path):
    (folder := tmp_path / "model.checkpoints").mkdir()
    (folder / "plan.json").write_text('{"mine": 1}')
    with refused(tmp_path, "holds other files"):
        fit(tmp_path / "model")
    (folder / "plan.json").unlink()

    def interrupt(step, done, total):
        if "epoch 2" in step:
            (folder / "notes.txt").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "model", epochs=2, progress=interrupt)
    assert len(fit(tmp_path / "model", epochs=3, overwrite=True).stages["model"]["epochs"]) == 3
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("to", ["head", "onnx", "sklearn", "transformers"])
def test_an_export_replaces_only_an_export(to, result, bert, tmp_path):
    if to == "onnx":
        pytest.importorskip("onnx")
    out, model = tmp_path / "out", bert if to == "transformers" else None
    result.export(out, to, model)
    result.export(out, to, model)
    file = out / "model.safetensors" if model else out
    exported = file.stat().st_size
    save_file({"weight": np.ones(1)}, file, {"classes": "[0, 1]"})
    with refused(out):
        result.export(out, to, model)
    result.export(out, to, model, overwrite=True)
    assert file.stat().st_size == exported


@pytest.mark.parametrize("to", ["head", "onnx", "sklearn", "transformers"])
def test_the_same_export_of_another_day_replaces_it(to, result, bert, tmp_path):
    if to == "onnx":
        pytest.importorskip("onnx")
    out, model = tmp_path / "out", bert if to == "transformers" else None
    for date in ("2031-05-06", "2031-05-07"):
        replace(result, provenance=replace(result.provenance, date=date)).export(out, to, model)
    files = out.iterdir() if model else [out]
    assert any(b"2031-05-07" in file.read_bytes() for file in files)


@contextmanager
def full_disk(room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("job", ["features", "rows", "embed", "train", "export"])
def test_a_full_disk_names_its_file(job, result, bert, tmp_path):
    out = tmp_path / "wanted"
    jobs = {
        "features": lambda: write_store(out, [np.ones((80, 4))], ROWS["y"].to_frame()),
        "rows": lambda: write_store(out, [np.ones((80, 1), np.float32)], ROWS),
        "embed": lambda: wg.embed(bert, ROWS, out, text="text"),
        "train": lambda: fit(out),
        "export": lambda: result.export(out, "transformers", bert),
    }
    with pytest.raises(OSError, match=r"Make room.*wanted"), full_disk(1500):
        jobs[job]()
    assert not list(out.glob("*"))
