"""The repaired model, with what was found about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Correction, Head, Prototypes
from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.types import Floats, Ints
from worstgroup.data.executors import executor_for
from worstgroup.data.validation.inputs import as_frame, count_rows, require_aligned
from worstgroup.models.base import as_inputs, require_same_width
from worstgroup.models.scores import are_probabilities
from worstgroup.report.pages import framed, repair_page, write_page
from worstgroup.report.summary import summarise_repair
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.export import export, merge_into
from worstgroup.workflow.run import Run, read_run, write_run


@dataclass(frozen=True, repr=False, eq=False)
class RepairResult(Run):
    """A repaired model and its verdict. docs/reference.md lists the fields."""

    before: AuditResult | None
    after: AuditResult | None
    threshold_shift: AuditResult | None

    @property
    def head(self) -> Head | None:
        """The base model's last layer with the repair merged in, if both are linear and known."""
        if self._base.head is None or not isinstance(self.correction, Correction):
            return None
        return self.correction.merge(self._base.head)

    def predict(self, features: Any, logits: Any = None, *, executor: Any = None) -> NDArray[Any]:
        """The repaired model's labels. `logits` is needed if the repair was given them."""
        codes = self._apply(partial(np.argmax, axis=1), features, logits, executor)
        is_mixed = len({type(value) for value in self.classes}) > 1
        return np.asarray(np.array(self.classes, dtype=object if is_mixed else None)[codes])

    def predict_proba(self, features: Any, logits: Any = None, *, executor: Any = None) -> Floats:
        """rows × classes. They reflect the repair's reweighting, not the groups' frequencies."""
        return self._apply(partial(special.softmax, axis=1), features, logits, executor)

    def merge_into(self, model: Any) -> Any:
        """A copy of a torch, transformers or scikit-learn model, with the repair merged in."""
        return merge_into(self, model)

    def export(
        self,
        path: str | PathLike[str],
        to: str,
        model: Any = None,
        *,
        allow_pickle: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write the repaired model for serving: 'transformers', 'sklearn', 'onnx' or 'head'."""
        export(self, path, to, model, allow_pickle=allow_pickle, overwrite=overwrite)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data that `json.dumps` accepts."""
        return dict(msgspec.json.decode(msgspec.json.encode(self._record())))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder with its report, replacing an earlier run but nothing else."""
        write_run(self, Path(path), overwrite=overwrite)

    def save_report(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the report alone, as one self-contained HTML page."""
        write_page(repair_page(self), path, overwrite=overwrite)

    def _repr_html_(self) -> str:
        return framed(repair_page(self))

    def __repr__(self) -> str:
        return f"<RepairResult: {summarise_repair(self).headline}>"

    def _apply(
        self, finish: Callable[[Floats], Any], features: Any, logits: Any, executor: Any
    ) -> NDArray[Any]:
        if getattr(features, "ndim", 2) == 1 and not self._base.spec.needs_estimator:
            raise InputError("features must be rows × columns. For one row, pass row[None].")
        rows = np.arange(count_rows(features, "features"))
        if not len(rows):
            return np.asarray(finish(np.zeros((1, len(self.classes))))[:0])
        require_aligned(features=features, logits=logits)
        spec, frame = self._base.spec, as_frame(logits)
        if (
            frame is not None
            and spec.score_columns
            and set(spec.score_columns) <= set(frame.columns)
        ):
            logits = frame.select(list(spec.score_columns)).to_native()
        inputs = as_inputs(features, logits)
        scores = None if spec.score_kind == "probabilities" else inputs.scores
        if scores is not None and len(scores) >= 10 and are_probabilities(scores):
            warn("These scores look like probabilities, but the repair takes logits.")
        on_block = partial(_corrected, self.correction, finish)
        with executor_for(executor) as pool:
            blocks = self._base.map_blocks(on_block, inputs, rows, executor=pool)
            return np.concatenate(list(blocks))


def _corrected(
    correction: Correction | Prototypes,
    finish: Callable[[Floats], Any],
    features: Floats,
    logits: Floats,
    _: Ints,
) -> Any:
    require_same_width(features, correction.width)
    return finish(correction.apply(features, logits))


def load(path: str | PathLike[str], *, model: Any = None) -> RepairResult:
    """Open a saved run. Pass `model` if the repair was of a Pipeline or a model with no head."""
    result = RepairResult(**read_run(Path(path)))
    base = result._base
    if model is not None:
        from worstgroup.models.estimators import wrap_estimator

        base = replace(base, estimator=wrap_estimator(model, base.spec.own_rule))
        if tuple(np.asarray(model.classes_).tolist()) != base.spec.classes:
            raise InputError(
                f"The run is for a model with the classes {listing(base.spec.classes)}. Pass the "
                "model that was repaired."
            )
    return replace(result, _base=base)
