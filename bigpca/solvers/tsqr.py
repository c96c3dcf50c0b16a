"""The TSQR solver: one pass of QR factorisations in a tree, then the SVD of the last R factor.

The method is that of Demmel, Grigori, Hoemmen and Langou. The data are never squared, so a singular value σ is right
to about ε·σ₁/σ where the covariance gives ε·σ₁²/σ². It costs several times the covariance, and is for spectra too
steep for that.
"""

from __future__ import annotations

import numpy as np

from bigpca.solvers.base import DRIFT, EPSILON, Operator, Spectrum, Target


def solve(operator: Operator, wanted: Target) -> Spectrum:
    """The wanted eigenpairs, from the operator's R factor."""
    return from_r_factor(operator.r_factor(), wanted, operator.compute_trace())


def from_r_factor(factor: np.ndarray, wanted: Target, trace: float) -> Spectrum:
    """The wanted eigenpairs of RᵀR, given its `trace`. Their errors are those of the singular triplets, times σ."""
    _, singular, vectors = np.linalg.svd(factor, full_matrices=False)
    every = singular**2
    count = wanted.among(every, trace)
    singular, vectors = singular[:count], vectors[:count].copy()
    growth = 4 * DRIFT + np.sqrt(factor.shape[1])
    return Spectrum(singular**2, vectors, growth * EPSILON * singular[0] * singular, unsquared=True, every=every)
