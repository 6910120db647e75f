"""Acceptors of words, which a `Lexicon` turns into graphs of tokens. They are G in the field's L and G."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.writer import GraphWriter
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.labels import EPSILON, WILDCARD
from gtc_k2.graphs.core.ragged import from_arc_list, take
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.markup import Mark, pieces, word_or_wildcard
from gtc_k2.text.spoken.forms import Piece, SpokenForm, SpokenWord, Verbalized, is_verbalized, with_marks
from gtc_k2.text.spoken.vocabulary import Vocabulary

# A typed transcript, a list of words, what `verbalize` gives, or a confusion network.
Words = str | Sequence[str] | Verbalized | ConfusionNetwork


@dataclass(frozen=True)
class WordGraph:
    """A label graph whose labels index ``words``. Reserved labels, such as the wildcard, stand for themselves."""

    graph: LabelGraph
    words: Sequence[str]
    any_token_labels: frozenset[int] = frozenset()

    @classmethod
    def of(cls, source: Words, vocabulary: Container[str] | None = None) -> "WordGraph":
        """The graph of a typed transcript, of spoken forms, or of words among which wildcard marks may stand.

        Spoken forms keep the readings that ``vocabulary`` has, in its letter case.
        """
        if isinstance(source, str):
            return cls.of_pieces(pieces(source))
        if is_verbalized(source):
            forms = with_marks(cast(Verbalized, source))
            return cls.of_pieces(forms if vocabulary is None else Vocabulary(vocabulary).fitted(forms))
        graph, words = _indexed(cast(Sequence[str] | ConfusionNetwork, source))
        return cls.marked(graph, [*map(word_or_wildcard, words)])

    @classmethod
    def of_pieces(cls, source: Sequence[Piece] | ConfusionNetwork) -> "WordGraph":
        """The graph of words whose markup has been read already, so that every string is a word."""
        return cls.marked(*(source.to_indexed_graph() if isinstance(source, ConfusionNetwork) else _parsed(source)))

    @classmethod
    def marked(cls, graph: LabelGraph, symbols: Sequence[str | Mark]) -> "WordGraph":
        """The word graph of a graph whose labels index words and marks. ``<*>`` becomes an optional wildcard."""
        words = [symbol.value if isinstance(symbol, Mark) else symbol for symbol in symbols]
        any_token_labels = frozenset(label for label, symbol in enumerate(symbols) if symbol is Mark.ANY_TOKEN)
        stretch_labels = [label for label, symbol in enumerate(symbols) if symbol is Mark.ANY_STRETCH]
        if stretch_labels:
            arcs = graph.arcs
            is_stretch = np.isin(arcs.labels, stretch_labels)
            arc_map = np.concatenate([np.arange(arcs.num_arcs), np.flatnonzero(is_stretch)])
            labels = np.concatenate([np.where(is_stretch, WILDCARD, arcs.labels), np.full(is_stretch.sum(), EPSILON)])
            columns = arcs.sources()[arc_map], arcs.destinations[arc_map], labels, take(arcs.scores, arc_map)
            graph = LabelGraph(from_arc_list(arcs.state_splits[1] - 1, *columns))
        return cls(graph, words, any_token_labels)


def written_spans(spans: Iterable[WordSpan]) -> list[WordSpan]:
    """``spans`` with those of each reading's words joined into one, which has the written word."""
    joined: list[WordSpan] = []
    position = None
    first = 0
    for span in spans:
        word = span.word
        if not isinstance(word, SpokenWord):
            joined.append(span)
        elif word.position == position:
            del joined[first + 1 :]  # a wildcard inside a reading is part of its word
            joined[first] = joined[first]._replace(end=span.end)
        else:
            position = word.position
            first = len(joined)
            joined.append(span._replace(word=word.written))
    return joined


def _indexed(source: Sequence[str] | ConfusionNetwork) -> tuple[LabelGraph, list[str]]:
    if isinstance(source, ConfusionNetwork):
        return source.to_indexed_graph()
    return LabelGraph.from_nbest([range(len(source))]), list(source)


def _parsed(transcript: Sequence[Piece]) -> tuple[LabelGraph, list[str | Mark]]:
    """A graph in which each choice of alternatives weighs 1, and the words and wildcards that its labels index."""
    writer = GraphWriter()
    state = 0
    symbols: list[str | Mark] = []
    labels: dict[str | Mark, int] = {}
    alternations: list[tuple[int, int]] = []  # the first and the last state of each that is open
    for position, piece in enumerate(transcript):
        if isinstance(piece, tuple):
            state = _write_readings(writer, state, piece, position, symbols)
        elif piece is Mark.OPEN:
            alternations.append((state, writer.state()))
        elif piece in (Mark.OR, Mark.CLOSE):
            writer.arc(state, alternations[-1][1], EPSILON)
            state = alternations[-1][0] if piece is Mark.OR else alternations.pop()[1]
        elif piece is not Mark.NOTHING:
            if labels.setdefault(piece, len(symbols)) == len(symbols):
                symbols.append(piece)
            writer.arc(state, state := writer.state(), labels[piece])
    writer.final(state)
    return writer.graph(), symbols


def _write_readings(writer: GraphWriter, start: int, form: SpokenForm, position: int, symbols: list[str | Mark]) -> int:
    """Add a word's readings as a prefix tree, whose arcs have conditional probabilities. Returns their last state."""
    written, readings = form
    if readings == {"": 1.0}:
        return start
    end = writer.state()
    if "" in readings:
        writer.arc(start, end, EPSILON, math.log(readings[""]))
    states: dict[tuple[int, str], int] = {}
    arcs: dict[tuple[int, int, str], float] = defaultdict(float)
    reaching: dict[int, float] = defaultdict(float)
    for reading, probability in readings.items():
        words = reading.split()
        state = start
        for count, word in enumerate(words, 1):
            if count < len(words) and (state, word) not in states:
                states[state, word] = writer.state()
            destination = end if count == len(words) else states[state, word]
            arcs[state, destination, word] += probability
            reaching[destination] += probability
            state = destination
    reaching[start] = 1.0
    labels: dict[str, int] = {}
    for (source, destination, word), probability in arcs.items():
        if labels.setdefault(word, len(symbols)) == len(symbols):
            symbols.append(SpokenWord.of(word, written, position))
        writer.arc(source, destination, labels[word], math.log(probability / reaching[source]))
    return end
