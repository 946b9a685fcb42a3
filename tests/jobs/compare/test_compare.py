import json

import numpy as np
import polars as pl
import pytest
from synthetic import spurious, write_store
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.methods import ThresholdShift

PROBLEM = spurious(900)
SHIFT = np.arange(900) % 2


def compare(problem=PROBLEM, **options):
    defaults = {
        "attributes": {"place": problem.place},
        "methods": ["marla", "group-balanced"],
        "seeds": 2,
    }
    return wg.compare(problem.features, problem.labels, head=problem.head, **(defaults | options))


def test_lines_are_the_mean_and_deviation_of_separate_repairs():
    lines = {(line.method, line.knowledge): line for line in compare().lines}
    assert list(lines) == [
        ("base model", "none"),
        ("marla", "none"),
        ("marla", "complete"),
        ("group-balanced", "complete"),
    ]
    repairs = [PROBLEM.repair(split=None, random_state=seed) for seed in range(2)]
    worst = [repair.after.worst_group_accuracy for repair in repairs]
    assert lines["marla", "none"].worst_group_accuracy == pytest.approx(np.mean(worst))
    assert lines["marla", "none"].worst_group_deviation == pytest.approx(np.std(worst, ddof=1))
    assert lines["base model", "none"].accuracy == pytest.approx(
        np.mean([r.before.accuracy for r in repairs])
    )


def test_each_setting_shows_what_fitting_and_selection_saw():
    both = {"place": PROBLEM.place, "shift": SHIFT}
    options = {"knowledge": ["partial", "few"], "known": ["shift"], "labelled": 41, "seeds": 1}
    _, marla, balanced, _, few = compare(attributes=both, split=PROBLEM.split, **options).lines
    assert (marla.fitting_saw, marla.selection_saw) == (
        "classes of 300 rows",
        "classes of 300 rows; shift of 300",
    )
    assert balanced.fitting_saw == "classes of 600 rows; shift of 600"
    assert few.fitting_saw == "classes of 600 rows; place, shift of 41"


def test_it_resumes_but_never_reuses_trials_of_other_data(tmp_path):
    def interrupt(_, done, __):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(out=tmp_path, progress=interrupt)
    earlier = {
        trial["seconds"]
        for trial in json.loads((tmp_path / "trials.json").read_text())["trials"].values()
    } - {0}
    assert len(earlier) == 4
    resumed = compare(out=tmp_path)
    assert earlier < {trial.seconds for trial in resumed.trials}
    assert [t.accuracy for t in resumed.trials] == [t.accuracy for t in compare().trials]
    assert not earlier & {
        trial.seconds
        for trial in compare(spurious(900, seed=1), out=tmp_path, overwrite=True).trials
    }


def test_titles_stay_text_in_every_format(tmp_path):
    compare(methods={"=1+<b>|a_&%": "threshold"}, knowledge="none", seeds=1, out=tmp_path)
    assert r"=1+\<b\>\|a\_\&%" in (tmp_path / "comparison.md").read_text()
    assert r"=1+$<$b$>$$|$a\_\&\%" in (tmp_path / "comparison.tex").read_text()
    assert "=1+&lt;b&gt;|a_&amp;%" in (tmp_path / "report.html").read_text()
    assert not pl.read_csv(tmp_path / "comparison.csv")["method"][1].startswith("=")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["marla", "marla"]}, "listed twice"),
        ({"methods": ["dfr"], "knowledge": ["none"]}, "need attributes"),
        ({"knowledge": ["partial"]}, "go together"),
        ({"knowledge": ["compleet"]}, "Did you mean 'complete'"),
        ({"labelled": 5}, "no effect"),
        ({"seeds": 0}, "seeds= must be"),
        ({"seeds": [0, 1]}, r"seeds= must be a whole number of at least 1\.$"),
        ({"knowledge": "few", "labelled": [3, 4]}, "labelled= must be"),
        ({"knowledge": None}, "knowledge= is empty"),
        ({"methods": []}, "methods= is empty"),
        ({"methods": {"base model": "marla"}}, "Choose another"),
        ({"attributes": None}, "needs attributes"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(wg.InputError, match=message):
        compare(**options)


@pytest.mark.parametrize(
    "methods", [ThresholdShift(), iter(["threshold"])], ids=["one", "iterator"]
)
def test_methods_and_known_attributes_come_in_any_container(methods):
    known = np.array(["place", "place"])
    result = compare(methods=methods, knowledge="partial", known=known, seeds=1)
    assert [line.method for line in result.lines] == ["base model", "threshold"]


def test_the_command_prints_a_table_or_one_object(tmp_path):
    store = write_store(PROBLEM, tmp_path / "store")
    words = [
        "compare",
        str(store),
        "--label",
        "label",
        "--attributes",
        "place",
        "--methods",
        "jtt",
        "--seeds",
        "1",
    ]
    assert "Best with all attributes" in CliRunner().invoke(app, words).stdout
    lines = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["lines"]
    assert [line["method"] for line in lines] == ["base model", "jtt", "jtt"]
