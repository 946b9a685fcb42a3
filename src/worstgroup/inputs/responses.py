"""What each labeller said, the rule that makes one answer of it, and how far they agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from worstgroup.core.types import Value


@dataclass(frozen=True)
class Response:
    """One person's answer for a row. The `value` None is can't tell.

    `labeller` is empty where nobody was named, and `time` is in seconds since 1970. One that
    `is_final` is a correction, which overrules every labeller.
    """

    row: int
    value: Value | None
    labeller: str = ""
    time: float | None = None
    is_final: bool = False


def latest(responses: Iterable[Response]) -> dict[tuple[int, str], Response]:
    """Each labeller's last word on each row."""
    return {(each.row, each.labeller): each for each in responses if not each.is_final}


def votes(responses: Iterable[Response]) -> dict[int, Counter[Value]]:
    """How many labellers gave each value for each row. One who can't tell abstains."""
    counts: dict[int, Counter[Value]] = defaultdict(Counter)
    for each in latest(responses).values():
        counts[each.row].update([] if each.value is None else [each.value])
    return dict(counts)


def ties(responses: Sequence[Response]) -> set[int]:
    """The rows on which no value has more labellers than any other, and nobody has decided."""
    tied = {row for row, own in votes(responses).items() if own and _commonest(own) is None}
    return tied - {each.row for each in responses if each.is_final}


def decided(responses: Sequence[Response]) -> dict[int, Value | None]:
    """A correction, or else the value that most labellers gave. A tie is can't tell."""
    found = {row: _commonest(own) for row, own in votes(responses).items()}
    return found | {each.row: each.value for each in responses if each.is_final}


def _commonest(counts: Counter[Value]) -> Value | None:
    most = max(counts.values(), default=0)
    leading = [value for value, count in counts.items() if count == most]
    return leading[0] if len(leading) == 1 else None


@dataclass(frozen=True)
class Agreement:
    """How far labellers agree, on the `rows` for which several of them gave a value.

    `alpha` is Krippendorff's for nominal values: 1 is full agreement, and 0 is that of chance. It
    is None if they only ever gave one value.
    """

    rows: int
    disagreements: int
    ties: int
    alpha: float | None

    @classmethod
    def of(cls, responses: Sequence[Response]) -> "Agreement | None":
        if not (shared := [own for own in votes(responses).values() if own.total() > 1]):
            return None
        observed, expected = sum(map(_unlike_pairs, shared)), _unlike_pairs(sum(shared, Counter()))
        alpha = 1 - observed / expected if expected else None
        return cls(len(shared), sum(len(own) > 1 for own in shared), len(ties(responses)), alpha)

    def __str__(self) -> str:
        text = f"Labellers differ on {self.disagreements:,} of the {self.rows:,} rows that several"
        alpha = "" if self.alpha is None else f" (Krippendorff's alpha is {self.alpha:.2f})"
        text += f" answered{alpha}. The value that most of them gave counts."
        if self.ties:
            text += (
                f" They are tied on {self.ties:,}, and a tie counts as can't tell. Decide the "
                "ties at the top of answers.csv, or take in another labeller's answers."
            )
        return text


def _unlike_pairs(counts: Counter[Value]) -> float:
    """Ordered pairs of different values, weighted so that each value given counts once."""
    return (counts.total() ** 2 - sum(n**2 for n in counts.values())) / (counts.total() - 1)
