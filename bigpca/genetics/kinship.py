"""Finding related pairs by the KING-robust estimator of kinship.

φ = 1/2 − D / (4H), where D = Σ (gᵢ − gⱼ)² and H is the lesser of the two samples' heterozygous calls, both over the
variants called in both. A sample's heterozygous calls at all variants bound H, and so give a limit that the D of a
related pair stays under. D is summed for a square of pairs at a time, leaving each pair once it reaches the limit,
and only the pairs that never do are counted in full.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bigpca.blocks import kinship_kernels as kernels
from bigpca.blocks.base import EVERY, FLOAT32
from bigpca.blocks.simd import LANES
from bigpca.blocks.workspace import Workspace
from bigpca.errors import InputError
from bigpca.genetics.sweeps import Sweeper, largest_band
from bigpca.passes.lanes import Blocks
from bigpca.passes.runner import Passes
from bigpca.planner.layouts import Need
from bigpca.sources.allele_counts import hard_calls
from bigpca.sources.base import Source, Tile, spans

_WORDS = 64  # Of each sample's planes, compared at once: a group of 16 samples then stays in the first-level cache.
_WIDEST_BAND = 8192
_PAIR_BYTES = 160  # For a pair that is counted in full, or kept.
_FIRST, _SECOND, _HOMS, _HETS, _OPPOSITE, _HET_HOM, _HOM_HET = range(7)


@dataclass(frozen=True, eq=False)
class Kinship:
    """Related pairs, as indices with `first` above `second`.

    `called` counts the variants that both have. `hethet` and `ibs0` are the shares of those at which both are
    heterozygous, and at which they are opposite homozygotes.
    """

    first: np.ndarray
    second: np.ndarray
    called: np.ndarray
    hethet: np.ndarray
    ibs0: np.ndarray
    kinship: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> Kinship:
        counts = counts[np.lexsort((counts[:, _SECOND], counts[:, _FIRST]))]
        called = counts[:, _HOMS] + counts[:, _HETS] + counts[:, _HET_HOM] + counts[:, _HOM_HET]
        shares = counts[:, _HETS] / called, counts[:, _OPPOSITE] / called
        return cls(counts[:, _FIRST].copy(), counts[:, _SECOND].copy(), called, *shares, _estimate(counts))

    @classmethod
    def empty(cls) -> Kinship:
        return cls.of(np.empty((0, 7), np.int64))

    def __len__(self) -> int:
        return len(self.first)


def related_pairs(source: Source, cutoff: float, passes: Passes) -> Kinship:
    """The pairs of samples whose kinship is above `cutoff`."""
    calls, resources, (n, m) = hard_calls(source), passes.resources(source), source.shape
    lanes = resources.threads * max(1, resources.workers)
    most_pairs = max(1000, (resources.memory - resources.reserved) // (8 * _PAIR_BYTES))

    def need(band: int) -> Need:
        square = 4 * band**2 + _batch(band) * 2 * _PAIR_BYTES + 2 * band * 24 * _WORDS
        held = min(most_pairs, n * n // 2) * _PAIR_BYTES + 16 * m
        return Need(FLOAT32, lane=8 * n, thread=square + 48 * n, held=held, per_row=0.8 * n)

    # Several squares a lane even the work out; larger ones read the genotypes fewer times.
    wanted = min(_WIDEST_BAND, max(512, int(n / math.sqrt(8 * lanes)) + 1))
    band, layout = largest_band(calls.storage, wanted, need, resources, "the search for relatives")
    heterozygous = passes.run(calls, layout, _heterozygous, operator.add, n, label="finding relatives")
    limits = np.pad(np.ceil((2 - 4 * cutoff) * heterozygous).astype(np.int32), (0, 32))
    bands = spans([*range(0, n, band), n])
    squares = (Tile(rows, columns) for rows in bands for columns in bands if columns.start <= rows.start)
    search = _Search(limits, cutoff, band, most_pairs)
    counts = Sweeper(calls, layout).run(passes, squares, search.fold, search.merge, label="finding relatives")
    return Kinship.of(counts)


def _batch(band: int) -> int:
    """Pairs that are counted in full by one sweep."""
    return band * max(16, band // 256)


def _estimate(counts: np.ndarray) -> np.ndarray:
    distance = 4 * counts[:, _OPPOSITE] + counts[:, _HET_HOM] + counts[:, _HOM_HET]
    heterozygous = counts[:, _HETS] + np.minimum(counts[:, _HET_HOM], counts[:, _HOM_HET])
    return 0.5 - np.divide(distance, 4 * heterozygous, out=np.full(len(counts), np.inf), where=heterozygous > 0)


def _heterozygous(blocks: Blocks, samples: int) -> np.ndarray:
    counts = np.zeros(samples, np.int64)
    for tile, block in blocks:
        bits = np.bitwise_count(kernels.planes_of(block)[:, :, kernels.HET])
        counts[tile.rows] += bits.sum(axis=1, dtype=np.int64).ravel()[: tile.shape[0]]
    return counts


@dataclass(frozen=True, eq=False)
class _Search:
    """Lanes return a row of counts for each related pair."""

    limits: np.ndarray
    cutoff: float
    band: int
    most_pairs: int = field(metadata={"digest": False})  # It follows the budget, and changes no result.

    def fold(self, squares: Blocks, sweeper: Sweeper) -> np.ndarray:
        related, waiting, count = np.empty((0, 7), np.int64), [], 0
        for tile, task in squares:
            for pairs in self._candidates(tile, sweeper, task.space):
                waiting.append(pairs)
                count += len(pairs)
                if count >= _batch(self.band):
                    related, waiting, count = self.merge(related, self._confirmed(waiting, sweeper, task.space)), [], 0
        return self.merge(related, self._confirmed(waiting, sweeper, task.space)) if count else related

    def merge(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        if len(earlier) + len(later) > self.most_pairs:
            raise InputError(
                f"Over {self.most_pairs:,} pairs of samples have a kinship above {self.cutoff:g}, which is more than "
                "the memory budget can hold. Raise --king-cutoff or --memory, or skip this step with --no-kinship."
            )
        return np.concatenate([earlier, later])

    def _candidates(self, tile: Tile, sweeper: Sweeper, space: Workspace) -> Iterator[np.ndarray]:
        """The pairs in a square whose distance is under the limit, a few rows at a time."""
        distances = self._distances(tile, sweeper, space)[: tile.shape[0], : tile.shape[1]]
        row_limits, column_limits = self.limits[tile.rows, None], self.limits[tile.columns]
        for top in range(0, len(distances), LANES):
            rows = slice(top, top + LANES)
            close = np.argwhere(distances[rows] < np.minimum(row_limits[rows], column_limits))
            close += (tile.rows.start + top, tile.columns.start)
            yield close[close[:, 0] > close[:, 1]]

    def _distances(self, tile: Tile, sweeper: Sweeper, space: Workspace) -> np.ndarray:
        diagonal, used = tile.rows == tile.columns, 0
        rows = kernels.new_planes(space, "row planes", tile.shape[0], _WORDS)
        columns = rows if diagonal else kernels.new_planes(space, "column planes", tile.shape[1], _WORDS)
        out = space.array("distances", (LANES * len(rows), LANES * len(columns)), np.int32)
        out[:] = 0
        limits = self.limits[tile.rows.start :].copy(), self.limits[tile.columns.start :].copy()
        left, both = tile.columns.start, slice(tile.columns.start, tile.rows.stop)
        sides = [(rows, tile.rows)] + [(columns, tile.columns)] * (not diagonal)
        for _, block in sweeper.blocks(both, sweeper.source.whole.columns, space):
            codes = [block.take(slice(span.start - left, span.stop - left), EVERY).codes for _, span in sides]
            start = 0
            while start < block.shape[1]:
                stop = min(block.shape[1], start + 64 * (_WORDS - used))
                for (planes, _), side in zip(sides, codes, strict=True):
                    kernels.fill_planes(side[start:stop], planes, used)
                start, used = stop, used + kernels.words_for(stop - start)
                if used == _WORDS:
                    kernels.add_distances(rows, columns, used, *limits, diagonal, out)
                    used = 0
        kernels.add_distances(rows, columns, used, *limits, diagonal, out)
        return out

    def _confirmed(self, waiting: list[np.ndarray], sweeper: Sweeper, space: Workspace) -> np.ndarray:
        """The counts of those pairs that are related."""
        pairs = np.concatenate(waiting)
        samples, places = np.unique(pairs.T, return_inverse=True)
        first, second = np.ascontiguousarray(places.reshape(2, -1))
        counts = np.zeros((len(pairs), 5), np.int64)
        for _, block in sweeper.blocks(*sweeper.source.whole, space):
            kernels.add_pair_counts(kernels.planes_of(block.take(samples, EVERY)), first, second, counts)
        counts = np.column_stack([pairs, counts])
        return counts[_estimate(counts) > self.cutoff]
