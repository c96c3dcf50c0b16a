"""One pass to form the operator, then a symmetric eigendecomposition.

The fastest solver while one side of the matrix is at most a few thousand. Forming A squares the data, so
eigenvalues near the precision times the largest are lost; the errors say when that has happened.
"""

from __future__ import annotations

import numpy as np

from bigpca.solvers.base import Operator, Spectrum, Target, rounding


def is_partial(size: int, wanted: Target) -> bool:
    """Whether finding only the wanted eigenvectors saves more time than importing SciPy costs."""
    return size > 1200 and wanted.fraction is None and wanted.count < size // 4


def solve(operator: Operator, wanted: Target) -> Spectrum:
    gram = operator.gram()
    if is_partial(len(gram), wanted):
        from scipy.linalg import eigh

        values, columns = eigh(gram.T, subset_by_index=(len(gram) - wanted.count, len(gram) - 1), check_finite=False)
    else:
        values, columns = np.linalg.eigh(gram)
    every = values[::-1]
    count = wanted.among(every, operator.trace)
    values, vectors = every[:count], columns.T[::-1][:count].copy()
    del columns
    largest = values[0] if values[0] > 0 else 1.0
    errors = largest * np.linalg.norm((vectors @ gram - values[:, None] * vectors) / largest, axis=1)
    allowance = operator.epsilon * values[0] + operator.gram_drift * np.abs(values)
    allowance += rounding(values, vectors, operator.epsilon)
    return Spectrum(values, vectors, errors + allowance, every=every)
