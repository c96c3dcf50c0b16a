"""Dense blocks, multiplied by NumPy's BLAS.

A block is centred in place near its own mean before anything is squared, so that a large mean costs no digits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from bigpca.blocks.base import FEATURES, FLOAT32, FLOAT64, Block, Index, Standardised, Workspace, gram_product, product
from bigpca.blocks.statistics import Moments, Scaling
from bigpca.errors import BadValue, OutOfRange

_RUN = 128  # Rows summed in the working precision before the sum moves to float64.
_PRODUCTS = 16  # The same, for products of blocks.
_LONG_ROW = 8192  # Entries. NumPy starts its loop again for each row, so shorter ones are taken several at once.
_MANY_VECTORS = 32
_GUESS_ROWS = 64  # Rows whose mean is the first guess at the block's.
_CENTRING_SLACK = 32 * np.finfo(FLOAT32).eps  # In standard deviations. It enters a covariance squared.


class DenseBlock(Block):
    """A block held as a NumPy array of any real dtype and memory order. It is written to only if it is `owned`."""

    def __init__(self, values: np.ndarray, space: Workspace, owned: bool = False) -> None:
        self.values, self.space, self.owned = values, space, owned
        self.shape = values.shape[0], values.shape[1]
        self._origin: np.ndarray | None = None  # What has been subtracted from `values`.

    def take(self, rows: Index, columns: Index) -> Self:
        copied = not (isinstance(rows, slice) and isinstance(columns, slice))
        return type(self)(self.values[rows][:, columns], self.space, self.owned or copied)

    def copy(self) -> Self:
        return type(self)(self.values.copy(order="K"), self.space)

    @classmethod
    def join(cls, blocks: Sequence[Self], axis: int) -> Self:
        return cls(np.concatenate([block.to_array() for block in blocks], axis), blocks[0].space, owned=True)

    def transposed(self) -> DenseBlock:
        return DenseBlock(self.values.T, self.space, self.owned)

    def to_array(self) -> np.ndarray:
        return self.values

    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        rows, origin = self.shape[0], self._roughly_centre(dtype)
        count = np.full(self.shape[1], float(rows))
        sums, squares = _sums(self.values), _squares(self.values)
        missing = None
        if not np.isfinite(squares).all():
            missing = self._missing(np.bool_(missing_ok))
            count -= missing.sum(axis=0)
            np.copyto(self.values, 0, where=missing)
            sums, squares = _sums(self.values), _squares(self.values)
        divisor = np.maximum(count, 1)
        # Where the guess missed by more than the std, squares would cancel. Constant features end at exactly 0.
        for _ in range(3):
            off_centre = _off_centre(sums, squares, divisor)
            if not off_centre.any():
                break
            origin = self._subtract(np.where(off_centre, origin + sums / divisor, origin) - origin, dtype)
            if missing is not None:
                np.copyto(self.values, 0, where=missing)
            sums, squares = _sums(self.values), _squares(self.values)
        if not self._in_range(squares):
            raise OutOfRange
        if missing is not None:
            np.copyto(self.values, np.nan, where=missing)
        return Moments(rows, count, origin, sums / divisor, squares - sums * sums / divisor)

    def scatter(self, dtype: np.dtype, out: np.ndarray) -> Moments:
        """Take the sums of squares from the diagonal of the Gram matrix, unless it shows the block badly centred."""
        rows, origin = self.shape[0], self._roughly_centre(dtype)
        gram = gram_product(self.values, self.space)
        sums, squares = _sums(self.values), np.diagonal(gram).astype(FLOAT64)
        if not self._in_range(squares) or _off_centre(sums, squares, rows).any():
            return super().scatter(dtype, out)
        out += gram
        return Moments(rows, np.full(len(out), float(rows)), origin, sums / rows, squares - sums * sums / rows)

    def standardised(self, scaling: Scaling, dtype: np.dtype) -> DenseStandardised:
        origin = self._subtract(scaling.centre, dtype) if self._origin is None else self._origin
        if scaling.fill is not None and not np.isfinite(np.ones(self.shape[0], dtype) @ self.values).all():
            missing = self._missing(~np.isnan(scaling.fill))
            np.copyto(self.values, (scaling.fill - origin).astype(dtype), where=missing)
        rest = (scaling.centre - origin) + scaling.remainder
        if np.any(np.abs(rest) > (_CENTRING_SLACK * scaling.std if dtype == FLOAT32 else 0)):
            self._subtract(rest, dtype)
        if scaling.weight is not None:
            self.values *= scaling.weight.astype(dtype)
        return DenseStandardised(self.values, self.space)

    def _roughly_centre(self, dtype: np.dtype) -> np.ndarray:
        """Subtract the mean of a few rows, unless the block is centred already. Return what has been subtracted."""
        if self._origin is not None:
            return self._origin
        few = self.values[:: max(1, self.shape[0] // _GUESS_ROWS)]
        guess = few.mean(axis=0, dtype=FLOAT64)
        guess = np.where(np.abs(guess - few[0]) < 1e-14 * np.abs(guess), few[0], guess)  # Exact for a constant.
        return self._subtract(guess if np.isfinite(guess).all() else _finite_mean(few), dtype)

    def _in_range(self, squares: np.ndarray) -> bool:
        """Return whether these sums of squares neither overflowed nor underflowed."""
        limits = np.finfo(self.values.dtype)
        underflowed = squares < self.shape[0] * limits.tiny / limits.eps
        return bool(np.isfinite(squares).all()) and not (underflowed.any() and self.values[:, underflowed].any())

    def _subtract(self, step: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Subtract `step` from each row, leaving the values as `dtype`. Return all that has been subtracted so far."""
        values = out = self.values
        step = step.astype(np.promote_types(values.dtype, dtype))
        if not (self.owned and values.dtype == dtype):
            by_column = abs(values.strides[0]) < abs(values.strides[1])
            out = self.space.array("centred", self.shape, dtype, "F" if by_column else "C")
        _difference(values, step, out)
        self.values, self.owned = out, True
        self._origin = step.astype(FLOAT64) + (0 if self._origin is None else self._origin)
        return self._origin

    def _missing(self, allowed: np.ndarray | np.bool_) -> np.ndarray:
        """Return a mask of the NaNs. Raise for infinity, and for NaN in a feature where that is not `allowed`."""
        missing, bad = np.isnan(self.values), np.isinf(self.values)
        if not allowed.all():
            bad |= missing & ~allowed
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), self.shape)
            raise BadValue(int(row), int(column), float(self.values[row, column]))
        return missing


class DenseStandardised(Standardised):
    """Z held as a dense array times a `factor`, which is applied to the smaller side of a product."""

    def __init__(self, values: np.ndarray, space: Workspace, factor: float = 1.0) -> None:
        self.values, self.space, self.factor = values, space, factor
        self.shape = values.shape[0], values.shape[1]

    def matmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        out += _scaled(self._product(self.values, vectors, "product"), self.factor)

    def rmatmul(self, vectors: np.ndarray, out: np.ndarray) -> None:
        out += _scaled(self._product(self.values.T, vectors, "product"), self.factor)

    def projected(self, vectors: np.ndarray) -> np.ndarray:
        out = np.empty((self.shape[0], vectors.shape[1]), self.values.dtype)
        return _scaled(product(self.values, vectors.astype(out.dtype, copy=False), out, self.space), self.factor)

    @classmethod
    def sum_gram_times(cls, blocks: Iterable[Self], side: int, vectors: np.ndarray) -> np.ndarray:
        """Round `vectors` once, and add several products before moving their sum to float64.

        A block that fits the processor's cache is no larger than `vectors`, so doing either for each block would be
        slow. Many vectors are summed as rows, since BLAS then reads a block of long rows in its own order.
        """
        as_rows = vectors.shape[1] >= _MANY_VECTORS and len(vectors) >= _LONG_ROW
        shape = vectors.shape[::-1] if as_rows else vectors.shape
        total, rounded, recent = np.zeros(shape), vectors, vectors
        for number, block in enumerate(blocks):
            z = block.values if side == FEATURES else block.values.T
            if number == 0:
                rounded, recent = vectors.astype(z.dtype, copy=False), np.zeros(shape, z.dtype)
            inner = _scaled(block._product(z, rounded, "inner"), block.factor**2)
            recent += block._product(inner.T, z, "product") if as_rows else block._product(z.T, inner, "product")
            if number % _PRODUCTS == _PRODUCTS - 1:
                total += recent
                recent[:] = 0
        total += recent
        return total.T if as_rows else total

    def dense(self) -> np.ndarray:
        self.values, self.factor = _scaled(self.values, self.factor), 1.0
        return self.values

    def _product(self, z: np.ndarray, vectors: np.ndarray, name: str) -> np.ndarray:
        """Return z @ vectors in the dtype of `z`, in the workspace's buffer `name`."""
        if vectors.dtype != z.dtype:
            rounded = self.space.array("vectors", vectors.shape, z.dtype)
            np.copyto(rounded, vectors, casting="same_kind")
            vectors = rounded
        return product(z, vectors, self.space.array(name, (len(z), vectors.shape[1]), z.dtype), self.space)


def _scaled(values: np.ndarray, factor: float) -> np.ndarray:
    """Multiply `values` by `factor` in place, and return them."""
    return values if factor == 1 else np.multiply(values, factor, out=values)


def _difference(values: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `values` with `step` subtracted from each row."""
    if values.dtype.kind in "iu" and values.itemsize == 8 and np.abs(step).max() > 2**52:  # float64 would round them.
        low = values & 2047
        out[:] = ((values - low) - step) + low
        return
    if values.dtype != step.dtype == out.dtype:  # Converting first is several times faster than a mixed subtraction.
        np.copyto(out, values)
        values = out
    contiguous = values.flags.c_contiguous and out.flags.c_contiguous
    joined = min(_LONG_ROW // len(step), len(values) // 16) if contiguous else 1  # Rows taken as one.
    whole = len(values) // joined * joined if joined > 1 else 0
    if whole:
        long_values, long_out = (array[:whole].reshape(-1, joined * len(step)) for array in (values, out))
        np.subtract(long_values, np.tile(step, joined), out=long_out, casting="same_kind")
    np.subtract(values[whole:], step, out=out[whole:], casting="same_kind")


def _runs(values: np.ndarray) -> list[np.ndarray]:
    """Return the rows as stacks of short runs, because long float32 sums of few distinct values drift."""
    whole = len(values) - len(values) % _RUN
    return [runs for runs in (values[:whole].reshape(-1, _RUN, values.shape[1]), values[None, whole:]) if runs.size]


def _sums(values: np.ndarray) -> np.ndarray:
    """Return the sum of each column, in float64."""
    parts = [np.matmul(np.ones(runs.shape[1], values.dtype), runs) for runs in _runs(values)]
    return np.concatenate(parts).sum(axis=0, dtype=FLOAT64)


def _squares(values: np.ndarray) -> np.ndarray:
    """Return the sum of squares of each column, in float64."""
    return np.concatenate([np.einsum("rij,rij->rj", runs, runs) for runs in _runs(values)]).sum(axis=0, dtype=FLOAT64)


def _off_centre(sums: np.ndarray, squares: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """Return a mask of the columns whose mean is larger than their standard deviation."""
    return 2 * sums * sums > count * squares


def _finite_mean(values: np.ndarray) -> np.ndarray:
    """Return each column's mean over its finite values, or 0 if it has none."""
    finite = np.isfinite(values)
    return np.where(finite, values / np.maximum(finite.sum(axis=0), 1), 0).sum(axis=0, dtype=FLOAT64)
