"""What `discover` returns."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.types import Mask, Value
from worstgroup.data.validation.attributes import named_columns
from worstgroup.data.validation.inputs import (
    count_rows,
    match_classes,
    read_labels,
    require_aligned,
)
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.slices.rules import Rule
from worstgroup.models.base import as_inputs
from worstgroup.report.summary import Summary, percent, span
from worstgroup.workflow.discover.clusters import Cluster
from worstgroup.workflow.discover.variables import cluster_members, rule_members

HEADINGS = ("Slice", "Rows", "Accuracy", "95% interval", "Rest of class")
REST = "rest"
_DETAILED = 10


@dataclass(frozen=True)
class Trait:
    """A condition on the metadata, and its share of a cluster and of the rest of the class."""

    condition: str
    share: float
    share_elsewhere: float

    def __str__(self) -> str:
        return f"{self.condition} ({self.share:.0%}, against {self.share_elsewhere:.0%})"


@dataclass(frozen=True)
class Slice:
    """Part of one class. Every figure is from the confirmation rows; `p_value` is adjusted."""

    label: Value
    description: str
    size: int
    accuracy: float
    interval: Interval
    rest_accuracy: float
    p_value: float
    examples: tuple[Value | None, ...]
    traits: tuple[Trait, ...]
    _definition: Rule | Cluster = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return f"class {self.label}, {self.description}"

    def to_dict(self) -> dict[str, Any]:
        conditions = self._definition.conditions if isinstance(self._definition, Rule) else ()
        return {
            "name": self.name,
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
            "interval": list(self.interval),
            "examples": list(self.examples),
            "traits": [dict(vars(trait)) for trait in self.traits],
            "conditions": [condition.to_dict() for condition in conditions],
        }


@dataclass(frozen=True, repr=False)
class DiscoveryResult:
    """The confirmed slices, least accurate first. docs/discovery.md lists the fields."""

    slices: tuple[Slice, ...]
    accuracy: float
    search_rows: int
    confirmation_rows: int
    candidates: int
    notes: tuple[str, ...]
    _classes: tuple[Value, ...]

    def groups(self, data: Any, labels: Any = None, *, overlapping: bool = False) -> pl.DataFrame:
        """Any rows' slices, as `attributes` for `repair` or `audit`.

        Parameters
        ----------
        data : a table for rules, or features for clusters.
        labels : keeps each slice to its own class, so that the groups are exactly the slices and
            the rest of each class. Without them, a slice's rule splits the other classes too.
        overlapping : by default there is one column, 'slice', which names the least accurate slice
            that holds the row, or 'rest'. This gives a yes-or-no column for each slice and one for
            the rest, for `grouping="membership"`.
        """
        rules = [s._definition for s in self.slices if isinstance(s._definition, Rule)]
        clusters = [s._definition for s in self.slices if isinstance(s._definition, Cluster)]
        if data is None or (isinstance(data, dict) and not data):
            raise InputError("Pass the table or the features of the rows to be grouped.")
        require_aligned(data=data, labels=labels)
        first = next(iter(data.values())) if isinstance(data, dict) else data
        rows = np.arange(count_rows(first, "data"))
        members: list[Mask] = (
            rule_members(rules, named_columns(data))
            if rules
            else cluster_members(clusters, as_inputs(data, None).data if clusters else None, rows)
        )
        if labels is not None:
            codes = match_classes(read_labels(labels), self._classes).codes
            own = [codes == self._classes.index(found.label) for found in self.slices]
            members = [inside & in_class for inside, in_class in zip(members, own, strict=True)]
        flags: dict[str, Mask] = {}
        for found, inside in zip(self.slices, members, strict=True):
            # Classes that fail under the same rule share its column.
            flags[found.description] = flags.get(found.description, False) | inside
        flags[REST] = ~np.any([np.zeros(len(rows), dtype=bool), *members], axis=0)
        if overlapping:
            return pl.DataFrame(flags)
        first_match = np.argmax(list(flags.values()), axis=0)
        return pl.Series("slice", list(flags)).gather(first_match).to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
            "slices": [found.to_dict() for found in self.slices],
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        lines = [
            f"\n  {s.name}: {percent(s.accuracy)} ({span(s.interval)}) of {s.size:,} rows, "
            f"against {percent(s.rest_accuracy)}"
            for s in self.slices
        ]
        return f"<DiscoveryResult: {summarise(self).headline}{''.join(lines)}>"

    def _repr_html_(self) -> str:
        def row(tag: str, texts: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

        body = "".join(row("td", [*cells(found), _remarks(found)]) for found in self.slices)
        table = f"<table>{row('th', [*HEADINGS, 'Details'])}{body}</table>" if body else ""
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        # The classes keep a notebook from reading $...$ in a name as maths.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(summarise(self).headline)}</strong></p>{table}{notes}</div>"
        )


def summarise(result: DiscoveryResult) -> Summary:
    count = len(result.slices)
    subject = {0: "No slice does", 1: "1 slice does"}.get(count, f"{count} slices do")
    headline = (
        f"{subject} clearly worse than the rest of {'their' if count > 1 else 'its'} class "
        f"on {result.confirmation_rows:,} confirmation rows"
    )
    detailed = enumerate(result.slices[:_DETAILED], start=1)
    return Summary(headline, {f"Slice {n}": f"{s.name}. {_remarks(s)}" for n, s in detailed})


def cells(found: Slice) -> list[str]:
    figures = [percent(found.accuracy), span(found.interval), percent(found.rest_accuracy)]
    return [found.name, f"{found.size:,}", *figures]


def _remarks(found: Slice) -> str:
    traits = f"Set apart by {'; '.join(map(str, found.traits))}. " if found.traits else ""
    return f"{traits}Rows that it gets wrong: {', '.join(map(str, found.examples))}."
