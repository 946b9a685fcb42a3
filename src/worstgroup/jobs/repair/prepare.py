"""`Task`: a repair's data with its split drawn and its base model resolved."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from worstgroup.core.errors import InputError, listing
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping
from worstgroup.core.notes import Note
from worstgroup.core.rows import Result, Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import labels_follow_decisions
from worstgroup.evaluation.selection_rates import FEW_LEFT_OUT
from worstgroup.inputs.annotations import Identity, model_notes
from worstgroup.inputs.arrays import match_classes, thinned
from worstgroup.inputs.data import Data
from worstgroup.models.base import BaseModel, Inputs
from worstgroup.models.classes import require_likely_positive
from worstgroup.models.resolve import resolve
from worstgroup.models.rule import DecisionRule
from worstgroup.models.spec import ModelSpec
from worstgroup.results.repair_record import Knowledge

_CHECKED_ROWS = 10_000


@dataclass(frozen=True)
class Task:
    """Checked input, of which only the held-out rows go on to methods and selection rules.

    `rows` has the attributes that those may see, and `audited` the audit's.
    """

    data: Data
    inputs: Inputs
    base: BaseModel
    rule: DecisionRule
    rows: Rows
    audited: Rows
    is_fitted_here: bool
    has_all_labels: bool
    reference: Mapping[str, Value] | None = None
    executor: Executor | None = None

    @property
    def split(self) -> Split:
        return self.data.parts

    @cached_property
    def held_out(self) -> Rows:
        """Unread as yet, and less the attributes that are missing in all of them."""
        rows = self.rows.take(self.split.held_out)
        return replace(rows, attributes={n: c for n, c in rows.attributes.items() if c.values})

    @property
    def knowledge(self) -> Knowledge:
        visible = self.held_out.attributes
        if not visible:
            return "none"
        if not self.held_out.has_all_attributes.all():
            return "few"
        # By content, since two unnamed arrays share a name and one column can have two.
        is_seen = (
            any(np.array_equal(column.codes, seen.codes) for seen in visible.values())
            or (name in visible and (name in self.data.bins or not column.known.all()))
            for name, column in self.audited.take(self.split.held_out).attributes.items()
            if column.values != (False,)  # an identity that no held-out row has
        )
        return "complete" if all(is_seen) else "partial"

    def map_blocks(
        self, function: Callable[[Floats, Floats, Ints], Result], rows: Ints
    ) -> Iterator[Result]:
        """`function(features, logits, labels)` on a few of `rows` at a time."""
        labels = self.rows.labels[rows]
        return self.base.map_blocks(function, self.inputs, rows, labels, self.executor)

    def decisions(self, rows: Ints, logits: Floats | None = None) -> Ints:
        """The base model's, as an audit finds them. Its `logits` there save reading them again."""
        if self.inputs.scores is not None:
            return self.rule.decide(self.inputs.scores[rows])
        if logits is None:
            logits = self.base.logits(self.inputs, rows, self.executor)
        return self.rule.decide_logits(logits)

    def test_decisions(self, repaired: Floats) -> Ints:
        """A repair's, from its logits on the test rows, as `predict` gives them."""
        return self.base.spec.decide(repaired, self.inputs.unanswered(self.split.test))


def prepare(
    data: Data, spec: ModelSpec, grouping: Grouping, goal: Goal, rng: np.random.Generator
) -> Task:
    if data.roles.labels is None:
        raise InputError(
            "Name the true classes, with labels= (--label). The columns are "
            f"{listing(data.table.names)}."
        )
    if data.roles.answers() and data.roles.split is None and not len(data.parts.held_out):
        data = data.with_given(None)  # the answers were drawn for an audit alone
    used = np.arange(len(data)) if data.split is None else data.split.used
    has_all_labels = np.mean(~data.labels.known[used]) <= FEW_LEFT_OUT if len(used) else True
    given = data.labels  # with those of the rows of weight 0
    data, inputs, base, rule, _, is_fitted_here = resolve(data, spec, rng)
    for answers in data.roles.answers():
        answers.identity.require(Identity.of(given, inputs.data))
    labels = match_classes(data.labels, rule.classes)
    require_likely_positive(goal, labels, rule.record(), rule.is_named)
    rows = Rows.of(
        labels, data.attributes, grouping, goal=goal, positive=rule.positive,
        weights=data.sampling.weights, subjects=data.sampling.subjects,
    )  # fmt: skip
    judged = data.audit_attributes
    audited = replace(rows, attributes=judged, grouping=grouping.suited_to(judged))
    audited, notes = data.with_sample(audited, data.parts.test)
    notes = [*_attribute_notes(data), *notes]
    notes += [note for each in data.roles.answers() for note in model_notes(each)]
    data = data.noting(*dict.fromkeys(notes))
    task = Task(data, inputs, base, rule, rows, audited, is_fitted_here, bool(has_all_labels))
    if not has_all_labels and rows.n_classes == 2 and not is_fitted_here:
        _require_even_labels(task, thinned(used, _CHECKED_ROWS))
    return task


def _attribute_notes(data: Data) -> Iterator[Note]:
    yield from data.attribute_notes(data.attributes | data.audit_attributes)
    held_out = data.parts.held_out
    if missing := [n for n, column in data.attributes.items() if not column.known[held_out].any()]:
        yield Note("missing-attribute", f"No held-out row has a value of {listing(missing)}.")


def _require_even_labels(task: Task, rows: Ints) -> None:
    weights = task.rows.weights
    rows = rows if weights is None else rows[weights[rows] > 0]
    if labels_follow_decisions(task.rows.labels[rows] >= 0, task.decisions(rows) == 1):
        raise InputError(
            "Whether a row has a label depends on the model's decision, as when declined "
            "applicants have no outcome. A repair would learn from one side alone, and misjudge "
            "its cost. Give outcomes for a sample of both sides, with sample_weight= (--weight), "
            "and leave out the other rows."
        )
