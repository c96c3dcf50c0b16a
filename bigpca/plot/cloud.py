"""Any number of scores, reduced by passes to what a picture can show: densities, a sample, and the points apart."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from bigpca.blocks.base import FLOAT64, SAMPLES, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.engine import reductions
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.planner.commands import beside
from bigpca.engine.planner.layouts import MemoryNeed, quickest_to_read
from bigpca.engine.planner.single_pass import rowwise_height
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError, TooLittleMemory
from bigpca.io.memory import MemorySource
from bigpca.io.metadata import Storage
from bigpca.io.source import Source
from bigpca.plot.colours import Colouring
from bigpca.resources import MB

MOST_POINTS = 30_000  # Up to here every sample is drawn.
_RANDOM_POINTS = 15_000
_FEWEST_OF_A_GROUP = 100
_REACH = 1 / 64  # Of a grid's width: how far a cell's surroundings extend...
_LONELY = 1 / 6  # ...and the most of them that hold samples, if it lies apart.
_DRAWING = 20 * MB  # What the points take once they are a figure or a page.

Pair = tuple[int, int]
Extent = tuple[np.ndarray, np.ndarray, np.ndarray]  # Each column's least and greatest, and the rows that are all NaN.


@dataclass(frozen=True, eq=False)
class Grid:
    """For each cell [x, y] of a pair of columns: how many samples it holds, and the row of the last of them."""

    counts: np.ndarray
    rows: np.ndarray
    ink: np.ndarray  # (3, x, y), the sums of their colours; or empty.

    def merge(self, other: Grid) -> Grid:
        return Grid(self.counts + other.counts, np.maximum(self.rows, other.rows), self.ink + other.ink)

    def apart(self, most: int) -> np.ndarray:
        """A row from each cell with mostly empty surroundings; the loneliest and outermost if there are over `most`."""
        filled, reach = self.counts > 0, int(_REACH * len(self.counts))
        side = 2 * reach + 1
        around = np.lib.stride_tricks.sliding_window_view(np.pad(filled, reach), (side, side))[filled].sum((1, 2))
        cells = np.argwhere(filled)
        distance = np.square(cells - np.average(cells, axis=0, weights=self.counts[filled])).sum(axis=1)
        order = np.lexsort((-distance, around))
        return self.rows[filled][order[around[order] <= _LONELY * side**2][:most]]

    def shade(self) -> np.ndarray:
        """The counts on a logarithmic scale from 0 to 1."""
        return np.log(np.maximum(self.counts, 1)) / np.log(max(self.counts.max(), 2))


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` are the scores of `rows`. They are all the samples unless there are `grids`, from `low` to `high`."""

    rows: np.ndarray
    points: np.ndarray
    apart: np.ndarray  # Which points were kept because they lie apart from the rest.
    low: np.ndarray
    high: np.ndarray
    grids: dict[Pair, Grid]
    total: int  # The samples that have scores. Those without, such as genotypes with no call, are left out.


def cloud_of(
    scores: Source,
    columns: Sequence[int],
    colouring: Colouring,
    runner: Runner,
    pairs: Sequence[Pair],
    bins: int,
    most_apart: int,
    inked: bool = False,
) -> Cloud:
    """Reduce `columns` of `scores`, with a `bins`-square grid for each of their `pairs`, that sums colours if `inked`.

    It takes one pass where the scores fit in a quarter of the budget, and otherwise three.
    """
    if list(columns) != list(range(scores.shape[1])):
        scores = scores.map(partial(_only, np.array(columns)), len(columns), height=rowwise_height(scores.storage))
    count, resources, size = scores.shape[0], runner.resources(scores), scores.storage.nbytes
    whole, cells = count <= MOST_POINTS, len(pairs) * bins**2
    layout = cloud_layout(scores.storage, resources, cells, inked)
    if not isinstance(scores, MemorySource) and 4 * size < resources.memory - resources.reserved:
        with suppress(TooLittleMemory):  # Then they are streamed.
            cloud_layout(scores.storage, beside(resources, size), cells, inked)
            with runner.holding(2 * size):  # The pieces, and the whole.
                scores = MemorySource(to_numpy(scores, runner))
            runner.release()
            layout = cloud_layout(scores.storage, beside(resources, size), cells, inked)
    low, high, unscored = runner.run(scores, layout, _extent, _merge_extents, label="measuring the scores")
    if not np.isfinite([low, high]).all():
        raise InputError("The scores hold NaN or infinity, which cannot be drawn. Give the scores that a fit wrote.")
    margin = np.where(high > low, 0.0, np.maximum(1, np.abs(high)))
    low, high = low - margin, high + margin
    grids: dict[Pair, Grid] = {}
    rows, apart = np.arange(min(count, MOST_POINTS)), np.zeros(0, int)
    if not whole:
        ink = (colouring.codes, colouring.palette.T.copy()) if inked and colouring.title is not None else None
        grids = runner.run(scores, layout, _count, _merge_grids, pairs, low, high, bins, ink, label="counting")
        apart = np.concatenate([grid.apart(most_apart) for grid in grids.values()])
        rows = np.union1d(_sample(count, colouring), apart)
    rows = np.setdiff1d(rows, unscored, assume_unique=True) if len(unscored) else rows
    pieces = runner.run(scores, layout, _pick, reductions.merge_rows, rows, label="picking points")
    runner.release()
    return Cloud(
        rows, reductions.assemble(pieces, FLOAT64), np.isin(rows, apart), low, high, grids, count - len(unscored)
    )


def cloud_layout(storage: Storage, resources: Resources, cells: int, inked: bool = False) -> Layout:
    """The layout of the passes of `cloud_of`, whose grids have this many `cells` in all."""
    grids = 0 if storage.shape[0] <= MOST_POINTS else cells * (40 if inked else 16)
    need = MemoryNeed(
        FLOAT64, grids, held=grids, after=grids + _DRAWING, per_row=24 * storage.shape[1] + 64, step=32_768
    )
    return quickest_to_read(storage, [(SAMPLES, True, need)], resources, "the plot")


def _sample(count: int, colouring: Colouring) -> np.ndarray:
    """Random rows, with extra ones from the groups that chance would hardly show."""
    random = np.random.default_rng(0)
    chosen = [random.choice(count, _RANDOM_POINTS, replace=False)]
    for code, size in enumerate(colouring.sizes):
        if size * _RANDOM_POINTS < _FEWEST_OF_A_GROUP * count:
            chosen.append(random.permutation(np.flatnonzero(colouring.codes == code))[:_FEWEST_OF_A_GROUP])
    return np.concatenate(chosen)


def _only(columns: np.ndarray, block: Block) -> Block:
    return DenseBlock(block.columns(columns), block.space, owned=True)


def _extent(blocks: Blocks) -> Extent:
    parts = []
    for tile, block in blocks:
        columns = np.ascontiguousarray(block.to_array().T)
        unscored = np.flatnonzero(np.isnan(columns[0]))
        if len(unscored := unscored[np.isnan(columns[:, unscored]).all(axis=0)]):
            columns = np.delete(columns, unscored, axis=1)
        if columns.size:
            low, high = columns.min(axis=1).astype(float), columns.max(axis=1).astype(float)
        else:
            low, high = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
        parts.append((low, high, tile.rows.start + unscored))
    return reduce(_merge_extents, parts)


def _merge_extents(earlier: Extent, later: Extent) -> Extent:
    return np.minimum(earlier[0], later[0]), np.maximum(earlier[1], later[1]), np.append(earlier[2], later[2])


def _count(
    blocks: Blocks,
    pairs: Sequence[Pair],
    low: np.ndarray,
    high: np.ndarray,
    bins: int,
    ink: tuple[np.ndarray, np.ndarray] | None,
) -> dict[Pair, Grid]:
    shape = bins, bins
    grids = {
        pair: Grid(np.zeros(shape, int), np.zeros(shape, int), np.zeros((3 if ink else 0, *shape))) for pair in pairs
    }
    for tile, block in blocks:
        places, rows = (block.to_array() - low) * (bins / (high - low)), np.arange(tile.rows.start, tile.rows.stop)
        if (unscored := np.isnan(places[:, 0])).any():
            places, rows = places[~unscored], rows[~unscored]
        places = np.minimum(places.T.astype(int, order="C"), bins - 1)
        colours = ink[1][:, ink[0][rows]] if ink else ()
        for (x, y), grid in grids.items():
            cells = places[x] * bins + places[y]
            np.add.at(grid.counts.ravel(), cells, 1)
            grid.rows.ravel()[cells] = rows
            for sums, channel in zip(grid.ink, colours, strict=True):
                np.add.at(sums.ravel(), cells, channel)
    return grids


def _merge_grids(earlier: dict[Pair, Grid], later: dict[Pair, Grid]) -> dict[Pair, Grid]:
    return {pair: grid.merge(later[pair]) for pair, grid in earlier.items()}


def _pick(blocks: Blocks, rows: np.ndarray) -> reductions.RowPieces:
    pieces = {}
    for tile, block in blocks:
        first, last = np.searchsorted(rows, [tile.rows.start, tile.rows.stop]).tolist()
        if last > first:
            pieces[first] = block.to_array()[rows[first:last] - tile.rows.start]
    return pieces
