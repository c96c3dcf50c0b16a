"""A read-only Zarr store at a URL. Unlike Zarr's own, it retries, keeps a query last, and hides secrets."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from bigpca.arrays.location import Location
from bigpca.arrays.remote import Denied, Request

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


class UrlStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, location: Location) -> None:
        super().__init__(read_only=True)
        self.location = location

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and other.location == self.location

    def __repr__(self) -> str:
        return str(self.location)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        match byte_range:
            case RangeByteRequest(start, end):
                request = Request(key, start, end - start)
            case OffsetByteRequest(start):
                request = Request(key, start, None)
            case SuffixByteRequest(size):
                request = Request(key, -size, size)
            case _:
                request = Request(key, 0, None)
        try:
            (data,) = await asyncio.to_thread(lambda: self.location.remote().get([request]))
        except Denied:
            # Zarr asks for the metadata of both its versions, and a bucket that may not be listed denies absent files.
            if key.rpartition("/")[2] not in _METADATA:
                raise
            data = None
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.location / key).exists)

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix.rpartition("/")[0]
        for key in await asyncio.to_thread((self.location / folder).keys) or ():
            if (full := f"{folder}/{key}".lstrip("/")).startswith(prefix):
                yield full

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(lambda: (self.location / prefix.strip("/")).remote().children()):
            yield name
