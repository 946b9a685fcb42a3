"""The pass over the user's own DataLoaders, which fills in the missing parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any

import polars as pl
from torch.utils.data import Dataset, IterableDataset

from worstgroup.core.errors import InputError, listing
from worstgroup.core.executors import in_order
from worstgroup.core.types import Progress
from worstgroup.inputs.layouts.sources import Source
from worstgroup.inputs.splits import SPLIT_NAMES
from worstgroup.inputs.stores.network import Network
from worstgroup.inputs.tables.files import as_polars
from worstgroup.models.network_outputs import outputs_of
from worstgroup.neural.agreement import checked, warn_if_padding_counts
from worstgroup.neural.embedding.passes import STEP
from worstgroup.neural.embedding.writer import Pass, StoreWriter
from worstgroup.neural.features import Extractor, digest
from worstgroup.neural.loader import (
    LABEL,
    Batch,
    Names,
    require_every_row_in_order,
    unpack,
)

# To tell a temperature from a coincidence takes a few rows, and a batch may hold one.
_TRIAL_ROWS = 8


def over_loaders(
    extract: Extractor, data: Any, rows: Any, names: Names, writer: StoreWriter, progress: Progress
) -> Pass:
    """`data` is one loader, or one a split. The batches' own columns join any table of `rows`."""
    loaders = _by_split(data)
    table = _table(rows, loaders)
    batches = _batches(loaders, partial(unpack, extract.module, names))
    with _blaming_datasets(loaders):
        first = _first(batches)
        trial = [batch.inputs for _, batch in first]
        extract = extract.with_head(trial, is_needed=writer.wants_head is not False)
    probe = checked(extract, trial[0])
    if writer.wants_head is not False:
        extract = extract.with_mergeable_head(trial)
        probe = extract(trial[0])
    warn_if_padding_counts(extract, trial[0], probe)
    writer.start(probe.features, extract.head)
    weights = digest(extract.module.state_dict().values())
    # Weights do not show a change to the module's code, but its first features do.
    model = digest([weights, probe.features.tobytes()])
    keys: list[str] = []
    columns: dict[str, list[Any]] = defaultdict(list)
    count, resumed, total = 0, 0, sum(map(length_hint, loaders.values()))
    for split, batch in chain(first, batches):
        keys.append(digest([(model, batch.fingerprint)]))
        features = writer.parts.find(keys[-1])
        if features is None:
            features = extract(batch.inputs).features
            writer.parts.write(keys[-1], features)
        else:
            resumed += len(features)
        count += len(features)
        marks = {} if split is None else {"split": [split] * len(features)}
        for name, values in (batch.columns | marks).items():
            columns[name] += values
        progress(STEP, len(keys), max(total, len(keys)))
    if table is not None:
        _require_same_rows(table, columns, count, is_split=None not in loaders)
        if names is None:
            columns = {name: columns[name] for name in ["split"] if None not in loaders}
    source = _source(table, columns, count, is_asked=names is not None)
    layers, written_out = (tap.layers, tap.product > 0) if (tap := extract.tap) else ((), False)
    network = Network("module", layers=layers, written_out=written_out, weights=weights)
    return Pass(source, keys, extract.head, outputs_of(extract.module), resumed, network)


def _split_name(key: Any) -> str | None:
    return SPLIT_NAMES.get(str(key).strip().lower())


def _by_split(data: Any) -> dict[str | None, Any]:
    if isinstance(data, Mapping) and not all(map(_split_name, data)):
        raise InputError(
            f"The loaders are named {listing(data)}. Name each 'train' (the model saw it), "
            "'adapt', 'val' or 'test'."
        )
    loaders = dict(data) if isinstance(data, Mapping) else {None: data}
    for loader in loaders.values():
        require_every_row_in_order(loader)
    return loaders


def _table(rows: Any, loaders: dict[str | None, Any]) -> pl.DataFrame | None:
    """In the loaders' order, if it says which split each row is in."""
    if isinstance(rows, Mapping) and rows.keys() == loaders.keys():
        parts = (
            as_polars(rows[key], "rows").with_columns(split=pl.lit(_split_name(key)))
            for key in loaders
        )
        return pl.concat(parts, how="diagonal_relaxed")
    table = None if rows is None else as_polars(rows, "rows")
    own = [] if table is None else [n for n in table.columns if n.strip().lower() == "split"]
    if table is None or None in loaders or not own:
        return table
    marks = pl.Series(list(map(_split_name, table[own[0]])), dtype=pl.String)
    table = table.drop(own).with_columns(split=marks)
    return pl.concat(table.filter(split=name) for name in dict.fromkeys(map(_split_name, loaders)))


def _require_same_rows(
    table: pl.DataFrame, columns: dict[str, list[Any]], count: int, is_split: bool
) -> None:
    if is_split and "split" in table.columns:
        given, listed = Counter(columns["split"]), Counter(table["split"])
        for name in (name for name in given if given[name] != listed[name]):
            raise InputError(
                f"The loader {name!r} gave {given[name]:,} rows, but rows has {listed[name]:,} of "
                "that split. Pass one for each."
            )
    if len(table) != count:
        raise InputError(
            f"The DataLoader gave {count:,} rows, but rows has {len(table):,}. Pass one for each."
        )
    labels = pl.Series(list(map(str, columns.get(LABEL, ()))), dtype=pl.String)
    if len(labels) != count or not 1 < labels.n_unique() <= count / 4:
        return  # no classes, but perhaps a placeholder or an index
    plain = (c for c in table if not c.dtype.is_nested() and c.dtype != pl.Object)
    if not any(
        pl.DataFrame({"own": column, "given": labels}).n_unique() == column.n_unique() <= count / 4
        for column in plain
    ):
        raise InputError(
            "No column of rows goes with the labels in the batches, so the two may be in different "
            "orders. Check that rows lists the loaders' rows, one loader after another, "
            "and has their labels."
        )


@contextmanager
def _blaming_datasets(loaders: dict[str | None, Any]) -> Iterator[None]:
    """A data set's single rows are taken for batches, and then fail in some obscure way."""
    try:
        yield
    except (ValueError, RuntimeError, IndexError) as error:
        given = loaders.values()
        if any(isinstance(x, Dataset) and not isinstance(x, IterableDataset) for x in given):
            raise InputError(
                "data gives single rows. Wrap each Dataset in a DataLoader."
            ) from error
        raise


def _batches(loaders: dict[str | None, Any], read: Any) -> Iterator[tuple[str | None, Batch]]:
    for key, loader in loaders.items():
        batches = in_order(None, read, loader)
        if (first := next(batches, None)) is None:
            name = "DataLoader" if key is None else f"loader {key!r}"
            raise InputError(f"The {name} gives no batches. Check its data set.")
        yield from ((key and _split_name(key), batch) for batch in chain([first], batches))


def _first(batches: Iterator[tuple[str | None, Batch]]) -> list[tuple[str | None, Batch]]:
    first = []
    for item in batches:
        first.append(item)
        if sum(batch.size for _, batch in first) >= _TRIAL_ROWS:
            break
    return first


def _source(
    table: pl.DataFrame | None, columns: dict[str, list[Any]], count: int, is_asked: bool
) -> Source:
    whole = {name: values for name, values in columns.items() if len(values) == count}
    if is_asked and (partial_ones := [name for name in columns if name not in whole]):
        raise InputError(
            f"The batches do not hold one {partial_ones[0]!r} for each of the {count:,} rows. "
            "Check that all loaders give the same kind of batch."
        )
    own = pl.DataFrame(whole, strict=False)
    if table is None:
        if not whole.keys() - {"split"}:
            raise InputError("The batches hold no labels. Pass a frame of their rows, as rows.")
        return Source(own, "table", label=LABEL if LABEL in whole else None)
    return Source(table.with_columns(own), "table")
