"""Puts the states of one graph in another order. Each call also returns its arc map, with -1 for a new arc."""

import numpy as np

from gtc_k2.graphs.core.arc_maps import take_or_zero
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, splits_of
from gtc_k2.graphs.core.traversal import longest_runs


def reverse(graph: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """The graph of the reversed sequences. Its start is the old final state, which epsilons leave."""
    last = int(graph.state_splits[1]) - 1
    sources = np.append(last - graph.destinations, last)
    destinations = np.append(last - graph.sources(), 0)
    labels = np.append(np.where(graph.labels == FINAL, EPSILON, graph.labels), FINAL)
    return _rebuilt(graph, last + 1, sources, destinations, labels, np.append(np.arange(graph.num_arcs), -1))


def top_sort(graph: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """Number the states so that no arc leads back, unless arcs enter the start or form cycles longer than a loop.

    Unlike ``k2.top_sort``, this leaves a graph with cycles as it is.
    """
    sources = graph.sources()
    arc_map = np.arange(graph.num_arcs)
    if (graph.destinations >= sources).all():
        return graph, arc_map
    links = (graph.destinations != sources) & (graph.labels != FINAL)
    depths, is_cyclic = longest_runs(splits_of(links)[graph.arc_splits], graph.destinations[links])
    if is_cyclic or depths[0] > 0:
        return graph, arc_map
    numbers = np.append(np.argsort(np.argsort(depths[:-1], kind="stable")), 0)
    return _rebuilt(graph, len(depths) - 1, numbers[sources], numbers[graph.destinations], graph.labels, arc_map)


def unentered_start(graph: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """Put a copy of the start state in front if arcs enter it, since ``k2.closure`` miscounts otherwise."""
    arc_map = np.arange(graph.num_arcs)
    if not (graph.destinations == 0).any():
        return graph, arc_map
    arc_map = np.append(np.arange(graph.arc_splits[1]), arc_map)
    sources = np.append(np.zeros(graph.arc_splits[1], np.int32), graph.sources() + 1)
    states = int(graph.state_splits[1])
    return _rebuilt(graph, states, sources, graph.destinations[arc_map] + 1, graph.labels[arc_map], arc_map)


def _rebuilt(
    graph: RaggedArcs,
    states: int,
    sources: np.ndarray,
    destinations: np.ndarray,
    labels: np.ndarray,
    arc_map: np.ndarray,
) -> tuple[RaggedArcs, np.ndarray]:
    """A graph of these arcs, with the scores of the arcs that they copy, and the arc map in its order."""
    order = np.argsort(sources, kind="stable")
    scores = take_or_zero(graph.scores, arc_map[order])
    return from_arc_list(states, sources[order], destinations[order], labels[order], scores), arc_map[order]
