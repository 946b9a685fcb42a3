from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from synthetic import spurious

import worstgroup as wg
from worstgroup.core.groups import GroupKey, Groups
from worstgroup.core.loss import Design
from worstgroup.methods import GroupDRO
from worstgroup.methods.published.group_dro import DROProblem, updated_log_weights

PENALTY, ROWS = 0.02, 90


def make_problem(n_classes, kind):
    rng = np.random.default_rng(1)
    labels, place = np.arange(ROWS) % n_classes, rng.choice(3, ROWS, p=[0.6, 0.25, 0.15])
    features = rng.normal(size=(ROWS, 3))
    features[np.arange(ROWS), labels] += np.array([2, 1, 1.5])[place]
    membership = {
        "disjoint": np.eye(3)[place].T,
        "overlapping": np.array([place > 0, place == 2, labels == 0, features[:, 2] > 0.5]),
        "soft": 0.8 * np.eye(3)[place].T + 0.2 * rng.dirichlet(np.ones(3), ROWS).T,
    }[kind].astype(float)
    return features, 0.3 * rng.normal(size=(ROWS, n_classes)), labels, membership


def group_losses(logits, labels, membership, adjustment):
    losses = -special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    sizes = membership.sum(axis=1)
    return membership @ losses / sizes + adjustment / np.sqrt(sizes)


def by_slsqp(features, logits, labels, membership, adjustment):
    """Minimise t + λ‖W‖² subject to each group's adjusted loss being at most t."""
    shape = (features.shape[1], logits.shape[1])

    def slack(x):
        corrected = logits + features @ x[1:].reshape(shape)
        return x[0] - group_losses(corrected, labels, membership, adjustment)

    found = optimize.minimize(
        lambda x: x[0] + PENALTY * x[1:] @ x[1:],
        np.append(5.0, np.zeros(shape)),
        method="SLSQP",
        constraints={"type": "ineq", "fun": slack},
        options={"ftol": 1e-11, "maxiter": 500},
    )
    assert found.success
    return found.fun, found.x[1:].reshape(shape)


def by_minimax(features, logits, labels, membership, adjustment, trains_on=None):
    design = Design.of(features.T, logits, labels)
    groups = Groups(tuple(map(GroupKey, range(len(membership)))), sparse.csr_array(membership))
    trains_on = np.ones(len(labels)) if trains_on is None else trains_on
    problem = DROProblem(design, groups, trains_on[None], np.array([[adjustment]]))
    parameters, _ = problem.solve(design.ridge(np.full((1, 3), PENALTY)), problem.start())
    weight = parameters[0, :-1].reshape(-1, 3).T
    return np.hstack([-weight, weight]) / 2 if logits.shape[1] == 2 else weight


@pytest.mark.parametrize("adjustment", [0.0, 2.0])
@pytest.mark.parametrize("kind", ["disjoint", "overlapping", "soft"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_optimum_is_that_of_an_independent_solver(n_classes, kind, adjustment):
    features, logits, labels, membership = problem = make_problem(n_classes, kind)
    best, expected = by_slsqp(*problem, adjustment)
    weight = by_minimax(*problem, adjustment)
    worst = group_losses(logits + features @ weight, labels, membership, adjustment).max()
    assert worst + PENALTY * np.sum(weight**2) == pytest.approx(best, abs=2e-4)
    assert_allclose(weight, expected, atol=0.02)


def test_rows_left_out_of_a_fit_do_not_count_even_if_they_are_a_whole_group():
    features, logits, labels, membership = problem = make_problem(2, "disjoint")
    kept = (membership[2] == 0) & (np.arange(ROWS) % 5 > 0)
    _, expected = by_slsqp(features[kept], logits[kept], labels[kept], membership[:2, kept], 1.0)
    assert_allclose(by_minimax(*problem, 1.0, kept.astype(float)), expected, atol=0.02)


def test_the_weight_update_is_the_published_one():
    weights, losses, sizes = np.array([0.2, 0.8]), np.array([1.0, 0.5]), np.array([4.0, 100])
    raised = weights * np.exp([0.1 * (1 + 2 / 2), 0.1 * (0.5 + 2 / 10)])
    updated = updated_log_weights(np.log(weights), losses, sizes, 2.0, 0.1)
    assert_allclose(np.exp(updated), raised / raised.sum())


def test_a_huge_loss_leaves_weights_that_can_recover():
    even, sizes = np.log([0.5, 0.5]), np.ones(2)
    skewed = updated_log_weights(even, np.array([1e8, 0]), sizes, 0.0, 1.0)
    assert np.isfinite(skewed).all()
    assert_allclose(updated_log_weights(skewed, np.array([0, 1e8]), sizes, 0.0, 1.0), even)


def test_a_wildly_overconfident_model_is_still_repaired():
    problem = spurious(900)
    problem = replace(problem, head=(1e4 * problem.head[0], problem.head[1]))
    result = problem.repair(method=GroupDRO(0, 1e-3), attributes=problem.place)
    assert np.isfinite(result.correction.weight).all()
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


def test_the_final_head_evens_out_the_worst_losses_on_all_held_out_rows():
    problem = spurious(900, width=4)
    noisy = np.random.default_rng(0).normal(size=problem.features.shape) * [1, 1, 0, 0]
    problem = replace(problem, features=problem.features + noisy)
    result = problem.repair(method=GroupDRO(0, 1e-4), attributes=problem.place)
    held = problem.take(problem.rows("adapt", "val"))
    cells = np.eye(4)[2 * held.labels + held.place].T
    logits = np.log(result.predict_proba(held.features))
    losses = np.sort(group_losses(logits, held.labels, cells, 0))
    assert result.selection.chosen.settings == {"adjustment": 0, "penalty": 1e-4}
    # With a free intercept, no group can be the worst on its own at the optimum.
    assert losses[-1] == pytest.approx(losses[-2], abs=5e-3)


@pytest.mark.parametrize(
    "options", [{"adjustment": -1}, {"adjustment": []}, {"penalty": 0}, {"penalty": np.nan}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(wg.InputError, match=next(iter(options))):
        GroupDRO(**options)
