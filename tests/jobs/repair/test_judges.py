"""A judge that gives answers or top tokens, and sometimes no answer."""

import pickle

import numpy as np
import polars as pl
import pytest
from judges import judged, write_lines
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

X, LABELS, ANSWERS, GROUPS = judged()
IS_REFUSED = ~np.isin(ANSWERS, ["yes", "no"])


@pytest.fixture(scope="module")
def result():
    return wg.repair(X, LABELS, predictions=ANSWERS, attributes=GROUPS)


def assert_figures_are_of(audit, decisions, rows):
    """Counted here, without the package."""
    for group in audit.groups:
        own = rows[(LABELS[rows] == group.label) & (GROUPS[rows] == group.attributes["attribute"])]
        assert group.accuracy == pytest.approx(np.mean(decisions[own] == LABELS[own]))
        assert group.no_answer_rate == pytest.approx(
            np.mean(~np.isin(decisions[own], ["yes", "no"]))
        )


def test_no_answer_is_wrong_and_has_a_rate_in_each_group():
    spelled = [f" {a.title()}.\n" if a in ("yes", "no") else a for a in ANSWERS]
    audit = wg.audit(LABELS, LABELS, GROUPS, against=spelled)
    assert_figures_are_of(audit.against, ANSWERS, np.arange(len(X)))
    assert audit.against.to_frame()["no_answer_rate"].max() > 0.1
    assert audit.tables()[0].headings[-1] == "No answer"
    assert "No answer" not in wg.audit(LABELS, LABELS, GROUPS).tables()[0].headings


def test_a_model_that_was_not_run_on_most_rows_is_not_called_silent():
    answers = np.where(np.arange(len(X)) % 3, None, ANSWERS)
    with pytest.raises(wg.InputError, match="not run"):
        wg.audit(LABELS, answers)
    with pytest.raises(wg.InputError, match="not run"):
        wg.repair(X, LABELS, predictions=answers)


def test_discover_finds_the_rows_that_are_refused():
    answers = np.where((GROUPS == "slang") & (LABELS == "yes"), None, LABELS)
    (found,) = wg.discover(LABELS, answers, table={"group": GROUPS}).slices
    assert (found.name, found.no_answer_rate) == ("class yes, group = slang", 1)


def test_before_is_the_judge_as_it_answered_and_after_is_predict(result):
    decisions, test = result.predict(X, predictions=ANSWERS), result.rows["audit"]
    assert_figures_are_of(result.before, ANSWERS, test)
    assert_figures_are_of(result.after, decisions, test)
    assert str(result.verdict) == "improved"
    assert set(decisions) == {"yes", "no"}
    assert not result.before.score_metrics


def test_a_refusal_is_evidence_beside_the_features(result):
    refused = result.predict(X[:10], predictions=[None] * 10)
    assert (refused == "yes").mean() > (LABELS[:10] == "yes").mean()
    assert np.mean((result.predict(X, ANSWERS) == LABELS)[IS_REFUSED]) > 0.85


def test_a_stored_repair_predicts_the_same(result, tmp_path):
    result.save(tmp_path / "run")
    for copy in (wg.load(tmp_path / "run"), pickle.loads(pickle.dumps(result))):
        np.testing.assert_array_equal(
            copy.predict_proba(X, ANSWERS), result.predict_proba(X, ANSWERS)
        )
        assert copy.before.groups == result.before.groups
    assert not any(b"cannot help" in file.read_bytes() for file in (tmp_path / "run").iterdir())


def test_a_repair_that_saw_no_refusal_decides_none():
    split = np.where(IS_REFUSED | (np.arange(len(X)) % 3 == 0), "test", "val")
    result = wg.repair(X, LABELS, predictions=ANSWERS, attributes=GROUPS, split=split)
    decisions = result.predict(X, predictions=ANSWERS)
    assert result.selection.chosen.source == "method"
    np.testing.assert_array_equal(np.equal(decisions, None), IS_REFUSED)
    np.testing.assert_array_equal(np.isnan(result.predict_proba(X, ANSWERS)[:, 0]), IS_REFUSED)
    assert_figures_are_of(result.after, decisions, result.rows["audit"])


class Nothing(wg.methods.Method):
    def search(self, job):
        return wg.methods.Search([], job.rows.all_rows, job.rows.all_rows, declined="Nothing.")


@pytest.mark.parametrize("threshold", [None, 0.7])
def test_the_original_model_keeps_its_refusals(threshold):
    tops = [
        answer and {answer.split()[0]: -0.1} for answer in np.where(ANSWERS == "", None, ANSWERS)
    ]
    result = wg.repair(
        X, LABELS, logits=tops, threshold=threshold, attributes=GROUPS, method=Nothing()
    )
    assert result.selection.chosen.source == "original"
    assert result.predict(X, tops).tolist() == np.where(IS_REFUSED, None, ANSWERS).tolist()
    held_out = result.rows["selection"]
    assert result.selection.original.accuracy == pytest.approx(
        np.mean((ANSWERS == LABELS)[held_out])
    )
    assert_figures_are_of(result.before, ANSWERS, result.rows["audit"])


def test_new_rows_of_another_kind_are_refused(result):
    for output, cause in [
        ({}, "predictions="),
        ({"logits": np.linspace(0.1, 0.9, 5)}, "not its scores"),
        ({"predictions": ["Y", "N"] * 15}, "have no answer"),
        ({"predictions": np.where(np.arange(len(X)) % 3, ANSWERS, "Error 429")}, "have no answer"),
    ]:
        with pytest.raises(wg.InputError, match=cause):
            result.predict(X[: len(next(iter(output.values()), X))], **output)
    with pytest.raises(wg.InputError, match="logits="):
        wg.repair(X, LABELS, predictions=X[:, 0])


def test_a_column_that_grades_the_answer_is_not_read():
    frame = pl.DataFrame({"x": X[:, 1], "passed": ANSWERS == LABELS})
    with pytest.warns(wg.WorstGroupWarning) as caught:
        result = wg.repair(frame, LABELS, predictions=ANSWERS, method="threshold")
    assert "outcome-columns" in [each.message.kind for each in caught]
    assert result.columns == ("x",)


def test_one_answer_is_never_taken_for_a_columns_name():
    frame = pl.DataFrame({"no": X[:, 1], "x": X[:, 0]})
    result = wg.repair(frame, LABELS, predictions=ANSWERS, method="threshold")
    assert result.predict(frame[:1], predictions=["no"]).tolist() == ["no"]


def test_three_classes_of_numbers():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 4, 600)
    features = np.eye(4)[labels] + rng.normal(size=(600, 4)) / 3
    answers = np.where(rng.random(600) < 0.1, np.nan, np.minimum(labels, 2 + (features[:, 0] > 0)))
    result = wg.repair(features, labels, predictions=answers)
    test, decisions = result.rows["audit"], result.predict(features, answers)
    assert result.before.accuracy == pytest.approx(np.mean((answers == labels)[test]))
    assert result.after.accuracy == pytest.approx(np.mean((decisions == labels)[test]))
    assert decisions.dtype.kind == "i" and result.after.worst_group_accuracy > 0.85


def test_the_commands_take_a_nested_log(result, tmp_path):
    rows = zip(X.tolist(), LABELS, ANSWERS, GROUPS, strict=True)
    records = [{"e": x, "y": y, "out": [{"text": a}], "meta": {"g": g}} for x, y, a, g in rows]
    log, run, out = (
        write_lines(tmp_path / "log.jsonl", records),
        tmp_path / "run",
        tmp_path / "p.csv",
    )
    for words in (
        f"repair {log} --label y --predictions out.0.text --attributes meta.g --out {run}",
        f"predict {run} {log} --out {out}",
    ):
        assert CliRunner().invoke(app, words.split()).exit_code == 0
    assert pl.read_csv(out)["prediction"].to_list() == result.predict(X, ANSWERS).tolist()
