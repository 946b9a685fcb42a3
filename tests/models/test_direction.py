"""Scores beside decisions are read so that they agree with them."""

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import worstgroup as wg

RNG = np.random.default_rng(0)
ODDS = 1.8 * RNG.normal(size=4000) - 1
RISK = special.expit(ODDS)
Y, DECIDED = 1 * (RNG.random(4000) < RISK), 1 * (RISK > 0.5)
SITE = RNG.choice(["a", "b"], 4000)
FORMS = {
    "a risk": RISK,
    "its complement": 1 - RISK,
    "falling points": 600 - 30 * ODDS,
    "a confidence": np.maximum(RISK, 1 - RISK),
    "swapped columns": np.column_stack([RISK, 1 - RISK]),
    "swapped logits": np.column_stack([ODDS, 0 * ODDS]),
}


@pytest.mark.parametrize("positive", [None, 0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_auroc_is_the_true_one_in_any_form_and_for_either_class(form, positive):
    audit = wg.audit(Y, DECIDED, SITE, scores=FORMS[form], positive=positive)
    assert audit.score_metrics[0].auroc == pytest.approx(roc_auc_score(Y, RISK))
    assert audit.accuracy == pytest.approx(np.mean(Y == DECIDED))
    assert audit.rule.positive == (1 if positive is None else positive)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("threshold", [0.15, 0.3, 0.5, 0.7])
def test_a_confidence_is_known_at_any_threshold_and_as_a_percentage(threshold, scale):
    decided = 1 * (threshold < RISK)
    confidence = (scale * np.where(decided, RISK, 1 - RISK)).round(4)
    audit = wg.audit(Y, decided, SITE, scores=confidence)
    assert audit.score_metrics[0].auroc == pytest.approx(roc_auc_score(Y, RISK), abs=1e-3)


@pytest.mark.parametrize("scores", [np.abs(ODDS), np.maximum(RISK, 1 - RISK)])
def test_a_confidence_that_cannot_be_undone_is_refused(scores):
    with pytest.raises(wg.InputError, match="confidence"):
        wg.audit(Y, 1 * (RISK > 0.3), SITE, scores=scores)


def test_decisions_with_a_threshold_for_each_site_still_show_the_direction():
    decided = 1 * (np.where(SITE == "a", 0.2, 0.6) < RISK)
    audit = wg.audit(Y, decided, SITE, scores=1 - RISK)
    assert audit.score_metrics[0].auroc == pytest.approx(roc_auc_score(Y, RISK))


@pytest.mark.parametrize(
    ("scores", "more"),
    [
        (RNG.permutation(RISK), {}),
        (1 - RISK, {"classes": [0, 1]}),
        (0.9 + RNG.random(4000) / 10, {}),
    ],
)
def test_scores_that_contradict_the_decisions_are_refused(scores, more):
    with pytest.raises(wg.InputError, match="predict"):
        wg.audit(Y, DECIDED, SITE, scores=scores, **more)


def test_columns_of_more_classes_must_be_in_the_order_of_the_decisions():
    logits = RNG.normal(size=(900, 3))
    with pytest.raises(wg.InputError, match="swapped"):
        wg.audit(RNG.integers(3, size=900), logits.argmax(axis=1), scores=logits[:, ::-1])


def test_a_threshold_on_a_named_risk_may_select_the_other_class():
    frame = pl.DataFrame(
        {"y": Y, "p_1": RISK, "site": SITE, "split": np.resize(["val", "test"], 4000)}
    )
    options = {"attributes": "site", "threshold": 0.3, "positive": 0}
    audit = wg.audit(frame, "y", scores="p_1", **options)
    repair = wg.repair(frame, "y", logits="p_1", **options)
    assert audit.alerts.count == repair.before.alerts.count == np.sum(RISK[1::2] < 0.3)
    assert "scores below it" in str(repair.summary())
    again = wg.audit(
        frame, "y", scores="p_1", **options | {"threshold": repair.threshold_shift.rule.threshold}
    )
    assert again.accuracy == pytest.approx(repair.threshold_shift.accuracy)


def test_half_precision_reaches_the_threshold_that_it_prints_as():
    scores = np.resize(np.float16([0.1, 0.2, 0.7]), 90)
    assert wg.audit(np.resize([0, 1, 1], 90), scores, threshold=0.2).accuracy == 1


@pytest.mark.parametrize("target", [ODDS, ODDS.round().astype(int)])
def test_a_regression_is_refused_as_one(target):
    with pytest.raises(wg.InputError, match="regression"):
        wg.audit(target, ODDS + 0.1, SITE)
