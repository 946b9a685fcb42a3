"""Classifiers that were never fine-tuned, from raw rows to a repair. Stores are kept in WORK."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from cases import figures, print_header, print_row, spread

import worstgroup as wg

BIRDS = {0: "a photo of a landbird", 1: "a photo of a waterbird"}
REVIEW = "Review: {text}\nIs this review positive or negative? Answer with one word."
SEEDS = range(3)


def birds(data, out):
    model = "google/siglip-base-patch16-224"
    return wg.embed(model, data / "waterbirds-sample", out, prompts=BIRDS)


def reviews(model, **words):
    def embed(data, out):
        table = data / "tables" / "cebab.parquet"
        return wg.embed(model, table, out, text="text", label="label", template=REVIEW, **words)

    return embed


# The store, its label, its attributes and what ties rows together.
CASES = {
    "siglip": (birds, "y", ["place"], None),
    "flan-t5-small": (
        reviews("google/flan-t5-small", answers=["negative", "positive"]),
        "label",
        ["food", "service"],
        "original_id",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    given = parser.parse_args()
    warnings.simplefilter("ignore", wg.WorstGroupWarning)
    print_header("Model", "Rows", "Attribute", "Before", "No labels", "All labels")
    for name in given.only:
        (embed, label, attributes, subjects), out = CASES[name], given.work / name
        store = wg.open_store(out) if out.exists() else embed(given.data, out)
        for attribute in attributes:
            # The model saw none of the rows, so each seed splits them all afresh.
            asked = {"audit_attributes": attribute, "subjects": subjects, "split": "none"}
            none, labelled = (
                [wg.repair(store, label, attributes=seen, random_state=s, **asked) for s in SEEDS]
                for seen in (None, attribute)
            )
            audits = [r.before for r in none], [r.after for r in none], [r.after for r in labelled]
            by_seed = (np.transpose([figures(audit) for audit in each]) for each in audits)
            cells = (f"{spread(worst)} / {plain.mean():.1f}" for worst, plain in by_seed)
            print_row(name, f"{len(store.rows):,}", attribute, *cells)


if __name__ == "__main__":
    main()
