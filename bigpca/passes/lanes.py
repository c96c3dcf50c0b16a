"""A lane: one task that loops over many tiles and accumulates in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.blocks.base import Block
from bigpca.blocks.workspace import Workspace
from bigpca.errors import BadValue
from bigpca.passes.blas import blas_threads
from bigpca.passes.layout import Layout
from bigpca.sources.base import Source, Tile, split
from bigpca.sources.dask_array import Chunk, DaskSource

Blocks = Iterator[tuple[Tile, Block]]


@dataclass(frozen=True)
class Job:
    """What every lane of a pass does: `fold(blocks, *args)`, which returns a partial result.

    Without a `source`, each lane is handed a computed chunk of a Dask array to read instead.
    """

    source: Source | None
    layout: Layout
    fold: Callable[..., Any]
    args: tuple[Any, ...]

    @classmethod
    def over(cls, source: Source, layout: Layout, fold: Callable[..., Any], args: tuple[Any, ...]) -> Job:
        return cls(None if isinstance(source, DaskSource) else source, layout, fold, args)


def run_lane(
    job: Job, tiles: list[Tile], chunk: Any, space: Workspace, tick: Callable[[Tile], None] = lambda tile: None
) -> Any:
    """Fold `tiles`, calling `tick` after each block."""
    source = job.source or Chunk(tiles[0], chunk)
    in_hand: Tile | None = None

    def blocks() -> Blocks:
        nonlocal in_hand
        for tile in tiles:
            for part, block in split(tile, source.read(tile, space), job.layout.axis, job.layout.step):
                in_hand = part
                yield part, block
                in_hand = None
                tick(part)

    try:
        with blas_threads(1), np.errstate(invalid="ignore", over="ignore", under="ignore"):
            return job.fold(blocks(), *job.args)
    except BadValue as error:
        if in_hand is None:
            raise
        raise error.moved(in_hand.rows.start, in_hand.columns.start) from None
