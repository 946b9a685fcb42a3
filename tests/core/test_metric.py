"""Each metric against scikit-learn, through its groups and through its linear form."""

import numpy as np
import pytest
from sklearn import metrics

from worstgroup import Goal
from worstgroup.core.columns import Column
from worstgroup.core.groups import Grouping
from worstgroup.core.metric import METRICS
from worstgroup.core.rows import Rows

RNG = np.random.default_rng(0)
LABELS, DECISIONS, SITE = RNG.integers(2, size=(3, 400))
WEIGHTS = RNG.uniform(0.5, 2, 400)
INDEPENDENT = {
    "accuracy": metrics.accuracy_score,
    "sensitivity": metrics.recall_score,
    "specificity": lambda y, d, **more: metrics.recall_score(y, d, pos_label=0, **more),
    "false_positive_rate": lambda y, d, sample_weight: np.average(d, 0, sample_weight * (1 - y)),
    "selection_rate": lambda y, d, sample_weight: np.average(d, 0, sample_weight),
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "cost": lambda y, d, sample_weight: np.average(5 * (y > d) + 2 * (y < d), 0, sample_weight),
}


def goal(name):
    return Goal(name, **({"miss_cost": 5, "false_alarm_cost": 2} if name == "cost" else {}))


def expected(name, site):
    inside = site == SITE
    return INDEPENDENT[name](LABELS[inside], DECISIONS[inside], sample_weight=WEIGHTS[inside])


@pytest.mark.parametrize("name", METRICS)
def test_the_mean_credit_of_a_counted_group_is_its_value(name):
    site, grouping = {"site": Column((0, 1), SITE)}, Grouping(by_class=False)
    rows = Rows(
        LABELS, (0, 1), attributes=site, grouping=grouping, weights=WEIGHTS, goal=goal(name)
    )
    groups = rows.counted(rows.groups)
    values = map(rows.goal.measure.value, groups.means(groups.credit(LABELS == DECISIONS)))
    assert list(values) == pytest.approx([expected(name, 0), expected(name, 1)])


@pytest.mark.parametrize("name", METRICS)
def test_the_linear_form_gives_the_same_value(name):
    mass, metric = np.array([LABELS, 1 - LABELS]) * WEIGHTS * SITE, goal(name).measure
    ((constant, *slopes),) = metric.lines(*mass.sum(axis=1), by_class=False)
    assert metric.value(constant + slopes @ (mass @ DECISIONS)) == pytest.approx(expected(name, 1))


@pytest.mark.parametrize("name", METRICS)
def test_conversions_agree_with_each_other(name):
    metric = goal(name).measure
    change = metric.value(0.7) - metric.value(0.6)
    assert metric.score(metric.value(0.7)) == pytest.approx(0.7)
    assert metric.difference(0.1) == pytest.approx(change)
    assert (change > 0) == metric.higher_is_better
