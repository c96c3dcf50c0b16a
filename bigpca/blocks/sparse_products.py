"""A sparse block centred and scaled without being written out.

With S the stored entries, c the centres and W the weights, Z = (S − 1·cᵀ)·W, and the terms in c are applied to the
thin matrices. A feature whose centre exceeds its spread, as it does only when over half full, would lose its digits
that way: it gets the weight 0 in S, and is centred explicitly in a dense block beside it.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from bigpca.blocks import sparse_product_kernels as kernels
from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64, SAMPLES, Standardised
from bigpca.blocks.jit import Kernel
from bigpca.blocks.scaling import Scaling
from bigpca.blocks.simd import LANES
from bigpca.blocks.sparse import SparseBlock, converted
from bigpca.blocks.sparse_kernels import add_outer_squares

_RUN = 256  # Lines whose products are summed in float32 before the sums move up a level.
_RUNS = 64  # Runs that are summed there before the sums move to float64.


class SparseStandardised(Standardised):
    def __init__(self, block: SparseBlock, scaling: Scaling, dtype: np.dtype) -> None:
        self.block, self.scaling, self.dtype = block, scaling, dtype
        self.shape, self.space = block.shape, block.space
        # Where a run has few entries for its breadth, long float64 sums cost less than short float32 ones.
        count, breadth = self.shape[block.axis], self.shape[1 - block.axis]
        self.precision = FLOAT64 if count > _RUN and len(block.data) * _RUN < count * breadth else dtype
        light = np.abs(scaling.centre) <= scaling.spread
        weight = np.ones(self.shape[1]) if scaling.weight is None else scaling.weight
        self.heavy = np.flatnonzero(~light & (weight != 0))
        ones = np.ones(self.shape[0])
        # By axis: Z = diag(factors[0]) · (S − shifts[0]·shifts[1]ᵀ) · diag(factors[1]), apart from the heavy features.
        self.factors, self.shifts = (ones, weight * light), (ones, (scaling.centre + scaling.remainder) * light)

    def times(self, thin: np.ndarray, out: np.ndarray) -> None:
        self._light_onto(SAMPLES, thin, out)
        if len(self.heavy):
            self._explicit.times(thin[self.heavy], out)

    def transpose_times(self, thin: np.ndarray, out: np.ndarray) -> None:
        self._light_onto(FEATURES, thin, out)
        if len(self.heavy):
            part = np.zeros((len(self.heavy), thin.shape[1]))
            self._explicit.transpose_times(thin, part)
            out[self.heavy] += part

    def gram_times(self, side: int, thin: np.ndarray, out: np.ndarray) -> None:
        if side == self.block.axis:
            super().gram_times(side, thin, out)
            return
        other, coupled = 1 - side, side == FEATURES and len(self.heavy) > 0
        factors = self.factors[other].astype(self.precision)
        for first in range(0, thin.shape[1], 2 * LANES):
            columns = slice(first, min(first + 2 * LANES, thin.shape[1]))
            count = columns.stop - first
            width = LANES if count <= LANES else 2 * LANES
            source = self.space.array("panel in", (len(thin), width), self.precision)
            between = self.space.array("panel between", (self.shape[other], width), self.precision)
            sums = kernels.lay_out(thin, first, self.factors[side], self.shifts[side], source)
            np.multiply(self.shifts[other][:, None], -sums, out=between, casting="same_kind")
            if coupled:
                between[:, :count] += self._explicit.projected(thin[self.heavy, columns])
            target = self._in_runs(kernels.there_and_back, width, (source,), (factors, between), first, out)
            kernels.collect(target, self.factors[side], self.shifts[side], self.shifts[other] @ between, first, out)
            if coupled:
                part = np.zeros((len(self.heavy), count))
                self._explicit.transpose_times(between[:, :count], part)
                out[self.heavy, columns] += part
        if side == SAMPLES and len(self.heavy):
            self._explicit.gram_times(SAMPLES, thin, out)

    def dense(self) -> np.ndarray:
        block, data = self.block, self.block.data
        if data.dtype != self.dtype and np.array_equal(exact := data.astype(self.dtype), data):
            block = block.with_data(exact)  # Converting it after it is written out would take a second dense copy.
        whole = block.written_out(np.arange(self.shape[1]), self.space.child("whole"))
        return whole.standardised(self.scaling, self.dtype).dense()

    def gram(self, side: int, out: np.ndarray) -> None:
        if self.block.crowded or side == self.block.axis:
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
        if len(self.heavy) and side == SAMPLES:
            self._explicit.gram(SAMPLES, out)
        elif len(self.heavy):
            columns = np.ascontiguousarray(self._explicit.dense(), FLOAT64)
            cross = np.zeros((len(out), len(self.heavy)))
            self._light_onto(FEATURES, columns, cross)
            out[:, self.heavy] += cross
            cross[self.heavy] = columns.T @ columns
            out[self.heavy] += cross.T

    def row_squares(self) -> np.ndarray:
        block, weight = self.block, self.factors[FEATURES]
        values, centre = block.data * block.per_entry(FEATURES, weight), self.shifts[FEATURES] * weight
        values *= values - 2 * block.per_entry(FEATURES, centre)
        squares = np.maximum(block.with_data(values).totals(SAMPLES) + centre @ centre, 0)
        return squares + self._explicit.row_squares() if len(self.heavy) else squares

    @cached_property
    def _explicit(self) -> Standardised:
        block = self.block.written_out(self.heavy, self.space.child("heavy"))
        return block.standardised(self.scaling.take(self.heavy), self.dtype)

    @cached_property
    def _data(self) -> np.ndarray:
        return converted(self.block.data, self.precision, self.space, "rounded")

    def _light_onto(self, side: int, thin: np.ndarray, out: np.ndarray) -> None:
        block, other = self.block, 1 - side
        source = self.space.array("panel in", (len(thin), LANES), self.precision)
        for first in range(0, thin.shape[1], LANES):
            sums = kernels.lay_out(thin, first, self.factors[other], self.shifts[other], source)
            if side == block.axis:
                target = self.space.array("panel out", (len(out), LANES), self.precision)
                kernels.gather(self._data, block.indices, block.starts, source, target)
            else:
                target = self._in_runs(kernels.scatter, LANES, (), (source,), first, out)
            kernels.collect(target, self.factors[side], self.shifts[side], sums, first, out)

    def _in_runs(
        self, kernel: Kernel, width: int, whole: tuple[Any, ...], by_line: tuple[Any, ...], first: int, out: np.ndarray
    ) -> np.ndarray:
        """The panel that `kernel` adds up over the lines, in short runs because long float32 sums drift.

        After every `_RUNS` runs the sum so far moves to the columns of `out` from `first` on. The rest is returned.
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
