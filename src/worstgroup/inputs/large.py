"""Tables that are too large to read whole. Some jobs take a sample, and others count the rows.

To count, rows that agree in all that a job reads become one row with their number. Scores seldom
agree, so they are put in bins. No bin spans a threshold, and so every decision is kept.
"""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.inputs.attributes import edges_of
from worstgroup.inputs.data import Data
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Names, Roles
from worstgroup.inputs.subjects import audited_subjects, is_named_as_id, subject_columns
from worstgroup.inputs.table import Reduction, Table
from worstgroup.inputs.tables import scan as scans
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.scan import ROW, Scan, by_name, is_sampled, scanned

SUBJECT_SETS = 100
_SAMPLE_SHARE = 0.1  # of `MOST_ROWS`: the rows that are kept as they are, beside the counts
_MOST_CELLS, _FEWEST_BINS, _MOST_BINS = 100_000, 8, 512
_SCREENED_COLUMNS = 16  # beside those with a role, to find copies by
_COUNT, _SET, _SQUARES = "\0count", "\0set", "\0squares"
_OUTPUTS = ("scores", "predictions", "against")
_ROW_NUMBER = re.compile(r"( in [\d,]+ rows, first)? in row \d+ \(counting from 0\)")


def read_sampled(source: Any, roles: Roles) -> Data:
    """As `read`. Of a large table it takes a sample, with as many rows of each part of a split."""
    if not isinstance(scan := scanned(source), Scan) or not _are_named(roles, scan):
        return read(scan, roles, takes_several_labels=True)
    share: Any = scans.MOST_ROWS / scan.size
    for name in filter(only(roles.split or "split"), scan.names):
        parts = scan.collect(scan.rows.group_by(name).agg(pl.len().alias(_COUNT)))
        shares = scans.MOST_ROWS / len(parts) / parts[_COUNT]
        share = pl.col(name).replace_strict(parts[name], shares, return_dtype=pl.Float64)
    sample = scan.sample(share, scan.names)
    data = read(_table(scan, sample), roles, takes_several_labels=True)
    text = f"The table has {scan.size:,} rows, and a sample of {len(sample):,} was used."
    return data.noting(Note("sample", text))


def read_counted(source: Any, roles: Roles, thresholds: Sequence[Any] = (), **reading: Any) -> Data:
    """As `read`. A large table comes as a sample of its rows, and the counts of all the others."""
    if not isinstance(scan := scanned(source), Scan) or not _are_named(roles, scan):
        return read(scan, roles, **reading)
    is_named = only("split", *roles.mentioned())
    others = [n for n, dtype in scan.rows.collect_schema().items() if not dtype.is_nested()]
    screened = [name for name in others if not is_named(name)][:_SCREENED_COLUMNS]
    names = [n for n in scan.names if is_named(n) or is_named_as_id(n) or n in screened]
    sample = scan.sample(share := _SAMPLE_SHARE * scans.MOST_ROWS / scan.size, names)
    with warnings.catch_warnings(action="ignore"), without_row_numbers():
        pilot = read(_table(scan, sample), roles, **reading)
        counter = _Counter(pilot, sample, [float(t) for t in thresholds if np.isscalar(t)])  # type: ignore[arg-type]
    if pilot.label_columns or not counter.is_useful:
        return read(_table(scan, scan.sample(1, names)), roles, **reading)
    cells = counter.count(scan, scan.numbered.filter(~is_sampled(share)))
    own = sample.with_columns(counter.subject_set, pl.lit(1.0).alias(_COUNT))
    both = pl.concat(
        [own.select(ROW, by_name(dict.fromkeys([*cells.columns, *counter.ids]))), cells],
        how="diagonal_relaxed",
    )
    subjects = _SET if counter.subjects else None
    roles = replace(roles, bins=counter.bins or None, subjects=subjects, columns=None, ignore=None)
    return read(_table(scan, both), roles, **reading).noting(counter.note(scan.size))


@contextmanager
def without_row_numbers(data: Data | None = None) -> Iterator[None]:
    """A row's number among the counts would only mislead."""
    try:
        yield
    except InputError as error:
        if data is not None and data.table.reduction is None:
            raise
        raise InputError(_ROW_NUMBER.sub(" in some rows", error.message)) from error


def _are_named(roles: Roles, scan: Scan) -> bool:
    """Whether each role is among the table's own columns. Values would need every row."""
    given = [value for _, value, _ in replace(roles, split=None).given()]
    names = list(chain.from_iterable(v if isinstance(v, list | tuple) else [v] for v in given))
    is_column, is_split = only(*scan.names), isinstance(roles.split, str | None)
    are_columns = all(isinstance(name, str) and is_column(name) for name in names)
    return are_columns and is_split and not (roles.answers() or roles.proxies or roles.join)


def _table(scan: Scan, rows: pl.DataFrame) -> Table:
    counts = rows[_COUNT].to_numpy() if _COUNT in rows.columns else None
    reduction = Reduction(rows[ROW].cast(pl.Int64).fill_null(-1).to_numpy(), scan.size, counts)
    table = Table.open(rows.drop(ROW, _COUNT, strict=False))
    return replace(table, path=scan.path, reduction=reduction)


class _Counter:
    """Which rows count as the same, as a sample of them suggests."""

    def __init__(self, pilot: Data, sample: pl.DataFrame, thresholds: Sequence[float]) -> None:
        named = {role: list(n) for role, n, _ in pilot.roles.given() if isinstance(n, Names)}
        self.weight = named.pop("sample_weight", [""])[0]
        self.ids = named.pop("ids", [])  # only the sample's rows keep theirs
        self.subjects = named.pop("subjects", []) or _found_subjects(pilot)
        self.bins = {n: edges_of(pilot.audit_attributes[n].values) or [] for n in pilot.bins}
        outputs = [named.pop(role) for role in _OUTPUTS if role in named]
        scores = [own for own in outputs if _are_scores(sample.select(by_name(own)))]
        self.has_many_classes = any(len(own) > 2 for own in scores)
        self.means = list(dict.fromkeys(chain(*scores)))
        read = chain(*(n for role, n in named.items() if role != "columns"), *outputs)
        self.exact = [n for n in dict.fromkeys(read) if n not in (*self.means, *self.bins)]
        keys = [*map(pl.col, self.exact), *(_bin(pl.col(n), e) for n, e in self.bins.items())]
        keys += [pl.col(self.weight) > 0, pl.col(self.weight) >= 0] if self.weight else []
        n_cells = sample.select(_numbered([pl.col(ROW) < 0, *keys])).n_unique()
        is_nested = any(sample[name].dtype.is_nested() for name in chain(*outputs))
        self.is_useful = n_cells < len(sample) / 2 and not is_nested
        room = _MOST_CELLS / n_cells / (SUBJECT_SETS if self.subjects else 1)
        self.n_bins = int(np.clip(room ** (1 / max(len(scores), 1)), _FEWEST_BINS, _MOST_BINS))
        keys += [k for own in scores for k in _score_keys(sample, own, self.n_bins, thresholds)]
        self.keys = _numbered(keys[len(self.exact) :])

    @property
    def subject_set(self) -> pl.Expr:
        """Random sets of subjects vary as the subjects do, and are few enough to count by."""
        found = pl.struct(self.subjects).hash() % SUBJECT_SETS if self.subjects else pl.lit(0)
        if len(self.subjects) == 1:  # a row with no subject stands alone
            alone = pl.col(ROW) % SUBJECT_SETS
            found = pl.when(pl.col(self.subjects).is_null()).then(alone).otherwise(found)
        return found.cast(pl.UInt8).alias(_SET)

    def count(self, scan: Scan, rows: pl.LazyFrame) -> pl.DataFrame:
        """By batches, since polars would keep every row until it knew all of so many cells."""
        summed = [*self.means, *filter(None, [self.weight])]
        sums = [by_name(summed).cast(pl.Float64).fill_null(np.nan), pl.lit(1.0).alias(_COUNT)]
        sums += [(pl.col(self.weight).cast(pl.Float64) ** 2).alias(_SQUARES)] * bool(self.weight)
        ends = [pl.col(n).alias(f"\0{end} {n}") for end in ("min", "max") for n in self.means]
        keyed = rows.select(*self.exact, *self.bins, *self.keys, self.subject_set, *sums, *ends)
        keys = [*self.exact, *(key.meta.output_name() for key in self.keys), _SET]
        totals = (
            by_name([*summed, _COUNT, *[_SQUARES] * bool(self.weight)]).sum(),
            by_name([*self.bins, *(f"\0min {name}" for name in self.means)]).min(),
            by_name(f"\0max {name}" for name in self.means).max(),
        )
        cells = keyed.clear().group_by(keys).agg(totals).collect()
        for batch in scan.batches(keyed):
            both = pl.concat([cells, batch.select(by_name(cells.columns))], rechunk=False)
            cells = scan.collect(both.lazy().group_by(keys).agg(totals))
        schema = rows.collect_schema()
        # Held within the cell's ends, so that rounding moves no mean across a threshold.
        means = (
            (pl.col(n) / pl.col(_COUNT))
            .clip(f"\0min {n}", f"\0max {n}")
            .cast(pl.Float32 if schema[n] == pl.Float32 else pl.Float64)
            for n in self.means
        )
        cells = cells.sort(k for k in keys if not cells[k].dtype.is_nested()).with_columns(means)
        cells = _with_weights(cells, self.weight) if self.weight else cells
        return cells.select(by_name([*self.exact, *self.bins, *summed, _SET, _COUNT]))

    def note(self, size: int) -> Note:
        text = f"The table's {size:,} rows were counted in pieces."
        if self.has_many_classes:
            text += " Every decision is exact. AUROC and calibration are those of a sample."
        elif self.means:
            text += (
                f" Every decision is exact. Scores were put in {self.n_bins:,} bins of equal size, "
                f"which can move any AUROC of all rows by about {2 / self.n_bins:.2g} at most."
            )
        if self.subjects:
            text += f" Rows that agree in {', '.join(self.subjects)} count as one subject."
        return Note("counted", text)


def _found_subjects(pilot: Data) -> list[str]:
    labels = 2 * (pilot.labels.codes.astype(np.int64) + 1)
    found = audited_subjects(pilot.content, None, labels, np.arange(len(pilot)))
    return [] if found is None else subject_columns(pilot.content)


def _are_scores(columns: pl.DataFrame) -> bool:
    """One column of few whole numbers may be classes, and is cheap to count exactly."""
    if not all(dtype.is_numeric() for dtype in columns.dtypes):
        return False
    values = columns[:, 0].cast(pl.Float64).drop_nans().drop_nulls()
    return columns.width > 1 or values.n_unique() > _MOST_BINS or (values != values.round()).any()


def _score_keys(
    sample: pl.DataFrame, names: list[str], n_bins: int, thresholds: Sequence[float]
) -> Iterator[pl.Expr]:
    """Each key holds on a convex set, so a cell's mean scores decide as all of its rows do."""
    columns = [pl.col(name) for name in names]
    ranked = columns[0]
    if len(names) > 1:
        yield pl.all_horizontal(each.cast(pl.Float64).is_finite() for each in columns)
    if len(names) > 2:
        yield pl.concat_list(columns).list.arg_max()
        return
    if len(names) == 2:
        ranked = columns[1].cast(pl.Float64) - columns[0]
        yield from (each >= threshold for each in columns for threshold in thresholds)
        odds = special.logit([each for each in thresholds if 0 < each < 1])
        thresholds = [*odds.tolist(), *(-odds).tolist()]
    values = sample.select(ranked).to_numpy()[:, 0]
    # A score that equals a cut has a bin of its own. So do infinite ones.
    cuts = np.array([0, 0.5, 1, *thresholds], np.float32 if values.dtype == np.float32 else float)
    edges = [cuts, np.nextafter(cuts, np.inf), [-sys.float_info.max, np.inf]]
    if len(values := values[np.isfinite(values)]):
        edges.append(np.quantile(values, np.arange(1, n_bins) / n_bins))
    yield _bin(ranked, np.unique(np.concatenate(edges)).tolist())


def _bin(values: pl.Expr, edges: Sequence[float]) -> pl.Expr:
    numbers = values.cast(pl.Float64).fill_nan(None)
    places = numbers.map_batches(
        lambda batch: pl.Series(edges, dtype=pl.Float64).search_sorted(batch, "right"),
        pl.UInt32,
        is_elementwise=True,
    )
    return pl.when(numbers.is_not_null()).then(places)


def _numbered(keys: Sequence[pl.Expr]) -> list[pl.Expr]:
    return [key.alias(f"\0key {number}") for number, key in enumerate(keys)]


def _with_weights(cells: pl.DataFrame, name: str) -> pl.DataFrame:
    """One heavy row and the rest equal: together they have the cell's own mean and variance."""
    count, mean = pl.col(_COUNT), pl.col(name) / pl.col(_COUNT)
    deviation = (pl.col(_SQUARES) / count - mean**2).clip(0).sqrt()
    step = (count - 1).sqrt()
    heavy = cells.with_columns((mean + deviation * step).alias(name), pl.lit(1.0).alias(_COUNT))
    light = (mean - deviation / step).clip(mean * 1e-9).alias(name)
    return pl.concat([heavy, cells.filter(count > 1).with_columns(light, count - 1)])
