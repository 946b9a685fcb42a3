"""What `discover` returns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.notes import Note
from worstgroup.core.types import ArrayLike, Frame, Mask, Value
from worstgroup.evaluation.formatting import percent, span
from worstgroup.evaluation.gate import Gate
from worstgroup.evaluation.intervals import Interval
from worstgroup.evaluation.slices.rules import REST, Rule
from worstgroup.groups.clusters import Cluster, cluster_members
from worstgroup.groups.search_rows import rule_members
from worstgroup.inputs.arrays import (
    as_frame,
    as_rows,
    count_rows,
    match_classes,
    read_labels,
    require_aligned,
)
from worstgroup.inputs.attributes import named_columns
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.tables.files import find_column
from worstgroup.inputs.vectors import unpacked
from worstgroup.report.figures import Chart
from worstgroup.report.markdown import markdown_summary
from worstgroup.report.metrics import Metrics, with_interval
from worstgroup.report.pages import render
from worstgroup.report.preview.galleries import (
    Gallery,
    RowPreviewer,
    RowSample,
    ShowOptions,
    as_previewer,
    disclosure,
)
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Cell, Table
from worstgroup.results.base import ResultWithRows

_DETAILED = 10


@dataclass(frozen=True)
class Trait:
    """A condition that sets a cluster apart, such as 'place = water'.

    The shares are of the rows that meet it: in the cluster, and in the rest of the class.
    """

    condition: str
    share: float
    share_elsewhere: float

    def __str__(self) -> str:
        return f"{self.condition} ({self.share:.0%}, against {self.share_elsewhere:.0%})"


@dataclass(frozen=True, repr=False)
class Slice:
    """Part of one class, on which the model does worse. Every figure is from the confirmation rows.

    Attributes
    ----------
    label, description, name : label, str, str
        The class; the rule, or the cluster's number; and the two together.
    size, accuracy, interval : int, float, tuple
        Its rows, the model's accuracy on them, and an exact 95% interval for this slice alone.
    rest_accuracy : float
        The accuracy on the other rows of the class.
    p_value : float
        Of doing worse than the rest, adjusted for the number of candidates.
    examples : tuple
        The ids or numbers of a few rows that the model gets wrong: in a cluster, the most typical.
    traits : tuple of Trait
        What sets a cluster apart. A rule has none.
    no_answer_rate : float
        The share of its rows whose prediction is missing or is not a class. They count as wrong.
    """

    label: Value
    description: str
    size: int
    accuracy: float
    interval: Interval
    rest_accuracy: float
    p_value: float
    examples: tuple[Value | None, ...]
    traits: tuple[Trait, ...]
    _definition: Rule | Cluster = field(compare=False)
    _rows: RowSample | None = field(default=None, compare=False)
    no_answer_rate: float = 0.0

    @property
    def name(self) -> str:
        return f"class {self.label}, {self.description}"

    @property
    def is_cluster(self) -> bool:
        """Whether it is a cluster of features, and not a rule."""
        return isinstance(self._definition, Cluster)

    def to_dict(self) -> dict[str, Any]:
        """The slice's attributes as plain data, with a rule's `conditions`."""
        conditions = self._definition.conditions if isinstance(self._definition, Rule) else ()
        return {
            "name": self.name,
            **_public_fields(self),
            "traits": [_public_fields(trait) for trait in self.traits],
            "conditions": [condition.to_dict() for condition in conditions],
        }

    def __str__(self) -> str:
        figure = f"{percent(self.accuracy)} ({span(self.interval)})"
        return f"{self.name}: {figure} of {self.size:,} rows, against {percent(self.rest_accuracy)}"

    def __repr__(self) -> str:
        return f"<Slice: {self}>"


@dataclass(frozen=True, repr=False)
class DiscoveryResult(ResultWithRows):
    """The slices that `discover` found and confirmed.

    `to_frame` has a row for each: `slice` (its name), `size`, `accuracy`, the interval's `low` and
    `high`, `rest_accuracy` and `p_value`. `plot` draws each beside the rest of its class.

    Attributes
    ----------
    slices : tuple of Slice
        Least accurate first.
    accuracy : float
        The model's accuracy on all labelled rows or, given a split, the 'adapt' and 'val' ones.
    search_rows, confirmation_rows : int
        How many rows were searched, and how many others tested what the search found.
    candidates : int
        How many slices were tested.
    notes : tuple of str
        How the input was read, and what was left out.
    out_columns : tuple of str
        The columns that `out` gained: that of the slices, and that of any split that was drawn.

    Examples
    --------
    >>> import worstgroup as wg
    >>> table = {"site": ["a", "b"] * 100}
    >>> found = wg.discover([1] * 200, [1, 0] * 100, table=table, classes=[0, 1])
    >>> len(found.slices), found.accuracy, found.confirmation_rows
    (1, 0.5, 100)
    >>> found.slices[0].to_dict()["conditions"]
    [{'column': 'site', 'value': 'b'}]
    >>> found.groups({"site": ["b", "c"]})["slice"].to_list()
    ['site = b', 'rest']
    """

    slices: tuple[Slice, ...]
    accuracy: float
    search_rows: int
    confirmation_rows: int
    candidates: int
    notes: tuple[Note, ...]
    _classes: tuple[Value, ...]
    _errors: tuple[tuple[Value, RowSample], ...] = field(default=(), compare=False)
    _vector_column: str | None = field(default=None, compare=False)
    _galleries: tuple[Gallery, ...] = field(default=(), compare=False)
    out_columns: tuple[str, ...] = ()

    @property
    def disclosure(self) -> str:
        """After `with_rows`, a sentence on which of your rows the report holds. Otherwise empty."""
        return disclosure(self._galleries)

    def with_rows(self, **showing: Unpack[ShowOptions]) -> Self:
        """A copy whose report shows some rows of each slice. It takes the options of `save_report`.

        Its `summary` and `to_dict` also have the words that set a slice's texts or images apart.
        """
        if (previewer := as_previewer(**showing)) is None:
            return self
        slices = self.slices[:_DETAILED]
        rules = [s._definition for s in slices if isinstance(s._definition, Rule)]
        columns = [condition.column for rule in rules for condition in rule.conditions]
        samples = [found._rows for found in slices] or [sample for _, sample in self._errors]
        return replace(self, _galleries=tuple(previewer.galleries(samples, columns)))

    def groups(
        self,
        data: Dataset | Frame | ArrayLike,
        labels: ArrayLike | None = None,
        *,
        overlapping: bool = False,
    ) -> pl.DataFrame:
        """Any rows' slices, as `attributes` for `repair` or `audit`.

        Parameters
        ----------
        data : store, frame, dict of columns, or array-like of shape (n, d)
            A table for rules, or features for clusters. A store has both.
        labels : array-like of shape (n,) or str, optional
            Keeps each slice to its own class, so that the groups are exactly the slices and the
            rest of each class. Without them, a slice's rule splits the other classes too.
        overlapping : bool, default False
            Give a yes-or-no column for each slice and for the rest, for `grouping="membership"`.

        Returns
        -------
        polars.DataFrame
            Unless `overlapping`, one column, 'slice': the least accurate slice that holds the row,
            or 'rest'.
        """
        rules = [s._definition for s in self.slices if isinstance(s._definition, Rule)]
        clusters = [s._definition for s in self.slices if isinstance(s._definition, Cluster)]
        if data is None or (isinstance(data, dict) and not data):
            raise InputError("Pass the table or the features of the rows to be grouped.")
        if isinstance(data, Dataset):
            labels = find_column(data.rows, labels) if isinstance(labels, str) else labels
            data = data.features if clusters else data.rows
        elif isinstance(labels, str) and (isinstance(data, dict) or as_frame(data) is not None):
            require_choice("column", labels, columns := named_columns(data))
            labels = columns[labels]
        if clusters:
            data = unpacked(data, named=self._vector_column)[0]
        require_aligned(data=data, labels=labels)
        first = next(iter(data.values())) if isinstance(data, dict) else data
        rows = np.arange(count_rows(first, "data"))
        members: list[Mask] = (
            rule_members(rules, named_columns(data))
            if rules
            else cluster_members(clusters, as_rows(data) if clusters else None, rows)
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

    def to_frame(self) -> pl.DataFrame:
        rows = [
            (s.name, s.size, s.accuracy, *s.interval, s.rest_accuracy, s.p_value)
            for s in self.slices
        ]
        figures = dict.fromkeys(["accuracy", "low", "high", "rest_accuracy", "p_value"], float)
        return pl.DataFrame(rows, {"slice": str, "size": int, **figures}, orient="row")

    def summary(self) -> Summary:
        return self._summary(names_rows=True)

    def tables(self) -> list[Table]:
        rows: list[list[str | Cell]] = [
            [
                s.name,
                f"{s.size:,}",
                Cell(percent(s.accuracy), span(s.interval)),
                percent(s.rest_accuracy),
            ]
            for s in self.slices
        ]
        headings = ["Slice", "Rows", "Accuracy", "Rest of class"]
        if any(rates := [found.no_answer_rate for found in self.slices]):
            rows = [[*row, percent(rate)] for row, rate in zip(rows, rates, strict=True)]
            headings.append("No answer")
        return [Table(headings, rows)] if rows else []

    def _summary(self, *, names_rows: bool) -> Summary:
        count = len(self.slices)
        subject = {0: "No slice does", 1: "1 slice does"}.get(count, f"{count} slices do")
        headline = (
            f"{subject} clearly worse than the rest of {'their' if count > 1 else 'its'} class "
            f"on {self.confirmation_rows:,} confirmation rows"
        )
        if not self.candidates:
            headline = f"No candidate slice was found in {self.search_rows:,} rows"
        words = [str(gallery.words or "") for gallery in self._galleries] or [""] * _DETAILED
        answers = {}
        for number, (found, said) in enumerate(zip(self.slices, words, strict=False), start=1):
            traits = f"Set apart by {'; '.join(map(str, found.traits))}." if found.traits else ""
            wrong = f"Rows that it gets wrong: {', '.join(map(str, found.examples))}."
            sentences = f"{found.name}.", said, traits, wrong if names_rows else ""
            answers[f"Slice {number}"] = " ".join(filter(None, sentences))
        for (label, _), said in zip(self._errors, words, strict=False):
            answers[f"Errors in class {label}"] = said
        return Summary(headline, answers | {"What to do next": self._advice}, self.notes)

    @property
    def _advice(self) -> str:
        if not self.slices:
            return "Audit the attributes that you care about, or search again with more rows."
        if any(found.is_cluster for found in self.slices):
            # A repair aimed at clusters can leave the true groups worse off than it found them.
            return (
                "Look at some rows of each slice, with show= (--show-rows), and name what sets "
                "them apart. Then collect that attribute for a few rows with `label`, and repair "
                "with those answers."
            )
        return (
            "Decide whether each slice is a group that matters to you. If so, write each row's "
            "slice to a file with out= (--out), and repair with that column as the attribute."
        )

    def _findings(self) -> object:
        slices = [found.to_dict() for found in self.slices]
        for entry, gallery in zip(slices, self._galleries, strict=False):
            entry |= {"words": gallery.words.sides} if gallery.words else {}
        return _public_fields(self) | {"slices": slices}

    def _brief(self) -> str:
        return "\n  ".join([self.summary().headline, *map(str, self.slices)])

    def _markdown(self, gate: Gate | None) -> str:
        """With no row's id or words, since more people read a pull request than the data."""
        summary = replace(self, _galleries=())._summary(names_rows=False)
        return markdown_summary(summary, self.tables(), gate)

    def _metrics(self) -> Metrics:
        each = ((s.name, with_interval("accuracy", s.accuracy, s.interval)) for s in self.slices)
        return [("accuracy", self.accuracy), ("slice_count", len(self.slices)), ("slices", each)]

    def _chart(self) -> Chart:
        rest = [(found.rest_accuracy, None, None) for found in self.slices]
        own = [(found.accuracy, *found.interval) for found in self.slices]
        names = [found.name for found in self.slices]
        return Chart(names, {"Rest of class": rest, "Slice": own}, "Accuracy")

    def _page(self, previewer: RowPreviewer | None = None) -> str:
        shown = self.with_rows(show=previewer)
        return render(
            "discovery.html",
            summary=shown._summary(names_rows=bool(shown._galleries)),
            result=self,
            galleries=shown._galleries,
            disclosure=shown.disclosure,
            failing=[label for label, _ in self._errors],
        )


def _public_fields(record: Trait | Slice | DiscoveryResult) -> dict[str, Any]:
    public = {name: value for name, value in vars(record).items() if not name.startswith("_")}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in public.items()}
