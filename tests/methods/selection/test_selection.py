from dataclasses import replace

import msgspec
import numpy as np
import pytest
from synthetic import assert_same_model, spurious, worst_accuracy

import worstgroup as wg
from worstgroup.methods import WorstClass, WorstGroup
from worstgroup.methods.selection.choice import Selection
from worstgroup.storage.migrations import _selection_from_2

PROBLEM = spurious(1200)
ATTRIBUTES = {"place": PROBLEM.place, "shift": np.arange(1200) % 2}


@pytest.mark.parametrize(
    ("rule", "names"),
    [(WorstClass(), ()), (WorstGroup(["place"]), ("place",)), (WorstGroup(), ("place", "shift"))],
)
def test_a_rule_scores_the_worst_accuracy_of_its_groups(rule, names):
    found = PROBLEM.repair(attributes=ATTRIBUTES, selection=rule)
    rows = found.rows["selection"]
    labels, columns = PROBLEM.labels[rows], [ATTRIBUTES[name][rows] for name in names]
    for point, predicted in [
        (found.selection.original, PROBLEM.logits[rows].argmax(axis=1)),
        (found.selection.chosen, found.predict(PROBLEM.features[rows])),
    ]:
        assert point.worst_group_value == pytest.approx(worst_accuracy(labels, predicted, *columns))
        assert point.accuracy == pytest.approx(np.mean(labels == predicted))
    assert found.seen["selection"].attributes == names


def test_the_worst_class_rule_ignores_attributes():
    found = PROBLEM.repair(attributes=ATTRIBUTES, selection="worst-class")
    assert_same_model(found, PROBLEM.repair())


@pytest.mark.parametrize(
    ("knowledge", "attributes"),
    [
        ("none", None),
        ("none", {"place": np.where(PROBLEM.rows("test"), PROBLEM.place, np.nan)}),
        ("partial", {"shift": ATTRIBUTES["shift"]}),
        ("few", {"place": np.where(np.arange(1200) < 300, PROBLEM.place, np.nan)}),
        ("complete", ATTRIBUTES),
    ],
)
def test_knowledge_is_what_the_held_out_rows_show(knowledge, attributes):
    assert PROBLEM.repair(attributes=attributes, audit_attributes=ATTRIBUTES).knowledge == knowledge


def rare_positives():
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.1).astype(int)
    features = (1.5 * labels + rng.normal(size=3000))[:, None]
    return features, labels, {"head": ([[1.5]], [-3.3])}


def test_the_accuracy_budget_binds_on_the_selection_rows():
    features, labels, base = rare_positives()
    free, bound = (
        wg.repair(features, labels, **base, method="marla", max_accuracy_drop=drop).selection
        for drop in (None, 0.02)
    )
    assert free.chosen.accuracy < bound.original.accuracy - 0.02 <= bound.chosen.accuracy
    assert (
        bound.original.worst_group_value
        < bound.chosen.worst_group_value
        < free.chosen.worst_group_value
    )


def test_the_threshold_shift_is_close_to_the_best_of_all_thresholds():
    features, labels, base = rare_positives()
    found = wg.repair(features, labels, **base, method="threshold", max_accuracy_drop="any")
    x, y = features[found.rows["selection"], 0], labels[found.rows["selection"]]
    best = max(min(np.mean(x[y == 0] <= cut), np.mean(x[y == 1] > cut)) for cut in x)
    assert worst_accuracy(y, found.predict(x[:, None])) == pytest.approx(best, abs=0.01)
    assert not found.correction.weight.any()


def test_the_threshold_shift_undoes_a_bias_among_many_classes():
    problem = spurious(1800, 3)
    biased = replace(problem, head=(problem.head[0], np.array([3.0, 0, -3])))
    found = biased.repair(method="threshold", audit_attributes=None)
    assert found.before.worst_class_accuracy < 0.5 < 0.8 < found.after.worst_class_accuracy


def test_predicting_one_class_is_not_chosen_however_even_it_looks():
    rng = np.random.default_rng(0)
    labels = (rng.random(900) < 0.05).astype(int)
    features, logits = rng.normal(size=(900, 3)) + 3, rng.normal(size=900)
    found = wg.repair(
        features, labels, logits=logits, attributes=PROBLEM.place[:900], by_class=False,
        method="marla",
    )  # fmt: skip
    assert set(found.predict(features, logits=logits)[found.rows["selection"]]) == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": "worst-group"}, "needs attributes"),
        ({"selection": "worst-grup"}, "Did you mean 'worst-group'"),
        ({"selection": WorstGroup(["site"]), "attributes": ATTRIBUTES}, "no attribute 'site'"),
        ({"max_accuracy_drop": 2}, "share below 1"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(options, message):
    with pytest.raises(wg.InputError, match=message):
        PROBLEM.repair(**options)


@pytest.mark.filterwarnings("ignore::worstgroup.WorstGroupWarning")
def test_an_earlier_release_s_selection_is_read_as_costs_and_limits():
    goal = wg.Goal("cost", miss_cost=4, max_alert_rate=0.1, min_sensitivity=0.9)
    selection = spurious(900).repair(goal=goal, method="threshold").selection
    old = msgspec.json.decode(msgspec.json.encode(selection)) | {"unmet": str(selection.unmet)}
    old["frontier"] = old.pop("curve")
    marked = [old["chosen"], old["original"], old["threshold"], old["without_limit"]]
    for point in filter(None, [*marked, *old["frontier"], *old["shifted"]]):
        point["worst_group_accuracy"] = 1 - point.pop("worst_group_value") / 4
    _selection_from_2(old)
    read = msgspec.convert(old, Selection)
    assert read.chosen.worst_group_value == pytest.approx(selection.chosen.worst_group_value)
    assert len(read.curve) == len(selection.curve) > 0 and not read.frontier
    assert (read.unmet.limit, read.unmet.kept) == (("sensitivity", 0.9), (("alert rate", 0.1),))
    assert read.unmet.nearest.bound == pytest.approx(selection.unmet.nearest.bound)
