"""`label`: choose the rows whose attribute is worth knowing, and ask for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.notes import Note
from worstgroup.core.options import Whole, check_option, with_flag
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
from worstgroup.inputs.annotations import Display, waiting
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.table import Source
from worstgroup.jobs.label.asking import model_asker, with_answers_of
from worstgroup.jobs.label.rounds import RowSampler
from worstgroup.jobs.label.showing import displayed, with_ids
from worstgroup.jobs.label.start import started, with_terms
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.results.answers_folder import is_labels_folder, require_labels_place
from worstgroup.results.labels import Labels, load_labels

_FOR_REPAIR, _FOR_AUDIT, _FOR_A_MODEL = 40, 200, 1000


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
    labeller: str | None = None,
    overwrite: bool = False,
    out: FilePath | None = None,
    show: Dataset | Frame | None = None,
    text: str | None = None,
    image: str | None = None,
    command: str | None = None,
    ids: ArrayLike | None = None,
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
        While rows of that purpose wait for a person, none are added.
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
        The page's downloads, filled tables or Label Studio's exports, to be imported. The default
        `budget` is then 0.
    labeller : str, optional
        Whose they are, if the files do not say.
    overwrite : bool, default False
        Let them replace earlier answers, though nothing shows that they are newer.
    out : path, optional
        A folder to keep the answers in.
    show : store or frame, optional
        What a person or a model looks at: a store's pictures or texts, or a table's cells. Given
        column names, the default is the data itself, less the labels and the scores.
    text, image : str, optional
        The column of `show` that holds texts or image paths. A store from `embed` knows, and so
        does a later round.
    command : str, optional
        A command for the page to show, which imports its download.
    ids : array-like or str, optional
        Your own id for each row. The table carries it, and answers may come back under it.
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
    previous = _earlier(previous, out)
    if answers and previous is None:
        raise InputError(
            "There is no earlier round to import answers for. Start without answers= (--answers)."
        )
    if (labeller or overwrite) and not answers:
        raise InputError(
            "labeller= (--labeller) and overwrite=True (--overwrite) have no effect without "
            "answers= (--answers). Leave them out."
        )
    by = ask if isinstance(ask, str) else None
    for_repair, for_audit = _shares(0 if answers and budget is None else budget, purpose, by)
    data, display = read(features, roles), previous.display if previous else Display()
    is_looked_at = out is not None or by is not None
    shown, display = displayed(data, display, show, text, image, is_needed=is_looked_at)
    if data.table.features is not None:  # in a store, ignore only hides columns
        data = replace(data, roles=replace(data.roles, ignore=None))
    if command is not None and shown is None and previous is None:
        raise InputError(
            "There is nothing to show a person: no pictures, texts or other columns. Embed the "
            "data again, or add a column and name it with text= (--text) or image= (--image)."
        )
    task, labelled = started(
        data, spec, previous, is_for_audit=purpose == "audit", seed=random_state
    )
    labelled = replace(with_terms(labelled, attribute, values), display=display)
    for file in answers:
        labelled = labelled.with_answers(file, labeller=labeller, overwrite=overwrite)
    is_blocked = any(purpose in ("both", each.purpose) for each in waiting(labelled))
    if ask is None and (for_repair or for_audit) and (is_blocked or labelled.postponed):
        note = Note(
            "round-unfinished", "The budget was not added: an earlier one is not yet spent."
        )
        labelled = replace(labelled, notes=(*labelled.notes, *([note] if budget else [])))
        for_repair = for_audit = 0
    sampler = RowSampler.after(labelled, task, by, random_state)
    answer = model_asker(by, labelled, shown, allow_pickle, progress or no_progress) if by else ask

    def saved(labelled: Labels) -> Labels:
        labelled = with_ids(labelled, data)
        if out is not None:
            labelled.save(out, show=shown, command=command)
        return labelled

    labelled = sampler.drawn(labelled, for_repair, for_audit)
    if callable(answer):
        labelled = with_answers_of(answer, labelled, by)
    if callable(ask) and labelled.postponed:  # the first answers guide the draw of the rest
        labelled = with_answers_of(ask, sampler.drawn(saved(labelled), 0, 0), None)
    return saved(labelled)


def _earlier(previous: Labels | None, out: FilePath | None) -> Labels | None:
    if out is not None:
        require_labels_place(Path(out))
        if is_labels_folder(Path(out)):
            if previous is not None:
                raise InputError(f"{out} holds answers already. Leave out previous or out.")
            previous = load_labels(out)
    return previous


def _shares(budget: int | None, purpose: str, by: str | None) -> tuple[int, int]:
    """For a repair and for an audit. The first few labels are worth most to a repair."""
    if budget is None:
        both = (_FOR_A_MODEL, _FOR_A_MODEL) if by else (_FOR_REPAIR, _FOR_AUDIT)
        return both[0] * (purpose != "audit"), both[1] * (purpose != "repair")
    check_option(with_flag("budget"), budget, Whole)
    shared = budget // 2 if by else max(min(_FOR_REPAIR, budget // 2), budget // 6)
    for_repair = {"repair": budget, "audit": 0, "both": shared}[purpose]
    return for_repair, budget - for_repair
