"""A repair runs only on the model that it was made for, and is served at the user's threshold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from risk_scores import clinic
from scipy import special
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import worstgroup as wg

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = clinic(3000)
X, Y, LOGITS = ROWS.features, ROWS.labels, special.logit(ROWS.risk)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(ward=pd.Categorical(["e", "w", "n"] * 1000))
TEXTS = [
    f"{age} {'high' if x > 0 else 'low'} note" for age, x in zip(ROWS.age, X[:, 1], strict=True)
]
ENCODE = make_column_transformer((OneHotEncoder(), ["ward"]), remainder=StandardScaler())
MODELS = {
    "trees on a matrix": (RandomForestClassifier(10, max_depth=4, random_state=0), X),
    "trees on a frame": (HistGradientBoostingClassifier(max_iter=15), FRAME),
    "a linear Pipeline": (make_pipeline(ENCODE, LogisticRegression()), FRAME),
    "a Pipeline of texts": (make_pipeline(TfidfVectorizer(), LogisticRegression()), TEXTS),
}


@pytest.mark.parametrize(("model", "data"), MODELS.values(), ids=MODELS)
def test_a_run_refuses_a_retrained_model_however_it_meets_it(model, data, tmp_path):
    own, other = (clone(model).fit(data[:n], Y[:n]) for n in (1000, 900))
    result = wg.repair(data[1000:], Y[1000:], model=own, attributes=ROWS.age[1000:])
    result.save(tmp_path / "run")
    again = wg.load(tmp_path / "run", model=pickle.loads(pickle.dumps(own)))
    assert (again.predict(data) == result.predict(data)).all()
    with pytest.raises(wg.InputError, match="retrained"):
        wg.load(tmp_path / "run", model=other)
    with pytest.raises(wg.InputError, match="retrained"):
        result.merge_into(other, allow_worse=True)
    own.fit(data[:900], Y[:900])
    with pytest.raises(wg.InputError, match="retrained"):
        result.predict(data)


SCALES = {"logits": LOGITS, "points": 600 + 20 * LOGITS, "probabilities": ROWS.risk}
CUTS = {"logits": -1, "points": 580, "probabilities": 0.27}


@pytest.mark.parametrize("own", SCALES)
def test_scores_on_another_scale_are_refused_and_any_part_of_the_own_is_not(own):
    result = wg.repair(X, Y, logits=SCALES[own], threshold=CUTS[own], method="threshold")
    for name, scores in (SCALES | {"stretched": 10 * LOGITS + 20}).items():
        if name != own:
            with pytest.raises(wg.InputError, match="same kind of score"):
                result.predict(X, scores)
    whole, order = result.predict(X, SCALES[own]), np.argsort(LOGITS)
    for part in (order[:1], order[-1:], order[:30], order[-30:], order[-600:]):
        assert (result.predict(X[part], SCALES[own][part]) == whole[part]).all()


def test_alerts_far_past_the_budget_are_not_served_in_silence():
    result = wg.repair(X, Y, logits=ROWS.risk, goal=wg.Goal("sensitivity", max_alert_rate=0.1))
    with pytest.warns(wg.WorstGroupWarning, match="budget"):
        result.predict(X, special.expit(LOGITS + 1.8))


SERVED = {
    "linear": LogisticRegression(),
    "network": MLPClassifier((8,), random_state=0),
    "trees": HistGradientBoostingClassifier(max_iter=15),
}


@pytest.mark.parametrize(("positive", "threshold"), [(1, 0.2), (0, 0.8)])
@pytest.mark.parametrize("model", SERVED.values(), ids=SERVED)
def test_an_export_decides_at_the_users_own_threshold(model, positive, threshold, tmp_path):
    model = clone(model).fit(X[:1000], Y[:1000])
    options = {"threshold": threshold, "positive": positive, "attributes": ROWS.age[1000:]}
    result = wg.repair(X[1000:], Y[1000:], model=model, **options)
    result.save(tmp_path / "run")
    wg.load(tmp_path / "run").export(tmp_path / "served.pkl", "sklearn", model, allow_worse=True)
    served, decided = pickle.loads((tmp_path / "served.pkl").read_bytes()), result.predict(X)
    assert (served.predict(X) == decided).all()
    assert ((served.predict_proba(X)[:, positive] >= threshold) == (decided == positive)).all()
    assert ((served.predict_proba(X)[:, positive] >= 0.5) != (decided == positive)).any()


def test_a_threshold_on_a_decision_function_is_kept():
    model = LinearSVC().fit(X[:1000], Y[:1000])
    result = wg.repair(X[1000:], Y[1000:], model=model, threshold=-0.5, attributes=ROWS.age[1000:])
    merged = result.merge_into(model, allow_worse=True)
    assert (merged.predict(X) == result.predict(X)).all()
    assert ((merged.decision_function(X) >= -0.5) == result.predict(X)).all()


def test_a_layer_that_did_not_give_the_scores_is_refused():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    own, other = torch.nn.Linear(4, 2).double(), torch.nn.Linear(4, 2).double()
    logits = own(torch.tensor(X)).detach()
    result = wg.repair(X, Y, logits=logits, classes=[0, 1], threshold=0.4, attributes=ROWS.age)
    served = result.merge_into(own, allow_worse=True)(torch.tensor(X)).softmax(dim=1)[:, 1] >= 0.4
    assert served.tolist() == (result.predict(X, logits) == 1).tolist()
    with pytest.raises(wg.InputError, match="does not give the scores"):
        result.merge_into(other, allow_worse=True)


def test_a_multi_label_model_is_neither_judged_by_its_largest_output_nor_exported(tmp_path):
    pytest.importorskip("transformers")
    import tiny_networks as tiny

    model = tiny.built(
        "BertForSequenceClassification", vocab_size=len(tiny.WORDS), intermediate_size=8,
        problem_type="multi_label_classification", id2label=dict(enumerate(["a", "b", "c"])),
    )  # fmt: skip
    folder = tiny.save_text_model(model, tmp_path / "model")
    rows = {"text": [" ".join(tiny.WORDS[-1 - j % 5 :]) for j in range(90)]}
    with pytest.raises(wg.InputError, match="stands alone"):
        wg.embed(folder, rows | {"y": list("abc") * 30}, tmp_path / "s", text="text", label="y")
    store = wg.embed(folder, rows | {"y": [0, 1] * 45}, tmp_path / "s", text="text", label="y")
    with pytest.raises(wg.InputError, match="multi-label"):
        wg.repair(store, "y").export(tmp_path / "out", "transformers", folder, allow_worse=True)


def test_the_check_of_scores_can_be_turned_off(tmp_path):
    (result := wg.repair(X, Y, logits=LOGITS)).save(tmp_path / "run")
    queue = np.flatnonzero((LOGITS > 0) & (LOGITS < 1))
    with pytest.raises(wg.InputError, match="check_scores"):
        result.predict(X[queue], LOGITS[queue])
    found = wg.load(tmp_path / "run", check_scores=False).predict(X[queue], LOGITS[queue])
    assert (found == result.predict(X, LOGITS)[queue]).all()


def test_a_pipeline_of_texts_finds_its_column_in_a_frame_or_a_file(tmp_path):
    texts = [f"{text} number {j}" for j, text in enumerate(TEXTS)]
    model = make_pipeline(TfidfVectorizer(min_df=5), LogisticRegression()).fit(texts, Y)
    frame = FRAME.assign(text=texts, y=Y, age=ROWS.age, site=["a", "b"] * 1500)
    frame.to_csv(tmp_path / "t.csv", index=False)
    bare = wg.repair(texts, Y, model=model, attributes=ROWS.age)
    for data in (frame, tmp_path / "t.csv"):
        result = wg.repair(data, "y", model=model, attributes="age")
        assert (result.predict(frame) == bare.predict(texts)).all()
    assert (bare.predict(frame[["text"]]) == bare.predict(texts)).all()


def test_a_wrapper_gives_the_model_its_own_columns_alone():
    model = SERVED["trees"].fit(FRAME[["a", "b"]], Y)
    scores = model.predict_proba(FRAME[["a", "b"]])
    result = wg.repair(FRAME, Y, logits=scores, attributes=ROWS.age)
    merged = result.merge_into(model, allow_worse=True)
    assert (merged.predict(FRAME) == result.predict(FRAME, scores)).all()
