from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import spurious

import worstgroup as wg
from worstgroup.methods import DFR

PROBLEM = spurious(900, width=6)


def repair(problem, **options):
    result = problem.repair(method=DFR(**options), attributes=problem.place)
    assert result.selection.chosen.source == "method"
    return result


def test_on_equal_groups_it_is_a_lasso_on_standardised_features():
    cells = np.where(PROBLEM.rows("test"), -1, 2 * PROBLEM.labels + PROBLEM.place)
    equal = PROBLEM.take(np.concatenate([np.flatnonzero(cells == g)[:30] for g in range(4)]))
    lasso = LogisticRegression(C=0.3, l1_ratio=1, solver="liblinear", random_state=0)
    expected = make_pipeline(StandardScaler(), lasso).fit(equal.features, equal.labels)
    assert_allclose(
        repair(equal, inverse_penalty=0.3, retrains=2).predict_proba(PROBLEM.features),
        expected.predict_proba(PROBLEM.features),
        atol=2e-3,
    )


def test_balanced_subsamples_drop_the_shortcut_and_the_base_model():
    result = repair(PROBLEM)
    weight = np.abs(result.head.weight[1] - result.head.weight[0])
    assert result.correction.scale == 0
    assert weight[2:].max() < 0.2 * weight[:2].min()


def test_the_penalty_is_tuned_on_half_the_rows_and_the_head_fitted_on_all():
    rows = repair(PROBLEM, retrains=1).rows
    assert (len(rows["selection"]), len(rows["fitting"])) == (300, 600)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1234.567])
def test_a_constant_column_gets_no_weight(constant):
    features = PROBLEM.features.copy()
    features[:, -1] = constant
    result = repair(replace(PROBLEM, features=features), inverse_penalty=100, retrains=5)
    assert np.abs(result.correction.weight[:, -1]).max() < 1e-3


@pytest.mark.parametrize("options", [{"retrains": 0}, {"retrains": 2.5}, {"inverse_penalty": 0}])
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(wg.InputError, match=next(iter(options))):
        DFR(**options)
