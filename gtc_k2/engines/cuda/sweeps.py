"""The recursion over frames, with one program for each item and direction.

Values are logs in float64, so that no state is lost however far it lies below the best, and no score is too
large. Only differences from a row's largest term go through ``exp`` and ``log``, in the type ``REAL``.

Step ``t`` takes frame ``t``, and step ``length`` the final arcs. The *trellis* holds, for each step of a
*window*, the two vectors that the step's arcs join. The *edges* hold the vectors between windows.
"""

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import (
    FINAL_ROW,
    FIRST_ROW,
    FOLLOWING,
    HEADER,
    INF,
    LABELS,
    LENGTH,
    ROUNDING_32,
    ROUNDING_64,
    ROUNDS,
    ROWS,
    TABLE,
    WIDTH,
    MaybeTensor,
    Tensor,
    Tuple,
    exp,
    factor_of,
    finite_or_zero,
    flat,
    kernel,
    load_scattered,
    read_cells,
    words,
)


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
    all_rows: tl.int64,
    window: tl.int64,
    span: tl.int64,
    edges: Tensor,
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

    Args:
        normalisers: ``[batch, steps]`` if the scores are logits, or None.
        edges: ``[windows + 1, 2, all_rows]``.
        trellis: ``[directions, span, all_rows]``, written if it ``keeps``.
        scratch: ``[directions, 2, all_rows]``; None if every item's rows fit in ``BLOCK``.
        BEST: Takes the maximum in place of the sum.
    """
    item, direction = tl.program_id(0).to(tl.int64), tl.program_id(1)
    header = plan + item * HEADER
    length, start = tl.load(header + LENGTH), window * span
    if start <= length:
        first_row = tl.load(header + FIRST_ROW)
        stop = tl.minimum(start + span, length + 1)
        forward, sign = direction == 0, 1 - 2 * direction
        step = tl.where(forward, start, stop - 1)
        begins = step == tl.where(forward, 0, length)
        entry = edges + ((window + direction) * 2 + direction) * all_rows + first_row
        ends = begins, entry, entry + sign * 2 * all_rows
        graph = words(plan, header, TABLE), tl.load(header + ROWS), tl.load(header + ROUNDS).to(tl.int32), direction
        frames = scores + item * item_stride, frame_stride, class_stride, length
        course = (step - direction).to(tl.int32), sign, (stop - start).to(tl.int32)
        kept = trellis + (direction * span + step - start) * all_rows + first_row, sign * all_rows, keeps != 0
        final_row = tl.load(header + FINAL_ROW)
        if scratch is None:
            total = _in_registers(graph, weights, frames, course, ends, kept, final_row, BLOCK, REAL, BEST)
        else:
            vectors = scratch + direction * 2 * all_rows + first_row
            pair = vectors, vectors + all_rows
            total = _in_memory(graph, weights, frames, course, ends, kept, final_row, pair, BLOCK, REAL, BEST)
        if forward & (stop > length):
            if normalisers is not None:
                total -= _sum_of(normalisers + item * steps, length, BLOCK)
            rounding: tl.constexpr = ROUNDING_64 if REAL.is_fp64() else ROUNDING_32
            total = tl.where((total > 0) & (total <= (length + 1) * rounding), 0.0, total)
            tl.store(totals + item, total)
            tl.store(losses + item, tl.where((zero_infinity != 0) & (total == -INF), 0.0, total) * factor_of(header))


@triton.jit
def _in_registers(
    graph: Tuple,
    weights: MaybeTensor,
    frames: Tuple,
    course: Tuple,
    ends: Tuple,
    kept: Tuple,
    final_row: Tensor,
    BLOCK: tl.constexpr,
    REAL: tl.constexpr,
    BEST: tl.constexpr,
) -> Tensor:
    """The vector never leaves the program, and nothing that is stored is read again, so nothing can race."""
    table, rows, rounds, direction = graph
    frame, sign, count = course
    target, target_stride, keeps = kept
    row = tl.arange(0, BLOCK)
    present = row < rows
    sources, _, arc_weights = read_cells(table, rows, direction, row, present, weights)
    labels = tl.load(table + (LABELS + direction) * rows + row, present, -1)
    following = tl.load(table + (FOLLOWING + direction) * rows + row, present, 0)
    values = _entry(ends, row, present)
    valid = _is_valid(values, arc_weights, weights)

    # A load takes longer than a step, so scores are asked for a few frames before they are needed.
    AHEAD: tl.constexpr = 4 if BLOCK <= 512 else 2 if BLOCK <= 1024 else 1
    ahead = tl.arange(0, AHEAD)[:, None]
    coming = _scores_at(frames, frame + sign * ahead, labels[None, :])
    for first in range(0, count, AHEAD):
        arrived = coming.to(REAL)
        coming = _scores_at(frames, frame + sign * (first + AHEAD + ahead), labels[None, :])
        for place in range(tl.minimum(count - first, AHEAD)):
            tl.store(target + row, values, present & keeps)
            target += target_stride
            emitted = tl.sum(tl.where(ahead == place, arrived, 0.0), 0)
            valid &= emitted < INF
            terms = _gather(values, sources)
            if weights is not None:
                terms += arc_weights
            values = _combine(terms, REAL, BEST)
            if rounds > 0:
                values += tl.where(direction == 0, emitted, 0.0)
                emitted = tl.where(direction == 0, 0.0, emitted)
                for done in range(rounds):
                    values = _combine(_gather(values, _merged_rows(row, following, done)), REAL, BEST)
            values += emitted

    values = tl.where(tl.min(valid.to(tl.int32), 0) > 0, values, float("nan"))
    tl.store(ends[2] + row, values, present)
    return tl.sum(tl.where(row == final_row, values, 0.0), 0)


@triton.jit
def _in_memory(
    graph: Tuple,
    weights: MaybeTensor,
    frames: Tuple,
    course: Tuple,
    ends: Tuple,
    kept: Tuple,
    final_row: Tensor,
    pair: Tuple,
    BLOCK: tl.constexpr,
    REAL: tl.constexpr,
    BEST: tl.constexpr,
) -> Tensor:
    """Any number of rows, a block at a time. Each pass reads one vector, writes the other, and ends in a barrier."""
    table, rows, rounds, direction = graph
    frame, sign, count = course
    target, target_stride, keeps = kept
    read, written = pair
    lane, height = tl.arange(0, BLOCK), rows.to(tl.int32)
    valid = tl.full([BLOCK], True, tl.int1)
    for first in range(0, height, BLOCK):
        row = first + lane
        _, _, arc_weights = read_cells(table, rows, direction, row, row < height, weights)
        values = _entry(ends, row, row < height)
        valid &= _is_valid(values, arc_weights, weights)
        tl.store(read + row, values, row < height)
    tl.debug_barrier()

    for _step in range(count):
        for done in range(rounds + 1):
            for first in range(0, height, BLOCK):
                row = first + lane
                present = row < height
                if done == 0:
                    tl.store(target + row, tl.load(read + row, present & keeps), present & keeps)
                    sources, _, arc_weights = read_cells(table, rows, direction, row, present, weights)
                    terms = load_scattered(read + sources, present[None, :], -INF) + arc_weights
                else:
                    following = tl.load(table + (FOLLOWING + direction) * rows + row, present, 0)
                    terms = load_scattered(read + _merged_rows(row, following, done - 1), present[None, :], -INF)
                values = _combine(terms, REAL, BEST)
                if done == direction * rounds:
                    labels = tl.load(table + (LABELS + direction) * rows + row, present, -1)
                    emitted = _scores_at(frames, frame, labels).to(REAL)
                    valid &= emitted < INF
                    values += emitted
                tl.store(written + row, values, present)
            tl.debug_barrier()
            read, written = written, read
        frame += sign
        target += target_stride

    spoiled = tl.where(tl.min(valid.to(tl.int32), 0) > 0, 0.0, float("nan"))
    for first in range(0, height, BLOCK):
        row = first + lane
        tl.store(ends[2] + row, tl.load(read + row, row < height) + spoiled, row < height)
    return tl.load(read + final_row) + spoiled


@triton.jit
def _combine(terms: Tensor, REAL: tl.constexpr, BEST: tl.constexpr) -> Tensor:
    """The log of the sum of ``exp(terms)`` over axis 0, or their maximum."""
    result = tl.max(terms, 0)
    if not BEST:
        shares = exp((terms - finite_or_zero(result)[None, :]).to(REAL))
        result += tl.log(tl.sum(shares, 0))
    return result


@triton.jit
def _gather(values: Tensor, sources: Tensor) -> Tensor:
    """``values[sources]``. Flat, it is one trip through shared memory for all cells."""
    return tl.reshape(tl.gather(values, flat(sources), 0), sources.shape)


@triton.jit
def _merged_rows(row: Tensor, following: Tensor, done: Tensor) -> Tensor:
    """``[WIDTH, len(row)]``: the rows that each row adds up after ``done`` rounds of merging."""
    tl.static_assert(WIDTH == 4)
    distance = tl.arange(0, WIDTH)[:, None] << (2 * done)
    return tl.where(distance <= following[None, :], row[None, :] + distance, 0)


@triton.jit
def _scores_at(frames: Tuple, frame: Tensor, labels: Tensor) -> Tensor:
    """0 for a row without a label, and outside the item's frames."""
    scores, frame_stride, class_stride, length = frames
    places = scores + labels.to(tl.int64) * class_stride + frame.to(tl.int64) * frame_stride
    return load_scattered(places, (labels >= 0) & ((frame >= 0) & (frame < length)), 0.0)


@triton.jit
def _entry(ends: Tuple, row: Tensor, present: Tensor) -> Tensor:
    """The vector before the window's first step."""
    begins, entry, _ = ends
    return tl.where(begins & (row == 1), 0.0, tl.load(entry + row, present & ~begins, -INF))


@triton.jit
def _is_valid(values: Tensor, arc_weights: Tensor, weights: MaybeTensor) -> Tensor:
    """Whether a row has no NaN or +inf. A window that met one leaves NaN in its edge."""
    valid = values < INF
    if weights is not None:
        valid &= tl.sum(tl.where(arc_weights < INF, 0, 1), 0) == 0
    return valid


@triton.jit
def _sum_of(values: Tensor, count: Tensor, BLOCK: tl.constexpr) -> Tensor:
    sums = tl.zeros([BLOCK], tl.float64)
    for first in range(0, count, BLOCK):
        place = first + tl.arange(0, BLOCK)
        sums += tl.load(values + place, place < count, 0.0)
    return tl.sum(sums, 0)
