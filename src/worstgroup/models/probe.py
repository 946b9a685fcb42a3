"""Made-up rows with a model's scores on them, by which a run knows that model again.

Each column's values are common or rounded ones, and are combined afresh, so no row is anyone's.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import narwhals as nw
import numpy as np
from scipy import sparse

from worstgroup.core.types import Floats, Value
from worstgroup.inputs.arrays import as_column, as_frame

_ROWS, _MOST_CLASSES, _MOST_COLUMNS, _SAMPLED_ROWS = 24, 8, 512, 2000
_QUANTILES = (0.05, 0.3, 0.5, 0.7, 0.95)
_COMMON = 5  # rows: a rarer value might tell whose it is
_TOLERANCE = 2e-3  # in logits, for another machine or release of the model's library


@dataclass(frozen=True)
class ProbeColumn:
    """One column of a probe's rows. In a matrix, `name` is an index. Times are in microseconds."""

    name: str | int
    values: tuple[Value | None, ...]
    kind: Literal["plain", "category", "time"] = "plain"

    def cells(self, place: int) -> list[Value | None]:
        """In an order that no library's random numbers can change."""
        turns = (pow(7 + row, 3 + place, 1009) + place for row in range(_ROWS))
        return [self.values[turn % len(self.values)] for turn in turns]


@dataclass(frozen=True)
class Probe:
    """Made-up rows, with the scores that a model gave them.

    `container` names a library of frames, 'sparse', or a NumPy type. The rows are the model's raw
    input or, failing that, what its transformers make.
    """

    container: str
    width: int
    columns: tuple[ProbeColumn, ...]
    is_raw: bool = True
    scores: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def of(cls, sample: Any, score: Callable[[Any], Floats], *, is_raw: bool) -> "Probe | None":
        """None if the model takes no such rows, or does not score them the same way twice."""
        if not (hasattr(sample, "shape") and len(sample.shape) == 2):
            return None
        probe = replace(_like(sample), is_raw=is_raw)
        if (scores := probe._scored(score)) is None:
            return None
        probe = replace(probe, scores=tuple(map(tuple, scores.round(6).tolist())))
        return probe if probe.matches(score) else None

    def matches(self, score: Callable[[Any], Floats]) -> bool:
        scores = self._scored(score)
        return (
            scores is not None
            and scores.shape == np.shape(self.scores)
            and np.allclose(scores, self.scores, rtol=_TOLERANCE / 10, atol=_TOLERANCE)
        )

    def _scored(self, score: Callable[[Any], Floats]) -> Floats | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(score(self._rows())[:, :_MOST_CLASSES], dtype=float)
        except Exception:  # the user's model can raise anything at rows that it does not expect
            return None

    def _rows(self) -> Any:
        cells: dict[Any, Any] = {
            column.name: column.cells(place) for place, column in enumerate(self.columns)
        }
        if self.container in ("pandas", "polars", "pyarrow"):
            library: Any = self.container if find_spec(self.container) else "polars"
            frame = nw.from_dict(cells, backend=library)
            kinds = {"category": nw.Categorical(), "time": nw.Datetime("us")}
            both = zip(frame.iter_columns(), self.columns, strict=True)
            cast = (series.cast(kinds[own.kind]) for series, own in both if own.kind in kinds)
            return frame.with_columns(*cast).to_native()
        matrix = np.zeros(
            (_ROWS, self.width), float if self.container == "sparse" else self.container
        )
        matrix[:, list(cells)] = np.array(list(cells.values()), dtype=matrix.dtype).T
        return sparse.csr_matrix(matrix) if self.container == "sparse" else matrix


def _like(sample: Any) -> Probe:
    width, step = sample.shape[1], sample.shape[0] // _SAMPLED_ROWS + 1
    if (frame := as_frame(sample)) is not None:
        columns = tuple(map(_of_series, frame[::step].iter_columns()))
        return Probe(frame.implementation.name.lower(), width, columns)
    if sparse.issparse(sample):
        used = np.bincount(sparse.csr_array(sample).indices, minlength=width)
        places = np.argsort(-used, kind="stable")[:_MOST_COLUMNS].tolist()
        usual = float(f"{np.abs(sample.data).mean():.2g}") if sample.nnz else 1.0
        return Probe("sparse", width, tuple(ProbeColumn(j, (0.0, 0.0, usual)) for j in places))
    matrix = np.asarray(sample)[::step]
    places = list(range(min(width, _MOST_COLUMNS) if matrix.dtype.kind in "biuf" else width))
    return Probe(
        matrix.dtype.str, width, tuple(ProbeColumn(j, _usual(matrix[:, j])) for j in places)
    )


def _of_series(series: nw.Series[Any]) -> ProbeColumn:
    if series.dtype.is_nested():
        return ProbeColumn(series.name, (None,))
    if series.dtype in (nw.Datetime, nw.Date):
        times = series.drop_nulls().dt.timestamp("us").to_numpy()
        return ProbeColumn(series.name, _usual(times.astype(np.int64), digits=4), "time")
    if series.dtype in (nw.Categorical, nw.Enum):
        return ProbeColumn(series.name, _usual(series.to_native(), rare=None), "category")
    is_number = series.dtype.is_numeric()
    values = series.drop_nulls().to_numpy() if is_number else series.to_native()
    return ProbeColumn(series.name, _usual(values))


def _usual(values: Any, digits: int = 2, rare: str | None = "") -> tuple[Value | None, ...]:
    """A column's commonest values or, if they are many numbers, some rounded quantiles."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        if not len(values := values[np.isfinite(values)]):
            return (0.0,)
        quantiles = np.quantile(values, _QUANTILES, method="lower").tolist()
        return tuple(
            each if np.sum(values == each) >= _COMMON else type(each)(float(f"{each:.{digits}g}"))
            for each in quantiles
        )
    column = as_column(values, "features")
    counts = column.counts()
    common = [
        j for j in np.argsort(-counts, kind="stable")[: len(_QUANTILES)] if counts[j] >= _COMMON
    ]
    is_number = not any(isinstance(value, str) for value in column.values)
    return tuple(column.values[j] for j in common) or (0 if is_number else rare,)
