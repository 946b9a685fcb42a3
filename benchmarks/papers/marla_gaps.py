"""What accounts for the distance from MARLA's published figures, on Waterbirds and on tables."""

import numpy as np
from cases import figures
from sklearn.metrics import roc_auc_score

import worstgroup as wg
from papers import marla_authors as authors
from papers.marla_tasks import birds, task
from worstgroup.methods import MARLA

BASES = {
    "ResNet-50, last block trained": "trained",
    "ResNet-50, frozen": "frozen",
    "DINOv2, frozen": "dino",
}


def _library(case, method, known, seed):
    """With the attribute `known`, groups are class × place, or for "place" the places alone."""
    asked = {"by_class": known != "place", "random_state": seed}
    result = case.repair(method, case.attributes if known else None, **asked)[0]
    (test,) = authors.parts(case, "test")
    return figures(
        wg.audit(test.labels, result.predict(test.features, test.logits), test.attributes)
    )


def _authors(case, is_balanced):
    """Chosen by the classes, by the true groups and, as a ceiling, on the test rows."""
    train, adapt, val, test = authors.parts(case, "train", "adapt", "val", "test")
    slopes = authors.candidates(train, adapt, is_balanced)
    scores = (
        authors.worst(val, slopes, by_attribute=False),
        *(authors.worst(p, slopes) for p in (val, test)),
    )
    chosen = slopes[[each.argmax() for each in scores]]
    plain = ((authors.margins(test, chosen) > 0) == test.labels).mean(axis=1)
    return 100 * np.column_stack([authors.worst(test, chosen), plain])


def waterbirds(study):
    ways = {
        "`marla`, chosen by the classes": ("marla", None),
        "`marla`, chosen by the places": ("marla", "place"),
        "`marla`, chosen by the true groups": ("marla", "all"),
        **{
            f"`marla`, basis {each}": (MARLA(basis=each), None)
            for each in ("pca", "random", "full")
        },
        **{f"`marla`, rank {each}": (MARLA(rank=each), None) for each in (1, 4, 16, 64)},
        "`marla`, classes balanced": (MARLA(class_balanced=True), None),
        "`marla`, classes balanced, chosen by the true groups": (MARLA(class_balanced=True), "all"),
        "AFR, chosen by the true groups": ("afr", "all"),
        "`auto`, no group labels": ("auto", None),
    }
    choices = "by the classes", "by the true groups", "on the test rows"
    columns = {}
    for title, base in BASES.items():

        def erm(seed, base=base):
            (test,) = authors.parts(birds(study, base, seed), "test")
            return figures(wg.audit(test.labels, test.logits.argmax(axis=1), test.attributes))

        def run(function, *given, base=base):
            return lambda seed: function(
                birds(study, base, seed), *given, *[seed] * (function is _library)
            )

        own = {"ERM": study.over_seeds(f"birds {base} erm", erm)}
        for name, way in ways.items():
            own[name] = study.over_seeds(f"birds {base} {name}", run(_library, *way))
        for is_balanced in (False, True):
            found = study.over_seeds(
                f"birds {base} authors {is_balanced}", run(_authors, is_balanced)
            )
            name = "Authors' code" + ", classes balanced" * is_balanced
            own |= {f"{name}, chosen {how}": each for how, each in zip(choices, found, strict=True)}
        columns[title] = own
    rows = [[name, *(own[name] for own in columns.values())] for name in own]
    study.table("marla-waterbirds", ["Method", *columns], rows)


def clinical(study):
    """The paper's equations and gradient descent, with each grid of γ and each way of choosing."""
    grids = {"5 to 20": authors.GAMMAS, "0.5 to 3": (0.5, 1, 2, 3)}
    rules = {"worst class": {"by_attribute": False}, "worst demographic group": {"by_class": False}}

    def trial(name, seed):
        adapt, val, test = authors.parts(task(study, name, seed)[0], "adapt", "val", "test")
        chosen = [np.zeros(adapt.features.shape[1], np.float32)]
        for gammas in grids.values():
            slopes = authors.candidates(adapt, adapt, gammas=gammas)
            chosen += [
                slopes[authors.worst(val, slopes, **rule).argmax()] for rule in rules.values()
            ]
        margins = authors.margins(test, np.array(chosen))
        by_group = authors.worst(test, np.array(chosen), by_class=False)
        found = (margins > 0)[:, test.labels == 1].mean(axis=1)
        aurocs = [roc_auc_score(test.labels, each) for each in margins]
        return 100 * np.column_stack(
            [by_group, ((margins > 0) == test.labels).mean(axis=1), aurocs, found]
        )

    names = [("ERM", ""), *((grid, rule) for grid in grids for rule in rules)]
    rows = [
        [name, *how, *cells]
        for name in ("gusto", "diabetes130")
        for how, cells in zip(names, study.over_seeds(f"tables {name}", trial, name), strict=True)
    ]
    header = ["Task", "γ", "Chosen by the", "Worst demographic group", "Accuracy", "AUROC"]
    study.table("marla-clinical", [*header, "Sensitivity"], rows)


PARTS = (waterbirds, clinical)
