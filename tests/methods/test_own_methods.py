"""Methods written outside the package."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from synthetic import assert_same_model, spurious

import worstgroup as wg
from worstgroup.methods import Candidates, Correction, FromWeights, Method, Search, check_method

PROBLEM = spurious(900)


class Refit(Method):
    def __init__(self):
        self.given = []

    def fit(self, rows):
        self.given.append(rows)
        for strength in (0.01, 10):
            model = LogisticRegression(C=strength).fit(rows.features, rows.labels)
            halves = np.array([-0.5, 0.5]) if rows.n_classes == 2 else 1
            yield Correction((model.coef_.T * halves).T, model.intercept_ * halves, scale=0)


def test_fit_gets_the_adapt_rows_alone_and_the_val_rows_choose():
    result = PROBLEM.repair(method=(method := Refit()), attributes=PROBLEM.place)
    (rows,) = method.given
    np.testing.assert_allclose(rows.features, PROBLEM.features[PROBLEM.rows("adapt")], rtol=1e-6)
    assert not rows.attributes
    assert (result.method, result.seen["selection"].rows) == ("Refit", {"val": 300})
    wanted = list(method.fit(rows))[result.selection.chosen.settings["candidate"]]
    np.testing.assert_array_equal(result.correction.weight, wanted.weight)
    check_method(method)


def test_weights_that_balance_the_groups_are_the_group_balanced_method():
    mine = FromWeights(lambda held: held.groups.to_rows(1 / held.groups.sizes))
    own, built_in = (
        PROBLEM.repair(method=method, attributes=PROBLEM.place)
        for method in (mine, "group-balanced")
    )
    assert own.verdict == "improved"
    assert np.mean(own.predict(PROBLEM.features) == built_in.predict(PROBLEM.features)) > 0.99


def test_only_the_ratios_of_the_weights_matter_and_the_run_needs_no_function(tmp_path):
    first, second = (
        PROBLEM.repair(method=FromWeights(lambda held, unit=unit: unit * (2 + held.labels)))
        for unit in (1, 2.0**200)
    )
    first.save(tmp_path / "run")
    assert_same_model(wg.load(tmp_path / "run"), second)


def test_a_resumed_comparison_runs_a_function_again(tmp_path):
    calls = []
    mine = FromWeights(lambda held: calls.append(1) or np.ones(len(held)), name="mine")
    for _ in range(2):
        found = wg.compare(
            PROBLEM.features, PROBLEM.labels, head=PROBLEM.head, attributes=PROBLEM.place,
            methods=[mine, "marla"], knowledge=["none"], seeds=1, out=tmp_path / "out",
        )  # fmt: skip
    assert ([line.method for line in found.lines], calls) == (
        ["base model", "mine", "marla"],
        [1, 1],
    )


def giving(fit):
    return type("Mine", (Method,), {"fit": lambda _, rows: fit(rows)})()


def nudged(rows, bias):
    return Correction(np.zeros((rows.n_classes, rows.features.shape[1])), bias)


def lowering_the_first(rows, by=1.0):
    return nudged(rows, -by * np.eye(rows.n_classes)[0])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (FromWeights(lambda held: [1, 2]), "one for each of the 600 rows"),
        (FromWeights(lambda held: -np.ones(len(held))), "at least 0"),
        (FromWeights(lambda held: np.zeros(len(held))), "not all 0"),
        (giving(lambda rows: None), "Return a Correction"),
        (giving(lambda rows: nudged(rows, [0])), "one row per class"),
        (giving(lambda rows: nudged(rows, [0, np.nan])), "NaN"),
        (Method(), "Override fit or search"),
        (Refit, r"Refit\(\)"),
    ],
)
def test_a_faulty_method_gets_a_message(method, message):
    with pytest.raises(wg.InputError, match=message):
        PROBLEM.repair(method=method)


def test_a_method_that_does_not_help_still_conforms():
    check_method(giving(lambda rows: lowering_the_first(rows, -1)))


def scribbling(rows):
    rows.features[:] = 0
    return lowering_the_first(rows)


class Searching(Method):
    def __init__(self, fit, built=None):
        self.own_fit, self.built = fit, built

    def search(self, job):
        rows = job.rows
        batch = Candidates.of([self.own_fit(rows)], rows.take(rows.val_rows), [{}])
        if self.built:
            other = Candidates.of([self.built(rows)], rows, [{}])
            batch = Candidates(batch.margins, batch.settings, other.build)
        return Search([batch], rows.adapt_rows, rows.val_rows)


@pytest.mark.parametrize(
    ("method", "rule"),
    [
        (Searching(scribbling), "leave the rows as they are"),
        (giving(lambda rows: []), "propose a candidate"),
        (giving(lambda r: lowering_the_first(r, np.random.default_rng().uniform(0.9, 1))), "seed"),
        (Searching(lambda rows: lowering_the_first(rows, 1 + len(rows.attributes) / 9)), "ignore"),
        (Searching(lowering_the_first, lambda rows: lowering_the_first(rows, 9)), "it scored"),
        (Searching(lambda rows: list(Refit().fit(rows))[1]), "did not fit on"),
    ],
)
def test_the_check_finds_each_breach(method, rule):
    with pytest.raises(AssertionError, match=rule):
        check_method(method)
