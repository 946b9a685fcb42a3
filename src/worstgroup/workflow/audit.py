"""`audit`: how a model's accuracy differs between groups."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy import special

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import Floats, Ints
from worstgroup.data.attributes import Bins, as_attributes, named_columns, require_bins_used
from worstgroup.data.inputs import (
    as_array,
    as_labels,
    loose_key,
    match_classes,
    require_aligned,
    take_rows,
)
from worstgroup.data.scores import (
    ScoreKind,
    as_scores,
    class_order_warning,
    detect_kind,
    model_classes,
    stated_classes,
    to_logits,
)
from worstgroup.data.splits import read_split
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.report.gate import Gate, decide
from worstgroup.report.pages import audit_page
from worstgroup.report.render import framed
from worstgroup.report.summary import summarise_audit
from worstgroup.workflow.audit_rows import audit_rows
from worstgroup.workflow.pages import write_page


@dataclass(frozen=True, repr=False)
class AuditResult(AuditRecord):
    """One model's accuracy by group. docs/api.md lists the fields."""

    @classmethod
    def of(cls, record: AuditRecord) -> Self:
        return cls(**vars(record))

    def gate(self, minimum: float) -> Gate:
        """Whether every group is shown to reach an accuracy: pass, fail or too little evidence.

        >>> str(audit([0, 1], [0, 1]).gate(0.8).outcome)
        'too little evidence'
        >>> bool(audit([0, 1] * 50, [0, 1] * 50).gate(0.8))
        True
        """
        return decide(self, minimum)

    def save_report(self, path: str | PathLike[str], *, gate: Gate | None = None) -> None:
        """Write one self-contained HTML page, headed by the outcome of `gate` if given."""
        write_page(audit_page(self, gate), path)

    def _repr_html_(self) -> str:
        return framed(audit_page(self))

    def __repr__(self) -> str:
        return f"<AuditResult: {summarise_audit(self).headline}>"


def audit(
    labels: Any,
    predictions: Any,
    attributes: Any = None,
    *,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    split: Any = None,
    classes: Any = None,
    score_kind: ScoreKind | None = None,
) -> AuditResult:
    """Measure a model's accuracy on each group, with intervals.

    Parameters
    ----------
    labels : the true class of each of n rows.
    predictions : n predicted labels, or scores: n × C, or n for the second of two classes.
    attributes : an array, a Series, a frame or a dict of columns. Blanks are unknown.
    grouping : 'crossed' for intersections, 'separate' for each attribute on its own, or
        'membership' for yes-or-no columns of overlapping groups.
    by_class : whether groups are also split by class.
    bins : for numeric attributes, a number of bins or their edges, as in {"age": [30, 50]}.
    split : if given, the 'test' rows are audited and the 'train' rows give training shares.
    classes : the class of each score column. Default: by column name, or in sorted order.
    score_kind : 'logits' or 'probabilities'. Default: detected.

    Examples
    --------
    >>> result = audit([0, 0, 1, 1], [0, 0, 1, 0], attributes={"site": ["a", "b", "a", "b"]})
    >>> result.accuracy, result.worst_group
    (0.75, 'class 1, site = b')
    """
    columns = named_columns(attributes)
    require_aligned(labels=labels, predictions=predictions, attributes=columns, split=split)
    require_bins_used(bins, list(columns))
    judged = train = None
    name = "predictions"
    if split is not None:
        parts = read_split(split)
        judged, train = parts.test, parts.train
        if not len(judged):
            raise InputError("split marks no row 'test'. Mark some, or audit without a split.")
        # Models are often run on the test rows alone, which leaves the other rows blank.
        predictions, name = take_rows(predictions, judged), "the test part of predictions"
    truth, predicted, probabilities = read_predictions(
        as_labels(labels), predictions, classes, score_kind, name
    )
    rows = audit_rows(
        truth, as_attributes(columns, bins), Grouping(grouping, by_class), judged, train
    )
    if judged is not None:
        rows = replace(
            rows, notes=(f"The {len(judged):,} rows marked 'test' were audited.", *rows.notes)
        )
    if probabilities is not None and (swap := class_order_warning(rows.labels, predicted)):
        warn(swap)
    return AuditResult.of(rows.measure(predicted, probabilities))


def read_predictions(
    labels: Column,
    predictions: Any,
    classes: Any = None,
    score_kind: ScoreKind | None = None,
    name: str = "predictions",
) -> tuple[Column, Ints, Floats | None]:
    """Labels and predictions coded by the model's classes, and probabilities if given scores."""
    if score_kind is not None or _are_scores(predictions, labels):
        scores = as_scores(predictions, name)
        logits = to_logits(scores, detect_kind(scores, score_kind))
        truth = match_classes(labels, model_classes(labels, scores.shape[1], classes, predictions))
        return truth, logits.argmax(axis=1), special.softmax(logits.astype(np.float64), axis=1)
    predicted = as_labels(predictions, name)
    if classes is not None:
        known = stated_classes(labels, classes)
    else:
        spelled = {loose_key(value) for value in labels.values}
        extra = [value for value in predicted.values if loose_key(value) not in spelled]
        if len(extra) == len(predicted.values):
            raise InputError(
                f"predictions holds {listing(extra)}, none of which is among the labels "
                f"{listing(labels.values)}. Spell the classes the same way in both."
            )
        known = (*labels.values, *extra)
    return match_classes(labels, known), match_classes(predicted, known, "predictions").codes, None


def _are_scores(predictions: Any, labels: Column) -> bool:
    shape = (
        predictions.shape
        if hasattr(predictions, "shape")
        else as_array(predictions, "predictions").shape
    )
    if len(shape) > 1 and shape[1] > 1:
        return True
    values = as_array(predictions, "predictions")
    if values.dtype.kind != "f":
        return False
    numeric_labels = [key for key in map(loose_key, labels.values) if isinstance(key, float)]
    return not (
        np.isin(values, numeric_labels) | (values == np.round(values)) | np.isnan(values)
    ).all()
