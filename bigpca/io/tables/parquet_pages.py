"""Copying a Parquet column of float vectors from its pages straight into a block.

Arrow decodes a repetition and a definition level for each number, which takes most of its time. Here the encoded
levels of a page are only compared with those of earlier pages, which are the same where all vectors are complete.

This serves data pages with plain values, uncompressed or under Snappy or Zstandard, in which no vector or
number is null and all vectors have one length. All else is left to Arrow, and so is the reporting of damage.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigpca.blocks.base import FLOAT32, FLOAT64, Workspace, ceil_div

_TYPES = {"FLOAT": FLOAT32, "DOUBLE": FLOAT64}
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd"}
_SHORTEST_VECTOR = 64  # With shorter ones, levels that have not been seen before take too long to decode in Python.
_HEADER_BYTES = 512
_LARGEST_PAGE = 8_000_000
_LARGEST_LEVELS = 150_000
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2  # Page types, and then encodings, as parquet.thrift numbers them.
_PLAIN, _RLE = 0, 3
_DATA_HEADERS = {_DATA_PAGE: 5, 3: 8}  # The field with a data page's own header, by its type: version 1 or 2.


class _NotServed(Exception):
    """The pages are not of the kind that this module reads."""


class _Page(NamedTuple):
    """A data page: where its body lies in the file, its size once decompressed, and which numbers it holds."""

    offset: int
    stored_size: int
    size: int
    first: int
    length: int
    plain: bool = False
    level_sizes: tuple[int, int] | None = None  # Of the repetition and the definition levels, in version 2.
    compressed: bool = True


@dataclass(frozen=True)
class VectorColumn:
    """The leaf column `number` of a Parquet file, with lists of `width` floats, defined at the level `defined`."""

    number: int
    width: int
    defined: int

    @classmethod
    def find(cls, metadata: Any, name: str, width: int, dtype: np.dtype) -> VectorColumn | None:
        """Return the column `name`, or None unless it holds long lists that are stored as `dtype`."""
        leaves = [metadata.schema.column(number) for number in range(metadata.num_columns)]
        found = [number for number, leaf in enumerate(leaves) if leaf.path.startswith(f"{name}.")]
        if len(found) != 1 or width < _SHORTEST_VECTOR:
            return None
        leaf = leaves[found[0]]
        is_served = leaf.physical_type in _TYPES and _TYPES[leaf.physical_type] == dtype.newbyteorder("<")
        return cls(found[0], width, leaf.max_definition_level) if is_served and leaf.max_repetition_level == 1 else None

    def read(self, descriptor: int, group: Any, top: int, out: np.ndarray, space: Workspace) -> int:
        """Fill the last rows of `out`, which is for the rows from `top` on of the row group with the metadata `group`.

        Return how many of its first rows are left to Arrow. Writers usually start a group with a dictionary.
        """
        chunk = group.column(self.number)
        if chunk.compression not in _CODECS or chunk.num_values != group.num_rows * self.width:
            return len(out)
        start, stop = top * self.width, top * self.width + out.size
        flat, unread = out.reshape(-1), 0
        try:
            for page in _pages(descriptor, chunk.data_page_offset, stop):
                low, high = max(start, page.first), min(stop, page.first + page.length)
                if low < high and page.plain:
                    values = self._values(descriptor, page, _CODECS[chunk.compression], out.dtype, space)
                    flat[low - start : high - start] = values[low - page.first : high - page.first]
                elif low < high:
                    unread = high - start
        except (_NotServed, LookupError, TypeError, ValueError, OverflowError, OSError, pa.ArrowException):
            return len(out)
        return ceil_div(unread, self.width)

    def _values(self, descriptor: int, page: _Page, codec: str | None, dtype: np.dtype, space: Workspace) -> np.ndarray:
        """Return the numbers of a plain page."""
        levels_size = page.size - page.length * dtype.itemsize
        if max(page.size, page.stored_size) > _LARGEST_PAGE or not 0 < levels_size <= _LARGEST_LEVELS:
            raise _NotServed
        body: Any = space.array("page", (page.stored_size,), np.uint8).data
        if os.preadv(descriptor, [body], page.offset) != page.stored_size:
            raise _NotServed
        if page.level_sizes:  # In version 2 the levels are not compressed.
            middle, end = page.level_sizes[0], sum(page.level_sizes)
            repetitions, definitions = body[:middle], body[middle:end]
            values = _decompressed(body[end:], page.size - end, codec if page.compressed else None)
        else:  # In version 1 each kind of level starts with its size.
            body = _decompressed(body, page.size, codec)
            middle = 4 + int.from_bytes(body[:4], "little")
            end = middle + 4 + int.from_bytes(body[middle : middle + 4], "little")
            repetitions, definitions, values = body[4:middle], body[middle + 4 : end], body[end:]
        levels, phase = (bytes(repetitions), bytes(definitions)), page.first % self.width
        if end != levels_size or not _are_complete(*levels, page.length, phase, self):
            raise _NotServed
        return np.frombuffer(values, dtype, page.length)


def _decompressed(data: Any, size: int, codec: str | None) -> Any:
    """Return the `size` bytes that `data` holds."""
    if codec == "snappy" and _varint(data, 0)[0] != size:  # Arrow would leave the rest of its buffer unset.
        raise _NotServed
    result = memoryview(pa.decompress(data, size, codec)) if codec else data
    if len(result) != size:
        raise _NotServed
    return result


def _pages(descriptor: int, offset: int, stop: int) -> Iterator[_Page]:
    """Yield the data pages from `offset` on that hold the first `stop` numbers of a column chunk."""
    first = 0
    while first < stop:
        header, header_size = _struct(os.pread(descriptor, _HEADER_BYTES, offset), 0)
        kind, size, stored_size = header[1], header[2], header[3]
        offset += header_size
        if not stored_size:
            raise _NotServed
        if kind != _DICTIONARY_PAGE:
            own = header[_DATA_HEADERS[kind]]
            page = _Page(offset, stored_size, size, first, own[1])
            if kind == _DATA_PAGE:  # Its header has the encodings of the values and of both kinds of level.
                yield page._replace(plain=(own[2], own[3], own[4]) == (_PLAIN, _RLE, _RLE))
            else:
                yield page._replace(plain=own[4] == _PLAIN, level_sizes=(own[6], own[5]), compressed=own.get(7, True))
            first += page.length
        offset += stored_size


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Return the flags, counts and structs in a struct of Thrift's compact protocol, by field number, and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while data[at]:
        step, kind = divmod(data[at], 16)
        number, at = number + step, at + 1
        if not step or kind not in (1, 2, 5, 6, 8, 12):  # True, false, 32 and 64 bits, bytes, and a struct.
            raise _NotServed
        if kind == 12:
            fields[number], at = _struct(data, at)
        elif kind <= 2:
            fields[number] = kind == 1
        else:
            value, at = _varint(data, at)
            if kind == 8:
                at += value
            else:
                fields[number] = value >> 1 if value % 2 == 0 else None  # An odd one stands for a negative number.
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the unsigned integer that is stored seven bits a byte from `at`, and where it ends."""
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise _NotServed


@lru_cache(maxsize=64)
def _are_complete(repetitions: bytes, definitions: bytes, length: int, phase: int, column: VectorColumn) -> bool:
    """Whether encoded levels are those of `length` numbers of complete vectors, from entry `phase` of the first."""
    starts = np.flatnonzero(_decode_levels(repetitions, length, 1) == 0)
    if not np.array_equal(starts, np.arange(-phase % column.width, length, column.width)):
        return False
    return bool(np.all(_decode_levels(definitions, length, column.defined.bit_length()) == column.defined))


def _decode_levels(data: bytes, length: int, bits: int) -> np.ndarray:
    """Return `length` levels of `bits` bits each, from Parquet's mix of repeated and bit-packed runs."""
    levels = np.empty(length, np.uint8)
    done = at = 0
    while done < length:
        header, at = _varint(data, at)
        count = header >> 1
        if header & 1:
            packed = np.frombuffer(data, np.uint8, count * bits, at)
            run = np.unpackbits(packed, bitorder="little").reshape(-1, bits) @ (1 << np.arange(bits, dtype=np.uint8))
            levels[done : done + len(run)] = run[: length - done]
            done, at = done + len(run), at + len(packed)
        else:
            levels[done : done + count] = data[at]
            done, at = done + count, at + 1
    return levels
