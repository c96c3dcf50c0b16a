"""Passes in which each task reads along the variants by itself.

LD pruning and the search for relatives cannot be cut into independent blocks: a task needs a whole chromosome, or all
variants of two sets of samples. The runner hands out such tasks, and each reads its own blocks through a `Sweeper`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, Workspace, ceil_div
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packed import PackedBlock
from bigpca.engine.planner.layouts import MemoryNeed, best_layout, layouts
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source

_BAND_MULTIPLE = 64  # Samples.
_EFFICIENT_STEP = 64  # Variants a block. With fewer, the overhead of a block outweighs its work.


def reading_layout(storage: Storage, need: MemoryNeed, resources: Resources, task: str) -> Layout:
    """The best layout that reads whole variants beside `need`. `task` names the work in a refusal."""
    options = [(FEATURES, True, need)]
    return best_layout(storage, options, resources, lambda layout: 1 + _EFFICIENT_STEP / layout.step, task)


def largest_band(
    storage: Storage, most: int, need: Callable[[int], MemoryNeed], resources: Resources, task: str
) -> tuple[int, Layout]:
    """The size of a band, which is the samples that are worked on at once, and a layout for reading beside it.

    The band is the largest multiple of 64, up to about `most`, whose `need` leaves room for every thread. If none
    does, fewer threads are used, since each band costs a pass.
    """
    n, m = storage.shape
    bands = ceil_div(n, most)
    while True:
        band = _BAND_MULTIPLE * ceil_div(n, _BAND_MULTIPLE * bands)
        if band == _BAND_MULTIPLE:
            smallest = reading_layout(storage, need(band), resources, task)
            if smallest.threads == resources.threads or n <= band:
                return band, smallest
            return largest_band(storage, most, need, replace(resources, threads=max(1, smallest.threads // 2)), task)
        layout = next(layouts(storage, FEATURES, True, need(band), resources), None)
        if layout and layout.threads == resources.threads and layout.step >= min(_EFFICIENT_STEP, m):
            return band, layout
        bands += 1 + bands // 8


@dataclass(frozen=True, eq=False)
class Sweeper:
    """Reads the packed genotypes of `source` in blocks of as many variants as `layout` has room for."""

    source: Source
    layout: Layout

    def blocks(self, rows: slice, columns: slice, space: Workspace) -> Iterator[tuple[int, PackedBlock]]:
        """Yield each block of `rows` × `columns` after its first variant's index. It is valid until the next."""
        edges = self.source.cuts(FEATURES, self.layout.tile[FEATURES])
        inner = [edge for edge in edges if columns.start < edge < columns.stop]
        for span in spans([columns.start, *inner, columns.stop]):
            space.pulse()
            yield span.start, cast(PackedBlock, self.source.read(Tile(rows, span), space))

    def run(
        self,
        runner: Runner,
        tasks: list[Tile],
        reduce: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        key: tuple[Any, ...],
    ) -> Any:
        """Run a pass like `Runner.run`, and return the merged results of `reduce(some_tasks, self, *args)`.

        A task is a rectangle of any grid, such as that of all pairs of samples. `some_tasks` yields (tile, block),
        where the block holds no data and only provides a workspace.
        """
        shape = max(task.rows.stop for task in tasks), max(task.columns.stop for task in tasks)
        layout = replace(self.layout, tile=shape, step=shape[FEATURES], tasks_per_thread=8)
        grid = _TaskGrid(shape, self.source).with_derivation("task-plane", self.source)
        return runner.run(grid, layout, reduce, merge, self, *args, label=label, tiles=tasks, key=key)


class _TaskGrid(Source):
    """A matrix of zeros that take no memory, whose tiles are tasks. It can be read wherever `parent` can."""

    def __init__(self, shape: tuple[int, int], parent: Source) -> None:
        self.storage = Storage(shape, FLOAT32, (1, 1))
        self.traits = parent.traits

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        return DenseBlock(np.broadcast_to(np.float32(0), tile.shape), space)
