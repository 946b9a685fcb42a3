"""What `audit` and `discover` return for several labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worstgroup.core.errors import listing
from worstgroup.core.types import FilePath
from worstgroup.evaluation.comparison import Verdict
from worstgroup.evaluation.gate import Gate, Requirements
from worstgroup.report.figures import Chart
from worstgroup.report.multilabel import LabelAudits, label_count
from worstgroup.report.summary import Summary, needs_threshold, who_fails
from worstgroup.report.tables import Table
from worstgroup.results.audit import AuditResult
from worstgroup.results.discovery import DiscoveryResult, Slice
from worstgroup.results.multilabel.base import ByLabel
from worstgroup.storage.files import write_report

_NAMED = 3


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelAudit(ByLabel[AuditResult]):
    """An `AuditResult` for each of several labels, as in `result["toxic"]`.

    `plot` draws each label's worst group.

    Examples
    --------
    >>> import worstgroup as wg
    >>> table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "p_a": [0, 0, 1, 1], "p_b": [0, 1, 0, 0]}
    >>> result = wg.audit(table, ["a", "b"], predictions=["p_a", "p_b"])
    >>> result["a"].accuracy, result["b"].accuracy
    (1.0, 0.75)
    """

    @property
    def verdict(self) -> Verdict | None:
        """Given an earlier model: on all the labels together, allowing for their number."""
        return self._audits.verdict if self._audits.before else None

    def gate(self, minimum: float | None = None, **required: Any) -> Gate:
        """As `AuditResult.gate`, of every label.

        It passes only if each label does. It fails only on evidence that allows for the number of
        labels. For other requirements of one label, use that label's own gate.
        """
        return Requirements(minimum, **required).decide_together(self)

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """As `AuditResult.save_report`. It opens with a table of labels against groups."""
        write_report(Path(path), self._page(gate), overwrite=overwrite)

    def summary(self) -> Summary:
        audits, worst = self._audits, self._audits.worst_first
        answers = {
            "Who is failing": " ".join(f"For {k!r}: {who_fails(self[k])}" for k in worst[:_NAMED]),
            "Thresholds": without_thresholds([k for k in self if needs_threshold(self[k])]),
        }
        own = self[worst[0]].summary()
        headline = f"Of {label_count(len(self))}, {worst[0]!r} has the worst group. {own.headline}"
        advice = f"Start with {worst[0]!r}. {own.answers.get('What to do next', '')}"
        if audits.before:
            headline, answers = audits.headline(), answers | audits.answers()
            advice = "Replace the earlier model only if the gate passes, which checks every group."
        return Summary(headline, answers | {"What to do next": advice}, self._shared_notes)

    def tables(self) -> list[Table]:
        return [self._audits.overview()]

    @property
    def _audits(self) -> LabelAudits:
        earlier = {label: each.against for label, each in self.items() if each.against}
        changes = {k: (a.verdict, a.change) for k, a in self.items() if a.verdict and a.change}
        return LabelAudits(self, earlier, changes)

    def _findings(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **super()._findings()}

    def _by_group(self) -> Table:
        return self._audits.by_group()

    def _chart(self) -> Chart:
        return self._audits.chart()


def without_thresholds(labels: list[str]) -> str:
    return (
        f"At the assumed threshold of 0.5, the model almost never gives {listing(labels)}. Give "
        "the thresholds that you would run it at, or a goal with a budget of alerts."
    ) * bool(labels)


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelDiscovery(ByLabel[DiscoveryResult]):
    """A `DiscoveryResult` for each of several labels, as in `result["toxic"]`.

    The probability of any false slice, over all the labels, is at most 5%. A label's own result
    gives its `groups`, and a report that shows rows.

    Examples
    --------
    >>> import worstgroup as wg
    >>> table = {"a": [1, 1, 0, 0] * 100, "b": [1, 0, 0, 0] * 100, "site": ["x", "y"] * 200}
    >>> table |= {"p_a": [1, 0, 0, 0] * 100, "p_b": table["b"]}
    >>> found = wg.discover(table, ["a", "b"], predictions=["p_a", "p_b"])
    >>> [each.name for each in found["a"].slices], found["b"].slices
    (['class 1, site = y'], ())
    """

    def summary(self) -> Summary:
        labels = [label for label, each in self.items() if each.slices]
        headline = f"No slice does clearly worse than the rest, for any of {label_count(len(self))}"
        if labels:
            headline = (
                f"Of {label_count(len(self))}, {len(labels):,} fail clearly more on some slice"
            )
        advice = "Name what sets the slices apart, and repair with that as an attribute."
        answers = {"Labels": listing(labels, 30), "What to do next": advice * bool(labels)}
        return Summary(headline, answers, self._shared_notes)

    def tables(self) -> list[Table]:
        tables = [(label, table) for label, each in self.items() for table in each.tables()]
        rows = [[label, *row] for label, table in tables for row in table.rows]
        return [Table(["Label", *tables[0][1].headings], rows)] if rows else []

    def _chart(self) -> Chart:
        slices: dict[str, Slice] = {f"{k}: {s.name}": s for k in self for s in self[k].slices}
        rest = [(each.rest_accuracy, None, None) for each in slices.values()]
        own = [(each.accuracy, *each.interval) for each in slices.values()]
        return Chart(list(slices), {"Rest of class": rest, "Slice": own}, "Accuracy")
