import numpy as np
import pytest
from synthetic import spurious, write_store

import worstgroup as wg
from worstgroup.inputs.stores.store import Dataset, open_store


def test_a_store_gives_back_what_was_written(tmp_path):
    problem = spurious(30)
    found = open_store(write_store(problem, tmp_path / "store", {"classes": "[1, 0]"}))
    np.testing.assert_allclose(found.head(found.features), problem.logits, atol=1e-5)
    assert found.rows["label"].to_list() == problem.labels.tolist()
    assert found.classes == [1, 0]


@pytest.mark.parametrize("name", ["features.npy", "rows.parquet", "head.safetensors"])
def test_a_file_that_is_cut_short_is_named(name, tmp_path):
    path = write_store(spurious(30), tmp_path / "store") / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(wg.InputError, match=name):
        open_store(path.parent)


def test_features_of_other_rows_are_refused(tmp_path):
    store = write_store(spurious(30), tmp_path / "store")
    np.save(store / "features.npy", np.zeros((29, 10)))
    with pytest.raises(wg.InputError, match=r"29 rows.*30"):
        open_store(store)


def test_a_store_and_its_features_print_on_one_line(tmp_path):
    store = open_store(write_store(spurious(30), tmp_path / "store"))
    assert repr(store).startswith("Dataset(30 rows, 10 features, a head of 2 classes, columns ")
    assert "'label'" in repr(store) and "\n" not in repr(store)
    assert repr(store.features).startswith("StoredFeatures(30 × 10 float")
    assert repr(Dataset(store.rows)).startswith("Dataset(30 rows, no features, no head")
