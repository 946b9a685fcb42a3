"""Groups that are ranges or categories of ordinary columns, and leave no telling cluster."""

import numpy as np
import pytest
from kinds import kinds
from scipy import special
from synthetic import collapsed, spurious, worst_accuracy

import worstgroup as wg
from worstgroup.core.rows import Rows
from worstgroup.methods import Auto
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.plausible import plausible_planes


def patients(seed, n=12_000):
    """A rare outcome and its true log-odds. Age weighs most, and the ward not at all."""
    rng = np.random.default_rng(seed)
    age, ward, signs = rng.normal(size=n), rng.integers(2, size=n), rng.normal(size=(n, 12))
    risk = 0.9 * age + 0.35 * signs.sum(axis=1) - 2.5
    labels = (rng.random(n) < special.expit(risk)).astype(int)
    return np.column_stack([age, ward, signs]), labels, risk


X, LABELS, RISK = patients(0)
NEW_X, NEW_LABELS, NEW_RISK = patients(1, 60_000)
IS_OLD, WARD = NEW_X[:, 0] > 0.7, NEW_X[:, 1]


def repair(**options):
    options = {"max_accuracy_drop": "any"} | options
    return wg.repair(X, LABELS, logits=RISK, score_kind="logits", **options)


def worst(result, attribute):
    return worst_accuracy(NEW_LABELS, result.predict(NEW_X, logits=NEW_RISK), attribute)


def collapse_check(rows):
    return CollapseCheck(
        CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(0))
    )


def test_a_range_of_a_column_gains_more_than_from_evening_out_the_classes():
    hedged = repair()
    for plain in (repair(method="threshold"), repair(method=Auto(hedge=False))):
        assert worst(hedged, IS_OLD) > worst(plain, IS_OLD) + 0.03
    assert hedged.suspected


def test_naming_an_unimportant_attribute_protects_the_others_on_request():
    ward = {"ward": X[:, 1]}
    hedged, alone = repair(attributes=ward, method=Auto(hedge=True)), repair(attributes=ward)
    assert worst(hedged, IS_OLD) > worst(alone, IS_OLD) + 0.03
    assert worst(hedged, WARD) > worst(alone, WARD) - 0.05
    assert "hedged" in kinds(hedged.notes)
    assert "hedged" not in kinds(alone.notes)


def test_named_groups_that_are_the_worst_off_give_nothing_up():
    old = {"old": X[:, 0] > 0.7}
    hedged, alone = repair(attributes=old), repair(attributes=old, method=Auto(hedge=False))
    np.testing.assert_array_equal(hedged.correction.weight, alone.correction.weight)


def test_naming_an_unimportant_attribute_does_not_hide_a_shortcut():
    problem = spurious(3000)
    coin = {"coin": np.random.default_rng(5).integers(2, size=3000)}
    audits = [
        problem.repair(method=Auto(hedge), attributes=coin, audit_attributes=problem.place).after
        for hedge in (True, False)
    ]
    assert audits[0].worst_group_accuracy > max(audits[1].worst_group_accuracy, 0.8)


@pytest.mark.parametrize("seed", range(3))
def test_a_guess_does_not_cost_the_worst_class_of_a_best_possible_model(seed):
    rng, gaps = np.random.default_rng(seed), np.array([1.5, 1.0, 0.5])
    labels = rng.integers(2, size=30_000)
    features = rng.normal(size=(30_000, 3)) + np.outer(labels - 0.5, gaps)
    best, leaning = (wg.repair(features, labels, logits=features @ gaps - lean) for lean in (0, 2))
    # The leaning model shows that doing nothing would not pass.
    assert leaning.before.worst_class_accuracy < best.before.worst_class_accuracy - 0.2
    assert best.after.worst_class_accuracy > best.before.worst_class_accuracy - 0.02
    assert leaning.after.worst_class_accuracy > best.before.worst_class_accuracy - 0.05


def test_collapsed_features_are_left_alone_and_the_note_says_so():
    features, labels, logits = collapsed()
    result = wg.repair(features, labels, logits=logits)
    assert {"collapsed-features", "thin-evidence"} & set(kinds(result.notes))


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_a_flag_is_cut_however_rare_either_value_is(share):
    flag = np.random.default_rng(0).random(len(X)) < share
    features = np.column_stack([X, flag]).astype(np.float32)
    rows = Rows(LABELS, (0, 1), features, np.column_stack([0 * RISK, RISK]).astype(np.float32))
    cuts, flags = plausible_planes(collapse_check(rows))
    found = [cut for cut, each in zip(cuts, flags, strict=True) if np.array_equal(each, flag)]
    np.testing.assert_array_equal(found[0].flag(features, LABELS), flag)


def test_the_option_takes_true_or_false():
    with pytest.raises(wg.InputError, match="true or false"):
        Auto(hedge="no")


def test_edits_of_one_row_do_not_pass_for_something_to_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    features = rng.normal(size=(500, 200))
    features[:, 0] += 2 * labels - 1
    edits = features.repeat(5, axis=0) + 0.1 * rng.normal(size=(2500, 200))
    split = np.repeat(["adapt", "val", "test"], [1000, 1000, 500])
    result = wg.repair(edits, labels.repeat(5), logits=2 * edits[:, 0], split=split)
    assert result.selection.chosen.source == "original"


def test_a_budget_goes_to_the_named_groups_first():
    tight = {"attributes": {"ward": X[:, 1]}, "max_accuracy_drop": 0.02}
    hedged, alone = repair(**tight), repair(**tight, method=Auto(hedge=False))
    assert worst(hedged, WARD) > worst(alone, WARD) - 0.01


def test_the_threshold_shift_beside_a_hedge_is_the_plain_one():
    beside, plain = repair().threshold_shift, repair(method="threshold").after
    assert beside.worst_class_accuracy == pytest.approx(plain.worst_class_accuracy, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_no_gap_is_opened_along_a_column_that_the_model_ignores(seed, n=40_000):
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.normal(size=(n, 2)), rng.choice([-1, 1], size=n)])
    risk, side = features @ [0.9, 0.4, 0] - 2.3, features[:, 2] > 0
    labels = rng.random(n) < special.expit(risk)
    result = wg.repair(features, labels, logits=risk, max_accuracy_drop="any")
    alerts = result.predict(features, logits=risk)
    assert alerts.mean() > 0.2 and abs(alerts[side].mean() - alerts[~side].mean()) < 0.08
