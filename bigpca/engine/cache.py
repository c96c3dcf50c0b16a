"""The cache of decoded blocks: in memory as far as there is room, and then in a scratch file.

Each process has a `BlockCache` of its own, so workers need no shared folder. There are two ways to read through one,
and both are `with` blocks: `Runner.caching` for the passes of a solver over one source, and `cached_view` for a
workflow that reads the same packed data in several layouts and selections.
"""

from __future__ import annotations

import copy
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, Block, Workspace, ceil_div
from bigpca.io.labels import Labels
from bigpca.io.location import bytes_of, write_bytes
from bigpca.io.metadata import PLAIN_RATE, Storage, Tile
from bigpca.io.source import Source, Subset
from bigpca.resources import permitted_memory, scratch_folder, trim_heap

# Rates are bytes of blocks a second from one thread, as in `Storage.rate`.
SLOW_ENOUGH_TO_CACHE = PLAIN_RATE / 2  # On one machine, faster storage is left to the page cache.
_SLOW_PACKED = PLAIN_RATE / 4  # A scratch file beats decoding packed blocks at this rate or less...
_SLOW_UNPACKED = PLAIN_RATE / 10  # ...and dense or sparse ones, which are far larger, at this.
_SCRATCH_RATE = 2e9  # Of a scratch file that the page cache holds.
_DISK_RATE = 1e9  # Of one that it cannot hold, for all threads together.
_BLOCK_OVERHEAD = 1000  # Bytes of Python objects around a block's arrays.

TileKey = tuple[int, int, int, int]


def tile_key(tile: Tile) -> TileKey:
    """Return the bounds of `tile` in a form that can be hashed."""
    return tile.rows.start, tile.rows.stop, tile.columns.start, tile.columns.stop


@dataclass(frozen=True)
class CachePolicy:
    """What a pass may add to the cache of each process.

    Blocks stay in memory up to `memory` bytes. With `scratch`, the rest go to a scratch file. `pass_number` counts the
    passes, so that a block which is no longer asked for can be told.
    """

    memory: int
    scratch: bool
    pass_number: int = 0


def worth_a_scratch_file(source: Source, threads: int, size: int) -> bool:
    """Whether `threads` would read `size` bytes of `source` clearly faster from a scratch file than by decoding."""
    storage = source.storage
    if storage.kind == "packed":
        return storage.rate <= _SLOW_PACKED
    if storage.rate > _SLOW_UNPACKED or not source.traits.files:
        return False
    return size < permitted_memory() // 2 or 2 * storage.rate * threads <= _DISK_RATE


class BlockCache:
    """The decoded blocks of one source in one process. Threads may use it at the same time.

    Passes visit the tiles in a cycle, so replacing an old block by a new one would gain nothing. A block leaves memory
    only if a whole pass did not ask for it, which happens when its tile has gone to another worker.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self._blocks: dict[TileKey, _Entry] = {}
        self._scratch: _TileFile | _PackedFile | None = None
        self._last_eviction = -1
        self._lock = threading.Lock()
        weakref.finalize(self, _free_blocks, self._blocks).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process starts empty."""
        return BlockCache, ()

    def __contains__(self, tile: Any) -> bool:
        """Whether memory holds the block of `tile`."""
        return tile_key(tile) in self._blocks

    @property
    def has_scratch_file(self) -> bool:
        return self._scratch is not None

    def get(self, tile: Tile, space: Workspace, policy: CachePolicy) -> Block | None:
        """Return the block of `tile`, or None if it is not cached. It is valid until the next read with `space`."""
        with self._lock:
            entry = self._blocks.get(tile_key(tile))
            if entry is not None:
                entry.last_pass = policy.pass_number
        if entry is None:
            return self._scratch.read(tile, space) if self._scratch else None
        block = copy.copy(entry.block)  # Operations rebind a block's attributes.
        block.space = space
        return block

    def put(self, tile: Tile, block: Block, storage: Storage, policy: CachePolicy) -> None:
        """Store a copy of `block`, which holds `tile` of a matrix stored as `storage`, if `policy` leaves room."""
        size = _BLOCK_OVERHEAD + sum(array.nbytes for array in _arrays(block))
        if self._reserve(tile, size, policy):
            entry = _Entry(block.copy(), size, policy.pass_number)
            with self._lock:
                self._blocks[tile_key(tile)] = entry
        elif policy.scratch:
            with self._lock:
                if self._scratch is None:
                    self._scratch = _PackedFile(storage.shape) if storage.kind == "packed" else _TileFile()
                scratch = self._scratch
            scratch.write(tile, block)

    def clear(self) -> None:
        """Free the memory and delete the scratch file."""
        _free_blocks(self._blocks)
        self.nbytes = 0
        self._scratch = None

    def _reserve(self, tile: Tile, size: int, policy: CachePolicy) -> bool:
        """Count `size` more bytes of memory for `tile`. Return False if there is no room, or it is there already."""
        with self._lock:
            if self.nbytes + size > policy.memory and self._last_eviction < policy.pass_number:
                self._last_eviction = policy.pass_number
                unused = [key for key, entry in self._blocks.items() if entry.last_pass < policy.pass_number - 1]
                for key in unused:
                    self.nbytes -= self._blocks.pop(key).nbytes
            if self.nbytes + size > policy.memory or tile in self:
                return False
            self.nbytes += size
            return True


@dataclass
class _Entry:
    block: Block
    nbytes: int
    last_pass: int


def _arrays(block: Block) -> list[np.ndarray]:
    return [part for part in vars(block).values() if isinstance(part, np.ndarray)]


def _free_blocks(blocks: dict[TileKey, _Entry]) -> None:
    if blocks:
        blocks.clear()
        trim_heap()


class _ScratchSpace:
    """A temporary file without a name, which the system deletes when this object is gone or the process is killed.

    It leaves half of the disk space that was free at first, however many processes fill the disk. A write that fails
    is no error, since the block can be decoded again.
    """

    def __init__(self, writable: bool = True) -> None:
        self._writable = writable
        self._folder = scratch_folder()
        try:
            self._least_free = shutil.disk_usage(self._folder).free // 2
            file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        except OSError:
            self._writable = False
            return
        self._descriptor = file.fileno()
        weakref.finalize(self, file.close)

    def write(self, offset: int, data: memoryview) -> bool:
        """Write `data` at `offset`, and return whether that was done."""
        try:
            if self._writable and shutil.disk_usage(self._folder).free - data.nbytes >= self._least_free:
                write_bytes(self._descriptor, offset, data)
                return True
        except OSError:
            pass
        self._writable = False
        return False

    def read(self, offset: int, out: np.ndarray) -> None:
        """Fill the C-contiguous `out` from `offset`."""
        rest = bytes_of(out)
        while rest:
            count = os.preadv(self._descriptor, [rest], offset)
            if not count:
                raise OSError(f"A scratch file in {self._folder} ends before its data does.")
            rest = rest[count:]
            offset += count


class _TileFile:
    """Dense or sparse blocks in a scratch file. A block is found only by the very tile that it was written for."""

    def __init__(self) -> None:
        self._file = _ScratchSpace(writable=not _is_in_memory(scratch_folder()))
        self._index: dict[TileKey, tuple[bytes, int, list[int]]] = {}  # Pickle without arrays, offset, their sizes.
        self._end = 0
        self._lock = threading.Lock()

    def write(self, tile: Tile, block: Block) -> None:
        if not all(array.flags.forc for array in _arrays(block)):  # Such an array would go into the pickle.
            block = block.copy()
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        with self._lock:
            start = offset = self._end
            self._end += sum(sizes)
        for buffer, size in zip(buffers, sizes, strict=True):
            if not self._file.write(offset, buffer.raw()):
                return
            offset += size
        self._index[tile_key(tile)] = outline, start, sizes

    def read(self, tile: Tile, space: Workspace) -> Block | None:
        if tile_key(tile) not in self._index:
            return None
        outline, offset, sizes = self._index[tile_key(tile)]
        buffers = [space.array(f"cached {number}", (size,), np.uint8) for number, size in enumerate(sizes)]
        for buffer in buffers:
            self._file.read(offset, buffer)
            offset += buffer.nbytes
        block: Block = pickle.loads(outline, buffers=buffers)
        block.space = space
        return block


def _is_in_memory(folder: Path) -> bool:
    """Whether files in `folder` take memory rather than disk space, as they do in /tmp on some systems."""
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs")


class _PackedFile:
    """Packed blocks of whole features in a scratch file. Each feature has a fixed place, so any tile can be read."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._file = _ScratchSpace()
        self._samples = shape[0]
        self._feature_bytes = ceil_div(shape[0], 4)
        self._stored = np.zeros(shape[1], bool)

    def write(self, tile: Tile, block: Any) -> None:
        offset = tile.columns.start * self._feature_bytes
        if tile.shape[0] == self._samples and self._file.write(offset, bytes_of(block.codes)):
            self._stored[tile.columns] = True

    def read(self, tile: Tile, space: Workspace) -> Block | None:
        from bigpca.blocks.packed import PackedBlock  # It loads Numba.

        if not self._stored[tile.columns].all():
            return None
        # Packed sources read into the buffer of this name too, so the cache needs no memory beyond the plan.
        codes = space.array("read", (tile.shape[1], self._feature_bytes), np.uint8)
        self._file.read(tile.columns.start * self._feature_bytes, codes)
        return PackedBlock(codes, self._samples, space).take(tile.rows, EVERY)


@contextmanager
def cached_view(source: Source) -> Iterator[Source]:
    """Yield the same matrix, which within the block is decoded at most twice while there is disk space.

    The first read of a feature stores nothing, so work of one pass needs no file. After the block the view reads
    `source` again. A source that is not packed, or is fast to decode, is yielded as it is.
    """
    if source.storage.kind != "packed" or not worth_a_scratch_file(source, 1, source.storage.nbytes):
        yield source
        return
    scope = _Scope()
    try:
        yield CachedSource(source, scope)
    finally:
        scope.open = False
        for cache in scope.caches:
            cache.clear()


class _Scope:
    """The caches of one `cached_view` block: that of the view, and those of selections from it."""

    def __init__(self, open: bool = True) -> None:
        self.open = open
        self.caches: weakref.WeakSet[BlockCache] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scope, (self.open,)


class CachedSource(Source):
    """The packed source `parent`, read through a scratch file. See `cached_view`."""

    _POLICY = CachePolicy(memory=0, scratch=True)

    def __init__(self, parent: Source, scope: _Scope) -> None:
        self.parent = parent.with_metadata(Labels(), Labels())
        self.storage = replace(parent.storage, rate=_SCRATCH_RATE)
        self.traits, self.derivation = parent.traits, parent.derivation
        self.samples, self.features = parent.samples, parent.features
        self._scope = scope
        self._cache = BlockCache()
        self._seen = np.zeros(parent.shape[1], bool)
        scope.caches.add(self._cache)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what has been seen, which changes from pass to pass and is of no use to another process."""
        return {name: value for name, value in vars(self).items() if name != "_seen"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._seen = np.zeros(self.shape[1], bool)

    def __copy__(self) -> CachedSource:
        twin = object.__new__(CachedSource)
        vars(twin).update(vars(self))
        return twin

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        cached = self._cache.get(tile, space, self._POLICY)
        if cached is not None:
            return cached
        features = Tile(self.whole.rows, tile.columns)
        block = self.parent.read(features, space)
        if self._scope.open and self._seen[tile.columns].all():
            self._cache.put(features, block, self.storage, self._POLICY)
        self._seen[tile.columns] = True
        return block.take(tile.rows, EVERY)

    def _subset(self, axis: int, index: np.ndarray) -> Source:
        """Select from the cached blocks, unless nothing is stored yet and `parent` can decode the selection alone."""
        if not self._cache.has_scratch_file:
            selection = self.parent.with_metadata(**vars(self.traits))._subset(axis, index)
            if not isinstance(selection, Subset):
                return CachedSource(selection, self._scope)
        return super()._subset(axis, index)
