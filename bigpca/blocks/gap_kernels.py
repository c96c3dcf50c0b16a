"""Counting missing calls by sample, in 2-bit genotypes."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.jit import Kernel
from bigpca.blocks.simd import popcount

_ONE, _LOW_BITS = np.uint64(1), np.uint64(0x5555555555555555)


@Kernel
def count_gaps(codes: np.ndarray, out: np.ndarray) -> None:
    """out[i] += the variants at which sample i has no call. Padding bits are not trusted."""
    whole = len(out) // 32
    for v in range(len(codes)):
        words = codes[v, : 8 * whole].view(np.uint64)
        for w in range(whole):
            gaps = words[w] & ~(words[w] >> _ONE) & _LOW_BITS
            while gaps:
                out[32 * w + popcount(~gaps & (gaps - _ONE)) // 2] += 1
                gaps &= gaps - _ONE
        for i in range(32 * whole, len(out)):
            out[i] += (codes[v, i >> 2] >> (2 * (i & 3))) & 3 == 1
