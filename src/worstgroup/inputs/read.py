"""`read`: the one way from what a user passes to the `Data` that every job works on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError
from worstgroup.core.splits import Split
from worstgroup.inputs.annotations import Identity
from worstgroup.inputs.arrays import (
    as_column,
    as_numbers,
    count_rows,
    read_labels,
    require_aligned,
    take_rows,
)
from worstgroup.inputs.data import Data, outside_test, warn_of_missing_marks
from worstgroup.inputs.logs import log_of
from worstgroup.inputs.multilabel import read_label_columns, strata_of, with_label_columns
from worstgroup.inputs.order import orders_of
from worstgroup.inputs.proxy import take_proxy
from worstgroup.inputs.roles import ATTRIBUTE_ROLES, Names, Roles
from worstgroup.inputs.splits import is_the_split, read_split
from worstgroup.inputs.subjects import is_named_as_id, shared_id_column
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.column_types import Origin, as_category, as_feature, as_name
from worstgroup.inputs.tables.nested import parents
from worstgroup.inputs.tables.parquet import stored_index
from worstgroup.inputs.vectors import holds_vectors

# A column is no feature because it has one of the other roles.
_FEATURE_ROLES = ("columns", "vectors")


def read(source: Any, roles: Roles, *, takes_several_labels: bool = False) -> Data:
    """`source` is a frame, a store, the path of either, a matrix of features, or None."""
    if any(take_proxy(getattr(roles, role))[1] for role in ATTRIBUTE_ROLES):
        raise InputError("A Proxy goes to audit and repair. Pass a column of values here.")
    table, unread = _open(source, roles)
    roles = with_label_columns(roles, table)
    if roles.label_columns is not None and not takes_several_labels:
        raise InputError(
            "labels must be one column here. Several labels per row are supported only by audit, "
            "discover and repair."
        )
    if roles.label_columns is not None and roles.answers():
        raise InputError("The answers of `label` were drawn for one label. Name that one alone.")
    named = replace(roles, split=_split_column(table, roles.split)).found_in(table)
    taken = {*unread, *(named.ignore or ()), *_taken(named)}
    if roles.split is not None and named.split is not None:  # another split has taken its place
        taken |= set(filter(only("split"), table.names))
    taken |= {holder for path, holder in table.holders.items() if path in taken}
    if log := log_of(table):
        log.require_one_judge(table, taken | {*roles.mentioned()})
        taken |= set(log.outputs(table))
        named = replace(named, subjects=log.items(table)) if named.subjects is None else named
    named = _with_vectors(table, named, taken)
    size = _require_aligned(table, named)
    taken |= {name for proxy in named.proxies.values() for name in proxy.copies_in(table)}
    split = None if named.split is None else read_split(_value(table, named.split, as_name))
    values = _typed(table, named, split, size)
    is_labelled = named.labels is not None
    labels = read_labels(values.labels) if is_labelled else Column((), np.full(size, UNKNOWN))
    for answers in named.answers():
        output = values.predictions if values.scores is None else values.scores
        answers.identity.require(
            Identity.of(labels, table.features, orders_of(table.frame, output))
        )
        split = split or answers.split
    is_implied = roles.split is None and not named.answers()
    data = Data(table, named, values, frozenset(taken), labels, is_implied).with_given(split)
    if named.label_columns is None:
        return data
    columns = read_label_columns(values.label_columns)
    strata = strata_of(columns, outside_test(split, size))
    return replace(data, labels=strata, label_columns=columns)


def _open(source: Any, roles: Roles) -> tuple[Table, list[str]]:
    """Also gives the columns that are not features: a stored index, and those of a joined file."""
    names = [
        *roles.mentioned(),
        *([roles.ignore] if isinstance(roles.ignore, str) else roles.ignore or ()),
    ]
    names = list(dict.fromkeys(names))
    is_named = only("split", *names, *chain.from_iterable(map(parents, names)))
    reads_all = roles.join is not None or not (isinstance(roles.columns, list) and roles.columns)
    table = Table.open(source, lambda name: reads_all or is_named(name) or is_named_as_id(name))
    table = table.with_paths(names)
    index = stored_index(table.path) if table.path and table.features is None else []
    if roles.join is None:
        return table, index
    whole = table.joined(roles.join, roles.ids if isinstance(roles.ids, str) else None)
    return whole, [*index, *whole.names[len(table.names) :]]


def _split_column(table: Table, given: Any) -> Any:
    """By default a column named 'split', if that is what it holds."""
    if isinstance(given, str):
        return None if given.casefold() == "none" else given
    if given is None and table.has("split") and is_the_split(table.column("split")):
        return "split"
    return given


def _taken(roles: Roles) -> Iterator[str]:
    names = roles.names()
    spared = {*_FEATURE_ROLES, *(ATTRIBUTE_ROLES if roles.reads_attributes else ())}
    for role in names.keys() - spared:
        yield from names[role]
        if role not in ATTRIBUTE_ROLES and isinstance(roles.columns, Names):
            for name in set(names[role]) & set(roles.columns):
                raise InputError(
                    f"The column {name!r} is given as {role}, so it cannot be a feature too. Leave "
                    "it out of the columns to read."
                )


def _with_vectors(table: Table, roles: Roles, taken: set[str]) -> Roles:
    """A column of embeddings is the only features. Only the table can then tell the subjects."""
    free = roles.columns if isinstance(roles.columns, Names) else set(table.names) - taken
    if roles.vectors is None and table.features is None:
        found = [name for name in table.names if name in free and holds_vectors(table.column(name))]
        roles = replace(roles, vectors=Names(found) or None)
    has_matrix = roles.vectors is not None or table.features is not None
    if has_matrix and roles.subjects is None and (name := shared_id_column(table.frame)):
        roles = replace(roles, subjects=Names([name]))
    return roles


def _require_aligned(table: Table, roles: Roles) -> int:
    """Gives the number of rows."""
    values = {name: value for name, value, _ in roles.given() if not isinstance(value, Names)}
    for role, proxy in roles.proxies.items():
        values |= {f"{name} in {role}": each for name, each in proxy.arrays().items()}
    if table.features is not None or table.names:
        values = {"features": table.whole} | values
    if not values:
        raise InputError("There are no rows. Pass the labels and the model's output, or a table.")
    if isinstance(roles.ids, Mapping | set | frozenset):
        raise InputError(
            f"ids is a {type(roles.ids).__name__}. Pass one column, with one id per row."
        )
    require_aligned(**values)
    if "ids" in values:  # refused now, and not once the fitting is done
        as_column(take_rows(roles.ids, np.arange(1)), "ids")
    first = next(iter(values.values()))
    return count_rows(next(iter(first.values())) if isinstance(first, Mapping) else first, "rows")


def _typed(table: Table, roles: Roles, split: Split | None, size: int) -> Roles:
    """Values in place of names, but for the roles whose type must wait for the split."""
    values = {}
    for name, value, role in roles.given():
        if role.typer is not None and isinstance(value, Names):
            deciding = outside_test(split, size) if name == "labels" else None
            if role.is_several:
                values[name] = table.select(value, role.typer, deciding)
            else:
                values[name] = table.column(value[0], role.typer, deciding)
    if isinstance(roles.labels, Names):
        warn_of_missing_marks(values["labels"], "label", "class")
    as_prediction = partial(_as_prediction, values.get("labels"))
    if isinstance(roles.predictions, Names):
        first, *more = names = roles.predictions
        values["predictions"] = (
            table.select(names, as_prediction) if more else table.column(first, as_prediction)
        )
    if isinstance(roles.against, Names):
        values["against"] = table.select(roles.against, as_prediction)
    typed = replace(roles, **values)
    if isinstance(roles.labels, Names) and roles.labels[0] in table.numbered:
        # The dataset's numbers are a model's outputs, in their order. Only a judge writes names.
        output = typed.scores if typed.predictions is None else typed.predictions
        return typed if _has_words(output) else replace(typed, labels=typed.labels.to_physical())
    return typed


def _has_words(output: Any) -> bool:
    """Whether it holds answers or tokens, and not numbers."""
    try:
        as_numbers([] if output is None else output, "the model's output")
    except InputError:
        return True
    return False


def _value(table: Table, given: Any, typer: Any) -> Any:
    return table.column(given[0], typer) if isinstance(given, Names) else given


def _as_prediction(labels: Any, column: pl.Series, origin: Origin, rows: pl.Series) -> pl.Series:
    """Spelled as the labels are, or else whatever it holds: 1.0 for the class 1, or scores."""
    is_text = isinstance(labels, pl.Series) and labels.dtype == pl.String
    if is_text and origin.tidied(column).is_in(labels.unique().implode()).any():
        return as_category(column, origin, rows)
    return as_feature(column, origin, rows)
