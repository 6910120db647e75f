"""The log-softmax of a frame and its gradient, for losses that are given raw logits."""

import math

import numpy as np

from gtc_k2.native.full_width import LANES, filled, load, load_some, store, store_some
from gtc_k2.native.jit import inlined
from gtc_k2.native.simd import (
    Lanes,
    any_above,
    lane_maximum,
    lane_sum,
    lowest_power,
    maximum,
    split_exp,
    times_power_of_two,
    where_above,
)

_RUN = 64 * LANES  # values summed in their own precision before the sum moves to float64


@inlined
def _exp(values: Lanes) -> Lanes:
    """``exp`` of values up to about 0, with exactly 0 for those that underflow."""
    mantissa, exponent = split_exp(values)
    floor = lowest_power(values)
    return where_above(exponent, floor, times_power_of_two(mantissa, maximum(exponent, floor)))


@inlined
def log_normaliser(scores: np.ndarray, first: int, classes: int) -> float:
    """``logsumexp`` of one frame. It is not finite if the frame has a NaN or +inf, or only -inf."""
    rest = classes % LANES
    end = first + classes - rest
    tail = load_some(scores, end, rest, -np.inf)
    highest = tail
    invalid = any_above(tail, np.inf)
    for at in range(first, end, LANES):
        highest = maximum(load(scores, at), highest)
        invalid |= any_above(load(scores, at), np.inf)
    peak = lane_maximum(highest)
    total = np.float64(lane_sum(_exp(tail - peak)))
    for run in range(first, end, _RUN):
        partial = filled(scores, 0.0)
        for at in range(run, min(run + _RUN, end), LANES):
            partial = partial + _exp(load(scores, at) - peak)
        total += lane_sum(partial)
    return np.nan if invalid else peak + math.log(total)


@inlined
def write_softmax(
    scores: np.ndarray, first: int, classes: int, normaliser: float, scale: float, target: np.ndarray, start: int
) -> None:
    """Write ``scale * exp(frame - normaliser)`` into ``target`` from ``start``."""
    shift = scores.dtype.type(normaliser)
    factor = scale * math.exp(shift - normaliser)  # what rounding the shift lost
    rest = classes % LANES
    end = classes - rest
    for at in range(0, end, LANES):
        store(target, start + at, _exp(load(scores, first + at) - shift) * factor)
    store_some(target, start + end, rest, _exp(load_some(scores, first + end, rest, -np.inf) - shift) * factor)
