import numpy as np
import pytest

from worstgroup.core.spectrum import Covariances


@pytest.mark.parametrize(
    ("n", "width"), [(200, 12), (30, 80), (700, 600)], ids=["tall", "wide", "large"]
)
def test_the_spectrum_is_that_of_the_weighted_centred_covariance(n, width):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n, width)) * np.maximum(0.6 ** np.arange(width), 0.005) + 3
    weights = rng.dirichlet(np.ones(n))
    values, vectors = np.linalg.eigh(np.cov(features.T, aweights=weights, bias=True))
    found = Covariances(features.astype(np.float32)).spectrum(weights, rank=4)
    np.testing.assert_allclose(found.values, values[::-1][:4], rtol=2e-3)
    overlap = found.directions.T @ vectors[:, ::-1][:, :4]
    np.testing.assert_allclose(np.abs(overlap), np.eye(4), atol=5e-3)
    assert found.total == pytest.approx(values.sum(), rel=1e-3)


@pytest.mark.parametrize(("share", "rank"), [(0.4, 1), (0.6, 2), (0.9, 3), (1.0, 4)])
def test_the_rank_for_a_share_is_the_fewest_directions_that_hold_it(share, rank):
    axes = np.diag(np.sqrt([0.5, 0.3, 0.15, 0.05]))
    spectrum = Covariances(np.vstack([axes, -axes])).spectrum(np.full(8, 1 / 8))
    assert spectrum.rank_for(share) == rank


@pytest.mark.parametrize(("n", "width"), [(200, 12), (30, 80)], ids=["tall", "wide"])
def test_rows_are_projected_and_directions_summed_as_plain_products_would(n, width):
    rng = np.random.default_rng(0)
    features, coefficients = rng.normal(size=(n, width)) + 3, rng.normal(size=(2, 3))
    covariances = Covariances(features)
    found = covariances.spectrum(rng.dirichlet(np.ones(n)) * (np.arange(n) > 2), rank=4)
    np.testing.assert_allclose(covariances.along(found), (features @ found.directions).T)
    expected = coefficients @ found.directions[:, :3].T
    np.testing.assert_allclose(found.combined(coefficients), expected)
    assert found.width == width


@pytest.mark.parametrize("sharpness", [0.3, 3], ids=["like weights", "unlike weights"])
def test_a_spectrum_started_from_another_holds_the_share_asked_for(sharpness):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(600, 700)) * np.arange(1, 701) ** -0.8).astype(np.float32)
    covariances, weights = Covariances(features), np.exp(sharpness * rng.random(600))
    near = covariances.along(covariances.spectrum(np.ones(600), share=0.95))
    found = covariances.spectrum(weights, share=0.9, near=near)
    covariance, rank = np.cov(features.T, aweights=weights, bias=True), found.rank_for(0.9)
    directions = found.directions[:, :rank]
    np.testing.assert_allclose(directions.T @ directions, np.eye(rank), atol=1e-3)
    held = np.trace(directions.T @ covariance @ directions)
    assert held >= 0.9 * np.trace(covariance)
    assert held >= 0.99 * np.linalg.eigvalsh(covariance)[-rank:].sum()
