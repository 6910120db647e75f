"""The cheapest path through a `TextGraph`, within a band of words, in time and memory that are linear."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.native.jit import kernel, wide

_BLOCK_FRAMES = 8000
_LOOK_AHEAD_FRAMES = 1000  # more than the longest word needs

# A state reads a class, or else one of two columns behind the classes, or nothing.
GARBAGE = -1
FILLER = -2
NO_FRAME = -3


class TextGraph(NamedTuple):
    """States in the order of the text, with the arcs that enter each."""

    word_splits: np.ndarray  # each word's garbage state, which its skip and filler states and its readings follow
    labels: np.ndarray
    arc_splits: np.ndarray
    sources: np.ndarray
    costs: np.ndarray


def banded_path(
    graph: TextGraph, costs_of: Callable[[slice], np.ndarray], first_words: np.ndarray, last_words: np.ndarray
) -> np.ndarray:
    """The state of each frame on the best path that starts and ends in garbage.

    Args:
        graph: The text.
        costs_of: Gives ``[frames, classes + 2]`` for a slice of the frames.
        first_words: For each frame, the first word whose states it may have. This never falls.
        last_words: The same for the last word, which is at least the next frame's first.
    """
    frames = len(first_words)
    path = np.empty(frames, np.int64)
    state = graph.word_splits[first_words[0]]
    start = 0
    while start < frames:
        # Each block is decided with a look at the frames after it. Row 0 is the frame before the block.
        end = min(start + _BLOCK_FRAMES + _LOOK_AHEAD_FRAMES, frames)
        rows = np.arange(start - 1, end + (end == frames)).clip(0, frames - 1)
        costs = costs_of(slice(start, end))
        if end == frames:
            costs = np.pad(costs, ((0, 1), (0, 0)), constant_values=np.inf)
            costs[-1, GARBAGE] = 0
        lows = graph.word_splits[first_words[rows]]
        highs = graph.word_splits[last_words[rows] + 1]
        states = _viterbi(*graph[1:], costs, lows, highs, splits_of(highs - lows), state)
        kept = end - start if end == frames else _BLOCK_FRAMES
        path[start : start + kept] = states[:kept]
        state = states[kept - 1]
        start += kept
    return path


# alpha[t, s] = costs[t, labels[s]] + min over arcs into s of alpha[t - 1, source] + the arc's cost
# A state that takes no frame reads alpha[t] instead, of states before it. Outside the band, alpha is infinite.
@kernel
def _viterbi(
    labels: np.ndarray,
    arc_splits: np.ndarray,
    sources: np.ndarray,
    arc_costs: np.ndarray,
    costs: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    row_splits: np.ndarray,
    start_state: int,
) -> np.ndarray:
    choices = np.empty(row_splits[-1], np.uint8)  # which arc entered each state of the band
    infinity = np.float32(np.inf)
    alphas = np.full((2, len(labels)), infinity)
    for row in range(len(lows)):
        alpha = alphas[row & 1]
        before = alphas[1 - (row & 1)]
        frame_costs = costs[max(row - 1, 0)]
        for state in range(lows[max(row - 2, 0)], lows[row]):
            alpha[state] = infinity
        offset = row_splits[row] - lows[row]
        for state in range(np.uint64(lows[row]), np.uint64(highs[row])):
            label = labels[state]
            first = np.uint64(arc_splits[state])
            best = infinity
            choice = first
            for arc in range(first, np.uint64(arc_splits[state + np.uint64(1)])):
                cost = (alpha[sources[arc]] if label == NO_FRAME else before[sources[arc]]) + arc_costs[arc]
                choice = np.uint64(arc) if cost < best else choice
                best = min(best, cost)
            if label != NO_FRAME:
                best = best + frame_costs[label] if row else np.float32(0) if state == start_state else infinity
            alpha[state] = best
            choices[offset + wide(state)] = choice - first
    last = len(lows) - 1
    state = lows[last]
    for other in range(lows[last], highs[last]):
        if alphas[last & 1, other] < alphas[last & 1, state]:
            state = other
    path = np.empty(last, np.int64)
    row = last
    while row > 0:
        source = wide(sources[arc_splits[state] + choices[row_splits[row] + state - lows[row]]])
        if labels[state] != NO_FRAME:
            row -= 1
            path[row] = state
        state = source
    return path
