"""Chunked arrays, decoded straight into the caller's buffer on the caller's thread.

h5py holds one lock for every file, and Zarr runs all reads through one event loop and copies each chunk twice.
Where the layout and the codec are common ones, only the chunk's address is taken from them.
"""

from __future__ import annotations

import itertools
import math
import zlib
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from bigpca.arrays.base import COMPRESSED_RATE, Box, StoredArray, plain_grain, read_box
from bigpca.arrays.location import Location, read_into
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

SMALLEST_DIRECT_CHUNK = 16_384  # Bytes. Below this, a loop in Python costs more than the library's locks.


class Address(NamedTuple):
    location: Location
    offset: int
    size: int


class ChunkedArray(StoredArray):
    """A regular grid of whole C-ordered chunks. Subclasses say where each lies and how to decode it."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...], fill: object, encoded: bool
    ) -> None:
        self.shape, self.dtype, self.chunks, self.fill, self.encoded = shape, dtype, chunks, fill, encoded
        self.chunk_bytes = math.prod(chunks) * dtype.itemsize
        if encoded:
            self.grain, self.rate, self.scratch = chunks, COMPRESSED_RATE, 2 * self.chunk_bytes
        else:
            self.grain = plain_grain(chunks, dtype)
            self.scratch = 0 if chunks[1:] == shape[1:] else self.chunk_bytes

    @abstractmethod
    def address(self, index: tuple[int, ...], space: Workspace) -> Address | None:
        """Where the chunk at `index` is stored, or None if it was never written."""

    @abstractmethod
    def decode(self, stored: np.ndarray, out: np.ndarray) -> None:
        """Turn the bytes of a chunk into the bytes of its entries."""

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        overlaps = (_overlaps(part, size) for part, size in zip(box, self.chunks, strict=True))
        for combination in itertools.product(*overlaps):
            index, within, place = zip(*combination, strict=True)
            address = self.address(index, space)
            if address is None:
                out[place] = self.fill
            elif self.encoded:
                self._read_encoded(address, index, within, out[place], space)
            elif address.size != self.chunk_bytes:
                raise _damaged(address, index, f"it has {address.size:,} bytes, not {self.chunk_bytes:,}")
            else:
                self._read_plain(address, within, out[place], space)

    def _read_encoded(
        self, address: Address, index: tuple[int, ...], within: Box, out: np.ndarray, space: Workspace
    ) -> None:
        if address.size > 2 * self.chunk_bytes + 4096:
            raise _damaged(address, index, "it is larger than its entries could be")
        stored = space.array("stored", (max(address.size, self.chunk_bytes),), np.uint8)[: address.size]
        with address.location.open() as file:
            read_into(file, address.offset, stored)
        direct = out.shape == self.chunks and out.flags.c_contiguous
        chunk = out if direct else space.array("chunk", self.chunks, self.dtype)
        try:
            self.decode(stored, chunk.reshape(-1).view(np.uint8))
        except (RuntimeError, ValueError, OSError, EOFError, zlib.error) as error:
            raise _damaged(address, index, error) from error
        if not direct:
            out[...] = chunk[within]

    def _read_plain(self, address: Address, within: Box, out: np.ndarray, space: Workspace) -> None:
        long_rows = out.ndim == 2 and out.shape[1] * out.itemsize >= 2048
        with address.location.open() as file:
            if long_rows or (out.shape[1:] == self.chunks[1:] and out.flags.c_contiguous):
                read_box(file, address.offset, self.chunks, within, out)
            else:
                rows = space.array("chunk", (len(out), *self.chunks[1:]), self.dtype)
                read_box(file, address.offset, self.chunks, within, rows)
                out[...] = rows[:, *within[1:]]


def _overlaps(part: slice, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk that `part` touches: its number, and the overlap as the chunk and as `part` count it."""
    found = []
    for number in range(part.start // size, -(-part.stop // size)):
        start, stop = max(part.start, number * size), min(part.stop, (number + 1) * size)
        within = slice(start - number * size, stop - number * size)
        found.append((number, within, slice(start - part.start, stop - part.start)))
    return found


def _damaged(address: Address, index: tuple[int, ...], cause: object) -> InputError:
    return InputError(f"Chunk {index} in {address.location} is damaged ({cause}). Copy or write the file again.")
