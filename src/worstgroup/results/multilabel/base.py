"""A result for each label, read as one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from worstgroup.core.errors import listing
from worstgroup.core.notes import Note
from worstgroup.evaluation.gate import Gate
from worstgroup.report.metrics import Metrics
from worstgroup.report.pages import render
from worstgroup.report.tables import Table
from worstgroup.results.base import Result

Each = TypeVar("Each", bound=Result)


@dataclass(frozen=True, repr=False, eq=False)
class ByLabel(Result, Mapping[str, Each]):
    """A mapping from each label's name to its own result."""

    results: dict[str, Each]

    def __getitem__(self, label: str | int) -> Each:
        return self.results[str(label)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def labels(self) -> tuple[str, ...]:
        """In the order that they were given. A matrix's are its column numbers, as text."""
        return tuple(self.results)

    def to_frame(self, *table: Any) -> pl.DataFrame:
        """Each label's own table, one after another, under the column `label`."""
        parts = (
            each.to_frame(*table).select(pl.lit(label).alias("label"), pl.all())
            for label, each in self.items()
        )
        return pl.concat(parts, how="diagonal_relaxed")

    @property
    def _shared_notes(self) -> list[str]:
        """Those that every label has. The page gives the others under their labels."""
        notes = {label: each.summary().notes for label, each in self.items()}
        shared = [n for n in notes[self.labels[0]] if all(n in own for own in notes.values())]
        kinds = {k: [getattr(n, "kind", "") for n in notes[k] if n not in shared] for k in self}
        if gaps := [label for label in self if "missing-labels" in kinds[label]]:
            text = f"Some rows lack the label {listing(gaps, 5)}, and are in none of its figures."
            shared.append(Note("missing-labels", text))
        return shared

    def _by_group(self) -> Table | None:
        """The table of labels against groups."""
        return None

    def _findings(self) -> dict[str, Any]:
        return {"labels": {label: each.to_dict() for label, each in self.items()}}

    def _metrics(self) -> Metrics:
        return ((label, each._metrics()) for label, each in self.items())

    def _provenance(self) -> dict[str, str]:
        return {}

    def _page(self, gate: Gate | None = None) -> str:
        return render(
            "multilabel.html",
            summary=self.summary(),
            provenance=self._provenance(),
            result=self,
            by_group=self._by_group(),
            verdict=getattr(self, "verdict", None),
            gate=gate,
        )


def under_labels(notes: Mapping[str, Iterable[str]]) -> tuple[Note, ...]:
    """Each note once, after the labels that it is of, unless it is of all."""
    labels: dict[str, list[str]] = {}
    for label, own in notes.items():
        for note in own:
            labels.setdefault(note, []).append(label)
    return tuple(
        Note(
            getattr(note, "kind", ""), note if len(own) == len(notes) else f"{listing(own)}: {note}"
        )
        for note, own in labels.items()
    )
