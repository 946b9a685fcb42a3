"""The manual's `python` blocks run, page by page. Sketches that need data are fenced `py`."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), str(page), "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_all_that_is_public():
    reference, methods = (
        (ROOT / "docs" / name).read_text() for name in ("reference.md", "methods.md")
    )
    assert [name for name in dir(wg) if f"`wg.{name}" not in reference] == []
    assert [name for name in get_command(app).commands if f"`{name}" not in reference] == []
    assert [name for name in METHODS if f"| `{name}` |" not in methods] == []
