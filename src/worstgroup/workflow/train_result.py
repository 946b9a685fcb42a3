"""What a training run gives back, and the record that it leaves in its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worstgroup.core.types import Value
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


def write_record(result: TrainResult, folder: Path) -> None:
    files = sorted([RECORD, *(entry.name for entry in folder.iterdir())])
    record = json.dumps(result.to_dict() | {"files": files}, indent=2)
    (folder / RECORD).write_text(record, encoding="utf-8")


def recorded_files(folder: Path) -> frozenset[str]:
    """The files that an earlier run wrote there, which alone may be replaced."""
    try:
        return frozenset(json.loads((folder / RECORD).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return frozenset()
