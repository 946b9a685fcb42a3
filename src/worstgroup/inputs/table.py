"""The user's rows as named columns, whether they came as a frame, a store or a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import narwhals as nw
import polars as pl

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.core.types import FilePath, Floats, Frame, Ints, Mask
from worstgroup.inputs.arrays import as_frame, count_rows
from worstgroup.inputs.hugging_face import from_dataset, is_dataset
from worstgroup.inputs.stores.store import Dataset, open_data
from worstgroup.inputs.tables.cells import IsUsed, RawTable, column_key, every_column
from worstgroup.inputs.tables.column_types import Origin, as_written
from worstgroup.inputs.tables.files import SEPARATORS, as_polars, read_cells
from worstgroup.inputs.tables.joins import joined
from worstgroup.inputs.tables.nested import columns_at, parents, spread_columns
from worstgroup.inputs.tables.parquet import parquet_files
from worstgroup.inputs.tables.scan import Scan, is_stream, scanned

Source: TypeAlias = Dataset | Frame | FilePath
"""Rows whose columns other arguments may name: a store, a frame, their path, or a stream."""

Typer: TypeAlias = Callable[[pl.Series, Origin, pl.Series], pl.Series]
"""Gives a type to a file's column of text, by the rows that the last argument marks."""


@dataclass(frozen=True)
class Reduction:
    """How a table stands for a source of `total` rows, which was too large to read whole.

    `numbers` are its rows' own in the source. With `counts`, each row stands for that many
    identical ones, and has the number -1 if it is their summary.
    """

    numbers: Ints
    total: int
    counts: Floats | None = None


@dataclass(frozen=True)
class Table:
    """The user's columns, in their own kind of frame. A matrix is a store's `features` instead.

    The columns in `origins` are a file's text, which gets its type when it is asked for.
    """

    frame: nw.DataFrame[Any]
    store: Dataset
    origins: Mapping[str, Origin] = field(default_factory=dict)
    path: Path | None = None
    holders: Mapping[str, str] = field(default_factory=dict)  # the column that a path led into
    numbered: frozenset[str] = frozenset()  # of names, which a Hugging Face dataset held as numbers
    reduction: Reduction | None = None

    @classmethod
    def open(cls, source: Any, is_used: IsUsed = every_column) -> "Table":
        """A file's columns that are not used may come back empty."""
        if isinstance(source, Table):
            return source
        if isinstance(source, Scan):
            if source.path is not None:
                return cls.open(source.path)
            return cls.open(source.collect(source.rows))
        if is_stream(source):
            return cls.open(scanned(source))
        if isinstance(source, str | PathLike):
            is_store = (path := Path(source)).is_dir() and not parquet_files(path)
            if is_store or path.suffix.lower() == ".npz":
                return replace(cls.open(open_data(path)), path=path)
            rows, origins = read_cells(path, is_used)
            return replace(cls.open(rows), origins=origins, path=path)
        if isinstance(source, Dataset):
            return cls(nw.from_native(source.rows), source)
        if is_dataset(source):
            rows, numbered = from_dataset(source)
            return replace(cls.open(rows), numbered=numbered)._spread()
        if isinstance(source, Mapping):
            source = as_polars(source, "The data")
        if (frame := as_frame(source)) is None:
            if isinstance(lazy := nw.from_native(source, pass_through=True), nw.LazyFrame):
                return cls.open(lazy.collect().to_native())
            return cls.open(Dataset(pl.DataFrame(), source))
        return cls(frame, Dataset(pl.DataFrame()))

    @property
    def features(self) -> Any:
        return self.store.features

    @property
    def whole(self) -> Any:
        """The features, or else the frame."""
        return self.frame.to_native() if self.features is None else self.features

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.frame.columns))

    @property
    def folder(self) -> Path:
        """Where the image paths in it start."""
        return (
            Path() if self.path is None else self.path if self.path.is_dir() else self.path.parent
        )

    def __len__(self) -> int:
        return len(self.frame) if self.features is None else count_rows(self.features, "features")

    @property
    def counts(self) -> Floats | None:
        """How many of the source's rows each row stands for, if that is not one."""
        return None if self.reduction is None else self.reduction.counts

    def in_source(self, rows: Ints) -> Ints:
        """The numbers that some rows have there."""
        return rows if self.reduction is None else self.reduction.numbers[rows]

    def has(self, name: str) -> bool:
        return column_key(name) in self._spellings

    def find(self, name: str) -> str:
        """The column's own spelling. Letter case and stray spaces are ignored."""
        alike = [name] if name in self._places else self._spellings.get(column_key(name), [])
        if len(alike) > 1:
            raise InputError(f"{name!r} could be any of {listing(alike)}. Spell it as one of them.")
        if not alike:
            raise unknown_name("column", name, self.names)
        return alike[0]

    def find_all(self, names: Iterable[str]) -> Iterator[str]:
        """As `find`, but the name of a nested object gives all of its fields."""
        for name in names:
            fields = [] if self.has(name) else [n for n in self.names if n.startswith(f"{name}.")]
            yield from fields or [self.find(name)]

    def column(self, name: str, typer: Typer | None = None, deciding: Mask | None = None) -> Any:
        """Typed by the `deciding` rows, or by all. A type that its source gave it stays."""
        column = self._columns[self._places[own := self.find(name)]].to_native()
        if own not in self.origins:
            return column
        if typer is None:
            return self.origins[own].tidied(column)
        rows = pl.repeat(True, len(column), eager=True) if deciding is None else pl.Series(deciding)
        return typer(column, self.origins[own], rows)

    def select(
        self, names: Sequence[str], typer: Typer | None = None, deciding: Mask | None = None
    ) -> Any:
        """A frame of those columns, under the names that they are asked for by."""
        if self.frame.implementation.is_polars():
            return pl.DataFrame({name: self.column(name, typer, deciding) for name in names})
        if list(names) == self.names:
            return self.frame.to_native()
        own = list(map(self.find, names))
        part = self.frame[:, [self._places[name] for name in own]]
        return part.rename({a: b for a, b in zip(own, names, strict=True) if a != b}).to_native()

    def with_paths(self, names: Iterable[str]) -> "Table":
        """With a column for each of `names` that is a dotted path into another column."""
        paths = [name for name in dict.fromkeys(names) if "." in name and not self.has(name)]
        if not paths or not any(True for _ in columns_at(self.frame, paths)):
            return self
        table = self._spread()
        found = list(columns_at(self.frame, (path for path in paths if not table.has(path))))
        frame = nw.from_native(table.frame.to_native().with_columns(found))
        holders = {c.name: table.find(p) for c in found for p in parents(c.name) if table.has(p)}
        return replace(table, frame=frame, holders=holders)

    def _spread(self) -> "Table":
        """As a polars frame, with the fields of objects as columns, as a JSON file has them."""
        columns: dict[str, Any] = {}
        for name, column in zip(self.names, self._columns, strict=True):
            fields = spread_columns(column)
            columns |= {name: column.to_native()} if fields is None else {f.name: f for f in fields}
        return replace(self, frame=nw.from_native(as_polars(columns, "The data")))

    def joined(self, path: FilePath, id_name: str | None) -> "Table":
        """With the columns of a second file."""
        own = RawTable(as_polars(self.frame.to_native(), "The data"), dict(self.origins))
        rows, origins = joined(own, Path(path), id_name)
        return replace(self, frame=nw.from_native(rows), origins=origins)

    def dataset(self, names: Iterable[str]) -> Dataset:
        """Those columns as they were written, with a store's images or texts, for people to see."""
        return replace(self.store, rows=as_polars({n: self.column(n) for n in names}, "The data"))

    def copied(self, names: Sequence[str], out: Path | None, *typed: Any) -> pl.DataFrame:
        """Columns for the file `out`: as they were written, if it would mean the same by them.

        If not, they are taken from the frames that the job has `typed`, where those have numbers.
        """
        frames = (frame for frame in typed if isinstance(frame, pl.DataFrame))
        numbers = {each.name: each for frame in frames for each in frame if each.dtype.is_numeric()}
        is_delimited = out is not None and out.suffix.lower() in SEPARATORS

        def copy(name: str) -> Any:
            if name not in self.origins or (is_delimited and "," not in self.origins[name].marks):
                return self.column(name)
            return numbers[name] if name in numbers else self.column(name, as_written)

        return as_polars({name: copy(name) for name in map(self.find, names)}, "The data")

    def is_key(self, name: str) -> bool:
        """Whether it has a column of that name with a different value in every row."""
        column = self._columns[self._places[name]] if name in self._places else None
        return column is not None and not column.null_count() and column.n_unique() == len(self)

    def free_name(self, name: str) -> str:
        """`name`, numbered if a column already has it."""
        numbered = (f"{name}_{number}" for number in range(2, len(self.names) + 3))
        return next(option for option in (name, *numbered) if not self.has(option))

    @cached_property
    def _columns(self) -> list[nw.Series[Any]]:
        return list(self.frame.iter_columns())

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _spellings(self) -> dict[tuple[str, ...], list[str]]:
        found: dict[tuple[str, ...], list[str]] = {}
        for name in self.names:
            found.setdefault(column_key(name), []).append(name)
        return found


def features_in(given: Any) -> Any:
    """The features of a store or of its path. Anything else stays as it is."""
    if not isinstance(given, Dataset | PathLike):
        return given
    return Table.open(given).whole


def is_source(given: Any, following: Any) -> bool:
    """Whether a job's first argument is a table, and not its labels."""
    if isinstance(given, str):
        return isinstance(following, str) or following is None or Path(given).exists()
    if isinstance(given, Dataset | PathLike | Scan) or is_dataset(given) or is_stream(given):
        return True
    if isinstance(given, Mapping):
        return len(given) > 1 or isinstance(following, str)
    frame = nw.from_native(given, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.shape[1] > 1 or isinstance(following, str)
    return isinstance(frame, nw.LazyFrame)
