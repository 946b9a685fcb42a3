import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worstgroup.core.correction import Correction, Head, margins

shapes = given(st.integers(2, 6), st.integers(1, 9), st.integers(0, 1000))


def draw(n_classes, width, seed):
    rng = np.random.default_rng(seed)
    head = Head(rng.normal(size=(n_classes, width)), rng.normal(size=n_classes))
    correction = Correction(rng.normal(size=(n_classes, width)), rng.normal(size=n_classes), 0.7)
    return rng.normal(size=(20, width)), head, correction


@shapes
def test_a_zero_correction_is_the_base_model(n_classes, width, seed):
    features, head, _ = draw(n_classes, width, seed)
    zero = Correction.zero(n_classes, width)
    np.testing.assert_array_equal(zero.apply(features, head(features)), head(features))
    np.testing.assert_array_equal(zero.merge(head)(features), head(features))


@shapes
def test_the_merged_head_gives_the_corrected_logits(n_classes, width, seed):
    features, head, correction = draw(n_classes, width, seed)
    expected = correction.apply(features, features @ head.weight.T + head.bias)
    np.testing.assert_allclose(correction.merge(head)(features), expected, atol=1e-12)


@shapes
def test_an_average_of_corrections_averages_their_logits(n_classes, width, seed):
    features, head, correction = draw(n_classes, width, seed)
    mean = Correction.average([correction, Correction.zero(n_classes, width)], [3, 1])
    logits = head(features)
    expected = 0.75 * correction.apply(features, logits) + 0.25 * logits
    np.testing.assert_allclose(mean.apply(features, logits), expected, atol=1e-12)


@given(st.integers(2, 6), st.integers(0, 1000))
def test_a_margin_is_the_lead_of_the_true_class(n_classes, seed):
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(size=(20, n_classes)), rng.integers(n_classes, size=20)
    expected = [row[y] - np.delete(row, y).max() for row, y in zip(logits, labels, strict=True)]
    np.testing.assert_allclose(margins(logits.T, labels), expected)
