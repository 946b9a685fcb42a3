"""From the model and the data that the user named to `Data` and a network. It needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self, cast

import polars as pl

from worstgroup.core.columns import Column, loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import require_option, with_flag
from worstgroup.inputs.arrays import count_rows, match_classes
from worstgroup.inputs.data import Data
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.layouts.sources import read_source
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Names, Roles
from worstgroup.inputs.subjects import shared_id_column
from worstgroup.inputs.tables.column_types import as_feature
from worstgroup.inputs.tables.files import as_polars
from worstgroup.jobs.train.recipe import Recipe
from worstgroup.models.network_outputs import outputs_of
from worstgroup.neural.pretrained import load_pretrained
from worstgroup.neural.training import networks

# The options that say what the model reads, by the kind of input that has them.
_OPTIONS = {
    "table": ("features", "ignore"),
    "text": ("text", "text_pair", "max_length", "allow_pickle"),
    "image": ("image", "allow_pickle"),
    "dataset": ("rows",),
}
_ROLES = ("attributes", "audit_attributes", "split", "subjects", "features", "ignore")


@dataclass(frozen=True)
class TrainingInput:
    """The model and its inputs, checked against each other but not yet loaded."""

    model: Any
    given: Any
    source: Source
    kind: str
    recipe: Recipe
    allow_pickle: bool

    @classmethod
    def of(cls, model: Any, data: Any, rows: Any, recipe: Recipe, allow_pickle: bool) -> Self:
        options: dict[str, Any] = {**recipe, "rows": rows, "allow_pickle": allow_pickle or None}
        if isinstance(model, str | PathLike):
            columns = {name: options.get(name) for name in ("text", "text_pair", "image")}
            source = read_source(data, **columns)
            kind: str = source.kind
            if model == "mlp" and kind != "table":
                raise InputError(f"mlp reads tables. For {kind} input, name a Hugging Face model.")
            if model != "mlp" and kind == "table":
                raise InputError(
                    f"{model} needs text or images: name the column with text= (--text) or image= "
                    "(--image). For a table of numbers and categories, the model is 'mlp'."
                )
        else:
            source, kind = _dataset_source(model, data, rows), "dataset"
        for name in sorted(set().union(*_OPTIONS.values()).difference(_OPTIONS[kind])):
            message = f"{with_flag(name)} has no effect on {kind} input. Leave it out."
            require_option(options.get(name) is None, message)
        for role in options.keys() & _ROLES:
            names = options[role] if isinstance(options[role], list | tuple) else [options[role]]
            message = f"{role} takes the names of columns. Put the values in data, or in rows."
            require_option(all(isinstance(name, str) for name in names), message)
        require_option(
            options.get("max_length", 4) >= 4,
            "max_length= (--max-length) must be at least 4 tokens.",
        )
        return cls(model, data, source, kind, recipe, allow_pickle)

    @property
    def name(self) -> str:
        return type(self.model).__name__ if self.kind == "dataset" else str(self.model)

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.recipe.items() if name in _OPTIONS[self.kind]}

    @cached_property
    def data(self) -> Data:
        """For any input but a table, the inputs themselves show which rows are copies."""
        recipe, table = self.recipe, self.source.rows
        if not isinstance(label := recipe.get("label", self.source.label), str):
            raise InputError("Name the column of true classes, with label= (--label).")
        roles = Roles.of(recipe, labels=label, columns=recipe.get("features"))
        if self.kind == "table":
            return read(self.given if isinstance(self.given, str | PathLike) else table, roles)
        inputs: Iterable[Any] = self.source.inputs
        if self.kind == "dataset":
            inputs = networks.item_digests(self.model, self.given)
        columns = pl.DataFrame({"input": map(str, inputs)})
        return read(table, replace(roles, columns=columns, ids=shared_id_column(table)))

    def grouping(self, names: Names | None) -> Grouping:
        """By default a benchmark's own, for its own attributes: CivilComments' overlap."""
        usual = self.source.grouping if {*(names or ())} & {*self.source.attributes} else "crossed"
        kind = cast(GroupingKind, self.recipe.get("grouping", usual))
        return Grouping(kind, self.recipe.get("by_class") is not False)

    def labels(self, data: Data) -> Column:
        """Of the training rows' classes: sorted, or in the order of a module's own `id2label`."""
        split = data.parts
        classes = data.labels.take(split.train).values
        if len(classes) < 2 or not len(split.val):
            raise InputError(
                f"There are {len(split.train)} 'train' rows, of the classes [{listing(classes)}], "
                f"and {len(split.val)} 'val' rows. Training needs both, and two classes. Check "
                "the split."
            )
        names = outputs_of(self.model).names if self.kind == "dataset" else None
        by_key, keys = {loose_key(c): c for c in classes}, list(map(loose_key, names or ()))
        is_named = len(keys) == len(classes) and set(keys) == by_key.keys()
        return match_classes(data.labels, [by_key[key] for key in keys] if is_named else classes)

    def network(self, data: Data, labels: Column) -> networks.Network:
        if self.kind == "dataset":
            return networks.dataset_network(self.model, self.given)
        if self.kind == "table":
            table = data.select(data.free_columns, as_feature)
            return networks.table_network(table, data.parts.train, labels.values)
        length, allowed = self.recipe.get("max_length"), self.allow_pickle
        loaded = load_pretrained(
            self.name, self.kind, labels.values, max_length=length, allow_pickle=allowed
        )
        return networks.pretrained_network(loaded, self.source)


def _dataset_source(model: Any, data: Any, rows: Any) -> Source:
    if not hasattr(model, "named_parameters"):
        raise InputError(
            f"model is a {type(model).__name__}. Pass a Hugging Face name or folder, 'mlp' or a "
            "torch.nn.Module."
        )
    is_table = isinstance(data, str | PathLike) or hasattr(data, "columns")
    if rows is None or is_table or not hasattr(data, "__getitem__"):
        raise InputError(
            "With a torch module, pass a dataset that can be indexed as data, and a frame of its "
            "labels, attributes and split as rows."
        )
    table, size = as_polars(rows, "rows"), count_rows(data, "data")
    if size != len(table):
        raise InputError(f"data has {size} items but rows has {len(table)}. Pass one row per item.")
    return Source(table, "table")
