"""MultiNLI with the split and negation flag of Sagawa et al. 2020.

The benchmark ships its text as pickles. We read the plain files that those were made from.
"""

from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.layouts import base

# Names, because models number these classes in different orders.
CLASSES = {0: "contradiction", 1: "entailment", 2: "neutral"}
_PARTS = ("train", "dev_matched", "dev_mismatched")
_TEXT: dict[str, type[pl.DataType]] = dict.fromkeys(
    ["sentence1", "sentence2", "gold_label"], pl.String
)


def read(path: Path) -> base.Source | None:
    file = base.find_file(
        path, "data/metadata_random.csv", "metadata_random.csv", "data/metadata_preset.csv"
    )
    if file is None:
        return None
    types = {"gold_label": pl.Int64, "sentence2_has_negation": pl.Int64, "split": pl.String}
    rows = base.with_named_split(base.read_columns(file, types))
    rows = rows.with_columns(pl.col("gold_label").replace_strict(CLASSES, default=None))
    pairs = sentence_pairs(file, rows["gold_label"], pl.int_range(len(rows), eager=True))
    return base.Source(rows, "text", pairs, "gold_label", ("sentence2_has_negation",))


def sentence_pairs(
    metadata: Path, labels: pl.Series, positions: pl.Series
) -> list[tuple[str, ...]]:
    """Rows align by position alone, so the labels serve as a check."""
    text = pl.concat(_part(metadata, name) for name in _PARTS).filter(pl.col("gold_label") != "-")
    if (positions >= len(text)).any() or text["gold_label"][positions].ne_missing(labels).any():
        raise InputError(
            f"The {len(text):,} MultiNLI sentence pairs do not line up with the labels in "
            f"{metadata}. Use the whole, unchanged files of MultiNLI 1.0."
        )
    return base.texts(text[positions].select("sentence1", "sentence2"))


def _part(metadata: Path, name: str) -> pl.DataFrame:
    names = (f"glue_data/MNLI/{name}.tsv", f"multinli_1.0/multinli_1.0_{name}.txt")
    for folder in metadata.resolve().parents[:2]:
        if file := base.find_file(folder, *names):
            return base.read_columns(
                file, _TEXT, separator="\t", quote_char=None, truncate_ragged_lines=True
            )
    raise InputError(
        f"{metadata} holds no text, and the benchmark's cached features are pickles, which are "
        f"not read. Unpack MultiNLI so that its folder has {names[0]} or {names[1]}."
    )
