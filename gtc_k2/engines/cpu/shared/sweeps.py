"""The forward and backward sweeps over a `SharedLayout`, with one utterance in each lane of a vector.

``alpha`` and ``beta`` are plain probabilities, scaled to sum to 1 at each step. One scale loses the nodes that lie far
below the best, so the sweeps bound what that cost. A value of ``alpha`` below ``tiny`` becomes 0, and ``tiny`` is
added to ``beta``, which is then never too small. With the names below, the share of the total that step ``t`` gets
wrong is at most a few times ``tiny / (mass[t] * overlap[t])``. An utterance in which those shares could add up to
more than rounding is given the total NaN, and the caller computes it another way.
"""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import Scores
from gtc_k2.engines.cpu.shared.layout import BLOCK_ROWS, Matrix, SharedLayout
from gtc_k2.native.jit import helper, inlined, kernel, wide
from gtc_k2.native.simd import (
    LANES,
    filled,
    gather,
    load,
    maximum,
    multiply_add,
    split_exp,
    store,
    times_power_of_two,
    where_above,
)
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team


class Limits(NamedTuple):
    """The precision and the memory of the sweeps."""

    tiny_exponent: float  # ``tiny`` is 2 to this power
    least_overlap: float  # ``mass * overlap`` must stay above this, times the number of frames
    max_whole: int  # up to this many values, a trellis is kept whole and not checkpointed


class Utterances(NamedTuple):
    """A batch, and what is computed of it."""

    scores: Scores
    lengths: np.ndarray
    totals: np.ndarray  # NaN to begin with
    posteriors: np.ndarray  # [batch, frames, classes] and 0 to begin with; without items if they are not wanted


class _Trellis(NamedTuple):
    """One thread's work space. The last axis of each array is the lanes, and all are flat."""

    items: np.ndarray  # -1 in a lane that is not used
    offsets: np.ndarray  # where each item's scores begin
    alpha: np.ndarray  # [nodes + junctions + 1]
    beta: np.ndarray  # likewise
    sums: np.ndarray  # likewise
    by_column: np.ndarray  # [columns]
    overlaps: np.ndarray  # those of one step
    alphas: np.ndarray  # [span, nodes], those of one segment
    emissions: np.ndarray  # [span, columns]
    peaks: np.ndarray  # [span], each frame's highest score
    scales: np.ndarray  # [span], 1 / mass


@kernel
def score_shared(team: OpenMpTeam, *arguments: object) -> bool:
    """The kernel that runs `_score_groups` on each thread."""
    return on_team(team, _score_groups, arguments)


@helper
def _score_groups(
    counter: np.ndarray, order: np.ndarray, layout: SharedLayout, batch: Utterances, limits: Limits
) -> None:
    """Take `LANES` items at a time from ``order``, which has the longest first."""
    dtype = layout.finals.dtype
    nodes = len(layout.finals) * LANES
    columns = len(layout.classes) * LANES
    width = nodes + len(layout.junction_splits) * LANES
    while True:
        first = next_task(counter) * LANES
        if first >= len(order):
            return
        frames = batch.lengths[order[first]]
        span = max(frames if frames * (nodes + columns) <= limits.max_whole else int(math.sqrt(frames)), 1)
        segments = (frames + span - 1) // span
        trellis = _Trellis(
            np.zeros(LANES, np.int64),
            np.zeros(LANES, np.int64),
            np.zeros(width, dtype),
            np.zeros(width, dtype),
            np.zeros(width, dtype),
            np.zeros(columns, dtype),
            np.zeros(LANES, dtype),
            np.empty(span * nodes, dtype),
            np.empty(span * columns, dtype),
            np.empty(span * LANES, dtype),
            np.empty(span * LANES, dtype),
        )
        for lane in range(LANES):
            trellis.items[lane] = order[first + lane] if first + lane < len(order) else -1
            trellis.offsets[lane] = max(trellis.items[lane], 0) * batch.scores.item_stride
        store(trellis.alpha, 0, 1.0)
        checkpoints = np.empty(segments * nodes, dtype)
        for visit in range(2 * segments):
            segment = min(visit, 2 * segments - 1 - visit)
            start = segment * span
            stop = min(start + span, frames)
            for node in range(0, nodes, LANES):
                if visit < segments:
                    store(checkpoints, segment * nodes + node, load(trellis.alpha, node))
                else:
                    store(trellis.alpha, node, load(checkpoints, segment * nodes + node))
            if visit != segments:  # the last segment is still in the trellis
                _sweep_forward(layout, batch.scores, trellis, start, stop, limits)
            if visit >= segments:
                _sweep_backward(layout, batch, trellis, start, stop, limits)


@inlined
def _multiply(matrix: Matrix, source: np.ndarray, target: np.ndarray) -> None:
    """``target = matrix @ source``. The sums are named one by one so that they stay in registers."""
    splits, columns, weights, rows = matrix
    for block in range(len(splits) - 1):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = filled(source, 0.0)
        for entry in range(splits[block], splits[block + 1]):
            value = load(source, columns[np.uint64(entry)])
            at = entry * BLOCK_ROWS
            sum0 = multiply_add(value, weights[np.uint64(at)], sum0)
            sum1 = multiply_add(value, weights[np.uint64(at + 1)], sum1)
            sum2 = multiply_add(value, weights[np.uint64(at + 2)], sum2)
            sum3 = multiply_add(value, weights[np.uint64(at + 3)], sum3)
            sum4 = multiply_add(value, weights[np.uint64(at + 4)], sum4)
            sum5 = multiply_add(value, weights[np.uint64(at + 5)], sum5)
            sum6 = multiply_add(value, weights[np.uint64(at + 6)], sum6)
            sum7 = multiply_add(value, weights[np.uint64(at + 7)], sum7)
        sums = sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7
        for row in range(BLOCK_ROWS):
            store(target, rows[np.uint64(block * BLOCK_ROWS + row)], sums[row])


@inlined
def _load_emissions(
    classes: np.ndarray, scores: Scores, trellis: _Trellis, frame: int, row: int, limits: Limits
) -> None:
    """``exp(y[frame] - peak)``. A lane with a NaN or +inf gets 0 everywhere, which fails the bound."""
    first = row * len(classes) * LANES
    peak = filled(scores.values, -np.inf)
    zero = nan_or_zero = filled(scores.values, 0.0)
    for column in range(len(classes)):
        values = gather(scores.values, frame * scores.frame_stride + classes[column], trellis.offsets, 0)
        store(trellis.emissions, first + column * LANES, values)
        peak = maximum(values, peak)
        nan_or_zero = nan_or_zero + maximum(zero, values) * zero
    peak = peak + nan_or_zero
    store(trellis.peaks, row * LANES, peak)
    for at in range(first, first + len(classes) * LANES, LANES):
        mantissa, exponent = split_exp(load(trellis.emissions, at) - peak)
        emission = times_power_of_two(mantissa, maximum(exponent, limits.tiny_exponent))
        store(trellis.emissions, at, where_above(exponent, limits.tiny_exponent, emission))


@inlined
def _sweep_forward(
    layout: SharedLayout, scores: Scores, trellis: _Trellis, start: int, stop: int, limits: Limits
) -> None:
    """Take the frames from ``start`` up to ``stop``. With the matrix ``w``, for a junction ``j`` and a node ``n``::

    alpha[t, j] = sum over its members m of alpha[t, m]
    alpha[t + 1, n] = emission[t, label(n)] * (sum over m of w[n, m] * alpha[t, m]) / mass[t]
    """
    alpha = trellis.alpha
    sums = trellis.sums
    splits = layout.junction_splits
    nodes = len(layout.finals)
    tiny = 2.0**limits.tiny_exponent
    for row in range(stop - start):
        _load_emissions(layout.classes, scores, trellis, start + row, row, limits)
        for junction in range(len(splits) - 1):
            total = filled(alpha, 0.0)
            for member in range(splits[junction], splits[junction + 1]):
                total = total + load(alpha, layout.junction_members[np.uint64(member)])
            store(alpha, (nodes + junction) * LANES, total)
        _multiply(layout.forward, alpha, sums)
        emitted = row * len(layout.classes) * LANES
        mass = filled(alpha, 0.0)
        for node in range(nodes):
            value = load(sums, node * LANES) * load(trellis.emissions, emitted + wide(layout.node_columns[node]))
            value = where_above(value, tiny, value)
            store(sums, node * LANES, value)
            mass = mass + value
        scale = filled(alpha, 1.0) / maximum(mass, tiny)
        store(trellis.scales, row * LANES, scale)
        for at in range(0, nodes * LANES, LANES):
            value = load(sums, at) * scale
            store(alpha, at, value)
            store(trellis.alphas, row * nodes * LANES + at, value)


@inlined
def _sweep_backward(
    layout: SharedLayout, batch: Utterances, trellis: _Trellis, start: int, stop: int, limits: Limits
) -> None:
    """Take those frames in reverse. For an utterance of ``T`` frames, and up to each step's scale::

    beta[T, n] = final(n)
    beta[t, m] = sum over n of w[n, m] * emission[t, label(n)] * beta[t + 1, n], plus beta[t, j] if m is in junction j
    """
    beta = trellis.beta
    sums = trellis.sums
    splits = layout.junction_splits
    nodes = len(layout.finals)
    tiny = 2.0**limits.tiny_exponent
    for row in range(stop - start - 1, -1, -1):
        for lane in range(LANES):
            if trellis.items[lane] >= 0 and batch.lengths[trellis.items[lane]] == start + row + 1:
                for node in range(nodes):
                    beta[node * LANES + lane] = layout.finals[node] + tiny
        emitted = row * len(layout.classes) * LANES
        for node in range(nodes):
            column = wide(layout.node_columns[node])
            value = load(beta, node * LANES)
            alpha = load(trellis.alphas, (row * nodes + node) * LANES)
            store(trellis.by_column, column, multiply_add(alpha, value, load(trellis.by_column, column)))
            value = value * load(trellis.emissions, emitted + column)
            store(sums, node * LANES, where_above(value, tiny, value))
        _record_frame(layout, batch, trellis, start + row, row, limits)
        _multiply(layout.backward, sums, beta)
        for junction in range(len(splits) - 1):
            value = load(beta, (nodes + junction) * LANES)
            for member in range(splits[junction], splits[junction + 1]):
                at = layout.junction_members[np.uint64(member)]
                store(beta, at, load(beta, at) + value)
        mass = filled(beta, 2 * tiny * nodes)
        for at in range(0, nodes * LANES, LANES):
            mass = mass + load(beta, at)
        scale = filled(beta, 1.0) / mass
        for at in range(0, nodes * LANES, LANES):
            store(beta, at, (load(beta, at) + 2 * tiny) * scale)


@inlined
def _record_frame(
    layout: SharedLayout, batch: Utterances, trellis: _Trellis, frame: int, row: int, limits: Limits
) -> None:
    """Write a frame's posteriors, add its part of the totals, and clear ``by_column``::

    overlap[t] = sum over n of alpha[t + 1, n] * beta[t + 1, n]
    posterior[t, k] = (that sum over the nodes with label k) / overlap[t]
    total = log overlap[T - 1] + sum over t of (peak[t] + log mass[t])
    """
    classes = layout.classes
    by_column = trellis.by_column
    overlaps = filled(by_column, 0.0)
    for at in range(0, len(by_column), LANES):
        overlaps = overlaps + load(by_column, at)
    store(trellis.overlaps, 0, overlaps)
    for lane in range(LANES):
        item = trellis.items[lane]
        if item < 0 or frame >= batch.lengths[item]:
            continue
        overlap = np.float64(trellis.overlaps[lane])
        scale = np.float64(trellis.scales[row * LANES + lane])
        if frame == batch.lengths[item] - 1:
            batch.totals[item] = math.log(overlap) + layout.log_final_scale
        batch.totals[item] += trellis.peaks[row * LANES + lane] + layout.log_step_scale - math.log(scale)
        if not overlap / scale > limits.least_overlap * batch.lengths[item]:
            batch.totals[item] = np.nan
        elif len(batch.posteriors):
            factor = by_column.dtype.type(1 / overlap)
            for column in range(len(classes)):
                batch.posteriors[item, frame, np.uint64(classes[column])] = by_column[column * LANES + lane] * factor
    for at in range(0, len(by_column), LANES):
        store(by_column, at, 0.0)
