import html
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from synthetic import spurious

import worstgroup as wg

PROBLEM = spurious(900)


def repair(labels=PROBLEM.labels, **options):
    defaults = {"head": PROBLEM.head, "split": PROBLEM.split, "method": "threshold"}
    return wg.repair(PROBLEM.features, labels, **(defaults | options))


@pytest.fixture(scope="module")
def marla():
    return repair(method="marla", audit_attributes={"place": PROBLEM.place})


@pytest.fixture
def page_of(tmp_path):
    def read(result):
        result.save_report(tmp_path / "page.html")
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return read


def test_a_run_holds_the_page_that_its_record_reproduces(marla, page_of, tmp_path):
    marla.save(tmp_path / "run")
    saved = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert saved == page_of(marla) == page_of(wg.load(tmp_path / "run"))


def test_the_page_has_every_section_and_group(marla, page_of):
    page = page_of(marla)
    for section in ("groups", "overall", "frontier", "clinical", "spectrum", "seen"):
        assert f'<section id="{section}">' in page
    assert all(group.name in page for group in marla.before.groups)
    assert "selection rows, not the test rows" in page
    assert "fairness to individuals" in page


def test_spread_attributes_are_shown(page_of):
    place = np.where(np.arange(900) < 300, PROBLEM.place, np.nan)
    assert 'id="thresholds"' in page_of(repair(method="ssa", attributes={"place": place}))


def test_a_repair_without_test_rows_has_a_page(page_of):
    page = page_of(repair(split=np.where(PROBLEM.split == "test", "val", PROBLEM.split)))
    assert "Not assessed" in page
    assert 'id="groups"' not in page


def test_empty_and_unknown_groups_are_listed(page_of):
    site = [None if row % 7 == 0 else "ab"[label] for row, label in enumerate(PROBLEM.labels)]
    result = repair(audit_attributes={"site": site})
    for page in map(page_of, (result, result.before)):
        assert ">empty</td>" in page
        assert "(unknown)" in page


def test_a_name_cannot_reverse_the_text_after_it(page_of):
    page = page_of(wg.audit([0, 1], [0, 1], {"site": ["a\u202e", "b"]}))
    assert "\u202e" not in page
    assert "a\\u202e" in page


def test_a_notebook_gets_the_same_page_in_a_frame(marla, page_of):
    for result in (marla, marla.before):
        assert f'sandbox srcdoc="{html.escape(page_of(result))}"' in result._repr_html_()


def test_drawing_leaves_plot_settings_alone(marla, page_of):
    settings = matplotlib.rcParams.copy()
    page_of(marla)
    assert matplotlib.rcParams.copy() == settings


def test_matplotlib_is_not_imported_until_needed():
    code = "import sys, worstgroup as wg; wg.repair; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_planted_label_error_is_the_heaviest_row_and_test_rows_are_never_listed():
    labels, is_test = PROBLEM.labels.copy(), PROBLEM.split == "test"
    planted = int(np.argmax(np.where(is_test, 0, np.abs(np.diff(PROBLEM.logits)[:, 0]))))
    labels[planted] = 1 - PROBLEM.logits[planted].argmax()
    numbers = [row.id for row in repair(labels).heaviest_rows]
    assert numbers[0] == planted
    assert not is_test[numbers].any()
    named = repair(labels, ids=[f"{row:04}" for row in range(900)])
    assert [row.id for row in named.heaviest_rows] == [f"{row:04}" for row in numbers]


@pytest.mark.parametrize("ids", [[1, 2], "id", np.zeros((900, 2)), {"id": range(900)}])
def test_bad_ids_are_refused(ids):
    with pytest.raises(wg.InputError, match="ids"):
        repair(ids=ids)
