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
from gtc_k2.graphs.core.ragged import RaggedArcs, Structure, check_batch_size, sizes_of, splits_of, spread
from gtc_k2.loss.transducer.contexts import arc_ends, depths_of, last_tokens, state_items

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
    repeats = topology == "ctc"
    ways = 3 if repeats else 2
    items, numbers = state_items(graphs)
    sources, destinations = arc_ends(graphs)
    finals = graphs.state_splits[1:] - 1
    states = np.delete(np.arange(len(items)), finals)
    is_token = graphs.labels != FINAL
    skews = depths_of(graphs) if topology == "rnnt" else np.zeros(len(items), np.int32)
    last = last_tokens(graphs, 1, blank)[:, 0] if repeats else None
    columns, blank_columns, arc_columns = _columns(graphs, blank, last, skews, padded_states)

    # The frame states of an item are its states once for each way, then those of the free steps, then the final one.
    free_steps = np.maximum(skews[destinations] - skews[sources] - 1, 0)
    waits = np.zeros(len(items), np.int64)  # the longest run of free steps into a state, which shorter ones share
    lengthened = np.flatnonzero(free_steps)
    np.maximum.at(waits, destinations[lengthened], free_steps[lengthened])
    check_batch_size(ways * (graphs.num_arcs + 2 * len(states)) + waits.sum())
    counts = sizes_of(graphs.state_splits) - 1
    wait_splits = splits_of(waits)
    state_splits = splits_of(ways * counts + sizes_of(wait_splits[graphs.state_splits]) + 1)
    by_way = state_splits[items] + numbers + np.arange(ways)[:, None] * counts[items]
    by_way[:, finals] = state_splits[1:] - 1
    # With n free steps to go into a state, a path is in frame state wait_ends[state] - n.
    wait_ends = wait_splits[1:] + (state_splits[:-1] + ways * counts - wait_splits[graphs.state_splits[:-1]])[items]

    arc_targets = np.where(free_steps > 0, wait_ends[destinations] - free_steps, by_way[_AFTER_TOKEN, destinations])
    arc_columns[~is_token & (free_steps > 0)] = FREE
    waiting, remaining = spread(np.ones_like(waits), waits)
    wait_states = wait_ends[waiting] - remaining
    wait_targets = np.where(remaining > 1, wait_states + 1, by_way[_AFTER_TOKEN, waiting])
    wait_columns = np.where((remaining == 1) & (numbers == counts[items])[waiting], FINAL, FREE)

    # Each part has frame arcs as sources, destinations, columns, and the arcs whose weights they take, or -1.
    parts = [(wait_states, wait_targets, wait_columns, np.full(len(waiting), -1))]
    unweighted = np.full(len(states), -1)
    for way in range(ways):
        parts.append((by_way[way, states], by_way[_AFTER_BLANK, states], blank_columns[states], unweighted))
        arcs = np.arange(graphs.num_arcs)
        if last is not None and way != _AFTER_BLANK:
            parts.append((by_way[way, states], by_way[_AFTER_REPEAT, states], blank_columns[states] + 1, unweighted))
            arcs = np.flatnonzero(graphs.labels != last[sources])  # equal neighbours need a blank between them
        parts.append((by_way[way, sources[arcs]], arc_targets[arcs], arc_columns[arcs], arcs))
    frame_sources, targets, labels, origins = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(frame_sources, kind="stable")
    arc_splits = splits_of(np.bincount(frame_sources, minlength=state_splits[-1]))
    targets = targets[order] - state_splits[:-1].repeat(sizes_of(arc_splits[state_splits]))
    structure = state_splits, arc_splits, targets.astype(np.int32), labels[order].astype(np.int32)
    return FrameGraphs(structure, origins[order], columns)


def with_blank_loops(graphs: RaggedArcs, blank: int) -> Structure:
    """The graphs with a loop as each state's first arc, so that each arc is one symbol of the monotonic topology."""
    graphs.check_layout()
    loops = np.ones(graphs.state_splits[-1], bool)
    loops[graphs.state_splits[1:] - 1] = False
    first_arcs = graphs.arc_splits[:-1][loops]
    destinations = np.insert(graphs.destinations, first_arcs, state_items(graphs)[1][loops])
    arc_splits = graphs.arc_splits + splits_of(loops)
    return graphs.state_splits, arc_splits, destinations, np.insert(graphs.labels, first_arcs, blank)


def _columns(
    graphs: RaggedArcs, blank: int, repeated: np.ndarray | None, skews: np.ndarray, padded_states: int
) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The columns, each state's blank column, and each arc's column or `FINAL`. ``repeated`` is GTC-T's, by state."""
    items, numbers = state_items(graphs)
    sources, _ = arc_ends(graphs)
    finals = graphs.state_splits[1:] - 1
    is_token = graphs.labels != FINAL
    token_splits = splits_of(is_token)
    loops = 1 if repeated is None else 2
    widths = sizes_of(token_splits[graphs.arc_splits]) + loops
    widths[finals] = 0

    splits = np.zeros((len(graphs), max(padded_states, numbers.max(initial=1)) + 2), np.int64)
    splits[items, numbers + 1] = widths
    splits = splits.cumsum(1) + FREE + 1
    blank_columns = splits[items, numbers]
    arc_columns = (blank_columns + loops - token_splits[graphs.arc_splits[:-1]])[sources] + token_splits[:-1]
    token_cells = items[sources[is_token]], arc_columns[is_token]

    classes = np.full((len(graphs), splits.max(initial=1)), blank, np.int64)
    classes[token_cells] = graphs.labels[is_token]
    if repeated is not None:
        states = np.flatnonzero(widths)
        classes[items[states], blank_columns[states] + 1] = repeated[states]
    starts_token = np.zeros(classes.shape, bool)
    starts_token[token_cells] = True
    owners, owned = spread(blank_columns, widths)
    column_states = np.zeros_like(classes)
    column_states[items[owners], owned] = numbers[owners]
    padded_skews = np.zeros((len(graphs), splits.shape[1] - 1), np.int64)
    extra_steps = np.maximum(skews[finals] - 1, 0).astype(np.int64)
    padded_skews[items, numbers] = np.minimum(skews, extra_steps[items])  # only a state on no path can have more
    by_state = np.ascontiguousarray(splits[:, :-1]), np.ascontiguousarray(padded_skews[:, :-1])
    columns = Columns(*by_state, classes, column_states, starts_token, extra_steps)
    return columns, blank_columns, np.where(is_token, arc_columns, FINAL)
