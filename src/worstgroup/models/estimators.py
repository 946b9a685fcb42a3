"""`Estimator`: a user's fitted classifier, as its transformers and its final step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl
from sklearn.base import is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.arrays import as_array, as_frame, as_labels, column_names
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.files import columns_holding
from worstgroup.models.boosters import Categories, NativeBooster, is_native, text_features
from worstgroup.models.decisions import OwnRule, decisions, own_logits, scores_of
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.frames import MISSING_TO_PANDAS, LearntValues


@dataclass(frozen=True)
class Estimator:
    """A user's fitted classifier, `model`. With a `rule`, the logits follow its own predictions."""

    model: Any
    transformers: list[Any]
    final: Any
    rule: OwnRule | None = None

    @classmethod
    def of(cls, model: Any, classes: Sequence[Value] = (), rule: OwnRule | None = None) -> Self:
        """`classes` are for a native booster, which does not know its own."""
        transformers, final = unwrap(model)
        final = NativeBooster.of(final, classes) if is_native(final) else final
        name = type(final).__name__
        if hasattr(final, "__sklearn_tags__") and is_regressor(final):
            raise InputError(
                f"This {name} is a regression, and a repair is for classifiers. To decide at a "
                "threshold of its output, pass that output as logits= (--scores), with that "
                "threshold= (--threshold)."
            )
        has_scores = hasattr(final, "predict_proba") or hasattr(final, "decision_function")
        if not has_scores or getattr(final, "classes_", None) is None or not len(final.classes_):
            raise InputError(
                f"model must be a fitted scikit-learn classifier with scores, and this {name} is "
                "not. Fit it first, or pass its scores as logits= (--scores) instead."
            )
        return cls(model, transformers, final, rule)

    @property
    def classes(self) -> tuple[Value, ...]:
        column = as_labels(self.final.classes_, "the model's classes")
        return tuple(column.values[code] for code in column.codes)

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.final, "predict_proba")

    @property
    def usual_rule(self) -> OwnRule:
        return OwnRule("predict_proba" if self.gives_probabilities else "decision_function")

    @cached_property
    def names(self) -> list[str] | None:
        """The columns that it was fitted on, if they had names."""
        given = getattr(self._whole, "feature_names_in_", None)
        given = getattr(self._whole, "feature_names_", ()) if given is None else given  # CatBoost's
        names = list(map(str, given))
        # LightGBM and CatBoost make names up for a matrix.
        made_up = ([f"{stem}{j}" for j in range(len(names))] for stem in ("Column_", ""))
        return None if names in made_up else names

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """Those of the transformers' output, if every one of them can tell."""
        names = self.names
        try:
            for step in self.transformers:
                names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            return None
        return None if names is None else tuple(map(str, names))

    @property
    def width(self) -> int | None:
        """The number of columns, if it was fitted on a matrix and so reads them by position."""
        listed = len(getattr(self._whole, "feature_names_", ()))  # a loaded CatBoost counts none
        return None if self.names else getattr(self._whole, "n_features_in_", 0) or listed or None

    @property
    def reads_texts(self) -> bool:
        return _takes_texts(self.transformers)

    @property
    def hides_a_pipeline(self) -> bool:
        """Whether its final step wraps a Pipeline, which may drop any column unseen."""
        parameters: dict[str, Any] = getattr(self.final, "get_params", dict)()
        return any(unwrap(each)[0] for each in parameters.values())

    @cached_property
    def learnt(self) -> LearntValues:
        as_written = dict.fromkeys(text_features(self.final), ("", *MISSING_TO_PANDAS))
        return LearntValues.of(self.model, self._categories.by_name() | as_written)

    @cached_property
    def _categories(self) -> Categories:
        return Categories.of(self.final)

    def transform(self, data: Any) -> Any:
        """The rows as the final step takes them."""
        rows = self._call(self._through_transformers, data)
        is_converted = isinstance(data, pl.DataFrame) and hasattr(rows, "iloc")
        return self._categories.restored(rows) if is_converted else rows

    def logits(self, transformed: Any) -> Floats:
        if self.rule is None:
            return scores_of(self.final, self.usual_rule.source, transformed)
        return own_logits(self.final, self.rule, transformed)

    def scorer(self, *, is_raw: bool) -> Callable[[Any], Floats]:
        """From its raw input, or from what its transformers make, to its logits."""
        return (lambda data: self.logits(self.transform(data))) if is_raw else self.logits

    def decide(self, data: Any) -> Ints:
        """By the `predict` of the whole model, which a wrapper may have changed."""
        if not self.transformers:
            return decisions(self._whole, self.transform(data))
        found: Ints = self._call(lambda rows: decisions(self._whole, rows), data)
        return found

    @property
    def _whole(self) -> Any:
        return self.final if is_native(self.model) else self.model

    def _call(self, function: Callable[[Any], Any], data: Any) -> Any:
        """On the rows in the form that the model was fitted on."""
        forms: list[Any]
        if self.reads_texts and (frame := as_frame(data)) is not None:
            # A vectoriser would take a frame's column names for its documents.
            forms = [frame.get_column(text_column(data)).fill_null("").to_list()]
        elif self.width and column_names(data):
            forms = [as_array(self.learnt.as_pandas(data), "features")]
        else:
            forms = [self.learnt.as_pandas(data)]
            forms += [] if forms[0] is data else [data]  # it may have been fitted on polars
        errors = []
        for form in forms:
            try:
                return function(form)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                errors.append(error)
        raise InputError(
            f"The model cannot read these rows; pass what it was fitted on. {errors[0]}"
        ) from errors[0]

    def _through_transformers(self, data: Any) -> Any:
        for transformer in self.transformers:
            data = transformer.transform(data)
        return data


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """The transformers and the final step, from inside any searches and pipelines."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return [], model
    inner, final = unwrap(model[-1])
    return [step for _, step in model.steps[:-1] if hasattr(step, "transform")] + inner, final


def text_column(table: Any) -> str:
    """The one that a vectoriser reads."""
    texts = columns_holding(table, "text")
    if len(texts) > 1 and (frame := as_frame(table)) is not None:
        left_out = TableEncoder.fit(frame.select(texts).to_native()).left_out
        texts = tuple(name for name in left_out if not is_named_as_id(name)) or texts
    if len(texts) != 1:
        raise InputError(
            f"The model reads one column of texts, and the table has {listing(texts) or 'none'}. "
            "Pass that column alone, or name it with columns= (--features)."
        )
    return texts[0]


def _takes_texts(transformers: list[Any]) -> bool:
    """Whether the first step is a vectoriser, or a union of such."""
    if not transformers:
        return False
    if isinstance(first := transformers[0], Pipeline):
        return _takes_texts([first[0]])
    parts = (part for _, part in getattr(first, "transformer_list", ()))
    return hasattr(first, "build_analyzer") or any(_takes_texts([part]) for part in parts)
