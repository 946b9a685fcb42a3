"""The rows of a training run: their source, their classes, their attributes and their split."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import Column, take_attributes
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Ints
from worstgroup.data.attributes import Bins, as_attributes, named_columns, require_bins_used
from worstgroup.data.frames import as_polars
from worstgroup.data.inputs import match_classes
from worstgroup.data.labels import blank_labels_notes, read_labels
from worstgroup.data.sources import Source, open_source, table_source
from worstgroup.data.splits import TEST_SHARE, Split, read_split, stratified_part
from worstgroup.data.store import Dataset
from worstgroup.data.tables import find_column
from worstgroup.methods.held_out import HeldOut
from worstgroup.methods.registry import make_rule
from worstgroup.methods.selection import Scorer, default_rule
from worstgroup.workflow.columns import Roles, optional_column, select

_VAL_SHARE_OF_TRAIN = 0.15


@dataclass(frozen=True)
class TrainingRows:
    """`table` is the user's, with the final `split`."""

    table: pl.DataFrame
    labels: Column
    attributes: dict[str, Column]
    audit_attributes: dict[str, Column]
    split: Split
    notes: tuple[str, ...]

    def scorer(self, selection: str | None, grouping: Grouping) -> Scorer:
        """A selection rule bound to the 'val' rows."""
        val, nothing = self.split.val, np.zeros((len(self.split.val), 0))
        rows = HeldOut(
            features=nothing,
            logits=nothing,
            labels=self.labels.codes[val],
            classes=self.labels.values,
            is_adapt=np.zeros(len(val), dtype=bool),
            attributes=take_attributes(self.attributes, val),
            grouping=grouping,
        )
        if selection is None:
            return default_rule(rows).scorer(rows)
        require_choice("selection rule for training", selection, ("worst-class", "worst-group"))
        return make_rule(selection).scorer(rows)


def read_source(data: Any, **columns: str | None) -> Source:
    """Image paths in a frame start from the working folder."""
    if isinstance(data, str | PathLike):
        return open_source(data, **columns)
    return table_source(as_polars(data, "data"), Path(), **columns)


def training_rows(
    table: pl.DataFrame, roles: Roles, bins: Bins | None, adapt_share: float, seed: int
) -> TrainingRows:
    data, labels = Dataset(table), read_labels(find_column(table, roles.label))
    marks = optional_column(data, roles.split, "split")
    given = None if marks is None else read_split(marks)
    split, notes = _completed(given, labels.codes, adapt_share, np.random.default_rng(seed))
    used = np.arange(len(labels)) if given is None else np.union1d(given.outside_test, given.test)
    notes += blank_labels_notes(labels, used)
    classes = labels.take(split.train).values
    if len(classes) < 2 or not len(split.val):
        raise InputError(
            f"There are {len(split.train)} 'train' rows, of the classes [{listing(classes)}], and "
            f"{len(split.val)} 'val' rows. Training needs both, and two classes. Check the split."
        )
    known, audited = select(data, roles.attributes), select(data, roles.audit_attributes)
    require_bins_used(bins, [*named_columns(known), *named_columns(audited)])
    attributes = as_attributes(known, bins, split.outside_test)
    names = np.full(len(table), "unused")
    for name, rows in vars(split).items():
        names[rows] = name
    others = table.drop(name for name in table.columns if name.strip().casefold() == "split")
    return TrainingRows(
        others.with_columns(split=pl.Series(names)),
        match_classes(labels, classes),
        attributes,
        as_attributes(audited, bins, split.outside_test) or attributes,
        split,
        tuple(notes),
    )


def _completed(
    split: Split | None, labels: Ints, adapt_share: float, rng: np.random.Generator
) -> tuple[Split, list[str]]:
    notes = []
    split = split and Split(*(rows[labels[rows] >= 0] for rows in vars(split).values()))
    if split is None:
        test, rest = stratified_part(np.flatnonzero(labels >= 0), labels, TEST_SHARE, rng)
        split = Split(train=rest, adapt=rest[:0], val=rest[:0], test=test)
        notes.append(f"No split was given, so {len(test):,} rows were set aside for the test.")
    if not len(split.val):
        val, train = stratified_part(split.train, labels, _VAL_SHARE_OF_TRAIN, rng)
        split = replace(split, train=train, val=val)
        notes.append(f"{len(val):,} training rows were set aside to choose the epoch.")
    if adapt_share and not len(split.adapt):
        adapt, train = stratified_part(split.train, labels, adapt_share, rng)
        split = replace(split, train=train, adapt=adapt)
        notes.append(f"{len(adapt):,} training rows were kept from the model, to adapt on.")
    return split, notes
