"""The one fit, against what can be worked out by hand."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, Ridge

import worstgroup as wg
from worstgroup.core.columns import Column
from worstgroup.core.loss import Design
from worstgroup.core.rows import Rows
from worstgroup.core.solver import WarmStart
from worstgroup.methods.fitting.objective import Attributes, Objective

GOALS = [
    "accuracy",
    "sensitivity",
    "specificity",
    "balanced_accuracy",
    wg.Goal("cost", miss_cost=3),
]


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_the_groups_scores_are_the_goals_and_the_payoffs_their_slopes(goal, positive):
    rng = np.random.default_rng(0)
    labels, site, hits = rng.integers(2, size=300), rng.integers(3, size=300), rng.random(300) < 0.7
    rows = Rows(
        labels, (0, 1), attributes={"site": Column((0, 1, 2), site)}, weights=rng.random(300),
        goal=wg.Goal(goal) if isinstance(goal, str) else goal, positive=positive,
    )  # fmt: skip
    objective = Objective.by_labels(rows, Attributes.of_groups(rows, rows.groups))
    scores, counted = objective.scores(hits[None]), rows.counted(rows.groups)
    assert np.sort(scores.ravel()) == pytest.approx(np.sort(counted.means(counted.credit(hits))))

    shares = objective.shares(rng.normal(size=(1, *scores.shape)))
    gains = (objective.payoffs(shares)[0] * objective.mass).sum(axis=0)
    change = (shares * (objective.scores(np.ones((1, 300))) - scores)).sum()
    assert gains[~hits].sum() == pytest.approx(change, rel=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_tilt_fits_soft_targets_as_rows_of_every_class_would(n_classes):
    rng = np.random.default_rng(0)
    columns, labels = rng.normal(size=(3, 200)), rng.integers(n_classes, size=200)
    targets = special.softmax(rng.normal(size=(n_classes, 3)) @ columns, axis=0) / 200
    design = Design.of(columns, np.zeros((200, n_classes)), labels)
    gaps = (np.eye(n_classes)[:, labels] * targets.sum(axis=0) - targets)[None]
    tilt = design.pull_back(gaps[:, 1:] if n_classes == 2 else gaps)
    ridge = design.ridge(np.full((1, 3), 1e-9))
    found = WarmStart(design).solve(targets.sum(axis=0)[None], ridge, 50, tilt)
    copies = np.tile(columns.T, (n_classes, 1)), np.repeat(np.arange(n_classes), 200)
    own = LogisticRegression(C=1e6, fit_intercept=False).fit(*copies, 200 * targets.ravel())
    assert pytest.approx(own.predict_proba(columns.T), abs=0.02) == design.probabilities(found)[0].T


def patients(seed, n):
    """The true log-odds are the model's, and the old are far more often ill."""
    rng = np.random.default_rng(seed)
    is_old, signs = rng.random(n) < 0.3, rng.normal(size=(n, 5))
    odds = 0.5 * signs.sum(axis=1) + 1.8 * is_old - 2.2
    return np.column_stack([is_old, signs]), rng.random(n) < special.expit(odds), odds, is_old


@pytest.mark.parametrize("drop", [0.02, 0.05, "any"])
def test_it_comes_near_the_best_pair_of_thresholds_under_any_limit(drop):
    features, labels, odds, is_old = patients(0, 40_000)
    split = np.repeat(["val", "test"], 20_000)
    result = wg.repair(
        features, labels, logits=odds, attributes=is_old, split=split, max_accuracy_drop=drop
    )
    features, labels, odds, is_old = patients(1, 100_000)
    cells = 2 * is_old + labels

    def figures(decisions):
        hits = decisions == labels
        return (np.bincount(cells, hits) / np.bincount(cells)).min(), hits.mean()

    worst, accuracy = figures(result.predict(features, logits=odds))

    def loss(thresholds):
        reached, kept = figures(odds > thresholds[is_old * 1])
        return 10 * max(accuracy - kept, 0) - reached

    best = -optimize.brute(loss, [(-2.5, 0), (-1, 1)], Ns=21, finish=None, full_output=True)[1]
    assert worst > best - 0.02
    assert drop == "any" or figures(odds > 0)[1] - accuracy < drop + 0.005


def test_a_shortcut_among_very_many_classes_is_repaired():
    rng, count, n = np.random.default_rng(0), 60, 12_000
    labels, means = rng.integers(count, size=n), 0.9 * rng.normal(size=(count, 24))
    is_usual = rng.random(n) < 0.85
    side = np.where(is_usual, labels % 2, 1 - labels % 2)
    features = np.column_stack([means[labels], 6.0 * side]) + rng.normal(size=(n, 25))
    weight = np.column_stack([means, 2.5 * (np.arange(count) % 2)])
    bias = -(means**2).sum(axis=1) / 2 - 7.5 * (np.arange(count) % 2)
    result = wg.repair(features, labels, head=(weight, bias))
    rare = np.intersect1d(result.rows["audit"], np.flatnonzero(~is_usual))
    before = np.mean((features[rare] @ weight.T + bias).argmax(axis=1) == labels[rare])
    after = np.mean(result.predict(features[rare]) == labels[rare])
    assert after - before > (1 - before) / 2


def test_an_intersection_is_held_to_what_a_ridge_on_its_margins_leaves():
    rng = np.random.default_rng(0)
    sizes = {"sex": 2, "region": 4}
    columns = {
        name: Column(tuple(range(n)), rng.integers(n, size=400)) for name, n in sizes.items()
    }
    rows = Rows(rng.integers(2, size=400), (0, 1), attributes=columns)
    attributes, logs = Attributes.of_groups(rows, rows.groups), rng.normal(size=(8, 2))
    values = np.hstack([np.eye(len(c.values))[c.codes] for c in columns.values()])
    margins = attributes.cells @ values > 0
    fitted = Ridge(fit_intercept=False).fit(margins * 1.0, logs).predict(margins * 1.0)
    assert attributes.less_margins(logs[None])[0] == pytest.approx(logs - fitted, abs=1e-5)

    alone = Rows(rows.labels, (0, 1), attributes={"sex": columns["sex"]})
    assert (Attributes.of_groups(alone, alone.groups).less_margins(logs[:2]) == logs[:2]).all()
