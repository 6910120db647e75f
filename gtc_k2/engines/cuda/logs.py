"""The numbers that hold path scores, which need more digits than float32 has.

A *log* is a float64 or, for cards that are slow at those, a *pair*: an int64 whose halves are two float32 numbers, the
second holding what rounding took from the first. Their sum has 48 bits. Pairs are kept times `SCALE`, so that the
lowest float32 score in every frame does not overflow them. In both types, the bits of 0 stand for 0.
"""

import triton
import triton.language as tl

from gtc_k2.engines.cuda.language import INF, Tensor, Tuple, exp, finite_or_zero, kernel, load_scattered

SCALE = tl.constexpr(2.0**-32)
UNSCALE = tl.constexpr(2.0**32)
PAIR_MINUS_INF = tl.constexpr(-0x0080_0000 << 32)
PAIR_NAN = tl.constexpr(0x7FC0_0000 << 32)
PAIRS_TILE = tl.constexpr(512)


@kernel
def write_pairs(values: Tensor, count: tl.int64, pairs: Tensor) -> None:
    """Turn float64 ``values`` into pairs, once for all the steps that read them."""
    index = tl.program_id(0).to(tl.int64) * PAIRS_TILE + tl.arange(0, PAIRS_TILE)
    scaled = tl.load(values + index, index < count, 0.0) * SCALE
    high = scaled.to(tl.float32)
    tl.store(pairs + index, _pair(high, (scaled - high.to(tl.float64)).to(tl.float32)), index < count)


@triton.jit
def load_logs(addresses: Tensor, present: Tensor) -> Tensor:
    """`load_scattered`, with -inf for what is not ``present``."""
    MINUS_INF: tl.constexpr = PAIR_MINUS_INF if addresses.dtype.element_ty.is_int64() else -INF
    return load_scattered(addresses, present, MINUS_INF)


@triton.jit
def plus(first: Tensor, second: Tensor) -> Tensor:
    """The sum of two logs."""
    if first.dtype.is_int64():
        first_high, first_low = _halves(first)
        second_high, second_low = _halves(second)
        high, low = _two_sum(first_high, second_high)
        result = _pair(high, low + (first_low + second_low))
    else:
        result = first + second
    return result


@triton.jit
def plus_score(log: Tensor, score: Tensor) -> Tensor:
    """The sum of a log and an ordinary number."""
    if log.dtype.is_int64():
        log_high, log_low = _halves(log)
        high, low = _two_sum(log_high, score * SCALE)
        result = _pair(high, low + log_low)
    else:
        result = log + score
    return result


@triton.jit
def combine(terms: Tensor, REAL: tl.constexpr, BEST: tl.constexpr) -> Tensor:
    """The log of the sum of ``exp(terms)`` over axis 0, or their maximum, for which they must be float64."""
    if terms.dtype.is_int64():
        highs, lows = _halves(terms)
        peak = tl.max(highs, 0)
        rests = ((highs - finite_or_zero(peak)[None, :]) + lows) * UNSCALE
        # This also moves into the high half what the sums since the last call have left in the low one.
        high, low = _two_sum(peak, _log_sum(rests, REAL) * SCALE)
        result = _pair(high, low)
    elif BEST:
        result = tl.max(terms, 0)
    else:
        result = _log_sum(terms, REAL)
    return result


@triton.jit
def less(pair: Tensor, other: Tensor) -> Tensor:
    """The difference of two pairs, as a float32."""
    high, low = _halves(pair)
    other_high, other_low = _halves(other)
    return ((high - other_high) + (low - other_low)) * UNSCALE


@triton.jit
def as_float64(log: Tensor) -> Tensor:
    """The value of a log."""
    if log.dtype.is_int64():
        high, low = _halves(log)
        result = (high.to(tl.float64) + low.to(tl.float64)) * UNSCALE
    else:
        result = log
    return result


@triton.jit
def is_below_inf(log: Tensor) -> Tensor:
    """Whether it is neither NaN nor +inf."""
    if log.dtype.is_int64():
        leading, _ = _halves(log)
    else:
        leading = log
    return leading < INF


@triton.jit
def nan_unless(is_valid: Tensor, log: Tensor) -> Tensor:
    """The log where it is valid, and NaN elsewhere."""
    NAN: tl.constexpr = PAIR_NAN if log.dtype.is_int64() else float("nan")
    return tl.where(is_valid, log, NAN)


@triton.jit
def _log_sum(terms: Tensor, REAL: tl.constexpr) -> Tensor:
    peak = tl.max(terms, 0)
    return peak + tl.log(tl.sum(exp((terms - finite_or_zero(peak)[None, :]).to(REAL)), 0))


@triton.jit
def _two_sum(first: Tensor, second: Tensor) -> Tuple:
    """The rounded sum, and exactly what it lost (Knuth's TwoSum)."""
    rounded = first + second
    second_part = rounded - first
    return rounded, (first - (rounded - second_part)) + (second - second_part)


@triton.jit
def _pair(high: Tensor, low: Tensor) -> Tensor:
    """Beside an infinity, ``low`` has become NaN and is dropped."""
    low_bits = tl.where(tl.abs(high) < INF, low, 0.0).to(tl.uint32, bitcast=True)
    return (high.to(tl.int32, bitcast=True).to(tl.int64) << 32) | low_bits.to(tl.int64)


@triton.jit
def _halves(pair: Tensor) -> Tuple:
    return (pair >> 32).to(tl.int32).to(tl.float32, bitcast=True), pair.to(tl.int32).to(tl.float32, bitcast=True)
