"""The logs of evaluation tools, which are known by their columns. See docs/judges.md."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints
from worstgroup.inputs.arrays import as_column
from worstgroup.inputs.table import Table
from worstgroup.inputs.vectors import holds_vectors


class Log(NamedTuple):
    """One evaluation tool's log format, which is recognised by the columns `marks`.

    The item's own columns start with one of `fields`, and those that tell which item a row is of
    start with `item`. The rows of different judges differ in `judge`.
    """

    marks: tuple[str, ...]
    fields: tuple[str, ...]
    item: str
    judge: str | None = None

    def outputs(self, table: Table) -> list[str]:
        """The columns that the tool wrote. Its grades were made from the label, and so leak it."""
        others = (name for name in table.names if not name.startswith(self.fields))
        return [name for name in others if not holds_vectors(table.column(name))]

    def items(self, table: Table) -> Ints | None:
        """Each row's item, or None if no item is repeated."""
        codes = np.zeros(len(table), np.int64)
        for name in table.names:
            # promptfoo's own variables, such as the number of the repeat, start with "__".
            if f"{name}.".startswith(f"{self.item}.") and ".__" not in name:
                own = as_column(list(map(repr, table.frame[name].to_list())), name).codes
                codes = np.unique(codes * len(codes) + own, return_inverse=True)[1]
        return codes if 0 < codes.max(initial=0) < len(codes) - 1 else None

    def require_one_judge(self, table: Table, named: Collection[str]) -> None:
        is_mixed = self.judge is not None and table.frame[self.judge].n_unique() > 1
        if is_mixed and self.judge not in named:
            raise InputError(
                f"The rows of this log differ in {self.judge!r}, so they are not the answers of "
                f"one judge. Keep the rows of one, or name {self.judge!r} among the attributes."
            )


_LOGS = (
    Log(("id", "epoch", "input", "target"), ("metadata.",), "id"),  # Inspect
    Log(("testIdx", "promptIdx"), ("vars.", "testCase.metadata."), "vars", "promptIdx"),
    Log(("doc_id", "doc_hash", "filter"), ("doc.",), "doc_hash", "filter"),  # lm-eval
)


def log_of(table: Table) -> Log | None:
    return next((log for log in _LOGS if {*log.marks} <= {*table.names}), None)
