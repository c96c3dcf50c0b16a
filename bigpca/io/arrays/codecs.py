"""Decoding the stored bytes of a chunk into its entries.

The compressors are those of Numcodecs, ISA-L and the standard library. This module adds what they lack: a damaged chunk
never yields more or fewer bytes than its size, which would exceed the budget or pass stale memory as values.
"""

from __future__ import annotations

import bz2
import lzma
import math
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.io.location import bytes_of
from bigpca.io.metadata import COMPRESSED_RATE, PLAIN_RATE, SLOW_RATE

try:
    from isal import isal_zlib as _inflate  # Up to three times as fast, and not built for every processor.
except ImportError:
    _inflate = zlib  # type: ignore[misc]

_STREAMS: dict[str, Callable[[], Any]] = {
    "zlib": _inflate.decompressobj,
    "gzip": partial(_inflate.decompressobj, 16 + zlib.MAX_WBITS),
    "bz2": bz2.BZ2Decompressor,
    "lzma": lzma.LZMADecompressor,
}
COMPRESSORS = ("zstd", "blosc", "lz4", *_STREAMS)
DECODING_ERRORS: tuple[Any, ...]
DECODING_ERRORS = (RuntimeError, ValueError, OSError, EOFError, zlib.error, _inflate.error, lzma.LZMAError)
_FEED_BYTES = 131_072  # Output of about this size stays in cache and needs no fresh pages.


class Coding:
    """How entries of `dtype` in a chunk of `shape` were stored. Each step is optional, and they came in this order.

    The axes were permuted to `order`. Numcodecs `filters` of a fixed output size were applied. The bytes of the
    entries were shuffled into planes. One of COMPRESSORS was run. A CRC-32C `checksum` was appended.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        *,
        order: tuple[int, ...] = (),
        filters: tuple[Any, ...] = (),
        shuffled: bool = False,
        compressor: str | None = None,
        checksum: bool = False,
    ) -> None:
        self.shape, self.dtype, self.filters, self.shuffled = shape, dtype, filters, shuffled
        self.compressor, self.checksum = compressor, checksum
        self.order = () if list(order) == sorted(order) else order
        self.size = math.prod(shape) * dtype.itemsize
        self.plain = not (self.order or filters or shuffled or compressor or checksum)
        self.filtered_size = self.size  # Bytes after the filters.
        if filters:
            sample = np.zeros(math.prod(shape), dtype)
            for step in filters:
                sample = step.encode(sample)
            self.filtered_size = np.asarray(sample).nbytes
        self.largest = self.size if self.plain else self.filtered_size * 5 // 4 + 4096  # Most bytes when stored.

    @property
    def rate(self) -> float:
        if self.plain:
            return PLAIN_RATE
        return SLOW_RATE if self.compressor in _STREAMS else COMPRESSED_RATE

    @property
    def scratch(self) -> int:
        """Bytes for the stored chunk, the decoded one, and the steps between them."""
        between = self.shuffled + self.checksum + 2 * (self.compressor in _STREAMS) + 3 * len(self.filters)
        decoder = 10_000_000 if self.compressor in ("bz2", "lzma") else 1_000_000
        return (2 + between) * max(self.size, self.filtered_size) + decoder

    def entries(self, flat: np.ndarray) -> np.ndarray:
        """Return the chunk as a view of the bytes that `decode` wrote."""
        if not self.order:
            return flat.view(self.dtype).reshape(self.shape)
        stored_shape = [self.shape[axis] for axis in self.order]
        return flat.view(self.dtype).reshape(stored_shape).transpose(np.argsort(self.order))

    def decode(self, stored: memoryview, out: memoryview, space: Workspace) -> None:
        """Fill `out` with the bytes of the entries, or raise one of DECODING_ERRORS."""
        if len(stored) > self.largest:
            raise ValueError("it is larger than its entries could be")
        stored = without_checksum(stored) if self.checksum else stored
        if not (self.shuffled or self.filters):
            _decompress(self.compressor, stored, out)
            return
        between = space.array("filtered", (self.filtered_size,), np.uint8)
        _decompress(self.compressor, stored, between.data)
        if self.shuffled:
            _unshuffle(between.reshape(self.dtype.itemsize, -1), np.frombuffer(out, np.uint8))
        else:
            for step in reversed(self.filters):
                between = step.decode(between)
            out[:] = bytes_of(np.asarray(between))


def _unshuffle(planes: np.ndarray, out: np.ndarray) -> None:
    """Fill the bytes `out` from `planes`, whose row i holds byte i of each entry."""
    width = len(planes)
    widened = width in (2, 4, 8)
    if widened:  # This is far faster than a strided copy, and leaves zeros: all there is above a small whole number.
        np.copyto(out.view(f"<u{width}"), planes[0])
    for byte in range(widened, width):
        if not widened or planes[byte, 0] or planes[byte].max():
            out[byte::width] = planes[byte]


def without_checksum(data: memoryview) -> memoryview:
    """Verify the CRC-32C at the end of `data`, and return the rest."""
    import google_crc32c

    if len(data) < 4 or google_crc32c.value(bytes(data[:-4])) != int.from_bytes(data[-4:], "little"):
        raise ValueError("its checksum is wrong")
    return data[:-4]


def _decompress(compressor: str | None, stored: memoryview, out: memoryview) -> None:
    """Fill `out` exactly, or raise one of DECODING_ERRORS."""
    if compressor in _STREAMS:
        _decompress_stream(_STREAMS[compressor](), stored, out)
    elif compressor:
        _decompress_frame(compressor, stored, out)
    elif len(stored) == len(out):
        out[:] = stored
    else:
        raise ValueError(f"it has {len(stored):,} bytes, not {len(out):,}")


def _decompress_stream(stream: Any, stored: memoryview, out: memoryview) -> None:
    for start in range(0, len(stored), _FEED_BYTES):
        part = stream.decompress(stored[start : start + _FEED_BYTES], len(out) + 1)
        if len(part) > len(out):
            raise ValueError("it decodes to too many entries")
        out[: len(part)] = part
        out = out[len(part) :]
    if len(out) or not stream.eof:
        raise ValueError("it is too short")


def _decompress_frame(compressor: str, stored: memoryview, out: memoryview) -> None:
    # Blosc is not told the length of its input, and reads as far as the header says.
    if len(stored) < (max(16, int.from_bytes(stored[12:16], "little")) if compressor == "blosc" else 5):
        raise ValueError("it is too short")
    # Numcodecs refuses a header that declares more than `out` holds, and leaves the rest of `out` as it was if it
    # declares less. So it must refuse one byte less. Zstandard frames that declare nothing are checked exactly.
    if compressor != "zstd" or stored[4] & 0xE0:
        try:
            _codec(compressor).decode(stored, out=out[:-1])
        except ValueError:
            pass
        else:
            raise ValueError("it decodes to too few entries")
    _codec(compressor).decode(stored, out=out)


@cache
def _codec(name: str) -> Any:
    import numcodecs

    return numcodecs.get_codec({"id": name})
