"""The first stage of SSA (Nam et al. 2022): predict the attribute of the rows that lack it.

    loss = CE on a group-balanced labelled batch
         + mean over an unlabelled batch of  accepted(x) · CE(q(x'), argmax q(x))

x and x' are two random views. Each fold of the unlabelled rows is labelled by a predictor that
never trained on it.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError
from worstgroup.core.groups import cross
from worstgroup.core.splits import Splitter
from worstgroup.core.types import Ints
from worstgroup.methods.contract import Scorer
from worstgroup.methods.ssa.pseudo_labels import accept
from worstgroup.training.loop import Stage, Trainer, Validation
from worstgroup.training.objectives import Objective, cross_entropies, shuffled
from worstgroup.training.randomness import generator


@dataclass
class PseudoLabelLoss(Objective):
    """`targets` are attribute codes, blank in the unlabelled rows; `labels` are the classes."""

    augments: ClassVar[bool] = True

    labels: Ints
    n_values: int

    def __post_init__(self) -> None:
        self._known = np.flatnonzero(self.targets >= 0)
        self._blank = np.flatnonzero(self.targets < 0)
        cells = (self.labels * self.n_values + self.targets)[self._known]
        self._counts = np.bincount(cells, minlength=(self.labels.max() + 1) * self.n_values)
        self._chances = 1 / self._counts[cells] / np.count_nonzero(self._counts)
        # Each row's latest prediction, from which the thresholds follow at every step.
        self.state["beliefs"] = np.full((len(self.rows), self.n_values), 1 / self.n_values)

    def batches(self, size: int, rng: np.random.Generator) -> Ints:
        blank = shuffled(self._blank, size, rng)
        return np.hstack([rng.choice(self._known, blank.shape, p=self._chances), blank, blank])

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        known, blank, _ = np.split(batch, 3)
        of_known, first_view, second_view = logits.chunk(3)
        # In double precision, where fewer confidences tie at 1.
        self.state["beliefs"][blank] = first_view.detach().cpu().double().softmax(dim=1).numpy()
        accepted = self._accepted()[np.searchsorted(self._blank, blank)]
        guessed = cross_entropies(second_view, self.state["beliefs"][blank].argmax(axis=1))
        supervised = cross_entropies(of_known, self.targets[known])
        return supervised.mean() + (guessed * guessed.new_tensor(accepted)).mean()

    def summary(self) -> dict[str, Any]:
        return {"accepted_rows": int(self._accepted().sum())}

    def _accepted(self) -> Any:
        beliefs = self.state["beliefs"][self._blank]
        groups = self.labels[self._blank] * self.n_values + beliefs.argmax(axis=1)
        return accept(groups, beliefs.max(axis=1), self._counts).accepted


def spread(
    trainer: Trainer,
    rows: Ints,
    labels: Column,
    attribute: Column,
    wanted: Ints,
    folds: int,
    epochs: int,
) -> Ints:
    """`attribute`'s codes for `rows`, with the blanks at the positions `wanted` predicted."""
    n_values, rng = len(attribute.values), generator(trainer.settings.seed, "spread")
    known = np.flatnonzero(attribute.known)
    if n_values < 2 or len(known) < 4 or len(wanted) < folds:
        raise InputError(
            f"SSA has {len(known)} rows with attributes, of {n_values} values, and {len(wanted)} "
            f"rows to spread them to. It needs at least 4, 2 and {folds}. Fill in the attributes "
            "of more 'val' rows, or use group-dro if the training rows have theirs."
        )
    fitted, judged = Splitter(labels.codes * n_values + attribute.codes, rng).part(known, 0.5)
    cells = cross(labels.take(judged), {"attribute": attribute.take(judged)}).usable()
    validation = Validation(rows[judged], attribute.codes[judged], Scorer("worst group", cells))
    codes, fold_of = attribute.codes.copy(), Splitter(labels.codes[wanted], rng).folds(folds)
    for fold in range(folds):
        seen, unseen = np.concatenate([fitted, wanted[fold_of != fold]]), wanted[fold_of == fold]
        targets = np.where(np.isin(seen, fitted), attribute.codes[seen], UNKNOWN)
        objective = PseudoLabelLoss(rows[seen], targets, labels.codes[seen], n_values)
        stage = Stage(f"attributes-{fold + 1}", objective, validation, epochs, outputs=n_values)
        codes[unseen] = trainer.logits(trainer.fit(stage), rows[unseen]).argmax(axis=1)
    return codes
