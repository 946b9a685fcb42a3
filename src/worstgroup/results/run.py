"""The run folder: a JSON record, safetensors arrays and the report. See docs/formats.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from safetensors.numpy import load

from worstgroup.core.correction import Correction, Head, Prototypes
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.core.review import ReviewRule
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models.base import BaseModel, BaseSpec, base_model
from worstgroup.report.preview.galleries import RowPreviewer
from worstgroup.results.repair_record import RepairRecord, without_ids
from worstgroup.results.repair_report import repair_page
from worstgroup.storage.arrays import as_bits, encode_arrays
from worstgroup.storage.artifact import Artifact
from worstgroup.storage.digest import digest
from worstgroup.storage.pickles import reduction

RECORD, REPORT = "run.json", "report.html"
CORRECTION, BASE, ROWS = "correction.safetensors", "base.safetensors", "rows.safetensors"
RUN = Artifact("run", 3)


@dataclass(frozen=True)
class _Document:
    base: BaseSpec
    result: RepairRecord
    frontier_risks: tuple[Risk | None, ...] = ()


class PointModel(NamedTuple):
    """The model at a point of the frontier. Its risks are fitted only if they are asked for."""

    correction: Correction | Prototypes
    risk: Callable[[], Risk | None]

    @classmethod
    def stored(cls, correction: Correction | Prototypes, risk: Risk | None) -> "PointModel":
        return cls(correction, lambda: risk)


@dataclass(frozen=True, repr=False, eq=False)
class Run(RepairRecord):
    """A repair's record with its model, and with that of each point of its frontier."""

    correction: Correction | Prototypes
    rows: dict[str, Ints]
    spread_attributes: dict[str, pl.DataFrame]
    base_model: BaseModel
    frontier_models: tuple[PointModel, ...]
    review_rule: ReviewRule | None = None
    feature_means: Floats | None = None  # of the held-out rows

    @property
    def classes(self) -> tuple[Value, ...]:
        """The label of each column of `predict_proba`."""
        return self.base_model.spec.classes

    @property
    def uses_extra_features(self) -> bool:
        """Whether a second embedding gained on held-out rows, so that `predict` needs it too."""
        return self.base_model.spec.extra is not None

    def _record(self) -> RepairRecord:
        return RepairRecord(**{f.name: getattr(self, f.name) for f in fields(RepairRecord)})

    def __reduce__(self) -> tuple[Any, ...]:
        base = self.base_model
        options = {"allow_pickle": base.allows_pickle, "check_scores": base.checks_scores}
        model = None if base.estimator is None else base.estimator.model
        return reduction(type(self), {"files": run_files(self), "model": model, **options})

    @classmethod
    def _read(cls, folder: Path) -> Self:
        names = RECORD, CORRECTION, BASE, ROWS
        return cls._from_files({name: (folder / name).read_bytes() for name in names}, folder)

    @classmethod
    def _from_files(
        cls, files: Mapping[str, bytes], folder: Path = Path("The pickled run"), **options: Any
    ) -> Self:
        """The inverse of `run_files`. `options` are those of `load`."""
        document = RUN.decode(folder / RECORD, files[RECORD], _Document)
        arrays, base, bits = (load(files[name]) for name in (CORRECTION, BASE, ROWS))
        correction, *others = (
            Prototypes(arrays[f"{at}points"])
            if f"{at}points" in arrays
            else Correction(arrays[f"{at}weight"], arrays[f"{at}bias"], arrays[f"{at}scale"].item())
            for at in _prefixes(len(document.frontier_risks))
        )
        layers = [Head(base[f"{j}.weight"], base[f"{j}.bias"]) for j in range(len(base) // 2)]
        model = base_model(document.base, layers)
        found = {each.name: getattr(document.result, each.name) for each in fields(RepairRecord)}
        stages = filter(bits.__contains__, document.result.seen)
        rule = None
        if "review.weight" in arrays:
            rule = ReviewRule(arrays["review.weight"], arrays["review.bias"].item())
        return cls(
            **found,
            review_rule=rule,
            feature_means=arrays.get("feature_means"),
            correction=correction,
            frontier_models=tuple(map(PointModel.stored, others, document.frontier_risks)),
            rows={stage: np.flatnonzero(np.unpackbits(bits[stage])) for stage in stages},
            spread_attributes={},
            base_model=opened(model, **options),
        )


def opened(
    base: BaseModel, model: Any = None, *, allow_pickle: bool = False, check_scores: bool = True
) -> BaseModel:
    """A stored base model, with what only its user can supply: see `load`."""
    base = replace(base, allows_pickle=allow_pickle, checks_scores=check_scores)
    if isinstance(model, str | PathLike):
        if base.spec.network is None or not base.spec.network.model:
            raise InputError("This run names no network, so model must be a fitted classifier.")
        moved = replace(base.spec.network, model=fspath(model))
        base = replace(base, spec=replace(base.spec, network=moved))
    elif model is not None:
        base = base.with_model(model)
    return base


def require_run_place(path: Path, *, overwrite: bool = False) -> None:
    RUN.require_place(path, overwrite=overwrite)


def report_of(run: Run, previewer: RowPreviewer | None) -> str:
    """Only the report holds the rows that `previewer` shows."""
    if previewer is None:
        return repair_page(run)
    spec = run.base_model.spec
    read = [column.name for column in spec.encoder.columns] if spec.encoder else spec.columns
    galleries = previewer.galleries([group.rows for group in run.suspected], read or ())
    if run.suspected and not galleries:
        text = "This run was saved without its suspected groups' rows. Repair again to see them."
        warn(Note("rows-not-saved", text))
    elif previewer.model is not None and not galleries:
        text = "The repair has no suspected groups, so there was nothing to find words for."
        warn(Note("no-suspected-groups", text))
    return repair_page(run, galleries, shows_rows=True)


def write_run(
    run: Run, path: Path, previewer: RowPreviewer | None = None, *, overwrite: bool = False
) -> None:
    """The same repair is the same job, on any day, and whether or not its report shows rows."""
    with RUN.writing(path, job_of(run), overwrite=overwrite) as folder:
        (folder / REPORT).write_bytes(report_of(run, previewer).encode())
        for name, content in run_files(without_ids(run) if previewer is None else run).items():
            (folder / name).write_bytes(content)


def job_of(run: Run) -> str:
    return digest(*run_files(replace(without_ids(run), provenance=None)).values())


def _prefixes(n_points: int) -> list[str]:
    """Of the arrays' names: the repair's own correction, and then each point's."""
    return ["", *(f"frontier.{number}." for number in range(n_points))]


def run_files(run: Run) -> dict[str, bytes]:
    """The contents of a run's folder, but for the report."""
    base = run.base_model
    layers = {
        f"{j}.{name}": array
        for j, layer in enumerate(filter(None, [*base.hidden, base.head]))
        for name, array in layer._asdict().items()
    }
    points = run.frontier_models
    models = run.correction, *(each.correction for each in points)
    corrections = {
        f"{at}{name}": array
        for at, model in zip(_prefixes(len(points)), models, strict=True)
        for name, array in vars(model).items()
    }
    if run.review_rule is not None:
        corrections |= {f"review.{name}": array for name, array in vars(run.review_rule).items()}
    if run.feature_means is not None:
        corrections["feature_means"] = run.feature_means
    # Decoded once, so that a whole number in a field of floats is written as it will be read.
    record = RUN.encode(_Document(base.spec, run._record(), tuple(each.risk() for each in points)))
    return {
        RECORD: RUN.encode(RUN.decode(Path(RECORD), record, _Document)),
        CORRECTION: encode_arrays(corrections),
        BASE: encode_arrays(layers),
        ROWS: encode_arrays({stage: as_bits(rows) for stage, rows in run.rows.items()}),
    }
