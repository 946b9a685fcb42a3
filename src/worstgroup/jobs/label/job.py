"""`label`: choose the rows whose attribute is worth knowing, and ask for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from worstgroup.core.columns import loose_key
from worstgroup.core.errors import InputError, listing, require_choice, require_torch
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping
from worstgroup.core.options import Whole, check_option
from worstgroup.core.splits import Split, seeded
from worstgroup.core.types import (
    ArrayLike,
    Classifier,
    FilePath,
    Frame,
    HeadLike,
    Ints,
    Progress,
    Value,
    no_progress,
)
from worstgroup.inputs.annotations import CANNOT_TELL, Identity, answered, drawn
from worstgroup.inputs.arrays import as_column, count_rows
from worstgroup.inputs.data import Data
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.stores.store import Dataset, with_media
from worstgroup.inputs.table import Source
from worstgroup.inputs.vectors import holds_vectors
from worstgroup.jobs.label.rounds import RowSampler
from worstgroup.jobs.repair.prepare import Task, prepare
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.auto.method import Auto
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.report.preview.rows import rows_to_show
from worstgroup.results.answers_folder import is_labels_folder, require_labels_place
from worstgroup.results.labels import Labels, load_labels

_FOR_REPAIR, _FOR_AUDIT, _FOR_A_MODEL = 40, 200, 1000
_PILOT_SHARE = 0.35
_NOT_SHOWN = ("labels", "scores", "split")


def label(
    features: ArrayLike | Source | None,
    labels: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    head: HeadLike | None = None,
    model: Classifier | None = None,
    split: ArrayLike | None = None,
    ask: Callable[[Ints], ArrayLike] | str | None = None,
    budget: int | None = None,
    purpose: Literal["repair", "audit", "both"] = "both",
    attribute: str | None = None,
    values: Sequence[Value] | None = None,
    previous: Labels | None = None,
    answers: Sequence[FilePath] = (),
    out: FilePath | None = None,
    show: Dataset | Frame | None = None,
    text: str | None = None,
    image: str | None = None,
    command: str | None = None,
    subjects: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    allow_pickle: bool = False,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Labels:
    """Choose rows within a budget, ask for their attribute, and keep the answers.

    Parameters
    ----------
    features, labels, logits, head, model, split
        The rows and the base model, as in `repair`: arrays, or a store or frame and column names.
        With no split, one is drawn and kept with the answers; for an audit alone, every row is
        then a test row.
    ask : callable or str, optional
        A function from an array of row numbers to their values, with None for can't tell. Or the
        name of a Hugging Face model, whose answers are marked model-labelled. By default, the rows
        wait for a person, in the page and the table that `out` gets.
    budget : int, optional
        The rows to add. Default: 40 for a repair and 200 for an audit; a model gets 1,000 each.
    purpose : {'both', 'repair', 'audit'}
        A repair learns from held-out rows. An audit estimates from a probability sample of the test
        rows. A verdict on the groups needs both.
    attribute : str, optional
        Its name.
    values : sequence, optional
        The possible answers. The page needs them, and a model reads them as descriptions.
    previous : Labels, optional
        Earlier answers, to which this round is added. By default, those in `out`.
    answers : list of path, optional
        The page's downloads or filled tables, to be taken in. The default `budget` is then 0.
    out : path, optional
        A folder to keep the answers in.
    show : store or frame, optional
        What a person or a model looks at: a store's pictures or texts, or a table's cells. Given
        column names, the default is the data itself, less the labels and the scores.
    text, image : str, optional
        The column of `show` that holds texts or image paths. A store from `embed` knows.
    command : str, optional
        A command for the page to show, which takes in its download.
    subjects, sample_weight, columns, ignore, classes, score_kind, threshold, positive
        As in `repair`. The columns in `ignore` are not shown either.
    allow_pickle : bool, default False
        Let the model that is asked load weights that are not safetensors.
    random_state : int or None, default 0
        Seeds the split and the draws of the first round. Later rounds go on from there.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.

    Returns
    -------
    Labels
        For `repair` and `audit` to take as `attributes`.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, random_state=0)
    >>> labelled = wg.label(X, y, ask=lambda rows: X[rows, 0] > 0, attribute="site")
    >>> labelled
    <Labels: site has 40 answers for a repair and 200 for an audit>
    >>> wg.repair(X, y, attributes=labelled).judged_on
    'groups'
    """
    roles, spec = Roles.of(locals(), scores=logits), ModelSpec.of(locals())
    require_choice("purpose", purpose, ("both", "repair", "audit"))
    previous = _earlier(previous, answers, out)
    by = ask if isinstance(ask, str) else None
    for_repair, for_audit = _shares(0 if answers and budget is None else budget, purpose, by)
    data = read(features, roles)
    shown = _shown(data, show, text, image, is_needed=out is not None or by is not None)
    if command is not None and shown is None:
        raise InputError(
            "There is nothing to show a person: no pictures, texts or other columns. Embed the "
            "data again, or add a column and name it with --text or --image."
        )
    if previous is not None:
        previous.identity.require(Identity.of(data.labels))
    parts = _parts(data.split, previous, purpose, len(data))
    # With test rows alone, they also say how the features are read. Nothing is fitted on them.
    readable = parts if parts is None or len(parts.held_out) else Split(parts.train, parts.test)
    for_split, for_draws = seeded(random_state).spawn(2)
    task = prepare(
        replace(data, split=readable, given_split=readable), spec, Grouping(), Goal(), for_split
    )
    identity = Identity.of(data.labels, task.inputs.data)
    if previous is not None:
        previous.identity.require(identity)
    found = task.split if readable is parts else Split(test=task.split.held_out)
    labelled = previous or _first_round(
        task, found, identity, attribute, int(for_draws.integers(2**31))
    )
    labelled = _with_terms(labelled, attribute, values)
    for count, rows, name in (
        (for_repair, labelled.split.held_out, "held-out"),
        (for_audit, labelled.split.test, "test"),
    ):
        if count and not len(rows):
            raise InputError(
                f"There are no {name} rows to label. Mark some, or name the other purpose."
            )
    number = max((each.round for each in labelled.answers), default=0) + 1
    sampler = RowSampler(Sample.of(task, Auto(), np.random.default_rng(labelled.seed)), number, by)
    answer = _model(by, labelled, shown, allow_pickle, progress or no_progress) if by else ask

    def asked(labelled: Labels, is_last: bool = False) -> Labels:
        waiting = np.array(
            [a.row for a in labelled.answers if a.by == by and not a.is_given], dtype=int
        )
        if callable(answer) and len(waiting):
            labelled = answered(labelled, _checked(waiting, answer(waiting.copy())), by)
        labelled = sampler.refined(labelled) if is_last else labelled
        if out is not None and (is_last or callable(answer)):  # a later failure then loses nothing
            labelled.save(out, show=shown, command=command)
        return labelled

    # A function is asked in stages, so that its first answers guide the rest.
    pilot = for_audit
    if callable(ask) and not labelled.is_refined and not drawn(labelled, "audit", by_model=False):
        pilot = min(
            max(int(_PILOT_SHARE * for_audit), 2 * int(labelled.strata.max() + 1)), for_audit
        )
    if pilot == for_audit:
        labelled = sampler.refined(labelled)
    labelled = sampler.for_audit(sampler.for_repair(labelled, for_repair), pilot)
    if pilot < for_audit:
        labelled = sampler.for_audit(sampler.refined(asked(labelled)), for_audit - pilot)
    return asked(labelled, is_last=True)


def _earlier(
    previous: Labels | None, answers: Sequence[FilePath], out: FilePath | None
) -> Labels | None:
    if out is not None:
        require_labels_place(Path(out))
        if is_labels_folder(Path(out)):
            if previous is not None:
                raise InputError(f"{out} holds answers already. Leave out previous or out.")
            previous = load_labels(out)
    for file in answers:
        if previous is None:
            raise InputError(
                "There is no earlier round to take answers in for. Start without them."
            )
        previous = previous.with_answers(file)
    return previous


def _shown(
    data: Data, show: Any, text: str | None, image: str | None, *, is_needed: bool
) -> Dataset | None:
    """By default the data's pictures or texts, or any columns that do not give the class away."""
    table = data.table
    if show is not None or not is_needed or not table.names:
        return rows_to_show(show, text, image, size=len(data))
    named = data.roles.names()
    hidden = {*(data.roles.ignore or ()), *(n for role in _NOT_SHOWN for n in named.get(role, ()))}
    names = [n for n in table.names if n not in hidden and not holds_vectors(table.column(n))]
    shown = with_media(table.dataset(names), text=text, image=image, folder=table.folder)
    return shown if names or shown.media is not None else None


def _shares(budget: int | None, purpose: str, by: str | None) -> tuple[int, int]:
    """For a repair and for an audit. The first few labels are worth most to a repair."""
    if budget is None:
        both = (_FOR_A_MODEL, _FOR_A_MODEL) if by else (_FOR_REPAIR, _FOR_AUDIT)
        return both[0] * (purpose != "audit"), both[1] * (purpose != "repair")
    check_option("budget", budget, Whole)
    shared = budget // 2 if by else max(min(_FOR_REPAIR, budget // 2), budget // 6)
    for_repair = {"repair": budget, "audit": 0, "both": shared}[purpose]
    return for_repair, budget - for_repair


def _parts(given: Split | None, previous: Labels | None, purpose: str, size: int) -> Split | None:
    if previous is None:
        return given or (Split(test=np.arange(size)) if purpose == "audit" else None)
    if given is not None and not np.isin(previous.split.test, given.test).all():
        raise InputError(
            "The earlier answers were drawn under another split. Pass that one, or none."
        )
    return previous.split


def _first_round(
    task: Task, split: Split, identity: Identity, attribute: str | None, seed: int
) -> Labels:
    strata, classes = np.full(identity.size, -1), task.rows.labels[split.test]
    is_right = np.zeros(0, dtype=bool)
    if len(split.test):
        is_right = task.decisions(split.test) == classes
        strata[split.test] = np.unique(2 * classes + is_right, return_inverse=True)[1]
    name = attribute or "attribute"
    return Labels(name, (), False, (), identity, seed, False, split, strata, classes, is_right)


def _with_terms(labelled: Labels, attribute: str | None, values: Sequence[Value] | None) -> Labels:
    if attribute not in (None, labelled.attribute):
        raise InputError(
            f"The earlier answers are for {labelled.attribute!r}. Keep {attribute!r} elsewhere."
        )
    if values is None:
        return labelled
    listed = [] if isinstance(values, str) else as_column(list(values), "values").to_list()
    keys = {loose_key(value): value for value in listed if value is not None}
    if not 2 <= len(keys) == len(listed) or CANNOT_TELL in keys:
        raise InputError(
            f"values must list two or more different answers, other than {CANNOT_TELL}."
        )
    if lost := [value for value in labelled.values if keys.pop(loose_key(value), None) is None]:
        raise InputError(
            f"Earlier rounds had the values {listing(lost)}. Keep them among the values."
        )
    return replace(labelled, values=(*labelled.values, *keys.values()), has_declared_values=True)


def _checked(rows: Ints, found: Any) -> dict[int, Any]:
    if found is None or isinstance(found, str) or count_rows(found, "ask's answer") != len(rows):
        raise InputError(f"ask was given {len(rows):,} rows. It must return one answer for each.")
    return dict(zip(rows.tolist(), as_column(found, "ask's answer").to_list(), strict=True))


def _model(
    name: str, labelled: Labels, shown: Dataset | None, allow_pickle: bool, progress: Progress
) -> Callable[[Ints], ArrayLike]:
    if shown is None or (media := shown.media) is None or not labelled.has_declared_values:
        raise InputError(
            "A model answers from pictures or texts, and from descriptions of the values. Give the "
            "values, and a store that embed wrote or a column with --text or --image (text= or "
            "image= in Python)."
        )
    require_torch("Asking a model")
    from worstgroup.neural.answers import model_answers

    def answer(rows: Ints) -> ArrayLike:
        places = model_answers(
            name, media, rows, list(map(str, labelled.values)), attribute=labelled.attribute,
            allow_pickle=allow_pickle, progress=progress,
        )  # fmt: skip
        return [None if place < 0 else labelled.values[place] for place in places]

    return answer
