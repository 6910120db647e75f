"""Spreads the posteriors of each graph's classes into a dense gradient."""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import Plan, Scores
from gtc_k2.engines.cpu.softmax import write_softmax
from gtc_k2.native.full_width import LANES, add_lanes, load
from gtc_k2.native.jit import helper, kernel
from gtc_k2.native.simd import lanes_above, prefetch
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team

_PREFETCH_FRAMES = 2
_CLEARED_TOGETHER = 8192  # values; memset is faster on long runs, and these still fit the first cache
_TASKS = 16  # few, so that threads seldom meet in one huge page, yet enough to even out their shares


class Gradient(NamedTuple):
    """What `write_gradient` fills."""

    values: np.ndarray  # [batch, frames, classes], or [frames, batch, classes] if it is time-major
    time_major: bool
    is_zero: bool  # whether the values are all 0 to begin with


class Saved(NamedTuple):
    """What the backward pass keeps of the forward pass, beside the posteriors and the logits."""

    totals: np.ndarray
    factors: np.ndarray  # as in `Job`
    normalisers: np.ndarray  # as in `Results`; empty unless the scores are logits


@kernel
def write_gradient(
    team: OpenMpTeam,
    counter: np.ndarray,
    upstream: np.ndarray,
    posteriors: np.ndarray,
    plan: tuple,
    saved: tuple,
    logits: tuple,
    gradient: tuple,
) -> bool:
    """The kernel that runs `_write_frames` on each thread. `unnamed` says why it takes plain tuples."""
    named = Plan(*plan), Saved(*saved), Scores(*logits), Gradient(*gradient)
    return on_team(team, _write_frames, (counter, upstream, posteriors, *named))


@helper
def _write_frames(
    counter: np.ndarray,
    upstream: np.ndarray,
    posteriors: np.ndarray,
    plan: Plan,
    saved: Saved,
    logits: Scores,
    gradient: Gradient,
) -> None:
    """Write the frames in the order of memory. ``upstream`` has one gradient for each item, or one for their sum.

    The softmax is subtracted only where the scores are logits::

        gradient[item, t, k] = upstream[item] * factor[item] * (posterior[item, t, k] - softmax(logits[item, t])[k])
    """
    totals, factors, normalisers = saved
    lengths, item_classes, class_splits, posterior_splits = plan
    time_major = gradient.time_major
    outer, inner, classes = gradient.values.shape
    flat = gradient.values.reshape(-1)
    all_frames = outer * inner
    run = 1 if len(normalisers) else _CLEARED_TOGETHER // classes + 1
    while True:
        task = next_task(counter)
        if task >= _TASKS:
            return
        first_index, end_index = all_frames * task // _TASKS, all_frames * (task + 1) // _TASKS
        cleared = end_index if gradient.is_zero else first_index
        row, position = first_index // inner, first_index % inner
        for index in range(first_index, end_index):
            item, frame = (position, row) if time_major else (row, position)
            row, position = (row + 1, 0) if position + 1 == inner else (row, position + 1)
            has_gradient = frame < lengths[item] and totals[item] != -np.inf
            scale = flat.dtype.type(upstream[min(item, len(upstream) - 1)] * factors[item])
            start = np.uint64(index * classes)
            if has_gradient and len(normalisers):
                normaliser = normalisers[item * (outer if time_major else inner) + frame]
                source = item * logits.item_stride + frame * logits.frame_stride
                write_softmax(logits.values, source, classes, normaliser, -scale, flat, index * classes)
            elif index >= cleared:
                cleared = min(index + run, end_index)
                for offset in range((cleared - index) * classes):
                    flat[start + np.uint64(offset)] = 0
            if not has_gradient:
                continue
            first, end = class_splits[item], class_splits[item + 1]
            if math.isnan(totals[item]):
                for at in range(first, end):
                    flat[start + np.uint64(item_classes[at])] = np.nan
                continue
            offset = posterior_splits[item] + frame * (end - first) - first
            for block in range(first, end, LANES):
                prefetch(posteriors, offset + block + _PREFETCH_FRAMES * (end - first))
                # Most of a frame's posteriors are 0. A scale that is not finite makes them NaN, which counts as above.
                lanes = lanes_above(load(posteriors, offset + block) * abs(scale), 0.0)
                if lanes:
                    add_lanes(posteriors, offset + block, lanes, scale, item_classes, block, flat, index * classes)
