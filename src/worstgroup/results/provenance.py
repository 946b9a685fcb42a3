"""Where a run came from: when it was made, by what, and of which data and model."""

from dataclasses import dataclass

UNKNOWN = "Its provenance is unknown: it was saved by a release that did not record any."


@dataclass(frozen=True)
class Provenance:
    """When a repair was made, by which release, and from what.

    Attributes
    ----------
    date, version, seed : str, str, int
        The day in UTC, the release of worstgroup, and the `random_state` that repeats the repair.
    libraries : dict
        The versions of the libraries that did the arithmetic.
    rows, label : int, str or None
        The size of the data, and the name of its column of true classes.
    file, file_sha256 : str or None
        The name of the data's file or folder. A single file has the digest that `sha256sum` gives.
    data_digest : str
        A SHA-256 of every row's label, attributes, weight and part of the split, and of the
        features of a few hundred rows.
    model, model_digest : str
        The base model in words, and a SHA-256 of its weights or, failing those, of its scores.
    """

    date: str
    version: str
    seed: int
    libraries: dict[str, str]
    rows: int
    label: str | None
    file: str | None
    file_sha256: str | None
    data_digest: str
    model: str
    model_digest: str


def facts(provenance: Provenance | None) -> dict[str, str]:
    """For a report or an export's header."""
    if (own := provenance) is None:
        return {"provenance": UNKNOWN}
    found = {
        "date": own.date,
        "version": f"worstgroup {own.version}",
        "libraries": ", ".join(map(" ".join, own.libraries.items())),
        "seed": str(own.seed),
        "data": f"{own.rows:,} rows" + (f" of {own.file}" if own.file else ""),
        "file SHA-256": own.file_sha256,
        "data digest": own.data_digest,
        "base model": own.model,
        "base model digest": own.model_digest,
    }
    return {name: text for name, text in found.items() if text}
