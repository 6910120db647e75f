"""Puts a label graph together from arcs and from other graphs."""

import numbers
from collections.abc import Sequence
from typing import Union

import numpy as np
import torch

from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.checks import Tokens, checked_weights, token_id, token_ids
from gtc_k2.graphs.core.fsa import Fsa, is_fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, chains, from_arc_list
from gtc_k2.graphs.label_graph import LabelGraph, Weight

Part = Union[int, Tokens, ConfusionNetwork, LabelGraph, Fsa]  # noqa: UP007 - Fsa is a string at run time


def as_arcs(part: Part, owner: str) -> RaggedArcs:
    """The label graph that ``part`` stands for. An FSA is read with the blank that it is marked with."""
    if isinstance(part, ConfusionNetwork):
        return part.to_label_graph().arcs
    if is_fsa(part):
        return LabelGraph.from_fsa(part, getattr(part, "blank", 0)).arcs
    if isinstance(part, LabelGraph):
        return part.arcs
    tokens = token_ids([part] if isinstance(part, numbers.Integral) else part, owner)
    return chains(tokens, np.array([len(tokens)]))


class GraphWriter:
    """Collects the states and arcs of a label graph. State 0, the start, exists from the beginning."""

    def __init__(self) -> None:
        self._states = 1
        self._rows: list[tuple[int, int, int]] = []
        self._weights: list[Weight] = []
        self._tables: list[np.ndarray] = []
        self._scores: list[torch.Tensor] = []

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
        """`path` for a token or a list of tokens, and `embed` for anything else."""
        if isinstance(part, (int, list, tuple)):
            self.path(
                source,
                destination,
                [token_id(token, owner) for token in ([part] if isinstance(part, int) else part)],
                weight,
            )
        else:
            self.embed(source, destination, as_arcs(part, owner), weight)

    def embed(self, source: int, destination: int, graph: RaggedArcs, weight: Weight = 0.0) -> None:
        """Lead from ``source`` through a copy of ``graph`` to ``destination``."""
        first = self._states
        ends = graph.labels == FINAL
        self._states += int(graph.state_splits[1])
        self.arc(source, first, weight=weight)
        destinations = np.where(ends, destination, graph.destinations + first)
        self._tables.append(np.stack([graph.sources() + first, destinations, np.where(ends, EPSILON, graph.labels)], 1))
        self._scores.append(graph.scores)

    def graph(self) -> LabelGraph:
        """The graph that has been written."""
        sources, destinations, labels = np.concatenate([np.array(self._rows, np.int64).reshape(-1, 3), *self._tables]).T
        scores = torch.cat([checked_weights(self._weights, lambda _: "a part"), *self._scores])
        return LabelGraph(from_arc_list(self._states, sources, destinations, labels, scores))
