"""Acceptors of words, which a `Lexicon` turns into graphs of tokens. They are G in the field's L and G."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gtc_k2.graphs.builders.writer import GraphWriter
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.labels import EPSILON, WILDCARD
from gtc_k2.graphs.core.ragged import from_arc_list, take
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.markup import Mark, pieces, word_or_wildcard

Words = str | Sequence[str] | ConfusionNetwork  # a typed transcript, a list of words, or a confusion network


@dataclass(frozen=True)
class WordGraph:
    """A label graph whose labels index ``words``. Reserved labels, such as the wildcard, stand for themselves."""

    graph: LabelGraph
    words: Sequence[str]
    any_token_labels: frozenset[int] = frozenset()

    @classmethod
    def of(cls, source: Words) -> "WordGraph":
        """The graph of a typed transcript, or of words among which wildcard marks may stand."""
        if isinstance(source, str):
            return cls.of_pieces(pieces(source))
        graph, words = _indexed(source)
        return cls.marked(graph, [*map(word_or_wildcard, words)])

    @classmethod
    def of_pieces(cls, source: Sequence[str | Mark] | ConfusionNetwork) -> "WordGraph":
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


def _indexed(source: Sequence[str] | ConfusionNetwork) -> tuple[LabelGraph, list[str]]:
    if isinstance(source, ConfusionNetwork):
        return source.to_indexed_graph()
    return LabelGraph.from_nbest([range(len(source))]), list(source)


def _parsed(transcript: Sequence[str | Mark]) -> tuple[LabelGraph, list[str | Mark]]:
    """A graph in which each choice of alternatives weighs 1, and the words and wildcards that its labels index."""
    writer = GraphWriter()
    state = 0
    labels: dict[str | Mark, int] = {}
    alternations: list[tuple[int, int]] = []  # the first and the last state of each that is open
    for piece in transcript:
        if piece is Mark.OPEN:
            alternations.append((state, writer.state()))
        elif piece in (Mark.OR, Mark.CLOSE):
            writer.arc(state, alternations[-1][1], EPSILON)
            state = alternations[-1][0] if piece is Mark.OR else alternations.pop()[1]
        elif piece is not Mark.NOTHING:
            writer.arc(state, state := writer.state(), labels.setdefault(piece, len(labels)))
    writer.final(state)
    return writer.graph(), list(labels)
