"""Scores are read as their owner means them, or refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import recall_score, roc_auc_score

import worstgroup as wg

RNG = np.random.default_rng(0)
IS_BAD = RNG.random(1500) < 0.25
OUTCOME = np.where(IS_BAD, "default", "repaid")
EVIDENCE = RNG.normal(size=1500) + 1.5 * IS_BAD - 1.5
RISK = special.expit(EVIDENCE)
SCALES = {
    "probability": RISK,
    "decile": np.ceil(10 * RISK).astype(int),
    "points": np.round(600 + 70 * EVIDENCE),
    "margin": EVIDENCE,
}


@given(st.sampled_from(list(SCALES)), st.floats(0.2, 0.9))
def test_a_score_at_or_above_the_threshold_is_positive_on_any_scale(scale, quantile):
    scores = SCALES[scale]
    threshold = np.quantile(scores, quantile, method="lower")
    audit = wg.audit(OUTCOME, scores, threshold=threshold, positive="default")
    overall = audit.score_metrics[0]
    assert audit.accuracy == pytest.approx(np.mean((scores >= threshold) == IS_BAD))
    assert overall.sensitivity == pytest.approx(recall_score(IS_BAD, scores >= threshold))
    assert overall.auroc == pytest.approx(roc_auc_score(IS_BAD, scores))
    assert any("favours the class 'default'" in note for note in audit.notes)


@pytest.mark.parametrize("scale", SCALES)
def test_a_repair_starts_from_the_threshold_and_reopens_with_it(scale, tmp_path):
    scores, features = SCALES[scale], np.random.default_rng(1).normal(size=(1500, 3))
    threshold = np.quantile(scores, 0.3, method="lower")
    result = wg.repair(features, OUTCOME, logits=scores, threshold=threshold, positive="default")
    test = result.rows["audit"]
    assert result.before.accuracy == pytest.approx(np.mean(((scores >= threshold) == IS_BAD)[test]))
    result.save(tmp_path / "run")
    served = wg.load(tmp_path / "run").predict(features[test], logits=scores[test])
    assert result.after.accuracy == pytest.approx(np.mean(served == OUTCOME[test]))
    assert result.after.worst_class_accuracy > result.before.worst_class_accuracy + 0.1


@pytest.mark.parametrize("scale", ["decile", "points"])
def test_a_scale_of_its_own_asks_for_a_threshold(scale):
    with pytest.raises(wg.InputError, match="threshold"):
        wg.audit(IS_BAD.astype(int), scores=SCALES[scale])


@pytest.mark.parametrize("stray", [-1e-9, 1 + 1e-7])
def test_rounding_leaves_probabilities_as_probabilities(stray):
    risk = np.r_[stray, RISK[1:]]
    assert wg.audit(IS_BAD, risk).accuracy == np.mean((risk > 0.5) == IS_BAD)


def test_the_order_of_named_columns_changes_nothing():
    frame = pd.DataFrame({"p_default": RISK, "p_repaid": 1 - RISK})
    first, second = (wg.audit(OUTCOME, f).score_metrics[0] for f in (frame, frame.iloc[:, ::-1]))
    assert (first.sensitivity, first.auprc) == pytest.approx((second.sensitivity, second.auprc))


def test_a_series_named_for_the_first_class_scores_that_class():
    audit = wg.audit(OUTCOME, pd.Series(RISK, name="p_default"))
    assert audit.accuracy == np.mean((RISK > 0.5) == IS_BAD)


def test_predictions_coded_unlike_the_labels_are_refused():
    with pytest.raises(wg.InputError):
        wg.audit(IS_BAD + 1, (RISK > 0.5).astype(int))


def test_predictions_decide_and_scores_rank():
    audit = wg.audit(IS_BAD, RISK > 0.2, scores=RISK)
    assert audit.accuracy == np.mean((RISK > 0.2) == IS_BAD)
    assert audit.score_metrics[0].auroc == pytest.approx(roc_auc_score(IS_BAD, RISK))


@given(st.floats(0, 30))
def test_auroc_depends_on_the_order_alone(power):
    audit = wg.audit(IS_BAD, EVIDENCE * 10**power, score_kind="logits")
    assert audit.score_metrics[0].auroc == pytest.approx(roc_auc_score(IS_BAD, EVIDENCE))


def test_a_threshold_needs_two_classes():
    with pytest.raises(wg.InputError, match="two classes"):
        wg.audit([0, 1, 2], np.eye(3), threshold=0.2)


@pytest.mark.parametrize("classes", [("<=50K", ">50K"), ("ER-", "ER+"), (0, 1), (False, True)])
def test_columns_name_their_classes_in_any_spelling(classes):
    labels = np.array(classes)[IS_BAD.astype(int)]
    first, second = (f"p_{c}" if isinstance(c, str) else c for c in classes)
    frame = pd.DataFrame({second: RISK, first: 1 - RISK})
    assert wg.audit(labels, frame).accuracy == np.mean((RISK > 0.5) == IS_BAD)


@pytest.mark.parametrize(("name", "classes"), [("spam_vs_ham", ["ham", "spam"]), ("model_a", "AB")])
def test_a_name_that_only_mentions_a_class_inverts_nothing(name, classes):
    labels = np.array(list(classes))[IS_BAD.astype(int)]
    assert wg.audit(labels, pd.Series(RISK, name=name)).accuracy == np.mean((RISK > 0.5) == IS_BAD)


def test_a_mark_for_blanks_does_not_make_logits_of_probabilities():
    with pytest.raises(wg.InputError, match="stand for a missing value"):
        wg.audit(IS_BAD, np.where(np.arange(1500) % 4, RISK, -999))


@pytest.mark.parametrize("scores", [np.log(RISK), 1.3 * RISK - 0.1])
def test_a_doubtful_reading_is_refused_until_the_kind_is_stated(scores):
    with pytest.raises(wg.InputError, match="score_kind"):
        wg.audit(IS_BAD.astype(int), scores)
    stated = wg.audit(IS_BAD.astype(int), scores, score_kind="logits", positive=1)
    assert stated.accuracy == pytest.approx(np.mean((scores > 0) == IS_BAD))


def test_many_predictions_that_could_be_a_tier_are_warned_of():
    with pytest.warns(wg.WorstGroupWarning, match="threshold"):
        wg.audit(IS_BAD.astype(int), np.digitize(RISK, [0.3, 0.6]))
