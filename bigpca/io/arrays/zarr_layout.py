"""What the metadata of a Zarr array says of its files, its shards and its codecs."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.io.arrays.chunked import Index, grid_shape
from bigpca.io.arrays.codecs import COMPRESSORS, Coding, without_checksum

ABSENT = 2**64 - 1  # The offset and size of an unwritten chunk in the index of a shard.
_FIXED_SIZE_FILTERS = {"astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"}


class Files:
    """The grid of an array's files, which are its chunks or its shards, and which of them were there on opening."""

    def __init__(self, array: Any, name: str) -> None:
        self.name = name
        self.grid = grid_shape(array.shape, array.shards or array.chunks)
        self.template = array.metadata.encode_chunk_key((0,) * array.ndim).replace("0", "{}")
        self._pattern = re.compile(re.escape(self.template).replace(r"\{\}", "(0|[1-9][0-9]*)"))
        self.found: np.ndarray | None = None  # The sorted numbers of those that exist, or None if all do.

    def key(self, index: Index) -> str:
        return self.template.format(*index)

    def number(self, key: str) -> int | None:
        """Return the position of a file in C order, or None if `key` is no file of this grid."""
        if not (match := self._pattern.fullmatch(key)):
            return None
        number = 0
        for position, count in zip(map(int, match.groups()), self.grid, strict=False):
            if position >= count:
                return None
            number = number * count + position
        return number

    def confirm_absent(self, key: str) -> None:
        """Raise if the file `key`, which is absent now, existed when the array was opened."""
        if (number := self.number(key)) is None:
            return
        if self.found is None or np.searchsorted(self.found, number) < np.searchsorted(self.found, number, "right"):
            raise InputError(
                f"The file {key} of {self.name} was there when it was opened, and is now missing. "
                "Let whatever changes the store finish, check that every worker can see it, and run again."
            )


class Shards:
    """The layout of the index in shards of `counts` chunks: `size` bytes from `start`, which may be negative."""

    def __init__(self, counts: tuple[int, ...], configuration: dict[str, Any]) -> None:
        codecs = configuration["index_codecs"]
        self.counts = counts
        self.checksum = codecs[-1]["name"] == "crc32c"
        self.dtype = _stored_dtype(codecs[0], np.dtype(np.uint64))
        self.size = 16 * math.prod(counts) + (4 if self.checksum else 0)
        self.start = 0 if configuration["index_location"] == "start" else -self.size

    @classmethod
    def of(cls, array: Any) -> Shards | None:
        """Return the layout of the shards of `array`, or None if it has none or only Zarr can read their index."""
        if not array.shards:
            return None
        configuration = array.metadata.to_dict()["codecs"][0]["configuration"]
        known = [codec["name"] for codec in configuration["index_codecs"]] in (["bytes"], ["bytes", "crc32c"])
        return cls(grid_shape(array.shards, array.chunks), configuration) if known else None

    def table(self, data: Any, shard: object) -> np.ndarray:
        """Return the offset and size of each chunk, from the bytes of the index."""
        try:
            if len(data) != self.size:
                raise ValueError("the file is too short")
            entries = without_checksum(memoryview(data)) if self.checksum else data
        except ValueError as error:
            raise InputError(f"The index of the shard {shard} is damaged ({error}). Copy or write it again.") from error
        return np.frombuffer(entries, self.dtype).reshape(*self.counts, 2)


def coding_of(array: Any) -> Coding | None:
    """Return how the chunks are stored, or None if that is not one of the following ways.

    Entries are booleans, integers or floats. Version 2: either order, any of _FIXED_SIZE_FILTERS, and at most one of
    COMPRESSORS. Version 3, alone or in shards: an optional transposition, the bytes codec, at most one of COMPRESSORS,
    and an optional CRC-32C.
    """
    metadata = array.metadata.to_dict()
    if array.dtype.kind not in "biuf":
        return None
    if metadata["zarr_format"] == 2:
        compressor = metadata["compressor"] or {"id": None}
        filters = {step["id"] for step in metadata["filters"] or ()}
        if not _known(compressor["id"], compressor) or not filters <= _FIXED_SIZE_FILTERS:
            return None
        order = tuple(range(array.ndim))[:: -1 if metadata["order"] == "F" else 1]
        return Coding(array.chunks, array.dtype, order=order, filters=array.filters, compressor=compressor["id"])
    codecs = list(metadata["codecs"][0]["configuration"]["codecs"] if array.shards else metadata["codecs"])
    order = codecs.pop(0)["configuration"]["order"] if codecs[0]["name"] == "transpose" else ()
    checksum = codecs[-1]["name"] == "crc32c"
    if checksum:
        codecs.pop()
    name = codecs[-1]["name"].removeprefix("numcodecs.") if len(codecs) > 1 else None
    if codecs[0]["name"] != "bytes" or len(codecs) > 2 or not _known(name, codecs[-1].get("configuration", {})):
        return None
    return Coding(array.chunks, _stored_dtype(codecs[0], array.dtype), order=order, compressor=name, checksum=checksum)


def _known(compressor: str | None, configuration: dict[str, Any]) -> bool:
    """Whether `Coding` can decode this compressor. It cannot decode raw LZMA, which has no header."""
    headless = compressor == "lzma" and configuration.get("format") == 3
    return compressor is None or (compressor in COMPRESSORS and not headless)


def _stored_dtype(codec: dict[str, Any], dtype: np.dtype) -> np.dtype:
    return dtype.newbyteorder(">" if codec.get("configuration", {}).get("endian") == "big" else "<")
