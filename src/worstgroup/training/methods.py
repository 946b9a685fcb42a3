"""Each method as a recipe of stages. Its fields are its options.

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
from worstgroup.core.errors import InputError, require_choice, warn
from worstgroup.core.groups import Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.splits import ADAPT_SHARE_OF_TRAIN, Splitter
from worstgroup.core.types import Ints
from worstgroup.methods.contract import Scorer
from worstgroup.methods.published.jtt import upweighted
from worstgroup.training.loop import Stage, Trainer
from worstgroup.training.objectives import (
    ContrastiveLoss,
    Objective,
    PseudoLabelLoss,
    WorstGroupLoss,
)
from worstgroup.training.settings import require_between

# The least value of each option, and any that it must stay below.
_LIMITS: dict[str, tuple[float, ...]] = {
    "copies": (0,),
    "folds": (2,),
    "first_epochs": (1,),
    "step": (0,),
    "adjustment": (0,),
    "temperature": (0.001,),
    "share": (0, 1),
}


@dataclass(frozen=True)
class Recipe(ABC):
    adapt_share: ClassVar[float] = 0.0
    fits_on_attributes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            require_between(name, getattr(self, name, None), *limits)

    def fit(self, trainer: Trainer, rows: Rows, scorer: Scorer) -> nn.Module:
        objective = self.objective(trainer, rows)
        return trainer.fit(Stage("model", objective, trainer.settings.epochs, rows, scorer))

    @abstractmethod
    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        """The last stage's objective, after any stages that it depends on."""


@dataclass(frozen=True)
class ERM(Recipe):
    adapt_share: ClassVar[float] = ADAPT_SHARE_OF_TRAIN

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        return Objective(*_examples(rows))


@dataclass(frozen=True)
class JTT(Recipe):
    """By default, the errors get enough `copies` to weigh as much as the other rows."""

    copies: float | None = None
    first_epochs: int = 1

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        train, labels = _examples(rows)
        first = trainer.fit(Stage("errors", Objective(train, labels), self.first_epochs, rows))
        is_wrong = trainer.logits(first, train).argmax(axis=1) != labels
        errors = int(is_wrong.sum())
        if not errors:
            warn("JTT's first model made no errors, so JTT is ERM. Lower the learning rate.")
        copies = max(len(train) / max(errors, 1) - 2, 0) if self.copies is None else self.copies
        trainer.notes.append(f"The first model's {errors:,} errors counted {1 + copies:.1f} times.")
        return Objective(train, labels, weights=upweighted(is_wrong, copies))


@dataclass(frozen=True)
class GroupDRO(Recipe):
    """`step` is η, the step of the group weights. `adjustment` is K, as in L_g + K/√n_g."""

    fits_on_attributes: ClassVar[bool] = True
    step: float = 0.01
    adjustment: float = 0.0

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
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
        return WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)


@dataclass(frozen=True)
class _Spreading(Recipe):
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
            name = f"attributes-{fold + 1}"
            stage = Stage(name, loss, self.first_epochs, task, scorer, has_new_head=True)
            codes[unseen] = trainer.logits(trainer.fit(stage), unseen).argmax(axis=1)
        return codes


@dataclass(frozen=True)
class SSA(_Spreading, GroupDRO):
    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        attribute = {" / ".join(rows.attributes): self.attribute(trainer, rows)}
        crossed = replace(rows.grouping, kind="crossed")
        groups = crossed.form(rows.label_column.take(rows.is_adapt), attribute).usable()
        return WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)


@dataclass(frozen=True)
class SSAContrastive(_Spreading):
    """`share` is λ, the contrastive term's share of the loss."""

    temperature: float = 0.1
    share: float = 0.75

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        codes = self.attribute(trainer, rows).codes
        return ContrastiveLoss(*_examples(rows), codes, self.temperature, self.share)


RECIPES: dict[str, type[Recipe]] = {
    "erm": ERM,
    "group-dro": GroupDRO,
    "jtt": JTT,
    "ssa": SSA,
    "ssa-cnc": SSAContrastive,
}


def make_recipe(method: str, options: Mapping[str, Any] | None) -> Recipe:
    require_choice("training method", method, RECIPES)
    names = [each.name for each in fields(RECIPES[method])]
    for option in options or {}:
        require_choice(f"option of {method} named", option, names)
    try:
        return msgspec.convert(options or {}, RECIPES[method], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad option for {method}: {error}") from error


def _examples(rows: Rows) -> tuple[Ints, Ints]:
    """The training rows and their classes."""
    return rows.adapt_rows, rows.labels[rows.is_adapt]
