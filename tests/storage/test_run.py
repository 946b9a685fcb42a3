import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from synthetic import spurious

import worstgroup as wg
from worstgroup.core.notes import Note

PROBLEM = spurious(900, 3)


@pytest.fixture(scope="module")
def repaired():
    return PROBLEM.repair()


@pytest.fixture
def run(repaired, tmp_path):
    repaired.save(tmp_path / "run")
    return tmp_path / "run"


def test_a_loaded_run_is_the_run_that_was_saved(repaired, run):
    loaded, features = wg.load(str(run)), PROBLEM.features
    np.testing.assert_array_equal(loaded.predict_proba(features), repaired.predict_proba(features))
    np.testing.assert_equal(loaded.rows, repaired.rows)
    assert loaded.to_dict() == repaired.to_dict()
    assert loaded.verdict is repaired.verdict


def kinds_within(value):
    if isinstance(value, Note):
        return [value.kind]
    if is_dataclass(value):
        value = tuple(getattr(value, each.name) for each in fields(value))
    return [k for each in value for k in kinds_within(each)] if isinstance(value, tuple) else []


@pytest.mark.parametrize(
    "options", [{}, {"method": "marla"}, {"goal": wg.Goal("sensitivity", min_precision=0.999)}]
)
def test_every_note_keeps_its_kind(options, tmp_path):
    problem = spurious(600)
    result = problem.repair(split=None, sample_weight=1.0 + problem.labels, **options)
    result.save(tmp_path)
    assert kinds_within(result)
    assert kinds_within(wg.load(tmp_path)) == kinds_within(result)


def test_a_run_holds_no_pickle_and_no_rows(run):
    assert {path.suffix for path in run.iterdir()} <= {".json", ".safetensors", ".html"}
    contents = b"".join(path.read_bytes() for path in run.iterdir())
    for dtype in (np.float32, np.float64):
        assert not any(row.tobytes() in contents for row in PROBLEM.features[:50].astype(dtype))


def test_saving_replaces_the_same_run_but_nothing_else(repaired, run):
    repaired.save(run)
    wg.load(run).save(run)
    with pytest.raises(wg.InputError, match="another run"):
        PROBLEM.repair(method="threshold").save(run)
    assert wg.load(run).to_dict() == repaired.to_dict()
    PROBLEM.repair(method="threshold").save(run, overwrite=True)
    (run / "notes.txt").write_text("mine")
    wg.load(run).save(run)
    assert (run / "notes.txt").read_text() == "mine"
    assert wg.load(run).method == "threshold"
    assert list(run.parent.iterdir()) == [run]


def test_a_save_that_fails_leaves_the_earlier_run(repaired, run, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    other = PROBLEM.repair(method="threshold")
    monkeypatch.setattr(type(run), "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        other.save(run, overwrite=True)
    assert wg.load(run).to_dict() == repaired.to_dict()
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize("name", ["run.json", "correction.safetensors"])
def test_a_damaged_run_is_refused(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:-20])
    with pytest.raises(wg.InputError, match="damaged"):
        wg.load(run)


def test_a_newer_format_asks_for_an_upgrade(run):
    (run / "run.json").write_text(json.dumps({"format_version": 999}))
    with pytest.raises(wg.InputError, match="Upgrade"):
        wg.load(run)
