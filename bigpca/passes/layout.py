"""How a pass cuts the matrix up."""

from __future__ import annotations

from dataclasses import dataclass

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.sources.base import Source, Tile, spans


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
