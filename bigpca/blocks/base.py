"""What every kind of block can do.

A block is always seen as samples × features, however it is stored. Thin matrices, and the sums that products are
added to, are C-ordered float64; the products themselves are made in the block's working precision.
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
    """Values as they were read. `moments` and `standardised` may work in place, so they come last, in that order."""

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def take(self, rows: Index, columns: Index) -> Self:
        """Part of the block. Slices may share its memory; index arrays copy."""

    @abstractmethod
    def copy(self) -> Self:
        """The same values in memory of their own, which no operation changes and no later read reuses."""

    @classmethod
    @abstractmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        """`blocks` end to end along `axis`."""

    @abstractmethod
    def transposed(self) -> Block:
        """The block with samples and features exchanged."""

    @abstractmethod
    def to_array(self) -> Any:
        """The values as a NumPy or SciPy array, NaN where missing. It may share the block's memory."""

    @abstractmethod
    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        """Each feature's moments over its present values. Raises `BadValue` for infinity or a forbidden gap."""

    @abstractmethod
    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        """The block imputed, centred and scaled, ready to be multiplied in `dtype`."""

    def scatter(self, dtype: np.dtype, out: np.ndarray) -> Moments:
        """The moments of a block without gaps. Its Gram matrix about their `origin` is added to `out`."""
        moments, nothing = self.moments(dtype, False), np.zeros(self.shape[1])
        self.standardised(Scaling(moments.origin, nothing, nothing), dtype).gram(FEATURES, out)
        return moments

    def columns(self, index: np.ndarray) -> np.ndarray:
        """A dense copy of a few features."""
        return self.take(EVERY, index).to_array()


class Standardised(ABC):
    """Z, a block imputed, centred and scaled, whether or not that is ever written out."""

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += Z @ thin."""

    @abstractmethod
    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += Zᵀ @ thin."""

    @abstractmethod
    def dense(self) -> np.ndarray:
        """Z written out, in the working precision. Not to be changed."""

    def projected(self, vectors: np.ndarray) -> np.ndarray:
        """Z @ thin as a new array, in the working precision or better."""
        self.matmul(vectors, out := np.zeros((self.shape[0], vectors.shape[1])))
        return out

    def multiply(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        """The one of the two products whose rows are the samples, or the features."""
        (self.matmul if side == SAMPLES else self.rmatmul)(vectors, out)

    def gram_times(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += ZᵀZ @ thin on the side of the features, or ZZᵀ @ thin on that of the samples."""
        between = self.space.array("between", (self.shape[1 - side], vectors.shape[1]), FLOAT64)
        between[:] = 0
        self.multiply(1 - side, vectors, between)
        self.multiply(side, between, out)

    @classmethod
    def sum_gram_times(cls, blocks: Iterable[Self], side: int, vectors: np.ndarray) -> np.ndarray:
        """`gram_times` summed over many blocks."""
        total = np.zeros(vectors.shape)
        for z in blocks:
            z.gram_times(side, vectors, total)
        return total

    def gram(self, side: int, out: np.ndarray) -> None:
        """out += ZᵀZ on the side of the features, or ZZᵀ on that of the samples."""
        z = self.dense() if side == FEATURES else self.dense().T
        out += gram_product(z, self.space)

    def row_squares(self) -> np.ndarray:
        """Each sample's squared length."""
        z = self.dense()
        return np.einsum("ij,ij->i", z, z, dtype=FLOAT64)


_ALIGNMENT = 64


class Workspace:
    """Named buffers. An array from `array` is valid until the same name is asked for again.

    Work that goes on for long within one block calls `pulse` now and then. It raises if the pass has been stopped.
    """

    pulse: Callable[[], None] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._children: dict[str, Workspace] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"] = "C") -> np.ndarray:
        """An uninitialised array that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            raw = np.empty(size + _ALIGNMENT, np.uint8)
            self._buffers[name] = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        return self._buffers[name][:size].view(dtype).reshape(shape, order=order)

    def __reduce__(self) -> tuple[type[Workspace], tuple[()]]:
        """A block that is sent elsewhere leaves its buffers behind."""
        return Workspace, ()

    def child(self, name: str) -> Workspace:
        """A separate set of buffers, for a source that another one wraps."""
        if name not in self._children:
            self._children[name] = Workspace()
        return self._children[name]


RUN = 256  # Terms that BLAS adds.
_RUNS = 32  # Runs that are added in the working precision before the sum moves to float64.
LONGEST_SUM = 320  # Additions in the working precision behind an entry of any product: a run, and the sums of runs.
WIDEST_GRAM = 64  # Columns of a Gram matrix that is made in runs.
SYRK_PANEL = 512  # The most terms that syrk adds in a wider one: 320 to 512 with the x86 kernels of OpenBLAS.


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, space: Workspace) -> np.ndarray:
    """Set `out` to a @ b, and return it. All three have one dtype."""
    terms = len(b)
    if terms <= RUN + _RUNS:  # No more additions than in runs.
        return np.matmul(a, b, out=out)
    if terms > RUN * _RUNS:
        total = np.zeros(out.shape)
        for start in range(0, terms, RUN * _RUNS):
            total += product(a[:, start : start + RUN * _RUNS], b[start : start + RUN * _RUNS], out, space)
        np.copyto(out, total, casting="same_kind")
        return out
    count = -(-terms // RUN)
    length = -(-terms // count)  # Even runs: a short last one would cost as many additions as a long one.
    whole = (count - 1) * length
    np.matmul(a[:, whole:], b[whole:], out=out)
    left = a[:, :whole].reshape(len(a), count - 1, length).swapaxes(0, 1)
    right = b[:whole].reshape(count - 1, length, b.shape[1])
    batch = max(1, a.size // max(1, 8 * out.size))  # Runs a call. Their results take an eighth of the memory of `a`.
    for start in range(0, count - 1, batch):
        runs = slice(start, start + batch)
        parts = np.matmul(left[runs], right[runs], out=space.array("runs", (len(left[runs]), *out.shape), out.dtype))
        out += parts[0] if len(parts) == 1 else parts.sum(axis=0)
    return out


def gram_product(z: np.ndarray, space: Workspace) -> np.ndarray:
    """zᵀz, in the dtype of `z`. It is valid until the next call with this `space`.

    A wide one is left whole to BLAS's syrk, which sums it in panels of rows to stay in cache. In runs it would
    take up to twice as long, since NumPy mirrors the triangle of each.
    """
    out = space.array("gram", (z.shape[1], z.shape[1]), z.dtype)
    return product(z.T, z, out, space) if z.shape[1] <= WIDEST_GRAM else np.matmul(z.T, z, out=out)
