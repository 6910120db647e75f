"""Determinization and minimization in the log semiring.

k2 keeps only the best route when it determinizes, and OpenFst's float32 weights drift past 1e-5 within a
hundred tokens, so both are done here in float64.
"""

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

_END, _START = 0, 1
_LABEL_SHIFT, _STATE_BITS = 32, 2**32 - 1
_STEPS_PER_ARC = 30  # how much work a budgeted step may do, relative to its input


class _Arcs(NamedTuple):
    """By source state. A key holds the label above the destination."""

    splits: np.ndarray
    keys: np.ndarray
    weights: np.ndarray

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sources, destinations and labels."""
        sources = np.arange(len(self.splits) - 1, dtype=np.int32).repeat(sizes_of(self.splits))
        return sources, (self.keys & _STATE_BITS).astype(np.int32), self.keys >> _LABEL_SHIFT


def optimize(graph: RaggedArcs, max_states: int | None = None) -> tuple[RaggedArcs, bool]:
    """An equivalent epsilon-free graph that is no larger, and whether determinization kept to its budget."""
    graph.check_detached("optimized")
    graph = trim(remove_epsilons(graph))
    if graph.num_arcs == 0:
        return graph, True
    states = int(graph.state_splits[1]) - 1
    destinations = np.where(graph.labels == FINAL, _END, graph.destinations + _START)
    keys = graph.labels.astype(np.int64) << _LABEL_SHIFT | destinations
    given = _Arcs(*_merged(np.append(np.int32(0), graph.arc_splits[:-1]), keys, graph.weights()))
    sources, _, labels = given.columns()
    best, within_budget = _minimized(given), True
    if ((sources[1:] == sources[:-1]) & (labels[1:] == labels[:-1])).any():
        most = 4 * states + 64 if max_states is None else min(int(max_states), MAX_BATCH_ARCS)
        splits, keys, weights, within_budget = _determinized(*given, most)
        other = _minimized(_Arcs(splits, keys, weights)) if within_budget else best
        if len(other.splits) <= len(given.splits) and len(other.keys) <= len(best.keys):
            best = other
    sources, destinations, labels = best.columns()
    parts = sources - _START, destinations - _START, labels, torch.from_numpy(best.weights)
    return from_arc_list(len(best.splits) - 2, *parts), within_budget


def _minimized(arcs: _Arcs) -> _Arcs:
    """Merge the states whose futures are equal up to a factor, which moves onto the arcs that enter them."""
    sources, destinations, labels = arcs.columns()
    scales = _future_scales(arcs.splits, sources, destinations, arcs.weights)
    futures = arcs.splits, arcs.keys, arcs.weights + scales[destinations] - scales[sources]
    depths, is_cyclic = longest_runs(arcs.splits, destinations)
    states, classes = np.arange(len(depths)), np.zeros(len(depths), np.int64)
    if not is_cyclic:
        _classify(*futures, np.argsort(-depths, kind="stable"), classes, classes)
    elif not _refined(futures, classes):
        return arcs
    _, firsts, classes = np.unique(classes, return_index=True, return_inverse=True)
    kept = firsts[classes]  # each state's stand-in is the first of its class, so the end and the start stay
    is_kept = kept == states
    sizes = sizes_of(arcs.splits)[is_kept]
    _, own = spread(arcs.splits[:-1][is_kept], sizes)
    entered = destinations[own]
    keys = labels[own] << _LABEL_SHIFT | (is_kept.cumsum() - 1)[kept[entered]]
    return _Arcs(*_merged(splits_of(sizes), keys, arcs.weights[own] + scales[entered] - scales[kept[entered]]))


def _refined(futures: tuple[np.ndarray, np.ndarray, np.ndarray], classes: np.ndarray) -> bool:
    """Split the classes of a graph with cycles, and tell whether they became stable within the budget."""
    for _ in range(max(_STEPS_PER_ARC, 100_000 // len(classes))):
        before = classes.copy()
        _classify(*futures, np.arange(len(classes)), before, classes)
        if np.array_equal(before, classes):
            return True
    return False


@kernel
def _merged(splits: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort each state's arcs, and sum parallel ones."""
    new_splits, new_keys, new_weights, count = full(len(splits), 0), keys.copy(), weights.copy(), 0
    for state in range(len(splits) - 1):
        own = slice(splits[state], splits[state + 1])
        distinct, totals = summed(keys[own], weights[own])
        for index in range(len(distinct)):
            new_keys[count], new_weights[count] = distinct[index], totals[index]
            count += 1
        new_splits[state + 1] = count
    return new_splits, new_keys[:count], new_weights[:count]


@kernel
def _determinized(
    splits: np.ndarray, keys: np.ndarray, weights: np.ndarray, max_states: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """The weighted subset construction, and whether it kept to the budget."""
    # A subset is a range of members, which are states, each with the weight that it still owes.
    member_splits, members, owed = [0, 1, 2], [_END, _START], [0.0, 0.0]
    numbers = {fingerprint(np.array([state]), np.zeros(1), 0): state for state in (_END, _START)}
    new_splits, new_keys, new_weights = [0], [0][:0], [0.0][:0]
    steps, subset = _STEPS_PER_ARC * (len(keys) + max_states), 0
    while subset < len(numbers) <= max_states + 1 and steps >= 0:
        leaving, totals = [0][:0], [0.0][:0]
        for member in range(member_splits[subset], member_splits[subset + 1]):
            for arc in range(splits[members[member]], splits[members[member] + 1]):
                leaving.append(keys[arc])
                totals.append(owed[member] + weights[arc])
        steps -= len(leaving)
        reached, sums = summed(np.array(leaving), np.array(totals))
        first = 0
        while first < len(reached):
            label, end, paid = reached[first] >> _LABEL_SHIFT, first, -np.inf
            while end < len(reached) and reached[end] >> _LABEL_SHIFT == label:
                paid, end = max(paid, sums[end]), end + 1
            for entry in range(first, end):
                reached[entry], sums[entry] = reached[entry] & _STATE_BITS, sums[entry] - paid
            number = numbers.setdefault(fingerprint(reached[first:end], sums[first:end], 0), len(numbers))
            if number == len(member_splits) - 1:
                for entry in range(first, end):
                    members.append(reached[entry])
                    owed.append(sums[entry])
                member_splits.append(len(members))
            new_keys.append(label << _LABEL_SHIFT | number)
            new_weights.append(paid)
            first = end
        new_splits.append(len(new_keys))
        subset += 1
    return np.array(new_splits, np.int32), np.array(new_keys), np.array(new_weights), subset == len(numbers)


@kernel
def _classify(
    splits: np.ndarray, keys: np.ndarray, weights: np.ndarray, order: np.ndarray, known: np.ndarray, classes: np.ndarray
) -> None:
    """States of one ``known`` class stay together if they have equal arcs into the known classes."""
    firsts, classed = {(np.uint64(0), np.uint64(0)): 0}, keys.copy()
    for state in order:
        own = slice(splits[state], splits[state + 1])
        for arc in range(own.start, own.stop):
            classed[arc] = keys[arc] & ~_STATE_BITS | known[keys[arc] & _STATE_BITS]
        distinct, totals = summed(classed[own], weights[own])
        classes[state] = firsts.setdefault(fingerprint(distinct, totals, known[state]), state)


@kernel
def _future_scales(
    splits: np.ndarray, sources: np.ndarray, destinations: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The weight of each state's first shortest way out. Equal futures differ by exactly this, cycles or not."""
    states = len(splits) - 1
    entering_splits, entering = group_by(destinations, states)
    for index in range(len(entering)):
        entering[index] = sources[entering[index]]
    depths, scales = distances(entering_splits, entering, full(1, _END), UNREACHED), np.zeros(states)
    for state in group_by(depths, states)[1][1:]:
        arc = splits[state]
        while depths[destinations[arc]] != depths[state] - 1:
            arc += 1
        scales[state] = weights[arc] + scales[destinations[arc]]
    return scales
