"""Rows that are nearly copies, though no id says so: edits of a text, or frames of a film."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.tuning import TUNING

_NEIGHBOURS = 10


def with_twins_together(space: HeadSpace) -> HeadSpace:
    """Makes one subject of them, so that no fold is scored on the twin of a row that it fitted."""
    from sklearn.neighbors import NearestNeighbors  # slow to import

    rows = space.rows
    if not (space.components.size and 10 * _NEIGHBOURS <= len(rows) <= TUNING.most_twinned_rows):
        return space
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(space.components)
    distances, places = search.kneighbors()
    twins, nth = np.nonzero(distances[:, :1] < TUNING.twin_ratio * distances[:, -1:])
    links = sparse.coo_array((np.ones(len(twins)), (twins, places[twins, nth])), (len(rows),) * 2)
    if rows.subjects is not None:
        _, first, own = np.unique(rows.subjects, return_index=True, return_inverse=True)
        links += sparse.coo_array((np.ones(len(rows)), (rows.all_rows, first[own])), links.shape)
    joined = connected_components(links)[1]
    # Twins in different subjects can chain all the subjects into one, which leaves no folds.
    largest = 1 if rows.subjects is None else np.bincount(rows.subjects).max()
    is_chained = np.bincount(joined).max() > max(len(rows) / 10, largest)
    return space if is_chained else replace(space, rows=replace(rows, subjects=joined))
