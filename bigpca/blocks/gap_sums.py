"""Sums over the features at which each sample has no value."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import Block
from bigpca.blocks.jit import Kernel
from bigpca.blocks.packed import PackedBlock
from bigpca.blocks.simd import popcount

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
