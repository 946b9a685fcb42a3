"""The check that a method keeps its side of the contract."""

import copy
from dataclasses import replace

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.correction import margins
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Job, Method
from worstgroup.methods.registry import make_method, name_of
from worstgroup.methods.selection.choice import Choice, choose
from worstgroup.methods.selection.rules import WorstClass


def check_method(method: str | Method) -> None:
    """Run a method on small made-up problems, and raise if it breaks the contract.

    The method must cope with two classes, with four, and with a handful of rows. It must give a
    finite model, the same one for the same seed, and leave the rows as they were. It may select on
    the rows that it fits on only with margins from a fit that did not see them. If its
    `supervision` is 'classes', attributes must not change its model. It must lift the worst class
    of a plainly biased model; by how much is a question for `worstgroup.compare`.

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

    def run(rows: Rows) -> tuple[Choice, Floats]:
        given = copy.deepcopy(rows)
        job = Job(given, np.random.default_rng(0))
        choice = choose(method, job, WorstClass(), shift_as_fallback=False)
        parts = ("features", "logits", "labels")
        is_intact = all(np.array_equal(getattr(given, n), getattr(rows, n)) for n in parts)
        require(is_intact, "leave the rows as they are. Copy an array before changing it")
        logits = choice.fitted.correction.apply(rows.features, rows.logits)
        require(np.isfinite(logits).all(), "give finite logits")
        return choice, logits

    run(_problem(24, 2))
    for rows in (_problem(400, 2), _problem(600, 4)):
        choice, logits = run(rows)
        search, point = choice.search, choice.selection.chosen
        require(point.source == "method", "propose a candidate that beats a plainly biased model")
        if not np.intersect1d(search.fitting_rows, search.selection_rows).size:
            is_right = margins(logits.T, rows.labels)[search.selection_rows] > 0
            require(abs(is_right.mean() - point.accuracy) < 0.01, "build the model that it scored")
        is_same = np.array_equal(logits, run(rows)[1])
        require(is_same, "give one model for one seed. Draw from job.rng or rows.seed alone")
        if method.supervision == "classes":
            is_same = np.array_equal(logits, run(replace(rows, attributes={}))[1])
            require(is_same, "ignore attributes, or set its supervision to 'any' or 'groups'")
    if method.supervision == "any":
        run(replace(rows, attributes={}))
    # Noise can be learnt by heart, and then looks right on the rows that it was fitted on.
    noise = np.random.default_rng(1).normal(size=(400, 200)).astype(np.float32)
    rows = replace(_problem(400, 2), features=noise, logits=noise[:, :2] / 10)
    require(run(rows)[0].selection.chosen.accuracy < 0.7, "select on rows that it did not fit on")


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
