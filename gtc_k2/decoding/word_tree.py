"""The prefix tree of a lexicon's spellings, which a beam search walks under a grammar.

Scores are pushed towards the root, so that the search can tell unlikely words early (LM look-ahead). Until a word is
complete, its unigram score stands in for its true one. With ``best(n)`` the highest such score of the spellings
through node ``n``, and 0 at the root, a branch from ``m`` to ``n`` scores ``best(n) - best(m)``.
"""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gtc_k2.graphs.core.splits import splits_of
from gtc_k2.lm.back_off import UNIGRAM_STATE, NGrams
from gtc_k2.lm.intersection import NO_WORD

if TYPE_CHECKING:
    from gtc_k2.lm.ngram import NGramModel

_LOWEST_LOOK_AHEAD = -100.0  # keeps the look-ahead finite for a word whose unigram has probability 0


class WordTree(NamedTuple):
    """The lexicon as a prefix tree for kernels. A word's last branch leads back to the root, node 0."""

    splits: np.ndarray  # where each node's branches begin
    root_splits: np.ndarray  # node 0's branches, by token
    tokens: np.ndarray
    targets: np.ndarray
    entries: np.ndarray  # the spelling that a branch completes, or NO_WORD
    scores: np.ndarray  # all but the language model's score of the word itself
    bounds: np.ndarray  # the most that a branch can gain, with that score
    look_ahead: np.ndarray  # by node, the highest bound of its branches
    entry_words: np.ndarray  # by entry, the language model's number for its word, or NO_WORD for silence
    separator: int
    model: NGrams
    lm_weight: float


class _Branches(NamedTuple):
    """The arcs of the tree, in any order."""

    sources: np.ndarray
    targets: np.ndarray
    tokens: np.ndarray
    entries: np.ndarray
    scores: np.ndarray


def word_tree(
    spellings: Sequence[Sequence[int]],
    entry_scores: Sequence[float],
    entry_words: np.ndarray,
    separator: int | None,
    lm: "NGramModel",
    lm_weight: float,
) -> WordTree:
    """The tree of the entries, each of which has a spelling, a score and a word."""
    is_word = entry_words != NO_WORD
    unigram_scores = lm.next_scores(np.array(UNIGRAM_STATE), entry_words * is_word)
    guesses = lm_weight * np.maximum(unigram_scores, _LOWEST_LOOK_AHEAD) * is_word
    branches = _branches(spellings, guesses + entry_scores)
    if separator is not None:
        branches = _Branches(*map(np.append, branches, (0, 0, separator, NO_WORD, 0.0)))
    order = np.argsort(branches.sources << 32 | branches.tokens << 1 | (branches.entries != NO_WORD), kind="stable")
    targets, tokens, entries = (column[order].astype(np.int32) for column in branches[1:4])
    splits = splits_of(np.bincount(branches.sources))
    scores = branches.scores[order] - np.append(guesses, 0.0)[entries]
    best_scores = np.where(is_word, lm.best_scores()[entry_words], 0.0)
    bounds = scores + np.append(lm_weight * best_scores, 0.0)[entries]
    return WordTree(
        splits=splits,
        root_splits=splits_of(np.bincount(tokens[: splits[1]])),
        tokens=tokens,
        targets=targets,
        entries=entries,
        scores=scores,
        bounds=bounds,
        look_ahead=np.maximum.reduceat(bounds, splits[:-1]),
        entry_words=entry_words,
        separator=-1 if separator is None else int(separator),
        model=lm.arrays,
        lm_weight=lm_weight,
    )


def _branches(spellings: Sequence[Sequence[int]], totals: np.ndarray) -> _Branches:
    """The tree's branches, whose scores add up to ``totals`` along the spellings."""
    lengths = np.fromiter(map(len, spellings), np.int64, len(spellings))
    tokens = np.fromiter(chain.from_iterable(spellings), np.int64, lengths.sum())
    splits = splits_of(lengths)
    entries = np.full(len(tokens), NO_WORD)
    entries[splits[1:] - 1] = np.arange(len(spellings))
    targets, is_branch = _nodes(tokens, splits[:-1], entries != NO_WORD)
    sources = np.roll(targets, 1)  # a spelling starts at the root, where the one before it ended
    totals = totals.repeat(lengths)
    best = np.full(targets.max() + 1, -np.inf)
    np.maximum.at(best, targets, totals)
    best[0] = 0.0
    scores = np.where(entries == NO_WORD, best[targets], totals) - best[sources]
    return _Branches(*(column[is_branch] for column in (sources, targets, tokens, entries, scores)))


def _nodes(tokens: np.ndarray, starts: np.ndarray, is_last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For spellings end to end, the node after each token, and whether no earlier spelling takes the same branch.

    Nodes are numbered as they first appear, so those of a word are near each other in memory.
    """
    twins = np.arange(len(tokens))  # the first position that ends the same prefix
    positions = starts.astype(np.int64)
    prefixes = np.zeros(len(positions), np.int64)
    while (goes_on := ~is_last[positions]).any():  # one depth of the tree at a time
        positions = positions[goes_on]
        keys = prefixes[goes_on] << 32 | tokens[positions]
        _, firsts, prefixes = np.unique(keys, return_index=True, return_inverse=True)
        twins[positions] = positions[firsts][prefixes]
        positions += 1
    is_branch = twins == np.arange(len(tokens))
    return np.where(is_last, 0, np.cumsum(is_branch & ~is_last)[twins]), is_branch
