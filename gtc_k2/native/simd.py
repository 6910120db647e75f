"""A fixed-width float vector for Numba kernels.

The operations are portable LLVM IR, which becomes AVX, SSE or NEON. Writing vectors out, rather than
leaving loops to the auto-vectoriser, removes remainder loops and alias checks from loops that are only a
few vectors long. Arrays are flat and contiguous, and no access is bounds-checked. Scalars are broadcast
wherever a vector is expected.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

Lanes = Any  # a vector inside a kernel; it has no Python counterpart


class VectorType(types.Type):
    """Numba's type for `LANES` floats of one precision."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Holds a `VectorType` in one LLVM vector."""

    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


class _Emitter:
    """Emits IR on vectors of one precision."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.context = context
        self.ir = builder
        self.dtype = dtype
        self.bits = dtype.bitwidth
        self.fraction_bits, self.bias = {32: (23, 127), 64: (52, 1023)}[self.bits]
        self.floats = context.get_value_type(VectorType(dtype))
        self.integers = ir.VectorType(ir.IntType(self.bits), LANES)

    def argument(self, kind: Any, value: Any) -> Any:
        """Arrays become pointers, integers 64 bits wide, and floats vectors."""
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.ir, value).data
        if isinstance(kind, types.Integer):
            return self.context.cast(self.ir, value, kind, types.int64)
        if isinstance(kind, types.Float):
            return self.broadcast(self.context.cast(self.ir, value, kind, self.dtype))
        return value

    def broadcast(self, scalar: Any) -> Any:
        first = self.ir.insert_element(ir.Constant(self.floats, None), scalar, ir.IntType(32)(0))
        return self.shuffle(first, first, [0] * LANES)

    def shuffle(self, left: Any, right: Any, lanes: Any) -> Any:
        return self.ir.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))

    def constant(self, value: float) -> Any:
        return ir.Constant(self.floats if isinstance(value, float) else self.integers, [value] * LANES)

    def address(self, array: Any, at: Any, width: int = LANES) -> Any:
        vector = ir.VectorType(self.floats.element, width)
        return self.ir.bitcast(self.ir.gep(array, [at]), vector.as_pointer())

    def load(self, array: Any, at: Any, width: int = LANES) -> Any:
        return self.ir.load(self.address(array, at, width), align=self.bits // 8)

    def store(self, array: Any, at: Any, vector: Any) -> None:
        self.ir.store(vector, self.address(array, at, vector.type.count), align=self.bits // 8)

    def lane_addresses(self, array: Any, base: Any, indexes: Any, at: Any) -> list[Any]:
        origin = self.ir.gep(array, [base])
        listed = self.ir.gep(indexes, [at])
        offsets = [self.ir.load(self.ir.gep(listed, [at.type(lane)])) for lane in range(LANES)]
        return [self.ir.gep(origin, [offset]) for offset in offsets]

    def call(self, name: str, *vectors: Any) -> Any:
        kind = ir.FunctionType(self.floats, [self.floats] * len(vectors))
        function = cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}.v{LANES}f{self.bits}")
        return self.ir.call(function, vectors)

    def first_lanes(self, count: Any) -> Any:
        ones = self.ir.sub(self.ir.shl(count.type(1), count), count.type(1))
        return self.ir.bitcast(self.ir.trunc(ones, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))

    def masked(self, access: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        name = f"llvm.masked.{access}.v{LANES}f{self.bits}.p0"
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), values)

    def maximum(self, value: Any, floor: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered(">", value, floor), value, floor)

    def minimum(self, value: Any, ceiling: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered("<", value, ceiling), value, ceiling)

    def fold(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = range(half), range(half, 2 * half)
            vector = combine(*(self.shuffle(vector, vector, lanes) for lanes in halves))
        return self.ir.extract_element(vector, ir.IntType(32)(0))


def _operation(result: Callable[[Any], Any], first: Any, *rest: Any) -> Callable[..., Any]:
    """Pair a signature with its code. The first argument, an array or a vector, sets the precision."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = _Emitter(context, builder, first.dtype)
            value = emit(emitter, *map(emitter.argument, signature.args, values))
            if isinstance(value, tuple):
                return context.make_tuple(builder, signature.return_type, value)
            return context.get_dummy_value() if value is None else value

        return result(first.dtype)(first, *rest), generate

    return define


def _pair(dtype: Any) -> Any:
    return types.UniTuple(VectorType(dtype), 2)


def _nothing(dtype: Any) -> Any:
    return types.void


def _scalar(dtype: Any) -> Any:
    return dtype


def _define_operator(python_operator: Any, instruction: str) -> None:
    @type_callable(python_operator)
    def typer(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, VectorType) else None

    @lower_builtin(python_operator, VectorType, types.Any)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = _Emitter(context, builder, signature.return_type.dtype)
        return getattr(builder, instruction)(*map(emitter.argument, signature.args, values))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """``value`` in every lane, in the precision of the array or vector ``like``."""
    return _operation(VectorType, like, value)(lambda e, like, value: value)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """`LANES` consecutive elements, starting at index ``at``."""
    return _operation(VectorType, array, at)(_Emitter.load)


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector to `LANES` consecutive elements, starting at index ``at``."""
    return _operation(_nothing, array, at, vector)(_Emitter.store)


@intrinsic
def load_some(typing: Any, array: Any, at: Any, count: Any, padding: Any) -> Any:
    """Load the first ``count`` lanes, and take the rest from ``padding``."""

    def emit(e: _Emitter, array: Any, at: Any, count: Any, padding: Any) -> Any:
        return e.masked("load", e.floats, e.address(array, at), ir.IntType(32)(1), e.first_lanes(count), padding)

    return _operation(VectorType, array, at, count, padding)(emit)


@intrinsic
def store_some(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Store the first ``count`` lanes."""

    def emit(e: _Emitter, array: Any, at: Any, count: Any, vector: Any) -> None:
        e.masked("store", ir.VoidType(), vector, e.address(array, at), ir.IntType(32)(1), e.first_lanes(count))

    return _operation(_nothing, array, at, count, vector)(emit)


@intrinsic
def store_pairs(typing: Any, array: Any, at: Any, left: Any, right: Any) -> Any:
    """Store two vectors interleaved, for `gather_pairs`."""
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    return _operation(_nothing, array, at, left, right)(
        lambda e, array, at, left, right: e.store(array, at, e.shuffle(left, right, order))
    )


@intrinsic
def gather(typing: Any, array: Any, base: Any, indexes: Any, at: Any) -> Any:
    """Lane ``i`` is ``array[base + indexes[at + i]]``."""

    def emit(e: _Emitter, *arguments: Any) -> Any:
        vector = ir.Constant(e.floats, None)
        for lane, address in enumerate(e.lane_addresses(*arguments)):
            vector = e.ir.insert_element(vector, e.ir.load(address), ir.IntType(32)(lane))
        return vector

    return _operation(VectorType, array, base, indexes, at)(emit)


@intrinsic
def gather_pairs(typing: Any, array: Any, base: Any, indexes: Any, at: Any) -> Any:
    """`gather` at ``base`` and at ``base + 1``, with half the loads."""

    def emit(e: _Emitter, *arguments: Any) -> Any:
        parts = [e.load(address, ir.IntType(64)(0), 2) for address in e.lane_addresses(*arguments)]
        while len(parts) > 2:
            lanes = range(2 * parts[0].type.count)
            parts = [e.shuffle(a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return tuple(e.shuffle(parts[0], parts[1], range(side, 2 * LANES, 2)) for side in (0, 1))

    return _operation(_pair, array, base, indexes, at)(emit)


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for an element to be brought into the cache. Any address is allowed."""

    def emit(e: _Emitter, array: Any, at: Any) -> None:
        word = ir.IntType(32)
        address = e.ir.bitcast(e.ir.gep(array, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(e.ir.module, kind, "llvm.prefetch.p0")
        e.ir.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, data

    return _operation(_nothing, array, at)(emit)


@intrinsic
def maximum(typing: Any, value: Any, floor: Any) -> Any:
    """The larger in each lane; ``floor`` where ``value`` is NaN."""
    return _operation(VectorType, value, floor)(_Emitter.maximum)


@intrinsic
def as_double(typing: Any, vector: Any) -> Any:
    """The vector in float64."""
    doubles = ir.VectorType(ir.DoubleType(), LANES)
    return _operation(lambda dtype: VectorType(types.float64), vector)(lambda e, vector: e.ir.fpext(vector, doubles))


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, fused where the processor can."""
    return _operation(VectorType, left, right, addend)(lambda e, *vectors: e.call("fmuladd", *vectors))


@intrinsic
def where_above(typing: Any, value: Any, threshold: Any, chosen: Any) -> Any:
    """``chosen`` in the lanes where ``value > threshold``, and 0 elsewhere."""
    return _operation(VectorType, value, threshold, chosen)(
        lambda e, value, threshold, chosen: e.ir.select(
            e.ir.fcmp_ordered(">", value, threshold), chosen, e.constant(0.0)
        )
    )


@intrinsic
def any_above(typing: Any, value: Any, threshold: Any) -> Any:
    """Whether any lane is above ``threshold`` or is NaN."""

    def emit(e: _Emitter, value: Any, threshold: Any) -> Any:
        mask = e.ir.bitcast(e.ir.fcmp_unordered(">", value, threshold), ir.IntType(LANES))
        return e.ir.icmp_unsigned("!=", mask, mask.type(0))

    return _operation(lambda dtype: types.boolean, value, threshold)(emit)


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _operation(_scalar, vector)(lambda e, vector: e.fold(vector, e.ir.fadd))


@intrinsic
def lane_maximum(typing: Any, vector: Any) -> Any:
    """The largest of the lanes."""
    return _operation(_scalar, vector)(lambda e, vector: e.fold(vector, e.maximum))


@intrinsic
def lowest_power(typing: Any, like: Any) -> Any:
    """Half the smallest exponent of a normal float, so a product of two such powers is still normal."""
    return _operation(VectorType, like)(lambda e, like: e.constant(-float(e.bias // 2 - 1)))


@intrinsic
def times_power_of_two(typing: Any, value: Any, power: Any) -> Any:
    """``value * 2 ** power``, for whole powers that leave the result a normal float."""

    def emit(e: _Emitter, value: Any, power: Any) -> Any:
        # Adding 1.5 * 2 ** fraction_bits puts a whole number into the low bits of the float.
        whole = e.ir.bitcast(e.ir.fadd(power, e.constant(1.5 * 2**e.fraction_bits)), e.integers)
        shifted = e.ir.shl(whole, e.constant(e.fraction_bits))
        return e.ir.bitcast(e.ir.add(e.ir.bitcast(value, e.integers), shifted), e.floats)

    return _operation(VectorType, value, power)(emit)


@intrinsic
def split_exponent(typing: Any, value: Any) -> Any:
    """A positive value as a mantissa in [1, 2) and a whole exponent. Both are finite for any input."""

    def emit(e: _Emitter, value: Any) -> Any:
        bits = e.ir.bitcast(value, e.integers)
        fraction = e.ir.and_(bits, e.constant(2**e.fraction_bits - 1))
        mantissa = e.ir.or_(fraction, e.constant(e.bias << e.fraction_bits))
        exponent = e.ir.sub(e.ir.lshr(bits, e.constant(e.fraction_bits)), e.constant(e.bias))
        narrow = exponent if e.bits == 32 else e.ir.trunc(exponent, ir.VectorType(ir.IntType(32), LANES))
        return e.ir.bitcast(mantissa, e.floats), e.ir.sitofp(narrow, e.floats)

    return _operation(_pair, value)(emit)


@intrinsic
def split_exp(typing: Any, value: Any) -> Any:
    """``exp(value)`` as a mantissa near 1 and a whole exponent, which is -inf for -inf."""

    def emit(e: _Emitter, value: Any) -> Any:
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

    return _operation(_pair, value)(emit)
