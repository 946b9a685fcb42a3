"""Everything that a repair found, as plain data: what runs store and reports show."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, TypeVar

from worstgroup.core.notes import Note
from worstgroup.core.types import Value
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.moves import Move, ProxyUse
from worstgroup.evaluation.review import Review
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.inputs.profiles import Profile
from worstgroup.methods.details import Details
from worstgroup.methods.fitting.risk import Risk
from worstgroup.methods.selection.choice import Selection
from worstgroup.report.preview.galleries import RowSample
from worstgroup.results.audit import AuditResult
from worstgroup.results.provenance import Provenance

Knowledge: TypeAlias = Literal["none", "partial", "few", "complete"]
JudgedOn: TypeAlias = Literal["groups", "classes"]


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
    row: int | None


@dataclass(frozen=True)
class Suspected:
    """An inferred group's accuracy on the test rows. It may guide a repair, but never a verdict."""

    name: str
    size: int
    before: float
    after: float
    rows: RowSample | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RepairRecord:
    """What `run.json` holds of a repair. `RepairResult` describes each field."""

    method: str
    knowledge: Knowledge
    verdict: Verdict
    judged_on: JudgedOn
    before: AuditResult | None
    after: AuditResult | None
    threshold_shift: AuditResult | None
    change: Comparison | None
    selection: Selection
    details: Details
    seen: dict[str, Seen]
    notes: tuple[Note, ...]
    warnings: tuple[Note, ...]
    heaviest_rows: tuple[Mistake, ...]
    suspected: tuple[Suspected, ...]
    risk: Risk | None
    risk_metrics: tuple[ScoreMetrics, ...]
    same_alerts: AuditResult | None
    without_limit: AuditResult | None
    columns: tuple[str, ...]  # of a table, beside the scores
    assumes_unseen_rows: bool
    attribute_share: float | None  # of the held-out rows
    review: Review | None = None
    profiles: tuple[Profile, ...] = ()  # of a table's columns, for a monitor
    moves: tuple[Move, ...] = ()
    proxies: tuple[ProxyUse, ...] = ()
    provenance: Provenance | None = None


Record = TypeVar("Record", bound=RepairRecord)


def without_ids(record: Record) -> Record:
    """A copy with row numbers in place of the user's ids, which may be people's names."""
    rows = tuple(replace(each, id=each.row) for each in record.heaviest_rows)
    return replace(record, heaviest_rows=rows)
