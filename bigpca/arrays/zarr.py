"""Zarr arrays as stored arrays, by the fastest route that their store and codecs allow."""

from __future__ import annotations

import math
import zlib
from functools import lru_cache
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr

from bigpca.arrays.base import COMPRESSED_RATE, SLOW_RATE, Box, StoredArray
from bigpca.arrays.chunked import SMALLEST_DIRECT_CHUNK, Address, ChunkedArray
from bigpca.arrays.location import Location, read_into
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")
_LITTLE_ENDIAN = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}})
_ABSENT = 2**64 - 1


def open_zarr(location: Location) -> Any:
    """The array or group at `location`, read-only. A name that ends in .zip is a zipped store."""
    try:
        if location.name.lower().endswith(".zip"):
            return zarr.open(zarr.storage.ZipStore(location.path, mode="r"), mode="r")
        return zarr.open(location.path, mode="r", storage_options=location.options or None)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot open {location} as Zarr ({error}). Give the folder of an array or group.") from error


def zarr_array(array: zarr.Array) -> StoredArray:
    """A description of `array`."""
    large = math.prod(array.chunks) * array.dtype.itemsize >= SMALLEST_DIRECT_CHUNK
    if large and isinstance(array.store, zarr.storage.LocalStore):
        compressors = _compressors(array.metadata.to_dict())
        if compressors is not None and len(compressors) <= 1 and set(compressors) <= set(_COMPRESSORS):
            return _DirectChunks(array, compressors)
    return _LibraryArray(array)


def _compressors(metadata: dict[str, Any]) -> list[str] | None:
    """The codecs that a chunk's C-ordered entries went through, or None if there is more to the layout than that."""
    if metadata["zarr_format"] == 2:
        if metadata["order"] != "C" or metadata["filters"]:
            return None
        return [metadata["compressor"]["id"]] if metadata["compressor"] else []
    codecs = metadata["codecs"]
    if len(codecs) == 1 and codecs[0]["name"] == "sharding_indexed":
        shard = codecs[0]["configuration"]
        if shard["index_location"] != "end" or tuple(shard["index_codecs"]) != (_LITTLE_ENDIAN[1], {"name": "crc32c"}):
            return None
        codecs = shard["codecs"]
    return [codec["name"] for codec in codecs[1:]] if codecs[0] in _LITTLE_ENDIAN else None


class _DirectChunks(ChunkedArray):
    def __init__(self, array: Any, compressors: list[str]) -> None:
        super().__init__(array.shape, array.dtype, array.chunks, array.fill_value or 0, bool(compressors))
        self.folder, self.metadata = Location.of(array.store.root / array.path), array.metadata
        self.codec = numcodecs.get_codec({"id": compressors[0]}) if compressors else None
        self.shard = array.shards and tuple(a // b for a, b in zip(array.shards, array.chunks, strict=True))
        if compressors in (["gzip"], ["zlib"]):
            self.rate, self.scratch = SLOW_RATE, 3 * self.chunk_bytes

    def address(self, index: tuple[int, ...], space: Workspace) -> Address | None:
        outer, inner = zip(*map(divmod, index, self.shard), strict=True) if self.shard else (index, ())
        file = self.folder / self.metadata.encode_chunk_key(outer)
        try:
            size = file.size()
        except FileNotFoundError:
            if self.folder.exists():
                return None
            raise
        if not self.shard:
            return Address(file, 0, size)
        with file.open() as shard:
            tail = np.empty(16 * math.prod(self.shard) + 4, np.uint8)
            read_into(shard, max(0, size - len(tail)), tail)
        if not _checksum_holds(tail.tobytes()):
            raise InputError(f"The index of the shard {file} is damaged. Copy or write the store again.")
        offset, length = tail[:-4].view("<u8").reshape(*self.shard, 2)[inner].tolist()
        return None if offset == _ABSENT else Address(file, offset, length)

    def decode(self, stored: np.ndarray, out: np.ndarray) -> None:
        # numcodecs fills `out` as far as the chunk goes, and does not say how far that was.
        out[-len(_UNWRITTEN) :] = _UNWRITTEN
        self.codec.decode(stored, out=out)  # type: ignore[union-attr]
        if np.array_equal(out[-len(_UNWRITTEN) :], _UNWRITTEN):
            raise ValueError("it is too short")


_UNWRITTEN = np.frombuffer(bytes.fromhex("9f3a61c7d2e8045bb1764ce90d85f723"), np.uint8)


@lru_cache(maxsize=4)
def _checksum_holds(data: bytes) -> bool:
    return google_crc32c.value(data[:-4]) == int.from_bytes(data[-4:], "little")


class _LibraryArray(StoredArray):
    def __init__(self, array: zarr.Array) -> None:
        self.array, self.shape, self.dtype, self.grain = array, array.shape, array.dtype, array.chunks
        self.rate = COMPRESSED_RATE / 2 if isinstance(array.store, zarr.storage.LocalStore) else SLOW_RATE
        self.scratch = 4 * math.prod(self.grain) * self.dtype.itemsize

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        # Zarr decodes all the chunks of a request at once, so requests are kept to a few megabytes.
        height = self.grain[0] * max(1, 4_000_000 // (self.grain[0] * out[:1].nbytes))
        first, last = box[0].start, box[0].stop
        for edge in range(first - first % height, last, height):
            start, stop = max(edge, first), min(edge + height, last)
            try:
                out[start - first : stop - first] = self.array[start:stop, *box[1:]]
            except (RuntimeError, ValueError, EOFError, zlib.error) as error:
                raise InputError(f"A chunk in rows {start} to {stop} is damaged ({error}). Copy it again.") from error
