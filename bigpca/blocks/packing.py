"""Packing allele counts into the 2-bit codes of a .bed file. This uses NumPy alone, so no compiler is loaded."""

from __future__ import annotations

import numpy as np

from bigpca.blocks.base import Workspace, ceil_div

ALLELE_COUNTS = np.array([2, np.nan, 1, 0])  # What each code stands for.
CALLS_AT_ONCE = 500_000  # Calls to pack at a time, so that they stay in the processor's cache.
NO_CALL = 3  # The count of a missing call. Only a count's two lowest bits matter, so −1 and −9 mean this too.


def pack_counts(counts: np.ndarray, out: np.ndarray, space: Workspace, first: int = 0) -> None:
    """Pack `counts`, (variants, samples) of one byte each, into the rows of `out`, from sample `first` on.

    The bits of those samples must be zero in `out`.
    """
    lead, (variants, samples) = first % 4, counts.shape
    width, by_sample = ceil_div(lead + samples, 4), abs(counts.strides[0]) < abs(counts.strides[1])
    padded = space.array("padded", (variants, 4 * width), np.uint8, "F" if by_sample else "C")
    padded[:, :lead] = padded[:, lead + samples :] = 2  # The count whose code is zero.
    np.bitwise_and(counts.view(np.uint8), 3, out=padded[:, lead : lead + samples])
    if by_sample:  # Packed first, there is a quarter as much to transpose.
        fours = padded[:, 0::4] | padded[:, 1::4] * 4 | padded[:, 2::4] * 16 | padded[:, 3::4] * 64
    else:  # One product gathers four 2-bit numbers in the top byte.
        words = padded.view("<u4")
        words *= 0x01041040
        words >>= 24
        fours = words.astype(np.uint8)
    out[:, first // 4 : first // 4 + width] |= ~(fours ^ (fours >> 1 & 0x55))  # 0, 1, 2, 3 become 3, 2, 0, 1.


def count_alt(alleles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ALT counts of calls, and a mask of the calls that cannot be counted.

    `alleles` is (..., ploidy) allele numbers, where −1 is missing and −2 pads a shorter call. Half-calls are
    missing, and haploid calls count twice. A call of more than two alleles, or with an allele after the first ALT,
    cannot be counted.
    """
    first = np.ascontiguousarray(alleles[..., 0])
    second = np.ascontiguousarray(alleles[..., 1]) if alleles.shape[-1] > 1 else first
    if (haploid := second == -2).any():
        second = np.where(haploid, first, second)
    counts = (first + second).astype(np.uint8) | ((first | second) < 0).view(np.uint8) * NO_CALL
    unfit = np.maximum(first, second) > 1
    for further in range(2, alleles.shape[-1]):
        unfit |= alleles[..., further] >= 0
    return counts, unfit
