"""Everything that a repair found, as plain data: what runs store and reports show."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.methods.details import Details
from worstgroup.methods.fitting.risk import Risk
from worstgroup.methods.selection.choice import Selection

Knowledge: TypeAlias = Literal["none", "partial", "few", "complete"]
# Only runs of format version 1 hold "inferred groups".
JudgedOn: TypeAlias = Literal["groups", "inferred groups", "classes"]

MOST_SHOWN = 12
_SAMPLED = 400  # of each side: enough texts to tell a term in a tenth of them from a rare one


@dataclass(frozen=True)
class Seen:
    """What one stage saw: the number of rows from each part of the split, and the attributes."""

    rows: dict[str, int]
    attributes: tuple[str, ...]


@dataclass(frozen=True)
class Mistake:
    """A held-out row, with the probability that the base model gives to its label.

    `row` is its number, from 0, and so is `id` unless ids were given.
    """

    id: Value | None
    label: Value
    predicted: Value
    probability: float
    row: int | None = None


HeavyRow = Mistake  # the name in pickles of fitted estimators


@dataclass(frozen=True, repr=False)
class RowSample:
    """Row numbers in a random order: of a group, and of the rest of its class.

    The base model is `wrong` on those among the first few of each. The data has `total` rows.
    """

    inside: tuple[int, ...]
    outside: tuple[int, ...]
    wrong: tuple[int, ...]
    total: int

    @classmethod
    def draw(
        cls, numbers: Ints, inside: Mask, in_class: Mask, wrong: Mask, total: int
    ) -> "RowSample":
        # In one order for all groups, so that they share rows and a model sees fewer images.
        order = np.random.default_rng(0).permutation(len(numbers))
        sides = [order[side[order]][:_SAMPLED] for side in (inside, in_class & ~inside)]
        first = np.concatenate([side[:MOST_SHOWN] for side in sides])
        own, others, missed = (tuple(numbers[r].tolist()) for r in (*sides, first[wrong[first]]))
        return cls(own, others, missed, total)


@dataclass(frozen=True)
class Suspected:
    """An inferred group's accuracy on the test rows. It may guide a repair, but never a verdict."""

    name: str
    size: int
    before: float
    after: float
    rows: RowSample | None = field(default=None, repr=False)


@dataclass(frozen=True)
class RepairRecord:
    """The audits and `change` are of the test rows, and are None when there are none."""

    method: str
    knowledge: Knowledge
    verdict: Verdict
    judged_on: JudgedOn
    before: AuditRecord | None
    after: AuditRecord | None
    threshold_shift: AuditRecord | None
    change: Comparison | None
    selection: Selection
    details: Details
    seen: dict[str, Seen]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    heaviest_rows: tuple[Mistake, ...] = field(default=(), kw_only=True)
    suspected: tuple[Suspected, ...] = field(default=(), kw_only=True)
    risk: Risk | None = field(default=None, kw_only=True)
    risk_metrics: tuple[ScoreMetrics, ...] = field(default=(), kw_only=True)
    same_alerts: AuditRecord | None = field(default=None, kw_only=True)
    without_limit: AuditRecord | None = field(default=None, kw_only=True)
    columns: tuple[str, ...] = field(default=(), kw_only=True)  # of a table, beside the scores
    assumes_unseen_rows: bool = field(default=False, kw_only=True)
    attribute_share: float | None = field(default=None, kw_only=True)  # of the held-out rows


Record = TypeVar("Record", bound=RepairRecord)


def without_ids(record: Record) -> Record:
    """With row numbers in place of the user's ids, which may be people's names."""
    rows = tuple(replace(each, id=each.row) for each in record.heaviest_rows)
    return replace(record, heaviest_rows=rows)
