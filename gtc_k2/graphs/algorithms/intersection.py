"""Intersection and difference of two graphs, with epsilons on both sides and failure arcs on the right.

``k2.intersect`` counts a pair of paths several times if both have epsilons, has no failure arcs, and takes a time that
grows with the square of the length of two similar graphs (benchmarks/operations.py).

A failure arc is taken only when no other arc of its state has the label. Backing off in a language model is one, and
with them the complement of a graph needs no arc for each token.
"""

from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.graphs.algorithms.optimization import determinize_unweighted
from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.algorithms.weighted_sets import rising_order
from gtc_k2.graphs.core.arc_maps import follow, take_or_zero
from gtc_k2.graphs.core.labels import EPSILON, FINAL, MAX_LABEL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, splits_of, take
from gtc_k2.graphs.core.traversal import longest_runs
from gtc_k2.native.jit import helper, inlined, kernel, wide

MAX_PRODUCT_ARCS = 2**26  # before trimming
FAILURE = MAX_LABEL  # the label of a failure arc, which sorts last

_SCANNED_ARCS = 8  # a state with more arcs than this is searched by halving


class _Operand(NamedTuple):
    """One graph, in which ``order`` lists the arcs of each state that ``is_sorted`` by label."""

    splits: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    order: np.ndarray
    is_sorted: np.ndarray

    @classmethod
    def of(cls, graph: RaggedArcs) -> "_Operand":
        """``graph`` with no state sorted yet, so that a large one costs only what the other side reaches."""
        order = np.empty(graph.num_arcs, np.int32)
        return cls(*graph.structure()[1:], order, np.zeros(len(graph.arc_splits), bool))


def intersect(left: RaggedArcs, right: RaggedArcs) -> tuple[RaggedArcs, np.ndarray, np.ndarray]:
    """The trimmed intersection, and its two arc maps, in which -1 means that the other side moved alone."""
    _check_failure_arcs(right)
    table, failures, states = _product(_Operand.of(left), _Operand.of(right))
    if len(table) + len(failures) > MAX_PRODUCT_ARCS:
        raise ValueError(f"the result would have more than {MAX_PRODUCT_ARCS:,} arcs; prune one of the graphs")
    sources, destinations, left_map, right_map = table.T
    scores = take_or_zero(left.scores, left_map) + take_or_zero(right.scores, right_map)
    if len(failures):
        scores = scores.index_add(0, torch.from_numpy(failures[:, 0]).long(), take(right.scores, failures[:, 1]))
    labels = follow(left.labels, left_map, EPSILON)
    product, arc_map = trim_with_arc_map(from_arc_list(states, sources, destinations, labels, scores))
    return product, left_map[arc_map], right_map[arc_map]


def subtract(left: RaggedArcs, right: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """The paths of ``left`` whose sequences ``right`` does not accept, and the arc map to ``left``.

    In the complement of ``right``, ending is impossible, and each state fails to a sink that accepts anything.
    """
    accepted = determinize_unweighted(right)
    sink = int(accepted.state_splits[1]) - 1
    anything = np.unique(left.labels[left.labels != EPSILON])
    sources = np.concatenate([accepted.sources(), np.arange(sink), np.full(len(anything), sink)])
    destinations = np.append(accepted.destinations, np.full(sink + len(anything), sink))
    labels = np.concatenate([accepted.labels, np.full(sink, FAILURE), anything])
    scores = torch.from_numpy(np.where((labels == FINAL) & (sources < sink), -np.inf, 0.0))
    return intersect(left, from_arc_list(sink + 1, sources, destinations, labels, scores))[:2]


def _check_failure_arcs(graph: RaggedArcs) -> None:
    is_failure = graph.labels == FAILURE
    if not is_failure.any():
        return
    if (graph.labels == EPSILON).any():
        raise ValueError("a graph with failure arcs cannot have epsilons among its inputs; remove them first")
    splits = splits_of(is_failure)[graph.arc_splits]
    if np.diff(splits).max() > 1:
        raise ValueError("a state may have only one failure arc")
    if longest_runs(splits, graph.destinations[is_failure])[1]:
        raise ValueError("the failure arcs form a cycle")


@helper
def _sort_state(graph: _Operand, state: int) -> None:
    first, end = graph.splits[state], graph.splits[state + 1]
    is_rising = True
    for arc in range(first, end):
        graph.order[arc] = arc
        is_rising &= arc == first or graph.labels[arc - 1] <= graph.labels[arc]
    if not is_rising:
        for rank, offset in enumerate(rising_order(graph.labels[first:end].astype(np.int64))):
            graph.order[first + rank] = first + offset
    graph.is_sorted[state] = True


@inlined
def _seek(graph: _Operand, first: int, end: int, label: int) -> int:
    """The first position from ``first`` up to ``end`` whose label is at least ``label``."""
    while end - first > _SCANNED_ARCS and graph.labels[graph.order[first]] < label:
        middle = (first + end) // 2
        first, end = (middle + 1, end) if graph.labels[graph.order[middle]] < label else (first, middle)
    while first < end and graph.labels[graph.order[first]] < label:
        first += 1
    return first


@kernel
def _product(left: _Operand, right: _Operand) -> tuple[np.ndarray, np.ndarray, int]:
    """Search the pairs of states that can be reached.

    Moves that either side makes alone could interleave in many ways. The left side's must come first, so a pair also
    has a flag for whether the right side has just moved alone.

    Returns rows of (source, destination, left arc, right arc), rows of (new arc, a failure arc that it includes), and
    the number of states.
    """
    right_states = len(right.splits)
    numbers = {0: 0}
    pairs = [0]
    table = [np.int32(0)][:0]
    failures = [np.int32(0)][:0]
    moves = [(0, 0, 0)][:0]  # from one pair: the left arc, the right arc, and the right state that this leaves
    source = 0
    while source < len(pairs) and len(table) // 4 + len(failures) // 2 <= MAX_PRODUCT_ARCS:
        left_state, right_state = divmod(pairs[source] // 2, right_states)
        if not left.is_sorted[left_state]:
            _sort_state(left, left_state)
        if not right.is_sorted[right_state]:
            _sort_state(right, right_state)
        first, end = wide(left.splits[left_state]), wide(left.splits[left_state + 1])
        position = _seek(left, first, end, FINAL)  # epsilons sort first
        left_can_move = position > first
        moves.clear()
        for epsilon in range(first, first if pairs[source] % 2 else position):
            moves.append((wide(left.order[epsilon]), -1, right_state))
        for epsilon in range(right.splits[right_state], right.splits[right_state + 1] if position < end else 0):
            if right.labels[right.order[epsilon]] != EPSILON:
                break
            moves.append((-1, wide(right.order[epsilon]), right_state))
        while position < end and len(moves) <= MAX_PRODUCT_ARCS:
            label = left.labels[left.order[position]]
            state = right_state
            while True:
                if not right.is_sorted[state]:
                    _sort_state(right, state)
                right_end = wide(right.splits[state + 1])
                match = _seek(right, wide(right.splits[state]), right_end, label)
                if match == right_end or right.labels[right.order[match]] == label:
                    break
                if right.labels[right.order[right_end - 1]] != FAILURE:
                    break
                state = wide(right.destinations[right.order[right_end - 1]])
            next_label = right.labels[right.order[match]] if match < right_end else FAILURE
            while match < right_end and right.labels[right.order[match]] == label:
                moves.append((wide(left.order[position]), wide(right.order[match]), state))
                match += 1
            # Skip to the right side's next label, so that the state with fewer arcs sets the cost.
            position = _seek(left, position + 1, end, next_label) if state == right_state else position + 1
        for left_arc, right_arc, state in moves:
            destination = 0
            if left_arc < 0 or left.labels[left_arc] != FINAL:
                pair = (left_state if left_arc < 0 else wide(left.destinations[left_arc])) * right_states
                pair += right_state if right_arc < 0 else wide(right.destinations[right_arc])
                pair = 2 * pair + (left_arc < 0 and left_can_move)
                destination = numbers.setdefault(pair, len(pairs))
                if destination == len(pairs):
                    pairs.append(pair)
            failed = right_state
            while failed != state:
                failures.append(np.int32(len(table) // 4))
                failures.append(right.order[right.splits[failed + 1] - 1])
                failed = wide(right.destinations[failures[-1]])
            for cell in source, destination, left_arc, right_arc:
                table.append(np.int32(cell))
        source += 1
    return np.array(table).reshape(-1, 4), np.array(failures).reshape(-1, 2), len(pairs)
