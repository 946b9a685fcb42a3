"""The role of each column: the arguments of a job that have one entry per row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, NamedTuple, Self

from worstgroup.core.errors import InputError
from worstgroup.core.types import FilePath
from worstgroup.inputs.annotations import Annotations
from worstgroup.inputs.arrays import are_texts, as_frame, column_names
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.proxy import Proxy, take_proxy
from worstgroup.inputs.table import Table, Typer, is_source
from worstgroup.inputs.tables.column_types import as_name, as_number, as_score, as_written

ATTRIBUTE_ROLES = ("attributes", "audit_attributes")


class Names(tuple[str, ...]):
    """A role that was given as the names of its columns, spelled as the table spells them."""


class Role(NamedTuple):
    """How a role is read. A `typer` gives a file's text its type; without one, `Data` chooses."""

    typer: Typer | None = None
    is_several: bool = False


@dataclass(frozen=True)
class Roles:
    """A job's per-row arguments. Each is a column's name, a list of names, or the values.

    A new one is a line here. `read` then finds its column, checks its length, gives it its type
    and keeps it out of the features, for every job that has an argument of that name.
    """

    labels: Annotated[Any, Role(as_name)] = None
    label_columns: Annotated[Any, Role(as_name, is_several=True)] = None  # `read` moves them here
    split: Annotated[Any, Role(as_name)] = None
    ids: Annotated[Any, Role(as_written)] = None
    subjects: Annotated[Any, Role(as_written)] = None
    period: Annotated[Any, Role(as_name)] = None
    drawn: Annotated[Any, Role(as_number)] = None  # the probability that a label was asked for
    sample_weight: Annotated[Any, Role(as_number)] = None
    scores: Annotated[Any, Role(as_score, is_several=True)] = None
    predictions: Annotated[Any, Role(is_several=True)] = None
    against: Annotated[Any, Role(is_several=True)] = None
    attributes: Annotated[Any, Role(is_several=True)] = None
    audit_attributes: Annotated[Any, Role(is_several=True)] = None
    vectors: Annotated[Any, Role()] = None  # features that do not come first
    extra_features: Annotated[Any, Role()] = None
    columns: Annotated[Any, Role(is_several=True)] = None  # those to read or search
    ignore: Sequence[str] | str | None = None
    join: FilePath | None = None
    bins: Bins | None = None
    grouping: str | None = None
    reads_attributes: bool = False
    proxies: Mapping[str, Proxy] = field(default_factory=dict)  # by the role that each was among

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **renamed: Any) -> Self:
        """From a job's arguments. A role that has another name there is given as `renamed`."""
        own = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}
        return cls(**own | renamed)

    def with_positional(self, given: Sequence[Any], *names: str) -> tuple[Any, Self]:
        """For a job whose table, if it has one, comes before the roles in `names`."""
        has_source = bool(given) and is_source(given[0], (*given, self.labels)[1])
        has_source = has_source and not self._are_labels(*given)
        source, values = (given[0], given[1:]) if has_source else (None, given)
        if len(values) > len(names):
            raise TypeError(f"After {names[-1]}, pass each argument by its name.")
        for name in names[: len(values)]:
            if getattr(self, name) is not None:
                raise TypeError(f"{name} was given twice.")
        return source, replace(self, **dict(zip(names, values, strict=False)))

    def _are_labels(self, first: Any, *rest: Any) -> bool:
        """A frame is several labels if none of it is named, and the model's output is as wide."""
        output = next(
            (x for x in (*rest[:1], self.scores, self.predictions) if x is not None), None
        )
        is_alike = as_frame(first) is not None and getattr(output, "shape", ()) == first.shape
        return (
            is_alike
            and self.labels is None
            and not any(map(Table.open(first).has, self.mentioned()))
        )

    def with_proxies(self) -> Self:
        """For a job that takes them: with each `Proxy` set apart from the other attributes."""
        parts = {role: take_proxy(getattr(self, role)) for role in ATTRIBUTE_ROLES}
        proxies = {role: proxy for role, (_, proxy) in parts.items() if proxy}
        return replace(self, **{role: rest for role, (rest, _) in parts.items()}, proxies=proxies)

    @property
    def audit_role(self) -> str:
        """The role whose attributes the figures are given by."""
        is_own = self.audit_attributes is not None or "audit_attributes" in self.proxies
        return "audit_attributes" if is_own else "attributes"

    def given(self) -> Iterator[tuple[str, Any, Role]]:
        """Each role that has a value or names columns. The answers of `label` do neither."""
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None and not isinstance(value, Annotations):
                for role in getattr(each.type, "__metadata__", ()):
                    yield each.name, value, role

    def answers(self, roles: Sequence[str] = ATTRIBUTE_ROLES) -> list[Annotations]:
        """The results of `label` that stand in the place of attributes, or of true values."""
        given = (self.proxies[r].known if r in self.proxies else getattr(self, r) for r in roles)
        return [each for each in given if isinstance(each, Annotations)]

    def mentioned(self) -> Iterator[str]:
        """Whatever may be a column's name, before the table is open."""
        for _, value, _ in self.given():
            texts = [value, *value.split(",")] if isinstance(value, str) else value
            yield from texts if are_texts(texts) else ()
        for proxy in self.proxies.values():
            yield from proxy.names(by_value=False)

    def found_in(self, table: Table) -> Self:
        """With `Names` for each role that names columns."""
        found: dict[str, Any] = {}
        for name, value, role in self.given() if table.names else ():
            is_listed = role.is_several and are_texts(value) and len(value) <= len(table.names)
            if is_listed and len(value) == len(table):  # they may be each row's value
                is_listed = all(map(table.has, value))
            if is_listed or isinstance(value, str):
                listed = value if is_listed else [value]
                found[name] = (
                    Names(
                        dict.fromkeys(
                            table.find_all(listed) if role.is_several else map(table.find, listed)
                        )
                    )
                    or None
                )
        ignore = [self.ignore] if isinstance(self.ignore, str) else self.ignore or ()
        if ignore and found.get("columns"):
            raise InputError(
                "ignore= (--ignore) has no effect together with a list of the columns to read. "
                "Leave out one."
            )
        found["proxies"] = {role: proxy.found_in(table) for role, proxy in self.proxies.items()}
        return replace(self, **found, ignore=Names(table.find_all(ignore)))

    def names(self, *, by_value: bool = True) -> dict[str, tuple[str, ...]]:
        """The columns of each role. One that is passed by value, as frame['y'], has a name too."""
        found = {}
        for role, value, _ in self.given():
            if by_value or isinstance(value, Names):
                own = value if isinstance(value, Names | Mapping) else column_names(value)
                names = own or [getattr(value, "name", None)]
                found[role] = tuple(name for name in names if isinstance(name, str))
        if held := [n for proxy in self.proxies.values() for n in proxy.names(by_value=by_value)]:
            found["a proxy"] = tuple(held)
        return found
