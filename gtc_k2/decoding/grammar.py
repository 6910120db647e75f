"""Which word sequences a search may find, how they are spelled, and what they weigh."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gtc_k2.decoding.ngram import END, NGramModel, NGrams, sentence_score
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.graphs.ragged import splits_of
from gtc_k2.graphs.spelling import spellings_of
from gtc_k2.graphs.writer import GraphWriter

logger = logging.getLogger(__name__)

NO_WORD = -1


class Branch(NamedTuple):
    source: int
    target: int
    token: int
    entry: int  # the spelling that this branch completes, or NO_WORD
    score: float


class WordTree(NamedTuple):
    """The lexicon as a tree of shared beginnings, whose last branches lead back to node 0."""

    splits: np.ndarray
    root_splits: np.ndarray  # node 0's branches, by token
    tokens: np.ndarray
    targets: np.ndarray
    entries: np.ndarray
    scores: np.ndarray  # all but the language model's score of the word itself
    bounds: np.ndarray  # the most that a branch can gain, with that score
    best_scores: np.ndarray  # the highest bound of each node
    entry_words: np.ndarray  # by entry, the language model's number for its word
    separator: int
    model: NGrams
    lm_weight: float


class Grammar:
    """A hypothesis gains ``log P(spellings) + lm_weight * log P(words) + word_bonus * len(words)``.

    Args:
        lexicon: For each word, what `spell` takes: a token, a token list, several, or them with probabilities.
        lm: From `read_arpa`. Words that it lacks score as its ``<unk>``, or are left out if it has none.
        separator: The token between words, for a model of characters. It may also lead, trail and repeat.
        lm_weight: 0 or more.
        word_bonus: Positive values counter the language model's preference for few words.
    """

    def __init__(
        self,
        lexicon: Mapping[str, Any],
        lm: NGramModel | None = None,
        *,
        separator: int | None = None,
        lm_weight: float = 1.0,
        word_bonus: float = 0.0,
    ) -> None:
        if not (0 <= lm_weight < math.inf and math.isfinite(word_bonus)):
            raise ValueError(f"lm_weight ({lm_weight}) must be 0 or more, and it and word_bonus ({word_bonus}) finite")
        self.lm = lm if lm is not None and lm_weight > 0 else NGramModel.uniform(list(lexicon))
        self.separator, self.lm_weight = separator, float(lm_weight)
        # An entry is one spelling of one word.
        self.words: list[str] = []
        self.spellings: list[tuple[int, ...]] = []
        self.entry_scores: list[float] = []
        known = {word: number for word in lexicon if (number := self.lm.number(word)) is not None}
        if not known:
            raise ValueError("the lexicon has no word that the language model knows; do their letter cases differ?")
        if len(known) < len(lexicon):
            logger.warning(
                "%d words of the lexicon are not in the language model and are left out", len(lexicon) - len(known)
            )
        self._entries: dict[str, list[int]] = {word: [] for word in known}
        for word in known:
            for tokens, score in spellings_of(word, lexicon).items():
                if not tokens or separator in tokens:
                    raise ValueError(f"{word!r} has a spelling that is empty or holds the separator")
                self._entries[word].append(len(self.words))
                self.words.append(word)
                self.spellings.append(tokens if separator is None else (*tokens, separator))
                self.entry_scores.append(score + word_bonus)
        self.entry_words = np.array([known[word] for word in self.words], np.int32)
        self.tree = self._word_tree()

    def check_tokens(self, classes: int, blank: int) -> None:
        tokens = self.tree.tokens
        if tokens.max() >= classes or (tokens == blank).any():
            word, own = next(
                e for e in zip(self.words, self.spellings, strict=True) if max(e[1]) >= classes or blank in e[1]
            )
            raise ValueError(
                f"{word!r} is spelled {list(own)}, but the blank is {blank} and there are {classes} classes"
            )

    def score(self, entries: Sequence[int]) -> float:
        """What a sequence of entries gains."""
        sentence = sentence_score(self.lm.arrays, np.append(self.entry_words.take(np.array(entries, int)), END))
        return sum(map(self.entry_scores.__getitem__, entries)) + self.lm_weight * sentence

    def spelled(self, words: Sequence[str]) -> tuple[list[int] | LabelGraph, float]:
        """Every spelling of the words, and what all of them gain on top of their own weights."""
        for word in words:
            if word not in self._entries:
                raise ValueError(f"{word!r} is not in the lexicon")
        choices = [self._entries[word] for word in words]
        ways = [[self.spellings[entry] for entry in own] for own in choices]
        if ways and self.separator is not None:
            ways[-1] = [tokens[:-1] for tokens in ways[-1]]
        gain = self.score([own[0] for own in choices])
        if all(len(own) == 1 for own in ways):
            return [token for own in ways for token in own[0]], gain
        writer, state = GraphWriter(), 0
        for entries, own in zip(choices, ways, strict=True):
            source, state = state, writer.state()
            for entry, tokens in zip(entries, own, strict=True):
                writer.path(source, state, tokens, self.entry_scores[entry] - self.entry_scores[entries[0]])
        writer.final(state)
        return writer.graph(), gain

    def branches(self, root: int, ways: Iterable[tuple[int, float, int]], first_node: int) -> tuple[list[Branch], int]:
        """A tree from ``root`` for ``(entry, score, target)``, and the next free node.

        Each word's score is paid as early as it can be, so that a search can tell unlikely words in time.
        """
        nodes: dict[tuple[int, int], int] = {}
        best, ends = {root: 0.0}, []
        for entry, score, target in ways:
            node, total = root, score + self.entry_scores[entry]
            for token in self.spellings[entry][:-1]:
                node = nodes.setdefault((node, token), first_node + len(nodes))
                best[node] = max(best.get(node, total), total)
            ends.append((node, target, entry, total))
        inner = [
            Branch(node, child, token, NO_WORD, best[child] - best[node]) for (node, token), child in nodes.items()
        ]
        last = [
            Branch(node, to, self.spellings[entry][-1], entry, total - best[node]) for node, to, entry, total in ends
        ]
        return inner + last, first_node + len(nodes)

    def _word_tree(self) -> WordTree:
        """Until a word is complete, its unigram score stands in for its true one."""
        unigram_state = int(np.argmax(self.lm.arrays.shorter < 0))
        guesses = self.lm_weight * np.maximum(self.lm.next_scores(np.array(unigram_state), self.entry_words), -100)
        branches, nodes = self.branches(0, ((entry, guess, 0) for entry, guess in enumerate(guesses.tolist())), 1)
        if self.separator is not None:
            branches.append(Branch(0, 0, self.separator, NO_WORD, 0.0))
        table = np.array(sorted(branches, key=lambda branch: (branch.source, branch.token)))
        sources, targets, tokens, entries = table[:, :4].T.astype(np.int32, order="C")
        scores, splits = (
            table[:, 4] - np.append(guesses, 0.0)[entries],
            splits_of(np.bincount(sources, minlength=nodes)),
        )
        separator = -1 if self.separator is None else int(self.separator)
        bounds = scores + np.append(self.lm_weight * self.lm.best_scores()[self.entry_words], 0.0)[entries]
        root_splits = splits_of(np.bincount(tokens[: splits[1]]))
        by_branch = tokens, targets, entries, scores, bounds, np.maximum.reduceat(bounds, splits[:-1])
        return WordTree(splits, root_splits, *by_branch, self.entry_words, separator, self.lm.arrays, self.lm_weight)
