"""Every public job and class has an example, and every result can do the same things."""

import html
import inspect
import json

import pytest
from matplotlib.figure import Figure
from synthetic import spurious

import worstgroup as wg

PUBLIC = [
    *(getattr(wg, name) for name in wg.__all__ if name != "methods"),
    *(getattr(wg.methods, name) for name in wg.methods.__all__),
]
PROBLEM = spurious(900)
ROWS = PROBLEM.features, PROBLEM.labels
DECISIONS, PLACE = PROBLEM.logits.argmax(axis=1), {"place": PROBLEM.place}


def train(folder):
    pytest.importorskip("accelerate")
    return wg.train("mlp", PLACE | {"y": PROBLEM.labels}, label="y", epochs=1, out=folder / "model")


JOBS = {
    "audit": lambda _: wg.audit(PROBLEM.labels, DECISIONS, PLACE),
    "discover": lambda _: wg.discover(PROBLEM.labels, DECISIONS, table=PLACE),
    "label": lambda _: wg.label(*ROWS, head=PROBLEM.head, ask=PROBLEM.place.take, budget=60),
    "repair": lambda _: PROBLEM.repair(method="threshold"),
    "compare": lambda _: wg.compare(
        *ROWS, head=PROBLEM.head, attributes=PLACE, methods=["threshold"], seeds=1
    ),
    "train": train,
}


@pytest.mark.parametrize("each", PUBLIC, ids=lambda each: each.__qualname__)
def test_it_has_an_example(each):
    assert ">>> " in inspect.getdoc(each)


@pytest.mark.parametrize("job", JOBS)
def test_every_result_is_data_a_table_a_chart_and_a_page(job, tmp_path):
    result, page = JOBS[job](tmp_path), tmp_path / "page.html"
    assert repr(result).startswith(f"<{type(result).__name__}: ")
    assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
    assert result.to_frame().height
    assert all(type(value) is float for value in result.to_metrics().values())
    assert result.to_metrics() or job == "label"
    result.save_markdown(tmp_path / "summary.md")
    assert (tmp_path / "summary.md").read_text(encoding="utf-8").startswith("### ")
    assert result.plot(Figure().subplots()).lines
    assert "<iframe" in result._repr_html_()

    page.write_text("mine")
    with pytest.raises(wg.InputError, match="overwrite"):
        result.save_report(page)
    result.save_report(page, overwrite=True)
    result.save_report(page)
    shown = html.unescape(page.read_text(encoding="utf-8"))
    assert f"<h1>{result.summary().headline}</h1>" in shown
