"""The arrays of a back-off n-gram model, and the back-off rule on them, which is in `find_ngram`:

log P(w | h) = log p(h w)                                         if the n-gram ``h w`` is listed
             = back_off(h) + log P(w | h without its first word)  otherwise
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import sizes_of, spread
from gtc_k2.native.jit import inlined, kernel, wide

END = 0  # the word that ends a sentence
UNIGRAM_STATE = 0  # the empty history


class NGrams(NamedTuple):
    """A model as kernels take it: a state is a history, and its arcs are the n-grams that extend it, sorted by word.

    Scores are natural logarithms in float32. A history that no n-gram extends has no state, and the arcs that
    would enter it include its back-off weight.
    """

    start: int
    splits: np.ndarray  # [states + 1], where each state's arcs begin
    words: np.ndarray  # [arcs]
    targets: np.ndarray  # [arcs]
    scores: np.ndarray  # [arcs]
    back_off_states: np.ndarray  # [states], -1 for the unigram state
    back_off_scores: np.ndarray  # [states]


@inlined
def find_ngram(model: NGrams, state: int, word: int) -> tuple[float, int]:
    """The back-off weights down to the longest n-gram that predicts ``word`` after ``state``, and its arc or -1."""
    back_off = 0.0
    while state >= 0:
        low, high = wide(model.splits[state]), wide(model.splits[state + 1])
        if low + word < high and model.words[low + word] == word:  # as in the unigram state, which lists every word
            return back_off, low + word
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if model.words[middle] <= word else (low, middle)
        if low < high and model.words[low] == word:
            return back_off, low
        back_off += model.back_off_scores[state]
        state = wide(model.back_off_states[state])
    return -np.inf, -1


@inlined
def next_word(model: NGrams, state: int, word: int) -> tuple[float, int]:
    """The log probability of ``word`` after ``state``, and the state that follows."""
    back_off, arc = find_ngram(model, state, word)
    if arc < 0:
        return -np.inf, UNIGRAM_STATE
    return back_off + model.scores[arc], wide(model.targets[arc])


@kernel
def sentence_score(model: NGrams, words: np.ndarray) -> float:
    """The log probability of word numbers, from the start of a sentence."""
    total = 0.0
    state = model.start
    for word in words:
        score, state = next_word(model, state, word)
        total += score
    return total


@kernel
def next_words(model: NGrams, states: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`next_word` for int64 arrays of states and words."""
    scores = np.empty(len(words))
    targets = np.empty(len(words), np.int64)
    for index in range(len(words)):
        scores[index], targets[index] = next_word(model, states[index], words[index])
    return scores, targets


@kernel
def best_scores(model: NGrams, vocabulary_size: int) -> np.ndarray:
    """For each word, a bound on its log probability after any history."""
    slack = 0.0  # the most that backing off can gain, since a back-off weight may be above 1
    for state in range(len(model.back_off_states)):
        gain = 0.0
        while state >= 0:
            gain += model.back_off_scores[state]
            slack = max(slack, gain)
            state = model.back_off_states[state]
    best = np.full(vocabulary_size, -np.inf)
    for arc, word in enumerate(model.words):
        best[word] = max(best[word], model.scores[arc] + slack)
    return best


def listed_ngrams(model: NGrams, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states that sentences of ``words`` reach, and the source and index of each of their arcs with such a word."""
    is_usable = np.isin(model.words, words)
    states = np.flatnonzero(_reachable(model, is_usable))
    rows, arcs = spread(model.splits[states], sizes_of(model.splits)[states])
    return states, states[rows[is_usable[arcs]]], arcs[is_usable[arcs]]


@kernel
def _reachable(model: NGrams, is_usable: np.ndarray) -> np.ndarray:
    """Which states the start leads to, by usable arcs and by backing off."""
    is_reached = np.zeros(len(model.back_off_states), np.bool_)
    pending = [model.start]
    while pending:
        state = pending.pop()
        if state >= 0 and not is_reached[state]:
            is_reached[state] = True
            pending.append(model.back_off_states[state])
            for arc in range(model.splits[state], model.splits[state + 1]):
                if is_usable[arc] and not is_reached[model.targets[arc]]:
                    pending.append(model.targets[arc])
    return is_reached
