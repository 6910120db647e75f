"""Replaces cycles of epsilons by the sums of their infinitely many routes."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from gtc_k2.graphs.core.labels import EPSILON
from gtc_k2.graphs.core.ragged import RaggedArcs, concatenate, from_arc_list, take
from gtc_k2.graphs.core.semiring import log_add, log_sum_by

MAX_CYCLE_STATES = 200
_DIVERGENT = -1e-12  # a loop this close to weight 1 is 1, but for rounding


def open_cycles(graphs: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """Trimmed graphs with the same weights, whose epsilons form no cycle, and the arc map of their labelled arcs."""
    opened = []
    arc_maps = []
    for item, first_arc in enumerate(graphs.arc_splits[graphs.state_splits[:-1]].tolist()):
        graph = graphs.select(np.array([item]))
        graph, arc_map = _open_graph(graph, f"graph {item}") if graph.num_arcs else (graph, np.arange(0))
        opened.append(graph)
        arc_maps.append(first_arc + arc_map)
    return concatenate(opened), np.concatenate(arc_maps)


def _open_graph(graph: RaggedArcs, owner: str) -> tuple[RaggedArcs, np.ndarray]:
    """`open_cycles` for one graph.

    Each state on a cycle gets a twin that takes over its other arcs, and an epsilon leads from each such
    state to each twin of its strongly connected component.
    """
    states = graph.state_splits[1] - 1
    sources = graph.sources()
    destinations = graph.destinations
    is_epsilon = graph.labels == EPSILON
    links = csr_matrix((np.ones(is_epsilon.sum()), (sources[is_epsilon], destinations[is_epsilon])), (states + 1,) * 2)
    _, components = connected_components(links, connection="strong")
    inner = is_epsilon & (components[sources] == components[destinations])
    cyclic = np.unique(sources[inner])
    cyclic = cyclic[np.argsort(components[cyclic], kind="stable")]
    sizes = np.bincount(components)
    if sizes.max() > MAX_CYCLE_STATES:
        raise ValueError(
            f"{owner} has {sizes.max()} states on one tangle of epsilon cycles; the limit is {MAX_CYCLE_STATES}"
        )
    twins = np.arange(states)
    twins[cyclic] = states + np.arange(len(cyclic))

    outer = np.flatnonzero(~inner)
    parts = [(twins[sources[outer]], destinations[outer], graph.labels[outer])]
    scores = [take(graph.scores, outer)]
    for size in np.unique(sizes[components[cyclic]]).tolist():
        members = cyclic[sizes[components[cyclic]] == size].reshape(-1, size)
        positions = np.zeros(states, np.int64)
        positions[members.ravel()] = np.arange(members.size)
        arcs = np.flatnonzero(inner & (sizes[components[sources]] == size))
        cells = positions[sources[arcs]] * size + positions[destinations[arcs]] % size
        steps = log_sum_by(take(graph.scores, arcs), cells, members.size * size).reshape(-1, size, size)
        scores.append(_star(steps, owner).reshape(-1))
        starts, ends = np.broadcast_arrays(members[:, :, None], twins[members][:, None, :])
        parts.append((starts.ravel(), ends.ravel(), np.full(starts.size, EPSILON)))
    sources, destinations, labels = map(np.concatenate, zip(*parts, strict=True))
    arc_map = np.pad(outer, (0, len(sources) - len(outer)))[np.argsort(sources, kind="stable")]
    return from_arc_list(states + len(cyclic), sources, destinations, labels, torch.cat(scores)), arc_map


def _star(routes: torch.Tensor, owner: str) -> torch.Tensor:
    """``I + A + A @ A + ...`` for ``[components, size, size]`` log weights, by Kleene's algorithm.

    In probabilities, for each state ``k`` in turn: ``A[i, j] += A[i, k] * A[k, j] / (1 - A[k, k])``.
    """
    for state in range(routes.shape[1]):
        loop = routes[:, state, state]
        if (loop > _DIVERGENT).any():
            raise ValueError(
                f"{owner} has epsilon cycles whose weights diverge: going round must weigh less than 1 in all"
            )
        looping = -torch.log(-torch.expm1(loop))
        routes = log_add(routes, routes[:, :, state, None] + looping[:, None, None] + routes[:, None, state, :])
    return log_add(torch.eye(routes.shape[1], dtype=routes.dtype).log().expand_as(routes), routes)
