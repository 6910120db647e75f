"""Back-off n-gram language models: their words, their scores and their graphs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.graphs.core.symbol_table import AnySymbols, SymbolTable
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, best_scores, next_words, sentence_score
from gtc_k2.lm.graph import LanguageModelGraph, is_word
from gtc_k2.text.words import normalize

logger = logging.getLogger(__name__)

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
        number = self._numbers.get(normalize(word))
        if number is None and allow_unknown:
            return next((self._numbers[name] for name in UNKNOWN if name in self._numbers), None)
        return number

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
        if ids is not None:
            check_vocabulary(
                [word for label, word in symbols.items() if word in self or is_word(label, word)], self, "ids"
            )
        return LanguageModelGraph(self.arrays, self.number, symbols, weight)


def check_vocabulary(words: Sequence[str], lm: NGramModel, owner: str) -> None:
    """Refuse words in another letter case than the language model's, and log the share that it lacks."""
    if not words:
        raise ValueError(f"{owner} has no word")
    unknown = [word for word in words if word not in lm]
    if not unknown:
        return
    matched = {normalize(word) for word in words if word in lm}
    unmatched = {word.casefold(): word for word in lm.words if word not in matched}
    twins = [(word, twin) for word in unknown if (twin := unmatched.get(normalize(word).casefold()))]
    # Numbers and tags such as <unk> match in any case, so they show nothing.
    if len(twins) > sum(word.lower() != word.upper() and word[0] not in "<[" for word in matched):
        raise ValueError(
            f"the letter case of the words differs from the language model's: {len(twins):,} of {len(words):,} match "
            f"only in another case, such as {twins[0][0]!r} and {twins[0][1]!r}; convert one of the files"
        )
    has_unknown_word = lm.number(unknown[0]) is not None
    if len(unknown) == len(words) and not has_unknown_word:
        raise ValueError(f"the language model knows no word of {owner}, such as {unknown[0]!r}")
    logger.warning(
        "%d words of %s are not in the language model (%.1f%%, such as %r), and %s",
        len(unknown),
        owner,
        100 * len(unknown) / len(words),
        unknown[0],
        "score as <unk>" if has_unknown_word else "are left out",
    )
