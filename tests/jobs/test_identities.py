"""Every way to write overlapping identities gives the groups that their own columns give."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.core.columns import Column
from worstgroup.core.rows import Rows
from worstgroup.evaluation.identity_aucs import AUC_HEADINGS, identity_aucs

N, NAMES = 900, ["black", "gay men", "muslim", "women's"]
RNG = np.random.default_rng(0)
Y, HAS, IS_KNOWN = RNG.integers(2, size=N), RNG.random((N, 4)) < 0.2, RNG.random(N) < 0.9
SCORES = (2 * Y - 1 + 1.5 * HAS[:, 2] + RNG.normal(size=N)).round(1)  # with ties
FRACTIONS = np.where(HAS, RNG.choice([0.5, 0.6, 1], (N, 4)), RNG.choice([0, 1 / 6, 0.49], (N, 4)))
FRACTIONS[~IS_KNOWN] = np.nan
LISTS = [
    [name for name, has in zip(NAMES, row, strict=True) if has] if known else None
    for row, known in zip(HAS, IS_KNOWN, strict=True)
]
FLAGS = {name: np.where(IS_KNOWN, HAS[:, j], None) for j, name in enumerate(NAMES)}
SPLIT = np.resize(["adapt", "val", "test"], N)


def audit(attributes, **options):
    return wg.audit(Y, scores=SCORES, score_kind="logits", attributes=attributes, **options)


def written(write):
    return [None if each is None else write(each) for each in LISTS]


def kinds(result):
    return [note.kind for note in result.notes]


@pytest.fixture(scope="module")
def by_flags():
    return audit(FLAGS, grouping="membership")


def test_the_groups_are_each_identity_the_rest_and_the_rows_that_were_not_annotated(by_flags):
    rows = [*(HAS.T & IS_KNOWN), ~HAS.any(axis=1) & IS_KNOWN, ~IS_KNOWN]
    expected = [np.sum(own & (label == Y)) for own in rows for label in (0, 1)]
    assert [group.size for group in by_flags.groups] == expected
    assert [group.counted for group in by_flags.groups] == [True] * 10 + [False] * 2
    assert kinds(by_flags).count("missing-attribute") == 1


@pytest.mark.parametrize(
    ("attributes", "grouping"),
    [
        (LISTS, "crossed"),
        (pl.Series("who", LISTS), "crossed"),
        (pd.DataFrame({"who": written(np.array)}), "crossed"),
        (pd.Series(written(json.dumps)), "crossed"),
        (written(lambda each: str(np.array(each))), "crossed"),
        (written(lambda each: "{" + ",".join(each) + "}"), "membership"),
        (pd.DataFrame(FRACTIONS, columns=NAMES), "membership"),
    ],
)
def test_lists_and_fractions_give_the_same_audit(by_flags, attributes, grouping):
    found = audit(attributes, grouping=grouping)
    assert (found.groups, found.aucs, found.gaps) == (by_flags.groups, by_flags.aucs, by_flags.gaps)


@pytest.mark.parametrize("file", ["a.parquet", "a.jsonl", "a.csv", "fractions.csv"])
def test_the_command_reads_them_from_files(by_flags, tmp_path, file):
    path, flags = tmp_path / file, ["--attributes", "who"]
    table = pl.DataFrame({"y": Y, "s": SCORES, "who": LISTS})
    if file == "a.csv":
        pd.DataFrame(table.to_dict(as_series=False)).to_csv(path, index=False)
    elif file == "fractions.csv":
        fractions = pd.DataFrame(FRACTIONS, columns=NAMES).assign(y=Y, s=SCORES)
        fractions.to_csv(path, index=False, float_format="%.2f")
        flags = ["--attributes", ",".join(NAMES), "--grouping", "membership"]
    else:
        (table.write_parquet if file == "a.parquet" else table.write_ndjson)(path)
    line = ["audit", str(path), "--label", "y", "--scores", "s", *flags]
    found = json.loads(CliRunner().invoke(app, [*line, "--json"], catch_exceptions=False).stdout)
    assert [(g["name"], g["correct"]) for g in found["groups"]] == [
        (g.name, g.correct) for g in by_flags.groups
    ]


def test_between_separators_a_blank_is_an_empty_list():
    joined = audit(["; ".join(each or ()) for each in LISTS], grouping="membership")
    assert joined.groups == audit([each or [] for each in LISTS]).groups


@pytest.mark.parametrize("attributes", [FLAGS, FRACTIONS[:, 0], written("|".join)])
def test_what_may_be_plain_values_stays_so_by_default_and_names_the_other_grouping(attributes):
    with pytest.warns(wg.WorstGroupWarning, match="grouping='membership'"):
        found = audit(attributes)
    assert "possible-identities" in kinds(found) and not any(a.is_identity for a in found.aucs)
    assert sum(group.size for group in found.groups) == N


@pytest.mark.parametrize(
    ("attributes", "grouping", "message"),
    [
        (RNG.random(N), "crossed", "grouping='membership'"),
        (np.tile(HAS, 4), "crossed", "grouping='membership'"),
        ({"who": LISTS, "sex": HAS[:, 0]}, "crossed", "cannot be crossed with 'sex'"),
        (["black", *written(json.dumps)[1:]], "crossed", "lists, and also 'black'"),
        (pl.Series((1 * HAS).tolist()), "membership", "vectors"),
        (pl.Series(FRACTIONS.tolist()), "membership", "vectors"),
        (FRACTIONS[:, 0] * 100, "membership", "must hold"),
        (["a,b", "a|b"] * (N // 2), "membership", "separators"),
    ],
)
def test_what_cannot_be_read_surely_is_refused(attributes, grouping, message):
    with pytest.raises(wg.InputError, match=message):
        audit(attributes, grouping=grouping)


@pytest.mark.parametrize("weights", [None, RNG.lognormal(size=N)])
def test_the_aucs_are_scikit_learns(weights):
    site = np.where(IS_KNOWN, HAS[:, 0] + 1 * HAS[:, 1], None)
    tables = [audit(each, sample_weight=weights).to_frame("aucs") for each in (LISTS, site)]
    members = [*HAS.T, *(site == value for value in range(3))]
    for row, own in zip(pl.concat(tables).iter_rows(named=True), members, strict=True):
        bpsn = (own & (Y == 0)) | (~own & (Y == 1))
        for kind, rows in {"subgroup": own, "bpsn": bpsn, "bnsp": ~bpsn}.items():
            rows = rows & IS_KNOWN
            share = None if weights is None else weights[rows]
            expected = roc_auc_score(Y[rows], SCORES[rows], sample_weight=share)
            assert row[kind] == pytest.approx(expected)
            assert row[f"{kind}_low"] < expected < row[f"{kind}_high"]


def test_the_aucs_follow_the_positive_class_and_repeated_rows_add_no_certainty(by_flags):
    rows = np.repeat(np.arange(N), 4)
    lists = [LISTS[row] for row in rows]
    other = wg.audit(1 - Y[rows], SCORES[rows], lists, positive=0, subjects=rows).aucs
    for once, repeated in zip(by_flags.aucs, other, strict=True):
        assert repeated.bpsn == pytest.approx(once.bpsn)
        assert repeated.bpsn_interval == pytest.approx(once.bpsn_interval, abs=0.01)


def test_the_intervals_cover_under_weights_and_subjects():
    rng, subjects, covered = np.random.default_rng(0), np.repeat(np.arange(150), 3), []
    truths = dict(zip(AUC_HEADINGS, norm.cdf(np.array([1.5, 0.7, 2.3]) / 2**0.5), strict=True))
    for _ in range(150):
        y, has = (1 * (rng.random(150) < share)[subjects] for share in (0.4, 0.25))
        noise = 0.8 * rng.normal(size=150)[subjects] + 0.6 * rng.normal(size=450)
        design = {"weights": rng.lognormal(0, 0.5, 150)[subjects], "subjects": subjects}
        rows = Rows(y, (0, 1), attributes={"a": Column((0, 1), has)}, **design)
        _, found = identity_aucs(rows, 1.5 * y + 0.8 * has + noise)
        ends = np.array([found.figure(kind)[1] for kind in truths])
        covered.append((ends[:, 0] <= [*truths.values()]) & ([*truths.values()] <= ends[:, 1]))
    assert np.mean(covered, axis=0).min() > 0.92 and np.diff(ends).max() < 0.5


def test_an_identity_of_one_class_has_only_the_auc_that_its_rows_give():
    (found,) = audit({"a": HAS[:, 0] & (Y == 0)}, grouping="membership").aucs
    assert (found.subgroup, found.bnsp, found.bnsp_interval) == (None,) * 3 and found.bpsn > 0.5


def test_a_repair_reads_lists_shows_the_aucs_and_ignores_the_test_rows_identities(tmp_path):
    def repair(lists):
        table = {"x": HAS[:, 2] + noise, "y": Y, "s": SCORES, "who": lists, "split": SPLIT}
        options = {"attributes": "who", "goal": "false_positive_rate"}
        return wg.repair(pl.DataFrame(table), "y", logits="s", **options), pl.DataFrame(table)

    noise = 0.3 * np.random.default_rng(1).normal(size=N)
    result, table = repair(LISTS)
    changed, _ = repair(
        [["a", "x"] if s == "test" else x for s, x in zip(SPLIT, LISTS, strict=True)]
    )
    assert np.array_equal(result.predict_proba(table), changed.predict_proba(table))
    before, after = (each.aucs[2] for each in (result.before, result.after))
    assert before.name == "muslim" and after.bpsn > before.bpsn + 0.05
    result.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").after.aucs == result.after.aucs
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    for text in (result.summary().answers["Ranking"], page.partition('id="aucs"')[2]):
        assert f"{before.bpsn:.3f}" in text and f"{after.bpsn:.3f}" in text
