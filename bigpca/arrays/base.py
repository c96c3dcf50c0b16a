"""The contract of a stored array, and arrays laid out plainly in a file."""

from __future__ import annotations

import io
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigpca.arrays.location import Location, bytes_of, read_into
from bigpca.arrays.ranges import BATCH_BYTES, fill, remote_scratch
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

Box = tuple[slice, ...]

# Bytes a second that one thread delivers, roughly. The planner weighs passes against arithmetic with them.
PLAIN_RATE, COMPRESSED_RATE, SLOW_RATE = 5e9, 1e9, 2e8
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

    `grain` is the box that has to be read to get any entry in it, and `scratch` the bytes that a read needs.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    grain: tuple[int, ...]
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
        stripe = max(1, self.grain[0] * math.prod(self.shape[1:]) * self.dtype.itemsize)
        stripes = max(1, min(BATCH_BYTES // stripe, -(-self.shape[0] // self.grain[0])))
        self.scratch += remote_scratch(*(math.prod(box) * self.dtype.itemsize for box in (self.grain, self.shape)))
        self.grain, self.rate = (self.grain[0] * stripes, *self.grain[1:]), SLOW_RATE


class PlainArray(StoredArray):
    """C-ordered entries from `offset` on. Boxes are whole in all dimensions after the second."""

    def __init__(self, location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.location, self.offset, self.shape, self.dtype = location, offset, shape, dtype
        self.grain = plain_grain(shape, dtype, _SHORTEST_READ if location.local else BATCH_BYTES // 16)
        if not location.local:
            self._allow_for_latency()
        # Columns of short rows are cut from whole rows, which costs less than a read for each.
        row_bytes, self._rows_at_once = math.prod(shape[1:]) * dtype.itemsize, 0
        if len(shape) > 1 and 0 < row_bytes <= _SHORTEST_READ:
            self._rows_at_once = min(shape[0], max(self.grain[0], _CUTTING_BYTES // row_bytes))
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


def plain_grain(shape: tuple[int, ...], dtype: np.dtype, shortest: int = _SHORTEST_READ) -> tuple[int, ...]:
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
