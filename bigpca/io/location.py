"""`Location`, a file or folder on disk or behind an fsspec URL, and reading given ranges of bytes from one.

Local files are read without fsspec, which need then not be imported. `remote` makes the requests to URLs.
"""

from __future__ import annotations

import errno
import hashlib
import io
import os
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from bigpca.errors import InputError
from bigpca.io.urls import joined, normalized, redacted, split_query

if TYPE_CHECKING:
    from bigpca.io.remote import Remote

# What the backends call a file's version and the time of its last change.
_VERSIONS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "last_modified", "mtime", "created")
# The files by which a folder is known to exist on a server that lists no folders.
_MARKERS = ("zarr.json", ".zarray", ".zgroup")

REQUEST_BYTES = 4_000_000  # Neighbouring ranges are joined into requests of up to this size.
BATCH_BYTES = 16_000_000  # The most that one thread has in flight at once.
_BATCH_REQUESTS = 32
_GAP_BYTES = 256_000  # Fetching this much between two ranges takes less time than another request.
_FIRST_READ_AHEAD = 65_536

_Item = TypeVar("_Item")


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path, or a URL with the `storage_options` that open it. Only `path` shows a URL's secrets."""

    path: str
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    # Empty, or the fingerprint that it had when it was opened as an input.
    opened_as: list[str] = field(default_factory=list, compare=False, init=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Location:
        """Return the location of a path or URL as a user gives it."""
        text = normalized(os.fspath(path).removeprefix("file://"))
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)), dict(options or {}))

    @property
    def local(self) -> bool:
        return "://" not in self.path

    @property
    def name(self) -> str:
        """The last part of the path, without any secret."""
        start = split_query(str(self))[0]
        return (str(self) if start.endswith("://") else start).rstrip("/").rpartition("/")[2]

    def with_suffix(self, suffix: str) -> Location:
        start, query = split_query(self.path)
        return replace(self, path=os.path.splitext(start)[0] + suffix + query)

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=joined(self.path, name))

    def __str__(self) -> str:
        start, _, query = self.path.partition("?")
        return redacted(self.path if self.local or "@" in query else start)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def parent(self) -> Location:
        start, rest = split_query(self.path)
        folder = start.rpartition("/")[0]
        return replace(self, path=(f"{folder}/" if folder.endswith(":/") else folder) + rest)

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.local else self._info() is not None

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self.local else (self._info() or {}).get("type") == "directory"

    def size(self) -> int:
        if self.local:
            return os.path.getsize(self.path)
        if (info := self.remote().info()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        if info.get("size") is None:
            raise InputError(f"The server does not give the size of {self}. Download the file.")
        return info["size"]

    def open(self) -> IO[bytes]:
        """Open the file for unbuffered binary reading."""
        return io.FileIO(self.path) if self.local else cast(IO[bytes], RemoteFile(self))

    def read(self, start: int, size: int) -> bytes | None:
        """Return at most `size` bytes, or None if there is no such file. A negative `start` counts from the end."""
        if not self.local:
            from bigpca.io.remote import Request

            return self.remote().get([Request("", start, size)])[0]
        try:
            with open(self.path, "rb") as file:
                file.seek(start if start >= 0 else max(0, self.size() + start))
                return file.read(size)
        except FileNotFoundError:
            return None

    def keys(self) -> Iterator[str] | None:
        """Return the relative paths of all files under this folder, or None if its server does not list them."""
        if self.local:
            return (key for key, _ in _walk(self.path, "", frozenset()))
        files = self.remote().files()
        return None if files is None else iter(files)

    def fingerprint(self) -> str:
        """Return text that changes when this file, or any under this folder, is written, replaced, added or removed.

        It comes from sizes, times and inodes or ETags, so no data is read. It holds neither a secret nor the path.
        """
        digests = (hashlib.blake2b(repr(stamp).encode(), digest_size=16).digest() for stamp in self._versions())
        return f"{sum(map(int.from_bytes, digests)) % 2**128:032x}"  # A sum, because listings come in any order.

    def has_reliable_fingerprint(self) -> bool:
        """Whether `fingerprint` would see a change of the values. Some servers give no listing, or no version."""
        if self.local:
            return True
        info = self._info() or {}
        return self.remote().files() is not None if info.get("type") == "directory" else any(map(info.get, _VERSIONS))

    def check_unchanged(self, since: str) -> None:
        """Raise unless the fingerprint is still `since`."""
        if self.fingerprint() != since:
            raise InputError(
                f"{self} changed while it was being read, or after it was opened, so the result would mix old and new "
                "values. Open it again once nothing is writing to it."
            )

    def remote(self) -> Remote:
        from bigpca.io.remote import Remote

        return Remote(self.path, self.options)

    def _versions(self) -> Iterator[tuple[Any, ...]]:
        """Yield for each file its key and whatever identifies its version."""
        if not self.local:
            info = self._info()
            files = self.remote().files() if info and info["type"] == "directory" else None
            if not files:
                files = {"": info} if info else {}
            for key, item in files.items():
                yield key, item.get("size"), *(str(item.get(name)) for name in _VERSIONS)
                if "CRC" in item:  # A member of a zip file.
                    yield key, item["CRC"]
            return
        for key, path in _walk(self.path, "", frozenset()) if self.is_folder() else [("", self.path)]:
            try:
                status = os.stat(path)
            except FileNotFoundError:
                continue
            yield key, status.st_size, status.st_mtime_ns, status.st_ino

    def _info(self) -> dict[str, Any] | None:
        """Return fsspec's information on a URL, or None. A folder that cannot be listed is described by its marker."""
        from bigpca.io.remote import Denied

        remote = self.remote()
        info = refusal = None
        try:
            info = remote.info()
        except Denied as error:
            refusal = error
        if refusal or (remote.http and (info is None or info.get("mimetype") == "text/html")):
            for marker in _MARKERS:
                try:
                    if found := remote.info(marker):
                        return found | {"type": "directory"}
                except Denied:
                    continue
        if refusal:
            raise refusal
        return info


def _walk(folder: str, prefix: str, above: frozenset[int]) -> Iterator[tuple[str, str]]:
    """Yield the key and path of each file under `folder`. Links are followed, except back to the inodes `above`."""
    inode = os.stat(folder).st_ino
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                if entry.name != ".DS_Store":  # Written when a folder is merely looked at.
                    yield prefix + entry.name, entry.path
            elif not (entry.is_symlink() and entry.stat().st_ino in above | {inode}):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {inode})


def read_into(file: Any, offset: int, out: np.ndarray) -> None:
    """Fill the C-contiguous array `out` from `offset` in `file`."""
    read_bytes(file, offset, bytes_of(out))


def read_bytes(file: Any, offset: int, rest: memoryview) -> None:
    """Fill the buffer `rest` from `offset` in `file`, or raise if the file ends first."""
    file.seek(offset)
    while rest:
        count = file.readinto(rest)
        if not count:
            raise InputError(f"{getattr(file, 'name', file)} ends before its data does. Copy or write it again.")
        rest = rest[count:]


def bytes_of(array: np.ndarray) -> memoryview:
    """Return the memory of a C-contiguous array as bytes."""
    return array.reshape(-1).view(np.uint8).data


def write_bytes(descriptor: int, offset: int, rest: memoryview) -> None:
    """Write all of `rest` at `offset`. Threads may write to one file at the same time."""
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


class Address(NamedTuple):
    """A range of `size` bytes at `offset` in the file `key` of a folder, or a `whole` file of at most that size."""

    key: str
    offset: int
    size: int
    whole: bool = False


def remote_scratch(largest: int, total: int) -> int:
    """Return the bytes that `fetch` holds for ranges of at most `largest` out of `total`, with the copies made."""
    return 3 * max(min(BATCH_BYTES, total), largest) + 4_000_000


def fetch(location: Location, wanted: Iterable[tuple[Address, Any]]) -> Iterator[tuple[Any, memoryview | None]]:
    """Fetch the ranges of many (address, tag) pairs from a URL in few requests, and yield (tag, bytes) in any order.

    The bytes are None if the file is absent, and fewer than asked for if it ends first.
    """
    from fsspec.utils import merge_offset_ranges

    from bigpca.io.remote import Request

    remote = location.remote()
    for some in batched(wanted, 4096):
        some.sort(key=lambda item: item[0])
        spans = zip(*((key, offset, offset + size) for (key, offset, size, _), _ in some), strict=True)
        keys, starts, ends = merge_offset_ranges(*map(list, spans), _GAP_BYTES, REQUEST_BYTES, sort=False)
        requests = [Request(key, start, end - start) for key, start, end in zip(keys, starts, ends, strict=True)]
        served: dict[Request, list[tuple[Address, Any]]] = {request: [] for request in requests}
        for address, tag in some:
            position = bisect(requests, (address.key, address.offset), key=lambda request: (request.key, request.start))
            served[requests[position - 1]].append((address, tag))
        for batch in _in_flight(served):
            for request, data in zip(batch, remote.get(batch), strict=True):
                for address, tag in served[request]:
                    start = address.offset - request.start
                    yield tag, None if data is None else memoryview(data)[start : start + address.size]


def batched(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yield `items` in lists of `size`, as `itertools.batched` does from Python 3.12."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def _in_flight(requests: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield lists of as many requests as may be in flight at once."""
    batch: list[Any] = []
    size = 0
    for request in requests:
        if batch and (size + request.size > BATCH_BYTES or len(batch) == _BATCH_REQUESTS):
            yield batch
            batch, size = [], 0
        batch.append(request)
        size += request.size
    yield batch


def fill(location: Location, targets: Iterable[tuple[int, memoryview]]) -> None:
    """Fill each buffer of bytes from its offset in the file at a URL."""
    parts = (
        (offset + start, target[start : start + REQUEST_BYTES])
        for offset, target in targets
        for start in range(0, len(target), REQUEST_BYTES)
    )
    for part, data in fetch(location, ((Address("", offset, len(part)), part) for offset, part in parts)):
        if data is None:
            raise InputError(f"{location} no longer exists. Restore it and run again.")
        if len(data) != len(part):
            raise InputError(f"{location} ends before its data does. Copy or write it again.")
        part[:] = data


class PositionalFile(io.RawIOBase):
    """The base of binary files that keep their own `position`. A subclass implements `length` and `readinto`."""

    position = 0

    def length(self) -> int:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self.position
        elif whence == os.SEEK_END:
            offset += self.length()
        self.position = offset
        return offset


class RemoteFile(PositionalFile):
    """A file at a URL, for parsers. It reads further ahead the longer that small reads follow each other.

    fsspec's files have one block size. With 5 MB they fetch 26 times as many bytes for the scattered chunk index of a
    64 MB HDF5 file, and with 64 kB they make 26 times as many requests to read a file through.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = str(location)
        self.size = location.size()
        self._blocks: deque[tuple[int, memoryview]] = deque(maxlen=3)  # The last ones fetched, with their offsets.

    def length(self) -> int:
        return self.size

    def readinto(self, buffer: Any) -> int:
        start = self.position
        target = memoryview(buffer).cast("B")[: max(0, self.size - start)]
        if len(target) >= REQUEST_BYTES // 4:
            fill(self.location, [(start, target)])
        elif target:
            offset, block = self._block(start, len(target))
            target[:] = block[start - offset : start - offset + len(target)]
        self.position += len(target)
        return len(target)

    def _block(self, start: int, size: int) -> tuple[int, memoryview]:
        """Return a block that covers the range, with its offset, and fetch it unless it is among the last ones."""
        ahead = _FIRST_READ_AHEAD
        for offset, block in self._blocks:
            if offset <= start and start + size <= offset + len(block):
                return offset, block
            if offset <= start <= offset + len(block):
                ahead = min(4 * len(block), REQUEST_BYTES)
        block = memoryview(bytearray(min(max(size, ahead), self.size - start)))
        fill(self.location, [(start, block)])
        self._blocks.append((start, block))
        return start, block
