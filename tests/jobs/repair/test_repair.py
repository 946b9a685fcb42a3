import logging
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import special
from synthetic import assert_same_model, patients, spurious, worst_accuracy

import worstgroup as wg

PROBLEM = spurious(1200)
TEST = PROBLEM.rows("test")


@pytest.fixture(scope="module")
def repaired():
    return PROBLEM.repair()


@pytest.mark.parametrize("method", ["marla", "threshold", "auto"])
@pytest.mark.parametrize("way", ["head", "logits"])
def test_changing_or_deleting_test_rows_leaves_the_model_bit_identical(method, way):
    def fit(problem):
        base = {way: getattr(problem, way)}
        binned = {"attributes": {"place": problem.place, "x": problem.features[:, 9]}}
        return problem.repair(method=method, bins={"x": 2}, **binned, **base)

    changed = replace(
        PROBLEM,
        features=np.where(TEST[:, None], 50 + PROBLEM.features[::-1], PROBLEM.features),
        labels=np.where(TEST, 1 - PROBLEM.labels, PROBLEM.labels),
        place=np.where(TEST, -7, PROBLEM.place),
    )
    original, without = fit(PROBLEM), fit(PROBLEM.take(~TEST))
    assert_same_model(original, fit(changed))
    assert_same_model(original, without)
    assert (without.verdict, without.before, without.after) == ("not assessed", None, None)


def test_test_rows_do_not_reach_a_base_model_that_is_fitted_here():
    def fit(table):
        features = table.select("age", "dose", "ward")
        return wg.repair(features, table["outcome"], split=table["split"], method="marla")

    table = patients()
    is_test = pl.col("split") == "test"
    changed = table.with_columns(
        age=pl.when(is_test).then(900).otherwise("age"),
        ward=pl.when(is_test).then(pl.lit("annex")).otherwise("ward"),
    )
    original = fit(table)
    for other in (fit(changed), fit(table.filter(~is_test))):
        assert_same_model(original, other)
        np.testing.assert_array_equal(original.predict_proba(table), other.predict_proba(table))


@pytest.mark.parametrize("method", ["marla", "auto"])
@pytest.mark.parametrize("split", [PROBLEM.split, None], ids=["given split", "default split"])
def test_audit_attributes_leave_the_model_bit_identical(method, split):
    first, *others = (
        PROBLEM.repair(method=method, split=split, audit_attributes=attributes)
        for attributes in ({"place": PROBLEM.place}, {"other": np.arange(1200) % 5}, None)
    )
    for other in others:
        assert_same_model(first, other)


def test_the_run_records_what_each_stage_saw():
    shift = np.arange(1200) % 2
    found = PROBLEM.repair(attributes={"shift": shift}, audit_attributes={"place": PROBLEM.place})
    for stage, part, attributes in [
        ("fitting", "adapt", ()),
        ("selection", "val", ("shift",)),
        ("audit", "test", ("place",)),
    ]:
        np.testing.assert_array_equal(found.rows[stage], np.flatnonzero(PROBLEM.rows(part)))
        assert (found.seen[stage].rows, found.seen[stage].attributes) == ({part: 400}, attributes)


def test_the_audits_are_of_the_models_own_predictions_on_the_test_rows(repaired):
    test = PROBLEM.take(TEST)
    for audit, predicted in [
        (repaired.before, test.logits.argmax(axis=1)),
        (repaired.after, repaired.predict(test.features)),
    ]:
        assert audit.accuracy == np.mean(predicted == test.labels)
        assert audit.worst_group_accuracy == worst_accuracy(test.labels, predicted, test.place)


@pytest.mark.parametrize("method", ["marla", "auto"])
def test_a_model_that_cannot_be_beaten_is_kept(method):
    logits = 6 * np.eye(2)[PROBLEM.labels] - 3
    found = PROBLEM.repair(logits=logits, method=method)
    assert (found.selection.chosen.source, found.verdict) == ("original", "inconclusive")
    np.testing.assert_allclose(
        found.predict_proba(PROBLEM.features, logits=logits), special.softmax(logits, axis=1)
    )


def test_the_summary_gives_the_interval_the_size_the_cost_and_the_threshold_shift(repaired):
    text = " ".join(repaired.summary().answers.values())
    worst = min(repaired.before.groups, key=lambda group: group.accuracy)
    figures = [
        *worst.interval,
        *repaired.change.worst_group.interval,
        repaired.change.accuracy.difference,
        repaired.threshold_shift.worst_group_accuracy,
    ]
    assert f"{worst.size} rows" in text
    assert all(f"{100 * figure:.1f}" in text for figure in figures)


def test_a_repair_that_fails_on_the_test_rows_is_worse_and_says_to_keep_the_original():
    labels = np.where(TEST, PROBLEM.logits.argmax(axis=1), PROBLEM.labels)  # the head's own
    found = replace(PROBLEM, labels=labels).repair(attributes=PROBLEM.place, by_class=False)
    assert found.verdict is wg.Verdict.WORSE
    assert "Keep the original" in found.summary().answers["What to do next"]


def test_with_no_attributes_it_says_that_only_classes_were_judged():
    found = PROBLEM.repair(audit_attributes=None)
    assert found.judged_on == "classes"
    assert found.after.worst_group_accuracy == found.after.worst_class_accuracy


def test_a_prediction_depends_on_its_own_row_alone(repaired):
    together = repaired.predict_proba(PROBLEM.features[:20])
    alone = [repaired.predict_proba(row[None])[0] for row in PROBLEM.features[:20]]
    np.testing.assert_allclose(alone, together, atol=1e-12)
    assert repaired.predict(PROBLEM.features[:0]).shape == (0,)


def test_the_seed_decides_the_default_split():
    first, again, other = (PROBLEM.repair(split=None, random_state=seed) for seed in (1, 1, 2))
    assert_same_model(first, again)
    assert not np.array_equal(first.rows["audit"], other.rows["audit"])


def test_adaptation_rows_that_the_model_trained_on_are_pointed_out(repaired):
    memorised = PROBLEM.logits + 20 * np.eye(2)[PROBLEM.labels] * PROBLEM.rows("adapt")[:, None]
    with pytest.warns(wg.WorstGroupWarning, match=r"trained on them.*'train'"):
        PROBLEM.repair(logits=memorised)
    assert not repaired.warnings


def test_too_few_errors_are_pointed_out():
    with pytest.warns(wg.WorstGroupWarning, match="too few"):
        spurious(120).repair()


def test_with_no_base_model_a_fifth_of_the_training_rows_is_kept_to_adapt_on():
    split = np.where(PROBLEM.rows("adapt"), "train", PROBLEM.split)
    found = PROBLEM.repair(head=None, split=split)
    assert (len(found.rows["base model"]), len(found.rows["fitting"])) == (320, 80)
    assert sorted(np.concatenate([*found.rows.values()])) == list(range(1200))
    assert any("No base model" in note for note in found.notes)


def test_no_input_and_no_global_state_is_touched():
    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        arrays = [legacy[1], PROBLEM.features, PROBLEM.labels, *PROBLEM.head]
        root = logging.getLogger()
        return [a.tobytes() for a in arrays], legacy[2], np.geterr(), root.level, [*root.handlers]

    before = state()
    PROBLEM.repair(random_state=None)
    PROBLEM.repair(head=None, split=None)
    assert state() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "marl"}, "Did you mean 'marla'"),
        ({"logits": PROBLEM.logits, "head": PROBLEM.head}, "one way"),
        ({"score_kind": "logits"}, "no effect"),
        ({"head": (np.ones((2, 3)), np.zeros(2))}, "10 columns, but the model takes 3"),
        ({"head": (PROBLEM.head[0].T, np.zeros(2))}, "classes × features"),
        ({"split": np.where(TEST, "test", "train")}, "did not train on"),
        ({"head": None}, "no 'train' rows"),
        ({"random_state": -1}, "seed"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(wg.InputError, match=message):
        PROBLEM.repair(**options)


def test_a_repair_of_scores_needs_scores_to_predict():
    with pytest.raises(wg.InputError, match="logits="):
        PROBLEM.repair(logits=PROBLEM.logits).predict(PROBLEM.features)
