"""Every kind of page is whole and legible on a desktop, on a phone and on paper."""

import numpy as np
import polars as pl
import pytest
from scipy import special

import worstgroup as wg

# An A4 sheet, less its margins, is 680 px wide.
SCREENS = [(1280, "screen"), (390, "screen"), (680, "print")]
FAULTS = """() => {
  const faults = [], shown = e => e.getClientRects().length && !e.closest('thead, svg, title');
  if (document.documentElement.scrollWidth > innerWidth) faults.push('the page is too wide');
  for (const e of document.querySelectorAll('.scroll'))
    if (e.scrollWidth > e.clientWidth + 1) faults.push('cut off: ' + e.innerText.slice(0, 60));
  for (const e of document.querySelectorAll('svg[viewBox]'))  // whose text is 9 units high
    if (9 * e.getBoundingClientRect().width / e.viewBox.baseVal.width < 8.5)
      faults.push('a chart is too small');
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()); ) {
    if (!shown(node.parentElement)) continue;
    if (parseFloat(getComputedStyle(node.parentElement).fontSize) < 9)
      faults.push('tiny: ' + node.data);
    for (const word of node.data.matchAll(/\\b[A-Za-z0-9.%]{2,16}\\b/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) faults.push('broken: ' + word[0]);
    }
  }
  return [...new Set(faults)];
}"""


@pytest.fixture(scope="module")
def table():
    rng, size = np.random.default_rng(0), 4000
    region = rng.choice(["Pacific Northwest", "Mediterranean coast", "Scandinavia"], size)
    x = rng.normal(size=size)
    p = special.expit(2 * x - 2 * (region == "Scandinavia"))
    y = (rng.random(size) < special.expit(2 * x)) * 1
    columns = {"repaid": y, "p": p, "x": x, "office": region, "region": region}
    return pl.DataFrame(columns).with_columns(month=np.arange(size) * 8 // size)


def result_of(kind, table):
    asked = {"attributes": "region", "logits": "p"}
    if kind == "audit":
        return wg.audit(table, "repaid", scores="p", attributes="region", against=table["p"] ** 2)
    if kind == "repair":
        return wg.repair(table, "repaid", **asked, method="marla", goal=wg.Goal(max_alert_rate=0.5))
    if kind == "discover":
        return wg.discover(table, "repaid", scores="p").with_rows(show=table)
    if kind == "compare":
        return wg.compare(
            table, "repaid", **asked, methods=["threshold", "group-balanced"], seeds=2
        )
    if kind == "monitor":
        return wg.monitor(
            table, "repaid", scores="p", attributes="region", period="month", baseline=2
        )
    if kind == "labels":
        return wg.label(table, "repaid", logits="p", ask=table["region"].gather, attribute="place")
    if kind == "train":
        pytest.importorskip("torch")
        return wg.train("mlp", table, label="repaid", attributes="region", epochs=2, out="model")
    both = table.with_columns(late=(pl.col("x") > 1).cast(int), q=pl.col("p") ** 3)
    return wg.audit(both, ["repaid", "late"], scores=["p", "q"], attributes="region")


@pytest.mark.parametrize(
    "kind", ["audit", "repair", "discover", "compare", "monitor", "labels", "train", "multilabel"]
)
def test_a_page_is_whole_and_legible(browser, table, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result_of(kind, table).save_report(file := tmp_path / "page.html")
    page = browser.new_page()
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
    for width, media in SCREENS:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media=media)
        assert (width, page.evaluate(FAULTS)) == (width, [])
    if kind in ("audit", "repair"):
        assert "'repaid'" in page.locator("#predicted").inner_text()
        assert {"AUROC", "Sensitivity"} <= set(page.locator("#terms dt").all_inner_texts())
        assert "Slice" not in page.locator("#terms dt").all_inner_texts()
    if kind == "discover":
        assert "What to do next" in page.locator("header dt").all_inner_texts()
