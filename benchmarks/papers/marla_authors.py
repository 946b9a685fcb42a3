"""MARLA as its authors' code runs it, written from a description of that code.

It differs from the paper's equations. The basis comes from the rows that the base model trained on,
and the coefficients from the held-out fifth. The grid is γ of 5 to 20 and ranks of 1 to 20, and
each step of gradient descent is a candidate. An earlier release of it also balanced the classes.
"""

from itertools import product

import numpy as np
from scipy import special
from sklearn.utils.extmath import randomized_svd

GAMMAS, RANKS = (5, 10, 15, 20), (1, 5, 10, 20)
STEPS, RATE, EVERY = 1000, 0.01, 5
FEWEST = 30  # rows, for a group to count


def weights_of(case, gamma, is_balanced):
    errors = 1 - special.softmax(case.logits, axis=1)[np.arange(len(case.labels)), case.labels]
    return special.softmax(
        gamma * errors - is_balanced * np.log(np.bincount(case.labels))[case.labels]
    )


def candidates(spanning, fitting, is_balanced=False, gammas=GAMMAS):
    """For two classes: what each candidate adds to the margin for each feature, as its rows."""
    found, signs = [], 2 * fitting.labels - 1
    for gamma in gammas:
        weights = weights_of(spanning, gamma, is_balanced).astype(np.float32)
        scaled = (spanning.features - weights @ spanning.features) * np.sqrt(weights)[:, None]
        basis = randomized_svd(scaled, RANKS[-1], random_state=0)[2]
        columns, weights = fitting.features @ basis.T, weights_of(fitting, gamma, is_balanced)
        is_used = np.arange(RANKS[-1]) < np.array(RANKS)[:, None]
        slopes, base = np.zeros(is_used.shape), np.diff(fitting.logits)[:, 0]
        for step in range(1, STEPS + 1):
            pulls = weights * signs * special.expit(-signs * (base + slopes @ columns.T))
            # The two classes' coefficients move apart, each along a gradient clipped to norm 1.
            moves = is_used * (pulls @ columns)
            norms = np.sqrt(2) * np.linalg.norm(moves, axis=1, keepdims=True)
            slopes = slopes + 2 * RATE * moves / np.maximum(norms, 1)
            found += [slopes @ basis] * (step % EVERY == 0)
    return np.concatenate(found).astype(np.float32)


def margins(case, slopes):
    return np.diff(case.logits)[:, 0].astype(np.float32) + slopes @ case.features.T


def worst(case, slopes, *, by_class=True, by_attribute=True):
    """Each candidate's accuracy in its worst group."""
    hits = (margins(case, slopes) > 0) == case.labels
    sides = [case.labels] * by_class + [
        c.cast(str).fill_null("").to_numpy().astype(str) for c in case.attributes
    ] * by_attribute
    cells = product(*map(np.unique, sides))
    masks = (np.all([s == v for s, v in zip(sides, cell, strict=True)], axis=0) for cell in cells)
    return np.min([hits[:, mask].mean(axis=1) for mask in masks if mask.sum() >= FEWEST], axis=0)


def parts(case, *names):
    return [case.take(np.flatnonzero(case.split == name)) for name in names]
