"""What a committee reads: where a run came from, whom it moved, why, and its risks."""

import hashlib
import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def table():
    """The score leans on a role that mostly tells the sex."""
    rng, size = np.random.default_rng(0), 6000
    is_female, x = rng.random(size) < 0.5, rng.normal(size=size)
    is_wife = is_female ^ (rng.random(size) < 0.05)
    y = rng.random(size) < special.expit(2 * x)
    return pl.DataFrame(
        {
            "y": np.where(y, "yes", "no"),
            "p": special.expit(2 * x - 2 * is_wife + 0.5),
            "sex": np.where(is_female, "f", "m"),
            "role": np.where(is_wife, "wife", "husband"),
            "noise": rng.normal(5, 2, size),
        }
    )


def repaired(data, **asked):
    return wg.repair(data, "y", logits="p", attributes="sex", **asked)


@pytest.fixture(scope="module")
def run(table):
    return repaired(table, threshold=0.45)


def test_a_run_says_where_it_came_from_in_its_report_and_exports(table, tmp_path):
    table.write_csv(file := tmp_path / "loans.csv")
    run = repaired(file, random_state=None)
    own = run.provenance
    assert (own.version, own.rows, own.file) == (wg.__version__, len(table), "loans.csv")
    assert own.file_sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    assert repaired(file, random_state=own.seed).to_dict() == run.to_dict()
    run.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").provenance == own
    run.export(tmp_path / "run.sql", "sql")
    for text in map(Path.read_text, (tmp_path / "run.sql", tmp_path / "run" / "report.html")):
        assert all(str(each) in text for each in (own.date, own.seed, own.model_digest))
        assert str(tmp_path) not in text
    replace(run, provenance=replace(own, date="2099-01-01")).save(tmp_path / "run")


def test_the_digests_tell_other_data_and_another_model(table, run):
    def digests(data):
        own = repaired(data, threshold=0.45, method="threshold").provenance
        return (
            own.data_digest == run.provenance.data_digest,
            own.model_digest == run.provenance.model_digest,
        )

    assert digests(table) == (True, True)
    assert digests(table.with_columns(pl.col("p") ** 1.1)) == (True, False)
    assert digests(table.with_columns(pl.col("sex").shift(1))) == (False, True)


@pytest.mark.parametrize("name", ["version-1/run-marla", "version-2/run-goal"])
def test_a_run_of_an_earlier_release_says_that_its_provenance_is_unknown(name, tmp_path):
    run = wg.load(SAVED / name)
    run.save_report(tmp_path / "page.html")
    assert run.provenance is None
    assert "provenance is unknown" in (tmp_path / "page.html").read_text()


def test_the_moves_count_each_group_s_changed_decisions(table, run):
    test = table[run.rows["audit"]].filter(sex="f")
    old, new, true = (
        test["p"].to_numpy() >= 0.45,
        run.predict(test) == "yes",
        test["y"].to_numpy() == "yes",
    )
    (move,) = (each for each in run.moves if each.group == "sex = f")
    gained, lost = new & ~old, old & ~new
    expected = [len(test), *map(sum, (gained, gained & true, lost, lost & ~true))]
    assert [move.size, move.gained, move.gained_rightly, move.lost, move.lost_rightly] == expected
    assert move.gained > 50


def test_a_close_proxy_is_named(table, run):
    assert [(each.attribute, each.column) for each in run.proxies] == [("sex", "role")]
    assert run.proxies[0].explains == pytest.approx(0.81, abs=0.05)
    assert "'role'" in run.summary().answers["Proxies"]
    assert not repaired(table.with_columns(pl.col("sex").shuffle(0))).proxies


def test_an_explanation_adds_up_to_the_decision(table, run, tmp_path):
    run.save(tmp_path / "run")
    margins = np.abs(np.diff(np.log(run.predict_proba(table[:20]))))[:, 0]
    for row, margin in enumerate(margins):
        terms = wg.load(tmp_path / "run").explain(table, row=row)
        assert terms["contribution"].sum() == pytest.approx(margin, abs=1e-5)
        assert terms["decision"][0] == run.predict(table[:20])[row]
    pair = pl.concat([table[:1]] * 2).with_columns(role=pl.Series(["wife", "husband"]), p=0.99)
    wife, husband = (dict(run.explain(pair, row=j)[:, :2].rows()) for j in (0, 1))
    odds = np.diff(np.log(run.predict_proba(pair)))[:, 0]
    assert wife["role"] - husband["role"] == pytest.approx(odds[0] - odds[1], abs=1e-5)
    assert wife["role"] > 0 > husband["role"] and wife["noise"] == husband["noise"]
    table.write_parquet(tmp_path / "rows.parquet")
    command = ["explain", str(tmp_path / "run"), str(tmp_path / "rows.parquet"), "--row=3"]
    assert "role" in CliRunner().invoke(app, command).stdout
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["row"] == 3


def test_a_pipeline_s_features_keep_their_names(table):
    features = table.select("noise", odds=pl.col("p").log())
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, table["y"])
    run = wg.repair(features, table["y"], model=model, method="marla")
    assert {"noise", "odds"} < set(run.explain(features)["column"])


def test_sql_gives_the_risks_of_predict_risk(table, run, tmp_path):
    run.export(tmp_path / "run.sql", "sql", risk=True)
    with sqlite3.connect(":memory:") as database:
        database.execute("CREATE TABLE rows (y, p, sex, role, noise)")
        database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", table.rows())
        found = database.execute(f"SELECT {(tmp_path / 'run.sql').read_text()} FROM rows AS t")
        decisions, risks = zip(*found, strict=True)
    assert list(decisions) == run.predict(table).tolist()
    assert risks == pytest.approx(run.predict_risk(table), abs=1e-5)


@pytest.mark.parametrize("base", ["table", "head", "scores"])
def test_onnx_gives_the_risks_of_predict_risk(table, run, tmp_path, base):
    runtime = pytest.importorskip("onnxruntime")
    given = {
        "role": table["role"].to_numpy(),
        "noise": table["noise"].to_numpy(),
        "p": table["p"].to_numpy(),
    }
    expected = run.predict_risk(table)
    if base != "table":
        features = table.select(
            pl.col("p").log() - (1 - pl.col("p")).log(), pl.col("role") == "wife"
        )
        features = features.to_numpy().astype(np.float32)
        logits = None if base == "head" else features[:, :1] * np.float32([-0.5, 0.5])
        model = {"head": ([[1.0, 0.0]], [0.0])} if logits is None else {"logits": logits}
        run = wg.repair(features, table["y"], **model, attributes=table["sex"])
        given = {"features": features} | ({} if logits is None else {"base_logits": logits})
        expected = run.predict_risk(features, logits)
    run.export(tmp_path / "run.onnx", "onnx", risk=True)
    session = runtime.InferenceSession(tmp_path / "run.onnx")
    assert session.run(["risk"], given)[0] == pytest.approx(expected, abs=1e-4)
    assert session.get_modelmeta().custom_metadata_map["date"] == run.provenance.date


def test_a_run_whose_advice_is_to_keep_the_original_needs_a_flag(table, tmp_path):
    run = repaired(table[:120])
    assert "Keep the original" in run.summary().answers["What to do next"]
    with pytest.raises(wg.InputError, match="allow_worse"):
        run.export(tmp_path / "run.sql", "sql")
    assert not (tmp_path / "run.sql").exists()
    run.export(tmp_path / "run.sql", "sql", allow_worse=True)
