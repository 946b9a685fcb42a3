"""Record what a repair was made from."""

import hashlib
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from worstgroup import __version__
from worstgroup.core.errors import listing
from worstgroup.core.types import Floats
from worstgroup.inputs.arrays import column_names, take_rows, thinned
from worstgroup.inputs.profiles import Profile, profiles_of
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.files import as_polars
from worstgroup.jobs.repair.prepare import Task
from worstgroup.results.provenance import Provenance
from worstgroup.storage.digest import digest

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "polars")
_DIGESTED_ROWS, _PROFILED_ROWS, _PROFILED_COLUMNS = 256, 5000, 300


def provenance_of(task: Task, seed: int) -> Provenance:
    path, rows = task.data.table.path, task.audited
    blocks = task.map_blocks(_sums, thinned(task.split.used, _DIGESTED_ROWS))
    columns = (rows.label_column, *rows.attributes.values())
    data = [part for each in columns for part in (each.values, each.codes.astype(np.int32))]
    is_file = path is not None and path.is_file()
    return Provenance(
        datetime.now(UTC).date().isoformat(),
        __version__,
        seed,
        dict(_versions()),
        task.data.total,
        task.data.label_name,
        None if path is None else path.name,
        _sha256(path, path.stat().st_mtime_ns) if path and is_file else None,
        digest(*data, rows.weights, *task.split, np.concatenate(list(blocks))),
        *_model(task),
    )


def profiles(task: Task) -> tuple[Profile, ...]:
    """Of the held-out rows, in the columns that the repair will need."""
    spec, rows = task.base.spec, thinned(task.split.held_out, _PROFILED_ROWS)
    found: list[Profile] = []
    for table, names in (
        (task.data.values.scores, spec.score_columns),
        (task.inputs.data, spec.feature_names),
    ):
        own = [name for name in names or () if name in (column_names(table) or ())]
        if 0 < len(own) <= _PROFILED_COLUMNS and not task.data.is_one_of_several:
            part = Table.open(take_rows(table, rows)).select(own)
            found += profiles_of(as_polars(part, "features"), own)
    return tuple(found)


def _model(task: Task) -> tuple[str, str]:
    base, spec = task.base, task.base.spec
    kind = "a linear layer"
    if task.inputs.scores is not None:
        columns = f" in {listing(spec.score_columns, 3)}" if spec.score_columns else ""
        return f"known by its {spec.reads}{columns}", digest(task.inputs.scores)
    if task.is_fitted_here:
        kind = "a model that was fitted on the training rows"
    elif base.estimator is not None:
        kind = f"a fitted {type(base.estimator.model).__name__}"
    elif spec.network is not None and spec.network.model:
        kind = f"the last layer of {Path(spec.network.model).name}"
    layers = [array for layer in filter(None, [*base.hidden, base.head]) for array in layer]
    if layers or spec.probe:
        return kind, digest(*layers) if layers else digest(spec.probe)
    return kind, digest(base.logits(task.inputs, thinned(task.split.used, _DIGESTED_ROWS)))


def _sums(features: Floats, *_: object) -> Floats:
    return np.asarray(features.sum(axis=1), np.float32).ravel()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


@lru_cache(1)
def _sha256(path: Path, _modified: int) -> str:
    """Cached, since each of several labels has a record of its own."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
