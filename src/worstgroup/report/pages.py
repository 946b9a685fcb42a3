"""The self-contained pages, in which users' text is only ever text."""

import html
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from worstgroup.core.types import FilePath
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.report import tables, units
from worstgroup.report.galleries import Gallery, disclosure
from worstgroup.report.gate import Gate
from worstgroup.report.record import RepairRecord
from worstgroup.report.repair_summary import lacks_threshold, summarise_repair
from worstgroup.report.summary import summarise_audit
from worstgroup.report.tables import group_changes
from worstgroup.report.text import printable
from worstgroup.report.units import Units
from worstgroup.storage.files import require_own_file, writing_file

_MARK = "<b>worstgroup</b> ·".encode()
_MOST_PANELS = 12
_MARK_WITHIN = 1 << 16


def audit_page(audit: AuditRecord, gate: Gate | None = None) -> str:
    audits = {"Earlier": audit.against, "New": audit} if audit.against else {"Model": audit}
    curves = {name: each.score_metrics for name, each in audits.items() if each.score_metrics}
    return render(
        "audit.html",
        summary=summarise_audit(audit),
        audit=audit,
        audits=audits,
        units=Units(audit.goal),
        gate=gate,
        groups=group_changes(audit.against, audit, audit.change),
        calibration=_calibration(curves),
    )


def _calibration(models: dict[str, tuple[ScoreMetrics, ...]]) -> list[dict[str, object]]:
    """A panel for all rows and for the commonest attribute values, with a curve for each model."""
    models = {name: each for name, each in models.items() if each and each[0].calibration}
    parts, panels = list(zip(*models.values(), strict=True)), []
    for place in sorted(sorted(range(len(parts)), key=lambda j: -parts[j][0].size)[:_MOST_PANELS]):
        curves = {name: each.calibration for name, each in zip(models, parts[place], strict=True)}
        highest = max(max(p.risk, p.observed) for curve in curves.values() for p in curve)
        top = next((top for top in (0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8) if top >= highest), 1)
        panels.append({"name": parts[place][0].name, "top": top, "curves": curves})
    return panels


def repair_page(
    record: RepairRecord, galleries: Sequence[Gallery] = (), *, shows_rows: bool = False
) -> str:
    """`galleries` are of the first suspected groups. Only if it `shows_rows` does it list any."""
    # Matplotlib is slow to import, and most repairs in a script never draw anything.
    from worstgroup.report import figures

    audits = {
        "Before": record.before,
        "Threshold shift alone": record.threshold_shift,
        "After": record.after,
    }
    curves = {
        "After: decision scores": record.after.score_metrics if record.after else (),
        "Before": record.before.score_metrics if record.before else (),
        "After: risks": record.risk_metrics,
    }
    subspace = record.details.subspace
    return render(
        "repair.html",
        summary=summarise_repair(record),
        record=record,
        galleries=galleries,
        shows_rows=shows_rows,
        lacks_threshold=lacks_threshold(record),
        units=Units(record.selection.goal),
        groups=group_changes(record.before, record.after, record.change),
        audits=audits,
        curves=curves,
        calibration=_calibration(curves),
        frontier=figures.frontier(record.selection),
        spectrum=None if subspace is None else figures.spectrum(subspace),
    )


def render(template: str, **data: object) -> str:
    """Fill in a template that extends `base.html`, which needs `summary` among the data."""
    return _environment().get_template(template).render(data)


def framed(page: str) -> str:
    """The page for a notebook: in a frame, so that neither one's styles reach the other."""
    return (
        f'<iframe title="worstgroup report" sandbox srcdoc="{html.escape(page)}" '
        'style="width: 100%; height: 680px; border: 1px solid #d5dae1; resize: vertical">'
        "</iframe>"
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("worstgroup.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "disclosure": disclosure,
        "percent": units.percent,
        "span": units.span,
        "thousands": "{:,}".format,
        "overall_figures": tables.overall_figures,
        "overall_heading": tables.overall_heading,
        "gap_cells": tables.gap_cells,
        "score_cells": tables.score_cells,
        "threshold_cells": tables.threshold_cells,
        "worst_first": tables.worst_first,
    }
    environment.globals |= {
        "METRIC_NAMES": tables.METRIC_NAMES,
        "SCORE_HEADINGS": tables.SCORE_HEADINGS,
        "THRESHOLD_HEADINGS": tables.THRESHOLD_HEADINGS,
    }
    return environment


def _spelled_out(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value


def require_page_place(path: Path, *, overwrite: bool = False) -> None:
    require_own_file(path, is_report, overwrite=overwrite)


def write_page(page: str, path: FilePath, *, overwrite: bool = False) -> None:
    require_page_place(Path(path), overwrite=overwrite)
    with writing_file(Path(path)) as file:
        file.write_bytes(page.encode())


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(_MARK_WITHIN)
