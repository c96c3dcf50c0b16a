"""The contract of a stored array, and arrays laid out plainly in a file."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from bigpca.arrays.location import Location, read_into
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

Box = tuple[slice, ...]

# Bytes a second that one thread delivers, roughly. The planner weighs passes against arithmetic with them.
PLAIN_RATE, COMPRESSED_RATE, SLOW_RATE = 5e9, 1e9, 2e8
_SHORTEST_READ = 16_384  # Bytes below which a read costs mostly its system call.


class StoredArray(ABC):
    """A small picklable description of an array. It opens its file anew for each read.

    `grain` is the box that has to be read to get any entry in it, and `scratch` the bytes that a read needs.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    grain: tuple[int, ...]
    rate: float = PLAIN_RATE
    scratch: int = 0

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for a fit's summary, on parts that were never written."""
        return ()

    @abstractmethod
    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        """Fill `out`, C-contiguous and of this dtype, from a box whose slices have explicit bounds."""


class PlainArray(StoredArray):
    """C-ordered entries from `offset` on. Boxes are whole in all dimensions after the second."""

    def __init__(self, location: Location, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.location, self.offset, self.shape, self.dtype = location, offset, shape, dtype
        self.grain = plain_grain(shape, dtype)
        self.rate = PLAIN_RATE if location.local else SLOW_RATE
        needed, size = offset + math.prod(shape) * dtype.itemsize, location.size()
        if size < needed:
            raise InputError(
                f"{location} is truncated: shape {shape} needs {needed:,} bytes, and it has {size:,}. "
                "Copy or write it again."
            )

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        with self.location.open() as file:
            read_box(file, self.offset, self.shape, box, out)


def plain_grain(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The grain of C-ordered entries: a stretch of one row."""
    entry = max(1, math.prod(shape[2:]) * dtype.itemsize)
    return (1, *(min(size, -(-_SHORTEST_READ // entry)) for size in shape[1:2]), *shape[2:])


def read_box(file: Any, offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray) -> None:
    """Read a box of a C-ordered array: at once if it has whole rows, else row by row. Rows of `out` are contiguous."""
    row_bytes = math.prod(shape[1:]) * out.itemsize
    offset += box[0].start * row_bytes
    if out.shape[1:] == shape[1:] and out.flags.c_contiguous:
        read_into(file, offset, out)
    else:
        offset += box[1].start * row_bytes // shape[1]
        for number, row in enumerate(out):
            read_into(file, offset + number * row_bytes, row)
