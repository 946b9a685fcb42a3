import numpy as np
import pytest
from matplotlib.figure import Figure
from synthetic import spurious

import worstgroup as wg

PROBLEM = spurious(900)
PLACE = {"place": np.array([r"$\nope$", "b"])[PROBLEM.place]}


def drawn(result):
    axes = result.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    names = [label.get_text() for label in axes.get_yticklabels()]
    return {
        line.get_label(): dict(zip(names, line.get_xdata() / 100, strict=True))
        for line in axes.lines
    }


def test_an_audit_shows_each_groups_accuracy():
    predicted = PROBLEM.logits.argmax(axis=1)
    expected = {
        f"class {label}, place = {place}": np.mean(
            predicted[(PROBLEM.labels == label) & (PLACE["place"] == place)] == label
        )
        for label in (0, 1)
        for place in set(PLACE["place"])
    }
    result = wg.audit(PROBLEM.labels, predicted, PLACE)
    frame = result.to_frame()
    assert dict(frame.select("group", "accuracy").rows()) == pytest.approx(expected)
    assert frame["accuracy"].is_sorted()
    assert drawn(result)["Model"] == pytest.approx(expected)


def test_empty_groups_are_listed_but_not_drawn():
    result = wg.audit([0, 1, 1], [0, 1, 0], {"site": ["a", "b", None]})
    assert result.to_frame()["counted"].to_list() == [True, True, False, False, False]
    assert len(drawn(result)["Model"]) == 2


def test_a_repair_shows_each_group_before_and_after():
    result = PROBLEM.repair(attributes=PLACE, method="group-balanced")
    frame, chart = result.to_frame(), drawn(result)
    for name in ("before", "after"):
        expected = {group.name: group.accuracy for group in getattr(result, name).groups}
        assert dict(frame.select("group", name).rows()) == expected
        assert chart[name.capitalize()] == pytest.approx(expected)
    assert ((frame["low"] <= frame["change"]) & (frame["change"] <= frame["high"])).all()


def test_a_repair_with_no_test_rows_has_nothing_to_show():
    result = PROBLEM.repair(split=np.full(900, "val"))
    assert result.to_frame().is_empty()
    with pytest.raises(wg.InputError, match="no test rows"):
        result.plot()


def test_a_comparison_shows_each_method():
    found = wg.compare(
        PROBLEM.features, PROBLEM.labels, head=PROBLEM.head, attributes=PLACE,
        methods=["threshold"], knowledge=["none"], seeds=2,
    )  # fmt: skip
    worst = [line.worst_group_accuracy for line in found.lines]
    assert found.to_frame()["worst_group_accuracy"].to_list() == worst
    assert list(drawn(found)["Worst group"].values()) == pytest.approx(worst)
