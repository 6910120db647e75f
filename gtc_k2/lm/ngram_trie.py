"""Collects n-grams in a trie, in any order, and turns them into the states and arcs of `NGrams`."""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, find_ngram
from gtc_k2.native.jit import inlined, kernel, wide

START = -1  # stands for <s>, which is a history and never a predicted word

_ROOT, _START_NODE = 0, 1  # these two nodes are also the first two states
_FIRST_NGRAM = 2
_LARGEST_FIRST_CAPACITY = 2**24  # the expected size is only what a file claims


class _Nodes(NamedTuple):
    """One node for each n-gram. A context that is not itself listed has the score NaN."""

    parents: np.ndarray
    words: np.ndarray
    scores: np.ndarray
    back_offs: np.ndarray
    table: np.ndarray  # nodes by the hash of parent and word, with linear probing; 0 is free


class NGramTrie:
    """The n-grams of a model that is being read. Of two that are equal, the likelier one counts."""

    def __init__(self, expected_size: int) -> None:
        self._nodes = _empty_nodes(min(expected_size, _LARGEST_FIRST_CAPACITY) + _FIRST_NGRAM)
        self._size = _FIRST_NGRAM

    def add(self, ngrams: np.ndarray, scores: np.ndarray, back_offs: np.ndarray) -> None:
        """Add ``[count, order]`` word numbers with their log probabilities and back-off weights."""
        most = self._size + ngrams.size  # if no context is listed
        if most > len(self._nodes.words):
            grown = _empty_nodes(most)
            for old, new in zip(self._nodes[:-1], grown[:-1], strict=True):
                new[: self._size] = old[: self._size]
            self._nodes = grown
            _rehash(grown, self._size)
        self._size = _insert(self._nodes, self._size, ngrams, scores, back_offs)

    def finish(self, vocabulary_size: int) -> NGrams:
        """The model's arrays. This uses up the trie, whose arrays are freed one by one to keep the peak low."""
        parents, words, scores, back_offs = (column[: self._size] for column in self._nodes[:-1])
        del self._nodes
        states, splits, order = _sorted_arcs(parents, words, vocabulary_size)
        del parents
        back_off_scores = np.zeros(len(splits) - 1, np.float32)
        back_off_scores[_START_NODE] = back_offs[_START_NODE]
        words = words[order]
        scores = scores[order]
        back_offs = back_offs[order]
        states = states[order]
        del order
        model = NGrams(_START_NODE, splits, words, states, scores, np.zeros(len(splits) - 1, np.int32), back_off_scores)
        _link(model, back_offs)
        return model


def _empty_nodes(size: int) -> _Nodes:
    capacity = size + size // 2  # pages that are never written take no memory
    return _Nodes(
        parents=np.zeros(capacity, np.int32),
        words=np.zeros(capacity, np.int32),
        scores=np.zeros(capacity, np.float32),
        back_offs=np.zeros(capacity, np.float32),
        table=np.zeros(capacity + size // 2, np.int32),
    )


@inlined
def _bucket(nodes: _Nodes, parent: int, word: int) -> int:
    """Where the table has this child, or else the free place for it."""
    mixed = np.uint64(parent << 32 | word) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    bucket = wide((mixed >> np.uint64(32)) * np.uint64(len(nodes.table)) >> np.uint64(32))
    while True:
        node = nodes.table[bucket]
        if node == 0 or (nodes.words[node] == word and nodes.parents[node] == parent):
            return bucket
        bucket = bucket + 1 if bucket + 1 < len(nodes.table) else 0


@kernel
def _rehash(nodes: _Nodes, size: int) -> None:
    for node in range(_FIRST_NGRAM, size):
        nodes.table[_bucket(nodes, wide(nodes.parents[node]), wide(nodes.words[node]))] = node


@kernel
def _insert(nodes: _Nodes, size: int, ngrams: np.ndarray, scores: np.ndarray, back_offs: np.ndarray) -> int:
    """Add n-grams and their missing contexts, and return the new number of nodes."""
    count, order = ngrams.shape
    reached = np.zeros(count, np.int32)
    # One position of all n-grams at a time, so that the cache misses of different n-grams overlap.
    for position in range(order):
        for row in range(count):
            parent, word = wide(reached[row]), wide(ngrams[row, position])
            if position == 0 and word == START:
                reached[row] = _START_NODE
            elif parent < 0 or word == START or (word == END and position < order - 1):
                reached[row] = -1  # it crosses the boundary of a sentence, so nothing can use it
            else:
                bucket = _bucket(nodes, parent, word)
                if nodes.table[bucket] == 0:
                    nodes.table[bucket] = size
                    nodes.parents[size] = parent
                    nodes.words[size] = word
                    nodes.scores[size] = np.nan
                    size += 1
                reached[row] = nodes.table[bucket]
    for row, node in enumerate(reached):
        if node == _START_NODE or (node >= 0 and not nodes.scores[node] >= scores[row]):
            nodes.scores[node] = scores[row]
            nodes.back_offs[node] = back_offs[row]
    return size


@kernel
def _sorted_arcs(
    parents: np.ndarray, words: np.ndarray, vocabulary_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's state (0 if it has no child), the states' splits, and the nodes sorted by parent and word."""
    ngrams = range(_FIRST_NGRAM, len(parents))
    states = np.zeros(len(parents), np.int32)
    word_splits = np.zeros(vocabulary_size + 1, np.int32)
    states[_START_NODE] = _START_NODE
    count = _FIRST_NGRAM
    for node in ngrams:
        word_splits[words[node] + 1] += 1
        if parents[node] != _ROOT and states[parents[node]] == 0:
            states[parents[node]] = count
            count += 1
    # Two counting sorts: by word, and then by the parent's state.
    for word in range(vocabulary_size):
        word_splits[word + 1] += word_splits[word]
    by_word = np.zeros(len(ngrams), np.int32)
    splits = np.zeros(count + 2, np.int32)
    for node in ngrams:
        by_word[word_splits[words[node]]] = node
        word_splits[words[node]] += 1
        splits[states[parents[node]] + 2] += 1
    for state in range(count):
        splits[state + 2] += splits[state + 1]
    order = np.zeros(len(ngrams), np.int32)
    for ngram in by_word:
        state = states[parents[ngram]]
        order[splits[state + 1]] = ngram
        splits[state + 1] += 1
    return states, splits[:-1], order


@kernel
def _link(model: NGrams, back_offs: np.ndarray) -> None:
    """Fill in the back-off arcs, the targets and the scores of unlisted contexts, from short histories to long.

    The back-off state of ``h w`` is where ``w`` leads from the back-off state of ``h``. An n-gram without a state
    leads there directly, and ``back_offs`` becomes the sum of the back-off weights that its arc passes over.
    """
    queue = np.zeros(len(model.back_off_states), np.int32)
    queue[1] = _START_NODE
    queued = 2
    model.back_off_states[UNIGRAM_STATE] = -1
    for index in range(len(queue)):
        state = queue[index]
        for arc in range(model.splits[state], model.splits[state + 1]):
            word = wide(model.words[arc])
            back_off, suffix = find_ngram(model, wide(model.back_off_states[state]), word)
            if math.isnan(model.scores[arc]):
                model.scores[arc] = (
                    model.back_off_scores[state] + back_off + model.scores[suffix] if suffix >= 0 else -np.inf
                )
            shorter = model.targets[suffix] if suffix >= 0 else UNIGRAM_STATE
            passed = back_offs[arc] + (back_offs[suffix] if suffix >= 0 else 0.0)
            target = model.targets[arc]
            if target == 0:
                model.targets[arc] = shorter
                back_offs[arc] = 0.0 if word == END else passed
            else:
                model.back_off_states[target] = shorter
                model.back_off_scores[target] = passed
                back_offs[arc] = 0.0
                queue[queued] = target
                queued += 1
    for arc in range(len(back_offs)):
        model.scores[arc] += back_offs[arc]
