"""From words to tokens: pronunciations, segmentations and characters."""

import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.epsilon import remove_epsilons
from gtc_k2.graphs.label_graph import LabelGraph, with_unentered_start
from gtc_k2.graphs.labels import EPSILON, FINAL, RESERVED, WILDCARD
from gtc_k2.graphs.markup import Mark, word_or_wildcard
from gtc_k2.graphs.markup import pieces as markup_pieces
from gtc_k2.graphs.ragged import RaggedArcs, from_arc_list, take
from gtc_k2.graphs.transcripts import token_ids
from gtc_k2.graphs.trimming import trim
from gtc_k2.graphs.writer import GraphWriter
from gtc_k2.words import unicode_forms

# For each word: a token, a token list, several token lists, or {token tuple: probability}.
Spellings = Mapping[str, Any] | Callable[[str], Any]


def spell(
    words: str | Sequence[str] | ConfusionNetwork,
    spellings: Spellings,
    *,
    separator: int | None = None,
    classes: int | None = None,
    blank: int | None = 0,
) -> LabelGraph:
    """Accepts every spelling of the words. Each weighs 1, unless it comes with a probability.

    Args:
        words: A typed transcript, which may hold ``{ a / b c / @ }``, ``<*>`` or a lone ``*`` for any stretch, and
            ``<any>`` for any one token; a list of words; or a confusion network of words.
        spellings: A lexicon or a function that gives, for a word, a token, a token list, several token
            lists, or ``{token tuple: probability}``.
        separator: A token that stands between words, such as the space of a character model.
        classes: The number of classes, which ``<any>`` needs.
        blank: The class that ``<any>`` leaves out.
    """
    return WordGraph.of(words).spelled(spellings, separator, classes, blank)


@dataclass(frozen=True)
class WordGraph:
    """A label graph whose labels index ``words``. Reserved labels stand for themselves."""

    graph: LabelGraph
    words: Sequence[str]
    any_token_labels: frozenset[int] = frozenset()

    @classmethod
    def of(cls, source: str | Sequence[str] | ConfusionNetwork) -> "WordGraph":
        """The graph of a typed transcript, or of words among which wildcard marks may stand."""
        if isinstance(source, str):
            return cls.marked(*parse(markup_pieces(source)))
        graph, words = _indexed(source)
        return cls.marked(graph, [*map(word_or_wildcard, words)])

    @classmethod
    def of_pieces(cls, source: Sequence[str | Mark] | ConfusionNetwork) -> "WordGraph":
        """Like `of`, where the markup has been read already, so that every string is a word."""
        return cls.marked(*_indexed(source))

    @classmethod
    def marked(cls, graph: LabelGraph, pieces: Sequence[str | Mark]) -> "WordGraph":
        """For a graph whose labels index words and wildcards. A stretch becomes nothing or the wildcard."""
        words = [piece.value if isinstance(piece, Mark) else piece for piece in pieces]
        any_token_labels = frozenset(label for label, piece in enumerate(pieces) if piece is Mark.ANY_TOKEN)
        arcs = graph.arcs
        stretches = np.isin(arcs.labels, [label for label, piece in enumerate(pieces) if piece is Mark.ANY_STRETCH])
        if stretches.any():
            listed = np.concatenate([np.arange(arcs.num_arcs), np.flatnonzero(stretches)])
            labels = np.concatenate([np.where(stretches, WILDCARD, arcs.labels), np.full(stretches.sum(), EPSILON)])
            parts = arcs.sources()[listed], arcs.destinations[listed], labels, take(arcs.scores, listed)
            graph = LabelGraph(from_arc_list(arcs.state_splits[1] - 1, *parts))
        return cls(graph, words, any_token_labels)

    def spelled(
        self, spellings: Spellings, separator: int | None, classes: int | None, blank: int | None
    ) -> LabelGraph:
        arcs = with_unentered_start(remove_epsilons(self.graph.arcs))
        choices: dict[int, dict[tuple[int, ...], float]] = {}
        for label in np.unique(arcs.labels[arcs.labels != FINAL]).tolist():
            if label >= RESERVED:
                choices[label] = {(label,): 0.0}
            elif label in self.any_token_labels:
                if classes is None:
                    raise ValueError(f"{Mark.ANY_TOKEN.value} needs the number of classes: pass classes=")
                choices[label] = {(token,): 0.0 for token in range(classes) if token not in (blank, separator)}
            else:
                choices[label] = spellings_of(self.words[label], spellings)
        return LabelGraph(trim(_substituted(arcs, choices, separator)))

    def words_of(
        self, tokens: Sequence[int], spellings: Spellings, separator: int | None
    ) -> list[tuple[Any, int, int]]:
        """``(word or wildcard, first token, end token)`` along the best path that spells ``tokens``."""
        leaving = defaultdict(list)
        for arc in remove_epsilons(self.graph.arcs).rows():
            leaving[arc[0]].append(arc[1:])
        ways_of = cache(lambda word: spellings_of(word, spellings))
        # By position and state: the best score, and its words as a linked list.
        reached: list[dict[int, tuple[float, Any]]] = [{0: (0.0, None)}, *({} for _ in tokens)]
        finished = []

        def offer(position: int, state: int, score: float, link: Any) -> None:
            if score > reached[position].get(state, (-math.inf,))[0]:
                reached[position][state] = score, link

        for at, states in enumerate(reached):
            token = tokens[at] if at < len(tokens) else None
            for state, (score, link) in list(states.items()):
                if token is not None and (token == separator or token >= RESERVED):  # added around the words
                    offer(
                        at + 1,
                        state,
                        score - 1e3 * (token != separator),
                        link if token == separator else ((token, at, at + 1), link),
                    )
                for destination, label, weight in leaving[state]:
                    if label == FINAL:
                        finished += [(score + weight, link)] if token is None else []
                        continue
                    word = label if label >= RESERVED else self.words[label]
                    any_one = label >= RESERVED or label in self.any_token_labels
                    for way, own in (
                        {(label if label >= RESERVED else token,): 0.0} if any_one else ways_of(word)
                    ).items():
                        if way and tuple(tokens[at : at + len(way)]) == way:
                            offer(at + len(way), destination, score + weight + own, ((word, at, at + len(way)), link))
        if not finished:
            raise ValueError("these words cannot spell the tokens; pass the arguments that the graph was made from")
        words, link = [], max(finished, key=lambda ending: ending[0])[1]
        while link is not None:
            word, link = link
            words.append(word)
        return words[::-1]


def parse(pieces: Sequence[str | Mark]) -> tuple[LabelGraph, list[str | Mark]]:
    """A graph in which each choice of alternatives weighs 1, and the words and wildcards that its labels index."""
    writer, state = GraphWriter(), 0
    words: dict[str | Mark, int] = {}
    groups: list[tuple[int, int]] = []
    for piece in pieces:
        if piece is Mark.OPEN:
            groups.append((state, writer.state()))
        elif piece in (Mark.OR, Mark.CLOSE):
            writer.arc(state, groups[-1][1], EPSILON)
            state = groups[-1][0] if piece is Mark.OR else groups.pop()[1]
        elif piece is not Mark.NOTHING:
            writer.arc(state, state := writer.state(), words.setdefault(piece, len(words)))
    writer.final(state)
    return writer.graph(), list(words)


def _indexed(source: Sequence[Any] | ConfusionNetwork) -> tuple[LabelGraph, list[Any]]:
    if isinstance(source, ConfusionNetwork):
        return source.to_indexed_graph()
    return LabelGraph.from_nbest([range(len(source))]), list(source)


def spellings_of(word: str, spellings: Spellings) -> dict[tuple[int, ...], float]:
    """A word's distinct spellings with their log weights."""
    given = _looked_up(word, spellings)
    if isinstance(given, numbers.Integral):
        given = [given]
    if len(given) == 0:
        raise ValueError(f"{word!r} has no spelling")
    if not isinstance(given, Mapping):
        given = dict.fromkeys(map(tuple, [given] if isinstance(given[0], numbers.Integral) else given), 1.0)
    if not all(0 < probability < math.inf for probability in given.values()):
        raise ValueError(f"the spellings of {word!r} need probabilities above 0")
    return {tuple(token_ids(tokens, repr(word)).tolist()): math.log(p) for tokens, p in given.items()}


def _looked_up(word: str, spellings: Spellings) -> Any:
    for form in unicode_forms(word) if isinstance(word, str) else [word]:
        with suppress(KeyError):
            return spellings[form] if isinstance(spellings, Mapping) else spellings(form)
    raise ValueError(f"{word!r} is not in the lexicon")


def _substituted(
    graph: RaggedArcs, choices: Mapping[int, Mapping[tuple[int, ...], float]], separator: int | None
) -> RaggedArcs:
    """Replace each arc of an epsilon-free graph, whose start no arc enters, by the paths of its label."""
    states = int(graph.state_splits[1]) - 1
    # With a separator, state s is where a word begins and s + states is where the one before has ended.
    ended = 0 if separator is None else states
    rows = [] if separator is None else [(state + ended, state, separator, -1, 0.0) for state in range(1, states)]
    count = states + ended
    tails: dict[tuple[int, int], int] = {}  # the state that reads one token and then is in another
    for arc, (source, destination, label, _) in enumerate(graph.rows()):
        if label == FINAL:
            rows.append((source + ended if source else 0, 0, FINAL, arc, 0.0))
            continue
        for tokens, weight in choices[label].items():
            state = destination + ended
            for token in reversed(tokens[1:]):
                if (token, state) not in tails:
                    tails[token, state] = count
                    rows.append((count, state, token, -1, 0.0))
                    count += 1
                state = tails[token, state]
            rows.append((source, state, tokens[0] if tokens else EPSILON, arc, weight))
    table = np.array(rows).reshape(-1, 5)
    sources, destinations, labels, origins = table[:, :4].astype(np.int64).T
    scores = take(torch.nn.functional.pad(graph.scores, (0, 1)), origins) + torch.from_numpy(table[:, 4])
    return from_arc_list(count, sources, destinations, labels, scores)
