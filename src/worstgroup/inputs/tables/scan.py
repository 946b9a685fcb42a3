"""`Scan`: a table with too many rows to hold in memory, which is read in pieces."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import narwhals as nw
import polars as pl

from worstgroup.core.types import Progress, no_progress
from worstgroup.inputs.tables.files import reading_table
from worstgroup.inputs.tables.parquet import parquet_files, scan_parquet

MOST_ROWS = 1_000_000  # a table with no more is read whole
ROW = "\0row"  # no user's column has this name
_BATCH_ROWS = 1_000_000
_MIXER = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio; products wrap around


@dataclass(frozen=True)
class Scan:
    """A lazy table with its size. `spool` is a temporary folder that holds a stream's rows."""

    rows: pl.LazyFrame
    size: int
    path: Path | None = None
    spool: TemporaryDirectory[str] | None = None

    @property
    def names(self) -> list[str]:
        return self.rows.collect_schema().names()

    @property
    def numbered(self) -> pl.LazyFrame:
        return self.rows.with_row_index(ROW)

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with reading_table(self.path or "the data"):
            return query.collect(engine="streaming")

    def batches(self, query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        return _batches(query, self.path)

    def mapped(
        self, function: Callable[[pl.DataFrame], pl.DataFrame], progress: Progress = no_progress
    ) -> Iterator[pl.DataFrame]:
        done = 0
        for batch in self.batches(self.rows):
            progress("Predicting", done, self.size)
            yield function(batch)
            done += len(batch)

    def sample(self, share: float | pl.Expr, names: Sequence[str]) -> pl.DataFrame:
        """That share of the rows, with their numbers in the column `ROW`."""
        query = self.numbered.filter(is_sampled(share)).select(ROW, by_name(names))
        return self.collect(query)


def is_sampled(share: float | pl.Expr) -> pl.Expr:
    """By a hash of the row's number. It is ours, since that of polars changes between releases."""
    mixed = (pl.col(ROW).cast(pl.UInt64) + 1) * (factor := pl.lit(_MIXER, pl.UInt64))
    return (mixed ^ (mixed // pl.lit(2**32, pl.UInt64))) * factor / 2.0**64 < share


def by_name(names: Iterable[str]) -> pl.Expr:
    return pl.col(list(names))


def is_stream(source: Any) -> bool:
    """Whether it gives its rows as an Arrow stream, and is no frame or column in memory."""
    wrapped = nw.from_native(source, allow_series=True, pass_through=True)
    is_in_memory = isinstance(wrapped, nw.DataFrame | nw.Series)
    return hasattr(source, "__arrow_c_stream__") and not is_in_memory


def scanned(source: Any) -> Any:
    """A `Scan`, for Parquet, a lazy frame or a stream with over `MOST_ROWS`. Or else the source.

    A small lazy frame or stream comes back as a frame.
    """
    if isinstance(source, str | PathLike):
        if not parquet_files(path := Path(source)):
            return source
        with reading_table(path):
            size = (rows := scan_parquet(path)).select(pl.len()).collect().item()
        return Scan(rows, size, path) if size > MOST_ROWS else source
    if isinstance(source, pl.LazyFrame):
        with reading_table("the data"):
            size = source.select(pl.len()).collect(engine="streaming").item()
            return Scan(source, size) if size > MOST_ROWS else source.collect()
    if is_stream(source):
        stream = pl.scan_arrow_c_stream(source)
        return spooled(chain([stream.clear().collect()], _batches(stream, None)))
    return source


def spooled(batches: Iterable[pl.DataFrame]) -> Scan | pl.DataFrame:
    """Batches can be read only once, so beyond `MOST_ROWS` they are copied to temporary files."""
    held, size, rest = [], 0, iter(batches)
    for batch in rest:
        held.append(batch)
        if (size := size + len(batch)) > MOST_ROWS:
            break
    else:
        return pl.concat(held)
    spool, files, size = TemporaryDirectory(prefix="worstgroup-"), list[Path](), 0
    for batch in chain((held.pop(0) for _ in range(len(held))), rest):
        files.append(Path(spool.name, f"{len(files)}.parquet"))
        batch.write_parquet(files[-1], compression="lz4")
        size += len(batch)
    return Scan(pl.scan_parquet(files, glob=False), size, spool=spool)


def _batches(query: pl.LazyFrame, path: Path | None) -> Iterator[pl.DataFrame]:
    with reading_table(path or "the data"):
        yield from query.collect_batches(chunk_size=_BATCH_ROWS, engine="streaming")
