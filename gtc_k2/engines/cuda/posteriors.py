"""The posteriors of each graph's classes and the expected counts of their arcs, from a window's trellis.

They are added up as 64-bit integers, whose sum does not depend on the order in which the threads arrive.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import (
    COLUMNS,
    FINAL_NODE,
    FIRST_NODE,
    FRAMES,
    HEADER,
    INF,
    LENGTH,
    NODE_COLUMNS,
    NODES,
    PARTNERS,
    POSTERIORS,
    TABLE,
    Graph,
    MaybeTensor,
    Tensor,
    Tuple,
    add_terms,
    exp,
    flat,
    join_sums,
    kernel,
    program_frames,
    read_in_arcs,
    words,
)
from gtc_k2.engines.cuda.logs import less, load_logs, plus

ONE = tl.constexpr(2.0**62)  # a posterior of 1
TILE = tl.constexpr(128)


class Vectors(NamedTuple):
    """For each of a program's `FRAMES` steps, where the trellis has the two vectors that the step's arcs join."""

    alpha: Tensor
    beta: Tensor
    present: Tensor  # whether the item has this step in this window
    total: Tensor  # of all paths, which brings pairs near enough to 0 for one float32


@kernel
def add_posteriors(
    plan: Tensor,
    weights: MaybeTensor,
    all_nodes: tl.int64,
    window: tl.int64,
    span: tl.int64,
    checkpoints: Tensor,
    trellis: Tensor,
    posteriors: Tensor,
    arc_counts: MaybeTensor,
    count_shift: tl.int64,
    REAL: tl.constexpr,
) -> None:
    """Add to ``posteriors``, ``[frames, columns]`` for each item, and to ``arc_counts`` unless it is None.

    With ``alpha`` and ``beta`` as in `sweep`, where ``beta[t]`` includes the score of frame ``t``::

        share[t, arc] = exp(alpha[t, source] + w + beta[t, destination, label]) / (the sum of that over all arcs)
        posterior[t, k] = sum over arcs with label k of share[t, arc]
        count[arc] = sum over t of share[t, arc]

    Each step is normalised by its own sum, which cancels the rounding that the sweeps built up. Counts are
    shifted right by ``count_shift`` bits, so that all the steps together cannot overflow.
    """
    item, first = program_frames(span)
    header = plan + item * HEADER
    length = tl.load(header + LENGTH)
    if window * span + first <= length:
        graph = Graph(words(plan, header, TABLE), tl.load(header + NODES))
        step_in_window = first + tl.arange(0, FRAMES)
        step = window * span + step_in_window
        first_node = tl.load(header + FIRST_NODE)
        alpha = trellis + step_in_window * all_nodes + first_node
        last_alpha = checkpoints + (length // span + 1) * 2 * all_nodes + first_node
        all_paths = tl.load(last_alpha + tl.load(header + FINAL_NODE))
        vectors = Vectors(alpha, alpha + span * all_nodes, (step_in_window < span) & (step <= length), all_paths)
        lane = tl.arange(0, TILE)
        nodes = graph.nodes.to(tl.int32)

        PATHS: tl.constexpr = tl.float32 if all_paths.dtype.is_int64() else tl.float64
        peak = tl.full([FRAMES, TILE], -INF, PATHS)
        total = tl.zeros([FRAMES, TILE], REAL)
        for start in range(0, nodes, TILE):
            paths, _ = _paths_through(graph, start + lane, weights, vectors)
            peak, total = add_terms(peak, total, paths)
        shift, mass = join_sums(peak, total)
        # The mass is 0 where there is no path, and NaN where a score was.
        scale = ONE / mass[:, None, None]

        frame_posteriors = posteriors + tl.load(header + POSTERIORS) + step * tl.load(header + COLUMNS)
        for start in range(0, nodes, TILE):
            node = start + lane
            paths, arcs = _paths_through(graph, node, weights, vectors)
            shares = exp((paths - shift[:, None, None]).to(REAL)) * scale
            shares = tl.where(shares > 0, shares, 0.0)
            by_node = tl.sum(shares, 1).to(tl.int64)
            columns = tl.load(graph.table + NODE_COLUMNS * graph.nodes + node, node < nodes, 0)
            _add(frame_posteriors[:, None] + columns[None, :], tl.where((step < length)[:, None], by_node, 0))
            if arc_counts is not None:
                _add(arc_counts + arcs, tl.sum(shares.to(tl.int64) >> count_shift, 0))


@triton.jit
def _add(addresses: Tensor, amounts: Tensor) -> None:
    """Add atomically. Most amounts are 0 and are skipped, since few nodes matter in any one frame."""
    tl.atomic_add(flat(addresses), flat(amounts), flat(amounts > 0), "relaxed")


@triton.jit
def _paths_through(graph: Graph, node: Tensor, weights: MaybeTensor, vectors: Vectors) -> Tuple:
    """The log weight of all paths through each in-arc, as ``[FRAMES, WIDTH, len(node)]``, and the arcs' numbers."""
    table, nodes = graph
    sources, arcs, arc_weights = read_in_arcs(graph, 0, node, node < nodes, weights)
    partners = tl.load(table + PARTNERS * nodes + node, node < nodes, 0)
    present = vectors.present[:, None, None] & (sources > 0)[None, :, :]
    paths = load_logs(vectors.alpha[:, None, None] + sources[None, :, :], present)
    if weights is not None:
        paths = plus(paths, arc_weights[None, :, :])
    beta = load_logs(vectors.beta[:, None] + partners[None, :], vectors.present[:, None])
    paths = plus(paths, beta[:, None, :])
    if paths.dtype.is_int64():
        paths = less(paths, vectors.total)
    return paths, arcs
