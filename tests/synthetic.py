"""Small data sets whose failures are known by construction."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from safetensors.numpy import save_file
from scipy import special

import worstgroup as wg
from worstgroup.core.rows import Rows


@dataclass(frozen=True)
class Problem:
    features: np.ndarray
    labels: np.ndarray
    head: tuple[np.ndarray, np.ndarray]
    place: np.ndarray
    split: np.ndarray

    @property
    def logits(self):
        return self.features @ self.head[0].T + self.head[1]

    def rows(self, *parts):
        return np.isin(self.split, parts)

    def take(self, rows):
        names = ("features", "labels", "place", "split")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def repair(self, **options):
        """By MARLA, from the head, with `place` for the audit alone, unless told otherwise."""
        defaults = {"split": self.split, "method": "marla"}
        if "attributes" not in options:
            defaults["audit_attributes"] = {"place": self.place}
        if not {"logits", "model"} & options.keys():
            defaults["head"] = self.head
        return wg.repair(self.features, self.labels, **(defaults | options))


def spurious(n=1800, n_classes=2, width=10, seed=0):
    """The place matches the class in 85% of rows, and the head leans on it."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    other = (labels + rng.integers(1, n_classes, size=n)) % n_classes
    place = np.where(rng.random(n) < 0.85, labels, other)
    features = 0.6 * rng.normal(size=(n, width))
    features[np.arange(n), labels] += 2
    features[np.arange(n), n_classes + place] += 2
    weight = np.eye(n_classes, width) + 1.3 * np.eye(n_classes, width, n_classes)
    split = np.array(["adapt", "val", "test"])[np.arange(n) % 3]
    return Problem(features, labels, (weight, np.zeros(n_classes)), place, split)


def no_shortcut(n=1800, width=10, seed=0):
    """One Gaussian a class, with the best possible head. The place is a coin toss."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n)
    features = rng.normal(size=(n, width)) + 0.3 * (2 * labels[:, None] - 1)
    head = (np.outer([-0.3, 0.3], np.ones(width)), np.zeros(2))
    split = np.array(["adapt", "val", "test"])[np.arange(n) % 3]
    return Problem(features, labels, head, rng.integers(2, size=n), split)


def held_out(problem):
    """The rows as a method receives them, with no attributes."""
    part = problem.take(problem.rows("adapt", "val"))
    features, logits = part.features.astype(np.float32), part.logits.astype(np.float32)
    return Rows(part.labels, tuple(range(logits.shape[1])), features, logits, part.rows("adapt"))


def failure_directions(count, n=4500, width=24, seed=0):
    """`count` minorities that the head gets wrong, each with its class along an axis of its own.

    The majority varies widely along other axes, which draws plain PCA away from the failures.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n)
    sign = 2.0 * labels - 1
    place = np.where(rng.random(n) < 0.25, rng.integers(1, count + 1, size=n), 0)
    features = 0.1 * rng.normal(size=(n, width))
    features[:, 0] = sign * np.where(place > 0, -0.1, 0.6)
    minority = np.flatnonzero(place)
    features[minority, place[minority]] = (sign * 3 * 1.15**place)[minority]
    features[place == 0, 12:] *= 40
    weight = np.outer([-5.0, 5.0], np.eye(width)[0])
    split = np.array(["adapt", "val", "test"])[np.arange(n) % 3]
    return Problem(features, labels, (weight, np.zeros(2)), place, split)


def patients(n=1200, seed=0):
    """A raw table with text, numbers and blanks, in which the rarer class is often missed."""
    rng = np.random.default_rng(seed)
    age, dose = rng.integers(20, 90, size=n), rng.normal(size=n)
    ward = rng.choice(["east", "north", "west"], size=n)
    risk = (age - 55) / 15 + dose + (ward == "east") - 2.2 + rng.logistic(size=n)
    return pl.DataFrame(
        {
            "age": age,
            "dose": pl.Series(np.where(rng.random(n) < 0.05, np.nan, dose), nan_to_null=True),
            "ward": ward,
            "sex": rng.choice(["f", "m"], size=n),
            "outcome": np.where(risk > 0, "sick", "well"),
            "split": np.array(["train", "adapt", "val", "test"])[np.arange(n) % 4],
        }
    )


def write_store(problem, folder, metadata=None):
    folder.mkdir()
    np.save(folder / "features.npy", problem.features.astype(np.float32))
    rows = {"label": problem.labels, "place": problem.place, "split": problem.split}
    pl.DataFrame(rows).write_parquet(folder / "rows.parquet")
    weight, bias = map(np.ascontiguousarray, problem.head)
    save_file({"weight": weight, "bias": bias}, folder / "head.safetensors", metadata)
    return folder


def worst_accuracy(labels, predicted, *attributes):
    """By brute force, over the classes crossed with the attributes."""
    outcomes = {}
    for label, prediction, *values in zip(labels, predicted, *attributes, strict=True):
        outcomes.setdefault((label, *values), []).append(label == prediction)
    return min(np.mean(hits) for hits in outcomes.values())


def assert_same_model(first, second):
    """Bit for bit, and not merely because neither changed anything."""
    assert first.correction.weight.any() or first.correction.bias.any()
    np.testing.assert_array_equal(first.correction.weight, second.correction.weight)
    np.testing.assert_array_equal(first.correction.bias, second.correction.bias)
    assert first.correction.scale == second.correction.scale


def collapsed(n=3000, n_classes=2, separation=1.6, seed=0):
    """The best possible logits, with features that saturate towards the class that they favour."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    logits = separation * (rng.normal(size=(n, n_classes)) + separation * np.eye(n_classes)[labels])
    votes = special.softmax(2 * logits, axis=1) @ rng.normal(size=(n_classes, 24))
    return votes + 0.1 * rng.normal(size=votes.shape), labels, logits
