"""Runs the prefix search over a batch, and reads the best hypotheses out of its tree."""

from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.beam.prefix_tree import LM_STATE, PARENT, STEP, WORD_NODE, PrefixTree, branch_gain, field
from gtc_k2.decoding.beam.prefixes import INVALID, Beam, Options, search
from gtc_k2.decoding.word_tree import WordTree
from gtc_k2.graphs.core.traversal import full
from gtc_k2.lm.back_off import END, next_word
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.native.jit import helper, kernel
from gtc_k2.native.threads import next_task, on_team


class Utterances(NamedTuple):
    """The batch that is searched."""

    scores: np.ndarray  # [batch, frames, classes]
    lengths: np.ndarray  # [batch]
    order: np.ndarray  # [batch], the order in which threads take the items


class NBestArrays(NamedTuple):
    """The batch's hypotheses, as the kernel writes them."""

    counts: np.ndarray  # [batch], or INVALID
    sizes: np.ndarray  # [batch, nbest]
    scores: np.ndarray  # [batch, nbest]
    grammar_scores: np.ndarray  # [batch, nbest]
    prefixes: np.ndarray  # [batch, nbest], nodes of the tree
    steps: np.ndarray  # [batch, nbest, frames + 1]: the prefix's steps, and then its ending's last step


class _Endings(NamedTuple):
    """Ways to end the sentence after a prefix of the last beam."""

    prefixes: np.ndarray
    scores: np.ndarray
    gains: np.ndarray  # the grammar's score for ending there
    last_steps: np.ndarray  # a branch that completes the last word without a frame, or -1


@kernel
def search_batch(
    team: tuple[int, int],
    counter: np.ndarray,
    utterances: Utterances,
    options: Options,
    words: WordTree | None,
    results: NBestArrays,
) -> bool:
    """Search all utterances into ``results``. Call it through `share_tasks`."""
    return on_team(team, _search_items, (counter, utterances, options, words, results))


@helper
def _search_items(
    counter: np.ndarray, utterances: Utterances, options: Options, words: WordTree | None, results: NBestArrays
) -> None:
    while True:
        task = next_task(counter)
        if task >= len(utterances.order):
            return
        item = utterances.order[task]
        tree, beam, size = search(utterances.scores[item][: utterances.lengths[item]], options, words)
        results.counts[item] = INVALID if size == INVALID else write_nbest(tree, beam, size, words, results, item)


@helper
def write_nbest(
    tree: PrefixTree, beam: Beam, size: int, words: WordTree | None, results: NBestArrays, item: int
) -> int:
    """Write the best hypotheses of the last beam of ``item``, and return their number."""
    endings = _Endings(beam.prefixes[:size], beam.totals[:size], np.zeros(size), full(size, -1))
    if words is not None:
        endings = _sentence_endings(words, tree, endings.prefixes, endings.scores)
    return _write_best(tree, endings, results, item)


@helper
def _sentence_endings(words: WordTree, tree: PrefixTree, prefixes: np.ndarray, totals: np.ndarray) -> _Endings:
    """The endings that a grammar allows: between words, or where a word lacks only its separator.

    Homophones have an ending each.
    """
    most = 0
    for node in prefixes:
        word_node = field(tree, node, WORD_NODE)
        most += words.splits[word_node + 1] - words.splits[word_node] if word_node else 1
    nodes, scores, gains, last_steps = full(most, 0), np.empty(most), np.empty(most), full(most, -1)
    count = 0
    for index, node in enumerate(prefixes):
        word_node = field(tree, node, WORD_NODE)
        for step in range(words.splits[word_node], words.splits[word_node + 1] if word_node else 1):
            gain = 0.0
            lm_state = field(tree, node, LM_STATE)
            if word_node:
                if words.tokens[step] != words.separator or words.entries[step] == NO_WORD:
                    continue
                gain, lm_state = branch_gain(words, lm_state, step)
                last_steps[count] = step
            nodes[count] = node
            gains[count] = gain + words.lm_weight * next_word(words.model, max(lm_state, ~lm_state), END)[0]
            scores[count] = totals[index] + gains[count]
            count += 1
    return _Endings(nodes[:count], scores[:count], gains[:count], last_steps[:count])


@helper
def _write_best(tree: PrefixTree, endings: _Endings, results: NBestArrays, item: int) -> int:
    most = min(len(endings.prefixes), results.scores.shape[1])
    for rank in range(most):
        best = endings.scores.argmax()
        if endings.scores[best] == -np.inf:
            return rank
        length = 0
        gain = endings.gains[best]
        node = endings.prefixes[best]
        while node > 0:
            length += 1
            gain += tree.gains[node]
            node = field(tree, node, PARENT)
        node = endings.prefixes[best]
        for position in range(length - 1, -1, -1):
            results.steps[item, rank, position] = field(tree, node, STEP)
            node = field(tree, node, PARENT)
        results.steps[item, rank, length] = endings.last_steps[best]
        results.sizes[item, rank] = length
        results.prefixes[item, rank] = endings.prefixes[best]
        results.scores[item, rank] = endings.scores[best]
        results.grammar_scores[item, rank] = gain
        endings.scores[best] = -np.inf
    return most
