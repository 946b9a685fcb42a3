"""Open a table or store, and give each column the type that its role asks for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import warn
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import Ints
from worstgroup.inputs.arrays import read_labels
from worstgroup.inputs.sampling import Sampling
from worstgroup.inputs.splits import holds_numbers
from worstgroup.inputs.stores.store import Dataset, open_data
from worstgroup.inputs.subjects import shared_id_column
from worstgroup.inputs.tables import column_types as types
from worstgroup.inputs.tables.cells import IsUsed, RawTable, every_column, only
from worstgroup.inputs.tables.column_types import Origin, with_iso_dates
from worstgroup.inputs.tables.files import (
    SEPARATORS,
    find_column,
    find_columns,
    outside_test,
    read_cells,
)
from worstgroup.inputs.tables.joins import joined
from worstgroup.inputs.vectors import holds_vectors
from worstgroup.models.base import BaseSpec

_BLANK_MARKS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"]

Source: TypeAlias = Path | Dataset
Typer: TypeAlias = Callable[[pl.Series, Origin, pl.Series], pl.Series]


@dataclass(frozen=True)
class Roles:
    """The columns that a user named. `split` defaults to a column of that name; 'none' is none."""

    label: str  # empty for an audit of decisions alone
    scores: Sequence[str] = ()
    attributes: Sequence[str] = ()
    audit_attributes: Sequence[str] = ()
    split: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    id: str | None = None
    predictions: str | None = None
    binned: Sequence[str] = ()
    weight: str | None = None
    subject: str | None = None
    against: Sequence[str] = ()
    vectors: str | None = None
    withheld: Sequence[str] = ()  # no features, like `ignore`, though the user did not list them
    reads_attributes: bool = False
    in_python: bool = False

    def advice(self, command_line: str, python: str) -> str:
        return python if self.in_python else command_line

    def no_features(self) -> Sequence[str]:
        """The attributes, unless they are features too."""
        return () if self.reads_attributes else (*self.attributes, *self.audit_attributes)

    def named(self) -> IsUsed:
        single = (
            self.label,
            self.predictions,
            self.split or "split",
            self.id,
            self.weight,
            self.subject,
        )
        several = (*self.scores, *self.attributes, *self.audit_attributes, *self.features)
        return only(*single, *several, *self.against)

    def split_column(self, data: Dataset) -> pl.Series | None:
        column = optional_column(data, self.split, "split")
        if self.split is None and column is not None and holds_numbers(column):
            how = self.advice("--split split, or --split none", "split='split', or split='none'")
            raise InputError(
                f"The column {column.name!r} holds numbers, which may be folds, or 0 for train, 1 "
                f"for val and 2 for test. Say whether it is the split: {how}."
            )
        return column

    def id_column(self, data: Dataset) -> pl.Series | None:
        return None if self.id is None else find_column(data.rows, self.id)

    def sampling(self, data: Dataset) -> dict[str, pl.Series | None]:
        """The arguments that say how the rows were sampled."""
        named = {"sample_weight": self.weight, "subjects": self.subject}
        has_vectors = any(kind.is_nested() for kind in data.rows.dtypes)
        if self.subject is None and (data.features is not None or has_vectors):
            named["subjects"] = shared_id_column(data.rows)  # which no job would otherwise see
        return {
            key: None if name is None else find_column(data.rows, name)
            for key, name in named.items()
        }

    def other_columns(self, data: Dataset, *spared: str) -> list[str]:
        """Those that have no other role, and are not left out."""
        single = self.predictions, self.id, self.weight, self.subject
        names = [*filter(None, [self.label, *single]), *self.scores, *self.ignore, *self.withheld]
        named = [*find_columns(data.rows, [*names, *spared]), self.split_column(data)]
        taken = {column.name for column in named if column is not None}
        return [name for name in data.rows.columns if name not in taken]


@dataclass(frozen=True, kw_only=True)
class Typed(Dataset):
    """`inputs` has the same columns as `rows`, typed for a model: an attribute can be both."""

    inputs: pl.DataFrame
    cells: RawTable

    def copied(self, names: Sequence[str], out: Path) -> pl.DataFrame:
        """Columns for an output: as they were written, if that file would mean the same by them."""
        columns = {}
        both = zip(
            find_columns(self.cells.rows, names), find_columns(self.rows, names), strict=True
        )
        for text, typed in both:
            origin = self.cells.origins.get(text.name)
            if origin is None or (out.suffix.lower() in SEPARATORS and "," not in origin.marks):
                columns[text.name] = text
            elif typed.dtype.is_numeric():
                columns[text.name] = typed
            else:
                columns[text.name] = types.as_written(text, origin, outside_test(None, len(text)))
        return pl.DataFrame(columns)

    def typed(self, names: Iterable[str], typer: Typer, deciding: pl.Series | None = None) -> Self:
        """By the `deciding` rows, or all. A type that the file gave, as Parquet does, stays."""
        columns, origins = self.rows.to_dict(), self.cells.origins
        deciding = outside_test(None, len(self.rows)) if deciding is None else deciding
        for text in find_columns(self.cells.rows, names):
            if text.name in origins:
                columns[text.name] = typer(text, origins[text.name], deciding)
        return replace(self, rows=pl.DataFrame(columns))


def read_to_audit(source: Source, roles: Roles) -> Typed:
    return _with_roles(open_cells(source, every_column), roles, None)


def read_to_repair(
    source: Source,
    roles: Roles,
    seed: int,
    groups: Path | None = None,
    *,
    model_picks: bool = False,
) -> Typed:
    """`model_picks` says that a model picks its own columns, among which may be attributes."""
    data = open_cells(source, roles.named() if roles.features and groups is None else every_column)
    if groups is not None:
        cells = joined(data.cells, groups, roles.id)
        # Its other columns are no features: `predict` will not have them.
        is_named, is_ignored = roles.named(), only(*roles.ignore)
        added = cells.rows.columns[data.rows.width :]
        spare = [name for name in added if not (model_picks or is_named(name) or is_ignored(name))]
        cells = cells._replace(rows=cells.rows.drop(spare))
        data = replace(data, rows=cells.rows, cells=cells)
    deciding = _deciding(data, roles, seed)
    data = _with_roles(data, roles, deciding)
    spared = () if model_picks else roles.no_features()
    features = _features(data, roles, *spared) if data.features is None else []
    if not model_picks and vector_column(data, roles) is not None:
        features = []
    return replace(data, inputs=data.typed(features, types.as_feature, deciding).rows)


def read_to_discover(source: Source, roles: Roles, seed: int | None) -> Typed:
    """`seed` draws the test rows, if there are to be any and the data marks none."""

    def as_searched(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
        return with_iso_dates(types.as_feature_or_name(column, origin, deciding), deciding)

    data = open_cells(source, every_column)
    deciding = _deciding(data, roles, seed)
    data = _with_roles(data, roles, deciding)
    return data.typed(_features(data, roles), as_searched, deciding)


def read_to_predict(
    path: Path, spec: BaseSpec, scores: Sequence[str], keep: Sequence[str]
) -> Typed:
    """Each column gets the type that it had when the run was fitted."""
    names = feature_names(spec)
    reads_all = spec.needs_estimator and not spec.columns
    outputs = scores or spec.score_columns or ()
    data = open_cells(path, every_column if reads_all else only(*names, *outputs, *keep))
    is_text, is_number = only(*spec.text_columns), only(*spec.number_columns)
    if not spec.needs_estimator:
        encoded = spec.encoder.columns if spec.encoder else ()
        is_text, is_number = only(*(c.name for c in encoded if c.categories)), every_column

    def as_fitted(column: pl.Series, origin: Origin, rows: pl.Series) -> pl.Series:
        if is_text(column.name):
            return types.respelled(column, rows)
        # An earlier run of a pickled model did not record its columns' types.
        typer = types.as_number if is_number(column.name) else types.as_feature
        return typer(column, origin, rows)

    if data.features is None:
        data = data.typed(data.rows.columns if reads_all else names, as_fitted)
    return data.typed(outputs, types.as_number)


def feature_names(spec: BaseSpec) -> Sequence[str]:
    return spec.columns or ([each.name for each in spec.encoder.columns] if spec.encoder else [])


def optional_column(data: Dataset, name: str | None, default: str) -> pl.Series | None:
    if name is None:
        present = [c for c in data.rows.columns if c.strip().casefold() == default]
        return data.rows[present[0]] if present else None
    return None if name.casefold() == "none" else find_column(data.rows, name)


def drawn_split(
    labels: pl.Series, seed: int, *, needs_training: bool, subjects: Ints | None = None
) -> pl.Series:
    """The split that a repair would draw, drawn first so that its test rows can be spared."""
    codes, rng = read_labels(labels).codes, seeded(seed).spawn(1)[0]
    split, _ = Splitter(codes, rng, subjects).for_repair(None, needs_training=needs_training)
    return pl.Series("split", split.marks(len(codes), "train"))  # a row with no label is in no part


def vector_column(data: Dataset, roles: Roles) -> pl.Series | None:
    """A table's embeddings. They are then its only features, as a store's are."""
    if roles.vectors is not None:
        return find_column(data.rows, roles.vectors)
    if data.features is not None or not any(kind.is_nested() for kind in data.rows.dtypes):
        return None
    free = roles.features or roles.other_columns(data)
    found = list(filter(holds_vectors, find_columns(data.rows, free)))
    if len(found) > 1:
        advice = roles.advice(
            "Leave out the others with --ignore", "Drop the others from the frame"
        )
        raise InputError(
            f"The columns {listing(each.name for each in found)} all hold vectors, and only one "
            f"can be the features. {advice}, or name them as the model's scores."
        )
    return found[0] if found else None


def open_cells(source: Source, is_used: IsUsed) -> Typed:
    if isinstance(source, Typed):
        return source
    if isinstance(source, Path) and not (source.is_dir() or source.suffix.lower() == ".npz"):
        cells = read_cells(source, is_used)
        return Typed(cells.rows, inputs=cells.rows, cells=cells)
    store = open_data(source) if isinstance(source, Path) else source
    stored = {each.name: getattr(store, each.name) for each in fields(Dataset)}
    return Typed(**stored, inputs=store.rows, cells=RawTable(store.rows, {}))


def _deciding(data: Typed, roles: Roles, seed: int | None) -> pl.Series | None:
    """The rows that may decide a column's type: no test row, be it marked or yet to be drawn."""
    if not data.cells.origins:
        return None
    if (split := roles.split_column(data)) is not None:
        split = data.typed([split.name], types.as_name).rows[split.name]
    elif seed is not None:
        labels = find_column(data.typed([roles.label], types.as_name).rows, roles.label)
        whose = roles.sampling(data.typed(filter(None, [roles.subject]), types.as_written))[
            "subjects"
        ]
        subjects = Sampling.read(None, whose, np.arange(0)).subjects
        split = drawn_split(labels, seed, needs_training=False, subjects=subjects)
    return outside_test(split, len(data.rows))


def _with_roles(data: Typed, roles: Roles, deciding: pl.Series | None) -> Typed:
    if (split := roles.split_column(data)) is not None:
        data = data.typed([split.name], types.as_name)
    is_binned = only(*roles.binned)
    attributes = (*roles.attributes, *roles.audit_attributes)
    data = data.typed(filter(None, [roles.id, roles.subject]), types.as_written)
    data = data.typed(filter(None, [roles.weight]), types.as_number, deciding)
    data = data.typed([n for n in attributes if not is_binned(n)], types.as_name, deciding)
    data = data.typed([*roles.scores, *filter(is_binned, attributes)], types.as_number, deciding)
    for column in find_columns(data.rows, attributes):
        _warn_of_blank_marks(column, f"value of {column.name}", "group")
    if not roles.label:
        return data.typed(filter(None, [roles.predictions]), types.as_feature)
    data = data.typed([roles.label], types.as_name, deciding)
    labels = find_column(data.rows, roles.label)
    _warn_of_blank_marks(labels, "label", "class")

    def as_prediction(column: pl.Series, origin: Origin, rows: pl.Series) -> pl.Series:
        """Spelled as the labels are, or else whatever it holds: 1.0 for the class 1, or scores."""
        if labels.dtype == pl.String and column.is_in(labels.unique().implode()).any():
            return types.respelled(column, rows)
        return types.as_feature(column, origin, rows)

    return data.typed(filter(None, [roles.predictions, *roles.against]), as_prediction)


def _warn_of_blank_marks(column: pl.Series, what: str, kind: str) -> None:
    if column.dtype == pl.String and (marks := column.filter(column.is_in(_BLANK_MARKS))).len():
        warn(
            f"The {what} {marks[0]!r} is read as a {kind}. If it is a blank, leave the cell empty."
        )


def _features(data: Typed, roles: Roles, *spared: str) -> Sequence[str]:
    others = roles.other_columns(data, *spared)  # which refuses a misspelt name in any case
    return roles.features or others
