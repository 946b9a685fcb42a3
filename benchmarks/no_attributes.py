"""`auto` with no attributes: the six tasks, harm and noise, an ablation, and selection regret."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from cases import SIX, arguments, figures, print_figures, print_header, print_row, six_tasks
from development import development_set, no_shortcut, with_label_noise
from worstgroup.methods.group_inference.guesses import cells, weak_probe_errors

from worstgroup.methods import MARLA
from worstgroup.methods.auto import no_attributes as auto
from worstgroup.methods.contract import Scorer, SelectionRule
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.group_inference import evidence
from worstgroup.methods.published.xrm import twin_errors


def six(data):
    cases = six_tasks(data)
    print_header("no attributes", *SIX, "mean", "slowest task, s")
    for name, prepared in [("", cases), (", 10% label noise", map(with_label_noise, cases))]:
        results, seconds = zip(*(case.repair() for case in prepared), strict=True)
        if not name:
            print_figures("base model", [figures(result.before) for result in results], "")
        print_figures(f"auto{name}", [figures(r.after) for r in results], f"{max(seconds):.1f}")


def harm(data):
    print_header("no shortcut", "accuracy before", "after", "chosen")
    for case in no_shortcut(data):
        result = case.repair()[0]
        accuracies = (f"{100 * audit.accuracy:.1f}" for audit in (result.before, result.after))
        print_row(case.name, *accuracies, result.selection.chosen.source)


def print_families(name, families, score):
    print_figures(name, [np.mean([score(c) for c in cases], axis=0) for cases in families.values()])


def ablation(data):
    families = development_set(data)
    with_xrm = (*auto.GUESSES, lambda space: twin_errors(space, np.random.default_rng(0)))
    print_header("development set", *families, "mean")
    print_families("base model", families, lambda case: figures(case.repair("threshold")[0].before))
    for name, change in {
        "auto": nullcontext(),
        "no hidden attributes": patch.object(evidence, "hidden_attributes", lambda _: []),
        "no coarse guesses": patch.object(auto, "GUESSES", ()),
        "no equal-weight hedge": patch.object(auto, "HEDGE_WEIGHT", 0),
        "no class heads or MARLA in the average": patch.object(auto, "CLASS_WEIGHT", 0),
        "XRM's groups as a fourth guess": patch.object(auto, "GUESSES", with_xrm),
    }.items():
        with change:
            print_families(name, families, lambda case: figures(case.repair()[0].after))
    for name, change in {
        "auto, 10% label noise": nullcontext(),
        "the same, no equal-weight hedge": patch.object(auto, "HEDGE_WEIGHT", 0),
        "the same, noise not modelled": patch.object(
            evidence, "chance_label_is_right", lambda *_: None
        ),
    }.items():
        with change:
            print_families(name, families, lambda c: figures(with_label_noise(c).repair()[0].after))


def regret(data):
    """Each rule selects among the same MARLA candidates. Regret is against the true groups."""
    families, method = development_set(data), MARLA(intercept=True)

    def worst(case, rule):
        visible = case.attributes if rule == "worst-group" else None
        return figures(case.repair(method, visible, selection=rule)[0].after)[0]

    def by_family(score):
        return np.array([np.mean([score(case) for case in cases]) for cases in families.values()])

    oracle = by_family(lambda case: worst(case, "worst-group"))
    print_header("regret, points", *families, "mean")
    for name, score in {
        "worst-class": lambda case: worst(case, "worst-class"),
        "worst cell of a weak probe's errors": lambda case: worst(case, WorstProbeCell()),
        "worst-inferred-group": lambda case: worst(case, "worst-inferred-group"),
    }.items():
        lost = oracle - by_family(score)
        print_row(name, *(f"{points:.1f}" for points in [*lost, lost.mean()]))


class WorstProbeCell(SelectionRule):
    def scorer(self, rows):
        return Scorer("worst probe cell", cells(rows, weak_probe_errors(HeadSpace.of(rows))))


PARTS = {part.__name__: part for part in (six, harm, ablation, regret)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
