"""Pruning variants until no two that are close are in linkage disequilibrium."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT32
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
from bigpca.io.metadata import Storage, Tile, spans
from bigpca.io.source import Source


@dataclass(frozen=True)
class Window:
    """Two variants share a window if they are at most `bases` apart, and among `variants` consecutive ones."""

    bases: int | None = 500_000
    variants: int | None = 2000  # Positions may be placeholders, and comparing all pairs would never end.

    @classmethod
    def of(cls, size: int | str | None) -> Window:
        """From a number of variants, or a length such as "500kb". None is the default."""
        if size is None:
            return cls()
        if length := re.fullmatch(r"(\d+\.?\d*) ?(kb|mb)", text := str(size).strip().lower()):
            return cls(int(float(length[1]) * (1000 if length[2] == "kb" else 1_000_000)), None)
        if not text.isdecimal() or int(text) < 2:
            raise InputError(f"ld_window (--ld-window) is 2 or more variants, or a length such as 500kb, not {size!r}.")
        return cls(None, int(text))

    def starts(self, positions: np.ndarray) -> np.ndarray:
        """For each variant of a chromosome, the first that shares a window with it."""
        starts = np.zeros(len(positions), np.int64)
        if self.bases is not None:
            starts = np.searchsorted(positions, positions - min(self.bases, 2**40))
        return np.maximum(starts, np.arange(len(starts)) - min(self.variants or len(starts), len(starts)) + 1)

    def reach(self, variants: Labels, count: int) -> int:
        """A bound on how many of these `count` variants one window holds."""
        if self.variants is not None:
            return min(self.variants, count)
        genome = Genome.of(variants, count)
        starts = (self.starts(genome.positions[span]) for span in spans(genome.edges.tolist()))
        return max(int(np.max(np.arange(len(first)) - first)) for first in starts) + 1

    def __str__(self) -> str:
        limits = [f"{self.bases / 1000:g} kb"] if self.bases is not None else []
        return " and ".join(limits + ([f"{self.variants:,} variants"] if self.variants else []))


def plan_pruning(storage: Storage, reach: int, resources: Resources) -> Layout:
    """A layout for packed genotypes, with room for windows of `reach` variants."""
    n, m = storage.shape
    need = MemoryNeed(FLOAT32, thread=reach * (n + kernels.SAMPLES_A_VECTOR) / 4 + 20 * m, held=64 * m)
    return reading_layout(storage, need, resources, f"LD windows of {reach:,} variants")


def prune(source: Source, window: Window, r2: float, runner: Runner) -> np.ndarray:
    """A mask of variants, no two of which share a window and have a squared correlation above `r2`.

    One read. A task is a whole chromosome, so the result does not depend on tiles, threads or the budget.
    """
    (n, m), genome = source.shape, Genome.of(source.features, source.shape[1])
    chromosomes = spans(genome.edges.tolist())
    starts = np.concatenate([window.starts(genome.positions[span]) for span in chromosomes])
    reach = max(int(np.max(np.arange(s.stop - s.start) - starts[s])) for s in chromosomes) + 1
    calls = hard_calls(source.described(features=Labels()).select(features=genome.order))
    layout = plan_pruning(calls.storage, reach, runner.resources(source))
    tasks = (Tile(slice(0, n), span) for span in chromosomes)
    arguments, key = (_prune, operator.add, starts, reach, r2), ("ld-pruning", starts, reach, r2)
    parts = Sweeper(calls, layout).run(runner, tasks, *arguments, label="pruning LD", key=key)
    kept = np.empty(m, bool)
    kept[genome.order] = np.concatenate([part for _, part in sorted(parts, key=operator.itemgetter(0))])
    return kept


def _prune(tasks: Blocks, sweeper: Sweeper, starts: np.ndarray, reach: int, r2: float) -> list[tuple[int, np.ndarray]]:
    parts = []
    for tile, task in tasks:
        (n, m), offset = tile.shape, tile.columns.start
        window = task.space.array("window", (reach, -(-n // kernels.SAMPLES_A_VECTOR), 2, LANES), np.uint64)
        ours, frequencies, kept = starts[tile.columns].copy(), np.empty(m), np.empty(m, bool)
        for first, block in sweeper.blocks(*tile, task.space):
            kernels.prune(block.codes, n, first - offset, ours, float(r2), window, frequencies, kept)
        parts.append((offset, kept))
    return parts
