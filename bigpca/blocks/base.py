"""Blocks: the pieces of the matrix that are in memory, and the operations that every kind of block has.

A `Block` holds values as they were read, always seen as samples × features. `Block.standardised` gives Z, the same
piece imputed, centred and scaled, which solvers multiply by a few vectors at a time. Those vectors, and the sums
that products are added to, are C-ordered float64. The products themselves are made in the fit's working precision.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from bigpca.blocks.statistics import Moments, Scaling

SAMPLES, FEATURES = 0, 1
EVERY = slice(None)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

Index = slice | np.ndarray


def ceil_div(a: int, b: int) -> int:
    """The quotient a / b, rounded up."""
    return -(-a // b)


class Block(ABC):
    """A rectangle of the matrix with its values as they were read.

    `moments` and `standardised` may overwrite the values, so call them last, in that order.
    """

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def take(self, rows: Index, columns: Index) -> Self:
        """Return some rows and columns as a block. Slices may share this block's memory; index arrays copy."""

    @abstractmethod
    def copy(self) -> Self:
        """Return a copy in memory of its own, which no operation changes and no later read reuses."""

    def for_cache(self) -> Block:
        """Return a `copy`, of about the same size, in the form that later passes are quickest to use."""
        return self.copy()

    def compact(self) -> Block:
        """Return the smallest exact form, for a cache. It may share this block's memory, and leaves it unchanged.

        The cache uses only `take`, `copy`, `join` and `expanded` of the result.
        """
        return self

    def expanded(self) -> Block:
        """Return the block that this is the `compact` form of. It may live in `space`."""
        return self

    @classmethod
    @abstractmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        """Return `blocks` concatenated along `axis`."""

    @abstractmethod
    def transposed(self) -> Block:
        """Return the block with samples and features exchanged."""

    @abstractmethod
    def to_array(self) -> Any:
        """Return the values as a NumPy or SciPy array, with NaN where missing. It may share the block's memory."""

    @abstractmethod
    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        """Return each feature's moments, leaving out missing values.

        Raises `BadValue` for infinity, and for a missing value unless `missing_ok`.
        """

    @abstractmethod
    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        """Return the block imputed, centred and scaled by `scaling`, ready to be multiplied in `dtype`."""

    def scatter(self, dtype: np.dtype, out: np.ndarray) -> Moments:
        """Return the moments of a complete block, and add its Gram matrix about their `origin` to `out`."""
        moments, zeros = self.moments(dtype, False), np.zeros(self.shape[1])
        self.standardised(Scaling(moments.origin, zeros, zeros), dtype).gram(FEATURES, out)
        return moments

    def columns(self, index: np.ndarray) -> np.ndarray:
        """Return a dense copy of the features `index`."""
        return self.take(EVERY, index).to_array()


class Standardised(ABC):
    """Z: a block imputed, centred and scaled. Sparse and packed blocks multiply by it without forming it."""

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += Z @ vectors."""

    @abstractmethod
    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += Zᵀ @ vectors."""

    @abstractmethod
    def dense(self) -> np.ndarray:
        """Return Z as a dense array in the working precision. The caller must not change it."""

    def projected(self, vectors: np.ndarray) -> np.ndarray:
        """Return Z @ vectors as a new array, in the working precision or better."""
        out = np.zeros((self.shape[0], vectors.shape[1]))
        self.matmul(vectors, out)
        return out

    def multiply(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        """Call `matmul` if `side` is SAMPLES, or `rmatmul` if it is FEATURES: `out` has a row for each of those."""
        if side == SAMPLES:
            self.matmul(vectors, out)
        else:
            self.rmatmul(vectors, out)

    def gram_times(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += ZᵀZ @ vectors on the side of the features, or ZZᵀ @ vectors on that of the samples."""
        inner = self.space.array("inner", (self.shape[1 - side], vectors.shape[1]), FLOAT64)
        inner[:] = 0
        self.multiply(1 - side, vectors, inner)
        self.multiply(side, inner, out)

    @classmethod
    def sum_gram_times(cls, blocks: Iterable[Self], side: int, vectors: np.ndarray) -> np.ndarray:
        """Return `gram_times` summed over `blocks`, in float64."""
        total = np.zeros(vectors.shape)
        for z in blocks:
            z.gram_times(side, vectors, total)
        return total

    def gram(self, side: int, out: np.ndarray) -> None:
        """out += ZᵀZ on the side of the features, or ZZᵀ on that of the samples."""
        z = self.dense() if side == FEATURES else self.dense().T
        out += gram_product(z, self.space)

    def row_squares(self) -> np.ndarray:
        """Return the squared length of each row of Z."""
        z = self.dense()
        return np.einsum("ij,ij->i", z, z, dtype=FLOAT64)


_ALIGNMENT = 64  # Bytes in a cache line.


class Workspace:
    """Named buffers that one thread reuses from block to block, since large allocations cost more than the arithmetic.

    Work that goes on for long within one block calls `pulse` now and then, which raises if the pass has been
    stopped.
    """

    pulse: Callable[[], None] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._children: dict[str, Workspace] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"] = "C") -> np.ndarray:
        """Return an uninitialised array that starts on a cache line. It is valid until `name` is asked for again."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            raw = np.empty(size + _ALIGNMENT, np.uint8)
            self._buffers[name] = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        return self._buffers[name][:size].view(dtype).reshape(shape, order=order)

    def __reduce__(self) -> tuple[type[Workspace], tuple[()]]:
        """Pickle as an empty workspace, so that a block that is sent elsewhere leaves the buffers behind."""
        return Workspace, ()

    def child(self, name: str) -> Workspace:
        """Return the separate workspace of this name, for a source that another one wraps."""
        if name not in self._children:
            self._children[name] = Workspace()
        return self._children[name]


RUN = 256  # The most terms that BLAS is given to add in one sum.
_RUNS = 32  # Runs that are added in the working precision before the sum moves to float64.
LONGEST_SUM = 320  # Additions in the working precision behind an entry of any product: a run, and the sums of runs.
WIDEST_GRAM = 64  # Columns of a Gram matrix that is made in runs.
SYRK_PANEL = 512  # The most terms that syrk adds in a wider one: 320 to 512 with the x86 kernels of OpenBLAS.


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, space: Workspace) -> np.ndarray:
    """Set `out` to a @ b and return it, with rounding that does not grow with the length of the sums.

    A BLAS may add all the terms of an entry in one sequence, as OpenBLAS's AVX-512 kernels do for small products.
    Equal terms then round the same way, and the error grows in proportion to their number. So BLAS is given runs of
    at most `RUN` terms. All three arrays have one dtype.
    """
    terms = len(b)
    if terms <= RUN + _RUNS:  # No more additions than in runs.
        return np.matmul(a, b, out=out)
    batch = max(1, a.size // max(1, 8 * out.size))  # Runs a call. Their results take an eighth of the memory of `a`.
    if terms <= RUN * _RUNS:
        return _sum_of_runs(a, b, out, batch, space)
    total = np.zeros(out.shape)
    for start in range(0, terms, RUN * _RUNS):
        total += _sum_of_runs(a[:, start : start + RUN * _RUNS], b[start : start + RUN * _RUNS], out, batch, space)
    np.copyto(out, total, casting="same_kind")
    return out


def _sum_of_runs(a: np.ndarray, b: np.ndarray, out: np.ndarray, batch: int, space: Workspace) -> np.ndarray:
    """Set `out` to a @ b, which has at most `_RUNS` runs of terms, multiplying `batch` runs in one call."""
    count = ceil_div(len(b), RUN)
    # Nearly even runs, since a short one costs as many additions as a long one. Each starts on a cache line.
    length = 16 * ceil_div(len(b), 16 * count)
    count = (len(b) - 1) // length
    whole = count * length
    np.matmul(a[:, whole:], b[whole:], out=out)
    left = a[:, :whole].reshape(len(a), count, length).swapaxes(0, 1)
    right = b[:whole].reshape(count, length, b.shape[1])
    for start in range(0, count, batch):
        runs = slice(start, start + batch)
        parts = np.matmul(left[runs], right[runs], out=space.array("runs", (len(left[runs]), *out.shape), out.dtype))
        if len(parts) == 1:
            out += parts[0]
        else:  # BLAS adds them twice as fast as NumPy.
            out += (np.ones(len(parts), out.dtype) @ parts.reshape(len(parts), out.size)).reshape(out.shape)
    return out


def gram_product(z: np.ndarray, space: Workspace) -> np.ndarray:
    """Return zᵀz in the dtype of `z`. The result is valid until the next call with this `space`.

    A wide product is left whole to BLAS's syrk, which sums it in panels of rows to stay in cache. In runs it would
    take up to twice as long, since NumPy mirrors the triangle of each.
    """
    out = space.array("gram", (z.shape[1], z.shape[1]), z.dtype)
    return product(z.T, z, out, space) if z.shape[1] <= WIDEST_GRAM else np.matmul(z.T, z, out=out)
