"""Reducing any number of scores to what a picture can show: 2-D histograms, a random sample and the outliers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bigpca.blocks.base import FLOAT64, SAMPLES, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.engine import reductions
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.planner.layouts import MemoryNeed, beside, quickest_to_read
from bigpca.engine.planner.single_pass import rowwise_height
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError, TooLittleMemory
from bigpca.io.arrays.base import MemorySource
from bigpca.io.metadata import Storage
from bigpca.io.source import Source
from bigpca.plot.colours import Colouring
from bigpca.resources import MB

MOST_POINTS = 30_000  # Up to this many samples, each is drawn as a point.
_RANDOM_POINTS = 15_000  # How many are drawn beyond that.
_FEWEST_OF_A_GROUP = 100
_NEIGHBOURHOOD = 1 / 64  # How far a bin's neighbourhood reaches, as a share of the histogram's width.
_OUTLIER_OCCUPANCY = 1 / 6  # A bin is outlying if at most this share of its neighbourhood holds samples.
_DRAWING_BYTES = 20 * MB  # What the points take once they are a figure or a page.

Pair = tuple[int, int]  # Two columns of the scores.


@dataclass(frozen=True, eq=False)
class Histogram:
    """The samples on two components, counted in square bins that are indexed [x, y].

    Attributes
    ----------
    counts
        The number of samples in each bin.
    rows
        The row of the last sample in each bin.
    colour_sums
        The sums of their red, green and blue, shape (3, x, y). The first axis is empty if colours were not summed.
    """

    counts: np.ndarray
    rows: np.ndarray
    colour_sums: np.ndarray

    def merge(self, other: Histogram) -> Histogram:
        rows = np.maximum(self.rows, other.rows)
        return Histogram(self.counts + other.counts, rows, self.colour_sums + other.colour_sums)

    def outliers(self, most: int) -> np.ndarray:
        """Return a row from up to `most` bins with mostly empty neighbours, the most isolated and distant first."""
        occupied = self.counts > 0
        reach = int(_NEIGHBOURHOOD * len(self.counts))
        side = 2 * reach + 1
        neighbours = sliding_window_view(np.pad(occupied, reach), (side, side))[occupied].sum((1, 2))
        bins = np.argwhere(occupied)
        centre = np.average(bins, axis=0, weights=self.counts[occupied])
        order = np.lexsort((-np.square(bins - centre).sum(axis=1), neighbours))
        outlying = order[neighbours[order] <= _OUTLIER_OCCUPANCY * side**2]
        return self.rows[occupied][outlying[:most]]

    def log_density(self) -> np.ndarray:
        """Return the counts on a logarithmic scale from 0 to 1."""
        return np.log(np.maximum(self.counts, 1)) / np.log(max(self.counts.max(), 2))


@dataclass(frozen=True, eq=False)
class Cloud:
    """The scores as they are drawn.

    Attributes
    ----------
    rows, points
        The samples that are drawn as points, and their scores. These are all samples unless there are `histograms`.
    is_outlier
        A mask of the points that were chosen because they lie apart from the rest.
    low, high
        The range of each column, which the histograms span.
    histograms
        The histogram of each pair of columns. Empty for up to `MOST_POINTS` samples.
    total
        The number of samples that have scores. Those whose scores are all NaN are not drawn.
    """

    rows: np.ndarray
    points: np.ndarray
    is_outlier: np.ndarray
    low: np.ndarray
    high: np.ndarray
    histograms: dict[Pair, Histogram]
    total: int


class _Extent(NamedTuple):
    low: np.ndarray  # The least value of each column.
    high: np.ndarray
    unscored: np.ndarray  # The rows that are all NaN.


def cloud_of(
    scores: Source,
    columns: Sequence[int],
    colouring: Colouring,
    runner: Runner,
    pairs: Sequence[Pair],
    bins: int,
    most_outliers: int,
    sum_colours: bool = False,
) -> Cloud:
    """Reduce the given `columns` of `scores` to a `Cloud`.

    `pairs` index into `columns`. Each pair gets a histogram of `bins` × `bins`, which adds up the samples' colours if
    `sum_colours`, and gives up to `most_outliers` points. The source is read once if the columns fit in a quarter of
    the budget, and otherwise three times.
    """
    if list(columns) != list(range(scores.shape[1])):
        take_columns = partial(_take_columns, np.array(columns))
        scores = scores.map(take_columns, len(columns), height=rowwise_height(scores.storage))
    count = scores.shape[0]
    scores, layout = _load_if_small(scores, runner, len(pairs) * bins**2, sum_colours)

    low, high, unscored = runner.run(scores, layout, _extent, _merge_extents, label="measuring the scores")
    if not np.isfinite([low, high]).all():
        raise InputError("The scores hold NaN or infinity, which cannot be drawn. Give the scores that a fit wrote.")
    margin = np.where(high > low, 0.0, np.maximum(1, np.abs(high)))  # A constant column needs some width too.
    low, high = low - margin, high + margin

    histograms: dict[Pair, Histogram] = {}
    if count <= MOST_POINTS:
        outliers = np.zeros(0, int)
        rows = np.arange(count)
    else:
        coloured = sum_colours and colouring.title is not None
        colours = (colouring.codes, colouring.palette.T.copy()) if coloured else None
        histograms = runner.run(
            scores, layout, _histograms, _merge_histograms, pairs, low, high, bins, colours, label="counting"
        )
        outliers = np.concatenate([histogram.outliers(most_outliers) for histogram in histograms.values()])
        rows = np.union1d(_random_rows(count, colouring), outliers)
    if len(unscored):
        rows = np.setdiff1d(rows, unscored, assume_unique=True)

    pieces = runner.run(scores, layout, _take_rows, reductions.merge_rows, rows, label="picking points")
    points = reductions.assemble(pieces, FLOAT64)
    return Cloud(rows, points, np.isin(rows, outliers), low, high, histograms, count - len(unscored))


def cloud_layout(storage: Storage, resources: Resources, total_bins: int, sum_colours: bool = False) -> Layout:
    """Plan the passes of `cloud_of`, whose histograms have `total_bins` bins in all."""
    bin_bytes = 40 if sum_colours else 16
    histograms = 0 if storage.shape[0] <= MOST_POINTS else total_bins * bin_bytes
    row_bytes = 24 * storage.shape[1] + 64
    need = MemoryNeed(
        FLOAT64, histograms, held=histograms, after=histograms + _DRAWING_BYTES, per_row=row_bytes, step=32_768
    )
    return quickest_to_read(storage, [(SAMPLES, True, need)], resources, "the plot")


def _load_if_small(scores: Source, runner: Runner, total_bins: int, sum_colours: bool) -> tuple[Source, Layout]:
    """Return `scores`, read into memory if they fit in a quarter of the budget, and the layout of passes over them."""
    resources = runner.resources(scores)
    size = scores.storage.nbytes
    layout = cloud_layout(scores.storage, resources, total_bins, sum_colours)
    if not isinstance(scores, MemorySource) and 4 * size < resources.memory - resources.reserved:
        with suppress(TooLittleMemory):  # Then they are streamed.
            cloud_layout(scores.storage, beside(resources, size), total_bins, sum_colours)
            with runner.holding(2 * size):  # The pieces, and the whole.
                scores = MemorySource(to_numpy(scores, runner))
            layout = cloud_layout(scores.storage, beside(resources, size), total_bins, sum_colours)
    return scores, layout


def _random_rows(count: int, colouring: Colouring) -> np.ndarray:
    """Return random rows, with extra ones from each group that is too rare to show up by chance."""
    random = np.random.default_rng(0)
    chosen = [random.choice(count, _RANDOM_POINTS, replace=False)]
    for code, size in enumerate(colouring.sizes):
        if size * _RANDOM_POINTS < _FEWEST_OF_A_GROUP * count:
            members = np.flatnonzero(colouring.codes == code)
            chosen.append(random.permutation(members)[:_FEWEST_OF_A_GROUP])
    return np.concatenate(chosen)


def _take_columns(columns: np.ndarray, block: Block) -> Block:
    return DenseBlock(block.columns(columns), block.space, owned=True)


def _extent(blocks: Blocks) -> _Extent:
    """Return the range of each column in `blocks`, leaving out the rows that are all NaN."""
    parts = []
    for tile, block in blocks:
        columns = np.ascontiguousarray(block.to_array().T)
        unscored = np.flatnonzero(np.isnan(columns[0]))
        unscored = unscored[np.isnan(columns[:, unscored]).all(axis=0)]
        if len(unscored):
            columns = np.delete(columns, unscored, axis=1)
        low = columns.min(axis=1).astype(float) if columns.size else np.full(len(columns), np.inf)
        high = columns.max(axis=1).astype(float) if columns.size else np.full(len(columns), -np.inf)
        parts.append(_Extent(low, high, tile.rows.start + unscored))
    return reduce(_merge_extents, parts)


def _merge_extents(earlier: _Extent, later: _Extent) -> _Extent:
    unscored = np.append(earlier.unscored, later.unscored)
    return _Extent(np.minimum(earlier.low, later.low), np.maximum(earlier.high, later.high), unscored)


def _histograms(
    blocks: Blocks,
    pairs: Sequence[Pair],
    low: np.ndarray,
    high: np.ndarray,
    bins: int,
    colours: tuple[np.ndarray, np.ndarray] | None,
) -> dict[Pair, Histogram]:
    """Return each pair's histogram of `blocks`. `colours` are all samples' codes and the palette, shape (3, codes)."""
    shape = (bins, bins)
    channels = 3 if colours else 0
    histograms = {
        pair: Histogram(np.zeros(shape, int), np.zeros(shape, int), np.zeros((channels, *shape))) for pair in pairs
    }
    for tile, block in blocks:
        rows = np.arange(tile.rows.start, tile.rows.stop)
        positions = (block.to_array() - low) * (bins / (high - low))
        unscored = np.isnan(positions[:, 0])
        if unscored.any():
            positions, rows = positions[~unscored], rows[~unscored]
        positions = np.minimum(positions.T.astype(int, order="C"), bins - 1)
        rgb = np.zeros((0, len(rows)))
        if colours:
            codes, palette = colours
            rgb = palette[:, codes[rows]]
        for (x, y), histogram in histograms.items():
            index = positions[x] * bins + positions[y]
            np.add.at(histogram.counts.ravel(), index, 1)
            histogram.rows.ravel()[index] = rows
            for sums, channel in zip(histogram.colour_sums, rgb, strict=True):
                np.add.at(sums.ravel(), index, channel)
    return histograms


def _merge_histograms(earlier: dict[Pair, Histogram], later: dict[Pair, Histogram]) -> dict[Pair, Histogram]:
    return {pair: histogram.merge(later[pair]) for pair, histogram in earlier.items()}


def _take_rows(blocks: Blocks, rows: np.ndarray) -> reductions.RowPieces:
    """Return those of the sorted `rows` that lie in `blocks`, in pieces keyed by their position in `rows`."""
    pieces = {}
    for tile, block in blocks:
        first, last = np.searchsorted(rows, [tile.rows.start, tile.rows.stop]).tolist()
        if last > first:
            pieces[first] = block.to_array()[rows[first:last] - tile.rows.start]
    return pieces
