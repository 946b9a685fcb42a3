"""What XGBoost, LightGBM and CatBoost need that a scikit-learn classifier does not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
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


def text_features(model: Any) -> list[str]:
    """The columns that CatBoost takes as texts. It has no missing value in them."""
    if library_of(model) != "catboost":
        return []
    places = (*model.get_cat_feature_indices(), *model.get_text_feature_indices())
    return [model.feature_names_[place] for place in places]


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
            "gives no probabilities. Pass its scores as logits= (--scores), with the threshold= "
            "(--threshold) that you use."
        )
    return max(int(count), 2)


@dataclass(frozen=True)
class Categories:
    """The values, in order, of each column that a booster learnt with the type 'category'.

    LightGBM does not tell the `places` of ordered ones, and XGBoost before 3.1 not the values.
    """

    values: Sequence[Sequence[Any] | None] = ()
    places: Sequence[int] = ()
    names: Sequence[str] = ()

    @classmethod
    def of(cls, model: Any) -> "Categories":
        if (booster := booster_of(model)) is None:
            return cls()
        if library_of(booster) == "lightgbm":
            places = booster.params.get("categorical_column") or ()
            return cls(booster.pandas_categorical or (), places, booster.feature_name())
        if not (places := [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]):
            return cls()
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc")
        values = [_decoded(stored[j]) if stored else None for j in places]
        return cls(values, places, booster.feature_names or ())

    def by_name(self) -> dict[str, Sequence[Any]]:
        if not self.names or len(self.places) != len(self.values):
            return {}
        return {self.names[j]: v or () for j, v in zip(self.places, self.values, strict=True)}

    def restored(self, frame: Any) -> Any:
        """A pandas frame that was made of a file or of a polars frame, with those types again."""
        if not self.values:
            return frame
        import pandas as pd

        waiting, frame = list(self.values), frame.copy()
        for j in range(frame.shape[1]):
            column, is_listed = frame.iloc[:, j].astype(object), j in self.places
            if not waiting or not (is_listed or len(waiting) > sum(p > j for p in self.places)):
                continue
            if (learnt := waiting[0]) is None:
                raise InputError(
                    "This XGBoost does not store its categories, so a file's may be misnumbered. "
                    "Pass the pandas frame in Python, or refit with XGBoost 3.1 or later."
                )
            known = {str(each): each for each in learnt} | {each: each for each in learnt}
            unseen = [each for each in column.dropna().unique() if each not in known]
            if is_listed or not unseen or frame.dtypes.iloc[j].kind == "O":
                found = column.map(known | dict(zip(unseen, unseen, strict=True)))
                frame.isetitem(j, pd.Categorical(found, [*learnt, *unseen]))
                del waiting[0]
        return frame


def _decoded(stored: dict[str, Any]) -> list[Any]:
    """XGBoost keeps texts as Arrow does: their bytes, and where each starts."""
    if "offsets" not in stored:
        return list(stored["values"])
    content = bytes(byte % 256 for byte in stored["values"])
    return [content[start:end].decode() for start, end in pairwise(stored["offsets"])]
