"""The best weights that can follow each state of one trimmed graph, and pruning by them."""

import numpy as np

from gtc_k2.graphs.core.labels import EPSILON
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.queries.components import Components, components_of
from gtc_k2.native.jit import kernel

MAX_ARC_VISITS = 300_000_000  # in the repeated sweeps of one component

_ROUNDING = 1e-12  # relative to a score
_EXTRA_SWEEPS = 100_000  # sums within a group converge geometrically, and not in one sweep for each state


def best_scores(
    states: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, end: int, groups: np.ndarray | None
) -> np.ndarray:
    """``[states]``: ``v[end] = 0``, and ``v[s] = max over groups of logsumexp over their arcs (s, d, w) of w + v[d]``.

    Without ``groups`` each arc stands alone, which gives the best paths. With them, the arcs must be in the order of
    their sources, and a group is a run of a state's arcs with equal ``groups``. The group `EPSILON` does not compete,
    and is added to the best one.
    """
    graph = components_of(states, sources, targets, weights)
    scores, has_settled = _best_scores(graph, np.arange(len(weights)) if groups is None else groups, end)
    if not has_settled:
        raise ValueError("the graph has no best sequence to be found: going round its cycles keeps gaining weight")
    return scores


def within_beam(graph: RaggedArcs, beam: float) -> np.ndarray:
    """Which arcs lie on a path whose log weight is at most ``beam`` below the best path's."""
    states = int(graph.state_splits[1])
    sources = graph.sources()
    weights = graph.weights()
    backward = best_scores(states, sources, graph.destinations, weights, states - 1, None)
    forward = best_scores(states, graph.destinations, sources, weights, 0, None)
    tolerance = _ROUNDING * (1 + np.abs(forward).max())
    return forward[sources] + weights + backward[graph.destinations] >= backward[0] - beam - tolerance


@kernel
def _best_scores(graph: Components, groups: np.ndarray, end: int) -> tuple[np.ndarray, bool]:
    """Bellman and Ford's sweeps in each component, and whether they came to rest."""
    scores = np.full(len(graph.order), -np.inf)
    scores[end] = 0.0
    for component in range(len(graph.splits) - 1):
        first, last = graph.splits[component], graph.splits[component + 1]
        sweeps = visits = 0
        is_moving = True
        while is_moving:
            if sweeps > last - first + _EXTRA_SWEEPS or (sweeps > 100 and visits > MAX_ARC_VISITS):
                return scores, False
            sweeps += 1
            is_cyclic = last - first > 1
            is_moving = False
            for position in range(first, last):
                state = graph.order[position]
                best = total = epsilons = -np.inf
                for arc in range(graph.arc_splits[state], graph.arc_splits[state + 1]):
                    score = graph.weights[arc] + scores[graph.targets[arc]]
                    is_same_group = total > -np.inf and groups[arc] == groups[arc - 1]
                    total = np.logaddexp(total, score) if is_same_group else score
                    if groups[arc] == EPSILON:
                        epsilons = total
                    else:
                        best = max(best, total)
                    is_cyclic |= graph.targets[arc] == state
                    visits += 1
                best = max(scores[state], best if epsilons == -np.inf else np.logaddexp(best, epsilons))
                is_moving |= best - scores[state] > _ROUNDING + 1e-15 * abs(best)
                scores[state] = best
            is_moving &= is_cyclic
    return scores, True
