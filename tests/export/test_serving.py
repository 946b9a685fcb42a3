"""SQL in SQLite and the graph in ONNX Runtime, against the repair's own `predict`."""

import datetime as dt
import json
import math
import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import warns
from numpy.testing import assert_allclose
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from synthetic import patients
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.core.correction import Correction
from worstgroup.models.encoder import TableEncoder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N, RNG = 300, np.random.default_rng(0)
PATIENTS = patients(N)
TABLE = PATIENTS.select("age", "dose", "ward").with_columns(
    name=pl.Series(RNG.choice(["Émile", "Straße", "McKay ", "İzmir", "Izmir", None], N).tolist()),
    code=pl.Series(RNG.choice(["250.01", "250.10", "007", "V57", "1"], N)),
    insured=pl.Series(RNG.choice([True, False, None], N).tolist()),
)
STRANGE = TABLE.with_columns(
    age=pl.Series(RNG.choice([None, -1e9, 1e9, 40.0], N).tolist()),
    dose=pl.Series(RNG.choice([np.inf, -np.inf, np.nan, 50, 0.3], N)),
    ward=pl.Series(RNG.choice([" EAST ", "North", "new", "", "ward"], N)),
    name=pl.Series(RNG.choice(["ÉMILE", "émile ", "STRASSE", "mckay", "Zoë"], N)),
    code=pl.Series(RNG.choice(["250.1", "7", "7.0", "v57", "TRUE", "250"], N)),
)
BOTH = pl.concat([TABLE, STRANGE], how="vertical_relaxed")
NUMBERS = TABLE.select("age", "dose").fill_null(0)
Y, Y3 = PATIENTS["outcome"].to_numpy(), RNG.integers(3, size=N)
LEAD = 2.0 * (Y == "well") - 1 + RNG.normal(size=N)
CHANCE, LOGITS = special.expit(LEAD), np.eye(3)[Y3] + RNG.normal(size=(N, 3))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repaired(features, labels, **base):
    """With a correction in which every weight, the bias and the scale matter."""
    result = wg.repair(features, labels, method="threshold", **base)
    rng, old = np.random.default_rng(0), result.correction
    weight = rng.normal(size=old.weight.shape)
    bias = 0.6 * old.bias + rng.normal(size=len(weight)) / 4
    return replace(result, correction=Correction(weight, bias, 0.6 * old.scale))


def by_sql(result, columns):
    result.export("repair.sql", "sql", overwrite=True)
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("ln", 1, math.log)
        database.execute(f"CREATE TABLE t ({names})")
        rows = zip(*columns.values(), strict=True)
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)
        query = f"SELECT {Path('repair.sql').read_bytes().decode()} FROM t"
        return [label for (label,) in database.execute(query)]


def by_onnx(result, columns):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    result.export("repair.onnx", "onnx", overwrite=True)
    session, feed = runtime.InferenceSession("repair.onnx"), {}
    for column in session.get_inputs():
        values = columns[column.name]
        if column.type == "tensor(string)":
            feed[column.name] = np.array(["" if v is None else str(v) for v in values], object)
        else:
            feed[column.name] = np.array(values, float)
    _, chances, labels = session.run(None, feed)
    return chances, labels.tolist()


def as_columns(frame, scores=None, names=None):
    columns = frame.to_dict(as_series=False)
    if scores is not None:
        scores = np.reshape(scores, (len(scores), -1)).T
        usual = [f"base_score_{k}" for k in range(len(scores))] if len(scores) > 1 else None
        columns |= zip(names or usual or ["base_score"], scores.tolist(), strict=True)
    return columns


def assert_served(result, columns, *arguments, loaded=None):
    expected = result.predict(*arguments).tolist()
    assert len(set(expected)) > 1
    assert by_sql(loaded or result, columns) == expected
    chances, labels = by_onnx(loaded or result, columns)
    assert labels == expected
    deciding, threshold = result.predict_proba(*arguments), result.before.rule
    if threshold is not None and 0 < (threshold.threshold or 0) < 1 and threshold.threshold != 0.5:
        own = chances[:, result.classes.index(threshold.positive)] >= threshold.threshold
        assert own.tolist() == [label == threshold.positive for label in expected]
    else:
        assert_allclose(chances, deciding, atol=1e-4)


def with_edges(scores, *edges):
    """Twice as long, with `edges` in turn in the second half."""
    return np.concatenate([scores, np.resize(np.array(edges, float), scores.shape)])


@pytest.mark.parametrize(
    ("labels", "scores", "edges", "stated"),
    [
        (Y, CHANCE, (0, 1, 1e-9, 1 - 1e-9, 0.5), {}),
        (Y, 1 - CHANCE, (0, 1, 0.3), {"positive": "sick", "threshold": 0.3}),
        (Y == "well", LEAD, (-np.inf, -1e9, 1e9, 900, 0), {}),
        (1.5 * (Y == "well"), 600 + 50 * LEAD, (620, 0, 5000), {"threshold": 620}),
        (Y3, special.softmax(LOGITS, axis=1), ([0, 1, 0], [0.5, 0, 0.5]), {}),
        (Y3, LOGITS, ([-np.inf, 1, 0], [2, -1e9, -1e9]), {}),
    ],
)
def test_a_score_is_served_with_blanks_extremes_and_new_spellings(labels, scores, edges, stated):
    result, scores = repaired(TABLE, labels, logits=scores, **stated), with_edges(scores, *edges)
    assert_served(result, as_columns(BOTH, scores), BOTH, scores)


@pytest.mark.parametrize("is_logits", [False, True])
def test_a_column_a_class_is_read_by_name_or_as_one_column_if_it_has_none(is_logits):
    pair = np.column_stack(
        [LOGITS[:, 0], LOGITS[:, 0] + LEAD] if is_logits else [1 - CHANCE, CHANCE]
    )
    named, stated = pl.DataFrame(pair, ["p_sick", "p_well"]), {"threshold": 0.4, "positive": "sick"}
    result = repaired(TABLE, Y, logits=named, **stated)
    assert_served(result, as_columns(TABLE, pair, named.columns), TABLE, pair)
    result = repaired(TABLE, Y, logits=pair, **stated)
    assert_served(result, as_columns(TABLE, LEAD if is_logits else CHANCE), TABLE, pair)


@pytest.mark.parametrize(("scores", "at"), [(CHANCE, 0.3), (600 + 50 * LEAD, 620.0)])
def test_a_score_alone_is_positive_from_its_threshold_on(scores, at):
    right = np.where(scores >= at, "well", "sick")  # so the repair keeps the threshold
    result = wg.repair(np.zeros((N, 1)), right, logits=scores, threshold=at, method="threshold")
    columns = {"base_score": [at * 0.9999, at, at * 1.0001]}
    assert by_sql(result, columns) == by_onnx(result, columns)[1] == ["sick", "well", "well"]


@pytest.mark.parametrize("labels", [(Y == "well").astype(int), Y3], ids=["two", "three"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_are_served_from_a_saved_run_without_the_model(library, labels):
    module = pytest.importorskip(library)
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    else:
        model = module.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    table = TABLE.rename({"age": "age in years"}).with_columns(
        pl.col("insured").fill_null(False), floor=pl.Series(Y3 + np.arange(N) % 2)
    )
    frame = pd.DataFrame(table.to_dict(as_series=False))
    frame = frame.astype(dict.fromkeys(["ward", "name", "code", "floor"], "category"))
    result = repaired(frame, labels, model=model.fit(frame, labels))
    result.save("run")
    chances = model.predict_proba(frame)
    columns = as_columns(table, chances[:, 1] if chances.shape[1] == 2 else chances)
    assert_served(result, columns, frame, loaded=wg.load("run"))


@pytest.mark.parametrize(
    ("model", "method", "stated"),
    [
        (RandomForestClassifier(5, random_state=0), "predict_proba", {}),
        (RandomForestClassifier(5, random_state=0), "predict_proba", {"threshold": 0.6}),
        (
            FixedThresholdClassifier(RandomForestClassifier(5, random_state=0), threshold=0.7),
            "predict_proba",
            {},
        ),
        (SVC(), "decision_function", {"threshold": 0.5}),
    ],
)
def test_a_model_keeps_its_own_rule_and_the_frames_names(model, method, stated):
    result = repaired(NUMBERS, Y, model=model.fit(NUMBERS.to_numpy(), Y), **stated)
    scores = getattr(model, method)(NUMBERS.to_numpy()).reshape(N, -1)[:, -1]
    assert_served(result, as_columns(NUMBERS, scores), NUMBERS)
    assert method in Path("repair.sql").read_text()


def test_a_linear_model_needs_no_score():
    assert_served(repaired(TABLE, Y), as_columns(BOTH), BOTH)
    result = repaired(NUMBERS, Y3, model=LogisticRegression().fit(NUMBERS, Y3))
    assert by_sql(result, as_columns(NUMBERS)) == result.predict(NUMBERS).tolist()
    assert by_sql(result, {"age": [None], "dose": [1.0]}) == [None]


def test_a_matrix_wider_than_sqlite_is_deep_is_read_by_column_number():
    matrix = np.random.default_rng(0).normal(size=(60, 1100))
    result = repaired(matrix, Y[:60], logits=LEAD[:60])
    columns = as_columns(pl.DataFrame(matrix, list(map(str, range(1100)))), LEAD[:60])
    assert by_sql(result, columns) == result.predict(matrix, LEAD[:60]).tolist()


@pytest.mark.parametrize(
    ("labels", "scores", "bad"),
    [
        (Y, CHANCE, [None, 1.5, -999]),
        (Y, LEAD, [None, np.inf]),
        (Y3, LOGITS, [None, np.inf]),
        (Y3, special.softmax(LOGITS, axis=1), [None, 2]),
    ],
)
def test_a_score_that_predict_refuses_gives_no_decision(labels, scores, bad):
    result, columns = repaired(TABLE, labels, logits=scores), as_columns(TABLE[:1], scores[:1])
    name = list(columns)[-1]
    for value in [*bad, "", "n/a"]:
        assert by_sql(result, columns | {name: [value]}) == [None]
    for value in bad:
        with pytest.raises(Exception, match="a base score is missing"):
            by_onnx(result, columns | {name: [value]})


def test_sqlite_reads_neither_a_missing_column_as_text_nor_empty_text_as_zero():
    result, columns = repaired(TABLE, Y, logits=CHANCE), as_columns(TABLE, CHANCE)
    as_in_a_csv = {k: ["" if v is None else str(v) for v in columns[k]] for k in columns}
    assert by_sql(result, as_in_a_csv) == result.predict(TABLE, CHANCE).tolist()
    del columns["ward"]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        by_sql(result, columns)


def as_duckdb_serves(result, frame):
    pytest.importorskip("pyarrow")
    duckdb = pytest.importorskip("duckdb")
    result.export("repair.sql", "sql", overwrite=True)
    with duckdb.connect() as database:
        database.register("t", frame)
        query = f"SELECT {Path('repair.sql').read_text('utf-8')} FROM t"
        return [label for (label,) in database.sql(query).fetchall()]


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2024, 1, day) for day in (1, 2, 3)],
        [dt.datetime(2024, 1, 1, hour) for hour in (0, 7, 12)],
        [dt.datetime(2024, 1, 1, 7, 0, 10, part) for part in (0, 250_000, 123_456)],
        [dt.time(7), dt.time(7, 0, 0, 500_000), dt.time(23, 59)],
        [dt.timedelta(minutes=minutes) for minutes in (5, 90, 700)],
    ],
    ids=lambda values: str(values[1]),
)
def test_times_match_as_a_database_prints_them(values):
    frame = pl.DataFrame({"at": values * (N // 3)})
    result = repaired(frame, Y, logits=CHANCE)
    assert_served(result, {"at": list(map(str, frame["at"])), "base_score": CHANCE}, frame, CHANCE)
    served = as_duckdb_serves(result, frame.with_columns(base_score=CHANCE))
    assert served == result.predict(frame, CHANCE).tolist()


@pytest.mark.parametrize(
    "values",
    [
        [dt.datetime(2024, 1, 1, hour, tzinfo=dt.UTC) for hour in (0, 7)],
        [dt.timedelta(days=days) for days in (1, 30)],
    ],
    ids=["zone", "days"],
)
def test_times_that_each_database_prints_otherwise_go_to_onnx_alone(values):
    frame = pl.DataFrame({"at": values * (N // 2)})
    result = repaired(frame, Y, logits=CHANCE)
    with pytest.raises(wg.InputError, match="export to onnx"):
        result.export("repair.sql", "sql")
    assert by_onnx(result, as_columns(frame, CHANCE))[1] == result.predict(frame, CHANCE).tolist()


def test_categories_that_differ_only_in_case_or_notation_stay_apart():
    frame = pl.DataFrame({"gene": ["AA", "Aa", "aa", "3.1", "3.10"] * (N // 5)})
    rows = pl.concat([frame, frame.with_columns(gene=pl.Series(["aA", " AA", "3.100"] * (N // 3)))])
    scores = np.tile(CHANCE, 2)
    assert_served(repaired(frame, Y, logits=CHANCE), as_columns(rows, scores), rows, scores)


@pytest.mark.parametrize("is_linear", [True, False])
def test_a_models_boolean_columns_are_served_as_booleans_or_as_numbers(is_linear):
    frame = NUMBERS.with_columns(old=pl.col("age") > 50, odd=pl.int_range(N) % 2 == 1)
    model = LogisticRegression() if is_linear else RandomForestClassifier(5, random_state=0)
    result = repaired(frame, Y, model=model.fit(frame.to_numpy(), Y))
    expected = result.predict(frame).tolist()
    frame = frame.with_columns(base_score=model.predict_proba(frame.to_numpy())[:, 1])
    assert by_sql(result, as_columns(frame)) == expected
    for dtype in (pl.Boolean, pl.Int8, pl.Float64):
        assert as_duckdb_serves(result, frame.cast({pl.Boolean: dtype})) == expected


def test_a_model_whose_votes_overrule_its_scores_is_refused():
    class Voting(RandomForestClassifier):
        def predict(self, X):
            return np.where(X[:, 0] > np.quantile(LEAD, 0.97), "sick", super().predict(X))

    features, labels = LEAD[:, None], np.where(LEAD > 0, "well", "sick")
    result = repaired(features, labels, model=Voting(5, random_state=0).fit(features, labels))
    with pytest.raises(wg.InputError, match="overrule"):
        result.export("repair.sql", "sql")


def test_boolean_classes_are_served_beside_columns_named_true_and_false():
    result = repaired(TABLE, Y == "well", logits=CHANCE)
    columns = as_columns(TABLE, CHANCE) | {"true": [0] * N, "false": [1] * N}
    assert_served(result, columns, TABLE, CHANCE)


PIECES = [*"'\"\\\n\r;{}%?_é😀", "--", "*/", "/*", "label", "'); DROP TABLE t; --"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
TEXTS = st.lists(st.sampled_from([*PIECES, "\0"]), max_size=4).map("".join)


@pytest.fixture(scope="module")
def plain():
    return {k: repaired(TABLE, Y3 % k, logits=LOGITS[:, :k]) for k in (2, 3)}


@settings(max_examples=15)
@given(st.lists(NAMES, min_size=4, max_size=4, unique=True), TEXTS, st.sampled_from([2, 3]))
def test_names_values_and_classes_stay_text(plain, names, text, count):
    frame = pl.DataFrame({names[0]: [f"{text}a", f"b{text}", None] * 10})
    scores, score_names = LOGITS[:30, :count], tuple(names[1 : count + 1])
    spec = replace(
        plain[count].base_model.spec,
        classes=tuple(f"{k}{text}." for k in range(count)),
        encoder=TableEncoder.fit(frame),
        score_columns=score_names,
    )
    correction = Correction(3 * np.eye(count, 2), np.zeros(count))
    base = replace(plain[count].base_model, spec=spec)
    result = replace(plain[count], correction=correction, base_model=base)
    assert_served(result, as_columns(frame, scores, score_names), frame, scores)


@pytest.mark.parametrize(
    ("feature", "logits", "name"),
    [("Risk", pl.DataFrame({"risk": CHANCE}), "base_score"), ("base_score", CHANCE, "base_score_")],
)
def test_a_score_named_as_a_feature_gets_another_name_and_a_warning(feature, logits, name):
    table = TABLE.rename({"age": feature, "ward": "label"})
    result = repaired(table, Y, logits=logits)
    with warns("score-renamed"):
        assert_served(result, as_columns(table, CHANCE, [name]), table, CHANCE)


def test_what_raw_columns_cannot_serve_says_why_and_writes_nothing():
    scaler = StandardScaler().set_output(transform="polars")  # the names give nothing away
    pipeline = make_pipeline(scaler, RandomForestClassifier(2)).fit(NUMBERS, Y)
    network = MLPClassifier((2,), max_iter=2).fit(NUMBERS, Y)
    old = repaired(TABLE, Y, logits=CHANCE)
    old.save("run")
    record = Path("run/run.json")
    record.write_text(record.read_text("utf-8").replace('"spellings"', '"unknown"'), "utf-8")
    for result, message in [
        (repaired(NUMBERS, Y, model=pipeline), "Pipeline's transformers.*logits=model.predict_p"),
        (repaired(NUMBERS, Y, model=network), "hidden layer.*logits="),
        (replace(old, correction=object()), "not a linear head"),
        (wg.load("run"), "earlier release.*Repair again"),
        (repaired(TABLE.rename({"dose": "Age"}), Y, logits=CHANCE), "differ only in case"),
        (repaired(TABLE.rename({"dose": "a\0"}), Y, logits=CHANCE), "cannot name.*Rename"),
    ]:
        with pytest.raises(wg.InputError, match=message):
            result.export("out", "sql")
    assert not Path("out").exists()


def test_the_command_names_the_score_and_replaces_only_its_own_file():
    def run(out):
        return CliRunner().invoke(app, f"export run --to sql --json --out {out}".split())

    repaired(TABLE, Y, logits=CHANCE).save("run")
    for _ in range(2):
        (note,) = json.loads(run("repair.sql").stdout)["notes"]
        assert note == '"base_score" is the base model\'s probability for the class "well".'
    Path("mine.sql").write_text("-- mine\nSELECT 1")
    assert "--overwrite" in run("mine.sql").stderr
