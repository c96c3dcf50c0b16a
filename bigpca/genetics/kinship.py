"""Finding related pairs by the KING-robust estimator of kinship.

φ = 1/2 − D / (4H), where D = Σ (gᵢ − gⱼ)² and H is the lesser of the two samples' heterozygous calls, both over the
variants called in both. A sample's heterozygous calls at all variants bound H, and so give a limit that the D of a
related pair stays under. D is summed for a square of pairs at a time, leaving each pair once it reaches the limit,
and only the pairs that never do are counted in full.

An inbred line has next to no heterozygous calls, which leaves φ undefined or at the mercy of a few errors. Its H is
taken as half of what Hardy–Weinberg proportions would give. Two lines are then related at the second degree if they
differ at under a fifth as many variants as two random ones, so a subpopulation does not pass for a family.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.blocks.base import EVERY, FLOAT32, Workspace
from bigpca.blocks.kernels import kinship as kernels
from bigpca.blocks.kernels.simd import LANES
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError
from bigpca.genetics.formats.allele_counts import hard_calls
from bigpca.genetics.sweeps import Sweeper, largest_band
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source

_WORDS = 64  # Of each sample's planes, compared at once: a group of 16 samples then stays in the first-level cache.
_WIDEST_BAND = 8192
_PAIR_BYTES = 160  # For a pair that is counted in full, or kept.
_LABEL = "finding relatives"
_PARTS = 64  # Expected calls are summed as whole numbers of such parts, so that no layout changes the total.
_INBRED = 0.2  # A sample with under this share of the expected heterozygosity is an inbred line...
_STAND_IN = 0.5  # ...whose H is this share of it...
_FEWEST_SHARED = 100  # ...in pairs that have so many calls in common. With fewer, two lines may agree by chance.
_EXCESS = 0.0442  # The third degree. An excess of heterozygosity that adds less to a kinship is ordinary.
_FEWEST_FALSE_RELATIVES = 3
_FIRST, _SECOND, _HOMS, _HETS, _OPPOSITE, _HET_HOM, _HOM_HET = range(7)


@dataclass(frozen=True, eq=False)
class Kinship:
    """Related pairs, as indices with `first` above `second`.

    `called` counts the variants that both have. `hethet` and `ibs0` are the shares of those at which both are
    heterozygous, and at which they are opposite homozygotes. `excess` is the part of `kinship` that follows from the
    first's heterozygosity being above the second's. It is negative if the second has the more.
    """

    first: np.ndarray
    second: np.ndarray
    called: np.ndarray
    hethet: np.ndarray
    ibs0: np.ndarray
    kinship: np.ndarray
    excess: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, stand_ins: np.ndarray) -> Kinship:
        """From a row of counts for each pair. `stand_ins` is each inbred sample's H a variant, and 0 for others."""
        counts = counts[np.lexsort((counts[:, _SECOND], counts[:, _FIRST]))]
        first, second, called = counts[:, _FIRST].copy(), counts[:, _SECOND].copy(), _called(counts)
        shares = counts[:, _HETS] / called, counts[:, _OPPOSITE] / called
        surplus, outbred = counts[:, _HET_HOM] - counts[:, _HOM_HET], stand_ins[first] + stand_ins[second] == 0
        excess = outbred * surplus / (4 * _least_heterozygous(counts, stand_ins))
        return cls(first, second, called, *shares, _estimate(counts, stand_ins), excess)

    @classmethod
    def empty(cls) -> Kinship:
        return cls.of(np.empty((0, 7), np.int64), np.empty(0))

    def take(self, index: np.ndarray) -> Kinship:
        return Kinship(*(column[index] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.first)


def plan_kinship(storage: Storage, resources: Resources) -> tuple[int, Layout, int]:
    """For packed genotypes: the samples on a side of a square, a layout, and the most pairs that can be held."""
    (n, m), lanes = storage.shape, resources.threads * max(1, resources.workers)
    most_pairs = max(1000, (resources.memory - resources.reserved) // (8 * _PAIR_BYTES))

    def need(band: int) -> MemoryNeed:
        square = 4 * band**2 + _batch(band) * 2 * _PAIR_BYTES + 2 * band * 24 * _WORDS
        held = min(most_pairs, n * n // 2) * _PAIR_BYTES + 16 * m
        return MemoryNeed(FLOAT32, lane=24 * n, thread=square + 48 * n, held=held, per_row=0.8 * n)

    # Several squares a lane even the work out; larger ones read the genotypes fewer times.
    wanted = min(_WIDEST_BAND, max(512, int(n / math.sqrt(8 * lanes)) + 1))
    return *largest_band(storage, wanted, need, resources, "the search for relatives"), most_pairs


def related_pairs(source: Source, cutoff: float, runner: Runner) -> Kinship:
    """The pairs of samples whose kinship is above `cutoff`."""
    calls, n = hard_calls(source), source.shape[0]
    band, layout, most_pairs = plan_kinship(calls.storage, runner.resources(source))
    sums = runner.run(calls, layout, _heterozygosity, operator.add, n, label=_LABEL, key=("heterozygosity",))
    heterozygous, called, expected = sums[:n], sums[n : 2 * n], sums[-2] / max(sums[-1], 1)
    stand_ins = np.where(heterozygous < _INBRED * expected * called, _STAND_IN * expected, 0)
    limits = np.pad(np.ceil((2 - 4 * cutoff) * np.maximum(heterozygous, stand_ins * called)).astype(np.int32), (0, 32))
    bands = spans([*range(0, n, band), n])
    squares = [Tile(rows, columns) for rows in bands for columns in bands if columns.start <= rows.start]
    search, key = _Search(limits, stand_ins, cutoff, band, most_pairs), ("related-pairs", limits, cutoff, band)
    counts = Sweeper(calls, layout).run(runner, squares, search.fold, search.merge, label=_LABEL, key=key)
    return Kinship.of(counts, stand_ins)


def without_excess_heterozygosity(pairs: Kinship, samples: int, cutoff: float) -> tuple[Kinship, np.ndarray]:
    """A mask of the samples that seem related only because they are too heterozygous, and the pairs without that bias.

    A mixture of two people's DNA is heterozygous wherever they differ, and so is close to everyone. If it has E more
    such calls than a stranger's H, their kinship is E / (4H). A sample is marked if that is over half of its kinship
    with several others. Its pairs lose that part, and those that stay above `cutoff` are kept.
    """
    excess, higher = np.abs(pairs.excess), np.where(pairs.excess > 0, pairs.first, pairs.second)
    false = excess > np.maximum(_EXCESS, pairs.kinship / 2)
    marked = np.bincount(higher[false], minlength=samples) >= _FEWEST_FALSE_RELATIVES
    if not marked.any():
        return pairs, marked
    pairs = replace(pairs, kinship=pairs.kinship - excess * marked[higher])
    # Between two marked samples both have the excess, so nothing measures it.
    return pairs.take((pairs.kinship > cutoff) & ~(marked[pairs.first] & marked[pairs.second])), marked


def _batch(band: int) -> int:
    """Pairs that are counted in full by one sweep."""
    return band * max(16, band // 256)


def _called(counts: np.ndarray) -> np.ndarray:
    return counts[:, _HOMS] + counts[:, _HETS] + counts[:, _HET_HOM] + counts[:, _HOM_HET]


def _least_heterozygous(counts: np.ndarray, stand_ins: np.ndarray) -> np.ndarray:
    """H of each pair."""
    called = _called(counts)
    called[called < _FEWEST_SHARED] = 0
    first = np.maximum(counts[:, _HETS] + counts[:, _HET_HOM], stand_ins[counts[:, _FIRST]] * called)
    second = np.maximum(counts[:, _HETS] + counts[:, _HOM_HET], stand_ins[counts[:, _SECOND]] * called)
    return np.minimum(first, second)


def _estimate(counts: np.ndarray, stand_ins: np.ndarray) -> np.ndarray:
    distance = 4 * counts[:, _OPPOSITE] + counts[:, _HET_HOM] + counts[:, _HOM_HET]
    heterozygous = _least_heterozygous(counts, stand_ins)
    return 0.5 - np.divide(distance, 4 * heterozygous, out=np.full(len(counts), np.inf), where=heterozygous > 0)


def _heterozygosity(blocks: Blocks, samples: int) -> np.ndarray:
    """End to end: each sample's heterozygous calls; its calls; the heterozygous calls expected in all; all calls."""
    sums = np.zeros(2 * samples + 2, np.int64)
    heterozygous, called = sums[:-2].reshape(2, samples)
    for tile, block in blocks:
        planes = kernels.planes_of(block)
        het, hom = (
            np.bitwise_count(planes[:, :, plane]).sum(axis=1, dtype=np.int64).ravel()[: tile.shape[0]]
            for plane in (kernels.HET, kernels.HOM)
        )
        heterozygous[tile.rows] += het
        called[tile.rows] += het + hom
        moments = block.moments(FLOAT32, True)
        expected = np.rint(moments.count * moments.mean * (1 - moments.mean / 2) * _PARTS)
        sums[-2:] += int(expected.sum()), _PARTS * int(moments.count.sum())
    return sums


@dataclass(frozen=True, eq=False)
class _Search:
    """Lanes return a row of counts for each related pair."""

    limits: np.ndarray
    stand_ins: np.ndarray
    cutoff: float
    band: int
    most_pairs: int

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
        return counts[_estimate(counts, self.stand_ins) > self.cutoff]


def unrelated(pairs: Kinship, samples: int) -> np.ndarray:
    """A mask of samples that holds no related pair, and to which none can be added.

    The sample with the fewest undecided relatives is kept and those relatives are set aside, until none is left. That
    keeps the most wherever that sample's relatives are all related to each other, as in trios and sibships.
    """
    ours, theirs = np.concatenate([pairs.first, pairs.second]), np.concatenate([pairs.second, pairs.first])
    degrees = np.bincount(ours, minlength=samples)
    relatives, edges = theirs[np.argsort(ours, kind="stable")], np.append(0, degrees.cumsum())
    kept, undecided = np.ones(samples, bool), degrees > 0
    queue = sorted((int(degrees[sample]), sample) for sample in np.flatnonzero(undecided).tolist())

    def left_of(sample: int) -> np.ndarray:
        family = relatives[edges[sample] : edges[sample + 1]]
        return family[undecided[family]]

    while queue:
        _, sample = heapq.heappop(queue)
        if undecided[sample]:
            aside = left_of(sample)
            kept[aside] = undecided[aside] = undecided[sample] = False
            affected, losses = np.unique(np.concatenate([aside[:0], *map(left_of, aside)]), return_counts=True)
            degrees[affected] -= losses
            for entry in zip(degrees[affected].tolist(), affected.tolist(), strict=True):
                heapq.heappush(queue, entry)
    return kept
