"""A bigram language model of a few transcripts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from gtc_k2.text.words import split_words

_MARKS = "<s>", "</s>", "<eps>"


def bigram_arpa(texts: Iterable[str], words: Sequence[str]) -> str:
    """The ARPA text of a Witten-Bell bigram model, whose unigrams give each of ``words`` one extra count."""
    followers: dict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for previous, word in pairwise(["<s>", *_words(text), "</s>"]):
            followers[previous][word] += 1
    if not followers:
        raise ValueError("a bigram model needs transcripts")
    counts = Counter(word for listed in words for word in _words(listed))
    for following in followers.values():
        counts.update(following)
    total = counts.total()
    unigrams, bigrams = [], []
    for word in ["<s>", *counts]:
        following = followers.get(word, Counter())
        unseen = len(following) / (len(following) + following.total()) if following else 1.0
        unigrams.append(f"{math.log10(counts[word] / total or 1e-99):.6f}\t{word}\t{math.log10(unseen):.6f}")
        seen = (1 - unseen) / (following.total() or 1)
        bigrams += [
            f"{math.log10(seen * n + unseen * counts[to] / total):.6f}\t{word} {to}" for to, n in following.items()
        ]
    header = ["\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}"]
    return "\n".join([*header, "", "\\1-grams:", *unigrams, "", "\\2-grams:", *bigrams, "", "\\end\\", ""])


def _words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _MARKS]
