"""Counts between pairs of samples, on bit planes.

`planes` is (groups, words, 3, 16). For each of a group's 16 samples, a word holds one bit for each of 64 variants, in
three planes: homozygous, heterozygous, and which homozygote. One sample's word is compared with 16 others' at once.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from bigpca.blocks.base import Block, Workspace, ceil_div
from bigpca.blocks.kernels.jit import Kernel, inlined
from bigpca.blocks.kernels.simd import LANES, add_bits, both, differ, either, load, popcount, repeat, store, zero
from bigpca.blocks.packed import PackedBlock

HOM, HET, SIDE = range(3)
_GROUPS_IN_CACHE = 12


def new_planes(space: Workspace, name: str, samples: int, words: int) -> np.ndarray:
    """Return uninitialised planes for this many samples and words, in the workspace's buffer `name`."""
    return space.array(name, (2 * ceil_div(samples, 32), words, 3, LANES), np.uint64)


def planes_of(block: Block) -> np.ndarray:
    """Return the planes of a whole packed block. They are valid until the next call."""
    planes = new_planes(block.space, "planes", block.shape[0], words_for(block.shape[1]))
    fill_planes(cast(PackedBlock, block).codes, planes, 0)
    return planes


def words_for(variants: int) -> int:
    """Return the number of 64-bit words that hold this many variants."""
    return ceil_div(variants, 64)


@Kernel
def fill_planes(codes: np.ndarray, planes: np.ndarray, at: int) -> None:
    """Write `codes` into the words from `at` on. The last is filled up with missing calls."""
    columns = len(planes) // 2
    for left in range(0, columns, 32):
        width = min(32, columns - left)
        square = np.empty((64, width), np.uint64)  # Each column is 64 variants × 32 samples.
        square_bytes = square.view(np.uint8)
        for word in range((len(codes) + 63) // 64):
            square[:] = 0x5555555555555555
            for v in range(min(64, len(codes) - 64 * word)):
                source, target = codes[64 * word + v, 8 * left : 8 * (left + width)], square_bytes[v]
                for byte in range(len(source)):
                    target[byte] = source[byte]
            _transpose(square)
            for column in range(width):
                for i in range(32):
                    low, high, group = square[2 * i, column], square[2 * i + 1, column], 2 * (left + column) + (i >> 4)
                    planes[group, at + word, HOM, i & 15] = ~(low ^ high)
                    planes[group, at + word, HET, i & 15] = high & ~low
                    planes[group, at + word, SIDE, i & 15] = low


@inlined
def _transpose(square: np.ndarray) -> None:
    """Transpose each column, a 64 × 64 matrix of bits, by exchanging ever smaller corners."""
    size, mask = 32, np.uint64(0xFFFFFFFF)
    while size:
        shift = np.uint64(size)
        for row in range(64):
            if not row & size:
                upper, lower = square[row], square[row + size]
                for x in range(len(upper)):
                    swap = ((upper[x] >> shift) ^ lower[x]) & mask
                    upper[x] ^= swap << shift
                    lower[x] ^= swap
        size >>= 1
        mask ^= mask << np.uint64(size)


@inlined
def _compare(sums: Any, ours: np.ndarray, word: int, i: int, hom: Any, het: Any, side: Any) -> Any:
    """Add to the counts of opposite homozygotes, and of calls that are one allele apart."""
    our_hom, our_het, our_side = repeat(ours[word, HOM, i]), repeat(ours[word, HET, i]), repeat(ours[word, SIDE, i])
    opposite = both(both(our_hom, hom), differ(our_side, side))
    return add_bits(sums[0], opposite), add_bits(sums[1], either(both(our_hom, het), both(our_het, hom)))


@inlined
def _undecided(out: np.ndarray, row_limits: np.ndarray, column_limits: np.ndarray, row: int, column: int) -> bool:
    """Return whether any pair of two rows and 16 columns is still under both samples' limits."""
    count = 0
    for j in range(column, column + LANES):
        count += out[row, j] < min(row_limits[row], column_limits[j])
        count += out[row + 1, j] < min(row_limits[row + 1], column_limits[j])
        if count:
            break
    return count > 0


@Kernel
def add_distances(
    rows: np.ndarray,
    columns: np.ndarray,
    words: int,
    row_limits: np.ndarray,
    column_limits: np.ndarray,
    triangle: bool,
    out: np.ndarray,
) -> None:
    """out[i, j] += Σ (gᵢ − gⱼ)² over the variants called in both, from the first `words` of two sets of planes.

    A sum only grows, so one that has reached either sample's limit may be left as it is. So may those above the
    diagonal of a `triangle`.
    """
    counts = np.empty((4, LANES), np.uint64)
    for first in range(0, len(rows), _GROUPS_IN_CACHE):
        for other in range(len(columns)):
            theirs, column = columns[other], LANES * other
            for group in range(max(first, other if triangle else 0), min(first + _GROUPS_IN_CACHE, len(rows))):
                ours = rows[group]
                for i in range(0, LANES, 2):
                    row = LANES * group + i
                    if not _undecided(out, row_limits, column_limits, row, column):
                        continue
                    a = b = zero(counts), zero(counts)
                    for word in range(words):
                        hom, het, side = load(theirs, 3 * word), load(theirs, 3 * word + 1), load(theirs, 3 * word + 2)
                        a = _compare(a, ours, word, i, hom, het, side)
                        b = _compare(b, ours, word, i + 1, hom, het, side)
                    store(counts, 0, a[0])
                    store(counts, 1, a[1])
                    store(counts, 2, b[0])
                    store(counts, 3, b[1])
                    for r in range(2):
                        target = out[row + r, column:]
                        for j in range(LANES):
                            target[j] += 4 * np.int64(counts[2 * r, j]) + np.int64(counts[2 * r + 1, j])


@Kernel
def add_pair_counts(planes: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """For each pair, add the variants where both are homozygous, both heterozygous, opposite homozygotes,
    the first heterozygous and the second homozygous, and the reverse."""
    for pair in range(len(first)):
        ours, i, theirs, j = planes[first[pair] >> 4], first[pair] & 15, planes[second[pair] >> 4], second[pair] & 15
        for word in range(planes.shape[1]):
            homs = ours[word, HOM, i] & theirs[word, HOM, j]
            out[pair, 0] += popcount(homs)
            out[pair, 1] += popcount(ours[word, HET, i] & theirs[word, HET, j])
            out[pair, 2] += popcount(homs & (ours[word, SIDE, i] ^ theirs[word, SIDE, j]))
            out[pair, 3] += popcount(ours[word, HET, i] & theirs[word, HOM, j])
            out[pair, 4] += popcount(ours[word, HOM, i] & theirs[word, HET, j])
