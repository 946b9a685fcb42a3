"""Slices and suspected groups, shown by their rows."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from synthetic import spurious, write_store
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.inputs.stores.store import Dataset, with_media
from worstgroup.report.preview.rows import row_previews
from worstgroup.report.preview.words import general_words, ranked_words, telling_terms

PROBLEM = spurious(1800)
NOTES = [
    f"secret{row} <i>seen</i> {('at sea', 'inland')[p]}" for row, p in enumerate(PROBLEM.place)
]
SITES = {"site": ["a", "b"] * 100}


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_store(PROBLEM, tmp_path / "store") / "rows.parquet"
    pl.read_parquet(file).with_columns(note=pl.Series(NOTES)).write_parquet(file)
    return file.parent


@pytest.fixture(scope="module")
def found():
    return wg.discover([1] * 200, [1, 0] * 100, table=SITES, classes=[0, 1])


def test_discover_names_a_slice_by_its_texts_unless_told_not_to(store, tmp_path):
    line = "discover store --label label --report page.html"
    slices = json.loads(run(f"{line} --text note --json").stdout)["slices"]
    assert slices[0]["words"]["more"][0] in ("at", "at sea", "sea", "inland")
    page = (tmp_path / "page.html").read_text()
    assert "holds the texts of" in page and "&lt;i&gt;seen" in page and "<i>" not in page
    for hiding in ("--no-rows", "--ignore note", "--columns place"):
        run(f"{line} {hiding}")
        assert "secret" not in (tmp_path / "page.html").read_text()


def test_only_a_runs_report_holds_its_rows_and_a_loaded_run_can_show_them(store, tmp_path):
    said = run("repair store --label label --text note --out run --json")
    assert (
        "some of your rows" in said.stderr and "rows" not in json.loads(said.stdout)["suspected"][0]
    )
    holding = [f.name for f in (tmp_path / "run").iterdir() if b"secret" in f.read_bytes()]
    assert holding == ["report.html"]

    result = wg.load("run")
    group, wrong = result.suspected[0], PROBLEM.logits.argmax(axis=1) != PROBLEM.labels
    inside, outside = list(group.rows.inside), list(group.rows.outside)
    assert len(inside) == group.size and wrong[inside].mean() == pytest.approx(1 - group.before)
    assert len(set(PROBLEM.labels[inside + outside])) == 1 and set(inside).isdisjoint(outside)
    assert wrong[list(group.rows.wrong)].all()
    result.save_report("again.html", show="store", text="note")
    assert f"secret{inside[0]} " in (tmp_path / "again.html").read_text()


def test_a_slice_shows_its_own_rows_and_only_its_own_columns(found, tmp_path):
    found.save_report(tmp_path / "page.html", show={f"x{j}": range(200) for j in range(30)} | SITES)
    page = (tmp_path / "page.html").read_text()
    rows = re.findall(r"row (\d+)( <b)?.*?<td[^>]*>(\w)</td>", page)
    assert [(int(n) % 2, bool(wrong), site) for n, wrong, site in rows] == [
        *[(1, True, "b")] * 5,
        *[(0, False, "a")] * 5,
    ]
    assert "x0" not in page


def test_with_no_slice_a_report_shows_the_errors_if_there_are_any(tmp_path):
    unexplained = wg.discover([1] * 200, [1, 1, 0, 0] * 50, table=SITES, classes=[0, 1])
    texts = {"text": ["day", "day", "night", "night"] * 50}
    unexplained.save_report(tmp_path / "page.html", show=texts, text="text")
    assert "Errors in class 1</dt><dd>More: night." in (tmp_path / "page.html").read_text()
    nothing = wg.discover([1] * 200, [1] * 200, table=SITES, classes=[0, 1])
    nothing.save_report(tmp_path / "page.html", show=SITES)
    assert "of your rows" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"show": {"site": ["a"]}}, "show has 1 rows, but .* 200"),
        ({"text": "site"}, "Pass the rows, as show"),
        ({"show": SITES, "text": "sight"}, "Did you mean 'site'"),
        ({"show": SITES, "text": "site", "image": "site"}, "not both"),
        ({"show": SITES, "words": "model"}, "is for images"),
        ({"show": SITES, "words": ["sea"]}, "as word_list"),
        ({"show": SITES, "word_list": ["sea"]}, "ranked by a model"),
        ({"show": SITES, "image": "site", "words": "model", "word_list": [" "]}, "is empty"),
        ({"show": SITES, "image": "site", "words": "model", "word_list": "none"}, "Cannot read"),
    ],
)
def test_bad_input_is_refused(found, options, message, tmp_path):
    with pytest.raises(wg.InputError, match=message):
        found.save_report(tmp_path / "page.html", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--words model", "Add --report"),
        ("--report page.html --no-rows --text note", "beside --no-rows"),
        ("--report store/rows.parquet --overwrite", "destroy the input"),
        ("--report same.csv --out same.csv", "a file of its own"),
    ],
)
def test_the_command_refuses_options_that_clash(store, options, message):
    assert message in run(f"discover store --label label {options}", status=2).stderr


def test_a_missing_image_is_said_to_be_so(found, tmp_path):
    with pytest.warns(wg.WorstGroupWarning, match="lacks 24 of its 24 pictures"):
        found.save_report(tmp_path / "page.html", show=SITES, image="site")


def test_exhibits_are_cut_and_hide_columns(tmp_path):
    data = Dataset(
        pl.DataFrame({"Place": ["sea", None], "text": ["x" * 9, None], "p": [1 / 3, 2e6]})
    )
    cells = [
        each.cells for each in row_previews(data, np.arange(2), hidden=["place"], characters=8)
    ]
    assert cells == [{"text": "xxxxxxx…", "p": "0.333333"}, {"text": "", "p": "2000000"}]
    texts = with_media(data, text="text", image=None, folder=tmp_path)
    assert [each.texts for each in row_previews(texts, np.array([1, 0]))] == [("",), ("x" * 9,)]
    assert (
        row_previews(texts, np.arange(0))
        == row_previews(replace(texts, media=None), np.arange(0))
        == []
    )


def test_terms_keep_negations_and_split_unspaced_scripts():
    words = telling_terms(
        ["It isn’t good"] * 30 + ["很冷"] * 30, ["It is good"] * 30 + ["很热"] * 30
    )
    assert {"isn't", "冷"} == {word.text for word in words.more}
    assert {"is", "热"} == {word.text for word in words.less}
    assert str(telling_terms(["", "a"], [])) == "No word clearly sets it apart."


def test_longer_texts_are_called_so_and_not_named_by_the_words_that_length_brings():
    rng, names = np.random.default_rng(0), [f"w{j}" for j in range(30)]
    texts = [" ".join(rng.choice(names, n)) for n in [*range(25, 45), *range(2, 22)] for _ in "abc"]
    assert str(telling_terms(texts[:60], texts[60:])) == "More: (length)."


def test_chance_seldom_gets_a_word_and_a_difference_does():
    rng, names = np.random.default_rng(0), general_words()
    named = 0
    for _ in range(10):
        matches = rng.normal(size=(50, len(names))) + rng.normal(size=(50, 1))
        texts = [" ".join(rng.choice(names, 12)) for _ in range(100)]
        for words in (
            ranked_words(matches[:10], matches[10:], names, "model"),
            telling_terms(texts[:30], texts[30:]),
        ):
            named += bool(words.more or words.less)
    assert named <= 3
    matches[:10, 7] += 4
    assert ranked_words(matches[:10], matches[10:], names, "model").more[0].text == names[7]
