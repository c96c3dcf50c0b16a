"""Greedy pruning of variants in linkage disequilibrium, on bit planes.

A variant is held as (vectors, 2, 16) words with one bit a sample in each of two planes: whether it has at least one
REF allele, and whether it is homozygous. For a missing call both are clear.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.kernels.jit import Kernel, inlined
from bigpca.blocks.kernels.simd import EVEN_BITS, LANES, add_bits, both, differ, either, load, popcount, total, zero

SAMPLES_A_VECTOR = 64 * LANES


@inlined
def _split(codes: np.ndarray, samples: int, words: np.ndarray, planes: np.ndarray) -> float:
    """Fill `planes` from one variant's codes, and return its minor allele frequency. Samples change their order."""
    words[:] = EVEN_BITS  # Missing calls, past the last sample.
    padded, one = words.view(np.uint8), np.uint64(1)
    for byte in range(len(codes)):
        padded[byte] = codes[byte]
    if samples & 3:
        real = (1 << (2 * (samples & 3))) - 1
        padded[samples >> 2] = (padded[samples >> 2] & real) | (0x55 & ~real)
    called = copies = 0
    for vector in range(len(planes)):
        for lane in range(LANES):
            a, b = words[2 * LANES * vector + lane], words[2 * LANES * vector + LANES + lane]
            low = (a & EVEN_BITS) | ((b & EVEN_BITS) << one)
            high = ((a >> one) & EVEN_BITS) | (b & ~EVEN_BITS)
            planes[vector, 0, lane], planes[vector, 1, lane] = high, ~(low ^ high)
            called, copies = called + popcount(high | ~low), copies + popcount(high) + popcount(high & low)
    return min(copies, 2 * called - copies) / max(2 * called, 1)


@inlined
def _linked(x: np.ndarray, y: np.ndarray, threshold: float) -> bool:
    """Whether r², over the samples called at both variants, is above `threshold`. Calls count as −1, 0 and 1."""
    called = x_homs = y_homs = x_ups = y_ups = homs = opposite = zero(x)
    for vector in range(len(x)):
        x_ref, x_hom = load(x, 2 * vector), load(x, 2 * vector + 1)
        y_ref, y_hom = load(y, 2 * vector), load(y, 2 * vector + 1)
        x_called, y_called = either(x_ref, x_hom), either(y_ref, y_hom)
        called = add_bits(called, both(x_called, y_called))
        x_hom, y_hom = both(x_hom, y_called), both(y_hom, x_called)
        x_homs, y_homs = add_bits(x_homs, x_hom), add_bits(y_homs, y_hom)
        x_ups, y_ups = add_bits(x_ups, both(x_hom, x_ref)), add_bits(y_ups, both(y_hom, y_ref))
        homs = add_bits(homs, both(x_hom, y_hom))
        opposite = add_bits(opposite, both(both(x_hom, y_hom), differ(x_ref, y_ref)))
    n, xx, yy = total(called), total(x_homs), total(y_homs)
    x_sum, y_sum, xy = 2 * total(x_ups) - xx, 2 * total(y_ups) - yy, total(homs) - 2 * total(opposite)
    return float(n * xy - x_sum * y_sum) ** 2 > threshold * float(n * xx - x_sum**2) * float(n * yy - y_sum**2)


@Kernel
def prune(
    codes: np.ndarray,
    samples: int,
    first: int,
    starts: np.ndarray,
    threshold: float,
    window: np.ndarray,
    frequencies: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Go on through a chromosome with the variants from `first`, whose codes these are.

    Variant v is compared with those still `kept` from starts[v] on, in order. Of a linked pair, the one with
    the lower minor allele frequency goes. `window` is a ring of the latest variants' planes.
    """
    words = np.empty(2 * LANES * window.shape[1], np.uint64)
    for v in range(first, first + len(codes)):
        ours = window[v % len(window)]
        frequencies[v] = _split(codes[v - first], samples, words, ours)
        kept[v] = True
        for earlier in range(starts[v], v):
            if kept[earlier] and _linked(ours, window[earlier % len(window)], threshold):
                if frequencies[earlier] >= frequencies[v]:
                    kept[v] = False
                    break
                kept[earlier] = False
