"""The base model as a repair sees it: from the user's rows to features and logits."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, require_choice, unknown_name
from worstgroup.core.executors import Result, in_order
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.arrays import (
    as_array,
    as_features,
    as_frame,
    is_wide_and_sparse,
    take_rows,
)
from worstgroup.inputs.stores.network import Network
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.vectors import lone_vectors, stacked
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.probe import Probe
from worstgroup.models.score_profile import Centres, ScoreRange
from worstgroup.models.scores import ScoreKind, as_scores, to_logits

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "identity": lambda values: values,
}
_BLOCK_CELLS, _CHECKED_ROWS = 1 << 22, 2000
_SPARSE_CELLS = 256  # what a wide sparse row is taken to cost


@dataclass(frozen=True)
class Inputs:
    """The user's rows, unread: a matrix or a frame, and the model's scores if it takes any."""

    data: Any
    scores: Floats | None = None
    unread_rows: Ints | None = None

    def take(self, rows: Ints) -> "Inputs":
        """A store's rows stay on disk, for whichever thread or machine gets to read them."""
        scores = None if self.scores is None else self.scores[rows]
        if isinstance(self.data, StoredFeatures):
            return Inputs(self.data, scores, rows)
        return Inputs(take_rows(self.data, rows), scores)


@dataclass(frozen=True)
class OwnRule:
    """How an estimator's scores become logits whose largest is the class that it predicts.

    `cut` is the second class's lead at which a model with a threshold changes its mind.
    """

    source: Literal["predict_proba", "decision_function"]
    cut: float = 0.0


@dataclass(frozen=True)
class Threshold:
    """The user's own: a score of `value` or more gives the class at the place `positive`."""

    value: float
    positive: int
    is_probability: bool

    @property
    def margin(self) -> float:
        """The second class's logit less the first's, at the threshold."""
        logits = to_logits(
            np.array([[self.value]]), "probabilities" if self.is_probability else "logits"
        )
        return (2 * self.positive - 1) * float(np.diff(logits)[0, 0])

    @property
    def offsets(self) -> Floats:
        """Added to logits whose largest decides, these move the decision to the threshold."""
        return np.array([-self.margin / 2, self.margin / 2])


@dataclass(frozen=True)
class BaseSpec:
    """The part of a base model that JSON holds.

    Rows pass through `columns`, a scikit-learn estimator's transformers, `encoder` and hidden
    layers, each if present. Logits come from the scores, the head or the estimator.
    """

    classes: tuple[Value, ...]
    columns: tuple[str, ...] | None = None
    score_columns: tuple[str, ...] | None = None
    score_kind: ScoreKind | None = None
    needs_estimator: bool = False
    encoder: TableEncoder | None = None
    activation: str = "identity"
    typical_lead: float | None = None
    own_rule: OwnRule | None = None
    # How an estimator's columns were typed, so that a file's are read the same way.
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    # The estimator's method that gives the logits, if no transformer comes before it.
    raw_source: Literal["predict_proba", "decision_function"] | None = None
    network: Network | None = None  # what made the features, if `embed` did
    # The column whose vectors were the features.
    vector_column: str | None = None
    floor_gap: float | None = None  # a logit that trails by more is at an API's floor
    threshold: Threshold | None = None
    # How the model is known again: an estimator by the first, and scores by the others.
    probe: Probe | None = None
    score_range: ScoreRange | None = None
    centres: Centres | None = None

    def logits_of(self, scores: Floats) -> Floats:
        return to_logits(scores, self.score_kind or "logits", self.typical_lead, self.floor_gap)


@dataclass(frozen=True)
class Estimator:
    """A scikit-learn model in two halves. Only a pickle could store it, so runs do not."""

    transform: Callable[[Any], Any]
    logits: Callable[[Any], Floats]
    model: Any = None  # as the user gave it


@dataclass(frozen=True)
class BaseModel:
    spec: BaseSpec
    head: Head | None = None
    hidden: tuple[Head, ...] = ()
    estimator: Estimator | None = None
    allows_pickle: bool = False  # for the weights of `spec.network`; only its user can say so
    checks_scores: bool = True

    def read(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Features and logits of some rows. Wide sparse features stay sparse."""
        transformed = self.transform(
            inputs.data if inputs.unread_rows is None else inputs.data[inputs.unread_rows]
        )
        encoder = self.spec.encoder
        features = as_features(transformed) if encoder is None else encoder.transform(transformed)
        for layer in self.hidden:
            features = ACTIVATIONS[self.spec.activation](_through(layer, features))
        if inputs.scores is not None:
            logits = self.spec.logits_of(inputs.scores)
        elif self.head is not None:
            logits = _through(self.head, features)
        elif self.estimator is not None:
            logits = self.estimator.logits(transformed)
        else:
            raise InputError("This repair adds to the model's own scores. Pass them as logits=.")
        if logits.shape[1] != len(self.spec.classes):
            raise InputError(
                f"The scores are for {logits.shape[1]} classes, but the model has "
                f"{len(self.spec.classes)}. Pass one column a class."
            )
        return features, logits

    def require_same_model(self, scores: Floats | None = None) -> None:
        """Refuses an estimator that is not the one that was repaired, or another model's scores."""
        spec, estimator = self.spec, self.estimator
        if spec.probe is not None and estimator is not None:
            score = self.raw_scores if spec.probe.is_raw else estimator.logits
            if not spec.probe.matches(score):
                raise InputError(
                    "This model gives other scores than the one that was repaired, so it was "
                    "retrained or is another. A repair holds for one model: pass that one, or "
                    "repair this one."
                )
        if self.checks_scores and spec.score_range is not None and scores is not None:
            some = scores[:: len(scores) // _CHECKED_ROWS + 1]
            if (logits := spec.logits_of(some)).shape[1] == len(spec.classes):
                is_probability = spec.score_kind == "probabilities"
                spec.score_range.require_like(some, logits, takes_probabilities=is_probability)

    def raw_scores(self, data: Any) -> Floats:
        """The estimator's logits on its raw input."""
        assert self.estimator is not None
        return self.estimator.logits(self.estimator.transform(data))

    def features_of(self, inputs: Inputs, row: int) -> Floats:
        return self.read(inputs.take(np.array([row])))[0]

    def map_blocks(
        self,
        function: Callable[[Floats, Floats, Any], Result],
        inputs: Inputs,
        rows: Ints,
        labels: NDArray[Any] | None = None,
        executor: Executor | None = None,
    ) -> Iterator[Result]:
        """`function(features, logits, labels)` on a few rows at a time, in order.

        So a store need not fit in memory. Without `labels`, the function gets the row numbers.
        """
        labels = rows if labels is None else labels
        one, encoder = self.features_of(inputs, rows[0]), self.spec.encoder
        width = max(one.shape[1], 0 if encoder is None else min(encoder.width, _SPARSE_CELLS))
        width = _SPARSE_CELLS if is_wide_and_sparse(one) else width
        step = max(_BLOCK_CELLS // (width + len(self.spec.classes)), 64)
        parts = (slice(start, start + step) for start in range(0, len(rows), step))
        blocks = ((inputs.take(rows[part]), labels[part]) for part in parts)
        return in_order(executor, partial(self._on_block, function), blocks)

    def _on_block(
        self, function: Callable[[Floats, Floats, Ints], Result], block: tuple[Inputs, Ints]
    ) -> Result:
        return function(*self.read(block[0]), block[1])

    def transform(self, data: Any) -> Any:
        """The rows as they leave the estimator's transformers."""
        if self.spec.columns is not None and (frame := as_frame(data)) is not None:
            for name in self.spec.columns:
                if name not in frame.columns:
                    raise unknown_name("feature column", name, map(str, frame.columns))
            data = frame.select(list(self.spec.columns)).to_native()
        if not self.spec.needs_estimator:
            return data
        if self.estimator is None:
            raise InputError(
                "This repair needs its scikit-learn model, which a run does not store. Open it "
                "with worstgroup.load(run, model=model), or pass --model on the command line."
            )
        return self.estimator.transform(data)


def require_same_width(features: Floats, expected: int) -> None:
    if features.shape[1] != expected:
        raise InputError(
            f"features has {features.shape[1]} columns, but the model takes {expected}. Pass the "
            "features of the same model and layer."
        )


def _through(layer: Head, features: Floats) -> Floats:
    require_same_width(features, layer.weight.shape[1])
    return np.asarray(layer(features))


def unpacked(features: Any, named: str | None = None) -> tuple[Any, str | None]:
    """A lone column of vectors, or a frame's `named` one, as a matrix, with the column's name."""
    if named is not None and (frame := as_frame(features)) is not None and frame.shape[1] > 1:
        require_choice("feature column", named, map(str, frame.columns))
        features = frame.get_column(named).to_native()
    if (column := lone_vectors(features)) is None:
        return features, None
    name = getattr(column, "name", None)
    return stacked(column), name if isinstance(name, str) and name else None


def as_inputs(features: Any, logits: Any) -> Inputs:
    is_readable = isinstance(features, list) or (
        hasattr(features, "shape") and not hasattr(features, "detach")
    )
    data = features if is_readable else as_array(features, "features")
    return Inputs(data, None if logits is None else as_scores(logits, "logits"))
