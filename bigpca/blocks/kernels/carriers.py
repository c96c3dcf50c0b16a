"""Making, counting and multiplying lists of the carriers of rare variants.

`usual`, `starts` and `carriers` are the arrays of a `CarrierBlock`. `values` is (variants, 4), the number that each
code stands for. Products are made in float64 on C-ordered arrays, and leave out the variants that have no list.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.kernels.jit import Kernel, inlined
from bigpca.blocks.kernels.simd import EVEN_BITS, LANES, ONE, add, add_scaled, load_part, popcount, store_part, zero

COMMON = 4  # In place of a usual code: the variant has no list.
_RUN = 256  # Terms in one partial sum, so that many equal ones do not drift.


@Kernel
def choose_rare(counts: np.ndarray, samples: int, most: int, usual: np.ndarray, starts: np.ndarray) -> None:
    """Fill in `usual` and `starts[1:]` from the `counts` of each code, for lists of at `most` so many carriers."""
    for v in range(len(counts)):
        usual[v], starts[v + 1] = COMMON, starts[v]
        for code in range(4):
            if samples - counts[v, code] <= most:
                usual[v], starts[v + 1] = code, starts[v] + samples - int(counts[v, code])


@Kernel
def find_carriers(codes: np.ndarray, samples: int, usual: np.ndarray, starts: np.ndarray, carriers: np.ndarray) -> None:
    """Fill in `carriers` from the 2-bit `codes`. Padding bits are not trusted."""
    whole = samples // 32
    for v in range(len(codes)):
        at, stop = starts[v], starts[v + 1]
        words, plain = codes[v, : 8 * whole].view(np.uint64), EVEN_BITS * np.uint64(usual[v])
        for w in range(whole if at < stop else 0):
            if words[w] == plain:
                continue
            other = words[w] ^ plain
            other = (other | other >> ONE) & EVEN_BITS
            while other:
                bit = popcount(~other & (other - ONE))
                carriers[at] = 128 * w + 2 * bit + np.int64(words[w] >> np.uint64(bit) & np.uint64(3))
                other &= other - ONE
                at += 1
            if at == stop:
                break
        for i in range(32 * whole, samples if at < stop else 0):
            code = codes[v, i >> 2] >> (2 * (i & 3)) & 3
            if code != usual[v]:
                carriers[at] = 4 * i + code
                at += 1


@Kernel
def write_codes(usual: np.ndarray, starts: np.ndarray, carriers: np.ndarray, codes: np.ndarray) -> None:
    """Write the rows of `codes` of the variants that have lists."""
    for v in range(len(usual)):
        if usual[v] != COMMON:
            row = codes[v]
            row[:] = 0x55 * usual[v]
            for entry in carriers[starts[v] : starts[v + 1]]:
                row[entry >> 4] ^= ((entry & 3) ^ usual[v]) << (entry >> 1 & 6)


@Kernel
def count_codes(usual: np.ndarray, starts: np.ndarray, carriers: np.ndarray, samples: int, counts: np.ndarray) -> None:
    """counts[v, c] += the samples that have code c at variant v, for the variants that have lists."""
    for v in range(len(usual)):
        if usual[v] != COMMON:
            low = high = both = 0
            for entry in carriers[starts[v] : starts[v + 1]]:
                low, high, both = low + (entry & 1), high + (entry >> 1 & 1), both + (entry & entry >> 1 & 1)
            listed = starts[v + 1] - starts[v]
            counts[v, 0] += listed - low - high + both
            counts[v, 1] += low - both
            counts[v, 2] += high - both
            counts[v, 3] += both
            counts[v, usual[v]] += samples - listed


@Kernel
def copy_lists(carriers: np.ndarray, firsts: np.ndarray, new_starts: np.ndarray, new_carriers: np.ndarray) -> None:
    """Copy the list that starts at each of `firsts` to its place in `new_carriers`."""
    for v in range(len(firsts)):
        for k in range(new_starts[v + 1] - new_starts[v]):
            new_carriers[new_starts[v] + k] = carriers[firsts[v] + k]


@Kernel
def move_samples(
    starts: np.ndarray, carriers: np.ndarray, places: np.ndarray, new_starts: np.ndarray, new_carriers: np.ndarray
) -> None:
    """Copy the lists with sample i renumbered as places[i], or left out if that is negative."""
    at = 0
    for v in range(len(starts) - 1):
        for entry in carriers[starts[v] : starts[v + 1]]:
            if places[entry >> 2] >= 0:
                new_carriers[at] = 4 * places[entry >> 2] + (entry & 3)
                at += 1
        new_starts[v + 1] = at


@inlined
def _carrier(carriers: np.ndarray, k: int, values: np.ndarray, v: int, base: float) -> tuple[int, float]:
    """The sample of entry k, which is in the list of variant v, and its value less `base`."""
    entry = carriers[np.uint64(k)]
    return np.int64(entry >> 2), np.float64(values[np.uint64(v), np.uint64(entry & 3)]) - base  # type: ignore[return-value]


@Kernel
def rmatmul(
    usual: np.ndarray,
    starts: np.ndarray,
    carriers: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += Zᵀ @ vectors, given the `sums` of the columns of `vectors`."""
    width = vectors.shape[1]
    for column in range(0, width, LANES):
        left = width - column
        column_sums = load_part(sums, column, left)
        for v in range(len(usual)):
            if usual[v] == COMMON:
                continue
            base = np.float64(values[v, usual[v]])
            total = add_scaled(load_part(out, v * width + column, left), base, column_sums)
            for first in range(starts[v], starts[v + 1], _RUN):
                run = zero(out)
                for k in range(first, min(first + _RUN, starts[v + 1])):
                    i, difference = _carrier(carriers, k, values, v, base)
                    run = add_scaled(run, difference, load_part(vectors, i * width + column, left))
                total = add(total, run)
            store_part(out, v * width + column, left, total)


@Kernel
def matmul(
    usual: np.ndarray,
    starts: np.ndarray,
    carriers: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
    shared_row: np.ndarray,
) -> None:
    """Add Z @ vectors in two parts: to `shared_row` what a sample that carries nothing gets, and the rest to `out`."""
    width = vectors.shape[1]
    for column in range(0, width, LANES):
        left = width - column
        for first in range(0, len(usual), _RUN):
            run = zero(out)
            for v in range(first, min(first + _RUN, len(usual))):
                if usual[v] == COMMON:
                    continue
                base, row = np.float64(values[v, usual[v]]), load_part(vectors, v * width + column, left)
                run = add_scaled(run, base, row)
                for k in range(starts[v], starts[v + 1]):
                    i, difference = _carrier(carriers, k, values, v, base)
                    at = i * width + column
                    store_part(out, at, left, add_scaled(load_part(out, at, left), difference, row))
            store_part(shared_row, column, left, add(load_part(shared_row, column, left), run))


@Kernel
def add_to_rows(row: np.ndarray, out: np.ndarray) -> None:
    """out += row, which NumPy is slow to do for short rows."""
    for column in range(0, len(row), LANES):
        left = len(row) - column
        part = load_part(row, column, left)
        for at in range(column, out.size, len(row)):
            store_part(out, at, left, add(load_part(out, at, left), part))
