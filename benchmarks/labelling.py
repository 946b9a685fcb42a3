"""What the rows that `label` chooses are worth: to a repair, to an audit and to a verdict.

With --held-out, audits and verdicts are of held-out rows, for developing without the test rows.
"""

import sys
import warnings
from dataclasses import replace
from itertools import chain

import numpy as np
from cases import WIDE, arguments, print_header, print_row, stored_case
from further import further
from wide import outcome

import worstgroup as wg

SEEDS, DRAWS = range(3), range(20)
LARGE_GAIN = 15
LIMITS = {"the default limit": None, "no limit": "any"}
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


def verdicts(case, seed):
    """For each limit: the true gain, the interval, and the labels that are said to settle it."""
    if IS_DEVELOPING:
        parts = np.random.default_rng(seed).choice(
            ["adapt", "val", "test", "test"], len(case.split)
        )
        case = replace(case, split=np.where(case.is_held_out, parts, "unused"))
    answers, test = (
        labelled(case, "both", None, seed),
        case.take(np.flatnonzero(case.split == "test")),
    )
    for limit in LIMITS.values():
        with warnings.catch_warnings(action="ignore", category=wg.WorstGroupWarning):
            result = wg.repair(
                case.features, case.labels, logits=case.logits, score_kind="logits",
                attributes=answers, max_accuracy_drop=limit, random_state=seed,
            )  # fmt: skip
        decided = test.logits.argmax(axis=1), result.predict(test.features, logits=test.logits)
        old, new = (
            outcome(case, (each == test.labels)[None], case.attributes.columns).score
            for each in decided
        )
        low, high = 100 * np.array(result.change.worst_group.interval)
        outlook = result.change.outlook
        yield (
            new - old,
            low,
            high,
            result.verdict == "improved",
            (outlook and outlook.labels) or np.nan,
        )


def verdict(data):
    """The default 240 labels. A true gain is the one that labelling every test row shows."""
    found = {}
    for seed in SEEDS:
        for case in chain((stored_case(data, task) for task in WIDE), further(data, seed)):
            found.setdefault(case.name, []).append(list(verdicts(case, seed)))
    rows = found | {
        "The wide benchmark": [run for task in WIDE for run in found[task]],
        "All": [run for runs in found.values() for run in runs],
    }
    for place, limit in enumerate(LIMITS):
        print_header(
            f"With {limit}", "True gain", "Width", "Large gains confirmed", "Covered", "More labels"
        )
        for name, runs in rows.items():
            true, low, high, is_confirmed, more = np.array(runs)[:, place].T
            is_large, is_covered = true >= LARGE_GAIN, (low <= true) & (true <= high)
            more = more[is_large & ~np.isnan(more)]
            print_row(
                name,
                f"{true.mean():.1f}",
                f"{np.mean(high - low):.1f}",
                f"{is_confirmed[is_large].sum():.0f} of {is_large.sum()}",
                f"{is_covered.sum()} of {len(true)}",
                f"{np.median(more):,.0f}" if len(more) else "",
            )


PARTS = {part.__name__: part for part in (repair, audit, verdict)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
