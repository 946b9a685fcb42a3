"""What XGBoost, LightGBM and CatBoost need that a scikit-learn classifier does not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Value

_CLASSIFYING = ("binary", "multi:", "multiclass", "cross_entropy", "reg:logistic")


def library_of(model: Any) -> str | None:
    libraries = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    return next(iter(libraries & {"xgboost", "lightgbm", "catboost"}), None)


def is_native(model: Any) -> bool:
    return library_of(model) is not None and type(model).__name__ == "Booster"


def booster_of(model: Any) -> Any:
    """Of an XGBoost or LightGBM classifier."""
    if isinstance(model, NativeBooster):
        return model.booster
    return (
        model.get_booster() if library_of(model) == "xgboost" else getattr(model, "booster_", None)
    )


@dataclass(frozen=True)
class NativeBooster:
    """A `Booster` as a classifier. It numbers its classes, which are `classes_` in that order."""

    booster: Any
    classes_: Sequence[Value]
    feature_names_in_: Sequence[str]
    n_features_in_: int

    @classmethod
    def of(cls, booster: Any, classes: Sequence[Value]) -> "NativeBooster":
        if library_of(booster) == "xgboost":
            return cls(booster, classes, booster.feature_names or (), booster.num_features())
        return cls(booster, classes, booster.feature_name(), booster.num_feature())

    def predict_proba(self, data: Any) -> Floats:
        if library_of(self.booster) == "xgboost":
            import xgboost

            matrix = xgboost.DMatrix(data, enable_categorical=True)
            margins = self.booster.predict(matrix, output_margin=True).astype(float)
            found = (
                special.expit(margins) if margins.ndim == 1 else special.softmax(margins, axis=1)
            )
        else:
            found = self.booster.predict(data)
        return np.asarray(np.column_stack([1 - found, found]) if found.ndim == 1 else found)

    def predict(self, data: Any) -> Any:
        return np.array(self.classes_, dtype=object)[self.predict_proba(data).argmax(axis=1)]


def count_classes(booster: Any) -> int:
    """Of a native booster, which must have been trained to classify."""
    if library_of(booster) == "xgboost":
        learner = json.loads(booster.save_config())["learner"]
        objective, count = learner["objective"]["name"], learner["learner_model_param"]["num_class"]
    else:
        about = booster.dump_model(num_iteration=1)
        objective, count = about.get("objective", "custom"), about["num_class"]
    if not objective.startswith(_CLASSIFYING):
        raise InputError(
            f"This booster's objective is {objective!r}, as in a regression or a ranking, and it "
            "gives no probabilities. Pass its scores as logits=, with the threshold= that you use."
        )
    return max(int(count), 2)


def with_categories(model: Any, frame: Any) -> Any:
    """A pandas frame with the type 'category' where a booster learnt one, as a file has none."""
    if not hasattr(frame, "iloc") or (booster := booster_of(model)) is None:
        return frame
    is_category = [dtype.name == "category" for dtype in frame.dtypes]
    if library_of(booster) == "xgboost":
        places = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        if all(is_category[j] for j in places):
            return frame
        if not hasattr(booster, "get_categories"):
            raise InputError(
                "This XGBoost does not store its categories, so a file's may be misnumbered. "
                "Pass the pandas frame in Python, or refit with XGBoost 3.1 or later."
            )
        return frame.astype({frame.columns[j]: "category" for j in places})
    if sum(is_category) == len(learnt := booster.pandas_categorical or ()):
        return frame
    # LightGBM lists the unordered ones alone. Any other column of text must have been ordered.
    listed = booster.params.get("categorical_column") or ()
    places = [j for j, dtype in enumerate(frame.dtypes) if j in listed or dtype.kind == "O"]
    frame = frame.copy()
    for j, categories in zip(places, learnt, strict=False):
        known = {key: each for each in categories for key in (str(each), each)}
        frame.isetitem(j, frame.iloc[:, j].astype(object).map(known).astype("category"))
    return frame
