"""Draw the next rows to ask about."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.annotations import (
    Annotations,
    Answer,
    AnyAnnotations,
    Purpose,
    codes_of,
    drawn,
    given,
)
from worstgroup.jobs.repair.prepare import Task
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.auto.method import Auto
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.labelling.for_audit import even_counts, forecast, guesses
from worstgroup.methods.labelling.for_repair import repair_order
from worstgroup.models.view import View

_COMPONENTS = 64
_FEWEST_TO_GUESS_FROM = 30
_PILOT_SHARE = 0.35


@dataclass(frozen=True)
class RowSampler:
    """For one round, whose rows are answered `by` a model or, if that is None, by a person."""

    sample: Sample
    round: int
    by: str | None

    @classmethod
    def after(cls, earlier: Annotations, task: Task, by: str | None) -> "RowSampler":
        sample = Sample.of(task, Auto(), np.random.default_rng(earlier.seed))
        return cls(sample, max((each.round for each in earlier.answers), default=0) + 1, by)

    def pilot_size(self, annotations: Annotations, count: int) -> int:
        """How many of an audit's rows to ask for first, if their answers can guide the rest."""
        if annotations.is_refined or drawn(annotations, "audit", by_model=False):
            return count
        return min(max(int(_PILOT_SHARE * count), 2 * int(annotations.strata.max() + 1)), count)

    def drawn(self, annotations: AnyAnnotations, for_repair: int, for_audit: int) -> AnyAnnotations:
        """With so many more rows that wait for an answer."""
        return self._for_audit(self._for_repair(annotations, for_repair), for_audit)

    def _for_repair(self, annotations: AnyAnnotations, count: int) -> AnyAnnotations:
        if not count:
            return annotations
        _require_rows(annotations.split.held_out, "held-out")
        order = self.sample.numbers[
            repair_order(self.sample.rows, np.random.default_rng(annotations.seed))
        ]
        taken = [each.row for each in drawn(annotations, "repair", by_model=self.by is not None)]
        return self._asking(annotations, order[~np.isin(order, taken)][:count], "repair")

    def _for_audit(self, annotations: AnyAnnotations, count: int) -> AnyAnnotations:
        if not count:
            return annotations
        _require_rows(pool := annotations.split.test, "test")
        earlier = drawn(annotations, "audit", by_model=self.by is not None)
        strata, is_drawn = annotations.strata[pool], np.isin(pool, [each.row for each in earlier])
        sizes, before = np.bincount(strata), np.bincount(strata, is_drawn).astype(int)
        if count < (unreached := np.count_nonzero(before == 0)):
            raise InputError(
                f"An audit needs at least {unreached:,} labels here, for the rows of each class "
                f"that the model gets right and gets wrong, and it has {count:,}. Raise the "
                "budget, or label for a repair alone."
            )
        is_guided = annotations.is_refined and self.by is None
        after = (
            forecast(annotations).counts(before, count)
            if is_guided
            else even_counts(sizes, before, count)
        )
        order = np.random.default_rng(annotations.seed).permutation(len(pool))
        order = order[~is_drawn[order]]
        chosen = [
            order[strata[order] == stratum][:more] for stratum, more in enumerate(after - before)
        ]
        return self._asking(annotations, pool[np.concatenate(chosen)], "audit")

    def refined(self, annotations: AnyAnnotations) -> AnyAnnotations:
        """With each stratum split by a guess of the attribute, once there is enough to go on."""
        pool, answers = annotations.split.test, filter(lambda a: a.is_given, annotations.answers)
        codes = codes_of(annotations, sorted(answers, key=lambda each: each.by is None))
        known = np.flatnonzero(codes >= 0)
        if self.by or annotations.is_refined or not len(pool) or len(known) < _FEWEST_TO_GUESS_FROM:
            return annotations
        if len(by_model := given(annotations, "audit", by_model=True)) == len(pool):
            guessed = codes_of(annotations, by_model)[pool]
        else:
            known = np.random.default_rng(annotations.seed).permutation(known)
            places = np.where(np.isin(known, pool), np.searchsorted(pool, known), -1)
            guessed = guesses(self._points(pool), self._points(known), codes[known], places)
        strata = annotations.strata.copy()
        both = strata[pool] * (len(annotations.values) + 1) + guessed
        strata[pool] = np.unique(both, return_inverse=True)[1]
        return replace(annotations, strata=strata, is_refined=True)

    def _asking(self, annotations: AnyAnnotations, rows: Ints, purpose: Purpose) -> AnyAnnotations:
        new = (Answer(row, purpose, self.round, self.by) for row in rows.tolist())
        return replace(annotations, answers=(*annotations.answers, *new))

    @cached_property
    def _directions(self) -> Floats:
        return HeadSpace.of(self.sample.rows).basis.directions[:, :_COMPONENTS]

    def _points(self, rows: Ints) -> Floats:
        order = np.argsort(rows)  # a store is read in order
        on_block = partial(_projected, self.sample.view, self._directions)
        return np.concatenate(list(self.sample.task.map_blocks(on_block, rows[order])))[
            np.argsort(order)
        ]


def _require_rows(rows: Ints, part: str) -> None:
    if not len(rows):
        raise InputError(
            f"There are no {part} rows to label. Mark some, or name the other purpose."
        )


def _projected(view: View, directions: Floats, features: Floats, _: Floats, __: Ints) -> Floats:
    return view.features(features) @ directions
