"""From a table or store, and the names of its columns, to the arguments of a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats
from worstgroup.inputs.annotations import Annotations, Identity
from worstgroup.inputs.arrays import read_labels
from worstgroup.inputs.splits import marks_test_rows
from worstgroup.inputs.stores.store import Dataset, with_media
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.files import find_column, find_columns
from worstgroup.inputs.vectors import holds_vectors
from worstgroup.jobs.files.roles import Roles as Roles
from worstgroup.jobs.files.roles import Typed, feature_names, vector_column
from worstgroup.jobs.files.roles import optional_column as optional_column
from worstgroup.models.base import BaseModel, BaseSpec, Inputs


class Repaired(Protocol):
    """As much of a run as tells which columns it reads."""

    @property
    def base_model(self) -> BaseModel: ...

    @property
    def correction(self) -> Correction | Prototypes: ...


def taken_by(job: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`label` and `compare` take only some of a repair's arguments."""
    names = signature(job).parameters
    return {name: value for name, value in arguments.items() if name in names}


def select(data: Dataset, names: Sequence[str]) -> pl.DataFrame | None:
    columns = {column.name: column for column in find_columns(data.rows, names)}
    return pl.DataFrame(columns) if columns else None


def audit_arguments(data: Dataset, roles: Roles) -> dict[str, Any]:
    """Keyword arguments for `audit`."""
    split = roles.split_column(data)
    # A column that is merely named "split" may hold something else, or mark no test rows.
    if roles.split is None and split is not None and not marks_test_rows(split):
        split = None
    arguments = {
        "labels": find_column(data.rows, roles.label) if roles.label else None,
        "attributes": select(data, roles.attributes),
        "split": split,
        "table": _other_columns(data, roles),
    }
    if roles.predictions is not None:
        predictions = find_column(data.rows, roles.predictions)
        return arguments | {"predictions": predictions, "scores": select(data, roles.scores)}
    if not roles.scores and data.head is None:
        how = roles.advice("--predictions or --scores", "predictions= or scores=")
        raise InputError(
            f"Name the model's output, with {how}. The columns are {listing(data.rows.columns)}."
        )
    of_head = {} if roles.scores else {"classes": data.classes, "score_kind": "logits"}
    return arguments | {"scores": model_scores(data, roles.scores)} | of_head


def _other_columns(data: Dataset, roles: Roles) -> Any:
    """What tells an audit's rows apart. Attributes alone cannot, though they help."""
    if data.features is not None:
        return data.features
    if not (names := roles.other_columns(data, *roles.attributes, *roles.against)):
        return None
    return select(data, [*names, *roles.attributes])


def repair_arguments(data: Dataset, roles: Roles, model: Any = None) -> dict[str, Any]:
    """Keyword arguments for `repair`, be it called by a command or in Python."""
    read = replace(data, rows=data.inputs) if isinstance(data, Typed) else data
    arguments = {
        "features": feature_columns(read, roles) if model is None else _read_by(model, read, roles),
        "labels": find_column(data.rows, roles.label),
        "attributes": select(data, roles.attributes),
        "audit_attributes": select(data, roles.audit_attributes),
        "split": roles.split_column(data),
        "ids": roles.id_column(data),
        # Attributes are among the features only if --features names them.
        "reads_attributes": bool(roles.features) or roles.reads_attributes,
    }
    if model is not None or roles.scores:
        return arguments | {"model": model, "logits": select(data, roles.scores)}
    return arguments | {"head": data.head, "classes": data.classes}


def shown_to_label(
    data: Dataset, roles: Roles, text: str | None, image: str | None, folder: Path
) -> Dataset | None:
    """The pictures or texts, or else any columns that do not give the class away."""
    shown = with_media(data, text=text, image=image, folder=folder)
    if shown.media is not None:
        return shown
    outputs = roles.label, roles.split, *roles.scores
    is_hidden = only(*outputs, *roles.ignore, *roles.withheld)
    kept = [each for each in data.rows if not (is_hidden(each.name) or holds_vectors(each))]
    return replace(shown, rows=pl.DataFrame(kept)) if kept else None


def require_drawn_from(annotations: Annotations, labels: Any, data: Dataset) -> None:
    annotations.identity.require(Identity.of(read_labels(labels), data.features))


def feature_columns(data: Dataset, roles: Roles) -> Any:
    """A store's features, a table's embeddings, or its columns that play no other part."""
    if data.features is not None:
        if roles.features or roles.ignore:
            raise InputError(
                "A store has its own features, so --features and --ignore have no effect."
            )
        return data.features
    label, ids = find_column(data.rows, roles.label), roles.id_column(data)
    if (named := select(data, roles.features)) is not None:
        if roles.ignore:
            raise InputError("--ignore has no effect beside --features. Leave it out.")
        for role, column in ({"label": label, "id": ids} | roles.sampling(data)).items():
            if column is not None and column.name in named.columns:
                raise InputError(
                    f"The {role} {column.name!r} cannot be a feature. Leave it out of --features."
                )
        return named
    if (vectors := vector_column(data, roles)) is not None:
        return vectors.to_frame()
    free = select(data, roles.other_columns(data, *roles.no_features()))
    # With scores and no other column, only the thresholds can move.
    return np.zeros((len(data.rows), 1), dtype=np.float32) if free is None else free


def model_scores(data: Dataset, names: Sequence[str]) -> pl.DataFrame | Floats:
    """The named score columns, or the logits that a store's head gives."""
    if (columns := select(data, names)) is not None:
        return columns
    if data.head is None:
        raise InputError("Name the model's output with --scores, or use a store that has a head.")
    base = BaseModel(BaseSpec(tuple(range(len(data.head.bias)))), data.head)
    rows = np.arange(len(data.rows))
    return np.concatenate(
        list(base.map_blocks(lambda _, logits, __: logits, Inputs(data.features), rows))
    )


def prediction_arguments(result: Repaired, data: Dataset, scores: Sequence[str]) -> dict[str, Any]:
    """Keyword arguments for `predict_proba`, by the column names that the run remembers."""
    spec = result.base_model.spec
    features = data.rows if data.features is None else data.features
    if data.features is None and spec.vector_column is not None:
        features = find_column(data.rows, spec.vector_column)
    elif data.features is None and not spec.needs_estimator:
        if names := feature_names(spec):
            features = pl.DataFrame(dict(zip(names, find_columns(data.rows, names), strict=True)))
        elif result.correction.width == 1:
            features = np.zeros((len(data.rows), 1), dtype=np.float32)
        else:
            raise InputError("This run was fitted on a feature matrix. Give it a feature store.")
    if spec.score_kind is None and not scores:
        return {"features": features}
    logits = model_scores(data, scores or spec.score_columns or ())
    if not scores and spec.score_columns and isinstance(logits, pl.DataFrame):
        logits.columns = list(spec.score_columns)
    return {"features": features, "logits": logits}


def _read_by(model: Any, data: Dataset, roles: Roles) -> Any:
    """The part of the data that a scikit-learn model takes."""
    from worstgroup.models.estimators import reads_by_position, reads_texts

    if data.features is None and reads_texts(model):
        return feature_columns(data, roles)
    if data.features is None and not reads_by_position(model):
        if roles.features or roles.ignore:
            raise InputError(
                "The model picks its own columns, so --features and --ignore have no effect."
            )
        return data.rows
    features = feature_columns(data, roles)
    is_plain = data.features is None and vector_column(data, roles) is None
    if is_plain and features.shape[1] != model.n_features_in_:
        advice = roles.advice(
            "List them in the model's order with --features",
            "Pass a frame of those, in the model's order, and of the columns that are named",
        )
        raise InputError(
            f"The model takes {model.n_features_in_} unnamed columns, but the table gives "
            f"{features.shape[1]}: {listing(getattr(features, 'columns', ()))}. {advice}."
        )
    return features


SPREAD_COLUMNS = ("attribute", "row", "value", "confidence", "labelled")


def spread_table(spread: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """All spread attributes in one long table."""
    if not spread:
        raise InputError(
            "The run was saved, but no attribute was spread: that takes the method auto or ssa, "
            "and blanks among the held-out rows' attributes."
        )
    tables = [
        table.select(pl.lit(name).alias("attribute"), pl.all()).cast({"value": pl.String})
        for name, table in spread.items()
    ]
    return pl.concat(tables)
