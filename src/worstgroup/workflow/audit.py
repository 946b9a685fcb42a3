"""`audit`: how a model's accuracy differs between groups."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Value
from worstgroup.data.validation.attributes import (
    Bins,
    as_attributes,
    bin_notes,
    named_columns,
    require_bins_used,
)
from worstgroup.data.validation.inputs import blank_labels_notes, read_labels, require_aligned
from worstgroup.data.validation.splits import read_split
from worstgroup.evaluation.audit import Auditor, AuditRecord
from worstgroup.models.outputs import read_output
from worstgroup.models.reading import Stated
from worstgroup.models.scores import ScoreKind
from worstgroup.report.gate import Gate, decide
from worstgroup.report.pages import audit_page, framed, write_page
from worstgroup.report.summary import summarise_audit


@dataclass(frozen=True, repr=False)
class AuditResult(AuditRecord):
    """One model's accuracy by group. docs/reference.md lists the fields."""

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

    def save_report(
        self, path: str | PathLike[str], *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page, headed by the outcome of `gate` if given."""
        write_page(audit_page(self, gate), path, overwrite=overwrite)

    def _repr_html_(self) -> str:
        return framed(audit_page(self))

    def __repr__(self) -> str:
        return f"<AuditResult: {summarise_audit(self).headline}>"


def audit(
    labels: Any,
    predictions: Any = None,
    attributes: Any = None,
    *,
    scores: Any = None,
    threshold: float | None = None,
    positive: Value | None = None,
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
    labels : the true class of each of n rows. A few may be blank, and are left out.
    predictions : n predicted labels, or scores: n × C, or n for the second of two classes.
    attributes : an array, a Series, a frame or a dict of columns. Blanks are unknown.
    scores : the model's scores. With `predictions` too, those decide and these are only ranked.
    threshold : a score at or above it is positive. It is on the scale of a single score, such as
        7 for deciles. With a column for each of two classes, it is a probability.
    positive : the class that a single score rises with, and that sensitivity is of.
        Default: the class in the score's name, or the last in sorted order.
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
    require_aligned(
        labels=labels, predictions=predictions, scores=scores, attributes=columns, split=split
    )
    require_bins_used(bins, list(columns))
    truth = read_labels(labels)
    parts = Split(test=np.arange(len(truth))) if split is None else read_split(split)
    if not len(parts.test):
        raise InputError("split marks no row 'test'. Mark some, or audit without a split.")
    notes = [] if split is None else [f"The {len(parts.test):,} rows marked 'test' were audited."]
    notes += blank_labels_notes(truth, parts.test)
    train, test = (rows[truth.known[rows]] for rows in (parts.train, parts.test))
    stated = Stated(classes, score_kind, threshold, positive)
    part = "labelled" if split is None else "test"
    output = read_output(truth, test, predictions, scores, stated, part)
    known = as_attributes(columns, bins, parts.for_bins)
    notes += [*output.notes, *bin_notes(known, bins)]
    rows = Rows.of(output.labels, known, Grouping(grouping, by_class))
    auditor = Auditor.of(rows, Split(train, test=test), notes)
    return AuditResult.of(auditor.measure(output.predicted, output.scores))
