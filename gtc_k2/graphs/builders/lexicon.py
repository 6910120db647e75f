"""The lexicon transducer, L: which turns words into tokens and tokens back into words."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch

from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.builders.transduction import WordSpan, best_word_spans
from gtc_k2.graphs.builders.word_graph import WordGraph, Words
from gtc_k2.graphs.core.checks import as_list, token_id
from gtc_k2.graphs.core.labels import EPSILON, FINAL, RESERVED
from gtc_k2.graphs.core.ragged import from_arc_list, take
from gtc_k2.graphs.label_graph import NO_OUTPUT, LabelGraph, with_unentered_start
from gtc_k2.text.markup import Mark
from gtc_k2.text.words import is_unspaced, unicode_forms

# A token, a token list, several token lists, or {token tuple: probability}.
Spelling = int | Sequence[int] | Sequence[Sequence[int]] | Mapping[tuple[int, ...], float]
Spellings = Mapping[str, Spelling] | Callable[[str], Spelling]
LogWeights = Mapping[tuple[int, ...], float]  # of a word's distinct spellings

_MOST_CACHED_WORDS = 100_000


def spell(
    words: Words,
    spellings: "Spellings | Lexicon",
    *,
    separator: int | None = None,
    classes: int | None = None,
    blank: int | None = 0,
) -> LabelGraph:
    """Lexicon expansion (L): a graph of every spelling of the words. Each weighs 1, unless it has a probability.

    Args:
        words: A typed transcript, which may hold ``{ a / b c / @ }``, ``<*>`` or a lone ``*`` for any stretch, and
            ``<any>`` for any one token; a list of words; or a confusion network of words.
        spellings: A `Lexicon`, or what one is made from.
        separator: A token that stands between words, such as the space of a character model.
        classes: The number of classes, which ``<any>`` needs.
        blank: The class that ``<any>`` leaves out.
    """
    return Lexicon.of(spellings, separator).compose(WordGraph.of(words), classes, blank)


class Lexicon:
    """A transducer from tokens to words (L), which supervision, search, alignment and rescoring share.

    Its arcs are made for the words that are asked for, so a function can stand for an open vocabulary.

    Args:
        spellings: A dictionary or a function that gives, for a word, a token, a token list, several token lists,
            or ``{token tuple: probability}``. `read_lexicon` reads such a dictionary.
        separator: A token that stands between words, such as the space of a character model. It is optional after
            a word of a script without spaces. A spelling may begin or end with it, which adds no second one.
        name: What errors call the lexicon.
    """

    def __init__(self, spellings: Spellings, separator: int | None = None, *, name: str = "the lexicon") -> None:
        self.separator = separator
        self.name = name
        self._spellings = spellings
        self._cache: dict[str, LogWeights] = {}

    @classmethod
    def of(cls, spellings: "Spellings | Lexicon", separator: int | None = None) -> "Lexicon":
        """``spellings`` as a `Lexicon`, unless it is one."""
        if not isinstance(spellings, Lexicon):
            return cls(spellings, separator)
        if separator not in (None, spellings.separator):
            raise ValueError(f"the lexicon has the separator {spellings.separator}, but {separator} was asked for")
        return spellings

    @property
    def words(self) -> list[str]:
        """The words of a lexicon that was made from a dictionary."""
        if not isinstance(self._spellings, Mapping):
            raise ValueError("a lexicon that was made from a function cannot list its words; pass a dictionary")
        return list(self._spellings)

    def __contains__(self, word: str) -> bool:
        try:
            return any(set(tokens) - {self.separator} for tokens in self.spellings(word))
        except ValueError:
            return False

    def spellings(self, word: str) -> LogWeights:
        """The distinct spellings of ``word`` with their log weights, without separators at their ends."""
        if word not in self._cache:
            if len(self._cache) == _MOST_CACHED_WORDS:
                self._cache.clear()
            self._cache[word] = self._log_weights(word, self._look_up(word))
        return self._cache[word]

    def ending(self, word: str) -> tuple[int, ...]:
        """The separator, if it must stand between ``word`` and the next, and otherwise nothing."""
        return () if self.separator is None or is_unspaced(str(word)[-1:]) else (self.separator,)

    def spell(self, words: Sequence[str]) -> list[int] | LabelGraph:
        """A plain sentence's tokens or, if it has several spellings or weights, their graph."""
        spellings = [*map(self.spellings, words)]
        has_free_ends = self.separator is not None and not all(map(self.ending, words[:-1]))
        if not has_free_ends and all([*choices.values()] == [0.0] for choices in spellings):
            joint = [] if self.separator is None else [self.separator]
            return [token for (tokens,) in spellings for token in chain(joint, tokens)][len(joint) :]
        arcs = [(position, position + 1, position) for position in range(len(words))] + [(len(words), 0, FINAL)]
        scores = torch.zeros(len(arcs), dtype=torch.float64)
        return self._expanded(len(arcs), arcs, scores, words, dict(enumerate(spellings)))

    def compose(self, words: WordGraph, classes: int | None = None, blank: int | None = 0) -> LabelGraph:
        """L composed with a graph of words. A word's first token has its label plus 1 as ``aux_labels``."""
        if words.any_token_labels and classes is None:
            raise ValueError(f"{Mark.ANY_TOKEN.value} needs the number of classes: pass classes=")
        return self._composed(words, (token for token in range(classes or 0) if token != blank))

    def word_spans(self, words: WordGraph, tokens: Sequence[int]) -> list[WordSpan]:
        """The words, and the positions of their tokens, on the best path through ``words`` that spells ``tokens``."""
        transducer = self._composed(words, (token for token in set(tokens) if token < RESERVED))
        return best_word_spans(transducer.without_epsilons(), words.words, tokens, self.separator)

    def _look_up(self, word: str) -> Spelling:
        for form in unicode_forms(word) if isinstance(word, str) else [word]:
            with suppress(KeyError):
                return self._spellings[form] if isinstance(self._spellings, Mapping) else self._spellings(form)
        raise UnknownWord(f"{word!r} is not in {self.name}")

    def _log_weights(self, word: str, entry: Spelling) -> LogWeights:
        if isinstance(entry, list) and entry and isinstance(entry[0], int):  # the usual entry, at less cost
            return {self._stripped(word, entry): 0.0}
        choices: Any = [entry] if isinstance(entry, numbers.Integral) else entry
        if len(choices) == 0:
            raise ValueError(f"{word!r} has no spelling")
        if not isinstance(choices, Mapping):
            choices = dict.fromkeys(map(tuple, [choices] if isinstance(choices[0], numbers.Integral) else choices), 1.0)
        if not all(0 < probability < math.inf for probability in choices.values()):
            raise ValueError(f"the spellings of {word!r} need probabilities above 0")
        weights: dict[tuple[int, ...], float] = {}
        for spelling, probability in choices.items():
            tokens = self._stripped(word, spelling)
            weights[tokens] = max(math.log(probability), weights.get(tokens, -math.inf))
        return weights

    def _stripped(self, word: str, spelling: object) -> tuple[int, ...]:
        """The checked tokens of a spelling, without separators at its ends unless it has nothing else."""
        name = repr(word)
        tokens = tuple([token_id(token, name) for token in as_list(spelling, name)])
        if self.separator not in tokens:
            return tokens
        inner = [position for position, token in enumerate(tokens) if token != self.separator]
        return tokens[inner[0] : inner[-1] + 1] if inner else tokens

    def _composed(self, words: WordGraph, any_tokens: Iterable[int]) -> LabelGraph:
        graph = with_unentered_start(remove_epsilons(words.graph.arcs))
        any_token: LogWeights = {}
        if words.any_token_labels:
            any_token = {(token,): 0.0 for token in any_tokens if token != self.separator}
        spellings: dict[int, LogWeights] = {}
        for label in np.unique(graph.labels[graph.labels != FINAL]).tolist():
            if label >= RESERVED:
                spellings[label] = {(label,): 0.0}
            else:
                spellings[label] = any_token if label in words.any_token_labels else self.spellings(words.words[label])
        arcs = [row[:3] for row in graph.rows()]
        states = int(graph.state_splits[1]) - 1
        return self._expanded(states, arcs, graph.scores, words.words, spellings).trimmed()

    def _expanded(
        self,
        states: int,
        arcs: Sequence[tuple[int, int, int]],
        scores: torch.Tensor,
        words: Sequence[str],
        spellings: Mapping[int, LogWeights],
    ) -> LabelGraph:
        """Replace each arc of an epsilon-free word graph, whose start no arc enters, by the paths of its spellings."""
        # With a separator, a word begins in state s, and the word before it has ended in state s + end_offset.
        end_offset = 0 if self.separator is None else states
        # A row is a source, a destination, a token, an output, the word arc whose score it takes, and a log weight.
        rows = [(state + end_offset, state, self.separator, NO_OUTPUT, -1, 0.0) for state in range(1, end_offset)]
        suffixes: dict[tuple[int, int], int] = {}  # the state that reads one token and then is in another
        for arc, (source, destination, label) in enumerate(arcs):
            if label == FINAL:
                rows.append((source + end_offset if source else 0, 0, FINAL, FINAL, arc, 0.0))
                continue
            output = label if label >= RESERVED else label + 1
            may_run_on = end_offset and label < RESERVED and not self.ending(words[label])
            for last in (destination + end_offset, destination) if may_run_on else (destination + end_offset,):
                for tokens, weight in spellings[label].items():
                    state = last
                    for token in reversed(tokens[1:]):
                        if (token, state) not in suffixes:
                            suffixes[token, state] = states + end_offset + len(suffixes)
                            rows.append((suffixes[token, state], state, token, NO_OUTPUT, -1, 0.0))
                        state = suffixes[token, state]
                    first = (tokens[0], output) if tokens else (EPSILON, NO_OUTPUT)
                    rows.append((source, state, *first, arc, weight))
        table = np.fromiter(chain.from_iterable(rows), np.float64, 6 * len(rows)).reshape(-1, 6)
        table = table[np.argsort(table[:, 0], kind="stable")]
        sources, destinations, labels, outputs, arc_map = table[:, :5].astype(np.int64).T
        scores = take(torch.nn.functional.pad(scores, (0, 1)), arc_map) + torch.from_numpy(table[:, 5])
        expanded = from_arc_list(states + end_offset + len(suffixes), sources, destinations, labels, scores)
        return LabelGraph(expanded, outputs.astype(np.int32))
