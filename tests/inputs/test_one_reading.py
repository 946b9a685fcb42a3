"""The same rows give every job the same reading, however they are passed."""

import json
import shlex
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

PEOPLE, VISITS = 900, 2
RNG = np.random.default_rng(0)
WHO = np.repeat(np.arange(PEOPLE), VISITS)
SITE = RNG.choice(["north", "NA", "007"], PEOPLE, p=[0.6, 0.25, 0.15])[WHO]
SICK = (RNG.random(PEOPLE) < 0.4)[WHO]
X = RNG.normal(size=(len(WHO), 3)) + np.column_stack([1.5 * SICK, 2.0 * (SITE == "NA"), 0 * WHO])
RISK = 1 / (1 + np.exp(0.9 - 1.4 * X[:, 0] + 1.2 * X[:, 1]))
COLUMNS = {
    "y": [None if row % 97 == 0 else ("well", "worse")[int(s)] for row, s in enumerate(SICK)],
    "p": RISK,
    "site": SITE,
    "age": RNG.integers(20, 80, PEOPLE)[WHO],
    "w": RNG.choice([0.0, 1.0, 2.5], len(WHO), p=[0.02, 0.6, 0.38]),
    "who": WHO,
}
SPLIT = np.resize(["adapt", "val", "test"], PEOPLE)[WHO]
FEATURES = dict(zip("abc", X.T, strict=True))
WAYS = ["arrays", "by value", "pandas", "polars", "lazy", "csv", "parquet", "store", "command"]
FLAGS = {"scores": "--scores", "logits": "--scores", "sample_weight": "--weight"}
FLAGS |= {"subjects": "--subject", "attributes": "--attributes", "ignore": "--ignore"}


def call(job, way, folder, has_split, roles, **options):
    """`roles` name columns. The result is as `to_dict` or `--json` gives it."""
    columns = COLUMNS | ({"split": SPLIT} if has_split else {})
    unused = [name for name in ("site", "age") if name not in roles.get("attributes", ())]
    columns = {name: values for name, values in columns.items() if name not in unused}
    frame, run = pl.DataFrame(columns | FEATURES), getattr(wg, job)
    frame.write_csv(folder / "rows.csv")
    frame.write_parquet(folder / "rows.parquet")
    pl.DataFrame(columns).write_parquet(folder / "rows.parquet" if way == "store" else folder / "x")
    np.save(folder / "features.npy", X)
    if way == "command":
        return command(job, folder, roles, options)
    own = pd.DataFrame(columns | FEATURES)
    if way in ("arrays", "by value"):
        given = {role: own[names] for role, names in roles.items()} | {"split": own.get("split")}
        if way == "by value":
            return run(own, own["y"], **given, **options)
        if job in ("audit", "discover"):
            return run(own["y"], **given, table=own[list("abc")], **options)
        return run(own[list("abc")], own["y"], **given, **options)
    sources = {"pandas": own, "polars": frame, "lazy": frame.lazy(), "store": folder}
    return run(sources.get(way, folder / f"rows.{way}"), "y", **roles, **options)


def command(job, folder, roles, options):
    words = [job, str(folder / "rows.csv"), "--label", "y", "--json"]
    words += [] if job in ("audit", "discover", "compare") else ["--out", str(folder / "out")]
    for role, names in roles.items():
        words += [FLAGS[role], names if isinstance(names, str) else ",".join(names)]
    for name, value in options.items():
        listed = ",".join(value) if isinstance(value, list) else str(value)
        words += ["--bin", "age=2"] if name == "bins" else [f"--{name}", listed]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, shlex.join(words) + done.output
    return json.loads(done.stdout)


def as_data(result):
    return result if isinstance(result, dict) else json.loads(json.dumps(result.to_dict()))


def figures(audit):
    groups = [
        (each["name"], each["size"], each["value"], *each["interval"]) for each in audit["groups"]
    ]
    return [audit["accuracy"], *audit["accuracy_interval"], *(x for each in groups for x in each)]


SAMPLED = {"sample_weight": "w", "subjects": "who"}
GROUPED = SAMPLED | {"attributes": ["site", "age"]}
BINNED = {"bins": {"age": 2}, "threshold": 0.4}
JOBS = {
    "audit": (GROUPED | {"scores": "p"}, BINNED, figures),
    "repair": (
        GROUPED | {"logits": "p"},
        BINNED | {"method": "threshold"},
        lambda found: figures(found["before"]) + figures(found["after"]),
    ),
    "compare": (
        GROUPED | {"logits": "p"},
        BINNED | {"methods": ["threshold"], "knowledge": ["complete"], "seeds": 2},
        lambda found: [
            t[key] for t in found["trials"] for key in ("accuracy", "worst_group_value")
        ],
    ),
    "discover": (
        SAMPLED | {"scores": "p"},
        {"threshold": 0.4},
        lambda found: [found[key] for key in ("accuracy", "search_rows", "confirmation_rows")],
    ),
    "label": (
        SAMPLED | {"logits": "p"},
        {"threshold": 0.4, "attribute": "ward", "values": ["east", "west"], "purpose": "audit"},
        lambda found: [answer["row"] for answer in found["answers"]],
    ),
}


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore", category=wg.WorstGroupWarning):
        yield


@pytest.mark.parametrize("has_split", [True, False])
@pytest.mark.parametrize("job", JOBS)
def test_every_way_of_passing_rows_gives_the_same_result(job, has_split, tmp_path_factory):
    roles, options, reading = JOBS[job]
    found = {
        way: reading(
            as_data(call(job, way, tmp_path_factory.mktemp("way"), has_split, roles, **options))
        )
        for way in WAYS
    }
    assert found["arrays"]
    for way in WAYS:
        assert found[way] == pytest.approx(found["arrays"]), way


@pytest.mark.parametrize("way", WAYS)
def test_the_jobs_agree_with_each_other_and_with_pandas(way, tmp_path_factory):
    rows = pd.DataFrame(COLUMNS | {"split": SPLIT}).dropna().query("w > 0")
    rows["is_right"] = (rows.p >= 0.4) == (rows.y == "worse")
    test, held_out = rows[rows.split == "test"], rows[rows.split != "test"]
    audit, repair, discovery = (
        as_data(
            call(job, way, tmp_path_factory.mktemp("job"), True, *JOBS[job][:1], **JOBS[job][1])
        )
        for job in ("audit", "repair", "discover")
    )
    assert figures(repair["before"]) == pytest.approx(figures(audit))
    assert audit["accuracy"] == pytest.approx(np.average(test.is_right, weights=test.w))
    assert sum(group["size"] for group in audit["groups"]) == len(test)
    assert discovery["accuracy"] == pytest.approx(np.average(held_out.is_right, weights=held_out.w))


@pytest.mark.parametrize("way", ["pandas", "polars", "csv", "parquet"])
def test_every_job_finds_the_same_copies_and_reads_no_column_that_has_a_role(way, tmp_path):
    """Each row stands twice, and no argument says so."""
    once = pl.DataFrame(
        {name: COLUMNS[name] for name in ("y", "p", "site")} | FEATURES
    ).drop_nulls()
    frame = pl.concat([once[::2], once[::2]])
    frame.write_csv(tmp_path / "rows.csv")
    frame.write_parquet(tmp_path / "rows.parquet")
    sources = {"pandas": pd.DataFrame(frame.to_dict(as_series=False)), "polars": frame}
    source = sources.get(way, tmp_path / f"rows.{way}")
    repair = wg.repair(source, "y", logits="p", attributes="site")
    others = (
        wg.audit(source, "y", scores="p", attributes="site"),
        wg.discover(source, "y", scores="p"),
    )
    assert all("copies" in [note.kind for note in each.notes] for each in (repair, *others))
    assert repair.columns == ("a", "b", "c")
    own = repair.predict(frame.select("a", "b", "c"), frame["p"]).tolist()
    assert (
        wg.predict(repair, source)["prediction"].to_list() == repair.predict(source).tolist() == own
    )
