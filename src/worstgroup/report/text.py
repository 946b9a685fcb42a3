"""Users' text must not steer a terminal, hide characters, or reverse the figures after it."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text, with such characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))
