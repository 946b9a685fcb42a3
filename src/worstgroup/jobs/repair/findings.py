"""What a repair tells besides its verdict: notes, warnings, and who saw which rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.correction import Correction
from worstgroup.core.errors import listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Ints
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.inputs.arrays import as_column, take_rows
from worstgroup.jobs.repair.judge import Judgement
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.contract import Method
from worstgroup.methods.registry import name_of
from worstgroup.methods.selection.choice import Choice, Selection
from worstgroup.models.encoder import EncodedColumn
from worstgroup.results.repair_advice import ranks_far_better
from worstgroup.results.repair_record import Mistake, Seen

_FEW_ERRORS = _LISTED_MISTAKES = 15
_SUSPICIOUS_RATIO = 0.1
_ADVICE = (
    " The test rows may differ from the held-out ones. If they are like those to come, hold out "
    "more such rows, or tighten the limit."
)


def on_limits(selection: Selection, after: AuditRecord | None) -> Iterator[Note]:
    """The warnings of a limit that is not met, on the held-out rows or else on the test rows."""
    if unmet := selection.warning:
        yield unmet
    elif after:
        for check in after.broken_limits:
            is_chosen = selection.taken is not None and check is after.ratio
            yield Note("broken-limit", f"{check}{'' if is_chosen else _ADVICE}")


@dataclass(frozen=True)
class Findings:
    """Collects a repair's notes and warnings. They decide nothing, so may use the test result."""

    sample: Sample
    method: Method
    choice: Choice
    judged: Judgement

    def fields(self) -> dict[str, Any]:
        """Those of a repair's result."""
        rows, task = self._rows_by_stage(), self.sample.task
        return {
            "notes": (*task.data.notes, *self._notes()),
            "warnings": (
                *on_limits(self.choice.selection, self.judged.after),
                *self._on_review(),
                *task.data.warnings,
                *self._on_model(),
                *self._on_attributes(),
                *self._on_columns(),
            ),
            "rows": {stage: task.data.table.in_source(each) for stage, each in rows.items()},
            "columns": tuple(each.name for each in self._columns),
            "assumes_unseen_rows": task.data.given_split is None and not task.is_fitted_here,
            "attribute_share": float(task.held_out.has_all_attributes.mean()),
            "seen": {stage: self._seen(stage, numbers) for stage, numbers in rows.items()},
            "heaviest_rows": self._confident_mistakes(),
            "spread_attributes": dict(self._spread_tables()),
        }

    @property
    def _columns(self) -> tuple[EncodedColumn, ...]:
        """Those of a table that are read beside the model's scores."""
        encoder = self.sample.task.base.spec.encoder
        return () if encoder is None or self.sample.task.inputs.scores is None else encoder.columns

    def _on_review(self) -> Iterator[Note]:
        if (review := self.judged.review) is None:
            return
        if review.budget.is_broken:
            yield Note("broken-limit", f"{review.budget}{_ADVICE}")
        elif review.budget.interval[1] < review.budget.bound / 2:
            yield Note(
                "unspent-budget",
                f"{review.budget} Most of it is unspent: rows that tie are all reviewed or none "
                "is, and reviewers get only rows that they do better on. Finer scores or more "
                "features would separate tied rows.",
            )

    def _on_columns(self) -> Iterator[str]:
        before, after, columns = self.judged.before, self.judged.after, self._columns
        correction, names = self.choice.fitted.correction, [each.name for each in columns]
        if before is None or after is None or not ranks_far_better(names, before, after):
            return
        heaviest = ""
        if isinstance(correction, Correction) and self.sample.view.axes is None:
            spreads = np.ptp(correction.weight, axis=0) * self.sample.rows.features.std(axis=0)
            starts = np.cumsum([0, *(each.width for each in columns[:-1])])
            name = names[np.add.reduceat(spreads**2, starts).argmax()]
            is_users = name in (self.sample.task.base.spec.columns or names)
            heaviest = f", mostly by {name!r}" if is_users else ""
        yield (
            f"The repair ranks rows far better than the base model does{heaviest}. If a column is "
            "recorded after the outcome, that gain is false: drop the column, and repair again."
        )

    @property
    def _was_streamed(self) -> bool:
        is_own = self.choice.selection.chosen.source == "method"
        return self.sample.is_partial and self.choice.search.streams and is_own

    def _notes(self) -> Iterator[str]:
        sample = self.sample
        if sample.rows.goal != sample.task.rows.goal:
            yield f"The goal needed a limit, which was taken from the model: {sample.rows.goal}."
        if sample.is_partial:
            step = "The search" if self._was_streamed else "The repair"
            yield f"{step} used a sample of {len(sample.numbers):,} held-out rows."
        is_seen = sample.task.held_out.label_column.counts() > 0
        for opening, is_listed in (
            ("No held-out row has", ~is_seen),
            ("Too few held-out rows have", is_seen),
        ):
            if names := listing(
                compress(sample.whole.classes, is_listed & ~sample.view.is_present)
            ):
                yield (
                    f"{opening} the class {names}. The repair was fitted on the other classes, "
                    "and aims to leave this one where it stood."
                )
        unheeded = sample.rows.too_small - set(self.choice.scorer.groups.keys)
        if tiny := sorted(key.name for key in unheeded):
            yield f"These groups have too few held-out rows to affect the fit: {listing(tiny, 5)}."
        if sample.view.axes is not None:
            rank = sample.view.axes.shape[1]
            yield f"The sparse features were repaired along their {rank} leading directions."
        yield from self.choice.fitted.details.notes
        if self.choice.selection.chosen.source == "method":
            yield from self.choice.search.notes
        if self.choice.search.declined:
            yield self.choice.search.declined
        if self.judged.before:
            yield from self.judged.before.notes

    def _on_model(self) -> Iterator[str]:
        """Signs in the base model's errors that a repair of its head cannot help."""
        rows, test = self.sample.whole, self.judged.before
        is_wrong = rows.base_margins <= 0
        n_adapt, n_errors = int(rows.is_adapt.sum()), int(is_wrong[rows.is_adapt].sum())
        elsewhere = max(float(is_wrong[~rows.is_adapt].mean()), 1 - test.accuracy if test else 0.0)
        if n_errors == 0 or n_errors + 1 < _SUSPICIOUS_RATIO * elsewhere * n_adapt:
            yield (
                f"The base model errs on {n_errors} of the {n_adapt:,} adaptation rows, against "
                f"{elsewhere:.1%} of other rows, so it may have been trained on them. Mark the "
                "rows that it saw as 'train', and repair on rows that it has not seen."
            )
        elif (total := np.count_nonzero(is_wrong)) < _FEW_ERRORS:
            yield (
                f"The base model errs on only {total} held-out rows, too few to learn a repair "
                "from. Add rows, above all of the kinds that it gets wrong."
            )

    def _on_attributes(self) -> Iterator[str]:
        for name, column in self.sample.rows.attributes.items():
            if len(column.values) == 1 and not column.known.all():
                yield (
                    f"Every labelled held-out row has {name} = {column.values[0]!r}, so it "
                    "separates no groups. Label rows that have other values too."
                )
        labelled, spreads = self.sample.rows.has_all_attributes, self.choice.search.spreads
        if self.method.supervision == "groups" and not spreads and labelled.mean() < 0.5:
            yield (
                f"{name_of(self.method)} learns groups from the {labelled.sum():,} held-out rows "
                "that have attributes. The methods auto and ssa would use the other rows too."
            )

    def _rows_by_stage(self) -> dict[str, Ints]:
        sample, search, split = self.sample, self.choice.search, self.sample.task.split
        fitting = sample.numbers[search.fitting_rows]
        if self._was_streamed:
            is_adapt = sample.rows.is_adapt[search.fitting_rows]
            fitting = split.adapt if is_adapt.all() else split.held_out
        return {
            **({"base model": split.train} if sample.task.is_fitted_here else {}),
            "fitting": fitting,
            "selection": sample.numbers[search.selection_rows],
            "audit": split.test,
        }

    def _seen(self, stage: str, numbers: Ints) -> Seen:
        task, is_partial = self.sample.task, self.sample.is_partial
        visible = task.held_out.attributes
        # A sample keeps more rows of small groups, so attributes reach whatever is done with it.
        attributes = {
            "fitting": visible if is_partial or self.method.supervision != "classes" else (),
            "selection": visible if is_partial else self.choice.scorer.attributes,
            "audit": task.audited.attributes if self.judged.judged_on == "groups" else (),
        }
        is_seen = np.bincount(numbers, minlength=len(task.rows)) > 0
        counts = {name: int(is_seen[part].sum()) for name, part in task.split._asdict().items()}
        return Seen({name: n for name, n in counts.items() if n}, tuple(attributes.get(stage, ())))

    def _confident_mistakes(self) -> tuple[Mistake, ...]:
        rows, ids = self.sample.whole, self.sample.task.data.values.ids
        predicted = rows.logits.argmax(axis=1)
        is_answered = ~self.sample.task.inputs.unanswered(self.sample.numbers)
        wrong = np.flatnonzero((predicted != rows.labels) & is_answered)
        if not len(wrong) or not self.sample.task.rule.scores_decide:  # or no mistake is surer
            return ()
        rows = replace(rows, logits=self.sample.task.rule.unshifted(rows.logits))
        probabilities = rows.true_class_probability
        listed = wrong[np.argsort(probabilities[wrong], kind="stable")[:_LISTED_MISTAKES]]
        numbers = self.sample.task.data.table.in_source(own := self.sample.numbers[listed])
        names = as_column(numbers if ids is None else take_rows(ids, own), "ids").to_list()
        return tuple(
            Mistake(
                name,
                rows.classes[rows.labels[i]],
                rows.classes[predicted[i]],
                float(probabilities[i]),
                row,
            )
            for i, name, row in zip(listed, names, numbers.tolist(), strict=True)
        )

    def _spread_tables(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for name, spread in self.choice.search.spreads.items():
            table = {
                "row": self.sample.task.data.table.in_source(self.sample.numbers),
                "value": pl.Series(spread.given.values, strict=False).gather(spread.column.codes),
                "confidence": spread.probabilities.max(axis=1),
                "labelled": spread.given.known,
            }
            yield name, pl.DataFrame(table)
