"""What every method in the registry must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from synthetic import spurious

import worstgroup as wg
from worstgroup.methods.registry import METHODS

PROBLEM = spurious(900, n_classes=4)
NAMES = np.array(["ash", "birch", "cedar", "elm"])
pytestmark = pytest.mark.parametrize("method", METHODS)


def repair(method, problem=PROBLEM, **options):
    if METHODS[method].supervision == "groups":
        options["attributes"] = {"place": problem.place}
    return replace(problem, labels=NAMES[problem.labels]).repair(method=method, **options)


@cache
def repaired(method):
    return repair(method)


def probabilities(result):
    return result.predict_proba(PROBLEM.features)


def test_it_works_with_many_classes_and_string_labels(method):
    result, test = repaired(method), PROBLEM.take(PROBLEM.rows("test"))
    assert np.mean(result.predict(test.features) == NAMES[test.labels]) == result.after.accuracy
    np.testing.assert_allclose(probabilities(result).sum(axis=1), 1, atol=1e-5)
    assert result.selection.chosen.source == "method"
    assert method == "threshold" or result.after.accuracy > result.before.accuracy


def test_it_raises_the_worst_class_of_a_two_class_model_that_leans_to_one(method):
    problem = spurious(900)
    weight, bias = problem.head
    leaning = replace(problem, head=(weight, bias + np.array([6, 0])))
    result = repair(method, leaning, max_accuracy_drop="any")
    assert result.selection.chosen.source == "method"
    assert result.after.worst_class_accuracy > result.before.worst_class_accuracy + 0.02


def test_it_is_deterministic_and_test_rows_cannot_reach_it(method):
    is_test, other = PROBLEM.rows("test"), spurious(900, n_classes=4, seed=1)
    changed = replace(
        PROBLEM,
        features=np.where(is_test[:, None], other.features, PROBLEM.features),
        labels=np.where(is_test, other.labels, PROBLEM.labels),
        place=np.where(is_test, other.place, PROBLEM.place),
    )
    result = repair(method, changed, audit_attributes={"other": other.place})
    np.testing.assert_array_equal(probabilities(result), probabilities(repaired(method)))


def test_it_passes_the_public_check(method):
    wg.methods.check_method(method)
    if METHODS[method].supervision == "groups":
        with pytest.raises(wg.InputError, match="needs attributes"):
            PROBLEM.repair(method=method)


def test_it_saves_and_loads(method, tmp_path):
    repaired(method).save(tmp_path / "run")
    loaded = wg.load(tmp_path / "run")
    np.testing.assert_array_equal(probabilities(loaded), probabilities(repaired(method)))
    assert loaded.to_dict() == repaired(method).to_dict()


def test_it_survives_a_handful_of_rows(method):
    result = repair(method, spurious(24, n_classes=2, seed=3))
    assert np.isfinite(result.predict_proba(PROBLEM.features)).all()
