"""A start for the Krylov solver from samples of the tiles, which saves its first few full passes."""

from __future__ import annotations

import numpy as np

from bigpca.passes.matrix import Matrix
from bigpca.solvers.base import Wanted
from bigpca.solvers.krylov import Limits
from bigpca.solvers.orthogonal import extend

_EVERY = (32, 32, 32, 16, 16, 8)  # Each power step takes one tile in this many.
_RANDOM_ROWS = 4  # These find whatever lies only in tiles that were not sampled.
_TILES_A_LANE = 16  # With fewer, a sample takes nearly as long as a pass.


def warm_start(matrix: Matrix, wanted: Wanted, limits: Limits, random: np.random.Generator) -> np.ndarray | None:
    """Rows near the leading eigenvectors, or None where sampling would not pay.

    The tiles of each step are spread evenly from a random offset, so that sorted data are sampled fairly.
    """
    tiles, kept = matrix.layout.tiles(matrix.source), limits.width - _RANDOM_ROWS
    lanes = matrix.layout.threads * max(1, matrix.workers)
    if not matrix.one_read or len(tiles) < _TILES_A_LANE * lanes or wanted.fraction or wanted.count > kept:
        return None
    rows, nothing = random.standard_normal((limits.width, matrix.size)), np.empty((0, matrix.size))
    for every in _EVERY:
        count = max(lanes, len(tiles) // every)
        sample = [tiles[i] for i in np.unique(((np.arange(count) + random.random()) * len(tiles) / count).astype(int))]
        image = matrix.times(rows.T.copy(), sample).T
        rows = extend(nothing, image / (np.abs(image).max() or 1), random)
    return rows[:kept]
