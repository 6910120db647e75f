"""Estimates the size of a decoding graph in a small part of the time that building it takes."""

import numpy as np

from gtc_k2.decoding.grammar import NO_WORD, Grammar
from gtc_k2.graphs.core.ragged import sizes_of, splits_of
from gtc_k2.lm.ngram import BACK_OFF, WordArcs
from gtc_k2.native.jit import kernel

_ARCS_PER_NODE = 3  # the self-loops of its token and of its blank, and the arc between them


def estimated_arcs(grammar: Grammar, acceptor: WordArcs) -> int:
    """About how many arcs HLG has, where G is ``acceptor``.

    The topology gives a node of LG one state for the blank and one for each token that enters it, and each of
    these has a copy of the node's arcs. Epsilon removal gives a history the first branches of all shorter ones.
    """
    tree = grammar.tree
    histories = len(grammar.lm.arrays.back_off_states)
    sources = np.repeat(np.arange(len(tree.splits) - 1), sizes_of(tree.splits))
    is_inner = tree.targets > 0
    parents = np.zeros(len(tree.splits) - 1, np.int64)
    parents[tree.targets[is_inner]] = sources[is_inner]
    ends = np.flatnonzero(tree.entries != NO_WORD)
    end_words = tree.entry_words[tree.entries[ends]]
    ends = ends[np.argsort(end_words)]
    word_splits = splits_of(np.bincount(end_words, minlength=len(grammar.lm.words)))
    fan_outs, inner_arcs = _tree_sizes(acceptor, word_splits, sources[ends], parents, histories)

    is_back_off = acceptor.words == BACK_OFF
    shorter = np.full(histories + 1, histories)  # the extra history stands for none
    shorter[acceptor.sources[is_back_off]] = acceptor.targets[is_back_off]
    while (shorter < histories).any():
        fan_outs = fan_outs + fan_outs[shorter]
        shorter = shorter[shorter]

    # Most histories are entered by one token. Only the unigram state has many words that lead to it.
    entering = np.zeros(histories + 1, np.int64)
    entering[acceptor.targets[~is_back_off]] = 1
    to_unigrams = np.isin(np.sort(end_words), acceptor.words[acceptor.targets == 0])
    entering[0] = len(np.unique(tree.tokens[ends[to_unigrams]]))
    states = entering + (entering > 0)
    last_word_arcs = 0 if grammar.separator is None else 2 * sizes_of(word_splits)[acceptor.words[~is_back_off]].sum()
    return int(inner_arcs + last_word_arcs + (states * (fan_outs + _ARCS_PER_NODE)).sum())


@kernel
def _tree_sizes(
    acceptor: WordArcs, word_splits: np.ndarray, last_nodes: np.ndarray, parents: np.ndarray, histories: int
) -> tuple[np.ndarray, int]:
    """For each history's tree of spellings the branches at its root, and the frame arcs of all other nodes.

    Each such tree is a part of the whole lexicon's, which ``parents`` describes. ``last_nodes`` holds the last node
    of each spelling, split by word.
    """
    fan_outs = np.zeros(histories + 1, np.int64)
    last_history = np.full(len(parents), -1)
    arcs = 0
    for arc, word in enumerate(acceptor.words):
        if word == BACK_OFF:
            continue
        history = acceptor.sources[arc]
        for spelling in range(word_splits[word], word_splits[word + 1]):
            node = last_nodes[spelling]
            while node > 0 and last_history[node] != history:
                last_history[node] = history
                arcs += _ARCS_PER_NODE + 2
                node = parents[node]
            if node > 0:
                arcs += 2
            else:
                fan_outs[history] += 1
    return fan_outs, arcs
