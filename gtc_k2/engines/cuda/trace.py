"""Follows the best path back through a window's trellis, with one program for each item."""

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import (
    FINAL_NODE,
    FIRST_NODE,
    FOLLOWING,
    HEADER,
    INF,
    LABELS,
    LENGTH,
    NODES,
    TABLE,
    WIDTH,
    Frames,
    Graph,
    Tensor,
    Tuple,
    kernel,
    read_in_arcs,
    words,
)

TILE = tl.constexpr(8)  # nodes, whose in-arcs then fill one warp


@kernel
def trace_back(
    plan: Tensor,
    weights: Tensor,
    scores: Tensor,
    item_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    steps: tl.int64,
    all_nodes: tl.int64,
    window: tl.int64,
    span: tl.int64,
    trellis: Tensor,
    totals: Tensor,
    paths: Tensor,
    entry_nodes: Tensor,
) -> None:
    """Write each step's arc into ``paths``, ``[batch, steps]``, unless the item's total is not finite.

    ``entry_nodes`` is ``[windows, batch]``, the node in which the path enters each window. Going back from the final
    state, with Viterbi's ``alpha`` from `sweep`::

        path[t] = argmax over arcs into state[t + 1] of (alpha[t, source] + w + y[t, label])
        state[t] = the source of path[t]
    """
    item = tl.program_id(0).to(tl.int64)
    header = plan + item * HEADER
    length = tl.load(header + LENGTH)
    start = window * span
    if tl.abs(tl.load(totals + item, start <= length, INF)) < INF:
        graph = Graph(words(plan, header, TABLE), tl.load(header + NODES))
        frames = Frames(scores + item * item_stride, frame_stride, class_stride, length)
        stop = tl.minimum(start + span, length + 1)
        entry = entry_nodes + window * tl.num_programs(0) + item
        later = tl.load(entry + tl.num_programs(0), stop <= length, 0)
        head = tl.where(stop <= length, later, tl.load(header + FINAL_NODE).to(tl.int32))
        alphas = trellis + tl.load(header + FIRST_NODE)
        for back in range(stop - start):
            step = stop - 1 - back
            head, arc = _best_arc(graph, weights, frames, step, alphas + (step - start) * all_nodes, head)
            tl.store(paths + item * steps + step, arc)
        tl.store(entry, head)


@triton.jit
def _best_arc(graph: Graph, weights: Tensor, frames: Frames, step: Tensor, alpha: Tensor, head: Tensor) -> Tuple:
    """The best arc into the state that begins at node ``head``: the node that it reads, and its number.

    Arcs rank by the path's score after the frame, the lower label, the score before the frame, the higher
    source, and the lower arc. That is how `align` breaks ties on the CPU.
    """
    table, nodes = graph
    scores = frames.scores + step * frames.frame_stride
    end = head + 1 + tl.load(table + FOLLOWING * nodes + head)
    best_emitted = tl.full([WIDTH, TILE], -INF, tl.float64)
    best_arriving = tl.full([WIDTH, TILE], -INF, tl.float64)
    best_label = tl.zeros([WIDTH, TILE], tl.int32)
    best_order = tl.zeros([WIDTH, TILE], tl.int64)
    for first in range(head, end, TILE):
        node = first + tl.arange(0, TILE)
        sources, arcs, arc_weights = read_in_arcs(graph, 0, node, node < end, weights)
        label = tl.load(table + LABELS * nodes + node, node < end, -1)[None, :]
        arriving = tl.load(alpha + sources) + arc_weights
        score = tl.load(scores + label.to(tl.int64) * frames.class_stride, (step < frames.length) & (label >= 0), 0.0)
        emitted = arriving + score.to(tl.float64)
        order = (sources.to(tl.int64) << 31) + (0x7FFFFFFF - arcs)
        wins = (arriving > best_arriving) | ((arriving == best_arriving) & (order > best_order))
        wins = (label < best_label) | ((label == best_label) & wins)
        wins = (emitted > best_emitted) | ((emitted == best_emitted) & wins)
        best_emitted = tl.where(wins, emitted, best_emitted)
        best_label = tl.where(wins, label, best_label)
        best_arriving = tl.where(wins, arriving, best_arriving)
        best_order = tl.where(wins, order, best_order)
    tied = best_emitted == tl.max(best_emitted)
    tied &= best_label == tl.min(tl.where(tied, best_label, 0x7FFFFFFF))
    tied &= best_arriving == tl.max(tl.where(tied, best_arriving, -INF))
    winner = tl.max(tl.where(tied, best_order, 0))
    return (winner >> 31).to(tl.int32), (0x7FFFFFFF - (winner & 0x7FFFFFFF)).to(tl.int32)
