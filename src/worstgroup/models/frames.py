"""Give a user's classifier a file's values as it got them from the frame that it was fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import polars as pl

from worstgroup.inputs.tables.column_types import Origin, as_feature, read_numbers

# The cells that pandas.read_csv takes for missing values, unless it is told otherwise.
MISSING_TO_PANDAS = [
    *("#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN"),
    *("<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
]
_FEW_WORDS, _DEEPEST = 0.2, 16


@dataclass(frozen=True)
class LearntValues:
    """The columns that a model knows as `texts`, each with the values that its encoders learnt.

    Fitted on polars, it may know a missing value as None. Fitted on pandas, it knows NaN.
    """

    texts: dict[str, list[str]]
    missing_is_none: bool = False
    booleans: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: Any, categories: Mapping[str, Sequence[Any]]) -> Self:
        """`categories` are any that the model holds outside scikit-learn's encoders."""
        learnt, is_none = list(categories.items()), False
        for step, names in _fitted_steps(model, (), _DEEPEST):
            is_none |= getattr(step, "missing_values", np.nan) is None
            if len(own := getattr(step, "categories_", ())) == len(names):
                learnt += zip(names, own, strict=True)
        texts: dict[str, list[str]] = {}
        for name, values in learnt:
            is_none |= any(value is None for value in values)
            if words := [str(value) for value in values if isinstance(value, str)]:
                texts.setdefault(name, []).extend(words)
        booleans = (name for name, values in learnt if any(type(v) is bool for v in values))
        return cls(texts, is_none, frozenset(booleans))

    def typed(self, column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
        """A file's text as pandas reads it, unless the model learnt it in another form."""
        learnt = self.texts.get(column.name, [])
        tidy, text = origin.tidied(column), column.replace(MISSING_TO_PANDAS, None)
        if column.name in self.texts:
            # The model may have learnt a file's values with or without the spaces around them.
            alike = tidy.replace_strict({each.strip(): each for each in learnt}, default=text)
            text = column.zip_with(column.is_in(learnt).fill_null(False), alike.cast(pl.String))
            return text.zip_with(column.is_not_null(), pl.Series([""])) if "" in learnt else text
        folded = text.str.to_lowercase()
        if (text.count() or column.name in self.booleans) and folded.is_in(["true", "false"]).all():
            return folded == "true"
        numbers, is_word = read_numbers(tidy, origin, deciding)
        if not is_word.any():
            return numbers
        is_slip = is_word.filter(deciding).sum() < _FEW_WORDS * float(deciding.sum())
        if is_slip and (typed := as_feature(column, origin, deciding)).dtype.is_numeric():
            return typed
        return text

    def as_pandas(self, data: Any) -> Any:
        """Most models were fitted on pandas, and some read a polars frame wrongly or not at all."""
        if not isinstance(data, pl.DataFrame) or not find_spec("pandas"):
            return data
        import pandas as pd

        def values(column: pl.Series) -> Any:
            if column.dtype.is_temporal():
                return column.to_list()
            array = (column.cast(pl.Float64) if column.dtype.is_decimal() else column).to_numpy()
            if array.ndim > 1 or array.dtype != object:
                return list(array) if array.ndim > 1 else array
            missing: Any = None if self.missing_is_none else np.nan
            series = pd.Series(np.where(column.is_null(), missing, array), dtype=object)
            return (
                series.astype("category") if column.dtype in (pl.Categorical, pl.Enum) else series
            )

        return pd.DataFrame({column.name: values(column) for column in data})


def _fitted_steps(part: Any, names: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    """Each estimator inside `part`, with its columns' names or else those of its container."""
    if depth and isinstance(part, list | tuple):
        for each in part:
            yield from _fitted_steps(each, names, depth - 1)
    elif depth and hasattr(part, "get_params") and hasattr(part, "__dict__"):
        yield part, (names := getattr(part, "feature_names_in_", names))
        for each in vars(part).values():
            yield from _fitted_steps(each, names, depth - 1)
