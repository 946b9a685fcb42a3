"""Files saved in each format version must open whole in every later release. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import worstgroup as wg

SAVED = Path(__file__).parents[1] / "saved" / "version-1"


def assert_holds(found, stored):
    """Later releases may add fields, but not lose or change one."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


@pytest.mark.parametrize("name", ["marla", "ssa", "dpe", "table"])
def test_a_saved_run_opens_whole_and_predicts_as_it_did(name, tmp_path):
    result, store = wg.load(SAVED / f"run-{name}"), wg.open_store(SAVED / "store")
    assert_holds(
        result.to_dict(), json.loads((SAVED / f"run-{name}" / "run.json").read_text())["result"]
    )
    assert len(result.rows["audit"]) == result.after.size
    features = pl.read_parquet(SAVED / "table.parquet") if name == "table" else store.features
    expected = pl.read_parquet(SAVED / "probabilities.parquet")[name]
    np.testing.assert_allclose(result.predict_proba(features)[:, 1], expected, atol=1e-5)
    result.save(tmp_path / "again")


def test_saved_stores_open_whole():
    whole, sharded = wg.open_store(SAVED / "store"), wg.open_store(SAVED / "sharded-store")
    np.testing.assert_array_equal(whole.features, np.load(SAVED / "store" / "features.npy"))
    np.testing.assert_array_equal(sharded.features, whole.features)
    np.testing.assert_array_equal(sharded.head.weight, whole.head.weight)
    assert sharded.rows.equals(whole.rows)
    assert sharded.classes == ["no", "yes"]
