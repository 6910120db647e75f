"""Turns a transducer's lattice into a frame graph, whose paths take one arc per step as the engines need.

A *column* is one class of the joiner's output in one state: its blank, the token of each arc that leaves it, and in
GTC-T its last token again. The frame graph's labels are columns. Column 0 is *free*: its score is always 0.

The monotonic topology and GTC-T take one symbol per frame, so their steps are the frames. RNN-T's tokens take no
frame, so its time is skewed. A state's *skew* is the most tokens on a path into it, and::

    step = frame + skew[state]

Then a blank takes one step, and so does a token, once an arc that gains more than 1 in skew has been lengthened by
free steps. Every path has ``frames + greatest skew`` steps. Columns score -inf at the steps that are no frame.

A state has a frame state for each way to be in it: after a blank, after a token, and in GTC-T after a repeat. Most
frame states are then entered by one label and lie at a fixed offset from their sources, which the engines run fastest.
"""

import operator
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, Structure, check_batch_size, sizes_of, splits_of
from gtc_k2.loss.transducer.contexts import depths_of, last_tokens, state_items
from gtc_k2.native.jit import inlined, kernel

FREE = 0
_AFTER_BLANK, _AFTER_TOKEN, _AFTER_REPEAT = range(3)


class Columns(NamedTuple):
    """What each column reads from the joiner. Padding states have no columns, and padding columns read state 0."""

    splits: np.ndarray  # [batch, states + 1]; a state's first column is its blank
    skews: np.ndarray  # [batch, states]
    classes: np.ndarray  # [batch, columns]
    states: np.ndarray  # [batch, columns]
    starts_token: np.ndarray  # [batch, columns]
    extra_steps: np.ndarray  # [batch], how many more steps than frames a path has


class FrameGraphs(NamedTuple):
    """A batch of frame graphs without their weights, which may need a new autograd graph for each loss."""

    structure: Structure
    origins: np.ndarray  # by frame arc, the arc whose weight it takes, or -1
    columns: Columns
    plan: object = None  # the CUDA engine's, as in `GraphBatch`


def check_topology(topology: str) -> None:
    """Refuse a topology that is not one of the three."""
    if topology not in ("rnnt", "monotonic", "ctc"):
        raise ValueError(f"topology must be 'rnnt', 'monotonic' or 'ctc', not {topology!r}")


def tokens_per_frame(topology: str, prune_range: int) -> int:
    """The most tokens that a frame of ``prune_range`` states can emit."""
    check_topology(topology)
    least = 2 if topology == "rnnt" else 1
    if operator.index(prune_range) < least:
        raise ValueError(f"prune_range must be {least} or more for the topology {topology!r}, not {prune_range}")
    return int(prune_range) - 1 if topology == "rnnt" else 1


def frame_graphs(graphs: RaggedArcs, blank: int, topology: str, padded_states: int) -> FrameGraphs:
    """The frame graphs of `TransducerGraphs.arcs`, with columns for at least ``padded_states`` states."""
    check_topology(topology)
    graphs.check_layout()
    batch = len(graphs)
    states = len(graphs.arc_splits) - 1
    ways = 3 if topology == "ctc" else 2
    skews = depths_of(graphs) if topology == "rnnt" else np.zeros(states, np.int32)
    repeated = last_tokens(graphs, 1, blank).ravel() if topology == "ctc" else np.empty(0, np.int64)

    rows = max(padded_states, sizes_of(graphs.state_splits).max(initial=2) - 1)
    splits = np.empty((batch, rows + 1), np.int64)
    wait_ends = np.zeros(states, np.int64)
    waits = _measure(graphs.structure(), ways, skews, splits, wait_ends)
    most_arcs = ways * (graphs.num_arcs + 2 * states) + waits
    check_batch_size(most_arcs)

    shape = batch, splits[:, -1].max(initial=1)
    columns = Columns(
        splits=splits,
        skews=np.zeros((batch, rows), np.int64),
        classes=np.full(shape, blank, np.int64),
        states=np.zeros(shape, np.int64),
        starts_token=np.zeros(shape, bool),
        extra_steps=np.zeros(batch, np.int64),
    )
    _write_columns(graphs.structure(), skews, repeated, tuple(columns))

    state_splits = np.zeros(batch + 1, np.int32)
    arc_splits = np.zeros(ways * states + batch + waits + 1, np.int32)
    arcs = np.empty((3, most_arcs), np.int32)
    _write_arcs(graphs.structure(), skews, repeated, splits, wait_ends, state_splits, arc_splits, arcs)
    arc_splits = arc_splits[: state_splits[-1] + 1]
    destinations, labels, origins = arcs[:, : arc_splits[-1]]
    return FrameGraphs((state_splits, arc_splits, destinations, labels), origins, columns)


def with_blank_loops(graphs: RaggedArcs, blank: int) -> Structure:
    """The graphs with a loop as each state's first arc, so that each arc is one symbol of the monotonic topology."""
    graphs.check_layout()
    has_loop = np.ones(graphs.state_splits[-1], bool)
    has_loop[graphs.state_splits[1:] - 1] = False
    arc_splits = graphs.arc_splits + splits_of(has_loop)
    is_copy = np.ones(arc_splits[-1], bool)
    is_copy[arc_splits[:-1][has_loop]] = False
    destinations = state_items(graphs)[1].astype(np.int32).repeat(sizes_of(arc_splits))
    destinations[is_copy] = graphs.destinations
    labels = np.full(len(is_copy), blank, np.int32)
    labels[is_copy] = graphs.labels
    return graphs.state_splits, arc_splits, destinations, labels


@kernel
def _measure(graphs: Structure, ways: int, skews: np.ndarray, splits: np.ndarray, wait_ends: np.ndarray) -> int:
    """Fill `Columns.splits` and ``wait_ends``, and return the number of waits.

    A *wait* is a frame state of a free step. The arcs into a state share those of the longest run, and ``wait_ends``
    counts a graph's waits up to and including each state's.
    """
    state_splits, arc_splits, destinations, labels = graphs
    waits = 0
    for item in range(len(splits)):
        start, end = state_splits[item], state_splits[item + 1]
        splits[item, 0] = FREE + 1
        for number in range(splits.shape[1] - 1):
            state = start + number
            width = 0
            if state < end - 1:
                width = ways - 1
                for arc in range(arc_splits[state], arc_splits[state + 1]):
                    width += labels[arc] != FINAL
                    destination = start + destinations[arc]
                    wait_ends[destination] = max(wait_ends[destination], skews[destination] - skews[state] - 1)
            splits[item, number + 1] = splits[item, number] + width
        earlier = waits
        for state in range(start, end):
            waits += wait_ends[state]
            wait_ends[state] = waits - earlier
    return waits


@kernel
def _write_columns(graphs: Structure, skews: np.ndarray, repeated: np.ndarray, arrays: tuple) -> None:
    """Fill the rest of the `Columns`. ``repeated`` has each state's last token for GTC-T, and is otherwise empty."""
    state_splits, arc_splits, _, labels = graphs
    splits, padded_skews, classes, states, starts_token, extra_steps = arrays
    for item in range(len(splits)):
        start, end = state_splits[item], state_splits[item + 1]
        extra_steps[item] = max(skews[end - 1] - 1, 0) if end > start else 0
        for number in range(min(end - start, padded_skews.shape[1])):
            state = start + number
            padded_skews[item, number] = min(skews[state], extra_steps[item])  # only a state on no path has more
            for column in range(splits[item, number], splits[item, number + 1]):
                states[item, column] = number
            column = splits[item, number] + 1
            if len(repeated) and state < end - 1:
                classes[item, column] = repeated[state]
                column += 1
            for arc in range(arc_splits[state], arc_splits[state + 1]):
                if labels[arc] != FINAL:
                    classes[item, column] = labels[arc]
                    starts_token[item, column] = True
                    column += 1


@kernel
def _write_arcs(
    graphs: Structure,
    skews: np.ndarray,
    repeated: np.ndarray,
    splits: np.ndarray,
    wait_ends: np.ndarray,
    frame_state_splits: np.ndarray,
    frame_arc_splits: np.ndarray,
    frame_arcs: np.ndarray,
) -> None:
    """Write the frame graphs. The rows of ``frame_arcs`` get their destinations, columns and origins.

    An item's frame states are its states once for each way, then its waits, and then the final state.
    """
    state_splits, arc_splits, destinations, labels = graphs
    ways = 3 if len(repeated) else 2
    count = 0  # of frame arcs
    for item in range(len(splits)):
        start = state_splits[item]
        size = max(state_splits[item + 1] - start - 1, 0)
        ends = frame_arc_splits[frame_state_splits[item] + 1 :]  # of each frame state's arcs
        first_wait = ways * size
        final = first_wait + (wait_ends[start + size] if size else 0)
        for way in range(ways):
            may_repeat = ways == 3 and way != _AFTER_BLANK
            for number in range(size):
                state = start + number
                blank_column = splits[item, number]
                count = _add_arc(frame_arcs, count, _AFTER_BLANK * size + number, blank_column, -1)
                if may_repeat:
                    count = _add_arc(frame_arcs, count, _AFTER_REPEAT * size + number, blank_column + 1, -1)
                token_column = blank_column + ways - 2
                for arc in range(arc_splits[state], arc_splits[state + 1]):
                    is_token = labels[arc] != FINAL
                    token_column += is_token
                    if may_repeat and labels[arc] == repeated[state]:  # equal neighbours need a blank between them
                        continue
                    target = _AFTER_TOKEN * size + destinations[arc] if is_token else final
                    column = token_column if is_token else FINAL
                    free_steps = skews[start + destinations[arc]] - skews[state] - 1
                    if free_steps > 0:
                        target = first_wait + wait_ends[start + destinations[arc]] - free_steps
                        column = token_column if is_token else FREE
                    count = _add_arc(frame_arcs, count, target, column, arc)
                ends[way * size + number] = count
        number = 0  # of the state that a wait leads to
        for wait in range(first_wait, final):
            while first_wait + wait_ends[start + number] <= wait:
                number += 1
            target = wait + 1
            if target == first_wait + wait_ends[start + number] and number < size:
                target = _AFTER_TOKEN * size + number
            count = ends[wait] = _add_arc(frame_arcs, count, target, FINAL if target == final else FREE, -1)
        ends[final] = count
        frame_state_splits[item + 1] = frame_state_splits[item] + final + 1


@inlined
def _add_arc(frame_arcs: np.ndarray, count: int, destination: int, column: int, origin: int) -> int:
    frame_arcs[0, count] = destination
    frame_arcs[1, count] = column
    frame_arcs[2, count] = origin
    return count + 1
