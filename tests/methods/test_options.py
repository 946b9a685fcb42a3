from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_html_repr
from synthetic import spurious

import worstgroup as wg
from worstgroup.methods import MARLA, SSA, LfF, Method
from worstgroup.methods.registry import make_method


def test_numpy_values_are_taken_as_they_are():
    gamma = np.array([1.0, 2.0])
    assert MARLA(gamma=gamma, rank=[np.int32(2)], refit=np.True_).gamma is gamma


@pytest.mark.parametrize("value", [np.nan, np.inf, "0.5", True, [0.5], [[1], 2], None, object()])
def test_a_bad_value_is_refused_with_the_name_of_its_option(value):
    with pytest.raises(wg.InputError, match="q must be"):
        LfF(q=value)


def test_text_from_the_command_line_is_converted():
    options = {"rank": ["2", "3"], "gamma": "4", "refit": "true", "basis": "pca"}
    assert make_method("marla", options) == MARLA(rank=[2, 3], gamma=4, refit=True, basis="pca")
    assert make_method("ssa", {"then": "dfr"}) == SSA(then="dfr")


@pytest.mark.parametrize("options", [{"rank": 0}, {"ranks": 2}, {"basis": "full"}])
def test_a_refused_change_leaves_the_method_as_it_was(options):
    method = MARLA(rank=2)
    with pytest.raises(wg.InputError):
        method.set_params(**options)
    assert method == MARLA(rank=2)


def test_an_option_can_be_searched_through_an_estimator():
    problem, method = spurious(600), MARLA(gamma=2)
    search = GridSearchCV(wg.WorstGroupClassifier(method=method), {"method__rank": [1, 3]}, cv=2)
    search.fit(problem.features, problem.labels)
    assert search.best_estimator_.method.rank == search.best_params_["method__rank"]
    assert method.rank is None
    assert "MARLA" in estimator_html_repr(search)


def test_a_users_method_needs_no_convention_of_scikit_learn():
    class Plain(Method):
        def __init__(self, size):
            self._size = size

    @dataclass(frozen=True)
    class Typed(Method):
        start: np.ndarray = None
        later: "Unknown" = 1  # noqa: F821

    assert clone(wg.WorstGroupClassifier(method=Plain(3))).method._size == 3
    assert Typed().set_params(later=2).get_params() == {"start": None, "later": 2}
