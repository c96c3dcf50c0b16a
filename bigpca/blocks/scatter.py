"""The scatter matrix Σ(x − mean)(x − mean)ᵀ of the rows seen so far, in forms that merge without loss."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.statistics import Moments, Scaling

_PENDING = 64  # Rank-one corrections saved up for one matrix product.


def stacked_r_factor(*parts: np.ndarray) -> np.ndarray:
    """Return the R factor of `parts` stacked. SciPy is imported only now, as that takes longer than a small fit."""
    from bigpca.blocks.kernels import householder

    return householder.stacked_r_factor(*parts)


def _between(a: Moments, b: Moments) -> np.ndarray:
    """Return the vector whose outer square is the scatter between two groups of rows."""
    return a.step_to(b) * np.sqrt(a.rows * b.rows / (a.rows + b.rows))


@dataclass(frozen=True, eq=False)
class Scatter:
    """The scatter matrix of some rows, with their moments."""

    moments: Moments
    matrix: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[Block], dtype: np.dtype) -> Scatter:
        """Return the scatter of `blocks`. Each is centred near its own mean, multiplied in `dtype` and summed in
        float64.
        """
        total: Scatter | None = None
        gains: list[np.ndarray] = []
        losses: list[np.ndarray] = []
        for block in blocks:
            matrix = np.zeros((block.shape[1], block.shape[1])) if total is None else total.matrix
            moments = block.scatter(dtype, matrix)
            if total is not None:
                gains.append(_between(total.moments, moments))
            total = cls(moments if total is None else total.moments.merge(moments), matrix)
            losses.append(moments.offset * np.sqrt(moments.rows))
            if len(losses) == _PENDING:
                total._correct(gains, losses)
        assert total is not None
        total._correct(gains, losses)
        return total

    def _correct(self, gains: list[np.ndarray], losses: list[np.ndarray]) -> None:
        """Add the outer squares of `gains`, subtract those of `losses`, and empty both lists."""
        if gains or losses:
            right = np.array(gains + losses)
            left = right.T * np.repeat([1.0, -1.0], [len(gains), len(losses)])
            for start in range(0, len(left), 256):  # In bands, so that no second matrix is held.
                self.matrix[start : start + 256] += left[start : start + 256] @ right
            gains.clear()
            losses.clear()

    def merge(self, other: Scatter) -> Scatter:
        """Return the scatter of both sets of rows together."""
        merged = Scatter(self.moments.merge(other.moments), self.matrix + other.matrix)
        merged._correct([_between(self.moments, other.moments)], [])
        return merged

    def gram(self, scaling: Scaling) -> np.ndarray:
        """Return ZᵀZ for the rows standardised by `scaling`."""
        moved = Scatter(self.moments, self.matrix.copy())
        moved._correct([_from_centre(self.moments, scaling)], [])
        gram = moved.matrix
        if scaling.weight is not None:
            gram *= scaling.weight
            gram *= scaling.weight[:, None]
        return gram


@dataclass(frozen=True, eq=False)
class ScatterFactor:
    """An R factor, whose RᵀR is the scatter matrix. Nothing is squared, so small directions keep their digits."""

    moments: Moments
    factor: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[Block], dtype: np.dtype = FLOAT64) -> ScatterFactor:
        """Return the factor of `blocks`, each centred on its own mean and merged by QR."""
        total: ScatterFactor | None = None
        for block in blocks:
            moments = block.moments(dtype, False)
            exact = Scaling(moments.origin, moments.offset, np.zeros(block.shape[1]))
            rows = cls(moments, block.standardised(exact, dtype).dense())
            total = cls(moments, stacked_r_factor(rows.factor)) if total is None else total.merge(rows)
        assert total is not None
        return total

    def merge(self, other: ScatterFactor) -> ScatterFactor:
        """Return the factor of both sets of rows together."""
        factor = stacked_r_factor(self.factor, _between(self.moments, other.moments)[None], other.factor)
        return ScatterFactor(self.moments.merge(other.moments), factor)

    def r_factor(self, scaling: Scaling) -> np.ndarray:
        """Return R with RᵀR = ZᵀZ, for the rows standardised by `scaling`."""
        factor = np.vstack([self.factor, _from_centre(self.moments, scaling)])
        return factor if scaling.weight is None else factor * scaling.weight


def _from_centre(moments: Moments, scaling: Scaling) -> np.ndarray:
    """Return the vector whose outer square turns scatter about the mean into scatter about the scaling's centre."""
    return ((moments.origin - scaling.centre) + moments.offset - scaling.remainder) * np.sqrt(moments.rows)
