"""What `label` returns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.subsample import Subsample
from worstgroup.core.types import FilePath, Frame
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.auditor import Auditor
from worstgroup.inputs.annotations import (
    Annotations,
    audit_answers,
    codes_of,
    given,
    model_notes,
    waiting,
)
from worstgroup.inputs.answer_files import with_file
from worstgroup.inputs.responses import Agreement, latest
from worstgroup.inputs.stores.store import Dataset
from worstgroup.methods.labelling.for_audit import forecast
from worstgroup.report.figures import Chart
from worstgroup.report.pages import render
from worstgroup.report.preview.rows import rows_to_show
from worstgroup.report.summary import Summary
from worstgroup.results.answers_folder import (
    read_annotations,
    with_table,
    write_annotations,
)
from worstgroup.results.base import Result

_MORE = (0, 50, 100)
_FEW_OF_A_VALUE = 5


@dataclass(frozen=True, eq=False, repr=False)
class Labels(Result, Annotations):
    """An attribute's answers. `repair` and `audit` take them as `attributes`.

    `to_frame` lists every row that was drawn: row, purpose, round, by (a model's name, or null for
    a person), is_given, value, and for an audit's rows the probability of being drawn, as
    chance. If ids were given, it has them as id. `plot` draws `forecast`.

    Attributes
    ----------
    attribute, values : str, tuple
        Its name, and the answers that it can have.
    answers : tuple
        Each row that was drawn, as in `to_frame`.
    responses : tuple
        All that people have said, in order: each has a `row`, a `value`, a `labeller` and a `time`.
        One that `is_final` is a correction.
    notes : tuple
        What was new in each file that was just taken in.
    split : tuple
        The numbers of the `train`, `adapt`, `val` and `test` rows that they were drawn under.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, random_state=0)
    >>> wg.label(X, y, budget=30, purpose="repair", attribute="site")
    <Labels: site has 0 answers for a repair and 0 for an audit; 30 rows are waiting>
    """

    notes: tuple[Note, ...] = ()

    @property
    def agreement(self) -> Agreement | None:
        """Between labellers, or None if no row has several.

        It has the `rows` that several answered, the `disagreements` and the undecided `ties` among
        them, and Krippendorff's `alpha`.
        """
        return Agreement.of(self.responses)

    @property
    def forecast(self) -> dict[int, float]:
        """The width of the worst group's interval now, and about what 50 and 100 more would give.

        It is of the base model's accuracy, and empty until the audit has answers.
        """
        pool, answers = self.split.test, audit_answers(self)
        codes = codes_of(self, answers)[pool]
        if not (codes >= 0).any():
            return {}
        is_asked, strata = np.isin(pool, [each.row for each in answers]), self.strata[pool]
        labels = Column(tuple(range(self.classes.max() + 2)), self.classes)
        rows = Rows(
            labels.codes, labels.values, attributes={self.attribute: Column(self.values, codes)},
            subsample=Subsample.of(labels, strata, is_asked),
        )  # fmt: skip
        decided = np.where(self.is_right, self.classes, self.classes + 1)
        auditor = Auditor.of(rows, Split(test=rows.all_rows)).given(decided)
        low, high = auditor.measure(decided, into=AuditRecord).worst_group_interval
        model, now = forecast(self), np.bincount(strata, is_asked).astype(int)
        widths = [float(model.widths(model.counts(now, more))[0]) for more in _MORE]
        return {
            more: (high - low) * (min(width / widths[0], 1) if widths[0] else 1)
            for more, width in zip(_MORE, widths, strict=True)
        }

    def with_answers(
        self, path: FilePath, *, labeller: str | None = None, overwrite: bool = False
    ) -> Self:
        """A copy with the answers in a file too. Its last note says how many were new.

        Parameters
        ----------
        path : path
            The page's download, a filled-in table, or an export from Label Studio.
        labeller : str, optional
            Whose answers they are, if the file does not say. Where labellers differ, the value
            that most of them gave counts, and a tie is can't tell.
        overwrite : bool, default False
            Let the file replace earlier answers, though nothing shows that it is later.
        """
        labelled, note = with_file(self, Path(path), labeller, overwrite=overwrite)
        return replace(labelled, notes=(*self.notes, note))

    def save(
        self, path: FilePath, *, show: Dataset | Frame | None = None, command: str | None = None
    ) -> None:
        """Write a folder with the answers, and a table and a page for the rows that are waiting.

        Parameters
        ----------
        path : path
            The folder. If it holds answers that these lack, it is refused.
        show : store or frame, optional
            What a person is to look at. The page needs it, and declared values. Without it, a
            page that is there keeps the rows that still wait.
        command : str, optional
            What the page says to run, to take its answers in.
        """
        write_annotations(self, Path(path), rows_to_show(show, size=self.identity.size), command)

    def to_frame(self) -> pl.DataFrame:
        schema = {"row": int, "purpose": str, "round": int, "by": str, "is_given": bool}
        table = pl.DataFrame({n: [getattr(a, n) for a in self.answers] for n in schema}, schema)
        strata = self.strata[table["row"].to_numpy()]
        sizes = pl.Series(np.bincount(self.strata + 1)[strata + 1])
        drawn = pl.len().over("by", "purpose", pl.Series(strata))
        if self.ids:
            table = table.with_columns(
                id=pl.Series(list(map(self.ids.get, table["row"])), dtype=pl.String)
            )
        return table.with_columns(
            value=pl.Series([each.value for each in self.answers], strict=False),
            chance=pl.when(purpose="audit").then(drawn / sizes),
        )

    def summary(self) -> Summary:
        counts = Counter(each.value for each in self.answers if each.is_given)
        names = {value: value for value in self.values} | {None: "can’t tell"}
        answers = {
            "Answers": "; ".join(
                f"{name}: {counts[v]:,}" for v, name in names.items() if counts[v]
            ),
            "Labellers": " ".join(self._on_labellers()),
            "By a model": " ".join(model_notes(self)),
            "More labels": "" if waiting(self) or self.postponed else " ".join(self._advice()),
        }
        return Summary(self._brief(), answers, self.notes)

    def _on_labellers(self) -> Iterator[str]:
        counts = Counter(name or "unnamed" for _, name in latest(self.responses))
        if len(counts) > 1:
            yield "; ".join(f"{name}: {count:,}" for name, count in counts.items()) + "."
            yield str(self.agreement or "No row has two answers, so their agreement is not known.")

    def _advice(self) -> Iterator[str]:
        if (widths := self.forecast) and len(audit_answers(self)) == len(self.split.test):
            yield "Every test row has an answer, so only more test rows can narrow the audit."
        elif widths:
            now, fifty, hundred = (f"{100 * width:.0f}" for width in widths.values())
            yield (
                f"The worst group's interval is {now} points wide. For the audit, another 50 "
                f"labels would make it about {fifty}, and another 100 about {hundred}."
            )
        own = Counter(a.value for by in (True, False) for a in given(self, "repair", by_model=by))
        rarest = min(self.values, key=own.__getitem__, default=None)
        if own and rarest is not None and own[rarest] < _FEW_OF_A_VALUE:
            yield f"The repair has {own[rarest]} rows of {rarest!r}, so more for it are worth most."

    def _findings(self) -> object:
        found = {"answers": self.to_frame().to_dicts(), "forecast": self.forecast}
        counts = {"waiting": len(waiting(self)), "postponed": self.postponed}
        return found | counts | {"agreement": self.agreement, "notes": self.notes}

    def _brief(self) -> str:
        answered = [each for each in self.answers if each.is_given]
        done = Counter(purpose for purpose, _ in {(a.purpose, a.row) for a in answered})
        text = f"{self.attribute} has {done['repair']:,} answers for a repair"
        text += f" and {done['audit']:,} for an audit"
        if guessed := sum(bool(each.by) for each in answered):
            text += f"; {guessed:,} are model-labelled"
        if count := len(waiting(self)):
            text += f"; {count:,} {'row is' if count == 1 else 'rows are'} waiting"
        return (
            f"{text}; {self.postponed:,} more follow in a second round" if self.postponed else text
        )

    def _chart(self) -> Chart:
        if not (widths := self.forecast):
            raise InputError(
                "The audit has no answers yet, so there is nothing to plot. Label some rows."
            )
        names = [f"{more} more labels" if more else "Now" for more in widths]
        marks = [(width, None, None) for width in widths.values()]
        return Chart(names, {"Width": marks}, "Width of the worst group's interval")

    def _page(self) -> str:
        return render("labels.html", summary=self.summary())


def load_labels(path: FilePath) -> Labels:
    """Open a folder of answers, with whatever has since been filled into its table.

    Examples
    --------
    >>> import tempfile, worstgroup as wg
    >>> X = np.arange(200.0)[:, None]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = wg.label(X, X[:, 0] > 99, ask=lambda rows: rows % 2, budget=20, out=folder)
    ...     wg.load_labels(folder)
    <Labels: attribute has 10 answers for a repair and 10 for an audit>
    """
    labelled, notes = with_table(Labels(**read_annotations(Path(path))), Path(path))
    return replace(labelled, notes=notes)
