"""Removing linkage disequilibrium (LD): pruning nearby variants before a fit, and finding long-range LD after one."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT32, ceil_div
from bigpca.blocks.kernels import pruning as kernels
from bigpca.blocks.kernels.simd import LANES
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.errors import InputError
from bigpca.genetics.chromosomes import Genome
from bigpca.genetics.formats.allele_counts import hard_calls
from bigpca.genetics.sweeps import Sweeper, reading_layout
from bigpca.io.labels import Labels
from bigpca.io.metadata import Storage, Tile
from bigpca.io.source import Source
from bigpca.model.model import Model

_LONGEST_WINDOW = 2**40  # In bases. It is longer than any chromosome, and cannot overflow a position.

# The search for long-range LD works on each variant's ratio of its squared loading to the typical one.
_TYPICAL_STRETCH = 50  # The typical squared loading is the median of the means of so many consecutive variants.
_LARGEST_RATIO = 20  # Ratios are capped, so that a few selected sites do not make a region.
_NEUTRAL_RATIO = 4  # A run of variants gains where ratios are above this, and loses where they are below.
_LEAST_GAIN = 100  # A region gains this much, which ratios that are χ² with one degree of freedom practically never do.
_LEAST_SHARE = 0.01  # Of a component's squared loadings. A region that holds less is not worth another fit.


@dataclass(frozen=True)
class Window:
    """Two variants share a window if they are at most `bases` apart, and among `variants` consecutive ones."""

    bases: int | None = 500_000
    variants: int | None = 2000  # Positions may be placeholders, and comparing all pairs would never end.

    @classmethod
    def of(cls, size: int | str | None) -> Window:
        """The window for a number of variants, or for a length such as "500kb". None gives the default."""
        if size is None:
            return cls()
        text = str(size).strip().lower()
        if length := re.fullmatch(r"(\d+\.?\d*) ?(kb|mb)", text):
            unit = 1000 if length[2] == "kb" else 1_000_000
            return cls(bases=int(float(length[1]) * unit), variants=None)
        if not text.isdecimal() or int(text) < 2:
            raise InputError(f"ld_window (--ld-window) is 2 or more variants, or a length such as 500kb, not {size!r}.")
        return cls(bases=None, variants=int(text))

    def lookback(self, genome: Genome) -> tuple[np.ndarray, int]:
        """For each variant, the first of its chromosome that shares a window with it; and the most in one window.

        Variants are in the order of `genome`, and indices count from the start of each chromosome.
        """
        starts, most = [], 1
        for chromosome in genome.chromosomes():
            positions = genome.positions[chromosome]
            index, first = np.arange(len(positions)), np.zeros(len(positions), np.int64)
            if self.bases is not None:
                first = np.searchsorted(positions, positions - min(self.bases, _LONGEST_WINDOW))
            if self.variants is not None:
                first = np.maximum(first, index - min(self.variants, len(index)) + 1)
            starts.append(first)
            most = max(most, int(np.max(index - first)) + 1)
        return np.concatenate(starts), most

    def most_variants(self, variants: Labels, count: int) -> int:
        """An upper bound on how many of these `count` variants one window holds."""
        if self.variants is not None:
            return min(self.variants, count)
        return self.lookback(Genome.of(variants, count))[1]

    def __str__(self) -> str:
        limits = []
        if self.bases is not None:
            limits.append(f"{self.bases / 1000:g} kb")
        if self.variants is not None:
            limits.append(f"{self.variants:,} variants")
        return " and ".join(limits)


def plan_pruning(storage: Storage, window_size: int, resources: Resources) -> Layout:
    """A layout for pruning packed genotypes, with room for windows of `window_size` variants."""
    n, m = storage.shape
    need = MemoryNeed(FLOAT32, thread=window_size * (n + kernels.SAMPLES_A_VECTOR) / 4 + 20 * m, held=64 * m)
    return reading_layout(storage, need, resources, f"LD windows of {window_size:,} variants")


def prune(source: Source, window: Window, r2: float, runner: Runner) -> np.ndarray:
    """A mask of variants, no two of which share a window and have a squared correlation above `r2`.

    It takes one pass. A task is a whole chromosome, so the result does not depend on tiles, threads or the budget.
    """
    n, m = source.shape
    genome = Genome.of(source.features, m)
    starts, window_size = window.lookback(genome)
    calls = hard_calls(source.with_metadata(features=Labels()).select(features=genome.order))
    sweeper = Sweeper(calls, plan_pruning(calls.storage, window_size, runner.resources(source)))
    tasks = [Tile(slice(0, n), chromosome) for chromosome in genome.chromosomes()]
    arguments = starts, window_size, r2
    parts = sweeper.run(
        runner, tasks, _prune_chromosomes, operator.add, *arguments, label="pruning LD", key=("ld-pruning", *arguments)
    )
    kept = np.empty(m, bool)
    for offset, part in parts:
        kept[genome.order[offset : offset + len(part)]] = part
    return kept


def _prune_chromosomes(
    tasks: Blocks, sweeper: Sweeper, starts: np.ndarray, window_size: int, r2: float
) -> list[tuple[int, np.ndarray]]:
    """For each chromosome among `tasks`, the index of its first variant and a mask of the variants that are kept."""
    parts = []
    for tile, task in tasks:
        n, m = tile.shape
        offset, own_starts = tile.columns.start, starts[tile.columns].copy()
        window = task.space.array("window", (window_size, ceil_div(n, kernels.SAMPLES_A_VECTOR), 2, LANES), np.uint64)
        frequencies, kept = np.empty(m), np.empty(m, bool)
        for first, block in sweeper.blocks(tile.rows, tile.columns, task.space):
            kernels.prune(block.codes, n, first - offset, own_starts, float(r2), window, frequencies, kept)
        parts.append((offset, kept))
    return parts


@dataclass(frozen=True)
class Region:
    """A region of long-range LD: consecutive variants that held an outsize share of one component.

    Attributes
    ----------
    chromosome : str
        The chromosome's name, without "chr".
    start, end : int
        The positions of its first and last variant.
    variants : int
        How many of the fitted variants it held.
    component : int
        The first component that it drove, counted from 1.
    share : float
        Its share of that component's squared loadings.

    Examples
    --------
    A region prints in the form that `exclude_regions` takes:

    >>> from bigpca.genetics.pruning import Region
    >>> print(Region("6", 25_000_000, 35_000_000, variants=412, component=3, share=0.31))
    6:25000000-35000000
    """

    chromosome: str
    start: int
    end: int
    variants: int
    component: int
    share: float

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start}-{self.end}"


def long_range_regions(model: Model) -> tuple[list[Region], np.ndarray]:
    """The regions of long-range LD in the loadings of `model`, and a mask of its variants that lie in them."""
    genome = Genome.of(model.features, model.n_features)
    varying = model.std[genome.order] > 0
    regions, inside = [], np.zeros(model.n_features, bool)
    for component in np.flatnonzero(model.variances > 0).tolist():
        squares = np.square(model.components[component, genome.order], dtype=np.float64)
        stretches = np.array_split(squares[varying], max(1, int(varying.sum()) // _TYPICAL_STRETCH))
        typical = max(float(np.median([stretch.mean() for stretch in stretches])), 1e-30)
        gains = np.where(varying, np.minimum(squares / typical, _LARGEST_RATIO) - _NEUTRAL_RATIO, 0)
        for name, chromosome in zip(genome.names, genome.chromosomes(), strict=True):
            for run in _gaining_runs(gains, chromosome):
                share = float(squares[run].sum())
                if share < _LEAST_SHARE:
                    continue
                if not inside[genome.order[run]].any():  # Else an earlier component has listed it.
                    start, end = genome.positions[[run.start, run.stop - 1]].tolist()
                    regions.append(Region(name, start, end, run.stop - run.start, component + 1, share))
                inside[genome.order[run]] = True
    return regions, inside


def _gaining_runs(gains: np.ndarray, within: slice) -> Iterator[slice]:
    """The run of `gains[within]` with the greatest total, if that is `_LEAST_GAIN` or more; then those beside it."""
    stack = [(within.start, within.stop)]
    while stack:
        left, right = stack.pop()
        totals = np.append(0, gains[left:right].cumsum())
        rises = totals - np.minimum.accumulate(totals)
        stop = int(rises.argmax())
        if rises[stop] >= _LEAST_GAIN:
            start = int(np.flatnonzero(rises[:stop] == 0)[-1])
            yield slice(left + start, left + stop)
            stack += [(left + stop, right), (left, left + start)]
