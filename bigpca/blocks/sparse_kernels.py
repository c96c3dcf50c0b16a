"""Loops over compressed lines: the rows of a CSR matrix, or the columns of a CSC one.

Line i holds the entries `starts[i]` up to `starts[i + 1]`. `starts` and `indices` are unsigned, which spares Numba's
test for negative positions. Nothing here checks bounds: `inspect` does that once for each block.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.jit import Kernel


@Kernel
def inspect(indices: np.ndarray, starts: np.ndarray) -> tuple[int, bool]:
    """The largest index, and whether the indices of each line rise strictly."""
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


@Kernel
def line_totals(data: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """The sum of each line, in four parts so that the additions overlap."""
    for i in range(len(out)):
        line = data[starts[i] : starts[i + 1]]
        a = b = c = d = 0.0
        for p in range(len(line) // 4):
            a, b, c, d = a + line[4 * p], b + line[4 * p + 1], c + line[4 * p + 2], d + line[4 * p + 3]
        for p in range(len(line) - len(line) % 4, len(line)):
            a += line[p]
        out[i] = (a + b) + (c + d)
