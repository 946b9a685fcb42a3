"""List the ways to write each category, for runtimes that cannot compute `loose_key`."""

import re
from collections.abc import Iterator

from worstgroup.inputs.arrays import loose_key
from worstgroup.models.encoder import EncodedColumn

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)(?:t(\d\d:\d\d)(:\d\d)?)?")


def spellings(column: EncodedColumn) -> dict[str, int]:
    """The place of each text's category: as it was seen, and in the usual cases and notations."""
    position = {category: j for j, category in enumerate(column.categories)}
    bare = [text.strip() for text in column.spellings]
    places = {
        text: position[loose_key(text)]
        for form in (*column.spellings, *bare, *_notations(column))
        for text in (form, form.lower(), form.upper(), form.title(), form.capitalize())
        if loose_key(text) in position
    }
    for category, place in position.items():
        if (text := _as_databases_print(category)) and loose_key(text) not in position:
            places.setdefault(text, place)
    return places


def _notations(column: EncodedColumn) -> Iterator[str]:
    yield from ("true", "false")
    for category in column.categories:
        yield str(category)
        if isinstance(category, float):
            yield from (f"{category:.0f}", f"{category:.2f}")


def _as_databases_print(category: str | float) -> str | None:
    """SQLite rounds a number to 15 digits, and a timestamp has a space and all of its time."""
    if isinstance(category, float):
        return f"{category:.15g}"
    moment = _MOMENT.fullmatch(category)
    return f"{moment[1]} {moment[2] or '00:00'}{moment[3] or ':00'}" if moment else None
