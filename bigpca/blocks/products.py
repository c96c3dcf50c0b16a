"""Matrix products whose rounding does not grow with the length of their sums.

A BLAS may add all the terms of an entry in one sequence, as OpenBLAS's AVX-512 kernels do for small products. Equal
terms then round the same way, and the error grows in proportion to their number. So BLAS is given short runs.
"""

from __future__ import annotations

import numpy as np

from bigpca.blocks.workspace import Workspace

RUN = 256  # Terms that BLAS adds.
_RUNS = 32  # Runs that are added in the working precision before the sum moves to float64.
LONGEST_SUM = 320  # Additions in the working precision behind an entry of any product: a run, and the sums of runs.
WIDEST_GRAM = 64  # Columns of a Gram matrix that is made in runs.
SYRK_PANEL = 512  # The most terms that syrk adds in a wider one: 320 to 512 with the x86 kernels of OpenBLAS.


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, space: Workspace) -> np.ndarray:
    """Set `out` to a @ b, and return it. All three have one dtype."""
    terms = len(b)
    if terms <= RUN + _RUNS:  # No more additions than in runs.
        return np.matmul(a, b, out=out)
    if terms > RUN * _RUNS:
        total = np.zeros(out.shape)
        for start in range(0, terms, RUN * _RUNS):
            total += product(a[:, start : start + RUN * _RUNS], b[start : start + RUN * _RUNS], out, space)
        np.copyto(out, total, casting="same_kind")
        return out
    count = -(-terms // RUN)
    length = -(-terms // count)  # Even runs: a short last one would cost as many additions as a long one.
    whole = (count - 1) * length
    np.matmul(a[:, whole:], b[whole:], out=out)
    left = a[:, :whole].reshape(len(a), count - 1, length).swapaxes(0, 1)
    right = b[:whole].reshape(count - 1, length, b.shape[1])
    batch = max(1, a.size // max(1, 8 * out.size))  # Runs a call. Their results take an eighth of the memory of `a`.
    for start in range(0, count - 1, batch):
        runs = slice(start, start + batch)
        parts = np.matmul(left[runs], right[runs], out=space.array("runs", (len(left[runs]), *out.shape), out.dtype))
        out += parts[0] if len(parts) == 1 else parts.sum(axis=0)
    return out


def gram_product(z: np.ndarray, space: Workspace) -> np.ndarray:
    """zᵀz, in the dtype of `z`. It is valid until the next call with this `space`.

    A wide one is left whole to BLAS's syrk, which sums it in panels of rows to stay in cache. In runs it would
    take up to twice as long, since NumPy mirrors the triangle of each.
    """
    out = space.array("gram", (z.shape[1], z.shape[1]), z.dtype)
    return product(z.T, z, out, space) if z.shape[1] <= WIDEST_GRAM else np.matmul(z.T, z, out=out)
