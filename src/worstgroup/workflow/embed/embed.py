"""From a network and raw data to a feature store."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, MissingExtraError, listing, warn
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.data.io.files import surviving
from worstgroup.data.io.tables import as_polars, find_column
from worstgroup.data.layouts.sources import Source, open_source, table_source
from worstgroup.data.stores.store import Dataset, open_store, write_store
from worstgroup.data.validation.inputs import as_frame
from worstgroup.workflow.embed.place import Parts, Place
from worstgroup.workflow.embed.rows import choose_head, require_threshold_used, with_training_split

if TYPE_CHECKING:
    from worstgroup.workflow.embed.passes import OnStart, Pass

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Embedded(Dataset):
    """The store, what was decided on the way, and the roles of a benchmark's columns."""

    notes: tuple[str, ...] = ()
    label: str | None = None
    attributes: tuple[str, ...] = ()
    grouping: str = "crossed"


def embed(
    model: Any,
    data: Any,
    out: str | PathLike[str],
    *,
    text: str | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    label: str | None = None,
    rows: Any = None,
    head: bool | None = None,
    threshold: float | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    bf16: bool = False,
    device: str | None = None,
    skip_unreadable: bool = False,
    allow_pickle: bool = False,
    overwrite: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
) -> Embedded:
    """Write the input of the model's last linear layer, for each row, to the store `out`.

    After a kill, the same call resumes. The result has `features`, `rows`, `head`, `classes` and
    `notes`.

    Parameters
    ----------
    model : a Hugging Face name or folder, or a `torch.nn.Module`.
    data : for a name or folder: a frame, or the path of a table, class folders or a benchmark.
        For a module: a DataLoader that does not shuffle.
    text, text_pair, image : a table's column of texts, second texts or image paths.
    label : the column that the model's classes must match for its head to be kept.
    rows : with a DataLoader, a frame of its rows. Default: the batches' labels, as `label`.
    head : True keeps the head and False leaves it out, whatever the labels are.
    threshold : for a model with one output, the raw output above which it gives its class.
        Default: 0 for a logit, and halfway between the two labels for a regression.
    batch_size : default 32.
    max_length : cut texts to this many tokens. Default: the model's limit.
    bf16 : compute in bfloat16. The store is float32 either way.
    device : such as "cpu" or "cuda:1". Default: a GPU if there is one.
    skip_unreadable : leave out the rows of unreadable images, with a warning.
    allow_pickle : also load weights that are not safetensors.
    overwrite : replace a store that was made or changed by hand.
    executor : an Executor, a Dask client or a scheduler's address, to run chunks of rows on.
    progress : called with a step's name, the units done and the units in all.
    """
    if not all(find_spec(name) for name in ("torch", "transformers", "PIL")):
        raise MissingExtraError("torch", "Embedding")
    out, progress = Path(out), progress or no_progress
    place, parts = Place(out, overwrite), Parts(out)
    place.require_free()

    def on_start(features: Floats, own: Head | None) -> None:
        require_threshold_used(None if head is False else own, threshold)
        place.require_free(shards=[features])

    columns = {"text": text, "text_pair": text_pair, "image": image}
    sizes = {"batch_size": batch_size, "max_length": max_length}
    if not isinstance(model, str | PathLike):
        _refuse("a module", **columns, **sizes, executor=executor, skip_unreadable=skip_unreadable)
        source, done = _from_loader(
            model, data, rows, head, bf16, device, parts, progress, on_start
        )
        return _finish(place, parts, source, source.rows, done, label, head, threshold, [])

    _refuse("a model's name or folder", rows=rows)
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise InputError(f"{name} must be 1 or more, not {size}.")
    source = _source(data, columns, label, out)
    folder = surviving(Path(model))
    table, notes = with_training_split(source.rows, folder)
    place.require_free(rows=None if skip_unreadable else table)

    from worstgroup.models.networks.chunks import Recipe
    from worstgroup.workflow.embed.passes import over_source

    # A worker may have another working folder.
    name = str(folder.resolve() if folder.is_dir() else model)
    batch_size = batch_size or _BATCH_SIZE
    recipe = Recipe(name, source.kind, batch_size, max_length, bf16, device, allow_pickle)
    done = over_source(
        recipe,
        source,
        parts,
        executor,
        progress,
        skip_unreadable=skip_unreadable,
        on_start=on_start,
    )
    if done.unreadable:
        table = _without_unreadable(table, source, done.unreadable, skip_unreadable)
    return _finish(place, parts, source, table, done, label, head, threshold, notes)


def _source(data: Any, columns: dict[str, str | None], label: str | None, out: Path) -> Source:
    if isinstance(data, str | PathLike):
        if Path(data).resolve().is_relative_to(out.resolve()):
            raise InputError(f"Writing {out} would destroy the input {data}. Name a new folder.")
        source = open_source(data, **columns)
    else:
        source = table_source(as_polars(data, "data"), Path(), **columns)
    if source.kind == "table":
        raise InputError(
            "Name the column that the model reads, with --text or --image. The table has "
            f"{listing(source.rows.columns)}."
        )
    if not len(source.rows):
        raise InputError("The data has no rows. Check that it is whole.")
    if label is not None:
        find_column(source.rows, label)
    return source


def _from_loader(
    module: Any,
    loader: Any,
    rows: Any,
    head: bool | None,
    bf16: bool,
    device: str | None,
    parts: Parts,
    progress: Progress,
    on_start: "OnStart",
) -> tuple[Source, "Pass"]:
    from worstgroup.models.networks.loader import borrowed
    from worstgroup.workflow.embed.passes import over_loader

    if isinstance(loader, str | PathLike) or as_frame(loader) is not None:
        raise InputError(
            "A module does not say how its inputs are prepared. Pass a DataLoader as data, or "
            "the model's Hugging Face name or folder."
        )
    table = None if rows is None else as_polars(rows, "rows")
    with borrowed(module, device, bf16, needs_head=head is not False) as extract:
        done, labels, count = over_loader(extract, loader, parts, progress, on_start)
    if table is None:
        if len(labels) != count:
            raise InputError("The batches hold no labels. Pass a frame of their rows, as rows.")
        return Source(pl.DataFrame({"label": labels}), "table", label="label"), done
    if len(table) != count:
        raise InputError(
            f"The DataLoader gave {count:,} rows, but rows has {len(table):,}. Pass one for each."
        )
    return Source(table, "table"), done


def _without_unreadable(
    table: pl.DataFrame, source: Source, unreadable: Sequence[int], may_skip: bool
) -> pl.DataFrame:
    named = listing(str(source.inputs[row]) for row in unreadable)
    problem = f"{len(unreadable):,} of {len(table):,} images cannot be read: {named}."
    if not may_skip:
        raise InputError(
            f"{problem} Replace them, or pass --skip-unreadable to leave their rows out. The "
            "work on the other images is kept."
        )
    warn(f"{problem} Their rows are not in the store.")
    return table.filter(~pl.int_range(pl.len()).is_in(unreadable))


def _finish(
    place: Place,
    parts: Parts,
    source: Source,
    table: pl.DataFrame,
    done: "Pass",
    label: str | None,
    head: bool | None,
    threshold: float | None,
    notes: list[str],
) -> Embedded:
    label = label or source.label
    choice = choose_head(done.head, done.outputs, table, label, head, threshold)
    place.require_free(rows=table, shards=parts.shards(done.keys), heads=[choice.head])
    write_store(
        place.out, parts.shards(done.keys), table, choice.head, choice.classes, overwrite=True
    )
    parts.remove()
    resumed = [f"Reused {done.resumed_rows:,} rows that were done."] if done.resumed_rows else []
    return Embedded(
        **vars(open_store(place.out)),
        notes=(*resumed, *notes, *done.notes, choice.note),
        label=label,
        attributes=source.attributes,
        grouping=source.grouping,
    )


def _refuse(model: str, **options: Any) -> None:
    if given := [
        name for name, value in options.items() if value is not None and value is not False
    ]:
        raise InputError(f"With {model}, {listing(given)} would have no effect. Leave it out.")
