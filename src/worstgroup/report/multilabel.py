"""The tables and the words that set several labels' audits side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from worstgroup.core.errors import listing
from worstgroup.evaluation.audit import AuditRecord, GroupResult
from worstgroup.evaluation.comparison import Comparison, Verdict
from worstgroup.evaluation.formatting import percent, span
from worstgroup.evaluation.multiplicity import holds_among, overall_verdict
from worstgroup.report.figures import Chart
from worstgroup.report.summary import gain_and_cost
from worstgroup.report.tables import Cell, Table

_MOST_GROUPS, _PRINTED, _NAMED, _PLOTTED = 24, 12, 3, 30


@dataclass(frozen=True)
class LabelAudits:
    """Each label's audit and, where a model was changed, its earlier one, with the verdict.

    The labels in `changes` are those whose decisions may differ.
    """

    after: Mapping[str, AuditRecord]
    before: Mapping[str, AuditRecord]
    changes: Mapping[str, tuple[Verdict, Comparison]]

    @property
    def verdict(self) -> Verdict:
        found = [(verdict, self._holds(label)) for label, (verdict, _) in self.changes.items()]
        return overall_verdict(found) if found or not self.after else Verdict.INCONCLUSIVE

    def having(self, verdict: Verdict) -> list[str]:
        """The labels with that verdict, the largest change first."""
        gains = {
            k: (c.ratio or c.worst_group).gain for k, (v, c) in self.changes.items() if v is verdict
        }
        return sorted(gains, key=lambda label: -abs(gains[label]))

    @property
    def worst_first(self) -> list[str]:
        audits = self.before or self.after
        return sorted(
            audits, key=lambda k: audits[k].goal.measure.score(audits[k].worst_group_value)
        )

    def headline(self) -> str:
        counts = [
            (len(self.having(Verdict.IMPROVED)), "improved"),
            (len(self.having(Verdict.INCONCLUSIVE)), "inconclusive"),
            (len(self.having(Verdict.WORSE)), "worse"),
            (len(self.after) - len(self.changes), "unchanged"),
        ]
        told = ", ".join(f"{count:,} {word}" for count, word in counts if count)
        old, new = (
            sum(each.alerts.count for each in audits.values() if each.alerts)
            for audits in (self.before, self.after)
        )
        return (
            f"{self.verdict.capitalize()}: of {label_count(len(self.after))}, {told}. Their alerts "
            f"on labelled rows went from {old:,} to {new:,}"
        )

    def answers(self) -> dict[str, str]:
        doubted = [
            k
            for k in self.having(Verdict.IMPROVED) + self.having(Verdict.WORSE)
            if not self._holds(k)
        ]
        losses = {k: self.before[k].accuracy - self.after[k].accuracy for k in self.changes}
        dearest = max(losses, key=losses.__getitem__, default=None)
        return {
            "Improved": self._told(self.having(Verdict.IMPROVED)),
            "Worse": self._told(self.having(Verdict.WORSE)),
            "May be chance": f"Among {len(self.changes):,} changed labels, the verdict on "
            f"{listing(doubted)} could have come by chance." * bool(doubted),
            "What it cost": ""
            if dearest is None or losses[dearest] <= 0
            else f"Overall accuracy fell most for {dearest!r}, from "
            f"{percent(self.before[dearest].accuracy)} to {percent(self.after[dearest].accuracy)}.",
        }

    def overview(self) -> Table:
        """A line a label."""
        rows = list[list[str | Cell]]()
        for label in self.worst_first:
            new, old = self.after[label], self.before.get(label)
            metric, both = new.goal.measure, [each for each in (old, new) if each]
            figure = " → ".join(metric.format(each.worst_group_value) for each in both)
            name = self._name(label)
            rows.append([
                Cell(label, ", ".join(filter(None, [self._word(label) * bool(old), name.detail]))),
                " → ".join(dict.fromkeys(map(_worst_group, both))),
                Cell(figure, "" if old else span(new.worst_group_interval, metric)),
                " → ".join(percent(each.accuracy) for each in both),
                " → ".join(f"{each.alerts.count:,}" for each in both if each.alerts),
            ])  # fmt: skip
        headings = "Label", "Worst group", "Worst figure", "Accuracy", "Alerts"
        return Table(headings, rows, printed=_PRINTED)

    def by_group(self) -> Table:
        """Labels against groups. Of very many groups, those that are worst for some label."""
        ranked = [sorted(each.counted_groups, key=each.worst_first) for each in self.after.values()]
        places = sorted((j, group.name) for groups in ranked for j, group in enumerate(groups))
        kept = set(list(dict.fromkeys(name for _, name in places))[:_MOST_GROUPS])
        every = dict.fromkeys(g.name for each in self.after.values() for g in each.groups)
        names = [name for name in every if name in kept]
        rows = []
        for label in self.worst_first:
            new, old = (_by_name(audits.get(label)) for audits in (self.after, self.before))
            cells = (self._cell(label, new.get(name), old.get(name)) for name in names)
            rows.append([self._name(label), *cells])
        return Table(["Label", *names], rows)

    def chart(self) -> Chart:
        labels = self.worst_first[:_PLOTTED]
        sides = (
            {"Before": self.before, "After": self.after} if self.before else {"Model": self.after}
        )
        series = {
            title: [(audits[k].worst_group_value, *audits[k].worst_group_interval) for k in labels]
            for title, audits in sides.items()
        }
        is_percent = all(each.goal.measure.is_percent for each in self.after.values())
        return Chart(labels, series, "Worst group", is_percent)

    def _cell(self, label: str, new: GroupResult | None, old: GroupResult | None) -> Cell:
        if new is None or not new.size:
            return Cell("no rows")
        audit = self.after[label]
        was = f"was {audit.goal.measure.format(old.value)}, " if old else ""
        mark = "▾ " if new.name == audit.worst_group else ""
        return Cell(mark + audit.goal.measure.format(new.value), f"{was}{new.size:,} rows")

    def _name(self, label: str) -> Cell:
        is_mixed = len({each.goal.measure.name for each in self.after.values()}) > 1
        return Cell(label, self.after[label].goal.measure.name if is_mixed else "")

    def _holds(self, label: str) -> bool:
        return holds_among(self.changes[label][1], len(self.changes))

    def _word(self, label: str) -> str:
        return str(self.changes[label][0]) if label in self.changes else "unchanged"

    def _told(self, labels: list[str]) -> str:
        told = [
            f"For {k!r}, {gain_and_cost(self.before[k], self.after[k])}." for k in labels[:_NAMED]
        ]
        return " ".join(
            [*told, *[f"The others are {listing(labels[_NAMED:])}."] * (len(labels) > _NAMED)]
        )


def label_count(count: int) -> str:
    return f"{count:,} label{'s' * (count != 1)}"


def _by_name(audit: AuditRecord | None) -> dict[str, GroupResult]:
    return {} if audit is None else {group.name: group for group in audit.groups}


def _worst_group(audit: AuditRecord) -> str:
    return f"{audit.worst_group} ({_by_name(audit)[audit.worst_group].size:,} rows)"
