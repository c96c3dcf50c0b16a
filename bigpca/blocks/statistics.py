"""Per-feature counts, means and sums of squares that merge without loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigpca.errors import InputError


@dataclass(frozen=True, eq=False)
class Moments:
    """Moments of each feature over its present values, in float64.

    The mean is `origin + offset`: a point near the data and the rest, so that a large mean costs no digits.
    `squares` sums squared deviations from the mean, and is 0 exactly when the minimum equals the maximum.
    """

    rows: int
    count: np.ndarray
    origin: np.ndarray
    offset: np.ndarray
    squares: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def step_to(self, other: Moments) -> np.ndarray:
        """The other mean minus this one."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
        count = self.count + other.count
        share, step, seen = other.count / np.maximum(count, 1), self.step_to(other), self.count > 0
        return Moments(
            self.rows + other.rows,
            count,
            np.where(seen, self.origin, other.origin),
            np.where(seen, self.offset + share * step, other.offset),
            self.squares + other.squares + self.count * share * step * step,
        )

    def filled(self, values: np.ndarray) -> Moments:
        """The moments once each feature's gaps hold its entry of `values`."""
        nothing = np.zeros(len(values))
        return self.merge(Moments(0, self.rows - self.count, values, nothing, nothing))

    @staticmethod
    def concatenate(parts: Sequence[Moments]) -> Moments:
        """Moments of the same rows for several runs of features, end to end."""
        fields = ("count", "origin", "offset", "squares")
        return Moments(parts[0].rows, *(np.concatenate([getattr(part, name) for part in parts]) for name in fields))


@dataclass(frozen=True, eq=False)
class Scaling:
    """z = (x − centre − remainder) × weight for each feature, with `fill` for a missing x.

    `remainder` is what float64 could not hold of the mean. `std`, the feature's standard deviation, tells a
    block how exactly it must centre. `weight` is None when all are 1. A NaN in `fill` forbids gaps in that
    feature, and no `fill` at all says that the values are known to be finite.
    """

    centre: np.ndarray
    remainder: np.ndarray
    std: np.ndarray
    weight: np.ndarray | None = None
    fill: np.ndarray | None = None

    def take(self, index: slice | np.ndarray) -> Scaling:
        weight, fill = (None if part is None else part[index] for part in (self.weight, self.fill))
        return Scaling(self.centre[index], self.remainder[index], self.std[index], weight, fill)


@dataclass(frozen=True)
class Preprocessing:
    """The user's choices, from which moments make a `Scaling`. `masked` lets features be missing everywhere."""

    center: bool = True
    scale: str | None = None
    missing: str = "error"
    masked: bool = False

    @property
    def missing_ok(self) -> bool:
        return self.missing != "error" or self.masked

    def fill(self, present: Moments, medians: np.ndarray | None = None) -> np.ndarray:
        """What stands for a missing value in each feature, or NaN where nothing may."""
        if self.missing == "error":
            return np.where(self.masked & (present.count == 0), 0.0, np.nan)
        return np.where(present.count == 0, 0.0, present.mean if medians is None else medians)

    def scaling(self, present: Moments, fill: np.ndarray) -> Scaling:
        """The scaling of features whose present values have these moments."""
        moments = _imputed(present, fill)
        mean, spread = moments.mean, np.sqrt(moments.squares / max(moments.rows - 1, 1))
        if self.center:
            centre, remainder = mean, moments.offset - (mean - moments.origin)
        else:
            centre = remainder = np.zeros(len(mean))
        return Scaling(centre, remainder, spread, self._weight(mean, spread), None if moments is present else fill)

    def squares(self, present: Moments, fill: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Each feature's sum of squares after imputing, centring and scaling by `weight`."""
        moments = _imputed(present, fill)
        squares = moments.squares if self.center else moments.squares + moments.rows * moments.mean**2
        return squares if weight is None else squares * weight**2

    def _weight(self, mean: np.ndarray, spread: np.ndarray) -> np.ndarray | None:
        if self.scale is None:
            return None
        if self.scale == "binomial":
            if np.any(outside := (spread > 0) & ((mean <= 0) | (mean >= 2))):
                raise InputError(
                    f"scale='binomial' needs allele counts from 0 to 2, but a feature's mean is {mean[outside][0]:g}. "
                    "Use scale='std' for other data."
                )
            spread = np.sqrt(np.where(spread > 0, mean * (1 - mean / 2), 0))
        return np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)


def _imputed(present: Moments, fill: np.ndarray) -> Moments:
    complete = np.all(present.count == present.rows)
    return present if complete else present.filled(np.where(np.isnan(fill), present.mean, fill))
