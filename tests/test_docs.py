"""The manual's `python` blocks run, page by page. Sketches that need data are fenced `py`."""

import re
import subprocess
import sys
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
    code = "\n".join(examples(page))
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(compile(code, str(page), "exec"), {})


def anchors(page):
    """Of its headings, as a code host and MkDocs both spell them."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_that_the_source_cites_exists():
    files = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".pyi", ".html")]
    cited = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert cited
    assert [name for name in cited if not (ROOT / name).exists()] == []


def test_the_reference_names_all_that_is_public():
    api, reference, methods = (
        (ROOT / "docs" / name).read_text() for name in ("api.md", "reference.md", "methods.md")
    )
    public = {*wg.__all__, *(f"methods.{name}" for name in wg.methods.__all__)} - {"methods"}
    assert [name for name in public if f"::: worstgroup.{name}\n" not in api] == []
    assert [name for name in get_command(app).commands if f"| `{name}" not in reference] == []
    assert [name for name in METHODS if f"| `{name}` |" not in methods] == []


def test_the_site_builds_and_loads_nothing_from_other_hosts(tmp_path):
    pytest.importorskip("mkdocstrings")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    # Links are only followed on a click. The theme's script fetches for the last two, unasked.
    loading = re.compile(
        r"""<(?!a )[^<>]*\b(?:src|href)=["']?(?:https?:)?//[^<>]*"""
        r"""|(?:url\(|@import )["']?(?:https?:)?//"""
        r"""|class="mermaid"|data-md-component=.source\b"""
    )
    for file in (*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")):
        assert loading.findall(file.read_text()) == [], file.name
    api = (tmp_path / "api.html").read_text()
    assert 'id="worstgroup.MARLAClassifier.fit"' in api, "inherited members are shown"


def test_the_architecture_names_only_files_that_exist():
    names = re.findall(r"`([\w/]+(?:\.pyi?|/))`", (ROOT / "docs" / "architecture.md").read_text())
    trees = (ROOT / "src", ROOT / "tests")
    paths = [path.as_posix() for tree in trees for path in (tree, *tree.rglob("*"))]
    assert names
    assert [n for n in names if not any(p.endswith(f"/{n.rstrip('/')}") for p in paths)] == []
