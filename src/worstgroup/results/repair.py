"""The repaired model, with what was found about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import (
    ArrayLike,
    ExecutorLike,
    FilePath,
    Floats,
    plain_data,
)
from worstgroup.export.layer import at_threshold
from worstgroup.inputs.stores.store import Dataset
from worstgroup.report.pages import framed, repair_page, require_page_place, write_page
from worstgroup.report.preview.viewer import Shown, as_viewer
from worstgroup.report.repair_summary import summarise_repair
from worstgroup.report.tables import group_changes
from worstgroup.report.units import Units
from worstgroup.results.audit import AuditResult, plot_groups
from worstgroup.results.export import export, merge_into
from worstgroup.results.prediction import apply, decisions, probabilities
from worstgroup.results.run import Run, report_of, write_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        if self.base_model.head is None or not isinstance(self.correction, Correction):
            return None
        return at_threshold(self.correction, self.base_model.spec.threshold).merge(
            self.base_model.head
        )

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
        codes = apply(self, decisions, features, logits, executor)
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
        return apply(self, probabilities, features, logits, executor)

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
        return apply(self, self.risk, features, logits, executor)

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
