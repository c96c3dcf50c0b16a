"""What solvers are given, what they return, and what rounding may have done to it."""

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


class Operator(Protocol):
    """A = ZᵀZ or ZZᵀ, whose products are good to the precision `epsilon`.

    `gram_drift` is the relative error that the longer sums of `gram` can add to an eigenvalue.
    """

    size: int
    epsilon: float
    gram_drift: float

    @property
    def trace(self) -> float: ...

    def gram(self) -> np.ndarray: ...

    def r_factor(self) -> np.ndarray: ...

    def apply(self, vectors: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Target:
    """`count` leading eigenpairs or, with a `fraction`, the fewest whose sum exceeds that share of the trace."""

    count: int
    fraction: float | None = None

    def among(self, values: np.ndarray, trace: float) -> int:
        """How many of the descending `values` are wanted. More than there are, if they do not suffice."""
        if self.fraction is None:
            return self.count
        return min(self.count, int(np.searchsorted(np.cumsum(values), self.fraction * trace, side="right")) + 1)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Descending eigenvalues, their vectors as rows, and bounds on ‖Av − λv‖.

    `unsquared` values come from an SVD, and are right even far below the precision times the largest.
    """

    values: np.ndarray
    vectors: np.ndarray
    errors: np.ndarray
    unsquared: bool = False
    every: np.ndarray | None = None  # All the eigenvalues that the solver saw.


def rounding(values: np.ndarray, vectors: np.ndarray, epsilon: float) -> np.ndarray:
    """How far A·v moves when each entry of A, and of the data, is rounded.

    Row j of A has length √(Σᵢ λᵢ² vᵢⱼ²), so a vector is disturbed by large eigenvalues only as far as it shares
    coordinates with their vectors. Eigenvalues that were not computed are at most the last one.
    """
    if not len(values) or values[0] <= 0:
        return np.zeros(len(values))
    shares = np.maximum(values / values[0], 0)
    leak = np.zeros(len(values))
    for start in range(0, vectors.shape[1], 16_384):
        squares = np.square(vectors[:, start : start + 16_384], dtype=np.float64)
        leak += squares @ (shares**2 @ squares)
    return epsilon * values[0] * (DRIFT * np.sqrt(leak) + _OWN_DRIFT * shares + np.sqrt(shares))
