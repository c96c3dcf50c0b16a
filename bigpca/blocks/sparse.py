"""Sparse blocks, in CSR or CSC, which are centred and scaled without being made dense.

A "line" is a row of a CSR block or a column of a CSC one. With S the stored entries, c the centres and W the
weights, Z = (S − 1·cᵀ)·W, and the terms in c are applied to the vectors: the centring is implicit. A feature whose
centre exceeds its standard deviation, as it does only when over half full, would lose its digits that way. It gets
the weight 0 in S, and is centred explicitly in a dense block beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, FLOAT32, FLOAT64, SAMPLES, Block, Index, Standardised, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.kernels import sparse as kernels
from bigpca.blocks.kernels.jit import Kernel
from bigpca.blocks.kernels.simd import LANES
from bigpca.blocks.kernels.sparse import add_outer_squares
from bigpca.blocks.statistics import Moments, Scaling
from bigpca.errors import BadValue, InputError, OutOfRange

_NEARLY_DENSE = 0.05  # The density from which BLAS on a dense copy gives a Gram matrix sooner.
_MOST_CANCELLATION = 64  # How many times smaller than the sum of squares a variance may be, and be taken from it.


def value_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype in which a sparse block holds entries that are stored as `dtype`."""
    if dtype.kind == "f":
        return FLOAT32 if dtype.itemsize <= 4 else FLOAT64
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64 if dtype.kind == "i" else np.float64)


class SparseBlock(Block):
    """A block in CSR if `axis` is SAMPLES, or CSC if it is FEATURES. It is written to only if it is `owned`.

    `lines` is (data, indices, starts). The indices are uint32, in range, in any order, and distinct within a line.
    The starts are uint64, and begin at 0.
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
        """Return a block from arrays of any dtype, with the indices checked and duplicate entries summed.

        The starts must be known to rise from 0 to the end. `what` names the matrix in an error.
        """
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
    def nearly_dense(self) -> bool:
        """Whether BLAS on a dense copy gives the Gram matrix sooner than a sparse product."""
        return len(self.data) > _NEARLY_DENSE * self.shape[0] * self.shape[1]

    def with_data(self, data: np.ndarray) -> Self:
        """Return a block that owns `data` and has it in the places of this block's entries."""
        return type(self)((data, self.indices, self.starts), self.shape, self.axis, self.space, owned=True)

    def per_entry(self, axis: int, values: np.ndarray) -> np.ndarray:
        """Return, for each stored entry, the one of `values` that belongs to its sample or feature (by `axis`)."""
        return np.repeat(values, np.diff(self.starts).view(np.int64)) if axis == self.axis else values[self.indices]

    def scale(self, axis: int, factors: np.ndarray) -> None:
        """Multiply each sample or feature (by `axis`) by its factor, in place. The block has to be `owned`."""
        if axis == self.axis:
            kernels.scale_lines(self.data, self.starts, factors)
        else:
            self.data *= factors[self.indices]

    def take(self, rows: Index, columns: Index) -> Self:
        along, across = (rows, columns) if self.axis == SAMPLES else (columns, rows)
        return self._take_lines(along)._take_indices(across)

    def copy(self) -> Self:
        lines = self.data.copy(), self.indices.copy(), self.starts.copy()
        return type(self)(lines, self.shape, self.axis, self.space)

    def compact(self) -> Block:
        """Return the block with indices of two bytes if they fit, and small whole numbers in one or two."""
        data, indices = self.data, self.indices
        for dtype in (np.uint8, np.uint16):
            if kernels.copy_if_exact(self.data, narrow := self.space.array("narrow values", data.shape, dtype)):
                data = narrow
                break
        if self.shape[1 - self.axis] <= 2**16:
            indices = converted(indices, np.dtype(np.uint16), self.space, "narrow indices")
        return CompactSparse((data, indices, self.starts), self.shape, self.axis, self.space, dtype=self.data.dtype)

    @classmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        first = blocks[0]
        if all(block.axis == axis for block in blocks):
            size = sum(len(block.data) for block in blocks)
            dtype = np.result_type(*{block.data.dtype for block in blocks})
            return cls(*_joined_lines(blocks, np.empty(size, dtype), np.empty(size, np.uint32)), first.space, True)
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
        return self.densified(wanted, Workspace()).values[:, order]

    def densified(self, features: np.ndarray, space: Workspace) -> DenseBlock:
        """Return some distinct features as a dense block that lives in `space`."""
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
        """Return four rows, a column to a sample or feature: non-zeros, NaNs, the sum and the sum of squares."""
        out = np.zeros((self.shape[axis], 4))
        kernels.power_sums(*self.lines, axis == self.axis, out)
        return out.T.copy()

    def totals(self, axis: int) -> np.ndarray:
        """Return the sum of each sample or feature, leaving out missing values."""
        if axis == self.axis:
            kernels.line_totals(self.data, self.starts, out := np.empty(self.shape[axis]))
            if not np.isnan(out).any():
                return out
        return self.sums(axis)[2]

    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        rows, limits = self.shape[0], np.finfo(dtype)
        stored, missing, sums, squares = self.sums(FEATURES)
        if not np.isfinite(squares).all() or (missing.any() and not missing_ok):
            self._missing(np.full(self.shape[1], missing_ok))
        count, implicit = rows - missing, 2 * stored <= rows
        underflowed = (stored > missing) & (squares < count * limits.tiny / limits.eps)
        out_of_range = underflowed | ~(squares < limits.max)
        if np.any(implicit & out_of_range):
            raise OutOfRange
        mean = sums / np.maximum(count, 1)
        deviations = squares - sums * mean
        origin = np.zeros(len(mean))  # `Scatter` multiplies about this point.
        about_mean = EVERY if self.nearly_dense else np.flatnonzero(~implicit)
        origin[about_mean] = mean[about_mean].astype(dtype)
        moments = Moments(rows, count, origin, mean - origin, deviations)
        # Only in a feature that is over half full can the squares cancel. Those of float32 have digits to spare.
        cancelled = ~implicit
        if self.data.dtype == FLOAT32:
            cancelled &= out_of_range | (_MOST_CANCELLATION * deviations <= squares)
        if len(explicit := np.flatnonzero(cancelled)):
            exact = self.densified(explicit, self.space.child("explicit")).moments(dtype, missing_ok)
            for name in ("origin", "offset", "squares"):
                getattr(moments, name)[explicit] = getattr(exact, name)
        return moments

    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        block = self
        if scaling.fill is not None and self.data.dtype.kind == "f" and not np.isfinite(self.data.sum()):
            missing = self._missing(~np.isnan(scaling.fill))
            block = self.with_data(np.where(missing, self.per_entry(FEATURES, scaling.fill), self.data))
        return SparseStandardised(block, scaling, dtype)

    def place(self, entry: int) -> tuple[int, int]:
        """Return the row and column of a stored entry."""
        line, index = int(np.searchsorted(self.starts, np.uint64(entry), side="right")) - 1, int(self.indices[entry])
        return (line, index) if self.axis == SAMPLES else (index, line)

    def _missing(self, allowed: np.ndarray) -> np.ndarray:
        """Return a mask of the entries that are NaN. Raise for infinity, and for NaN where it is not `allowed`."""
        missing = np.isnan(self.data)
        bad = np.isinf(self.data) | (missing & ~self.per_entry(FEATURES, allowed))
        if bad.any():
            raise BadValue(*self.place(int(bad.argmax())), float(self.data[bad.argmax()]))
        return missing

    def _take_lines(self, index: Index) -> Self:
        """Return the lines `index`."""
        count, breadth = self.shape[self.axis], self.shape[1 - self.axis]
        if isinstance(index, slice) and index.step in (None, 1):
            first, last, _ = index.indices(count)
            starts = self.starts[first : max(first, last) + 1]
            entries: Index = slice(starts[0], starts[-1])
            starts, owned = starts - starts[0], self.owned
        else:
            index, edges = np.arange(count)[index], self.starts.view(np.int64)
            (entries, starts), owned = concatenated_ranges(edges[index], edges[index + 1]), True
        lines = self.data[entries], self.indices[entries], starts.view(np.uint64)
        return type(self)(lines, self._shape(len(starts) - 1, breadth), self.axis, self.space, owned)

    def _take_indices(self, index: Index) -> Self:
        """Return the block with only the positions `index` of each line."""
        count, breadth = self.shape[self.axis], self.shape[1 - self.axis]
        if isinstance(index, slice) and index.indices(breadth) == (0, breadth, 1):
            return self
        index, slots = np.arange(breadth)[index], np.full(breadth, -1, np.int32)
        slots[index] = np.arange(len(index))
        if np.count_nonzero(slots >= 0) < len(index):  # Some are wanted twice.
            return self._of(self.to_array()[(EVERY, index) if self.axis == SAMPLES else (index, EVERY)])
        room, starts = len(self.data) + 1, np.empty(count + 1, np.uint64)
        data = self.space.array("selected values", (room,), self.data.dtype)
        indices = self.space.array("selected indices", (room,), np.uint32)
        kernels.keep_indices(*self.lines, slots, data, indices, starts)
        lines = data[: starts[-1]].copy(), indices[: starts[-1]].copy(), starts
        return type(self)(lines, self._shape(count, len(index)), self.axis, self.space, owned=True)

    def _shape(self, count: int, breadth: int) -> tuple[int, int]:
        return (count, breadth) if self.axis == SAMPLES else (breadth, count)

    def _of(self, matrix: Any) -> Self:
        """Return a block like this one that owns a SciPy matrix of the same format."""
        data = matrix.data.astype(value_dtype(matrix.dtype), copy=False)
        lines = data, matrix.indices.astype(np.uint32), matrix.indptr.astype(np.uint64)
        return type(self)(lines, matrix.shape, self.axis, self.space, owned=True)


class CompactSparse(SparseBlock):
    """The `compact` form of a sparse block whose data are of `dtype`. Its own arrays may have narrower types."""

    def __init__(
        self,
        lines: tuple[np.ndarray, np.ndarray, np.ndarray],
        shape: tuple[int, int],
        axis: int,
        space: Workspace,
        owned: bool = False,
        dtype: np.dtype = FLOAT64,
    ) -> None:
        super().__init__(lines, shape, axis, space, owned)
        self.dtype = dtype

    def take(self, rows: Index, columns: Index) -> Self:
        block = super().take(rows, columns)
        block.dtype = self.dtype
        return block

    def copy(self) -> Self:
        block = super().copy()
        block.dtype = self.dtype
        return block

    @classmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Any:
        """Return the blocks joined and already expanded, which saves a copy."""
        if any(block.axis != axis for block in blocks):
            return SparseBlock.join([block.expanded().copy() for block in blocks], axis)
        space, size = blocks[0].space, sum(len(block.data) for block in blocks)
        data = space.array("data", (size,), np.result_type(*{block.dtype for block in blocks}))
        return SparseBlock(*_joined_lines(blocks, data, space.array("indices", (size,), np.uint32)), space, True)

    def expanded(self) -> SparseBlock:
        # The buffers are those that a source reads into, so the cache needs no others.
        data = converted(self.data, self.dtype, self.space, "data")
        indices = converted(self.indices, np.dtype(np.uint32), self.space, "indices")
        return SparseBlock((data, indices, self.starts), self.shape, self.axis, self.space, data is not self.data)


def _joined_lines(
    blocks: Sequence[SparseBlock], data: np.ndarray, indices: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], tuple[int, int], int]:
    """Copy the lines of `blocks`, in order, to `data` and `indices`. Return the result's lines, shape and axis."""
    np.concatenate([block.data for block in blocks], out=data)
    np.concatenate([block.indices for block in blocks], out=indices)
    starts = np.cumsum(np.concatenate([np.zeros(1, np.uint64), *(np.diff(block.starts) for block in blocks)]))
    first = blocks[0]
    return (data, indices, starts), first._shape(len(starts) - 1, first.shape[1 - first.axis]), first.axis


def concatenated_ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranges from each of `first` to each of `last`, concatenated, and the offset at which each starts."""
    starts = np.append(0, np.cumsum(last - first))
    entries = np.repeat(first - starts[:-1], last - first)
    entries += np.arange(starts[-1])
    return entries, starts


def _slot_dtype(features: np.ndarray) -> type:
    """Return the dtype for positions among `features`. A table of bytes stays in the processor's first cache."""
    return np.uint8 if len(features) < 256 else np.uint32


def converted(array: np.ndarray, dtype: np.dtype, space: Workspace, name: str) -> np.ndarray:
    """Return `array` as contiguous `dtype`, copied into the workspace's buffer `name` if need be."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    out = space.array(name, array.shape, dtype)
    np.copyto(out, array, casting="unsafe")
    return out


_RUN = 256  # Lines whose products are summed in float32 before the sums move up a level.
_RUNS = 64  # Runs that are summed there before the sums move to float64.


class SparseStandardised(Standardised):
    """Z held as a sparse block and its scaling. `explicit` lists the features that are centred in a dense block."""

    def __init__(self, block: SparseBlock, scaling: Scaling, dtype: np.dtype) -> None:
        self.block, self.scaling, self.dtype = block, scaling, dtype
        self.shape, self.space = block.shape, block.space
        # Where a run has few entries for its breadth, long float64 sums cost less than short float32 ones.
        count, breadth = self.shape[block.axis], self.shape[1 - block.axis]
        self.precision = FLOAT64 if count > _RUN and len(block.data) * _RUN < count * breadth else dtype
        implicit = np.abs(scaling.centre) <= scaling.std
        weight = np.ones(self.shape[1]) if scaling.weight is None else scaling.weight
        self.explicit = np.flatnonzero(~implicit & (weight != 0))
        ones = np.ones(self.shape[0])
        # By axis: Z = diag(factors[0]) · (S − shifts[0]·shifts[1]ᵀ) · diag(factors[1]), but for explicit features.
        self.factors, self.shifts = (ones, weight * implicit), (ones, (scaling.centre + scaling.remainder) * implicit)

    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._implicit_product(SAMPLES, vectors, out)
        if len(self.explicit):
            self._centred_columns.matmul(vectors[self.explicit], out)

    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._implicit_product(FEATURES, vectors, out)
        if len(self.explicit):
            part = np.zeros((len(self.explicit), vectors.shape[1]))
            self._centred_columns.rmatmul(vectors, part)
            out[self.explicit] += part

    def gram_times(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        if side == self.block.axis:
            super().gram_times(side, vectors, out)
            return
        other, coupled = 1 - side, side == FEATURES and len(self.explicit) > 0
        factors = self.factors[other].astype(self.precision)
        for first in range(0, vectors.shape[1], 2 * LANES):
            columns = slice(first, min(first + 2 * LANES, vectors.shape[1]))
            count = columns.stop - first
            width = LANES if count <= LANES else 2 * LANES
            source = self.space.array("panel in", (len(vectors), width), self.precision)
            inner = self.space.array("panel inner", (self.shape[other], width), self.precision)
            sums = kernels.lay_out(vectors, first, self.factors[side], self.shifts[side], source)
            np.multiply(self.shifts[other][:, None], -sums, out=inner, casting="same_kind")
            if coupled:
                inner[:, :count] += self._centred_columns.projected(vectors[self.explicit, columns])
            target = self._in_runs(kernels.gram_times, width, (source,), (factors, inner), first, out)
            kernels.collect(
                target,
                self.factors[side],
                self.shifts[side],
                kernels.weighted_sum(self.shifts[other], inner),
                first,
                out,
            )
            if coupled:
                part = np.zeros((len(self.explicit), count))
                self._centred_columns.rmatmul(inner[:, :count], part)
                out[self.explicit, columns] += part
        if side == SAMPLES and len(self.explicit):
            self._centred_columns.gram_times(SAMPLES, vectors, out)

    def dense(self) -> np.ndarray:
        block, data = self.block, self.block.data
        if data.dtype != self.dtype and np.array_equal(exact := data.astype(self.dtype), data):
            block = block.with_data(exact)  # Converting it after it is written out would take a second dense copy.
        whole = block.densified(np.arange(self.shape[1]), self.space.child("whole"))
        return whole.standardised(self.scaling, self.dtype).dense()

    def gram(self, side: int, out: np.ndarray) -> None:
        if self.block.nearly_dense or side == self.block.axis:
            super().gram(side, out)
            return
        weighted = self.block.with_data(self.block.data * self.block.per_entry(FEATURES, self.factors[FEATURES]))
        add_outer_squares(*weighted.lines, out)
        shifts = self.shifts[SAMPLES], self.shifts[FEATURES] * self.factors[FEATURES]
        if shifts[FEATURES].any():
            across, along = shifts[side], shifts[1 - side]
            sums = weighted.with_data(weighted.data * weighted.per_entry(1 - side, along)).totals(side)
            half = sums - across * (along @ along) / 2
            left, right = np.column_stack([half, across]), np.vstack([across, half])
            for start in range(0, len(out), 256):  # In bands, so that no second matrix is held.
                out[start : start + 256] -= left[start : start + 256] @ right
        if len(self.explicit) and side == SAMPLES:
            self._centred_columns.gram(SAMPLES, out)
        elif len(self.explicit):
            columns = np.ascontiguousarray(self._centred_columns.dense(), FLOAT64)
            cross = np.zeros((len(out), len(self.explicit)))
            self._implicit_product(FEATURES, columns, cross)
            out[:, self.explicit] += cross
            cross[self.explicit] = columns.T @ columns
            out[self.explicit] += cross.T

    def row_squares(self) -> np.ndarray:
        block, weight = self.block, self.factors[FEATURES]
        values, centre = block.data * block.per_entry(FEATURES, weight), self.shifts[FEATURES] * weight
        values *= values - 2 * block.per_entry(FEATURES, centre)
        squares = np.maximum(block.with_data(values).totals(SAMPLES) + centre @ centre, 0)
        return squares + self._centred_columns.row_squares() if len(self.explicit) else squares

    @cached_property
    def _centred_columns(self) -> Standardised:
        """The explicit features, as a dense standardised block."""
        block = self.block.densified(self.explicit, self.space.child("explicit"))
        return block.standardised(self.scaling.take(self.explicit), self.dtype)

    @cached_property
    def _data(self) -> np.ndarray:
        """The stored entries in the precision of the products."""
        return converted(self.block.data, self.precision, self.space, "rounded")

    def _implicit_product(self, side: int, vectors: np.ndarray, out: np.ndarray) -> None:
        """Do `multiply` for the features that are centred implicitly."""
        block, other = self.block, 1 - side
        source = self.space.array("panel in", (len(vectors), LANES), self.precision)
        for first in range(0, vectors.shape[1], LANES):
            sums = kernels.lay_out(vectors, first, self.factors[other], self.shifts[other], source)
            if side == block.axis:
                target = self.space.array("panel out", (len(out), LANES), self.precision)
                kernels.gather(self._data, block.indices, block.starts, source, target)
            else:
                target = self._in_runs(kernels.scatter, LANES, (), (source,), first, out)
            kernels.collect(target, self.factors[side], self.shifts[side], sums, first, out)

    def _in_runs(
        self, kernel: Kernel, width: int, whole: tuple[Any, ...], by_line: tuple[Any, ...], first: int, out: np.ndarray
    ) -> np.ndarray:
        """Run `kernel` over the lines in short runs, because long float32 sums drift, and return the panel it sums.

        The kernel gets the arguments `whole` as they are, and `by_line` cut to each run. After every `_RUNS` runs
        the sum so far is added to the columns of `out` from `first` on, and only the rest is returned.
        """
        block, side = self.block, 1 - self.block.axis
        count, run = self.shape[block.axis], _RUN if self.precision == FLOAT32 else len(block.starts)
        shape = self.shape[side], width
        total, part = (self.space.array(name, shape, self.precision) for name in ("panel out", "panel part"))
        total[:] = 0
        if count > run:
            part[:] = 0
        for start in range(0, count, run):
            if start and start % (_RUNS * run) == 0:
                kernels.collect(total, self.factors[side], self.shifts[side], np.zeros(width), first, out)
                total[:] = 0
            lines = self._data, block.indices, block.starts[start : start + run + 1]
            kernel(*lines, *whole, *(array[start:] for array in by_line), part if start else total)
            if start:
                kernels.drain(part, total)
        return total
