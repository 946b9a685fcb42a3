"""Both papers on the nearest stand-in for CivilComments: 8 overlapping identities, 16 groups."""

import numpy as np
import polars as pl
from cases import Case
from sklearn.linear_model import LogisticRegression

import worstgroup as wg
from papers.marla_tasks import ENCODER
from worstgroup.storage.files import writing_file

_OTHER_RELIGIONS = ("atheist", "buddhist", "hindu", "jewish", "mormon", "other")
IDENTITIES = {
    "male": pl.col("gender_men"),
    "female": pl.col("gender_women"),
    "LGBTQ": pl.any_horizontal(
        "sexuality_gay", "sexuality_lesbian", "sexuality_bisexual", "gender_transgender"
    ),
    "christian": pl.col("religion_christian"),
    "muslim": pl.col("religion_muslim"),
    "other religions": pl.any_horizontal(f"religion_{name}" for name in _OTHER_RELIGIONS),
    "black": pl.col("race_black"),
    "white": pl.col("race_white"),
}
# Each has its method, the share of the `val` rows with their identities, and whether `adapt` has.
WAYS = {
    "MARLA, no labels": ("marla", 0, False, "63.2 → 71.6"),
    "MARLA, chosen by the groups": ("marla", 1, False, ""),
    "AFR, no labels": ("afr", 0, False, ""),
    "SSA, a tenth of `val` labelled": ("ssa", 0.1, False, ""),
    "SSA, all of `val` labelled": ("ssa", 1, False, "57.4 → 69.9"),
    "Group DRO": ("group-dro", 1, True, "57.4 → 70.0"),
    "`auto`, no labels": ("auto", 0, False, ""),
    "`auto`, every label": ("auto", 1, True, ""),
}


def hate_speech(study, seed):
    """A logistic head on frozen MiniLM, fitted on 80% of the training rows."""
    table = pl.read_parquet(study.data / "tables" / "measuring_hate_speech.parquet")
    if not (path := study.work / "cache" / "hate-speech.npy").exists():
        store = wg.embed(ENCODER, table.select("text"), study.work / "hate-speech", text="text")
        with writing_file(path) as file:
            np.save(file, np.asarray(store.features))
    features, labels = np.load(path).astype(np.float32), table["hate"].to_numpy().astype(int)
    split = table["bert_split"].replace("validation", "val").to_numpy().astype("U5")
    split[(split == "train") & (np.random.default_rng(seed).random(len(split)) < 0.2)] = "adapt"
    head = LogisticRegression(C=10, max_iter=1000).fit(
        features[split == "train"], labels[split == "train"]
    )
    logits = np.outer(head.decision_function(features), [-0.5, 0.5])
    return Case("hate speech", features, logits, labels, table.select(**IDENTITIES), split)


def sixteen_groups(study):
    def figures(audit):
        """The papers leave out the rows that name none of the eight."""
        own = (group.value for group in audit.counted_groups if "in no group" not in group.name)
        return 100 * min(own), 100 * audit.accuracy

    def trial(method, share, has_adapt, seed):
        case = hate_speech(study, seed)
        is_drawn = np.random.default_rng(seed + 1).random(len(case.split)) < share
        is_known = ((case.split == "val") & is_drawn) | ((case.split == "adapt") & has_adapt)
        seen = case.attributes.select(pl.when(pl.Series(is_known)).then(pl.all()).name.keep())
        result = case.repair(
            method, seen if share else None, grouping="membership", random_state=seed
        )[0]
        return figures(result.before), figures(result.after)

    found = {
        name: study.over_seeds(f"identities {name}", trial, *way[:3]) for name, way in WAYS.items()
    }
    rows = [[name, found[name][1], way[3]] for name, way in WAYS.items()]
    erm = next(iter(found.values()))[0]
    study.table("identities", ["Method", "Here", "Published, from ERM"], [["ERM", erm, ""], *rows])


PARTS = (sixteen_groups,)
