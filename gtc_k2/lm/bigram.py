"""Witten-Bell n-gram language models of a corpus's transcripts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gtc_k2.text.words import split_words

MAX_ORDER = 10

_MARKS = "<s>", "</s>", "<eps>"

History = tuple[str, ...]


def bigram_arpa(texts: Iterable[str], words: Sequence[str]) -> str:
    """The ARPA text of a Witten-Bell bigram model, whose unigrams give each of ``words`` one extra count."""
    return witten_bell_arpa(map(_words, texts), [word for listed in words for word in _words(listed)], 2)


def witten_bell_arpa(sentences: Iterable[Sequence[str]], words: Iterable[str], order: int) -> str:
    """`bigram_arpa` for any order. A history ``h`` with ``n`` followers, of which ``d`` are distinct, has::

    P(w | h) = (count(h w) + d * P(w | h without its first word)) / (n + d)
    """
    if not 1 <= order <= MAX_ORDER:
        raise ValueError(f"order must be from 1 to {MAX_ORDER}, not {order}")
    followers = _followers(sentences, words, order)
    unseen = {history: len(seen) / (len(seen) + seen.total()) for history, seen in followers.items() if history}
    total = followers[()].total()
    probabilities: dict[History, float] = {("<s>",): 1e-99}
    probabilities |= {(word,): count / total for word, count in followers[()].items()}
    for size in range(1, order):
        for history in [ngram for ngram in probabilities if len(ngram) == size and ngram in unseen]:
            seen = (1 - unseen[history]) / followers[history].total()
            for word, count in followers[history].items():
                probabilities[(*history, word)] = seen * count + unseen[history] * probabilities[(*history[1:], word)]
    sections: list[list[str]] = [[] for _ in range(order)]
    for ngram, probability in probabilities.items():
        back_off = f"\t{math.log10(unseen.get(ngram, 1.0)):.6f}" if len(ngram) < order else ""
        sections[len(ngram) - 1].append(f"{math.log10(probability):.6f}\t{' '.join(ngram)}{back_off}")
    lines = ["\\data\\", *(f"ngram {size}={len(section)}" for size, section in enumerate(sections, 1))]
    for size, section in enumerate(sections, 1):
        lines += ["", f"\\{size}-grams:", *section]
    return "\n".join([*lines, "", "\\end\\", ""])


def _followers(sentences: Iterable[Sequence[str]], words: Iterable[str], order: int) -> dict[History, Counter[str]]:
    """How often each word follows each history of up to ``order - 1`` words."""
    longest: Counter[History] = Counter()
    for sentence in sentences:
        padded = [*["<s>"] * (order - 1), *sentence, "</s>"]
        longest.update(zip(*(padded[shift:] for shift in range(order)), strict=False))
    if not longest:
        raise ValueError(f"{'a bigram' if order == 2 else 'an n-gram'} model needs transcripts")
    followers: dict[History, Counter[str]] = defaultdict(Counter, {(): Counter(words)})
    for ngram, count in longest.items():
        followers[ngram[max(ngram.count("<s>") - 1, 0) : -1]][ngram[-1]] += count
    for size in range(order - 1, 0, -1):
        for history in [history for history in followers if len(history) == size]:
            followers[history[1:]].update(followers[history])
    return followers


def _words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _MARKS]
