"""Vectors of 16 numbers for Numba kernels. LLVM maps them onto whatever registers the processor has.

`load` and `store` see a C-ordered array as consecutive rows of `LANES` entries.
"""

from __future__ import annotations

from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
EVEN_BITS = np.uint64(0x5555555555555555)  # The low bit of each 2-bit code in a word.
ONE = np.uint64(1)  # A plain 1 is signed, and Numba would make a float of a sum with it.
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


def _broadcast(builder: Any, number: Any) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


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
def multiply(_: Any, x: Any, y: Any) -> Any:
    """Return x × y for vectors of floats."""
    return x(x, y), lambda _, builder, __, args: builder.fmul(*args)


def _elementwise(builder: Any, name: str, kind: Vector, x: Any) -> Any:
    """Call LLVM's function of this name on a vector of floats."""
    name = f"llvm.{name}.v{LANES}f{kind.element.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), name), [x])


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    """Return |x| for a vector of floats."""
    return x(x), lambda _, builder, __, args: _elementwise(builder, "fabs", x, args[0])


@intrinsic
def converted(_: Any, x: Any, array: Any) -> Any:
    """Return x rounded to the array's dtype. They may not both be of integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        if isinstance(x.element, numba.types.Integer):
            return builder.sitofp(args[0], kind)
        if isinstance(array.dtype, numba.types.Integer):
            return builder.fptosi(_elementwise(builder, "rint", x, args[0]), kind)
        resize = builder.fpext if x.element.bitwidth < array.dtype.bitwidth else builder.fptrunc
        return args[0] if x.element == array.dtype else resize(args[0], kind)

    return Vector(array.dtype)(x, array), emit


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, x: Any) -> Any:
    """total + factor × x, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scaled = builder.fmul(_broadcast(builder, args[1]), args[2], flags=["contract"])
        return builder.fadd(args[0], scaled, flags=["contract"])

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
    return Vector(numba.uint64)(numba.uint64), lambda _, builder, __, args: _broadcast(builder, args[0])


def _part(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """For the arguments (array, start, count): a vector's address, whether it is whole, and a mask of its lanes."""
    array, word = signature.args[0], ir.IntType(32)
    start, count = (context.cast(builder, args[i], signature.args[i], numba.intp) for i in (1, 2))
    entry = builder.gep(_data(context, builder, array, args[0]), [start])
    address = builder.bitcast(entry, context.get_value_type(Vector(array.dtype)).as_pointer())
    lanes = ir.Constant(ir.VectorType(word, LANES), list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(count, word)))
    return address, builder.icmp_signed(">=", count, count.type(LANES)), mask


def _masked(builder: Any, verb: str, array: Any, result: Any, args: list[Any]) -> Any:
    """Call LLVM's masked load or store for an array of floats."""
    name = f"llvm.masked.{verb}.v{LANES}f{array.dtype.bitwidth}.p0"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_part(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Return up to `LANES` of the `count` floats from the flat position `start` on, padded with zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, mask = _part(context, builder, signature, args)
        zeros = context.get_constant_null(signature.return_type)
        result = cgutils.alloca_once(builder, zeros.type)
        with builder.if_else(whole) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=4), result)
            with masked:
                arguments = [address, ir.IntType(32)(4), mask, zeros]
                builder.store(_masked(builder, "load", array, zeros.type, arguments), result)
        return builder.load(result)

    return Vector(array.dtype)(array, start, count), emit


@intrinsic
def store_part(_: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    """Write `value` where `load_part` reads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, whole, mask = _part(context, builder, signature, args)
        with builder.if_else(whole) as (plain, masked):
            with plain:
                builder.store(args[3], address, align=4)
            with masked:
                _masked(builder, "store", array, ir.VoidType(), [args[3], address, ir.IntType(32)(4), mask])

    return numba.void(array, start, count, Vector(array.dtype)), emit


ZIPPED = 32  # Columns that `zip_bytes` takes.


@intrinsic
def zip_bytes(_: Any, rows: Any, column: Any, words: Any) -> Any:
    """Make each of `ZIPPED` columns of eight `rows` of bytes, from `column` on, the same entry of uint64 `words`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source = context.make_array(rows)(context, builder, args[0])
        stride, byte = builder.extract_value(source.strides, 0), ir.IntType(8)
        parts = []
        for row in range(8):
            address = builder.gep(source.data, [builder.add(builder.mul(stride, stride.type(row)), args[1])])
            parts.append(builder.load(builder.bitcast(address, ir.VectorType(byte, ZIPPED).as_pointer()), align=1))
        order = [i // 2 + i % 2 * ZIPPED for i in range(2 * ZIPPED)]
        for bits in (16, 32, 64):  # Neighbouring parts are zipped into one with entries twice as wide.
            mask, kind = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order), ir.IntType(bits)
            zipped = (builder.shuffle_vector(a, b, mask) for a, b in zip(parts[::2], parts[1::2], strict=True))
            parts = [builder.bitcast(part, ir.VectorType(kind, ZIPPED)) for part in zipped]
        target = builder.gep(_data(context, builder, words, args[2]), [args[1]])
        builder.store(parts[0], builder.bitcast(target, parts[0].type.as_pointer()), align=8)

    return numba.void(rows, numba.int64, words), emit
