"""Checkpointing, with which the loss and Viterbi take memory that grows with the root of an utterance's length.

Step ``t`` takes frame ``t - 1``, and step ``length + 1`` takes the final arcs. The steps are cut into *segments* of
``span``. The forward pass saves ``alpha`` at the start of each. The backward pass then computes one segment at a
time again, and of it only the cone of blocks that can reach the states that still matter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import Frames
from gtc_k2.engines.cpu.layout import Layout, last_steps_toward
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.full_width import LANES, load, store
from gtc_k2.native.jit import helper, inlined

KEEP_ALL = -1
KEEP_TWO = 1


class Alphas(NamedTuple):
    """The forward variables. ``alpha[t]`` starts at ``((t - origin) & ring) * nodes`` in each of the ``parts``."""

    parts: tuple[np.ndarray, ...]  # mantissas and exponents for the loss; log scores for Viterbi
    origin: int
    ring: int  # KEEP_ALL or KEEP_TWO


class Utterance(NamedTuple):
    """What a sweep reads."""

    layout: Layout
    weights: np.ndarray  # those of the in-arcs, in the form that the sweep takes
    frames: Frames


class Checkpoints(NamedTuple):
    """``alpha`` at every ``span``-th step."""

    values: np.ndarray  # [segments, parts, nodes], flat
    span: int
    segments: int


Sweep = Callable[[Utterance, Alphas, int, int, np.ndarray], float]
"""Takes ``start``, ``stop`` and each block's last step, and computes ``alpha[start + 1]`` to ``alpha[stop]``.

It returns NaN if it met a score of NaN or +inf, and otherwise a number that is 0 or more.
"""


@helper
def forward_pass(
    sweep: Sweep, utterance: Utterance, alphas: Alphas, span: int
) -> tuple[Checkpoints, np.ndarray, float]:
    """Sweep from ``alpha[0]`` to the end. Returns the checkpoints, each block's last step, and the sweeps' maximum."""
    layout = utterance.layout
    nodes = len(layout.node_states)
    steps = utterance.frames.length + 1
    segments = (steps + span - 1) // span
    parts = len(alphas.parts)
    saved = np.empty(segments * parts * nodes, utterance.weights.dtype)
    last_steps = last_steps_toward(layout, full(1, layout.node_states[layout.final_block * LANES]), steps, steps)
    highest = 0.0
    for segment in range(segments):
        start = segment * span
        for part in range(parts):
            _copy(alphas.parts[part], (start & alphas.ring) * nodes, saved, (segment * parts + part) * nodes, nodes)
        result = sweep(utterance, alphas, start, min(start + span, steps), last_steps)
        if not result < np.inf:
            highest = np.nan
            break
        highest = max(highest, result)
    return Checkpoints(saved, span, segments), last_steps, highest


@helper
def segment_steps(checkpoints: Checkpoints, frames: Frames, segment: int) -> tuple[int, int]:
    """The step of a segment's checkpoint, and the segment's last step."""
    start = segment * checkpoints.span
    return start, min(start + checkpoints.span, frames.length + 1)


@helper
def recompute_segment(
    sweep: Sweep,
    utterance: Utterance,
    checkpoints: Checkpoints,
    segment: int,
    goals: np.ndarray,
    parts: tuple[np.ndarray, ...],
) -> tuple[Alphas, np.ndarray]:
    """A segment's ``alpha``, in the arrays ``parts``, for the blocks that can end it in one of the states ``goals``.

    Also returns each block's last step.
    """
    nodes = len(utterance.layout.node_states)
    start, stop = segment_steps(checkpoints, utterance.frames, segment)
    for part in range(len(parts)):
        _copy(checkpoints.values, (segment * len(parts) + part) * nodes, parts[part], 0, nodes)
    alphas = Alphas(parts, start, KEEP_ALL)
    last_steps = last_steps_toward(utterance.layout, goals, stop, stop - start)
    sweep(utterance, alphas, start, stop, last_steps)
    return alphas, last_steps


@inlined
def _copy(source: np.ndarray, source_start: int, target: np.ndarray, target_start: int, nodes: int) -> None:
    for node in range(0, nodes, LANES):
        store(target, target_start + node, load(source, source_start + node))
