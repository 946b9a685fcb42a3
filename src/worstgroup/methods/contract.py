"""The contract between a method and the workflow: a method proposes, the workflow selects."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.correction import Correction, Prototypes, margins
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.groups import Groups
from worstgroup.core.options import check_options
from worstgroup.core.rows import Rows, RowStream
from worstgroup.core.types import Floats, Ints, Mask, Progress, Value, no_progress
from worstgroup.methods.details import Details, Imputation

Settings: TypeAlias = dict[str, Value]
Supervision: TypeAlias = Literal["classes", "any", "groups"]

_SAMPLE_CELLS, _FEWEST_SAMPLED, _SAMPLED_A_CLASS = 1 << 25, 5000, 50


class Method:
    """The base of every repair method. Subclass it, and override `fit` or `search`.

    `fit` is the short way: it learns from the 'adapt' rows, and the 'val' rows choose among what
    it returns. `search` is for a method that divides the held-out rows itself, or cross-fits.
    Either way, the untouched model stays a candidate, and test rows are out of reach.

    Attributes
    ----------
    supervision : {'classes', 'any', 'groups'}
        What fitting sees: class labels alone (the default), attributes if there are any, or
        attributes always.

    Examples
    --------
    >>> import worstgroup as wg
    >>> class EqualPriors(wg.methods.Method):
    ...     def fit(self, rows):
    ...         no_weight = np.zeros((rows.n_classes, rows.features.shape[1]))
    ...         return wg.methods.Correction(no_weight, bias=-np.log(np.bincount(rows.labels)))
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> result = wg.repair(X, y, method=EqualPriors())
    >>> result.method, str(result.verdict)
    ('EqualPriors', 'improved')
    """

    supervision: ClassVar[Supervision] = "classes"
    is_linear: ClassVar[bool] = True
    """Whether its candidates are corrections, which a linear map of the features carries over."""

    def __post_init__(self) -> None:
        check_options(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The method's options, so that scikit-learn can search them, as in `method__rank`."""
        names = inspect.signature(type(self)).parameters
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def set_params(self, **options: Any) -> Self:
        """Change options in place, as scikit-learn does. A bad one changes nothing."""
        for name in options:
            require_choice(f"option of {type(self).__name__} named", name, self.get_params())
        changed = copy.copy(self)
        vars(changed).update(options)
        changed.__post_init__()
        vars(self).update(options)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def fit(self, rows: Rows) -> Correction | Iterable[Correction]:
        """Learn one candidate, or several, from the 'adapt' rows.

        They have attributes only if `supervision` asks for them. Leave their arrays as they are.
        """
        raise InputError(f"{type(self).__name__} has no fit of its own. Override fit or search.")

    def search(self, job: "Job") -> "Search":
        """Propose candidates from all held-out rows, and say which rows are to select."""
        rows = job.rows
        adapt = rows.take(rows.adapt_rows)
        fitted = self.fit(replace(adapt, attributes={}) if self.supervision == "classes" else adapt)
        settings: list[Settings]
        if isinstance(fitted, Iterable):
            models = list(fitted)
            settings = [{"candidate": j} for j in range(len(models))]
        else:
            models, settings = [fitted], [{}]
        batches = [Candidates.of(models, rows.take(rows.val_rows), settings)] if models else []
        return Search(batches, rows.adapt_rows, rows.val_rows)

    def most_rows(self, width: int, n_classes: int) -> int:
        """More held-out rows than this are sampled down to it, to bound memory and time."""
        fewest = max(_FEWEST_SAMPLED, _SAMPLED_A_CLASS * n_classes)
        return max(_SAMPLE_CELLS // (width + n_classes), fewest)


@dataclass(frozen=True)
class Job:
    """What `Method.search` is given.

    Parameters
    ----------
    rows : Rows
        The held-out rows, or a sample of very many.
    rng : numpy.random.Generator
        The source of all that the method draws.
    progress : callable
        Takes a step's name, the units done and the units in all.
    stream : callable, optional
        When `rows` are a sample, it reaches the rest. It takes whether to include the 'val' rows,
        and returns a stream over blocks of rows, and their total weight in each class.

    Examples
    --------
    >>> len(Job(Rows(np.array([0, 1]), ("no", "yes")), np.random.default_rng(0)).rows)
    2
    """

    rows: Rows
    rng: np.random.Generator
    progress: Progress = no_progress
    stream: Callable[[bool], tuple[RowStream, Floats]] | None = None


@dataclass(frozen=True)
class Fitted:
    correction: Correction | Prototypes
    details: Details = field(default_factory=Details)

    @property
    def linear(self) -> Correction:
        assert isinstance(self.correction, Correction)
        return self.correction


@dataclass(frozen=True)
class Candidates:
    """A batch of models, known by their margins until the winner is built. Make it with `of`.

    Attributes
    ----------
    margins : ndarray of shape (batch, selection rows)
        The true class's logit minus the best other one.
    settings : sequence of dict
        What sets each candidate apart. The result reports the winner's.

    Examples
    --------
    >>> rows = Rows(np.array([0, 1]), ("no", "yes"), np.zeros((2, 1)), np.zeros((2, 2)))
    >>> leaning = Correction(np.zeros((2, 1)), bias=np.array([0.0, 1.0]))
    >>> Candidates.of([leaning], rows, [{"lean": 1}]).margins.tolist()
    [[-1.0, 1.0]]
    """

    margins: Floats
    settings: Sequence[Settings]
    build: Callable[[int], Fitted]

    def take(self, places: Ints) -> "Candidates":
        """Some of the candidates."""
        settings = [self.settings[place] for place in places]
        return Candidates(self.margins[places], settings, lambda j: self.build(places[j]))

    @classmethod
    def of(
        cls, models: Sequence[Correction | Prototypes], rows: Rows, settings: Sequence[Settings]
    ) -> "Candidates":
        """From built `models`, each with its `settings`, and the `rows` that are to select."""
        for model in models:
            _require_fitting(model, rows)
        logits = np.stack([model.apply(rows.features, rows.logits).T for model in models])
        return cls(margins(logits, rows.labels), settings, lambda index: Fitted(models[index]))


@dataclass(frozen=True)
class Search:
    """What `Method.search` returns.

    Parameters
    ----------
    candidates : iterable of Candidates
        Read once, so a generator keeps one batch in memory at a time.
    fitting_rows, selection_rows : ndarray of int
        Ascending indices in the job's rows. The margins are of `selection_rows`. A row may be in
        both only if its margin comes from a fit that did not see it.
    scorer : optional
        Replaces the default rule, when the method has worked out groups of its own.
    spreads : dict, optional
        The attributes whose missing values the method imputed.
    declined : str, optional
        Why the method found the evidence too thin for any change at all.
    streams : bool, default False
        Whether the final fit reads all held-out rows, and not just their sample.
    refits : bool, default False
        Whether building a candidate takes another fit. The frontier then holds only those that
        selection builds anyway.
    notes : tuple of str, optional
        What the user should know if one of these candidates is chosen.
    yields_to_shift : bool, default False
        Whether a threshold shift that does as well on the user's groups is preferred even when
        the limit on cost is lifted. Under that limit, it always is.

    Examples
    --------
    >>> Search([], np.arange(5), np.arange(5, 9), declined="Too few errors.").declined
    'Too few errors.'
    """

    candidates: Iterable[Candidates]
    fitting_rows: Ints
    selection_rows: Ints
    scorer: "Scorer | None" = None
    spreads: Mapping[str, Imputation] = field(default_factory=dict)
    declined: str | None = None
    streams: bool = False
    notes: tuple[str, ...] = ()
    yields_to_shift: bool = False
    refits: bool = False


@dataclass(frozen=True)
class Scorer:
    """A selection rule that is bound to the selection rows, and scores candidates on them.

    `attributes` names those that it has seen. Each of `inferred` flags an inferred attribute from
    features and labels, so that test rows can be shown by it too. An `objective` of their margins
    ranks the candidates in place of the worst of `groups`.
    """

    name: str
    groups: Groups
    attributes: tuple[str, ...] = ()
    smooth: bool = False
    inferred: tuple[Callable[[Floats, Ints], Mask], ...] = ()
    objective: Callable[[Floats], Floats] | None = None

    def score(self, margins: Floats) -> Floats:
        """What ranks the candidates: (..., rows) to (...)."""
        if self.objective is not None:
            return self.objective(margins)
        worst = group_scores.smooth_worst if self.smooth else group_scores.worst
        return worst(margins, self.groups)


@dataclass(frozen=True)
class SelectionRule(ABC):
    @abstractmethod
    def scorer(self, rows: Rows) -> Scorer: ...


def grid_settings(name: str, values: Floats, **shared: Value) -> list[Settings]:
    """The settings of candidates that differ in one option."""
    return [{name: value, **shared} for value in values.tolist()]


def _require_fitting(model: object, rows: Rows) -> None:
    if isinstance(model, Prototypes):
        return
    if not isinstance(model, Correction):
        raise InputError(f"The method gave a {type(model).__name__}. Return a Correction.")
    wanted = (rows.n_classes, rows.features.shape[1]), (rows.n_classes,)
    if (found := (np.shape(model.weight), np.shape(model.bias))) != wanted:
        raise InputError(
            f"The method's correction has a weight and a bias of the shapes {found}. They must be "
            f"{wanted}: one row per class, also when there are two."
        )
    if not all(np.isfinite(part).all() for part in vars(model).values()):
        raise InputError("The method's correction holds NaN or infinity. Check its fit.")
