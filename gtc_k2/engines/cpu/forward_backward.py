"""The totals and posteriors of a batch, whose threads take one utterance at a time."""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import Frames, GraphArrays, Plan, Scores, frame_graph
from gtc_k2.engines.cpu.checkpoints import (
    KEEP_ALL,
    KEEP_TWO,
    Alphas,
    Utterance,
    forward_pass,
    recompute_segment,
    segment_steps,
)
from gtc_k2.engines.cpu.layout import Layout, lay_out_item
from gtc_k2.engines.cpu.softmax import log_normaliser
from gtc_k2.engines.cpu.sweeps import LN2, Posteriors, split_weights, sweep_backward, sweep_forward
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.borrowing import borrowed
from gtc_k2.native.full_width import LANES, aligned_empty, aligned_zeros, store
from gtc_k2.native.jit import helper, kernel
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team

# Float32 exponents are whole numbers up to 2 ** 24; this leaves room for what rounding adds beyond.
FLOAT32_RANGE = 2**21 * LN2


class Options(NamedTuple):
    """How `score_batch` works."""

    backward: bool  # whether posteriors are computed
    max_whole: int  # up to this many nodes times steps, an item's alpha is kept whole and not checkpointed
    rounding: float  # see `rounding_per_step`


class Results(NamedTuple):
    """What `score_batch` writes. An array that is empty is not computed."""

    totals: np.ndarray  # by item
    needs_float64: np.ndarray  # by item, whether its values may have outgrown float32's exponents
    posteriors: np.ndarray  # as the `Plan` arranges them
    arc_counts: np.ndarray  # by arc, its expected number of uses
    normalisers: np.ndarray  # [batch, frames], flat; the logsumexp of each frame's logits


@kernel
def score_batch(
    team: OpenMpTeam,
    counter: np.ndarray,
    items: np.ndarray,
    scores: tuple,
    graphs: tuple,
    plan: tuple,
    results: tuple,
    options: tuple,
) -> bool:
    """The kernel that runs `_score_items` on each thread. `unnamed` says why it takes plain tuples."""
    named = Scores(*scores), GraphArrays(*graphs), Plan(*plan), Results(*results), Options(*options)
    return on_team(team, _score_items, (counter, items, *named))


@helper
def _score_items(
    counter: np.ndarray,
    items: np.ndarray,
    scores: Scores,
    graphs: GraphArrays,
    plan: Plan,
    results: Results,
    options: Options,
) -> None:
    """Fill in the results of ``items``."""
    totals, needs_float64, posteriors, arc_counts, normalisers = results
    columns = full(scores.classes, 0)
    # Mantissas must be finite even where no sweep writes them. An earlier item's are, so they are not cleared again.
    mantissas = exponents = aligned_zeros(0, scores.values)
    while True:
        task = next_task(counter)
        if task >= len(items):
            return
        item = items[task]
        frames = Frames(scores.values, item * scores.item_stride, scores.frame_stride, plan.lengths[item])
        steps = frames.length + 1
        normaliser = 0.0
        if len(normalisers):
            for frame in range(frames.length):
                at = item * (len(normalisers) // len(totals)) + frame
                normalisers[at] = log_normaliser(frames.scores, frames.first + frame * frames.stride, scores.classes)
                normaliser += normalisers[at]
        graph = frame_graph(graphs, item)
        arc_weights = graph.weights
        heaviest = 0.0
        for weight in arc_weights:
            heaviest = max(heaviest, weight) if weight < np.inf else np.inf
        if heaviest == np.inf or not math.isfinite(normaliser):
            totals[item] = np.nan
            continue
        if len(arc_weights) == 0:
            totals[item] = -np.inf
            continue
        layout = lay_out_item(graph, plan, item, columns)
        utterance = Utterance(layout, split_weights(layout, arc_weights, frames.scores), frames)
        in_arc_counts = aligned_zeros(LANES * len(layout.group_sources) if len(arc_counts) else 0, frames.scores)
        nodes = len(layout.node_states)
        span = max(32, int(math.sqrt(steps))) if options.backward and nodes * steps > options.max_whole else steps
        size = nodes * (span + 1 if options.backward else 2)
        if size > len(mantissas):
            mantissas, exponents = aligned_zeros(size, frames.scores), aligned_empty(size, frames.scores)
        item_posteriors = posteriors[plan.posterior_splits[item] : plan.posterior_splits[item + 1]]
        parts = mantissas, exponents
        total, highest = _forward_backward(utterance, parts, span, item_posteriors, in_arc_counts, options.backward)
        totals[item] = 0.0 if 0 < total - normaliser <= steps * options.rounding else total - normaliser
        # No value exceeds `ceiling`, and one further below the total than that cannot matter.
        ceiling = steps * (highest + heaviest + math.log(len(arc_weights)))
        long_enough = layout.first_steps[layout.final_block] <= steps
        needs_float64[item] = long_enough and ceiling - min(total, 0.0) > FLOAT32_RANGE
        if len(arc_counts):
            first = graphs.arc_splits[graphs.state_splits[item]]
            for arc in range(len(arc_weights)):
                arc_counts[first + arc] = in_arc_counts[layout.in_arcs[arc]]


@helper
def _forward_backward(
    utterance: Utterance,
    parts: tuple[np.ndarray, np.ndarray],
    span: int,
    frame_posteriors: np.ndarray,
    in_arc_counts: np.ndarray,
    backward: bool,
) -> tuple[float, float]:
    """One item's total and its highest score. The last two arrays are filled as `Posteriors` describes.

    ``parts`` have room for the ``alpha`` of one ``span``. The sweeps have the recurrences. At the two ends, for
    ``T`` frames::

        alpha[0, start] = 1
        total = log alpha[T + 1, final]
        gamma[T + 1, final] = 1
    """
    utterance = borrowed(utterance)
    mantissas, exponents = borrowed(parts)
    layout = utterance.layout
    nodes = len(layout.node_states)
    steps = utterance.frames.length + 1
    final_node = layout.final_block * LANES
    stores_all = backward and span >= steps
    for node in range(0, nodes, LANES):
        store(exponents, node, -np.inf)
    mantissas[layout.start_node], exponents[layout.start_node] = 1.0, 0.0

    alphas = Alphas((mantissas, exponents), 0, KEEP_ALL if stores_all else KEEP_TWO)
    checkpoints, last_steps, highest = forward_pass(sweep_forward, utterance, alphas, span)
    if math.isnan(highest):
        return np.nan, np.nan
    final = (steps & alphas.ring) * nodes + final_node
    if exponents[final] == -np.inf:
        return -np.inf, highest
    total = math.log(np.float64(mantissas[final])) + exponents[final] * LN2
    if not backward:
        return total, highest

    gamma = aligned_zeros(2 * nodes, mantissas)
    gamma[(steps & 1) * nodes + final_node] = 1.0
    posteriors = Posteriors(gamma, frame_posteriors, in_arc_counts)
    for segment in range(checkpoints.segments - 1, -1, -1):
        start, stop = segment_steps(checkpoints, utterance.frames, segment)
        if not stores_all:
            goals = _occupied_states(layout, gamma, stop)
            alphas, last_steps = recompute_segment(sweep_forward, utterance, checkpoints, segment, goals, alphas.parts)
        sweep_backward(utterance, alphas, start, stop, last_steps, posteriors)
    return total, highest


@helper
def _occupied_states(layout: Layout, gamma: np.ndarray, step: int) -> np.ndarray:
    """The states of the nodes that hold posterior mass at ``step``."""
    nodes = len(layout.node_states)
    states = np.empty(nodes, np.int32)
    count = 0
    for node in range(nodes):
        if gamma[(step & 1) * nodes + node] > 0:
            states[count] = layout.node_states[node]
            count += 1
    return states[:count]
