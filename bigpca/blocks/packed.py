"""Packed blocks: counts of 0, 1, 2 or missing in two bits each, in the layout of a PLINK .bed file.

Most variants of sequenced genomes are rare: nearly all samples have one code, the usual one. A `CarrierBlock` lists the
other samples, the carriers, so that such a variant costs time and memory in proportion to those alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bigpca.blocks.base import (
    EVERY,
    FEATURES,
    FLOAT32,
    FLOAT64,
    SAMPLES,
    Block,
    Index,
    Standardised,
    Workspace,
    ceil_div,
    product,
)
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.kernels import carriers as lists
from bigpca.blocks.kernels import packed as kernels
from bigpca.blocks.kernels.carriers import COMMON
from bigpca.blocks.kernels.simd import LANES
from bigpca.blocks.packing import ALLELE_COUNTS
from bigpca.blocks.statistics import Moments, Scaling
from bigpca.errors import BadValue

MISSING = 1
_SAMPLES_AT_ONCE = 8192  # Half a megabyte of float32 vectors.
SAMPLES_A_CARRIER = 32  # A variant is rare if at most one sample in so many is a carrier. Its list is then faster.
_LIST_BYTES = 9  # For each variant of a `CarrierBlock`: its usual code, and the start of its list.
_PROBED = 16  # Variants that tell whether a block has enough rare ones.
_FEWEST_CALLS = 500_000  # A smaller block is multiplied in less time than it takes to make its lists.


def worth_listing(samples: int, variants: int, common: int, carriers: int) -> bool:
    """Whether a `CarrierBlock` with so many `common` variants and `carriers` has at most half the packed size.

    The planner counts on that.
    """
    width = ceil_div(samples, 4)
    return 2 * (common * width + 4 * carriers + _LIST_BYTES * variants) <= variants * width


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

    def compact(self) -> PackedBlock:
        """Return the same calls as a `CarrierBlock` if that is `worth_listing`, or else this block."""
        samples, variants = self.shape
        if type(self) is not PackedBlock or samples * variants < _FEWEST_CALLS or not self._seems_rare:
            return self
        usual, starts = self._usual_codes()
        if not worth_listing(samples, variants, int(np.sum(usual == COMMON)), starts[-1]):
            return self
        carriers = np.empty(starts[-1], np.uint32)
        lists.find_carriers(self.codes, samples, usual, starts, carriers)
        return CarrierBlock(self.codes[usual == COMMON], usual, starts, carriers, samples, self.space)

    def for_cache(self) -> PackedBlock:
        """Return a copy that is interleaved, unless it is so small that padding or loading a kernel would matter."""
        samples, variants = self.shape
        if type(self) is not PackedBlock or samples * variants < _FEWEST_CALLS or variants < 4 * kernels.BATCH:
            return self.copy()
        words = np.empty(_words_shape(samples, variants), np.uint64)
        _interleave(self.codes, words, self.space)
        return InterleavedBlock(words, 0, self.counts, samples, self.space)

    @cached_property
    def _seems_rare(self) -> bool:
        """Whether a quarter of a few evenly spaced variants are rare."""
        probe = PackedBlock(self.codes[:: ceil_div(self.shape[1], _PROBED)], self.shape[0], self.space)
        return bool(4 * np.count_nonzero(probe._usual_codes()[0] != COMMON) >= probe.shape[1])

    def _usual_codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The `usual` and `starts` of a `CarrierBlock` of these calls."""
        usual, starts = np.empty(self.shape[1], np.uint8), np.zeros(self.shape[1] + 1, np.int64)
        lists.choose_rare(self.counts, self.shape[0], self.shape[0] // SAMPLES_A_CARRIER, usual, starts)
        return usual, starts

    def take(self, rows: Index, columns: Index) -> PackedBlock:
        codes = np.ascontiguousarray(self.codes[columns])
        if isinstance(rows, slice):
            start, stop, stride = rows.indices(self.shape[0])
            if start % 4 == 0 and stride == 1:
                return PackedBlock(codes[:, start // 4 : (stop + 3) // 4], stop - start, self.space)
            rows = np.arange(start, stop, stride)
        picked = np.zeros((len(codes), (len(rows) + 3) // 4), np.uint8)
        rows = np.ascontiguousarray(rows, np.int64)
        increasing = 8 * len(rows) > self.shape[0] and bool(np.all(np.diff(rows) > 0))
        pick = kernels.keep_samples if increasing else kernels.pick_samples
        pick(codes, rows, picked)
        return PackedBlock(picked, len(rows), self.space)

    def copy(self) -> PackedBlock:
        return PackedBlock(self.codes.copy(), self.shape[0], self.space)

    @classmethod
    def join(cls, blocks: Sequence[PackedBlock], axis: int) -> PackedBlock:
        codes, space = np.concatenate([block.codes for block in blocks], 1 - axis), blocks[0].space
        if axis == FEATURES:
            return PackedBlock(codes, blocks[0].shape[0], space)
        real = np.concatenate([np.arange(4 * block.codes.shape[1]) < block.shape[0] for block in blocks])
        return PackedBlock(codes, len(real), space).take(np.flatnonzero(real), slice(None))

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


class InterleavedBlock(PackedBlock):
    """A packed block in the order in which products read it, so that later passes need not rearrange it again.

    `words` is as `kernels.interleave` writes it. Its first `lead` variants, and any after the block's own, are ignored.
    """

    def __init__(self, words: np.ndarray, lead: int, counts: np.ndarray, samples: int, space: Workspace) -> None:
        self.words, self.lead, self.counts = words, lead, counts
        self.shape, self.space = (samples, len(counts)), space

    @cached_property
    def codes(self) -> np.ndarray:  # type: ignore[override]
        codes = np.empty((self.shape[1], self.words.shape[1] // 4), np.uint8)
        kernels.separate(self.words, self.lead, codes)
        return codes

    def take(self, rows: Index, columns: Index) -> PackedBlock:  # type: ignore[override]
        if not (_is_all(rows, self.shape[0]) and isinstance(columns, slice) and columns.step is None):
            return super().take(rows, columns)
        start, stop, _ = columns.indices(self.shape[1])
        batch, lead = divmod(self.lead + start, kernels.BATCH)
        words = self.words[2 * batch : 2 * ceil_div(self.lead + stop, kernels.BATCH)]
        return InterleavedBlock(words, lead, self.counts[columns], self.shape[0], self.space)


def _words_shape(samples: int, variants: int) -> tuple[int, int]:
    return 2 * ceil_div(variants, kernels.BATCH), 4 * ceil_div(samples, 4)


def _interleave(codes: np.ndarray, words: np.ndarray, space: Workspace) -> None:
    kernels.interleave(codes, words, space.array("squares", (kernels.QUADS, 528), np.uint32))


class CarrierBlock(PackedBlock):
    """A packed block that holds its rare variants as lists of carriers. Asking for `codes` writes them out in full.

    Attributes
    ----------
    common
        The rows of `codes` of the variants that have no list.
    usual
        For each variant, the code of the samples that are not listed, or `COMMON` if it has no list.
    starts, carriers
        The list of variant v is `carriers[starts[v] : starts[v + 1]]`. An entry is 4 × sample + code.
    """

    def __init__(
        self,
        common: np.ndarray,
        usual: np.ndarray,
        starts: np.ndarray,
        carriers: np.ndarray,
        samples: int,
        space: Workspace,
    ) -> None:
        self.common, self.usual, self.starts, self.carriers = common, usual, starts, carriers
        self.shape, self.space = (samples, len(usual)), space

    @cached_property
    def codes(self) -> np.ndarray:  # type: ignore[override]
        codes = np.empty((self.shape[1], self.common.shape[1]), np.uint8)
        codes[self.usual == COMMON] = self.common
        lists.write_codes(self.usual, self.starts, self.carriers, codes)
        return codes

    @cached_property
    def counts(self) -> np.ndarray:
        counts = np.zeros((self.shape[1], 4))
        counts[self.usual == COMMON] = self.common_block().counts
        lists.count_codes(self.usual, self.starts, self.carriers, self.shape[0], counts)
        return counts

    def take(self, rows: Index, columns: Index) -> PackedBlock:  # type: ignore[override]
        block = self if _is_all(columns, self.shape[1]) else self._take_variants(columns)
        return block if _is_all(rows, self.shape[0]) else block._take_samples(np.arange(self.shape[0])[rows])

    def copy(self) -> PackedBlock:  # type: ignore[override]
        arrays = self.common.copy(), self.usual.copy(), self.starts.copy(), self.carriers.copy()
        return CarrierBlock(*arrays, self.shape[0], self.space)

    @classmethod
    def join(cls, blocks: Sequence[PackedBlock], axis: int) -> PackedBlock:  # type: ignore[override]
        listed = [block for block in blocks if isinstance(block, CarrierBlock)]
        if axis != FEATURES or len(listed) < len(blocks):
            return PackedBlock.join(blocks, axis)
        parts = [(block.common, block.usual, np.diff(block.starts), block.carriers) for block in listed]
        common, usual, lengths, carriers = map(np.concatenate, zip(*parts, strict=True))
        return cls(common, usual, _starts(lengths), carriers, blocks[0].shape[0], blocks[0].space)

    def common_block(self) -> PackedBlock:
        """The variants that have no list."""
        return PackedBlock(self.common, self.shape[0], self.space)

    def _take_variants(self, columns: Index) -> CarrierBlock:
        index = np.arange(self.shape[1])[columns]
        usual, starts = self.usual[index], _starts(np.diff(self.starts)[index])
        if len(index) and np.all(np.diff(index) == 1):  # A run of variants shares this block's memory.
            first = np.count_nonzero(self.usual[: index[0]] == COMMON)
            common = self.common[first : first + np.count_nonzero(usual == COMMON)]
            carriers = self.carriers[self.starts[index[0]] :][: starts[-1]]
        else:
            common = self.common[(np.cumsum(self.usual == COMMON) - 1)[index[usual == COMMON]]]
            carriers = np.empty(starts[-1], np.uint32)
            lists.copy_lists(self.carriers, self.starts[index], starts, carriers)
        return CarrierBlock(common, usual, starts, carriers, self.shape[0], self.space)

    def _take_samples(self, index: np.ndarray) -> PackedBlock:
        places = np.full(self.shape[0], -1)
        places[index] = np.arange(len(index))
        if np.count_nonzero(places >= 0) < len(index):  # Some are taken twice.
            return super().take(index, EVERY)
        starts, carriers = np.zeros_like(self.starts), np.empty_like(self.carriers)
        lists.move_samples(self.starts, self.carriers, places, starts, carriers)
        common = self.common_block().take(index, EVERY).codes
        return CarrierBlock(common, self.usual, starts, carriers[: starts[-1]], len(index), self.space)


def _is_all(index: Index, length: int) -> bool:
    return isinstance(index, slice) and index.indices(length) == (0, length, 1)


def _starts(lengths: np.ndarray) -> np.ndarray:
    """Where lists of these lengths start when they are put end to end, and where the last one stops."""
    return np.concatenate([[0], np.cumsum(lengths)])


class PackedStandardised(Standardised):
    """Z held as a `block` and `values`, (variants, 4): the standardised number that each code stands for.

    A rare variant's column is its usual value in every sample, plus a difference in each carrier. The constant parts
    of all such columns together need only the vectors' column sums in Zᵀ·V, and add the same row to all of Z·V.
    """

    def __init__(self, block: PackedBlock, values: np.ndarray) -> None:
        self.block, self.shape, self.space, self.values = block, block.shape, block.space, values

    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        vectors, block = _for_kernels(vectors, out), self._compact
        if not isinstance(block, CarrierBlock):
            self._common.matmul(vectors, out)
            return
        shared_row = np.zeros(out.shape[1])
        lists.matmul(block.usual, block.starts, block.carriers, self.values, vectors, out, shared_row)
        lists.add_to_rows(shared_row, out)
        self._common.matmul(vectors[block.usual == COMMON], out)

    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        vectors, block = _for_kernels(vectors, out), self._compact
        if not isinstance(block, CarrierBlock):
            self._common.rmatmul(vectors, out)
            return
        sums = _column_sums(vectors, self.space)
        lists.rmatmul(block.usual, block.starts, block.carriers, self.values, vectors, sums, out)
        rows = np.zeros((len(block.common), out.shape[1]))
        self._common.rmatmul(vectors, rows)
        out[block.usual == COMMON] += rows

    @classmethod
    def sum_gram_times(cls, blocks: Iterable[Self], side: int, vectors: np.ndarray) -> np.ndarray:
        """As for any block, but what goes through all samples is done once for many blocks of rare variants."""
        if side != SAMPLES:
            return super().sum_gram_times(blocks, side, vectors)
        vectors = np.require(vectors, FLOAT64, ["C", "W"])
        total, shared_row = np.zeros(vectors.shape), np.zeros(vectors.shape[1])
        pool: _Pool | None = None
        for z in blocks:
            block = z._compact
            if not isinstance(block, CarrierBlock):
                z._common.add_gram_times(vectors, total)
                continue
            if pool is None:
                pool, sums = _Pool(z, vectors, total), _column_sums(vectors, z.space)
            arrays = block.usual, block.starts, block.carriers, z.values
            inner = z.space.array("inner", (z.shape[1], vectors.shape[1]), FLOAT64)
            inner[:] = 0
            lists.rmatmul(*arrays, vectors, sums, inner)
            lists.matmul(*arrays, inner, total, shared_row)
            pool.add(z._common)
        if pool is not None:
            pool.flush()
            total += shared_row
        return total

    def dense(self) -> np.ndarray:
        out = self.space.array("centred", self.shape[::-1], self.values.dtype)
        kernels.decode(self.block.codes, self.values, out)
        return out.T

    @cached_property
    def _compact(self) -> PackedBlock:
        return self.block.compact()

    @cached_property
    def _common(self) -> _Columns:
        """The columns of Z that have no lists."""
        block = self._compact
        if isinstance(block, CarrierBlock):
            return _Columns(block.common_block(), self.values[block.usual == COMMON])
        return _Columns(block, self.values)


def _for_kernels(vectors: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`vectors` as C-ordered float64. The kernels address both arrays by flat positions."""
    assert out.flags.c_contiguous and out.dtype == FLOAT64 and out.shape[1] == vectors.shape[1]
    return np.require(vectors, FLOAT64, ["C", "W"])


def _column_sums(vectors: np.ndarray, space: Workspace) -> np.ndarray:
    return product(np.ones((1, len(vectors))), vectors, np.empty((1, vectors.shape[1])), space)[0]


class _Columns:
    """Columns of Z as a `block` without lists and its `values`, which are multiplied by lookup tables."""

    def __init__(self, block: PackedBlock, values: np.ndarray) -> None:
        self.block, self.values, self.space = block, values, block.space

    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._run(kernels.matmul, vectors, out, self.values.dtype)

    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        self._run(kernels.rmatmul, vectors, out, np.dtype(f"i{self.values.itemsize}"))

    def add_gram_times(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """out += ZZᵀ @ vectors."""
        inner = self.space.array("inner", (len(self.values), vectors.shape[1]), FLOAT64)
        inner[:] = 0
        self.rmatmul(vectors, inner)
        self.matmul(inner, out)

    @cached_property
    def _words(self) -> np.ndarray:
        """The codes rearranged for the kernels, 32 variants of one sample to a word."""
        block = self.block
        if isinstance(block, InterleavedBlock) and not block.lead:
            return block.words
        words = self.space.array("words", _words_shape(*block.shape), np.uint64)
        if isinstance(block, InterleavedBlock):
            kernels.drop_lead(block.words, block.lead, words)
        else:
            _interleave(block.codes, words, self.space)
        return words

    def _run(self, kernel: Callable[..., None], vectors: np.ndarray, out: np.ndarray, scratch: np.dtype) -> None:
        """Call a product kernel with scratch arrays of the dtype `scratch`."""
        samples, variants = self.block.shape
        if not variants:
            return
        rows = self.space.array("rows", (ceil_div(samples, ceil_div(samples, _SAMPLES_AT_ONCE)), LANES), scratch)
        table = self.space.array("table", (kernels.TABLE_ROWS, LANES), scratch)
        kernel(self._words, self.values, vectors, out, rows, table)


class _Pool:
    """Adds ZZᵀ @ vectors to `out` for the few common columns of many blocks, a quarter of the block `like` at a time.

    A product by tables has a cost for each sample however few the columns are.
    """

    def __init__(self, like: PackedStandardised, vectors: np.ndarray, out: np.ndarray) -> None:
        (self.samples, variants), self.space = like.shape, like.space
        room = variants // 4 // kernels.BATCH * kernels.BATCH or ceil_div(variants, 4)
        self.codes = self.space.array("pool", (room, ceil_div(self.samples, 4)), np.uint8)
        self.values = np.empty((room, 4), like.values.dtype)
        self.vectors, self.out = vectors, out
        self.count = 0

    def add(self, columns: _Columns) -> None:
        codes, values = columns.block.codes, columns.values
        while len(codes):
            taken = min(len(codes), len(self.codes) - self.count)
            places = slice(self.count, self.count + taken)
            self.codes[places], self.values[places] = codes[:taken], values[:taken]
            codes, values = codes[taken:], values[taken:]
            self.count += taken
            if self.count == len(self.codes):
                self.flush()

    def flush(self) -> None:
        """Multiply by the columns that are waiting."""
        block = PackedBlock(self.codes[: self.count], self.samples, self.space)
        _Columns(block, self.values[: self.count]).add_gram_times(self.vectors, self.out)
        self.count = 0
