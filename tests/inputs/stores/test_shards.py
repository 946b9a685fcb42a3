import platform

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worstgroup as wg
from worstgroup.core.splits import Splitter
from worstgroup.inputs.stores.store import write_store

FEATURES = np.arange(150, dtype=np.float16).reshape(50, 3)


def sharded(folder):
    write_store(folder, np.split(FEATURES, [7, 30]), pl.DataFrame({"label": np.arange(50) % 2}))
    return folder


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return wg.open_store(sharded(tmp_path_factory.mktemp("shards") / "store")).features


@given(
    st.lists(st.integers(-50, 49)).map(lambda rows: np.array(rows, dtype=int))
    | st.slices(50)
    | st.integers(0, 49)
)
def test_shards_read_like_one_array(features, rows):
    np.testing.assert_array_equal(features[rows], FEATURES[rows])
    np.testing.assert_array_equal(features[rows, 1:], FEATURES[rows, 1:])


@pytest.mark.parametrize("damage", ["missing", "truncated", "shorter"])
def test_a_damaged_shard_is_named(tmp_path, damage):
    shard = sharded(tmp_path / "store") / "features-00001.npy"
    opened = wg.open_store(tmp_path / "store").features
    if damage == "missing":
        shard.unlink()
    elif damage == "truncated":
        shard.write_bytes(shard.read_bytes()[:-10])
    else:
        np.save(shard, FEATURES[:5])
    with pytest.raises(wg.InputError, match=r"features-00001\.npy"):
        wg.open_store(tmp_path / "store")
    # As on a worker, which is sent a store that was opened elsewhere.
    with pytest.raises(wg.InputError, match=rf"{platform.node()}.*00001\.npy.*same path") as raised:
        opened[:]
    assert "again" not in str(raised.value)


def test_a_new_store_leaves_no_old_shard_and_keeps_other_files(tmp_path):
    folder, other = sharded(tmp_path / "store"), ([FEATURES[:2]], pl.DataFrame({"label": [0, 1]}))
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(wg.InputError, match="another store"):
        write_store(folder, *other)
    write_store(folder, *other, overwrite=True)
    names = {path.name for path in folder.iterdir()}
    assert names == {"artifact.json", "features.npy", "rows.parquet", "notes.txt"}


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ('{"format_version": 2, "shards": []}', "Upgrade"),
        ('{"format_version": 1, "shards": []}', "one or more files"),
        ('{"format_version": 1, "shards": [', "damaged"),
    ],
)
def test_a_list_of_shards_that_cannot_be_used_is_refused(listed, message, tmp_path):
    (sharded(tmp_path) / "manifest.json").write_text(listed)
    with pytest.raises(wg.InputError, match=message):
        wg.open_store(tmp_path)


def test_a_sample_is_proportional_but_keeps_small_strata():
    strata = np.repeat([0, 1, 2], [90_000, 9_980, 20])
    drawn = Splitter(strata, np.random.default_rng(0)).sample(5000)
    assert np.bincount(strata[drawn]).tolist() == [4500, 499, 20]
    assert (np.diff(drawn) > 0).all()
