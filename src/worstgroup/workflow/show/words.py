"""Words for what sets some rows apart from others. A difference that may be chance gets none."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain, pairwise

import numpy as np
import polars as pl

from worstgroup.core.types import Floats
from worstgroup.evaluation.slices.confirmation import LEVEL
from worstgroup.report.galleries import Word, Words

_MOST_WORDS = 6
_FEWEST_TEXTS, _FEWEST_IMAGES = 5, 3
_CHARACTERS_READ = 5000
_SHUFFLES = 500
# Scripts with no spaces go by the character, so that pairs of terms are mostly words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TERM = rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+(?:'\w+)?|[!?]"


def general_words() -> list[str]:
    return read_words(files(__package__).joinpath("words.txt").read_text(encoding="utf-8"))


def read_words(text: str) -> list[str]:
    """One word or phrase a line. A line that starts with # is a comment."""
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]


def telling_terms(inside: Sequence[str], outside: Sequence[str]) -> Words:
    """Words and pairs of words, by the texts that hold them. None is too common: 'not' may tell."""
    from scipy import stats  # slow to import

    texts = pl.Series([*inside, *outside], dtype=pl.String).str.slice(0, _CHARACTERS_READ)
    tokens = texts.str.to_lowercase().str.replace_all("’", "'").str.extract_all(_TERM).to_list()
    held = [{*each, *map(" ".join, pairwise(each))} for each in tokens]
    everywhere, within = Counter(chain(*held)), Counter(chain(*held[: len(inside)]))
    common = (term for term, count in everywhere.items() if count >= _FEWEST_TEXTS)
    terms = sorted(common, key=lambda term: (" " in term, term))  # a word wins a tie with a pair
    totals, own = (np.array([counts[t] for t in terms], int) for counts in (everywhere, within))
    chance = stats.hypergeom(len(held), totals, len(inside))
    shares, elsewhere = own / max(len(inside), 1), (totals - own) / max(len(outside), 1)

    def clear(p_values: Floats) -> tuple[Word, ...]:
        """By Fisher's test, with Bonferroni's correction for both sides of every term."""
        words: list[Word] = []
        for j in sorted(np.flatnonzero(p_values * 2 * len(terms) <= LEVEL), key=p_values.item):
            if all(set(terms[j].split()).isdisjoint(word.text.split()) for word in words):
                words.append(Word(terms[j], f"{shares[j]:.0%} against {elsewhere[j]:.0%}"))
        return tuple(words[:_MOST_WORDS])

    how = (
        f"The share of texts with each term, among {len(inside):,} in the group and "
        f"{len(outside):,} from the rest of its class."
    )
    return Words(clear(chance.sf(own - 1)), clear(chance.cdf(own)), how)


def ranked_words(inside: Floats, outside: Floats, words: Sequence[str], model: str) -> Words:
    """By the difference in mean match. `inside` and `outside` are cosines, images × words."""
    how = (
        f"Of {len(words):,} words, ranked by {model} on {len(inside):,} images in the group and "
        f"{len(outside):,} from the rest of its class. A figure is how often an image in the group "
        "fits the word better than one from the rest; 50% is no difference."
    )
    if min(len(inside), len(outside)) < _FEWEST_IMAGES:
        return Words((), (), how)
    matches = np.vstack([inside, outside])
    contrast = np.repeat([1 / len(inside), -1 / len(outside)], [len(inside), len(outside)])
    difference, spread = contrast @ matches, matches.std(axis=0) + 1e-9
    # Words go together, so chance is measured by the best word for shuffled images.
    shuffled = np.random.default_rng(0).permuted(np.tile(contrast, (_SHUFFLES, 1)), axis=1)
    by_chance = np.quantile(np.abs(shuffled @ matches / spread).max(axis=1), 1 - LEVEL)

    def clear(lead: Floats) -> tuple[Word, ...]:
        best = [j for j in np.argsort(-lead) if lead[j] / spread[j] > by_chance + 1e-6]
        return tuple(
            Word(words[j], f"{np.mean(inside[:, j, None] > outside[:, j]):.0%}")
            for j in best[:_MOST_WORDS]
        )

    return Words(clear(difference), clear(-difference), how)
