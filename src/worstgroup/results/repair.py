"""The repaired model, with what was found about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import InputError
from worstgroup.core.options import Whole, check_option
from worstgroup.core.types import ArrayLike, ExecutorLike, FilePath, Floats, plain_data
from worstgroup.export.layer import at_threshold
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.table import Source
from worstgroup.models.new_rows import given_output
from worstgroup.report.figures import Chart
from worstgroup.report.metrics import Metrics, audit_metrics, change_metrics
from worstgroup.report.preview.galleries import RowPreviewer, ShowOptions, as_previewer
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table, group_changes
from worstgroup.results.audit import groups_chart
from worstgroup.results.base import ResultWithRows
from worstgroup.results.explanation import explain
from worstgroup.results.export import export, merge_into
from worstgroup.results.prediction import apply, decisions, probabilities, reviews_of, risks_of
from worstgroup.results.repair_report import repair_tables
from worstgroup.results.repair_review import review_metrics
from worstgroup.results.repair_summary import summarise_repair
from worstgroup.results.run import Run, report_of, write_run


@dataclass(frozen=True, repr=False, eq=False)
class RepairResult(ResultWithRows, Run):
    """A repaired model and its verdict.

    `to_frame` lists what happened to each group on the test rows, the worst before the repair
    first: group, size, before, after, change, and the change's interval, low and high. `plot` draws
    the worst 30 groups before and after.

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
        `interval`, as does `ratio` under the goal 'selection_rate'.
    review : Review or None
        Under `max_review_rate`: the repair with its reviewers (`after`), the original model with
        its least sure rows reviewed (`baseline`), the `change` between them, which the verdict is
        on, and the `budget`. The audits above are of the models without reviewers.
    suspected : tuple
        Groups that the method inferred, each with `name`, `size`, `before` and `after`. They are no
        part of the verdict.
    selection : Selection
        The `rule`, the `chosen` candidate and the `frontier`, on the selection rows. `unmet` tells
        of a limit that could not be met, and is otherwise None. `point` takes another candidate.
    moves : tuple
        For each attribute group of test rows: how many `gained` a decision and how many `lost` it,
        with `gained_rightly` and `lost_rightly`.
    proxies : tuple
        Each `column` that the correction leans on, and that closely tracks an `attribute`.
    provenance : Provenance or None
        The date, version, seed, data and base model. It is None for a run of an earlier release.
    risk_metrics : tuple
        As an audit's `score_metrics`, for `predict_risk` on the test rows.
    seen, rows : dict
        For each stage, the attributes and the row numbers that it saw.
    details : Details
        MARLA's spectrum, or SSA's thresholds.
    heaviest_rows : tuple
        The base model's most confident mistakes, which may be label errors.
    spread_attributes : dict of polars.DataFrame
        The guesses for missing attributes. A saved run does not keep them.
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
    >>> result.predict(X).shape, result.predict_proba(X).shape
    ((2000,), (2000, 2))
    """

    @property
    def head(self) -> Head | None:
        """The base model's last layer with the repair merged in, if both are linear and known.

        Like every export, it is read at the threshold that the repair was given.
        """
        head, correction = self.base_model.head, self.correction
        if head is None or not isinstance(correction, Correction) or self.uses_extra_features:
            return None
        return at_threshold(correction, self.base_model.spec.threshold).merge(head)

    def point(self, number: int) -> "FrontierPoint":
        """Another point of the trade-off, by its place in `selection.frontier`.

        Repeat the call of `repair` with this as its `method`. Nothing is fitted, and the point is
        judged on the test rows. Choose it by the frontier's own figures: the best of several test
        results is optimistic.
        """
        if self.review_rule is not None:
            raise InputError(
                "A repair with max_review_rate keeps no frontier, since each point would need its "
                "own rows to review. Repair again, with the limit on cost that you want."
            )
        if not (count := len(self.frontier_models)):
            raise InputError(
                "This run keeps no points of a frontier: it is of an earlier release, its "
                "correction is too large, or no candidate met its limits. Repair again, with the "
                "limit on cost that you want."
            )
        if (number := check_option("point", number, Whole)) >= count:
            raise InputError(f"The frontier has the points 0 to {count - 1}. Name one of those.")
        return FrontierPoint(self, number)

    def predict(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        extra_features: ArrayLike | Dataset | None = None,
        executor: ExecutorLike | None = None,
    ) -> NDArray[Any]:
        """The repaired model's labels, as the user wrote them. They need no attribute.

        Parameters
        ----------
        features : array-like, frame or store
            Rows of the kind that the repair was given. If `embed` made those with a named model,
            also raw texts, images or their paths, or a frame with the columns that it read.
        logits : array-like, str or list of str, optional
            The base model's scores, if the repair was given them, or their columns. By default,
            the columns that the repair read them from.
        predictions : array-like or str, optional
            Likewise its answers, if the repair was given those. A row with no answer gets None,
            unless the repair has learnt to decide such rows.
        extra_features : array-like, store or str, optional
            Likewise the second embedding, if the repair `uses_extra_features`.
        executor : Executor, Dask client or str, optional
            Where passes over the rows run. Text is the address of a Dask scheduler. By default,
            local threads.
        """
        codes = apply(
            self, decisions, features, self._output(logits, predictions), extra_features, executor
        )
        values = (*self.classes, None) if (codes < 0).any() else self.classes
        is_mixed = len(set(map(type, values))) > 1
        return np.asarray(np.array(values, dtype=object if is_mixed else None)[codes])

    def predict_proba(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        extra_features: ArrayLike | Dataset | None = None,
        executor: ExecutorLike | None = None,
    ) -> Floats:
        """The repaired model's probabilities, with a column for each of `classes`.

        The largest decides, whatever `threshold` the base model has. They reflect the repair's
        reweighting: for frequencies, see `predict_risk`. The arguments are those of `predict`.
        """
        return apply(
            self,
            probabilities,
            features,
            self._output(logits, predictions),
            extra_features,
            executor,
        )

    def predict_risk(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        extra_features: ArrayLike | Dataset | None = None,
        executor: ExecutorLike | None = None,
    ) -> Floats:
        """Each row's probability of the positive class, recalibrated on held-out rows.

        Show these to people, and decide by `predict`: no threshold on them gives its decisions.
        They are for two classes, and the arguments are those of `predict`.
        """
        return apply(
            self,
            risks_of(self),
            features,
            self._output(logits, predictions),
            extra_features,
            executor,
        )

    def needs_review(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        extra_features: ArrayLike | Dataset | None = None,
        executor: ExecutorLike | None = None,
    ) -> NDArray[np.bool_]:
        """Whether to send each row to a person, under a goal with `max_review_rate`.

        It depends on the row alone, and needs no attribute. The arguments are those of `predict`.
        """
        output = self._output(logits, predictions)
        return apply(self, reviews_of(self), features, output, extra_features, executor)

    def explain(
        self,
        features: ArrayLike | Source,
        logits: ArrayLike | None = None,
        *,
        row: int = 0,
        predictions: ArrayLike | None = None,
        extra_features: ArrayLike | Source | None = None,
    ) -> pl.DataFrame:
        """The columns that moved the decision of one `row`, with the largest first.

        Each `contribution` is in log odds, for the `decision` and against the class that it was
        given `instead_of`. They add up to the repaired margin exactly. The first is the base
        model's own margin, which is not broken down. A column's is measured from the average
        held-out row. The other arguments are those of `predict`.
        """
        return explain(self, features, self._output(logits, predictions), extra_features, row)

    def merge_into(self, model: object, *, allow_worse: bool = False) -> Any:
        """A copy of a model with the repair in its last layer.

        Parameters
        ----------
        model : torch module, transformers model or scikit-learn classifier
            The model that was repaired. It is not changed.
        allow_worse : bool, default False
            Merge even a repair that its own report advises against.

        Returns
        -------
        model
            Of the same kind, to be read at the `threshold` that the repair was given. A
            scikit-learn model then comes in a `FixedThresholdClassifier`, so that `predict` does
            that. One with no linear layer comes back in a wrapper, with a warning.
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
        risk: bool = False,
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
            Export even a repair that its own report advises against.
        risk : bool, default False
            For 'sql' and 'onnx': also give `risk`, as `predict_risk` does.
        overwrite : bool, default False
            Replace what is there, even if it differs from this export.
        """
        allowed = {"allow_pickle": allow_pickle, "allow_worse": allow_worse}
        export(self, path, to, model, **allowed, risk=risk, overwrite=overwrite)

    def save(
        self, path: FilePath, *, overwrite: bool = False, **showing: Unpack[ShowOptions]
    ) -> None:
        """Write a run folder with its report, for `load` to open.

        It takes the options of `save_report`. Without `show`, the run holds none of your `ids`.
        To replace anything but the same repair, `overwrite`.
        """
        write_run(self, Path(path), as_previewer(**showing), overwrite=overwrite)

    def to_frame(self) -> pl.DataFrame:
        old, new = self.before, self.after
        groups = group_changes(old, new, self.change) if old and new and self.change else []
        lines = [
            (
                before.name,
                before.size,
                before.value,
                after.value,
                change.difference,
                *change.interval,
            )
            for before, after, change in groups
            if change is not None
        ]
        figures = dict.fromkeys(("before", "after", "change", "low", "high"), float)
        return pl.DataFrame(lines, {"group": str, "size": int} | figures, orient="row")

    def summary(self) -> Summary:
        return summarise_repair(self)

    def tables(self) -> list[Table]:
        return list(repair_tables(self).values())

    def _output(self, logits: Any, predictions: Any) -> Any:
        return given_output(self.base_model.spec, logits, predictions)

    def _findings(self) -> object:
        found = plain_data(self._record())
        del found["provenance"], found["profiles"]  # the same rows give the same findings, any day
        for group in found["suspected"]:
            del group["rows"]  # hundreds of numbers, which only the report needs
        return found

    def _metrics(self) -> Metrics:
        for name in ("before", "after", "threshold_shift"):
            yield name, (audit := getattr(self, name)) and audit_metrics(audit)
        if self.change is not None:
            yield "change", change_metrics(self.change, self.selection.goal.metric)
        if self.review is not None:
            yield "review", review_metrics(self.review, self.selection.goal.metric)

    def _chart(self) -> Chart:
        if self.before is None or self.after is None:
            raise InputError("There were no test rows, so there is nothing to plot. Mark some.")
        return groups_chart({"Before": self.before, "After": self.after})

    def _page(self, previewer: RowPreviewer | None = None) -> str:
        return report_of(self, previewer)


@dataclass(frozen=True)
class FrontierPoint:
    """A point of a result's frontier, which `repair` takes as its method."""

    result: RepairResult
    number: int
