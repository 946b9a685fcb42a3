import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import worstgroup as wg
from worstgroup import SemiSupervisedClassifier

TRUTH = np.arange(900) % 3
X = np.random.default_rng(0).normal(size=(900, 20)) + 3 * np.eye(3, 20)[TRUTH]
LABELLED = np.array([60, 15, 3])
Y = np.where(np.arange(900) // 3 < LABELLED[TRUTH], TRUTH, -1)


@parametrize_with_checks(
    [SemiSupervisedClassifier()],
    expected_failed_checks=lambda _: {
        "check_classifiers_classes": "-1 marks an unlabelled row",
        "check_supervised_y_2d": "a one-column y is taken without a warning",
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_adaptive_thresholds_even_out_the_classes_and_beat_the_labelled_rows_alone():
    adaptive, supervised = (SemiSupervisedClassifier(k).fit(X, Y) for k in ("adaptive", "none"))
    assert len(set(LABELLED + adaptive.accepted_counts_)) == 1
    assert adaptive.thresholds_[2] >= 0.95
    before, after = (balanced_accuracy_score(TRUTH, m.predict(X)) for m in (supervised, adaptive))
    assert after > before


def test_a_fixed_threshold_holds_for_every_class():
    model = SemiSupervisedClassifier("fixed", confidence=0.99).fit(X, Y)
    assert (model.thresholds_ >= 0.99).all()
    assert 0 < model.accepted_counts_.sum() < np.sum(Y < 0)


@pytest.mark.parametrize(("kind", "labels"), [("none", Y), ("adaptive", TRUTH)])
def test_no_pseudo_label_is_reported_when_none_is_used(kind, labels):
    model = SemiSupervisedClassifier(kind).fit(X, labels)
    assert model.accepted_counts_.tolist() == [0, 0, 0]
    assert np.isnan(model.thresholds_).all()


@pytest.mark.parametrize("blank", [None, np.nan, "", -1, "-1"])
def test_every_kind_of_blank_is_unlabelled_and_the_users_labels_come_back(blank):
    names = np.array(["ant", "bee", "cat", blank], dtype=object)
    model, coded = (SemiSupervisedClassifier().fit(X, y) for y in (names[Y], Y))
    assert model.classes_.tolist() == ["ant", "bee", "cat"]
    assert_array_equal(model.predict(X), names[coded.predict(X)])


def test_the_features_units_do_not_matter():
    plain, moved = (SemiSupervisedClassifier("none").fit(x, Y) for x in (X, 100 * X + 7))
    assert_allclose(plain.predict_proba(X), moved.predict_proba(100 * X + 7), atol=0.02)


@pytest.mark.parametrize(
    ("options", "features", "labels", "message"),
    [
        ({"pseudo_labels": "fixd"}, X, Y, "Did you mean 'fixed'"),
        ({"confidence": 1.5}, X, Y, "between 0 and 1"),
        ({"pseudo_labels": "none", "confidence": 0.8}, X, Y, "no effect"),
        ({"penalty": 0}, X, Y, "penalty"),
        ({}, X, np.minimum(Y, 0), "at most one class"),
        ({}, X, np.full(900, -1), "at most one class"),
        ({}, X, X[:, 0], "continuous"),
        ({}, X, Y[:-1], "900 rows but y has 899"),
        ({}, X * np.nan, Y, "NaN"),
        ({}, pd.DataFrame(X), pd.Series(Y)[::-1], "different pandas indexes"),
    ],
)
def test_bad_input_names_its_cause(options, features, labels, message):
    with pytest.raises(wg.InputError, match=message):
        SemiSupervisedClassifier(**options).fit(features, labels)
