"""The base model as a repair sees it: from the user's rows to features and logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from worstgroup.core.columns import UNKNOWN
from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.executors import Result, in_order
from worstgroup.core.types import Floats, Ints, Mask, Value
from worstgroup.inputs.arrays import as_features, as_frame, as_matrix, is_wide_and_sparse, take_rows
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.table import Table
from worstgroup.models.decisions import OwnRule
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.probe import Probe
from worstgroup.models.rule import Threshold
from worstgroup.models.score_profile import Centres, ScoreRange
from worstgroup.models.scores import ScoreKind, to_logits, unanswered
from worstgroup.models.spec import LabelOutput

if TYPE_CHECKING:
    from worstgroup.models.estimators import Estimator

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "logistic": special.expit,
    "identity": lambda values: values,
}
_BLOCK_CELLS, _CHECKED_ROWS, _BATCH = 1 << 22, 2000, 20
_SPARSE_CELLS = 256  # what a wide sparse row is taken to cost


@dataclass(frozen=True)
class Inputs:
    """A base model's raw input: a matrix or a frame, and the model's scores if it takes any."""

    data: Any
    scores: Floats | None = None
    unread_rows: Ints | None = None
    extra: Any = None  # a second embedding

    def take(self, rows: Ints) -> "Inputs":
        """A store's rows stay on disk, for whichever thread or machine gets to read them."""
        scores = None if self.scores is None else self.scores[rows]
        extra = None if self.extra is None else take_rows(self.extra, rows)
        if isinstance(self.data, StoredFeatures):
            return Inputs(self.data, scores, rows, extra)
        return Inputs(take_rows(self.data, rows), scores, None, extra)

    def unanswered(self, rows: Ints) -> Mask:
        return np.zeros(len(rows), bool) if self.scores is None else unanswered(self.scores[rows])

    def loaded(self) -> Any:
        return self.data if self.unread_rows is None else self.data[self.unread_rows]


@dataclass(frozen=True)
class Extra:
    """The record of a second embedding, which follows the model's own features, times `scale`."""

    width: int
    scale: float
    column: str | None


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
    typical_lead: float | None = None  # the usual margin of the best logit over the next
    own_rule: OwnRule | None = None
    # How an estimator's columns were typed, so that a file's are read the same way.
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    # The estimator's method that gives the logits, if no transformer comes before it.
    raw_source: Literal["predict_proba", "decision_function"] | None = None
    network: NetworkSpec | None = None  # what made the features, if `embed` did
    vector_column: str | None = None  # the column whose vectors were the features
    floor_gap: float | None = None  # a logit that trails by more is at an API's floor
    threshold: Threshold | None = None
    output: LabelOutput | None = None  # if the model has other labels beside this one
    # What an export must know of the features.
    boolean_columns: tuple[str, ...] = ()
    needs_double: bool = False  # single precision cannot tell their values apart
    # How the model is known again: an estimator by the first, and scores by the others.
    probe: Probe | None = None
    score_range: ScoreRange | None = None
    centres: Centres | None = None
    # A judge's: what its scores are read from, and how its answers were spelled.
    reads: Literal["scores", "answers", "tokens"] = "scores"
    answer_spellings: tuple[str, ...] = ()
    # If held-out rows had no answer: their share, and the size of a last feature that marks them.
    unanswered_share: float = 0.0
    unanswered_mark: float = 0.0
    extra: Extra | None = None

    @property
    def feature_names(self) -> Sequence[str] | None:
        """The columns of a table that the model reads. None if it reads whatever it is given."""
        if self.columns is not None or self.needs_estimator or self.encoder is None:
            return self.columns
        return [column.name for column in self.encoder.columns]

    def unchanged(self, width: int) -> Correction:
        """The correction whose largest logit is the model's own decision."""
        if self.threshold is None:
            return Correction.zero(len(self.classes), width)
        return self.threshold.shift(width)

    @property
    def may_not_answer(self) -> bool:
        return self.reads != "scores" or self.unanswered_share > 0

    def logits_of(self, scores: Floats) -> Floats:
        """A row with no answer has a tie, which is wrong whatever its label."""
        given = scores * (self.typical_lead or 1.0) if self.reads == "answers" else scores
        logits = to_logits(given, self.score_kind or "logits", self.typical_lead, self.floor_gap)
        if not self.may_not_answer:
            return logits
        tie = self.threshold.tie if self.threshold else 0.0
        return np.where(unanswered(scores)[:, None], tie, logits)

    def decide(self, repaired: Floats, is_unanswered: Mask) -> Ints:
        """A repair decides a row with no answer only if it has learnt from such rows."""
        codes = np.asarray(repaired.argmax(axis=1))
        if self.unanswered_share:  # then only the untouched model leaves a tie
            is_unanswered = is_unanswered & (np.ptp(repaired, axis=1) == 0)
        return np.where(is_unanswered & self.may_not_answer, UNKNOWN, codes)


@dataclass(frozen=True)
class BaseModel(ABC):
    """What the three kinds of base model share. Each says in `read` where its logits come from."""

    spec: BaseSpec
    estimator: "Estimator | None" = field(default=None, kw_only=True)  # which runs do not store
    allows_pickle: bool = field(default=False, kw_only=True)  # for `spec.network`'s weights
    checks_scores: bool = field(default=True, kw_only=True)

    @abstractmethod
    def read(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Features and logits of some rows. Wide sparse features stay sparse."""

    @property
    def head(self) -> Head | None:
        return None

    @property
    def hidden(self) -> tuple[Head, ...]:
        return ()

    def with_model(self, model: Any) -> Self:
        """With the user's fitted classifier, which must be the one that was repaired."""
        from worstgroup.models.estimators import Estimator  # scikit-learn is slow to import

        estimator = Estimator.of(model, self.spec.classes, self.spec.own_rule)
        if estimator.classes != self.spec.classes:
            raise InputError(
                f"The run is for a model with the classes {listing(self.spec.classes)}. Pass the "
                "model that was repaired."
            )
        (bound := replace(self, estimator=estimator)).require_same_model()
        return bound

    def require_same_model(self, scores: Floats | None = None) -> None:
        """Refuses an estimator that is not the one that was repaired, or another model's scores."""
        probe, estimator = self.spec.probe, self.estimator
        if probe and estimator and not probe.matches(estimator.scorer(is_raw=probe.is_raw)):
            raise InputError(
                "This model gives other scores than the one that was repaired, so it was retrained "
                "or is another. A repair holds for one model: pass that one, or repair this one."
            )

    def transform(self, data: Any) -> Any:
        """The rows as they leave the estimator's transformers."""
        if self.spec.columns is not None and as_frame(data) is not None:
            data = Table.open(data).select(self.spec.columns)
        return self.fitted_estimator.transform(data) if self.spec.needs_estimator else data

    @property
    def fitted_estimator(self) -> "Estimator":
        if self.estimator is None:
            raise InputError(
                "This repair needs its scikit-learn model, which a run does not store. Pass it "
                "with `worstgroup.load(run, model=model)` (--model)."
            )
        return self.estimator

    def feature_columns(self, width: int) -> dict[str, slice]:
        """Each named column's place among the features. A network's hidden layer has no names."""
        spec, names = self.spec, self.spec.columns
        if spec.needs_estimator and spec.raw_source is None:  # a Pipeline's transformers made them
            names = None if self.estimator is None else self.estimator.feature_names
        widths = [1] * len(names or ())
        if spec.encoder is not None:
            own = [each.name for each in spec.encoder.columns]
            is_numbered = (
                names is not None and not {*own} <= {*names} and all(map(str.isdigit, own))
            )
            names = tuple(names[int(n)] if names and is_numbered else n for n in own)
            widths = [each.width for each in spec.encoder.columns]
        if self.hidden or not names or sum(widths) > width:
            return {}
        ends = np.cumsum(widths).tolist()
        return {n: slice(end - size, end) for n, end, size in zip(names, ends, widths, strict=True)}

    def features_of(self, inputs: Inputs, row: int) -> Floats:
        return self._with_extra(inputs.take(np.array([row])))[0]

    def logits(self, inputs: Inputs, rows: Ints, executor: Executor | None = None) -> Floats:
        return np.concatenate(list(self.map_blocks(_logits_alone, inputs, rows, None, executor)))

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
        return function(*self._with_extra(block[0]), block[1])

    def _with_extra(self, inputs: Inputs) -> tuple[Floats, Floats]:
        features, logits = self.read(inputs)
        if (extra := self.spec.extra) is not None:
            require_same_width(
                more := as_matrix(inputs.extra, "extra_features"), extra.width, "extra_features"
            )
            features = beside(features, extra.scale * more)
        return features, logits

    def _encoded(self, rows: Any) -> Floats:
        return as_features(rows) if self.spec.encoder is None else self.spec.encoder.transform(rows)


class FromScores(BaseModel):
    """A model that is known by its scores alone, which come with every batch of rows."""

    def read(self, inputs: Inputs) -> tuple[Floats, Floats]:
        if inputs.scores is None:
            given = "answers" if self.spec.reads == "answers" else "scores"
            name = "predictions= (--predictions)" if given == "answers" else "logits= (--scores)"
            raise InputError(f"This repair adds to the model's own {given}. Pass them as {name}.")
        if (logits := self.spec.logits_of(inputs.scores)).shape[1] != len(self.spec.classes):
            raise InputError(
                f"The scores are for {logits.shape[1]} classes, but the model has "
                f"{len(self.spec.classes)}. Pass one column per class."
            )
        features = self._encoded(inputs.loaded())
        if mark := self.spec.unanswered_mark:
            features = beside(features, mark * unanswered(inputs.scores)[:, None])
        return features, logits

    def require_same_model(self, scores: Floats | None = None) -> None:
        spec = self.spec
        if self.checks_scores and spec.may_not_answer and scores is not None:
            _require_some_answers(is_unanswered := unanswered(scores), spec.unanswered_share)
            scores = None if is_unanswered.all() else scores[~is_unanswered]
        if self.checks_scores and spec.score_range is not None and scores is not None:
            some = scores[:: len(scores) // _CHECKED_ROWS + 1]
            if (logits := spec.logits_of(some)).shape[1] == len(spec.classes):
                is_probability = spec.score_kind == "probabilities"
                spec.score_range.require_like(some, logits, takes_probabilities=is_probability)


@dataclass(frozen=True)
class FromLayers(BaseModel):
    """A head, a linear model or an MLP: the features are the input of the last of `layers`."""

    layers: tuple[Head, ...]

    @property
    def head(self) -> Head:
        return self.layers[-1]

    @property
    def hidden(self) -> tuple[Head, ...]:
        return self.layers[:-1]

    def read(self, inputs: Inputs) -> tuple[Floats, Floats]:
        features = self._encoded(self.transform(inputs.loaded()))
        for layer in self.hidden:
            features = ACTIVATIONS[self.spec.activation](_through(layer, features))
        return features, _through(self.head, features)


class FromEstimator(BaseModel):
    """A classifier with no last layer, such as trees: the features are its encoded columns."""

    def read(self, inputs: Inputs) -> tuple[Floats, Floats]:
        transformed = self.transform(inputs.loaded())
        return self._encoded(transformed), self.fitted_estimator.logits(transformed)


def base_model(spec: BaseSpec, layers: Sequence[Head] = ()) -> BaseModel:
    """From what a run stores."""
    if layers:
        return FromLayers(spec, tuple(layers))
    return FromEstimator(spec) if spec.score_kind is None else FromScores(spec)


def head_logits(head: Head, features: Any, rows: Ints) -> Floats:
    """Of some rows of a store."""
    return FromLayers(BaseSpec(()), (head,)).logits(Inputs(features), rows)


def require_same_width(features: Floats, expected: int, name: str = "features") -> None:
    if features.shape[1] != expected:
        raise InputError(
            f"{name} has {features.shape[1]} columns, but the model takes {expected}. Pass the "
            "features of the same model and layer."
        )


def beside(features: Floats, more: Floats) -> Floats:
    """With more columns, and of the same kind."""
    both = [features, more.astype(features.dtype)]
    return sparse.hstack(both, format="csr") if sparse.issparse(features) else np.hstack(both)


def _require_some_answers(is_unanswered: Mask, usual: float) -> None:
    """A repair that has learnt what a refusal means would take an outage for the same."""
    if len(is_unanswered) < _BATCH:
        return
    most = 2 * usual + 0.05 + 1.5 / np.sqrt(len(is_unanswered)) if usual else 1
    if (share := is_unanswered.mean()) > min(most, (1 + usual) / 2):
        raise InputError(
            f"{share:.0%} of these rows have no answer, against {usual:.0%} of those that the "
            "repair learnt from. Check that the judge ran, and spells its answers as it did. If "
            "these rows are just unusual, open the run with check_scores=False (--no-check-scores)."
        )


def _through(layer: Head, features: Floats) -> Floats:
    require_same_width(features, layer.weight.shape[1])
    return np.asarray(layer(features))


def _logits_alone(_: Floats, logits: Floats, __: Ints) -> Floats:
    return logits
