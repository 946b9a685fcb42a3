"""SQL, ONNX and the wrapper decide from a judge's answer as `predict` does."""

import os
import pickle
import sqlite3
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from judges import judged

import worstgroup as wg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

X, LABELS, ANSWERS, GROUPS = judged(400)
TABLE = pl.DataFrame({"x": X[:, 1], "far": X[:, 0] > 2, "answer": X[:, 2]})
IS_ANSWERED = np.isin(ANSWERS, ["yes", "no"])
SPELLINGS = ["Yes", " no", "NO.", "yes.\n", "No\n", "Yes, because", "yes..", None, ""]
NEW = np.resize(np.array(SPELLINGS, object), len(X))


def repaired(features, sees_refusals, **more):
    split = np.where(IS_ANSWERED | sees_refusals, "val", "unused")
    given = {"predictions": ANSWERS, "attributes": GROUPS, "split": split}
    return wg.repair(features, LABELS, **given, method=wg.methods.GroupBalanced(0.001), **more)


def unchecked(result):
    """The new rows have far more refusals than is usual."""
    return replace(result, base_model=replace(result.base_model, checks_scores=False))


@pytest.mark.parametrize("sees_refusals", [True, False])
def test_sql(sees_refusals, tmp_path):
    result = repaired(TABLE, sees_refusals)
    result.export(tmp_path / "repair.sql", "sql")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (x, far, answer, answer_)")
    rows = [(*row, answer) for row, answer in zip(TABLE.iter_rows(), NEW, strict=True)]
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    found = database.execute(f"SELECT {(tmp_path / 'repair.sql').read_text()} FROM t").fetchall()
    database.close()
    expected = unchecked(result).predict(TABLE, NEW).tolist()
    assert [label for (label,) in found] == expected
    assert (None in expected) != sees_refusals


def test_onnx_and_the_wrapper(tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    result = unchecked(repaired(X, True, goal=wg.Goal(max_review_rate=0.1)))
    result.export(tmp_path / "repair.onnx", "onnx")
    inputs = {"features": X.astype(np.float32), "answer": np.where(np.equal(NEW, None), "", NEW)}
    _, probabilities, labels, reviews = runtime.InferenceSession(tmp_path / "repair.onnx").run(
        None, inputs
    )
    np.testing.assert_allclose(probabilities, result.predict_proba(X, NEW), atol=1e-4)
    np.testing.assert_array_equal(labels, result.predict(X, NEW))
    assert np.mean(reviews != result.needs_review(X, NEW)) < 0.005

    result.export(tmp_path / "repair.pkl", "sklearn")
    wrapper = pickle.loads((tmp_path / "repair.pkl").read_bytes())
    np.testing.assert_array_equal(wrapper.predict(X, NEW), labels)
    for to in ("head", "transformers"):
        with pytest.raises(wg.InputError, match="judge's output"):
            result.export(tmp_path / "other", to)
