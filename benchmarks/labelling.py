"""What the rows that `label` chooses are worth: to a repair, and to an audit.

With --held-out, the audit is of held-out rows, for developing without the test rows.
"""

import sys
from dataclasses import replace

import numpy as np
from cases import WIDE, arguments, print_header, print_row, stored_case

import worstgroup as wg

SEEDS, DRAWS = range(3), range(20)
FIVE = ["wb-natural", "celeba", "pacs", "gusto", "employment"]
IS_DEVELOPING = "--held-out" in sys.argv and not sys.argv.remove("--held-out")


def labelled(case, purpose, budget, seed):
    truth = case.attributes.to_series()
    return wg.label(
        case.features, case.labels, logits=case.logits, score_kind="logits", split=case.split,
        ask=truth.gather, attribute=truth.name, budget=budget, purpose=purpose, random_state=seed,
    )  # fmt: skip


def repair(data):
    ways = {
        "No labels": lambda case, seed: None,
        "40, evenly by class": lambda case, seed: case.few_attributes(40, seed),
        "40, chosen": lambda case, seed: labelled(case, "repair", 40, seed),
        "All labels": lambda case, seed: case.attributes,
    }
    print_header("Task", *ways)
    found = {}
    for task in WIDE:
        case = stored_case(data, task)
        runs = [
            [case.repair("auto", way(case, s), random_state=s)[0] for s in SEEDS]
            for way in ways.values()
        ]
        found[task] = [100 * np.mean([r.after.worst_group_accuracy for r in each]) for each in runs]
        print_row(task, *(f"{figure:.1f}" for figure in found[task]))
    for name, tasks in ((f"Mean of {', '.join(FIVE)}", FIVE), ("Mean of all", WIDE)):
        print_row(name, *(f"{figure:.1f}" for figure in np.mean([found[t] for t in tasks], axis=0)))


def audit(data):
    print_header(
        "Task",
        "Width, all labelled",
        "Width, 200 at random",
        "Width, 200 chosen",
        "Covered, %",
        "Bias",
    )
    plain = []
    for task in WIDE:
        case = stored_case(data, task)
        if IS_DEVELOPING:
            case = replace(case, split=np.where(case.is_held_out, "test", "unused"))
        test = case.take(np.flatnonzero(case.split == "test"))
        decided, whole = case.logits.argmax(axis=1), test.logits.argmax(axis=1)
        full = wg.audit(test.labels, whole, test.attributes)
        ours = [wg.audit(case.labels, decided, labelled(case, "audit", 200, s)) for s in DRAWS]
        draws = (np.random.default_rng(s).permutation(len(whole))[:200] for s in DRAWS)
        at_random = [
            wg.audit(test.labels[d], whole[d], test.attributes[d], classes=np.unique(case.labels))
            for d in draws
        ]
        widths = [
            100 * np.mean([np.ptp(a.worst_group_interval) for a in each])
            for each in ([full], at_random, ours)
        ]
        low, high = np.transpose([each.worst_group_interval for each in ours])
        true = full.worst_group_accuracy
        own = [g.accuracy for a in ours for g in a.groups if g.name == full.worst_group and g.size]
        figures = [
            *widths,
            100 * np.mean((low <= true) & (true <= high)),
            100 * (np.mean(own) - true),
        ]
        print_row(task, *(f"{figure:.1f}" for figure in figures))
        if len(WIDE[task]) == 1 and len(full.groups) == 4:
            plain.append(figures)
    print_row(
        "Mean, of two classes and one two-valued attribute",
        *(f"{figure:.1f}" for figure in np.mean(plain, axis=0)),
    )


PARTS = {part.__name__: part for part in (repair, audit)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
