"""The pass that counts calls: the calls and ALT alleles of each variant, and the missing calls of each sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.blocks.dense import DenseBlock
from bigpca.engine.planner.layouts import MemoryNeed, any_direction, quickest_to_read
from bigpca.engine.reductions import merge_rows
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Resources
from bigpca.engine.tasks import Blocks, Layout
from bigpca.io.metadata import Storage
from bigpca.io.source import Source

# A task's result: rows of calls and of ALT alleles by each block's first variant, and each sample's missing calls.
_PartialCounts = tuple[dict[int, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class CallCounts:
    """Each variant's number of samples `called` and of ALT `alleles`, and each sample's `missing` calls if counted."""

    called: np.ndarray
    alleles: np.ndarray
    missing: np.ndarray


def plan_counting(storage: Storage, resources: Resources) -> Layout:
    """A layout for `count_calls` that leaves room for what the filters hold afterwards: masks, and a copy of labels."""
    n, m = storage.shape
    need = MemoryNeed(FLOAT64, partial_result=8 * n, held=32 * m, after=160 * m, dense_copies=storage.kind != "packed")
    return quickest_to_read(storage, any_direction(storage, need), resources, "the filters")


def count_calls(source: Source, runner: Runner, by_sample: bool, layout: Layout | None = None) -> CallCounts:
    """Count by variant, and with `by_sample` also by sample, in one pass. The default layout is `plan_counting`'s."""
    layout = layout or plan_counting(source.storage, runner.resources(source))
    samples = source.shape[0] if by_sample else 0
    key = "count-calls", by_sample
    pieces, missing = runner.run(source, layout, _count, _merge, samples, label="counting calls", key=key)
    called, alleles = np.concatenate([pieces.pop(start) for start in sorted(pieces)], axis=1)
    return CallCounts(called, alleles, missing)


def _count(blocks: Blocks, samples: int) -> _PartialCounts:
    """Count over `blocks`. With 0 `samples`, missing calls are not counted."""
    pieces: dict[int, np.ndarray] = {}
    missing = np.zeros(samples, np.int64)
    for tile, block in blocks:
        if samples and hasattr(block, "codes"):
            from bigpca.blocks.kernels.packed import count_missing  # Loads Numba.

            count_missing(block.codes, missing[tile.rows])
        elif samples and isinstance(block, DenseBlock):
            missing[tile.rows] += np.isnan(block.to_array()).sum(axis=1)
        moments = block.moments(FLOAT64, True)
        alleles = np.where(moments.count > 0, moments.count * moments.mean, 0)
        start = tile.columns.start
        pieces[start] = np.array([moments.count, alleles]) + pieces.get(start, 0)
    return pieces, missing


def _merge(earlier: _PartialCounts, later: _PartialCounts) -> _PartialCounts:
    return merge_rows(earlier[0], later[0]), earlier[1] + later[1]
