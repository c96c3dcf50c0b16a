"""The cache of decoded blocks: in memory as far as there is room, and then in a scratch file.

Each process has a `BlockCache` of its own, so workers need no shared folder. The ways to read through one are all
`with` blocks: `Runner.caching` for the passes of a solver over one source, `cache_packed` for a workflow that reads the
same packed data in several layouts and selections, and `cache_blocks` for dense or sparse data that a later step of the
same command reads again.
"""

from __future__ import annotations

import copy
import mmap
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks.base import EVERY, FEATURES, SAMPLES, Block, Workspace, ceil_div
from bigpca.io.dask_array import DaskSource
from bigpca.io.labels import Labels
from bigpca.io.location import bytes_of, write_bytes
from bigpca.io.metadata import PLAIN_RATE, Storage, Tile
from bigpca.io.source import Source, Subset
from bigpca.resources import permitted_memory, scratch_folder, trim_heap

# Rates are bytes of blocks a second from one thread, as in `Storage.rate`.
SLOW_ENOUGH_TO_CACHE = PLAIN_RATE / 2  # On one machine, faster storage is left to the page cache.
# The rate under which a cache pays for a single further read, since filling fresh pages is not fast either.
_SLOW_ENOUGH_FOR_LATER_STEPS = PLAIN_RATE / 10
_SLOW_PACKED = PLAIN_RATE / 4  # A scratch file beats decoding packed blocks at this rate or less...
_SLOW_UNPACKED = PLAIN_RATE / 10  # ...and dense or sparse ones, which are far larger, at this.
_SCRATCH_RATE = 2e9  # Of a scratch file that the page cache holds.
_DISK_RATE = 1e9  # Of one that it cannot hold, for all threads together.
_MOST_FILES = 16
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


def worth_a_scratch_file(storage: Storage, threads: int, size: int) -> bool:
    """Whether `threads` would read `size` bytes of a matrix clearly faster from a scratch file than by decoding."""
    if storage.kind == "packed":
        return storage.rate <= _SLOW_PACKED
    if storage.rate > _SLOW_UNPACKED:
        return False
    return size < permitted_memory() // 2 or 2 * storage.rate * threads <= _DISK_RATE


def rate_of_rereading(storage: Storage, threads: int, size: int) -> float:
    """The rate at which a thread reads blocks again that memory cannot hold, if there are `size` bytes of them."""
    if not worth_a_scratch_file(storage, threads, size):
        return storage.rate
    return _SCRATCH_RATE if size < permitted_memory() // 2 else max(storage.rate, _DISK_RATE / threads)


class BlockCache:
    """The decoded blocks of one source in one process. Threads may use it at the same time.

    Passes visit the tiles in a cycle, so replacing an old block by a new one would gain nothing. A block leaves memory
    only if a whole pass did not ask for it, which happens when its tile has gone to another worker.

    A tile is found if it was stored itself, or if it lies within a row or column of stored tiles that are as broad.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self._blocks: dict[TileKey, _Entry] = {}
        self._scratch: _TileFile | _PackedFile | None = None
        self._lines: dict[tuple[int, int, int], list[tuple[int, int]]] = {}  # See `_line`.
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
        block = self._stored(tile, space, policy)
        for axis in (SAMPLES, FEATURES):
            block = block or self._pieced_together(tile, axis, space, policy)
        return block and block.expanded()

    def _line(self, tile: Tile, axis: int) -> list[tuple[int, int]]:
        """Return the sorted bounds along `axis` of the tiles that were stored with the same span across as `tile`."""
        return self._lines.setdefault((axis, tile[1 - axis].start, tile[1 - axis].stop), [])

    def _pieced_together(self, tile: Tile, axis: int, space: Workspace, policy: CachePolicy) -> Block | None:
        """Return the block of `tile` from the stored tiles that it overlaps along `axis`, or None if there is a gap."""
        pieces: list[Block] = []
        start, stop = tile[axis].start, tile[axis].stop
        while start < stop:
            with self._lock:
                line = self._line(tile, axis)
                before = bisect_right(line, start, key=lambda bounds: bounds[0])
                first, end = line[before - 1] if before else (0, 0)
            if end <= start:
                return None
            block = self._stored(tile.with_span(axis, slice(first, end)), space, policy, mapped=True)
            if block is None:
                return None
            part = Tile(EVERY, EVERY).with_span(axis, slice(start - first, min(stop, end) - first))
            pieces.append(block.take(*part))
            start = end
        return pieces[0] if len(pieces) == 1 else pieces[0].join(pieces, axis)

    def _stored(self, tile: Tile, space: Workspace, policy: CachePolicy, mapped: bool = False) -> Block | None:
        """Return the block that was stored for this very tile, or None. `mapped` is as for `_TileFile.read`."""
        with self._lock:
            entry = self._blocks.get(tile_key(tile))
            if entry is not None:
                entry.last_pass = policy.pass_number
        if entry is None:
            return self._scratch.read(tile, space, mapped) if self._scratch else None
        block = copy.copy(entry.block)  # Operations rebind a block's attributes.
        block.space = space
        return block

    def put(self, tile: Tile, block: Block, storage: Storage, policy: CachePolicy) -> None:
        """Store a copy of `block`, which holds `tile` of a matrix stored as `storage`, if `policy` leaves room."""
        if storage.kind != "packed":
            block = block.compact()
        size = _size(block)
        if self._reserve(tile, size, policy):
            cached = block.for_cache()
            entry = _Entry(cached, _size(cached), policy.pass_number)
            with self._lock:
                self._blocks[tile_key(tile)] = entry
                self.nbytes += entry.nbytes - size
        elif policy.scratch:
            with self._lock:
                if self._scratch is None:
                    self._scratch = _PackedFile(storage.shape) if storage.kind == "packed" else _TileFile()
                scratch = self._scratch
            scratch.write(tile, block)
        else:
            return
        if storage.kind != "packed":  # Their scratch file finds any tile by itself.
            with self._lock:
                for axis in (SAMPLES, FEATURES):
                    insort(self._line(tile, axis), (tile[axis].start, tile[axis].stop))

    def shrink(self, memory: int) -> None:
        """Drop blocks from memory until it holds at most `memory` bytes. No pass may be running."""
        if self.nbytes > memory:
            while self._blocks and self.nbytes > memory:
                self.nbytes -= self._blocks.popitem()[1].nbytes
            trim_heap()

    def clear(self) -> None:
        """Free the memory and delete the scratch file."""
        _free_blocks(self._blocks)
        self.nbytes = 0
        self._lines.clear()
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


def _size(block: Block) -> int:
    return _BLOCK_OVERHEAD + sum(array.nbytes for array in _arrays(block))


def _arrays(block: Block) -> list[np.ndarray]:
    return [part for part in vars(block).values() if isinstance(part, np.ndarray)]


def _free_blocks(blocks: dict[TileKey, _Entry]) -> None:
    if blocks:
        blocks.clear()
        trim_heap()


class ScratchSpace:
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

    def another(self) -> ScratchSpace:
        """Return a further file, which leaves as much of the disk free as this one does."""
        other = ScratchSpace(self._writable)
        if self._writable:
            other._least_free = self._least_free
        return other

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

    def map(self, offset: int, size: int) -> memoryview:
        """Return `size` bytes from `offset`, of which only those that are used get read. Changes stay private."""
        if not size:
            return memoryview(bytearray())
        skip = offset % mmap.ALLOCATIONGRANULARITY
        return memoryview(mmap.mmap(self._descriptor, skip + size, access=mmap.ACCESS_COPY, offset=offset - skip))[
            skip:
        ]


class _TileFile:
    """Dense or sparse blocks in scratch files. A block is found only by the very tile that it was written for.

    Each writing thread has a file, up to `_MOST_FILES`, since the system lets only one at a time write to each.
    """

    def __init__(self) -> None:
        self._files = [ScratchSpace(writable=not is_in_memory(scratch_folder()))]
        self._ends = [0]
        self._file_numbers: dict[int, int] = {}  # By thread.
        # The pickle without its arrays, and their file, offset and sizes.
        self._index: dict[TileKey, tuple[bytes, ScratchSpace, int, list[int]]] = {}
        self._lock = threading.Lock()

    def write(self, tile: Tile, block: Block) -> None:
        if not all(array.flags.forc for array in _arrays(block)):  # Such an array would go into the pickle.
            block = block.copy()
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        with self._lock:
            number = self._file_numbers.setdefault(threading.get_ident(), len(self._file_numbers) % _MOST_FILES)
            if number == len(self._files):
                self._files.append(self._files[0].another())
                self._ends.append(0)
            file = self._files[number]
            start = offset = self._ends[number]
            self._ends[number] += sum(map(_padded, sizes))
        for buffer, size in zip(buffers, sizes, strict=True):
            if not file.write(offset, buffer.raw()):
                return
            offset += _padded(size)
        self._index[tile_key(tile)] = outline, file, start, sizes

    def read(self, tile: Tile, space: Workspace, mapped: bool) -> Block | None:
        """Return the block of `tile`, or None. If it is `mapped`, a part of it takes only that part's memory."""
        if tile_key(tile) not in self._index:
            return None
        outline, file, offset, sizes = self._index[tile_key(tile)]
        buffers: list[Any] = []
        for number, size in enumerate(sizes):
            if mapped:
                buffers.append(file.map(offset, size))
            else:  # Most dense sources read into the buffer "read" too.
                buffers.append(space.array(f"cached {number}" if number else "read", (size,), np.uint8))
                file.read(offset, buffers[-1])
            offset += _padded(size)
        block: Block = pickle.loads(outline, buffers=buffers)
        block.space = space
        return block


def _padded(size: int) -> int:
    """Round `size` up so that the next array in a scratch file is aligned."""
    return ceil_div(size, 64) * 64


def is_in_memory(folder: Path) -> bool:
    """Whether files in `folder` take memory rather than disk space, as they do in /tmp on some systems."""
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs")


class _PackedFile:
    """Packed blocks of whole features in a scratch file. Each feature has a fixed place, so any tile can be read."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._file = ScratchSpace()
        self._samples = shape[0]
        self._feature_bytes = ceil_div(shape[0], 4)
        self._stored = np.zeros(shape[1], bool)

    def write(self, tile: Tile, block: Any) -> None:
        offset = tile.columns.start * self._feature_bytes
        if tile.shape[0] == self._samples and self._file.write(offset, bytes_of(block.codes)):
            self._stored[tile.columns] = True

    def read(self, tile: Tile, space: Workspace, mapped: bool) -> Block | None:
        from bigpca.blocks.packed import PackedBlock  # It loads Numba.

        if not self._stored[tile.columns].all():
            return None
        # Packed sources read into the buffer of this name too, so the cache needs no memory beyond the plan.
        codes = space.array("read", (tile.shape[1], self._feature_bytes), np.uint8)
        self._file.read(tile.columns.start * self._feature_bytes, codes)
        return PackedBlock(codes, self._samples, space).take(tile.rows, EVERY)


@contextmanager
def cache_packed(source: Source) -> Iterator[Source]:
    """Yield a view of a packed `source` that keeps decoded blocks in a scratch file until the `with` block ends.

    The first read of a feature stores nothing, so work of one pass needs no file, and none is decoded more than
    twice while there is disk space. A source that is not packed, or is fast to decode, is yielded as it is.
    """
    if source.storage.kind != "packed" or not worth_a_scratch_file(source.storage, 1, source.storage.nbytes):
        yield source
        return
    scope = _Scope()
    try:
        yield PackedCacheView(source, scope)
    finally:
        scope.open = False
        for cache in scope.caches:
            cache.clear()


class _Scope:
    """The caches of one `cache_packed` block: that of the view, and those of selections from it."""

    def __init__(self, open: bool = True) -> None:
        self.open = open
        self.caches: weakref.WeakSet[BlockCache] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scope, (self.open,)


class PackedCacheView(Source):
    """The packed source `parent`, read through a scratch file. See `cache_packed`."""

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

    def __copy__(self) -> PackedCacheView:
        twin = object.__new__(PackedCacheView)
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
                return PackedCacheView(selection, self._scope)
        return super()._subset(axis, index)


@contextmanager
def cache_blocks(source: Source, threads: int = 0) -> Iterator[Source]:
    """Yield the same dense or sparse matrix, whose blocks this process keeps for later steps until the block ends.

    A fit of the view keeps them in the memory that neither it nor its scores need, and then in a scratch file. Given
    the number of `threads`, every other pass over the view, or over a view of it, fills the scratch file too. A source
    that is packed, or is fast to decode, is yielded as it is.
    """
    storage = source.storage
    is_slow_file = (
        storage.rate < _SLOW_ENOUGH_FOR_LATER_STEPS and source.traits.files and not isinstance(source, DaskSource)
    )
    if storage.kind == "packed" or not is_slow_file or isinstance(source, BlockCacheView):
        yield source
        return
    view = BlockCacheView(source, threads > 0 and worth_a_scratch_file(storage, threads, storage.cached_bytes))
    try:
        yield view
    finally:
        view.shared.policy = view.shared.idle_policy = CachePolicy(0, False)
        view.shared.cache.clear()


class _SharedCache:
    """The cache that all copies of a `BlockCacheView` share, and what reads may add to it now and outside a fit."""

    def __init__(self, scratch: bool = False) -> None:
        self.cache = BlockCache()
        self.policy = self.idle_policy = CachePolicy(0, scratch)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process keeps nothing, since it would not outlast the pass."""
        return _SharedCache, ()


class BlockCacheView(Source):
    """The dense or sparse source `parent`, read through a cache. See `cache_blocks`."""

    def __init__(self, parent: Source, scratch: bool) -> None:
        self.parent = parent.with_metadata(Labels(), Labels())
        self.storage = replace(parent.storage, copies=parent.storage.copies + scratch)
        self.traits, self.derivation = parent.traits, parent.derivation
        self.samples, self.features = parent.samples, parent.features
        self.shared = _SharedCache(scratch)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        cache, policy = self.shared.cache, self.shared.policy
        block = cache.get(tile, space, policy)
        if block is None:
            block = self.parent.read(tile, space)
            if policy.memory or policy.scratch:
                cache.put(tile, block, self.storage, policy)
        return block
