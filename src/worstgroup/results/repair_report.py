"""A repair's tables and its page."""

from collections.abc import Sequence
from dataclasses import astuple

from worstgroup.evaluation.moves import Move
from worstgroup.report.pages import render
from worstgroup.report.preview.galleries import Gallery, disclosure
from worstgroup.report.summary import predicted
from worstgroup.report.tables import Table, aucs_table, changes_table, overall_table, three_decimals
from worstgroup.results.provenance import facts
from worstgroup.results.repair_advice import lacks_threshold
from worstgroup.results.repair_record import RepairRecord
from worstgroup.results.repair_review import review_table
from worstgroup.results.repair_summary import summarise_repair


def repair_tables(record: RepairRecord) -> dict[str, Table]:
    """Those that the command prints, each under the name of its section of the page."""
    tables = {}
    if record.before and record.threshold_shift and record.after and record.change:
        shift = {"Threshold shift alone": record.threshold_shift}
        audits = {"Before": record.before, **shift, "After": record.after}
        heading = "Group (test rows)"
        if record.review:
            tables["review"] = review_table(record.review, record.after)
            heading = "Group (without reviewers)"
        tables["groups"] = changes_table(audits, record.change, heading)
        tables["overall"] = overall_table(audits)
        if record.before.aucs:
            tables["aucs"] = aucs_table({"Before": record.before, "After": record.after})
    if record.moves:
        tables["moves"] = _moves_table(record.moves)
    if record.details.thresholds:
        rows = [
            [
                each.group,
                f"{each.labelled:,}",
                "none" if each.threshold is None else three_decimals(each.threshold),
                f"{each.accepted:,}",
                f"{each.spread:,}",
            ]
            for each in record.details.thresholds
        ]
        headings = "Group (held-out rows)", "Labelled", "Threshold", "Accepted", "Imputed"
        tables["thresholds"] = Table(headings, rows)
    return tables


def _moves_table(moves: Sequence[Move]) -> Table:
    is_one = len({each.decision for each in moves}) == 1
    what = f"class {moves[0].decision}" if is_one else "the class"
    rows = [
        [
            each.group if is_one else f"{each.group}: class {each.decision}",
            *map("{:,}".format, astuple(each)[2:]),
        ]
        for each in moves
        if is_one or each.gained or each.lost
    ]
    return Table(
        ["Group", "Rows", f"Gained {what}", "Gained rightly", f"Lost {what}", "Lost rightly"], rows
    )


def repair_page(
    record: RepairRecord, galleries: Sequence[Gallery] = (), *, shows_rows: bool = False
) -> str:
    """The page, with `galleries` of the first suspected groups. Only `shows_rows` lists any row."""
    return render(
        "repair.html",
        summary=summarise_repair(record),
        sections=repair_tables(record),
        record=record,
        predicted=predicted(record.provenance.label if record.provenance else None, record.before),
        provenance=facts(record.provenance),
        galleries=galleries,
        disclosure=disclosure(galleries),
        shows_rows=shows_rows,
        lacks_threshold=lacks_threshold(record),
    )
