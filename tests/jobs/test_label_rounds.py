"""Which rows `label` draws, in which round, and what a repair then says of more labels."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import spurious

import worstgroup as wg
from worstgroup.inputs.annotations import answered, waiting

ROWS = spurious(6000)
PLACE = ROWS.place.astype(int)
GIVEN = {"head": ROWS.head, "split": ROWS.split}
TEST = np.flatnonzero(ROWS.split == "test")


def label(**options):
    return wg.label(ROWS.features, ROWS.labels, **GIVEN | {"attribute": "place"} | options)


def repair(labelled, **options):
    return wg.repair(ROWS.features, ROWS.labels, attributes=labelled, **GIVEN | options)


def by_hand(labelled, most=None):
    return answered(labelled, {each.row: PLACE[each.row] for each in waiting(labelled)[:most]})


@pytest.fixture(scope="module")
def asked():
    return label(ask=PLACE.take)


@pytest.fixture(scope="module")
def first():
    return label(values=[0, 1])


def test_a_person_gets_in_two_rounds_the_rows_that_a_function_gets_in_one_call(first, asked):
    assert (len(first.answers), first.postponed) == (110, 130)
    assert label(previous=by_hand(first, 109), budget=0).postponed == 130
    second = label(previous=by_hand(first), budget=0)
    assert (len(waiting(second)), second.postponed) == (130, 0)
    assert by_hand(second).answers == asked.answers


def test_the_draw_is_stratified_by_the_repair_that_the_answers_then_give(asked):
    is_right = repair(asked).predict(ROWS.features[TEST]) == ROWS.labels[TEST]
    strata, is_changed = asked.strata[TEST], is_right != asked.is_right
    assert len({*zip(strata, is_right, strict=True)}) == len({*strata})
    table = asked.to_frame().filter(purpose="audit")
    assert (1 / table["chance"]).sum() == pytest.approx(len(TEST))
    assert np.isin(table["row"], TEST[is_changed]).mean() > 2 * is_changed.mean()


def test_the_audits_answers_do_not_move_the_repair_that_guides_the_draw(asked):
    lying = label(ask=lambda rows: np.where(np.isin(rows, TEST), rows % 2, PLACE[rows]))
    is_right = repair(asked).predict(ROWS.features[TEST]) == ROWS.labels[TEST]
    assert len({*zip(lying.strata[TEST], is_right, strict=True)}) == lying.strata.max() + 1


@pytest.mark.parametrize(
    "options",
    [
        {"method": "marla"},
        {"method": "threshold", "goal": "false_positive_rate"},
        {"method": "marla", "goal": "balanced_accuracy"},
        {"method": "marla", "by_class": False},
    ],
    ids=str,
)
def test_the_draw_serves_another_repair_too(asked, options):
    found = repair(asked, **options).change.worst_group
    true = repair(asked, audit_attributes=PLACE, **options).change.worst_group
    assert found.interval[0] <= true.difference <= found.interval[1]
    assert found.difference == pytest.approx(true.difference, abs=0.1)


@pytest.mark.parametrize("more", [1, 5])
def test_a_few_more_rows_leave_no_stratum_without_a_chance(more):
    few = label(ask=PLACE.take, budget=60)
    table = label(ask=PLACE.take, previous=few, budget=more, purpose="audit").to_frame()
    assert len(table) == 60 + more
    assert (1 / table["chance"]).sum() == pytest.approx(len(TEST))


def test_no_more_rows_are_postponed_than_there_are():
    split = np.where(np.isin(np.arange(6000), TEST[90:]), "train", ROWS.split)
    assert label(values=[0, 1], split=split).postponed == 20


def test_answers_outlast_a_repair_that_cannot_be_fitted(monkeypatch):
    def refusing(*_):
        raise wg.InputError("No repair.")

    monkeypatch.setattr("worstgroup.jobs.label.rounds.choose", refusing)
    assert sum(each.is_given for each in label(ask=PLACE.take).answers) == 240


def test_the_advice_is_to_answer_the_rows_that_wait(first):
    result = repair(by_hand(first, 10))
    (note,) = (each for each in result.notes if getattr(each, "kind", "") == "rows-waiting")
    assert result.summary().answers["What to do next"] == note


def test_an_inconclusive_verdict_names_the_labels_that_then_settle_it():
    enough = label(ask=PLACE.take, purpose="repair")
    few = label(ask=PLACE.take, previous=enough, purpose="audit", budget=16)
    result = repair(few)
    outlook = result.change.outlook
    assert result.verdict == "inconclusive"
    assert f"--budget {outlook.labels})" in result.summary().answers["What to do next"]
    more = label(ask=PLACE.take, previous=few, purpose="audit", budget=outlook.labels)
    assert repair(more).verdict == "improved"

    hopeless = replace(result.change, outlook=replace(outlook, labels=None))
    assert "--budget" not in replace(result, change=hopeless).summary().answers["What to do next"]


def test_a_threshold_moves_the_groups_of_a_class_one_way(asked):
    result = repair(asked)
    for shift in (result.threshold_shift, result.same_alerts):
        way = np.sign(shift.alerts.count - result.before.alerts.count)
        for old, new in zip(result.before.counted_groups, shift.counted_groups, strict=True):
            assert way * (1 if old.label == 1 else -1) * (new.value - old.value) >= -1e-12
