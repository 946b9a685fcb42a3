"""Sizes past which input is refused. docs/formats.md lists them for users."""

from worstgroup.core.errors import InputError

MAX_CLASSES = 5_000
MAX_GROUPS = 20_000
MAX_FEATURES = 100_000
MAX_COLUMNS = 130_000  # room for the features, a score for each class, and the attributes


def require_at_most(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. {advice}")
