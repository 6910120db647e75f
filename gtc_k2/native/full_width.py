"""Loads and stores of 16 lanes on a processor with AVX-512, and of 8 on any other.

Numba keeps a cache for each set of processor features, so a kernel never meets arrays laid out for the other width.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gtc_k2.native.jit import helper, inlined
from gtc_k2.native.simd import operations_of_width
from gtc_k2.native.vector_type import Emitter, nothing, one_vector, operation, two_vectors

_HAS_AVX512 = "+avx512vl" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
LANES = 16 if _HAS_AVX512 else 8
PERMUTED = 8 * LANES  # `gather_pairs` may read this many elements, however short its table is

_CACHE_LINE = 64  # bytes

filled, load, store, gather = operations_of_width(LANES)


@helper
def aligned_empty(size: int, like: np.ndarray) -> np.ndarray:
    """An array in the precision of ``like`` that starts on a cache line, so that no whole vector lies across two."""
    array = np.empty(size + _CACHE_LINE // like.itemsize, like.dtype)
    first = -np.int64(array.ctypes.data) % _CACHE_LINE // like.itemsize
    return array[first : first + size]


@helper
def aligned_zeros(size: int, like: np.ndarray) -> np.ndarray:
    """`aligned_empty`, filled with 0. ``size`` is a multiple of `LANES`."""
    array = aligned_empty(size, like)
    for at in range(0, size, LANES):
        store(array, at, 0.0)
    return array


@inlined
def add_lanes(
    values: np.ndarray, first: int, lanes: int, scale: float, indexes: np.ndarray, at: int, sums: np.ndarray, base: int
) -> None:
    """``sums[base + indexes[at + i]] += scale * values[first + i]`` for at least the bits ``i`` of ``lanes``.

    Lanes go four at a time, which makes fewer and more predictable branches.
    """
    factor = values.dtype.type(scale)
    for start in range(0, LANES, 4):
        if lanes >> start & 15:
            for lane in range(start, start + 4):
                sums[np.uint64(base + indexes[np.uint64(at + lane)])] += factor * values[np.uint64(first + lane)]


@intrinsic
def load_some(typing: Any, array: Any, at: Any, count: Any, padding: Any) -> Any:
    """Load the first ``count`` lanes, and take the rest from ``padding``."""

    def emit(e: Emitter, array: Any, at: Any, count: Any, padding: Any) -> Any:
        return e.masked("load", e.floats, e.address(array, at), ir.IntType(32)(1), e.first_lanes(count), padding)

    return operation(one_vector, array, at, count, padding, lanes=LANES)(emit)


@intrinsic
def store_some(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Store the first ``count`` lanes."""

    def emit(e: Emitter, array: Any, at: Any, count: Any, vector: Any) -> None:
        e.masked("store", ir.VoidType(), vector, e.address(array, at), ir.IntType(32)(1), e.first_lanes(count))

    return operation(nothing, array, at, count, vector, lanes=LANES)(emit)


@intrinsic
def store_pairs(typing: Any, array: Any, at: Any, left: Any, right: Any) -> Any:
    """Store two vectors interleaved, for `gather_pairs`."""
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    return operation(nothing, array, at, left, right, lanes=LANES)(
        lambda e, array, at, left, right: e.store(array, at, e.shuffle(left, right, order))
    )


@intrinsic
def gather_pairs(typing: Any, array: Any, base: Any, size: Any, indexes: Any, at: Any) -> Any:
    """The pairs with these int32 ``indexes``, from a table of ``size`` pairs that starts at ``base``.

    An index of ``size`` gives some pair of the table, or the one behind it.
    """

    def emit(e: Emitter, array: Any, base: Any, size: Any, indexes: Any, at: Any) -> Any:
        if not (_HAS_AVX512 and e.bits == 32):
            return _loaded_pairs(e, array, base, indexes, at)
        pair = [cgutils.alloca_once(e.ir, e.floats) for _ in range(2)]
        end = e.ir.append_basic_block()

        def give(vectors: Any) -> None:
            for vector, variable in zip(vectors, pair, strict=True):
                e.ir.store(vector, variable)
            e.ir.branch(end)

        for most in (PERMUTED // 2, PERMUTED):
            with e.ir.if_then(e.ir.icmp_signed("<=", size, size.type(most // 2))):
                give(_permuted_pairs(e, e.ir.gep(array, [base]), most, e.ir.bitcast(e.load(indexes, at), e.integers)))
        give(_loaded_pairs(e, array, base, indexes, at))
        e.ir.position_at_end(end)
        return tuple(map(e.ir.load, pair))

    return operation(two_vectors, array, base, size, indexes, at, lanes=LANES)(emit)


def _loaded_pairs(e: Emitter, array: Any, base: Any, indexes: Any, at: Any) -> tuple[Any, ...]:
    """One load for each lane."""
    parts = [e.load(address, ir.IntType(64)(0), 2) for address in e.lane_addresses(array, base, indexes, at, 2)]
    while len(parts) > 2:
        lanes = range(2 * parts[0].type.count)
        parts = [e.shuffle(a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return tuple(e.shuffle(parts[0], parts[1], range(side, 2 * LANES, 2)) for side in (0, 1))


def _permuted_pairs(e: Emitter, table: Any, size: int, indexes: Any) -> list[Any]:
    """A short table goes through registers, two at a time, from which one instruction picks all lanes."""
    firsts = e.ir.add(indexes, indexes)
    sides = firsts, e.ir.or_(firsts, e.constant(1))
    pair = [e.constant(0.0)] * 2
    for start in range(0, size, 2 * LANES):
        low, high = (e.load(table, ir.IntType(64)(at)) for at in (start, start + LANES))
        picked = [e.call_named("llvm.x86.avx512.vpermi2var.ps.512", e.floats, low, side, high) for side in sides]
        is_here = e.ir.icmp_unsigned(">=", firsts, e.constant(start))
        pair = [e.ir.select(is_here, new, old) for new, old in zip(picked, pair, strict=True)]
    return pair
