"""Removes the states and arcs that lie on no path."""

import numpy as np

from gtc_k2.graphs.core.ragged import RaggedArcs, splits_of, take
from gtc_k2.graphs.core.traversal import UNREACHED, distances, full, group_by, one_graph
from gtc_k2.native.jit import kernel


def trim(graphs: RaggedArcs) -> RaggedArcs:
    """The graphs without states and arcs that lie on no path, or weigh 0. The start and the final state stay."""
    return trim_with_arc_map(graphs)[0]


def trim_with_arc_map(graphs: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """`trim`, and for each arc that stays, its index in ``graphs``."""
    possible = graphs.weights() != -np.inf
    states, arcs, destinations = _useful(graphs.state_splits, graphs.arc_splits, graphs.destinations, possible)
    if states.all() and arcs.all():
        return graphs, np.arange(graphs.num_arcs)
    arc_map = np.flatnonzero(arcs)
    arc_splits = splits_of(arcs)[graphs.arc_splits[np.append(states, True)]]
    state_splits = splits_of(states)[graphs.state_splits]
    trimmed = RaggedArcs(
        state_splits, arc_splits, destinations[arc_map], graphs.labels[arc_map], take(graphs.scores, arc_map)
    )
    return trimmed, arc_map


@kernel
def _useful(
    state_splits: np.ndarray, arc_splits: np.ndarray, destinations: np.ndarray, possible: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which states and arcs stay, and the arcs' new destinations."""
    useful_states = np.zeros(len(arc_splits) - 1, np.bool_)
    useful_arcs = np.zeros(len(destinations), np.bool_)
    renumbered = full(len(destinations), 0)
    for graph in range(len(state_splits) - 1):
        splits, first, end = one_graph(state_splits, arc_splits, graph)
        states = len(splits) - 1
        if states == 0:
            continue
        sources, targets = full(end - first, 0), full(end - first, 0)
        for state in range(states):
            for arc in range(splits[state], splits[state + 1]):
                sources[arc] = state
                targets[arc] = destinations[first + arc] if possible[first + arc] else state
        entering_splits, predecessors = group_by(targets, states)
        for index in range(len(predecessors)):
            predecessors[index] = sources[predecessors[index]]
        from_start = distances(splits, targets, full(1, 0), UNREACHED)
        to_end = distances(entering_splits, predecessors, full(1, states - 1), UNREACHED)
        numbers = full(states, 0)
        count = 0
        for state in range(states):
            stays = max(from_start[state], to_end[state]) < UNREACHED or state == 0 or state == states - 1
            useful_states[state_splits[graph] + state] = stays
            numbers[state] = count
            count += stays
        for arc in range(end - first):
            on_path = max(from_start[sources[arc]], to_end[targets[arc]]) < UNREACHED
            useful_arcs[first + arc] = on_path and possible[first + arc]
            renumbered[first + arc] = numbers[targets[arc]]
    return useful_states, useful_arcs, renumbered
