"""Packed blocks: counts of 0, 1, 2 or missing in two bits each, in the layout of a PLINK .bed file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, Block, Index, Standardised, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.kernels import packed as kernels
from bigpca.blocks.kernels.simd import LANES
from bigpca.blocks.packing import ALLELE_COUNTS
from bigpca.blocks.statistics import Moments, Scaling
from bigpca.errors import BadValue

MISSING = 1
_SAMPLES_AT_ONCE = 8192  # Half a megabyte of float32 vectors.


class PackedBlock(Block):
    """A block of 2-bit codes. `codes` has one row of ⌈samples / 4⌉ bytes for each variant, and is never written to."""

    def __init__(self, codes: np.ndarray, samples: int, space: Workspace) -> None:
        self.codes, self.space = np.ascontiguousarray(codes), space
        self.shape = samples, len(codes)

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of samples with each code at each variant, shape (variants, 4)."""
        counts = np.empty((self.shape[1], 4))
        kernels.count_codes(self.codes, self.shape[0], counts)
        return counts

    def take(self, rows: Index, columns: Index) -> Self:
        codes = np.ascontiguousarray(self.codes[columns])
        if isinstance(rows, slice):
            start, stop, stride = rows.indices(self.shape[0])
            if start % 4 == 0 and stride == 1:
                return type(self)(codes[:, start // 4 : (stop + 3) // 4], stop - start, self.space)
            rows = np.arange(start, stop, stride)
        picked = np.zeros((len(codes), (len(rows) + 3) // 4), np.uint8)
        rows = np.ascontiguousarray(rows, np.int64)
        increasing = 8 * len(rows) > self.shape[0] and bool(np.all(np.diff(rows) > 0))
        pick = kernels.keep_samples if increasing else kernels.pick_samples
        pick(codes, rows, picked)
        return type(self)(picked, len(rows), self.space)

    def copy(self) -> Self:
        return type(self)(self.codes.copy(), self.shape[0], self.space)

    @classmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        codes, space = np.concatenate([block.codes for block in blocks], 1 - axis), blocks[0].space
        if axis == FEATURES:
            return cls(codes, blocks[0].shape[0], space)
        real = np.concatenate([np.arange(4 * block.codes.shape[1]) < block.shape[0] for block in blocks])
        return cls(codes, len(real), space).take(np.flatnonzero(real), slice(None))

    def transposed(self) -> DenseBlock:
        return DenseBlock(self.to_array().T, self.space, owned=True)

    def to_array(self) -> np.ndarray:
        out = np.empty(self.shape[::-1], FLOAT32)
        kernels.decode(self.codes, np.tile(ALLELE_COUNTS.astype(FLOAT32), (len(out), 1)), out)
        return out.T

    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        self._check_missing(np.bool_(missing_ok))
        twos, _, ones, zeros = self.counts.T
        count = twos + ones + zeros
        divisor = np.maximum(count, 1)
        squares = (ones * (twos + zeros) + 4 * twos * zeros) / divisor
        return Moments(self.shape[0], count, (2 * twos + ones) / divisor, np.zeros(len(count)), squares)

    def standardised(self, scaling: Scaling, dtype: np.dtype) -> PackedStandardised:
        values = ALLELE_COUNTS[:, None] - scaling.centre  # A row a code, since NumPy is slow along rows of four.
        values[MISSING] = 0
        if scaling.fill is not None:
            allowed = ~np.isnan(scaling.fill)
            self._check_missing(allowed)
            values[MISSING] = np.where(allowed, scaling.fill - scaling.centre, 0)
        if scaling.weight is not None:
            values *= scaling.weight
        return PackedStandardised(self, np.stack(values, axis=1, dtype=dtype))

    def _check_missing(self, allowed: np.ndarray | np.bool_) -> None:
        """Raise `BadValue` for a missing call at a variant where that is not `allowed`."""
        if not allowed.all() and (forbidden := (self.counts[:, MISSING] > 0) & ~allowed).any():
            column = int(forbidden.argmax())
            raise BadValue(int(np.isnan(self.columns(np.array([column]))).argmax()), column, np.nan)


class PackedStandardised(Standardised):
    """Z held as the codes and `values`, (variants, 4): the standardised number that each code stands for."""

    def __init__(self, block: PackedBlock, values: np.ndarray) -> None:
        self.codes, self.shape, self.space, self.values = block.codes, block.shape, block.space, values

    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._run(kernels.matmul, vectors, out, self.values.dtype)

    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._run(kernels.rmatmul, vectors, out, np.dtype(f"i{self.values.itemsize}"))

    def dense(self) -> np.ndarray:
        out = self.space.array("centred", self.shape[::-1], self.values.dtype)
        kernels.decode(self.codes, self.values, out)
        return out.T

    @cached_property
    def _words(self) -> np.ndarray:
        """The codes rearranged for the kernels, 32 variants of one sample to a word."""
        shape = 2 * ceil_div(self.shape[1], kernels.BATCH), 4 * self.codes.shape[1]
        words = self.space.array("words", shape, np.uint64)
        kernels.interleave(self.codes, words, self.space.array("squares", (kernels.QUADS, 528), np.uint32))
        return words

    def _run(self, kernel: Callable[..., None], vectors: np.ndarray, out: np.ndarray, scratch: np.dtype) -> None:
        """Call a product kernel with scratch arrays of the dtype `scratch`."""
        rounds = ceil_div(self.shape[0], _SAMPLES_AT_ONCE)
        rows = self.space.array("rows", (ceil_div(self.shape[0], rounds), LANES), scratch)
        table = self.space.array("table", (kernels.TABLE_ROWS, LANES), scratch)
        kernel(self._words, self.values, np.require(vectors, requirements=["C", "W"]), out, rows, table)
