"""A back-off model as an ordinary acceptor, in which each sentence has one path, of exactly its probability.

A small model lists every word after every history. In a large one, a history ``h`` lists its n-grams, and has an
epsilon to a state ``rest(h)`` that reads only the other words. With ``g`` the history that ``h`` backs off to:

    rest(h) = back_off(h) * (the n-grams of g whose words h does not list  +  rest(g))

This needs ``g`` to list all the words that ``h`` does, so the missing ones are added first. The n-grams in the formula
are runs of neighbours in the sorted array of all n-grams. One segment tree of epsilons over that array lets
``rest(h)`` reach a run of ``n`` through about ``log2(n)`` arcs, so the size is the n-grams times a logarithm.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, listed_ngrams, next_words
from gtc_k2.lm.intersection import NO_WORD

MAX_DETERMINISTIC_ARCS = 100_000
MAX_NGRAMS = 4_000_000  # building takes about 2 KB for each

_HISTORY_SHIFT = 32  # an n-gram's key has its history above its word, so keys sort as the model's arcs do
_WORD_BITS = 2**32 - 1


class WordArcs(NamedTuple):
    """The arcs of an acceptor of word numbers. An arc with the word `END` holds its source's final score."""

    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray  # NO_WORD on an epsilon
    scores: np.ndarray


def exact_acceptor(model: NGrams, words: np.ndarray) -> WordArcs:
    """The model over these sorted word numbers. It starts in ``model.start``, and may have arcs that are on no path."""
    histories, sources, arcs = listed_ngrams(model, words)
    if len(histories) * len(words) <= MAX_DETERMINISTIC_ARCS:
        return arcs_after(model, histories.repeat(len(words) + 1), np.tile(np.append(END, words), len(histories)))
    if len(arcs) > MAX_NGRAMS:
        raise ValueError(
            f"the language model has {len(arcs):,} n-grams of these words, and its whole graph is limited to "
            f"{MAX_NGRAMS:,}; prune it, or compose it with a graph that has no cycle"
        )
    keys = _with_suffixes(model, sources.astype(np.int64) << _HISTORY_SHIFT | model.words[arcs])
    ngrams = arcs_after(model, keys >> _HISTORY_SHIFT, keys & _WORD_BITS)
    # The histories are followed by their rest states, and those by the tree's inner nodes.
    first_rest = len(model.back_off_states)
    first_node = 2 * first_rest
    backing = histories[histories != UNIGRAM_STATE]
    owners, starts, ends = _unlisted_runs(model, keys, backing)
    runs, covering = _covering_nodes(starts, ends, len(keys))
    children = np.arange(2, 2 * len(keys))
    parts = [
        ngrams,
        arcs_after(model, histories, np.full(len(histories), END)),
        _epsilons(backing, first_rest + backing, np.zeros(len(backing))),
        _epsilons(first_rest + backing, first_rest + model.back_off_states[backing], model.back_off_scores[backing]),
        _into_tree(first_rest + owners[runs], covering, model.back_off_scores[owners[runs]], ngrams, first_node),
        _into_tree(first_node + children // 2, children, np.zeros(len(children)), ngrams, first_node),
    ]
    return WordArcs(*map(np.concatenate, zip(*parts, strict=True)))


def arcs_after(model: NGrams, histories: np.ndarray, words: np.ndarray) -> WordArcs:
    """The arc of each word after its history, by the back-off rule."""
    scores, targets = next_words(model, np.array(histories, np.int64), np.array(words, np.int64))
    return WordArcs(histories, targets, words, scores)


def _epsilons(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> WordArcs:
    return WordArcs(sources, targets, np.full(len(sources), NO_WORD), scores)


def _suffixes(model: NGrams, keys: np.ndarray) -> np.ndarray:
    """For the n-grams that are not unigrams, the keys of the same words after the next shorter history."""
    keys = keys[keys >> _HISTORY_SHIFT != UNIGRAM_STATE]
    return model.back_off_states[keys >> _HISTORY_SHIFT].astype(np.int64) << _HISTORY_SHIFT | keys & _WORD_BITS


def _with_suffixes(model: NGrams, keys: np.ndarray) -> np.ndarray:
    """The sorted keys of these n-grams and of all their suffixes."""
    levels = [keys]
    while len(levels[-1]):
        levels.append(_suffixes(model, levels[-1]))
    return np.unique(np.concatenate(levels))


def _unlisted_runs(model: NGrams, keys: np.ndarray, histories: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs of ``keys`` that each history backs off to: the history, where the run starts, and where it ends."""
    shorter = model.back_off_states[histories].astype(np.int64)
    listed = np.searchsorted(keys, _suffixes(model, keys))
    listing = (keys >> _HISTORY_SHIFT)[len(keys) - len(listed) :]
    # A history's first run starts with the shorter history's n-grams, and each word that it lists starts another.
    starts = np.append(np.searchsorted(keys, shorter << _HISTORY_SHIFT), listed + 1)
    ends = np.append(listed, np.searchsorted(keys, shorter + 1 << _HISTORY_SHIFT))
    owners = np.append(histories, listing)
    by_start = np.argsort(owners, kind="stable")
    by_end = np.argsort(np.append(listing, histories), kind="stable")
    return owners[by_start], starts[by_start], ends[by_end]


def _covering_nodes(starts: np.ndarray, ends: np.ndarray, leaves: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a run and a node, such that each leaf of a run is below exactly one of its nodes.

    Node ``k`` has the children ``2k`` and ``2k + 1``, and leaf ``i`` is node ``leaves + i``.
    """
    runs = np.arange(len(starts))
    lows = starts + leaves
    highs = ends + leaves
    pairs = [np.zeros((2, 0), np.int64)]
    while (is_open := lows < highs).any():
        runs, lows, highs = runs[is_open], lows[is_open], highs[is_open]
        pairs += [np.stack([runs, lows])[:, lows % 2 == 1], np.stack([runs, highs - 1])[:, highs % 2 == 1]]
        lows = (lows + 1) // 2
        highs = highs // 2
    covered, nodes = np.concatenate(pairs, axis=1)
    return covered, nodes


def _into_tree(
    sources: np.ndarray, nodes: np.ndarray, scores: np.ndarray, ngrams: WordArcs, first_node: int
) -> WordArcs:
    """Arcs to nodes of the tree: an epsilon to an inner node, and for a leaf a copy of its n-gram's arc."""
    is_leaf = nodes >= len(ngrams.words)
    leaves = np.maximum(nodes - len(ngrams.words), 0)
    return WordArcs(
        sources=sources,
        targets=np.where(is_leaf, ngrams.targets[leaves], first_node + nodes),
        words=np.where(is_leaf, ngrams.words[leaves], NO_WORD),
        scores=scores + np.where(is_leaf, ngrams.scores[leaves], 0.0),
    )
