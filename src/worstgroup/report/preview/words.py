"""Words for what sets some rows apart from others. A difference that may be chance gets none."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import polars as pl

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.slices.confirmation import LEVEL

_MOST_WORDS = 6
_FEWEST_TEXTS, _FEWEST_IMAGES = 5, 3
_CHARACTERS_READ = 5000
_LENGTH_BANDS, _LEAST_Z = (0.2, 0.4, 0.6, 0.8), 2.5
_STARK_GAP = 0.7  # in shares. Such a term may itself be why the texts are longer
_SHUFFLES = 500
# Scripts with no spaces go by the character, so that pairs of terms are mostly words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TERM = rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+(?:'\w+)?|[!?]"


class Word(NamedTuple):
    """A word, with a short phrase that gives the figures for it."""

    text: str
    evidence: str


@dataclass(frozen=True)
class Words:
    """What the group has `more` and `less` of than the rest of its class, most telling first."""

    more: tuple[Word, ...]
    less: tuple[Word, ...]
    how: str

    @property
    def sides(self) -> dict[str, list[str]]:
        return {"more": [w.text for w in self.more], "less": [w.text for w in self.less]}

    def __str__(self) -> str:
        said = [f"{side.title()}: {', '.join(each)}." for side, each in self.sides.items() if each]
        return " ".join(said) or "No word clearly sets it apart."


def general_words() -> list[str]:
    return read_words(files(__package__).joinpath("words.txt").read_text(encoding="utf-8"))


def read_words(text: str) -> list[str]:
    """One word or phrase per line. A line that starts with # is a comment."""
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
    null = stats.hypergeom(len(lengths), own + others, len(inside))
    level = LEVEL / (2 * len(terms) + 2)  # Bonferroni's, for both sides of each term and of length
    # A longer text holds more of every word, so a term must also tell among texts of like length.
    bands = np.searchsorted(np.quantile(lengths, _LENGTH_BANDS), lengths)
    surprise = is_inside - np.bincount(bands, is_inside)[bands] / np.bincount(bands)[bands]
    excess, noise = surprise @ holds, np.sqrt(surprise**2 @ holds)
    is_stark = np.abs(own / len(inside) - others / len(outside)) > _STARK_GAP
    cells = np.array([own, len(outside) - others, others, len(inside) - own]) + 0.5
    log_odds, error = np.array([1, 1, -1, -1]) @ np.log(cells), np.sqrt((1 / cells).sum(axis=0))

    def clear(p_values: Floats, sign: int, of_length: str) -> tuple[Word, ...]:
        """The surest odds ratio first. By p-value, 'the' would outrank any rare word."""
        words: list[Word] = []
        tells = (sign * excess > _LEAST_Z * noise) | is_stark
        passed = np.flatnonzero((p_values <= level) & tells)
        doubt = 2 * error - sign * log_odds
        for j in sorted(passed, key=lambda j: (doubt[j], " " in terms[j])):  # a word before a pair
            if all(set(terms[j].split()).isdisjoint(word.text.split()) for word in words):
                shares = f"{own[j] / len(inside):.0%} against {others[j] / len(outside):.0%}"
                words.append(Word(terms[j], shares))
        sides = lengths[is_inside], lengths[~is_inside]
        if stats.mannwhitneyu(*sides, alternative=of_length).pvalue <= level:
            means = "{:.0f} words against {:.0f}".format(*map(np.mean, sides))
            words[_MOST_WORDS - 1 :] = [Word("(length)", means)]
        return tuple(words[:_MOST_WORDS])

    return Words(clear(null.sf(own - 1), 1, "greater"), clear(null.cdf(own), -1, "less"), how)


def _terms(texts: Sequence[str]) -> tuple[list[str], Mask, Ints]:
    """The terms that enough texts hold, which text holds which, and each text's length."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    read = pl.Series(texts, dtype=pl.String).str.slice(0, _CHARACTERS_READ).str.to_lowercase()
    tokens = read.str.replace_all("’", "'").str.extract_all(_TERM).list
    counter = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\S+", min_df=_FEWEST_TEXTS)
    try:
        holds = counter.fit_transform(tokens.join(" ")).toarray() > 0
    except ValueError:  # no term is in enough texts
        return [], np.zeros((len(texts), 0), dtype=bool), tokens.len().to_numpy()
    return counter.get_feature_names_out().tolist(), holds, tokens.len().to_numpy()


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
    difference, deviation = contrast @ matches, matches.std(axis=0) + 1e-9
    # Words go together, so chance is measured by the best word for shuffled images.
    shuffled = np.random.default_rng(0).permuted(np.tile(contrast, (_SHUFFLES, 1)), axis=1)
    by_chance = np.quantile(np.abs(shuffled @ matches / deviation).max(axis=1), 1 - LEVEL)

    def clear(excess: Floats) -> tuple[Word, ...]:
        best = [j for j in np.argsort(-excess) if excess[j] / deviation[j] > by_chance + 1e-6]
        return tuple(
            Word(words[j], f"{np.mean(inside[:, j, None] > outside[:, j]):.0%}")
            for j in best[:_MOST_WORDS]
        )

    return Words(clear(difference), clear(-difference), how)
