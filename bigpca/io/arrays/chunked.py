"""Chunked HDF5 and Zarr arrays, decoded straight into the caller's buffer on the caller's thread.

The libraries only describe the chunks, wherever the layout and the codec are common ones. h5py takes 1.8 times as long
to read gzip chunks on one thread, and holds one lock for all threads. Zarr takes 2.3 times as long for Zstandard
chunks, since it runs all reads through one event loop and copies each chunk twice.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigpca.blocks.base import Workspace, ceil_div
from bigpca.errors import InputError
from bigpca.io.arrays.base import Box, StoredArray, plain_chunk_shape, read_box, reuse_file, thread_state
from bigpca.io.arrays.codecs import DECODING_ERRORS, Coding
from bigpca.io.location import Address, Location, bytes_of, fetch, read_bytes
from bigpca.notes import Note

Index = tuple[int, ...]  # The position of a chunk in the grid of chunks.

_LONG_ROW = 2048  # Bytes from which a row is worth a read of its own.


class _Piece(NamedTuple):
    """The part of one chunk that a read needs: the entries `within` the chunk at the index `at` go to `out`."""

    at: Index
    address: Address
    within: Box
    out: np.ndarray


class ChunkedArray(StoredArray):
    """A regular grid of whole chunks in the file or folder at `location`. Subclasses say where each lies."""

    def __init__(
        self, location: Location, shape: tuple[int, ...], dtype: np.dtype, coding: Coding, fill: object
    ) -> None:
        self.location, self.shape, self.dtype, self.coding, self.fill = location, shape, dtype, coding, fill
        self.chunks = coding.shape
        self.rate = coding.rate
        if coding.plain:
            self.chunk_shape = plain_chunk_shape(self.chunks, dtype) if location.local else self.chunks
            in_place = self.chunks[1:] == shape[1:] or self._by_rows(1)
            self.scratch = 0 if in_place and coding.dtype == dtype and location.local else coding.size
        else:
            self.chunk_shape, self.scratch = self.chunks, coding.scratch
        if not location.local:
            self._allow_for_latency()

    @property
    def held(self) -> int:
        return 0 if self.coding.plain else math.prod(map(min, self.chunks, self.shape))

    @abstractmethod
    def address(self, index: Index, space: Workspace) -> Address | None:
        """Return where the chunk at `index` is stored, or None if it is known that it was never written."""

    def confirm_absent(self, address: Address) -> None:
        """Raise unless the file at `address` is allowed to be absent, which means that it holds the fill value."""
        raise InputError(f"{self.location} no longer exists. Restore it and run again.")

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        space = space.child("chunks")
        buffers = thread_state(space).get("buffers")
        if buffers is None or buffers.owner is not self:
            buffers = thread_state(space)["buffers"] = _Buffers(self, space)
        wanted = self._wanted(box, out, buffers, space)
        if self.location.local:
            for key, together in itertools.groupby(wanted, lambda piece: piece.address.key):
                self._read_file(key, together, buffers, space)
        else:
            self._read_remote(wanted, buffers, space)

    def _wanted(self, box: Box, out: np.ndarray, buffers: _Buffers, space: Workspace) -> Iterator[_Piece]:
        """Yield the pieces that need a read, and fill in the others: unwritten chunks and the one decoded last."""
        for index, within, place in _chunks_of(box, self.chunks):
            if index == buffers.held:
                out[place] = buffers.entries[within]
            elif (address := self.address(index, space)) is None:
                out[place] = self.fill
            else:
                yield _Piece(index, address, within, out[place])

    def _read_file(self, key: str, wanted: Iterator[_Piece], buffers: _Buffers, space: Workspace) -> None:
        """Read the pieces that lie in one local file."""
        try:
            file = reuse_file(self, f"{self.location.path}/{key}" if key else self.location.path, space)
        except FileNotFoundError:
            for piece in wanted:
                self._fill(piece)
            return
        length = os.fstat(file.fileno()).st_size
        for piece in wanted:
            _, offset, size, whole = piece.address
            size = length if whole else size
            self._check_size(piece, size, length - offset)
            if self.coding.plain:
                self._read_plain(file, piece, buffers)
            else:
                stored = buffers.stored[:size]
                read_bytes(file, offset, stored)
                self._decode(stored, piece, buffers, space)

    def _read_remote(self, wanted: Iterator[_Piece], buffers: _Buffers, space: Workspace) -> None:
        def request(piece: _Piece) -> tuple[Address, _Piece]:
            key, _, size, whole = piece.address
            self._check_size(piece, size, size)
            return Address(key, 0, size + 1) if whole else piece.address, piece

        for piece, stored in fetch(self.location, map(request, wanted)):
            if stored is None:
                self._fill(piece)
            else:
                self._check_size(piece, len(stored) if piece.address.whole else piece.address.size, len(stored))
                self._decode(stored, piece, buffers, space)

    def _fill(self, piece: _Piece) -> None:
        self.confirm_absent(piece.address)
        piece.out[...] = self.fill

    def _check_size(self, piece: _Piece, size: int, available: int) -> None:
        if available < size:
            raise self._damaged(piece, "the file ends before it does")
        if size > self.coding.largest or (self.coding.plain and size != self.coding.size):
            raise self._damaged(piece, f"it has {size:,} bytes for entries of {self.coding.size:,}")

    def _decode(self, stored: memoryview, piece: _Piece, buffers: _Buffers, space: Workspace) -> None:
        """Decode a chunk, straight into the output if all of it is wanted as it is."""
        coding, out = self.coding, piece.out
        try:
            if out.shape == self.chunks and out.flags.c_contiguous and out.dtype == coding.dtype and not coding.order:
                coding.decode(stored, bytes_of(out), space)
                return
            buffers.held = None
            coding.decode(stored, buffers.decoded, space)
        except DECODING_ERRORS as error:
            raise self._damaged(piece, error) from error
        out[...] = buffers.entries[piece.within]
        buffers.held = piece.at

    def _read_plain(self, file: io.FileIO, piece: _Piece, buffers: _Buffers) -> None:
        """Read only the wanted rows of an uncompressed chunk."""
        _, address, within, out = piece
        whole_rows = out.shape[1:] == self.chunks[1:] and out.flags.c_contiguous
        if out.dtype == self.coding.dtype and (whole_rows or self._by_rows(out.shape[-1])):
            read_box(file, address.offset, self.chunks, within, out)
        else:
            rows = buffers.entries[: len(out)]
            read_box(file, address.offset, self.chunks, within, rows)
            out[...] = rows[:, *within[1:]]

    def _by_rows(self, width: int) -> bool:
        """Whether a read for each row of `width` entries is faster than one read of the chunk's rows and a copy."""
        return len(self.chunks) == 2 and max(width, self.chunks[1] // 8) * self.dtype.itemsize >= _LONG_ROW

    def _damaged(self, piece: _Piece, cause: object) -> InputError:
        where = self.location / piece.address.key
        return InputError(f"Chunk {piece.at} in {where} is damaged ({cause}). Copy or write the file again.")


class _Buffers:
    """One thread's buffers for `owner`, each made on first use. `held` is the index of the chunk in `decoded`."""

    def __init__(self, owner: ChunkedArray, space: Workspace) -> None:
        self.owner = owner
        self.coding = owner.coding
        self.space = weakref.proxy(space)
        self.held: Index | None = None

    @cached_property
    def stored(self) -> memoryview:
        return self.space.array("stored", (self.coding.largest,), np.uint8).data

    @cached_property
    def decoded(self) -> memoryview:
        return self.space.array("decoded", (self.coding.size,), np.uint8).data

    @cached_property
    def entries(self) -> np.ndarray:
        return self.coding.entries(np.frombuffer(self.decoded, np.uint8))


def grid_shape(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of chunks along each dimension."""
    return tuple(ceil_div(length, size) for length, size in zip(shape, chunks, strict=True))


def _chunks_of(box: Box, chunks: tuple[int, ...]) -> Iterator[tuple[Index, Box, Box]]:
    """Yield for each chunk that `box` touches its index, and the overlap relative to the chunk and to `box`."""
    for combination in itertools.product(*map(_overlaps, box, chunks)):
        index, within, place = zip(*combination, strict=True)
        yield index, within, place


def split_box(box: Box, chunks: tuple[int, ...], most: int) -> Iterator[tuple[Box, Box]]:
    """Split `box` at chunk edges into parts of at most `most` chunks, each relative to the array and to `box`."""
    counts: list[int] = []
    for part, size in zip(box[::-1], chunks[::-1], strict=True):
        counts.insert(0, max(1, min(most // math.prod(counts), ceil_div(part.stop, size))))
    for _, _, place in _chunks_of(box, tuple(count * size for count, size in zip(counts, chunks, strict=True))):
        yield tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, place, strict=True)), place


def absence_notes(written: int, total: int, fill: object, reason: str) -> tuple[Note, ...]:
    """Return a note if fewer than `total` chunks were written."""
    if written >= total:
        return ()
    return (Note(f"Chunks that are absent, and read as {fill}: {total - written:,} of {total:,}. {reason}", "change"),)


def _overlaps(part: slice, size: int) -> list[tuple[int, slice, slice]]:
    """Do what `_chunks_of` does for one dimension."""
    if part.stop <= part.start:
        return []
    found = []
    for number in range(part.start // size, ceil_div(part.stop, size)):
        start, stop = max(part.start, number * size), min(part.stop, (number + 1) * size)
        within = slice(start - number * size, stop - number * size)
        found.append((number, within, slice(start - part.start, stop - part.start)))
    return found
