"""The ways to write each category, for runtimes that cannot compute `loose_key`."""

import re
from collections.abc import Iterator

from worstgroup.core.columns import loose_key
from worstgroup.models.encoder import EncodedColumn

_MOMENT = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?[t ]?"
    r"((?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d)(\.(?P<fraction>\d+))?)?)?"
    r"(?P<zone>[+-]\d\d:\d\d)?"
)
_ZONED_OR_DAYS = re.compile(r"(.*:\d\d(\.\d+)?[+-]\d\d:\d\d|-?\d+ days?,? .*:\d\d:[\d.]+)")


def spellings(column: EncodedColumn) -> dict[str, int]:
    """The place of each text's category: as it was seen, and in the usual cases and notations."""
    position = {category: j for j, category in enumerate(column.categories)}
    if column.is_exact:
        return {str(category): j for category, j in position.items()}
    bare = [text.strip() for text in column.spellings]
    places = {
        text: position[loose_key(text)]
        for form in (*column.spellings, *bare, *_notations(column))
        for text in (form, form.lower(), form.upper(), form.title(), form.capitalize())
        if loose_key(text) in position
    }
    for category, place in position.items():
        for text in _as_databases_print(category):
            if loose_key(text) not in position:
                places.setdefault(text, place)
    return places


def depends_on_the_database(text: str) -> bool:
    """Whether it is a time with a zone or a duration of days, which each prints in its own way."""
    return bool(_ZONED_OR_DAYS.fullmatch(text))


def _notations(column: EncodedColumn) -> Iterator[str]:
    yield from ("true", "false")
    for category in column.categories:
        yield str(category)
        if isinstance(category, float):
            yield from (f"{category:.0f}", f"{category:.2f}")


def _as_databases_print(category: str | float) -> Iterator[str]:
    """SQLite rounds a number to 15 digits. A time has seconds, and any number of their places."""
    if isinstance(category, float):
        yield f"{category:.15g}"
    elif (found := _MOMENT.fullmatch(category)) and (found["date"] or found["second"]):
        clock = ":".join((found[part] or "").zfill(2) for part in ("hour", "minute", "second"))
        starts = [f"{found['date']} ", f"{found['date']}T"] if found["date"] else [""]
        for places in (0, 3, 6, 9):
            fraction = (found["fraction"] or "").rstrip("0").ljust(places, "0")
            time = f"{clock}.{fraction}".rstrip(".") + (found["zone"] or "")
            yield from (start + time for start in starts)
