"""Digests of checkpoint keys. They depend on values alone, so they are the same in every run and release."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks.base import Workspace
from bigpca.blocks.scatter import Scatter, ScatterFactor
from bigpca.blocks.statistics import Moments, Preprocessing, Scaling
from bigpca.engine.inputs import Inputs
from bigpca.io.location import Location
from bigpca.io.streams import in_order

_SLAB = 4_000_000  # Bytes made contiguous at once.
_PIECE = 1 << 25  # Bytes hashed by one task. It is part of the checkpoint format.
_BUFFER = 1 << 17
SETTLED = 2.0  # Seconds. File systems keep coarse times, so a younger file could change again and keep its times.

# A dataclass is stored as its tag and its fields in order. The tags and the orders are part of the checkpoint format.
RECORDS: dict[str, type] = {
    "moments": Moments,
    "preprocessing": Preprocessing,
    "scaling": Scaling,
    "scatter-matrix": Scatter,
    "qr-factor": ScatterFactor,
}
_TAGS = {kind: tag for tag, kind in RECORDS.items()}


def digest(key: Any, fingerprint: Callable[[Location], str] | None = None) -> str:
    """Return 32 hexadecimal digits for nested plain values, arrays, slices, dtypes, tagged records and files.

    A file stands for its `fingerprint`. Raises TypeError for anything else, such as a function.
    """

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.ndim and item.dtype.kind in "biuf":
            return {"array": _array_digest(item)}
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, slice):
            return {"slice": (item.start, item.stop, item.step)}
        if isinstance(item, np.dtype):
            return item.name
        if isinstance(item, Location) and fingerprint:
            return {"file": fingerprint(item)}
        return dict([tagged(item)])

    return hashlib.sha256(json.dumps(key, default=plain, sort_keys=True).encode()).hexdigest()[:32]


def tagged(record: Any) -> tuple[str, list[Any]]:
    """Return the tag and the field values of a record. Raises TypeError if its class has no tag."""
    if type(record) not in _TAGS:
        raise TypeError(f"{type(record).__name__} cannot be stored")
    return _TAGS[type(record)], [getattr(record, field.name) for field in dataclasses.fields(record)]


def _array_digest(array: np.ndarray) -> str:
    total = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    rows = _SLAB // (array[:1].nbytes + 1) + 1
    for start in range(0, len(array), rows):
        total.update(np.ascontiguousarray(array[start : start + rows]).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


class Fingerprints:
    """Identifies input files in checkpoint keys.

    A local file or folder is identified by a SHA-256 of all its bytes, and a URL by its address and version.

    `hashes` maps a digest of a file's size, times and inode to that SHA-256. Checkpoints store it, and give it back
    as `earlier`, so that a file which nothing has touched is read for this only once.
    """

    def __init__(self, inputs: Inputs, threads: int) -> None:
        self.hashes: dict[str, str] = {}
        self.earlier: dict[str, str] = {}
        self._inputs, self._threads = inputs, threads
        self._done: dict[tuple[Location, str], str] = {}

    def of(self, file: Location) -> str:
        """Return the text that stands for `file` in a key."""
        version = self._inputs.fingerprint(file)
        if (file, version) not in self._done:
            self._done[file, version] = self._of_contents(file) if file.local else f"{file} {version}"
        return self._done[file, version]

    def _of_contents(self, file: Location) -> str:
        states = []
        for key in sorted(file.keys() or ()) if file.is_folder() else [""]:
            if os.path.exists(_path(file, key)):
                stat = os.stat(_path(file, key))
                states.append(_FileState(key, stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns))
        settled = all(time.time() - state.changed_ns / 1e9 > SETTLED for state in states)
        stamp = digest(states)
        found = self.earlier.get(stamp) or self._hash(file, [(state.key, state.size) for state in states])
        if settled:
            self.hashes[stamp] = found
        return found

    def _hash(self, file: Location, sizes: list[tuple[str, int]]) -> str:
        """Return a SHA-256 of the names and `sizes` of the files in `file`, and of the hash of each of their pieces."""
        total = hashlib.sha256(digest(sizes).encode())
        pieces = ((_path(file, key), start) for key, size in sizes for start in range(0, size, _PIECE))
        in_order(pieces, _hash_piece, total.update, self._threads)
        return total.hexdigest()


class _FileState(NamedTuple):
    key: str  # The file's path within its folder, or "" for a lone file.
    size: int
    modified_ns: int
    inode: int
    changed_ns: int


def _path(file: Location, key: str) -> str:
    return os.path.join(file.path, key) if key else file.path


def _hash_piece(piece: tuple[str, int], space: Workspace) -> bytes:
    """Return the SHA-256 of one piece, given as a path and an offset."""
    path, start = piece
    total = hashlib.sha256()
    with open(path, "rb") as file:
        file.seek(start)
        while file.tell() < start + _PIECE and (data := file.read(_BUFFER)):
            total.update(data)
    return total.digest()
