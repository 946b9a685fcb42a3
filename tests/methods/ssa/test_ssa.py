from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from synthetic import assert_same_model, spurious

import worstgroup as wg
from worstgroup.core.columns import Column
from worstgroup.core.loss import Design
from worstgroup.core.rows import Rows
from worstgroup.methods import DFR, SSA, GroupBalanced, GroupDRO
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.ssa.spreading import SelfTraining, spread_attribute

PROBLEM = spurious(900, width=6)
HELD_OUT = np.flatnonzero(PROBLEM.rows("adapt", "val"))
PLACE = np.array(["land", "water"])[PROBLEM.place]
QUICK = GroupBalanced([1e-2, 1e-3])


def only(rows, values=PLACE):
    return np.where(np.isin(np.arange(len(values)), rows), values.astype(object), None)


def repair(method, rows=HELD_OUT[:100], **options):
    attributes, audited = {"place": only(rows)}, {"place": PLACE}
    return PROBLEM.repair(method=method, attributes=attributes, audit_attributes=audited, **options)


@pytest.fixture(scope="module")
def repaired():
    return repair("ssa")


@pytest.mark.parametrize("n_folds", [2, 3])
def test_no_row_is_labelled_by_a_predictor_that_trained_on_it(n_folds):
    held = PROBLEM.take(HELD_OUT[:150])
    place = Column((0, 1), np.where(np.arange(150) < 40, held.place, -1))
    rows = Rows(held.labels, (0, 1), held.features, held.logits, held.rows("adapt"), {"p": place})
    space = HeadSpace.of(rows)
    moved = space.design.columns.copy()
    moved[:-1, -1] *= 0.5
    plain, changed = (
        spread_attribute(
            replace(space, design=design), "p", np.random.default_rng(0), "fixed", 0.6, n_folds
        ).probabilities[40:-1]
        for design in (space.design, replace(space.design, columns=moved))
    )
    # Moving one blank row shifts every predictor that trained on it. The predictor that labels it
    # must not budge, so exactly the other rows of its fold keep their probabilities.
    unmoved = (plain == changed).all(axis=1).sum()
    assert unmoved + 1 in {110 // n_folds, -(-110 // n_folds)}


def test_a_round_minimises_the_balanced_loss_plus_the_mean_over_the_accepted_rows():
    held, labelled, pool = PROBLEM.take(HELD_OUT), np.arange(60), np.arange(60, 600)
    design = Design.of(held.features.T, np.zeros((600, 2)), held.place)
    rounds = SelfTraining(design, held.labels).rounds(
        labelled, pool, design.ridge(np.full((1, 6), 0.02))
    )
    start, first = next(rounds), next(rounds)
    taken = pool[first.acceptance.accepted]
    guesses = held.features[taken] @ start.parameters[0, :-1] > 0
    cells = (2 * held.labels + held.place)[labelled]
    expected = LogisticRegression(C=1 / 0.02, fit_intercept=False, tol=1e-8).fit(
        held.features[np.append(labelled, taken)],
        np.append(held.place[labelled], guesses),
        np.append(1 / (4 * np.bincount(cells)[cells]), np.full(len(taken), 1 / len(taken))),
    )
    assert len(taken) > 20
    assert_allclose(first.parameters[0, :-1], expected.coef_[0], atol=0.02)


def test_a_hundred_labels_repair_the_shortcut(repaired):
    assert (repaired.knowledge, repaired.verdict) == ("few", "improved")
    assert repaired.selection.chosen.settings.keys() == {"adjustment", "penalty"}
    assert repaired.after.worst_group_accuracy > 0.8


def test_the_spread_table_keeps_given_values_and_fills_every_blank(repaired):
    table = repaired.spread_attributes["place"]
    given, guessed = table.filter("labelled"), table.filter(labelled=False)
    assert_array_equal(table["row"], HELD_OUT)
    assert given["value"].to_list() == PLACE[HELD_OUT[:100]].tolist()
    assert (given["confidence"] == 1).all()
    assert np.mean(guessed["value"].to_numpy() == PLACE[HELD_OUT[100:]]) > 0.93
    assert 0.5 <= guessed["confidence"].min() < 0.95


def test_the_thresholds_describe_each_group_and_survive_saving(repaired, tmp_path):
    groups = repaired.details.thresholds
    names = np.array(
        [f"class {y}, place = {a}" for y, a in zip(PROBLEM.labels, PLACE, strict=True)]
    )
    assert [group.group for group in groups] == sorted(set(names))
    assert [g.labelled for g in groups] == [
        np.sum(names[HELD_OUT[:100]] == g.group) for g in groups
    ]
    assert sum(group.spread for group in groups) == 500
    smallest = min(groups, key=lambda group: group.labelled)
    assert smallest.threshold == pytest.approx(0.95)
    budget = smallest.labelled + smallest.accepted
    assert all(group.accepted <= max(budget - group.labelled, 0) + 1 for group in groups)
    repaired.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").details.thresholds == groups


def test_a_fixed_threshold_favours_the_large_groups():
    groups = repair(SSA(QUICK, "fixed", confidence=0.9)).details.thresholds
    assert [group.threshold for group in groups] == pytest.approx([0.9] * 4)
    accepted = [group.accepted for group in groups]
    assert min(accepted[0], accepted[3]) > 3 * max(accepted[1], accepted[2])


def test_without_pseudo_labels_the_blanks_are_still_filled():
    groups = repair(SSA(QUICK, "none")).details.thresholds
    assert {(group.threshold, group.accepted) for group in groups} == {(None, 0)}
    assert sum(group.spread for group in groups) == 500


@pytest.mark.parametrize("then", [QUICK, GroupDRO(0, 1e-3), DFR(retrains=2)])
def test_with_no_blanks_it_is_its_second_phase(then):
    assert_same_model(repair(SSA(then), HELD_OUT), repair(then, HELD_OUT))


def test_soft_memberships_give_another_head_that_also_repairs():
    soft, hard = repair(SSA(QUICK, soft=True)), repair(SSA(QUICK))
    assert not np.allclose(soft.correction.weight, hard.correction.weight, atol=1e-3)
    assert soft.after.worst_group_accuracy > 0.7


@pytest.mark.parametrize(
    "rows",
    [
        *(HELD_OUT[:count] for count in (1, 2, 10, 25)),
        HELD_OUT[1:],
        HELD_OUT[PROBLEM.labels[HELD_OUT] == 0][:40],
        HELD_OUT[PROBLEM.place[HELD_OUT] == 0][:40],
    ],
    ids=["1", "2", "10", "25", "one blank", "one class", "one value"],
)
def test_awkward_labelled_sets_still_help(rows):
    result = repair(SSA(QUICK), rows)
    assert result.spread_attributes["place"]["labelled"].sum() == len(rows)
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.1


def test_three_classes_and_values_with_an_empty_cell():
    problem = spurious(1200, n_classes=3)
    problem = problem.take((problem.labels != 0) | (problem.place != 2))
    attributes = {"place": only(np.arange(240), problem.place)}
    result = problem.repair(
        method=SSA(QUICK), attributes=attributes, audit_attributes={"place": problem.place}
    )
    table = result.spread_attributes["place"]
    assert np.mean(table["value"].to_numpy() == problem.place[table["row"]]) > 0.9
    assert [g.group for g in result.details.thresholds if not g.labelled] == ["class 0, place = 2"]
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


@pytest.mark.parametrize(
    ("grouping", "soft"),
    [("crossed", False), ("crossed", True), ("separate", False), ("membership", True)],
)
def test_several_attributes_under_every_grouping(grouping, soft):
    flags = {"land": PROBLEM.place == 0, "water": PROBLEM.place == 1}
    result = PROBLEM.repair(
        method=SSA(QUICK, soft=soft),
        attributes={
            "land": only(HELD_OUT[:80], flags["land"]),
            "water": only(HELD_OUT[60:160], flags["water"]),
        },
        audit_attributes=flags,
        grouping=grouping,
    )
    counts = {name: table["labelled"].sum() for name, table in result.spread_attributes.items()}
    assert counts == {"land": 80, "water": 100}
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


def test_selection_can_keep_to_the_labelled_rows(repaired):
    assert repaired.selection.rule == "worst imputed group"
    assert repair(SSA(QUICK), selection="worst-group").selection.rule == "worst group"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": "adaptve"}, "Did you mean 'adaptive'"),
        ({"confidence": 1}, "between 0 and 1"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"thresholds": "none", "confidence": 0.8}, "confidence has no effect"),
        ({"thresholds": "none", "folds": 5}, "folds has no effect"),
        ({"then": "marla"}, "must use groups"),
        ({"then": "groupdro"}, "Did you mean 'group-dro'"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(wg.InputError, match=message):
        SSA(**options)
