"""The covariance solver: one pass to form the operator, then a symmetric eigendecomposition.

It is the fastest while one side of the matrix is at most a few thousand. Forming A squares the data, so
eigenvalues near the precision times the largest are lost; the errors say when that has happened.
"""

from __future__ import annotations

import numpy as np

from bigpca.solvers.base import Operator, Spectrum, Target, rounding

_LARGEST_FULL = 1200  # Up to this size, a full decomposition is quicker than importing SciPy for a partial one.


def is_partial(size: int, wanted: Target) -> bool:
    """Whether only the wanted eigenvectors of a matrix of this `size` are to be found."""
    return size > _LARGEST_FULL and wanted.fraction is None and wanted.count < size // 4


def solve(operator: Operator, wanted: Target) -> Spectrum:
    """The wanted eigenpairs, with their measured residuals plus a bound on the rounding of the matrix."""
    gram = operator.gram()
    if is_partial(len(gram), wanted):
        from scipy.linalg import eigh

        values, columns = eigh(gram.T, subset_by_index=(len(gram) - wanted.count, len(gram) - 1), check_finite=False)
    else:
        values, columns = np.linalg.eigh(gram)
    every = values[::-1]
    count = wanted.among(every, operator.compute_trace())
    values = every[:count]
    vectors = columns.T[::-1][:count].copy()
    del columns
    largest = values[0] if values[0] > 0 else 1.0  # Dividing by it keeps the squares in the norm in range.
    residuals = largest * np.linalg.norm((vectors @ gram - values[:, None] * vectors) / largest, axis=1)
    rounding_error = operator.epsilon * values[0] + operator.gram_drift * np.abs(values)
    rounding_error += rounding(values, vectors, operator.epsilon)
    return Spectrum(values, vectors, residuals + rounding_error, every=every)
