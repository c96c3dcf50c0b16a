"""Dense blocks of small integers that stand for real numbers, as in packed NetCDF variables.

They stay integers in the cache, at a quarter of the size of their float64 values or less. Where the values are
entry × scale + offset, a float32 fit works on the integers themselves, which float32 holds exactly.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigpca.blocks.base import FLOAT32, FLOAT64, Block, Index, Standardised, Workspace
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Moments, Scaling


@dataclass(frozen=True)
class Linear:
    """Values that are entry × `scale` + `offset`, and missing where any (comparison, entry) of `missing` holds."""

    scale: float
    offset: float
    missing: tuple[tuple[np.ufunc, int], ...]

    def in_entries(self, scaling: Scaling) -> Scaling:
        """Return the scaling that gives, from the entries, what `scaling` gives from their values.

        If it has no weights, the result has yet to be multiplied by `scale`.
        """
        scale = self.scale
        weight = None if scaling.weight is None else scaling.weight * scale
        fill = None if scaling.fill is None else (scaling.fill - self.offset) / scale
        centre = (scaling.centre - self.offset) / scale
        return Scaling(centre, scaling.remainder / scale, scaling.std / abs(scale), weight, fill)

    def in_values(self, moments: Moments) -> Moments:
        """Return the moments of the values, given those of their entries."""
        origin = moments.origin * self.scale + self.offset
        return Moments(
            moments.rows, moments.count, origin, moments.offset * self.scale, moments.squares * self.scale**2
        )


@dataclass(frozen=True)
class Quantisation:
    """What entries stand for. `decode(entries, out)` writes their float64 values, which may also be `linear`."""

    decode: Callable[[np.ndarray, np.ndarray], object]
    linear: Linear | None


# For each thread's workspace: the last scaling that was put in terms of entries, by which map, and the result.
_LAST_SCALING: weakref.WeakKeyDictionary[Workspace, tuple[Scaling, Linear, Scaling]] = weakref.WeakKeyDictionary()


class QuantisedBlock(Block):
    """A block held as integer `entries` of one or two bytes, which it never changes.

    `complete` says that it is known to have no missing value, which saves looking for such entries in each pass.
    """

    def __init__(
        self, entries: np.ndarray, quantisation: Quantisation, space: Workspace, complete: bool = False
    ) -> None:
        self.entries, self.quantisation, self.space, self.complete = entries, quantisation, space, complete
        self.shape = entries.shape[0], entries.shape[1]
        self._working: DenseBlock | None = None  # What `moments` has centred, for `standardised` to go on with.

    def take(self, rows: Index, columns: Index) -> Self:
        return type(self)(self.entries[rows][:, columns], self.quantisation, self.space, self.complete)

    def copy(self) -> Self:
        return type(self)(self.entries.copy(order="K"), self.quantisation, self.space, self.complete)

    def compact(self) -> Self:
        linear = self.quantisation.linear
        return type(self)(self.entries, self.quantisation, self.space, bool(linear and not self._tests(linear)))

    @classmethod
    def join(cls, blocks: Sequence[Any], axis: int) -> Any:
        """Return a `DenseBlock` unless all are quantised alike. Each file of a series may have a scale of its own."""
        first = blocks[0]
        if not all(isinstance(block, cls) and block.quantisation == first.quantisation for block in blocks):
            return DenseBlock.join(blocks, axis)
        return cls(np.concatenate([block.entries for block in blocks], axis), first.quantisation, first.space)

    def transposed(self) -> QuantisedBlock:
        return QuantisedBlock(self.entries.T, self.quantisation, self.space)

    def to_array(self) -> np.ndarray:
        return self._decoded(np.empty(self.shape))

    def moments(self, dtype: np.dtype, missing_ok: bool) -> Moments:
        moments, linear = self._dense(dtype).moments(dtype, missing_ok), self._linear(dtype)
        return linear.in_values(moments) if linear else moments

    def standardised(self, scaling: Scaling, dtype: np.dtype) -> Standardised:
        linear = self._linear(dtype)
        if not linear:
            return self._dense(dtype).standardised(scaling, dtype)
        last = _LAST_SCALING.get(self.space)
        if not (last and last[0] is scaling and last[1] == linear):
            last = _LAST_SCALING[self.space] = scaling, linear, linear.in_entries(scaling)
        z = self._dense(dtype).standardised(last[2], dtype)
        z.factor = linear.scale if scaling.weight is None else 1.0
        return z

    def _linear(self, dtype: np.dtype) -> Linear | None:
        """Return the map from entries to values, if work in `dtype` is done on the entries."""
        return self.quantisation.linear if dtype == FLOAT32 else None

    def _dense(self, dtype: np.dtype) -> DenseBlock:
        """Return the block on which work in `dtype` is done: that of the entries or of the values, with NaNs."""
        if self._working is None:
            linear = self._linear(dtype)
            if linear:
                self._working = self._masked(linear)
            else:
                values = self._decoded(self.space.array("decoded", self.shape, FLOAT64))
                self._working = DenseBlock(values, self.space, owned=True)
        return self._working

    def _tests(self, linear: Linear) -> list[tuple[np.ufunc, int]]:
        """Return those of the tests for a missing value that an entry within this block's range could meet."""
        if self.complete or not linear.missing:
            return []
        low, high = self.entries.min(), self.entries.max()
        return [(test, mark) for test, mark in linear.missing if low < mark < high or test([low, high], mark).any()]

    def _masked(self, linear: Linear) -> DenseBlock:
        """Return the entries as a block, with NaN for the missing ones."""
        entries, tests = self.entries, self._tests(linear)
        if not tests:
            return DenseBlock(entries, self.space)
        values = self.space.array("centred", self.shape, FLOAT32)
        np.copyto(values, entries)
        for test, mark in tests:
            np.copyto(values, np.nan, where=test(entries, mark))
        return DenseBlock(values, self.space, owned=True)

    def _decoded(self, out: np.ndarray) -> np.ndarray:
        self.quantisation.decode(self.entries, out)
        return out
