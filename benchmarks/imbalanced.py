"""Semi-supervised CIFAR-10: exponentially imbalanced labelled classes, balanced unlabelled ones."""

import numpy as np
from cases import arguments, print_header, print_row

import worstgroup as wg
from worstgroup.data.stores.store import open_store

KINDS = ("none", "fixed", "adaptive", "darp", "crest")
UNLABELLED_A_CLASS = 1000


def trial(features, labels, is_test, largest, ratio, kind, seed):
    """Balanced accuracy and the geometric mean of the recalls."""
    rng, rows, given = np.random.default_rng(seed), [], []
    for place, label in enumerate(rng.permutation(10)):
        size = round(largest * ratio ** (-place / 9))
        rows += list(
            rng.permutation(np.flatnonzero(~is_test & (labels == label)))[
                : size + UNLABELLED_A_CLASS
            ]
        )
        given += [label] * size + [-1] * UNLABELLED_A_CLASS
    model = wg.SemiSupervisedClassifier(kind).fit(features[rows], given)
    hits = model.predict(features[is_test]) == labels[is_test]
    recalls = np.bincount(labels[is_test], hits) / np.bincount(labels[is_test])
    return 100 * recalls.mean(), 100 * recalls.prod() ** (1 / 10)


def main():
    store = open_store(arguments(__doc__).data / "tasks/cifar10")
    labels = np.unique(store.rows["label"].to_numpy(), return_inverse=True)[1]
    data = np.asarray(store.features), labels, store.rows["split"].to_numpy() == "test"
    print_header("largest class, imbalance", *KINDS)
    for largest, ratio in [(100, 50), (100, 100), (500, 100)]:
        cells = []
        for kind in KINDS:
            trials = [trial(*data, largest, ratio, kind, seed) for seed in range(3)]
            pairs = zip(np.mean(trials, axis=0), np.std(trials, axis=0, ddof=1), strict=True)
            cells.append(" / ".join(f"{mean:.1f} ± {spread:.1f}" for mean, spread in pairs))
        print_row(f"{largest}, {ratio}:1", *cells)


if __name__ == "__main__":
    main()
