"""A call with column names gives what the same command gives, and what the same arrays give."""

import json

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors.numpy import load_file
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from synthetic import spurious, write_store
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

PROBLEM = spurious(900)
# A model that is fitted on these rows leans on the place.
PROBLEM.split[np.flatnonzero(PROBLEM.place == PROBLEM.labels)[:150]] = "train"
X, Y = PROBLEM.features, PROBLEM.labels
TRAIN, TEST = (np.flatnonzero(PROBLEM.split == part) for part in ("train", "test"))
QUICK = {"method": "group-balanced"}


def command(line):
    result = CliRunner().invoke(app, f"{line} --json".split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def plain(result):
    return json.loads(json.dumps(result.to_dict()))


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_store(PROBLEM, tmp_path / "store", {"classes": "[0, 1]"})
    rng = np.random.default_rng(0)
    table = pl.read_parquet("store/rows.parquet").select("label", "place", "split")
    table = table.with_columns(
        p=np.diff(PROBLEM.logits)[:, 0], guess=PROBLEM.logits.argmax(axis=1), a=X[:, 0], b=X[:, 1],
        w=rng.integers(1, 4, len(X)), who=rng.permutation(len(X)),
    )  # fmt: skip
    table.write_parquet("table.parquet")
    return table


def as_pandas(table):
    return pd.DataFrame(table.to_dict(as_series=False), index=np.arange(len(table))[::-1])


@pytest.mark.parametrize("opened", [str, wg.open_store])
def test_a_store_gives_what_its_commands_give(table, opened):
    store, flags = opened("store"), "store --label label"
    found = wg.audit(store, "label", attributes="Place")
    assert plain(found) == command(f"audit {flags} --attributes place")
    assert found.accuracy == pytest.approx((table["guess"] == table["label"])[TEST].mean())
    assert plain(wg.discover(store, "label")) == command(f"discover {flags}")
    repaired = wg.repair(store, "label", attributes="place", **QUICK)
    line = f"repair {flags} --attributes place --method group-balanced --out run"
    assert plain(repaired) == command(line)
    served = repaired.predict(wg.open_store("store"))
    assert (served == Y)[TEST].mean() == pytest.approx(repaired.after.accuracy)


def test_compare_and_label_take_a_store(table):
    found = wg.compare("store", "label", attributes="place", methods=["threshold"], seeds=1)
    line = "compare store --label label --attributes place --methods threshold --seeds 1"
    trials = [
        [t | {"seconds": 0} for t in each["trials"]] for each in (plain(found), command(line))
    ]
    assert trials[0] == trials[1]

    flags = "--label label --attribute site --values x,y --budget 30"
    command(f"label store {flags} --out by-command")
    wg.label("store", "label", attribute="site", values=["x", "y"], budget=30, out="by-call")
    asked = [pl.read_csv(f"{folder}/answers.csv") for folder in ("by-command", "by-call")]
    assert asked[0].equals(asked[1])
    assert "place" in asked[1].columns
    assert "label" not in asked[1].columns

    labelled = wg.label("store", "label", ask=table["place"].gather, budget=80)
    assert wg.repair("store", "label", attributes=labelled, **QUICK).judged_on == "groups"
    by_arrays = wg.audit(Y, PROBLEM.logits, attributes=labelled)
    assert wg.audit("store", "label", attributes=labelled).groups == by_arrays.groups


@pytest.mark.parametrize("kind", [pl.DataFrame, as_pandas, lambda _: "table.parquet"])
def test_a_frame_gives_what_its_commands_give(table, kind):
    frame, flags = kind(table), "table.parquet --label label --weight w --subject who"
    sampled = {"sample_weight": "w", "subjects": "who"}
    found = wg.audit(
        frame, "label", predictions="guess", scores="p", attributes=["place", "A"], bins={"A": 2},
        against="p", **sampled,
    )  # fmt: skip
    more = "--predictions guess --scores p --attributes place,a --bin a=2 --against p"
    assert plain(found) == command(f"audit {flags} {more}")
    found = wg.discover(frame, "label", scores="p", table=["place", "b"], **sampled)
    assert plain(found) == command(f"discover {flags} --scores p --columns place,b")
    repaired = wg.repair(frame, "label", logits="p", attributes="place", **sampled, **QUICK)
    more = "--scores p --attributes place --method group-balanced --out run"
    assert plain(repaired) == command(f"repair {flags} {more}")
    assert "The repair may use these columns: 'guess', 'a', 'b'." in repaired.notes
    assert (repaired.predict(table) == repaired.predict(table, table["p"])).all()


@pytest.mark.parametrize("by_value", ["labels", "logits", "attributes", "split", "sample_weight"])
@pytest.mark.parametrize("kind", [pl.DataFrame, as_pandas])
def test_any_argument_may_be_an_array_beside_names(table, kind, by_value):
    frame = kind(table.drop("who", "guess"))
    names = {"labels": "label", "logits": "p", "attributes": "place", "split": "split"}
    names |= {"sample_weight": "w"}
    arrays = {name: frame[column] for name, column in names.items()}
    expected = wg.repair(frame[["a", "b"]], **arrays, **QUICK)
    mixed = wg.repair(frame, **(names | {by_value: arrays[by_value]}), **QUICK)
    assert plain(mixed) == plain(expected)


def test_scores_or_a_head_take_the_place_of_a_stores_own(table):
    store = wg.open_store("store")
    turned = (-store.head.weight, -store.head.bias)
    wrong = 1 - wg.audit(store, "label").accuracy
    assert wg.audit(
        store, "label", scores=-PROBLEM.logits, classes=[0, 1]
    ).accuracy == pytest.approx(wrong)
    for model in ({"head": turned}, {"logits": -PROBLEM.logits}):
        repaired = wg.repair(store, Y, **model, classes=[0, 1], method="threshold")
        assert repaired.before.accuracy == pytest.approx(wrong)


def test_a_model_gets_the_users_own_frame(table):
    frame = as_pandas(table).astype({"place": "category"})
    steps = (OneHotEncoder(), ["place"]), (StandardScaler(), ["a", "b"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    model.fit(frame.iloc[TRAIN][["place", "a", "b"]], Y[TRAIN])
    repaired = wg.repair(frame, "label", model=model, attributes="place", **QUICK)
    assert repaired.before.accuracy == pytest.approx((model.predict(frame) == Y)[TEST].mean())


def test_test_rows_given_as_an_array_decide_no_type_in_a_file(table):
    words = np.where(np.isin(np.arange(len(X)), TEST), "high", X[:, 0].astype(str))
    table.select("label", "p", a=words).write_csv("table.csv")
    with pytest.warns(wg.WorstGroupWarning, match="Test rows do not affect"):
        wg.repair("table.csv", "label", logits="p", split=table["split"], method="threshold")


def test_lists_of_text_with_one_entry_a_row_stay_values(table):
    places = table["place"].cast(pl.String).to_list()
    found = wg.audit(table, "label", scores="p", attributes=places)
    assert len(found.groups) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: wg.audit(t, "label"), "predictions= or scores=.* The columns are 'label', 'pl"),
        (lambda t: wg.audit(t, "lable", scores="p"), "Did you mean 'label'.*'guess'"),
        (lambda t: wg.repair(t, "label", attributes=["place", "sx"]), "no column 'sx'.*'place'"),
        (lambda t: wg.repair(t, "label", split=["test"] * 3), "900 rows but split has 3"),
        (lambda t: wg.discover(t, "label", scores="p", table=["p"]), "given as scores"),
        (lambda t: wg.repair(t, "label", model=LogisticRegression().fit(X, Y)), "with columns="),
        (lambda t: wg.audit(wg.open_store("store")), "true classes"),
    ],
)
def test_errors_speak_of_arguments_and_columns(table, call, message):
    with pytest.raises(wg.InputError, match=message):
        call(table)


@pytest.fixture
def embedded(table):
    texts = [f"text {row}" for row in range(len(X))]
    rows = table.select("label", "place", "split", "p")
    return rows.with_columns(pl.Series("text", texts), pl.Series("embedding", X.tolist()))


@pytest.mark.parametrize("source", ["rows.parquet", "rows.jsonl"])
@pytest.mark.parametrize("model", ["", "--scores p", "--model model.pkl --allow-pickle"])
def test_embeddings_in_a_file_are_served_as_reported(embedded, source, model, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    embedded.write_parquet("rows.parquet")
    embedded.write_ndjson("rows.jsonl")
    joblib.dump(LogisticRegression().fit(X[TRAIN], Y[TRAIN]), "model.pkl")
    flags = f"{source} --label label --attributes place"
    found = command(f"repair {flags} {model} --method group-balanced --out run")
    if "scores" in model:
        assert command(f"audit {flags} {model}")["groups"] == found["before"]["groups"]
    assert found["after"]["worst_group_accuracy"] > found["before"]["worst_group_accuracy"]
    command(f"predict run {source} --out predicted.csv")
    predicted = pl.read_csv("predicted.csv")["prediction"].to_numpy()
    assert (predicted == Y)[TEST].mean() == pytest.approx(found["after"]["accuracy"])

    command("export run --to onnx --out served.onnx --allow-worse")
    inputs = {"features": X} | ({"base_logits": PROBLEM.logits} if "scores" in model else {})
    inputs = {name: values.astype(np.float32) for name, values in inputs.items()}
    (served,) = onnxruntime.InferenceSession("served.onnx").run(["label"], inputs)
    assert (served == predicted).all()


@pytest.mark.parametrize(
    "kind",
    [
        pl.DataFrame,
        lambda rows: rows.cast({"embedding": pl.Array(pl.Float64, X.shape[1])}),
        as_pandas,
        lambda rows: as_pandas(rows).assign(embedding=list(X)),
    ],
)
def test_embeddings_in_a_frame_act_as_a_store_does(embedded, kind):
    frame, store = kind(embedded), wg.open_store("store")
    repaired = wg.repair(frame, "label", head=store.head, attributes="place", **QUICK)
    assert (
        repaired.after.groups == wg.repair(store, "label", attributes="place", **QUICK).after.groups
    )
    repaired.save("run")
    repaired.export("head.safetensors", to="head", allow_worse=True)
    head = load_file("head.safetensors")
    served = (X @ head["weight"].T + head["bias"]).argmax(axis=1)
    assert (served == Y)[TEST].mean() == pytest.approx(repaired.after.accuracy)
    for rows in (frame, frame["embedding"], X):
        assert (wg.load("run").predict(rows) == served).all()

    found, expected = wg.discover(frame, "label", scores="p"), wg.discover(store, "label")
    assert found.slices
    assert found.groups(frame, "label").equals(expected.groups(store, "label"))
    labelled = wg.label(
        frame, "label", logits="p", budget=8, purpose="repair", text="text", out="l"
    )
    asked = {f"text {each.row}" for each in labelled.answers}
    assert set(pl.read_csv("l/answers.csv")["text"]) == asked


def test_discovery_over_embeddings_leads_to_a_repair(embedded):
    embedded.drop("split").write_parquet("rows.parquet")
    found = command("discover rows.parquet --label label --scores p --out found.parquet")
    assert found["slices"]
    line = found["next"].removeprefix("worstgroup ")
    assert command(f"{line} --method group-balanced")["judged_on"] == "groups"


@pytest.mark.parametrize("kind", [pl.DataFrame, as_pandas])
def test_unusable_embeddings_are_refused(embedded, kind):
    for cell, count in ((None, 0), ([1.0], 1)):
        broken = embedded.with_columns(pl.Series("embedding", [*X[:-1].tolist(), cell]))
        with pytest.raises(wg.InputError, match=f"Row 899 .* 'embedding' holds {count} numbers"):
            wg.repair(kind(broken), "label")
    with pytest.raises(wg.InputError, match="'embedding', 'other' all hold vectors"):
        wg.repair(kind(embedded.with_columns(other="embedding")), "label")
    with pytest.raises(wg.InputError, match="10 columns, but the model takes 3"):
        wg.repair(kind(embedded), "label", model=LogisticRegression().fit(X[:, :3], Y))
