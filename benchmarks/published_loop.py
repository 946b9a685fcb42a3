"""MARLA's published search in plain, efficient NumPy: the yardstick for speed.

It has every cheap advantage: single precision, the smaller Gram matrix, one decomposition for each
γ, features projected once, and validation only every five steps.
"""

import numpy as np

GAMMAS, SHARES = (1, 2, 4, 6, 10, 15, 20), (0.5, 0.6, 0.7, 0.8, 0.9)


def softmax(logits):
    """Classes are on the first axis, where NumPy reduces fastest."""
    chances = np.exp(logits - logits.max(axis=0))
    return chances / chances.sum(axis=0)


def search(rows):
    """The weight of the correction with the best worst-class accuracy on the `val` rows."""
    adapt, val = rows.take(rows.adapt_rows), rows.take(rows.val_rows)
    offset, val_offset = adapt.logits.T.copy(), val.logits.T.copy()
    one_hot = np.eye(rows.n_classes, dtype=np.float32)[:, adapt.labels]
    sizes, best = np.bincount(val.labels), (-1, None)
    for gamma in GAMMAS:
        weights = softmax(gamma * (1 - (softmax(offset) * one_hot).sum(axis=0)))
        scaled = (adapt.features - weights @ adapt.features) * np.sqrt(weights)[:, None]
        is_wide = len(scaled) < scaled.shape[1]
        values, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
        ranks = np.unique(np.searchsorted(np.cumsum(values[::-1]) / values.sum(), SHARES) + 1)
        values, vectors = values[::-1][: ranks[-1]], vectors[:, ::-1][:, : ranks[-1]].copy()
        basis = scaled.T @ vectors / np.sqrt(values) if is_wide else vectors
        all_fitting, all_judged = basis.T @ adapt.features.T, basis.T @ val.features.T
        for rank in ranks:
            fitting, judged = all_fitting[:rank], all_judged[:rank]
            coefficients = np.zeros((rows.n_classes, rank), dtype=np.float32)
            for step in range(1, 1001):
                gradient = (
                    (softmax(offset + coefficients @ fitting) - one_hot) * weights
                ) @ fitting.T
                coefficients = coefficients - 0.01 * gradient / max(np.linalg.norm(gradient), 1)
                if step % 5 == 0:
                    hits = (val_offset + coefficients @ judged).argmax(axis=0) == val.labels
                    score = (np.bincount(val.labels, hits) / sizes).min()
                    if score > best[0]:
                        best = score, coefficients @ basis[:, :rank].T
    return best[1]
