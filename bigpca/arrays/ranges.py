"""Reading many byte ranges: from disk one by one into a reused buffer, and by URL in few, concurrent requests."""

from __future__ import annotations

import io
import os
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from bigpca.errors import InputError

if TYPE_CHECKING:
    from bigpca.arrays.location import Location

REQUEST_BYTES = 4_000_000  # Neighbouring ranges are joined up to this size...
_GAP_BYTES = 256_000  # ...across gaps that take less time than a request's latency.
BATCH_BYTES, _BATCH_REQUESTS = 16_000_000, 32  # In flight at once from one thread.
_FIRST_READ_AHEAD = 65_536


class Address(NamedTuple):
    """`size` bytes from `offset` in the file `key` of a folder; with `whole`, a file of at most `size` bytes."""

    key: str
    offset: int
    size: int
    whole: bool = False


def remote_scratch(largest: int, total: int) -> int:
    """Bytes that `fetch` holds for ranges of at most `largest` out of `total`. Backends copy what they receive."""
    return 3 * max(min(BATCH_BYTES, total), largest) + 4_000_000


def fetch(location: Location, wanted: Iterable[tuple[Address, Any]]) -> Iterator[tuple[Any, memoryview | None]]:
    """For each (address, tag), in any order: the tag and as many of the bytes as there are, or None for no file."""
    from fsspec.utils import merge_offset_ranges

    from bigpca.arrays.remote import Request

    remote, rest = location.remote(), iter(wanted)
    while some := sorted(islice(rest, 4096), key=lambda item: item[0]):
        spans = zip(*((key, offset, offset + size) for (key, offset, size, _), _ in some), strict=True)
        keys, starts, ends = merge_offset_ranges(*map(list, spans), _GAP_BYTES, REQUEST_BYTES, sort=False)
        requests = [Request(key, start, end - start) for key, start, end in zip(keys, starts, ends, strict=True)]
        served: dict[Request, list[tuple[Address, Any]]] = {request: [] for request in requests}
        for address, tag in some:
            served[requests[bisect(requests, address[:2], key=lambda request: request[:2]) - 1]].append((address, tag))
        for batch in _batches(served):
            for request, data in zip(batch, remote.get(batch), strict=True):
                for address, tag in served[request]:
                    start = address.offset - request.start
                    yield tag, None if data is None else memoryview(data)[start : start + address.size]


def _batches(requests: Iterable[Any]) -> Iterator[list[Any]]:
    """Lists of as many requests as may be in flight at once."""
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


class RemoteFile(io.RawIOBase):
    """A file at a URL, for parsers. It reads further ahead the longer that small reads follow each other.

    fsspec's files have one block size, and HDF5's scattered metadata needs a small one where text needs a large one.
    """

    def __init__(self, location: Location) -> None:
        self.location, self.name, self.size, self.position = location, str(location), location.size(), 0
        self._blocks: deque[tuple[int, memoryview]] = deque(maxlen=3)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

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
