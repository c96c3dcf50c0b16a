"""Statistics of features, and the imputation, centring and scaling that follow from them.

A pass measures `Moments`. With the user's `Preprocessing` they give a `Scaling`, which blocks apply.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigpca.errors import InputError


@dataclass(frozen=True, eq=False)
class Moments:
    """Count, mean and sum of squared deviations of each feature, in float64, in a form that merges without loss.

    `rows` counts all samples, and `count` those with a value. The mean is `origin + offset`, a point near the data
    and the rest, so that a large mean costs no digits. `squares` is 0 exactly when the feature is constant.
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
        """Return the mean of `other` minus this mean."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows together (Chan, Golub and LeVeque's update)."""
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
        """Return the moments after each feature's missing values are replaced by its entry of `values`."""
        zeros = np.zeros(len(values))
        return self.merge(Moments(0, self.rows - self.count, values, zeros, zeros))

    @staticmethod
    def concatenate(parts: Sequence[Moments]) -> Moments:
        """Return the moments of consecutive runs of features, measured on the same rows, as one."""
        fields = ("count", "origin", "offset", "squares")
        return Moments(parts[0].rows, *(np.concatenate([getattr(part, name) for part in parts]) for name in fields))


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map z = (x − centre − remainder) × weight of each feature, with `fill` in place of a missing x.

    `remainder` is what float64 could not hold of the mean. `std`, the feature's standard deviation, tells a block
    how exactly it must centre. `weight` is None when all are 1. A NaN in `fill` forbids missing values in that
    feature, and `fill=None` says that all values are known to be finite.
    """

    centre: np.ndarray
    remainder: np.ndarray
    std: np.ndarray
    weight: np.ndarray | None = None
    fill: np.ndarray | None = None

    def take(self, index: slice | np.ndarray) -> Scaling:
        """Return the scaling of the features `index`."""
        weight, fill = (None if part is None else part[index] for part in (self.weight, self.fill))
        return Scaling(self.centre[index], self.remainder[index], self.std[index], weight, fill)


@dataclass(frozen=True)
class Preprocessing:
    """The user's choices of centring, scaling and imputation, as in `bigpca.PCA`.

    `masked` allows features that are missing in every sample, such as land in an ocean field.
    """

    center: bool = True
    scale: str | None = None
    missing: str = "error"
    masked: bool = False

    @property
    def missing_ok(self) -> bool:
        """Whether the input may hold missing values."""
        return self.missing != "error" or self.masked

    def fill(self, observed: Moments, medians: np.ndarray | None = None) -> np.ndarray:
        """Return the value that replaces a missing one in each feature, or NaN where none may be missing."""
        if self.missing == "error":
            return np.where(self.masked & (observed.count == 0), 0.0, np.nan)
        return np.where(observed.count == 0, 0.0, observed.mean if medians is None else medians)

    def scaling(self, observed: Moments, fill: np.ndarray) -> Scaling:
        """Return the scaling of features that have the `observed` moments and are imputed with `fill`."""
        moments = _imputed(observed, fill)
        mean, std = moments.mean, np.sqrt(moments.squares / max(moments.rows - 1, 1))
        if self.center:
            centre, remainder = mean, moments.offset - (mean - moments.origin)
        else:
            centre = remainder = np.zeros(len(mean))
        return Scaling(centre, remainder, std, self._weight(mean, std), None if moments is observed else fill)

    def squares(self, observed: Moments, fill: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return each feature's sum of squares after imputing, centring and scaling by `weight`."""
        moments = _imputed(observed, fill)
        squares = moments.squares if self.center else moments.squares + moments.rows * moments.mean**2
        return squares if weight is None else squares * weight**2

    def _weight(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray | None:
        """Return what each centred feature is multiplied by: 0 if it is constant, and None without scaling."""
        if self.scale is None:
            return None
        if self.scale == "binomial":
            if np.any(outside := (std > 0) & ((mean <= 0) | (mean >= 2))):
                raise InputError(
                    f"scale='binomial' needs allele counts from 0 to 2, but a feature's mean is {mean[outside][0]:g}. "
                    "Use scale='std' for other data."
                )
            std = np.sqrt(np.where(std > 0, mean * (1 - mean / 2), 0))
        return np.divide(1, std, out=np.zeros(len(std)), where=std > 0)


def _imputed(observed: Moments, fill: np.ndarray) -> Moments:
    """Return the moments after imputation, or `observed` itself if nothing is missing."""
    complete = np.all(observed.count == observed.rows)
    return observed if complete else observed.filled(np.where(np.isnan(fill), observed.mean, fill))
