"""The forward and backward sweeps over the frames, with one program for each item and direction.

Values are the wide logs of logs.py, so that no state is lost however far it lies below the best, and no score is too
large. Only differences from a node's largest term go through ``exp`` and ``log``, in the type ``REAL``.

Step ``t`` takes frame ``t``, and step ``length`` the final arcs. The *trellis* holds, for each step of a
*window*, the ``alpha`` and ``beta`` that the step's arcs join. The *checkpoints* hold them between windows.
"""

from typing import NamedTuple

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
    ROUNDING_32,
    ROUNDING_64,
    ROUNDS,
    TABLE,
    WIDTH,
    Frames,
    Graph,
    MaybeTensor,
    Tensor,
    Tuple,
    factor_of,
    flat,
    kernel,
    load_scattered,
    read_in_arcs,
    words,
)
from gtc_k2.engines.cuda.logs import as_float64, combine, is_below_inf, load_logs, nan_unless, plus, plus_score


class Course(NamedTuple):
    """The steps that one program takes."""

    direction: Tensor  # 0 for alpha and 1 for beta
    frame: Tensor  # the frame whose scores its first step adds
    sign: Tensor  # how the frame changes with each step
    steps: Tensor
    rounds: Tensor  # of merging, in each step


class Ends(NamedTuple):
    """The checkpoints on either side of a window."""

    begins: Tensor  # whether paths begin in this window, which then reads no checkpoint
    entry: Tensor
    exit: Tensor


class Trellis(NamedTuple):
    """Where a program writes its vector before each step."""

    first: Tensor
    stride: Tensor
    keeps: Tensor  # whether it writes at all


@kernel
def sweep(
    plan: Tensor,
    weights: MaybeTensor,
    scores: Tensor,
    item_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    normalisers: MaybeTensor,
    steps: tl.int64,
    all_nodes: tl.int64,
    window: tl.int64,
    span: tl.int64,
    checkpoints: Tensor,
    trellis: Tensor,
    keeps: tl.int32,
    scratch: MaybeTensor,
    totals: Tensor,
    losses: Tensor,
    zero_infinity: tl.int32,
    BLOCK: tl.constexpr,
    REAL: tl.constexpr,
    BEST: tl.constexpr,
) -> None:
    """Take the steps of one window. The forward program that takes an item's last step writes its results.

    With scores ``y`` and arc weights ``w``, for a state ``s`` and a label ``k`` that enters it::

        alpha[t + 1, s] = logsumexp over arcs r -> s of (alpha[t, r] + w + y[t, label])
        beta[t - 1, s, k] = y[t - 1, k] + logsumexp over arcs s -> u of (w + beta[t, u, label])
        total = alpha[length + 1, final]

    They start from ``alpha[0, start] = 0`` and ``beta[length, final] = 0``. The final arcs score no frame.

    Args:
        weights: Logs, of the same type as those in the three buffers below.
        normalisers: ``[batch, steps]`` if the scores are logits, or None.
        checkpoints: ``[windows + 1, 2, all_nodes]``.
        trellis: ``[directions, span, all_nodes]``, written if it ``keeps``.
        scratch: ``[directions, 2, all_nodes]``; None if every item's nodes fit in ``BLOCK``.
        BEST: Takes the maximum in place of ``logsumexp``, which is the Viterbi algorithm.
    """
    item = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1)
    header = plan + item * HEADER
    length = tl.load(header + LENGTH)
    start = window * span
    if start <= length:
        first_node = tl.load(header + FIRST_NODE)
        stop = tl.minimum(start + span, length + 1)
        forward = direction == 0
        sign = 1 - 2 * direction
        step = tl.where(forward, start, stop - 1)
        begins = step == tl.where(forward, 0, length)
        entry = checkpoints + ((window + direction) * 2 + direction) * all_nodes + first_node
        ends = Ends(begins, entry, entry + sign * 2 * all_nodes)
        graph = Graph(words(plan, header, TABLE), tl.load(header + NODES))
        rounds = tl.load(header + ROUNDS).to(tl.int32)
        frames = Frames(scores + item * item_stride, frame_stride, class_stride, length)
        course = Course(direction, (step - direction).to(tl.int32), sign, (stop - start).to(tl.int32), rounds)
        first_vector = trellis + (direction * span + step - start) * all_nodes + first_node
        kept = Trellis(first_vector, sign * all_nodes, keeps != 0)
        final_node = tl.load(header + FINAL_NODE)
        if scratch is None:
            total = _in_registers(graph, weights, frames, course, ends, kept, final_node, BLOCK, REAL, BEST)
        else:
            vectors = scratch + direction * 2 * all_nodes + first_node
            pair = vectors, vectors + all_nodes
            total = _in_memory(graph, weights, frames, course, ends, kept, final_node, pair, BLOCK, REAL, BEST)
        if forward & (stop > length):
            if normalisers is not None:
                total -= _sum_of(normalisers + item * steps, length, BLOCK)
            rounding: tl.constexpr = ROUNDING_64 if REAL.is_fp64() else ROUNDING_32
            total = tl.where((total > 0) & (total <= (length + 1) * rounding), 0.0, total)
            tl.store(totals + item, total)
            tl.store(losses + item, tl.where((zero_infinity != 0) & (total == -INF), 0.0, total) * factor_of(header))


@triton.jit
def _in_registers(
    graph: Graph,
    weights: MaybeTensor,
    frames: Frames,
    course: Course,
    ends: Ends,
    kept: Trellis,
    final_node: Tensor,
    BLOCK: tl.constexpr,
    REAL: tl.constexpr,
    BEST: tl.constexpr,
) -> Tensor:
    """The sweep for up to ``BLOCK`` nodes. Nothing that it stores is read again, so nothing can race."""
    table, nodes = graph
    direction, frame, sign, count, rounds = course
    target, target_stride, keeps = kept
    node = tl.arange(0, BLOCK)
    present = node < nodes
    sources, _, arc_weights = read_in_arcs(graph, direction, node, present, weights)
    labels = tl.load(table + (LABELS + direction) * nodes + node, present, -1)
    following = tl.load(table + (FOLLOWING + direction) * nodes + node, present, 0)
    values = _entry(ends, node, present)
    valid = _is_valid(values, arc_weights, weights)

    # A load takes longer than a step, so scores are asked for a few frames before they are needed.
    AHEAD: tl.constexpr = 4 if BLOCK <= 512 else 2 if BLOCK <= 1024 else 1
    ahead = tl.arange(0, AHEAD)[:, None]
    coming = _scores_at(frames, frame + sign * ahead, labels[None, :])
    for first in range(0, count, AHEAD):
        arrived = coming.to(REAL)
        coming = _scores_at(frames, frame + sign * (first + AHEAD + ahead), labels[None, :])
        for index in range(tl.minimum(count - first, AHEAD)):
            tl.store(target + node, values, present & keeps)
            target += target_stride
            emitted = tl.sum(tl.where(ahead == index, arrived, 0.0), 0)
            valid &= emitted < INF
            terms = _gather(values, sources)
            if weights is not None:
                terms = plus(terms, arc_weights)
            values = combine(terms, REAL, BEST)
            if rounds > 0:
                values = plus_score(values, tl.where(direction == 0, emitted, 0.0))
                emitted = tl.where(direction == 0, 0.0, emitted)
                for done in range(rounds):
                    values = combine(_gather(values, _merged_nodes(node, following, done)), REAL, BEST)
            values = plus_score(values, emitted)

    values = nan_unless(tl.min(valid.to(tl.int32), 0) > 0, values)
    tl.store(ends.exit + node, values, present)
    return as_float64(tl.sum(tl.where(node == final_node, values, 0), 0))


@triton.jit
def _in_memory(
    graph: Graph,
    weights: MaybeTensor,
    frames: Frames,
    course: Course,
    ends: Ends,
    kept: Trellis,
    final_node: Tensor,
    pair: Tuple,
    BLOCK: tl.constexpr,
    REAL: tl.constexpr,
    BEST: tl.constexpr,
) -> Tensor:
    """The sweep for any number of nodes. Each pass reads one of ``pair``, writes the other, and ends in a barrier."""
    table, nodes = graph
    direction, frame, sign, count, rounds = course
    target, target_stride, keeps = kept
    read, written = pair
    lane = tl.arange(0, BLOCK)
    node_count = nodes.to(tl.int32)
    valid = tl.full([BLOCK], True, tl.int1)
    for first in range(0, node_count, BLOCK):
        node = first + lane
        _, _, arc_weights = read_in_arcs(graph, direction, node, node < node_count, weights)
        values = _entry(ends, node, node < node_count)
        valid &= _is_valid(values, arc_weights, weights)
        tl.store(read + node, values, node < node_count)
    tl.debug_barrier()

    for _step in range(count):
        for done in range(rounds + 1):
            for first in range(0, node_count, BLOCK):
                node = first + lane
                present = node < node_count
                if done == 0:
                    tl.store(target + node, tl.load(read + node, present & keeps), present & keeps)
                    sources, _, arc_weights = read_in_arcs(graph, direction, node, present, weights)
                    terms = load_logs(read + sources, present[None, :])
                    if weights is not None:
                        terms = plus(terms, arc_weights)
                else:
                    following = tl.load(table + (FOLLOWING + direction) * nodes + node, present, 0)
                    terms = load_logs(read + _merged_nodes(node, following, done - 1), present[None, :])
                values = combine(terms, REAL, BEST)
                if done == direction * rounds:
                    labels = tl.load(table + (LABELS + direction) * nodes + node, present, -1)
                    emitted = _scores_at(frames, frame, labels).to(REAL)
                    valid &= emitted < INF
                    values = plus_score(values, emitted)
                tl.store(written + node, values, present)
            tl.debug_barrier()
            read, written = written, read
        frame += sign
        target += target_stride

    all_valid = tl.min(valid.to(tl.int32), 0) > 0
    for first in range(0, node_count, BLOCK):
        node = first + lane
        tl.store(ends.exit + node, nan_unless(all_valid, tl.load(read + node, node < node_count)), node < node_count)
    return as_float64(nan_unless(all_valid, tl.load(read + final_node)))


@triton.jit
def _gather(values: Tensor, sources: Tensor) -> Tensor:
    """``values[sources]``. Flat, it is one trip through shared memory for all in-arcs."""
    return tl.reshape(tl.gather(values, flat(sources), 0), sources.shape)


@triton.jit
def _merged_nodes(node: Tensor, following: Tensor, done: Tensor) -> Tensor:
    """``[WIDTH, len(node)]``: the nodes that each node adds up after ``done`` rounds of merging."""
    tl.static_assert(WIDTH == 4)
    distance = tl.arange(0, WIDTH)[:, None] << (2 * done)
    return tl.where(distance <= following[None, :], node[None, :] + distance, 0)


@triton.jit
def _scores_at(frames: Frames, frame: Tensor, labels: Tensor) -> Tensor:
    """The scores of ``labels`` in ``frame``: 0 for a node without a label, and outside the item's frames."""
    scores, frame_stride, class_stride, length = frames
    addresses = scores + labels.to(tl.int64) * class_stride + frame.to(tl.int64) * frame_stride
    return load_scattered(addresses, (labels >= 0) & ((frame >= 0) & (frame < length)), 0.0)


@triton.jit
def _entry(ends: Ends, node: Tensor, present: Tensor) -> Tensor:
    """The vector before the window's first step."""
    return tl.where(ends.begins & (node == 1), 0, load_logs(ends.entry + node, present & ~ends.begins))


@triton.jit
def _is_valid(values: Tensor, arc_weights: Tensor, weights: MaybeTensor) -> Tensor:
    """Whether a node has no NaN or +inf. A window that met one leaves NaN in its checkpoint."""
    valid = is_below_inf(values)
    if weights is not None:
        valid &= tl.sum(tl.where(is_below_inf(arc_weights), 0, 1), 0) == 0
    return valid


@triton.jit
def _sum_of(values: Tensor, count: Tensor, BLOCK: tl.constexpr) -> Tensor:
    sums = tl.zeros([BLOCK], tl.float64)
    for first in range(0, count, BLOCK):
        index = first + tl.arange(0, BLOCK)
        sums += tl.load(values + index, index < count, 0.0)
    return tl.sum(sums, 0)
