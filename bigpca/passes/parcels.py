"""A job as it travels to workers: in pieces that are named by their content, with the paths that it needs."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from bigpca.arrays.location import Location
from bigpca.labels import Labels
from bigpca.passes.lanes import Job
from bigpca.sources.base import Traits

PIECE_BYTES = 8_000_000  # Dask warns of a graph of 10 MB.
_OWN_PIECE = 100_000  # An array of this many bytes travels apart from the rest, and only if it has changed.
_SAMPLED = 4096


Needs = dict[str, int | None]  # Paths that workers must see, and for inputs the `glimpse` that they must get.


@dataclass(frozen=True)
class Parcel:
    """`pieces` by name, and for the pickle and each array that goes with it, the names of its pieces in order."""

    pieces: dict[str, memoryview]
    parts: list[list[str]]
    inputs: set[str]
    outputs: set[str]

    @classmethod
    def of(cls, job: Job) -> Parcel:
        file, arrays = io.BytesIO(), []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _OWN_PIECE:
                arrays.append(raw)
            return raw.nbytes < _OWN_PIECE

        packer = _Packer(file, protocol=5, buffer_callback=in_band)
        packer.inputs, packer.outputs = set(), set()
        packer.dump(job)
        pieces, parts = dict[str, memoryview](), []
        for data in (file.getbuffer(), *arrays):
            cut = [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]
            parts.append(names := [hashlib.sha256(piece).hexdigest()[:32] for piece in cut])
            pieces.update(zip(names, cut, strict=True))
        return cls(pieces, parts, packer.inputs, packer.outputs)


def unpack(parts: list[list[str]], pieces: dict[str, np.ndarray]) -> Job:
    """Arrays come out writable, as compiled kernels want them."""
    data, *arrays = (bytearray().join(pieces[name].data for name in names) for names in parts)
    return pickle.loads(data, buffers=arrays)


def glimpse(path: str) -> int:
    """A number that copies of a file or folder share, and another one of the same name is unlikely to."""
    if os.path.isdir(path):
        return zlib.crc32(repr(sorted(name for name in os.listdir(path) if not name.startswith("."))).encode())
    with open(path, "rb") as file:
        size, sample = os.path.getsize(path), b""
        for start in (0, size // 2, max(0, size - _SAMPLED)):
            sample += os.pread(file.fileno(), _SAMPLED, start)
    return zlib.crc32(sample + str(size).encode())


class _Packer(cloudpickle.Pickler):
    inputs: set[str]
    outputs: set[str]

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Labels):  # Workers need none, and there may be millions.
            return Labels, ()
        if isinstance(item, Path):  # A worker has another working directory.
            self.outputs.add(path := os.path.abspath(item))
            return Path, (path,)
        if isinstance(item, Traits):  # These list files that only the client has read. A folder is a store.
            self.inputs.update(_local(item.files, os.path.isdir))
            return pickle.loads, (pickle.dumps(item),)
        if isinstance(item, Location):
            self.inputs.update(_local([item], os.path.exists))
        return super().reducer_override(item)


def _local(locations: Sequence[Location], test: Any) -> list[str]:
    return [location.path for location in locations if location.local and test(location.path)]
