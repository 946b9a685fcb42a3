"""A prompted model's hard answers on real reviews, and a second embedding: docs/judges.md."""

import argparse
import runpy
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import worstgroup as wg

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "judge.py"))
REVIEWS, SEEDS = 1500, range(3)


def means(results):
    """The worst group and the accuracy, before and after."""
    audits = [(each.before, each.after) for each in results]
    figures = [[(a.worst_group_accuracy, a.accuracy) for a in both] for both in audits]
    return (100 * np.mean(figures, axis=0)).round(1).tolist()


def hard_answers(data, work):
    """One edit of each of 1,500 restaurant reviews, by what it says of the food."""
    if not (log := work / "log.jsonl").exists():
        table = pl.read_parquet(data / "tables/cebab.parquet").sample(
            fraction=1, shuffle=True, seed=0
        )
        table = table.filter(pl.col("food").is_in(["positive", "negative"]))
        table = table.unique("original_id", keep="first", maintain_order=True).head(REVIEWS)
        reviews = [
            {"text": text, "gold": "yes" if label == "positive" else "no", "meta": {"food": food}}
            for text, label, food in table["text", "label", "food"].iter_rows()
        ]
        EXAMPLE["write_log"](log, sorted(reviews, key=lambda each: len(each["text"])))
    given = {"predictions": "second.choices.0.text", "attributes": "meta.food"}
    audit = wg.audit(log, "gold", **given, against="first.choices.0.text")
    print(audit, audit.invalid_answers, audit.to_frame(), sep="\n")
    print(wg.discover(log, "gold", given["predictions"], table=["meta.food"]))
    store = wg.embed(EXAMPLE["ENCODER"], log, work / "store", text="text")
    for drop in (None, "any"):
        results = [
            wg.repair(store, "gold", **given, max_accuracy_drop=drop, random_state=seed)
            for seed in SEEDS
        ]
        print(f"limit {drop}: {means(results)}", [str(each.verdict) for each in results])


def second_embedding(data):
    tuned, frozen = (wg.open_store(data / "tasks" / n) for n in ("hatexplain-tuned", "hatexplain"))
    # The fine-tuned model's rows are these of the whole table.
    rows = np.random.RandomState(0).permutation(len(frozen.rows))[4000:14000]
    assert (
        frozen.rows["label", "identity_any"][rows].to_numpy()
        == tuned.rows["label", "identity_any"].to_numpy()
    ).all()
    second = frozen.features[:][rows]
    extras = {
        "none": None,
        "frozen": second,
        "shuffled": np.random.default_rng(0).permutation(second),
    }
    for role in ("attributes", "audit_attributes"):
        for name, extra in extras.items():
            given = {role: "identity_any", "extra_features": extra, "max_accuracy_drop": "any"}
            results = [wg.repair(tuned, "label", **given, random_state=seed) for seed in SEEDS]
            print(role, name, means(results), "kept", sum(r.uses_extra_features for r in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that has tables/ and tasks/.")
    parser.add_argument("--work", type=Path, help="Ask the judge too, and keep its log here.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", wg.WorstGroupWarning)
    if options.work:
        options.work.mkdir(exist_ok=True)
        hard_answers(options.data, options.work)
    else:
        second_embedding(options.data)
