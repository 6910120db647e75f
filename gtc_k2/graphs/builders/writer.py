"""Puts a label graph together from arcs and from other graphs."""

from collections.abc import Sequence
from typing import Union

import numpy as np
import torch

from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.checks import checked_weights, token_id
from gtc_k2.graphs.core.fsa import Fsa, is_fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, chains, from_arc_list
from gtc_k2.graphs.core.symbol_table import Side, Transcript, as_tokens, encode, is_token, unify
from gtc_k2.graphs.label_graph import LabelGraph, Weight, from_columns, side_of, token_arcs

Part = Union[int, Transcript, ConfusionNetwork, LabelGraph, Fsa]  # noqa: UP007 - Fsa is a string at run time


def as_graph(part: Part, owner: str) -> LabelGraph:
    """The label graph that ``part`` stands for. An FSA is read with the blank that it is marked with."""
    if isinstance(part, LabelGraph):
        return part
    if isinstance(part, ConfusionNetwork):
        return part.to_label_graph()
    if is_fsa(part):
        return LabelGraph.from_fsa(part, getattr(part, "blank", 0))
    transcript = [int(part)] if isinstance(part, (int, np.integer)) else part
    tokens, symbols = encode(as_tokens(transcript, owner), None, owner)
    tokens = tokens[tokens != EPSILON]
    return LabelGraph(chains(tokens, np.array([len(tokens)])), symbols=symbols)


def as_arcs(part: Part, owner: str) -> RaggedArcs:
    """The arcs of `as_graph`, for a use in which their labels must be a model's ids."""
    return token_arcs(as_graph(part, owner))


class GraphWriter:
    """Collects the states and arcs of a label graph. State 0, the start, exists from the beginning."""

    def __init__(self) -> None:
        self._states = 1
        self._rows: list[tuple[int, int, int]] = []
        self._weights: list[Weight] = []
        self._graphs: list[LabelGraph] = []
        self._tables: list[np.ndarray] = []  # the rows of each of these graphs

    def state(self) -> int:
        """Add a state, and return its number."""
        self._states += 1
        return self._states - 1

    def arc(self, source: int, destination: int, label: int = EPSILON, weight: Weight = 0.0) -> None:
        """Add an arc."""
        self._rows.append((source, destination, label))
        self._weights.append(weight)

    def final(self, state: int, weight: Weight = 0.0) -> None:
        """Make ``state`` final, with this log weight."""
        self.arc(state, 0, FINAL, weight)

    def path(self, source: int, destination: int, labels: Sequence[int], weight: Weight = 0.0) -> None:
        """Add a chain of arcs that reads ``labels``, or an epsilon if there are none."""
        for label in labels[:-1]:
            following = self.state()
            self.arc(source, following, label, weight)
            source, weight = following, 0.0
        self.arc(source, destination, labels[-1] if len(labels) else EPSILON, weight)

    def part(self, source: int, destination: int, part: Part, owner: str, weight: Weight = 0.0) -> None:
        """`path` for an id or a list of ids, and `embed` for anything else."""
        if isinstance(part, int):
            self.arc(source, destination, token_id(part, owner), weight)
        elif isinstance(part, (list, tuple)) and not any(isinstance(token, str) for token in part):
            self.path(source, destination, [token_id(token, owner) for token in part], weight)
        else:
            self.embed(source, destination, as_graph(part, owner), weight)

    def embed(self, source: int, destination: int, graph: LabelGraph, weight: Weight = 0.0) -> None:
        """Lead from ``source`` through a copy of ``graph`` to ``destination``."""
        arcs = graph.arcs
        first = self._states
        self._states += int(arcs.state_splits[1])
        self.arc(source, first, weight=weight)
        ends = arcs.labels == FINAL
        destinations = np.where(ends, destination, arcs.destinations + first)
        self._tables.append(np.stack([arcs.sources() + first, destinations, np.where(ends, EPSILON, arcs.labels)], 1))
        self._graphs.append(graph)

    def graph(self) -> LabelGraph:
        """The graph that has been written. It is a transducer if a part is one."""
        rows = np.array(self._rows, np.int64).reshape(-1, 3)
        sources, destinations, labels = np.concatenate([rows, *self._tables]).T
        weights = checked_weights(self._weights, lambda _: "a part")
        scores = torch.cat([weights, *(graph.arcs.scores for graph in self._graphs)])
        if all(graph.symbols is None and graph.aux_labels is None for graph in self._graphs):
            return LabelGraph(from_arc_list(self._states, sources, destinations, labels, scores))
        inputs = unify([Side(rows[:, 2], None), *map(side_of, self._graphs)])
        sides = [inputs]
        if any(graph.aux_labels is not None for graph in self._graphs):
            sides.append(self._outputs(inputs))
        return from_columns(self._states, sources, destinations, scores, *map(_joined, sides))

    def _outputs(self, inputs: list[Side]) -> list[Side]:
        """Among transducers, an acceptor writes what it reads, or nothing if they write another kind of symbol."""
        written = {
            index: side_of(graph, "output")
            for index, graph in enumerate(self._graphs, 1)
            if graph.aux_labels is not None
        }
        table = inputs[0].symbols
        copies = (table is not None and table.is_inferred) or all(side.symbols == table for side in written.values())
        outputs = []
        for index, side in enumerate(inputs):
            silent = Side(np.where(is_token(side.labels), EPSILON, side.labels), None)
            outputs.append(written.get(index, side if copies else silent))
        return unify(outputs)


def _joined(sides: list[Side]) -> Side:
    """The writer's own labels, and then those of the embedded graphs, whose final arcs become epsilons."""
    labels = np.concatenate([side.labels for side in sides])
    embedded = labels[len(sides[0].labels) :]
    embedded[embedded == FINAL] = EPSILON
    return Side(labels, sides[0].symbols)
