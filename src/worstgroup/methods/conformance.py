"""The check that a method keeps its side of the contract."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.columns import Column
from worstgroup.core.correction import margins
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import Job, Method, Search
from worstgroup.methods.registry import make_method, name_of


def check_method(method: str | Method) -> None:
    """Run a method on small made-up problems, and raise if it breaks the contract.

    The method must cope with two classes, with four, and with a handful of rows. It must give a
    finite model, the same one for the same seed, and leave the rows as they were. It may select on
    the rows that it fits on only with margins from a fit that did not see them. If its
    `supervision` is 'classes', attributes must not change its model. How much it helps is not
    checked: use `worstgroup.compare` for that.

    Parameters
    ----------
    method : Method or str
        An object, or a built-in method's name.

    Returns
    -------
    None
        If all is well.

    Raises
    ------
    AssertionError
        With the rule that was broken. Errors of the method itself pass through.

    Examples
    --------
    >>> from worstgroup.methods import FromWeights
    >>> check_method(FromWeights(lambda held: 1.5 - held.true_class_probability))
    """
    method = make_method(method)

    def require(holds: object, rule: str) -> None:
        if not holds:
            raise AssertionError(f"{name_of(method)} breaks the contract: it must {rule}.")

    def best(rows: Rows) -> _Best | None:
        given = copy.deepcopy(rows)
        search = method.search(Job(given, np.random.default_rng(0)))
        classes = rows.take(search.selection_rows).class_groups
        entries = [(b, j) for b in search.candidates for j in range(len(b.margins))]
        if not entries:
            return None
        is_aligned = all(b.margins.shape[1] == len(search.selection_rows) for b, _ in entries)
        require(is_aligned, "give one margin for each of its selection rows")
        batch, j = max(
            entries, key=lambda e: float(group_scores.worst(e[0].margins[e[1]], classes))
        )
        logits = batch.build(j).correction.apply(rows.features, rows.logits)
        require(np.isfinite(logits).all(), "give finite logits")
        parts = ("features", "logits", "labels")
        is_intact = all(np.array_equal(getattr(given, n), getattr(rows, n)) for n in parts)
        require(is_intact, "leave the rows as they are. Copy an array before changing it")
        return _Best(search, batch.margins[j] > 0, logits)

    def gives(rows: Rows, logits: Floats) -> bool:
        return (found := best(rows)) is not None and np.array_equal(found.logits, logits)

    best(_problem(24, 2))
    for rows in (_problem(600, 4), _problem(400, 2)):
        require(found := best(rows), "propose a candidate for a plainly biased model")
        assert found is not None
        search, is_right, logits = found
        if not np.intersect1d(search.fitting_rows, search.selection_rows).size:
            built = margins(logits.T, rows.labels)[search.selection_rows] > 0
            require(np.mean(built != is_right) < 0.01, "build the model that it scored")
        require(
            gives(rows, logits),
            ("give one model for one seed. Use default_rng(rows.seed), or job.rng"),
        )
        if method.supervision == "classes":
            is_same = gives(replace(rows, attributes={}), logits)
            require(is_same, "ignore attributes, or set its supervision to 'any' or 'groups'")
    if method.supervision == "any":
        best(replace(rows, attributes={}))
    # Noise can be learnt by heart, and then looks right on the rows that it was fitted on.
    noise = np.random.default_rng(1).normal(size=(len(rows), 200)).astype(np.float32)
    found = best(replace(rows, features=noise, logits=noise[:, :2] / 10))
    require(not found or found.is_right.mean() < 0.7, "select on rows that it did not fit on")


class _Best(NamedTuple):
    """The candidate with the highest worst class: as it was scored, and as it was built."""

    search: Search
    is_right: Mask
    logits: Floats


def _problem(size: int, n_classes: int) -> Rows:
    """The place matches the class in most rows. The model leans on it, and to the first class."""
    rng = np.random.default_rng(0)
    labels = np.arange(size) % n_classes
    place = np.where(rng.random(size) < 0.7, labels, rng.integers(n_classes, size=size))
    hot = np.hstack([np.eye(n_classes)[labels], np.eye(n_classes)[place]])
    features = rng.normal(2 * hot, 0.6).astype(np.float32)
    logits = features[:, :n_classes] + 1.3 * features[:, n_classes:]
    logits[:, 0] += 1
    classes, is_adapt = tuple(range(n_classes)), np.arange(size) < size // 2
    return Rows(labels, classes, features, logits, is_adapt, {"place": Column(classes, place)})
