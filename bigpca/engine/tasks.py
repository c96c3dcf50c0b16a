"""The tasks of a pass. Each reads a run of tiles in order, and reduces their blocks to one partial result."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, Block, Workspace
from bigpca.engine.cache import BlockCache, CachePolicy
from bigpca.errors import BadValue
from bigpca.io.dask_array import Chunk, DaskSource
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source, split
from bigpca.resources import blas_threads

Blocks = Iterator[tuple[Tile, Block]]
Reduce = Callable[..., Any]  # Takes `Blocks` and further arguments, and returns a partial result.
Merge = Callable[[Any, Any], Any]  # Combines an earlier and a later partial result, and changes neither.
Report = Callable[[int], None]  # Is told how many more entries are done. It raises if the pass has been stopped.


def entries(tiles: list[Tile]) -> int:
    """Return the number of entries of the matrix in `tiles`."""
    return sum(tile.shape[0] * tile.shape[1] for tile in tiles)


@dataclass(frozen=True)
class Layout:
    """How a pass cuts up the matrix and shares it out.

    Tiles of at most the shape `tile` are read in order along `axis`, and worked on `step` rows (or columns) at a time.
    Each process runs `threads` tasks at once, and each thread gets `tasks_per_thread` tasks in turn.
    """

    axis: int
    tile: tuple[int, int]
    step: int
    threads: int
    tasks_per_thread: int = 1

    def in_panels(self, shape: tuple[int, int]) -> bool:
        """Whether each tile of a matrix of this `shape` is whole across the other axis."""
        return self.tile[1 - self.axis] >= shape[1 - self.axis]

    def tiles(self, source: Source) -> list[Tile]:
        """Return the tiles that cover `source`, in the order in which they are read."""
        row_spans = spans(source.cuts(SAMPLES, self.tile[SAMPLES]))
        column_spans = spans(source.cuts(FEATURES, self.tile[FEATURES]))
        if self.axis == SAMPLES:
            return [Tile(rows, columns) for rows in row_spans for columns in column_spans]
        return [Tile(rows, columns) for columns in column_spans for rows in row_spans]


@dataclass(frozen=True)
class Job:
    """What every task of a pass does: it returns `reduce(blocks, *args)` for its tiles of `source`.

    `source` is None for a Dask array, since each task is then handed a computed chunk to read instead.
    """

    source: Source | None
    layout: Layout
    reduce: Reduce
    args: tuple[Any, ...]
    cache: CachePolicy | None = None

    @classmethod
    def over(
        cls, source: Source, layout: Layout, reduce: Reduce, args: tuple[Any, ...], cache: CachePolicy | None = None
    ) -> Job:
        """Return the job of a pass over `source`."""
        if cache and cache.scratch and source.storage.kind != "packed":
            # Each thread needs a tile's memory to read a scratch file into, and may need another to write from.
            tile_entries = min(layout.tile[0], source.shape[0]) * min(layout.tile[1], source.shape[1])
            entry_bytes = source.storage.code_bytes or source.storage.entry_bytes
            left = cache.memory - int(2 * layout.threads * tile_entries * entry_bytes)
            is_planned = source.storage.kind == "dense"  # Such a block can do with the buffers of its source.
            cache = replace(cache, memory=max(0, left)) if left >= 0 or is_planned else replace(cache, scratch=False)
        return cls(None if isinstance(source, DaskSource) else source, layout, reduce, args, cache)


class Executor(Protocol):
    """A place where tasks run: the threads of this process, or the workers of a cluster."""

    def run(self, source: Source, job: Job, tiles: list[Tile], merge: Merge, advance: Report) -> Any:
        """Return the merged result of `job` on `tiles`. After an error or Ctrl-C, no task goes on."""

    def concurrency(self, job: Job) -> int:
        """Return how many tasks of `job` run at once."""

    def free_buffers(self) -> None:
        """Free the buffers that tasks have left in this process. Cached blocks stay."""

    def release(self) -> None:
        """Free everything that is held from pass to pass, wherever it is."""


class TaskPool:
    """What the tasks of one process share: buffers, the cache of blocks, and a limit on how many run at once."""

    def __init__(self) -> None:
        self.cache = BlockCache()
        self.running = 0
        self._spaces: list[Workspace] = []
        self._changed = threading.Condition()

    def run(self, job: Job, tiles: list[Tile], chunk: Any, report: Report = lambda done: None) -> Any:
        """Run one task and return its result. `report` is called at the start and after each block."""
        with self._changed:
            self._changed.wait_for(lambda: self.running < job.layout.threads)
            self.running += 1
            space = self._spaces.pop() if self._spaces else Workspace()
        try:
            return self._reduce(job, tiles, chunk, space, report)
        finally:
            with self._changed:
                self.running -= 1
                self._spaces.append(space)
                self._changed.notify_all()

    def free_buffers(self) -> None:
        self._spaces.clear()

    def _reduce(self, job: Job, tiles: list[Tile], chunk: Any, space: Workspace, report: Report) -> Any:
        current: list[Tile] = []
        space.pulse = partial(report, 0)
        try:
            space.pulse()
            with blas_threads(1), np.errstate(invalid="ignore", over="ignore", under="ignore"):
                return job.reduce(self._blocks(job, tiles, chunk, space, report, current), *job.args)
        except BadValue as error:
            if not current:
                raise
            raise error.moved(current[0].rows.start, current[0].columns.start) from None
        finally:
            del space.pulse  # It would keep the pass, and through it this workspace, alive.

    def _blocks(
        self, job: Job, tiles: list[Tile], chunk: Any, space: Workspace, report: Report, current: list[Tile]
    ) -> Blocks:
        """Yield the blocks of `tiles`. While one is worked on, `current` holds its tile, to place a bad value."""
        for tile in tiles:
            for part, block in split(tile, self._read(job, tile, chunk, space), job.layout.axis, job.layout.step):
                current.append(part)
                yield part, block
                current.clear()
                report(entries([part]))

    def _read(self, job: Job, tile: Tile, chunk: Any, space: Workspace) -> Block:
        block = self.cache.get(tile, space, job.cache) if job.cache else None
        if block is None:
            source = job.source or Chunk(tile, chunk)
            block = source.read(tile, space)
            if job.cache:
                block = block.compact() if source.storage.kind == "packed" else block  # That needs no expanding.
                self.cache.put(tile, block, source.storage, job.cache)
        return block
