"""Clusters the arcs of a lattice into the slots of a confusion network.

Arcs are placed from the likeliest down. An arc must come after the slots of the placed arcs that can precede it, and
before those of the ones that can follow it. Among the slots between these bounds it takes the nearest in time that
has its label, or else the nearest; if there is none, it opens a new one. So a path has at most one arc in a slot, and
has them in order. A slot's entries are therefore exact posteriors, and the network accepts every path of the lattice.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import RaggedArcs, splits_of
from gtc_k2.graphs.core.traversal import full, longest_runs
from gtc_k2.native.jit import helper, kernel, wide

_FIRST, _LAST = 0, 1  # two slots without arcs, before and after all others
_RANKS_PER_FRAME = 1024  # leaves room to put slots between others


class _Neighbours(NamedTuple):
    """For each state, the states at the other ends of the arcs that leave it, or of those that enter it."""

    splits: np.ndarray
    states: np.ndarray


def arc_slots(lattice: RaggedArcs, posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled arcs of an acyclic graph, and the slot of each. A state's time is its depth."""
    sources = lattice.sources().astype(np.int32)
    # Shuffling ties keeps the bounds from moving one step at a time along the whole lattice.
    arcs = np.random.default_rng(0).permutation(np.flatnonzero(lattice.labels >= 0))
    arcs = arcs[np.argsort(-posteriors[arcs].round(9), kind="stable")]
    successors = _Neighbours(lattice.arc_splits, lattice.destinations)
    in_degrees = np.bincount(lattice.destinations, minlength=len(lattice.arc_splits) - 1)
    predecessors = _Neighbours(splits_of(in_degrees), sources[np.argsort(lattice.destinations, kind="stable")])
    times = longest_runs(*successors)[0][sources[arcs]]
    ranks = _place(sources[arcs], lattice.destinations[arcs], lattice.labels[arcs], times, successors, predecessors)
    return arcs, np.unique(ranks, return_inverse=True)[1]


@kernel
def _place(
    sources: np.ndarray,
    destinations: np.ndarray,
    labels: np.ndarray,
    times: np.ndarray,
    successors: _Neighbours,
    predecessors: _Neighbours,
) -> np.ndarray:
    """Place the arcs in this order, and return the rank of each one's slot. Ranks rise along the network."""
    states = len(successors.splits) - 1
    after = full(states, _FIRST)  # the latest slot on any path into each state
    before = full(states, _LAST)  # the earliest slot on any path out of it
    pending = full(states, 0)
    following = full(len(labels) + 2, _LAST)
    slot_times = full(len(labels) + 2, 0)
    ranks = np.zeros(len(labels) + 2, np.int64)
    ranks[_LAST] = 2**62
    entries = {0: True}  # by slot << 32 | label
    slots = full(len(labels), 0)
    count = 2
    for arc in range(len(labels)):
        previous = after[sources[arc]]
        best = -1
        best_cost = 2**62
        slot = following[previous]
        while slot != before[destinations[arc]]:
            cost = abs(slot_times[slot] - times[arc]) + (0 if wide(slot) << 32 | labels[arc] in entries else 2**32)
            if cost < best_cost:
                best = slot
                best_cost = cost
            slot = following[slot]
        if best < 0:
            best = count
            count += 1
            slot_times[best] = times[arc]
            following[best] = following[previous]
            following[previous] = best
            ranks[best] = max(ranks[previous] + 1, wide(times[arc]) * _RANKS_PER_FRAME)
            slot = best
            while ranks[following[slot]] <= ranks[slot]:
                ranks[following[slot]] = ranks[slot] + 1
                slot = following[slot]
        slots[arc] = best
        entries[wide(best) << 32 | labels[arc]] = True
        _tighten(after, destinations[arc], best, ranks, 1, successors, pending)
        _tighten(before, sources[arc], best, ranks, -1, predecessors, pending)
    return ranks[slots]


@helper
def _tighten(
    bounds: np.ndarray,
    state: int,
    slot: int,
    ranks: np.ndarray,
    sign: int,
    neighbours: _Neighbours,
    pending: np.ndarray,
) -> None:
    """Make ``slot`` the bound of ``state`` and of the states beyond it, where it is further in direction ``sign``."""
    if sign * (ranks[slot] - ranks[bounds[state]]) <= 0:
        return
    bounds[state] = slot
    pending[0] = state
    count = 1
    while count:
        count -= 1
        current = pending[count]
        for index in range(neighbours.splits[current], neighbours.splits[current + 1]):
            neighbour = neighbours.states[index]
            if sign * (ranks[slot] - ranks[bounds[neighbour]]) > 0:
                bounds[neighbour] = slot
                pending[count] = neighbour
                count += 1
