"""The rows of a training run: their source, their classes, their attributes and their split."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split, Splitter
from worstgroup.data.io.tables import as_polars, find_column
from worstgroup.data.layouts.sources import Source, open_source, table_source
from worstgroup.data.stores.store import Dataset
from worstgroup.data.validation.attributes import (
    Bins,
    as_attributes,
    named_columns,
    require_bins_used,
)
from worstgroup.data.validation.inputs import blank_labels_notes, match_classes, read_labels
from worstgroup.data.validation.splits import read_split
from worstgroup.methods.contract import Scorer
from worstgroup.methods.registry import make_rule
from worstgroup.methods.selection.rules import default_rule
from worstgroup.workflow.files.arguments import Roles, optional_column, select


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
        rows = Rows.of(self.labels, self.attributes, grouping).take(self.split.val)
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
    split, notes = Splitter(labels.codes, np.random.default_rng(seed)).for_training(
        given, adapt_share
    )
    used = np.arange(len(labels)) if given is None else given.used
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
    others = table.drop(name for name in table.columns if name.strip().casefold() == "split")
    return TrainingRows(
        others.with_columns(split=pl.Series(split.marks(len(table)))),
        match_classes(labels, classes),
        attributes,
        as_attributes(audited, bins, split.outside_test) or attributes,
        split,
        tuple(notes),
    )
