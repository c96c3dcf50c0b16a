"""Bitwise operations on the vectors of simd.py, for uint64 arrays.

Counting bits is one instruction with AVX-512 VPOPCNTDQ; elsewhere LLVM writes it out with byte shuffles.
"""

from __future__ import annotations

from typing import Any

import numba.extending
from llvmlite import ir
from numba.core import cgutils

from bigpca.blocks.simd import LANES, Vector

intrinsic: Any = numba.extending.intrinsic  # Its annotations count the typing context as an argument of each call.

_WORD = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, LANES)


def _call(builder: Any, name: str, result: Any, vector: Any) -> Any:
    kind = ir.FunctionType(result, [_WORDS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}i64"), [vector])


@intrinsic
def both(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda _, builder, __, args: builder.and_(*args)


@intrinsic
def either(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda _, builder, __, args: builder.or_(*args)


@intrinsic
def differ(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda _, builder, __, args: builder.xor(*args)


@intrinsic
def add_bits(_: Any, counts: Any, x: Any) -> Any:
    """counts + the set bits in each word of x."""
    return x(counts, x), lambda _, builder, __, args: builder.add(args[0], _call(builder, "ctpop", _WORDS, args[1]))


@intrinsic
def total(_: Any, counts: Any) -> Any:
    return numba.int64(counts), lambda _, builder, __, args: _call(builder, "vector.reduce.add", _WORD, args[0])


@intrinsic
def repeat(_: Any, word: Any) -> Any:
    """A vector with `word` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_WORDS, ir.Undefined), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))

    return Vector(numba.uint64)(numba.uint64), emit
