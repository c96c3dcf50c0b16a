"""Compressed sparse matrices, in memory or as three stored arrays."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Workspace
from bigpca.blocks.sparse import SparseBlock, stretches, value_dtype
from bigpca.errors import InputError
from bigpca.io.arrays.base import StoredArray, matrix_shape
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

_SLACK = 1.25  # How many more entries than the average a tile may hold.
_FEW_LINES = 4096


def from_compressed(matrix: Any) -> Source:
    """A view of SciPy's CSR or CSC matrix."""
    axis, shape = SAMPLES if matrix.format == "csr" else FEATURES, matrix.shape
    source = SparseSource(matrix.data, matrix.indices, matrix.indptr, shape, axis, None)
    few = shape[axis] <= min(_FEW_LINES, shape[1 - axis] // 4)
    return _FewLines(source) if few and matrix.has_sorted_indices else source


class SparseSource(Source):
    """CSR if `axis` is SAMPLES, or else CSC. Without a `file` it can be read in this process only."""

    def __init__(
        self,
        data: StoredArray | np.ndarray,
        indices: StoredArray | np.ndarray,
        indptr: np.ndarray,
        shape: tuple[int, ...],
        axis: int,
        file: Location | None,
    ) -> None:
        self.data, self.indices, self.axis, self.what = data, indices, axis, file or "The sparse matrix"
        shape = matrix_shape(tuple(map(int, shape)), data.dtype, self.what)
        count, breadth = shape[axis], shape[1 - axis]
        if breadth >= 2**31:
            raise InputError(f"{self.what} has lines of {breadth:,} entries, and the limit is 2³¹ − 1. Split it.")
        if fault := _fault(data, indices, indptr, count):
            raise InputError(f"{self.what} is damaged: {fault}. Write it again.")
        self.indptr = indptr.astype(np.int64, copy=False)
        entries, dtype = max(1, int(self.indptr[-1])), value_dtype(data.dtype)
        stored = [array for array in (data, indices) if isinstance(array, StoredArray)]
        lines = min(count, max((math.ceil(array.chunk_shape[0] * count / entries) for array in stored), default=1))
        # Bytes for each entry: as read, and converted to the block's types.
        held = sum(array.dtype.itemsize for array in stored)
        held += dtype.itemsize * (data.dtype != dtype) + 4 * (indices.dtype.itemsize != 4)
        self.storage = Storage(
            shape,
            dtype,
            chunk_shape=(lines, breadth) if axis == SAMPLES else (breadth, lines),
            kind="sparse",
            axes=(axis,),
            density=entries / (count * breadth),
            rate=min((array.rate for array in stored), default=2e10),
            scratch=sum(array.scratch for array in stored) + held * int(np.diff(self.indptr).max()),
            copies=_SLACK * held / (dtype.itemsize + 4),
        )
        notes = tuple(Note(note, "change") for array in stored for note in array.notes)
        self.traits = Traits(files=(file,) if file else (), local=file is None, records=notes)

    def cuts(self, axis: int, size: int) -> list[int]:
        """Stretches of `size` lines, or fewer where the lines are fuller than on average."""
        if axis != self.axis:
            return super().cuts(axis, size)
        count, edges = self.shape[axis], [0]
        most = math.ceil(_SLACK * min(size, count) * int(self.indptr[-1]) / count)
        while (start := edges[-1]) < count:
            within = int(np.searchsorted(self.indptr, self.indptr[start] + most, side="right")) - 1
            edges.append(min(start + size, max(within, start + 1)))
        return edges

    def read(self, tile: Tile, space: Workspace) -> SparseBlock:
        lines = tile[self.axis]
        starts = self.indptr[lines.start : lines.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        data, indices = _read(self.data, entries, space, "data"), _read(self.indices, entries, space, "indices")
        shape, owned = self.whole.with_span(self.axis, lines).shape, isinstance(self.data, StoredArray)
        block = SparseBlock.checked((data, indices, starts - starts[0]), shape, self.axis, space, owned, self.what)
        return block.take(*tile.with_span(self.axis, EVERY))


class _FewLines(Source):
    """A few long sorted lines in memory, such as a tall CSC matrix. Bisection lets it be streamed across them too."""

    def __init__(self, parent: SparseSource) -> None:
        self.parent, self.traits, stored = parent, parent.traits, parent.storage
        self.storage = replace(stored, axes=(SAMPLES, FEATURES), chunk_shape=(1, 1), copies=stored.copies + 4, rate=2e9)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == self.parent.axis else super().cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> SparseBlock:
        parent: Any = self.parent
        lines, across = tile[parent.axis], tile[1 - parent.axis]
        if across == self.whole[1 - parent.axis]:
            return parent.read(tile, space)
        first = self._bisect(lines, across.start)
        entries, starts = stretches(first, self._bisect(lines, across.stop))
        indices = parent.indices[entries] - parent.indices.dtype.type(across.start)
        return SparseBlock.checked((parent.data[entries], indices, starts), tile.shape, parent.axis, space, owned=True)

    def _bisect(self, lines: slice, index: int) -> np.ndarray:
        """Each line's first entry at or after `index`. At the two ends no entry is skipped, even a damaged one."""
        parent: Any = self.parent
        low, high = parent.indptr[:-1][lines].copy(), parent.indptr[1:][lines].copy()
        if index in (0, self.shape[1 - parent.axis]):
            return high if index else low
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            before = parent.indices[middle] < index
            low[open_[before]], high[open_[~before]] = middle[before] + 1, middle[~before]
        return low


def _read(array: StoredArray | np.ndarray, entries: slice, space: Workspace, name: str) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array[entries]
    out = space.array(name, (entries.stop - entries.start,), array.dtype)
    if len(out):
        array.read((entries,), out, space.child(name))
    return out


def _fault(data: Any, indices: Any, indptr: np.ndarray, count: int) -> str | None:
    if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
        return "its indices are not whole numbers"
    if indptr.shape != (count + 1,) or len(data.shape) != 1 or len(indices.shape) != 1:
        return f"its arrays do not suit {count:,} rows or columns"
    if indptr[0] != 0 or np.any(indptr[1:] < indptr[:-1]):
        return "its indptr does not rise from 0"
    if indptr[-1] > min(data.shape[0], indices.shape[0]):
        return f"its indptr counts {indptr[-1]:,} entries, and it has {min(data.shape[0], indices.shape[0]):,}"
    return None


MOST_EMPTY_LINES = 20_000_000


def check_lines(lines: int, entries: int, where: object) -> None:
    """Each compressed row or column takes memory, so a tiny file could ask for any amount with empty ones."""
    if lines > entries + MOST_EMPTY_LINES:
        raise InputError(
            f"{where} claims {lines:,} rows or columns for {entries:,} entries, and at most {MOST_EMPTY_LINES:,} may "
            "be empty. Correct its shape, or write it without the empty ones."
        )
