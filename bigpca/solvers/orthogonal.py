"""Orthonormal rows from matrix products, which are far faster than Householder QR on long thin matrices."""

from __future__ import annotations

import numpy as np

from bigpca.solvers.base import EPSILON

_ROUNDS = 12


def extend(known: np.ndarray, rows: np.ndarray, random: np.random.Generator, clean_to: float = np.inf) -> np.ndarray:
    """As many orthonormal rows as `rows` has, orthogonal to those of `known`, that span what `rows` adds to them.

    They come largest direction first, and directions that `rows` lacks are made up at random. If `rows` has
    already been projected away from `known`, `clean_to` is its length before that.
    """
    space = rows.shape[1] - len(known)
    if len(rows) >= space:
        rows, clean_to = random.standard_normal((space, rows.shape[1])), np.inf
    for attempt in range(_ROUNDS if len(rows) else 0):
        if attempt or clean_to == np.inf:
            clean_to = float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max()))
            rows = rows - (rows @ known.T) @ known
        squares, axes = np.linalg.eigh(rows @ rows.T)
        lengths = np.sqrt(np.maximum(squares, max(EPSILON * squares[-1], 1e-280)))
        # Stathopoulos and Wu's SVQB; later rounds rotate back, so that the order by size is kept.
        rows = (axes / lengths @ axes.T if attempt else (axes / lengths).T[::-1]) @ rows
        if lengths[0] > max(clean_to, lengths[-1]) / 8:
            break
        if lengths[0] > max(clean_to / 64, lengths[-1] / 1e5):  # Orthogonal to `known`; not quite to each other.
            return np.linalg.inv(np.linalg.cholesky(rows @ rows.T)) @ rows
        lost = np.einsum("ij,ij->i", rows, rows) < 1e-12
        rows[lost] = random.standard_normal((lost.sum(), rows.shape[1])) / np.sqrt(rows.shape[1])
    return rows


def rotate(rotation: np.ndarray, rows: np.ndarray) -> None:
    """rows[:len(rotation)] = rotation @ rows, without a second copy of `rows`."""
    step = max(256, 262_144 // max(1, len(rows)))
    for start in range(0, rows.shape[1], step):
        rows[: len(rotation), start : start + step] = rotation @ rows[:, start : start + step]
