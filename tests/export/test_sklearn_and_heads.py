import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from kinds import warns
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from synthetic import patients, spurious
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.core.correction import Correction
from worstgroup.results.export import export, merge_into

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PROBLEM = spurious(300)
X, Y = PROBLEM.features, PROBLEM.labels


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repaired(features, labels, **base):
    """With a correction in which the weight, the bias and the scale all matter."""
    result = wg.repair(features, labels, method="threshold", **base)
    rng, shape = np.random.default_rng(0), result.correction.weight.shape
    correction = Correction(rng.normal(size=shape), rng.normal(size=shape[0]), 0.6)
    return replace(result, correction=correction)


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearSVC(fit_intercept=False),
        RidgeClassifier(),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), MLPClassifier((6, 5), max_iter=20, random_state=0)),
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_merged_copy_predicts_as_the_repair_and_the_original_is_unchanged(model, n_classes):
    problem = spurious(300, n_classes)
    features, labels = problem.features, np.array(["c", "a", "b"])[problem.labels]
    before = model.fit(features, labels).predict(features)
    result = repaired(features, labels, model=model)
    merged = merge_into(result, FrozenEstimator(model)).estimator
    assert type(merged) is type(model)
    assert b"worstgroup" not in pickle.dumps(merged)
    assert_array_equal(merged.predict(features), result.predict(features))
    if hasattr(merged, "predict_proba"):
        assert_allclose(merged.predict_proba(features), result.predict_proba(features), atol=1e-9)
    assert_array_equal(model.predict(features), before)
    for other in (merged, RandomForestClassifier(1).fit(features, labels)):
        with pytest.raises(wg.InputError, match="already merged"):
            merge_into(result, other)


@pytest.mark.parametrize("model", [RandomForestClassifier(5), SVC(kernel="linear")], ids=str)
def test_a_model_with_no_head_to_set_gets_a_wrapper_and_a_warning(model):
    result = repaired(X, Y, model=model.fit(X, Y))
    result.save("run")
    with warns("wrapper"):
        export(wg.load("run"), "model.pkl", "sklearn", model)
    assert_array_equal(pickle.loads(Path("model.pkl").read_bytes()).predict(X), result.predict(X))


@pytest.mark.parametrize("scores", ["predict_proba", "predict_log_proba"])
def test_a_repair_from_scores_on_a_table_gets_a_wrapper_that_calls_the_model(scores):
    table = patients(400)
    rows, labels = table.select("age", "ward"), table["outcome"]
    encode = make_column_transformer((OneHotEncoder(), ["ward"]), (StandardScaler(), ["age"]))
    model = make_pipeline(encode, LogisticRegression()).fit(rows, labels)
    reversed_scores = getattr(model, scores)(rows)[:, ::-1]
    result = repaired(rows, labels, logits=reversed_scores, classes=["well", "sick"])
    with warns("wrapper"):
        wrapper = merge_into(result, model)
    assert_allclose(wrapper.predict_proba(rows), result.predict_proba(rows, reversed_scores))
    with pytest.raises(wg.InputError, match="Export to sql or onnx, or to sklearn"):
        export(result, "head.safetensors", "head")


def test_the_command_needs_leave_to_unpickle_and_its_output_loads_without_the_package():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
    result = repaired(X, Y, model=model)
    result.save("run")
    Path("base.pkl").write_bytes(pickle.dumps(model))
    np.save("x.npy", X)
    line = "export run --to sklearn --model base.pkl"
    assert "--allow-pickle" in run(f"{line} --out new.pkl", 2).stderr
    assert "destroy the input" in run(f"{line} --allow-pickle --out base.pkl", 2).stderr
    assert "--model" in run("export run --to sklearn --out new.pkl", 2).stderr
    assert json.loads(run(f"{line} --allow-pickle --out new.pkl --json").stdout)["to"] == "sklearn"
    script = (
        "import sys, pickle, numpy; sys.modules['worstgroup'] = None;"
        "print(pickle.load(open('new.pkl', 'rb')).predict(numpy.load('x.npy')).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == result.predict(X).tolist()


def test_the_safetensors_head_lists_its_classes():
    result = repaired(X, np.array(["dog", "cat"])[Y], head=PROBLEM.head, classes=["dog", "cat"])
    result.save("run")
    run("export run --to head --out head.safetensors")
    with safe_open("head.safetensors", "numpy") as file:
        logits = X @ file.get_tensor("weight").T + file.get_tensor("bias")
        classes = np.array(json.loads(file.metadata()["classes"]))
    assert_array_equal(classes[logits.argmax(axis=1)], result.predict(X))


@pytest.mark.parametrize("classes", [["né", "b"], [7, 2], [False, True]])
@pytest.mark.parametrize("from_scores", [False, True])
def test_onnxruntime_gives_the_repairs_predictions(classes, from_scores, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    logits = PROBLEM.logits if from_scores else None
    base = {"logits": logits} if from_scores else {"head": PROBLEM.head}
    result = repaired(X, np.array(classes)[Y], classes=classes, **base)
    export(result, "head.onnx", "onnx")
    graph = onnx.load("head.onnx")
    assert (graph.ir_version, graph.opset_import[0].version) == (8, 17)
    feed = {"features": X} | ({"base_logits": logits} if from_scores else {})
    session = runtime.InferenceSession("head.onnx", providers=["CPUExecutionProvider"])
    _, chances, labels = session.run(None, {k: v.astype(np.float32) for k, v in feed.items()})
    assert_allclose(chances, result.predict_proba(X, logits), atol=1e-5)
    assert labels.tolist() == result.predict(X, logits).tolist()
    for name in feed:
        rows = {key: values[:1].astype(np.float32) for key, values in feed.items()}
        rows[name][0, -1] = np.nan
        with pytest.raises(Exception, match="is missing"):
            session.run(["label"], rows)


@pytest.mark.parametrize("start", [240_101, 20_240_101])
def test_features_that_single_precision_would_blur_are_served_in_double(start, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    pytest.importorskip("onnx")
    runtime, features = pytest.importorskip("onnxruntime"), X.astype(float) + start
    model = LinearDiscriminantAnalysis().fit(features, Y)
    result = wg.repair(features, Y, model=model, method="threshold")
    export(result, "head.onnx", "onnx", allow_worse=True)
    (found,) = runtime.InferenceSession("head.onnx").run(["probabilities"], {"features": features})
    assert_allclose(found, result.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize(("to", "extra"), [("onnx", "onnx"), ("transformers", "torch")])
def test_a_missing_extra_gives_the_install_command(to, extra, monkeypatch):
    result = repaired(X, Y, head=PROBLEM.head)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf"pip install.*\[{extra}\]"):
        export(result, "out", to, "folder" if to == "transformers" else None)


def test_what_cannot_be_exported_says_why_and_writes_nothing():
    result = repaired(X, Y, head=PROBLEM.head)
    for bad, to, model, message in [
        (result, "onx", None, "Did you mean 'onnx'"),
        (result, "head", "folder", "no effect"),
        (result, "sklearn", LogisticRegression(), "not a fitted"),
        (repaired(X, Y, logits=PROBLEM.logits), "head", None, "made from scores"),
        (replace(result, correction=object()), "head", None, "not a linear head.*still saves"),
    ]:
        with pytest.raises(wg.InputError, match=message):
            export(bad, "out", to, model)
    assert not list(Path().iterdir())


def test_exporting_a_harmful_repair_takes_a_flag():
    result = replace(repaired(X, Y, head=PROBLEM.head), verdict=wg.Verdict.WORSE)
    with pytest.raises(wg.InputError, match="Keep the original"):
        export(result, "head.safetensors", "head")
    export(result, "head.safetensors", "head", allow_worse=True)
    assert Path("head.safetensors").exists()
