"""A view of a sparse matrix that is decoded once, and from then on read from scratch files.

A line is a row of CSR or a column of CSC. Any range of lines can be read back, so passes need not share their tiles.
Indices and whole numbers are stored in the fewest bytes that hold them exactly: three in all for an entry of counts.
"""

from __future__ import annotations

import threading
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks.base import EVERY, Block, Workspace
from bigpca.blocks.kernels import sparse as kernels
from bigpca.blocks.sparse import SparseBlock, converted
from bigpca.engine.cache import ScratchSpace, is_in_memory, worth_a_scratch_file
from bigpca.engine.runtime import Resources
from bigpca.io.dask_array import DaskSource
from bigpca.io.location import bytes_of
from bigpca.io.metadata import Tile
from bigpca.io.source import Source
from bigpca.resources import scratch_folder

_RATE = 2e9  # Bytes of blocks a second from one thread, as in `Storage.rate`.


@contextmanager
def cached_lines(source: Source, resources: Resources) -> Iterator[Source]:
    """Yield the same matrix, which within the block is decoded only once while there is disk space.

    After the block the view reads `source` again. A source is yielded as it is unless it is sparse, slow to decode,
    and read by this process.
    """
    storage = source.storage
    in_lines = storage.kind == "sparse" and len(storage.axes) == 1 and not isinstance(source, DaskSource)
    slow = in_lines and not resources.workers and worth_a_scratch_file(source, resources.threads, storage.nbytes // 2)
    if not slow or is_in_memory(scratch_folder()):
        yield source
        return
    store = _LineStore(open=True)
    try:
        yield CachedLines(source, store)
    finally:
        store.close()


class CachedLines(Source):
    """The sparse source `parent`, read through scratch files. See `cached_lines`."""

    def __init__(self, parent: Source, store: _LineStore) -> None:
        self.parent, self._store = parent, store
        self.storage = replace(parent.storage, rate=_RATE, copies=parent.storage.copies + 2)
        self.traits, self.derivation = parent.traits, parent.derivation
        self.samples, self.features = parent.samples, parent.features

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        (axis,) = self.storage.axes
        lines = self.whole.with_span(axis, tile[axis])
        stored = self._store.read(tile[axis], space)
        if stored is not None:
            return SparseBlock(stored, lines.shape, axis, space, owned=True).take(*tile.with_span(axis, EVERY))
        block = self.parent.read(tile, space)
        if tile == lines and isinstance(block, SparseBlock) and block.axis == axis:
            self._store.write(tile[axis], block, space)
        return block


class _Piece(NamedTuple):
    """The lines `first` to `last`, whose starts, indices and data follow one another in `file` from `offset`."""

    first: int
    last: int
    file: ScratchSpace
    offset: int
    entries: int
    index_dtype: np.dtype
    stored_dtype: np.dtype
    dtype: np.dtype  # That of the data in a block.

    def starts(self, first: int, last: int) -> np.ndarray:
        """Return the entries at which the lines `first` to `last` start, and at which the last of them ends."""
        out = np.empty(last - first + 1, np.uint64)
        self.file.read(self.offset + 8 * (first - self.first), out)
        return out

    def read(self, entry: int, data: np.ndarray, indices: np.ndarray, space: Workspace) -> None:
        """Fill `data` and `indices` with the entries from `entry` on."""
        offset = self.offset + 8 * (self.last - self.first + 1)
        for out, dtype in ((indices, self.index_dtype), (data, self.stored_dtype)):
            stored = out if dtype == out.dtype else space.array("narrow", out.shape, dtype)
            self.file.read(offset + entry * dtype.itemsize, stored)
            if stored is not out:
                np.copyto(out, stored, casting="unsafe")
            offset += self.entries * dtype.itemsize


class _LineStore:
    """Ranges of lines in scratch files. Each thread writes to its own, since writes to one file take turns."""

    def __init__(self, open: bool = False) -> None:
        self._open = open
        self._pieces: list[_Piece] = []  # In order of their first lines.
        self._ends: dict[int, tuple[ScratchSpace, int]] = {}  # By thread: its file, and how much of it is used.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process stores nothing."""
        return _LineStore, ()

    def close(self) -> None:
        """Delete the files, and store nothing more."""
        with self._lock:
            self._open, self._pieces, self._ends = False, [], {}

    def write(self, lines: slice, block: SparseBlock, space: Workspace) -> None:
        """Store `block`, which holds `lines`, if there is disk space."""
        if not self._open:
            return
        thread = threading.get_ident()
        file, start = self._ends.get(thread) or (ScratchSpace(), 0)
        index_dtype = np.dtype(np.uint16 if block.shape[1 - block.axis] <= 2**16 else np.uint32)
        indices, data = converted(block.indices, index_dtype, space, "narrow indices"), _narrowed(block.data, space)
        end = start
        for array in (block.starts, indices, data):
            if not file.write(end, bytes_of(array)):
                self._ends[thread] = file, start
                return
            end += array.nbytes
        piece = _Piece(lines.start, lines.stop, file, start, len(data), index_dtype, data.dtype, block.data.dtype)
        with self._lock:
            self._ends[thread] = file, end
            # No piece lies within another, so the last that starts at or before a line is the one to look in.
            at = stop = bisect_right(self._pieces, piece.first - 1, key=attrgetter("first"))
            while stop < len(self._pieces) and self._pieces[stop].last <= piece.last:
                stop += 1
            del self._pieces[at:stop]
            insort(self._pieces, piece, key=attrgetter("first"))

    def read(self, lines: slice, space: Workspace) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return the data, indices and starts of `lines` in the buffers of `space`, or None unless all are stored."""
        parts = [(piece, piece.starts(first, last)) for piece, first, last in self._covering(lines)]
        if not parts:
            return None
        lengths = np.concatenate([np.zeros(1, np.uint64), *(np.diff(starts) for _, starts in parts)])
        size = int(lengths.sum())
        data = space.array("data", (size,), np.result_type(*{piece.dtype for piece, _ in parts}))
        indices = space.array("indices", (size,), np.uint32)
        filled = 0
        for piece, starts in parts:
            entries = slice(filled, filled + int(starts[-1] - starts[0]))
            piece.read(int(starts[0]), data[entries], indices[entries], space)
            filled = entries.stop
        return data, indices, np.cumsum(lengths)

    def _covering(self, lines: slice) -> list[tuple[_Piece, int, int]]:
        """Return the pieces that hold `lines`, each with the first and last line to take from it, or [] if any lack."""
        found, first = [], lines.start
        with self._lock:
            while first < lines.stop:
                at = bisect_right(self._pieces, first, key=attrgetter("first")) - 1
                if at < 0 or self._pieces[at].last <= first:
                    return []
                last = min(self._pieces[at].last, lines.stop)
                found.append((self._pieces[at], first, last))
                first = last
        return found


def _narrowed(data: np.ndarray, space: Workspace) -> np.ndarray:
    """Return `data` as uint8 or uint16 if that is exact, or else as it is."""
    for dtype in (np.uint8, np.uint16):
        narrow = space.array("narrow", data.shape, dtype)
        if kernels.copy_if_exact(data, narrow):
            return narrow
    return data
