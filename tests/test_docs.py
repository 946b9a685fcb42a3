"""The manual: its blocks of code run, page by page, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need a package registry, other hosts or the benchmarks' data. `.ci/run` runs the README's.
ELSEWHERE = re.compile(r"python3 -m venv|pip |mkdocs |dask |torchrun |python benchmarks/")


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_line(line):
    """In this process, which is far quicker. A line with `||` is meant to fail a gate."""
    command, _, otherwise = line.partition("||")
    if not (words := shlex.split(command, comments=True)) or ELSEWHERE.match(line):
        return
    if words[0] != "worstgroup":
        subprocess.run(line, shell=True, check=True)
        return
    result = CliRunner().invoke(app, words[1:])
    assert result.exit_code in ((0, 1, 3) if otherwise else (0,)), f"{line}\n{result.output}"


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names, stand_ins = {}, ROOT / "tests" / "manual" / f"{page.stem}.py"
    if stand_ins.exists():
        exec(compile(stand_ins.read_text(), str(stand_ins), "exec"), names)
    for language, code in blocks(page):
        assert language in ("python", "sh", "text", "toml", "json", "sql", "yaml")
        if language == "python":
            for module in re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE):
                pytest.importorskip(module)
            exec(compile(textwrap.dedent(code), str(page), "exec"), names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            run_line(line.strip())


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
