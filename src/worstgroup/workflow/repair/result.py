"""The repaired model, with what was found about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Correction, Head, Prototypes
from worstgroup.core.errors import InputError, listing, require_choice, warn
from worstgroup.core.types import (
    ArrayLike,
    Classifier,
    ExecutorLike,
    FilePath,
    Floats,
    Ints,
    plain_data,
)
from worstgroup.data.executors import executor_for
from worstgroup.data.stores.store import Dataset
from worstgroup.data.validation.inputs import as_frame, count_rows, require_aligned
from worstgroup.export.layer import at_threshold
from worstgroup.models.base import BaseSpec, as_inputs, require_same_width, unpacked
from worstgroup.models.scores import are_probabilities
from worstgroup.report.pages import framed, repair_page, require_page_place, write_page
from worstgroup.report.repair_summary import summarise_repair
from worstgroup.report.tables import group_changes
from worstgroup.report.units import Units
from worstgroup.workflow.audit import AuditResult, plot_groups
from worstgroup.workflow.embed.raw import as_repaired_features
from worstgroup.workflow.export import export, merge_into
from worstgroup.workflow.run import Run, read_run, report_of, write_run
from worstgroup.workflow.show.viewer import Shown, as_viewer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_FOR_A_RATE = 200


@dataclass(frozen=True, repr=False, eq=False)
class RepairResult(Run):
    """A repaired model and its verdict.

    Attributes
    ----------
    verdict : Verdict
        'improved', 'inconclusive', 'worse' or 'not assessed'.
    method, knowledge, judged_on : str
        What ran, how much of the attributes it could see, and what the verdict covers.
    before, after, threshold_shift : AuditResult or None
        Audits of the test rows, or None without any.
    same_alerts : AuditResult or None
        For a correction of two classes: the base model at the one threshold that gives as many
        alerts on the test rows.
    without_limit : AuditResult or None
        What lifting the limit on cost would give, if that is another model.
    change : Comparison or None
        Its `worst_group`, `accuracy`, `groups` and `losers` each have a `difference` and an
        `interval`.
    suspected : tuple
        Groups that the method inferred, each with `name`, `size`, `before` and `after`. They are no
        part of the verdict.
    selection : Selection
        The `rule`, the `chosen` candidate and the `frontier`, on the selection rows. `unmet` tells
        of a limit that could not be met, and is otherwise None.
    risk_metrics : tuple
        As an audit's `score_metrics`, for `predict_risk` on the test rows.
    seen, rows : dict
        For each stage, the attributes and the row numbers that it saw.
    details : Details
        MARLA's spectrum, or SSA's thresholds.
    heaviest_rows : tuple
        The base model's most confident mistakes, which may be label errors.
    spread_attributes : dict of polars.DataFrame
        The guesses for blank attributes. A saved run does not keep them.
    notes, warnings : tuple of str
        What was assumed, and what looks wrong.
    correction : Correction
        The change to the base model's logits. DPE has prototypes in its place.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> result = wg.repair(X, y, method="threshold")
    >>> result.after.worst_group_accuracy > result.before.worst_group_accuracy
    True
    """

    before: AuditResult | None
    after: AuditResult | None
    threshold_shift: AuditResult | None
    same_alerts: AuditResult | None = field(default=None, kw_only=True)
    without_limit: AuditResult | None = field(default=None, kw_only=True)

    @property
    def head(self) -> Head | None:
        """The base model's last layer with the repair merged in, if both are linear and known.

        Like every export, it is read at the threshold that the repair was given.
        """
        if self._base.head is None or not isinstance(self.correction, Correction):
            return None
        return at_threshold(self.correction, self._base.spec.threshold).merge(self._base.head)

    def predict(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        executor: ExecutorLike | None = None,
    ) -> NDArray[Any]:
        """The repaired model's labels. They need no attribute.

        Parameters
        ----------
        features : array-like, frame or store
            Rows of the kind that the repair was given. If `embed` made those with a named model,
            also raw texts, images or their paths, or a frame with the columns that it read.
        logits : array-like, str or list of str, optional
            The base model's scores, if the repair was given them, or their columns. By default,
            the columns that the repair read them from.
        executor : Executor, Dask client or str, optional
            Where passes over the rows run. Text is the address of a Dask scheduler. By default,
            local threads.

        Returns
        -------
        ndarray of shape (n,)
            The labels, as the user wrote them.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> result.predict(X).shape
        (2000,)
        """
        codes = self._apply(_decisions, features, logits, executor)
        is_mixed = len({type(value) for value in self.classes}) > 1
        return np.asarray(np.array(self.classes, dtype=object if is_mixed else None)[codes])

    def predict_proba(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        executor: ExecutorLike | None = None,
    ) -> Floats:
        """The repaired model's probabilities.

        The largest decides, whatever `threshold` the base model has. They reflect the repair's
        reweighting: for frequencies, see `predict_risk`.

        Parameters
        ----------
        features : array-like, frame or store
            Rows of the kind that the repair was given. If `embed` made those with a named model,
            also raw texts, images or their paths, or a frame with the columns that it read.
        logits : array-like, str or list of str, optional
            The base model's scores, if the repair was given them, or their columns. By default,
            the columns that the repair read them from.
        executor : Executor, Dask client or str, optional
            Where passes over the rows run. Text is the address of a Dask scheduler. By default,
            local threads.

        Returns
        -------
        ndarray of shape (n, n_classes)
            One column for each of `classes`.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> result.predict_proba(X).shape
        (2000, 2)
        """
        return self._apply(_probabilities, features, logits, executor)

    def predict_risk(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        executor: ExecutorLike | None = None,
    ) -> Floats:
        """The chance of the positive class, recalibrated on held-out rows. For two classes.

        Show these to people, and decide by `predict`: no threshold on them gives its decisions.

        Parameters
        ----------
        features, logits, executor
            As in `predict`.

        Returns
        -------
        ndarray of shape (n,)
            Each row's risk.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> bool(abs(result.predict_risk(X).mean() - y.mean()) < 0.05)
        True
        """
        if self.risk is None:
            raise InputError(
                "Risks are for two classes. With more, use predict_proba."
                if len(self.classes) > 2
                else "This run was saved without recalibrated risks. Repair again to get them."
            )
        return self._apply(self.risk, features, logits, executor)

    def merge_into(self, model: object, *, allow_worse: bool = False) -> Any:
        """A copy of a model with the repair in its last layer.

        Parameters
        ----------
        model : torch module, transformers model or scikit-learn classifier
            The model that was repaired. It is not changed.
        allow_worse : bool, default False
            Merge even a repair whose verdict is 'worse'.

        Returns
        -------
        model
            Of the same kind, to be read at the `threshold` that the repair was given. A
            scikit-learn model then comes in a `FixedThresholdClassifier`, so that `predict` does
            that. One with no linear layer comes back in a wrapper, with a warning.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.linear_model import LogisticRegression
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> model = LogisticRegression().fit(X[:500], y[:500])
        >>> result = wg.repair(X[500:], y[500:], model=model, method="threshold")
        >>> bool((result.merge_into(model).predict(X) == result.predict(X)).all())
        True
        """
        return merge_into(self, model, allow_worse=allow_worse)

    def export(
        self,
        path: FilePath,
        to: str,
        model: object = None,
        *,
        allow_pickle: bool = False,
        allow_worse: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write the repaired model for serving.

        Parameters
        ----------
        path : path
            The file, or for transformers the folder.
        to : {'transformers', 'sklearn', 'onnx', 'sql', 'head'}
            The format. For a table, 'onnx' and 'sql' go from its columns and the base score to the
            class. Otherwise 'onnx' holds the last layer alone, as 'head' does.
        model : optional
            The model that was repaired: for 'transformers' a model, its folder or its name, and for
            'sklearn' a fitted classifier. By default, the one that `embed` was given by name.
        allow_pickle : bool, default False
            Load weights that are not safetensors, which can run code.
        allow_worse : bool, default False
            Export even a repair whose verdict is 'worse'.
        overwrite : bool, default False
            Replace what is there, even if it differs from this export.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     result.export(f"{folder}/head.safetensors", to="head")
        """
        export(
            self,
            path,
            to,
            model,
            allow_pickle=allow_pickle,
            allow_worse=allow_worse,
            overwrite=overwrite,
        )

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data.

        Returns
        -------
        dict
            What `json.dumps` accepts. It holds no model.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> result.to_dict()["method"]
        'threshold'
        """
        found = plain_data(self._record())
        for group in found["suspected"]:
            del group["rows"]  # hundreds of numbers, which only the report needs
        return found

    def save(
        self,
        path: FilePath,
        *,
        show: Shown | None = None,
        text: str | None = None,
        image: str | None = None,
        words: FilePath | None = None,
        word_list: Sequence[str] | FilePath | None = None,
        allow_pickle: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write a run folder with its report, for `load` to open.

        Parameters
        ----------
        path : path
            The folder.
        show, text, image, words, word_list, allow_pickle
            As in `save_report`. Without `show`, the run holds none of your `ids`.
        overwrite : bool, default False
            Replace what is there, even if it is another repair.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/run")
        """
        viewer = as_viewer(show, text, image, words, word_list, allow_pickle)
        write_run(self, Path(path), viewer, overwrite=overwrite)

    def save_report(
        self,
        path: FilePath,
        *,
        show: Shown | None = None,
        text: str | None = None,
        image: str | None = None,
        words: FilePath | None = None,
        word_list: Sequence[str] | FilePath | None = None,
        allow_pickle: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write the report alone, as one self-contained HTML page.

        Parameters
        ----------
        path : path
            The file.
        show : store, frame or path, optional
            The rows that `repair` was given, in the same order. The page then holds some pictures,
            texts or cells of each suspected group. By default it holds none.
        text, image : str, optional
            The column of `show` that holds texts or image paths. A store from `embed` knows.
        words : str or path, optional
            An image-text model, such as SigLIP or CLIP, to rank words for images.
        word_list : list of str or path, optional
            The words that it ranks, or a file with one a line. Default: a general list.
        allow_pickle : bool, default False
            Load that model even if its weights are not safetensors.
        overwrite : bool, default False
            Replace even what is no earlier report.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     result.save_report(f"{folder}/repair.html")
        """
        require_page_place(Path(path), overwrite=overwrite)
        viewer = as_viewer(show, text, image, words, word_list, allow_pickle)
        write_page(report_of(self, viewer), path, overwrite=overwrite)

    def to_frame(self) -> pl.DataFrame:
        """What happened to each group on the test rows, the worst before the repair first.

        Returns
        -------
        polars.DataFrame
            With the columns group, size, before, after, change, and the change's interval, low and
            high. It is empty if there were no test rows.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> result.to_frame()["group"].to_list()
        ['class 1', 'class 0']
        """
        units = Units(self.selection.goal)
        lines = [
            (
                old.name, old.size, units.value(old.accuracy), units.value(new.accuracy),
                units.difference(change.difference),
                *sorted(map(units.difference, change.interval)),
            )
            for old, new, change in group_changes(self.before, self.after, self.change)
            if change is not None
        ]  # fmt: skip
        figures = dict.fromkeys(("before", "after", "change", "low", "high"), float)
        return pl.DataFrame(lines, {"group": str, "size": int} | figures, orient="row")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the lowest 30 groups before and after, with intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The chart.

        Examples
        --------
        >>> import worstgroup as wg
        >>> from sklearn.datasets import make_classification
        >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
        >>> result = wg.repair(X, y, method="threshold")
        >>> result.plot().get_legend_handles_labels()[1]
        ['Before', 'After']
        """
        if self.before is None or self.after is None:
            raise InputError("There were no test rows, so there is nothing to plot. Mark some.")
        return plot_groups({"Before": self.before, "After": self.after}, ax)

    def _repr_html_(self) -> str:
        return framed(repair_page(self))

    def __repr__(self) -> str:
        return f"<RepairResult: {summarise_repair(self).brief}>"

    def _apply(
        self, finish: Callable[[Floats, Floats], Any], features: Any, logits: Any, executor: Any
    ) -> NDArray[Any]:
        features, logits = _read_as_fitted(self._base.spec, features, logits)
        features = as_repaired_features(self._base, features)
        if getattr(features, "ndim", 2) == 1 and not self._base.spec.needs_estimator:
            raise InputError("features must be rows × columns. For one row, pass row[None].")
        rows = np.arange(count_rows(features, "features"))
        if not len(rows):
            return np.asarray(finish(*np.zeros((2, 1, len(self.classes))))[:0])
        require_aligned(features=features, logits=logits)
        spec, frame = self._base.spec, as_frame(logits)
        if (
            frame is not None
            and spec.score_columns
            and set(spec.score_columns) <= set(frame.columns)
        ):
            logits = frame.select(list(spec.score_columns)).to_native()
        inputs = as_inputs(features, logits)
        self._base.require_same_model(inputs.scores)
        is_unchecked = spec.score_kind == "logits" and spec.score_range is None
        if (
            is_unchecked
            and len(rows) >= 10
            and inputs.scores is not None
            and are_probabilities(inputs.scores)
        ):
            warn("These scores look like probabilities, but the repair takes logits.")
        on_block = partial(_corrected, self.correction, finish)
        with executor_for(executor) as pool:
            blocks = self._base.map_blocks(on_block, inputs, rows, executor=pool)
            found, decisions = zip(*blocks, strict=True)
        self._check_budget(np.sum(decisions, axis=0))
        return np.concatenate(found)

    def _check_budget(self, counts: Ints) -> None:
        """Only a warning, since the rows may rightly be the riskiest ones."""
        budget, total = self.selection.goal.max_alert_rate, counts.sum()
        if budget is None or self.risk is None or total < _ROWS_FOR_A_RATE:
            return
        if (rate := counts[self.risk.positive] / total) > 2 * budget + 5 / total:
            warn(
                f"{rate:.0%} of these rows are alerts, on a budget of {100 * budget:.3g}%. Check "
                "that their scores are from the model that was repaired."
            )


def _read_as_fitted(spec: BaseSpec, features: Any, logits: Any) -> tuple[Any, Any]:
    """A store or a frame gives the features and the scores by the names that the run knows."""
    rows = features.rows if isinstance(features, Dataset) else features
    if (frame := as_frame(rows)) is not None:
        present = list(map(str, frame.columns))
        names = [logits] if isinstance(logits, str) else logits
        if logits is None and set(spec.score_columns or ()) <= set(present):
            names = list(spec.score_columns or ())
        if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
            for name in names:
                require_choice("column", name, present)
            logits = frame.select(names).to_native()
    if isinstance(features, Dataset):
        features = rows if features.features is None else features.features
    if spec.vector_column is not None or not (spec.needs_estimator or spec.encoder or spec.columns):
        features = unpacked(features, spec.vector_column)[0]
    return features, logits


def _corrected(
    correction: Correction | Prototypes,
    finish: Callable[[Floats, Floats], Any],
    features: Floats,
    logits: Floats,
    _: Ints,
) -> Any:
    require_same_width(features, correction.width)
    repaired = correction.apply(features, logits)
    return finish(logits, repaired), np.bincount(repaired.argmax(axis=1), minlength=logits.shape[1])


def _decisions(_: Floats, repaired: Floats) -> Any:
    return repaired.argmax(axis=1)


def _probabilities(_: Floats, repaired: Floats) -> Any:
    return special.softmax(repaired, axis=1)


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
    base = replace(result._base, allows_pickle=allow_pickle, checks_scores=check_scores)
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
    return replace(result, _base=base)
