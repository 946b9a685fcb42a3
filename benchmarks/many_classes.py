"""`auto` with 150 classes and a planted shortcut, on 30,000 synthetic rows of 384 features."""

import time

import numpy as np
from cases import print_header, print_row

import worstgroup as wg

N_CLASSES, SIZE, WIDTH, SEEDS = 150, 30_000, 384, range(3)


def intents(seed):
    """Each class mostly comes in one of two styles, and the model leans on that.

    Returns features, labels, styles, that model's logits, and those of one that ignores the style.
    """
    rng = np.random.default_rng(seed)
    centres = 0.22 * rng.standard_normal((N_CLASSES, WIDTH), np.float32)
    direction = np.linalg.qr(rng.standard_normal((WIDTH, 1), np.float32))[0][:, 0]
    centres -= np.outer(centres @ direction, direction)
    labels, usual = rng.integers(N_CLASSES, size=SIZE), np.arange(N_CLASSES) % 2
    styles = usual[labels] ^ (rng.random(SIZE) < 0.15)
    features = centres[labels] + rng.standard_normal((SIZE, WIDTH), np.float32)
    features += np.outer(6 * styles - 3, direction)
    fair = features @ centres.T - (centres**2).sum(axis=1) / 2
    return features, labels, styles, fair + np.outer(features @ direction, 2 * usual - 1), fair


def measure(seed, is_named):
    features, labels, styles, logits, fair = intents(seed)
    split = np.resize(["adapt", "val", "test"], SIZE)
    start = time.perf_counter()
    result = wg.repair(
        features, labels, logits=logits, score_kind="logits", split=split, random_state=seed,
        attributes=styles if is_named else None,
    )  # fmt: skip
    seconds = time.perf_counter() - start
    # Each of the 150 minority groups has about ten test rows, so they are scored together.
    scored = (split == "test") & (styles != labels % 2)
    decisions = logits.argmax(axis=1), result.predict(features, logits=logits), fair.argmax(axis=1)
    return *(100 * np.mean(each[scored] == labels[scored]) for each in decisions), seconds


if __name__ == "__main__":
    print_header("Styles", "Base model", "Repaired", "A model that ignores the style", "Seconds")
    for name, is_named in (("Not named", False), ("Named", True)):
        means = np.mean([measure(seed, is_named) for seed in SEEDS], axis=0)
        print_row(name, *(f"{figure:.1f}" for figure in means))
