"""Odd options and thinly labelled rows."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import held_out, spurious

import worstgroup as wg
from worstgroup.core.columns import Column
from worstgroup.methods import DFR, DPE, JTT, CVaRDRO, GroupDRO

PROBLEM = spurious(300)


@pytest.mark.parametrize(
    ("method", "option"),
    [(JTT, "copies"), (CVaRDRO, "alpha"), (GroupDRO, "penalty"), (DFR, "retrains")],
)
def test_none_is_refused_where_it_does_not_mean_search(method, option):
    with pytest.raises(wg.InputError, match=f"{option} must be"):
        method(**{option: None})


def test_selection_on_rows_with_no_attribute_is_called_worst_class():
    place = np.where(PROBLEM.rows("val"), np.nan, PROBLEM.place)
    result = PROBLEM.repair(attributes={"place": place})
    assert result.selection.rule == "worst class"
    assert result.seen["selection"].attributes == ()


def test_dpe_learns_when_no_row_mostly_belongs_to_a_soft_group():
    rows = held_out(PROBLEM)
    place = {"place": Column(("common", "rare"), np.zeros(len(rows), dtype=np.int32))}
    probabilities = {"place": np.tile([0.9, 0.1], (len(rows), 1))}
    groups = rows.grouping.form_soft(rows.label_column, place, probabilities)
    rows = replace(rows, attributes=place, soft_groups=groups)
    ensemble = DPE(members=2).train(rows, 0.1, np.random.default_rng(0))
    assert np.mean(ensemble.apply(rows.features, rows.logits).argmax(axis=1) == rows.labels) > 0.8
