"""Passes whose tasks each sweep along the variants, for work that cannot be cut into independent blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, SAMPLES, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.packed import PackedBlock
from bigpca.engine.planner.layouts import MemoryNeed, best_layout, layouts
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Layout
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source


def largest_band(
    storage: Storage, most: int, need: Callable[[int], MemoryNeed], resources: Resources, task: str
) -> tuple[int, Layout]:
    """How many samples a lane can work on at once, a multiple of 64, and a layout for reading beside them."""
    bands = -(-storage.shape[SAMPLES] // most)
    while (band := 64 * -(-storage.shape[SAMPLES] // (64 * bands))) > 64:
        layout = next(layouts(storage, FEATURES, True, need(band), resources), None)
        if layout and layout.threads == resources.threads and layout.step >= min(64, storage.shape[FEATURES]):
            return band, layout
        bands += 1 + bands // 8
    return band, reading_layout(storage, need(band), resources, task)


def reading_layout(storage: Storage, need: MemoryNeed, resources: Resources, task: str) -> Layout:
    return best_layout(storage, [(FEATURES, True, need)], resources, lambda layout: 1 + 64 / layout.step, task)


@dataclass(frozen=True, eq=False)
class Sweeper:
    """Reads packed genotypes in the stretches of variants that `layout` has room for."""

    source: Source
    layout: Layout

    def blocks(self, rows: slice, columns: slice, space: Workspace) -> Iterator[tuple[int, PackedBlock]]:
        """Each stretch's first variant, and its block, which is valid until the next is drawn."""
        inner = [e for e in self.source.cuts(FEATURES, self.layout.tile[FEATURES]) if columns.start < e < columns.stop]
        for span in spans([columns.start, *inner, columns.stop]):
            space.pulse()
            yield span.start, cast(PackedBlock, self.source.read(Tile(rows, span), space))

    def run(
        self,
        runner: Runner,
        tasks: Iterable[Tile],
        fold: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *args: Any,
        label: str,
        key: tuple[Any, ...],
    ) -> Any:
        """Merge `fold(tasks, self, *args)` over the lanes, where `tasks` yields (tile, block).

        A task is a rectangle of any plane, such as that of the pairs of samples. Its block holds only a workspace.
        """
        tiles = list(tasks)
        shape = max(tile.rows.stop for tile in tiles), max(tile.columns.stop for tile in tiles)
        layout = replace(self.layout, tile=shape, step=shape[FEATURES], lanes=8)
        plane = _Plane(shape, self.source).derived("task-plane", self.source)
        result = runner.run(plane, layout, fold, merge, self, *args, label=label, tiles=tiles, key=key)
        runner.release()
        return result


class _Plane(Source):
    """Zeros that take no memory, and can be read wherever `parent` can."""

    def __init__(self, shape: tuple[int, int], parent: Source) -> None:
        self.storage, self.traits = Storage(shape, FLOAT32, (1, 1)), parent.traits

    def read(self, tile: Tile, space: Workspace) -> DenseBlock:
        return DenseBlock(np.broadcast_to(np.float32(0), tile.shape), space)
