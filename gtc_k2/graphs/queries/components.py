"""Arcs in the order in which sums over paths are computed: one strongly connected component after another."""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.graphs.core.traversal import UNREACHED, full
from gtc_k2.native.jit import kernel


class Components(NamedTuple):
    """A graph whose states come in components, each after all those that it leads to.

    Attributes:
        arc_splits: ``[states + 1]``, where each state's arcs begin.
        targets: ``[arcs]``, the states that they lead to.
        weights: ``[arcs]``, their log weights.
        order: ``[states]``. Within a component, a state follows its targets, but for the arcs that close cycles.
        splits: ``[components + 1]``, where each component begins in ``order``.
    """

    arc_splits: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    splits: np.ndarray


def components_of(states: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Components:
    """The `Components` of arcs in any order. The arcs of a state keep their order."""
    if (sources[1:] < sources[:-1]).any():
        arcs = np.argsort(sources, kind="stable")
        targets = targets[arcs]
        weights = weights[arcs]
    arc_splits = splits_of(np.bincount(sources, minlength=states))
    targets = targets.astype(np.int32, copy=False)
    return Components(arc_splits, targets, weights, *_tarjan(arc_splits, targets))


@kernel
def _tarjan(arc_splits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tarjan's algorithm, which lists each component's states in the order in which the search leaves them.

    ``low[s]`` is the earliest visit among the states of open components that ``s`` is known to reach.
    """
    states = len(arc_splits) - 1
    visit = full(states, -1)
    low = full(states, 0)
    next_arc = arc_splits.copy()
    path = full(states, 0)
    left = full(states, 0)  # states that the search has left, and whose component is still open
    order = full(states, 0)
    splits = full(states + 1, 0)
    visits = waiting = components = 0
    for root in range(states):
        depth = 0 if visit[root] < 0 else -1
        path[0] = root
        while depth >= 0:
            state = path[depth]
            if visit[state] < 0:
                visit[state] = low[state] = visits
                visits += 1
            arc = next_arc[state]
            while arc < arc_splits[state + 1] and visit[targets[arc]] >= 0:
                low[state] = min(low[state], low[targets[arc]])
                arc += 1
            next_arc[state] = arc
            if arc < arc_splits[state + 1]:
                depth += 1
                path[depth] = targets[arc]
                continue
            depth -= 1
            left[waiting] = state
            waiting += 1
            if low[state] == visit[state]:
                first = waiting - 1
                while first > 0 and visit[left[first - 1]] > visit[state]:
                    first -= 1
                for position in range(first, waiting):
                    order[splits[components] + position - first] = left[position]
                    low[left[position]] = UNREACHED
                splits[components + 1] = splits[components] + waiting - first
                components += 1
                waiting = first
    return order, splits[: components + 1]
