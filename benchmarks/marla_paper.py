"""The MARLA paper's ablations and sensitivity curves, and which rows matter on Waterbirds."""

import itertools
from dataclasses import replace

import numpy as np
from cases import (
    SIX,
    arguments,
    figures,
    print_figures,
    print_header,
    print_row,
    six_tasks,
    stored_case,
)

import worstgroup as wg
from worstgroup.core.loss import Basis
from worstgroup.core.rows import Rows
from worstgroup.core.solver import solve_path
from worstgroup.core.spectrum import Covariances
from worstgroup.methods import MARLA
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates
from worstgroup.methods.marla.method import PENALTIES, VARIANCE_SHARES


def print_methods(title, cases, methods):
    print_header(title, *SIX, "mean")
    for name, method in methods.items():
        print_figures(name, [figures(case.repair(method)[0].after) for case in cases])


def bases(data):
    kinds = ("error-weighted", "full", "pca", "random")
    print_methods("basis", six_tasks(data), {kind: MARLA(basis=kind) for kind in kinds})


def sensitivity(data):
    cases = six_tasks(data)
    fixed = {f"γ = {gamma}": MARLA(gamma=gamma) for gamma in (1, 3, 10, 30, 100)}
    fixed |= {f"rank = {rank}": MARLA(rank=rank) for rank in (1, 4, 16, 64)}
    print_methods("held fixed", cases, fixed)
    for temperature in (0.5, 2):
        heated = (replace(case, logits=case.logits / temperature) for case in cases)
        print_figures(
            f"temperature = {temperature}",
            [figures(case.repair("marla")[0].after) for case in heated],
        )


def rows(data):
    """The official `val` rows, unlike the `adapt` rows, are balanced by place within each class."""
    case = stored_case(data, "waterbirds")
    is_val, coin = case.split == "val", np.random.default_rng(0).random(len(case.split)) < 0.5
    parts = {
        "adapt": case.split == "adapt",
        "half of val": is_val & coin,
        "other half": is_val & ~coin,
    }
    parts["adapt and half of val"] = parts["adapt"] | parts["half of val"]
    held = {
        name: Rows(
            case.labels[mask], (0, 1), case.features[mask], case.logits[mask].astype(np.float32)
        )
        for name, mask in parts.items()
    }
    test, judged = case.take(np.flatnonzero(case.split == "test")), held.pop("other half")
    place = case.attributes[:, 0].to_numpy()[parts["other half"]]
    rules = {"worst class": judged.labels, "worst group": 2 * judged.labels + (place == place[0])}
    print_header("basis from", "fitted on", *(f"selected by {rule}" for rule in rules))
    for spanning, fitting in itertools.product(held, held):
        if spanning == fitting or "and" not in spanning + fitting:
            corrections = list(_corrections(held[spanning], held[fitting]))
            hits = [
                c.apply(judged.features, judged.logits).argmax(axis=1) == judged.labels
                for c in corrections
            ]
            cells = []
            for groups in rules.values():
                best = corrections[
                    np.argmax([(np.bincount(groups, h) / np.bincount(groups)).min() for h in hits])
                ]
                audit = wg.audit(
                    test.labels,
                    best.apply(test.features, test.logits).argmax(axis=1),
                    test.attributes,
                )
                cells.append("{:.1f} / {:.1f}".format(*figures(audit)))
            print_row(spanning, fitting, *cells)


def _corrections(spanning, fitting):
    """MARLA's search, with its basis and its coefficients from different rows."""
    covariances = Covariances(spanning.features)
    for gamma in gamma_candidates(fitting):
        spectrum = covariances.spectrum(error_weights(spanning, gamma), share=VARIANCE_SHARES[-1])
        basis, ranks = Basis(spectrum.directions), [spectrum.rank_for(s) for s in VARIANCE_SHARES]
        design = fitting.design(basis)
        unit = np.where(np.arange(design.rank) < np.array(ranks)[:, None], spectrum.total, np.inf)
        ridges = (design.ridge(penalty * unit) for penalty in PENALTIES)
        for batch in solve_path(design, error_weights(fitting, gamma)[None], ridges):
            yield from (basis.correction(parameters, 2) for parameters in batch)


PARTS = {part.__name__: part for part in (bases, sensitivity, rows)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
