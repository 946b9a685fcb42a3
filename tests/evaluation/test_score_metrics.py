import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import worstgroup as wg


@pytest.mark.parametrize("decimals", [1, 8], ids=["tied scores", "distinct scores"])
def test_two_classes_agree_with_scikit_learn_overall_and_by_value(decimals):
    rng = np.random.default_rng(0)
    labels, site = (rng.random(600) < 0.2).astype(int), rng.choice(["a", "b"], 600)
    scores = np.round(labels + rng.normal(size=600), decimals) - 0.55
    found = wg.audit(labels, scores, {"site": site}).score_metrics
    assert [m.value for m in found] == [None, "a", "b"]
    for m, rows in zip(found, [site != "", site == "a", site == "b"], strict=True):
        y, s = labels[rows], scores[rows]
        assert m.auroc == pytest.approx(metrics.roc_auc_score(y, s))
        assert m.auprc == pytest.approx(metrics.average_precision_score(y, s))
        assert m.sensitivity == pytest.approx(metrics.recall_score(y, s > 0))
        assert m.specificity == pytest.approx(metrics.recall_score(y, s > 0, pos_label=0))
        assert m.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, s > 0))


def test_many_classes_are_each_against_the_rest():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=400)
    scores = special.softmax(np.eye(4)[labels] + rng.normal(size=(400, 4)), axis=1)
    (found,) = wg.audit(labels, scores).score_metrics
    assert found.auroc == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert found.auprc == pytest.approx(metrics.average_precision_score(np.eye(4)[labels], scores))


def test_calibration_errors_of_opposite_sign_do_not_cancel():
    labels = [1] * 7 + [0] * 3 + [1] * 9 + [0]
    (found,) = wg.audit(labels, [0.9] * 10 + [0.7] * 10).score_metrics
    assert found.calibration_error == pytest.approx(0.2)


def test_a_group_of_one_class_has_no_auroc_and_says_why():
    found = wg.audit([0, 1, 0, 0], [0.2, 0.9, 0.1, 0.7], {"site": list("aabb")}).score_metrics
    assert (found[1].auroc, found[2].auroc) == (1, None)
    assert "one class" in found[2].undefined
    assert found[2].specificity == 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_confident_logits_keep_their_ranking(dtype):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    scores = (60 * (labels - 0.5 + rng.normal(size=400))).astype(dtype)
    (found,) = wg.audit(labels, scores).score_metrics
    assert found.auroc == pytest.approx(metrics.roc_auc_score(labels, scores))
