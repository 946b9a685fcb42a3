import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from synthetic import spurious, worst_accuracy

import worstgroup as wg

PROBLEM = spurious(600)
X, Y, PLACE = PROBLEM.features, PROBLEM.labels, PROBLEM.place
FOLDS = {"cv": KFold(2), "error_score": "raise"}


def by_hand(features, *attributes):
    scores = []
    for train, test in KFold(2).split(features):
        predicted = LogisticRegression().fit(features[train], Y[train]).predict(features[test])
        scores.append(worst_accuracy(Y[test], predicted, *(a[test] for a in attributes)))
    return pytest.approx(scores)


def test_routed_attributes_give_each_folds_worst_group():
    scoring = {"worst": pickle.loads(pickle.dumps(wg.worst_group_scorer())), "plain": "accuracy"}
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            LogisticRegression(), X, Y, scoring=scoring, params={"attributes": PLACE}, **FOLDS
        )
    assert found["test_worst"].tolist() == by_hand(X, PLACE)


def test_one_argument_feeds_both_the_classifier_and_the_scorer():
    model, grid = wg.GroupDROClassifier(adjustment=0.0), {"penalty": [0.01, 1.0]}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, grid, scoring=wg.worst_group_scorer(), **FOLDS)
        score = search.fit(X, Y, attributes=PLACE).score(X, Y, attributes=PLACE)
    assert score == pytest.approx(worst_accuracy(Y, search.predict(X), PLACE))


@pytest.mark.parametrize(("routing", "advice"), [(False, "routing is off"), (True, "Pass attr")])
def test_without_attributes_it_scores_the_worst_class_only_on_request(routing, advice):
    with config_context(enable_metadata_routing=routing):
        with pytest.raises(wg.InputError, match=advice):
            cross_validate(LogisticRegression(), X, Y, scoring=wg.worst_group_scorer(), **FOLDS)
        scorer = wg.worst_group_scorer(classes_only=True)
        found = cross_validate(LogisticRegression(), X, Y, scoring=scorer, **FOLDS)
    assert found["test_score"].tolist() == by_hand(X)


@pytest.mark.parametrize("attributes", [{}, [None] * 600, np.full(600, np.nan)], ids=type)
def test_attributes_that_name_no_group_are_no_leave_to_score_the_classes(attributes):
    with pytest.raises(wg.InputError, match="classes_only"):
        wg.worst_group_scorer()(LogisticRegression().fit(X, Y), X, Y, attributes)


def test_weights_count_within_each_group():
    model, weights = LogisticRegression().fit(X[:20], Y[:20]), np.exp(X[:, 0])
    is_right = model.predict(X) == Y
    expected = min(
        np.average(is_right[p == PLACE], weights=weights[p == PLACE]) for p in set(PLACE)
    )
    found = wg.worst_group_scorer(by_class=False)(model, X, Y, PLACE, weights)
    assert found == pytest.approx(expected)


def test_columns_of_x_need_no_routing():
    frame = pd.DataFrame(X).add_prefix("x").assign(place=PLACE)
    scorer = wg.worst_group_scorer(columns="place")
    found = cross_validate(LogisticRegression(), frame, Y, scoring=scorer, **FOLDS)
    assert found["test_score"].tolist() == by_hand(frame.to_numpy(), PLACE)
    with pytest.raises(wg.InputError, match="not a frame"):
        scorer(None, X, Y)
    with pytest.raises(wg.InputError, match="Did you mean 'place'"):
        wg.worst_group_scorer(columns="plac")(None, frame, Y)
