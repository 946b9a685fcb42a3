"""XGBoost and LightGBM read a Polars frame wrongly or not at all, so they get a pandas one."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import polars as pl

from worstgroup.core.errors import InputError


@dataclass(frozen=True)
class AsPandas:
    """A first step of the model. `categorical` holds the places of the columns of categories."""

    categorical: tuple[int, ...]
    knows_categories: bool = True

    @classmethod
    def steps_for(cls, final: Any) -> list["AsPandas"]:
        libraries = {base.__module__.partition(".")[0] for base in type(final).__mro__}
        if "xgboost" in libraries:
            booster = final.get_booster()
            places = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
            return [cls(tuple(places), knows_categories=hasattr(booster, "get_categories"))]
        if "lightgbm" in libraries:
            booster = final.booster_
            named = booster.params.get("categorical_column") if booster.pandas_categorical else ()
            return [cls(tuple(named or ()))]
        return []

    def transform(self, data: Any) -> Any:
        if not isinstance(data, pl.DataFrame) or {pl.Categorical, pl.Enum} & {*data.dtypes}:
            return data
        if not find_spec("pandas"):
            return data
        if self.categorical and not self.knows_categories:
            raise InputError(
                "This XGBoost does not store its categories, so a file's may be misnumbered. "
                "Pass the pandas frame in Python, or refit with XGBoost 3.1 or later."
            )
        import pandas as pd

        frame = pd.DataFrame({column.name: column.to_numpy() for column in data})
        return frame.astype({data.columns[j]: "category" for j in self.categorical})
