"""Numba's type for a vector of floats, its arithmetic operators, and the emitter of its other operations."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable


class VectorType(types.Type):
    """Numba's type for a fixed number of floats of one precision."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Holds a `VectorType` in one LLVM vector."""

    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


class Emitter:
    """Emits IR on vectors of one type."""

    def __init__(self, context: Any, builder: Any, vector: VectorType) -> None:
        self.context = context
        self.ir = builder
        self.dtype = vector.dtype
        self.lanes = vector.lanes
        self.bits = vector.dtype.bitwidth
        self.fraction_bits, self.bias = {32: (23, 127), 64: (52, 1023)}[self.bits]
        self.floats = context.get_value_type(vector)
        self.integers = ir.VectorType(ir.IntType(self.bits), self.lanes)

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
        return self.shuffle(first, first, [0] * self.lanes)

    def shuffle(self, left: Any, right: Any, lanes: Any) -> Any:
        return self.ir.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))

    def constant(self, value: float) -> Any:
        return ir.Constant(self.floats if isinstance(value, float) else self.integers, [value] * self.lanes)

    def address(self, array: Any, at: Any, width: int = 0) -> Any:
        vector = ir.VectorType(self.floats.element, width or self.lanes)
        return self.ir.bitcast(self.ir.gep(array, [at]), vector.as_pointer())

    def load(self, array: Any, at: Any, width: int = 0) -> Any:
        return self.ir.load(self.address(array, at, width), align=self.bits // 8)

    def store(self, array: Any, at: Any, vector: Any) -> None:
        self.ir.store(vector, self.address(array, at, vector.type.count), align=self.bits // 8)

    def lane_addresses(self, array: Any, base: Any, indexes: Any, at: Any, stride: int = 1) -> list[Any]:
        origin = self.ir.gep(array, [base])
        listed = self.ir.gep(indexes, [at])
        offsets = [self.ir.load(self.ir.gep(listed, [at.type(lane)])) for lane in range(self.lanes)]
        return [
            self.ir.gep(origin, [self.ir.mul(self.ir.sext(offset, at.type), at.type(stride))]) for offset in offsets
        ]

    def call_named(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), values)

    def call(self, name: str, *vectors: Any) -> Any:
        return self.call_named(f"llvm.{name}.v{self.lanes}f{self.bits}", self.floats, *vectors)

    def above(self, value: Any, threshold: Any) -> Any:
        return self.ir.bitcast(self.ir.fcmp_unordered(">", value, threshold), ir.IntType(self.lanes))

    def first_lanes(self, count: Any) -> Any:
        ones = self.ir.sub(self.ir.shl(count.type(1), count), count.type(1))
        return self.ir.bitcast(self.ir.trunc(ones, ir.IntType(self.lanes)), ir.VectorType(ir.IntType(1), self.lanes))

    def masked(self, access: str, result: Any, *values: Any) -> Any:
        return self.call_named(f"llvm.masked.{access}.v{self.lanes}f{self.bits}.p0", result, *values)

    def maximum(self, value: Any, floor: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered(">", value, floor), value, floor)

    def minimum(self, value: Any, ceiling: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered("<", value, ceiling), value, ceiling)

    def fold(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = range(half), range(half, 2 * half)
            vector = combine(*(self.shuffle(vector, vector, lanes) for lanes in halves))
        return self.ir.extract_element(vector, ir.IntType(32)(0))


def operation(result: Callable[[VectorType], Any], first: Any, *rest: Any, lanes: int = 0) -> Callable[..., Any]:
    """Pair a signature with its code. The first argument sets the precision, and the width unless that is given."""
    kind = VectorType(first.dtype, lanes or first.lanes)

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = Emitter(context, builder, kind)
            value = emit(emitter, *map(emitter.argument, signature.args, values))
            if isinstance(value, tuple):
                return context.make_tuple(builder, signature.return_type, value)
            return context.get_dummy_value() if value is None else value

        return result(kind)(first, *rest), generate

    return define


def one_vector(kind: VectorType) -> Any:
    """The result of an `operation` that returns a vector."""
    return kind


def two_vectors(kind: VectorType) -> Any:
    """The result of an `operation` that returns two."""
    return types.UniTuple(kind, 2)


def nothing(kind: VectorType) -> Any:
    """The result of an `operation` that only writes."""
    return types.void


def _define_operator(python_operator: Any, instruction: str) -> None:
    @type_callable(python_operator)
    def typer(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, VectorType) else None

    @lower_builtin(python_operator, VectorType, types.Any)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, signature.return_type)
        return getattr(builder, instruction)(*map(emitter.argument, signature.args, values))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
