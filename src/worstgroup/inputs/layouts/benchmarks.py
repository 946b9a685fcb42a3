"""The published benchmarks, each recognised by the name of its metadata file."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from worstgroup.core.errors import InputError, listing
from worstgroup.inputs.layouts.base import Source, image_source, texts

IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")

_NAMED_SPLIT = pl.col("split").cast(pl.String).replace({"0": "train", "1": "val", "2": "test"})
_WATERBIRDS_COLUMNS = {"img_filename": str, "y": int, "place": int, "split": str}
_SUBPOPBENCH_COLUMNS = {"filename": str, "split": str, "y": int, "a": int}
_SAMPLED_PATHS, _FOLDERS_ABOVE = 10, 2
_CELEBA_FILES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_CELEBA_IMAGES, _WATERBIRDS_IMAGES = "img_align_celeba", "waterbird_complete95_forest2water2"
_CIVILCOMMENTS_FILE = "all_data_with_identities.csv"
_MULTINLI_FILES = ("data/metadata_random.csv", "metadata_random.csv", "data/metadata_preset.csv")
_MULTINLI_PARTS = ("train", "dev_matched", "dev_mismatched")
# Names, because models number these classes in different orders.
_MULTINLI_CLASSES = {0: "contradiction", 1: "entailment", 2: "neutral"}


def read_benchmark(path: Path) -> Source | None:
    """From a benchmark's folder or its metadata file. None for any other path."""
    files = _find(path, "metadata.csv", "waterbird*/metadata.csv", "celeba_metadata.csv")
    if files and _has_columns(files[0], _WATERBIRDS_COLUMNS):
        return _waterbirds(files[0])
    if files := _find(path, *_CELEBA_FILES, *(f"data/{name}" for name in _CELEBA_FILES)):
        return _celeba(files[0])
    if files := _find(path, *_MULTINLI_FILES):
        return _multinli(files[0])
    if files := _find(path, _CIVILCOMMENTS_FILE, f"civilcomments_v1.0/{_CIVILCOMMENTS_FILE}"):
        return _civilcomments(files[0])
    files = _find(path, "metadata*.csv", "subpop_bench_meta/metadata*.csv")
    files = [file for file in files if _has_columns(file, _SUBPOPBENCH_COLUMNS)]
    default = [file for file in files if file.name == "metadata_civilcomments_fine.csv"]
    if len(files) > 1 and not default:
        raise InputError(f"{path} holds {listing(f.name for f in files)}. Name one of the files.")
    return _subpopbench((default or files)[0]) if files else None


def _waterbirds(file: Path) -> Source:
    """Waterbirds (Sagawa et al. 2020), and any copy in its layout."""
    rows = _read_columns(file, _WATERBIRDS_COLUMNS).with_columns(_NAMED_SPLIT)
    return image_source(rows, file.parent, "img_filename", "y", ("place",))


def _celeba(file: Path) -> Source:
    """CelebA (Liu et al. 2015): the original text files, or Kaggle's CSV copies."""
    partitions = _find(file.parent, "list_eval_partition.txt", "list_eval_partition.csv")
    if not partitions:
        raise InputError(f"CelebA's list_eval_partition.txt is missing. Put it beside {file}.")
    partition = partitions[0]
    try:
        rows = _celeba_rows(file, partition)
    except (pl.exceptions.PolarsError, ValueError, StopIteration) as error:
        raise InputError(
            f"Cannot read {file} and {partition.name} as CelebA. Check that both are whole."
        ) from error
    if rows["split"].null_count():
        raise InputError(f"{partition} lacks some images of {file.name}. Check that it is whole.")
    folder = file.parent / _CELEBA_IMAGES
    # Kaggle's archive holds the folder twice over.
    folder = folder / _CELEBA_IMAGES if (folder / _CELEBA_IMAGES).is_dir() else folder
    return image_source(
        rows.with_columns(_NAMED_SPLIT), folder, "image_id", "Blond_Hair", ("Male",)
    )


def _celeba_rows(attributes: Path, partition: Path) -> pl.DataFrame:
    # The original starts with a row count, and gives the file column no name.
    lines = (fields for fields in _celeba_fields(attributes) if len(fields) > 1)
    names = [name for name in next(lines) if name != "image_id"]
    rows = pl.DataFrame(lines, dict.fromkeys(["image_id", *names], pl.String), orient="row")
    rows = rows.with_columns(pl.col(names).replace_strict({"-1": 0, "0": 0, "1": 1}).cast(pl.Int8))
    marks = [fields for fields in _celeba_fields(partition) if fields and fields[0] != "image_id"]
    splits = pl.DataFrame(marks, ["image_id", "split"], orient="row")
    return rows.join(splits, on="image_id", how="left", maintain_order="left", validate="1:1")


def _celeba_fields(file: Path) -> Iterator[list[str]]:
    """Copies differ in their separator, whatever their suffix says."""
    with file.open(encoding="utf-8-sig") as lines:
        yield from (line.replace(",", " ").split() for line in lines)


def _multinli(file: Path) -> Source:
    """MultiNLI with the split and negation flag of Sagawa et al. 2020."""
    rows = _read_columns(file, {"gold_label": int, "sentence2_has_negation": int, "split": str})
    positions = pl.int_range(len(rows), eager=True)
    rows = rows.with_columns(_NAMED_SPLIT)
    return _with_sentences(file, rows, positions, "gold_label", "sentence2_has_negation")


def _with_sentences(
    metadata: Path, rows: pl.DataFrame, positions: pl.Series, label: str, attribute: str
) -> Source:
    """MultiNLI's rows align with its text by position alone, so the labels serve as a check."""
    rows = rows.with_columns(pl.col(label).replace_strict(_MULTINLI_CLASSES, default=None))
    text = pl.concat(_multinli_part(metadata, name) for name in _MULTINLI_PARTS)
    text = text.filter(pl.col("gold_label") != "-")
    labels = text["gold_label"]
    if (positions >= len(text)).any() or labels[positions].ne_missing(rows[label]).any():
        raise InputError(
            f"The {len(text):,} MultiNLI sentence pairs do not line up with the labels in "
            f"{metadata}. Use the whole, unchanged files of MultiNLI 1.0."
        )
    pairs = texts(text[positions].select("sentence1", "sentence2"))
    return Source(rows, "text", pairs, label, (attribute,))


def _multinli_part(metadata: Path, name: str) -> pl.DataFrame:
    """The benchmark ships its text as pickles. We read the plain files that those came from."""
    names = (f"glue_data/MNLI/{name}.tsv", f"multinli_1.0/multinli_1.0_{name}.txt")
    types = {"sentence1": str, "sentence2": str, "gold_label": str}
    for folder in metadata.resolve().parents[:2]:
        if files := _find(folder, *names):
            return _read_columns(
                files[0], types, separator="\t", quote_char=None, truncate_ragged_lines=True
            )
    raise InputError(
        f"{metadata} holds no text, and the benchmark's cached features are pickles, which are "
        f"not read. Unpack MultiNLI so that its folder has {names[0]} or {names[1]}."
    )


def _civilcomments(file: Path) -> Source:
    """CivilComments-WILDS (Koh et al. 2021): eight overlapping identities × two classes."""
    shares = ["toxicity", *IDENTITIES, "identity_any"]
    table = _read_columns(file, {"comment_text": str, "split": str, **dict.fromkeys(shares, float)})
    rows = table.select((pl.col(shares) >= 0.5).cast(pl.Int8), "split").rename({"toxicity": "y"})
    return Source(rows, "text", texts([table["comment_text"]]), "y", IDENTITIES, "membership")


def _subpopbench(file: Path) -> Source:
    """SubpopBench's metadata files (Yang et al. 2023), which also cover CheXpert."""
    rows = _read_columns(file, _SUBPOPBENCH_COLUMNS).with_columns(_NAMED_SPLIT)
    if "multinli" not in file.name and "civilcomments" not in file.name:
        # Where SubpopBench's own loaders look.
        folders = (file.parent / _WATERBIRDS_IMAGES, file.parent / _CELEBA_IMAGES)
        folder = next(filter(Path.is_dir, folders), file.parent)
        return image_source(_relocated(rows, folder), folder, "filename", "y", ("a",))
    positions = rows["filename"].cast(pl.UInt32, strict=False)
    if positions.null_count():
        raise InputError(f"'filename' in {file} must hold row numbers. Generate the file again.")
    if "multinli" in file.name:
        return _with_sentences(file, rows, positions, "y", "a")
    return Source(rows, "text", _subpopbench_comments(file, positions), "y", ("a",))


def _relocated(rows: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Paths start where SubpopBench's generator was run, which need be no place on this disk.

    The longest end of a path that is found from `folder`, or above it, shows what to replace.
    """
    names, folder = rows["filename"].drop_nulls(), folder.resolve()
    sample = names.gather_every(max(len(names) // _SAMPLED_PATHS, 1))
    if any((folder / name).is_file() for name in sample):
        return rows
    for name in sample:
        parts = PurePosixPath(name).parts
        for cut, up in product(range(len(parts)), range(_FOLDERS_ABOVE + 1)):
            start, end = "../" * up, "/".join(parts[cut:])
            if (folder / start / end).is_file():
                tails = pl.col("filename").str.strip_prefix(name.removesuffix(end))
                return rows.with_columns(filename=pl.lit(start) + tails)
    return rows


def _subpopbench_comments(metadata: Path, positions: pl.Series) -> list[tuple[str, ...]]:
    file = metadata.with_name(metadata.name.removeprefix("metadata_"))
    if not file.is_file():
        raise InputError(f"{metadata} holds no text. Put SubpopBench's {file.name} beside it.")
    comments = _read_columns(file, {"comment_text": str})["comment_text"]
    if (positions >= len(comments)).any():
        raise InputError(f"{metadata} names rows that {file.name} lacks. Generate both again.")
    return texts([comments[positions]])


def _find(path: Path, *patterns: str) -> list[Path]:
    """The matches inside a folder; or the file itself, if it has such a name."""
    if path.is_file():
        return [path] if any(path.match(Path(pattern).name) for pattern in patterns) else []
    return [file for pattern in patterns for file in sorted(path.glob(pattern))]


def _has_columns(file: Path, types: Mapping[str, type]) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        return {name.strip('"') for name in lines.readline().strip().split(",")} >= types.keys()


def _read_columns(file: Path, types: Mapping[str, type], **dialect: Any) -> pl.DataFrame:
    """The named columns of a benchmark's file, whose dialect and types are known."""
    try:
        table = pl.scan_csv(file, infer_schema=False, glob=False, **dialect)
        return table.select(pl.col(name).cast(kind) for name, kind in types.items()).collect()
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot read the columns {listing(types)} of {file} ({str(error).splitlines()[0]}). "
            "Check that it is the benchmark's own file, and whole."
        ) from error
