"""Sparse blocks, compressed along either axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bigpca.blocks import sparse_kernels as kernels
from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, FLOAT64, SAMPLES, Block, Index, Standardised
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.moments import Moments
from bigpca.blocks.scaling import Scaling
from bigpca.blocks.workspace import Workspace
from bigpca.errors import BadValue, InputError, OutOfRange

_CROWDED = 0.05  # The density from which BLAS on a written-out block gives a Gram matrix sooner.


def value_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which a block holds entries that are stored as `dtype`."""
    if dtype.kind == "f":
        return FLOAT32 if dtype.itemsize <= 4 else FLOAT64
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64 if dtype.kind == "i" else np.float64)


class SparseBlock(Block):
    """Lines along `axis`: CSR for SAMPLES and CSC for FEATURES. Its arrays are never written to unless it is `owned`.

    `indices` are uint32, in range, in any order, and occur once a line. `starts` are uint64, and begin at 0.
    """

    def __init__(
        self,
        lines: tuple[np.ndarray, np.ndarray, np.ndarray],
        shape: tuple[int, int],
        axis: int,
        space: Workspace,
        owned: bool = False,
    ) -> None:
        self.data, self.indices, self.starts = lines
        self.shape, self.axis, self.space, self.owned = shape, axis, space, owned

    @classmethod
    def checked(
        cls,
        lines: tuple[np.ndarray, np.ndarray, np.ndarray],
        shape: tuple[int, int],
        axis: int,
        space: Workspace,
        owned: bool = False,
        what: object = "The sparse matrix",
    ) -> Self:
        """A block from arrays of any type, with `starts` known to rise from 0 to the end. Duplicates are summed."""
        data, indices, starts = lines
        breadth, starts = shape[1 - axis], starts.astype(np.uint64)
        data = converted(data, value_dtype(data.dtype), space, "values")
        if indices.dtype.itemsize < 4 or not indices.dtype.isnative:
            indices = indices.astype(np.int64)
        indices = np.ascontiguousarray(indices).view(f"u{indices.dtype.itemsize}")  # Negative ones become huge.
        largest, rising = kernels.inspect(indices, starts)
        if largest >= breadth:
            raise InputError(f"{what} is damaged: it has an index outside 0 to {breadth - 1:,}. Write it again.")
        indices = converted(indices, np.dtype(np.uint32), space, "narrowed")
        block = cls((data, indices, starts), shape, axis, space, owned)
        if rising or not kernels.has_duplicates(indices, starts, breadth):
            return block
        matrix = block.to_array().copy()
        matrix.sum_duplicates()
        return block._of(matrix)

    @property
    def lines(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.data, self.indices, self.starts

    @property
    def crowded(self) -> bool:
        return len(self.data) > _CROWDED * self.shape[0] * self.shape[1]

    def with_data(self, data: np.ndarray) -> Self:
        """Other values in the same places. `data` becomes the block's own."""
        return type(self)((data, self.indices, self.starts), self.shape, self.axis, self.space, owned=True)

    def per_entry(self, axis: int, values: np.ndarray) -> np.ndarray:
        """For each stored entry, the one of `values` that belongs to its sample or its feature."""
        return np.repeat(values, np.diff(self.starts).view(np.int64)) if axis == self.axis else values[self.indices]

    def take(self, rows: Index, columns: Index) -> Self:
        along, across = (rows, columns) if self.axis == SAMPLES else (columns, rows)
        return self._take_lines(along)._take_indices(across)

    def copy(self) -> Self:
        return type(self)((self.data.copy(), self.indices.copy(), self.starts), self.shape, self.axis, self.space)

    @classmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        import scipy.sparse

        stack = scipy.sparse.vstack if axis == SAMPLES else scipy.sparse.hstack
        return blocks[0]._of(stack([block.to_array() for block in blocks], format=("csr", "csc")[blocks[0].axis]))

    def transposed(self) -> SparseBlock:
        return SparseBlock(self.lines, self.shape[::-1], 1 - self.axis, self.space, self.owned)

    def to_array(self) -> Any:
        import scipy.sparse

        kind = scipy.sparse.csr_array if self.axis == SAMPLES else scipy.sparse.csc_array
        starts = self.starts.astype(np.int32 if len(self.data) < 2**31 else np.int64)
        return kind((self.data, self.indices.view(np.int32), starts), shape=self.shape)

    def columns(self, index: np.ndarray) -> np.ndarray:
        wanted, order = np.unique(index, return_inverse=True)
        return self.written_out(wanted, Workspace()).values[:, order]

    def written_out(self, features: np.ndarray, space: Workspace) -> DenseBlock:
        """Some distinct features as a dense block that lives in `space`."""
        if self.axis == FEATURES:
            block, slots, used = self._take_lines(features), np.arange(self.shape[0], dtype=np.uint32), self.shape[0]
        else:  # The other features all go to a spare column, which costs less than a test for each entry.
            block, slots, used = self, np.full(self.shape[1], len(features), _slot_dtype(features)), len(features)
            slots[features] = np.arange(used)
        out = space.array("written", (block.shape[self.axis], used + (used < len(slots))), self.data.dtype)
        out[:] = 0
        kernels.write_out(*block.lines, slots, out)
        return DenseBlock(out[:, :used] if self.axis == SAMPLES else out.T, space, owned=True)

    def sums(self, axis: int) -> np.ndarray:
        """For each sample or feature, as four rows: entries other than 0, NaNs, the sum and the sum of squares."""
        out = np.zeros((self.shape[axis], 4))
        kernels.power_sums(*self.lines, axis == self.axis, out)
        return out.T.copy()

    def totals(self, axis: int) -> np.ndarray:
        """The sum of the present values of each sample or feature."""
        if axis == self.axis:
            kernels.line_totals(self.data, self.starts, out := np.empty(self.shape[axis]))
            if not np.isnan(out).any():
                return out
        return self.sums(axis)[2]

    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        rows, limits = self.shape[0], np.finfo(dtype)
        stored, gaps, sums, squares = self.sums(FEATURES)
        if not np.isfinite(squares).all() or (gaps.any() and not missing_ok):
            self._gaps(np.full(self.shape[1], missing_ok))
        count, light = rows - gaps, 2 * stored <= rows
        faint = (stored > gaps) & (squares < count * limits.tiny / limits.eps)
        if np.any(light & (faint | ~(squares < limits.max))):
            raise OutOfRange
        mean = sums / np.maximum(count, 1)
        origin = mean.astype(dtype).astype(FLOAT64) * self.crowded  # `Scatter` multiplies about this point.
        moments = Moments(rows, count, origin, mean - origin, squares - sums * mean)
        if len(heavy := np.flatnonzero(~light)):  # Only in a feature that is over half full can the squares cancel.
            exact = self.written_out(heavy, self.space.child("heavy")).moments(dtype, missing_ok)
            for name in ("origin", "offset", "squares"):
                getattr(moments, name)[heavy] = getattr(exact, name)
        return moments

    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        from bigpca.blocks.sparse_products import SparseStandardised

        block = self
        if scaling.fill is not None and self.data.dtype.kind == "f" and not np.isfinite(self.data.sum()):
            gaps = self._gaps(~np.isnan(scaling.fill))
            block = self.with_data(np.where(gaps, self.per_entry(FEATURES, scaling.fill), self.data))
        return SparseStandardised(block, scaling, dtype)

    def place(self, entry: int) -> tuple[int, int]:
        """The row and column of a stored entry."""
        line, index = int(np.searchsorted(self.starts, np.uint64(entry), side="right")) - 1, int(self.indices[entry])
        return (line, index) if self.axis == SAMPLES else (index, line)

    def _gaps(self, allowed: np.ndarray) -> np.ndarray:
        """Which entries are NaN. Raises for infinity, and for NaN in a feature where that is not `allowed`."""
        gaps = np.isnan(self.data)
        bad = np.isinf(self.data) | (gaps & ~self.per_entry(FEATURES, allowed))
        if bad.any():
            raise BadValue(*self.place(int(bad.argmax())), float(self.data[bad.argmax()]))
        return gaps

    def _take_lines(self, index: Index) -> Self:
        count, breadth = self.shape[self.axis], self.shape[1 - self.axis]
        if isinstance(index, slice) and index.step in (None, 1):
            first, last, _ = index.indices(count)
            starts = self.starts[first : max(first, last) + 1]
            entries: Index = slice(starts[0], starts[-1])
            starts, owned = starts - starts[0], self.owned
        else:
            index, edges = np.arange(count)[index], self.starts.view(np.int64)
            (entries, starts), owned = stretches(edges[index], edges[index + 1]), True
        lines = self.data[entries], self.indices[entries], starts.view(np.uint64)
        return type(self)(lines, self._shape(len(starts) - 1, breadth), self.axis, self.space, owned)

    def _take_indices(self, index: Index) -> Self:
        count, breadth = self.shape[self.axis], self.shape[1 - self.axis]
        if isinstance(index, slice) and index.indices(breadth) == (0, breadth, 1):
            return self
        index, slots = np.arange(breadth)[index], np.full(breadth, -1, np.int32)
        slots[index] = np.arange(len(index))
        if np.count_nonzero(slots >= 0) < len(index):  # Some are wanted twice.
            return self._of(self.to_array()[(EVERY, index) if self.axis == SAMPLES else (index, EVERY)])
        room, starts = len(self.data) + 1, np.empty(count + 1, np.uint64)
        data = self.space.array("kept values", (room,), self.data.dtype)
        indices = self.space.array("kept indices", (room,), np.uint32)
        kernels.keep_indices(*self.lines, slots, data, indices, starts)
        lines = data[: starts[-1]].copy(), indices[: starts[-1]].copy(), starts
        return type(self)(lines, self._shape(count, len(index)), self.axis, self.space, owned=True)

    def _shape(self, count: int, breadth: int) -> tuple[int, int]:
        return (count, breadth) if self.axis == SAMPLES else (breadth, count)

    def _of(self, matrix: Any) -> Self:
        """A block like this one from a new SciPy matrix of its format."""
        data = matrix.data.astype(value_dtype(matrix.dtype), copy=False)
        lines = data, matrix.indices.astype(np.uint32), matrix.indptr.astype(np.uint64)
        return type(self)(lines, matrix.shape, self.axis, self.space, owned=True)


def stretches(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions from each of `first` up to each of `last`, end to end, and where each stretch starts among them."""
    starts = np.append(0, np.cumsum(last - first))
    entries = np.repeat(first - starts[:-1], last - first)
    entries += np.arange(starts[-1])
    return entries, starts


def _slot_dtype(features: np.ndarray) -> type:
    """A table of bytes stays in the first cache."""
    return np.uint8 if len(features) < 256 else np.uint32


def converted(array: np.ndarray, dtype: np.dtype, space: Workspace, name: str) -> np.ndarray:
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    out = space.array(name, array.shape, dtype)
    np.copyto(out, array, casting="unsafe")
    return out
