import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from synthetic import patients, spurious, worst_accuracy

import worstgroup as wg

PROBLEM = spurious(900)
X, Y, PLACE = PROBLEM.features, PROBLEM.labels, PROBLEM.place
QUICK = {"adjustment": 0.0, "penalty": 0.01}


def biased_model():
    model = LogisticRegression().fit(X, Y)
    model.coef_, model.intercept_ = np.diff(PROBLEM.head[0], axis=0), np.zeros(1)
    return model


@parametrize_with_checks(
    [
        wg.WorstGroupClassifier(),
        wg.MARLAClassifier(LogisticRegression(), gamma=2.0, rank=1),  # narrowed for speed
        wg.SSAClassifier(then=wg.methods.GroupDRO(**QUICK), classes_only=True),
        wg.GroupDROClassifier(**QUICK, classes_only=True),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["WorstGroup", "MARLA", "SSA", "GroupDRO"])
def test_a_frozen_model_is_left_alone_and_its_worst_group_rises(name):
    base, fresh = biased_model(), spurious(3000, seed=1)
    model = getattr(wg, f"{name}Classifier")(FrozenEstimator(base)).fit(X, Y, attributes=PLACE)
    before, after = (
        worst_accuracy(fresh.labels, m.predict(fresh.features), fresh.place) for m in (base, model)
    )
    assert after > before + 0.1
    assert_array_equal(model.estimator_.coef_, biased_model().coef_)
    assert sum(map(len, model.result_.rows.values())) >= len(Y)


def test_the_base_model_is_a_clone_that_saw_no_row_of_the_repair():
    base = LogisticRegression()
    model = wg.GroupDROClassifier(base, test_size=0.2, **QUICK).fit(X, Y, attributes=PLACE)
    rows = model.result_.rows
    train = np.setdiff1d(np.arange(900), np.concatenate(list(rows.values())))
    assert (len(train), len(rows["audit"])) == (432, 180)
    assert_array_equal(model.estimator_.coef_, LogisticRegression().fit(X[train], Y[train]).coef_)
    assert not hasattr(base, "coef_")
    assert model.result_.verdict != wg.Verdict.NOT_ASSESSED


def test_scarce_attributes_all_reach_the_repair():
    few = np.where(np.arange(900) < 100, PLACE, np.nan)
    result = wg.SSAClassifier().fit(X, Y, attributes=few).result_
    assert result.knowledge == "few"
    assert np.isin(np.arange(100), result.rows["fitting"]).all()
    assert len(result.rows["fitting"]) == 360


@pytest.mark.parametrize("kind", [wg.SSAClassifier, wg.GroupDROClassifier])
def test_without_attributes_the_classes_are_the_groups_only_on_request(kind):
    with pytest.raises(wg.InputError, match="no attributes"):
        kind().fit(X, Y)
    assert kind(classes_only=True).fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize(
    "attributes", [None, np.where(np.arange(900) < 30, PLACE, np.nan)], ids=type
)
def test_no_subject_is_both_trained_on_and_repaired_on(attributes):
    subjects = np.arange(900) % 150
    model = wg.WorstGroupClassifier(LogisticRegression(), method="threshold", test_size=0.2)
    rows = model.fit(X, Y, attributes, subjects=subjects).result_.rows
    used = np.concatenate(list(rows.values()))
    assert not set(subjects[used]) & set(np.delete(subjects, used))
    assert not set(subjects[rows["audit"]]) & set(subjects[rows["fitting"]])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_base_model_and_the_verdict(routing):
    weights = np.where(Y == 1, 5.0, 1.0)
    base = make_pipeline(StandardScaler(), LogisticRegression())
    model = wg.WorstGroupClassifier(base, method="threshold", test_size=0.3)
    with config_context(enable_metadata_routing=routing):
        name = "sample_weight" if routing else "repair__sample_weight"
        Pipeline([("repair", model)]).fit(X, Y, **{name: weights})
    test = model.result_.rows["audit"]
    train = np.delete(np.arange(900), np.concatenate(list(model.result_.rows.values())))
    base.fit(
        X[train], Y[train], logisticregression__sample_weight=weights[train] / weights[train].mean()
    )
    np.testing.assert_allclose(model.estimator_[-1].coef_, base[-1].coef_, atol=1e-4)
    expected = np.average(model.predict(X[test]) == Y[test], weights=weights[test])
    assert model.result_.after.accuracy == pytest.approx(expected)
    with pytest.raises(TypeError, match="weights"):
        model.fit(X, Y, weights=weights)


@pytest.mark.parametrize("routing", [False, True])
def test_attributes_reach_the_last_step_of_a_searched_pipeline(routing):
    steps = [("scale", StandardScaler()), ("repair", wg.GroupDROClassifier(adjustment=0.0))]
    grid = {"repair__penalty": [0.01, 1.0]}
    given = {"attributes" if routing else "repair__attributes": pd.DataFrame({"place": PLACE})}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(Pipeline(steps), grid, cv=2, error_score="raise").fit(X, Y, **given)
    direct = wg.GroupDROClassifier(adjustment=0.0, penalty=search.best_params_["repair__penalty"])
    direct.fit(StandardScaler().fit_transform(X), Y, attributes=PLACE)
    result = search.best_estimator_[-1].result_
    assert result.knowledge == "complete"
    assert_array_equal(result.correction.weight, direct.result_.correction.weight)


def test_raw_tables_trees_and_texts_work():
    table = patients(600)
    raw, outcome = table.drop("outcome", "split"), table["outcome"]
    assert set(wg.WorstGroupClassifier().fit(raw, outcome).predict(raw)) == {"sick", "well"}
    numbers, trees = raw.select("age", "dose"), HistGradientBoostingClassifier(max_iter=5)
    assert wg.MARLAClassifier(trees).fit(numbers.to_numpy(), outcome).classes_[0] == "sick"
    texts = [f"{'good' if label else 'bad'} film" for label in Y]
    words = make_pipeline(CountVectorizer(), LogisticRegression())
    assert wg.MARLAClassifier(words).fit(texts, Y).score(texts, Y) == 1


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"held_out_size": 1}, {}, "between 0 and 1"),
        ({"test_size": 30}, {}, "test_size"),
        ({"method": "marl"}, {}, "Did you mean 'marla'"),
        ({"estimator": FrozenEstimator(biased_model()), "held_out_size": 0.5}, {}, "no effect"),
        ({}, {"attributes": PLACE[1:]}, "900 rows but attributes"),
        ({}, {"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, "different pandas indexes"),
        ({}, {"y": ["a", "b", None] * 300}, "missing"),
    ],
)
def test_bad_input_names_its_cause(options, given, message):
    with pytest.raises(wg.InputError, match=message):
        wg.WorstGroupClassifier(**options).fit(**({"X": X, "y": Y} | given))
