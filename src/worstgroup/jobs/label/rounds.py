"""Draw the next rows to ask about.

A verdict rests on the rows whose decision the repair changes. So a budget is spent in two rounds:
the repair's rows with a pilot of the audit's, and the rest once the repair can be fitted.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError
from worstgroup.core.splits import seeded
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.inputs.annotations import (
    Annotations,
    Answer,
    AnyAnnotations,
    Purpose,
    codes_of,
    drawn,
    for_fitting,
    given,
    waiting,
)
from worstgroup.inputs.arrays import as_column
from worstgroup.jobs.repair.prepare import Task
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.auto.method import Auto
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.labelling.for_audit import even_counts, forecast, guesses
from worstgroup.methods.labelling.for_repair import repair_order
from worstgroup.methods.selection.choice import choose
from worstgroup.models.view import View

_COMPONENTS = 64
_FEWEST_TO_GUESS_FROM = 30
_PILOT, _PILOT_SHARE = 70, 0.35
_FEWEST_POSTPONED = 30  # fewer are not worth a second round
_FEWEST_A_STRATUM = 3  # on average, or a guess does not split the strata


@dataclass(frozen=True)
class RowSampler:
    """Draws the rows to be answered `by` a model or, if that is None, by a person."""

    sample: Sample
    by: str | None
    random_state: int | None

    @classmethod
    def after(
        cls, earlier: Annotations, task: Task, by: str | None, random_state: int | None
    ) -> "RowSampler":
        return cls(Sample.of(task, Auto(), np.random.default_rng(earlier.seed)), by, random_state)

    def drawn(self, annotations: AnyAnnotations, for_repair: int, for_audit: int) -> AnyAnnotations:
        """With a round of so many more rows, of which some may be postponed to the next.

        With none to add, the postponed rows are drawn, unless others still wait for an answer.
        """
        if not (for_repair or for_audit) and waiting(annotations):
            return annotations
        number = max((each.round for each in annotations.answers), default=0) + 1
        annotations = self._for_repair(annotations, for_repair, number)
        if self.by is not None:  # its answers are many, and cheap
            return self._for_audit(annotations, for_audit, number)
        pool, done = annotations.split.test, len(drawn(annotations, "audit", by_model=False))
        count = now = for_audit + annotations.postponed
        if for_repair or not done:
            pilot = max(_PILOT, int(_PILOT_SHARE * count), 2 * int(annotations.strata.max() + 1))
            now = max(pilot - done, 0) if count + done >= pilot + _FEWEST_POSTPONED else count
            now = min(now, count)
        later = min(count - now, len(pool) - done - now)
        return self._for_audit(replace(annotations, postponed=max(later, 0)), now, number)

    def _for_repair(self, annotations: AnyAnnotations, count: int, number: int) -> AnyAnnotations:
        if not count:
            return annotations
        _require_rows(annotations.split.held_out, "held-out")
        order = self.sample.numbers[
            repair_order(self.sample.rows, np.random.default_rng(annotations.seed))
        ]
        taken = [each.row for each in drawn(annotations, "repair", by_model=self.by is not None)]
        return self._asking(annotations, order[~np.isin(order, taken)][:count], "repair", number)

    def _for_audit(self, annotations: AnyAnnotations, count: int, number: int) -> AnyAnnotations:
        if not count:
            return annotations
        _require_rows(pool := annotations.split.test, "test")
        earlier = drawn(annotations, "audit", by_model=self.by is not None)
        is_drawn = np.isin(pool, [each.row for each in earlier])
        if count < (unreached := _unreached(annotations, is_drawn)):
            raise InputError(
                f"An audit needs at least {unreached:,} labels here, for the rows of each class "
                f"that the model gets right and gets wrong, and it has {count:,}. Raise the "
                "budget= (--budget), or label for a repair alone."
            )
        repairs: list[Mask] = []
        if self.by is None:
            annotations, repairs = self._by_repair(annotations, is_drawn, count)
            annotations = self._by_guess(annotations, is_drawn, count)
        strata = annotations.strata[pool]
        sizes, before = np.bincount(strata), np.bincount(strata, is_drawn).astype(int)
        after = (
            forecast(annotations, *repairs).counts(before, count)
            if self.by is None and any(each.is_given for each in earlier)
            else even_counts(sizes, before, count)
        )
        order = np.random.default_rng(annotations.seed).permutation(len(pool))
        order = order[~is_drawn[order]]
        chosen = [
            order[strata[order] == stratum][:more] for stratum, more in enumerate(after - before)
        ]
        return self._asking(annotations, pool[np.concatenate(chosen)], "audit", number)

    def _by_repair(
        self, annotations: AnyAnnotations, is_drawn: Mask, count: int
    ) -> tuple[AnyAnnotations, list[Mask]]:
        """With each stratum split by whether the repair is right, and those rows, if it can be."""
        is_ready = all(each.purpose == "audit" for each in waiting(annotations))
        if is_ready and for_fitting(annotations):
            with suppress(InputError):  # `repair` will name the cause, and no answer is lost here
                is_right = self._repaired(annotations)
                if _unreached(split := _split(annotations, is_right), is_drawn) <= count:
                    return split, [is_right]
        return annotations, []

    def _repaired(self, annotations: Annotations) -> Mask:
        """The test rows that `repair` gets right, with its defaults and these answers."""
        task, rng = self.sample.task, seeded(self.random_state).spawn(2)[1]
        known = {name: as_column(each, name) for name, each in for_fitting(annotations).items()}
        sample = Sample.of(replace(task, rows=replace(task.rows, attributes=known)), Auto(), rng)
        job = sample.job(rng)
        correction = sample.widen(choose(Auto(), job).fitted.correction)
        blocks = task.map_blocks(partial(_is_right, correction), annotations.split.test)
        return np.concatenate(list(blocks))

    def _by_guess(self, annotations: AnyAnnotations, is_drawn: Mask, count: int) -> AnyAnnotations:
        """With each stratum split by a guess of the attribute, once there is enough to go on."""
        pool, answers = annotations.split.test, filter(lambda a: a.is_given, annotations.answers)
        codes = codes_of(annotations, sorted(answers, key=lambda each: each.by is None))
        known = np.flatnonzero(codes >= 0)
        if annotations.is_refined or len(known) < _FEWEST_TO_GUESS_FROM or codes[pool].max() < 0:
            return annotations
        if len(by_model := given(annotations, "audit", by_model=True)) == len(pool):
            guessed = codes_of(annotations, by_model)[pool]
        else:
            task, rows = self.sample.task, np.union1d(pool, known)
            directions = HeadSpace.of(self.sample.rows).basis.directions[:, :_COMPONENTS]
            blocks = task.map_blocks(partial(_projected, self.sample.view, directions), rows)
            guessed = guesses(np.concatenate(list(blocks)), task.rows.labels[rows], codes[rows])
            guessed = guessed[np.searchsorted(rows, pool)]
        split = _split(annotations, guessed)
        is_thin = is_drawn.sum() + count < _FEWEST_A_STRATUM * (split.strata.max() + 1)
        if is_thin or _unreached(split, is_drawn) > count:
            return annotations
        return replace(split, is_refined=True)

    def _asking(
        self, annotations: AnyAnnotations, rows: Ints, purpose: Purpose, number: int
    ) -> AnyAnnotations:
        new = (Answer(row, purpose, number, self.by) for row in rows.tolist())
        return replace(annotations, answers=(*annotations.answers, *new))


def _split(annotations: AnyAnnotations, parts: Ints | Mask) -> AnyAnnotations:
    """Each part's drawn rows are still its first in the random order, and so a random sample."""
    pool, strata = annotations.split.test, annotations.strata.copy()
    strata[pool] = np.unique(strata[pool] * (parts.max() + 2) + parts, return_inverse=True)[1]
    return replace(annotations, strata=strata)


def _unreached(annotations: Annotations, is_drawn: Mask) -> int:
    """The strata with no drawn row. Each needs one, or its rows could not have been drawn."""
    counts = np.bincount(annotations.strata[annotations.split.test], is_drawn)
    return int(np.count_nonzero(counts == 0))


def _require_rows(rows: Ints, part: str) -> None:
    if not len(rows):
        raise InputError(
            f"There are no {part} rows to label. Mark some, or name the other purpose."
        )


def _projected(view: View, directions: Floats, features: Floats, _: Floats, __: Ints) -> Floats:
    return view.features(features) @ directions


def _is_right(
    correction: Correction | Prototypes, features: Floats, logits: Floats, labels: Ints
) -> Mask:
    return np.asarray(correction.apply(features, logits).argmax(axis=1) == labels)
