"""Rows that are nearly copies, though no id says so: edits of a text, or frames of a film."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from worstgroup.core.types import Floats, Ints
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.tuning import TUNING

_NEIGHBOURS, _BLOCK_ROWS, _ROUNDING = 10, 512, 1e-5


def with_duplicates_together(space: HeadSpace) -> HeadSpace:
    """Makes one subject of them, so that no fold is scored on a copy of a row that it fitted."""
    rows = space.rows
    if not (space.components.size and 10 * _NEIGHBOURS <= len(rows) <= TUNING.most_searched_rows):
        return space
    copies, originals = near_duplicates(space.components)
    links = sparse.coo_array((np.ones(len(copies)), (copies, originals)), (len(rows),) * 2)
    if rows.subjects is not None:
        _, first, own = np.unique(rows.subjects, return_index=True, return_inverse=True)
        links += sparse.coo_array((np.ones(len(rows)), (rows.all_rows, first[own])), links.shape)
    joined = connected_components(links)[1]
    # Copies in different subjects can chain all the subjects into one, which leaves no folds.
    largest = 1 if rows.subjects is None else np.bincount(rows.subjects).max()
    is_chained = np.bincount(joined).max() > max(len(rows) / 10, largest)
    return space if is_chained else replace(space, rows=replace(rows, subjects=joined))


def near_duplicates(points: Floats) -> tuple[Ints, Ints]:
    """The rows whose nearest row is much nearer than their tenth, and those nearest rows.

    Importing scikit-learn's search would take longer than a whole repair.
    """
    halves, nearest, is_copy = np.vecdot(points, points) / 2, [], []
    for start in range(0, len(points), _BLOCK_ROWS):
        own = slice(start, start + _BLOCK_ROWS)
        apart = points[own] @ points.T
        np.subtract(halves, apart, out=apart)
        np.fill_diagonal(apart[:, start:], np.inf)
        nearest.append(apart.argmin(axis=1))
        apart.partition(_NEIGHBOURS - 1, axis=1)
        squares = apart[:, :_NEIGHBOURS] + halves[own, None]
        # Among many copies of one row, rounding alone would tell the nearest from the tenth.
        squares *= squares > _ROUNDING * halves[own, None]
        is_copy.append(squares.min(axis=1) < TUNING.duplicate_ratio**2 * squares[:, -1])
    copies = np.flatnonzero(np.concatenate(is_copy))
    return copies, np.concatenate(nearest)[copies]
