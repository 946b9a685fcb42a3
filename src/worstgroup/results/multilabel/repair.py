"""What `repair` returns for several labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.notes import Note
from worstgroup.core.types import ArrayLike, ExecutorLike, FilePath, Floats
from worstgroup.evaluation.comparison import Verdict
from worstgroup.inputs.arrays import column_names
from worstgroup.inputs.multilabel import columns_of
from worstgroup.inputs.roles import Names, Roles
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.table import Table as InputTable
from worstgroup.inputs.tables.column_types import as_number
from worstgroup.models.base import Inputs
from worstgroup.models.new_rows import given_output, new_inputs, new_table
from worstgroup.neural.embedding.raw import as_repaired_features
from worstgroup.report.figures import Chart
from worstgroup.report.metrics import Metrics
from worstgroup.report.multilabel import LabelAudits
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.results.multilabel.audit import without_thresholds
from worstgroup.results.multilabel.base import under_labels
from worstgroup.results.multilabel.export import export, label_repairs, merge_into
from worstgroup.results.multilabel.run import MultilabelRun
from worstgroup.results.prediction import apply_to, embedded_rows
from worstgroup.results.repair import RepairResult
from worstgroup.results.repair_advice import lacks_threshold
from worstgroup.results.repair_record import without_ids
from worstgroup.results.run import REPORT, RUN, job_of
from worstgroup.storage.digest import digest


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelRepair(MultilabelRun):
    """A `RepairResult` for each of several labels, as in `result["toxic"]`, and the model of all.

    The labels share one split. `plot` draws each label's worst group before and after.

    Examples
    --------
    >>> import worstgroup as wg
    >>> rng = np.random.default_rng(0)
    >>> features, weight = rng.normal(size=(600, 3)), np.eye(3)[:2]
    >>> labels = (features @ weight.T > rng.normal(size=(600, 2))).astype(int)
    >>> result = wg.repair(features, labels, head=(weight, [2, 0]), threshold=[0.5, 0.4])
    >>> str(result[0].verdict), result.predict(features).shape
    ('improved', (600, 2))
    """

    @property
    def verdict(self) -> Verdict:
        """'improved' if some label is, allowing for their number, and none is worse."""
        return self._audits.verdict

    @property
    def warnings(self) -> tuple[Note, ...]:
        """Those of each label, once, after the labels that they are of."""
        return under_labels({label: each.warnings for label, each in self.items()})

    @property
    def head(self) -> Head | None:
        """The model's whole last layer with the repairs merged in, to be read at `thresholds`."""
        base = self[self.labels[0]].base_model
        is_linear = all(isinstance(each.correction, Correction) for each in self.values())
        if base.head is None or base.spec.encoder is not None or not is_linear:
            return None
        repair = label_repairs(self)
        return repair.head and repair.correction.merge(repair.head)

    def only(self, labels: Sequence[str] | None = None) -> Self:
        """A copy that repairs only those labels, and gives the others as the base model does.

        By default they are the confirmed ones: those that improved within their limits, and any
        whose base model exceeds a limit.
        """
        if labels is None:
            labels = [label for label, each in self.items() if _is_confirmed(each)]
        labels = [labels] if isinstance(labels, str) else list(map(str, labels))
        for label in labels:
            require_choice("label", label, self.labels)
        return replace(self, withheld=tuple(label for label in self if label not in labels))

    def predict(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        executor: ExecutorLike | None = None,
    ) -> NDArray[Any]:
        """A 0 or 1 for each row and each of `labels`.

        The arguments are those of `RepairResult.predict`, with one column of `logits` a label.
        Where a judge gave no answer and the repair cannot decide, the entry is -1.
        """
        margins = self._margins(features, logits, predictions, executor)
        return np.where(np.isnan(margins), -1, margins > 0)

    def predict_proba(
        self,
        features: ArrayLike | Dataset,
        logits: ArrayLike | None = None,
        *,
        predictions: ArrayLike | None = None,
        executor: ExecutorLike | None = None,
    ) -> Floats:
        """A probability for each row and label, which decides at `thresholds`, as an export's do.

        They reflect the repair's reweighting: for frequencies, see a label's `predict_risk`.
        """
        margins = self._margins(features, logits, predictions, executor)
        return np.asarray(special.expit(margins + self._offsets(self.labels)))

    def merge_into(self, model: object, *, allow_worse: bool = False) -> Any:
        """As `RepairResult.merge_into`. The copy has every output, and your thresholds still apply.

        A scikit-learn model comes back as a `MultiOutputClassifier`, whose `predict` applies them.
        """
        return merge_into(self, model, allow_worse=allow_worse)

    def export(self, path: FilePath, to: str, model: object = None, **options: bool) -> None:
        """As `RepairResult.export`, with the same formats and options."""
        export(self, path, to, model, **options)

    def save(self, path: FilePath, *, overwrite: bool = False, show: None = None) -> None:
        """Write one run folder with its report, for `load` to open."""
        if show is not None:
            raise InputError("A report of several labels shows no rows. Save one label's for that.")
        files = self._files()
        job = digest(self.labels, self.withheld, *map(job_of, self.values()))
        with RUN.writing(Path(path), job, overwrite=overwrite) as folder:
            for name, content in {**files, REPORT: self._page().encode()}.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)

    def summary(self) -> Summary:
        audits, warned = self._audits, [label for label, each in self.items() if each.warnings]
        if not audits.after:
            advice = "Audit the result on rows that neither the model nor the repair has seen."
            return Summary(
                "Not assessed: there were no test rows",
                {"What to do next": advice},
                self._shared_notes,
            )
        doubtful = [label for label in audits.changes if not _is_confirmed(self[label])]
        advice = "Weigh each label's gain against its alerts, in the table." * bool(audits.changes)
        if doubtful:
            advice = (
                f"Do not deploy the repair of {listing(doubtful, 5)}, which the test rows do not "
                "confirm. `only()` (--confirmed-only) leaves those labels as they were. "
                f"{advice if len(doubtful) < len(audits.changes) else ''}"
            )
        is_by_class = all(each.judged_on == "classes" for each in self.values())
        answers = audits.answers() | {
            "Groups": "With no attributes, only each label's two classes were judged: a group "
            "inside one may differ." * is_by_class,
            "Thresholds": without_thresholds([k for k in self if lacks_threshold(self[k])]),
            "Left out": f"You left {listing(self.withheld)} unrepaired." * bool(self.withheld),
            "Warnings": f"The report has warnings on {listing(warned)}." * bool(warned),
            "What to do next": advice or "Keep the original model.",
        }
        return Summary(audits.headline(), answers, self._shared_notes, self.warnings)

    def tables(self) -> list[Table]:
        return [self._audits.overview()] if self._audits.after else []

    def _table(self, source: Any, scores: Any, *kept: str) -> InputTable:
        """With the columns that any label reads."""
        first, *others = (each.base_model for each in self.values())
        own = ((*(b.spec.score_columns or ()), *(b.spec.feature_names or ())) for b in others)
        return new_table(first, source, scores, *kept, *chain.from_iterable(own))

    def _inputs(self, table: InputTable, scores: Any, embedded: Any) -> Iterator[Inputs]:
        """Each label's. `embedded` are the features, if a network just made them."""
        if isinstance(named := Roles(scores=scores).found_in(table).scores, Names):
            reads_scores = self[self.labels[0]].base_model.spec.reads == "scores"
            scores = table.select(named, as_number if reads_scores else None)
        for label, each in self.items():
            yield new_inputs(each.base_model, table, self._scores_of(label, scores), embedded)

    def _scores_of(self, label: str, scores: Any) -> Any:
        own = self[label].base_model.spec.score_columns
        if scores is None:
            return None
        if own and own[0] in (column_names(scores) or ()):
            return InputTable.open(scores).column(own[0])
        columns = columns_of(scores, "logits")
        for names in (self.outputs, self.labels):
            if len(names) == len(columns):
                return columns[names.index(label)]
        raise InputError(
            f"logits has {len(columns):,} columns. Pass one for each of {listing(self.outputs)}."
        )

    def _margins(self, features: Any, logits: Any, predictions: Any, executor: Any) -> Floats:
        base = self[self.labels[0]].base_model
        logits = given_output(base.spec, logits, predictions)
        is_raw = base.spec.network is not None and not hasattr(features, "shape")
        table = self._table(as_repaired_features(base, features) if is_raw else features, logits)
        inputs = self._inputs(table, logits, embedded_rows(self[self.labels[0]], table))
        pairs = zip(self._served.values(), inputs, strict=True)
        return np.hstack([apply_to(each, margins, own, executor) for each, own in pairs])

    @property
    def _audits(self) -> LabelAudits:
        judged = {k: (r.before, r.after, r.change) for k, r in self.items()}
        found = {k: (old, new, c) for k, (old, new, c) in judged.items() if old and new and c}
        changed = [k for k in found if self._served[k].selection.chosen.source != "original"]
        return LabelAudits(
            {label: new if label in changed else old for label, (old, new, _) in found.items()},
            {label: old for label, (old, _, _) in found.items()},
            {label: (self[label].verdict, found[label][2]) for label in changed},
        )

    def _findings(self) -> dict[str, Any]:
        labels = {label: without_ids(each).to_dict() for label, each in self.items()}
        return {"verdict": self.verdict, "withheld": self.withheld, "labels": labels}

    def _metrics(self) -> Metrics:
        return ((label, each._metrics()) for label, each in self._served.items())

    def _by_group(self) -> Table | None:
        return self._audits.by_group() if self._audits.after else None

    def _chart(self) -> Chart:
        if not self._audits.after:
            raise InputError("There were no test rows, so there is nothing to plot. Mark some.")
        return self._audits.chart()


def margins(_: Floats, repaired: Floats) -> Any:
    return np.diff(repaired)


def _is_confirmed(result: RepairResult) -> bool:
    before, after = result.before, result.after
    if before is None or after is None or after.broken_limits or lacks_threshold(result):
        return False
    return result.verdict is Verdict.IMPROVED or bool(before.broken_limits)
