"""The grammar of a search: which word sequences it may find, how they are spelled, and what they weigh."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.builders.lexicon import Lexicon, LogWeights, Spelling
from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams, sentence_score
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.lm.ngram import NGramModel, check_vocabulary
from gtc_k2.text.words import normalize

_LOWEST_LOOK_AHEAD = -100.0  # keeps the look-ahead finite for a word whose unigram has probability 0


class Branch(NamedTuple):
    """An arc in a tree of spellings."""

    source: int
    target: int
    token: int
    entry: int  # the spelling that this branch completes, or NO_WORD
    score: float


class WordTree(NamedTuple):
    """The lexicon as a prefix tree for kernels. A word's last branch leads back to the root, node 0."""

    splits: np.ndarray  # where each node's branches begin
    root_splits: np.ndarray  # node 0's branches, by token
    tokens: np.ndarray
    targets: np.ndarray
    entries: np.ndarray
    scores: np.ndarray  # all but the language model's score of the word itself
    bounds: np.ndarray  # the most that a branch can gain, with that score
    look_ahead: np.ndarray  # by node, the highest bound of its branches
    entry_words: np.ndarray  # by entry, the language model's number for its word, or NO_WORD for silence
    separator: int
    model: NGrams
    lm_weight: float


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
        self.tree = self._word_tree()

    def _add_entries(self, word: str, spellings: LogWeights, gain: float) -> None:
        ending = self.lexicon.ending(word)
        for tokens, score in spellings.items():
            if not set(tokens) - {self.separator}:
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

    def _branches(self, guesses: Sequence[float]) -> tuple[list[Branch], int]:
        """The branches of the entries' prefix tree, with a guess at each one's word score, and the number of nodes.

        Scores are pushed towards the root, so that a search can tell unlikely words early (LM look-ahead).
        """
        nodes: dict[tuple[int, int], int] = {}
        best = {0: 0.0}
        ends = []
        for entry, guess in enumerate(guesses):
            node = 0
            total = guess + self.entry_scores[entry]
            for token in self.spellings[entry][:-1]:
                node = nodes.setdefault((node, token), len(nodes) + 1)
                best[node] = max(best.get(node, total), total)
            ends.append((node, entry, total))
        inner = [
            Branch(node, child, token, NO_WORD, best[child] - best[node]) for (node, token), child in nodes.items()
        ]
        last = [Branch(node, 0, self.spellings[entry][-1], entry, total - best[node]) for node, entry, total in ends]
        return inner + last, len(nodes) + 1

    def _word_tree(self) -> WordTree:
        """The tree of all words. Until a word is complete, its unigram score stands in for its true one."""
        is_word = self.entry_words != NO_WORD
        unigram_scores = self.lm.next_scores(np.array(UNIGRAM_STATE), self.entry_words * is_word)
        guesses = self.lm_weight * np.maximum(unigram_scores, _LOWEST_LOOK_AHEAD) * is_word
        branches, nodes = self._branches(guesses.tolist())
        if self.separator is not None:
            branches.append(Branch(0, 0, self.separator, NO_WORD, 0.0))
        table = np.array(sorted(branches, key=lambda branch: (branch.source, branch.token)))
        sources, targets, tokens, entries = table[:, :4].T.astype(np.int32, order="C")
        splits = splits_of(np.bincount(sources, minlength=nodes))
        scores = table[:, 4] - np.append(guesses, 0.0)[entries]
        best_scores = np.where(is_word, self.lm.best_scores()[self.entry_words], 0.0)
        bounds = scores + np.append(self.lm_weight * best_scores, 0.0)[entries]
        return WordTree(
            splits=splits,
            root_splits=splits_of(np.bincount(tokens[: splits[1]])),
            tokens=tokens,
            targets=targets,
            entries=entries,
            scores=scores,
            bounds=bounds,
            look_ahead=np.maximum.reduceat(bounds, splits[:-1]),
            entry_words=self.entry_words,
            separator=-1 if self.separator is None else int(self.separator),
            model=self.lm.arrays,
            lm_weight=self.lm_weight,
        )
