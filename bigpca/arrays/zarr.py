"""Zarr arrays as stored arrays, by the fastest route that their store and codecs allow."""

from __future__ import annotations

import io
import math
import os
import threading
import zipfile
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from bigpca.arrays.base import COMPRESSED_RATE, Box, StoredArray, kept
from bigpca.arrays.chunked import ChunkedArray
from bigpca.arrays.coding import DECODING_ERRORS, Coding
from bigpca.arrays.grid import Index, portions
from bigpca.arrays.location import Location
from bigpca.arrays.ranges import Address
from bigpca.arrays.urls import redacted
from bigpca.arrays.zarr_census import take_census
from bigpca.arrays.zarr_layout import ABSENT, Files, Shards, coding_of
from bigpca.arrays.zarr_store import UrlStore
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError

_ZARR_ERRORS: tuple[type[Exception], ...] = (*DECODING_ERRORS, zipfile.BadZipFile)
_INDEX_CACHE_BYTES = 2_000_000
_BYTES_A_CALL, _CHUNKS_A_CALL = 4_000_000, 256  # Zarr decodes all the chunks of a request at once.


class _ReopenedFile(io.RawIOBase):
    """A file on disk that is open only during each read."""

    def __init__(self, path: Path) -> None:
        self.path, self.position = path, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (os.path.getsize(self.path) if whence == os.SEEK_END else (0, self.position)[whence])
        return self.position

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
        self._lock, self._is_open = threading.RLock(), True


def open_zarr(location: Location) -> Any:
    """The array or group at `location`, read-only. A name that ends in .zip is a zipped store."""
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
    """The folder or URL of an open array or group, or None if it is in a store of another kind."""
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
    """A description of `array`."""
    folder, shards = location_of(array), Shards.of(array)
    files, notes = take_census(array, folder, shards)
    stored: StoredArray
    if folder and (shards or not array.shards) and (coding := coding_of(array)):
        stored = _DirectChunks(array, folder, coding, files, shards)
    else:
        stored = _LibraryArray(array, folder, files)
    stored.notes = notes
    return stored


class _DirectChunks(ChunkedArray):
    def __init__(self, array: Any, folder: Location, coding: Coding, files: Files, shards: Shards | None) -> None:
        super().__init__(folder, array.shape, array.dtype, coding, array.fill_value or 0)
        self.files, self.shards = files, shards
        if shards:
            self.scratch += min(_INDEX_CACHE_BYTES, shards.size * math.prod(files.grid)) + 3 * shards.size

    def address(self, index: Index, space: Workspace) -> Address | None:
        if not self.shards:
            return Address(self.files.key(index), 0, self.coding.largest, whole=True)
        outer, inner = zip(*map(divmod, index, self.shards.counts), strict=True)
        tables = kept(space).setdefault("shards", {})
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
        shard = self.location / key
        if (data := shard.read(shards.start, shards.size)) is None:
            self.files.confirm_absent(key)
            return None
        return shards.table(data, shard)


class _Complete(WrapperStore):
    """A store in which a file of the array at `path` that has gone missing is an error, not the fill value."""

    def __init__(self, store: Any, path: str, files: Files) -> None:
        super().__init__(store)
        self.path, self.files = path, files

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (data := await self._store.get(key, prototype, byte_range)) is None:
            self.files.confirm_absent(key.removeprefix(self.path).lstrip("/"))
        return data


class _LibraryArray(StoredArray):
    def __init__(self, array: Any, folder: Location | None, files: Files) -> None:
        remote = folder is not None and not folder.local
        store, path = (UrlStore(folder), "") if folder and remote else (array.store, array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_Complete(store, path, files), path)))
        self.name, self.shape, self.dtype, self.grain = files.name, array.shape, array.dtype, array.chunks
        chunk_bytes = math.prod(self.grain) * self.dtype.itemsize
        self.together = max(1, min(_CHUNKS_A_CALL, _BYTES_A_CALL // max(1, chunk_bytes)))
        self.rate = COMPRESSED_RATE / 2
        self.scratch = 5 * chunk_bytes * min(self.together, math.prod(array.cdata_shape)) + 2_000_000
        if remote:
            self._allow_for_latency()

    def read(self, box: Box, out: np.ndarray, space: Workspace) -> None:
        for part, place in portions(box, self.array.chunks, self.together):
            try:
                out[place] = self.array[part]
            except InputError:
                raise
            except _ZARR_ERRORS as error:
                raise InputError(
                    f"A chunk in rows {part[0].start} to {part[0].stop} of {self.name} is damaged "
                    f"({redacted(str(error))}). Copy or write the store again."
                ) from error
