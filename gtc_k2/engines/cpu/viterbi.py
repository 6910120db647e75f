"""The best path through each graph of a batch, by the Viterbi algorithm in float64."""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import Frames, GraphArrays, Plan, Scores, item_graph
from gtc_k2.engines.cpu.checkpoints import (
    KEEP_ALL,
    KEEP_TWO,
    Alphas,
    Utterance,
    forward_pass,
    recompute_segment,
    segment_steps,
)
from gtc_k2.engines.cpu.layout import MIXED, Layout, lay_out_item
from gtc_k2.engines.cpu.sweeps import prefetch_frame
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.full_width import LANES, filled, gather, load, store
from gtc_k2.native.jit import helper, inlined, kernel, wide
from gtc_k2.native.simd import any_above, as_double, maximum
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team

_PREFETCH_FRAMES = 4
_LARGEST = np.finfo(np.float64).max
_MAX_WHOLE = 2**17  # nodes times steps; more would leave the cache, and a path's cone is cheap to compute again


class Paths(NamedTuple):
    """What `align_batch` writes."""

    scores: np.ndarray  # by item
    arcs: np.ndarray  # each frame's arc, numbered within the batch
    frame_splits: np.ndarray  # by item, where its frames begin in ``arcs``


@kernel
def align_batch(
    team: OpenMpTeam, counter: np.ndarray, items: np.ndarray, scores: tuple, graphs: tuple, plan: tuple, paths: tuple
) -> bool:
    """The kernel that runs `_align_items` on each thread. `unnamed` says why it takes plain tuples."""
    named = Scores(*scores), GraphArrays(*graphs), Plan(*plan), Paths(*paths)
    return on_team(team, _align_items, (counter, items, *named))


@helper
def _align_items(
    counter: np.ndarray, items: np.ndarray, scores: Scores, graphs: GraphArrays, plan: Plan, paths: Paths
) -> None:
    """Fill in the paths of ``items``."""
    columns = full(scores.classes, 0)
    while True:
        task = next_task(counter)
        if task >= len(items):
            return
        item = items[task]
        first = graphs.arc_splits[graphs.state_splits[item]]
        graph = item_graph(graphs, item)
        arc_weights = graph.weights
        valid = True
        for weight in arc_weights:
            valid &= weight < np.inf
        if len(arc_weights) == 0 or not valid:
            paths.scores[item] = -np.inf if valid else np.nan
            continue
        layout = lay_out_item(graph, plan, item, columns)
        weights = np.full(LANES * len(layout.group_sources), -np.inf)
        arc_numbers = full(len(weights), -1)
        for edge, in_arc in enumerate(layout.in_arcs):
            is_arc = edge < len(arc_weights)
            weights[in_arc] = arc_weights[edge] if is_arc else 0.0
            arc_numbers[in_arc] = first + edge if is_arc else -1
        frames = Frames(scores.values, item * scores.item_stride, scores.frame_stride, plan.lengths[item])
        path = paths.arcs[paths.frame_splits[item] : paths.frame_splits[item + 1]]
        paths.scores[item] = _best_path(Utterance(layout, weights, frames), arc_numbers, path)


@helper
def _best_path(utterance: Utterance, arc_numbers: np.ndarray, path: np.ndarray) -> float:
    """The best path's score. Its arcs go into ``path``; ``arc_numbers`` has the arc of each in-arc.

    There are no back pointers: going back from the final state, the best in-arc is found again from ``alpha``.
    """
    layout, weights, frames = utterance
    nodes = len(layout.node_states)
    steps = frames.length + 1
    whole = nodes * steps <= _MAX_WHOLE
    span = steps if whole else max(24, 2 * int(math.sqrt(steps)) if steps > 10_000 else int(math.sqrt(steps)))
    alpha = np.empty((steps + 1 if whole else 2) * nodes)
    for node in range(nodes):
        alpha[node] = 0.0 if node == layout.start_node else -np.inf
    ring = KEEP_ALL if whole else KEEP_TWO
    checkpoints, _, status = forward_pass(_sweep, utterance, Alphas((alpha,), 0, ring), span)
    if math.isnan(status):
        return np.nan
    node = layout.final_block * LANES
    score = alpha[(steps & ring) * nodes + node]
    if score == -np.inf:
        return score
    for segment in range(checkpoints.segments - 1, -1, -1):
        start, stop = segment_steps(checkpoints, frames, segment)
        if not whole:
            # A new array each time, of which only the pages under the path's cone are ever touched.
            alpha = np.empty((span + 1) * nodes)
            recompute_segment(_sweep, utterance, checkpoints, segment, full(1, layout.node_states[node]), (alpha,))
        for step in range(stop, start, -1):
            if node // LANES > layout.final_block:
                node, _ = _best_in_arc(layout, weights, alpha, (step - start) * nodes, node)
            node, in_arc = _best_in_arc(layout, weights, alpha, (step - 1 - start) * nodes, node)
            if step < steps:
                path[step - 1] = arc_numbers[in_arc]
    return score


@helper
def _sweep(utterance: Utterance, alphas: Alphas, start: int, stop: int, last_steps: np.ndarray) -> float:
    """The `Sweep` of the Viterbi algorithm. It returns 0 or NaN.

    With scores ``y`` and log weights ``w``, for a node ``n`` and a junction ``j``::

        alpha[t, n] = y[t - 1, label(n)] + max over edges m -> n of (w + alpha[t - 1, m])
        alpha[t, j] = max over edges n -> j of alpha[t, n]
    """
    layout, weights, frames = utterance
    (alpha,) = alphas.parts
    group_splits = layout.group_splits
    sources = layout.group_sources
    first_steps = layout.first_steps
    classes = layout.classes
    node_columns = layout.node_columns
    block_columns = layout.block_columns
    scores = frames.scores
    nodes = len(node_columns)
    emissions = np.zeros(layout.no_label + 1)
    valid = True
    for step in range(start + 1, stop + 1):
        if step <= frames.length:
            prefetch_frame(frames, layout.cache_lines, step + _PREFETCH_FRAMES)
            for column in range(0, len(classes), LANES):
                values = as_double(gather(scores, frames.first + (step - 1) * frames.stride, classes, column))
                store(emissions, column, values)
                valid &= not any_above(values, _LARGEST)
        previous = ((step - 1 - alphas.origin) & alphas.ring) * nodes
        current = ((step - alphas.origin) & alphas.ring) * nodes
        for block in range(1, nodes // LANES - 1):
            at = block * LANES
            index = np.uint64(block)
            if step > last_steps[index]:
                continue
            best = filled(alpha, -np.inf)
            if step >= first_steps[index]:
                offset = current if block > layout.final_block else previous
                group, end = wide(group_splits[index]), wide(group_splits[np.uint64(block + 1)])
                while group < end:
                    best = maximum(load(alpha, offset + sources[np.uint64(group)]) + load(weights, group * LANES), best)
                    group += 1
                column = block_columns[index]
                if column == MIXED:
                    best = best + gather(emissions, 0, node_columns, at)
                else:
                    best = best + filled(alpha, emissions[np.uint64(column)])
            store(alpha, current + at, best)
    return 0.0 if valid else np.nan


@inlined
def _best_in_arc(layout: Layout, weights: np.ndarray, alpha: np.ndarray, offset: int, node: int) -> tuple[int, int]:
    """The source and the number of the best in-arc of ``node``, by the ``alpha`` that starts at ``offset``.

    Ties go as `align` describes.
    """
    block, lane = node // LANES, node % LANES
    best_rank = (-np.inf, 0, 0)
    best_source = best_in_arc = 0
    for group in range(layout.group_splits[block], layout.group_splits[block + 1]):
        in_arc = group * LANES + lane
        source = layout.group_sources[group] + lane
        if weights[in_arc] > -np.inf:
            column = layout.node_columns[source]
            label = wide(layout.classes[column]) if column < layout.no_label else 0
            rank = alpha[offset + source] + weights[in_arc], wide(layout.node_states[source]), -label
            if rank > best_rank:
                best_rank, best_source, best_in_arc = rank, source, in_arc
    return best_source, best_in_arc
