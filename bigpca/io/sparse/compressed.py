"""Sources of CSR and CSC matrices, in memory or as three stored arrays.

A line is what the matrix is compressed by: a row of CSR, or a column of CSC.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Workspace, ceil_div
from bigpca.blocks.sparse import SparseBlock, concatenated_ranges, value_dtype
from bigpca.errors import InputError
from bigpca.io.arrays.base import StoredArray, matrix_shape
from bigpca.io.location import Location
from bigpca.io.metadata import Storage, Tile, Traits
from bigpca.io.source import Source

_SLACK = 1.25  # A tile may hold this many times the entries of an average tile of its shape.
_FEW_LINES = 4096
_MOST_EMPTY_LINES = 20_000_000


def from_compressed(matrix: Any) -> Source:
    """Return a source that reads SciPy's CSR or CSC `matrix` in place."""
    axis = SAMPLES if matrix.format == "csr" else FEATURES
    source = SparseSource(matrix.data, matrix.indices, matrix.indptr, matrix.shape, axis, None)
    few_lines = matrix.shape[axis] <= min(_FEW_LINES, matrix.shape[1 - axis] // 4)
    return _FewLines(source) if few_lines and matrix.has_sorted_indices else source


def check_lines(n_lines: int, n_entries: int, where: object) -> None:
    """Raise if too many lines are empty. Each takes memory, so a tiny file could otherwise ask for any amount."""
    if n_lines > n_entries + _MOST_EMPTY_LINES:
        raise InputError(
            f"{where} claims {n_lines:,} rows or columns for {n_entries:,} entries, and at most "
            f"{_MOST_EMPTY_LINES:,} may be empty. Correct its shape, or write it without the empty ones."
        )


class SparseSource(Source):
    """A CSR matrix if `axis` is SAMPLES, or else CSC. Without a `file` it can be read in this process only."""

    def __init__(
        self,
        data: StoredArray | np.ndarray,
        indices: StoredArray | np.ndarray,
        indptr: np.ndarray,
        shape: tuple[int, ...],
        axis: int,
        file: Location | None,
    ) -> None:
        self.data = data
        self.indices = indices
        self.axis = axis
        self.origin = file or "The sparse matrix"
        shape = matrix_shape(tuple(map(int, shape)), data.dtype, self.origin)
        n_lines, line_length = shape[axis], shape[1 - axis]
        if line_length >= 2**31:
            raise InputError(f"{self.origin} has lines of {line_length:,} entries, and the limit is 2³¹ − 1. Split it.")
        if damage := _find_damage(data, indices, indptr, n_lines):
            raise InputError(f"{self.origin} is damaged: {damage}. Write it again.")
        self.indptr = indptr.astype(np.int64, copy=False)

        n_entries = max(1, int(self.indptr[-1]))
        dtype = value_dtype(data.dtype)
        stored = [array for array in (data, indices) if isinstance(array, StoredArray)]
        chunk_entries = max((array.chunk_shape[0] for array in stored), default=0)
        chunk_lines = min(n_lines, max(1, ceil_div(chunk_entries * n_lines, n_entries)))
        # Each entry is held as it was read, and again where it is converted to the block's types.
        entry_bytes = sum(array.dtype.itemsize for array in stored)
        if data.dtype != dtype:
            entry_bytes += dtype.itemsize
        if indices.dtype.itemsize != 4:
            entry_bytes += 4
        self.storage = Storage(
            shape,
            dtype,
            chunk_shape=(chunk_lines, line_length) if axis == SAMPLES else (line_length, chunk_lines),
            kind="sparse",
            axes=(axis,),
            density=n_entries / (n_lines * line_length),
            rate=min((array.rate for array in stored), default=2e10),
            scratch=sum(array.scratch for array in stored) + entry_bytes * int(np.diff(self.indptr).max()),
            copies=_SLACK * entry_bytes / (dtype.itemsize + 4),
        )
        notes = tuple(note for array in stored for note in array.records)
        linked = [other for array in stored for other in array.linked]
        files = tuple(dict.fromkeys([file, *linked])) if file else ()
        self.traits = Traits(files=files, local=file is None, records=notes)

    def cuts(self, axis: int, size: int) -> list[int]:
        """Return edges that are `size` lines apart, or closer where the lines are fuller than on average."""
        if axis != self.axis:
            return super().cuts(axis, size)
        n_lines = self.shape[axis]
        most_entries = math.ceil(_SLACK * min(size, n_lines) * int(self.indptr[-1]) / n_lines)
        edges = [0]
        while edges[-1] < n_lines:
            start = edges[-1]
            stop = int(np.searchsorted(self.indptr, self.indptr[start] + most_entries, side="right")) - 1
            edges.append(min(start + size, max(stop, start + 1)))
        return edges

    def read(self, tile: Tile, space: Workspace) -> SparseBlock:
        lines = tile[self.axis]
        starts = self.indptr[lines.start : lines.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        data = _read_entries(self.data, entries, space, "data")
        indices = _read_entries(self.indices, entries, space, "indices")
        shape = self.whole.with_span(self.axis, lines).shape
        owned = isinstance(self.data, StoredArray)
        block = SparseBlock.checked((data, indices, starts - starts[0]), shape, self.axis, space, owned, self.origin)
        return block.take(*tile.with_span(self.axis, EVERY))


class _FewLines(Source):
    """A matrix in memory with a few long sorted lines, such as tall CSC, which bisection can read along either axis."""

    def __init__(self, parent: SparseSource) -> None:
        self.parent = parent
        self.traits = parent.traits
        self.storage = replace(
            parent.storage, axes=(SAMPLES, FEATURES), chunk_shape=(1, 1), copies=parent.storage.copies + 4, rate=2e9
        )

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == self.parent.axis else super().cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> SparseBlock:
        parent: Any = self.parent
        lines, across = tile[parent.axis], tile[1 - parent.axis]
        if across == self.whole[1 - parent.axis]:
            return parent.read(tile, space)
        entries, starts = concatenated_ranges(self._bisect(lines, across.start), self._bisect(lines, across.stop))
        indices = parent.indices[entries] - parent.indices.dtype.type(across.start)
        return SparseBlock.checked((parent.data[entries], indices, starts), tile.shape, parent.axis, space, owned=True)

    def _bisect(self, lines: slice, index: int) -> np.ndarray:
        """Return the position of each line's first entry at or after `index`."""
        parent: Any = self.parent
        low = parent.indptr[:-1][lines].copy()
        high = parent.indptr[1:][lines].copy()
        # At the two ends no entry is skipped, so that a damaged one outside the shape is read and reported.
        if index in (0, self.shape[1 - parent.axis]):
            return high if index else low
        while len(searching := np.flatnonzero(low < high)):
            middle = (low[searching] + high[searching]) // 2
            before = parent.indices[middle] < index
            low[searching[before]] = middle[before] + 1
            high[searching[~before]] = middle[~before]
        return low


def _read_entries(array: StoredArray | np.ndarray, entries: slice, space: Workspace, name: str) -> np.ndarray:
    """Return `array[entries]`: a view if the array is in memory, or else a copy in the buffer `name` of `space`."""
    if isinstance(array, np.ndarray):
        return array[entries]
    out = space.array(name, (entries.stop - entries.start,), array.dtype)
    if len(out):
        array.read((entries,), out, space.child(name))
    return out


def _find_damage(
    data: StoredArray | np.ndarray, indices: StoredArray | np.ndarray, indptr: np.ndarray, n_lines: int
) -> str | None:
    """Return what is wrong with the types and lengths of the three arrays, as a clause, or None."""
    if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
        return "its indices are not whole numbers"
    if indptr.shape != (n_lines + 1,) or len(data.shape) != 1 or len(indices.shape) != 1:
        return f"its arrays do not suit {n_lines:,} rows or columns"
    if indptr[0] != 0 or np.any(indptr[1:] < indptr[:-1]):
        return "its indptr does not rise from 0"
    if indptr[-1] > min(data.shape[0], indices.shape[0]):
        return f"its indptr counts {indptr[-1]:,} entries, and it has {min(data.shape[0], indices.shape[0]):,}"
    return None
