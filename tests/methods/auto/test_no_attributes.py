from dataclasses import replace

import numpy as np
import pytest
from kinds import kinds
from synthetic import no_shortcut, spurious


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_hidden_shortcut_is_repaired(n_classes):
    result = spurious(3000, n_classes).repair(method="auto")
    assert result.knowledge == "none"
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3
    assert result.seen["fitting"].attributes == result.seen["selection"].attributes == ()


def test_the_final_fit_uses_every_held_out_row():
    problem = spurious()
    rows = problem.repair(method="auto").rows["fitting"]
    np.testing.assert_array_equal(rows, np.flatnonzero(problem.rows("adapt", "val")))


def test_label_noise_does_not_undo_the_repair():
    problem = spurious(4500)
    is_swapped = (np.random.default_rng(1).random(4500) < 0.1) & problem.rows("adapt", "val")
    result = replace(problem, labels=problem.labels ^ is_swapped).repair(method="auto")
    assert result.after.worst_group_accuracy > 0.75


@pytest.mark.parametrize("swapped", [0, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_without_a_shortcut_it_does_no_harm_and_infers_no_group(seed, swapped):
    problem = no_shortcut(6000, seed=seed)
    is_swapped = (np.random.default_rng(9).random(6000) < swapped) & problem.rows("adapt", "val")
    result = replace(problem, labels=problem.labels ^ is_swapped).repair(
        method="auto", audit_attributes=None
    )
    assert result.change.accuracy.difference > -0.01
    assert result.judged_on == "classes"


def test_thin_evidence_keeps_the_original_and_says_why():
    result = no_shortcut(300).repair(method="auto")
    assert result.selection.chosen.source == "original"
    assert not result.correction.weight.any()
    assert "thin-evidence" in kinds(result.notes)


def test_the_suspected_groups_resemble_the_true_ones_and_the_advice_is_to_label():
    problem = spurious(3000)
    blind = problem.repair(method="auto", audit_attributes=None)
    assert blind.judged_on == "classes"
    assert "label the attribute" in blind.summary().answers["What to do next"]
    true = problem.repair(method="auto").before.worst_group_accuracy
    assert blind.suspected[0].before == pytest.approx(true, abs=0.1)


def test_the_accuracy_budget_holds():
    problem = spurious(3000)
    problem.features[:, :2] += np.random.default_rng(2).normal(size=(3000, 2))
    free, tight = (
        problem.repair(method="auto", max_accuracy_drop=d).selection for d in (None, 0.0)
    )
    assert free.chosen.accuracy < free.original.accuracy
    assert tight.chosen.accuracy >= tight.original.accuracy


def test_any_method_can_select_on_inferred_groups():
    result = spurious(3000).repair(selection="worst-inferred-group")
    assert "inferred" in result.selection.rule
    assert result.after.worst_group_accuracy > 0.85


def test_constant_features_leave_only_the_threshold_to_move():
    problem = no_shortcut()
    logits = problem.logits + np.array([0, 3])
    result = replace(problem, features=np.ones((len(logits), 3))).repair(
        method="auto", logits=logits
    )
    assert not result.correction.weight.any()
    assert result.after.worst_class_accuracy > result.before.worst_class_accuracy + 0.2


def test_a_column_in_huge_units_does_not_drown_the_others():
    problem = spurious(3000)
    times = 1.7e9 + np.random.default_rng(3).uniform(0, 3e7, size=(3000, 1))
    wide = replace(problem, features=np.hstack([problem.features, times]))
    usual = problem.repair(method="auto").after.worst_group_accuracy
    found = wide.repair(method="auto", logits=problem.logits).after.worst_group_accuracy
    assert found > usual - 0.05


def test_a_class_of_three_rows_does_not_switch_the_repair_off():
    problem = spurious(3000)
    labels = problem.labels.copy()
    labels[np.flatnonzero(problem.rows("adapt"))[:3]] = 2
    logits = np.column_stack([problem.logits, np.full(3000, -5)])
    result = replace(problem, labels=labels).repair(method="auto", logits=logits)
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3
