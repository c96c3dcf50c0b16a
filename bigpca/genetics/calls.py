"""One pass that counts calls: by variant, and the missing ones by sample."""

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

# By the first variant of a stretch: its calls and its ALT alleles, as two rows.
_Counted = tuple[dict[int, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Calls:
    """For each variant, the samples `called` and their `alleles` of ALT. For each sample its `gaps`, if asked for."""

    called: np.ndarray
    alleles: np.ndarray
    gaps: np.ndarray


def plan_counting(storage: Storage, resources: Resources) -> Layout:
    n, m = storage.shape
    # Afterwards the filters hold a few numbers a variant, and a copy of the labels.
    need = MemoryNeed(FLOAT64, lane=8 * n, held=32 * m, after=160 * m, dense_copies=storage.kind != "packed")
    return quickest_to_read(storage, any_direction(storage, need), resources, "the filters")


def count_calls(source: Source, runner: Runner, by_sample: bool) -> Calls:
    n, layout = source.shape[0], plan_counting(source.storage, runner.resources(source))
    key = "count-calls", by_sample
    pieces, gaps = runner.run(source, layout, _count, _merge, n * by_sample, label="counting calls", key=key)
    runner.release()
    called, alleles = np.concatenate([pieces.pop(start) for start in sorted(pieces)], axis=1)
    return Calls(called, alleles, gaps)


def _count(blocks: Blocks, samples: int) -> _Counted:
    pieces: dict[int, np.ndarray] = {}
    gaps = np.zeros(samples, np.int64)
    for tile, block in blocks:
        if samples and hasattr(block, "codes"):
            from bigpca.blocks.kernels.packed import count_gaps

            count_gaps(block.codes, gaps[tile.rows])
        elif samples and isinstance(block, DenseBlock):
            gaps[tile.rows] += np.isnan(block.to_array()).sum(axis=1)
        moments, at = block.moments(FLOAT64, True), tile.columns.start
        alleles = np.where(moments.count > 0, moments.count * moments.mean, 0)
        pieces[at] = np.array([moments.count, alleles]) + pieces.get(at, 0)
    return pieces, gaps


def _merge(earlier: _Counted, later: _Counted) -> _Counted:
    return merge_rows(earlier[0], later[0]), earlier[1] + later[1]
