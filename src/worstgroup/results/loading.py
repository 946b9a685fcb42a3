"""Open a saved run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.core.types import Classifier, FilePath
from worstgroup.results.multilabel.repair import MultilabelRepair
from worstgroup.results.multilabel.run import INDEX
from worstgroup.results.repair import RepairResult
from worstgroup.results.run import RECORD, RUN, opened


def load(
    path: FilePath,
    *,
    model: Classifier | FilePath | None = None,
    allow_pickle: bool = False,
    check_scores: bool = True,
) -> RepairResult | Any:
    """Open a saved run or, on request, the repair in a pickled wrapper or estimator.

    Parameters
    ----------
    path : path
        The run's folder, or a file of `pickle` or `joblib` from this or an earlier release.
    model : classifier, str or path, optional
        The model that was repaired, if it was a Pipeline or had no linear head. A run does not
        store those, and refuses another. For a run of images or texts, where the network is now, if
        it has moved.
    allow_pickle : bool, default False
        Read a pickle, which can run any code: `path`, or that network's weights.
    check_scores : bool, default True
        Whether to refuse a batch of scores that is unlike those that the repair learnt from.

    Returns
    -------
    RepairResult or MultilabelRepair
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
    result = _read_pickle(path, allow_pickle) if (path := Path(path)).is_file() else _read_run(path)
    options = {"allow_pickle": allow_pickle, "check_scores": check_scores}
    if isinstance(result, MultilabelRepair):
        return result._opened(model, **options)
    return replace(result, base_model=opened(result.base_model, model, **options))


def _read_run(path: Path) -> RepairResult | MultilabelRepair:
    with RUN.reading(path):
        if (path / RECORD).is_file():
            return RepairResult._read(path)
        if (path / INDEX).is_file():
            return MultilabelRepair._read(path)
        raise InputError(f"{path} is not a saved run: it has no {RECORD}. Name a repair's folder.")


def _read_pickle(path: Path, allow_pickle: bool) -> RepairResult:
    if not allow_pickle:
        raise InputError(
            f"{path} is a file, and a run is a folder. If it is a pickled repair that you trust, "
            "pass allow_pickle=True (--allow-pickle): a pickle can run any code."
        )
    from worstgroup.storage.old_pickles import read_pickle  # scikit-learn is slow to import

    result: RepairResult = read_pickle(path)
    return result
