import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from synthetic import patients, spurious

import worstgroup as wg

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MODELS = {
    "linear": LogisticRegression(),
    "mlp": MLPClassifier((8, 6), "tanh", learning_rate_init=0.02, max_iter=30, random_state=0),
    "boosted trees": HistGradientBoostingClassifier(max_iter=10, max_depth=3),
    "one tree": DecisionTreeClassifier(max_depth=4, random_state=0),
    "ridge": RidgeClassifier(),
    "svm": SVC(kernel="linear", break_ties=True),
    "search": GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2),
}


def fitted(name, n_classes=2):
    train = spurious(300, n_classes, seed=1)
    return clone(MODELS[name]).fit(train.features, train.labels)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_base_model_is_the_users_own_and_stays_unchanged(name, n_classes, tmp_path):
    model, problem = fitted(name, n_classes), spurious(600, n_classes)
    test, state = problem.take(problem.rows("test")), pickle.dumps(model)
    found = problem.repair(model=model)
    assert pickle.dumps(model) == state
    assert found.before.accuracy == pytest.approx(model.score(test.features, test.labels))
    found.save(tmp_path / "run")
    loaded = wg.load(tmp_path / "run", model=model)
    assert np.mean(loaded.predict(test.features) == test.labels) == found.after.accuracy
    if hasattr(model, "predict_proba"):
        zero = type(found.correction).zero(*found.correction.weight.shape)
        untouched = replace(found, correction=zero).predict_proba(test.features)
        np.testing.assert_allclose(untouched, model.predict_proba(test.features), atol=1e-5)


@pytest.mark.parametrize("name", ["linear", "mlp"])
def test_a_run_of_a_model_with_a_head_stands_alone(name, tmp_path):
    problem = spurious(600)
    found = problem.repair(model=fitted(name))
    found.save(tmp_path / "run")
    loaded = wg.load(tmp_path / "run").predict_proba(problem.features)
    np.testing.assert_array_equal(loaded, found.predict_proba(problem.features))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", ["linear", "mlp", "boosted trees"])
def test_a_pipeline_works_with_its_raw_frame(name, library, tmp_path):
    table = patients(2000)
    train = table.filter(split="train")
    frame, train_frame = (
        part if library == "polars" else pd.DataFrame(part.to_dict(as_series=False))
        for part in (table, train)
    )
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "dose"]),
        (OneHotEncoder(), ["ward"]),
    )
    model = make_pipeline(columns, clone(MODELS[name]))
    model.fit(train_frame[["ward", "age", "dose"]], train["outcome"].to_numpy())
    found = wg.repair(
        frame, frame["outcome"], model=model, attributes=frame[["sex"]], split=frame["split"],
        method="marla",
    )  # fmt: skip
    labels, test = table["outcome"].to_numpy(), found.rows["audit"]
    before = model.predict(frame[["ward", "age", "dose"]])
    assert found.before.accuracy == np.mean((before == labels)[test])
    assert found.after.worst_group_accuracy > found.before.worst_group_accuracy
    found.save(tmp_path / "run")
    after = wg.load(tmp_path / "run", model=model).predict(frame[["dose", "age", "ward"]])
    assert found.after.accuracy == np.mean((after == labels)[test])
    with pytest.raises(wg.InputError, match="model=model"):
        wg.load(tmp_path / "run").predict(frame)
    with pytest.raises(wg.InputError, match="'dose'"):
        found.predict(frame[["age", "ward"]])


@pytest.mark.parametrize("make", [list, pd.Series, np.array])
def test_a_text_pipeline_works_with_raw_text(make):
    problem = spurious(600)
    texts = [" ".join(f"word{j}" for j in np.flatnonzero(row > 1)) for row in problem.features]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, problem.labels)
    found = wg.repair(make(texts), problem.labels, model=model, method="marla")
    right = model.predict(texts) == problem.labels
    assert found.before.accuracy == right[found.rows["audit"]].mean()


@pytest.mark.parametrize(
    "model", [LogisticRegression(), Ridge().fit([[0], [1]], [0, 1]), "model.pkl"], ids=str
)
def test_anything_but_a_fitted_classifier_is_refused(model):
    with pytest.raises(wg.InputError, match=r"fitted scikit-learn classifier|is a regression"):
        spurious(60).repair(model=model)


@pytest.mark.parametrize("name", ["linear", "mlp", "boosted trees", "search"])
def test_features_of_another_model_are_refused(name):
    with pytest.raises(wg.InputError, match=r"fitted on|same model"):
        spurious(60, width=7).repair(model=fitted(name))


def test_a_text_model_with_a_small_vocabulary_and_no_linear_head():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB

    texts, labels = ["good film", "bad film", "good end", "bad start"] * 60, [1, 0, 1, 1] * 60
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, labels)
    result = wg.repair(texts, labels, model=model, split=["val"] * 120 + ["test"] * 120)
    assert result.before.accuracy == model.score(texts[120:], labels[120:])
