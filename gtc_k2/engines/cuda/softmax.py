"""The log-softmax of frames, for losses that are given raw logits."""

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import (
    FRAMES,
    HEADER,
    INF,
    LENGTH,
    WIDTH,
    Tensor,
    add_terms,
    exp,
    join_sums,
    kernel,
    load_scattered,
    program_frames,
)

TILE = tl.constexpr(128)


@kernel
def write_normalisers(
    plan: Tensor,
    scores: Tensor,
    item_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    classes: tl.int32,
    normalisers: Tensor,
    steps: tl.int64,
    REAL: tl.constexpr,
) -> None:
    """Each frame's ``logsumexp``, into ``[batch, steps]``. It is NaN if the frame has a NaN or +inf, or only -inf."""
    item, first = program_frames(steps)
    length = tl.load(plan + item * HEADER + LENGTH)
    if first < length:
        frame = first + tl.arange(0, FRAMES)
        logits = (scores + item * item_stride + frame * frame_stride)[:, None, None]
        lane = (tl.arange(0, WIDTH)[:, None] * TILE + tl.arange(0, TILE)[None, :])[None, :, :]
        peak = tl.full([FRAMES, TILE], -INF, REAL)
        total = tl.zeros([FRAMES, TILE], REAL)
        for start in range(0, classes, WIDTH * TILE):
            label = start + lane
            present = (frame < length)[:, None, None] & (label < classes)
            terms = load_scattered(logits + label.to(tl.int64) * class_stride, present, 0.0).to(REAL)
            peak, total = add_terms(peak, total, tl.where(present, terms, -INF))
        shift, mass = join_sums(peak, total)
        normaliser = tl.where(mass > 0, shift.to(tl.float64) + tl.log(mass), float("nan"))
        tl.store(normalisers + item * steps + frame, normaliser, frame < length)


@triton.jit
def softmax(logits: Tensor, normaliser: Tensor) -> Tensor:
    """``exp(logits - normaliser)`` in the logits' precision, for a float64 ``normaliser``."""
    shift = normaliser.to(logits.dtype)
    return exp(logits - shift) * exp((shift - normaliser).to(logits.dtype))  # what rounding the shift lost
