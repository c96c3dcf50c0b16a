"""HDF5 datasets as stored arrays, by the fastest route that their layout allows."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from bigpca.arrays.base import SLOW_RATE, Box, PlainArray, StoredArray, plain_grain
from bigpca.arrays.chunked import SMALLEST_DIRECT_CHUNK, Address, ChunkedArray
from bigpca.arrays.location import Location
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError, optional

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


@contextlib.contextmanager
def open_hdf5(location: Location) -> Iterator[h5py.File]:
    """The file, read-only. It opens even where locks are refused, as on some cluster file systems."""
    with contextlib.ExitStack() as stack:
        target = location.path if location.local else stack.enter_context(location.open())
        try:
            try:
                file = h5py.File(target, "r")
            except OSError as error:
                if "lock" not in str(error):
                    raise
                file = h5py.File(target, "r", locking=False)
        except OSError as error:
            raise InputError(f"Cannot open {location} as HDF5 ({error}). Copy or write it again.") from error
        with file:
            yield file


def hdf5_array(dataset: h5py.Dataset, location: Location) -> StoredArray:
    """A description of `dataset`, which lies in the file at `location`, that outlives the open file."""
    if dataset.file.filename != location.path and location.local:  # Reached through an external link.
        location = Location.of(dataset.file.filename)
    filters = _filters(dataset)
    ordinary = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype) and not dataset.file.userblock_size
    if ordinary and dataset.id.get_offset() is not None:
        return PlainArray(location, dataset.id.get_offset(), dataset.shape, dataset.dtype)
    if ordinary and dataset.chunks and filters in ([], [_DEFLATE], [_SHUFFLE, _DEFLATE]):
        large = math.prod(dataset.chunks) * dataset.dtype.itemsize >= SMALLEST_DIRECT_CHUNK
        if large and not (array := _DirectChunks(dataset, location, filters)).irregular:
            return array
    return LibraryArray(dataset, location)


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]


class _DirectChunks(ChunkedArray):
    def __init__(self, dataset: h5py.Dataset, location: Location, filters: list[int]) -> None:
        super().__init__(dataset.shape, dataset.dtype, dataset.chunks, dataset.fillvalue, bool(filters))
        self.location, self.shuffled = location, _SHUFFLE in filters
        self.irregular = False  # Whether any chunk skipped a filter.
        self.extents: dict[tuple[int, ...], tuple[int, int]] = {}
        dataset.id.chunk_iter(self._record)
        if filters:
            self.scratch += self.chunk_bytes
        if filters or not location.local:
            self.rate = SLOW_RATE

    def _record(self, chunk: Any) -> None:
        index = tuple(start // size for start, size in zip(chunk.chunk_offset, self.chunks, strict=True))
        self.extents[index] = chunk.byte_offset, chunk.size
        self.irregular |= bool(chunk.filter_mask)

    def address(self, index: tuple[int, ...], space: Workspace) -> Address | None:
        return Address(self.location, *self.extents[index]) if index in self.extents else None

    def decode(self, stored: np.ndarray, out: np.ndarray) -> None:
        entries = np.frombuffer(zlib.decompress(stored.data, bufsize=len(out)), np.uint8).reshape(len(out))
        if self.shuffled:
            for byte, plane in enumerate(entries.reshape(self.dtype.itemsize, -1)):
                out[byte :: self.dtype.itemsize] = plane
        else:
            out[:] = entries


class LibraryArray(StoredArray):
    """A dataset that h5py reads. Without a `location` it stays open, and can be read in this process only."""

    def __init__(self, dataset: h5py.Dataset, location: Location | None) -> None:
        self.location, self.key, self.shape, self.dtype = location, dataset.name, dataset.shape, dataset.dtype
        self.dataset = None if location else dataset
        self.filters = _filters(dataset)
        self.grain = dataset.chunks or plain_grain(self.shape, self.dtype)
        self.rate, self.scratch = SLOW_RATE, 3 * math.prod(self.grain) * self.dtype.itemsize

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        if not all(h5py.h5z.filter_avail(code) for code in self.filters):
            optional("hdf5plugin", "formats", f"The compression of {self.location}")
        with contextlib.ExitStack() as stack:
            dataset = stack.enter_context(open_hdf5(self.location))[self.key] if self.location else self.dataset
            try:
                dataset.read_direct(out, box)  # type: ignore[union-attr]
            except OSError as error:
                raise InputError(f"{self.location} is damaged ({error}). Copy or write it again.") from error
