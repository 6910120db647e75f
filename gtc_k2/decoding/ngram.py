"""Back-off n-gram models as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.graphs.ragged import splits_of
from gtc_k2.native.jit import inlined, kernel, wide

END = 0  # the word that ends a sentence
UNKNOWN = ("<unk>", "<UNK>")


class NGrams(NamedTuple):
    """A state is a history. Its arcs are sorted by word, and scores are natural logarithms."""

    start: int
    splits: np.ndarray
    words: np.ndarray
    targets: np.ndarray
    scores: np.ndarray
    shorter: np.ndarray  # the state to back off to, or -1
    back_off_scores: np.ndarray


@dataclass(frozen=True, eq=False)
class NGramModel:
    """Make it with `read_arpa`. Its word numbers index ``words``, whose first is ``</s>``."""

    words: list[str]
    arrays: NGrams

    @classmethod
    def uniform(cls, words: Sequence[str]) -> "NGramModel":
        """A model under which every sequence of these words weighs 1."""
        count = len(words) + 1
        arcs = np.arange(count, dtype=np.int32), np.zeros(count, np.int32), np.zeros(count)
        return cls(["</s>", *words], NGrams(0, splits_of([count]), *arcs, np.full(1, -1, np.int32), np.zeros(1)))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words) if number != END}

    def number(self, word: str) -> int | None:
        """The number of ``word``, or else that of the unknown word, if the model has one."""
        return next((self._numbers[known] for known in (word, *UNKNOWN) if known in self._numbers), None)

    def score(self, words: Sequence[str]) -> float:
        """The log probability of a whole sentence."""
        numbers = [*map(self.number, words), END]
        return -np.inf if None in numbers else sentence_score(self.arrays, np.array(numbers))

    def next_scores(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The log probability of each word after its state."""
        return _next_scores(self.arrays, *(np.array(a, np.int64) for a in np.broadcast_arrays(states, words)))

    def best_scores(self) -> np.ndarray:
        """For each word, a bound on its log probability after any history."""
        model, best = self.arrays, np.full(len(self.words), -np.inf)
        np.maximum.at(best, model.words, model.scores)
        states, slack = np.arange(len(model.shorter)), 0.0
        while len(states):  # a back-off weight may be above 1
            slack += model.back_off_scores[states].max(initial=0.0)
            states = np.unique(model.shorter[states])
            states = states[states >= 0]
        return best + slack

    def to_label_graph(self, ids: Sequence[str] | dict[str, int], *, weight: float = 1.0) -> LabelGraph:
        """The model over the words that have an id, for `compose`, with its scores times ``weight``.

        Backing off is an epsilon, as usual, so a sentence also has the paths that back off without need.
        """
        own = ids if isinstance(ids, dict) else {word: index for index, word in enumerate(ids)}
        model, arcs, finals = self.arrays, [], {}
        sources = np.repeat(np.arange(len(model.shorter)), np.diff(model.splits))
        for source, word, target, score in zip(*(a.tolist() for a in (sources, *model[2:5])), strict=True):
            if word == END:
                finals[source + 1] = weight * score
            elif self.words[word] in own:
                arcs.append((source + 1, target + 1, own[self.words[word]], weight * score))
        backing = [
            (s + 1, model.shorter[s] + 1, None, weight * model.back_off_scores[s])
            for s in np.flatnonzero(model.shorter >= 0).tolist()
        ]
        return LabelGraph.from_arcs([(0, model.start + 1, None, 0.0), *arcs, *backing], finals)


@inlined
def next_word(model: NGrams, state: int, word: int) -> tuple[float, int]:
    """The log probability of ``word`` after ``state``, and the state that follows."""
    score = 0.0
    while state >= 0:
        low, high = wide(model.splits[state]), wide(model.splits[state + 1])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if model.words[middle] <= word else (low, middle)
        if low < high and model.words[low] == word:
            return score + model.scores[low], wide(model.targets[low])
        score, state = score + model.back_off_scores[state], wide(model.shorter[state])
    return -np.inf, 0


@kernel
def sentence_score(model: NGrams, words: np.ndarray) -> float:
    total, state = 0.0, model.start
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
