"""Each method as a recipe of stages. Its fields are its options."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
import numpy as np
from torch import nn

from worstgroup.core.columns import UNKNOWN, Attributes, Column, take_attributes
from worstgroup.core.errors import InputError, require_choice, warn
from worstgroup.core.groups import Grouping, Groups, cross
from worstgroup.core.splits import ADAPT_SHARE_OF_TRAIN
from worstgroup.core.types import Ints
from worstgroup.methods.published.jtt import upweighted
from worstgroup.training.contrastive import ContrastiveLoss
from worstgroup.training.loop import Stage, Trainer, Validation
from worstgroup.training.objectives import Objective, WorstGroupLoss
from worstgroup.training.settings import require_between
from worstgroup.training.spreading import spread


@dataclass(frozen=True)
class Job:
    """All that a method is handed: the training rows, then the validation rows. No test rows."""

    rows: Ints
    labels: Column
    attributes: Attributes
    n_train: int
    grouping: Grouping
    validation: Validation
    notes: list[str] = field(default_factory=list)

    @property
    def train(self) -> Ints:
        return np.arange(self.n_train)

    @property
    def examples(self) -> tuple[Ints, Ints]:
        """The training rows and their classes."""
        return self.rows[self.train], self.labels.codes[self.train]


@dataclass(frozen=True)
class Recipe(ABC):
    adapt_share: ClassVar[float] = 0.0
    fits_on_attributes: ClassVar[bool] = False

    def fit(self, trainer: Trainer, job: Job) -> nn.Module:
        objective = self.objective(trainer, job)
        return trainer.fit(Stage("model", objective, job.validation, trainer.settings.epochs))

    @abstractmethod
    def objective(self, trainer: Trainer, job: Job) -> Objective:
        """The last stage's objective, after any stages that it depends on."""


@dataclass(frozen=True)
class ERM(Recipe):
    adapt_share: ClassVar[float] = ADAPT_SHARE_OF_TRAIN

    def objective(self, trainer: Trainer, job: Job) -> Objective:
        return Objective(*job.examples)


@dataclass(frozen=True)
class JTT(Recipe):
    """By default, the errors get enough `copies` to weigh as much as the other rows."""

    copies: float | None = None
    first_epochs: int = 1

    def __post_init__(self) -> None:
        require_between("copies", self.copies, 0)
        require_between("first_epochs", self.first_epochs, 1)

    def objective(self, trainer: Trainer, job: Job) -> Objective:
        rows, labels = job.examples
        first = trainer.fit(Stage("errors", Objective(rows, labels), None, self.first_epochs))
        is_wrong = trainer.logits(first, rows).argmax(axis=1) != labels
        errors = int(is_wrong.sum())
        if not errors:
            warn("JTT's first model made no errors, so JTT is ERM. Lower the learning rate.")
        copies = max(len(rows) / max(errors, 1) - 2, 0) if self.copies is None else self.copies
        job.notes.append(f"The first model's {errors:,} errors counted {1 + copies:.1f} times.")
        return Objective(rows, labels, weights=upweighted(is_wrong, copies))


@dataclass(frozen=True)
class GroupDRO(Recipe):
    """`step` is η, the step of the group weights. `adjustment` is K, as in L_g + K/√n_g."""

    fits_on_attributes: ClassVar[bool] = True
    step: float = 0.01
    adjustment: float = 0.0

    def __post_init__(self) -> None:
        require_between("step", self.step, 0)
        require_between("adjustment", self.adjustment, 0)

    def objective(self, trainer: Trainer, job: Job) -> Objective:
        labels = job.labels.take(job.train)
        groups = job.grouping.form(labels, take_attributes(job.attributes, job.train)).usable()
        if not len(groups):
            raise InputError(
                "Group DRO needs the attributes of the training rows, and they are blank. Use "
                "ssa, which predicts them from the 'val' rows."
            )
        # Rows in no group, such as those with a blank, still train, as one more group a class.
        is_left = groups.to_rows(np.ones(len(groups))) == 0
        left = Groups.from_codes(cross(labels, {}).keys, np.where(is_left, labels.codes, UNKNOWN))
        groups = Groups.union([groups, left.usable()]) if is_left.any() else groups
        return WorstGroupLoss(*job.examples, groups, self.step, self.adjustment)


@dataclass(frozen=True)
class _Spreading(Recipe):
    fits_on_attributes: ClassVar[bool] = True
    folds: int = 3
    first_epochs: int = 3

    def __post_init__(self) -> None:
        require_between("folds", self.folds, 2)
        require_between("first_epochs", self.first_epochs, 1)

    def attribute(self, trainer: Trainer, job: Job) -> Column:
        """The training rows' attributes, crossed into one, with the blanks predicted."""
        attributes = job.attributes
        if all(column.known[job.train].all() for column in attributes.values()):
            # With nothing to spread this would be group-dro, so follow the paper's protocol.
            job.notes.append("SSA read the attributes of the 'val' rows only, as in its paper.")
            is_val = np.arange(len(job.rows)) >= job.n_train
            attributes = {
                name: Column(column.values, np.where(is_val, column.codes, UNKNOWN))
                for name, column in attributes.items()
            }
        cells = cross(None, attributes).usable()
        names = tuple(" / ".join(str(v) for _, v in key.attributes) for key in cells.keys)
        joint = Column(names, cells.strata())
        blank = np.flatnonzero(~joint.known[job.train])
        codes = spread(trainer, job.rows, job.labels, joint, blank, self.folds, self.first_epochs)
        job.notes.append(f"The attributes of {len(blank):,} training rows were predicted.")
        return Column(names, codes[job.train])


@dataclass(frozen=True)
class SSA(_Spreading, GroupDRO):
    def __post_init__(self) -> None:
        _Spreading.__post_init__(self)
        GroupDRO.__post_init__(self)

    def objective(self, trainer: Trainer, job: Job) -> Objective:
        attribute = {" / ".join(job.attributes): self.attribute(trainer, job)}
        groups = Grouping(by_class=job.grouping.by_class).form(
            job.labels.take(job.train), attribute
        )
        return WorstGroupLoss(*job.examples, groups.usable(), self.step, self.adjustment)


@dataclass(frozen=True)
class SSAContrastive(_Spreading):
    """`share` is λ, the contrastive term's share of the loss."""

    temperature: float = 0.1
    share: float = 0.75

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("temperature", self.temperature, 0.001)
        require_between("share", self.share, 0, 1)

    def objective(self, trainer: Trainer, job: Job) -> Objective:
        codes = self.attribute(trainer, job).codes
        return ContrastiveLoss(*job.examples, codes, self.temperature, self.share)


RECIPES: dict[str, type[Recipe]] = {
    "erm": ERM,
    "group-dro": GroupDRO,
    "jtt": JTT,
    "ssa": SSA,
    "ssa-cnc": SSAContrastive,
}


def make_recipe(method: str, options: Mapping[str, Any] | None) -> Recipe:
    require_choice("training method", method, RECIPES)
    names = [each.name for each in dataclasses.fields(RECIPES[method])]
    for option in options or {}:
        require_choice(f"option of {method} named", option, names)
    try:
        return msgspec.convert(options or {}, RECIPES[method], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad option for {method}: {error}") from error
