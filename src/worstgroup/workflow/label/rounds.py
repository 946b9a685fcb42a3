"""Draw the next rows to ask about."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints
from worstgroup.data.answers import (
    Answer,
    AnyBook,
    Book,
    Purpose,
    audit_answers,
    codes_of,
    drawn,
    given,
)
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.labelling.for_audit import Forecast, even_counts, guesses
from worstgroup.methods.labelling.for_repair import repair_order
from worstgroup.models.view import View, shifted
from worstgroup.workflow.repair.sample import Sample

_COMPONENTS = 64
_FEWEST_TO_GUESS_FROM = 30


@dataclass(frozen=True)
class Drawer:
    """For one round, whose rows are answered `by` a model or, if that is None, by a person."""

    sample: Sample
    round: int
    by: str | None

    def for_repair(self, book: AnyBook, count: int) -> AnyBook:
        if not count:
            return book
        order = self.sample.numbers[
            repair_order(self.sample.rows, np.random.default_rng(book.seed))
        ]
        taken = [each.row for each in drawn(book, "repair", by_model=self.by is not None)]
        return self._asking(book, order[~np.isin(order, taken)][:count], "repair")

    def for_audit(self, book: AnyBook, count: int) -> AnyBook:
        pool, earlier = book.split.test, drawn(book, "audit", by_model=self.by is not None)
        if not count:
            return book
        strata, is_drawn = book.strata[pool], np.isin(pool, [each.row for each in earlier])
        sizes, before = np.bincount(strata), np.bincount(strata, is_drawn).astype(int)
        if count < (unreached := np.count_nonzero(before == 0)):
            raise InputError(
                f"An audit needs at least {unreached:,} labels here, for the rows of each class "
                f"that the model gets right and gets wrong, and it has {count:,}. Raise the "
                "budget, or label for a repair alone."
            )
        is_guided = book.is_refined and self.by is None
        after = (
            forecast(book).counts(before, count) if is_guided else even_counts(sizes, before, count)
        )
        order = np.random.default_rng(book.seed).permutation(len(pool))
        order = order[~is_drawn[order]]
        chosen = [
            order[strata[order] == stratum][:more] for stratum, more in enumerate(after - before)
        ]
        return self._asking(book, pool[np.concatenate(chosen)], "audit")

    def refined(self, book: AnyBook) -> AnyBook:
        """With each stratum split by a guess of the attribute, once there is enough to go on."""
        pool, answers = book.split.test, [each for each in book.answers if each.is_given]
        codes = codes_of(book, sorted(answers, key=lambda each: each.by is None))
        known = np.flatnonzero(codes >= 0)
        if self.by or book.is_refined or not len(pool) or len(known) < _FEWEST_TO_GUESS_FROM:
            return book
        if len(by_model := given(book, "audit", by_model=True)) == len(pool):
            guessed = codes_of(book, by_model)[pool]
        else:
            known = np.random.default_rng(book.seed).permutation(known)
            places = np.where(np.isin(known, pool), np.searchsorted(pool, known), -1)
            guessed = guesses(self._points(pool), self._points(known), codes[known], places)
        strata = book.strata.copy()
        both = strata[pool] * (len(book.values) + 1) + guessed
        strata[pool] = np.unique(both, return_inverse=True)[1]
        return replace(book, strata=strata, is_refined=True)

    def _asking(self, book: AnyBook, rows: Ints, purpose: Purpose) -> AnyBook:
        new = (Answer(row, purpose, self.round, self.by) for row in rows.tolist())
        return replace(book, answers=(*book.answers, *new))

    @cached_property
    def _directions(self) -> Floats:
        return HeadSpace.of(self.sample.rows).basis.directions[:, :_COMPONENTS]

    def _points(self, rows: Ints) -> Floats:
        order = np.argsort(rows)  # a store is read in order
        on_block = partial(_projected, self.sample.view, self._directions)
        return np.concatenate(list(self.sample.task.map_blocks(on_block, rows[order])))[
            np.argsort(order)
        ]


def forecast(book: Book) -> Forecast:
    pool = book.split.test
    codes = codes_of(book, [*given(book, "audit", by_model=True), *audit_answers(book)])
    return Forecast.of(book.strata[pool], book.classes, book.is_right, codes[pool])


def decisions(cut: Correction | None, _: Floats, logits: Floats, __: Ints) -> Ints:
    return np.asarray(shifted(logits, cut).argmax(axis=1))


def _projected(view: View, directions: Floats, features: Floats, _: Floats, __: Ints) -> Floats:
    return view.features(features) @ directions
