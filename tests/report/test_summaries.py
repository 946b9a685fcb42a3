"""What a command prints is what the page shows, and what Python can read."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from kinds import kinds
from synthetic import spurious

import worstgroup as wg
from worstgroup.cli.terminal import show

PROBLEM = spurious(900)
SAVED = Path(__file__).parents[1] / "saved"


def figures(text):
    return set(re.findall(r"[-+]?\d[\d,]*\.\d+%?", text))


@pytest.mark.parametrize("columns", [80, 200])
def test_the_terminal_prints_no_figure_that_the_page_lacks(columns, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", str(columns))
    repair = PROBLEM.repair(method="threshold")
    for result in (repair, repair.after):
        show(result)
        result.save_report(tmp_path / "page.html")
        printed = figures(capsys.readouterr().out)
        assert {f"{group.value:.1%}" for group in repair.after.groups} <= printed
        assert printed <= figures(html.unescape((tmp_path / "page.html").read_text("utf-8")))


def test_a_slices_words_are_in_its_summary_and_its_data_only_on_request():
    rng = np.random.default_rng(0)
    labels, is_hard = rng.integers(2, size=900), rng.random(900) < 0.3
    guesses = labels ^ (rng.random(900) < np.where(is_hard, 0.6, 0.03))
    found = wg.discover(labels, guesses, table={"hard": is_hard})
    texts = {"text": np.where(is_hard, "hardly good", "very good")}
    shown = found.with_rows(show=texts, text="text")
    assert shown.to_dict()["slices"][0]["words"] == {"more": ["hardly"], "less": ["very"]}
    assert "hardly" in shown.summary().answers["Slice 1"] and shown.disclosure
    assert "hardly" not in str(found.to_dict()) + found._repr_html_() and not found.disclosure


def test_a_verdict_on_groups_that_the_method_inferred_is_withdrawn(tmp_path):
    folder = shutil.copytree(SAVED / "version-1" / "run-marla", tmp_path / "run")
    stored = json.loads((folder / "run.json").read_text())
    assert stored["result"]["verdict"] == "improved"
    stored["result"]["judged_on"] = "inferred groups"
    (folder / "run.json").write_text(json.dumps(stored))
    result = wg.load(folder)
    assert result.verdict == "not assessed" and "circular-verdict" in kinds(result.warnings)
    shown = repr(result) + result._repr_html_().replace("Improved or worse if", "")
    assert "improved" not in shown.lower()
    assert not result.after.gate(0.1)


def test_an_old_run_names_the_class_that_its_gaps_select():
    result = wg.load(SAVED / "version-2" / "run-goal")
    ratio = result.after.four_fifths[0].ratio
    assert re.search(f"'yes'.* {ratio:.2f} ", result.after.gate(four_fifths=True).reason)
