"""Each method as a series of stages. Its fields are its options.

A method is handed the training rows, marked by `is_adapt`, and after them the 'val' rows. Its
trainer can load no others, so it never meets a test row.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np
from msgspec import Meta
from torch import nn

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.groups import Groups, cross
from worstgroup.core.notes import Note, warn
from worstgroup.core.options import Count, Folds, Grid, NonNegative, Positive, with_options
from worstgroup.core.rows import Rows
from worstgroup.core.splits import ADAPT_SHARE_OF_TRAIN, Splitter
from worstgroup.core.types import Ints
from worstgroup.methods.contract import Scorer
from worstgroup.methods.published.jtt import upweighted
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE
from worstgroup.neural.training.loop import Stage, Trainer
from worstgroup.neural.training.objectives import (
    ContrastiveLoss,
    Objective,
    PseudoLabelLoss,
    WorstGroupLoss,
)
from worstgroup.neural.training.records import val_rank

_BelowOne: TypeAlias = Annotated[float, Meta(ge=0, lt=1, description="at least 0 and below 1")]

# Of the copies with which JTT's errors weigh as much as the other rows.
_SHARES_OF_BALANCE = (0, 0.25, 0.5, 1)


@dataclass(frozen=True)
class TrainingMethod:
    adapt_share: ClassVar[float] = 0.0
    fits_on_attributes: ClassVar[bool] = False

    def fit(self, trainer: Trainer, rows: Rows, scorer: Scorer) -> nn.Module:
        return trainer.fit(Stage("model", self.objective(trainer, rows), rows, scorer))

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        """That of the last stage, after any stages that it needs."""
        return Objective(*_examples(rows))


@dataclass(frozen=True)
class ERM(TrainingMethod):
    adapt_share: ClassVar[float] = ADAPT_SHARE_OF_TRAIN


@dataclass(frozen=True)
class _TwoStages(TrainingMethod):
    """A method with two stages. The first has the run's rate and decay, unless given its own."""

    first_epochs: Count = 1
    first_learning_rate: Positive | None = None
    first_weight_decay: NonNegative | None = None

    @property
    def first_settings(self) -> dict[str, Any]:
        own = {n: getattr(self, f"first_{n}") for n in ("epochs", "learning_rate", "weight_decay")}
        return {name: value for name, value in own.items() if value is not None}

    def first_predictions(self, trainer: Trainer, rows: Rows) -> Ints:
        """The class that a short ERM fit gives each of its own training rows."""
        train, labels = _examples(rows)
        stage = Stage("errors", Objective(train, labels), rows, settings=self.first_settings)
        predictions: Ints = trainer.logits(trainer.fit(stage), train).argmax(axis=1)
        errors = np.count_nonzero(predictions != labels)
        text = f"The first model erred on {errors:,} of {len(train):,} rows."
        trainer.notes.append(Note("first-stage-errors", text))
        if not errors:
            advice = (
                "The second needs some errors to learn from: lower first_epochs or "
                "first_learning_rate."
            )
            warn(Note("no-first-stage-errors", f"{text} {advice}"))
        return predictions


@dataclass(frozen=True)
class JTT(_TwoStages):
    """Just Train Twice (Liu et al. 2021), which chooses `copies` on the 'val' rows.

    The default grid starts at none, because on a noisy task most errors are no minority's.
    """

    copies: Grid | None = None

    def fit(self, trainer: Trainer, rows: Rows, scorer: Scorer) -> nn.Module:
        train, labels = _examples(rows)
        is_wrong = self.first_predictions(trainer, rows) != labels
        balance = max(len(train) / is_wrong.sum() - 2, 0) if is_wrong.any() else 0
        default = np.round(balance * np.array(_SHARES_OF_BALANCE))
        grid = np.unique(default if self.copies is None else self.copies).tolist()

        def candidate(copies: float) -> tuple[tuple[float, float], str, nn.Module]:
            name = f"copies-{copies:g}" if len(grid) > 1 else "model"
            objective = Objective(train, labels, weights=upweighted(is_wrong, copies))
            module = trainer.fit(Stage(name, objective, rows, scorer, candidate_for="model"))
            return max(map(val_rank, trainer.stages[name]["epochs"])), name, module

        _, name, module = max(map(candidate, grid), key=lambda each: each[0])
        if len(grid) > 1:
            text = f"Of {listing(grid)} copies, the 'val' rows chose {name}."
            trainer.notes.append(Note("chosen-copies", text))
            trainer.stages[name]["chosen"] = name
            trainer.stages["model"] = trainer.stages.pop(name)
        return module


@dataclass(frozen=True)
class CNC(_TwoStages):
    """Correct-n-Contrast (Zhang et al. 2022): a first model's prediction is the attribute.

    `share` is λ, the contrastive term's share of the loss.
    """

    temperature: Positive = 0.1
    share: _BelowOne = 0.75

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        codes = self.attribute_codes(trainer, rows)
        return ContrastiveLoss(*_examples(rows), codes, self.temperature, self.share)

    def attribute_codes(self, trainer: Trainer, rows: Rows) -> Ints:
        return self.first_predictions(trainer, rows)


@dataclass(frozen=True)
class GroupDRO(TrainingMethod):
    """Group DRO. `step` is η, the step of the group weights, and `adjustment` is K in K/√n_g."""

    fits_on_attributes: ClassVar[bool] = True
    step: NonNegative = 0.01
    adjustment: NonNegative = 0.0

    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        train = rows.take(rows.adapt_rows)
        groups = train.groups
        if not len(groups):
            raise InputError(
                "Group DRO needs the attributes of the training rows, and they are missing. Use "
                "ssa, which predicts them from the 'val' rows."
            )
        if not groups.is_grouped.all():
            # Rows in no group, such as those with a missing value, form one more group a class.
            codes = np.where(groups.is_grouped, UNKNOWN, train.labels)
            left = Groups.from_codes(train.class_groups.keys, codes)
            groups = Groups.union([groups, left.usable()])
        return WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)


@dataclass(frozen=True)
class _Imputing(_TwoStages):
    """The first stage of SSA: predict the attribute of the training rows that lack it."""

    fits_on_attributes: ClassVar[bool] = True
    folds: Folds = 3
    first_epochs: Count = 3

    def attribute(self, trainer: Trainer, rows: Rows) -> Column:
        """The training rows' attributes, crossed into one, with missing ones predicted."""
        attributes = rows.attributes
        if rows.has_all_attributes[rows.is_adapt].all():
            # With nothing to impute this would be group-dro, so follow the paper's protocol.
            text = "SSA read the attributes of the 'val' rows only, as in its paper."
            trainer.notes.append(Note("val-attributes-only", text))
            attributes = {
                name: Column(column.values, np.where(rows.is_adapt, UNKNOWN, column.codes))
                for name, column in attributes.items()
            }
        cells = cross(None, attributes).usable()
        names = tuple(" / ".join(str(v) for _, v in key.attributes) for key in cells.keys)
        joint = Column(names, cells.strata())
        missing = np.flatnonzero(rows.is_adapt & ~joint.known)
        codes = self._impute(trainer, rows, joint, missing)
        text = f"The attributes of {len(missing):,} training rows were predicted."
        trainer.notes.append(Note("imputed-attributes", text))
        return Column(names, codes[rows.is_adapt])

    def _impute(self, trainer: Trainer, rows: Rows, attribute: Column, missing: Ints) -> Ints:
        """Each fold of the `missing` rows is labelled by a predictor that never trained on it."""
        n_values, known = len(attribute.values), np.flatnonzero(attribute.known)
        if n_values < 2 or len(known) < 4 or len(missing) < self.folds:
            raise InputError(
                f"SSA has {len(known)} rows with attributes, of {n_values} values, and "
                f"{len(missing)} rows without them. It needs at least 4, 2 and {self.folds}. "
                "Fill in the attributes of more 'val' rows, or use group-dro if the training rows "
                "have theirs."
            )
        rng = trainer.settings.rng("spread")
        fitted, judged = Splitter(rows.labels * n_values + attribute.codes, rng).part(known, 0.5)
        fold_of = Splitter(rows.labels[missing], rng).folds(self.folds)
        cells = cross(rows.label_column.take(judged), {"attribute": attribute.take(judged)})
        scorer = Scorer("worst group", cells.usable())
        # The predictor's classes are the attribute's values, and `judged` are its 'val' rows.
        task = Rows(attribute.codes, attribute.values, is_adapt=~np.isin(rows.all_rows, judged))
        codes = attribute.codes.copy()
        for fold in range(self.folds):
            seen, unseen = (
                np.concatenate([fitted, missing[fold_of != fold]]),
                missing[fold_of == fold],
            )
            loss = PseudoLabelLoss(seen, attribute.codes[seen], rows.labels[seen], n_values)
            name, objective = f"attributes-{fold + 1}", self._thresholded(loss)
            stage = Stage(name, objective, task, scorer, self.first_settings, has_new_head=True)
            codes[unseen] = trainer.logits(trainer.fit(stage), unseen).argmax(axis=1)
        return codes

    def _thresholded(self, loss: PseudoLabelLoss) -> PseudoLabelLoss:
        return loss


@dataclass(frozen=True)
class SSA(_Imputing, GroupDRO):
    def objective(self, trainer: Trainer, rows: Rows) -> Objective:
        attribute = {" / ".join(rows.attributes): self.attribute(trainer, rows)}
        crossed = replace(rows.grouping, kind="crossed")
        groups = crossed.form(rows.label_column.take(rows.is_adapt), attribute).usable()
        return WorstGroupLoss(*_examples(rows), groups, self.step, self.adjustment)


@dataclass(frozen=True)
class SSAFixed(SSA):
    """The paper's ablation: every group accepts the pseudo-labels at or above one `confidence`."""

    confidence: _BelowOne = CONFIDENCE

    def _thresholded(self, loss: PseudoLabelLoss) -> PseudoLabelLoss:
        return replace(loss, thresholds="fixed", confidence=self.confidence)


@dataclass(frozen=True)
class SSAContrastive(_Imputing, CNC):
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


def make_method(method: str, options: Mapping[str, Any]) -> TrainingMethod:
    require_choice("training method", method, METHODS)
    return with_options(METHODS[method], method, options)


def _examples(rows: Rows) -> tuple[Ints, Ints]:
    """The training rows and their classes."""
    return rows.adapt_rows, rows.labels[rows.is_adapt]
