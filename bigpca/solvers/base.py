"""What solvers are given, what they return, and the bound on rounding that they share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bigpca.blocks.base import LONGEST_SUM

EPSILON = float(np.finfo(np.float64).eps)
# Products add a few hundred terms in a row. On data with few distinct values the roundings do not cancel, and
# an entry can be off by this many times the precision.
DRIFT = 16
# The same for a variance. After one large square, each small one can lose half a unit of precision.
_OWN_DRIFT = LONGEST_SUM // 2
_COORDINATES_AT_ONCE = 16_384


class Operator(Protocol):
    """The symmetric matrix A = ZᵀZ or ZZᵀ of the preprocessed data Z. Each method may take a pass over the data.

    Attributes
    ----------
    size
        The number of rows and of columns of A.
    epsilon
        The relative precision of its products.
    gram_drift
        The relative error that the longer sums of `gram` can add to an eigenvalue.
    """

    size: int
    epsilon: float
    gram_drift: float

    def compute_trace(self) -> float:
        """The trace of A. It is free after any of the other methods."""

    def gram(self) -> np.ndarray:
        """A as a dense matrix."""

    def r_factor(self) -> np.ndarray:
        """R such that RᵀR = A, found without squaring the data."""

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """A times the columns of `vectors`."""


@dataclass(frozen=True)
class Target:
    """The eigenpairs to find: the first `count` or, with a `fraction`, the fewest with over that share of the trace."""

    count: int
    fraction: float | None = None

    def among(self, values: np.ndarray, trace: float) -> int:
        """How many of the descending `values` are wanted. It is more than there are if they do not suffice."""
        if self.fraction is None:
            return self.count
        return min(self.count, int(np.searchsorted(np.cumsum(values), self.fraction * trace, side="right")) + 1)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenpairs that a solver found.

    Attributes
    ----------
    values
        The eigenvalues, largest first.
    vectors
        Their eigenvectors, as rows.
    errors
        Bounds on ‖Av − λv‖, rounding included.
    unsquared
        Whether the values come from an SVD, and so are right even far below the precision times the largest.
    every
        All the eigenvalues that the solver saw, wanted or not, if it made a dense decomposition.
    """

    values: np.ndarray
    vectors: np.ndarray
    errors: np.ndarray
    unsquared: bool = False
    every: np.ndarray | None = None


def rounding(values: np.ndarray, vectors: np.ndarray, epsilon: float) -> np.ndarray:
    """A bound, for each eigenpair, on how far A·v moves when the entries of A and of the data are rounded.

    Row j of A has length √(Σᵢ λᵢ² vᵢⱼ²), so a vector is disturbed by large eigenvalues only as far as it shares
    coordinates with their vectors. Eigenvalues that were not computed are at most the last one.
    """
    if not len(values) or values[0] <= 0:
        return np.zeros(len(values))
    shares = np.maximum(values / values[0], 0)
    leak = np.zeros(len(values))
    for start in range(0, vectors.shape[1], _COORDINATES_AT_ONCE):
        squares = np.square(vectors[:, start : start + _COORDINATES_AT_ONCE], dtype=np.float64)
        leak += squares @ (shares**2 @ squares)
    return epsilon * values[0] * (DRIFT * np.sqrt(leak) + _OWN_DRIFT * shares + np.sqrt(shares))
