"""What a training run gives back, and the record that it leaves in its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.data.io.files import (
    is_as_listed,
    listed_files,
    read_receipt,
    require_own_folder,
    surviving,
)
from worstgroup.report.summary import summarise_audit
from worstgroup.workflow.audit import AuditResult

RECORD = "training.json"
FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class TrainResult:
    """`model` is the trained torch module, on the CPU; its output i is for `classes[i]`.

    `test` is the audit of the test rows, if there are any. `stages` gives the epochs of each fit,
    the last of which is named 'model'.
    """

    model: Any
    classes: tuple[Value, ...]
    test: AuditResult | None
    plan: dict[str, Any]
    stages: dict[str, dict[str, Any]]
    notes: tuple[str, ...]
    is_main_process: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return {
            "format_version": FORMAT_VERSION,
            **self.plan,
            "classes": list(self.classes),
            "stages": self.stages,
            "test": self.test and self.test.to_dict(),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        headline = summarise_audit(self.test).headline if self.test else "No test rows."
        return f"<TrainResult of {self.plan['method']}: {headline}>"


def require_place(
    out: Path, plan: dict[str, Any] | None = None, *, overwrite: bool = False
) -> None:
    """A finished model gives way only to the run that made it, once that `plan` is known."""
    record = surviving(out) / RECORD
    require_own_folder(
        record.parent, listed_files(record), lambda _: is_as_listed(record), overwrite=overwrite
    )
    if overwrite or plan is None or not (earlier := read_receipt(record)):
        return
    old, new = _deciding_weights(earlier), _deciding_weights(json.loads(json.dumps(plan)))
    if changed := [name for name, value in new.items() if old.get(name, value) != value]:
        raise InputError(
            f"{out} holds a finished model whose run differs in {', '.join(changed)}. Name a new "
            "folder, or insist with --overwrite (overwrite=True in Python)."
        )


def _deciding_weights(plan: dict[str, Any]) -> dict[str, Any]:
    """Without what only the audit sees. `data` stands for the other rows."""
    seen = plan.get("attributes_seen", {}) | {"audit": None}
    return plan | {"attributes_seen": seen, "rows": None}
