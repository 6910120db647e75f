"""The prefixes that a beam search has made, as a tree in which each is held once.

A *step* extends a prefix. It is a token or, under a grammar, a branch of the grammar's `WordTree`.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.word_tree import WordTree
from gtc_k2.lm.back_off import next_word
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.native.jit import helper, inlined, wide

# A node's fields. WORD_NODE is its place in the WordTree, and BEAM_INDEX is -1 outside the beam.
FIELDS = 8
PARENT, STEP, TOKEN, WORD_NODE, LM_STATE, BEAM_INDEX, _FIRST_CHILD, _NEXT_SIBLING = range(FIELDS)


class PrefixTree(NamedTuple):
    """The nodes of the tree. Node 0 is the empty prefix."""

    fields: np.ndarray  # [nodes * FIELDS], so that a node's fields share a cache line
    gains: np.ndarray  # [nodes], the grammar's score of the last step


@helper
def new_tree(capacity: int, words: WordTree | None) -> PrefixTree:
    """A tree of the empty prefix, which is in the beam, with room for ``capacity`` nodes."""
    fields = np.empty(capacity * FIELDS, np.int32)
    fields[PARENT] = fields[TOKEN] = fields[_FIRST_CHILD] = -1
    fields[BEAM_INDEX] = fields[WORD_NODE] = 0
    if words is not None:
        fields[LM_STATE] = words.model.start
    return PrefixTree(fields, np.empty(capacity))


@inlined
def field(tree: PrefixTree, node: int, which: int) -> int:
    """One field of a node."""
    return wide(tree.fields[np.uint64(node * FIELDS + which)])


@inlined
def set_field(tree: PrefixTree, node: int, which: int, value: int) -> None:
    """Write one field of a node."""
    tree.fields[np.uint64(node * FIELDS + which)] = value


@inlined
def find_child(tree: PrefixTree, parent: int, step: int) -> int:
    """The node that ``step`` leads to from ``parent``, or -1 if it has not been made."""
    node = field(tree, parent, _FIRST_CHILD)
    while node >= 0 and field(tree, node, STEP) != step:
        node = field(tree, node, _NEXT_SIBLING)
    return node


@inlined
def add_child(tree: PrefixTree, parent: int, step: int, node: int, words: WordTree | None) -> None:
    """Make the unused ``node`` the extension of ``parent`` by ``step``."""
    set_field(tree, node, PARENT, parent)
    set_field(tree, node, STEP, step)
    set_field(tree, node, TOKEN, step)
    set_field(tree, node, _FIRST_CHILD, -1)
    set_field(tree, node, _NEXT_SIBLING, field(tree, parent, _FIRST_CHILD))
    set_field(tree, parent, _FIRST_CHILD, node)
    tree.gains[node] = 0.0
    if words is not None:
        tree.gains[node], lm_state = branch_gain(words, field(tree, parent, LM_STATE), step)
        set_field(tree, node, TOKEN, words.tokens[step])
        set_field(tree, node, WORD_NODE, words.targets[step])
        set_field(tree, node, LM_STATE, lm_state)


@inlined
def branch_gain(words: WordTree, lm_state: int, branch: int) -> tuple[float, int]:
    """What a branch adds to the score, and the language model's state after it.

    After a silence the state is stored as its complement, which is negative, so that no second silence follows.
    """
    if words.entries[branch] == NO_WORD:
        return words.scores[branch], lm_state
    word = wide(words.entry_words[words.entries[branch]])
    if word == NO_WORD:
        return words.scores[branch] if lm_state >= 0 else -np.inf, ~lm_state
    score, following = next_word(words.model, max(lm_state, ~lm_state), word)
    return words.scores[branch] + words.lm_weight * score, following
