"""Back-off n-gram language models, held as arrays.

The back-off rule is in `find_ngram`:

    log P(w | h) = log p(h w)                                         if the n-gram ``h w`` is listed
                 = back_off(h) + log P(w | h without its first word)  otherwise

A graph cannot say "otherwise", so `NGramModel.acceptor` gives the usual approximation G, which backs off by epsilons.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import sizes_of, splits_of, spread
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.native.jit import inlined, kernel, wide
from gtc_k2.text.words import normalize

END = 0  # the word that ends a sentence
BACK_OFF = -1  # stands for the word on a back-off arc
UNIGRAM_STATE = 0  # the empty history
UNKNOWN = ("<unk>", "<UNK>")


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


class WordArcs(NamedTuple):
    """The arcs of the acceptor G, sorted by source. An arc with the word `END` holds its source's final score."""

    sources: np.ndarray
    targets: np.ndarray
    words: np.ndarray  # a word's number, or BACK_OFF
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class NGramModel:
    """A back-off n-gram language model, made by `read_arpa`. Its word numbers index ``words``, led by ``</s>``."""

    words: list[str]
    arrays: NGrams

    @classmethod
    def uniform(cls, words: Sequence[str]) -> "NGramModel":
        """A model under which every sequence of these words weighs 1."""
        count = len(words) + 1
        arrays = NGrams(
            start=UNIGRAM_STATE,
            splits=splits_of([count]),
            words=np.arange(count, dtype=np.int32),
            targets=np.zeros(count, np.int32),
            scores=np.zeros(count, np.float32),
            back_off_states=np.full(1, -1, np.int32),
            back_off_scores=np.zeros(1, np.float32),
        )
        return cls(["</s>", *map(normalize, words)], arrays)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words) if number != END}

    def __contains__(self, word: str) -> bool:
        return normalize(word) in self._numbers

    def number(self, word: str) -> int | None:
        """The number of ``word``, or else that of the unknown word, if the model has one."""
        return next((self._numbers[known] for known in (normalize(word), *UNKNOWN) if known in self._numbers), None)

    def score(self, words: Sequence[str]) -> float:
        """The log probability of a whole sentence."""
        numbers = [*map(self.number, words), END]
        return -np.inf if None in numbers else sentence_score(self.arrays, np.array(numbers))

    def next_scores(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The log probability of each word after its state."""
        return _next_scores(self.arrays, *(np.array(a, np.int64) for a in np.broadcast_arrays(states, words)))

    def best_scores(self) -> np.ndarray:
        """For each word, a bound on its log probability after any history."""
        return _best_scores(self.arrays, len(self.words))

    def acceptor(self, words: np.ndarray, weight: float) -> WordArcs:
        """The acceptor G over these word numbers, with its scores times ``weight``, and no unreachable state."""
        model = self.arrays
        is_allowed = np.zeros(len(self.words), bool)
        is_allowed[words] = is_allowed[END] = True
        is_usable = is_allowed[model.words] & (model.scores > -np.inf)
        states = np.flatnonzero(_reachable(model, is_usable))
        rows, arcs = spread(model.splits[states], sizes_of(model.splits)[states])
        rows, arcs = rows[is_usable[arcs]], arcs[is_usable[arcs]]
        backing = states[(states != UNIGRAM_STATE) & (model.back_off_scores[states] > -np.inf)]
        unsorted = WordArcs(
            sources=np.append(states[rows], backing),
            targets=np.append(model.targets[arcs], model.back_off_states[backing]),
            words=np.append(model.words[arcs], np.full(len(backing), BACK_OFF, np.int32)),
            scores=weight * np.append(model.scores[arcs], model.back_off_scores[backing]).astype(float),
        )
        order = np.argsort(unsorted.sources, kind="stable")
        return WordArcs(*(column[order] for column in unsorted))

    def to_label_graph(self, ids: Sequence[str] | Mapping[str, int], *, weight: float = 1.0) -> LabelGraph:
        """The model over the words that have an id, for `compose`, with its scores times ``weight``.

        Backing off is an epsilon, as usual, so a sentence also has the paths that back off without need.
        """
        named = ids.items() if isinstance(ids, Mapping) else zip(ids, range(len(ids)), strict=True)
        labels = {self._numbers[normalize(word)]: label for word, label in named if word in self}
        acceptor = self.acceptor(np.array(list(labels), int), weight)
        # A label graph starts in state 0, so the model's states move up by one.
        arcs: list[tuple[int, int, int | None, float]] = [(0, self.arrays.start + 1, None, 0.0)]
        finals = {}
        for source, target, word, score in zip(*(column.tolist() for column in acceptor), strict=True):
            if word == END:
                finals[source + 1] = score
            else:
                arcs.append((source + 1, target + 1, None if word == BACK_OFF else labels[word], score))
        return LabelGraph.from_arcs(arcs, finals)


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
def _next_scores(model: NGrams, states: np.ndarray, words: np.ndarray) -> np.ndarray:
    scores = np.empty(len(words))
    for index in range(len(words)):
        scores[index] = next_word(model, states[index], words[index])[0]
    return scores


@kernel
def _best_scores(model: NGrams, vocabulary_size: int) -> np.ndarray:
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
