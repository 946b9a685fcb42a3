"""Let a job take a store or a frame and the names of its columns, as its command does."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, listing
from worstgroup.core.splits import seeded
from worstgroup.core.types import FilePath, Frame
from worstgroup.inputs.annotations import Annotations
from worstgroup.inputs.arrays import as_column, as_frame, column_names, require_aligned
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.cells import column_key, every_column, only
from worstgroup.inputs.tables.files import as_polars
from worstgroup.inputs.vectors import holds_vectors
from worstgroup.jobs.files import arguments as to
from worstgroup.jobs.files import roles as read
from worstgroup.jobs.files.roles import Roles, Typed
from worstgroup.jobs.files.slices import discovery_arguments, free_name
from worstgroup.report.preview.rows import images_folder

Data: TypeAlias = Dataset | Frame | FilePath
"""Rows whose columns other arguments may name: a store, a frame, or the path of either."""

Job = TypeVar("Job", bound=Callable[..., Any])

# The arguments that may name columns, each with its field of `Roles`.
_ONE = {
    "labels": "label",
    "predictions": "predictions",
    "split": "split",
    "ids": "id",
    "sample_weight": "weight",
    "subjects": "subject",
    "features": "vectors",
}
_SEVERAL = {
    "scores": "scores",
    "logits": "scores",
    "attributes": "attributes",
    "audit_attributes": "audit_attributes",
    "against": "against",
    "table": "features",
}
_SPLITTING = ("labels", "split", "subjects")  # these say which rows may decide a column's type


def takes_names(job: Job) -> Job:
    """The data stands in the place of `features`, or else before all the other arguments."""
    signature = inspect.signature(job)
    has_place = next(iter(signature.parameters)) == "features"

    @functools.wraps(job)
    def run(*args: Any, **kwargs: Any) -> Any:
        rest = dict(kwargs)
        source: Any = args[0] if args else rest.pop("features", None) if has_place else None
        if not _is_data(source, args[1:], rest):
            return job(*args, **kwargs)
        if job.__name__ == "audit" and len(args) < 2:
            rest.setdefault("labels", None)
        if len(args) < 2 and "labels" not in rest:
            raise InputError("Name the column of true classes after the data, as labels.")
        given = signature.bind(*[None] * has_place, *args[1:], **rest).arguments
        given = {name: value for name, value in given.items() if value is not None}
        if "random_state" in signature.parameters and rest.get("random_state", 0) is None:
            given["random_state"] = int(seeded(None).integers(2**63))  # the typing needs it too
        return job(**to.taken_by(job, _arguments(job.__name__, source, given)))

    return cast(Job, run)


def _is_data(source: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    if isinstance(source, Dataset | PathLike):
        return True
    if any(isinstance(each, str) for each in (*args[:1], kwargs.get("labels"))):
        return isinstance(source, str | Mapping) or as_frame(source) is not None
    if isinstance(source, str):
        return Path(source).exists()
    if (frame := as_frame(source)) is None:
        return False
    return any(
        isinstance(value, str)
        or (name in _SEVERAL and _are_names(value, frame.shape[1]) and 0 < len(value) != len(frame))
        for name, value in kwargs.items()
        if name in _ONE | _SEVERAL
    )


def _are_names(value: Any, width: int) -> bool:
    is_short = isinstance(value, list | tuple) and len(value) <= width
    return is_short and all(isinstance(each, str) for each in value)


def _arguments(job: str, source: Data, given: dict[str, Any]) -> dict[str, Any]:
    frame = None if isinstance(source, pl.DataFrame) else as_frame(source)
    is_looked_at = "out" in given or isinstance(given.get("ask"), str)
    shows = job == "label" and is_looked_at and "show" not in given
    if frame is not None:
        source = Dataset(_outline(frame, every_column if shows else _is_always_read))
    elif not isinstance(source, Dataset | str | PathLike):
        source = Dataset(as_polars(source, "The data"))
    opened = read.open_cells(source if isinstance(source, Dataset) else Path(source), every_column)
    columns = opened.rows.columns
    opened, roles, named = _with_arrays(opened, given)
    if not roles.label and job != "audit":
        raise InputError(f"Name the true classes, as labels, among {listing(columns)}.")
    found: dict[str, Any]
    if job == "audit":
        data = read.read_to_audit(opened, roles)
        found = to.audit_arguments(data, roles) | {"against": to.select(data, roles.against)}
    elif job == "discover":
        data = read.read_to_discover(opened, roles, None)
        found = discovery_arguments(data, roles)
    else:
        model, seed = given.get("model"), given.get("random_state", 0)
        data = read.read_to_repair(opened, roles, seed, model_picks=model is not None)
        found = to.repair_arguments(data, roles, model)
        found |= {"classes": None} if "head" in given else {}  # those were the stored head's
    found |= roles.sampling(data)
    if shows:
        folder = Path() if isinstance(source, Dataset) else images_folder(Path(source))
        media = given.pop("text", None), given.pop("image", None)
        found["show"] = to.shown_to_label(data, roles, *media, folder)
    found = {name: _own_columns(value, columns, frame) for name, value in found.items()}
    found |= {name: value for name, value in given.items() if name not in named}
    if isinstance(annotations := found.get("attributes"), Annotations):
        to.require_drawn_from(annotations, found["labels"], data)
    spelled = _speller([*roles.attributes, *roles.audit_attributes], columns)
    for name in ("bins", "reference"):
        if isinstance(found.get(name), Mapping):
            found[name] = {spelled(key): value for key, value in found[name].items()}
    return found


def _with_arrays(data: Typed, given: Mapping[str, Any]) -> tuple[Typed, Roles, set[str]]:
    """The roles, and the arguments that are names. An array's role is held by an added column."""
    rows, fields, named, beside = data.rows, dict[str, Any](), set(), list[str]()
    is_column = only(*rows.columns)
    for name, field in (_ONE | _SEVERAL).items():
        if (value := given.get(name)) is None or isinstance(value, Annotations):
            continue
        is_listed = name in _SEVERAL and _are_names(value, data.rows.width)
        if is_listed and len(value) == len(rows):
            is_listed = all(map(is_column, value))
        if is_listed or isinstance(value, str):
            named.add(name)
            fields[field] = [value] if name in _SEVERAL and not is_listed else value
            continue
        require_aligned(data=rows, **{name: value})
        if name == "features":
            data = replace(data, features=value)
        if name in ("features", "table"):
            continue
        added = free_name(f"({name})", rows.columns)
        fields[field] = [added] if name in _SEVERAL else added
        is_read = name in _SPLITTING and data.cells.origins
        cells = as_column(value, name).to_list() if is_read else [None] * len(rows)
        rows = rows.with_columns(pl.Series(added, cells, strict=False))
        # A column that is passed by value, as frame["y"], is no feature either.
        own = column_names(value) or (getattr(value, "name", None),)
        if not (name.endswith("attributes") and given.get("reads_attributes")):
            beside += [added, *(each for each in own if isinstance(each, str))]
        beside += ["split"] if name == "split" else []
    roles = Roles(
        fields.pop("label", ""),
        **fields,
        binned=[name for name in given.get("bins", ()) if isinstance(name, str)],
        withheld=list(filter(only(*beside), rows.columns)),
        reads_attributes=bool(given.get("reads_attributes")),
        in_python=True,
    )
    return replace(data, rows=rows, cells=data.cells._replace(rows=rows)), roles, named


def _is_always_read(name: str) -> bool:
    return only("split")(name) or is_named_as_id(name)


def _outline(frame: Any, is_read: Callable[[str], bool]) -> pl.DataFrame:
    """Another library's frame by its names alone: a model may need its columns' own types."""
    columns = []
    for series in frame.iter_columns():
        name, values = str(series.name), series.to_native()
        if (is_vectors := holds_vectors(values)) or not is_read(name):
            kind = pl.List(pl.Float32) if is_vectors else pl.Null
            columns.append(pl.Series(name, [None], kind).new_from_index(0, len(frame)))
        else:
            columns.append(as_polars({name: values}, name)[name])
    return pl.DataFrame(columns)


def _own_columns(value: Any, columns: list[str], frame: Any) -> Any:
    """Without the added columns, and from `frame` if the data was its outline."""
    if not isinstance(value, pl.Series | pl.DataFrame):
        return value
    places = {name: place for place, name in enumerate(columns)}
    if isinstance(value, pl.Series):
        is_outlined = frame is not None and value.name in places
        return frame[:, places[value.name]].to_native() if is_outlined else value
    if not (names := [name for name in value.columns if name in places]):
        return np.zeros((len(value), 1), dtype=np.float32)
    return value[:, names] if frame is None else frame[:, [places[n] for n in names]].to_native()


def _speller(names: Iterable[str], columns: list[str]) -> Callable[[Any], Any]:
    """From any spelling of one of `names` to that of its column."""
    own = {column_key(name): name for name in filter(only(*names), columns)}
    return lambda name: name if name in columns else own.get(column_key(str(name)), name)
