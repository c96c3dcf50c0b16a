"""Zarr arrays as stored arrays. Common layouts are read directly (`chunked` says why), and others by Zarr.

Zarr reads any absent chunk as the fill value. Here the chunks are listed on opening, so that those never written get a
note and one that goes missing later is an error.
"""

from __future__ import annotations

import asyncio
import math
import os
import threading
import zipfile
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from bigpca.blocks.base import Workspace
from bigpca.errors import InputError
from bigpca.io.arrays.base import Box, StoredArray, thread_state
from bigpca.io.arrays.chunked import ChunkedArray, Index, absence_notes, grid_shape, split_box
from bigpca.io.arrays.codecs import DECODING_ERRORS, Coding
from bigpca.io.arrays.zarr_layout import ABSENT, Files, Shards, coding_of
from bigpca.io.location import Address, Location, PositionalFile, batched
from bigpca.io.metadata import COMPRESSED_RATE
from bigpca.io.remote import Denied, Request
from bigpca.io.urls import redacted
from bigpca.notes import Note

_ZARR_ERRORS: tuple[type[Exception], ...] = (*DECODING_ERRORS, zipfile.BadZipFile)
_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_REASON = "Zarr leaves out chunks that hold only that value; if none should, the store is incomplete."
_INDEX_CACHE_BYTES = 2_000_000  # For the indexes of shards, in each thread.
_BYTES_A_CALL, _CHUNKS_A_CALL = 4_000_000, 256  # Zarr decodes all the chunks of a request at once.


class _ReopenedFile(PositionalFile):
    """A file on disk that is open only during each read."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def length(self) -> int:
        return os.path.getsize(self.path)

    def read(self, size: int = -1) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.position)
            data = file.read(size)
        self.position += len(data)
        return data


class _ZipStore(ZipStore):
    """A zipped store that holds no file open, so that any number of them can be joined."""

    def _sync_open(self) -> None:
        self._zf = zipfile.ZipFile(cast(IO[bytes], _ReopenedFile(self.path)))
        self._lock = threading.RLock()
        self._is_open = True


def open_zarr(location: Location) -> Any:
    """Open the array or group at `location`, read-only. A name that ends in .zip is a zipped store."""
    zipped = location.name.lower().endswith(".zip") and not location.is_folder()
    if zipped and not location.local:
        protocol = location.path.partition("://")[0]
        options = location.options if "::" in protocol else {protocol: location.options}
        location = Location.of(f"zip::{location.path}", options)
    try:
        store: Any = UrlStore(location)
        if location.local:
            store = _ZipStore(location.path, mode="r") if zipped else LocalStore(location.path, read_only=True)
        # Consolidated metadata may be stale, and one array in it that Zarr cannot parse spoils the rest. It is used
        # only on web servers, where nothing else lists a group.
        web = not location.local and location.remote().http
        return zarr.open(store, mode="r", use_consolidated=None if web else False)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        cause = redacted(str(error))
        raise InputError(f"Cannot open {location} as Zarr ({cause}). Give the folder of an array or group.") from error


def location_of(node: Any) -> Location | None:
    """Return the folder or URL of an open array or group, or None if it is in a store of another kind."""
    store = node.store
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if isinstance(store, UrlStore):
        return store.location / node.path
    if isinstance(store, FsspecStore) and not hasattr(store.fs, "sync_fs"):  # Wrapped systems may be in memory.
        options = {name: value for name, value in store.fs.storage_options.items() if name != "asynchronous"}
        return Location.of(store.fs.unstrip_protocol(store.path), options) / node.path
    return None


def zarr_array(array: zarr.Array) -> StoredArray:
    """Return an open Zarr array as a `StoredArray`."""
    folder = location_of(array)
    shards = Shards.of(array)
    files, notes = _list_chunks(array, folder, shards)
    stored: StoredArray
    if folder and (shards or not array.shards) and (coding := coding_of(array)):
        stored = _DirectChunks(array, folder, coding, files, shards)
    else:
        stored = _LibraryArray(array, folder, files)
    stored.records = notes
    return stored


class _DirectChunks(ChunkedArray):
    """An array whose chunks, alone or in shards, are read without Zarr."""

    def __init__(self, array: Any, folder: Location, coding: Coding, files: Files, shards: Shards | None) -> None:
        super().__init__(folder, array.shape, array.dtype, coding, array.fill_value or 0)
        self.files, self.shards = files, shards
        if shards:
            self.scratch += min(_INDEX_CACHE_BYTES, shards.size * math.prod(files.grid)) + 3 * shards.size

    def address(self, index: Index, space: Workspace) -> Address | None:
        if not self.shards:
            return Address(self.files.key(index), 0, self.coding.largest, whole=True)
        outer, inner = zip(*map(divmod, index, self.shards.counts), strict=True)
        tables = thread_state(space).setdefault("shards", {})
        if (self, outer) not in tables:
            if len(tables) * (self.shards.size + 500) > _INDEX_CACHE_BYTES:
                tables.clear()
            key = self.files.key(outer)
            tables[self, outer] = key, self._table(key, self.shards)
        key, table = tables[self, outer]
        offset, size = (ABSENT, ABSENT) if table is None else table[inner].tolist()
        return None if offset == size == ABSENT else Address(key, offset, size)

    def confirm_absent(self, address: Address) -> None:
        self.files.confirm_absent(address.key)

    def _table(self, key: str, shards: Shards) -> np.ndarray | None:
        """Read the index of the shard `key`, or return None if the shard was never written."""
        shard = self.location / key
        if (data := shard.read(shards.start, shards.size)) is None:
            self.files.confirm_absent(key)
            return None
        return shards.table(data, shard)


class _GuardedStore(WrapperStore):
    """A store that raises if a file of the array at `path` has gone missing since it was opened."""

    def __init__(self, store: Any, path: str, files: Files) -> None:
        super().__init__(store)
        self.path, self.files = path, files

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (data := await self._store.get(key, prototype, byte_range)) is None:
            self.files.confirm_absent(key.removeprefix(self.path).lstrip("/"))
        return data


class _LibraryArray(StoredArray):
    """An array that Zarr reads."""

    def __init__(self, array: Any, folder: Location | None, files: Files) -> None:
        remote = folder is not None and not folder.local
        store, path = (UrlStore(folder), "") if folder and remote else (array.store, array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_GuardedStore(store, path, files), path)))
        self.name = files.name
        self.shape, self.dtype, self.chunk_shape = array.shape, array.dtype, array.chunks
        chunk_bytes = math.prod(self.chunk_shape) * self.dtype.itemsize
        self.chunks_per_call = max(1, min(_CHUNKS_A_CALL, _BYTES_A_CALL // max(1, chunk_bytes)))
        self.rate = COMPRESSED_RATE / 2
        self.scratch = 5 * chunk_bytes * min(self.chunks_per_call, math.prod(array.cdata_shape)) + 2_000_000
        if remote:
            self._allow_for_latency()

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        for part, place in split_box(box, self.array.chunks, self.chunks_per_call):
            try:
                out[place] = self.array[part]
            except InputError:
                raise
            except _ZARR_ERRORS as error:
                raise InputError(
                    f"A chunk in rows {part[0].start} to {part[0].stop} of {self.name} is damaged "
                    f"({redacted(str(error))}). Copy or write the store again."
                ) from error


def _list_chunks(array: Any, folder: Location | None, shards: Shards | None) -> tuple[Files, tuple[Note, ...]]:
    """Return which files of `array` exist, and a note if chunks are absent. `folder` is its location, if any."""
    files = Files(array, str(folder or array.path or "the Zarr array"))
    numbers = map(files.number, _keys(array, folder, files))
    found = np.unique(np.fromiter((number for number in numbers if number is not None), np.int64))
    written, total = len(found), math.prod(files.grid)
    files.found = found if written < total else None
    if shards:
        grid = grid_shape(array.shape, array.chunks)
        written, total = sum(_chunks_in_shards(array, files, found, shards, grid)), math.prod(grid)
    return files, absence_notes(written, total, array.fill_value or 0, _REASON)


def _keys(array: Any, folder: Location | None, files: Files) -> Iterable[str]:
    """Return the keys of the array's files. Where the store cannot list them, each possible key is tried."""
    if folder is None:
        prefix = f"{array.path}/" if array.path else ""

        async def listed() -> list[str]:
            if not array.store.supports_listing:
                return [
                    key for key in map(files.key, np.ndindex(files.grid)) if await (array.store_path / key).exists()
                ]
            return [key.removeprefix(prefix) async for key in array.store.list_prefix(prefix)]

        return sync(listed())
    if (keys := folder.keys()) is not None:
        return keys
    possible = map(files.key, np.ndindex(files.grid))
    return chain.from_iterable(map(folder.remote().existing, batched(possible, 1024)))


def _chunks_in_shards(
    array: Any, files: Files, found: np.ndarray, shards: Shards, grid: tuple[int, ...]
) -> Iterator[int]:
    """Yield the number of written chunks in each of the shards `found`."""
    span = SuffixByteRequest(shards.size) if shards.start else RangeByteRequest(0, shards.size)

    async def count(number: int) -> int:
        index = np.unravel_index(number, files.grid)
        key = files.key(tuple(map(int, index)))
        if (data := await (array.store_path / key).get(byte_range=span)) is None:
            files.confirm_absent(key)
        inside = tuple(slice(total - at * size) for total, at, size in zip(grid, index, shards.counts, strict=True))
        return int(np.count_nonzero(shards.table(data.to_bytes(), f"{key} of {files.name}")[inside][..., 0] != ABSENT))

    async def together(numbers: list[int]) -> list[int]:
        return await asyncio.gather(*map(count, numbers))

    for some in batched(found.tolist(), max(1, min(32, _BYTES_A_CALL // shards.size))):
        yield from sync(together(some))


class UrlStore(Store):
    """A read-only Zarr store behind a URL.

    Zarr's own FsspecStore repeats no failed HTTP request, trusts a server that ignores ranges, and shows secrets in its
    errors. This one goes through `Remote`.
    """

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
