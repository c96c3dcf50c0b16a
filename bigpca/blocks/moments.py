"""Per-feature counts, means and sums of squares that merge without loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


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
