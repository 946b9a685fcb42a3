"""Which rows train the base model, adapt it, select a repair and test it. Every draw is here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.options import Whole, check_option
from worstgroup.core.types import Ints, Mask

_TEST_SHARE = 0.3
_VAL_SHARE_OF_TRAIN, ADAPT_SHARE_OF_TRAIN = 0.15, 0.2
_SMALL_STRATUM = 250
_NONE = np.zeros(0, dtype=np.intp)


class Split(NamedTuple):
    """The train, adapt, val and test parts of the data, each as ascending row numbers."""

    train: Ints = _NONE
    adapt: Ints = _NONE
    val: Ints = _NONE
    test: Ints = _NONE

    @property
    def held_out(self) -> Ints:
        return np.sort(np.concatenate([self.adapt, self.val]))

    @property
    def outside_test(self) -> Ints:
        return np.sort(np.concatenate([self.train, self.adapt, self.val]))

    @property
    def used(self) -> Ints:
        return np.sort(np.concatenate(self))

    @property
    def for_bins(self) -> Ints | None:
        """The rows whose quantiles are bin edges. None, for all, if every row is a test row."""
        return next((rows for rows in (self.held_out, self.train) if len(rows)), None)

    def marks(self, n_rows: int, otherwise: str = "unused") -> NDArray[np.str_]:
        """The name of each row's part."""
        marks = np.full(n_rows, otherwise)
        for name, rows in self._asdict().items():
            marks[rows] = name
        return marks


@dataclass(frozen=True)
class Splitter:
    """Draws stratified splits, folds and samples, and keeps a subject's rows together."""

    strata: Ints
    rng: np.random.Generator
    subjects: Ints | None = None

    def part(self, rows: Ints, share: float) -> tuple[Ints, Ints]:
        """Draw `share` of each stratum's rows, or subjects. Returns the drawn rows and the rest."""
        own = rows if self.subjects is None else self.subjects[rows]
        leaders = rows if self.subjects is None else rows[np.unique(own, return_index=True)[1]]
        order = self._shuffled(leaders)
        # Every (1/share)-th row along the strata, so that rounding never adds up.
        drawn = order[np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0]
        is_drawn = np.isin(own, drawn if self.subjects is None else self.subjects[drawn])
        return np.sort(rows[is_drawn]), np.sort(rows[~is_drawn])

    def folds(self, n_folds: int) -> Ints:
        """Each row's fold."""
        subjects = np.arange(len(self.strata)) if self.subjects is None else self.subjects
        _, leaders, own = np.unique(subjects, return_index=True, return_inverse=True)
        folds = np.empty(len(subjects), dtype=np.int64)
        folds[self._shuffled(leaders)] = np.arange(len(leaders)) % n_folds
        return folds[leaders][own]

    def turns(self, rows: Ints) -> tuple[Ints, Ints]:
        """`rows` in a random order within each stratum, and each one's place in its stratum."""
        order = self._shuffled(rows)
        return order, np.arange(len(rows)) - np.searchsorted(self.strata[order], self.strata[order])

    def sample(self, size: int) -> Ints:
        """About `size` ascending rows, in proportion, except that small strata keep more."""
        counts = np.bincount(self.strata)
        floor = min(_SMALL_STRATUM, size // (4 * int(np.count_nonzero(counts))) + 1)
        quotas = np.maximum(counts * size // len(self.strata), floor)
        order, places = self.turns(np.arange(len(self.strata)))
        return np.sort(order[places < quotas[self.strata[order]]])

    def for_repair(self, given: Split | None, *, needs_training: bool) -> tuple[Split, list[Note]]:
        """Fill in the parts that the user did not give, and say what was done."""
        split, notes = self._start(given, "train" if needs_training else "adapt")
        if needs_training:
            split = self._from_train(split, "val", _VAL_SHARE_OF_TRAIN) if given is None else split
            if not len(split.train):
                raise InputError(
                    "There is no base model, and no 'train' rows to fit one on. Pass the model's "
                    "scores, its head or the model itself, or mark some rows 'train'. If embed "
                    "kept no head in a store, its notes say why."
                )
            split = self._with_adapt(split, ADAPT_SHARE_OF_TRAIN, notes)
        if not len(split.adapt) or not len(split.val):
            val, adapt = self.part(split.held_out, 0.5)
            split = split._replace(adapt=adapt, val=val)
        if len(split.adapt) and len(split.val):
            return split, notes
        if self.subjects is not None and len(split.held_out) > 1:
            raise InputError(
                "The held-out rows all belong to one subject. A repair needs more subjects."
            )
        raise InputError(
            f"A repair needs rows that the base model did not train on, and there are "
            f"{len(split.held_out)}. Mark some rows 'adapt' or 'val' in split, or pass only "
            "unseen rows and no split."
        )

    def for_training(self, given: Split | None, adapt_share: float) -> tuple[Split, list[Note]]:
        """As `for_repair`, for fine-tuning a network."""
        split, notes = self._start(given, "train")
        if not len(split.val):
            split = self._from_train(split, "val", _VAL_SHARE_OF_TRAIN)
            text = f"{len(split.val):,} training rows were set aside to choose the epoch."
            notes.append(Note("drawn-val", text))
        return self._with_adapt(split, adapt_share, notes), notes

    def for_estimator(
        self, test_share: float, held_out_share: float | None, has_attributes: Mask
    ) -> NDArray[np.str_]:
        """Each row's part. With no `held_out_share`, no row trains the base model."""
        labels = self.strata
        test, rest = self.part(np.arange(len(labels)), test_share)
        if held_out_share is None:
            return Split(test=test).marks(len(labels), "adapt")
        # The base model has no use for attributes, so scarce ones all go to the repair.
        wanted = held_out_share * len(rest)
        pool = rest[~has_attributes[rest]] if has_attributes[rest].sum() < wanted else rest
        _, train = self.part(pool, (wanted - (len(rest) - len(pool))) / max(len(pool), 1))
        marks = Split(train, test=test).marks(len(labels), "adapt")
        # However rare a class, it needs a row for the base model, one to fit and one to select.
        for code in np.unique(labels):
            own = rest[labels[rest] == code]
            own = own if len(own) else np.flatnonzero(labels == code)
            own = own[np.argsort(marks[own] == "train", kind="stable")]
            marks[own[:2]], marks[own[-1]] = "adapt", "train"
        return marks

    def _start(self, given: Split | None, rest_is: str) -> tuple[Split, list[Note]]:
        """A row with a missing label, whose stratum is negative, is in no part."""
        if given is not None:
            return Split(*(rows[self.strata[rows] >= 0] for rows in given)), []
        test, rest = self.part(np.flatnonzero(self.strata >= 0), _TEST_SHARE)
        note = f"No split was given, so {len(test):,} rows were set aside for the test."
        return Split(test=test, **{rest_is: rest}), [Note("drawn-split", note)]

    def _with_adapt(self, split: Split, share: float, notes: list[Note]) -> Split:
        if len(split.adapt) or not share:
            return split
        split = self._from_train(split, "adapt", share)
        text = (
            f"{len(split.adapt):,} training rows were kept from the base model, to fit the repair "
            "on."
        )
        notes.append(Note("drawn-adapt", text))
        return split

    def _from_train(self, split: Split, name: str, share: float) -> Split:
        drawn, train = self.part(split.train, share)
        return split._replace(train=train, **{name: drawn})

    def _shuffled(self, rows: Ints) -> Ints:
        order = self.rng.permutation(rows)
        return order[np.argsort(self.strata[order], kind="stable")]


def seeded(random_state: int | None) -> np.random.Generator:
    check_option("The seed", random_state, Whole | None)
    return np.random.default_rng(random_state)
