"""A verdict holds on fresh rows, whatever is repeated, missing or masked."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from synthetic import no_shortcut, spurious

import worstgroup as wg


@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_copies_stay_on_one_side_and_count_once(holder):
    problem = no_shortcut(300)
    source = np.random.default_rng(0).permutation(np.arange(300).repeat(8))
    copied = problem.take(source)
    result = wg.repair(holder(copied.features), copied.labels, logits=copied.logits, method="marla")
    fitted, chosen, tested = (
        set(source[result.rows[s]]) for s in ("fitting", "selection", "audit")
    )
    assert not (fitted & chosen or fitted & tested or chosen & tested)
    once = list(tested)
    alone = wg.audit(problem.labels[once], problem.logits[once])
    assert result.before.accuracy_interval == pytest.approx(alone.accuracy_interval, abs=0.01)


def test_rows_that_share_an_id_stay_on_one_side():
    problem, ids = no_shortcut(900), np.arange(900) % 150
    result = problem.repair(split=None, ids=ids)
    assert not set(ids[result.rows["fitting"]]) & set(ids[result.rows["audit"]])


def test_a_given_split_that_parts_an_id_is_warned_of():
    with pytest.warns(wg.WorstGroupWarning, match="share an id"):
        no_shortcut(900).repair(ids=np.arange(900) // 6)


@pytest.mark.parametrize("method", ["auto", "dfr", "marla", "group-dro"])
def test_a_class_without_held_out_rows_keeps_its_accuracy(method):
    problem = spurious(2400, n_classes=4)
    is_absent = problem.labels == 3
    split = np.where(is_absent, "train", problem.split)
    result = problem.repair(split=split, method=method, attributes=problem.place)
    before = np.mean(problem.logits[is_absent].argmax(axis=1) == 3)
    assert np.mean(result.predict(problem.features[is_absent]) == 3) > before - 0.1


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_masked_logit_fits_like_minus_infinity(mask):
    problem, figures = spurious(n_classes=3), []
    for value in (-np.inf, mask):
        logits = problem.logits
        logits[np.flatnonzero(problem.labels == 0)[::40], 2] = value
        result = problem.repair(logits=logits, method="auto", attributes=problem.place)
        figures.append(result.after.group_balanced_accuracy)
    assert figures[0] == pytest.approx(figures[1], abs=0.01)


@pytest.mark.parametrize("blank", [np.nan, -100])
def test_a_few_blank_labels_are_left_out(blank):
    problem = spurious(600)
    labels = np.r_[[blank] * 7, problem.labels[7:]]
    audit = wg.audit(labels, problem.logits)
    assert audit.groups == wg.audit(problem.labels[7:], problem.logits[7:]).groups
    assert any("7 of 600" in note for note in audit.notes)
    result = wg.repair(problem.features, labels, head=problem.head, method="marla")
    assert min(rows.min() for rows in result.rows.values()) >= 7


def test_a_declared_group_without_rows_is_too_little_evidence():
    labels = np.arange(400) % 2
    site = pd.Series(pd.Categorical(["a", "a", "b", "b"] * 100, categories=["a", "b", "c"]))
    assert wg.audit(labels, labels, site).gate(0.8).outcome == "too little evidence"
    assert wg.audit(labels, labels, site.cat.remove_unused_categories()).gate(0.8)


def test_a_group_that_fitting_never_saw_is_marked():
    problem = spurious()
    site = np.where(problem.rows("test") & (problem.place == 1), "new", "old")
    result = problem.repair(attributes={"site": site}, method="auto")
    assert {g.attributes["site"] for g in result.after.groups if g.unseen} == {"new"}


@pytest.mark.parametrize("has_split", [False, True])
def test_audit_and_repair_bin_alike(has_split):
    problem = spurious()
    shared = {"bins": {"x": 3}, "split": problem.split if has_split else None}
    attributes = {"x": problem.features[:, -1]}
    audit = wg.audit(problem.labels, problem.logits, attributes, **shared)
    before = problem.repair(attributes=attributes, **shared).before
    assert [group.name for group in before.groups] == [group.name for group in audit.groups]


def test_a_common_value_gets_a_bin_of_its_own():
    gain, labels = np.r_[np.zeros(700), np.arange(1, 301)], np.arange(1000) % 2
    audit = wg.audit(labels, labels, {"gain": gain}, bins={"gain": 4}, by_class=False)
    assert max(group.size for group in audit.groups) == 700


def test_a_huge_feature_is_an_input_error():
    problem = spurious(600)
    problem.features[3, 0] = 1e30
    with pytest.raises(wg.InputError):
        problem.repair(method="auto")


def test_wide_sparse_features_are_repaired_and_searched():
    problem = spurious()
    blank = sparse.csr_array((len(problem.labels), 90_000))
    features = sparse.hstack([blank, sparse.csr_array(problem.features)], format="csr")
    result = wg.repair(features, problem.labels, logits=problem.logits, attributes=problem.place)
    assert result.verdict == "improved"
    assert wg.discover(problem.labels, problem.logits, features=features).slices


@pytest.mark.parametrize("form", ["counter", "last digits", "id column"])
def test_a_subject_is_found_without_being_named(form):
    source, rng = np.arange(200).repeat(5), np.random.default_rng(0)
    copied = no_shortcut(200).take(source)
    frame, logits = pd.DataFrame(copied.features).add_prefix("x"), copied.logits
    if form == "counter":
        frame["visit"] = np.arange(1000)
    elif form == "last digits":
        logits += 1e-9 * rng.normal(size=logits.shape)
    else:
        frame = (frame + rng.normal(size=frame.shape)).assign(patient_id=source)
    result = wg.repair(frame, copied.labels, logits=logits, method="marla")
    assert not set(source[result.rows["fitting"]]) & set(source[result.rows["audit"]])


def test_a_few_huge_cells_do_not_flatten_a_column():
    problem = no_shortcut(width=1)
    frame = pd.DataFrame({"x": problem.features[:, 0] + 2 * problem.labels})
    frame.loc[::200, "x"] = 1e30
    assert wg.repair(frame, problem.labels).before.accuracy > 0.85
