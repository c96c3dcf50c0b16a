"""Products of compressed lines with thin matrices, a panel of columns at a time.

A panel has a row of one or two vectors of `LANES` for each line or index. Its rows are visited in no order that the
processor foresees, so those to be changed are asked for ahead of time.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.blocks.jit import Kernel, inlined
from bigpca.blocks.simd import LANES, add, add_scaled, load, prefetch, store, zero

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
    """A line times the panel, as two vectors."""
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
def _spread(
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
def gather(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, thin: np.ndarray, out: np.ndarray) -> None:
    """out = S @ thin, for panels of one vector."""
    for i in range(len(starts) - 1):
        store(out, i, _dot(data, indices, np.int64(starts[i]), np.int64(starts[i + 1]), thin, 1)[0])


@Kernel
def scatter(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, thin: np.ndarray, out: np.ndarray) -> None:
    """out += Sᵀ @ thin, for panels of one vector."""
    for i in range(len(starts) - 1):
        row = load(thin, i)
        _spread(data, indices, np.int64(starts[i]), np.int64(starts[i + 1]), row, row, out, 1)


@Kernel
def there_and_back(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    thin: np.ndarray,
    factors: np.ndarray,
    between: np.ndarray,
    out: np.ndarray,
) -> None:
    """between = factors² × (between + S @ thin) and out += Sᵀ @ between, each line while it is in cache."""
    nothing = zero(thin)
    for i in range(len(starts) - 1):
        first, last, factor = np.int64(starts[i]), np.int64(starts[i + 1]), factors[i]
        if thin.shape[1] == LANES:
            left = add(load(between, i), _dot(data, indices, first, last, thin, 1)[0])
            left = add_scaled(nothing, factor, add_scaled(nothing, factor, left))
            store(between, i, left)
            _spread(data, indices, first, last, left, left, out, 1)
        else:
            left, right = _dot(data, indices, first, last, thin, 2)
            left = add_scaled(nothing, factor, add_scaled(nothing, factor, add(load(between, 2 * i), left)))
            right = add_scaled(nothing, factor, add_scaled(nothing, factor, add(load(between, 2 * i + 1), right)))
            store(between, 2 * i, left)
            store(between, 2 * i + 1, right)
            _spread(data, indices, first, last, left, right, out, 2)


@Kernel
def drain(part: np.ndarray, total: np.ndarray) -> None:
    """total += part, and part = 0."""
    for i in range(part.size // LANES):
        store(total, i, add(load(total, i), load(part, i)))
        store(part, i, zero(part))


@Kernel
def lay_out(thin: np.ndarray, first: int, factors: np.ndarray, weights: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """Fill `panel` from the columns of `thin` from `first` on, each row times its factor. Returns weights @ panel."""
    count, sums = min(panel.shape[1], thin.shape[1] - first), np.zeros(panel.shape[1])
    panel[:, count:] = 0
    for i in range(len(thin)):
        source, row, factor, weight = thin[i, first : first + count], panel[i], factors[i], weights[i]
        for lane in range(count):
            row[lane] = source[lane] * factor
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
