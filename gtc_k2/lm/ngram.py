"""Back-off n-gram language models: their words, their scores and their graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.graphs.core.symbol_table import AnySymbols, SymbolTable
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, best_scores, next_words, sentence_score
from gtc_k2.lm.graph import LanguageModelGraph
from gtc_k2.text.words import normalize

UNKNOWN = ("<unk>", "<UNK>")


@dataclass(frozen=True, eq=False)
class NGramModel:
    """A back-off n-gram language model, from `read_arpa` or `read_fst_lm`. Word numbers index ``words``."""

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

    def number(self, word: str, allow_unknown: bool = True) -> int | None:
        """The number of ``word``, or else that of the unknown word, if that is allowed and the model has one."""
        candidates = normalize(word), *(UNKNOWN if allow_unknown else ())
        return next((self._numbers[known] for known in candidates if known in self._numbers), None)

    def score(self, words: Sequence[str]) -> float:
        """The log probability of a whole sentence."""
        numbers = [*map(self.number, words), END]
        return -np.inf if None in numbers else sentence_score(self.arrays, np.array(numbers))

    def next_scores(self, states: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The log probability of each word after its state."""
        return next_words(self.arrays, *(np.array(a, np.int64) for a in np.broadcast_arrays(states, words)))[0]

    def best_scores(self) -> np.ndarray:
        """For each word, a bound on its log probability after any history."""
        return best_scores(self.arrays, len(self.words))

    def to_label_graph(self, ids: "AnySymbols | None" = None, *, weight: float = 1.0) -> LabelGraph:
        """The model as a graph in which each sentence has one path, whose log weight is ``weight`` times its `score`.

        Args:
            ids: The words in the order of their ids, or ``{word: id}``. Without it, `compose` matches words by name.
            weight: 0 or more.
        """
        if not 0 <= weight < np.inf:
            raise ValueError(f"weight must be a finite number, 0 or more, not {weight}")
        symbols = SymbolTable.inferred(self.words[1:]) if ids is None else SymbolTable(ids)
        return LanguageModelGraph(self.arrays, self.number, symbols, weight)
