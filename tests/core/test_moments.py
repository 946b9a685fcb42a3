from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from worstgroup.core.spectrum import Moments


@given(st.integers(0, 99), st.lists(st.integers(1, 59), unique=True), st.sampled_from([1, 30, 1e5]))
def test_merged_moments_equal_those_of_all_rows(seed, cuts, gamma):
    rng = np.random.default_rng(seed)
    features, log_weights = 100 + rng.normal(size=(60, 4)), gamma * rng.random(60)
    blocks = np.split(np.arange(60), sorted(cuts))
    merged = reduce(Moments.merge, (Moments.of(features[b], log_weights[b]) for b in blocks))
    weights = special.softmax(log_weights)
    np.testing.assert_allclose(merged.log_total, special.logsumexp(log_weights))
    np.testing.assert_allclose(merged.mean, weights @ features)
    expected = np.cov(features.T, aweights=weights, bias=True)
    np.testing.assert_allclose(merged.covariance, expected, atol=1e-8)
