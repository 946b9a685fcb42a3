"""Signs in the base model's errors that a head-level repair cannot help."""

import numpy as np

from worstgroup.data.classes import class_order_warning
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.methods.held_out import HeldOut

_FEW_ERRORS = 15
_SUSPICIOUS_RATIO = 0.1


def base_model_warnings(rows: HeldOut, test: AuditRecord | None) -> list[str]:
    """Only words come of this, so it may look at the test result."""
    is_wrong = rows.base_margins <= 0
    n_adapt, n_errors = int(rows.is_adapt.sum()), int(is_wrong[rows.is_adapt].sum())
    elsewhere = max(float(is_wrong[~rows.is_adapt].mean()), 1 - test.accuracy if test else 0.0)
    found = []
    if n_errors == 0 or n_errors + 1 < _SUSPICIOUS_RATIO * elsewhere * n_adapt:
        found.append(
            f"The base model errs on {n_errors} of the {n_adapt:,} adaptation rows, against "
            f"{elsewhere:.1%} of other rows, so it may have been trained on them. Mark the rows "
            "that it saw as 'train', and repair on rows that it has not seen."
        )
    elif (total := np.count_nonzero(is_wrong)) < _FEW_ERRORS:
        found.append(
            f"The base model errs on only {total} held-out rows, too few to learn a repair from. "
            "Add rows, above all of the kinds that it gets wrong."
        )
    if swap := class_order_warning(rows.label_column, rows.logits.argmax(axis=1)):
        found.append(swap)
    return found
