"""Keep from a labeller the columns that would sway an answer, or say whose row it is."""

import re
from collections.abc import Collection
from dataclasses import replace

from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.cells import only

# These match a name's words. A word such as score is an output alone, but not in credit_score.
_OUTPUT = re.compile(
    r"\b(preds?|predicted|predictions?|probs?|probas?|probabilit(y|ies)|logits?|confidence|y ?hat"
    r"|y true|ground truth|model (output|decision|answer|label))\b"
    r"|^(split|p|score)\b|\b(y|model|risk|class|raw|decision|output|positive) scores?\b"
    r"|^(scores|(is )?(correct|error|wrong)|loss|margin|decision|output)$"
)
_PERSONAL = re.compile(r"\b(ssn|e ?mail|phone|user ?name|(user|patient|customer|person)id)$")


def blinded(shown: Dataset, hidden: Collection[str]) -> Dataset | None:
    """Less the `hidden` columns, and those named like an output or an id. None if that is all."""
    is_hidden = only(*hidden)
    names = [name for name in shown.rows.columns if not (is_hidden(name) or _is_telling(name))]
    return replace(shown, rows=shown.rows[names]) if names or shown.media is not None else None


def _is_telling(name: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)).casefold()
    return bool(_OUTPUT.search(words) or _PERSONAL.search(words)) or is_named_as_id(name)
