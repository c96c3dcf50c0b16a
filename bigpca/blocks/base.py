"""What every kind of block can do.

A block is always seen as samples × features, however it is stored. Thin matrices, and the sums that products are
added to, are C-ordered float64; the products themselves are made in the block's working precision.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from bigpca.blocks.moments import Moments
from bigpca.blocks.products import gram_product
from bigpca.blocks.scaling import Scaling
from bigpca.blocks.workspace import Workspace

SAMPLES, FEATURES = 0, 1
EVERY = slice(None)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

Index = slice | np.ndarray


class Block(ABC):
    """Values as they were read. `moments` and `standardised` may work in place, so they come last, in that order."""

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def take(self, rows: Index, columns: Index) -> Self:
        """Part of the block. Slices may share its memory; index arrays copy."""

    @abstractmethod
    def copy(self) -> Self:
        """The same values in memory of their own, which no operation changes and no later read reuses."""

    @classmethod
    @abstractmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        """`blocks` end to end along `axis`."""

    @abstractmethod
    def transposed(self) -> Block:
        """The block with samples and features exchanged."""

    @abstractmethod
    def to_array(self) -> Any:
        """The values as a NumPy or SciPy array, NaN where missing. It may share the block's memory."""

    @abstractmethod
    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        """Each feature's moments over its present values. Raises `BadValue` for infinity or a forbidden gap."""

    @abstractmethod
    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        """The block imputed, centred and scaled, ready to be multiplied in `dtype`."""

    def scatter(self, dtype: np.dtype, out: np.ndarray) -> Moments:
        """The moments of a block without gaps. Its Gram matrix about their `origin` is added to `out`."""
        moments, nothing = self.moments(dtype, False), np.zeros(self.shape[1])
        self.standardised(Scaling(moments.origin, nothing, nothing), dtype).gram(FEATURES, out)
        return moments

    def columns(self, index: np.ndarray) -> np.ndarray:
        """A dense copy of a few features."""
        return self.take(EVERY, index).to_array()


class Standardised(ABC):
    """Z, a block imputed, centred and scaled, whether or not that is ever written out."""

    shape: tuple[int, int]
    space: Workspace

    @abstractmethod
    def times(self, thin: np.ndarray, out: np.ndarray) -> None:
        """out += Z @ thin."""

    @abstractmethod
    def transpose_times(self, thin: np.ndarray, out: np.ndarray) -> None:
        """out += Zᵀ @ thin."""

    @abstractmethod
    def dense(self) -> np.ndarray:
        """Z written out, in the working precision. Not to be changed."""

    def projected(self, thin: np.ndarray) -> np.ndarray:
        """Z @ thin as a new array, in the working precision or better."""
        self.times(thin, out := np.zeros((self.shape[0], thin.shape[1])))
        return out

    def onto(self, side: int, thin: np.ndarray, out: np.ndarray) -> None:
        """The one of the two products whose rows are the samples, or the features."""
        (self.times if side == SAMPLES else self.transpose_times)(thin, out)

    def gram_times(self, side: int, thin: np.ndarray, out: np.ndarray) -> None:
        """out += ZᵀZ @ thin on the side of the features, or ZZᵀ @ thin on that of the samples."""
        between = self.space.array("between", (self.shape[1 - side], thin.shape[1]), FLOAT64)
        between[:] = 0
        self.onto(1 - side, thin, between)
        self.onto(side, between, out)

    @classmethod
    def sum_gram_times(cls, blocks: Iterable[Self], side: int, thin: np.ndarray) -> np.ndarray:
        """`gram_times` summed over many blocks."""
        total = np.zeros(thin.shape)
        for z in blocks:
            z.gram_times(side, thin, total)
        return total

    def gram(self, side: int, out: np.ndarray) -> None:
        """out += ZᵀZ on the side of the features, or ZZᵀ on that of the samples."""
        z = self.dense() if side == FEATURES else self.dense().T
        out += gram_product(z, self.space)

    def row_squares(self) -> np.ndarray:
        """Each sample's squared length."""
        z = self.dense()
        return np.einsum("ij,ij->i", z, z, dtype=FLOAT64)
