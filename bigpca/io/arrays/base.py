"""The contract of a stored array, and arrays laid out plainly in a file."""

from __future__ import annotations

import io
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError, listing
from bigpca.io.location import BATCH_BYTES, Location, bytes_of, fill, read_into, remote_scratch
from bigpca.io.metadata import PLAIN_RATE, SLOW_RATE, Storage, Tile, Traits
from bigpca.io.source import Source
from bigpca.notes import Note

Box = tuple[slice, ...]

_SHORTEST_READ = 16_384  # Bytes below which a read costs mostly its system call.
_CUTTING_BYTES = 262_144
_KEPT: weakref.WeakKeyDictionary[Workspace, dict[str, Any]] = weakref.WeakKeyDictionary()


def kept(space: Workspace) -> dict[str, Any]:
    """What one thread remembers from read to read. It lives as long as the thread's buffers."""
    return _KEPT.setdefault(space, {})


class _Open(io.FileIO):
    """A file that closes with its last reference, without a warning."""

    def __del__(self) -> None:
        self.close()


def kept_open(owner: object, path: str, space: Workspace) -> io.FileIO:
    """The file, which stays open until this thread wants another: the system reads ahead only within one opening."""
    if kept(space).get("opened") != (owner, path):
        kept(space).update(file=_Open(path), opened=(owner, path))
    return kept(space)["file"]


class StoredArray(ABC):
    """A small picklable description of an array. It holds no open file.

    `chunk_shape` is the box that has to be read to get any entry in it, and `scratch` the bytes that a read needs.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    rate: float = PLAIN_RATE
    scratch: int = 0
    notes: tuple[str, ...] = ()  # Sentences for a fit's summary, on parts that were never written.
    linked: tuple[Location, ...] = ()  # Files that hold its entries, other than the one that was opened.

    @property
    def held(self) -> int:
        """The entries that stay decoded from one read to the next."""
        return 0

    @abstractmethod
    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        """Fill `out`, C-contiguous and of this dtype, from a box whose slices have explicit bounds."""

    def _allow_for_latency(self) -> None:
        """Behind a URL every read waits for an answer, so the grain grows to as many rows as are worth the wait."""
        stripe = max(1, self.chunk_shape[0] * math.prod(self.shape[1:]) * self.dtype.itemsize)
        stripes = max(1, min(BATCH_BYTES // stripe, -(-self.shape[0] // self.chunk_shape[0])))
        self.scratch += remote_scratch(
            *(math.prod(box) * self.dtype.itemsize for box in (self.chunk_shape, self.shape))
        )
        self.chunk_shape, self.rate = (self.chunk_shape[0] * stripes, *self.chunk_shape[1:]), SLOW_RATE


class PlainArray(StoredArray):
    """C-ordered entries from `offset` on. Boxes are whole in all dimensions after the second."""

    def __init__(self, location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.location, self.offset, self.shape, self.dtype = location, offset, shape, dtype
        self.chunk_shape = plain_chunk_shape(shape, dtype, _SHORTEST_READ if location.local else BATCH_BYTES // 16)
        if not location.local:
            self._allow_for_latency()
        # Columns of short rows are cut from whole rows, which costs less than a read for each.
        row_bytes, self._rows_at_once = math.prod(shape[1:]) * dtype.itemsize, 0
        if len(shape) > 1 and 0 < row_bytes <= _SHORTEST_READ:
            self._rows_at_once = min(shape[0], max(self.chunk_shape[0], _CUTTING_BYTES // row_bytes))
            self.scratch += self._rows_at_once * row_bytes
        needed, size = offset + math.prod(shape) * dtype.itemsize, location.size()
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
                part, first = out[start : start + self._rows_at_once], box[0].start + start
                rows = space.array("whole rows", (len(part), *self.shape[1:]), self.dtype)
                self.read((slice(first, first + len(part)), slice(0, self.shape[1])), rows, space)
                part[...] = rows[:, box[1]]
        elif self.location.local:
            read_box(kept_open(self, self.location.path, space), self.offset, self.shape, box, out)
        else:
            fill(self.location, ((at, bytes_of(part)) for at, part in _stretches(self.offset, self.shape, box, out)))


def plain_chunk_shape(shape: tuple[int, ...], dtype: np.dtype, shortest: int = _SHORTEST_READ) -> tuple[int, ...]:
    """The grain of C-ordered entries: a stretch of one row."""
    entry = max(1, math.prod(shape[2:]) * dtype.itemsize)
    return (1, *(min(size, -(-shortest // entry)) for size in shape[1:2]), *shape[2:])


def read_box(file: Any, offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray) -> None:
    """Read a box of a C-ordered array that starts at `offset`. Rows of `out` are contiguous."""
    for at, part in _stretches(offset, shape, box, out):
        read_into(file, at, part)


def _stretches(offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Parts of `out` and their places in the file: all of it if it has whole rows, else each row."""
    row_bytes = math.prod(shape[1:]) * out.itemsize
    offset += box[0].start * row_bytes
    if out.shape[1:] == shape[1:] and out.flags.c_contiguous:
        yield offset, out
    else:
        offset += box[1].start * row_bytes // shape[1]
        for number, row in enumerate(out):
            yield offset + number * row_bytes, row


SampleDims = str | Sequence[str | int] | None  # The names or positions of the dimensions that samples run along.
STORED_ROWS = (0,)  # The first dimension, whatever its name.


def matrix_shape(shape: tuple[int, ...], dtype: np.dtype, what: object) -> tuple[int, int]:
    """Samples and features of an array of this shape and dtype, if it can be analysed."""
    if dtype.kind not in "biuf":
        raise InputError(f"{what} holds {dtype} values, and PCA needs real numbers. Convert it first.")
    if len(shape) < 2:
        raise InputError(f"{what} has shape {shape}, and PCA needs samples × features. Reshape your data to 2-D.")
    if 0 in shape:
        raise InputError(f"{what} is empty: its shape is {shape}.")
    return shape[0], math.prod(shape[1:])


def choose_key(shapes: Mapping[str, tuple[int, ...]], key: str | None, where: object) -> str:
    """The name of the matrix to use, among the numeric arrays that a container has."""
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
    """`array`, which lies in `file`. Without a file it can be read in this process only."""

    def __init__(self, array: StoredArray, file: Location | None) -> None:
        self.array = array
        shape = matrix_shape(array.shape, array.dtype, file or "The array")
        self.inner = math.prod(array.shape[2:])
        chunk_shape = min(array.chunk_shape[0], shape[0]), min(array.chunk_shape[1] * self.inner, shape[1])
        self.storage = Storage(shape, array.dtype, chunk_shape, rate=array.rate, scratch=array.scratch, held=array.held)
        grid = array.shape[1:] if len(array.shape) > 2 else None
        self.traits = Traits(
            files=(file, *array.linked) if file else (),
            local=file is None,
            feature_shape=grid,
            records=tuple(Note(note, "change") for note in array.notes),
        )

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        first, last = tile.columns.start // self.inner, -(-tile.columns.stop // self.inner)
        box = (tile.rows, slice(first, last), *(slice(0, size) for size in self.array.shape[2:]))
        out = space.array("read", tuple(part.stop - part.start for part in box), self.dtype)
        self.array.read(box, out, space)
        skip = tile.columns.start - first * self.inner
        return DenseBlock(out.reshape(len(out), -1)[:, skip : skip + tile.shape[1]], space, owned=True)
