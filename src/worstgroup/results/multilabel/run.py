"""The run of several labels: a folder of each label's own files, and one report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load
from scipy import special

from worstgroup.core.correction import Head
from worstgroup.evaluation.comparison import Verdict
from worstgroup.models.multilabel import binary_estimators
from worstgroup.results.multilabel.base import ByLabel
from worstgroup.results.provenance import facts
from worstgroup.results.repair import RepairResult
from worstgroup.results.repair_record import without_ids
from worstgroup.results.run import RUN, opened, run_files
from worstgroup.storage.arrays import encode_arrays
from worstgroup.storage.digest import digest
from worstgroup.storage.pickles import reduction

INDEX, HEAD = "multilabel.json", "head.safetensors"


@dataclass(frozen=True)
class Index:
    labels: tuple[str, ...]
    withheld: tuple[str, ...]
    has_head: bool


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelRun(ByLabel[RepairResult]):
    """`base_head` is the last layer, if it was given. `withheld` repairs are not applied."""

    base_head: Head | None = None
    withheld: tuple[str, ...] = ()

    @cached_property
    def _served(self) -> dict[str, RepairResult]:
        """Each label's model, as it predicts and is exported."""
        return {k: _undone(each) if k in self.withheld else each for k, each in self.items()}

    @property
    def outputs(self) -> tuple[str, ...]:
        """The base model's, which may be more than the labels."""
        output = self[self.labels[0]].base_model.spec.output
        return self.labels if output is None else output.names

    @property
    def thresholds(self) -> dict[str, float]:
        """For each label, the probability from which it is given: yours, or else 0.5."""
        return dict(zip(self, special.expit(self._offsets(self.labels)).tolist(), strict=True))

    def _offsets(self, names: Sequence[str]) -> Any:
        """The logits of those thresholds."""
        own = {label: each.base_model.spec.threshold for label, each in self.items()}
        return np.array(
            [t.margin if (t := own.get(n)) and t.is_probability else 0.0 for n in names]
        )

    def _provenance(self) -> dict[str, str]:
        """That of the labels together, which differ only in their digests."""
        own = [each.provenance for each in self.values() if each.provenance]
        names = "data_digest", "model_digest"
        digests: Any = {name: digest(*(getattr(each, name) for each in own)) for name in names}
        return facts(replace(own[0], **digests) if own else None)

    def _files(self) -> dict[str, bytes]:
        """The contents of its folder, but for the report."""
        files = {INDEX: RUN.encode(Index(self.labels, self.withheld, self.base_head is not None))}
        if self.base_head is not None:
            files[HEAD] = encode_arrays(self.base_head._asdict())
        for number, each in enumerate(self.values()):
            own = run_files(without_ids(each))
            files |= {f"labels/{number}/{name}": content for name, content in own.items()}
        return files

    def _opened(self, model: Any, **options: bool) -> Self:
        """With what only its user can supply: see `load`."""
        models = [model] * len(self.outputs)
        if model is not None and not isinstance(model, str | Path):
            models = binary_estimators(model, len(self.outputs))
        bases = {
            label: opened(each.base_model, models[self.outputs.index(label)], **options)
            for label, each in self.items()
        }
        return replace(self, results={k: replace(self[k], base_model=bases[k]) for k in self})

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = {"results": self.results, "withheld": self.withheld}
        return reduction(
            type(self), arguments | {"base_head": self.base_head and tuple(self.base_head)}
        )

    def __post_init__(self) -> None:
        object.__setattr__(self, "base_head", self.base_head and Head(*self.base_head))

    @classmethod
    def _read(cls, folder: Path) -> Self:
        index = RUN.decode(folder / INDEX, (folder / INDEX).read_bytes(), Index)
        results = {
            k: RepairResult._read(folder / f"labels/{j}") for j, k in enumerate(index.labels)
        }
        head = Head(**load((folder / HEAD).read_bytes())) if index.has_head else None
        return cls(results, head, index.withheld)


def _undone(result: RepairResult) -> RepairResult:
    return replace(
        result,
        correction=result.base_model.spec.unchanged(result.correction.width),
        selection=replace(result.selection, chosen=result.selection.original),
        verdict=Verdict.INCONCLUSIVE,
        after=result.before,
        change=None,
        risk=None,
    )
