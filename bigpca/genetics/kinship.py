"""Finding related pairs by the KING-robust estimator of kinship, and choosing an unrelated set of samples.

φ = 1/2 − D / (4H), where D = Σ (gᵢ − gⱼ)² and H is the lesser of the two samples' heterozygous calls, both over the
variants called in both. A sample's heterozygous calls at all variants bound H, and so give a limit that the D of a
related pair stays under. D is summed for a square of pairs at a time, leaving each pair once it reaches the limit,
and only the pairs that never do are counted in full.

Copies of an inbred line have next to no heterozygous calls, which leaves φ undefined or at the mercy of a few errors.
For two such samples that are nearly identical, H is what Hardy–Weinberg proportions would give. All other pairs keep
KING's own estimate, so that neither a subpopulation of lines nor a population of low diversity passes for a family.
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
from bigpca.engine.cache import cache_packed
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError
from bigpca.genetics.formats.allele_counts import hard_calls
from bigpca.genetics.sweeps import Sweeper, largest_band
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source

_WORDS = 64  # Of each sample's bit planes, compared at once: a group of 16 samples then stays in the first-level cache.
_LARGEST_BAND = 8192  # Samples on a side of a square of pairs.
_PAIR_BYTES = 160  # For a pair that is counted in full, or kept.
_LABEL = "finding relatives"
_FIXED_POINT = 64  # Expected calls are summed as whole multiples of 1/64, so that no layout changes the total.
_INBRED_SHARE = 0.2  # A sample with under this share of the expected heterozygosity may be an inbred line.
_COPY_SHARE = 0.1  # Copies of a line differ at under this share as many variants as two random lines.
_FEWEST_SHARED = 100  # Calls in common that copies need. With fewer, two lines may agree by chance.
_OUTBRED_HETHET = 0.1  # Outbred strangers share about a third of H, and at least this. Errors are seldom shared.
_PARENT_IBS0 = 0.02  # Parent and child have under this many opposite homozygotes for each of H. Strangers have 0.17.
_POOL_HETEROZYGOSITY = 1.5  # A pool of DNA has over this many times the expected, and no opposite homozygotes either.
_IDENTICAL = 0.47  # A higher kinship is that of duplicates. Two unrelated mixtures of DNA reach 0.43.
_ORDINARY_EXCESS = 0.0442  # The third degree. An excess of heterozygosity that adds less to a kinship is ordinary.
_FEWEST_FALSE_RELATIVES = 3

# The columns of a table of counts, which has a row for each pair: its two samples, and the variants at which both are
# homozygous, both are heterozygous, they are opposite homozygotes, only the first is heterozygous, and only the second.
_COLUMNS = 7
_FIRST, _SECOND, _HOMS, _HETS, _OPPOSITE, _HET_HOM, _HOM_HET = range(_COLUMNS)


@dataclass(frozen=True, eq=False)
class Kinship:
    """Related pairs of samples. Each attribute is an array with an entry for each pair.

    Attributes
    ----------
    first, second : ndarray of int
        The indices of the two samples, with `first` above `second`.
    called : ndarray of int
        The number of variants that both have a call for.
    hethet, ibs0 : ndarray of float
        The shares of those at which both are heterozygous, and at which they are opposite homozygotes.
    kinship : ndarray of float
        The KING-robust estimate: about 0.5 for duplicates, 0.25 for the first degree and 0.125 for the second.
    excess : ndarray of float
        The part of `kinship` that follows from the first's heterozygosity being above the second's. It is negative if
        the second has the more, and 0 for parent and child.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> counts = np.random.default_rng(0).binomial(2, 0.4, (20, 2000))
    >>> counts[7] = counts[3]
    >>> pairs = bigpca.ancestry(bigpca.open(counts, genotypes=True), 2, ld_r2=None).kinship
    >>> pairs.first, pairs.second, pairs.kinship
    (array([7]), array([3]), array([0.5]))
    """

    first: np.ndarray
    second: np.ndarray
    called: np.ndarray
    hethet: np.ndarray
    ibs0: np.ndarray
    kinship: np.ndarray
    excess: np.ndarray

    @classmethod
    def empty(cls) -> Kinship:
        """No pairs."""
        return _from_counts(np.empty((0, _COLUMNS), np.int64), np.empty(0, bool), 0)

    def take(self, index: np.ndarray) -> Kinship:
        """The pairs that `index`, a mask or positions, selects."""
        return Kinship(*(column[index] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.first)


def plan_kinship(storage: Storage, resources: Resources) -> tuple[int, Layout, int]:
    """Plan the search in packed genotypes: the samples on a side of a square, a layout, and the most pairs to hold."""
    n, m = storage.shape
    most_pairs = max(1000, (resources.memory - resources.reserved) // (8 * _PAIR_BYTES))
    held = min(most_pairs, n * n // 2) * _PAIR_BYTES + 16 * m

    def need(band: int) -> MemoryNeed:
        square = 4 * band**2 + _batch_size(band) * 2 * _PAIR_BYTES + 2 * band * 24 * _WORDS
        return MemoryNeed(FLOAT32, partial_result=24 * n, thread=square + 48 * n, held=held, per_row=0.8 * n)

    # Several squares a thread even the work out, and larger ones read the genotypes fewer times.
    threads = resources.threads * max(1, resources.workers)
    wanted = min(_LARGEST_BAND, max(512, int(n / math.sqrt(8 * threads)) + 1))
    band, layout = largest_band(storage, wanted, need, resources, "the search for relatives")
    return band, layout, most_pairs


def _batch_size(band: int) -> int:
    """How many candidate pairs are counted in full by one read of the genotypes."""
    return band * max(16, band // 256)


def related_pairs(source: Source, cutoff: float, runner: Runner) -> Kinship:
    """The pairs of samples whose kinship is above `cutoff`."""
    n = source.shape[0]
    with cache_packed(hard_calls(source)) as calls:
        band, layout, most_pairs = plan_kinship(calls.storage, runner.resources(source))
        sums = runner.run(calls, layout, _sum_heterozygosity, operator.add, n, label=_LABEL, key=("heterozygosity",))
        heterozygous, called = sums[:-2].reshape(2, n)
        expected_rate = sums[-2] / max(sums[-1], 1)
        inbred = heterozygous < _INBRED_SHARE * expected_rate * called
        copy_limits = inbred * 4 * _COPY_SHARE * expected_rate * called  # A call that differs adds at most 4 to D.
        limits = np.ceil(np.maximum((2 - 4 * cutoff) * heterozygous, copy_limits)).astype(np.int32)
        limits = np.pad(limits, (0, 32))  # The kernel reads whole groups of samples.

        search = _Search(limits, inbred, expected_rate, cutoff, band, most_pairs)
        bands = spans([*range(0, n, band), n])
        squares = [Tile(rows, columns) for rows in bands for columns in bands if columns.start <= rows.start]
        key = "related-pairs", limits, cutoff, band
        counts = Sweeper(calls, layout).run(runner, squares, search.reduce, search.merge, label=_LABEL, key=key)
    return _from_counts(counts, inbred, expected_rate)


def _sum_heterozygosity(blocks: Blocks, samples: int) -> np.ndarray:
    """One array of: each sample's heterozygous calls, each one's calls, all expected heterozygous calls, all calls."""
    sums = np.zeros(2 * samples + 2, np.int64)
    heterozygous, called = sums[:-2].reshape(2, samples)
    for tile, block in blocks:
        planes = kernels.planes_of(block)
        het = _count_bits(planes[:, :, kernels.HET], tile.shape[0])
        hom = _count_bits(planes[:, :, kernels.HOM], tile.shape[0])
        heterozygous[tile.rows] += het
        called[tile.rows] += het + hom
        moments = block.moments(FLOAT32, True)
        expected = np.rint(moments.count * moments.mean * (1 - moments.mean / 2) * _FIXED_POINT)
        sums[-2] += int(expected.sum())
        sums[-1] += _FIXED_POINT * int(moments.count.sum())
    return sums


def _count_bits(plane: np.ndarray, samples: int) -> np.ndarray:
    """Each sample's set bits in a (group, word, sample of the group) bit plane."""
    return np.bitwise_count(plane).sum(axis=1, dtype=np.int64).ravel()[:samples]


@dataclass(frozen=True, eq=False)
class _Search:
    """The pass over squares of pairs. Its result is a table of counts with a row for each related pair.

    `limits` bound each sample's D with a relative. `inbred` marks the samples that may be inbred lines, and
    `expected_rate` is the share of calls that Hardy–Weinberg proportions would make heterozygous.
    """

    limits: np.ndarray
    inbred: np.ndarray
    expected_rate: float
    cutoff: float
    band: int
    most_pairs: int

    def reduce(self, squares: Blocks, sweeper: Sweeper) -> np.ndarray:
        """Gather the candidates of `squares`, and confirm them a batch at a time."""
        related = np.empty((0, _COLUMNS), np.int64)
        batch, batch_size = [], 0
        for square, task in squares:
            for pairs in self._candidates(square, sweeper, task.space):
                batch.append(pairs)
                batch_size += len(pairs)
                if batch_size >= _batch_size(self.band):
                    related = self.merge(related, self._confirm(batch, sweeper, task.space))
                    batch, batch_size = [], 0
        if batch_size:
            related = self.merge(related, self._confirm(batch, sweeper, task.space))
        return related

    def merge(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        if len(earlier) + len(later) > self.most_pairs:
            raise InputError(
                f"Over {self.most_pairs:,} pairs of samples have a kinship above {self.cutoff:g}, which is more than "
                "the memory budget can hold. Raise --king-cutoff or --memory, or skip this step with --no-kinship."
            )
        return np.concatenate([earlier, later])

    def _candidates(self, square: Tile, sweeper: Sweeper, space: Workspace) -> Iterator[np.ndarray]:
        """Yield the (first, second) pairs of `square` whose D is under both samples' limits, a few rows at a time."""
        distances = self._distances(square, sweeper, space)[: square.shape[0], : square.shape[1]]
        row_limits, column_limits = self.limits[square.rows, None], self.limits[square.columns]
        for top in range(0, len(distances), LANES):
            rows = slice(top, top + LANES)
            close = np.argwhere(distances[rows] < np.minimum(row_limits[rows], column_limits))
            close += (square.rows.start + top, square.columns.start)
            yield close[close[:, 0] > close[:, 1]]

    def _distances(self, square: Tile, sweeper: Sweeper, space: Workspace) -> np.ndarray:
        """D for each pair of `square`, summed only until it reaches the limit. The array is padded to whole groups."""
        diagonal = square.rows == square.columns
        rows = columns = kernels.new_planes(space, "row planes", square.shape[0], _WORDS)
        sides = [(rows, square.rows)]
        if not diagonal:
            columns = kernels.new_planes(space, "column planes", square.shape[1], _WORDS)
            sides.append((columns, square.columns))
        out = space.array("distances", (LANES * len(rows), LANES * len(columns)), np.int32)
        out[:] = 0
        limits = self.limits[square.rows.start :].copy(), self.limits[square.columns.start :].copy()

        first = square.columns.start  # The blocks hold the samples from the first column to the last row.
        filled = 0  # Words of the planes.
        for _, block in sweeper.blocks(slice(first, square.rows.stop), sweeper.source.whole.columns, space):
            codes = [block.take(slice(span.start - first, span.stop - first), EVERY).codes for _, span in sides]
            start = 0
            while start < block.shape[1]:
                stop = min(block.shape[1], start + 64 * (_WORDS - filled))
                for (planes, _), side in zip(sides, codes, strict=True):
                    kernels.fill_planes(side[start:stop], planes, filled)
                filled += kernels.words_for(stop - start)
                start = stop
                if filled == _WORDS:
                    kernels.add_distances(rows, columns, filled, *limits, diagonal, out)
                    filled = 0
        kernels.add_distances(rows, columns, filled, *limits, diagonal, out)
        return out

    def _confirm(self, batch: list[np.ndarray], sweeper: Sweeper, space: Workspace) -> np.ndarray:
        """Count the candidate pairs in `batch` in full, and return the rows of those that are related."""
        pairs = np.concatenate(batch)
        samples, places = np.unique(pairs.T, return_inverse=True)
        first, second = np.ascontiguousarray(places.reshape(2, -1))
        counts = np.zeros((len(pairs), _COLUMNS - 2), np.int64)
        for _, block in sweeper.blocks(*sweeper.source.whole, space):
            kernels.add_pair_counts(kernels.planes_of(block.take(samples, EVERY)), first, second, counts)
        counts = np.column_stack([pairs, counts])
        return counts[_estimate(counts, self.inbred, self.expected_rate) > self.cutoff]


def _from_counts(counts: np.ndarray, inbred: np.ndarray, expected_rate: float) -> Kinship:
    """The pairs in a table of counts, sorted by their samples."""
    counts = counts[np.lexsort((counts[:, _SECOND], counts[:, _FIRST]))]
    first, second = counts[:, _FIRST].copy(), counts[:, _SECOND].copy()
    called, least = _shared_calls(counts), _least_heterozygous(counts)
    surplus = counts[:, _HET_HOM] - counts[:, _HOM_HET]
    # A parent has twice the heterozygosity of its selfed offspring, without having any in excess.
    pool = least + np.abs(surplus) > _POOL_HETEROZYGOSITY * expected_rate * called
    parent = (counts[:, _OPPOSITE] < _PARENT_IBS0 * least) & ~pool
    return Kinship(
        first,
        second,
        called,
        hethet=counts[:, _HETS] / called,
        ibs0=counts[:, _OPPOSITE] / called,
        kinship=_estimate(counts, inbred, expected_rate),
        excess=np.where(inbred[first] | inbred[second] | parent, 0, surplus / (4 * np.maximum(least, 1))),
    )


def _estimate(counts: np.ndarray, inbred: np.ndarray, expected_rate: float) -> np.ndarray:
    """φ of each pair, or −∞ where H is 0."""
    called, least = _shared_calls(counts), _least_heterozygous(counts)
    opposite, one_heterozygous = counts[:, _OPPOSITE], counts[:, _HET_HOM] + counts[:, _HOM_HET]
    expected = expected_rate * called
    # However low its diversity, an outbred population shares heterozygous sites, and differs mostly at such sites.
    outbred = (counts[:, _HETS] > _OUTBRED_HETHET * least) & (one_heterozygous > opposite)
    lines = inbred[counts[:, _FIRST]] & inbred[counts[:, _SECOND]] & ~outbred
    copies = lines & (opposite + one_heterozygous < _COPY_SHARE * expected) & (called >= _FEWEST_SHARED)
    distance, heterozygous = 4 * opposite + one_heterozygous, np.where(copies, expected, least)
    return 0.5 - np.divide(distance, 4 * heterozygous, out=np.full(len(counts), np.inf), where=heterozygous > 0)


def _least_heterozygous(counts: np.ndarray) -> np.ndarray:
    """H of each pair."""
    return counts[:, _HETS] + np.minimum(counts[:, _HET_HOM], counts[:, _HOM_HET])


def _shared_calls(counts: np.ndarray) -> np.ndarray:
    return counts[:, _HOMS] + counts[:, _HETS] + counts[:, _HET_HOM] + counts[:, _HOM_HET]


def without_excess_heterozygosity(pairs: Kinship, samples: int, cutoff: float) -> tuple[Kinship, np.ndarray]:
    """The pairs without the bias of excess heterozygosity, and a mask of the samples that have that excess.

    A mixture of two people's DNA is heterozygous wherever they differ, and so is close to everyone. If it has E more
    such calls than a stranger's H, their kinship is E / (4H). A sample is marked if that is over half of its kinship
    with several others. Its pairs lose that part, and those that stay above `cutoff` are kept.
    """
    excess = np.abs(pairs.excess)
    more_heterozygous = np.where(pairs.excess > 0, pairs.first, pairs.second)
    spurious = excess > np.maximum(_ORDINARY_EXCESS, pairs.kinship / 2)
    marked = np.bincount(more_heterozygous[spurious], minlength=samples) >= _FEWEST_FALSE_RELATIVES
    if not marked.any():
        return pairs, marked
    pairs = replace(pairs, kinship=pairs.kinship - np.where(marked[more_heterozygous], excess, 0))
    # Between two marked samples both have the excess, so nothing measures it, and only duplicates are certain.
    least_kinship = np.where(marked[pairs.first] & marked[pairs.second], max(cutoff, _IDENTICAL), cutoff)
    return pairs.take(pairs.kinship > least_kinship), marked


def unrelated(pairs: Kinship, samples: int) -> np.ndarray:
    """A mask of samples that holds no related pair, and to which none can be added.

    The sample with the fewest undecided relatives is kept and those relatives are set aside, until none is left. That
    keeps the most wherever that sample's relatives are all related to each other, as in trios and sibships.
    """
    # The graph as adjacency lists: the relatives of sample i are relatives[edges[i]:edges[i + 1]].
    tails = np.concatenate([pairs.first, pairs.second])
    relatives = np.concatenate([pairs.second, pairs.first])[np.argsort(tails, kind="stable")]
    degrees = np.bincount(tails, minlength=samples)
    edges = np.append(0, degrees.cumsum())
    kept, undecided = np.ones(samples, bool), degrees > 0

    def undecided_relatives(sample: int) -> np.ndarray:
        family = relatives[edges[sample] : edges[sample + 1]]
        return family[undecided[family]]

    queue = sorted((int(degrees[sample]), sample) for sample in np.flatnonzero(undecided).tolist())
    while queue:
        _, sample = heapq.heappop(queue)
        if not undecided[sample]:
            continue
        aside = undecided_relatives(sample)
        kept[aside] = undecided[aside] = undecided[sample] = False
        if len(aside):
            affected, losses = np.unique(np.concatenate(list(map(undecided_relatives, aside))), return_counts=True)
            degrees[affected] -= losses
            for entry in zip(degrees[affected].tolist(), affected.tolist(), strict=True):
                heapq.heappush(queue, entry)
    return kept
