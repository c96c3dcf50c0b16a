"""One pass that counts calls: by variant, and the missing ones by sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.kernels.jit import Kernel
from bigpca.blocks.kernels.simd import popcount
from bigpca.blocks.packed import PackedBlock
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


_EVEN_BITS = np.uint64(0x5555555555555555)


def add_where_missing(block: Block, rows: np.ndarray, out: np.ndarray) -> None:
    """out[i] += rows[v] for each feature v that sample i lacks."""
    if isinstance(block, PackedBlock):
        _add_where_uncalled(block.codes, rows, out)
    elif (gaps := np.isnan(block.to_array())).any():
        out += gaps @ rows


@Kernel
def _add_where_uncalled(codes: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    one = np.uint64(1)
    for left in range(0, codes.shape[1], 8):  # These 32 samples' sums stay in cache.
        for v in range(len(codes)):
            word, source = np.uint64(0), codes[v, left : left + 8]
            for byte in range(len(source)):
                word |= np.uint64(source[byte]) << np.uint64(8 * byte)
            gaps = word & ~(word >> one) & _EVEN_BITS
            while gaps:
                i = 4 * left + popcount(~gaps & (gaps - one)) // 2
                gaps &= gaps - one
                if i < len(out):
                    row, target = rows[v], out[i]
                    for x in range(len(row)):
                        target[x] += row[x]
