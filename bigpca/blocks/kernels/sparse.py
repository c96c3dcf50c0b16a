"""Loops over the lines of a sparse block: the rows of a CSR matrix, or the columns of a CSC one.

Line i holds the entries `starts[i]` up to `starts[i + 1]`. `starts` and `indices` are unsigned, which spares Numba's
test for negative positions. Nothing here checks bounds: `inspect` does that once for each block.

Products take the vectors a panel of columns at a time. A panel has a row of one or two SIMD vectors for each line or
index. Its rows are visited in no order that the processor foresees, so those to be changed are prefetched.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from bigpca.blocks.kernels.jit import Kernel, inlined
from bigpca.blocks.kernels.simd import LANES, add, add_scaled, load, prefetch, store, zero


@Kernel
def inspect(indices: np.ndarray, starts: np.ndarray) -> tuple[int, bool]:
    """Return the largest index, and whether the indices of each line rise strictly."""
    count = len(indices)
    if count == 0:
        return 0, True
    largest, falls = indices[0], 0
    for p in range(count - 1):
        largest = max(largest, indices[p + 1])
        falls += indices[p + 1] <= indices[p]
    for i in range(1, len(starts) - 1):
        edge = np.int64(starts[i])
        if starts[i - 1] < starts[i] and edge < count:
            falls -= indices[edge] <= indices[edge - 1]
    return largest, falls == 0


@Kernel
def has_duplicates(indices: np.ndarray, starts: np.ndarray, breadth: int) -> bool:
    """Return whether any line holds an index twice."""
    last_line = np.full(breadth, -1, np.int32)
    for i in range(len(starts) - 1):
        for p in range(starts[i], starts[i + 1]):
            if last_line[indices[p]] == i:
                return True
            last_line[indices[p]] = i
    return False


@Kernel
def power_sums(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, by_line: bool, out: np.ndarray) -> None:
    """Add to each row of `out`, one a line or one an index: entries stored, NaNs, the sum and the sum of squares."""
    for i in range(len(starts) - 1):
        for p in range(starts[i], starts[i + 1]):
            j, value = np.uint64(i) if by_line else np.uint64(indices[p]), np.float64(data[p])
            out[j, 0] += value != 0
            if value == value:
                out[j, 2] += value
                out[j, 3] += value * value
            else:
                out[j, 1] += 1


@Kernel
def copy_if_exact(data: np.ndarray, out: np.ndarray) -> bool:
    """Copy `data` to `out`, which has a small unsigned dtype, and return whether each value is the same there."""
    most, wrong = np.iinfo(out.dtype).max, 0
    for start in range(0, len(data), 4096):
        part, target = data[start : start + 4096], out[start : start + 4096]
        for p in range(len(part)):
            value = part[p]
            whole = np.int32(value) if (value >= 0) & (value <= most) else np.int32(0)
            target[p] = whole
            wrong |= whole != value
        if wrong:
            return False
    return True


@Kernel
def scale_lines(data: np.ndarray, starts: np.ndarray, factors: np.ndarray) -> None:
    """Multiply each line by its factor, in place."""
    for i in range(len(factors)):
        line, factor = data[starts[i] : starts[i + 1]], factors[i]
        for p in range(len(line)):
            line[p] *= factor


@Kernel
def write_out(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """out[i, slots[j]] = each entry (i, j)."""
    for i in range(len(starts) - 1):
        line = out[i]
        for p in range(starts[i], starts[i + 1]):
            line[slots[indices[p]]] = data[p]


@Kernel
def keep_indices(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    new_data: np.ndarray,
    new_indices: np.ndarray,
    new_starts: np.ndarray,
) -> None:
    """Copy the entries whose index has a slot that is not negative. The copies need room for one entry more."""
    filled = np.uint64(0)
    new_starts[0] = 0
    for i in range(len(starts) - 1):
        for p in range(starts[i], starts[i + 1]):
            slot = slots[indices[p]]
            new_data[filled], new_indices[filled] = data[p], slot
            filled += np.uint64(slot >= 0)
        new_starts[i + 1] = filled


@Kernel
def add_outer_squares(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """out += the outer square of each line."""
    for i in range(len(starts) - 1):
        for p in range(starts[i], starts[i + 1]):
            row, value = out[indices[p]], data[p]
            for q in range(starts[i], starts[i + 1]):
                row[indices[q]] += value * data[q]


@numba.njit(fastmath={"reassoc"})
def _sum_in_any_order(values: np.ndarray) -> float:
    """Return the float64 sum. The compiler may order the additions, and so uses SIMD."""
    total = 0.0
    for p in range(len(values)):
        total += values[p]
    return total


@Kernel
def line_totals(data: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the sum of each line."""
    for i in range(len(out)):
        out[i] = _sum_in_any_order(data[starts[i] : starts[i + 1]])


_RUN = 512  # Entries of a line summed, in two parts, before the sum joins a compensated one.
_AHEAD = 48  # Entries.


@inlined
def _compensated(total: Any, lost: Any, term: Any) -> Any:
    """Kahan's summation: total + lost + term, and what rounding has taken from that."""
    term = add(term, lost)
    rounded = add(total, term)
    return rounded, add(term, add_scaled(total, -1, rounded))


@inlined
def _dot(data: np.ndarray, indices: np.ndarray, first: int, last: int, panel: np.ndarray, vectors: int) -> Any:
    """Return a line times the panel, as two SIMD vectors. `vectors` is how many a row of the panel has."""
    left = right = left_lost = right_lost = zero(panel)
    for start in range(first, last, _RUN):
        stop = min(start + _RUN, last)
        a = b = c = d = zero(panel)
        for pair in range((stop - start) // 2):
            p, q = np.uint64(start + 2 * pair), np.uint64(start + 2 * pair + 1)
            j, k = vectors * np.int64(indices[p]), vectors * np.int64(indices[q])
            a, c = add_scaled(a, data[p], load(panel, j)), add_scaled(c, data[q], load(panel, k))
            if vectors == 2:
                b, d = add_scaled(b, data[p], load(panel, j + 1)), add_scaled(d, data[q], load(panel, k + 1))
        if (stop - start) % 2:
            j = vectors * np.int64(indices[stop - 1])
            a = add_scaled(a, data[stop - 1], load(panel, j))
            b = add_scaled(b, data[stop - 1], load(panel, j + vectors - 1))
        if last - first <= _RUN:
            left, right = add(a, c), add(b, d)
        else:
            left, left_lost = _compensated(left, left_lost, add(a, c))
            right, right_lost = _compensated(right, right_lost, add(b, d))
    return left, right


@inlined
def _add_outer(
    data: np.ndarray, indices: np.ndarray, first: int, last: int, left: Any, right: Any, panel: np.ndarray, vectors: int
) -> None:
    """Add a line's outer product with a row of two vectors to the panel."""
    ahead = np.uint64(_AHEAD if last + _AHEAD <= len(indices) else 0)
    for p in range(np.uint64(first), np.uint64(last)):
        j, later, value = vectors * np.int64(indices[p]), vectors * np.int64(indices[p + ahead]), data[p]
        prefetch(panel, later)
        store(panel, j, add_scaled(load(panel, j), value, left))
        if vectors == 2:
            prefetch(panel, later + 1)
            store(panel, j + 1, add_scaled(load(panel, j + 1), value, right))


@Kernel
def gather(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out = S @ vectors, for panels of one vector."""
    for i in range(len(starts) - 1):
        store(out, i, _dot(data, indices, np.int64(starts[i]), np.int64(starts[i + 1]), vectors, 1)[0])


@Kernel
def scatter(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out += Sᵀ @ vectors, for panels of one vector."""
    for i in range(len(starts) - 1):
        row = load(vectors, i)
        _add_outer(data, indices, np.int64(starts[i]), np.int64(starts[i + 1]), row, row, out, 1)


@Kernel
def gram_times(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    vectors: np.ndarray,
    factors: np.ndarray,
    inner: np.ndarray,
    out: np.ndarray,
) -> None:
    """inner = factors² × (inner + S @ vectors) and out += Sᵀ @ inner, each line while it is in cache."""
    zeros = zero(vectors)
    for i in range(len(starts) - 1):
        first, last, factor = np.int64(starts[i]), np.int64(starts[i + 1]), factors[i]
        if vectors.shape[1] == LANES:
            left = add(load(inner, i), _dot(data, indices, first, last, vectors, 1)[0])
            left = add_scaled(zeros, factor, add_scaled(zeros, factor, left))
            store(inner, i, left)
            _add_outer(data, indices, first, last, left, left, out, 1)
        else:
            left, right = _dot(data, indices, first, last, vectors, 2)
            left = add_scaled(zeros, factor, add_scaled(zeros, factor, add(load(inner, 2 * i), left)))
            right = add_scaled(zeros, factor, add_scaled(zeros, factor, add(load(inner, 2 * i + 1), right)))
            store(inner, 2 * i, left)
            store(inner, 2 * i + 1, right)
            _add_outer(data, indices, first, last, left, right, out, 2)


@Kernel
def drain(part: np.ndarray, total: np.ndarray) -> None:
    """Add `part` to `total`, and set `part` to zero."""
    for i in range(part.size // LANES):
        store(total, i, add(load(total, i), load(part, i)))
        store(part, i, zero(part))


@Kernel
def lay_out(vectors: np.ndarray, first: int, factors: np.ndarray, weights: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """Fill `panel` from vectors[:, first:], each row times its factor. Return weights @ panel."""
    count, sums = min(panel.shape[1], vectors.shape[1] - first), np.zeros(panel.shape[1])
    panel[:, count:] = 0
    for i in range(len(vectors)):
        source, row, factor, weight = vectors[i, first : first + count], panel[i], factors[i], weights[i]
        for lane in range(count):
            row[lane] = source[lane] * factor
            sums[lane] += weight * row[lane]
    return sums


@Kernel
def weighted_sum(weights: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """Return weights @ panel in float64, without a float64 copy of the panel."""
    sums = np.zeros(panel.shape[1])
    for i in range(len(panel)):
        row, weight = panel[i], weights[i]
        for lane in range(len(row)):
            sums[lane] += weight * row[lane]
    return sums


@Kernel
def collect(
    panel: np.ndarray, factors: np.ndarray, weights: np.ndarray, sums: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Add factors × (panel − the outer product of weights and sums) to the columns of `out` from `first` on."""
    count = min(panel.shape[1], out.shape[1] - first)
    for i in range(len(out)):
        if factors[i] != 0:
            target, row, factor, weight = out[i, first : first + count], panel[i], factors[i], weights[i]
            for lane in range(count):
                target[lane] += factor * (row[lane] - weight * sums[lane])
