import numpy as np
from sklearn.neighbors import NearestNeighbors

from worstgroup.methods.auto.near_duplicates import near_duplicates
from worstgroup.methods.tuning import TUNING


def test_copies_are_those_that_a_neighbour_search_finds_across_blocks():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1200, 8))
    points[-100:] = points[:100] + rng.normal(size=(100, 8)) * np.geomspace(0.02, 1, 100)[:, None]
    distances, neighbours = NearestNeighbors(n_neighbors=10).fit(points).kneighbors()
    expected = np.flatnonzero(distances[:, 0] < TUNING.duplicate_ratio * distances[:, -1])
    copies, others = near_duplicates(points)
    assert 50 < len(expected) < 1000
    assert copies.tolist() == expected.tolist()
    assert others.tolist() == neighbours[expected, 0].tolist()
