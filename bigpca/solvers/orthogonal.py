"""Orthonormalising and rotating rows by matrix products, which are far faster than Householder QR on long rows."""

from __future__ import annotations

import numpy as np

from bigpca.solvers.base import EPSILON

_MOST_ROUNDS = 12
_ROTATED_AT_ONCE = 262_144  # Entries.


def extend(
    known: np.ndarray, rows: np.ndarray, random: np.random.Generator, original_length: float = np.inf
) -> np.ndarray:
    """Orthonormal rows, orthogonal to the orthonormal rows `known`, that span what `rows` adds to them.

    There are as many as `rows` has, or as there is room for, with the largest direction first. Directions that `rows`
    lacks are made up at random. If `rows` has already been projected away from `known`, `original_length` is that of
    its longest row before then.

    A round of projecting and normalising magnifies rounding by as much as it shrank the rows, so rounds are repeated
    until one shrinks them little.
    """
    space = rows.shape[1] - len(known)
    if len(rows) >= space:
        rows = random.standard_normal((space, rows.shape[1]))
        original_length = np.inf
    if not len(rows):
        return rows
    for attempt in range(_MOST_ROUNDS):
        if attempt or original_length == np.inf:
            original_length = longest(rows)
            rows = rows - (rows @ known.T) @ known
        squares, axes = np.linalg.eigh(rows @ rows.T)
        lengths = np.sqrt(np.maximum(squares, max(EPSILON * squares[-1], 1e-280)))
        # Stathopoulos and Wu's SVQB; later rounds rotate back, so that the order by size is kept.
        rows = (axes / lengths @ axes.T if attempt else (axes / lengths).T[::-1]) @ rows
        if lengths[0] > max(original_length, lengths[-1]) / 8:
            break
        if lengths[0] > max(original_length / 64, lengths[-1] / 1e5):
            # They are orthogonal to `known`, and nearly enough to each other for a Cholesky step.
            return np.linalg.inv(np.linalg.cholesky(rows @ rows.T)) @ rows
        lost = squared_lengths(rows) < 1e-12
        rows[lost] = random.standard_normal((lost.sum(), rows.shape[1])) / np.sqrt(rows.shape[1])
    return rows


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def longest(rows: np.ndarray) -> float:
    """The length of the longest row."""
    return float(np.sqrt(squared_lengths(rows).max()))


def rotate(rotation: np.ndarray, rows: np.ndarray) -> None:
    """Set the first of `rows` to `rotation @ rows`, without a second copy of `rows`."""
    step = max(256, _ROTATED_AT_ONCE // max(1, len(rows)))
    for start in range(0, rows.shape[1], step):
        rows[: len(rotation), start : start + step] = rotation @ rows[:, start : start + step]
