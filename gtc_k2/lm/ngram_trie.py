"""Collects n-grams in a trie, in any order, and turns them into the states and arcs of `NGrams`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, find_ngram
from gtc_k2.native.jit import inlined, kernel, wide

START = -1  # stands for <s>, which is a history and never a predicted word

_ROOT, _START_NODE = 0, 1  # these two nodes are also the first two states
_FIRST_NGRAM = 2
_COLUMN_TYPES = np.int32, np.int32, np.float32, np.float32  # of the first fields of _Nodes
_SPARE_NODES = 2**16  # room for a block of n-grams whose contexts are all missing
_LARGEST_FIRST_SIZE = 2**24  # the counts are only what a file claims


class _Nodes(NamedTuple):
    """One node for each n-gram. A context that is not itself listed has the score NaN."""

    parents: np.ndarray
    words: np.ndarray
    scores: np.ndarray
    back_offs: np.ndarray
    table: np.ndarray  # the nodes that can be contexts, by the hash of parent and word, with linear probing; 0 is free


class NGramTrie:
    """The n-grams of a model that is being read. Of two that are equal, the likelier one counts.

    Args:
        counts: How many n-grams of each order are expected.
    """

    def __init__(self, counts: Sequence[int]) -> None:
        self._highest_order = len(counts)
        self._expected_size = sum(counts) + _SPARE_NODES
        size = min(self._expected_size, _LARGEST_FIRST_SIZE)
        contexts = min(self._expected_size - counts[-1], _LARGEST_FIRST_SIZE)
        self._columns: list[np.ndarray] = [np.empty(size, dtype) for dtype in _COLUMN_TYPES]
        self._table = np.zeros(2 * contexts, np.int32)
        self._nodes().back_offs[_START_NODE] = 0
        self._size = _FIRST_NGRAM
        self._contexts = 0  # the nodes in the table

    def add(self, ngrams: np.ndarray, scores: np.ndarray, back_offs: np.ndarray) -> None:
        """Add ``[count, order]`` word numbers with their log probabilities and back-off weights."""
        self._reserve(ngrams.size)  # as if no context were listed
        self._size, contexts = _insert(self._nodes(), self._size, ngrams, scores, back_offs, self._highest_order)
        self._contexts += contexts

    def finish(self, vocabulary_size: int) -> NGrams:
        """The model's arrays. This uses up the trie, whose memory they take over."""
        parents, *columns = (column[: self._size] for column in self._columns)
        del self._columns, self._table
        start_back_off = columns[-1][_START_NODE]
        spare: np.ndarray = np.empty(self._size, np.int32)
        splits, history_arcs = _number_arcs(parents, columns[0], spare, vocabulary_size)
        for index, column in enumerate(columns):  # each is sorted into the memory of the one before
            columns[index] = spare.view(column.dtype)
            columns[index][parents[_FIRST_NGRAM:]] = column[_FIRST_NGRAM:]
            spare = column
        targets = spare.view(np.int32)
        del parents
        targets[:] = 0
        targets[history_arcs[_FIRST_NGRAM:]] = np.arange(_FIRST_NGRAM, len(history_arcs), dtype=np.int32)
        del history_arcs
        _merge_twins(splits, targets, *columns)
        targets, words, scores, back_offs = (column[: splits[-1]] for column in (targets, *columns))
        states = len(splits) - 1
        model = NGrams(
            _START_NODE, splits, words, targets, scores, np.zeros(states, np.int32), np.zeros(states, np.float32)
        )
        model.back_off_scores[_START_NODE] = start_back_off
        _link(model, back_offs)
        return model

    def _nodes(self) -> _Nodes:
        return _Nodes._make([*self._columns, self._table])

    def _reserve(self, nodes: int) -> None:
        size = self._size + nodes
        if size > len(self._columns[0]):
            capacity = max(size + size // 2, min(self._expected_size, 8 * size))  # unwritten pages take no memory
            for index, column in enumerate(self._columns):
                self._columns[index] = np.empty(capacity, column.dtype)
                self._columns[index][: self._size] = column[: self._size]
        if self._contexts + nodes > 0.6 * len(self._table):
            contexts = self._table[self._table != 0]
            self._table = np.zeros(3 * (self._contexts + nodes), np.int32)
            _rehash(self._nodes(), contexts)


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
def _rehash(nodes: _Nodes, contexts: np.ndarray) -> None:
    for node in contexts:
        nodes.table[_bucket(nodes, wide(nodes.parents[node]), wide(nodes.words[node]))] = node


@kernel
def _insert(
    nodes: _Nodes, size: int, ngrams: np.ndarray, scores: np.ndarray, back_offs: np.ndarray, highest_order: int
) -> tuple[int, int]:
    """Add n-grams and their missing contexts. Returns the new number of nodes, and how many entered the table.

    An n-gram of the highest order is no history. So it has no back-off weight, and is appended without a search.
    """
    count, order = ngrams.shape
    reached = np.zeros(count, np.int32)
    contexts = 0
    # One position of all n-grams at a time, so that the cache misses of different n-grams overlap.
    for position in range(order):
        is_context = position + 1 < highest_order
        for row in range(count):
            parent, word = wide(reached[row]), wide(ngrams[row, position])
            if position == 0 and word == START:
                reached[row] = _START_NODE
            elif parent < 0 or word == START or (word == END and position < order - 1):
                reached[row] = -1  # it crosses the boundary of a sentence, so nothing can use it
            else:
                reached[row] = size
                if is_context:
                    bucket = _bucket(nodes, parent, word)
                    if nodes.table[bucket] == 0:
                        nodes.table[bucket] = size
                        contexts += 1
                    reached[row] = nodes.table[bucket]
                if reached[row] == size:
                    nodes.parents[size] = parent
                    nodes.words[size] = word
                    nodes.scores[size] = np.nan
                    nodes.back_offs[size] = 0
                    size += 1
    for row, node in enumerate(reached):
        if node == _START_NODE or (node >= 0 and not nodes.scores[node] >= scores[row]):
            nodes.scores[node] = scores[row]
            nodes.back_offs[node] = back_offs[row] if order < highest_order else 0
    return size, contexts


@kernel
def _number_arcs(
    parents: np.ndarray, words: np.ndarray, spare: np.ndarray, vocabulary_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give a state to each node that has a child, and replace each parent by the number of the node's arc.

    Arcs are sorted by state and word. Returns the states' splits, and the arc into each state but the first two.
    """
    ngrams = range(_FIRST_NGRAM, len(parents))
    states = spare
    states[:] = 0
    states[_START_NODE] = _START_NODE
    count = _FIRST_NGRAM
    word_splits = np.zeros(vocabulary_size + 1, np.int32)
    for node in ngrams:
        word_splits[words[node] + 1] += 1
        if parents[node] != _ROOT and states[parents[node]] == 0:
            states[parents[node]] = count
            count += 1
    histories = np.zeros(count, np.int32)
    splits = np.zeros(count + 2, np.int32)
    for node in ngrams:
        histories[states[node]] = node
        parents[node] = states[parents[node]]
        splits[parents[node] + 2] += 1
    # Two counting sorts: by word, and then by state.
    for word in range(vocabulary_size):
        word_splits[word + 1] += word_splits[word]
    by_word = spare[: len(ngrams)]
    for node in ngrams:
        by_word[word_splits[words[node]]] = node
        word_splits[words[node]] += 1
    for state in range(count):
        splits[state + 2] += splits[state + 1]
    for ngram in by_word:
        state = parents[ngram]
        parents[ngram] = splits[state + 1]
        splits[state + 1] += 1
    for state in range(_FIRST_NGRAM, count):
        histories[state] = parents[histories[state]]
    return splits[:-1], histories


@kernel
def _merge_twins(
    splits: np.ndarray, targets: np.ndarray, words: np.ndarray, scores: np.ndarray, back_offs: np.ndarray
) -> None:
    """Keep the likeliest of the equal n-grams of the highest order, and close the gaps."""
    kept = 0
    first = 0
    for state in range(len(splits) - 1):
        end = wide(splits[state + 1])
        for arc in range(first, end):
            if arc > first and words[arc] == words[kept - 1]:
                scores[kept - 1] = max(scores[kept - 1], scores[arc])
            else:
                targets[kept] = targets[arc]
                words[kept] = words[arc]
                scores[kept] = scores[arc]
                back_offs[kept] = back_offs[arc]
                kept += 1
        splits[state + 1] = kept
        first = end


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
