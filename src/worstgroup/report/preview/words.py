"""Words for what sets some rows apart from others. A difference that may be chance gets none."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain, pairwise

import numpy as np
import polars as pl

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.slices.confirmation import LEVEL
from worstgroup.report.galleries import Word, Words

_MOST_WORDS = 6
_FEWEST_TEXTS, _FEWEST_IMAGES = 5, 3
_CHARACTERS_READ = 5000
_LENGTH_BANDS, _LEAST_Z = (0.2, 0.4, 0.6, 0.8), 2.5
_STARK_GAP = 0.7  # in shares. Such a term may itself be why the texts are longer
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

    how = (
        f"The share of texts with each term, among {len(inside):,} in the group and "
        f"{len(outside):,} from the rest of its class."
    )
    if not inside or not outside:
        return Words((), (), how)
    terms, holds, lengths = _terms([*inside, *outside])
    is_inside = np.arange(len(lengths)) < len(inside)
    own, others = holds[is_inside].sum(axis=0), holds[~is_inside].sum(axis=0)
    chance = stats.hypergeom(len(lengths), own + others, len(inside))
    level = LEVEL / (2 * len(terms) + 2)  # Bonferroni's, for both sides of each term and of length
    # A longer text holds more of every word, so a term must also tell among texts of like length.
    bands = np.searchsorted(np.quantile(lengths, _LENGTH_BANDS), lengths)
    surprise = is_inside - np.bincount(bands, is_inside)[bands] / np.bincount(bands)[bands]
    lead, noise = surprise @ holds, np.sqrt(surprise**2 @ holds)
    is_stark = np.abs(own / len(inside) - others / len(outside)) > _STARK_GAP
    cells = np.array([own, len(outside) - others, others, len(inside) - own]) + 0.5
    log_odds, error = np.array([1, 1, -1, -1]) @ np.log(cells), np.sqrt((1 / cells).sum(axis=0))

    def clear(p_values: Floats, sign: int, of_length: str) -> tuple[Word, ...]:
        """The surest odds ratio first. By p-value, 'the' would outrank any rare word."""
        words: list[Word] = []
        tells = (sign * lead > _LEAST_Z * noise) | is_stark
        passed = np.flatnonzero((p_values <= level) & tells)
        for j in sorted(passed, key=(2 * error - sign * log_odds).item):
            if all(set(terms[j].split()).isdisjoint(word.text.split()) for word in words):
                shares = f"{own[j] / len(inside):.0%} against {others[j] / len(outside):.0%}"
                words.append(Word(terms[j], shares))
        sides = lengths[is_inside], lengths[~is_inside]
        if stats.mannwhitneyu(*sides, alternative=of_length).pvalue <= level:
            means = "{:.0f} words against {:.0f}".format(*map(np.mean, sides))
            words[_MOST_WORDS - 1 :] = [Word("(length)", means)]
        return tuple(words[:_MOST_WORDS])

    return Words(clear(chance.sf(own - 1), 1, "greater"), clear(chance.cdf(own), -1, "less"), how)


def _terms(texts: Sequence[str]) -> tuple[list[str], Mask, Ints]:
    """The terms that enough texts hold, which text holds which, and each text's length."""
    cut = pl.Series(texts, dtype=pl.String).str.slice(0, _CHARACTERS_READ)
    tokens = cut.str.to_lowercase().str.replace_all("’", "'").str.extract_all(_TERM).to_list()
    held = [{*each, *map(" ".join, pairwise(each))} for each in tokens]
    common = (term for term, count in Counter(chain(*held)).items() if count >= _FEWEST_TEXTS)
    terms = sorted(common, key=lambda term: (" " in term, term))  # a word wins a tie with a pair
    holds = np.array([[term in each for term in terms] for each in held], dtype=bool)
    return terms, holds, np.array([len(each) for each in tokens])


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
