"""The highest false-positive rate over overlapping identities, before and after a repair.

The repair has the goal false_positive_rate, every identity, and otherwise every default. The last
line of each task moves its threshold to the base model's recall on the test rows, so that no gain
comes from flagging less. An identity counts if it has at least 30 harmless test rows.
"""

import numpy as np
import polars as pl
from cases import Case, arguments, print_header, print_row, spread, stored_case
from scipy import special
from sklearn.feature_extraction.text import TfidfVectorizer

SEEDS, FEWEST = range(3), 30


def hatexplain(data):
    """Its four columns become one column of lists."""
    case = stored_case(data, "hatexplain", ["race", "religion", "gender", "sexual_orientation"])
    named = pl.concat_list(pl.all().replace("none", None)).list.drop_nulls()
    identities = case.attributes.select(identities=named)
    return Case(case.name, case.features, case.logits, case.labels, identities, case.split)


def measuring_hate_speech(data):
    """The rows that BERT did not train on. Its features are not kept, so words stand in."""
    rows = pl.read_parquet(data / "tables/measuring_hate_speech.parquet")
    rows = rows.filter(pl.col("bert_split") != "train")
    split = np.where(rows["bert_split"] == "test", "test", "adapt")
    words = TfidfVectorizer(min_df=3, sublinear_tf=True, dtype=np.float32)
    features = words.fit(rows["text"].filter(split != "test")).transform(rows["text"])
    log_odds = special.logit(rows["bert_probability"].to_numpy())
    logits, identities = np.c_[0 * log_odds, log_odds], rows.select(pl.col(pl.Boolean))
    return Case(
        "measuring_hate_speech", features, logits, rows["hate"].to_numpy(), identities, split
    )


def members(identities):
    """Rows × identities, found without the package."""
    if identities.width > 1:
        return identities.to_numpy()
    lists = identities.to_series()
    return np.column_stack([lists.list.contains(x) for x in lists.explode().drop_nulls().unique()])


def rates(flagged, test):
    """The highest false-positive rate, the overall one, and the recall."""
    is_harmless = test.labels == 0
    groups = [rows for rows in members(test.attributes).T & is_harmless if rows.sum() >= FEWEST]
    highest = max(flagged[rows].mean() for rows in groups)
    return 100 * np.array([highest, flagged[is_harmless].mean(), flagged[~is_harmless].mean()])


def repaired(case, test, seed):
    """The decisions on the test rows, and those that find as many cases as the base model does."""
    options = {"goal": "false_positive_rate", "grouping": "membership", "random_state": seed}
    result, _ = case.repair("auto", case.attributes, None, **options)
    scores = result.predict_proba(test.features, logits=test.logits)[:, 1]
    found = np.sum(test.logits.argmax(axis=1)[test.labels == 1])
    at_recall = scores >= np.sort(scores[test.labels == 1])[-found]
    return result.predict(test.features, logits=test.logits) == 1, at_recall


def main():
    data = arguments(__doc__).data
    print_header("Task", "Model", "Highest false-positive rate", "Overall", "Recall")
    for case in (hatexplain(data), measuring_hate_speech(data)):
        test = case.take(np.flatnonzero(case.split == "test"))
        before = rates(test.logits.argmax(axis=1) == 1, test)
        print_row(case.name, "base", *(f"{rate:.1f}" for rate in before))
        by_model = zip(*(repaired(case, test, seed) for seed in SEEDS), strict=True)
        for name, by_seed in zip(["repaired", "at equal recall"], by_model, strict=True):
            print_row("", name, *map(spread, np.transpose([rates(each, test) for each in by_seed])))


if __name__ == "__main__":
    main()
