"""Open a saved run."""

from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import (
    Classifier,
    FilePath,
)
from worstgroup.results.repair import RepairResult
from worstgroup.results.run import read_run

if TYPE_CHECKING:
    pass


def load(
    path: FilePath,
    *,
    model: Classifier | FilePath | None = None,
    allow_pickle: bool = False,
    check_scores: bool = True,
) -> RepairResult:
    """Open a saved run. No pickle is read.

    Parameters
    ----------
    path : path
        The folder.
    model : classifier, str or path, optional
        The model that was repaired, if it was a Pipeline or had no linear head. A run does not
        store those, and refuses another. For a run of images or texts, where the network is now, if
        it has moved.
    allow_pickle : bool, default False
        Load that network even if its weights are not safetensors.
    check_scores : bool, default True
        Whether to refuse a batch of scores that is unlike those that the repair learnt from.

    Returns
    -------
    RepairResult
        As it was saved.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> result = wg.repair(X, y, method="threshold")
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/run")
    ...     wg.load(f"{folder}/run").method
    'threshold'
    """
    result = RepairResult(**read_run(Path(path)))
    base = replace(result.base_model, allows_pickle=allow_pickle, checks_scores=check_scores)
    if isinstance(model, str | PathLike):
        if base.spec.network is None or not base.spec.network.model:
            raise InputError("This run names no network, so model must be a fitted classifier.")
        moved = replace(base.spec.network, model=fspath(model))
        base = replace(base, spec=replace(base.spec, network=moved))
    elif model is not None:
        from worstgroup.models.estimators import wrap_estimator

        base = replace(base, estimator=wrap_estimator(model, base.spec.own_rule))
        if tuple(np.asarray(getattr(model, "classes_", ())).tolist()) != base.spec.classes:
            raise InputError(
                f"The run is for a model with the classes {listing(base.spec.classes)}. Pass the "
                "model that was repaired."
            )
        base.require_same_model()
    return replace(result, base_model=base)
