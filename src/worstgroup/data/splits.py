"""Which rows train the base model, adapt it, select a repair and test it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Ints
from worstgroup.data.inputs import as_column, loose_key

_SPELLINGS: dict[str | float, str] = {
    **dict.fromkeys(["train", "training", 0.0], "train"),
    **dict.fromkeys(["adapt", "adaptation"], "adapt"),
    **dict.fromkeys(["val", "valid", "validation", "dev", 1.0], "val"),
    **dict.fromkeys(["test", "testing", 2.0], "test"),
    "unused": "unused",
}
TEST_SHARE = 0.3
ADAPT_SHARE_OF_TRAIN = 0.2
_VAL_SHARE_WITH_TRAINING = 0.15
_SMALL_STRATUM = 250


@dataclass(frozen=True)
class Split:
    """Ascending row numbers of each part."""

    train: Ints
    adapt: Ints
    val: Ints
    test: Ints

    @property
    def held_out(self) -> Ints:
        return np.sort(np.concatenate([self.adapt, self.val]))

    @property
    def outside_test(self) -> Ints:
        return np.sort(np.concatenate([self.train, self.adapt, self.val]))

    @property
    def for_bins(self) -> Ints | None:
        """The rows whose quantiles are bin edges. None, for all, if every row is a test row."""
        return next((rows for rows in (self.held_out, self.train) if len(rows)), None)


def read_split(data: Any) -> Split:
    """Rows that are blank or marked `unused` are in no part."""
    column = as_column(data, "split")
    strangers = [value for value in column.values if loose_key(value) not in _SPELLINGS]
    if strangers or any(isinstance(value, bool) for value in column.values):
        raise InputError(
            f"split holds {listing(strangers or column.values)}. Mark each row 'train' (the base "
            "model saw it), 'adapt', 'val', 'test' or 'unused'."
        )
    parts = np.array([*(_SPELLINGS[loose_key(value)] for value in column.values), "unused"])
    return Split(
        *(
            np.flatnonzero((parts == name)[column.codes])
            for name in ("train", "adapt", "val", "test")
        )
    )


def marks_test_rows(data: Any) -> bool:
    parts = {_SPELLINGS.get(loose_key(value)) for value in as_column(data, "split").values}
    return "test" in parts and None not in parts


def complete_split(
    given: Split | None,
    labels: Ints,
    rng: np.random.Generator,
    *,
    needs_training: bool,
    subjects: Ints | None = None,
) -> tuple[Split, list[str]]:
    """Fill in the parts that a repair needs and the user did not give, and say what was done."""
    notes, part = [], partial(stratified_part, strata=labels, rng=rng, subjects=subjects)
    split = given and Split(*(rows[labels[rows] >= 0] for rows in vars(given).values()))
    if split is None:
        test, rest = part(np.flatnonzero(labels >= 0), share=TEST_SHARE)
        split = Split(train=rest[:0], adapt=rest, val=rest[:0], test=test)
        if needs_training:
            val, train = part(rest, share=_VAL_SHARE_WITH_TRAINING)
            split = Split(train=train, adapt=rest[:0], val=val, test=test)
        notes.append(f"No split was given, so {len(test):,} rows were set aside for the test.")
    if needs_training and not len(split.train):
        raise InputError(
            "There is no base model, and no 'train' rows to fit one on. Pass the model's scores, "
            "its head or the model itself, or mark some rows 'train'."
        )
    if needs_training and not len(split.adapt):
        adapt, train = part(split.train, share=ADAPT_SHARE_OF_TRAIN)
        split = replace(split, train=train, adapt=adapt)
        notes.append(f"{len(adapt):,} training rows were kept from the base model, to adapt on.")
    if not len(split.adapt) or not len(split.val):
        val, adapt = part(split.held_out, share=0.5)
        split = replace(split, adapt=adapt, val=val)
    if not len(split.adapt) or not len(split.val):
        raise InputError(
            f"A repair needs rows that the base model did not train on, and there are "
            f"{len(split.held_out)}. Mark some rows 'adapt' or 'val' in split, or pass only unseen "
            "rows and no split."
        )
    return split, notes


def stratified_part(
    rows: Ints, strata: Ints, share: float, rng: np.random.Generator, subjects: Ints | None = None
) -> tuple[Ints, Ints]:
    """Draw `share` of each stratum's rows, or subjects. Returns the drawn rows and the rest."""
    if subjects is not None:
        leaders = rows[np.unique(subjects[rows], return_index=True)[1]]
        is_drawn = np.isin(
            subjects[rows], subjects[stratified_part(leaders, strata, share, rng)[0]]
        )
        return np.sort(rows[is_drawn]), np.sort(rows[~is_drawn])
    order = rng.permutation(rows)
    order = order[np.argsort(strata[order], kind="stable")]
    # Every (1/share)-th row along the strata, so that rounding never adds up.
    drawn = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    return np.sort(order[drawn]), np.sort(order[~drawn])


def stratified_sample(strata: Ints, size: int, rng: np.random.Generator) -> Ints:
    """About `size` ascending positions, in proportion, except that small strata keep more rows."""
    counts = np.bincount(strata)
    floor = min(_SMALL_STRATUM, size // (4 * int(np.count_nonzero(counts))) + 1)
    quotas = np.maximum(counts * size // len(strata), floor)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    place = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.sort(order[place < quotas[strata[order]]])


def stratified_folds(
    strata: Ints, n_folds: int, rng: np.random.Generator, subjects: Ints | None = None
) -> Ints:
    """Each row's fold, with every stratum dealt out evenly and a subject's rows kept together."""
    if subjects is not None:
        _, leaders, own = np.unique(subjects, return_index=True, return_inverse=True)
        return stratified_folds(strata[leaders], n_folds, rng)[own]
    order = rng.permutation(len(strata))
    folds = np.empty(len(strata), dtype=np.int64)
    folds[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % n_folds
    return folds
