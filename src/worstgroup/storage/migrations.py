"""Upgrades of the JSON that earlier releases wrote, so that live records need no old names.

To change a stored record, raise its artifact's version and add a step to `_STEPS`. A step changes
plain data in place. It imports no record, since records go on changing after it is written.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

_AUDITS = ("before", "after", "threshold_shift")
_NO_KNOWN_GROUP = "No judged row has a known group, so the groups are the classes."
_THRESHOLD_NOTE = re.compile(
    r"Scores were read as (?P<kind>[a-z ]+), .*; (?P<unit>a probability of )?(?P<value>\S+) or "
    r"more is (?P<positive>.*)\."
)


def upgrade(name: str, document: Document, version: int) -> None:
    """Brings the contents of the file `name` from `version` up to date."""
    for step in _STEPS.get(name, ())[version - 1 :]:
        step(document)


def _run_from_1(run: Document) -> None:
    for audit in _audits(run):
        audit["has_known_groups"] = _NO_KNOWN_GROUP not in audit["notes"]


def _run_from_2(run: Document) -> None:
    base, result = run["base"], run["result"]
    # The user's threshold stood in a note alone.
    for found in filter(None, map(_THRESHOLD_NOTE.fullmatch, result["notes"])):
        base["threshold"] = {
            "value": float(found["value"]),
            "positive": int(found["positive"] != repr(base["classes"][0])),
            "is_probability": bool(found["unit"]) or found["kind"] == "probabilities",
        }


def _audits(run: Document) -> Iterator[Document]:
    return filter(None, map(run["result"].get, _AUDITS))


# For each file, the steps from version 1, from version 2, and so on.
_STEPS: dict[str, tuple[Callable[[Document], None], ...]] = {
    "run.json": (_run_from_1, _run_from_2),
}
