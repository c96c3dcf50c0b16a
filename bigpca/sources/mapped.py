"""A view in which a function has been applied to each block of whole samples."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bigpca.blocks.base import EVERY, SAMPLES, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.workspace import Workspace
from bigpca.errors import BadValue
from bigpca.sources.base import Source, Storage, Tile, spans, split

T = TypeVar("T")

_STEP_BYTES = 4_000_000  # Of input handed to the function at once: about what stays in cache.
_FEWEST_ROWS = 256  # Below this, products with a matrix of weights run at the speed of memory.


def apply(function: Callable[[Block], T], source: Source, tile: Tile, block: Block) -> T:
    """`function(block)`, with any bad value that it finds placed in `source`."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return function(block)
    except BadValue as error:
        raise source.located(error.moved(tile.rows.start, tile.columns.start)) from None


def _step(stored: Storage) -> int:
    return max(_FEWEST_ROWS, int(_STEP_BYTES / max(1.0, stored.entry_bytes * stored.shape[1])))


def mapped_storage(stored: Storage, width: int, dtype: np.dtype, height: int) -> Storage:
    """Of `width` new features, made from `height` samples of `stored` at a time."""
    row_bytes = max(1.0, stored.entry_bytes * stored.shape[1])
    working = min(_step(stored), height) * (11 * stored.shape[1] if stored.kind == "dense" else 3 * row_bytes)
    return Storage(
        shape=(stored.shape[0], width),
        dtype=dtype,
        grain=(stored.grain[SAMPLES], width),
        axes=(SAMPLES,),
        rate=stored.rate * min(1, width * dtype.itemsize / row_bytes),
        scratch=stored.scratch + int(height * row_bytes * stored.copies + working),
        copies=4,
    )


class Mapped(Source):
    """See `Source.map`."""

    def __init__(
        self, parent: Source, function: Callable[[Block], Block], width: int | None, dtype: np.dtype, height: int | None
    ) -> None:
        self.parent, self.function, self.width = parent, function, width
        self.samples, self.traits = parent.samples, parent.traits
        stored, self.step = parent.storage, _step(parent.storage)
        self.height = min(parent.shape[0], height or max(stored.grain[SAMPLES], self.step))
        if width is None:
            self.features = parent.features
            grain = stored.grain[SAMPLES], parent.shape[1]
            self.storage = replace(stored, dtype=dtype, grain=grain, axes=(SAMPLES,), copies=stored.copies + 1)
        else:
            self.traits = replace(parent.traits, genotypes=False, masked=False, feature_shape=None)
            self.storage = mapped_storage(stored, width, dtype, self.height)

    def cuts(self, axis: int, size: int) -> list[int]:
        return self.parent.cuts(axis, size) if axis == SAMPLES else super().cuts(axis, size)

    def read(self, tile: Tile, space: Workspace) -> Block:
        if self.width is None:
            whole = Tile(tile.rows, self.parent.whole.columns)
            block = apply(self.function, self.parent, whole, self.parent.read(whole, space))
            return block if tile == whole else block.take(EVERY, tile.columns)
        out, top = space.array("mapped", tile.shape, self.dtype), tile.rows.start
        for part, block in self._parts(tile.rows, space.child("parent")):
            space.pulse()
            result = apply(self.function, self.parent, part, block).to_array()
            if part.rows == tile.rows and result.dtype == self.dtype:
                return DenseBlock(result[:, tile.columns], space)
            out[part.rows.start - top : part.rows.stop - top] = result[:, tile.columns]
        return DenseBlock(out, space, owned=True)

    @cached_property
    def _edges(self) -> list[int]:
        return self.parent.cuts(SAMPLES, self.height)

    def _parts(self, rows: slice, space: Workspace) -> Iterator[tuple[Tile, Block]]:
        inner = self._edges[bisect_right(self._edges, rows.start) : bisect_left(self._edges, rows.stop)]
        for span in spans([rows.start, *inner, rows.stop]):
            tile = Tile(span, self.parent.whole.columns)
            yield from split(tile, self.parent.read(tile, space), SAMPLES, self.step)
