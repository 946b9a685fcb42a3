"""`audit`: how a model's accuracy differs between groups."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import (
    ArrayLike,
    AttributesLike,
    FilePath,
    Value,
)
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
from worstgroup.report.tables import worst_first

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTTED_GROUPS = 30


@dataclass(frozen=True, repr=False)
class AuditResult(AuditRecord):
    """One model's accuracy by group.

    Figures are shares from 0 to 1, and intervals are (low, high) at 95%.

    Attributes
    ----------
    worst_group, worst_group_accuracy, worst_group_interval : str, float, tuple
        The lowest group.
    size, accuracy, accuracy_interval : int, float, tuple
        All the rows that were judged.
    worst_class_accuracy, group_balanced_accuracy : float
        The lowest recall, and the mean over groups.
    train_weighted_accuracy : float or None
        Groups weighted by their share of the 'train' rows, if a split marks any.
    groups : tuple
        Each has `name`, `label`, `attributes`, `size`, `correct`, `accuracy`, `interval`, `counted`
        and `unseen`. An empty group, or one of rows with a blank, is listed but not counted.
    score_metrics : tuple
        Given scores: `auroc`, `auprc`, `sensitivity`, `specificity`, `balanced_accuracy` and
        `calibration_error`, overall and for each attribute value.
    has_known_groups : bool
        False if attributes were given but no judged row has them, so the classes stand in.
    rows_in_no_group : int
        The rows that overlapping groups leave out.
    notes : tuple of str
        How the input was read, and what was left out.

    Examples
    --------
    >>> import worstgroup as wg
    >>> result = wg.audit([0, 0, 1, 1], [0, 0, 1, 0], attributes={"site": ["a", "b", "a", "b"]})
    >>> result
    <AuditResult: Right on 75.0% of all rows, and on 0.0% of the worst group>
    """

    @classmethod
    def of(cls, record: AuditRecord) -> Self:
        return cls(**vars(record))

    def gate(self, minimum: float) -> Gate:
        """Decide whether every group is shown to reach an accuracy.

        Parameters
        ----------
        minimum : float
            A share from 0 to 1.

        Returns
        -------
        Gate
            True only if it passed. Its `outcome` is 'pass', 'fail' or 'too little evidence', and
            its `reason` says why.

        Examples
        --------
        >>> str(audit([0, 1], [0, 1]).gate(0.8).outcome)
        'too little evidence'
        >>> bool(audit([0, 1] * 50, [0, 1] * 50).gate(0.8))
        True
        """
        return decide(self, minimum)

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page.

        Parameters
        ----------
        path : path
            The file.
        gate : Gate, optional
            Its outcome heads the page.
        overwrite : bool, default False
            Replace even what is no earlier report.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     audit([0, 1], [0, 1]).save_report(f"{folder}/audit.html")
        """
        write_page(audit_page(self, gate), path, overwrite=overwrite)

    def to_frame(self) -> pl.DataFrame:
        """The groups as a table, the worst first.

        Returns
        -------
        polars.DataFrame
            With the columns group, size, accuracy, low, high and counted.

        Examples
        --------
        >>> audit([0, 0, 1, 1], [0, 0, 1, 0]).to_frame()["accuracy"].to_list()
        [0.5, 1.0]
        """
        return pl.DataFrame(
            [
                {"group": g.name, "size": g.size, "accuracy": g.accuracy}
                | {"low": g.interval[0], "high": g.interval[1], "counted": g.counted}
                for g in worst_first(self.groups)
            ],
            infer_schema_length=None,
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the accuracy of the lowest 30 groups, with intervals.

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
        >>> audit([0, 0, 1, 1], [0, 0, 1, 0]).plot().get_xlabel()
        'Accuracy (%)'
        """
        return plot_groups({"Model": self}, ax)

    def _repr_html_(self) -> str:
        return framed(audit_page(self))

    def __repr__(self) -> str:
        return f"<AuditResult: {summarise_audit(self).headline}>"


def plot_groups(audits: dict[str, AuditResult], ax: "Axes | None") -> "Axes":
    """Audits of the same rows, on the groups that are lowest in any of them."""
    from worstgroup.report.figures import dots  # Matplotlib is slow to import

    first = next(iter(audits.values()))
    lines = [
        line for line in zip(*(a.groups for a in audits.values()), strict=True) if line[0].counted
    ]
    lines = sorted(lines, key=lambda line: min(g.correct / g.size for g in line))[:_PLOTTED_GROUPS]
    series = {
        title: [(line[j].accuracy, *line[j].interval) for line in lines]
        for j, title in enumerate(audits)
    }
    return dots([line[0].name for line in lines], series, first.goal.name.capitalize(), ax)


def audit(
    labels: ArrayLike,
    predictions: ArrayLike | None = None,
    attributes: AttributesLike | None = None,
    *,
    scores: ArrayLike | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    split: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
) -> AuditResult:
    """Measure a model's accuracy on each group, with intervals.

    Parameters
    ----------
    labels : array-like of shape (n,)
        The true class of each row. A few may be blank, and are left out.
    predictions : array-like, optional
        n predicted labels, or scores as below.
    attributes : array-like, frame or dict, optional
        What defines the groups. A blank is unknown. With none, the groups are the classes.
    scores : array-like of shape (n, n_classes) or (n,), optional
        The model's scores. With `predictions` too, those decide and these are only ranked.
    threshold : float, optional
        A score at or above it is positive. It is on the scale of a single score, such as 7 for
        deciles. With a column for each of two classes, it is a probability.
    positive : label, optional
        The class that a single score rises with, and that sensitivity is of. By default, the class
        in the score's name, or the last in sorted order.
    grouping : {'crossed', 'separate', 'membership'}
        The intersections of the attributes; each attribute's values on their own; or yes-or-no
        columns of overlapping groups.
    by_class : bool, default True
        Whether groups are also split by class.
    bins : dict, optional
        For each numeric attribute, a number of bins or their edges, as in {"age": [30, 50]}.
    split : array-like, optional
        If given, the 'test' rows are audited and the 'train' rows give training shares.
    classes : array-like, optional
        The class of each score column. By default, by column name, or in sorted order.
    score_kind : {'logits', 'probabilities'}, optional
        By default, detected.

    Returns
    -------
    AuditResult
        Each group, the worst one, and the overall figures.

    Examples
    --------
    >>> import worstgroup as wg
    >>> result = wg.audit([0, 0, 1, 1], [0, 0, 1, 0], attributes={"site": ["a", "b", "a", "b"]})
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
