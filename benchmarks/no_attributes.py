"""What each part of `auto` adds with no attributes, on the development set."""

from contextlib import contextmanager

import numpy as np
from cases import arguments, figures, print_figures, print_header
from development import development_set, no_shortcut, with_label_noise

from worstgroup.methods import Auto
from worstgroup.methods.tuning import TUNING

ABLATIONS = {
    "no shortcuts": {"least_skill": np.inf},
    "no ranges of columns": {"columns": 0},
    "no aversion to loss": {"loss_aversion": 0},
    "labels alone": {"settings": TUNING.settings[:2]},
}


@contextmanager
def tuned(**constants):
    usual = dict(vars(TUNING))
    vars(TUNING).update(constants)
    yield
    vars(TUNING).update(usual)


def ablation(data):
    families = development_set(data) | {"nothing to repair": list(no_shortcut(data))}

    def scores(score):
        return [np.array([score(case) for case in cases]) for cases in families.values()]

    base = np.vstack(scores(lambda case: figures(case.repair("threshold")[0].before)))

    def row(name, score):
        by_family = scores(score)
        n_harmed = np.sum(np.vstack(by_family)[:, 0] < base[:, 0] - 2)
        print_figures(name, [each.mean(axis=0) for each in by_family], n_harmed)

    print_header("Development set", *families, "Mean", f"Harmed, of {len(base)}")
    row("base model", lambda case: figures(case.repair("threshold")[0].before))
    row("threshold", lambda case: figures(case.repair("threshold")[0].after))
    row("auto", lambda case: figures(case.repair()[0].after))
    row("no plausible groups", lambda case: figures(case.repair(Auto(hedge=False))[0].after))
    for name, constants in ABLATIONS.items():
        with tuned(**constants):
            row(name, lambda case: figures(case.repair()[0].after))
    row("auto, 10% label noise", lambda case: figures(with_label_noise(case).repair()[0].after))


if __name__ == "__main__":
    ablation(arguments(__doc__).data)
