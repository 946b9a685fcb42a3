"""`Data`: what the user gave, with each column's role. Every job works on one."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from worstgroup.core.columns import MODEL_LABELLED, Column, Flag
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.inputs.annotations import Annotations, for_audit, for_fitting, subsample_of
from worstgroup.inputs.arrays import as_rows, missing_labels_notes
from worstgroup.inputs.attributes import (
    Bins,
    as_attributes,
    bin_notes,
    named_columns,
    require_bins_used,
)
from worstgroup.inputs.identities import identity_notes, with_identities
from worstgroup.inputs.roles import ATTRIBUTE_ROLES, Names, Roles
from worstgroup.inputs.sampling import Sampling
from worstgroup.inputs.subjects import Repeats, is_named_as_id
from worstgroup.inputs.table import Table, Typer
from worstgroup.inputs.tables.column_types import (
    Origin,
    as_feature,
    as_feature_or_name,
    as_name,
    as_number,
    with_iso_dates,
)
from worstgroup.inputs.vectors import unpacked

Draw: TypeAlias = Callable[[Splitter, Split | None], tuple[Split, list[Note]]]
"""Fills in the parts of a split that the user did not give, as `Splitter.for_repair` does."""

_MISSING_MARKS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"]
_FEW_CROSSING = 0.02


@dataclass(frozen=True)
class Data:
    """The user's table, with each column's role, the split and the notes on how it was read.

    `roles` says which columns were named, and `values` holds them with their types. Attributes and
    features get their types last, so that the test rows of a split that is drawn here have no say
    in them either. The columns in `taken` are not features.

    With several labels per row, those are `label_columns`, and `labels` only stratify the split.
    """

    table: Table
    roles: Roles
    values: Roles
    taken: frozenset[str]
    labels: Column
    is_split_implied: bool  # no argument named it
    given_split: Split | None = None
    split: Split | None = None  # with any parts that were drawn here
    sampling: Sampling = field(default_factory=Sampling)
    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    label_columns: Mapping[str, Column] = field(default_factory=dict)
    is_one_of_several: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def label_name(self) -> str | None:
        return next(iter(self.roles.names().get("labels", ())), None)

    @property
    def total(self) -> int:
        """The number of rows in the source, of which these may be a sample."""
        return len(self) if self.table.reduction is None else self.table.reduction.total

    def count(self, rows: Ints) -> int:
        """How many of the source's rows those stand for."""
        return len(rows) if self.table.counts is None else round(self.table.counts[rows].sum())

    @property
    def parts(self) -> Split:
        """The split. Without one, every row is a test row."""
        return self.split or Split(test=np.arange(len(self)))

    def with_given(self, split: Split | None) -> Self:
        """As if the user had given that split."""
        return replace(self, given_split=split, split=split)

    def for_label(self, name: str, **outputs: Any) -> Self:
        """One of several labels as a problem of its own, with the model's `outputs` for it."""
        return replace(
            self,
            roles=replace(self.roles, labels=Names([name]), label_columns=None),
            values=replace(self.values, **outputs),
            labels=self.label_columns[name],
            label_columns={},
            is_one_of_several=True,
        )

    def noting(self, *notes: Note) -> Self:
        noted = replace(self, notes=(*self.notes, *notes))
        vars(noted).update(vars(self) | vars(noted))  # no column need be read again for a note
        return noted

    def using(self, rows: Ints, counted: Ints | None = None, most_missing: float = 0.5) -> Self:
        """With the labels and weights of `rows` checked. The labelled ones are `counted`."""
        counted = rows[self.labels.known[rows]] if counted is None else counted
        notes = []
        if self.roles.labels is not None:
            # Often only some rows were judged for a label.
            most_missing = 1 if self.is_one_of_several else most_missing
            notes = missing_labels_notes(self.labels, rows, most_missing, self.table.counts)
        sampling = Sampling.read(self.values.sample_weight, self.values.subjects, counted)
        labels = sampling.without_weightless(self.labels)
        return replace(self, labels=labels, sampling=sampling).noting(
            *notes, *sampling.notes(counted, self.table.counts)
        )

    def with_split(self, draw: Draw, rng: np.random.Generator, scores: Floats | None) -> Self:
        """With every part filled in, and each subject's rows on one side of whatever is drawn."""
        if self.is_one_of_several:  # they share one split, which was drawn for all
            data = replace(self.using(self.parts.used), sampling=self.sampling)
            return replace(
                data, split=Split(*(rows[data.labels.known[rows]] for rows in self.parts))
            )
        given = self.given_split
        data = self.using(used := np.arange(len(self)) if given is None else given.used)
        repeats, stated = data.repeats(data.labels.codes, scores), data.sampling.subjects
        sides = [used] if given is None else [given.outside_test, given.test]
        subjects = repeats.subjects(*sides, stated=stated)
        split, notes = draw(Splitter(data.labels.codes, rng, subjects), given)
        return replace(
            data.noting(*notes, *(subject_notes(repeats, subjects) if stated is None else ())),
            split=split,
            sampling=replace(data.sampling, subjects=subjects),
            warnings=() if given is None else _crossing_warnings(repeats, given, stated),
        )

    def repeats(self, outcomes: Ints, scores: Floats | None) -> Repeats:
        """The rows that are copies of each other, or share an id."""
        content = np.zeros((len(self), 1)) if self.content is None else self.content
        return Repeats.find(content, scores, outcomes, self.values.ids)

    @property
    def reads_attributes(self) -> bool:
        """Columns that the user listed are read, whatever they hold."""
        return self.roles.reads_attributes or isinstance(self.roles.columns, Names)

    @property
    def answers(self) -> Annotations | None:
        """The result of `label`, if the audit goes by one."""
        return next(iter(self.roles.answers([self.roles.audit_role])), None)

    @cached_property
    def unbinned_attributes(self) -> dict[str, Any]:
        """Those that fitting may see, as given, less identities that only test rows have."""
        given, rows = self._for_fitting, outside_test(self.split, len(self))
        flags = {n: c for n, c in given.items() if isinstance(c, Flag) and rows is not None}
        unseen = [name for name, flag in flags.items() if flag.codes[rows].max() < 1]
        return {name: given[name] for name in given if name not in unseen} if unseen else given

    @cached_property
    def attributes(self) -> dict[str, Column]:
        """Those that fitting may see. Their bins never depend on a test row."""
        rows = self._for_bins if self.given_split or not self.split else self.split.held_out
        return self._columns("attributes", self.unbinned_attributes, rows)

    @cached_property
    def audit_attributes(self) -> dict[str, Column]:
        """Those that the figures are given by, in the same bins for every job."""
        if self._audited is self.unbinned_attributes and (self.given_split or not self.bins):
            return self.attributes
        return self._columns(self.roles.audit_role, self._audited, self._for_bins)

    def attribute_notes(self, attributes: Mapping[str, Column]) -> list[Note]:
        """How those were read."""
        grouping = self.roles.grouping or "crossed"
        return [*bin_notes(attributes, self.bins), *identity_notes(attributes, grouping)]

    def with_sample(self, rows: Rows, judged: Ints) -> tuple[Rows, list[Note]]:
        """An audit's rows, with how those that have attributes or true values were drawn."""
        sample, notes = None, list[Note]()
        if self.answers is not None:
            sample, notes = subsample_of(self.answers, rows.label_column, judged)
        if rows.proxy is None:
            return replace(rows, subsample=sample), notes
        strata = np.zeros(len(rows), int) if sample is None else sample.strata
        notes = [note for note in notes if note.kind not in ("subsample", "no-audit-answers")]
        return rows.with_proxy(rows.proxy.sampled(rows.label_column, strata, judged)), notes

    @cached_property
    def bins(self) -> Bins:
        bins = self.by_attribute(self.roles.bins)
        require_bins_used(bins, [*self.unbinned_attributes, *self._audited])
        return bins or {}

    def by_attribute(self, option: Any) -> Any:
        """An option such as `bins`, with each attribute spelled as its column is."""
        if not isinstance(option, Mapping):
            return option
        return {self.spelled(name): value for name, value in option.items()}

    def spelled(self, attribute: Any) -> Any:
        named = self.roles.names(by_value=False)
        own = self.table.find(attribute) if self.table.has(str(attribute)) else None
        is_named = any(own in named.get(role, ()) for role in ATTRIBUTE_ROLES)
        return own if is_named else attribute

    @cached_property
    def free_columns(self) -> list[str]:
        """The columns that were listed to be read, or else those that have no role."""
        if isinstance(self.roles.columns, Names):
            return list(self.roles.columns)
        return [name for name in self.table.names if name not in self.taken]

    @property
    def unnamed_columns(self) -> list[str]:
        """The free columns, with any that were passed by value and that a model may still read."""
        given, named = self.roles.names(), self.roles.names(by_value=False)
        by_value = (given[role] for role in given.keys() - {"labels", *named})
        kept = set(self.free_columns).union(*by_value)
        return [name for name in self.table.names if name in kept]

    def select(self, names: Iterable[str], typer: Typer) -> Any:
        """A frame of those columns, on whose types no test row has a say."""
        return self.table.select(list(names), typer, outside_test(self.split, len(self)))

    @cached_property
    def matrix(self) -> tuple[Any, str | None]:
        """A store's features or a column of vectors, with that column's name. Or else None."""
        vectors = self.table.features if self.roles.vectors is None else self.roles.vectors
        if isinstance(vectors, Names):
            if len(vectors) > 1:
                raise InputError(
                    f"The columns {listing(vectors)} all hold vectors, and only one can be the "
                    "features. Drop or ignore the others, or name them as the model's scores."
                )
            vectors = self.table.column(vectors[0])
        matrix, name = unpacked(vectors)
        return None if matrix is None else as_rows(matrix), name

    @cached_property
    def features(self) -> Any:
        """The matrix, or else the free columns. With neither, a matrix with no columns."""
        if self.table.features is not None and (self.roles.columns or self.roles.ignore):
            raise InputError(
                "A store has its own features, so columns= (--features) and ignore= (--ignore) "
                "have no effect."
            )
        if self.matrix[0] is not None:
            return self.matrix[0]
        if not self.free_columns:
            return np.zeros((len(self), 0), np.float32)
        return self.select(self.free_columns, as_feature)

    @cached_property
    def searched(self) -> Any:
        """The columns in which to look for groups. Dates are in order, and 3.1 is not 3.10."""
        if self.roles.columns is not None and not isinstance(self.roles.columns, Names):
            return {
                n: c for n, c in named_columns(self.roles.columns).items() if n not in self.taken
            }
        vectors = self.roles.vectors if isinstance(self.roles.vectors, Names) else ()
        names = [name for name in self.free_columns if name not in vectors]
        return self.select(names, _as_searched) if names else None

    @cached_property
    def content(self) -> Any:
        """What tells the rows apart, or None. Attributes alone cannot, though they help."""
        is_ambiguous = isinstance(self.roles.vectors, Names) and len(self.roles.vectors) > 1
        if not is_ambiguous and self.matrix[0] is not None:
            return self.matrix[0]
        if self.roles.columns is not None and not isinstance(self.roles.columns, Names):
            return Table.open(self.roles.columns).whole
        names = {*self.free_columns, *filter(is_named_as_id, self.table.names)}
        for role in ("attributes", "a proxy") if names else ():
            names.update(self.roles.names().get(role, ()))
        kept = [name for name in self.table.names if name in names]
        return self.table.select(kept, _as_plain_numbers) if kept else None

    @cached_property
    def _for_fitting(self) -> dict[str, Any]:
        return self._of_role("attributes", for_fitting)

    @cached_property
    def _audited(self) -> dict[str, Any]:
        if self.roles.audit_role == "attributes" and self.answers is None:
            return self._for_fitting
        return self._of_role(self.roles.audit_role, for_audit)

    @property
    def _for_bins(self) -> Ints | None:
        return self.given_split and self.given_split.for_bins

    def _columns(self, role: str, given: dict[str, Any], rows: Ints | None) -> dict[str, Column]:
        columns = as_attributes(given, self.bins, rows)
        if proxy := self.roles.proxies.get(role):
            name = proxy.name + MODEL_LABELLED * (proxy.name + MODEL_LABELLED in columns)
            columns[name] = proxy.column(self.table, columns.get(name), rows)
        return columns

    def _of_role(self, role: str, of_answers: Callable[[Annotations], Any]) -> dict[str, Any]:
        """A proxy is here as its true values, if it has any."""
        columns = self._attributes(getattr(self.roles, role), of_answers)
        columns = with_identities(columns, is_membership=self.roles.grouping == "membership")
        if proxy := self.roles.proxies.get(role):
            if proxy.name in columns:
                raise InputError(
                    f"{proxy.name} is both a proxy and an attribute. If that column has its true "
                    "values, pass it as known= (--proxy-known) alone."
                )
            known = Names([proxy.known]) if isinstance(proxy.known, str) else proxy.known
            for name, values in (found := self._attributes(known, of_answers)).items():
                columns[proxy.name + MODEL_LABELLED * name.endswith(MODEL_LABELLED)] = values
            if len(found) > 1:
                raise InputError(f"The true values of {proxy.name} must be one column.")
        return columns

    def _attributes(self, given: Any, of_answers: Callable[[Annotations], Any]) -> dict[str, Any]:
        if not isinstance(given, Names):
            return named_columns(of_answers(given) if isinstance(given, Annotations) else given)
        bins = self.by_attribute(self.roles.bins)

        def as_attribute(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
            typer = as_number if isinstance(bins, Mapping) and column.name in bins else as_name
            # One that is known in the test rows alone cannot reach a model.
            return typer(column, origin, deciding | (column.filter(deciding).count() == 0))

        columns = named_columns(self.select(given, as_attribute))
        for name, column in columns.items():
            warn_of_missing_marks(column, f"value of {name}", "group")
        return columns


def outside_test(split: Split | None, size: int) -> Mask | None:
    """The rows that may decide a column's type. None stands for all."""
    if split is None or len(split.test) == size:
        return None
    return np.asarray(np.bincount(split.test, minlength=size) == 0)


def warn_of_missing_marks(column: Any, what: str, kind: str) -> None:
    is_text = isinstance(column, pl.Series) and column.dtype == pl.String
    if is_text and len(marks := column.filter(column.is_in(_MISSING_MARKS))):
        text = (
            f"The {what} {marks[0]!r} is read as a {kind}. If it marks a missing value, leave the "
            "cell empty."
        )
        warn(Note("missing-mark", text))


def subject_notes(repeats: Repeats, subjects: Ints | None) -> Iterable[Note]:
    if subjects is not None:
        sizes = np.bincount(subjects)
        yield Note(
            "copies",
            f"{sizes[sizes > 1].sum():,} rows are copies of others or share an id with them. Such "
            "rows stay together in the splits made here, and count as one in the intervals.",
        )
    if repeats.has_too_few_ids():
        yield Note(
            "few-ids",
            "Rows share ids, but there are too few ids to split by, so rows count as independent. "
            "The result may not hold for a new id.",
        )


def _crossing_warnings(repeats: Repeats, split: Split, stated: Ints | None) -> tuple[Note, ...]:
    subjects = repeats.subjects(split.used, stated=stated)
    if subjects is None or not len(split.test):
        return ()
    crossing = np.isin(subjects[split.test], subjects[split.outside_test])
    if crossing.mean() < _FEW_CROSSING:
        return ()
    text = (
        f"{crossing.sum():,} of the {len(crossing):,} test rows repeat a row outside the test, or "
        "share an id or a subject with one, so the figures may overstate the repair's gain. Keep "
        "such rows on one side of the split."
    )
    return (Note("split-parts-subjects", text),)


def _as_searched(column: pl.Series, origin: Origin, deciding: pl.Series) -> pl.Series:
    return with_iso_dates(as_feature_or_name(column, origin, deciding), deciding)


def _as_plain_numbers(column: pl.Series, origin: Origin, _: pl.Series) -> pl.Series:
    """Enough to compare rows by, and never an error: the column may not be used at all."""
    column = origin.tidied(column)
    for dtype in (pl.Int64, pl.Float64):
        with suppress(pl.exceptions.InvalidOperationError):
            return column.cast(dtype)
    return column
