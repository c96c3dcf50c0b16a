"""Vectors of 16 numbers for Numba kernels. LLVM maps them onto whatever registers the processor has.

`load` and `store` see a C-ordered array as consecutive rows of `LANES` entries.
"""

from __future__ import annotations

from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
intrinsic: Any = numba.extending.intrinsic  # Typed loosely: it removes the first parameter of what it wraps.


class Vector(numba.types.Type):
    """Numba's type for a SIMD vector of `LANES` numbers of the type `element`."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"{element}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return array if isinstance(kind, numba.types.CPointer) else context.make_array(kind)(context, builder, array).data


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = _data(context, builder, array, args[0])
    rows = builder.bitcast(data, context.get_value_type(Vector(array.dtype)).as_pointer())
    return builder.gep(rows, [context.cast(builder, args[1], signature.args[1], numba.intp)], inbounds=True)


@intrinsic
def afresh(_: Any, array: Any) -> Any:
    """Return a pointer to `array` for `load` and `store`, which LLVM cannot tell is the same on each turn of a loop.

    It would otherwise work out addresses at fixed distances ahead of the loop, and run out of registers for them.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _data(context, builder, array, args[0])
        return builder.asm(ir.FunctionType(data.type, [data.type]), "", "=r,0", [data], side_effect=True)

    return numba.types.CPointer(array.dtype)(array), emit


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Return a row of `array` as a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return Vector(array.dtype)(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write the vector `value` to a row of `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return numba.void(array, row, Vector(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Ask for a row ahead of its use."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        address = builder.bitcast(_address(context, builder, signature, args), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # To read, into every cache, as data.

    return numba.void(array, numba.int64), emit


@intrinsic
def zero(_: Any, array: Any) -> Any:
    """A vector of zeros of the array's dtype."""
    return Vector(array.dtype)(array), lambda context, _, signature, __: context.get_constant_null(
        signature.return_type
    )


@intrinsic
def add(_: Any, x: Any, y: Any) -> Any:
    """Return x + y."""
    whole = isinstance(x.element, numba.types.Integer)
    return x(x, y), lambda _, builder, __, args: builder.add(*args) if whole else builder.fadd(*args)


@intrinsic
def as_floats(_: Any, x: Any, array: Any) -> Any:
    """A vector of integers converted to the array's dtype."""
    return Vector(array.dtype)(x, array), lambda context, builder, signature, args: builder.sitofp(
        args[0], context.get_value_type(signature.return_type)
    )


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, x: Any) -> Any:
    """total + factor × x, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(args[0].type, ir.Undefined), args[1], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
        return builder.fadd(args[0], builder.fmul(broadcast, args[2], flags=["contract"]), flags=["contract"])

    return total(total, total.element, x), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """Set bits in a uint64."""
    return numba.int64(numba.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def keep_apart(_: Any) -> Any:
    """Forbid LLVM to inline the function that calls this. Inside other loops, its addresses spill out of registers."""
    return numba.void(), lambda _, builder, __, ___: builder.function.attributes.add("noinline")


_WORD = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, LANES)


def _call(builder: Any, name: str, result: Any, vector: Any) -> Any:
    kind = ir.FunctionType(result, [_WORDS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}i64"), [vector])


@intrinsic
def both(_: Any, x: Any, y: Any) -> Any:
    """Return x & y."""
    return x(x, y), lambda _, builder, __, args: builder.and_(*args)


@intrinsic
def either(_: Any, x: Any, y: Any) -> Any:
    """Return x | y."""
    return x(x, y), lambda _, builder, __, args: builder.or_(*args)


@intrinsic
def differ(_: Any, x: Any, y: Any) -> Any:
    """Return x ^ y."""
    return x(x, y), lambda _, builder, __, args: builder.xor(*args)


@intrinsic
def add_bits(_: Any, counts: Any, x: Any) -> Any:
    """counts + the set bits in each word of x."""
    return x(counts, x), lambda _, builder, __, args: builder.add(args[0], _call(builder, "ctpop", _WORDS, args[1]))


@intrinsic
def total(_: Any, counts: Any) -> Any:
    """Return the sum of a vector of counts."""
    return numba.int64(counts), lambda _, builder, __, args: _call(builder, "vector.reduce.add", _WORD, args[0])


@intrinsic
def repeat(_: Any, word: Any) -> Any:
    """A vector with `word` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_WORDS, ir.Undefined), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))

    return Vector(numba.uint64)(numba.uint64), emit
