"""Each method as a series of stages. Its fields are its options.

A method is handed the training rows, marked by `is_adapt`, and after them the 'val' rows. Its
trainer can load no others, so it never meets a test row.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import msgspec
import numpy as np
from torch import nn

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.groups import Groups, cross
from worstgroup.core.notes import warn
from worstgroup.core.options import require_grid
from worstgroup.core.rows import Rows
from worstgroup.core.splits import ADAPT_SHARE_OF_TRAIN, Splitter
from worstgroup.core.types import Ints
from worstgroup.methods.contract import Scorer
from worstgroup.methods.published.jtt import upweighted
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE
from worstgroup.neural.training.loop import Stage, Trainer, standing
from worstgroup.neural.training.objectives import (
    ContrastiveLoss,
    Objective,
    PseudoLabelLoss,
    WorstGroupLoss,
)
from worstgroup.neural.training.settings import require_between

# The least value of each option, and any that it must stay below.
_LIMITS: dict[str, tuple[float, ...]] = {
    "folds": (2,),
    "first_epochs": (1,),
    "first_learning_rate": (1e-12,),
    "first_weight_decay": (0,),
    "confidence": (0, 1),
    "step": (0,),
    "adjustment": (0,),
    "temperature": (0.001,),
    "share": (0, 1),
}


# Of the copies with which JTT's errors weigh as much as the other rows.
_SHARES_OF_BALANCE = (0, 0.25, 0.5, 1)


@dataclass(frozen=True)
class TrainingMethod(ABC):
    adapt_share: ClassVar[float] = 0.0
    fits_on_attributes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            require_between(name, getattr(self, name, None), *limits)

    def fit(self, trainer: Trainer, rows: Rows, scorer: Scorer) -> nn.Module:
        """Of several candidates, the best on the 'val' rows becomes the stage 'model'."""
        candidates, epochs = self.candidates(trainer, rows), trainer.settings.epochs
        best: tuple[tuple[float, float], str, nn.Module] | None = None
        for name, objective in candidates.items():
            stage = Stage(name, objective, epochs, rows, scorer, candidate_for="model")
            module = trainer.fit(stage)
            score = max(map(standing, trainer.stages[name]["epochs"]))
            if best is None or score > best[0]:
                best = score, name, module
        assert best is not None
        _, name, module = best
        if len(candidates) > 1:
            trainer.notes.append(f"Of {', '.join(candidates)}, the 'val' rows chose {name}.")
            trainer.stages["model"] = trainer.stages.pop(name) | {"chosen": name}
        return module

    @abstractmethod
    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        """The last stage's objectives, after any stages that they need. A lone one is 'model'."""


@dataclass(frozen=True)
class ERM(TrainingMethod):
    adapt_share: ClassVar[float] = ADAPT_SHARE_OF_TRAIN

    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        return {"model": Objective(*_examples(rows))}


@dataclass(frozen=True)
class _TwoStages(TrainingMethod):
    """The first stage has the run's rate and decay, unless it is given its own."""

    first_epochs: int = 1
    first_learning_rate: float | None = None
    first_weight_decay: float | None = None

    def first_stage(self, name: str, objective: Objective, rows: Rows) -> Stage:
        stage = Stage(name, objective, self.first_epochs, rows)
        rate, decay = self.first_learning_rate, self.first_weight_decay
        return replace(stage, learning_rate=rate, weight_decay=decay)

    def first_guesses(self, trainer: Trainer, rows: Rows) -> Ints:
        """The class that a short ERM fit gives each of its own training rows."""
        train, labels = _examples(rows)
        first = trainer.fit(self.first_stage("errors", Objective(train, labels), rows))
        guesses: Ints = trainer.logits(first, train).argmax(axis=1)
        errors = np.count_nonzero(guesses != labels)
        trainer.notes.append(f"The first model erred on {errors:,} of {len(train):,} rows.")
        if not errors:
            warn(
                "The first model made no errors, so the second has none to learn from. Lower "
                "first_epochs or first_learning_rate."
            )
        return guesses


@dataclass(frozen=True)
class JTT(_TwoStages):
    """Just Train Twice (Liu et al. 2021), which chooses `copies` on the 'val' rows.

    The default grid starts at none, because on a noisy task most errors are no minority's.
    """

    copies: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.copies is not None:
            require_grid("copies", self.copies, 0)

    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        train, labels = _examples(rows)
        is_wrong = self.first_guesses(trainer, rows) != labels
        balance = max(len(train) / is_wrong.sum() - 2, 0) if is_wrong.any() else 0
        default = np.round(balance * np.array(_SHARES_OF_BALANCE))
        grid = np.unique(default if self.copies is None else self.copies).tolist()
        return {
            f"copies-{copies:g}" if len(grid) > 1 else "model": Objective(
                train, labels, weights=upweighted(is_wrong, copies)
            )
            for copies in grid
        }


@dataclass(frozen=True)
class CNC(_TwoStages):
    """Correct-n-Contrast (Zhang et al. 2022): a first model's guess stands in for the attribute.

    `share` is λ, the contrastive term's share of the loss.
    """

    temperature: float = 0.1
    share: float = 0.75

    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        codes = self.attribute_codes(trainer, rows)
        return {"model": ContrastiveLoss(*_examples(rows), codes, self.temperature, self.share)}

    def attribute_codes(self, trainer: Trainer, rows: Rows) -> Ints:
        return self.first_guesses(trainer, rows)


@dataclass(frozen=True)
class GroupDRO(TrainingMethod):
    """`step` is η, the step of the group weights. `adjustment` is K, as in L_g + K/√n_g."""

    fits_on_attributes: ClassVar[bool] = True
    step: float = 0.01
    adjustment: float = 0.0

    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        train = rows.take(rows.adapt_rows)
        groups = train.groups
        if not len(groups):
            raise InputError(
                "Group DRO needs the attributes of the training rows, and they are blank. Use "
                "ssa, which predicts them from the 'val' rows."
            )
        if not groups.is_grouped.all():
            # Rows in no group, such as those with a blank, still train, as one more group a class.
            codes = np.where(groups.is_grouped, UNKNOWN, train.labels)
            left = Groups.from_codes(train.class_groups.keys, codes)
            groups = Groups.union([groups, left.usable()])
        return {"model": WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)}


@dataclass(frozen=True)
class _Spreading(_TwoStages):
    """The first stage of SSA: predict the attribute of the training rows that lack it."""

    fits_on_attributes: ClassVar[bool] = True
    folds: int = 3
    first_epochs: int = 3

    def attribute(self, trainer: Trainer, rows: Rows) -> Column:
        """The training rows' attributes, crossed into one, with the blanks predicted."""
        attributes = rows.attributes
        if rows.has_all_attributes[rows.is_adapt].all():
            # With nothing to spread this would be group-dro, so follow the paper's protocol.
            trainer.notes.append("SSA read the attributes of the 'val' rows only, as in its paper.")
            attributes = {
                name: Column(column.values, np.where(rows.is_adapt, UNKNOWN, column.codes))
                for name, column in attributes.items()
            }
        cells = cross(None, attributes).usable()
        names = tuple(" / ".join(str(v) for _, v in key.attributes) for key in cells.keys)
        joint = Column(names, cells.strata())
        blank = np.flatnonzero(rows.is_adapt & ~joint.known)
        codes = self._spread(trainer, rows, joint, blank)
        trainer.notes.append(f"The attributes of {len(blank):,} training rows were predicted.")
        return Column(names, codes[rows.is_adapt])

    def _spread(self, trainer: Trainer, rows: Rows, attribute: Column, blank: Ints) -> Ints:
        """Each fold of the `blank` rows is labelled by a predictor that never trained on it."""
        n_values, known = len(attribute.values), np.flatnonzero(attribute.known)
        if n_values < 2 or len(known) < 4 or len(blank) < self.folds:
            raise InputError(
                f"SSA has {len(known)} rows with attributes, of {n_values} values, and "
                f"{len(blank)} rows to spread them to. It needs at least 4, 2 and {self.folds}. "
                "Fill in the attributes of more 'val' rows, or use group-dro if the training rows "
                "have theirs."
            )
        rng = trainer.settings.rng("spread")
        fitted, judged = Splitter(rows.labels * n_values + attribute.codes, rng).part(known, 0.5)
        fold_of = Splitter(rows.labels[blank], rng).folds(self.folds)
        cells = cross(rows.label_column.take(judged), {"attribute": attribute.take(judged)})
        scorer = Scorer("worst group", cells.usable())
        # The predictor's classes are the attribute's values, and `judged` are its 'val' rows.
        task = Rows(attribute.codes, attribute.values, is_adapt=~np.isin(rows.all_rows, judged))
        codes = attribute.codes.copy()
        for fold in range(self.folds):
            seen, unseen = np.concatenate([fitted, blank[fold_of != fold]]), blank[fold_of == fold]
            loss = PseudoLabelLoss(seen, attribute.codes[seen], rows.labels[seen], n_values)
            stage = self.first_stage(f"attributes-{fold + 1}", self._thresholded(loss), task)
            stage = replace(stage, scorer=scorer, has_new_head=True)
            codes[unseen] = trainer.logits(trainer.fit(stage), unseen).argmax(axis=1)
        return codes

    def _thresholded(self, loss: PseudoLabelLoss) -> PseudoLabelLoss:
        return loss


@dataclass(frozen=True)
class SSA(_Spreading, GroupDRO):
    def candidates(self, trainer: Trainer, rows: Rows) -> dict[str, Objective]:
        attribute = {" / ".join(rows.attributes): self.attribute(trainer, rows)}
        crossed = replace(rows.grouping, kind="crossed")
        groups = crossed.form(rows.label_column.take(rows.is_adapt), attribute).usable()
        return {"model": WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)}


@dataclass(frozen=True)
class SSAFixed(SSA):
    """The paper's ablation: every group accepts the pseudo-labels at or above one `confidence`."""

    confidence: float = CONFIDENCE

    def _thresholded(self, loss: PseudoLabelLoss) -> PseudoLabelLoss:
        return replace(loss, thresholds="fixed", confidence=self.confidence)


@dataclass(frozen=True)
class SSAContrastive(_Spreading, CNC):
    def attribute_codes(self, trainer: Trainer, rows: Rows) -> Ints:
        return self.attribute(trainer, rows).codes


METHODS: dict[str, type[TrainingMethod]] = {
    "erm": ERM,
    "group-dro": GroupDRO,
    "jtt": JTT,
    "cnc": CNC,
    "ssa": SSA,
    "ssa-fixed": SSAFixed,
    "ssa-cnc": SSAContrastive,
}


def option_names(method: str) -> list[str]:
    require_choice("training method", method, METHODS)
    return [each.name for each in fields(METHODS[method])]


def make_method(method: str, options: Mapping[str, Any] | None) -> TrainingMethod:
    names = option_names(method)
    for option in options or {}:
        require_choice(f"option of {method} named", option, names)
    try:
        return msgspec.convert(options or {}, METHODS[method], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad option for {method}: {error}") from error


def _examples(rows: Rows) -> tuple[Ints, Ints]:
    """The training rows and their classes."""
    return rows.adapt_rows, rows.labels[rows.is_adapt]
