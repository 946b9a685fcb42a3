import numpy as np
import pytest
from synthetic import spurious

import worstgroup as wg

AWKWARD = ["<script>document.title = 'ran'</script>", r"$\x$", "{{ 1 + 1 }} &amp;", "w" * 200]


@pytest.fixture(scope="module")
def repaired():
    problem = spurious(3000)
    names = np.array([*AWKWARD, *(f"the outpatient wing of hospital {n}" for n in range(96))])
    site = names[np.arange(3000) % 100]
    return wg.repair(
        problem.features, problem.labels, head=problem.head, split=problem.split,
        audit_attributes={"site": site}, ids=[AWKWARD[0]] * 3000, method="threshold",
    )  # fmt: skip


@pytest.mark.parametrize("kind", ["repair", "audit"])
def test_the_page_renders_alone_and_shows_names_as_typed(browser, repaired, kind, tmp_path):
    file = tmp_path / "report.html"
    (repaired if kind == "repair" else repaired.before).save_report(file)
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    # What the page's own policy blocks is never requested, but is logged.
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())

    assert (requests, complaints) == ([file.as_uri()], [])
    assert page.locator("script").count() == 0
    assert page.locator("h1").is_visible()
    shown = page.locator("#groups .name").all_inner_texts()
    assert len(shown) == 200
    assert {f"class 0, site = {name}" for name in AWKWARD} <= set(shown)
    if kind == "repair":
        assert page.locator("#frontier svg").bounding_box()["height"] > 200

    page.set_viewport_size({"width": 680, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("#groups .scroll").evaluate("e => e.scrollHeight <= e.clientHeight")


def test_a_notebook_and_the_report_keep_their_own_styles(browser, repaired):
    page = browser.new_page()
    page.set_content(f"<style>h1 {{ display: none }}</style>{repaired._repr_html_()}")
    assert page.frame_locator("iframe").locator("h1").is_visible()
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == "none"
