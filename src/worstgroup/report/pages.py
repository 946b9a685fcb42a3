"""The self-contained pages: what each shows, handed to its template."""

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.report.gate import Gate
from worstgroup.report.record import RepairRecord
from worstgroup.report.render import render
from worstgroup.report.summary import summarise_audit, summarise_repair
from worstgroup.report.tables import group_changes, overall_figures


def audit_page(audit: AuditRecord, gate: Gate | None = None) -> str:
    return render(
        "audit.html",
        summary=summarise_audit(audit),
        audit=audit,
        gate=gate,
        overall={"Model": overall_figures(audit)},
    )


def repair_page(record: RepairRecord) -> str:
    # Matplotlib is slow to import, and most repairs in a script never draw anything.
    from worstgroup.report import figures

    audits = {
        "Before": record.before,
        "Threshold shift alone": record.threshold_shift,
        "After": record.after,
    }
    subspace = record.details.subspace
    return render(
        "repair.html",
        summary=summarise_repair(record),
        record=record,
        groups=group_changes(record),
        overall={name: overall_figures(audit) for name, audit in audits.items() if audit},
        frontier=figures.frontier(record.selection),
        spectrum=None if subspace is None else figures.spectrum(subspace),
    )
