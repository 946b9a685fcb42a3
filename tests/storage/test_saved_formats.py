"""Files saved in each format version must open whole in every later release. Never rewrite them."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import SVC

import worstgroup as wg

SAVED = Path(__file__).parents[1] / "saved" / "version-1"
MORE = SAVED.parent / "version-2" / "more"
PICKLES = sorted([*SAVED.parent.rglob("*.pkl"), *SAVED.parent.rglob("*.joblib")])


def assert_holds(found, stored):
    """Later releases may add fields, but not lose or change one."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            if key == "max_accuracy_drop" and "n_candidates" in stored:
                assert value in (None, found["goal"][key])
            elif key == "worst_group_accuracy" and "source" in stored:
                assert found["worst_group_value"] == value
            elif key == "frontier" and stored.get("shifted") and "curve" not in stored:
                assert_holds(found["curve"], value)
            else:
                assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


@pytest.mark.parametrize("name", ["marla", "ssa", "dpe", "table"])
def test_a_saved_run_opens_whole_and_predicts_as_it_did(name, tmp_path):
    result, store = wg.load(SAVED / f"run-{name}"), wg.open_store(SAVED / "store")
    assert_holds(
        result.to_dict(), json.loads((SAVED / f"run-{name}" / "run.json").read_text())["result"]
    )
    assert len(result.rows["audit"]) == result.after.size
    features = pl.read_parquet(SAVED / "table.parquet") if name == "table" else store.features
    expected = pl.read_parquet(SAVED / "probabilities.parquet")[name]
    np.testing.assert_allclose(result.predict_proba(features)[:, 1], expected, atol=1e-5)
    result.save(tmp_path / "again")


@pytest.mark.parametrize("name", ["points", "svc"])
def test_a_saved_run_of_version_2_keeps_its_decision_rule(name):
    folder = SAVED.parent / "version-2"
    table, given = pl.read_parquet(folder / "table.parquet"), {}
    features = table.select("a", "b").to_numpy()
    if name == "svc":
        model = FixedThresholdClassifier(SVC(), threshold=0.5).fit(features, table["label"])
        result = wg.load(folder / "run-svc", model=model)
    else:
        result, given = wg.load(folder / "run-points"), {"logits": table["points"]}
    stored = json.loads((folder / f"run-{name}" / "run.json").read_text())
    assert stored["format_version"] == 2
    assert_holds(result.to_dict(), stored["result"])
    np.testing.assert_allclose(
        result.predict_proba(features, **given)[:, 1], table[f"p_{name}"], atol=1e-3
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_pickle_of_any_release_opens_as_a_run_and_predicts_as_it_did(path, tmp_path):
    with pytest.raises(wg.InputError, match="allow_pickle"):
        wg.load(path)
    result, table = wg.load(path, allow_pickle=True), pl.read_parquet(path.parent / "rows.parquet")
    scores = (
        np.column_stack([1 - table["score"], table["score"]]) if "scores" in path.stem else None
    )
    for each in (result, pickle.loads(pickle.dumps(result))):
        found = each.predict_proba(table.select("a", "b"), scores)
        np.testing.assert_allclose(found[:, 1], table[path.stem], atol=1e-6)
    result.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").selection == result.selection


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["wrapper", "estimator"])
def test_from_version_3_on_a_pickle_loads_as_itself(name):
    folder = SAVED.parent / "version-3"
    model, table = (
        pickle.loads((folder / f"{name}.pkl").read_bytes()),
        pl.read_parquet(folder / "rows.parquet"),
    )
    np.testing.assert_allclose(model.predict_proba(table["a", "b"])[:, 1], table[name], atol=1e-6)
    assert model.classes_.tolist() == ["no", "yes"]


def test_a_saved_run_with_a_cost_goal_gives_the_costs_that_it_did():
    result, table = wg.load(MORE / "run-cost"), pl.read_parquet(MORE / "rows.parquet")
    found = result.predict_proba(table.select("a", "b"), table["score"])
    np.testing.assert_allclose(found[:, 1], table["run-cost"])
    costs = result.to_frame().select("before", "after", "low", "high").row(0)
    assert costs == pytest.approx((0.621622, 0.243243, -1.081223, 0.226036), abs=1e-6)


def test_saved_answers_open_with_what_was_filled_in_and_still_fit_their_rows(tmp_path):
    table = pl.read_parquet(MORE / "rows.parquet")
    folder = shutil.copytree(MORE / "answers", tmp_path / "answers")
    labels = wg.label(table["a", "b"], table["label"], logits=table["score"], budget=4, out=folder)
    given = [each for each in labels.answers if each.is_given]
    assert len(given) == 8
    assert [each.value for each in given] == [table["site"][each.row] for each in given]


@pytest.mark.parametrize("version", [2, 3])
def test_a_saved_run_with_a_goal_opens_whole_and_exports_at_its_threshold(version):
    folder = SAVED.parent / f"version-{version}"
    result = wg.load(folder / "run-goal")
    stored = json.loads((folder / "run-goal" / "run.json").read_text())
    assert stored["format_version"] == version
    assert_holds(result.to_dict(), stored["result"])
    table = pl.read_parquet(folder / ("pickles/rows.parquet" if version == 2 else "rows.parquet"))
    features = table.select("a", "b")
    np.testing.assert_allclose(result.predict_proba(features)[:, 1], table["run-goal"])
    served = special.softmax(result.head(features.to_numpy()), axis=1)[:, 1] >= 0.2
    assert served.tolist() == (result.predict(features) == "yes").tolist()


def test_saved_stores_open_whole():
    whole, sharded = wg.open_store(SAVED / "store"), wg.open_store(SAVED / "sharded-store")
    np.testing.assert_array_equal(whole.features, np.load(SAVED / "store" / "features.npy"))
    np.testing.assert_array_equal(sharded.features, whole.features)
    np.testing.assert_array_equal(sharded.head.weight, whole.head.weight)
    assert sharded.rows.equals(whole.rows)
    assert sharded.classes == ["no", "yes"]


def test_a_version_1_run_with_no_known_group_passes_no_gate():
    result = wg.load(SAVED / "run-no-known-group")
    assert result.after.worst_group_interval[0] > 0.1
    assert result.after.gate(0.1).outcome == "too little evidence"


NETWORKS = SAVED.parent / "networks"


def test_a_saved_run_with_a_goal_and_a_network_predicts_on_raw_text(monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.chdir(NETWORKS)  # where the records' model is found
    result, store, table = wg.load("run"), wg.open_store("store"), pl.read_parquet("table.parquet")
    assert_holds(result.to_dict(), json.loads(Path("run/run.json").read_text())["result"])
    assert list(store.media.inputs([0, 1])) == [(text,) for text in table["text"][:2]]
    for rows in (store, table["text"].to_list()):
        np.testing.assert_allclose(result.predict_proba(rows)[:, 1], table["p_run"], atol=1e-4)


def test_a_saved_training_folder_gives_its_model_and_its_store():
    pytest.importorskip("torch")
    folder, table = NETWORKS / "trained", pl.read_parquet(NETWORKS / "table.parquet")
    features = wg.load_mlp(folder / "seed-0").features(table)
    np.testing.assert_allclose(features.sum(axis=1), table["mlp_feature"], atol=1e-4)
    np.testing.assert_allclose(wg.open_store(folder / "seed-0").features, features, atol=1e-4)


def test_runs_of_several_labels_a_judge_and_a_review_decide_as_they_did():
    folder = SAVED.parent / "version-3"
    kept = {each.name: each.to_numpy() for each in pl.read_parquet(folder / "moderation.parquet")}
    labels, judge, review = (wg.load(folder / f"run-{n}") for n in ("labels", "judge", "review"))
    features = kept["features"]
    np.testing.assert_allclose(labels.predict_proba(features), kept["run-labels"])
    found = judge.predict_proba(features, predictions=kept["answer"])
    np.testing.assert_allclose(found, kept["run-judge"], atol=1e-6)
    assert (review.needs_review(features) == kept["run-review"]).all()
