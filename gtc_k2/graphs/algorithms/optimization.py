"""Determinization and minimization in the log semiring.

k2 keeps only the best route when it determinizes, and OpenFst's float32 weights drift past 1e-5 within a
hundred tokens, so both are done here in float64.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.algorithms.weighted_sets import fingerprint, summed
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import MAX_BATCH_ARCS, RaggedArcs, from_arc_list, sizes_of, splits_of, spread
from gtc_k2.graphs.core.traversal import UNREACHED, distances, full, group_by, longest_runs
from gtc_k2.native.jit import kernel

MAX_UNWEIGHTED_STATES = 500_000

_END, _START = 0, 1
LABEL_SHIFT, STATE_BITS = 32, 2**32 - 1
_STEPS_PER_ARC = 30  # how much work a budgeted step may do, relative to its input


class _Arcs(NamedTuple):
    """One graph's arcs, by source state. A key holds the label above the destination, so keys sort by label."""

    splits: np.ndarray
    keys: np.ndarray
    weights: np.ndarray

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sources, destinations and labels."""
        sources = np.arange(len(self.splits) - 1, dtype=np.int32).repeat(sizes_of(self.splits))
        return sources, (self.keys & STATE_BITS).astype(np.int32), self.keys >> LABEL_SHIFT


def optimize(graph: RaggedArcs, max_states: int | None = None) -> tuple[RaggedArcs, bool]:
    """An equivalent epsilon-free graph that is no larger, and whether determinization stayed within its budget."""
    graph.check_detached("optimized")
    graph = trim(remove_epsilons(graph))
    if graph.num_arcs == 0:
        return graph, True
    states = int(graph.state_splits[1]) - 1
    original = _keyed(graph)
    sources, _, labels = original.columns()
    best = _minimized(original)
    within_budget = True
    if ((sources[1:] == sources[:-1]) & (labels[1:] == labels[:-1])).any():
        state_budget = 4 * states + 64 if max_states is None else min(int(max_states), MAX_BATCH_ARCS)
        determinized, within_budget = _determinized(original, state_budget, True)
        determinized = _minimized(determinized) if within_budget else best
        if len(determinized.splits) <= len(original.splits) and len(determinized.keys) <= len(best.keys):
            best = determinized
    return _ragged(best), within_budget


def determinize_unweighted(graph: RaggedArcs) -> RaggedArcs:
    """A graph with one path for each sequence that ``graph`` accepts. Its weights mean nothing."""
    graph = trim(graph)
    light = torch.from_numpy(np.full(graph.num_arcs, -math.log(2 * graph.num_arcs + 1)))  # so that no cycle diverges
    graph = remove_epsilons(replace(graph, scores=light))
    if graph.num_arcs == 0:
        return graph
    budget = 4 * int(graph.state_splits[1]) + MAX_UNWEIGHTED_STATES
    determinized, within_budget = _determinized(_keyed(graph), budget, False)
    if not within_budget:
        raise ValueError(f"the graph to subtract is too ambiguous to determinize within {budget:,} states; prune it")
    return _ragged(determinized)


def _keyed(graph: RaggedArcs) -> _Arcs:
    destinations = np.where(graph.labels == FINAL, _END, graph.destinations + _START)
    keys = graph.labels.astype(np.int64) << LABEL_SHIFT | destinations
    return _merged(_Arcs(np.append(np.int32(0), graph.arc_splits[:-1]), keys, graph.weights()))


def _ragged(arcs: _Arcs) -> RaggedArcs:
    sources, destinations, labels = arcs.columns()
    scores = torch.from_numpy(arcs.weights)
    return from_arc_list(len(arcs.splits) - 2, sources - _START, destinations - _START, labels, scores)


def _minimized(arcs: _Arcs) -> _Arcs:
    """Minimization: push the weights, and merge the states whose arcs are then equal.

    Weight pushing gives an arc ``(s, d, w)`` the weight ``w + V[d] - V[s]``, for the `_potentials` ``V``. States whose
    suffixes weigh the same up to a factor then have equal arcs. That factor moves onto the arcs that enter them.
    """
    sources, destinations, labels = arcs.columns()
    potentials = _potentials(arcs.splits, sources, destinations, arcs.weights)
    pushed = arcs._replace(weights=arcs.weights + potentials[destinations] - potentials[sources])
    depths, is_cyclic = longest_runs(arcs.splits, destinations)
    states = np.arange(len(depths))
    classes = np.zeros(len(depths), np.int64)
    if not is_cyclic:
        _classify(pushed, np.argsort(-depths, kind="stable"), classes, classes)
    elif not _refined(pushed, classes):
        return arcs
    _, firsts, classes = np.unique(classes, return_index=True, return_inverse=True)
    representatives = firsts[classes]  # the first of each class, so the end and the start stay
    is_representative = representatives == states
    sizes = sizes_of(arcs.splits)[is_representative]
    _, arc_map = spread(arcs.splits[:-1][is_representative], sizes)
    entered = destinations[arc_map]
    keys = labels[arc_map] << LABEL_SHIFT | (is_representative.cumsum() - 1)[representatives[entered]]
    return _merged(
        _Arcs(
            splits_of(sizes), keys, arcs.weights[arc_map] + potentials[entered] - potentials[representatives[entered]]
        )
    )


def _refined(pushed: _Arcs, classes: np.ndarray) -> bool:
    """Split the classes of a graph with cycles, and tell whether they became stable within the budget."""
    for _ in range(max(_STEPS_PER_ARC, 100_000 // len(classes))):
        before = classes.copy()
        _classify(pushed, np.arange(len(classes)), before, classes)
        if np.array_equal(before, classes):
            return True
    return False


@kernel
def _merged(arcs: _Arcs) -> _Arcs:
    """Sort each state's arcs, and sum parallel ones."""
    splits, keys, weights = arcs
    new_splits = full(len(splits), 0)
    new_keys = keys.copy()
    new_weights = weights.copy()
    count = 0
    for state in range(len(splits) - 1):
        leaving = slice(splits[state], splits[state + 1])
        distinct, totals = summed(keys[leaving], weights[leaving])
        for index in range(len(distinct)):
            new_keys[count], new_weights[count] = distinct[index], totals[index]
            count += 1
        new_splits[state + 1] = count
    return _Arcs(new_splits, new_keys[:count], new_weights[:count])


@kernel
def _determinized(arcs: _Arcs, max_states: int, is_weighted: bool) -> tuple[_Arcs, bool]:
    """The weighted subset construction, and whether it stayed within the budget.

    A new state is a subset of old states ``s``, each with a residual weight ``r[s]``. For each label:

        total[d] = logsumexp over members s and their arcs (s, d, label, w) of  r[s] + w
        weight of the new arc = max over d of total[d]
        residuals of its destination: r'[d] = total[d] - weight of the new arc
    """
    splits, keys, weights = arcs
    member_splits = [0, 1, 2]
    members = [_END, _START]
    residuals = [0.0, 0.0]
    numbers = {fingerprint(np.array([state]), np.zeros(1), 0): state for state in (_END, _START)}
    new_splits = [0]
    new_keys = [0][:0]
    new_weights = [0.0][:0]
    steps = _STEPS_PER_ARC * (len(keys) + max_states)
    subset = 0
    while subset < len(numbers) <= max_states + 1 and steps >= 0:
        leaving = [0][:0]
        totals = [0.0][:0]
        for member in range(member_splits[subset], member_splits[subset + 1]):
            for arc in range(splits[members[member]], splits[members[member] + 1]):
                leaving.append(keys[arc])
                totals.append(residuals[member] + weights[arc])
        steps -= len(leaving)
        reached, sums = summed(np.array(leaving), np.array(totals))
        first = 0
        while first < len(reached):
            label = reached[first] >> LABEL_SHIFT
            end = first
            arc_weight = -np.inf
            while end < len(reached) and reached[end] >> LABEL_SHIFT == label:
                arc_weight = max(arc_weight, sums[end])
                end = end + 1
            for entry in range(first, end):
                reached[entry] &= STATE_BITS
                sums[entry] = sums[entry] - arc_weight if is_weighted else 0.0
            number = numbers.setdefault(fingerprint(reached[first:end], sums[first:end], 0), len(numbers))
            if number == len(member_splits) - 1:
                for entry in range(first, end):
                    members.append(reached[entry])
                    residuals.append(sums[entry])
                member_splits.append(len(members))
            new_keys.append(label << LABEL_SHIFT | number)
            new_weights.append(arc_weight)
            first = end
        new_splits.append(len(new_keys))
        subset += 1
    return _Arcs(np.array(new_splits, np.int32), np.array(new_keys), np.array(new_weights)), subset == len(numbers)


@kernel
def _classify(arcs: _Arcs, order: np.ndarray, known: np.ndarray, classes: np.ndarray) -> None:
    """One step of partition refinement: states of a ``known`` class stay together if their arcs are equal."""
    splits, keys, weights = arcs
    firsts = {(np.uint64(0), np.uint64(0)): 0}
    classed = keys.copy()
    for state in order:
        leaving = slice(splits[state], splits[state + 1])
        for arc in range(leaving.start, leaving.stop):
            classed[arc] = keys[arc] & ~STATE_BITS | known[keys[arc] & STATE_BITS]
        distinct, totals = summed(classed[leaving], weights[leaving])
        classes[state] = firsts.setdefault(fingerprint(distinct, totals, known[state]), state)


@kernel
def _potentials(splits: np.ndarray, sources: np.ndarray, destinations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The potentials for weight pushing: the weight of each state's first path to the end with the fewest arcs.

    ``V[end] = 0``, and ``V[s] = w + V[d]`` for the first arc ``(s, d, w)`` that leads nearer to the end. Unlike the
    sum over all paths, this is finite in any graph with cycles.
    """
    states = len(splits) - 1
    entering_splits, entering = group_by(destinations, states)
    for index in range(len(entering)):
        entering[index] = sources[entering[index]]
    depths = distances(entering_splits, entering, full(1, _END), UNREACHED)
    potentials = np.zeros(states)
    for state in group_by(depths, states)[1][1:]:
        arc = splits[state]
        while depths[destinations[arc]] != depths[state] - 1:
            arc += 1
        potentials[state] = weights[arc] + potentials[destinations[arc]]
    return potentials
