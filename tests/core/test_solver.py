import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from worstgroup.core.loss import Basis
from worstgroup.core.solver import WarmStart, descend, solve, solve_path

ROWS, WIDTH = 300, 4
BASIS = Basis(np.eye(WIDTH))
any_classes = pytest.mark.parametrize("n_classes", [2, 4])


def draw(n_classes):
    rng = np.random.default_rng(n_classes)
    features = rng.normal(size=(ROWS, WIDTH)) * [0.2, 1, 1, 5] + 0.5
    labels = (features[:, :n_classes] + rng.gumbel(size=(ROWS, n_classes))).argmax(axis=1)
    return features, rng.normal(size=(ROWS, n_classes)), labels, rng.dirichlet(np.ones(ROWS))


def objective(flat, features, logits, labels, weights, penalty):
    corrected = logits + features @ flat.reshape(-1, features.shape[1]).T
    losses = -special.log_softmax(corrected, axis=1)[np.arange(ROWS), labels]
    return weights @ losses + penalty * flat @ flat


def scipy_minimum(features, logits, *rest):
    start = np.zeros(logits.shape[1] * features.shape[1])
    return optimize.minimize(objective, start, (features, logits, *rest), tol=1e-8)


@any_classes
def test_each_problem_of_a_batch_agrees_with_scipy(n_classes):
    features, logits, labels, weights = draw(n_classes)
    design, penalties = BASIS.design(features, logits, labels), [1.0, 0.01]
    solutions = solve(design, weights[None], design.ridge(np.outer(penalties, np.ones(WIDTH))))
    for penalty, solution in zip(penalties, solutions, strict=True):
        expected = scipy_minimum(features, logits, labels, weights, penalty).x
        found = BASIS.correction(solution, n_classes).weight
        np.testing.assert_allclose(found.ravel(), expected, atol=3e-3)


def test_with_no_offset_it_is_logistic_regression():
    features, logits, labels, weights = draw(4)
    basis = Basis(np.eye(WIDTH), intercept=True)
    design = basis.design(features, 0 * logits, labels)
    ridge = design.ridge(np.array([[0.05] * WIDTH + [0]]))
    found = basis.correction(solve(design, weights[None], ridge)[0], 4).apply(features, 0 * logits)
    reference = LogisticRegression(C=10, tol=1e-10, max_iter=1000).fit(features, labels, weights)
    expected = reference.predict_proba(features)
    np.testing.assert_allclose(special.softmax(found, axis=1), expected, atol=3e-3)


@any_classes
def test_an_infinite_penalty_drops_a_column(n_classes):
    features, logits, labels, weights = draw(n_classes)
    design = BASIS.design(features, logits, labels)
    ridge = design.ridge(np.array([[0.1, 0.1, np.inf, np.inf]]))
    found = BASIS.correction(solve(design, weights[None], ridge)[0], n_classes).weight
    expected = scipy_minimum(features[:, :2], logits, labels, weights, 0.1).x
    assert not found[:, 2:].any()
    np.testing.assert_allclose(found[:, :2].ravel(), expected, atol=3e-3)


@any_classes
def test_warm_starts_reach_each_minimum_of_a_path(n_classes):
    data = features, logits, labels, weights = draw(n_classes)
    design, penalties = BASIS.design(features, logits, labels), np.geomspace(1, 1e-3, 5)
    ridges = [design.ridge(np.full((1, WIDTH), penalty)) for penalty in penalties]
    for penalty, solution in zip(penalties, solve_path(design, weights[None], ridges), strict=True):
        found = BASIS.correction(solution[0], n_classes).weight.ravel()
        best = scipy_minimum(*data, penalty).fun
        assert objective(found, *data, penalty) == pytest.approx(best, rel=3e-3)


@any_classes
def test_descent_takes_the_published_clipped_steps(n_classes):
    features, logits, labels, weights = draw(n_classes)
    expected = np.zeros((n_classes, WIDTH))
    for _ in range(50):
        miss = special.softmax(logits + features @ expected.T, axis=1) - np.eye(n_classes)[labels]
        gradient = (weights * miss.T) @ features
        expected -= 0.01 * gradient / max(np.linalg.norm(gradient), 1)
    design = BASIS.design(features, logits, labels)
    free = np.isfinite(design.ridge(np.ones((1, WIDTH))))
    *_, last = descend(design, weights[None], free, 50)
    np.testing.assert_allclose(BASIS.correction(last[0], n_classes).weight, expected, atol=1e-9)


@any_classes
def test_one_huge_loss_leaves_the_solution_finite(n_classes):
    features, logits, labels, weights = draw(n_classes)
    logits[0, labels[0]] = -1e6
    design = BASIS.design(features.astype(np.float32), logits, labels)
    assert np.isfinite(solve(design, weights[None], design.ridge(np.full((1, WIDTH), 0.01)))).all()


@any_classes
def test_a_follower_reaches_each_minimum_as_weights_and_penalties_change(n_classes):
    features, logits, labels, weights = draw(n_classes)
    design, rng = BASIS.design(features, logits, labels), np.random.default_rng(0)
    solver = WarmStart(design)
    for penalty in (1.0, 0.1, 0.01, 0.3):
        weights = special.softmax(np.log(weights) + rng.normal(size=ROWS) / 2)
        (solution,) = solver.solve(weights[None], design.ridge(np.full((1, WIDTH), penalty)))
        problem = features, logits, labels, weights, penalty
        found = objective(BASIS.correction(solution, n_classes).weight.ravel(), *problem)
        assert found == pytest.approx(scipy_minimum(*problem).fun, rel=5e-3)


@pytest.mark.parametrize("mean", [0, 10])
def test_a_path_stays_near_its_minima_though_the_columns_are_far_from_zero(mean):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(ROWS, 30))
    labels = (features[:, :3].sum(axis=1) + rng.logistic(size=ROWS) > 1).astype(int)
    problem = features + mean, np.zeros((ROWS, 2)), labels, np.full(ROWS, 1 / ROWS)
    basis, penalties = Basis(np.eye(30)), np.geomspace(10, 3e-3, 8)
    design = basis.design(*problem[:3])
    ridges = (design.ridge(np.full((1, 30), penalty)) for penalty in penalties)
    path = solve_path(design, problem[3][None], ridges)
    for penalty, (solution,) in zip(penalties, path, strict=True):
        found = objective(basis.correction(solution, 2).weight.ravel(), *problem, penalty)
        assert found == pytest.approx(scipy_minimum(*problem, penalty).fun, rel=5e-3)
