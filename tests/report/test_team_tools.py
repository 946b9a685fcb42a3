"""The summary in Markdown, the flat metrics and the terminal's one screen."""

import math
import posixpath
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.report.markdown import markdown_summary
from worstgroup.report.metrics import flat_metrics
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.report.text import printable

AUDIT = "audit rows.csv --label y --scores p --attributes site,sex"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"|\\`*_[]()<>!&~#@$:-=\n ", "a", "1.", "<b>", "&lt;", "www.a.io", "http://a.io", ":x:"]
# What GitHub acts on in any text that is not code, even after a backslash.
ACTIVE = re.compile(r"[@#$]|www\.|://|GH-\d|:\w+:|deadbeef")


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    rng = np.random.default_rng(0)
    y, site = rng.integers(2, size=900), rng.choice([*"abcdefg", None], 900)
    p = 1 / (1 + np.exp(1 - 2 * y - (site == "a") * 2 + rng.normal(size=900)))
    table = pl.DataFrame({"y": y, "p": p, "site": site.tolist(), "sex": rng.choice([*"fm"], 900)})
    table.write_csv("rows.csv")
    return table


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map(lambda parts: f"x{''.join(parts)}x"))
@example("![a](http://a.io/b.png) [a](b) <img src=a> @team #12 GH-3 deadbeef $a$ `a` @a\\|b")
@example("- a\n\n# b\n| c |")
@example("_a_ __b__ a_b **c** ~~d~~ 1. a #")
def test_any_text_stays_that_text_wherever_it_stands(text):
    summary = Summary(text, {text: text}, [text], [text])
    tokens = PARSER.parse(markdown_summary(summary, [Table([text, "b"], [[text, "c"]])]))
    inlines = [token.children for token in tokens if token.type == "inline"]
    kinds = {part.type for parts in inlines for part in parts}
    assert kinds <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(ACTIVE.search(p.content) for ps in inlines for p in ps if p.type == "text")
    own = printable(text)
    expected = [own, f"Warning: {own}", f"{own}: {own}", own, "b", own, "c", f"Note: {own}"]
    assert ["".join(part.content for part in parts) for parts in inlines] == expected


def test_the_gate_and_the_verdict_lead_one_screen_and_the_summary(rows):
    audit = wg.audit(rows, "y", scores="p", attributes=["site", "sex"])
    shown = run(f"{AUDIT} --min-worst-group 0.99 --markdown s.md", 1)
    assert Path("s.md").read_text(encoding="utf-8") == audit.to_markdown(audit.gate(0.99))
    for text in (shown, Path("s.md").read_text(encoding="utf-8")):
        assert "Gate: fail" in text.splitlines()[0]
        assert len(text.splitlines()) <= 40
        words = " ".join(text.split())
        assert all(each in words for each in (audit.summary().headline, *audit.notes))
    assert "--full" in shown.splitlines()[-1]
    whole = run(f"{AUDIT} --full")
    assert all(group.name in whole for group in audit.groups) and "--full" not in whole


def test_a_summary_replaces_only_a_summary_that_nobody_has_edited(rows):
    run(f"{AUDIT} --markdown s.md")
    run(f"{AUDIT} --no-by-class --markdown s.md")
    summary = Path("s.md").read_text(encoding="utf-8")
    for mine in ("Mine", f"Mine\n{summary}", f"{summary}Mine"):
        Path("s.md").write_text(mine, encoding="utf-8")
        run(f"{AUDIT} --markdown s.md --report page.html", 2)
        assert Path("s.md").read_text(encoding="utf-8") == mine and not Path("page.html").exists()
    run(f"{AUDIT} --markdown s.md --overwrite")
    run(f"{AUDIT} --markdown rows.csv --overwrite", 2)
    run(f"{AUDIT} --markdown a --report a --overwrite", 2)


def test_a_repairs_summary_has_its_warnings_and_its_metrics_are_its_figures(rows):
    line = "repair rows.csv --label y --scores p --attributes sex --method threshold --out run"
    for _ in range(2):
        shown = run(f"{line} --min-precision 0.999 --min-sensitivity 0.99 --markdown run/s.md")
    result, summary = wg.load("run"), Path("run/s.md").read_text(encoding="utf-8")
    assert shown.startswith(result.summary().headline[:40])
    assert 0 < len(result.warnings) == summary.count("**Warning:**")
    metrics = result.to_metrics()
    assert metrics["before/accuracy"] == result.before.accuracy
    assert metrics["after/worst_group_accuracy_low"] == result.after.worst_group_interval[0]
    assert metrics["change/worst_group_accuracy"] == result.change.worst_group.difference
    figures = [x for name, x in metrics.items() if re.fullmatch("after/groups/.*/accuracy", name)]
    assert figures == [group.value for group in result.after.groups]


def test_a_discoverys_summary_names_no_row():
    table = pl.DataFrame({"site": ["a", "b"] * 100})
    ids = [f"person{row}" for row in range(200)]
    found = wg.discover([1] * 200, [1, 0] * 100, table=table, classes=[0, 1], ids=ids)
    assert "person" in str(found.summary()) and "person" not in found.to_markdown()


def test_metrics_have_distinct_names_that_mlflow_accepts_and_that_other_groups_do_not_move():
    names = ["< 6", ">= 6", "a", "A", "a/b", "a b", "a_b", "..", "", "/", "é\n", "男", "女", "a"]
    names += ["x" * 300, "x" * 301]
    inner = [(name, [(name, [(name, 1)]), ("nan", math.nan), ("none", None)]) for name in names]
    flat = flat_metrics(zip(names, ([each] for each in inner), strict=True))
    assert len({name.casefold() for name in flat}) == len(names)
    for name, value in flat.items():
        assert re.fullmatch(r"[/\w.\- ]{1,250}", name) and type(value) is float
        assert posixpath.normpath(name) == name and not name.startswith(("..", "/"))
    assert flat_metrics([(">= 6", [inner[1]])]).keys() < flat.keys()
