"""A model with several labels as one binary model per label, over the same `Data`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import as_array, as_head, as_numbers, column_names, thinned
from worstgroup.inputs.data import Data
from worstgroup.inputs.multilabel import columns_of
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.cells import column_key
from worstgroup.models.base import head_logits
from worstgroup.models.network_outputs import placeholder_names
from worstgroup.models.scores import are_probabilities
from worstgroup.models.spec import LabelOutput, ModelSpec

_CHECKED_ROWS = 5000
_CLEARLY_BETTER = 0.15  # in AUROC
_NAME_THEM = "Name each output, in the model's order, with classes=[...] (--classes)."


class Problem(NamedTuple):
    data: Data
    spec: ModelSpec


def per_label(given: Any, labels: Sequence[str], name: str) -> dict[str, Any]:
    """An argument that is one for all labels, a list in their order, or a dict by their names."""
    if isinstance(given, Mapping):
        if strangers := [key for key in given if str(key) not in labels]:
            raise InputError(
                f"{name} names {listing(strangers)}. The labels are {listing(labels)}."
            )
        return dict.fromkeys(labels) | {str(key): value for key, value in given.items()}
    if hasattr(given, "to_dict") and hasattr(given, "iloc") and set(given.index) <= set(labels):
        return per_label(given.to_dict(), labels, name)
    if isinstance(given, str) or not np.iterable(given):
        return dict.fromkeys(labels, given)
    if len(listed := getattr(given, "tolist", lambda: list(given))()) != len(labels):
        raise InputError(
            f"{name} has {len(listed):,} entries for {len(labels):,} labels. Give one for each, "
            "in their order, or one for all."
        )
    return dict(zip(labels, listed, strict=True))


def binary_problems(data: Data, arguments: Mapping[str, Any]) -> dict[str, Problem]:
    """From a job's arguments. The model may have more outputs than there are labels."""
    labels, given = list(data.label_columns), ModelSpec.of({**arguments, "threshold": None})
    thresholds, spec = per_label(arguments["threshold"], labels, "threshold"), given.for_data(data)
    columns = {role: getattr(data.values, role) for role in ("scores", "predictions", "against")}
    columns = {role: values for role, values in columns.items() if values is not None}
    names = {
        role: _outputs(data, column_names(values), len(columns_of(values, role)), given.classes)
        for role, values in columns.items()
    }
    outputs, models = names.get("scores") or names.get("predictions"), list[Any]()
    if spec.head is not None:
        spec = replace(spec, head=(head := whole_head(spec.head)))
        outputs = _head_outputs(data, head, spec.classes, given)
    elif spec.model is not None:
        models = binary_estimators(spec.model)
        outputs = _outputs(data, None, len(models), spec.classes)
    _require_clear_scale(columns.get("scores", columns.get("predictions")), thresholds, spec)
    problems = {}
    for label in labels:
        output = None if outputs is None else LabelOutput(outputs, outputs.index(label))
        model = models[output.place] if output and models else spec.model
        own = replace(spec, model=model, threshold=thresholds[label]).for_output(output)
        values = {role: _column(columns[role], names[role].index(label), label) for role in names}
        problems[label] = Problem(data.for_label(label, **values), own)
    if given.classes is None and outputs is not None:
        _require_plain_order(data, problems, [*columns.values()][:1], spec.head)
    return problems


def whole_head(given: Any) -> Head:
    """One row per label, also where there is one label."""
    head = as_head(given)
    is_one = len(np.atleast_2d(as_array(given[0], "head"))) == 1
    return Head(*(np.diff(part, axis=0) for part in head)) if is_one else head


def binary_estimators(model: Any, count: int | None = None) -> list[Any]:
    """Each label's own classifier, behind the steps that they share."""
    from sklearn.multiclass import OneVsRestClassifier  # scikit-learn is slow to import
    from sklearn.multioutput import MultiOutputClassifier
    from sklearn.pipeline import make_pipeline

    from worstgroup.models.estimators import unwrap

    steps, final = unwrap(model)
    is_binary = isinstance(final, OneVsRestClassifier) and getattr(final, "multilabel_", False)
    if not (is_binary or isinstance(final, MultiOutputClassifier)) or not hasattr(
        final, "estimators_"
    ):
        raise InputError(
            "With several labels, model must be a fitted MultiOutputClassifier or "
            f"OneVsRestClassifier of those, and this {type(final).__name__} is not. Pass its "
            "probabilities as logits= (--scores), with one column per label."
        )
    if count not in (None, len(final.estimators_)):
        raise InputError(f"The repair is for a model with {count:,} labels. Pass that model.")
    return [make_pipeline(*steps, each) if steps else each for each in final.estimators_]


def _head_outputs(data: Data, head: Head, classes: Any, given: ModelSpec) -> tuple[str, ...]:
    count = len(head.bias)
    if classes is not None and list(classes) == placeholder_names(count):
        classes = None
    is_stored = given.head is None and given.classes is None
    if is_stored and not data.table.store.is_multilabel and count != len(data.label_columns):
        raise InputError(
            f"The store's head chooses one of {count:,} classes, and there are "
            f"{len(data.label_columns):,} labels. Embed again with head=False (--no-head). Or the "
            f"head may have one output per label. {_NAME_THEM}"
        )
    return _outputs(data, None, count, classes)


def _outputs(data: Data, names: Sequence[str] | None, count: int, stated: Any) -> tuple[str, ...]:
    """The name of each output. That of a label is spelled as the label is."""
    labels = list(data.label_columns)
    if stated is not None:
        spelled = {column_key(label): label for label in labels}
        outputs = tuple(spelled.get(column_key(str(name)), str(name)) for name in stated)
        if len(outputs) != count or len(set(outputs)) < count or not set(labels) <= set(outputs):
            raise InputError(
                f"The model's {count:,} outputs are named {listing(outputs)}, and the labels are "
                f"{listing(labels)}. {_NAME_THEM}"
            )
        return outputs
    found = _by_name(labels, names or ())
    rest = [label for label in labels if label not in found.values()]
    if rest and count != len(labels):
        raise InputError(
            f"The model has {count:,} outputs for {len(labels):,} labels, and nothing says which "
            f"output is for {rest[0]!r}. {_NAME_THEM}"
        )
    others = iter(rest or (name for j, name in enumerate(names or ()) if j not in found))
    return tuple(found[place] if place in found else next(others) for place in range(count))


def _by_name(labels: Sequence[str], names: Sequence[str]) -> dict[int, str]:
    """The places of names such as p_toxic. The longest label is first, as severe_toxic."""
    found: dict[int, str] = {}
    words = [_words(name) for name in names]
    for label in sorted(labels, key=len, reverse=True):
        free = (j for j, name in enumerate(words) if j not in found and _words(label) in name)
        if (place := min(free, key=lambda j: len(words[j]), default=None)) is not None:
            found[place] = label
    return found


def _words(name: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", name.casefold()), ""])


def _column(values: Any, place: int, label: str) -> Any:
    """As a frame, so that a run and its exports know the column by a name."""
    if names := column_names(values):
        return Table.open(values).select([names[place]])
    column = np.asarray(columns_of(values, "scores")[place])
    return column if column.dtype == object else pl.DataFrame({f"{label}_score": column})


def _require_clear_scale(scores: Any, thresholds: Mapping[str, Any], spec: ModelSpec) -> None:
    """A threshold is on its score's scale, but those of a network's logits rarely are."""
    given = [each for each in thresholds.values() if isinstance(each, float)]
    if scores is None or spec.score_kind or not given or not all(0 < each < 1 for each in given):
        return
    if not are_probabilities(np.nan_to_num(as_numbers(scores, "scores")).reshape(-1, 1)):
        raise InputError(
            "The thresholds look like probabilities, and the scores do not. Pass the scores' "
            "sigmoids or, if the thresholds are on the scores' scale, set score_kind='logits' "
            "(--score-kind logits)."
        )


def checked_rows(data: Data) -> Ints:
    """Test rows have no say in a repair, but an audit may have no others."""
    return thinned(rows if len(rows := data.parts.held_out) else data.parts.test, _CHECKED_ROWS)  # type: ignore[no-any-return]


def _require_plain_order(
    data: Data, problems: Mapping[str, Problem], given: Sequence[Any], head: Head | None
) -> None:
    rows, places = checked_rows(data), [each.spec.output for each in problems.values()]
    if head is not None and data.matrix[0] is not None:
        outputs = head_logits(head, data.matrix[0], rows)
    elif given and (cells := as_array(given[0], "scores")).dtype.kind in "biuf":
        outputs = cells.reshape(len(cells), -1)[rows]
    else:
        return
    require_label_order(data, rows, outputs[:, [each.place for each in places if each]])


def require_label_order(data: Data, rows: Ints, outputs: Floats) -> None:
    """Refuses outputs (rows × labels) that would explain the labels far better in another order."""
    from scipy import optimize, stats  # slow to import

    names = list(data.label_columns)
    is_positive = np.array([data.label_columns[name].codes[rows] == 1 for name in names])
    ranks = stats.rankdata(np.nan_to_num(outputs.astype(float)), axis=0) / max(len(rows), 1) - 0.5
    positives = is_positive.sum(axis=1, keepdims=True)
    evidence = np.maximum(positives * (1 - positives / max(len(rows), 1)), 1)
    aurocs = is_positive @ ranks / evidence  # less a half
    own, best = optimize.linear_sum_assignment(aurocs, maximize=True)
    gains = aurocs[own, best] - aurocs[own, own]
    if (is_clear := gains > _CLEARLY_BETTER + 1.5 / np.sqrt(evidence[:, 0])).any():
        first = int(is_clear.argmax())
        raise InputError(
            f"The output that was taken for {names[best[first]]!r} explains {names[first]!r} far "
            f"better than its own does, so the labels seem to be in another order. {_NAME_THEM}"
        )
