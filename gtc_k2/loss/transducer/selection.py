"""The kernel that chooses each frame's states from the posteriors of the additive joiner.

k2 keeps a window of consecutive positions. A graph has no such order, so a frame's states are chosen in two parts:

1. The *guide* is one complete path, which makes sure that the pruned lattice has one. In each frame it moves to the
   likeliest state that it can reach and from which it can still finish in time.
2. The other places go to the likeliest states that can be reached from those already kept.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.traversal import UNREACHED, distances, full, group_by, one_graph
from gtc_k2.native.jit import helper, inlined, kernel
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team


class Occupancy(NamedTuple):
    """The posteriors, and where each state's are."""

    posteriors: np.ndarray  # [batch, steps, columns]
    splits: np.ndarray  # as in `Columns`, like the skews
    skews: np.ndarray
    lengths: np.ndarray


class Moves(NamedTuple):
    """One graph of `one_symbol_per_arc`. Its frame states are called nodes here."""

    splits: np.ndarray
    destinations: np.ndarray
    states: int  # node n is in state n % states, but for the last node, which is final
    per_frame: int  # the most arcs that a path takes in one frame
    is_rnnt: bool  # whether a frame ends with a blank in the state that its tokens led to


@kernel
def select_states(
    team: OpenMpTeam,
    counter: np.ndarray,
    occupancy: tuple,
    graphs: tuple,
    state_counts: np.ndarray,
    per_frame: int,
    is_rnnt: bool,
    ranges: np.ndarray,
) -> bool:
    """The kernel that runs `_select_items` on each thread."""
    return on_team(
        team, _select_items, (counter, Occupancy(*occupancy), graphs, state_counts, per_frame, is_rnnt, ranges)
    )


@helper
def _select_items(
    counter: np.ndarray,
    occupancy: Occupancy,
    graphs: tuple,
    state_counts: np.ndarray,
    per_frame: int,
    is_rnnt: bool,
    ranges: np.ndarray,
) -> None:
    """Fill ``[batch, frames, prune_range]``. Padding, and items whose states all fit, keep what they have."""
    state_splits, arc_splits, destinations = graphs
    while True:
        item = next_task(counter)
        if item >= len(ranges):
            return
        if state_counts[item] > ranges.shape[2]:
            splits, first, end = one_graph(state_splits, arc_splits, item)
            moves = Moves(splits, destinations[first:end], state_counts[item], per_frame, is_rnnt)
            _fill(occupancy, item, moves, ranges, _guide(occupancy, item, moves, ranges))


@inlined
def _posterior(occupancy: Occupancy, item: int, frame: int, state: int, blank_only: bool) -> float:
    """The probability that a path emits a symbol, or the blank, in this state and frame. NaN counts as 0."""
    first = occupancy.splits[item, state]
    total = 0.0
    for column in range(first, first + 1 if blank_only else occupancy.splits[item, state + 1]):
        total += occupancy.posteriors[item, frame + occupancy.skews[item, state], column]
    return total if total > 0 else 0.0


@helper
def _arcs_to_end(moves: Moves) -> np.ndarray:
    """The fewest arcs from each node to the final one."""
    nodes = len(moves.splits) - 1
    sources = full(len(moves.destinations), 0)
    for node in range(nodes):
        for arc in range(moves.splits[node], moves.splits[node + 1]):
            sources[arc] = node
    splits, predecessors = group_by(moves.destinations, nodes)
    for index in range(len(predecessors)):
        predecessors[index] = sources[predecessors[index]]
    return distances(splits, predecessors, full(1, nodes - 1), UNREACHED)


@helper
def _guide(occupancy: Occupancy, item: int, moves: Moves, ranges: np.ndarray) -> np.ndarray:
    """Put the guide's states at the start of each frame's range, and return how many those are."""
    length = occupancy.lengths[item]
    final = len(moves.splits) - 2
    to_end = _arcs_to_end(moves)
    counts = full(length, 0)
    seen = full(final, -1)  # the last frame whose search met the node
    queue, parents, hops = full(final + 1, 0), full(final + 1, 0), full(final + 1, 0)
    for frame in range(length):
        # A breadth-first search from queue[0]. Staying is a move too, along the blank.
        best, best_posterior = 0, -1.0
        head, tail = 0, 1
        while head < tail and hops[head] < moves.per_frame:
            for arc in range(moves.splits[queue[head]], moves.splits[queue[head] + 1]):
                node = moves.destinations[arc]
                if node == final or seen[node] == frame:
                    continue
                seen[node] = frame
                queue[tail], parents[tail], hops[tail] = node, head, hops[head] + 1
                if to_end[node] - 1 <= (length - 1 - frame) * moves.per_frame:
                    scored_frame = frame if moves.is_rnnt else min(frame + 1, length - 1)
                    posterior = _posterior(occupancy, item, scored_frame, node % moves.states, moves.is_rnnt)
                    if posterior > best_posterior:
                        best, best_posterior = tail, posterior
                tail += 1
            head += 1
        place = best if moves.is_rnnt else 0
        while True:
            state = queue[place] % moves.states
            if counts[frame] == 0 or ranges[item, frame, counts[frame] - 1] != state:
                ranges[item, frame, counts[frame]] = state
                counts[frame] += 1
            if place == 0:
                break
            place = parents[place]
        queue[0] = queue[best]
    return counts


@helper
def _fill(occupancy: Occupancy, item: int, moves: Moves, ranges: np.ndarray, counts: np.ndarray) -> None:
    """Fill each frame's range behind its first ``counts`` states, and sort it."""
    width = ranges.shape[2]
    offered = full(moves.states, -1)  # the last frame in which the state was kept or a candidate
    candidates = full(moves.states, 0)
    posteriors = np.empty(moves.states)
    reachable = full(width, 0)  # the previous frame's states, without those that only fill it
    reachable_count = 0
    for frame in range(len(counts)):
        kept = ranges[item, frame]
        count = counts[frame]
        for place in range(count):
            offered[kept[place]] = frame
        waiting = 0
        expanded = -reachable_count  # counts up through the previous frame's states, and then RNN-T's own
        while count < width:
            while expanded < (count if moves.is_rnnt else 0):
                source = reachable[-1 - expanded] if expanded < 0 else kept[expanded]
                first = moves.splits[source]  # the blank, which is RNN-T's only way into the next frame
                for arc in range(first, first + 1 if moves.is_rnnt and expanded < 0 else moves.splits[source + 1]):
                    state = moves.destinations[arc] % moves.states
                    if moves.destinations[arc] < len(moves.splits) - 2 and offered[state] != frame:
                        offered[state] = frame
                        candidates[waiting] = state
                        posteriors[waiting] = _posterior(occupancy, item, frame, state, False)
                        waiting += 1
                expanded += 1
            if waiting == 0:
                break
            best = 0
            for index in range(1, waiting):
                best = index if posteriors[index] > posteriors[best] else best
            kept[count] = candidates[best]
            count += 1
            waiting -= 1
            candidates[best], posteriors[best] = candidates[waiting], posteriors[waiting]
        reachable_count = count
        for place in range(count):
            reachable[place] = kept[place]
        unused = 0
        for place in range(count, width):
            while offered[unused] == frame:
                unused += 1
            kept[place] = unused
            unused += 1
        _sort(kept)


@inlined
def _sort(states: np.ndarray) -> None:
    """An insertion sort, since NumPy's takes Numba seconds to compile."""
    for end in range(1, len(states)):
        place = end
        while place > 0 and states[place - 1] > states[place]:
            states[place - 1], states[place] = states[place], states[place - 1]
            place -= 1
