"""The CPU kernels between the joiner's output and the columns of topology.py, with the softmax fused.

A *row* is the joiner's classes for one frame and one state. Each pass reads it once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.softmax import log_normaliser, write_softmax
from gtc_k2.native.jit import helper, inlined, kernel
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team

_TASKS = 64


class Rows(NamedTuple):
    """The joiner's output. A frame's row ``r`` is at ``item * item_stride + frame * frame_stride + r * stride``."""

    values: np.ndarray
    item_stride: int
    frame_stride: int
    stride: int
    classes: int
    frames: int
    per_frame: int


class Reads(NamedTuple):
    """Which rows and classes the columns read. The first three are those of `Columns`."""

    splits: np.ndarray
    skews: np.ndarray
    classes: np.ndarray
    lengths: np.ndarray
    ranges: np.ndarray  # [batch, frames, rows], flat, each row's state; empty if row r is state r
    normalisers: np.ndarray  # likewise, each row's logsumexp in float64; empty unless the values are logits


@kernel
def write_scores(
    team: OpenMpTeam, counter: np.ndarray, rows: tuple, reads: tuple, offsets: np.ndarray, scores: np.ndarray
) -> bool:
    """The kernel that runs `_write_scores` on each frame."""
    return on_team(team, _share_frames, (counter, _write_scores, Rows(*rows), Reads(*reads), (offsets, scores)))


@kernel
def write_row_gradients(
    team: OpenMpTeam,
    counter: np.ndarray,
    rows: tuple,
    reads: tuple,
    upstream: np.ndarray,
    gradient: np.ndarray,
    offset_gradient: np.ndarray,
) -> bool:
    """The kernel that runs `_write_row_gradients` on each frame."""
    arrays = upstream, gradient, offset_gradient
    return on_team(team, _share_frames, (counter, _write_row_gradients, Rows(*rows), Reads(*reads), arrays))


@helper
def _share_frames(counter: np.ndarray, work: Callable[..., None], rows: Rows, reads: Reads, arrays: tuple) -> None:
    """Take runs of the batch's frames until none is left, and call ``work`` with each frame's index."""
    frames = len(reads.lengths) * rows.frames
    size = frames // _TASKS + 1
    while True:
        first = next_task(counter) * size
        if first >= frames:
            return
        for index in range(first, min(first + size, frames)):
            work(index, rows, reads, *arrays)


@inlined
def _locate(rows: Rows, index: int) -> tuple[np.uint64, int, int]:
    """The item and the frame of one of the batch's frames, and where its rows start."""
    item, frame = index // rows.frames, index % rows.frames
    return np.uint64(item), frame, item * rows.item_stride + frame * rows.frame_stride


@inlined
def _write_scores(index: int, rows: Rows, reads: Reads, offsets: np.ndarray, scores: np.ndarray) -> None:
    """Fill a frame's normalisers, and its cells of ``[batch, steps, columns]`` that have a row.

    ``offsets`` may be empty. For each column ``c`` of the state ``s`` of a row ``r``::

        scores[t + skew[s], c] = values[t, r, class[c]] - (normaliser[t, r] or offset[t, r])
    """
    splits, skews, classes, lengths, ranges, normalisers = reads
    values = rows.values
    item, frame, origin = _locate(rows, index)
    for row in range(rows.per_frame if frame < lengths[item] else 0):
        at = np.uint64(index * rows.per_frame + row)
        state = ranges[at] if len(ranges) else row
        low, high = splits[item, np.uint64(state)], splits[item, np.uint64(state + 1)]
        if low == high:
            continue
        start = origin + row * rows.stride
        offset = np.float64(offsets[at]) if len(offsets) else 0.0
        if len(normalisers):
            offset = normalisers[at] = log_normaliser(values, start, rows.classes)
        step = np.uint64(frame + skews[item, np.uint64(state)])
        for column in range(np.uint64(low), np.uint64(high)):
            scores[item, step, column] = values[np.uint64(start + classes[item, column])] - offset


@inlined
def _write_row_gradients(
    index: int, rows: Rows, reads: Reads, upstream: np.ndarray, gradient: np.ndarray, offset_gradient: np.ndarray
) -> None:
    """Fill a frame's part of the two flat gradients from ``upstream``, that of the scores.

    With offsets, the frame's rows share one row. The softmax is subtracted only where the values are logits::

        total[t, r] = sum over the columns c of the row's state s of upstream[t + skew[s], c]
        gradient[t, r, k] = (that sum for the columns of class k) - total[t, r] * softmax(values[t, r])[k]
        offset_gradient[t, r] = -total[t, r]
    """
    splits, skews, classes, lengths, ranges, normalisers = reads
    is_shared = len(offset_gradient) > 0
    item, frame, origin = _locate(rows, index)
    for row in range(rows.per_frame):
        at = index * rows.per_frame + row
        target = (index if is_shared else at) * rows.classes
        state = ranges[np.uint64(at)] if len(ranges) else row
        low = np.uint64(splits[item, np.uint64(state)])
        high = np.uint64(splits[item, np.uint64(state + 1)]) if frame < lengths[item] else low
        step = np.uint64(frame + skews[item, np.uint64(state)])
        total = upstream.dtype.type(0)
        for column in range(low, high):
            total += upstream[item, step, column]
        if total != 0 and len(normalisers):
            start = origin + row * rows.stride
            write_softmax(rows.values, start, rows.classes, normalisers[np.uint64(at)], -total, gradient, target)
        elif row == 0 or not is_shared:
            for label in range(rows.classes):
                gradient[np.uint64(target + label)] = 0
        if is_shared:
            offset_gradient[np.uint64(at)] = -total
        if total != 0:  # a row's terms have one sign, so otherwise they are all 0
            for column in range(low, high):
                gradient[np.uint64(target + classes[item, column])] += upstream[item, step, column]
