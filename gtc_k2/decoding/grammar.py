"""The grammar of a search: which word sequences it may find, how they are spelled, and what they weigh."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gtc_k2.decoding.word_tree import word_tree
from gtc_k2.graphs.builders.lexicon import Lexicon, LogWeights, Spelling
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.back_off import END, sentence_score
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.lm.ngram import NGramModel, check_vocabulary
from gtc_k2.text.words import normalize


class Grammar:
    """A lexicon and a language model for a search.

    A hypothesis gains ``log P(spellings) + lm_weight * log P(words) + word_bonus * len(words)``.

    Args:
        lexicon: A `Lexicon`, or the dictionary that one is made from. Its optional silence counts as a spelling.
        lm: From `read_arpa`. Words that it lacks score as its ``<unk>``, or are left out if it has none.
            It is an error if most of the lexicon matches it only in another letter case.
        separator: The token between words, for a model of characters. It may also lead, trail and repeat,
            and it is optional after a word of a script without spaces.
        lm_weight: 0 or more.
        word_bonus: Positive values counter the language model's preference for few words.
    """

    def __init__(
        self,
        lexicon: Mapping[str, Spelling] | Lexicon,
        lm: NGramModel | None = None,
        *,
        separator: int | None = None,
        lm_weight: float = 1.0,
        word_bonus: float = 0.0,
    ) -> None:
        if not (0 <= lm_weight < math.inf and math.isfinite(word_bonus)):
            raise ValueError(f"lm_weight ({lm_weight}) must be 0 or more, and it and word_bonus ({word_bonus}) finite")
        self.lexicon = Lexicon.of(lexicon, separator)
        self.lm = lm if lm is not None and lm_weight > 0 else NGramModel.uniform(self.lexicon.words)
        self.separator = self.lexicon.separator
        self._word_bonus = word_bonus
        self.lm_weight = float(lm_weight)
        # An entry is one spelling of one word, or of the silence, whose word is empty.
        self.words: list[str] = []
        self.spellings: list[tuple[int, ...]] = []
        self.entry_scores: list[float] = []
        check_vocabulary(self.lexicon.words, self.lm, "the lexicon")
        known = {word: number for word in self.lexicon.words if (number := self.lm.number(word)) is not None}
        self._lm_numbers = {normalize(word): number for word, number in known.items()}
        # The start and each word pay for having no silence after them, and a silence gives that back.
        silence = self.lexicon.silence
        self.start_score = 0.0 if silence is None else math.log1p(-self.lexicon.silence_probability)
        for word in known:
            self._add_entries(word, self.lexicon.spellings(word), word_bonus + self.start_score)
        numbers = [known[word] for word in self.words]
        if silence is not None:
            self._add_entries("", silence, math.log(self.lexicon.silence_probability) - self.start_score)
        self.entry_words = np.array(numbers + [NO_WORD] * (len(self.words) - len(numbers)), np.int32)
        self.tree = word_tree(
            self.spellings, self.entry_scores, self.entry_words, self.separator, self.lm, self.lm_weight
        )

    def _add_entries(self, word: str, spellings: LogWeights, gain: float) -> None:
        ending = self.lexicon.ending(word)
        for tokens, score in spellings.items():
            if not tokens or tokens[0] == self.separator:  # a lexicon strips separators from any other spelling
                raise ValueError(f"{word or 'the silence'!r} has a spelling that is empty or is only the separator")
            self.words.append(word)
            self.spellings.append(tokens + ending)
            self.entry_scores.append(score + gain)

    def check_tokens(self, classes: int, blank: int) -> None:
        """Raise `ValueError` if a spelling has the blank, or a token that is not among ``classes``."""
        if self.tree.tokens.max() >= classes or (self.tree.tokens == blank).any():
            entries = [*zip(self.words, self.spellings, strict=True), ("the separator", (self.separator or 0,))]
            word, tokens = next((word, tokens) for word, tokens in entries if max(tokens) >= classes or blank in tokens)
            raise ValueError(
                f"{word!r} is spelled {list(tokens)}, but the blank is {blank} and there are {classes} classes"
            )

    def score(self, entries: Sequence[int]) -> float:
        """The grammar's score of a sequence of entries. An entry is one spelling of one word."""
        numbers = self.entry_words.take(np.array(entries, int))
        sentence = sentence_score(self.lm.arrays, np.append(numbers[numbers != NO_WORD], END))
        return self.start_score + sum(map(self.entry_scores.__getitem__, entries)) + self.lm_weight * sentence

    def words_of(self, entries: Sequence[int]) -> list[str]:
        """The words of a sequence of entries, in which silence and `NO_WORD` have none."""
        return [self.words[entry] for entry in entries if entry != NO_WORD and self.words[entry]]

    def spelled(self, words: Sequence[str]) -> tuple[list[int] | LabelGraph, float]:
        """The sentence's spellings, from the lexicon, and what the language model and the word bonus add to each."""
        unknown = [word for word in words if normalize(word) not in self._lm_numbers]
        if unknown:
            raise ValueError(f"{unknown[0]!r} is not in the lexicon")
        numbers = np.array([*(self._lm_numbers[normalize(word)] for word in words), END])
        gain = self.lm_weight * sentence_score(self.lm.arrays, numbers) + self._word_bonus * len(words)
        return self.lexicon.spell(words), gain
