"""A lane: one task that loops over many tiles and accumulates in place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES, Block, Workspace
from bigpca.engine.cache import BlockCache, CacheLimit
from bigpca.errors import BadValue
from bigpca.io.dask_array import Chunk, DaskSource
from bigpca.io.metadata import Tile, spans
from bigpca.io.source import Source, split
from bigpca.resources import blas_threads

Blocks = Iterator[tuple[Tile, Block]]
Tick = Callable[[Tile], None]


def entries(tiles: list[Tile]) -> int:
    return sum(tile.shape[0] * tile.shape[1] for tile in tiles)


@dataclass(frozen=True)
class Job:
    """What every lane of a pass does: `fold(blocks, *args)`, which returns a partial result.

    Without a `source`, each lane is handed a computed chunk of a Dask array to read instead.
    """

    source: Source | None
    layout: Layout
    fold: Callable[..., Any]
    args: tuple[Any, ...]
    keeping: CacheLimit | None = None

    @classmethod
    def over(
        cls,
        source: Source,
        layout: Layout,
        fold: Callable[..., Any],
        args: tuple[Any, ...],
        keeping: CacheLimit | None = None,
    ) -> Job:
        return cls(None if isinstance(source, DaskSource) else source, layout, fold, args, keeping)


class TaskPool:
    """What the lanes of one process share from pass to pass: buffers, kept blocks, and a limit on how many run."""

    def __init__(self) -> None:
        self.kept, self.running = BlockCache(), 0
        self._spaces: list[Workspace] = []
        self._change = threading.Condition()

    def run(self, job: Job, tiles: list[Tile], chunk: Any, tick: Tick = lambda tile: None) -> Any:
        """Fold `tiles`, calling `tick` at the start and after each block."""
        with self._change:
            self._change.wait_for(lambda: self.running < job.layout.threads)
            self.running += 1
            space = self._spaces.pop() if self._spaces else Workspace()
        try:
            return self._fold(job, tiles, chunk, space, tick)
        finally:
            with self._change:
                self.running -= 1
                self._spaces.append(space)
                self._change.notify_all()

    def free_buffers(self) -> None:
        self._spaces.clear()

    def _fold(self, job: Job, tiles: list[Tile], chunk: Any, space: Workspace, tick: Tick) -> Any:
        in_hand: list[Tile] = []
        space.pulse = partial(tick, Tile(slice(0, 0), slice(0, 0)))
        try:
            space.pulse()
            with blas_threads(1), np.errstate(invalid="ignore", over="ignore", under="ignore"):
                return job.fold(self._blocks(job, tiles, chunk, space, tick, in_hand), *job.args)
        except BadValue as error:
            if not in_hand:
                raise
            raise error.moved(in_hand[0].rows.start, in_hand[0].columns.start) from None
        finally:
            del space.pulse  # It would keep the pass, and through it this workspace, alive.

    def _blocks(
        self, job: Job, tiles: list[Tile], chunk: Any, space: Workspace, tick: Tick, in_hand: list[Tile]
    ) -> Blocks:
        """The blocks of `tiles`. While the fold has one, `in_hand` holds its tile."""
        for tile in tiles:
            for part, block in split(tile, self._read(job, tile, chunk, space), job.layout.axis, job.layout.step):
                in_hand.append(part)
                yield part, block
                in_hand.clear()
                tick(part)

    def _read(self, job: Job, tile: Tile, chunk: Any, space: Workspace) -> Block:
        block = self.kept.get(tile, space, job.keeping) if job.keeping else None
        if block is None:
            block = (job.source or Chunk(tile, chunk)).read(tile, space)
            if job.keeping:
                self.kept.offer(tile, block, job.keeping)
        return block


@dataclass(frozen=True)
class Layout:
    """Tiles of at most `tile` are read in order along `axis`, and worked on `step` rows (or columns) at a time.

    Each process runs `threads` lanes at once, and each thread gets `lanes` of them in turn.
    """

    axis: int
    tile: tuple[int, int]
    step: int
    threads: int
    lanes: int = 1

    def in_panels(self, shape: tuple[int, int]) -> bool:
        """Whether each tile is whole across the other axis."""
        return self.tile[1 - self.axis] >= shape[1 - self.axis]

    def tiles(self, source: Source) -> list[Tile]:
        rows, columns = (spans(source.cuts(axis, self.tile[axis])) for axis in (SAMPLES, FEATURES))
        if self.axis == SAMPLES:
            return [Tile(r, c) for r in rows for c in columns]
        return [Tile(r, c) for c in columns for r in rows]
