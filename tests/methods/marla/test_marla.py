from dataclasses import replace

import numpy as np
import pytest
from kinds import kinds
from scipy import optimize, special
from synthetic import failure_directions, spurious

import worstgroup as wg
from worstgroup.methods import MARLA


def repaired(problem, **options):
    """Selected by worst group, so that these tests are of the fit and not of the selection."""
    found = problem.repair(method=MARLA(**options), attributes={"place": problem.place})
    assert found.selection.chosen.source == "method"
    return found


def by_the_paper(problem, rows, gamma, rank, class_balanced=False):
    """The weights, the top directions and the total variance."""
    part = problem.take(rows)
    right = special.softmax(part.logits, axis=1)[np.arange(len(part.labels)), part.labels]
    weights = np.exp(gamma * (1 - right))
    weights /= np.bincount(part.labels)[part.labels] if class_balanced else 1
    weights /= weights.sum()
    values, vectors = np.linalg.eigh(np.cov(part.features.T, aweights=weights, bias=True))
    return weights, vectors[:, -rank:], values.sum()


@pytest.mark.parametrize(("n", "n_classes", "width"), [(1800, 2, 10), (1800, 3, 10), (450, 2, 160)])
def test_the_update_is_zero_outside_the_subspace(n, n_classes, width):
    problem = spurious(n, n_classes, width)
    found = repaired(problem, gamma=3, rank=4)
    _, directions, _ = by_the_paper(problem, found.rows["fitting"], 3, 4)
    weight = found.correction.weight
    assert np.abs(weight).max() > 0.05
    np.testing.assert_allclose(weight @ directions @ directions.T, weight, atol=1e-4)
    assert not found.correction.bias.any()


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {}), (3, {}), (2, {"class_balanced": True}), (2, {"refit": True})],
)
def test_the_fit_minimises_the_papers_loss_on_uncentred_features(n_classes, options):
    problem = spurious(1800, n_classes)
    problem = problem.take((problem.labels > 0) | (np.arange(1800) < 700))
    found = repaired(problem, gamma=3, rank=4, **options)
    rows = problem.rows("adapt", "val") if "refit" in options else found.rows["fitting"]
    weights, directions, variance = by_the_paper(problem, rows, 3, 4, "class_balanced" in options)
    part, penalty = problem.take(rows), variance * found.selection.chosen.settings["penalty"]

    def loss(flat):
        logits = part.logits + part.features @ directions @ flat.reshape(n_classes, 4).T
        own = special.log_softmax(logits, axis=1)[np.arange(len(logits)), part.labels]
        return penalty * flat @ flat - weights @ own

    best = optimize.minimize(loss, np.zeros(n_classes * 4)).fun
    assert loss((found.correction.weight @ directions).ravel()) == pytest.approx(best, rel=1e-3)
    size = found.details.subspace.effective_sample_size
    assert size == pytest.approx(1 / (weights @ weights), rel=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_merged_head_is_the_repaired_model(n_classes, intercept):
    problem = spurious(900, n_classes)
    found = repaired(problem, intercept=intercept)
    weight, bias = found.head
    merged = special.softmax(problem.features @ weight.T + bias, axis=1)
    np.testing.assert_allclose(merged, found.predict_proba(problem.features), atol=1e-9)
    assert found.correction.bias.any() == intercept


@pytest.mark.parametrize("count", [1, 4, 8])
def test_the_worst_group_recovers_once_the_rank_is_large_enough(count):
    problem = failure_directions(count)
    found = repaired(problem, gamma=20, rank=count)
    assert found.before.worst_group_accuracy == 0
    assert found.after.worst_group_accuracy > 0.95
    if count > 1:
        too_low = problem.repair(
            method=MARLA(gamma=20, rank=count // 2), attributes={"place": problem.place}
        )
        assert too_low.after.worst_group_accuracy < 0.6


@pytest.mark.parametrize("basis", ["pca", "random"])
def test_bases_that_ignore_the_errors_miss_the_failures(basis):
    problem = failure_directions(4)
    method = MARLA(gamma=20, rank=4, basis=basis)
    found = problem.repair(method=method, attributes={"place": problem.place})
    assert found.after.worst_group_accuracy < 0.8


@pytest.mark.parametrize("options", [{}, {"basis": "full"}, {"solver": "descent", "gamma": 4}])
def test_a_spurious_feature_is_repaired(options):
    found = repaired(spurious(), **options)
    assert found.verdict == "improved"
    assert found.before.worst_group_accuracy < 0.5 < 0.8 < found.after.worst_group_accuracy


def test_the_default_search_needs_no_attributes_and_no_particular_scale():
    problem = spurious()
    weight, bias = problem.head
    scaled = replace(problem, features=problem.features * 1024, head=(weight / 1024, bias))
    found = problem.repair()
    assert (found.knowledge, found.verdict) == ("none", "improved")
    assert scaled.repair().after.worst_group_accuracy == pytest.approx(
        found.after.worst_group_accuracy, abs=0.03
    )


@pytest.mark.parametrize("solver", ["path", "descent"])
@pytest.mark.parametrize("width", [10, 400])
def test_a_gamma_of_100_000_stays_finite(solver, width):
    problem = spurious(600, width=width)
    found = problem.repair(method=MARLA(gamma=100_000, solver=solver))
    assert np.isfinite(found.predict_proba(problem.features)).all()


def test_weights_that_rest_on_few_rows_are_pointed_out():
    assert "few-effective-rows" in kinds(repaired(spurious(), gamma=40).notes)


@pytest.mark.parametrize("options", [{}, {"rank": 3}, {"basis": "pca"}, {"basis": "random"}])
def test_constant_features_leave_only_the_thresholds(options):
    problem = spurious(300)
    flat = replace(problem, features=np.ones((300, 4)))
    assert not flat.repair(logits=problem.logits, method=MARLA(**options)).correction.weight.any()


@pytest.mark.parametrize(
    "options",
    [{"gamma": -1}, {"gamma": np.inf}, {"rank": 0}, {"basis": "ica"}, {"basis": "full", "rank": 2}],
)
def test_bad_or_idle_options_are_refused(options):
    with pytest.raises(wg.InputError, match=next(iter(options))):
        MARLA(**options)
