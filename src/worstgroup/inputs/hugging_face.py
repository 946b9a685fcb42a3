"""A Hugging Face `Dataset` as a frame, without importing its package."""

from typing import Any

import polars as pl


def is_dataset(source: Any) -> bool:
    return all(hasattr(type(source), name) for name in ("features", "to_polars", "remove_columns"))


def from_dataset(dataset: Any) -> tuple[pl.DataFrame, frozenset[str]]:
    """Less images and sounds. Also gives the `ClassLabel` columns, which then hold their names."""
    features = dataset.features.items()
    media = [name for name, feature in features if hasattr(feature, "decode_example")]
    rows = (dataset.remove_columns(media) if media else dataset).to_polars()
    classes = {name: feature.names for name, feature in features if hasattr(feature, "int2str")}
    named = (
        # A row with no label has -1.
        rows[name].replace_strict(dict(enumerate(names)), default=None).cast(pl.Enum(names))
        for name, names in classes.items()
    )
    return rows.with_columns(named), frozenset(classes)
