"""Embed with the user's own module, from the batches of their own DataLoaders."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import length_hint
from os import PathLike
from typing import Any

import polars as pl
from torch import jit, nn
from torch.utils.data import Dataset, IterableDataset, SequentialSampler

from worstgroup.core.errors import InputError, listing
from worstgroup.core.executors import in_order
from worstgroup.inputs.arrays import as_frame
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.splits import SPLIT_NAMES
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.tables.files import as_polars
from worstgroup.models.network_outputs import outputs_of
from worstgroup.neural.agreement import checked, warn_if_padding_counts
from worstgroup.neural.embedder import STEP, Runtime
from worstgroup.neural.embedding.head import HeadOptions
from worstgroup.neural.embedding.writer import Embedded, StoreWriter
from worstgroup.neural.features import Extractor, choose_device, digest_tensors, evaluating
from worstgroup.neural.heads.layers import copy_of
from worstgroup.neural.heads.trace import Key
from worstgroup.neural.loader import LABEL, Batch, Names, unpack
from worstgroup.storage.digest import digest

# To tell a temperature from a coincidence takes a few rows, and a batch may hold one.
_TRIAL_ROWS = 8


@dataclass(frozen=True)
class ModuleOptions:
    """The options of `embed` that are for a module alone."""

    rows: Any
    layer: str | None
    output: Key
    batch: Names


def embed_module(
    module: Any,
    data: Any,
    options: ModuleOptions,
    head: HeadOptions,
    runtime: Runtime,
    writer: StoreWriter,
) -> Embedded:
    """`data` is one loader, or one a split."""
    loaders = _by_split(data)
    table = _table(options.rows, loaders)
    keys: list[str] = []
    columns: dict[str, list[Any]] = defaultdict(list)
    count, total = 0, sum(map(length_hint, loaders.values()))
    with _borrowed(module, options, runtime) as extract:
        batches = _batches(loaders, partial(unpack, extract.module, options.batch))
        first = _first(batches)
        trial = [batch.inputs for batch in first]
        extract = extract.with_head(trial, is_needed=head.is_wanted is not False)
        checked(extract, trial[0])
        if head.is_wanted is not False:
            extract = extract.with_mergeable_head(trial)
        head.require_fit(extract.head)
        warn_if_padding_counts(extract, trial[0], probe := extract(trial[0]))
        weights = digest_tensors(extract.module.state_dict().values())
        # Weights do not show a change to the module's code, but its first features do.
        fingerprint = digest(weights, probe.features)
        for batch in chain(first, batches):
            keys.append(digest(fingerprint, batch.fingerprint))
            if (features := writer.reuse(keys[-1])) is None:
                writer.write(keys[-1], features := extract(batch.inputs).features)
            count += len(features)
            split = {} if batch.split is None else {"split": [batch.split] * len(features)}
            for name, values in (batch.columns | split).items():
                columns[name] += values
            writer.progress(STEP, len(keys), max(total, len(keys)))
    if table is not None:
        _require_same_rows(table, columns, count, is_split=None not in loaders)
        if options.batch is None:  # the table stands in place of the batches' columns
            columns = {} if None in loaders else {"split": columns["split"]}
    rows = _rows(table, columns, count, is_asked=options.batch is not None)
    if head.label is None and table is None and LABEL in rows.columns:
        head = replace(head, label=LABEL)
    spec = NetworkSpec("module", weights=weights)
    if (found := extract.location) is not None:
        spec = replace(spec, layers=found.layers, written_out=found.product > 0)
    choice = head.choose(extract.head, outputs_of(extract.module), rows)
    source = Source(rows, "table", label=head.label)
    return writer.finish(digest(keys, rows, head), keys, source, spec, choice)


@contextmanager
def _borrowed(module: Any, options: ModuleOptions, runtime: Runtime) -> Iterator[Extractor]:
    """The user's module is left as it was: on its device, and in its mode."""
    if not isinstance(module, nn.Module):
        raise InputError(
            "model must be a Hugging Face name, a folder or a torch.nn.Module, not a "
            f"{type(module).__name__}."
        )
    if isinstance(module, jit.ScriptModule):
        raise InputError("TorchScript hides a module's layers. Pass the module as it was before.")
    module, device = _unwrapped(module), runtime.device
    home = next((parameter.device for parameter in module.parameters()), choose_device("cpu"))
    target = home if device is None and home.type != "cpu" else choose_device(device)
    extract = Extractor(module, home, runtime.bf16, options.layer, options.output)
    if target != home or runtime.bf16:
        extract = replace(extract, module=copy_of(module)).on(target, channels_last=runtime.bf16)
    with evaluating(extract.module):
        yield extract


def _unwrapped(module: nn.Module) -> nn.Module:
    """Out of torch.compile and DataParallel, inside which hooks do not see whole batches."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return module if (inner := module._modules.get("_orig_mod")) is None else _unwrapped(inner)


def _split_name(key: Any) -> str | None:
    return SPLIT_NAMES.get(str(key).strip().lower())


def _by_split(data: Any) -> dict[str | None, Any]:
    is_table = not isinstance(data, Mapping) and as_frame(data) is not None
    if is_table or isinstance(data, str | PathLike):
        raise InputError(
            "A module does not say how its inputs are prepared. Pass a DataLoader as data, or "
            "the model's Hugging Face name or folder."
        )
    if isinstance(data, Mapping) and not all(map(_split_name, data)):
        raise InputError(
            f"The loaders are named {listing(data)}. Name each 'train' (the model saw it), "
            "'adapt', 'val' or 'test'."
        )
    loaders = dict(data) if isinstance(data, Mapping) else {None: data}
    for loader in loaders.values():
        _require_every_row_in_order(loader)
    return loaders


def _require_every_row_in_order(loader: Any) -> None:
    if isinstance(loader, Dataset) and not isinstance(loader, IterableDataset):
        raise InputError("data gives single rows. Wrap each Dataset in a DataLoader.")
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", batches) or getattr(loader, "sampler", None)
    is_stream = sampler is None or isinstance(getattr(loader, "dataset", None), IterableDataset)
    is_ordered = is_stream or isinstance(sampler, SequentialSampler | range)
    if not is_ordered or not getattr(loader, "in_order", True):
        raise InputError(
            "The DataLoader may reorder rows, so features would not match them. Build it with "
            "shuffle=False and no sampler."
        )
    if getattr(batches, "drop_last", False):
        raise InputError("The DataLoader drops its last rows. Build it with drop_last=False.")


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


def _batches(loaders: dict[str | None, Any], read: Any) -> Iterator[Batch]:
    for key, loader in loaders.items():
        batches = in_order(None, read, loader)
        if (first := next(batches, None)) is None:
            name = "DataLoader" if key is None else f"loader {key!r}"
            raise InputError(f"The {name} gives no batches. Check its data set.")
        yield from (batch._replace(split=_split_name(key)) for batch in chain([first], batches))


def _first(batches: Iterator[Batch]) -> list[Batch]:
    first = []
    for item in batches:
        first.append(item)
        if sum(batch.size for batch in first) >= _TRIAL_ROWS:
            break
    return first


def _rows(
    table: pl.DataFrame | None, columns: dict[str, list[Any]], count: int, is_asked: bool
) -> pl.DataFrame:
    whole = {name: values for name, values in columns.items() if len(values) == count}
    if is_asked and (partial_ones := [name for name in columns if name not in whole]):
        raise InputError(
            f"The batches do not hold one {partial_ones[0]!r} for each of the {count:,} rows. "
            "Check that all loaders give the same kind of batch."
        )
    if table is None and not whole.keys() - {"split"}:
        raise InputError("The batches hold no labels. Pass a frame of their rows, as rows.")
    own = pl.DataFrame(whole, strict=False)
    return own if table is None else table.with_columns(own)
