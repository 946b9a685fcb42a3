"""A second embedding, beside features that only repeat the model's decision."""

import numpy as np
import polars as pl
import pytest
from judges import judged

import worstgroup as wg

SECOND, LABELS, ANSWERS, GROUPS = judged(refusing=0)
RNG = np.random.default_rng(1)
OWN = 1000 * (2.0 * (ANSWERS == "yes") - 1 + RNG.normal(size=len(LABELS)) / 4)[:, None]
HEAD, SPLIT = ([[0.002]], [0.0]), np.array(["adapt", "val", "test"] * 300)


def repair(extra, labels=LABELS, **more):
    given = {"head": HEAD, "attributes": GROUPS, "split": SPLIT}
    return wg.repair(OWN, labels, extra_features=extra, **given, **more)


@pytest.fixture(scope="module")
def kept():
    return repair(SECOND)


def test_one_that_gains_is_kept_and_served_and_one_that_does_not_changes_nothing(kept, tmp_path):
    plain, unused = repair(None), repair(np.ones((len(OWN), 3)))
    assert (kept.uses_extra_features, unused.uses_extra_features) == (True, False)
    assert "extra-features-unused" in [note.kind for note in unused.notes]
    np.testing.assert_array_equal(unused.predict_proba(OWN), plain.predict_proba(OWN))
    assert kept.after.worst_group_accuracy > plain.after.worst_group_accuracy + 0.1

    kept.save(tmp_path / "run")
    is_right = wg.load(tmp_path / "run").predict(OWN, extra_features=SECOND) == LABELS
    assert is_right[SPLIT == "test"].mean() == pytest.approx(kept.after.accuracy)


def test_what_cannot_read_it_refuses(kept, tmp_path):
    assert kept.head is None
    for extra in (None, SECOND[:, :2], SECOND[:5]):
        with pytest.raises(wg.InputError, match="extra_features"):
            kept.predict(OWN, extra_features=extra)
    for to in ("head", "onnx", "sql", "sklearn", "transformers"):
        with pytest.raises(wg.InputError, match="second embedding"):
            kept.export(tmp_path / "out", to)
    with pytest.raises(wg.InputError, match="is the label"):
        repair(np.column_stack([SECOND, LABELS == "yes"]))


def test_test_rows_have_no_say_and_a_column_is_found_again(kept):
    second = np.where((SPLIT == "test")[:, None], 50 * RNG.normal(size=SECOND.shape), SECOND)
    frame = pl.DataFrame({"own": OWN, "second": second, "y": LABELS, "g": GROUPS, "split": SPLIT})
    other = wg.repair(frame, "y", head=HEAD, attributes="g", extra_features="second")
    found = other.predict_proba(frame.with_columns(second=SECOND))
    np.testing.assert_allclose(found, kept.predict_proba(OWN, extra_features=SECOND))


def test_another_point_of_the_frontier_reads_it_too(kept):
    other = repair(SECOND, method=kept.point(0))
    is_right = other.predict(OWN, extra_features=SECOND) == LABELS
    assert is_right[SPLIT == "test"].mean() == pytest.approx(other.after.accuracy)
