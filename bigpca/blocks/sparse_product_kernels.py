"""Products of compressed lines with thin matrices that are laid out in panels, (panel, row, `LANES`)."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigpca.blocks.jit import Kernel, inlined
from bigpca.blocks.simd import LANES, add, add_scaled, load, store, zero

_RUN = 1024  # Entries of a line summed, in four parts, before the sum moves up a level.


@inlined
def _dot(data: np.ndarray, indices: np.ndarray, first: int, last: int, panel: np.ndarray, total: Any) -> Any:
    for start in range(first, last, _RUN):
        stop = min(start + _RUN, last)
        whole = stop - (stop - start) % 4
        a = b = c = d = zero(panel)
        for p in range(start, whole, 4):
            a = add_scaled(a, data[np.uint64(p)], load(panel, indices[np.uint64(p)]))
            b = add_scaled(b, data[np.uint64(p + 1)], load(panel, indices[np.uint64(p + 1)]))
            c = add_scaled(c, data[np.uint64(p + 2)], load(panel, indices[np.uint64(p + 2)]))
            d = add_scaled(d, data[np.uint64(p + 3)], load(panel, indices[np.uint64(p + 3)]))
        for p in range(whole, stop):
            a = add_scaled(a, data[p], load(panel, indices[p]))
        total = add(total, add(add(a, b), add(c, d)))
    return total


@Kernel
def gather(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, thin: np.ndarray, out: np.ndarray) -> None:
    """out = S @ thin, for one panel."""
    for i in range(len(starts) - 1):
        store(out, i, _dot(data, indices, np.int64(starts[i]), np.int64(starts[i + 1]), thin, zero(thin)))


@Kernel
def scatter(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, thin: np.ndarray, out: np.ndarray) -> None:
    """out += Sᵀ @ thin, for one panel."""
    for i in range(len(starts) - 1):
        row = load(thin, i)
        for p in range(starts[i], starts[i + 1]):
            j = indices[p]
            store(out, j, add_scaled(load(out, j), data[p], row))


@Kernel
def lay_out(thin: np.ndarray, first: int, factors: np.ndarray, weights: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """Fill `panel` from the columns of `thin` from `first` on, each row times its factor. Returns weights @ panel."""
    count, sums = min(LANES, thin.shape[1] - first), np.zeros(LANES)
    for i in range(len(thin)):
        source, row = thin[i, first : first + count], panel[i]
        if count < LANES:
            store(panel, i, zero(panel))
        for lane in range(count):
            row[lane] = source[lane] * factors[i]
            sums[lane] += weights[i] * row[lane]
    return sums


@Kernel
def collect(
    panel: np.ndarray, factors: np.ndarray, weights: np.ndarray, sums: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Add factors × (panel − the outer product of weights and sums) to the columns of `out` from `first` on."""
    count = min(LANES, out.shape[1] - first)
    for i in range(len(out)):
        if factors[i] != 0:
            target, row = out[i, first : first + count], panel[i]
            for lane in range(count):
                target[lane] += factors[i] * (row[lane] - weights[i] * sums[lane])
