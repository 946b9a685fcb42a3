"""Who gets the positive class. That needs no label, so it is measured on every row."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from worstgroup.core.rows import Rows
from worstgroup.core.types import Ints, Value
from worstgroup.evaluation.alerts import labels_follow_decisions
from worstgroup.evaluation.audit import Audit
from worstgroup.evaluation.auditor import check_limit, references_among
from worstgroup.evaluation.gaps import Gap, gaps_of_other_rows, measure_gaps
from worstgroup.evaluation.proxies import calibrated, estimated, over_estimators, proxy_notes

FEW_LEFT_OUT = 0.02  # of the rows: with more, selection rates do not speak for all


def with_selection_rates(
    record: Audit, rows: Rows, predicted: Ints, reference: Mapping[str, Value] | None
) -> Audit:
    """The audit of the labelled ones among `rows`, with what needs no label taken from them all."""
    rows, kinds = estimated(calibrated(rows), predicted), {note.kind for note in record.notes}
    notes = (note for note in proxy_notes(rows) if note.kind not in kinds)
    record = replace(record, notes=(*record.notes, *notes))
    return over_estimators(rows, lambda rows: _with_rates(record, rows, predicted, reference))


def _with_rates(
    record: Audit, rows: Rows, predicted: Ints, reference: Mapping[str, Value] | None
) -> Audit:
    is_alert, is_labelled = predicted == rows.positive, rows.labels >= 0
    references = references_among(reference, rows)
    gaps, four_fifths = measure_gaps(rows, is_alert, None, references)
    own = {check.rate: check for check in record.limits}
    return replace(
        record,
        alert_rate=float(rows.mean(is_alert)),
        gaps=_merged(gaps, record.gaps),
        other_gaps=_merged(gaps_of_other_rows(rows, is_alert, gaps), record.other_gaps),
        four_fifths=four_fifths,
        limits=tuple(
            own[limit.rate] if limit.needs_labels else check_limit(limit, rows, predicted)
            for limit in rows.goal.limits
        ),
        has_selective_labels=bool(np.any(is_labelled))
        and labels_follow_decisions(is_labelled, is_alert, rows.counts),
    )


def _merged(of_all: tuple[Gap, ...], of_labelled: tuple[Gap, ...]) -> tuple[Gap, ...]:
    return (
        *(gap for gap in of_all if gap.metric == "selection_rate"),
        *(gap for gap in of_labelled if gap.metric != "selection_rate"),
    )
