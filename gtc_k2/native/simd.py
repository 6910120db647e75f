"""A fixed-width float vector for Numba kernels.

The operations are portable LLVM IR, which becomes AVX, SSE or NEON. Writing vectors out, rather than
leaving loops to the auto-vectoriser, removes remainder loops and alias checks from loops that are only a
few vectors long. Arrays are flat and contiguous, and no access is bounds-checked. Scalars are broadcast
wherever a vector is expected.

Arithmetic takes any width. The loads here are `LANES` wide, and those of full_width.py as wide as the processor allows.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gtc_k2.native.vector_type import Emitter, VectorType, nothing, one_vector, operation, two_vectors

LANES = 8

Lanes = Any  # a vector inside a kernel; it has no Python counterpart


def operations_of_width(lanes: int) -> tuple[Any, Any, Any, Any]:
    """The operations whose arguments do not tell their width: ``filled``, ``load``, ``store`` and ``gather``."""

    @intrinsic
    def filled(typing: Any, like: Any, value: Any) -> Any:
        """``value`` in every lane, in the precision of the array or vector ``like``."""
        return operation(one_vector, like, value, lanes=lanes)(lambda e, like, value: value)

    @intrinsic
    def load(typing: Any, array: Any, at: Any) -> Any:
        """``lanes`` consecutive elements, starting at index ``at``."""
        return operation(one_vector, array, at, lanes=lanes)(Emitter.load)

    @intrinsic
    def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
        """Write a vector to ``lanes`` consecutive elements, starting at index ``at``."""
        return operation(nothing, array, at, vector, lanes=lanes)(Emitter.store)

    @intrinsic
    def gather(typing: Any, array: Any, base: Any, indexes: Any, at: Any) -> Any:
        """Lane ``i`` is ``array[base + indexes[at + i]]``."""

        def emit(e: Emitter, *arguments: Any) -> Any:
            vector = ir.Constant(e.floats, None)
            for lane, address in enumerate(e.lane_addresses(*arguments)):
                vector = e.ir.insert_element(vector, e.ir.load(address), ir.IntType(32)(lane))
            return vector

        return operation(one_vector, array, base, indexes, at, lanes=lanes)(emit)

    return filled, load, store, gather


filled, load, store, gather = operations_of_width(LANES)


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for an element to be brought into the cache. Any address is allowed."""

    def emit(e: Emitter, array: Any, at: Any) -> None:
        word = ir.IntType(32)
        address = e.ir.bitcast(e.ir.gep(array, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(e.ir.module, kind, "llvm.prefetch.p0")
        e.ir.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, data

    return operation(nothing, array, at, lanes=1)(emit)


@intrinsic
def maximum(typing: Any, value: Any, floor: Any) -> Any:
    """The larger in each lane; ``floor`` where ``value`` is NaN."""
    return operation(one_vector, value, floor)(Emitter.maximum)


@intrinsic
def as_double(typing: Any, vector: Any) -> Any:
    """The vector in float64."""
    doubles = ir.VectorType(ir.DoubleType(), vector.lanes)
    return operation(lambda kind: VectorType(types.float64, kind.lanes), vector)(
        lambda e, vector: e.ir.fpext(vector, doubles)
    )


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, fused where the processor can."""
    return operation(one_vector, left, right, addend)(lambda e, *vectors: e.call("fmuladd", *vectors))


@intrinsic
def where_above(typing: Any, value: Any, threshold: Any, chosen: Any) -> Any:
    """``chosen`` in the lanes where ``value > threshold``, and 0 elsewhere."""
    return operation(one_vector, value, threshold, chosen)(
        lambda e, value, threshold, chosen: e.ir.select(
            e.ir.fcmp_ordered(">", value, threshold), chosen, e.constant(0.0)
        )
    )


@intrinsic
def any_above(typing: Any, value: Any, threshold: Any) -> Any:
    """Whether any lane is above ``threshold`` or is NaN."""

    def emit(e: Emitter, value: Any, threshold: Any) -> Any:
        mask = e.above(value, threshold)
        return e.ir.icmp_unsigned("!=", mask, mask.type(0))

    return operation(lambda kind: types.boolean, value, threshold)(emit)


@intrinsic
def lanes_above(typing: Any, value: Any, threshold: Any) -> Any:
    """A bit for each lane that is above ``threshold`` or is NaN, with lane 0 in the lowest."""
    return operation(lambda kind: types.int64, value, threshold)(
        lambda e, value, threshold: e.ir.zext(e.above(value, threshold), ir.IntType(64))
    )


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return operation(lambda kind: kind.dtype, vector)(lambda e, vector: e.fold(vector, e.ir.fadd))


@intrinsic
def lane_maximum(typing: Any, vector: Any) -> Any:
    """The largest of the lanes."""
    return operation(lambda kind: kind.dtype, vector)(lambda e, vector: e.fold(vector, e.maximum))


@intrinsic
def lowest_power(typing: Any, like: Any) -> Any:
    """Half the smallest exponent of a normal float, so a product of two such powers is still normal."""
    return operation(one_vector, like)(lambda e, like: e.constant(-float(e.bias // 2 - 1)))


@intrinsic
def times_power_of_two(typing: Any, value: Any, power: Any) -> Any:
    """``value * 2 ** power``, for whole powers that leave the result a normal float."""

    def emit(e: Emitter, value: Any, power: Any) -> Any:
        if (e.lanes, e.bits) == (16, 32):  # vectors are this wide only with AVX-512, which has an instruction for it
            arguments = [value, power, value, ir.IntType(16)(-1), ir.IntType(32)(4)]  # all lanes, the usual rounding
            return e.call_named("llvm.x86.avx512.mask.scalef.ps.512", e.floats, *arguments)
        # Adding 1.5 * 2 ** fraction_bits puts a whole number into the low bits of the float.
        whole = e.ir.bitcast(e.ir.fadd(power, e.constant(1.5 * 2**e.fraction_bits)), e.integers)
        shifted = e.ir.shl(whole, e.constant(e.fraction_bits))
        return e.ir.bitcast(e.ir.add(e.ir.bitcast(value, e.integers), shifted), e.floats)

    return operation(one_vector, value, power)(emit)


@intrinsic
def split_exponent(typing: Any, value: Any) -> Any:
    """A positive value as a mantissa in [1, 2) and a whole exponent. Both are finite for any input."""

    def emit(e: Emitter, value: Any) -> Any:
        bits = e.ir.bitcast(value, e.integers)
        fraction = e.ir.and_(bits, e.constant(2**e.fraction_bits - 1))
        mantissa = e.ir.or_(fraction, e.constant(e.bias << e.fraction_bits))
        exponent = e.ir.sub(e.ir.lshr(bits, e.constant(e.fraction_bits)), e.constant(e.bias))
        narrow = exponent if e.bits == 32 else e.ir.trunc(exponent, ir.VectorType(ir.IntType(32), e.lanes))
        return e.ir.bitcast(mantissa, e.floats), e.ir.sitofp(narrow, e.floats)

    return operation(two_vectors, value)(emit)


@intrinsic
def split_exp(typing: Any, value: Any) -> Any:
    """``exp(value)`` as a mantissa near 1 and a whole exponent, which is -inf for -inf."""

    def emit(e: Emitter, value: Any) -> Any:
        exponent = e.call("rint", e.ir.fmul(value, e.constant(1 / math.log(2))))
        # ln 2 in two parts, the first short enough that its product with the exponent is exact.
        rest = e.call("fmuladd", exponent, e.constant(-355 / 512), value)
        rest = e.call("fmuladd", exponent, e.constant(2.1219444005469058e-4), rest)
        rest = e.minimum(e.maximum(rest, e.constant(-1.0)), e.constant(1.0))
        degree = {32: 7, 64: 13}[e.bits]  # Taylor's series is then exact to rounding for |rest| < ln 2 / 2
        mantissa = e.constant(1 / math.factorial(degree))
        for order in reversed(range(degree)):
            mantissa = e.call("fmuladd", mantissa, rest, e.constant(1 / math.factorial(order)))
        return mantissa, exponent

    return operation(two_vectors, value)(emit)
