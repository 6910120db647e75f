"""Epsilon removal in the log semiring: routes through epsilons are summed, where k2 keeps the best.

The epsilon closure ``C[p, q]`` is the summed weight of all epsilon routes from state ``p`` to state ``q``:

    C[p, p] = 0
    C[p, q] = logsumexp over epsilon arcs (r, q, w) of  C[p, r] + w

Each labelled arc ``(q, d, label, w)`` then gives an arc ``(p, d, label, C[p, q] + w)``. The recurrence needs
epsilons without cycles, so epsilon_cycles.py replaces those first.
"""

from dataclasses import replace

import numpy as np
import torch

from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.core.labels import EPSILON
from gtc_k2.graphs.core.ragged import RaggedArcs, check_batch_size, sizes_of, splits_of, spread, take
from gtc_k2.graphs.core.semiring import log_sum_by
from gtc_k2.graphs.core.traversal import full, longest_runs
from gtc_k2.native.jit import helper, kernel

MAX_ADDED_ARCS = 1_000_000
_GROWTH = 20  # a large graph may still gain this many times as many arcs as it has


def remove_epsilons(graphs: RaggedArcs) -> RaggedArcs:
    """Equivalent graphs without epsilons: each state gets the labelled arcs of every state that its epsilons reach."""
    return remove_epsilons_with_arc_map(graphs)[0] if (graphs.labels == EPSILON).any() else graphs


def remove_epsilons_with_arc_map(graphs: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """`remove_epsilons`, and for each new arc, the index of the labelled arc of ``graphs`` that it copies."""
    arc_map = np.arange(graphs.num_arcs)
    while (graphs.labels == EPSILON).any():
        graphs, trim_map = trim_with_arc_map(graphs)
        graphs, copy_map = _with_fewer_epsilons(graphs)
        arc_map = arc_map[trim_map[copy_map]]  # a new epsilon maps to any arc, and is gone by the end
        if not (graphs.labels == EPSILON).any():
            graphs, trim_map = trim_with_arc_map(graphs)
            arc_map = arc_map[trim_map]
    return graphs, arc_map


def _with_fewer_epsilons(graphs: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """One pass over trimmed graphs, with its arc map: open their cycles, or bypass states, or else take the closure."""
    epsilons, epsilon_splits, targets = _epsilon_arcs(graphs)
    if len(epsilons) == 0:
        return graphs, np.arange(graphs.num_arcs)
    depths, is_cyclic = longest_runs(epsilon_splits, targets)
    if is_cyclic:
        from gtc_k2.graphs.algorithms.epsilon_cycles import open_cycles  # SciPy is slow to import

        return open_cycles(graphs)
    bypassed = _bypass_epsilon_states(graphs, epsilons, epsilon_splits, targets)
    if bypassed is not None:
        return bypassed, np.arange(graphs.num_arcs)

    labelled_splits = graphs.arc_splits - epsilon_splits
    is_entered = np.zeros(len(epsilon_splits), bool)  # by a labelled arc; trimming will drop the other states
    is_entered[(graphs.destinations + _first_states(graphs))[graphs.labels != EPSILON]] = True
    is_entered[graphs.state_splits] = True
    reach_splits, reached, links, oversized = _closure(
        graphs.state_splits, epsilon_splits, targets, labelled_splits, is_entered
    )
    if oversized >= 0:
        raise ValueError(
            f"graph {oversized} would gain more than {MAX_ADDED_ARCS:,} arcs when its epsilons are removed: a "
            "run of n positions that can all be skipped needs about n * n / 2; prune it or split the utterance"
        )
    weights = _closure_weights(take(graphs.scores, epsilons), links, depths[reached])
    degrees = sizes_of(labelled_splits)[reached]
    check_batch_size(degrees.sum())
    pairs, ranks = spread(labelled_splits[reached], degrees)
    arcs = np.flatnonzero(graphs.labels != EPSILON)[ranks]
    scores = take(weights, pairs) + take(graphs.scores, arcs)
    arc_splits = splits_of(degrees)[reach_splits]
    return RaggedArcs(graphs.state_splits, arc_splits, graphs.destinations[arcs], graphs.labels[arcs], scores), arcs


def _epsilon_arcs(graphs: RaggedArcs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The epsilon arcs, their splits by state, and their destinations numbered within the batch."""
    is_epsilon = graphs.labels == EPSILON
    epsilons = np.flatnonzero(is_epsilon)
    return (epsilons, splits_of(is_epsilon)[graphs.arc_splits], (graphs.destinations + _first_states(graphs))[epsilons])


def _first_states(graphs: RaggedArcs) -> np.ndarray:
    """For each arc, the number within the batch of its graph's start state."""
    return np.repeat(graphs.state_splits[:-1], graphs.arc_counts())


def _bypass_epsilon_states(
    graphs: RaggedArcs, epsilons: np.ndarray, epsilon_splits: np.ndarray, targets: np.ndarray
) -> RaggedArcs | None:
    """Lead arcs past the states that only an epsilon leaves, if there are any.

    Every word of a lexicon ends in such a state, and each would otherwise get a copy of all first tokens.
    """
    is_bypassed = (sizes_of(graphs.arc_splits) == 1) & (sizes_of(epsilon_splits) == 1)
    is_bypassed[graphs.state_splits[:-1][sizes_of(graphs.state_splits) > 0]] = False
    if not is_bypassed.any():
        return None
    exits = epsilon_splits[:-1][is_bypassed]
    successors = np.arange(len(is_bypassed))
    arcs = np.full(len(is_bypassed), -1)
    successors[is_bypassed], arcs[is_bypassed] = targets[exits], epsilons[exits]
    epsilon_weights = take(torch.nn.functional.pad(graphs.scores, (0, 1)), arcs)
    while is_bypassed[successors].any():
        epsilon_weights, successors = epsilon_weights + take(epsilon_weights, successors), successors[successors]
    first_states = _first_states(graphs)
    entered = graphs.destinations + first_states
    destinations = (successors[entered] - first_states).astype(np.int32)
    return replace(graphs, destinations=destinations, scores=graphs.scores + take(epsilon_weights, entered))


def _closure_weights(scores: torch.Tensor, links: np.ndarray, depths: np.ndarray) -> torch.Tensor:
    """``C[p, q]`` for the pairs that `_closure` lists, in order of the depth of ``q`` among the epsilons."""
    weights = scores.new_zeros(len(depths))
    if len(links) == 0:
        return weights
    links = links[np.argsort(depths[links[:, 2]], kind="stable")].astype(np.int64)
    for level in np.split(links, np.flatnonzero(np.diff(depths[links[:, 2]])) + 1):
        pairs, groups = np.unique(level[:, 2], return_inverse=True)
        routes = take(weights, level[:, 0]) + take(scores, level[:, 1])
        weights.index_put_((torch.from_numpy(pairs),), log_sum_by(routes, groups, len(pairs)))
    return weights


@helper
def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    """``array``, or a longer copy if it has fewer than ``size`` elements."""
    if size <= len(array):
        return array
    grown = np.empty(2 * size, np.int32)
    for index in range(len(array)):
        grown[index] = array[index]
    return grown


@kernel
def _closure(
    state_splits: np.ndarray,
    splits: np.ndarray,
    targets: np.ndarray,
    labelled_splits: np.ndarray,
    is_entered: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """List the pairs (entered state, state that its epsilons reach), each state's pair with itself first.

    Returns the splits of the pairs by state, each pair's reached state, links (pair, epsilon, the pair
    that this epsilon extends it to), and the first graph that grows too large (or -1).
    """
    states = len(splits) - 1
    reach_splits = full(states + 1, 0)
    pair_of = full(states, -1)
    reached = full(states, 0)
    links = full(0, 0)
    pairs = used = 0
    oversized = -1
    for graph in range(len(state_splits) - 1):
        added = 0
        first_link = used
        labelled_arcs = labelled_splits[state_splits[graph + 1]] - labelled_splits[state_splits[graph]]
        for state in range(state_splits[graph], state_splits[graph + 1]):
            reach_splits[state + 1] = pairs
            if not is_entered[state]:
                continue
            reached = _with_room(reached, pairs + 1)
            pair = pair_of[state] = pairs
            reached[pair] = state
            pairs += 1
            while pair < pairs:
                first, end = splits[reached[pair]], splits[reached[pair] + 1]
                if first < end:
                    reached = _with_room(reached, pairs + end - first)
                    links = _with_room(links, used + 3 * (end - first))
                for epsilon in range(first, end):
                    target = targets[epsilon]
                    if pair_of[target] < reach_splits[state]:
                        pair_of[target], reached[pairs] = pairs, target
                        pairs += 1
                        added += labelled_splits[target + 1] - labelled_splits[target]
                    links[used], links[used + 1], links[used + 2] = pair, epsilon, pair_of[target]
                    used += 3
                pair += 1
            reach_splits[state + 1] = pairs
            if max(added, (used - first_link) // 3) > max(MAX_ADDED_ARCS, _GROWTH * labelled_arcs):
                oversized = graph
                break
        if oversized >= 0:
            break
    return reach_splits, reached[:pairs], links[:used].reshape(-1, 3), oversized
