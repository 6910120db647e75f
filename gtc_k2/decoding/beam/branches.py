"""Finds the branches of a grammar's `WordTree` that could enter the beam, by bounds on their scores.

A large lexicon of subword pieces has hundreds of branches at a node, so each test here is a tight loop of its own.
"""

import numpy as np

from gtc_k2.decoding.word_tree import WordTree
from gtc_k2.native.jit import helper, inlined, wide


@helper
def root_bounds(words: WordTree | None, classes: int) -> np.ndarray:
    """For each token, the highest bound of the root's branches that read it. Without a grammar it is not filled in."""
    bounds = np.empty(classes)
    if words is not None:
        for token in range(classes):
            bounds[token] = -np.inf
        for branch in range(words.splits[1]):
            bounds[words.tokens[branch]] = max(bounds[words.tokens[branch]], words.bounds[branch])
    return bounds


@inlined
def first_tokens(
    bounds: np.ndarray, frame: np.ndarray, total: float, threshold: float, tokens: np.ndarray, count: int
) -> int:
    """Of ``count`` tokens, keep those that could begin a word after a prefix of score ``total``, and count them."""
    kept = 0
    for index in range(count):
        tokens[np.uint64(kept)] = tokens[index]
        token = np.uint64(tokens[index])
        kept += frame[token] + total + bounds[token] > threshold
    return kept


@inlined
def branch_range(words: WordTree, word_node: int, token: int) -> tuple[int, int]:
    """The branches of a node inside a word, or those of the root that read ``token``."""
    if word_node:
        return wide(words.splits[word_node]), wide(words.splits[word_node + 1])
    last = len(words.root_splits) - 1
    return wide(words.root_splits[min(token, last)]), wide(words.root_splits[min(token + 1, last)])


@inlined
def next_step(words: WordTree | None, frame: np.ndarray, total: float, threshold: float, step: int, end: int) -> int:
    """The first step from ``step`` on whose bound could lift ``total`` above the threshold, or else ``end``."""
    if words is not None:
        while step < end:
            branch = np.uint64(step)
            if frame[np.uint64(words.tokens[branch])] + total + words.bounds[branch] > threshold:
                break
            step += 1
    return step
