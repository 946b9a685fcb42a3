import gc
import os
import shutil

import pytest
from hypothesis import settings

# The tests run side by side on small arrays, where BLAS threads would only fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

DRAWING = ("report/", "saved_formats", "goals", "selection_rate", "points", "review", "judges")
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]  # fmt: skip


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Collecting among the objects of torch and transformers would take a fifth of the time."""
    gc.freeze()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("No Chromium or Chrome is on PATH. Install one to test the report.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(autouse=True)
def few_charts(request, monkeypatch):
    """Drawing is half the time of saving a run, and the tests save hundreds that nobody opens."""
    if not any(word in request.node.nodeid.partition("::")[0] for word in DRAWING):
        monkeypatch.setattr("worstgroup.report.figures.frontier", lambda _: "")
        monkeypatch.setattr("worstgroup.report.figures.calibration", lambda _: [])


@pytest.fixture(autouse=True)
def any_advice(request, monkeypatch):
    """Tests of how a model is exported use a few rows, on which no repair is shown to gain."""
    if request.node.nodeid.startswith(("tests/export/", "tests/neural/")):
        monkeypatch.setattr("worstgroup.results.export.advises_against", lambda _: "")
