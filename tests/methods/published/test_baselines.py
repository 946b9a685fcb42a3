"""Each baseline's defining property, against an independent answer where there is one."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats
from synthetic import held_out, spurious

import worstgroup as wg
from worstgroup.core.loss import Design
from worstgroup.core.solver import solve
from worstgroup.methods import AFR, DPE, JTT
from worstgroup.methods.contract import Job
from worstgroup.methods.fitting.adapt_fit import AdaptFit
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.published import cvar_dro, ea, eiil, gic, gsr, lff
from worstgroup.methods.semi_supervised import baselines as crest
from worstgroup.methods.semi_supervised import baselines as darp


def design(n_classes, size=30, seed=0):
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(size=(size, n_classes)), np.arange(size) % n_classes
    return Design.of(rng.normal(size=(3, size)), logits, labels)


def some_parameters(problem):
    return np.random.default_rng(1).normal(size=problem.zeros(1).shape)


def assert_gradient(function, at):
    numeric = optimize.approx_fprime(at[0], lambda x: np.sum(function(x[None])[0]), 1e-7)
    np.testing.assert_allclose(function(at)[1][0], numeric, atol=1e-5)


def weights_used(method, monkeypatch):
    rows, seen = held_out(spurious()), []
    monkeypatch.setattr(AdaptFit, "weighted", lambda _, weights, __: seen.append(weights[0]))
    method.search(Job(rows, np.random.default_rng(0)))
    return rows.take(rows.adapt_rows), seen[0] / seen[0].sum()


def test_afr_weights_by_confidence_and_class_size(monkeypatch):
    rows, weights = weights_used(AFR(gamma=4), monkeypatch)
    p = special.softmax(rows.logits, axis=1)[rows.all_rows, rows.labels]
    expected = np.exp(-4 * p) / np.bincount(rows.labels)[rows.labels]
    np.testing.assert_allclose(weights, expected / expected.sum(), rtol=1e-4)


def test_jtt_weights_are_copies_of_the_errors(monkeypatch):
    rows, weights = weights_used(JTT(copies=5), monkeypatch)
    errors = np.flatnonzero(rows.logits.argmax(axis=1) != rows.labels)
    copies = np.bincount(np.concatenate([rows.all_rows, *[errors] * 5]))
    np.testing.assert_allclose(weights, copies / copies.sum())


@pytest.mark.parametrize("alpha", [0.01, 0.23, 1.0])
def test_cvar_weights_solve_their_linear_programme(alpha):
    losses = np.random.default_rng(0).exponential(size=20)
    shares = np.random.default_rng(1).dirichlet(np.ones(20))
    bounds = [(0, share / alpha) for share in shares]
    best = optimize.linprog(-losses, A_eq=np.ones((1, 20)), b_eq=[1], bounds=bounds)
    np.testing.assert_allclose(
        cvar_dro.tail_weights(losses[None], np.array([alpha]), shares)[0], best.x, atol=1e-9
    )


def test_lff_weights_are_relative_difficulty_within_each_class():
    labels = np.array([0, 0, 1, 1])
    biased, deployed = np.array([[4.0, 1, 30, 15]]), np.array([[1.0, 2, 5, 5]])
    expected = [1 / 1.5, 0.25 / 1.25, 0.5, 0.5 / 1.5]
    np.testing.assert_allclose(
        lff.relative_difficulty(biased, deployed, labels)[0], expected, rtol=1e-6
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_eiil_environments_maximise_the_invariance_penalty(n_classes):
    problem = design(n_classes, size=9)
    head = some_parameters(problem)
    logits = problem.class_logits(head)[0]
    h = (special.softmax(logits, axis=0) * logits).sum(axis=0) - logits[problem.labels, range(9)]

    def penalty(q):
        return np.mean(q * h) ** 2 + np.mean((1 - q) * h) ** 2

    best = max(penalty(np.array(q)) for q in itertools.product([0, 1], repeat=9))
    assert penalty(eiil.environments(problem, head)) == pytest.approx(best)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gsr_influence_is_the_derivative_of_the_target_loss(n_classes):
    fitting, target = design(n_classes), design(n_classes, seed=5)
    uniform, ridge = np.full(30, 1 / 30), fitting.ridge(np.full((1, 3), 0.05))

    def target_loss(weights):
        return target.loss_and_gradient(
            solve(fitting, weights[None], ridge, None, 1e-15), uniform[None]
        )

    head = solve(fitting, uniform[None], ridge, None, 1e-15)
    found = gsr.influence(fitting, uniform, ridge, head, target_loss(uniform)[1])
    numeric = optimize.approx_fprime(uniform, lambda weights: target_loss(weights)[0][0], 1e-4)
    np.testing.assert_allclose(found, -numeric, atol=0.01)


def test_dpe_members_are_held_apart_and_are_no_linear_head():
    def similarity(diversity):
        points = (
            DPE(members=4).train(held_out(spurious()), diversity, np.random.default_rng(0)).points
        )
        return np.mean([np.abs(np.vecdot(a, b)) for a, b in itertools.combinations(points, 2)])

    assert similarity(10.0) < similarity(0.0) - 0.2
    result = spurious().repair(method=DPE(members=2))
    assert result.head is None
    with pytest.raises(wg.InputError, match="not a linear head"):
        result.export("never-written.onnx", "onnx")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ea_loss_is_the_expected_error_plus_the_dirichlet_divergence(n_classes):
    problem = design(n_classes)
    head = some_parameters(problem)
    expected = []
    for alpha, label in zip(
        1 + special.expit(problem.class_logits(head)[0].T), problem.labels, strict=True
    ):
        truth, belief = np.eye(n_classes)[label], stats.dirichlet(alpha)
        divergence = -stats.dirichlet(np.where(truth, 1, alpha)).entropy() - special.gammaln(
            n_classes
        )
        expected.append(((truth - belief.mean()) ** 2 + belief.var()).sum() + divergence)
    assert ea.evidential_loss(problem, head)[0][0] == pytest.approx(np.mean(expected))
    assert_gradient(lambda parameters: ea.evidential_loss(problem, parameters), head)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gic_divergence_has_the_right_gradient_and_is_zero_between_equal_sets(n_classes):
    sets = design(n_classes), design(n_classes, seed=5)
    head = some_parameters(sets[0])
    assert_gradient(lambda parameters: gic.shift_divergence(sets, parameters), head)
    assert gic.shift_divergence((sets[0], sets[0]), head)[0] == 0


def test_gic_finds_the_attribute_whose_link_to_the_class_shifts():
    problem = spurious(3000)
    is_minority = problem.place != problem.labels
    is_dropped = problem.rows("val") & ~is_minority & (np.arange(3000) % 5 > 0)
    problem = replace(problem, split=np.where(is_dropped, "unused", problem.split))
    space, truth = HeadSpace.of(held_out(problem)), is_minority[problem.rows("adapt", "val")]
    assert np.mean(gic.minority_rows(space, 10)[truth]) > 0.8
    assert np.mean(gic.minority_rows(space, 0)[truth]) < 0.4


def test_darp_meets_the_class_totals():
    probabilities = special.softmax(
        np.random.default_rng(0).normal(size=(300, 3)) + np.array([1.5, 0, 0]), axis=1
    )
    refined = darp.refine(probabilities, np.array([100.0, 120, 80]))
    np.testing.assert_allclose(refined.sum(axis=1), 1)
    np.testing.assert_allclose(refined.sum(axis=0), [100, 120, 80], atol=1)


def test_crest_takes_more_of_the_rarer_class_and_its_surest_rows():
    second = np.concatenate([np.linspace(0.01, 0.4, 10), np.linspace(0.6, 0.99, 10)])
    _, is_used = crest.crest(np.column_stack([1 - second, second]), np.array([80, 10]), 0.5)
    assert is_used.tolist() == [True] * 5 + [False] * 5 + [True] * 10
