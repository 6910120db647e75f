"""Scales the posteriors and the arcs' counts into gradients."""

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import (
    CLASSES,
    COLUMNS,
    END_ARC,
    FIRST_ARC,
    FRAMES,
    HEADER,
    INF,
    LENGTH,
    POSTERIORS,
    MaybeTensor,
    Tensor,
    factor_of,
    flat,
    kernel,
    load_scattered,
    program_frames,
    words,
)
from gtc_k2.engines.cuda.posteriors import ONE
from gtc_k2.engines.cuda.softmax import softmax

TILE = tl.constexpr(128)


@kernel
def write_gradient(
    plan: Tensor,
    totals: Tensor,
    upstream: Tensor,
    upstream_stride: tl.int64,
    posteriors: Tensor,
    logits: MaybeTensor,
    item_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    normalisers: MaybeTensor,
    steps: tl.int64,
    gradient: Tensor,
    gradient_item_stride: tl.int64,
    gradient_frame_stride: tl.int64,
    frames: tl.int64,
    classes: tl.int32,
    REAL: tl.constexpr,
) -> None:
    """The gradient of the scores. The softmax is subtracted only if there are ``logits``::

    gradient[item, t, k] = upstream[item] * factor[item] * (posterior[item, t, k] - softmax(logits[item, t])[k])
    """
    item, first = program_frames(frames)
    header = plan + item * HEADER
    frame = first + tl.arange(0, FRAMES)[:, None]
    lane = tl.arange(0, TILE)[None, :]
    scale = _scale(header, totals + item, upstream + item * upstream_stride).to(REAL)
    has_gradient = frame < tl.where(scale == 0, 0, tl.load(header + LENGTH))
    target = gradient + item * gradient_item_stride + frame * gradient_frame_stride
    if logits is not None:
        source = logits + item * item_stride + frame * frame_stride
        normaliser = tl.load(normalisers + item * steps + frame, has_gradient, 0.0)

    for start in range(0, classes, TILE):
        label = start + lane
        values = tl.zeros([FRAMES, TILE], REAL)
        if logits is not None:
            frame_logits = load_scattered(
                source + label.to(tl.int64) * class_stride, has_gradient & (label < classes), 0.0
            ).to(REAL)
            values = tl.where(has_gradient, -scale * softmax(frame_logits, normaliser), values)
        tl.store(target + label, values, (frame < frames) & (label < classes))
    # Other threads now write the graph's classes again, and theirs must be the last word.
    tl.debug_barrier()

    labels = words(plan, header, CLASSES)
    columns = tl.load(header + COLUMNS)
    fixed_point = posteriors + tl.load(header + POSTERIORS) + frame * columns
    for start in range(0, columns.to(tl.int32), TILE):
        column = start + lane
        label = tl.load(labels + column, column < columns, -1)
        present = has_gradient & (label >= 0)
        values = tl.load(fixed_point + column, present, 0).to(REAL) * (1 / ONE)
        if logits is not None:
            values -= softmax(
                load_scattered(source + label.to(tl.int64) * class_stride, present, 0.0).to(REAL), normaliser
            )
        tl.store(flat(target + label), flat(scale * values), flat(present))


@kernel
def write_arc_gradient(
    plan: Tensor,
    totals: Tensor,
    upstream: Tensor,
    upstream_stride: tl.int64,
    arc_counts: Tensor,
    count_shift: tl.int64,
    gradient: Tensor,
) -> None:
    """The gradient of the arcs' scores: each arc's expected count times its item's scale."""
    item = tl.program_id(0).to(tl.int64)
    header = plan + item * HEADER
    scale = _scale(header, totals + item, upstream + item * upstream_stride) * (1 / ONE)
    scale *= (1 << count_shift).to(tl.float64)
    end = tl.load(header + END_ARC)
    for start in range(tl.load(header + FIRST_ARC), end, TILE):
        arc = start + tl.arange(0, TILE)
        tl.store(gradient + arc, scale * tl.load(arc_counts + arc, arc < end, 0).to(tl.float64), arc < end)


@triton.jit
def _scale(header: Tensor, total_at: Tensor, upstream_at: Tensor) -> Tensor:
    """The gradient of an item's total: 0 if it has no path, and NaN if its total is."""
    total = tl.load(total_at)
    scale = tl.where(total == -INF, 0.0, tl.load(upstream_at) * factor_of(header))
    return tl.where(total == total, scale, total)
