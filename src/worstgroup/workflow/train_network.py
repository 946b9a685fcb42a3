"""From what the user named as the model and the data to a network. Imported only with torch."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.frames import as_polars
from worstgroup.data.inputs import count_rows, loose_key, match_classes
from worstgroup.data.sources import Source
from worstgroup.data.store import Dataset
from worstgroup.neural.models import outputs_of
from worstgroup.neural.training import networks
from worstgroup.workflow.columns import Roles, feature_columns
from worstgroup.workflow.train_rows import TrainingRows, read_source

_OPTIONS = {
    "table": ("features", "ignore"),
    "text": ("text", "text_pair", "max_length", "allow_pickle"),
    "image": ("image", "allow_pickle"),
    "dataset": ("rows",),
}


@dataclass(frozen=True)
class Subject:
    """The model and its inputs, checked against each other but not yet loaded."""

    model: Any
    data: Any
    source: Source
    kind: str
    options: dict[str, Any]

    @classmethod
    def of(cls, model: Any, data: Any, **options: Any) -> "Subject":
        if isinstance(model, str | PathLike):
            columns = {name: options[name] for name in ("text", "text_pair", "image")}
            source = read_source(data, **columns)
            kind: str = source.kind
            if model == "mlp" and kind != "table":
                raise InputError(f"mlp reads tables. For {kind} input, name a Hugging Face model.")
            if model != "mlp" and kind == "table":
                raise InputError(
                    f"{model} needs text or images: name the column with --text or --image. For a "
                    "table of numbers and categories, the model is 'mlp'."
                )
        else:
            source, kind = _dataset_source(model, data, options["rows"]), "dataset"
        for name, value in options.items():
            if value is not None and name not in _OPTIONS[kind]:
                raise InputError(f"{name} has no effect on {kind} input. Leave it out.")
        if options["max_length"] is not None and options["max_length"] < 4:
            raise InputError(f"max_length is {options['max_length']}. Allow at least 4 tokens.")
        return cls(model, data, source, kind, options)

    @property
    def name(self) -> str:
        return type(self.model).__name__ if self.kind == "dataset" else str(self.model)

    def in_own_order(self, rows: TrainingRows) -> TrainingRows:
        """A module whose `id2label` names the classes is trained in that order."""
        names = outputs_of(self.model).names if self.kind == "dataset" else None
        classes = {loose_key(value): value for value in rows.labels.values}
        keys = [loose_key(name) for name in names or ()]
        if len(keys) != len(rows.labels.values) or set(keys) != classes.keys():
            return rows
        return replace(rows, labels=match_classes(rows.labels, [classes[key] for key in keys]))

    def network(self, rows: TrainingRows, roles: Roles, seed: int) -> networks.Network:
        classes = rows.labels.values
        if self.kind == "dataset":
            return networks.dataset_network(self.model, self.data)
        if self.kind == "table":
            table = pl.DataFrame(feature_columns(Dataset(self.source.rows), roles))
            return networks.table_network(table, rows.split.train, classes, seed)
        return networks.pretrained_network(
            self.name,
            self.source,
            classes,
            seed,
            max_length=self.options["max_length"],
            allow_pickle=bool(self.options["allow_pickle"]),
        )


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
        raise InputError(f"data has {size} items but rows has {len(table)}. Pass one row an item.")
    return Source(table, "table")
