"""A job as the bytes that travel to workers, and the files that they must see to run it."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from bigpca.engine.tasks import Job
from bigpca.io.labels import Labels
from bigpca.io.location import Location
from bigpca.io.metadata import Traits

PIECE_BYTES = 8_000_000  # Dask warns of a graph of 10 MB.
_LARGE_ARRAY = 100_000  # An array of this many bytes travels apart from the rest, and only if it has changed.
_SAMPLE_BYTES = 4096  # Read at each of three places in a file, for its fingerprint.


@dataclass(frozen=True)
class Payload:
    """A pickled job, cut into `pieces` that are named by a hash of their contents.

    `parts` lists the names of the pieces of the pickle, and then of each large array in it. `inputs` and `outputs` are
    the local paths that the job reads and writes.
    """

    pieces: dict[str, memoryview]
    parts: list[list[str]]
    inputs: set[str]
    outputs: set[str]

    @classmethod
    def of(cls, job: Job) -> Payload:
        arrays: list[memoryview] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE_ARRAY:
                return True
            arrays.append(buffer.raw())
            return False

        file = io.BytesIO()
        pickler = _JobPickler(file, protocol=5, buffer_callback=stays_in_pickle)
        pickler.inputs, pickler.outputs = set(), set()
        pickler.dump(job)
        pieces: dict[str, memoryview] = {}
        parts = []
        for data in (file.getbuffer(), *arrays):
            cut = [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]
            names = [hashlib.sha256(piece).hexdigest()[:32] for piece in cut]
            parts.append(names)
            pieces.update(zip(names, cut, strict=True))
        return cls(pieces, parts, pickler.inputs, pickler.outputs)


def unpack(parts: list[list[str]], pieces: dict[str, np.ndarray]) -> Job:
    """Return the job of a `Payload`. Its arrays are writable, as compiled kernels want them."""
    data, *arrays = (bytearray().join(pieces[name].data for name in names) for names in parts)
    return pickle.loads(data, buffers=arrays)


def fingerprint(path: str) -> int:
    """Return a number that copies of a file or folder share, and another one of the same name is unlikely to."""
    if os.path.isdir(path):
        return zlib.crc32(repr(sorted(name for name in os.listdir(path) if not name.startswith("."))).encode())
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        starts = 0, size // 2, max(0, size - _SAMPLE_BYTES)
        sample = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, start) for start in starts)
    return zlib.crc32(sample + str(size).encode())


class _JobPickler(cloudpickle.Pickler):
    """A pickler that leaves out labels, and collects the paths that it meets."""

    inputs: set[str]
    outputs: set[str]

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Labels):  # Workers need none, and there may be millions.
            return Labels, ()
        if isinstance(item, Path):  # A worker has another working directory.
            path = os.path.abspath(item)
            self.outputs.add(path)
            return Path, (path,)
        if isinstance(item, Traits):  # These also list files that only the client reads. A folder is a store.
            self.inputs.update(file.path for file in item.files if file.local and os.path.isdir(file.path))
            return pickle.loads, (pickle.dumps(item),)
        if isinstance(item, Location) and item.local and os.path.exists(item.path):
            self.inputs.add(item.path)
        return super().reducer_override(item)
