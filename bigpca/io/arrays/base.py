"""`StoredArray`, which describes an N-dimensional array in any container, and `ArraySource`, which makes it a matrix.

Uncompressed arrays are read with plain reads, not memory maps. The speed is the same, but mapped pages count as the
process's memory, and a file that shrinks under a map kills the process.
"""

from __future__ import annotations

import io
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.blocks.base import Block, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.quantised import Quantisation, QuantisedBlock
from bigpca.errors import InputError, listing
from bigpca.io.location import BATCH_BYTES, Location, bytes_of, fill, read_into, remote_scratch
from bigpca.io.metadata import PLAIN_RATE, SLOW_RATE, Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

Box = tuple[slice, ...]  # A part of an array. Its slices have explicit bounds.
SampleDims = str | Sequence[str | int] | None  # The names or positions of the dimensions that samples run along.
STORED_ROWS = (0,)  # The first dimension, whatever its name.

_SHORTEST_READ = 16_384  # Bytes below which a read costs mostly its system call.
_CUTTING_BYTES = 262_144  # Short rows are read whole, this much at a time, to cut columns from.
_THREAD_STATES: weakref.WeakKeyDictionary[Workspace, dict[str, Any]] = weakref.WeakKeyDictionary()


def thread_state(space: Workspace) -> dict[str, Any]:
    """Return a dict in which a thread remembers things from read to read. It lives as long as `space`."""
    return _THREAD_STATES.setdefault(space, {})


class _SelfClosingFile(io.FileIO):
    """A file that closes with its last reference, without a warning."""

    def __del__(self) -> None:
        self.close()


def reuse_file(owner: object, path: str, space: Workspace) -> io.FileIO:
    """Return `path`, open until this thread asks for another file. The system reads ahead only while it is open."""
    state = thread_state(space)
    if state.get("opened") != (owner, path):
        state.update(file=_SelfClosingFile(path), opened=(owner, path))
    return state["file"]


class StoredArray(ABC):
    """A small, picklable description of an array that can read any box of it. It holds no open file.

    `chunk_shape` is the box that has to be read to get any entry in it, `rate` the bytes a second that one thread
    reads, and `scratch` the bytes that a read needs beside its result.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    rate: float = PLAIN_RATE
    scratch: int = 0
    records: tuple[Note, ...] = ()  # Notes on parts that were never written.
    linked: tuple[Location, ...] = ()  # Files that hold its entries, other than the one that was opened.
    quantised: tuple[StoredArray, Quantisation] | None = None  # The small integers behind its values, if any.

    @property
    def held(self) -> int:
        """The number of entries that stay decoded from one read to the next."""
        return 0

    @abstractmethod
    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        """Read `box` into `out`, which is C-contiguous and has this dtype."""

    def _allow_for_latency(self) -> None:
        """Enlarge the chunk shape to as many rows as are worth the wait for a server, and count the buffers."""
        stripe = max(1, self.chunk_shape[0] * math.prod(self.shape[1:]) * self.dtype.itemsize)
        stripes = max(1, min(BATCH_BYTES // stripe, ceil_div(self.shape[0], self.chunk_shape[0])))
        chunk_bytes = math.prod(self.chunk_shape) * self.dtype.itemsize
        self.scratch += remote_scratch(chunk_bytes, math.prod(self.shape) * self.dtype.itemsize)
        self.chunk_shape = (self.chunk_shape[0] * stripes, *self.chunk_shape[1:])
        self.rate = SLOW_RATE


class PlainArray(StoredArray):
    """An uncompressed C-ordered array at `offset` in a file. Boxes must be whole after the second dimension."""

    def __init__(self, location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.location, self.offset, self.shape, self.dtype = location, offset, shape, dtype
        self.chunk_shape = plain_chunk_shape(shape, dtype, _SHORTEST_READ if location.local else BATCH_BYTES // 16)
        if not location.local:
            self._allow_for_latency()
        # Columns of short rows are cut from whole rows, which costs less than a read for each.
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._rows_at_once = 0
        if len(shape) > 1 and 0 < row_bytes <= _SHORTEST_READ:
            self._rows_at_once = min(shape[0], max(self.chunk_shape[0], _CUTTING_BYTES // row_bytes))
            self.scratch += self._rows_at_once * row_bytes
        needed = offset + math.prod(shape) * dtype.itemsize
        size = location.size()
        if size < needed:
            raise InputError(
                f"{location} is truncated: shape {shape} needs {needed:,} bytes, and it has {size:,}. "
                "Copy or write it again."
            )

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        if not out.size:
            return
        if self._rows_at_once and out.shape[1:] != self.shape[1:]:
            for start in range(0, len(out), self._rows_at_once):
                part = out[start : start + self._rows_at_once]
                first = box[0].start + start
                rows = space.array("whole rows", (len(part), *self.shape[1:]), self.dtype)
                self.read((slice(first, first + len(part)), slice(0, self.shape[1])), rows, space)
                part[...] = rows[:, box[1]]
        elif self.location.local:
            read_box(reuse_file(self, self.location.path, space), self.offset, self.shape, box, out)
        else:
            fill(self.location, ((at, bytes_of(part)) for at, part in _stretches(self.offset, self.shape, box, out)))


def plain_chunk_shape(shape: tuple[int, ...], dtype: np.dtype, shortest: int = _SHORTEST_READ) -> tuple[int, ...]:
    """Return the chunk shape of a C-ordered array: a stretch of one row that has at least `shortest` bytes."""
    entry = max(1, math.prod(shape[2:]) * dtype.itemsize)
    return (1, *(min(size, ceil_div(shortest, entry)) for size in shape[1:2]), *shape[2:])


def read_box(file: Any, offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray) -> None:
    """Read a box of a C-ordered array that starts at `offset`. Rows of `out` are contiguous."""
    for at, part in _stretches(offset, shape, box, out):
        read_into(file, at, part)


def _stretches(offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each file offset with the part of `out` that lies there: all of it if rows are whole, else each row."""
    row_bytes = math.prod(shape[1:]) * out.itemsize
    offset += box[0].start * row_bytes
    if out.shape[1:] == shape[1:] and out.flags.c_contiguous:
        yield offset, out
    else:
        offset += box[1].start * row_bytes // shape[1]
        for number, row in enumerate(out):
            yield offset + number * row_bytes, row


def matrix_shape(shape: tuple[int, ...], dtype: np.dtype, what: object) -> tuple[int, int]:
    """Return the numbers of samples and features of an array, or refuse it if PCA cannot use it."""
    if dtype.kind not in "biuf":
        raise InputError(f"{what} holds {dtype} values, and PCA needs real numbers. Convert it first.")
    if len(shape) < 2:
        raise InputError(f"{what} has shape {shape}, and PCA needs samples × features. Reshape your data to 2-D.")
    if 0 in shape:
        raise InputError(f"{what} is empty: its shape is {shape}.")
    return shape[0], math.prod(shape[1:])


def choose_key(shapes: Mapping[str, tuple[int, ...]], key: str | None, where: object) -> str:
    """Return the name of the matrix to use among a container's numeric arrays: `key`, or else the only one."""
    matrices = {name: shape for name, shape in shapes.items() if len(shape) >= 2}
    choices = listing((f"{name} {shape}" for name, shape in matrices.items()), most=20)
    if key is not None and key.strip("/") in shapes:
        return key.strip("/")
    if not matrices:
        raise InputError(f"{where} holds no numeric array of two or more dimensions.")
    if key is not None:
        raise InputError(f"{where} has no matrix {key!r}. It has {choices}.")
    if len(matrices) > 1:
        raise InputError(f"{where} holds several matrices. Choose one with key= (--key): {choices}.")
    return next(iter(matrices))


class ArraySource(Source):
    """A stored array as a matrix, with later dimensions flattened. Without a `file` only this process can read it."""

    def __init__(self, array: StoredArray, file: Location | None) -> None:
        self.array = array
        shape = matrix_shape(array.shape, array.dtype, file or "The array")
        self.inner = math.prod(array.shape[2:])  # Features for each index of the second dimension.
        chunk_shape = min(array.chunk_shape[0], shape[0]), min(array.chunk_shape[1] * self.inner, shape[1])
        self.storage = Storage(shape, array.dtype, chunk_shape, rate=array.rate, scratch=array.scratch, held=array.held)
        if array.quantised:
            self.storage = replace(self.storage, code_bytes=array.quantised[0].dtype.itemsize)
        grid = array.shape[1:] if len(array.shape) > 2 else None
        self.traits = Traits(
            files=(file, *array.linked) if file else (),
            local=file is None,
            feature_shape=grid,
            records=array.records,
        )

    def read(self, tile: Tile, space: Workspace) -> Block:
        first, last = tile.columns.start // self.inner, ceil_div(tile.columns.stop, self.inner)
        box = (tile.rows, slice(first, last), *(slice(0, size) for size in self.array.shape[2:]))
        array, quantisation = self.array.quantised or (self.array, None)
        out = space.array("read", tuple(part.stop - part.start for part in box), array.dtype)
        array.read(box, out, space)
        skip = tile.columns.start - first * self.inner
        out = out.reshape(len(out), -1)[:, skip : skip + tile.shape[1]]
        return QuantisedBlock(out, quantisation, space) if quantisation else DenseBlock(out, space, owned=True)


_MEMORY_RATE = 2e10  # Bytes a second.


class MemorySource(Source):
    """A NumPy array as a source. Blocks are views of it and never written to. Masked entries are missing values."""

    def __init__(self, values: np.ndarray) -> None:
        shape = matrix_shape(values.shape, values.dtype, "The array")
        self.traits = Traits(local=True, feature_shape=values.shape[1:] if values.ndim > 2 else None)
        self.values = np.asarray(values)
        if values.flags.c_contiguous:  # Any other, such as cropped images, is flattened a tile at a time.
            self.values = self.values.reshape(shape)
        self.mask = np.ma.getmaskarray(values).reshape(shape) if np.ma.is_masked(values) else None
        if self.values.ndim > 2:
            chunk_shape = (1, shape[1])
        elif abs(self.values.strides[0]) < abs(self.values.strides[1]):  # Stored by columns.
            chunk_shape = (min(shape[0], 64), 1)
        else:
            chunk_shape = (1, min(shape[1], 64))
        if self.mask is None:
            dtype, copies = values.dtype, (1 if self.values.ndim > 2 else 0)
        else:
            dtype, copies = np.promote_types(values.dtype, np.float32), 3
        self.storage = Storage(shape, dtype, chunk_shape, rate=_MEMORY_RATE, copies=copies)

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        values = self.values[tile.rows].reshape(tile.shape[0], -1)[:, tile.columns]
        if self.mask is None:
            return DenseBlock(values, space)
        values = values.astype(self.dtype)
        values[self.mask[tile]] = np.nan
        return DenseBlock(values, space, owned=True)
