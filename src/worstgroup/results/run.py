"""The run folder: a JSON record, safetensors arrays and the report. See docs/formats.md."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from worstgroup.core.correction import Correction, Head, Prototypes
from worstgroup.core.errors import InputError
from worstgroup.core.notes import warn
from worstgroup.core.types import Ints, Value
from worstgroup.evaluation.audit import NO_KNOWN_GROUP
from worstgroup.models.base import BaseModel, BaseSpec, Threshold
from worstgroup.report.pages import is_report, repair_page
from worstgroup.report.preview.viewer import Viewer
from worstgroup.report.record import RepairRecord, without_ids
from worstgroup.results.audit import AuditResult
from worstgroup.storage.files import other_output, require_own_folder, surviving, writing_folder

FORMAT_VERSION = 3
RECORD = "run.json"
CORRECTION = "correction.safetensors"
BASE = "base.safetensors"
ROWS = "rows.safetensors"
REPORT = "report.html"
RUN_FILES = frozenset({RECORD, CORRECTION, BASE, ROWS, REPORT})
_AUDITS = ("before", "after", "threshold_shift", "same_alerts", "without_limit")
_THRESHOLD_NOTE = re.compile(
    r"Scores were read as (?P<kind>[a-z ]+), .*; (?P<unit>a probability of )?(?P<value>\S+) or "
    r"more is (?P<positive>.*)\."
)


@dataclass(frozen=True, repr=False, eq=False)
class Run(RepairRecord):
    """A repair's record with its model."""

    correction: Correction | Prototypes
    rows: dict[str, Ints]
    spread_attributes: dict[str, pl.DataFrame]
    base_model: BaseModel

    @property
    def classes(self) -> tuple[Value, ...]:
        """The label of each column of `predict_proba`."""
        return self.base_model.spec.classes

    def _record(self) -> RepairRecord:
        return RepairRecord(**{f.name: getattr(self, f.name) for f in fields(RepairRecord)})


@dataclass(frozen=True)
class _Version:
    format_version: int


@dataclass(frozen=True)
class _Document(_Version):
    base: BaseSpec
    result: RepairRecord


def require_run_place(path: Path, *, overwrite: bool = False) -> None:
    require_own_folder(path, RUN_FILES, _is_run, overwrite=overwrite)


def report_of(run: Run, viewer: Viewer | None) -> str:
    """Only the report holds the rows that `viewer` shows."""
    if viewer is None:
        return repair_page(run)
    spec = run.base_model.spec
    read = [column.name for column in spec.encoder.columns] if spec.encoder else spec.columns
    galleries = viewer.galleries([group.rows for group in run.suspected], read or ())
    if run.suspected and not galleries:
        warn("This run was saved without its suspected groups' rows. Repair again to see them.")
    elif viewer.model is not None and not galleries:
        warn("The repair has no suspected groups, so there was nothing to find words for.")
    return repair_page(run, galleries, shows_rows=True)


def write_run(
    run: Run, path: Path, viewer: Viewer | None = None, *, overwrite: bool = False
) -> None:
    require_run_place(path, overwrite=overwrite)
    bare = _files(without_ids(run))
    if not overwrite and (surviving(path) / RECORD).is_file() and _stored_files(path) != bare:
        raise other_output(path, "another repair")
    files = (bare if viewer is None else _files(run)) | {REPORT: report_of(run, viewer).encode()}
    with writing_folder(path, RUN_FILES) as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)


def _files(run: Run) -> dict[str, bytes]:
    """All but the report."""
    document = _Document(FORMAT_VERSION, run.base_model.spec, run._record())
    layers = [
        *run.base_model.hidden,
        *([] if run.base_model.head is None else [run.base_model.head]),
    ]
    base = {
        f"{j}.{name}": array
        for j, layer in enumerate(layers)
        for name, array in layer._asdict().items()
    }
    # Decoded once, so that a whole number in a field of floats is written as it will be read.
    document = msgspec.json.decode(msgspec.json.encode(document, enc_hook=str), type=_Document)
    return {
        RECORD: msgspec.json.format(msgspec.json.encode(document)),
        CORRECTION: _arrays(vars(run.correction)),
        BASE: _arrays(base),
        ROWS: _arrays({stage: _as_bits(rows) for stage, rows in run.rows.items()}),
    }


def _stored_files(path: Path) -> dict[str, bytes] | None:
    """As this release would write the run that is there."""
    try:
        return _files(without_ids(Run(**read_run(path))))
    except InputError:
        return None


def read_run(path: Path) -> dict[str, Any]:
    """The fields of a `Run`."""
    path = surviving(path)
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a saved run: it has no {RECORD}. Name a repair's folder.")
    try:
        text = (path / RECORD).read_bytes()
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade worstgroup."
            )
        document = msgspec.json.decode(text, type=_Document)
        arrays, base, bits = (load_file(path / name) for name in (CORRECTION, BASE, ROWS))
        correction = (
            Prototypes(arrays["points"])
            if "points" in arrays
            else Correction(arrays["weight"], arrays["bias"], float(arrays["scale"].item()))
        )
        layers = [Head(base[f"{j}.weight"], base[f"{j}.bias"]) for j in range(len(base) // 2)]
        rows: dict[str, Ints] = {
            stage: np.flatnonzero(np.unpackbits(bits[stage])) for stage in document.result.seen
        }
    except (msgspec.DecodeError, SafetensorError, OSError, KeyError) as error:
        raise InputError(
            f"The run {path} is damaged ({error}). Restore it or repair again."
        ) from error
    spec = document.base if version > 2 else _with_threshold(document.base, document.result.notes)
    model = BaseModel(spec, layers[-1] if layers else None, tuple(layers[:-1]))
    found = vars(document.result)
    for name in filter(found.get, _AUDITS):
        audit = AuditResult.of(found[name])
        # Format version 1 says this in a note alone.
        found[name] = replace(audit, has_known_groups=NO_KNOWN_GROUP not in audit.notes)
    return found | {
        "correction": correction,
        "rows": rows,
        "spread_attributes": {},
        "base_model": model,
    }


def _with_threshold(spec: BaseSpec, notes: Iterable[str]) -> BaseSpec:
    """Format version 2 gives the user's threshold in a note alone."""
    for found in filter(None, map(_THRESHOLD_NOTE.fullmatch, notes)):
        is_probability = bool(found["unit"]) or found["kind"] == "probabilities"
        positive = int(found["positive"] != repr(spec.classes[0]))
        return replace(spec, threshold=Threshold(float(found["value"]), positive, is_probability))
    return spec


def _is_run(folder: Path) -> bool:
    has_own_report = not (folder / REPORT).is_file() or is_report(folder / REPORT)
    return (folder / RECORD).is_file() and (folder / CORRECTION).is_file() and has_own_report


def _arrays(arrays: Mapping[str, Any]) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def _as_bits(rows: Ints) -> NDArray[np.uint8]:
    return np.packbits(np.bincount(rows, minlength=1).astype(bool))
