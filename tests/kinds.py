"""Match notes and warnings by their kind, which outlasts any rewording."""

import warnings
from contextlib import contextmanager


def kinds(notes):
    return [note.kind for note in notes]


def note(notes, kind):
    (found,) = (each for each in notes if each.kind == kind)
    return found


@contextmanager
def warns(kind):
    """Yields a list that holds the messages of that kind once the block has ended."""
    messages = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield messages
    messages += [str(w.message) for w in caught if getattr(w.message, "kind", None) == kind]
    assert messages, f"No warning of the kind {kind!r} among {[w.message for w in caught]}"
